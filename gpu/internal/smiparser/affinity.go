package smiparser

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/snug/snug/internal/bitset"
	"github.com/snug/snug/internal/textio"
)

// mergedLists matches a list of CPUs whose last range has run into a range of NUMA nodes,
// as in "0-310-1". Only the first CPU is needed, so the two need not be told apart.
var mergedLists = regexp.MustCompile(`^(?:\d+(?:-\d+)?,)*\d+-\d{2,}-\d+(?:,\d+(?:-\d+)?)*$`)

// readAffinity reads the cells that follow a row's links. nvidia-smi pads them
// with extra tabs and leaves some blank, so position alone cannot place them.
func (m *matrix) readAffinity(r *row, cells []string) error {
	columns := 0
	for _, has := range [...]bool{m.hasCPUs, m.hasNUMA, m.hasMemoryNode} {
		if has {
			columns++
		}
	}
	for _, cell := range cells {
		if !isList(cell) && !mergedLists.MatchString(cell) && !strings.EqualFold(cell, "N/A") {
			return fmt.Errorf("%s follows its %d links; expected a list of CPUs or NUMA nodes such as 0-31,64-95, or N/A", textio.Quote(cell), len(r.links))
		}
	}
	if len(cells) > columns {
		return fmt.Errorf("%d cells follow its links, but the header at line %d has %d affinity columns", len(cells), m.line, columns)
	}
	allMerged := len(cells) == 1 && columns > 1 && strings.Contains(cells[0], "-")
	if m.hasMemoryNode && len(cells) > 0 && !allMerged {
		// GPU NUMA ID is never blank. It numbers the GPU's own memory, which
		// says nothing of the CPUs that are near.
		cells = cells[:len(cells)-1]
	}
	var cpus, numa string
	switch {
	case len(cells) == 2:
		cpus, numa = cells[0], cells[1]
	case len(cells) == 0:
	case !m.hasCPUs, m.hasNUMA && !strings.ContainsAny(cells[0], ",-"):
		// A container that may use none of the near CPUs shows the node alone.
		numa = cells[0]
	default:
		cpus = cells[0]
	}
	r.cpu, r.numa = firstNumber(cpus), firstNumber(numa)
	return nil
}

// firstNumber returns the number that a list starts with, or -1.
func firstNumber(list string) int {
	item, _, _ := strings.Cut(list, ",")
	item, _, _ = strings.Cut(item, "-")
	if first, _, ok := ParseRange(item); ok {
		return first
	}
	return -1
}

// numaNodes returns the NUMA node of each GPU. It assigns unused numbers to the NUMA nodes that are
// known only by their CPU lists.
func (m *matrix) numaNodes() []int {
	rows := m.rows[:m.gpus]
	nodes := make([]int, len(rows))
	byCPU := make(map[int]int)
	for i, r := range rows {
		nodes[i] = r.numa
		if r.numa >= 0 && r.cpu >= 0 {
			byCPU[r.cpu] = r.numa
		}
	}
	for i, r := range rows {
		if r.numa >= 0 || r.cpu < 0 {
			continue
		}
		node, seen := byCPU[r.cpu]
		for !seen && slices.Contains(nodes, node) {
			node++
		}
		nodes[i], byCPU[r.cpu] = node, node
	}
	if !m.hasNUMA && slices.Min(nodes) == slices.Max(nodes) {
		if sockets := m.inferSockets(); sockets != nil {
			return sockets
		}
	}
	return nodes
}

// inferSockets groups the GPUs by their PCIe links, for old drivers that have no
// NUMA column and print one CPU list for all inside a container. Devices nearer
// than SYS, directly or by way of a NIC, share a socket. It returns nil unless
// SYS links prove all the groups distinct.
func (m *matrix) inferSockets() []int {
	rows := m.rows[:m.gpus]
	group := make([]uint64, m.gpus)
	for col := range m.names {
		var near uint64
		for i, r := range rows {
			if link := r.links[col]; link > SYS && link < NVLink || link == Self {
				near |= 1<<i | group[i]
			}
		}
		for i := range (bitset.Set{near}).All() {
			group[i] = near
		}
	}
	var distinct []uint64
	nodes := make([]int, m.gpus)
	for i, g := range group {
		if !slices.Contains(distinct, g) {
			distinct = append(distinct, g)
		}
		nodes[i] = slices.Index(distinct, g)
	}
	for i, a := range distinct {
		var remote uint64
		for device := range (bitset.Set{a}).All() {
			for other, link := range rows[device].links[:m.gpus] {
				if link == SYS {
					remote |= 1 << other
				}
			}
		}
		if slices.ContainsFunc(distinct[:i], func(b uint64) bool { return b&remote == 0 }) {
			return nil
		}
	}
	if len(distinct) == 1 {
		return nil
	}
	return nodes
}
