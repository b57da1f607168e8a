package score

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strings"

	"github.com/snug/snug/fit"
)

// An Estimate is one scale-up option: the result of adding nodes to one group.
// Packer.AppendEstimates in package repack computes estimates, or the caller can.
type Estimate struct {
	Group     string        // the node group's name
	Nodes     int           // how many nodes would be added
	Placed    int           // how many pending requests they would hold
	Capacity  fit.Resources // of one node, as in [fit.Node]: Kubernetes' allocatable
	Requested fit.Resources // the sum over the requests placed
	Price     float64       // of one node

	// Reserved is the amount that one node reserves for its system: Kubernetes' capacity minus
	// allocatable. Only [ExpandLeastWaste] reads it.
	Reserved fit.Resources
}

// An Expander chooses among scale-up options, as Cluster Autoscaler's expanders do. It moves the
// best estimates to the front of the slice, in their original order, and returns that prefix, which
// has several elements if they tie. The other estimates remain in the slice, after the prefix.
//
// This package's expanders never choose an estimate that adds no node or places no request. They do
// not allocate, and are safe for concurrent use.
type Expander func(estimates []Estimate) []Estimate

// Then returns an expander that breaks e's ties with next.
func (e Expander) Then(next Expander) Expander {
	return func(estimates []Estimate) []Estimate {
		if estimates = e(estimates); len(estimates) > 1 {
			return next(estimates)
		}
		return estimates
	}
}

// ExpandLeastWaste is Cluster Autoscaler's least-waste: the smallest sum of the idle fractions of
// "cpu" and "memory" on the added nodes. As in Cluster Autoscaler, reserved amounts count as idle.
// Unlike [ExpandLeastIdle], it ignores GPUs and the number of requests that stay pending. A
// resource that the nodes lack counts as entirely idle.
func ExpandLeastWaste() Expander {
	return minimizeKey(func(e *Estimate) (int, float64) {
		return 0, e.idleFraction("cpu", e.Reserved["cpu"]) + e.idleFraction("memory", e.Reserved["memory"])
	})
}

// ExpandLeastIdle prefers the group that places the most requests, and then the smallest sum of
// idle fractions over every resource that its nodes have, including GPUs and excluding the pod
// count.
func ExpandLeastIdle() Expander {
	return minimizeKey(func(e *Estimate) (int, float64) {
		// Multiples of 2^-40 add exactly, so the map's order cannot matter.
		sum := 0.0
		for resource, capacity := range e.Capacity {
			if capacity > 0 && resource != fit.Pods {
				sum += math.Round(max(e.idleFraction(resource, 0), 0) * (1 << 40))
			}
		}
		return -e.Placed, sum
	})
}

// ExpandCheapest prefers the lowest price per request placed, and then the
// group that places the most. Put [ExpandMostPods] before it to place as many as
// possible at any price.
func ExpandCheapest() Expander {
	return minimizeKey(func(e *Estimate) (int, float64) {
		return 0, float64(e.Price*float64(e.Nodes)) / float64(e.Placed)
	}).Then(ExpandMostPods())
}

// ExpandMostPods prefers the group that places the most requests.
func ExpandMostPods() Expander {
	return minimizeKey(func(e *Estimate) (int, float64) { return -e.Placed, 0 })
}

// ExpandLeastNodes prefers the group that adds the fewest nodes.
func ExpandLeastNodes() Expander {
	return minimizeKey(func(e *Estimate) (int, float64) { return e.Nodes, 0 })
}

// ExpandPriority is Cluster Autoscaler's priority expander. It prefers the
// groups whose names match a regular expression of the highest priority; a
// pattern may match any part of a name. If no group matches any, all tie.
func ExpandPriority(patterns map[int][]string) (Expander, error) {
	var descending [][]*regexp.Regexp
	for _, priority := range slices.Backward(slices.Sorted(maps.Keys(patterns))) {
		var tier []*regexp.Regexp
		for _, pattern := range patterns[priority] {
			re, err := regexp.Compile(pattern)
			if err != nil {
				return nil, fmt.Errorf("score: expander priority %d: %w", priority, err)
			}
			tier = append(tier, re)
		}
		descending = append(descending, tier)
	}
	return minimizeKey(func(e *Estimate) (int, float64) {
		for rank, tier := range descending {
			for _, re := range tier {
				if re.MatchString(e.Group) {
					return rank, 0
				}
			}
		}
		return len(descending), 0
	}), nil
}

// ParseExpander returns the chain that a list such as "priority,least-waste"
// names. The names are least-waste, least-idle, cheapest, most-pods,
// least-nodes and priority, which takes its patterns from priorities.
func ParseExpander(list string, priorities map[int][]string) (Expander, error) {
	var chain Expander
	for name := range strings.SplitSeq(list, ",") {
		next, err := newExpanderByName(strings.TrimSpace(name), priorities)
		switch {
		case err != nil:
			return nil, err
		case chain == nil:
			chain = next
		default:
			chain = chain.Then(next)
		}
	}
	return chain, nil
}

func newExpanderByName(name string, priorities map[int][]string) (Expander, error) {
	switch strings.ToLower(name) {
	case "least-waste":
		return ExpandLeastWaste(), nil
	case "least-idle":
		return ExpandLeastIdle(), nil
	case "cheapest":
		return ExpandCheapest(), nil
	case "most-pods":
		return ExpandMostPods(), nil
	case "least-nodes":
		return ExpandLeastNodes(), nil
	case "priority":
		if len(priorities) == 0 {
			return nil, errors.New("score: priorities is empty, expected at least one for the priority expander")
		}
		return ExpandPriority(priorities)
	}
	return nil, fmt.Errorf("score: unknown expander %q, expected least-waste, least-idle, cheapest, most-pods, least-nodes or priority", name)
}

// idleFraction returns the fraction of resource that stays unused on the added nodes, if each node
// has reserved in addition to its capacity.
func (e *Estimate) idleFraction(resource string, reserved int64) float64 {
	total := float64((float64(e.Capacity[resource]) + float64(reserved)) * float64(e.Nodes))
	if total <= 0 {
		return 1
	}
	return (total - float64(e.Requested[resource])) / total
}

// minimizeKey returns the expander that keeps the estimates with the lowest key.
func minimizeKey(key func(*Estimate) (major int, minor float64)) Expander {
	return func(estimates []Estimate) []Estimate {
		kept, bestMajor, bestMinor := 0, 0, 0.0
		for i := range estimates {
			if estimates[i].Nodes <= 0 || estimates[i].Placed <= 0 {
				continue
			}
			major, minor := key(&estimates[i])
			if math.IsNaN(minor) {
				minor = math.Inf(1)
			}
			order := cmp.Or(cmp.Compare(major, bestMajor), cmp.Compare(minor, bestMinor))
			if kept == 0 || order < 0 {
				kept, bestMajor, bestMinor = 0, major, minor
			} else if order > 0 {
				continue
			}
			estimates[kept], estimates[i] = estimates[i], estimates[kept]
			kept++
		}
		return estimates[:kept]
	}
}
