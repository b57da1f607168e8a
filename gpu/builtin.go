package gpu

import (
	"fmt"
	"strings"

	"github.com/snug/snug/internal/textio"
)

// Box returns the links of a common server, by a name in either case:
//
//	dgx-1p     8 P100 in a cube mesh, one NVLink lane an edge
//	dgx-1v     8 V100 in a cube mesh, one or two lanes an edge
//	dgx-2      16 V100 on NVSwitch (NV6), two NUMA nodes
//	dgx-a100   8 on NVSwitch (NV12), four NUMA nodes
//	dgx-h100   8 on NVSwitch (NV18), two NUMA nodes; also dgx-h200, dgx-b200
//	gb200      one tray of an NVL72 rack: 4 on NVSwitch (NV18), two NUMA nodes
//	mi100      8 in two fully linked hives; a link weighs one NVLink
//	mi300x     8 fully linked, two NUMA nodes; a link weighs one NVLink
//	bridged-8  8 PCIe cards, neighbours bridged in pairs (NV12), two NUMA nodes
//	pcie-8     8 PCIe cards, two to a switch and four to a NUMA node
//
// Vendors number devices and place NICs in different ways, so prefer
// [ParseTopo] on the real machine's output. Each call builds a new value.
func Box(name string) (*Links, error) {
	var w Wiring
	switch strings.ToLower(name) {
	case "dgx-1p":
		w = buildCubeMesh(false).withNICs(2, PIX, PHB)
	case "dgx-1v":
		w = buildCubeMesh(true).withNICs(2, PIX, PHB)
	case "dgx-2":
		w = buildTieredWiring(16, 8, tier{16, 6 * NVLink}).withNICs(2, PIX, NODE)
	case "dgx-a100":
		w = buildTieredWiring(8, 2, tier{8, 12 * NVLink}).withNICs(2, PXB, SYS)
	case "dgx-h100", "dgx-h200", "dgx-b200":
		w = buildTieredWiring(8, 4, tier{8, 18 * NVLink}).withNICs(1, PXB, NODE)
	case "gb200":
		w = buildTieredWiring(4, 2, tier{4, 18 * NVLink}).withNICs(1, NODE, NODE)
	case "mi100":
		w = buildTieredWiring(8, 4, tier{4, NVLink})
	case "mi300x":
		w = buildTieredWiring(8, 4, tier{8, NVLink})
	case "bridged-8":
		w = buildTieredWiring(8, 4, tier{2, 12 * NVLink}, tier{4, NODE})
	case "pcie-8":
		w = buildTieredWiring(8, 4, tier{2, PIX}, tier{4, NODE})
	default:
		return nil, fmt.Errorf("gpu: no built-in box %s; there are dgx-1p, dgx-1v, dgx-2, dgx-a100, dgx-h100, "+
			"dgx-h200, dgx-b200, gb200, mi100, mi300x, bridged-8 and pcie-8", textio.Quote(name))
	}
	return NewLinks(w)
}

// A tier gives the link between the devices within each aligned group of size devices.
type tier struct {
	size int
	link Link
}

// buildTieredWiring links each pair of count devices by the first tier that contains both, or else
// by SYS.
func buildTieredWiring(count, perNUMA int, tiers ...tier) Wiring {
	w := Wiring{Links: make([][]Link, count), NUMA: make([]int, count)}
	for a := range count {
		w.NUMA[a] = a / perNUMA
		w.Links[a] = make([]Link, count)
		for b := range count {
			w.Links[a][b] = SYS
			for _, t := range tiers {
				if a/t.size == b/t.size {
					w.Links[a][b] = t.link
					break
				}
			}
		}
	}
	return w
}

// buildCubeMesh wires two cliques of four, with each device linked to its opposite
// in the other. The V100 doubles the edges of one ring through all eight.
func buildCubeMesh(doubled bool) Wiring {
	w := buildTieredWiring(8, 4, tier{4, NVLink})
	for a := range 8 {
		w.Links[a][a^4] = NVLink
	}
	if doubled {
		ring := [...]int{0, 3, 2, 1, 5, 6, 7, 4, 0}
		for i, a := range ring[:8] {
			b := ring[i+1]
			w.Links[a][b], w.Links[b][a] = 2*NVLink, 2*NVLink
		}
	}
	return w
}

// withNICs adds one NIC for each group of every devices. The NIC's link is near to that group, far
// to the rest of the group's NUMA node, and SYS to the other devices.
func (w Wiring) withNICs(every int, near, far Link) Wiring {
	for first := 0; first < len(w.Links); first += every {
		nic := NIC{Name: fmt.Sprintf("NIC%d", len(w.NICs))}
		for device, node := range w.NUMA {
			link := SYS
			if device/every == first/every {
				link = near
			} else if node == w.NUMA[first] {
				link = far
			}
			nic.Links = append(nic.Links, link)
		}
		w.NICs = append(w.NICs, nic)
	}
	return w
}
