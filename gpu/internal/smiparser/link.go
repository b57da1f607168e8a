package smiparser

import (
	"math"
	"strconv"
	"strings"
)

// A Link is the weight of a connection, as gpu.Link defines it.
type Link uint16

// These equal the constants of package gpu, which documents them.
const (
	Unknown Link = 0
	SYS     Link = 10
	NODE    Link = 20
	PHB     Link = 30
	PXB     Link = 40
	PIX     Link = 50
	Board   Link = 60
	NVLink  Link = 100
	Self    Link = math.MaxUint16
)

var linkNames = [...]struct {
	link Link
	name string
}{
	{Unknown, "unknown"}, {SYS, "SYS"}, {NODE, "NODE"}, {PHB, "PHB"},
	{PXB, "PXB"}, {PIX, "PIX"}, {Board, "PSB"}, {Self, "X"},
	{SYS, "SOC"}, {Unknown, "N/A"}, // parsed, but never printed
}

// ParseLabel returns the link that a label such as "PIX" or "NV4" stands for, ignoring case.
func ParseLabel(label string) (Link, bool) {
	for _, n := range linkNames {
		if strings.EqualFold(label, n.name) {
			return n.link, true
		}
	}
	lanes, ok := numberAfter("NV", label)
	if !ok || lanes < 1 || lanes > int(Self/NVLink) {
		return 0, false
	}
	return Link(lanes) * NVLink, true
}

// numberAfter reads a label such as "NV12" or "gpu3".
func numberAfter(prefix, label string) (int, bool) {
	if len(label) <= len(prefix) || !strings.EqualFold(label[:len(prefix)], prefix) {
		return 0, false
	}
	n, err := strconv.ParseUint(label[len(prefix):], 10, 31)
	return int(n), err == nil
}

// String returns nvidia-smi's label for l, such as "PIX" or "NV4", or the bare
// weight if it has none.
func (l Link) String() string {
	for _, n := range linkNames {
		if n.link == l {
			return n.name
		}
	}
	if l%NVLink == 0 {
		return "NV" + strconv.Itoa(int(l/NVLink))
	}
	return strconv.Itoa(int(l))
}

// ParseRange reads "4" or "4-7".
func ParseRange(text string) (lo, hi int, ok bool) {
	from, to, isRange := strings.Cut(text, "-")
	if !isRange {
		to = from
	}
	a, errA := strconv.ParseUint(from, 10, 31)
	b, errB := strconv.ParseUint(to, 10, 31)
	return int(a), int(b), errA == nil && errB == nil && a <= b
}
