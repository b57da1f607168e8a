// Package textio turns users' files into text, and makes users' text safe to
// print.
package textio

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode/utf16"
)

// ErrTooLarge is wrapped by the error for input past its size limit.
var ErrTooLarge = errors.New("input is too large")

// Read returns all of r as UTF-8, with LF line ends and no byte order mark.
// It accepts UTF-8, and UTF-16 that starts with a byte order
// mark, as Windows saves it. Invalid bytes become U+FFFD. It returns an error for input with NUL
// characters, and for input over limit bytes without reading the rest.
func Read(r io.Reader, limit int64) (string, error) {
	if r == nil {
		return "", errors.New("the reader is nil")
	}
	data, err := io.ReadAll(io.LimitReader(r, limit+1))
	if err != nil {
		return "", err
	}
	if int64(len(data)) > limit {
		return "", fmt.Errorf("%w: the limit is %s", ErrTooLarge, formatSize(limit))
	}
	text := strings.TrimLeft(decodeText(data), "\uFEFF")
	if strings.Contains(text, "\r") {
		// A file converted to CRLF twice ends its lines in CR CR LF.
		text = strings.NewReplacer("\r\r\n", "\n", "\r\n", "\n", "\r", "\n").Replace(text)
	}
	if i := strings.IndexByte(text, 0); i >= 0 {
		line := 1 + strings.Count(text[:i], "\n")
		return "", fmt.Errorf("line %d: a NUL byte: this is not text, or is UTF-16 with no byte order mark; save it as UTF-8", line)
	}
	return text, nil
}

func decodeText(data []byte) string {
	var order binary.ByteOrder
	switch {
	case bytes.HasPrefix(data, []byte{0xFF, 0xFE}):
		order = binary.LittleEndian
	case bytes.HasPrefix(data, []byte{0xFE, 0xFF}):
		order = binary.BigEndian
	default:
		return strings.ToValidUTF8(string(data), "\uFFFD")
	}
	units := make([]uint16, len(data)/2)
	for i := range units {
		units[i] = order.Uint16(data[2*i:])
	}
	// A trailing odd byte means that the file is truncated, so it becomes U+FFFD.
	return string(utf16.Decode(units)) + strings.Repeat("\uFFFD", len(data)%2)
}

func formatSize(n int64) string {
	switch {
	case n > 0 && n%(1<<20) == 0:
		return fmt.Sprintf("%d MiB", n>>20)
	case n > 0 && n%(1<<10) == 0:
		return fmt.Sprintf("%d KiB", n>>10)
	}
	return fmt.Sprintf("%d bytes", n)
}

// IsCodeFence reports whether line opens or closes a Markdown code block. Text that is
// pasted from an issue or a chat often includes such lines.
func IsCodeFence(line string) bool { return strings.HasPrefix(strings.TrimSpace(line), "```") }
