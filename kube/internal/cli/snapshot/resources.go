package snapshot

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/kube/internal/cli/printer"
)

// IsAttachLimit reports whether resource is the adapter's count of one CSI driver's volumes.
func IsAttachLimit(resource string) bool { return strings.HasPrefix(resource, "attachable-volumes-") }

// MainResources returns the device resources that nodes have, then cpu and memory.
func (s *Snapshot) MainResources() []string {
	return append(slices.Sorted(maps.Keys(s.deviceResources)), "cpu", "memory")
}

// ToDisplayUnits converts amount from the cluster's unit for resource to cores, bytes or devices.
func (s *Snapshot) ToDisplayUnits(resource string, amount float64) float64 {
	if resource == "cpu" || s.deviceResources[resource] {
		return amount / 1000
	}
	return amount
}

// CountReplicas returns how many times node id advertises each physical unit of resource. That
// is 1, except for GPUs under MPS or time-slicing.
func (s *Snapshot) CountReplicas(id fit.NodeID, resource string) int {
	if resource != fit.GPU {
		return 1
	}
	return max(1, s.replicasPerGPU[id])
}

// SumCapacity returns the total physical capacity of the named nodes in each main resource.
func (s *Snapshot) SumCapacity(nodeNames []string) printer.Amounts {
	total, resources := printer.Amounts{}, s.MainResources()
	for _, name := range nodeNames {
		id, _ := s.Cluster.LookupNode(name)
		for _, resource := range resources {
			total[resource] += s.ToDisplayUnits(resource, float64(s.Cluster.Balance(id, resource).Capacity)) / float64(s.CountReplicas(id, resource))
		}
	}
	return total
}

// RequestedAmounts returns the requests of shape. A fraction of a device is an estimate.
func (s *Snapshot) RequestedAmounts(shape fit.Shape) printer.Amounts {
	request, _ := s.Cluster.Request(shape)
	return s.ToAmounts(&request)
}

// ToAmounts is [Snapshot.RequestedAmounts] for a request that is not compiled.
func (s *Snapshot) ToAmounts(request *fit.Request) printer.Amounts {
	amounts := printer.Amounts{}
	for name, amount := range request.Resources {
		if amount > 0 && name != fit.Pods && !IsAttachLimit(name) {
			amounts[name] = s.ToDisplayUnits(name, float64(amount))
		}
	}
	if devices := estimateDeviceCount(&request.GPU); devices > 0 {
		amounts[cmp.Or(request.GPUResource, fit.GPU)] = devices
	}
	return amounts
}

// DescribeShape returns the requests of shape as text, such as "50% of a gpu, 2 cpu".
func (s *Snapshot) DescribeShape(shape fit.Shape) string {
	request, _ := s.Cluster.Request(shape)
	amounts, resource := s.ToAmounts(&request), cmp.Or(request.GPUResource, fit.GPU)
	fraction := describeDeviceFraction(&request.GPU, printer.ShortName(resource))
	if fraction == "" {
		return amounts.String()
	}
	delete(amounts, resource)
	if len(amounts) == 0 {
		return fraction
	}
	return fraction + ", " + amounts.String()
}

func listMIGProfiles(r *gpu.Request) []string {
	if r.Profile != "" {
		return []string{r.Profile}
	}
	return r.Profiles
}

// estimateDeviceCount returns the approximate number of devices that r uses, for comparing
// it with other requests. The exact size of a fraction depends on the card.
func estimateDeviceCount(r *gpu.Request) float64 {
	if r.Count > 0 {
		return float64(r.Count)
	}
	const typicalMemory, typicalSlices = 80 << 30, 7 // of an A100 or an H100
	share := max(float64(max(r.Share, r.MemoryShare))/gpu.Whole, min(1, float64(r.Memory)/typicalMemory))
	total := share * float64(max(1, r.Parts))
	for _, profile := range listMIGProfiles(r) {
		digits, _, _ := strings.Cut(profile, "g.")
		sliceCount, _ := strconv.Atoi(digits)
		total += float64(max(1, sliceCount)) / typicalSlices
	}
	return total
}

// describeDeviceFraction describes a request for shares or MIG instances of device, such as
// "2 × (30% of a gpu with 8Gi)". It returns "" if r requests whole devices or none.
func describeDeviceFraction(r *gpu.Request, device string) string {
	if profiles := listMIGProfiles(r); len(profiles) > 0 {
		return "MIG " + strings.Join(profiles, " + ")
	}
	memory := printer.FormatPercent(float64(r.MemoryShare), gpu.Whole) + " of the memory"
	if r.Memory > 0 {
		memory = printer.FormatQuantity("memory", float64(r.Memory))
	}
	text := printer.FormatPercent(float64(r.Share), gpu.Whole) + " of a " + device
	switch requestsMemory := r.Memory > 0 || r.MemoryShare > 0 && r.MemoryShare != r.Share; {
	case r.Count > 0, r.Share == 0 && !requestsMemory:
		return ""
	case r.Share == 0:
		text = memory + " of a " + device
	case requestsMemory:
		text += " with " + memory
	}
	if r.Parts > 1 {
		return fmt.Sprintf("%d × (%s)", r.Parts, text)
	}
	return text
}
