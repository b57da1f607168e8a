// Package smiparser reads the device topology that nvidia-smi, rocm-smi and amd-smi print.
// It tolerates the changes that terminals, logs and chat programs make to pasted text.
package smiparser

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
)

// maxDevices equals gpu.MaxDevices: a set of devices is one 64-bit word.
const maxDevices = 64

// A Topology is the link matrix of one node. Its fields mean the same as those of gpu.Wiring.
type Topology struct {
	Links [][]Link
	NUMA  []int
	NICs  []NIC
}

// A NIC is a network adapter, with its link to each device.
type NIC struct {
	Name  string
	Links []Link
}

// Parse reads the topology of one node from text. Errors name the line number.
func Parse(text string) (Topology, error) {
	lines := splitLines(text)
	for i := range lines {
		if rocmTitle(lines[i:]) != "" {
			return parseROCm(lines)
		}
	}
	matrices, err := readMatrices(text, lines)
	if err != nil {
		return Topology{}, err
	}
	// A log may repeat one node's matrix, but must not mix those of several.
	var first Topology
	for i, m := range matrices {
		w, err := m.toTopology()
		switch {
		case err != nil:
			return Topology{}, err
		case i == 0:
			first = w
		case !reflect.DeepEqual(w.Links, first.Links) || !slices.Equal(w.NUMA, first.NUMA):
			return Topology{}, fmt.Errorf("line %d: this matrix differs from the one at line %d; give the output of one node", m.line, matrices[0].line)
		}
	}
	return first, nil
}

// readMatrices returns every matrix in text, and at least one.
func readMatrices(text string, lines []line) ([]*matrix, error) {
	var matrices []*matrix
	var current *matrix
	var noMatrixErr error // explains the absence of a matrix
	peerTable := false    // the current lines are output of "nvidia-smi topo -p2p"
	for i, l := range lines {
		var err error
		label, cells := l.splitRow()
		headings := l.headerCells()
		switch {
		case headings != nil && !isGPU(label) && i+1 < len(lines) && lines[i+1].opensTable():
			peerTable = isPeerAccess(headings, lines[i+1], current != nil)
			if peerTable {
				noMatrixErr = cmp.Or(noMatrixErr, newNoLinksError(l))
				continue
			}
			current, err = newMatrix(l.number, headings)
			matrices = append(matrices, current)
		case current != nil && peerTable:
		case current != nil:
			err = current.readLine(l, label, cells)
		case noMatrixErr != nil:
		case isGPU(label):
			noMatrixErr = fmt.Errorf("line %d: the row of %s has no header above it that starts at GPU0", l.number, label)
		case headings != nil:
			noMatrixErr = newNoLinksError(l)
		}
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", l.number, err)
		}
	}
	switch {
	case current == nil && noMatrixErr == nil:
		return nil, errors.New(`no matrix found; expected the output of "nvidia-smi topo -m", "rocm-smi --showtopo" or "amd-smi topology"`)
	case current == nil:
		return nil, noMatrixErr
	case current.last == strings.Count(text, "\n")+1 && current.isLastRowTruncated():
		return nil, fmt.Errorf("line %d: the input ends in the middle of this row", current.last)
	}
	return matrices, nil
}

func newNoLinksError(header line) error {
	return fmt.Errorf(`line %d: no row of links follows this header; expected the output of "nvidia-smi topo -m"`, header.number)
}

// opensTable reports whether the line under a header is a GPU's row, which tells a
// table from prose.
func (l line) opensTable() bool {
	_, cells := l.splitRow()
	return len(cells) > 0 && slices.ContainsFunc(l.cells, isGPU)
}

func isGPU(label string) bool {
	_, ok := numberAfter("GPU", label)
	return ok
}

// isPeerAccess reports whether headings and the row first start the table of "nvidia-smi topo
// -p2p". That table has only GPU columns, and a status such as OK or CNS where the matrix has a
// link. With one GPU, the two look the same, so it is recognized only after a matrix.
func isPeerAccess(headings []string, first line, afterMatrix bool) bool {
	_, cells := first.splitRow()
	if len(cells) == 1 {
		return afterMatrix && len(headings) == 1
	}
	link, isLink := ParseLabel(cells[1])
	hasStatus := !isLink && !isList(cells[1]) || isLink && link == Unknown && afterMatrix
	return hasStatus && !slices.ContainsFunc(headings, func(h string) bool { return !isGPU(h) })
}

// startsWithLinks reports whether the first n cells are all links.
func startsWithLinks(cells []string, n int) bool {
	return len(cells) >= n && !slices.ContainsFunc(cells[:n], func(cell string) bool {
		_, ok := ParseLabel(cell)
		return !ok
	})
}
