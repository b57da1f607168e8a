package score

import (
	"math"
	"slices"
	"sort"

	"github.com/snug/snug/fit"
)

// A NodeGroup is a set of identical nodes that an autoscaler scales as a unit.
type NodeGroup struct {
	Name string
	Size int // the current node count
	Max  int // the maximum node count; 0 means no limit

	// These fields describe one new node, for [NodeGroup.Similar]. Free is Allocatable minus the
	// requests of its daemons.
	Capacity, Allocatable, Free fit.Resources
	Labels                      map[string]string
}

// Similar reports whether two groups are interchangeable by Cluster Autoscaler's rule: equal
// capacity (memory within 1.5%), allocatable and free amounts within 5%, and equal labels. It
// ignores the host name, zone and region labels, kOps' instance group label, and ignoreLabels.
func (g NodeGroup) Similar(other NodeGroup, ignoreLabels ...string) bool {
	capacityTolerance := func(resource string) float64 {
		if resource == "memory" {
			return 0.015
		}
		return 0
	}
	fivePercent := func(string) float64 { return 0.05 }
	return withinTolerance(g.Capacity, other.Capacity, capacityTolerance) &&
		withinTolerance(g.Allocatable, other.Allocatable, fivePercent) &&
		withinTolerance(g.Free, other.Free, fivePercent) &&
		containsLabels(g.Labels, other.Labels, ignoreLabels) &&
		containsLabels(other.Labels, g.Labels, ignoreLabels)
}

func withinTolerance(a, b fit.Resources, tolerance func(resource string) float64) bool {
	if len(a) != len(b) {
		return false
	}
	for resource, x := range a {
		y, ok := b[resource]
		gap := uint64(max(x, y)) - uint64(min(x, y))
		if !ok || gap > 0 && float64(gap) > float64(max(x, y))*tolerance(resource) {
			return false
		}
	}
	return true
}

func containsLabels(a, b map[string]string, ignore []string) bool {
	for key, expected := range b {
		switch key {
		case "kubernetes.io/hostname",
			"topology.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/zone",
			"topology.kubernetes.io/region", "failure-domain.beta.kubernetes.io/region",
			"kops.k8s.io/instancegroup", "beta.kubernetes.io/fluentd-ds-ready":
			continue
		}
		if got, ok := a[key]; (!ok || got != expected) && !slices.Contains(ignore, key) {
			return false
		}
	}
	return true
}

// BalanceGroups distributes a scale-up of nodes among groups, which should be [NodeGroup.Similar],
// and returns the number of nodes to add to each. Each node goes to the smallest group that is
// below its maximum, or to the earliest on a tie. The counts sum to less than nodes only if every
// group is at its maximum.
func BalanceGroups(groups []NodeGroup, nodes int) []int {
	addedCounts := make([]int, len(groups))
	// raiseToLevel fills addedCounts with the counts that bring every group up to level. It returns
	// the number of nodes that remain, which is negative if there are too few.
	raiseToLevel := func(level uint) int {
		remaining := nodes
		for i := 0; i < len(groups) && remaining >= 0; i++ {
			size, target := uint(max(groups[i].Size, 0)), level
			if groups[i].Max > 0 {
				target = min(level, uint(groups[i].Max))
			}
			growth := max(target, size) - size
			if growth > uint(remaining) {
				return -1
			}
			addedCounts[i] = int(growth)
			remaining -= addedCounts[i]
		}
		return remaining
	}
	if nodes <= 0 {
		return addedCounts
	}
	level := sort.Search(math.MaxInt, func(level int) bool { return raiseToLevel(uint(level)+1) < 0 })
	remaining := raiseToLevel(uint(level))
	for i, g := range groups {
		if remaining > 0 && max(g.Size, 0)+addedCounts[i] == level && (g.Max <= 0 || level < g.Max) {
			addedCounts[i]++
			remaining--
		}
	}
	return addedCounts
}
