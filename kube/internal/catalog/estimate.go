package catalog

import (
	"slices"
	"strings"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/kube"
	"github.com/snug/snug/kube/internal/prices"
)

const (
	// defaultVisibleMemory is the fraction of nominal memory that a node is assumed to report if no
	// node's type is in the catalog. It is Karpenter's default.
	defaultVisibleMemory = 0.925

	defaultMaxPods = 110 // the kubelet's
	minMaxPods     = 4   // that of the smallest AWS types
)

// An estimator predicts a new node's allocatable memory and pod limit from the existing nodes. Where
// it must guess, it guesses low: a node that is too small is launched in vain.
type estimator struct {
	existing []kube.NodeTemplate

	// visibleMemory is the lowest ratio of a node's reported memory capacity to the catalog's figure.
	// The hypervisor and the kernel take the rest.
	visibleMemory float64
}

func newEstimator(existing []kube.NodeTemplate, offers []prices.Offer) estimator {
	e, isObserved := estimator{existing, 1}, false
	for _, t := range existing {
		if i := slices.IndexFunc(offers, func(o prices.Offer) bool { return strings.EqualFold(o.InstanceType, t.Class.InstanceType) }); i >= 0 && offers[i].Size.Memory > 0 {
			e.visibleMemory, isObserved = min(e.visibleMemory, totalOf(t, "memory")/float64(offers[i].Size.Memory)), true
		}
	}
	if !isObserved {
		e.visibleMemory = defaultVisibleMemory
	}
	return e
}

// totalOf returns the amount of resource on a node of t, including what is reserved.
func totalOf(t kube.NodeTemplate, resource string) float64 {
	return max(1, float64(t.Type.Node.Capacity[resource]+t.Type.Reserved[resource]))
}

// estimateMemory returns the allocatable memory of a node like base with the given size. A smaller
// node reserves as much as base does, and a larger one the same fraction.
func (e estimator) estimateMemory(base kube.NodeTemplate, size prices.Size) int64 {
	visible := float64(size.Memory) * e.visibleMemory
	return int64(max(0, visible-float64(base.Type.Reserved["memory"])*max(1, visible/totalOf(base, "memory"))))
}

// estimateMaxPods returns the pod limit of a node like base with the given size. On AWS the limit
// falls with the size, unless the kubelet's configuration fixes it.
func (e estimator) estimateMaxPods(base kube.NodeTemplate, size prices.Size) int64 {
	limit := base.Type.Node.Capacity[fit.Pods]
	isFixed := limit == defaultMaxPods && !strings.Contains(base.Class.InstanceType, ".") || slices.ContainsFunc(e.existing, func(t kube.NodeTemplate) bool {
		return t.Class.Pool == base.Class.Pool && t.Type.Node.Capacity[fit.Pods] >= limit &&
			totalOf(t, "cpu") <= float64(size.MilliCPU) && totalOf(t, "memory") <= float64(size.Memory)
	})
	if isFixed {
		return limit
	}
	ratio := min(float64(size.MilliCPU)/totalOf(base, "cpu"), float64(size.Memory)*e.visibleMemory/totalOf(base, "memory"))
	return min(limit, max(minMaxPods, int64(float64(limit)*min(1, ratio))))
}
