// Package text reads files as UTF-8, whichever way an editor or shell saved them.
package text

import (
	"bufio"
	"bytes"
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// NewReader returns r as a stream of UTF-8 with no byte order mark. It
// recognises UTF-16 of either byte order by its mark, or by a first character
// that is ASCII. A carriage return that ends a line by itself becomes a line
// feed. Other input passes through unchanged.
func NewReader(r io.Reader) io.Reader { return newlineReader{bufio.NewReader(newUTF8Reader(r))} }

type newlineReader struct{ r *bufio.Reader }

func (l newlineReader) Read(p []byte) (int, error) {
	n, err := l.r.Read(p)
	for rest := p[:n]; ; rest = rest[1:] {
		i := bytes.IndexByte(rest, '\r')
		if i < 0 {
			return n, err
		}
		rest = rest[i:]
		next := rest[1:]
		if len(next) == 0 && err == nil {
			next, err = l.r.Peek(1)
		}
		if len(next) == 0 || next[0] != '\n' {
			rest[0] = '\n'
		}
	}
}

func newUTF8Reader(r io.Reader) io.Reader {
	br := bufio.NewReaderSize(r, 64<<10)
	head, err := br.Peek(3)
	if err != nil && err != io.EOF {
		// Peek has consumed the error, and r need not repeat it.
		return errorReader{err}
	}
	utf16 := func(order unicode.Endianness) io.Reader {
		return transform.NewReader(br, unicode.UTF16(order, unicode.UseBOM).NewDecoder())
	}
	switch {
	case bytes.Equal(head, []byte("\ufeff")):
		_, _ = br.Discard(len(head)) // cannot fail: the bytes are buffered
	case len(head) < 2:
	case head[0] == 0xff && head[1] == 0xfe, head[0] != 0 && head[1] == 0:
		return utf16(unicode.LittleEndian)
	case head[0] == 0xfe && head[1] == 0xff, head[0] == 0 && head[1] != 0:
		return utf16(unicode.BigEndian)
	}
	return br
}

type errorReader struct{ err error }

func (f errorReader) Read([]byte) (int, error) { return 0, f.err }
