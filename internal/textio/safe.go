package textio

import (
	"strconv"
	"strings"
	"unicode"
)

// Terminal returns s with Go escapes in place of every character that a terminal could interpret:
// control characters, line ends and bidirectional overrides. Bytes that are not UTF-8 become
// U+FFFD.
func Terminal(s string) string {
	var b strings.Builder
	for _, r := range s {
		if unicode.IsGraphic(r) {
			b.WriteRune(r)
			continue
		}
		quoted := strconv.QuoteRune(r)
		b.WriteString(quoted[1 : len(quoted)-1])
	}
	return b.String()
}

// Quote returns s quoted for an error message: safe for a terminal, and truncated to 60 characters.
func Quote(s string) string {
	const maxRunes = 60
	n := 0
	for i := range s {
		n++
		if n > maxRunes {
			return strconv.Quote(s[:i]) + "..."
		}
	}
	return strconv.Quote(s)
}

// Cell returns s as a CSV cell that a spreadsheet shows as text: one that would
// start a formula gains a leading apostrophe. Quoting is left to encoding/csv.
func Cell(s string) string {
	start := strings.TrimLeft(s, " ")
	if start != "" && strings.IndexByte("=+-@\t\r\n", start[0]) >= 0 {
		return "'" + s
	}
	return s
}
