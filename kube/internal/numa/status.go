package numa

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"unique"

	v1 "k8s.io/api/core/v1"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/kube/internal/resources"
)

// observedAnnotation is written by KAI's NUMA placement exporter, from the kubelet's allocations:
//
//	[{"zone": "node-0", "amount": {"cpu": "8", "nvidia.com/gpu": "2"}}]
const observedAnnotation = "kai.scheduler/numa-placement-observed"

// A PodStatus says how far a pod's kubelet and its node's topology know of it. It is comparable.
type PodStatus struct {
	observed   unique.Handle[string] // the value of observedAnnotation, if any
	isAdmitted bool

	// MayBeUnreported says that the pod may have started after its node's topology was written.
	MayBeUnreported bool
}

// ReadPodStatus returns the status of a pod that is at least as old as its node's topology.
func ReadPodStatus(pod *v1.Pod) PodStatus {
	status := PodStatus{isAdmitted: pod.Status.StartTime != nil || pod.Status.Phase == v1.PodRunning, MayBeUnreported: pod.Status.Phase == v1.PodPending}
	if text, ok := pod.Annotations[observedAnnotation]; ok {
		status.observed = unique.Make(text)
	}
	return status
}

// unknownZone stands for a zone index if a pod holds several zones, or it is not known which.
const unknownZone = -1

// A holding is what one pod holds of a node's zones.
type holding struct {
	amounts       fit.Resources // of its running containers, for the resources that the topology counts
	zone          int           // the index of the one zone that has all of them, or unknownZone
	hasWideMemory bool          // its memory is pinned over several zones
}

// findHolding returns the holding of a pod with the given aligned request and status.
func (t *Topology) findHolding(request *fit.Request, status PodStatus) holding {
	containers := request.NUMA.Containers
	for _, container := range containers {
		if container.GPUs > 0 {
			container.Resources[cmp.Or(request.GPUResource, fit.GPU)] = int64(container.GPUs)
		}
	}
	h, peak := holding{amounts: fit.Resources{}, zone: unknownZone}, fit.Resources{}
	for _, name := range request.NUMA.Resources {
		peak[name] = findPeakAmount(containers, name)
	}
	for _, container := range containers {
		for name, amount := range container.Resources {
			if !container.Init && t.isCounted(name) {
				h.amounts[name] += amount
			}
		}
		h.hasWideMemory = h.hasWideMemory || t.isWideMemory(container.Resources)
	}
	h.hasWideMemory = h.hasWideMemory || !t.perContainer && t.isWideMemory(peak)

	// A placement on one zone is charged its peak amounts, and frees them when it leaves.
	zone, observed := t.parseObservation(status)
	maps.DeleteFunc(peak, func(name string, amount int64) bool { return !t.isCounted(name) || observed[name] == amount })
	if len(peak) == 0 && !h.hasWideMemory {
		h.zone = zone
	}
	return h
}

// isCounted reports whether the available amounts of a resource reflect the pods. Exporters also
// list cpu and memory where the kubelet does not pin them, and then all of them stay available.
func (t *Topology) isCounted(name string) bool {
	used, isListed := t.totalUsed[name]
	return used > 0 || isListed && resources.IsExtended(v1.ResourceName(name))
}

func isMemory(name string) bool {
	return name == string(v1.ResourceMemory) || resources.IsHugePages(v1.ResourceName(name))
}

// isWideMemory reports whether the memory and huge pages among amounts exceed every single zone.
func (t *Topology) isWideMemory(amounts fit.Resources) bool {
	return !slices.ContainsFunc(t.zones, func(z zone) bool {
		for name, amount := range amounts {
			if isMemory(name) && t.isCounted(name) && amount > z.allocatable[name] {
				return false
			}
		}
		return true
	})
}

// parseObservation returns the index of the zone that a pod's annotation names, and the amounts.
// It returns unknownZone unless the annotation is valid and names exactly one zone of t.
func (t *Topology) parseObservation(status PodStatus) (index int, amounts fit.Resources) {
	var zones []struct {
		Zone   string          `json:"zone"`
		Amount v1.ResourceList `json:"amount"`
	}
	if status.observed == (unique.Handle[string]{}) || json.Unmarshal([]byte(status.observed.Value()), &zones) != nil || len(zones) != 1 {
		return unknownZone, nil
	}
	amounts, err := resources.ConvertList(zones[0].Amount)
	if err != nil {
		return unknownZone, nil
	}
	return slices.IndexFunc(t.zones, func(z zone) bool { return z.name == zones[0].Zone }), amounts
}
