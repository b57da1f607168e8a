package gpu

import (
	"fmt"
	"io"

	"github.com/snug/snug/gpu/internal/smiparser"
	"github.com/snug/snug/internal/textio"
)

// maxTopoBytes is enough for 64 devices and several hundred NICs.
const maxTopoBytes = 1 << 20

// ParseTopo reads the output of "nvidia-smi topo -m", "rocm-smi --showtopo" or
// "amd-smi topology" for one node, of at most 1 MiB. It accepts the matrix as people paste it: with tabs
// or spaces, cells without a separator, escape codes, quoting, other text and tables
// around it, the labels of old drivers, and with or without the NICs' rows. A
// matrix that is truncated or contradicts itself gets an error that names the line.
//
// A device's NUMA node is the first one in its NUMA Affinity cell. Where there
// is none, devices whose CPU Affinity starts at the same CPU share a node.
//
// Of AMD's links, a direct XGMI link counts as one [NVLink], and one that passes
// other devices as something between that and [Board]. PCIE counts as NODE inside
// a NUMA node and as SYS between two. amd-smi prints no NUMA nodes, so there a path of
// at most two hops counts as NODE. Its devices get ids in the order of its columns.
func ParseTopo(r io.Reader) (*Links, error) {
	text, err := textio.Read(r, maxTopoBytes)
	if err != nil {
		return nil, fmt.Errorf("gpu: topology: %w", err)
	}
	parsed, err := smiparser.Parse(text)
	if err != nil {
		return nil, fmt.Errorf("gpu: topology: %w", err)
	}
	w := Wiring{NUMA: parsed.NUMA}
	for _, row := range parsed.Links {
		w.Links = append(w.Links, convertLinks(row))
	}
	for _, nic := range parsed.NICs {
		w.NICs = append(w.NICs, NIC{nic.Name, convertLinks(nic.Links)})
	}
	return NewLinks(w)
}

func convertLinks(parsed []smiparser.Link) []Link {
	links := make([]Link, len(parsed))
	for i, link := range parsed {
		links[i] = Link(link)
	}
	return links
}
