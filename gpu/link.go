package gpu

import (
	"fmt"
	"math"
	"strconv"

	"github.com/snug/snug/gpu/internal/smiparser"
	"github.com/snug/snug/internal/textio"
)

// A Link is the weight of the connection between two devices: more is better.
// The constants weigh what nvidia-smi reports. Any other number below Self is
// as valid, so other vendors' links can be given in lanes or in GB/s.
type Link uint16

// The links that nvidia-smi names, worst first.
const (
	Unknown Link = 0   // nothing is recorded, which counts as the worst
	SYS     Link = 10  // PCIe and the interconnect between CPU sockets
	NODE    Link = 20  // two PCIe host bridges of one NUMA node
	PHB     Link = 30  // one PCIe host bridge
	PXB     Link = 40  // several PCIe switches
	PIX     Link = 50  // at most one PCIe switch
	Board   Link = 60  // two devices on one card
	NVLink  Link = 100 // one NVLink lane; NV12 is 12 * NVLink

	// Self joins a device to itself. It is the worst link of a single device,
	// which therefore meets every minimum.
	Self Link = math.MaxUint16
)

// ParseLink reads what [Link.String] writes, in either case, and "SOC", which
// older drivers print for SYS.
func ParseLink(text string) (Link, error) {
	if l, ok := smiparser.ParseLabel(text); ok {
		return Link(l), nil
	}
	weight, err := strconv.ParseUint(text, 10, 16)
	if err != nil {
		return 0, fmt.Errorf("gpu: %s is not a link: expected SYS, NODE, PHB, PXB, PIX, NV1, NV2... or a weight", textio.Quote(text))
	}
	return Link(weight), nil
}

// String returns nvidia-smi's label for l, such as "PIX" or "NV4", or the bare
// weight if it has none.
func (l Link) String() string { return smiparser.Link(l).String() }
