package smiparser

import (
	"errors"
	"fmt"
	"math/bits"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/snug/snug/internal/textio"
)

// The tables of AMD's tools, by the last word of the title before "between two GPUs" in
// "rocm-smi --showtopo", or before "TABLE:" in "amd-smi topology".
const (
	rocmWeights = "weight"
	rocmHops    = "hops"
	rocmTypes   = "type"
)

const (
	directXGMI = 15 // the weight that rocm-smi shows between neighbours on an MI300X
	localHops  = 2  // the hops of a PCIe path through one CPU: up to it, and down again
)

// pciAddress matches the names that amd-smi gives to GPUs, such as 0000:0c:00.0.
var pciAddress = regexp.MustCompile(`^(?i)[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-9a-f]$`)

var rocmNUMA = regexp.MustCompile(`(?i)GPU\[(\d+)\].*Numa Node: ?(-1|\d{1,9})\b`)

// A rocmTable is one of the square tables.
type rocmTable struct {
	line   int // of its title
	header []string
	rows   []line
}

// rocmTitle returns the table that the first of some lines is the title of, or "".
func rocmTitle(lines []line) string {
	cells := lines[0].cells
	if last := len(cells) - 1; last > 0 && strings.EqualFold(cells[last], "TABLE:") && len(lines) > 1 && slices.ContainsFunc(lines[1].cells, pciAddress.MatchString) {
		if name := strings.ToLower(cells[last-1]); isTableName(name) {
			return name
		}
	}
	for i := 1; i+2 < len(cells); i++ {
		if !strings.EqualFold(cells[i], "between") || !strings.EqualFold(cells[i+1]+strings.TrimRight(cells[i+2], "="), "twoGPUs") {
			continue
		}
		// Prose can have these words too, but goes on after them, with no table below.
		isTitle := i+3 == len(cells) || len(lines) > 1 && isGPU(lines[1].cells[len(lines[1].cells)-1])
		if name := strings.ToLower(cells[i-1]); isTitle && isTableName(name) {
			return name
		}
	}
	return ""
}

func isTableName(name string) bool {
	return name == rocmWeights || name == rocmHops || name == rocmTypes
}

// parseROCm reads the output of rocm-smi or amd-smi.
func parseROCm(lines []line) (Topology, error) {
	tables, size := map[string]*rocmTable{}, 0
	var header []string
	for i, l := range lines {
		name := rocmTitle(lines[i:])
		if name == "" {
			continue
		}
		t, err := readROCmTable(l.number, lines[i+1:])
		switch first := tables[name]; {
		case err != nil:
			return Topology{}, err
		case size != 0 && len(t.rows) != size:
			return Topology{}, fmt.Errorf("line %d: this table has %d GPUs, and an earlier one %d; give the output of one node", t.line, len(t.rows), size)
		case size != 0 && !slices.EqualFunc(header, t.header, strings.EqualFold):
			return Topology{}, fmt.Errorf("line %d: this table lists other devices than an earlier one; give the output of one node", t.line)
		case first != nil && !slices.EqualFunc(first.rows, t.rows, func(a, b line) bool { return slices.Equal(a.cells, b.cells) }):
			return Topology{}, fmt.Errorf("line %d: this table differs from the one at line %d; give the output of one node", t.line, first.line)
		}
		tables[name], size, header = t, len(t.rows), t.header
	}
	if tables[rocmTypes] == nil {
		return Topology{}, errors.New(`no matrix of link types found; expected all the output of "rocm-smi --showtopo" or "amd-smi topology"`)
	}
	numa, err := readROCmNUMA(lines, size)
	if err != nil {
		return Topology{}, err
	}
	w := Topology{Links: make([][]Link, size), NUMA: numa}
	for a := range size {
		w.Links[a] = make([]Link, size)
		for b := range a {
			there, errThere := rocmLink(tables, numa, a, b)
			back, errBack := rocmLink(tables, numa, b, a)
			if errBack != nil {
				return Topology{}, errBack
			}
			if errThere != nil {
				return Topology{}, errThere
			}
			w.Links[a][b] = min(there, back) // the driver reports a weight for each direction
			w.Links[b][a] = w.Links[a][b]
		}
	}
	return w, nil
}

