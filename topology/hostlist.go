package topology

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/snug/snug/internal/textio"
)

const (
	maxNames     = 1 << 20
	maxNameBytes = 255
)

var errTooManyNames = fmt.Errorf("more than %d names", maxNames)

// ExpandHostlist returns the names in a Slurm host list such as "login,gpu[01-04,07],r[1-2]n[1-8]",
// in order and including duplicates. Commas or spaces separate the entries, and the first number of
// a range sets its zero padding. A list of more than 1,048,576 names, or a name of more than 255
// bytes, is rejected before anything is expanded.
func ExpandHostlist(list string) ([]string, error) {
	names, err := expandHostlist(list, maxNames)
	if err != nil {
		return nil, fmt.Errorf("topology: %w", err)
	}
	return names, nil
}

// A hostPattern is one entry of a host list: text[0], a number from numbers[0],
// text[1], and so on.
type hostPattern struct {
	text    []string
	numbers [][]numberRange
}

type numberRange struct {
	first, last uint64
	width       int
}

func expandHostlist(list string, limit int) ([]string, error) {
	var patterns []hostPattern
	count := 0
	for rest := list; ; {
		rest = strings.TrimLeftFunc(rest, isSeparator)
		if rest == "" {
			break
		}
		p, n, tail, err := cutPattern(rest)
		count += n
		if err == nil && count > limit {
			err = errTooManyNames
		}
		if err != nil {
			return nil, fmt.Errorf("host list %s: %w", textio.Quote(rest), err)
		}
		patterns, rest = append(patterns, p), tail
	}
	names := make([]string, 0, count)
	buffer := make([]byte, 0, maxNameBytes)
	for _, p := range patterns {
		names = p.appendNames(names, buffer)
	}
	return names, nil
}

func isSeparator(r rune) bool { return r == ',' || unicode.IsSpace(r) }

// cutPattern parses the entry at the start of s, which expands to count names.
func cutPattern(s string) (p hostPattern, count int, rest string, err error) {
	count = 1
	longest := 0
	for {
		end := strings.IndexFunc(s, func(r rune) bool { return !isNameRune(r) })
		if end < 0 {
			end = len(s)
		}
		p.text, s = append(p.text, s[:end]), s[end:]
		longest += end
		if longest > maxNameBytes {
			return p, 0, "", fmt.Errorf("a name is longer than %d bytes", maxNameBytes)
		}
		if s == "" || s[0] != '[' {
			break
		}
		inside, tail, closed := strings.Cut(s[1:], "]")
		if !closed {
			return p, 0, "", errors.New("'[' is not closed")
		}
		spans, n, width, err := parseSpans(inside)
		if err != nil {
			return p, 0, "", err
		}
		if n > maxNames/count {
			return p, 0, "", errTooManyNames
		}
		p.numbers, s, count, longest = append(p.numbers, spans), tail, count*n, longest+width
	}
	if r, _ := utf8.DecodeRuneInString(s); s != "" && !isSeparator(r) {
		return p, 0, "", fmt.Errorf("unexpected %q", r)
	}
	return p, count, s, nil
}

func isNameRune(r rune) bool {
	return unicode.IsLetter(r) || unicode.IsDigit(r) || strings.ContainsRune("-_.:/+@", r)
}

// parseSpans reads the text between brackets. It also returns how many numbers
// there are, and the digits in the longest.
func parseSpans(s string) (spans []numberRange, count, width int, err error) {
	for field := range strings.SplitSeq(s, ",") {
		first, last, isRange := strings.Cut(field, "-")
		if !isRange {
			last = first
		}
		first, last = strings.TrimSpace(first), strings.TrimSpace(last)
		lo, errLo := strconv.ParseUint(first, 10, 63)
		hi, errHi := strconv.ParseUint(last, 10, 63)
		switch {
		case errLo != nil || errHi != nil:
			return nil, 0, 0, fmt.Errorf("%s is not a number or a range", textio.Quote(field))
		case hi < lo:
			return nil, 0, 0, fmt.Errorf("range %s runs backwards", textio.Quote(field))
		case hi-lo >= uint64(maxNames-count):
			return nil, 0, 0, errTooManyNames
		}
		spans = append(spans, numberRange{lo, hi, len(first)})
		count, width = count+int(hi-lo)+1, max(width, len(first), len(last))
	}
	return spans, count, width, nil
}

func (p hostPattern) appendNames(names []string, prefix []byte) []string {
	prefix = append(prefix, p.text[0]...)
	if len(p.numbers) == 0 {
		return append(names, string(prefix))
	}
	rest := hostPattern{p.text[1:], p.numbers[1:]}
	for _, s := range p.numbers[0] {
		for n := s.first; n <= s.last; n++ {
			name, digits := prefix, strconv.FormatUint(n, 10)
			for range s.width - len(digits) {
				name = append(name, '0')
			}
			names = rest.appendNames(names, append(name, digits...))
		}
	}
	return names
}
