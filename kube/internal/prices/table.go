package prices

import (
	"cmp"
	"encoding/csv"
	"errors"
	"fmt"
	"iter"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// separators are the supported column separators. A space stands for any run of whitespace.
const separators = ",;\t| "

// maxTitleRows is the maximum number of rows before the header.
const maxTitleRows = 10

// splitRows yields the line number and the trimmed cells of each row of table that has content,
// from the line firstLine on.
func splitRows(table string, separator rune, firstLine int) iter.Seq2[int, []string] {
	return func(yield func(int, []string) bool) {
		reader := csv.NewReader(strings.NewReader(table))
		reader.Comment, reader.FieldsPerRecord, reader.LazyQuotes = '#', -1, true
		if separator != ' ' {
			reader.Comma = separator
		}
		// With these settings, the only error is io.EOF.
		for cells, err := reader.Read(); err == nil; cells, err = reader.Read() {
			if separator == ' ' {
				cells = strings.Fields(strings.Join(cells, ","))
			}
			for i := range cells {
				cells[i] = strings.TrimSpace(cells[i])
			}
			if line, _ := reader.FieldPos(0); line >= firstLine && slices.ContainsFunc(cells, hasContent) && !yield(line, cells) {
				return
			}
		}
	}
}

// hasContent reports whether cell is neither empty nor part of a rule under a header.
func hasContent(cell string) bool { return strings.Trim(cell, "-:") != "" }

// readTable reads a table by its header or, if no row names both a type and a price, as two columns.
func (b *listBuilder) readTable(table string) error {
	lastRow := findLastRow(table)
	for _, separator := range separators {
		rowCount := 0
		for line, cells := range splitRows(table, separator, 1) {
			if rowCount++; rowCount > maxTitleRows+1 {
				break
			}
			// Between spaces, a name of two words cannot be distinguished from two names.
			if separator == ' ' && len(cells) != len(strings.Fields(lastRow)) || !slices.ContainsFunc(cells, isTypeColumn) {
				continue
			}
			switch h, err := parseHeader(cells); {
			case err != nil:
				return withLine(line, err)
			case h.hasPrice():
				return b.readRows(splitRows(table, separator, line+1), h, len(cells))
			case len(slices.DeleteFunc(cells, func(cell string) bool { return cell == "" })) > 2:
				return fmt.Errorf("line %d: the header has no price column: expected one named price, on_demand or spot", line)
			}
		}
	}
	// A comma in a price may be a decimal separator, so every other separator takes precedence.
	separator := ' '
	if i := strings.IndexAny(lastRow, ";\t|"); i >= 0 {
		separator = rune(lastRow[i])
	} else if strings.Contains(lastRow, ",") {
		separator = ','
	}
	return b.readTwoColumns(splitRows(table, separator, 1))
}

func isTypeColumn(name string) bool {
	f, ok := findField(name)
	return ok && f == fieldType
}

// findLastRow returns the last line of table that has a digit and is not a comment. Unlike
// the first line, it cannot be a title.
func findLastRow(table string) (last string) {
	for line := range strings.Lines(table) {
		if line = strings.TrimSpace(line); strings.ContainsAny(line, "0123456789") && line[0] != '#' {
			last = line
		}
	}
	return last
}

// googleAcceleratorPattern matches the machine types of Google Cloud that include GPUs or TPUs.
var googleAcceleratorPattern = regexp.MustCompile(`^(a\dx?|g\d|ct\d\w*)-`)

// readRows reads the rows after the header h, which has columnCount columns.
func (b *listBuilder) readRows(rows iter.Seq2[int, []string], h header, columnCount int) error {
	regions, selectedRegion, pricesAcceleratorsApart := map[string]bool{}, b.Region, false
	minColumnCount := 1 + max(slices.Max(h[:fieldReservedPrice+1]), h[fieldRegion])
	for line, cells := range rows {
		if len(cells) < minColumnCount || slices.ContainsFunc(cells[min(columnCount, len(cells)):], hasContent) {
			return fmt.Errorf("line %d: got %d columns, expected the %d of the header", line, len(cells), columnCount)
		}
		e := h.readEntry(cells)
		if e[fieldRegion] != "" {
			// Without Options.Region, a second region makes checkRegions fail.
			regions[e[fieldRegion]], selectedRegion = true, cmp.Or(selectedRegion, e[fieldRegion])
		}
		switch {
		case e[fieldType] == "" && e[fieldAccelerator] != "":
			pricesAcceleratorsApart = true
		case e[fieldRegion] != "" && !strings.EqualFold(e[fieldRegion], selectedRegion):
		default:
			if err := b.addEntry(e); err != nil {
				return withLine(line, err)
			}
		}
	}
	// SkyPilot prices Google's accelerators in rows of their own. The row of a type that includes
	// some would then make it look like a cheap type without any.
	if pricesAcceleratorsApart {
		maps.DeleteFunc(b.list, func(name string, _ []Offer) bool { return googleAcceleratorPattern.MatchString(name) })
	}
	return b.checkRegions(slices.Sorted(maps.Keys(regions)))
}

// ErrRegionRequired matches the error for a file with several regions, if [Options.Region] is empty.
var ErrRegionRequired = errors.New("a region is required")

// maxListedRegions is the maximum number of regions that an error message lists.
const maxListedRegions = 40

// checkRegions verifies that Options.Region selects exactly one of the regions in a file.
func (b *listBuilder) checkRegions(regions []string) error {
	listed := regions[:min(len(regions), maxListedRegions)]
	switch {
	case b.Region == "" && len(regions) > 1:
		return fmt.Errorf("%w: the file has prices for %d regions: %.40q", ErrRegionRequired, len(regions), listed)
	case b.Region != "" && len(regions) > 0 && !slices.ContainsFunc(regions, func(r string) bool { return strings.EqualFold(r, b.Region) }):
		return fmt.Errorf("the file has no prices for the region %.40q: expected one of %.40q", b.Region, listed)
	}
	return nil
}

// readTwoColumns reads rows of an instance type and a price, after any title or header.
func (b *listBuilder) readTwoColumns(rows iter.Seq2[int, []string]) error {
	for line, cells := range rows {
		switch cells := slices.DeleteFunc(cells, func(cell string) bool { return !hasContent(cell) }); {
		case len(b.list) == 0 && isTitleRow(cells):
		case len(cells) != 2:
			return fmt.Errorf("line %d: got %d columns, expected 2 (an instance type and its price) or a header with the columns type and price", line, len(cells))
		default:
			if err := b.addEntry(entry{fieldType: cells[0], fieldPrice: cells[1]}); err != nil {
				return withLine(line, err)
			}
		}
	}
	return nil
}

var (
	instanceTypePattern = regexp.MustCompile(`^[\w.-]*\d[\w.-]*$`)
	numberPattern       = regexp.MustCompile(`^[-+$€£ ]*\.?\d[\d., $€£]*$`)
)

// isTitleRow distinguishes a title or a header from a row with an invalid price.
func isTitleRow(cells []string) bool {
	return !instanceTypePattern.MatchString(cells[0]) && (len(cells) == 1 || !numberPattern.MatchString(cells[1]))
}
