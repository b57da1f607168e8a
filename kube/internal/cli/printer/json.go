package printer

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"io"
	"regexp"
	"unicode/utf8"
)

// NewJSONEncoder returns an encoder that writes indented JSON to w, with map keys sorted
// and with terminal control characters escaped.
func NewJSONEncoder(w io.Writer) *jsontext.Encoder {
	return jsontext.NewEncoder(controlEscaper{w}, jsontext.WithIndent("  "), jsontext.AllowInvalidUTF8(true), json.Deterministic(true))
}

// WriteJSON writes value and a newline to w, as [NewJSONEncoder] does.
func WriteJSON[T any](w io.Writer, value T) error {
	return json.MarshalEncode(NewJSONEncoder(w), value)
}

// controlCharacters matches the characters that JSON need not escape but that a terminal
// interprets: DEL, the C1 controls, line separators and bidirectional controls.
var controlCharacters = regexp.MustCompile(`[\x{7f}-\x{9f}\x{61c}\x{200e}\x{200f}\x{2028}-\x{202e}\x{2066}-\x{2069}]`)

// A controlEscaper replaces controlCharacters in JSON text with \u escapes. They occur
// only inside strings, and an encoder never splits a string between two writes.
type controlEscaper struct{ w io.Writer }

func (e controlEscaper) Write(text []byte) (int, error) {
	escaped := text
	if bytes.ContainsFunc(text, func(r rune) bool { return r >= 0x7f }) { // much faster than the regular expression
		escaped = controlCharacters.ReplaceAllFunc(text, func(match []byte) []byte {
			r, _ := utf8.DecodeRune(match)
			return fmt.Appendf(nil, `\u%04x`, r)
		})
	}
	if _, err := e.w.Write(escaped); err != nil {
		return 0, err
	}
	return len(text), nil
}
