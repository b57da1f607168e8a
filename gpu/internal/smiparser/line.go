package smiparser

import (
	"encoding/csv"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

// A line is one line of the input, split into cells.
type line struct {
	number int
	cells  []string
}

var (
	// Escape codes, also as they look once a pager, a log or a web page has
	// spelled out, replaced or dropped the escape character.
	escapeCode = regexp.MustCompile(`\x1b\[[0-?]*[ -/]*[@-~]|\x1b\(B|(?:\^\[|ESC|\\e|\\033|\\x1[bB]|\\u001[bB]|[\x{FFFD}\x{241B}?])?\[[0-9;]*m`)

	// Terminals lose the tab between two cells at the edge of the window.
	mergedHeading = regexp.MustCompile(`GPU\d|NIC\d|mlx\d|CPU Aff|NUMA Aff|GPU NUMA`)
	mergedLink    = regexp.MustCompile(`^(?:NV\d+|SYS|NODE|PHB|PXB|PIX|SOC|PSB|X)`)

	// A list of CPUs may run into the NUMA node, as in "0-310" for "0-31" and "0", and
	// anything may run into N/A.
	mergedAffinity = regexp.MustCompile(`^(?:\d+(?:[,-]\d+)*)?(?:N/A)*$`)

	commaSeparated = regexp.MustCompile(`(?i)^[\s",]*GPU0[\s"]*,[\s"]*(?:GPU1|NIC|mlx|CPU)`)
)

// splitLines splits text into lines and cells, and drops the lines that have no cell.
func splitLines(text string) []line {
	var lines []line
	number, commas := 0, false
	for text := range strings.Lines(text) {
		number++
		if strings.ContainsAny(text, "[\x1b") {
			text = escapeCode.ReplaceAllString(text, "")
		}
		// Lists of CPUs have commas too, so these separate cells only under a
		// header that uses them.
		commas = commas || commaSeparated.MatchString(text)
		if commas {
			text = fromCSV(text)
		}
		var cells []string
		for cell := range strings.FieldsFuncSeq(text, isSeparator) {
			if !isTableBorder(cell) {
				cells = append(cells, cell)
			}
		}
		if len(cells) > 0 {
			lines = append(lines, line{number, cells})
		}
	}
	return lines
}

func fromCSV(text string) string {
	if !strings.Contains(text, `"`) {
		return strings.ReplaceAll(text, ",", "\t")
	}
	r := csv.NewReader(strings.NewReader(text))
	r.LazyQuotes, r.TrimLeadingSpace = true, true
	record, err := r.Read()
	if err != nil {
		return text
	}
	return strings.Join(record, "\t")
}

// isSeparator reports whether r is white space, or comes from quoting the
// output or from redrawing it as a table.
func isSeparator(r rune) bool {
	return unicode.IsSpace(r) || unicode.Is(unicode.Cf, r) || strings.ContainsRune("|│;\"'`*>#", r)
}

// isTableBorder reports whether a cell is only a drawn line, or a dash for a blank.
func isTableBorder(cell string) bool { return strings.Trim(cell, "-=+:_─┼") == "" }

// headerCells returns the cells from "GPU0" on, if the line looks like a header.
// Whatever precedes them is a prompt or the prefix of a log line.
func (l line) headerCells() []string {
	start := slices.IndexFunc(l.cells, func(cell string) bool {
		return strings.EqualFold(cell, "GPU0") || strings.HasPrefix(cell, "GPU0") && mergedHeading.MatchString(cell[1:])
	})
	if start < 0 {
		return nil
	}
	cells := strings.Fields(mergedHeading.ReplaceAllString(strings.Join(l.cells[start:], " "), " $0"))
	if len(cells) > 1 && !strings.EqualFold(cells[1], "GPU1") && !slices.ContainsFunc(cells, isAffinity) {
		if _, numbered := numberAfter("NIC", cells[1]); !numbered {
			return nil
		}
	}
	return cells
}

func isAffinity(heading string) bool { return strings.HasSuffix(strings.ToLower(heading), "affinity") }

// splitRow returns the label and the cells after it, if the line looks like a row of
// the matrix: a label followed by a link.
func (l line) splitRow() (label string, cells []string) {
	for i := 1; i < len(l.cells); i++ {
		if _, ok := ParseLabel(splitMergedCell(l.cells[i])[0]); ok {
			for _, cell := range l.cells[i:] {
				cells = append(cells, splitMergedCell(cell)...)
			}
			return l.cells[i-1], cells
		}
	}
	return "", nil
}

// splitMergedCell splits a cell such as "NODEPIX" or "SYS0-31" into its parts.
func splitMergedCell(cell string) []string {
	var parts []string
	for rest := cell; ; {
		link := mergedLink.FindString(rest)
		switch {
		case link != "":
			parts, rest = append(parts, link), rest[len(link):]
		case rest == "":
			return parts
		case isList(rest):
			return append(parts, rest)
		case mergedAffinity.MatchString(rest):
			list := strings.TrimRight(rest, "N/A")
			parts = slices.AppendSeq(parts, strings.FieldsSeq(list))
			return append(parts, slices.Repeat([]string{"N/A"}, strings.Count(rest, "N/A"))...)
		default:
			return []string{cell}
		}
	}
}

// isList reports whether a cell is a list of ranges, such as "0-19,40-59".
func isList(cell string) bool {
	for item := range strings.SplitSeq(cell, ",") {
		if _, _, ok := ParseRange(item); !ok {
			return false
		}
	}
	return true
}
