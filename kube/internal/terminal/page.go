// Package terminal formats styled lines, tables and a progress line. It escapes all
// control characters, so that input text cannot move the cursor.
package terminal

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/term"
)

// IsTerminal reports whether f is a terminal. A nil file is not.
func IsTerminal(f *os.File) bool { return f != nil && term.IsTerminal(int(f.Fd())) }

// Escape replaces the control characters and invalid UTF-8 in s with Go escape sequences.
func Escape(s string) string {
	var b strings.Builder
	for len(s) > 0 {
		r, n := utf8.DecodeRuneInString(s)
		if unicode.IsGraphic(r) && (r != utf8.RuneError || n > 1) {
			b.WriteString(s[:n])
		} else {
			b.WriteString(strings.Trim(strconv.QuoteToGraphic(s[:n]), `"`))
		}
		s = s[n:]
	}
	return b.String()
}

// A Style is the parameter of an ANSI graphics sequence.
type Style string

// The styles.
const (
	Plain  Style = ""
	Bold   Style = "1"
	Faint  Style = "2"
	Red    Style = "31"
	Green  Style = "32"
	Yellow Style = "33"
	Blue   Style = "34"
)

// Text is a sequence of styled spans, none with a control character.
type Text []span

type span struct {
	style Style
	text  string
}

// Text returns s in the style.
func (st Style) Text(s string) Text { return Text{{st, Escape(s)}} }

// Textf formats as [fmt.Sprintf] does.
func (st Style) Textf(format string, args ...any) Text { return st.Text(fmt.Sprintf(format, args...)) }

func (t Text) width() (n int) {
	for _, s := range t {
		n += utf8.RuneCountInString(s.text)
	}
	return n
}

// A Page collects a command's text, so that a failure prints none of it.
type Page struct {
	HasColor bool
	Width    int // at which Paragraph wraps; 0 means never

	text strings.Builder
}

// NewPage returns a page that suits w. On a terminal it wraps and, unless NO_COLOR
// is set, has color. Elsewhere lines stay whole, for grep.
func NewPage(w io.Writer) *Page {
	p := &Page{}
	if f, _ := w.(*os.File); IsTerminal(f) {
		p.HasColor = os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
		if width, _, err := term.GetSize(int(f.Fd())); err == nil && width >= 40 {
			p.Width = min(120, width)
		}
	}
	return p
}

func (p *Page) String() string { return p.text.String() }

// NewSubpage returns an empty page with the same settings.
func (p *Page) NewSubpage() *Page { return &Page{HasColor: p.HasColor, Width: p.Width} }

// Append adds the lines of another page.
func (p *Page) Append(other *Page) { p.text.WriteString(other.String()) }

// Line adds a line.
func (p *Page) Line(texts ...Text) {
	var line strings.Builder
	for _, s := range slices.Concat(texts...) {
		if p.HasColor && s.style != Plain && s.text != "" {
			s.text = "\x1b[" + string(s.style) + "m" + s.text + "\x1b[0m"
		}
		line.WriteString(s.text)
	}
	p.text.WriteString(strings.TrimRight(line.String(), " ") + "\n")
}

// Section adds a heading, after a blank line unless it is the first line.
func (p *Page) Section(texts ...Text) {
	if p.text.Len() > 0 {
		p.Line()
	}
	p.Line(texts...)
}

// Paragraph adds s after lead, wrapped between words and aligned under itself.
func (p *Page) Paragraph(lead Text, st Style, s string) {
	indent, line := lead.width(), ""
	for word := range strings.FieldsSeq(Escape(s)) {
		if line != "" && p.Width > 0 && indent+utf8.RuneCountInString(line+word) > p.Width {
			p.Line(lead, st.Text(strings.TrimSpace(line)))
			lead, line = newPadding(indent), ""
		}
		line += word + " "
	}
	p.Line(lead, st.Text(strings.TrimSpace(line)))
}

func newPadding(n int) Text { return Plain.Text(strings.Repeat(" ", n)) }

// A Table is rows of cells. The zero value is empty.
type Table struct {
	right []bool
	rows  [][]Text
}

// NewTable returns a table with a row of titles. A title that starts with ">"
// aligns its column to the right. If all are otherwise empty, there is no row.
func NewTable(titles ...string) *Table {
	t := &Table{}
	var row []Text
	for _, title := range titles {
		title, right := strings.CutPrefix(title, ">")
		t.right, row = append(t.right, right), append(row, Faint.Text(title))
	}
	if slices.Concat(row...).width() > 0 {
		t.Row(row...)
	}
	return t
}

// Row adds a row, which may be shorter than others.
func (t *Table) Row(cells ...Text) { t.rows = append(t.rows, cells) }

// Table adds a table, indented. The last cell of a short row may extend into
// the columns that the row lacks.
func (p *Page) Table(indent int, t *Table) {
	var widths []int
	for _, row := range t.rows {
		widths = append(widths, make([]int, max(0, len(row)-len(widths)))...)
	}
	for _, row := range t.rows {
		for i, cell := range row {
			if i < len(row)-1 || len(row) == len(widths) {
				widths[i] = max(widths[i], cell.width())
			}
		}
	}
	for _, row := range t.rows {
		line := []Text{newPadding(indent)}
		for i, cell := range row {
			if pad := newPadding(max(0, widths[i]-cell.width())); i < len(t.right) && t.right[i] {
				line = append(line, pad, cell, newPadding(2))
			} else {
				line = append(line, cell, pad, newPadding(2))
			}
		}
		p.Line(line...)
	}
}
