package smiparser

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/snug/snug/internal/textio"
)

// A matrix collects the rows under one header.
type matrix struct {
	line    int
	gpus    int            // the first columns are GPUs, the others NICs
	names   []string       // by column
	column  map[string]int // by name in upper case
	rows    []row          // by column
	missing int            // GPU rows yet to come
	last    int            // the line of the latest row

	// Which columns follow the links.
	hasCPUs, hasNUMA, hasMemoryNode bool
}

type row struct {
	line  int // zero until the row is read
	links []Link
	cells int // how many there are, affinity included
	cpu   int // the first CPU near the device, or -1
	numa  int // the first NUMA node near it, or -1
}

func newMatrix(number int, headings []string) (*matrix, error) {
	m := &matrix{line: number, last: number, column: make(map[string]int)}
	for i, name := range headings {
		upper := strings.ToUpper(name)
		if isAffinity(name) || upper == "CPU" || upper == "NUMA" || upper == "GPU" {
			rest := strings.NewReplacer("_", "", "-", "").Replace(strings.ToUpper(strings.Join(headings[i:], "")))
			rest, m.hasCPUs = strings.CutPrefix(rest, "CPUAFFINITY")
			rest, m.hasNUMA = strings.CutPrefix(rest, "NUMAAFFINITY")
			rest, m.hasMemoryNode = strings.CutPrefix(rest, "GPUNUMAID")
			// Other trailing text is a comment, unless it is a malformed heading.
			if strings.HasPrefix(rest, "CPU") || strings.HasPrefix(rest, "NUMA") || strings.HasPrefix(rest, "GPU") {
				return nil, fmt.Errorf("the header ends in %s; expected CPU Affinity, NUMA Affinity and GPU NUMA ID, or some of them", textio.Quote(strings.Join(headings[i:], " ")))
			}
			break
		}
		if _, twice := m.column[upper]; twice {
			return nil, fmt.Errorf("the header has %s twice", textio.Quote(name))
		}
		if id, ok := numberAfter("GPU", name); ok {
			if id != i || m.gpus != i {
				return nil, fmt.Errorf("the header has %s in column %d; expected GPU0, GPU1... in order, before the NICs", name, i+1)
			}
			m.gpus++
			if m.gpus > maxDevices {
				return nil, fmt.Errorf("the header has more than %d GPUs", maxDevices)
			}
		}
		m.column[upper] = i
		m.names = append(m.names, name)
	}
	if m.gpus == 0 {
		return nil, errors.New("the header has no column GPU0")
	}
	m.rows, m.missing = make([]row, len(m.names)), m.gpus
	return m, nil
}

// readLine processes a line below the header. label and cells are the result of l.splitRow.
func (m *matrix) readLine(l line, label string, cells []string) error {
	at, known := m.column[strings.ToUpper(label)]
	switch full := startsWithLinks(cells, m.gpus); {
	case known && m.missing == 0 && at < m.gpus && !full:
		// This is prose about a GPU, or another table.
		return nil
	case known:
		return m.readRow(l.number, at, cells)
	case full && mergedHeading.MatchString(label) && !strings.Contains(label, ":"):
		return fmt.Errorf("there is a row for %s, but the header at line %d has no such column", textio.Quote(label), m.line)
	}
	for i, cell := range l.cells[:len(l.cells)-1] {
		name, isLegend := strings.CutSuffix(cell, ":")
		at, known := m.column[strings.ToUpper(name)]
		switch {
		case known && isLegend && at >= m.gpus:
			m.names[at] = l.cells[i+1] // as in "NIC0: mlx5_0"
		case known && !isLegend && at < m.gpus && m.rows[at].line == 0:
			return m.readRow(l.number, at, l.cells[i+1:]) // its first link is damaged
		}
	}
	return nil
}

// startsComment reports whether cell, which follows a row's links, starts a comment such as "<- the
// slow one". An extra link or a malformed list does not.
func startsComment(cell string) bool {
	_, isLink := ParseLabel(cell)
	return !isLink && strings.IndexByte("0123456789,-", cell[0]) < 0
}

func (m *matrix) readRow(number, at int, cells []string) error {
	name := textio.Quote(m.names[at])
	if before := m.rows[at].line; before != 0 {
		return fmt.Errorf("%s already has a row, at line %d", name, before)
	}
	if n := len(m.names); len(cells) > n {
		if i := slices.IndexFunc(cells[n:], startsComment); i >= 0 {
			cells = cells[:n+i]
		}
	}
	r := row{line: number, cells: len(cells)}
	for col := range m.names {
		if col == len(cells) || isList(cells[col]) {
			return fmt.Errorf("%s has %d links, but the header at line %d has %d columns of them", name, col, m.line, len(m.names))
		}
		link, ok := ParseLabel(cells[col])
		switch other := m.rows[col]; {
		case !ok:
			return fmt.Errorf("%s in the column of %s is not a link; expected X, SYS, NODE, PHB, PXB, PIX, or NV and a number", textio.Quote(cells[col]), textio.Quote(m.names[col]))
		case (link == Self) != (col == at):
			return fmt.Errorf("%s has %v in the column of %s; X belongs in its own column, and only there", name, link, textio.Quote(m.names[col]))
		case other.line != 0 && other.links[at] != link && min(at, col) < m.gpus:
			return fmt.Errorf("%s has %v to %s, but line %d has %v the other way", name, link, textio.Quote(m.names[col]), other.line, other.links[at])
		}
		r.links = append(r.links, link)
	}
	if err := m.readAffinity(&r, cells[len(m.names):]); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	m.rows[at], m.last = r, number
	if at < m.gpus {
		m.missing--
	}
	return nil
}

// isLastRowTruncated reports whether the latest row is a GPU's and has fewer cells than
// those of all other GPUs.
func (m *matrix) isLastRowTruncated() bool {
	rows := m.rows[:m.gpus]
	last := slices.IndexFunc(rows, func(r row) bool { return r.line == m.last })
	return last >= 0 && m.gpus > 1 && !slices.ContainsFunc(rows, func(r row) bool {
		return r.line != m.last && r.cells <= rows[last].cells
	})
}

func (m *matrix) toTopology() (Topology, error) {
	var w Topology
	for at, r := range m.rows[:m.gpus] {
		if r.line == 0 {
			return Topology{}, fmt.Errorf("line %d: the matrix ends here, with no row for %s", m.last, m.names[at])
		}
		w.Links = append(w.Links, r.links[:m.gpus])
	}
	for col := m.gpus; col < len(m.names); col++ {
		nic := NIC{Name: m.names[col]}
		for _, r := range m.rows[:m.gpus] {
			nic.Links = append(nic.Links, r.links[col])
		}
		w.NICs = append(w.NICs, nic)
	}
	w.NUMA = m.numaNodes()
	return w, nil
}
