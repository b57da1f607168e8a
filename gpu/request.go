package gpu

import (
	"errors"
	"fmt"
	"slices"
)

// maxCount keeps a request's thousandths far from overflow. It exceeds MaxDevices because a cluster
// may count devices that have no ids.
const maxCount = 1 << 30

// A Request asks for one of three things: whole devices, with Count; shares, with Share, Memory or
// MemoryShare; or MIG instances, with Profile or Profiles. The other fields restrict the choice.
// The zero value asks for nothing and fits every node.
//
// A node without [Links] meets no MinNIC, and each of its devices counts as unlinked and as having
// a NUMA node of its own.
type Request struct {
	Count int // whole devices

	// Share is thousandths of a device's compute, up to 999. Unless Memory or
	// MemoryShare is set, it takes the same part of the device's memory.
	Share int

	Profile string // one MIG instance, such as "3g.40gb"

	// Models lists the acceptable device models. Empty means any.
	Models []string

	// Include holds devices that must be among those given.
	Include Set

	// MinLink is the worst link allowed between any two of the devices;
	// NVLink means "all on NVLink".
	MinLink Link

	// MinNIC is the worst link allowed between a device and its nearest NIC.
	MinNIC Link

	// MaxNUMA is the most NUMA nodes that the devices may span. Zero means any.
	MaxNUMA int

	// Memory is the memory of a share, in the unit of [Card.Memory]. Share may
	// then be zero, which needs only that the compute is not all taken. With
	// Count, Memory is the least that each whole device must have.
	Memory int64

	// MemoryShare gives the memory of a share in thousandths, up to 1,000, of
	// whichever device it gets. On a node without [Cards] that count memory, the
	// request is for the larger of Share and MemoryShare.
	MemoryShare int

	// Parts asks for the same share of each of that many distinct devices. Zero
	// means one.
	Parts int

	// Class confines the request to the devices that have it in [Card.Classes].
	Class string

	// Profiles asks for several MIG instances, one for each name: up to 32, of up
	// to 4 different profiles, which will lie on at most 8 devices. It cannot be
	// combined with Include, MinLink or MaxNUMA.
	Profiles []string

	// OneDevice puts all the instances of Profiles on the same device.
	OneDevice bool
}

// Validate returns an error that names the invalid field if r is out of range or contradicts
// itself.
func (r Request) Validate() error {
	if err := r.validateAmounts(); err != nil {
		return err
	}
	switch {
	case r.Count > 0 && r.Share > 0, r.Profile != "" && r.Count+r.Share > 0:
		return errors.New("gpu: a request sets only one of Count, Share and Profile; ask for shares of several devices with Parts")
	case r.MemoryShare > 0 && (r.Count > 0 || r.Memory > 0):
		return errors.New("gpu: MemoryShare cannot be combined with Count or Memory")
	case r.requestsInstances() && (r.Count > 0 || r.requestsShare()):
		return errors.New("gpu: a request for MIG instances sets none of Count, Share, Memory and MemoryShare")
	case r.Parts > 0 && !r.requestsShare():
		return errors.New("gpu: Parts is only for a share")
	case r.OneDevice && !r.requestsInstances():
		return errors.New("gpu: OneDevice is only for MIG instances")
	case len(r.Profiles) > 0:
		return r.validateProfiles()
	case r.Include.Len() > r.deviceCount():
		return fmt.Errorf("gpu: Include %v holds more devices than the %d asked for", r.Include, r.deviceCount())
	}
	return nil
}

func (r *Request) validateAmounts() error {
	switch {
	case r.Count < 0 || r.Count > maxCount:
		return fmt.Errorf("gpu: Count %d is not between 0 and %d", r.Count, maxCount)
	case r.Share < 0 || r.Share >= Whole:
		return fmt.Errorf("gpu: Share %d is not between 0 and %d; ask for whole devices with Count", r.Share, Whole-1)
	case r.Memory < 0 || r.Memory > maxMemory:
		return fmt.Errorf("gpu: Memory %d is not between 0 and %d", r.Memory, int64(maxMemory))
	case r.MemoryShare < 0 || r.MemoryShare > Whole:
		return fmt.Errorf("gpu: MemoryShare %d is not between 0 and %d", r.MemoryShare, Whole)
	case r.Parts < 0 || r.Parts > MaxDevices:
		return fmt.Errorf("gpu: Parts %d is not between 0 and %d", r.Parts, MaxDevices)
	case r.MaxNUMA < 0:
		return fmt.Errorf("gpu: MaxNUMA %d is negative", r.MaxNUMA)
	}
	return nil
}

func (r *Request) validateProfiles() error {
	switch {
	case r.Profile != "":
		return errors.New("gpu: a request sets only one of Profile and Profiles")
	case len(r.Profiles) > maxInstances:
		return fmt.Errorf("gpu: Profiles asks for %d instances; the most is %d", len(r.Profiles), maxInstances)
	case slices.Contains(r.Profiles, ""):
		return errors.New("gpu: one of Profiles has no name")
	case !r.acceptsAnySet():
		return errors.New("gpu: Profiles cannot be combined with Include, MinLink or MaxNUMA")
	}
	distinct := 0
	for i, name := range r.Profiles {
		if slices.Index(r.Profiles, name) == i {
			distinct++
		}
	}
	if distinct > maxDistinctProfiles {
		return fmt.Errorf("gpu: Profiles names %d different profiles; the most is %d", distinct, maxDistinctProfiles)
	}
	return nil
}

func (r *Request) requestsShare() bool {
	return r.Count == 0 && (r.Share != 0 || r.Memory != 0 || r.MemoryShare != 0)
}

func (r *Request) requestsInstances() bool { return r.Profile != "" || len(r.Profiles) > 0 }

// deviceCount returns how many devices a grant for r touches; for Profiles, at least.
func (r *Request) deviceCount() int {
	switch {
	case r.Count != 0:
		return r.Count
	case r.requestsShare() || r.requestsInstances():
		return max(r.Parts, 1)
	}
	return 0
}

// acceptsAnySet reports whether every set of Count eligible devices is valid for r.
func (r *Request) acceptsAnySet() bool {
	return r.Include == 0 && r.MinLink == Unknown && r.MaxNUMA == 0
}

func (r *Request) numaLimit() int {
	if r.MaxNUMA == 0 {
		return MaxDevices
	}
	return r.MaxNUMA
}

// isSatisfiedBy reports whether a set of quality q meets r's minimums.
func (r *Request) isSatisfiedBy(q Quality) bool {
	return q.Worst >= r.MinLink && q.NIC >= r.MinNIC && q.NUMANodes <= r.numaLimit()
}

func (r *Request) acceptsModel(model string) bool {
	return len(r.Models) == 0 || slices.Contains(r.Models, model)
}
