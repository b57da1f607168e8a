// Package table reads the CSV files of traces, as people save them.
package table

import (
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"math"
	"math/big"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/snug/snug/internal/textio"
)

// MaxFileSize is the most bytes that are read.
const MaxFileSize = 64 << 20

// headerLines is how far down a file its header may be, below titles.
const headerLines = 50

// A Table reads the rows of a CSV file by column name. It retains the first error, so the caller
// can read a row's cells without checking each.
type Table struct {
	csv     *csv.Reader
	skipped int // lines above the header
	header  []string
	row     []string
	err     error
}

// Open finds the first line that names all the required columns, under
// any of the usual separators.
func Open(r io.Reader, required ...string) (*Table, error) {
	text, err := textio.Read(r, MaxFileSize)
	if err != nil {
		return nil, err
	}
	missing := required
	for skipped := 0; skipped < headerLines && text != ""; skipped++ {
		line, rest, _ := strings.Cut(text, "\n")
		for _, separator := range ",;\t|" {
			header := splitHeader(line, separator)
			absent := slices.DeleteFunc(slices.Clone(required), func(name string) bool { return slices.Contains(header, name) })
			if len(absent) == 0 {
				return &Table{csv: newReader(rest, separator), skipped: skipped + 1, header: header}, nil
			}
			if len(absent) < len(missing) {
				missing = absent
			}
		}
		text = rest
	}
	return nil, fmt.Errorf("no header with the columns %s: missing %s", strings.Join(required, ","), strings.Join(missing, ","))
}

func newReader(text string, separator rune) *csv.Reader {
	r := csv.NewReader(strings.NewReader(text))
	r.Comma, r.FieldsPerRecord, r.ReuseRecord = separator, -1, true
	r.TrimLeadingSpace = separator != '\t' // or empty cells would vanish
	return r
}

func splitHeader(line string, separator rune) []string {
	names, _ := newReader(line, separator).Read() // a title need not be CSV
	for i, name := range names {
		names[i] = columnName(name)
	}
	return names
}

// columnName maps "CPU Milli" and the like to "cpu_milli".
func columnName(cell string) string {
	return strings.Join(strings.Fields(strings.ToLower(strings.ReplaceAll(cell, "-", " "))), "_")
}

// Next moves to the next row that holds data.
func (t *Table) Next() bool {
	for t.err == nil {
		row, err := t.csv.Read()
		if syntax, ok := errors.AsType[*csv.ParseError](err); ok {
			t.err = fmt.Errorf("line %d: %w", t.skipped+syntax.StartLine, syntax.Err)
		}
		if err != nil {
			return false
		}
		for i := range row {
			row[i] = strings.TrimSpace(row[i])
		}
		for len(row) > 0 && row[len(row)-1] == "" {
			row = row[:len(row)-1]
		}
		t.row = row
		switch {
		case len(row) > len(t.header):
			t.Fail("%d cells under a header of %d", len(row), len(t.header))
		case len(row) == 1 && textio.IsCodeFence(row[0]):
		case len(row) > 0 && !t.atHeader():
			return true
		}
	}
	return false
}

// atHeader reports whether the row repeats the header, as in joined files.
func (t *Table) atHeader() bool {
	for i, cell := range t.row {
		if columnName(cell) != t.header[i] {
			return false
		}
	}
	return true
}

// AtTotal reports whether the row is a spreadsheet's total row: its cell in the column name says
// so, and its CPU equals cpu, the sum of the rows above. Otherwise it would be read as one more,
// very large, row.
func (t *Table) AtTotal(name string, cpu int64) bool {
	switch columnName(strings.TrimSuffix(t.Text(name), ":")) {
	case "total", "totals", "grand_total", "sum":
		return cpu > 0 && t.Number("cpu_milli", math.MaxInt64) == cpu
	}
	return false
}

// Fail records an error for the current row, unless an error is already recorded.
func (t *Table) Fail(format string, args ...any) {
	if t.err == nil {
		line, _ := t.csv.FieldPos(0)
		t.err = fmt.Errorf("line %d: %s", t.skipped+line, fmt.Sprintf(format, args...))
	}
}

// Text returns a cell of the current row: empty if there is no such column.
func (t *Table) Text(column string) string {
	i := slices.Index(t.header, column)
	if i >= 0 && slices.Contains(t.header[i+1:], column) {
		t.Fail("the header has two columns named %s", column)
	}
	if i < 0 || i >= len(t.row) {
		return ""
	}
	return t.row[i]
}

// Name returns a cell that must not be empty.
func (t *Table) Name(column string) string {
	name := t.Text(column)
	if name == "" {
		t.Fail("%s is empty", column)
	}
	return name
}

// formattedNumberPattern matches a whole number as spreadsheets and data frames write it: with zero
// decimals or an exponent. Exactly three zeros do not match: "12.000" is twelve thousand in much of
// the world.
var formattedNumberPattern = regexp.MustCompile(`^\d{1,18}([.,](00?|0{4,})|(\.\d{1,18})?[eE]\+?\d\d?)$`)

// ParseNumber parses a whole number, and reports whether text is one.
func ParseNumber(text string) (int64, bool) {
	n, err := strconv.ParseInt(text, 10, 64)
	if err == nil || !formattedNumberPattern.MatchString(text) {
		return n, err == nil
	}
	exact, _ := new(big.Rat).SetString(strings.Replace(text, ",", ".", 1)) // the pattern has validated it
	return exact.Num().Int64(), exact.IsInt() && exact.Num().IsInt64()
}

// Number returns a cell that must hold a whole number from 0 to limit.
func (t *Table) Number(column string, limit int64) int64 {
	cell := t.Text(column)
	n, ok := ParseNumber(cell)
	if !ok || n < 0 || n > limit {
		t.Fail("%s is %s: expected a whole number from 0 to %d, in plain digits", column, textio.Quote(cell), limit)
		return 0
	}
	return n
}

// Finish returns rows, or the first error of t. An empty rows is an error.
func (t *Table) Finish[Row any](rows []Row) ([]Row, error) {
	if t.err != nil {
		return nil, t.err
	}
	if len(rows) == 0 {
		return nil, errors.New("no rows below the header")
	}
	return rows, nil
}
