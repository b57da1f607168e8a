// Package vbp reads vector bin packing instances in the .vbp format.
//
// A file is a sequence of whole numbers: the number of dimensions d; the d
// capacities of a bin; the number of rows; and for each row, d sizes and how
// many items have them.
package vbp

import (
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"unicode"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/internal/textio"
	"github.com/snug/snug/internal/traces/table"
)

// The most that a file may hold.
const (
	MaxBytes = 64 << 20
	MaxDims  = 1000
	MaxItems = 1_000_000
)

// An Instance is the content of a file.
type Instance struct {
	Capacity []int64
	Rows     []Row
}

// A Row is a number of equal items.
type Row struct {
	Size  []int64
	Count int
}

// Resources names the dimensions of a capacity or size "d1", "d2" and so on.
func Resources(v []int64) fit.Resources {
	r := make(fit.Resources, len(v))
	for d, amount := range v {
		r["d"+strconv.Itoa(d+1)] = amount
	}
	return r
}

// Read parses a file. Numbers may be separated by spaces, commas or semicolons.
// It skips comments from # on, and lines above the first that holds only
// numbers. It rejects an item that is negative or larger than the bin.
func Read(r io.Reader) (*Instance, error) {
	text, err := textio.Read(r, MaxBytes)
	if err != nil {
		return nil, err
	}
	s := &scanner{rest: text}
	s.skipTitle()
	dims := int(s.readNumber("the number of dimensions", 1, MaxDims))
	in := &Instance{}
	for range dims {
		in.Capacity = append(in.Capacity, s.readNumber("a capacity", 0, 1<<63-1))
	}
	rows := s.readNumber("the number of rows", 0, MaxItems)
	s.width = dims + 1
	for items := 0; s.err == nil && int64(len(in.Rows)) < rows; {
		if !s.hasNext() {
			s.recordError(fmt.Errorf("the file ends after %d of its %d rows", len(in.Rows), rows))
			break
		}
		row := Row{Size: make([]int64, dims)}
		for d := range row.Size {
			row.Size[d] = s.readNumber("a size", 0, in.Capacity[d])
		}
		row.Count = int(s.readNumber("a count", 0, MaxItems))
		if items += row.Count; items > MaxItems {
			s.recordError(fmt.Errorf("line %d: more than the limit of %d items", s.line, MaxItems))
		}
		in.Rows = append(in.Rows, row)
	}
	if s.hasNext() {
		s.recordError(fmt.Errorf("line %d: %s follows the last of the %d rows", s.line, textio.Quote(s.fields[0]), rows))
	}
	if s.err != nil {
		return nil, s.err
	}
	return in, nil
}

// A scanner yields numbers, and remembers the first error.
type scanner struct {
	rest   string
	line   int
	fields []string // what is left of the line
	err    error

	width      int   // how many numbers make a row, once rows have begun
	widthError error // describes the first line of another width
}

func isSeparator(r rune) bool { return unicode.IsSpace(r) || r == ',' || r == ';' || r == '"' }

// hasNext reports whether there is another field.
func (s *scanner) hasNext() bool {
	for len(s.fields) == 0 && s.rest != "" {
		var line string
		line, s.rest, _ = strings.Cut(s.rest, "\n")
		line, _, _ = strings.Cut(line, "#")
		s.line++
		s.fields = strings.FieldsFunc(line, isSeparator)
		if n := len(s.fields); s.width > 0 && n > 0 && n != s.width && s.widthError == nil {
			s.widthError = fmt.Errorf("line %d has %d numbers, but a row has %d: the sizes, then a count", s.line, n, s.width)
		}
	}
	return len(s.fields) > 0
}

func (s *scanner) skipTitle() {
	for s.hasNext() && strings.ContainsFunc(strings.Join(s.fields, ""), unicode.IsLetter) {
		s.fields = nil
	}
	if !s.hasNext() {
		s.recordError(errors.New("no line holds only numbers: this is not a .vbp file"))
	}
}

// recordError records an error. A row of the wrong width shifts every number after it,
// so it is named as the likely cause.
func (s *scanner) recordError(err error) {
	switch {
	case s.err != nil:
	case s.widthError != nil:
		s.err = fmt.Errorf("%w; %w", err, s.widthError)
	default:
		s.err = err
	}
}

func (s *scanner) readNumber(description string, minimum, maximum int64) int64 {
	if s.err != nil {
		return 0
	}
	if !s.hasNext() {
		s.recordError(fmt.Errorf("the file ends where %s should be", description))
		return 0
	}
	field := s.fields[0]
	s.fields = s.fields[1:]
	n, ok := table.ParseNumber(field)
	if !ok || n < minimum || n > maximum {
		s.recordError(fmt.Errorf("line %d: %s is %s, but must be a whole number from %d to %d", s.line, description, textio.Quote(field), minimum, maximum))
		return 0
	}
	return n
}
