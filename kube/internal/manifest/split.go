package manifest

import (
	"bufio"
	"bytes"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"io"
	"regexp"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

var (
	errTruncated     = errors.New("the input is truncated")
	errKubectlFailed = errors.New("kubectl failed, so objects may be missing")
)

// A chunk is the text of one object, or of a list without its items.
type chunk struct {
	text   []byte
	line   int // the line number at which text starts
	format chunkFormat

	// itemType is the type of the typed list, such as a PodList, that the object is an item of.
	itemType metav1.TypeMeta
	ownType  metav1.TypeMeta // the result of readTypeMeta, if the splitter has needed it
}

type chunkFormat uint8

const (
	jsonObject chunkFormat = iota
	yamlObject
	yamlItem // a YAML sequence with one element
)

// A splitter divides its input into chunks, so that a whole list is never in memory. The chunks are
// decoded separately.
type splitter struct {
	in   *bufio.Reader
	line int // line number of the next unread byte
	emit func(chunk) error
	warn func(line int, text string)

	jsonDecoder jsontext.Decoder // reused between documents, with its buffer
}

// maxPreambleLines is the maximum number of prompt or title lines before the first object.
const maxPreambleLines = 5

var (
	jsonStartPattern = regexp.MustCompile(`^[ \t]*(\[\s*)?(\{\s*("|\}|$)|\]|\[?\s*\z)`)
	// preamblePattern matches a shell prompt, a warning from kubectl, or a line without any JSON or
	// YAML syntax.
	preamblePattern     = regexp.MustCompile(`^([^\s"{\[-].*\bkubectl(\.exe)? |kubectl |Warning: |[^\s"{}\[\]:-][^"{}\[\]:]*:?\s*$)`)
	kubectlErrorPattern = regexp.MustCompile(`^(Error from server|error: |Unable to connect|The connection to the server|[EF]\d{4} )`)
	yamlKeyPattern      = regexp.MustCompile(`^[a-z][\w./-]*:\s*$`)
)

func (s *splitter) splitInput() error {
	for documents, skipped := 0, 0; ; {
		lookahead, err := s.in.Peek(1024)
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		if len(lookahead) == 0 {
			return nil
		}
		line, _, _ := bytes.Cut(lookahead, []byte("\n"))
		switch {
		case bytes.IndexByte(line, 0) >= 0:
			return errors.New("not text in UTF-8 or UTF-16 (is it compressed?)")
		case bytes.HasPrefix(line, []byte("\ufeff")): // byte order mark of a concatenated file
			_, err = s.in.Discard(len("\ufeff"))
		case bytes.HasPrefix(line, []byte("--- ")):
			_, err = s.in.Discard(4)
		case bytes.HasPrefix(line, []byte(logsStart)):
			err = s.skipLogs()
		case isBlank(line) || isSeparator(line):
			_, err = s.readLine()
		case jsonStartPattern.Match(lookahead):
			err = s.splitJSONDocument()
			documents++
		case kubectlErrorPattern.Match(line):
			return newKubectlError(line)
		case documents == 0 && preamblePattern.Match(line) && !yamlKeyPattern.Match(line):
			if skipped++; skipped > maxPreambleLines {
				return errorAtLine(1, notObjectsError("neither JSON nor YAML: run kubectl get with -o json or -o yaml"))
			}
			s.warn(s.line, fmt.Sprintf("skipped %.40q", bytes.TrimSpace(line)))
			_, err = s.readLine()
		default:
			err = s.splitYAMLDocument()
			documents++
		}
		if err != nil {
			return err
		}
	}
}

// "kubectl cluster-info dump" prints each container's log between these markers.
const logsStart, logsEnd = "==== START logs", "==== END logs"

// dumpTrailer starts the last line that older versions of "kubectl cluster-info dump" print.
const dumpTrailer = "Cluster info dumped to "

func (s *splitter) skipLogs() error {
	for start := s.line; ; {
		switch line, err := s.readLine(); {
		case err != nil || bytes.Contains(line, []byte(logsEnd)):
			return err
		case len(line) == 0:
			return fmt.Errorf("%w: it ends inside the log that starts on line %d", errTruncated, start)
		}
	}
}

func newKubectlError(line []byte) error {
	return fmt.Errorf("%w: %.200s", errKubectlFailed, bytes.TrimSpace(line))
}

func isBlank(line []byte) bool {
	line = bytes.TrimLeft(line, " \t\r\n\x1a")
	return len(line) == 0 || line[0] == '#'
}

// isSeparator reports whether line ends a document. Separators are YAML markers and directives,
// Markdown code fences, the start of a container's log, and dumpTrailer.
func isSeparator(line []byte) bool {
	if len(line) < 3 {
		return false
	}
	switch string(line[:3]) {
	case "---", "...":
		return len(line) == 3 || line[3] <= ' '
	case "```", "%YA", "===":
		return true
	}
	return bytes.HasPrefix(line, []byte(dumpTrailer))
}

// readLine returns the next line, including its terminator, or an empty slice at the end of the
// input. The result is valid until the next read.
func (s *splitter) readLine() ([]byte, error) {
	line, err := s.in.ReadSlice('\n')
	if errors.Is(err, bufio.ErrBufferFull) {
		line = bytes.Clone(line)
		for errors.Is(err, bufio.ErrBufferFull) {
			if len(line) > MaxObjectSize {
				return nil, errTooLarge
			}
			var more []byte
			more, err = s.in.ReadSlice('\n')
			line = append(line, more...)
		}
	}
	if err == nil {
		s.line++
	} else if errors.Is(err, io.EOF) {
		err = nil
	}
	return line, err
}