// readROCmTable reads the header and the rows that follow a title. Whatever precedes the first
// GPU's name on a line is the prefix of a log.
func readROCmTable(title int, lines []line) (*rocmTable, error) {
	fromName := func(l line) []string {
		if at := slices.IndexFunc(l.cells, func(cell string) bool { return isGPU(cell) || pciAddress.MatchString(cell) }); at >= 0 {
			return l.cells[at:]
		}
		return nil
	}
	if len(lines) == 0 || fromName(lines[0]) == nil {
		return nil, fmt.Errorf("line %d: no header of GPUs follows this title", title)
	}
	t := &rocmTable{line: title, header: fromName(lines[0])}
	for id, cell := range t.header {
		isValid := strings.EqualFold(cell, "GPU"+strconv.Itoa(id)) || pciAddress.MatchString(cell) && !slices.Contains(t.header[:id], cell)
		if !isValid || id == maxDevices {
			return nil, fmt.Errorf("line %d: the header has %s in column %d; expected GPU0, GPU1... in order, or distinct PCI addresses, up to %d of them",
				lines[0].number, textio.Quote(cell), id+1, maxDevices)
		}
	}
	for id, name := range t.header {
		if id+1 == len(lines) {
			return nil, fmt.Errorf("line %d: the table ends here, with no row for %s", lines[id].number, name)
		}
		number, cells := lines[id+1].number, fromName(lines[id+1])
		if len(cells) != 1+len(t.header) || !strings.EqualFold(cells[0], name) {
			return nil, fmt.Errorf("line %d: expected the row of %s here, with %d cells after its name", number, name, len(t.header))
		}
		t.rows = append(t.rows, line{number, cells[1:]})
	}
	return t, nil
}

// readROCmNUMA returns each GPU's NUMA node, or -1 throughout if none is listed.
func readROCmNUMA(lines []line, size int) ([]int, error) {
	nodes, listed, last := slices.Repeat([]int{-1}, size), uint64(0), 0
	for _, l := range lines {
		found := rocmNUMA.FindStringSubmatch(strings.Join(l.cells, " "))
		if found == nil {
			continue
		}
		id, err := strconv.Atoi(found[1])
		if err != nil || id >= size {
			return nil, fmt.Errorf("line %d: there is a NUMA node for GPU %s, but the tables have %d GPUs", l.number, textio.Quote(found[1]), size)
		}
		node, _ := strconv.Atoi(found[2]) // the pattern admits only numbers
		if listed>>id&1 != 0 && nodes[id] != node {
			return nil, fmt.Errorf("line %d: GPU%d is on NUMA node %d here, and on %d above; give the output of one node", l.number, id, node, nodes[id])
		}
		nodes[id], listed, last = node, listed|1<<id, l.number
	}
	if missing := (uint64(1)<<size - 1) &^ listed; listed != 0 && missing != 0 {
		return nil, fmt.Errorf("line %d: the NUMA nodes end here, with none for GPU%d", last, bits.TrailingZeros64(missing))
	}
	return nodes, nil
}

// parseNumber returns a cell of the table, or 0 if there is no table or the cell is N/A.
func (t *rocmTable) parseNumber(a, b int) (int, error) {
	if t == nil || strings.EqualFold(t.rows[a].cells[b], "N/A") {
		return 0, nil
	}
	n, err := strconv.ParseUint(t.rows[a].cells[b], 10, 31)
	if err != nil {
		return 0, fmt.Errorf("line %d: %s in the column of GPU%d is not a number", t.rows[a].number, textio.Quote(t.rows[a].cells[b]), b)
	}
	return int(n), nil
}

// rocmLink returns the link from one GPU to another. For rocm-smi, a lower weight is better.
func rocmLink(tables map[string]*rocmTable, numa []int, a, b int) (Link, error) {
	row := tables[rocmTypes].rows[a]
	switch strings.ToUpper(row.cells[b]) {
	case "XGMI":
		weight, err := tables[rocmWeights].parseNumber(a, b)
		if weight == 0 {
			weight = directXGMI
		}
		return Board + Link(max(int(NVLink-Board)*directXGMI/weight, 1)), err
	case "PCIE":
		hops, err := tables[rocmHops].parseNumber(a, b)
		if known := numa[a] >= 0 && numa[b] >= 0; known && numa[a] == numa[b] || !known && 0 < hops && hops <= localHops {
			return NODE, err
		}
		return SYS, err
	case "N/A", "XXXX", "UNKNOWN":
		return Unknown, nil
	}
	return 0, fmt.Errorf("line %d: %s in the column of GPU%d is not a link type; expected XGMI or PCIE", row.number, textio.Quote(row.cells[b]), b)
}
