package model

import (
	"slices"
	"strconv"

	"github.com/snug/snug/fit"
)

// Matches reports whether labels pass every requirement.
func Matches(requirements []fit.Requirement, labels map[string]string) bool {
	for _, r := range requirements {
		if !matchesRequirement(r, labels) {
			return false
		}
	}
	return true
}

func matchesRequirement(r fit.Requirement, labels map[string]string) bool {
	value, present := labels[r.Key]
	switch r.Operator {
	case fit.In:
		return present && slices.Contains(r.Values, value)
	case fit.NotIn:
		return !present || !slices.Contains(r.Values, value)
	case fit.Exists:
		return present
	case fit.DoesNotExist:
		return !present
	}
	number, err := strconv.ParseInt(value, 10, 64)
	bound, _ := strconv.ParseInt(r.Values[0], 10, 64)
	return present && err == nil && (r.Operator == fit.Gt && number > bound || r.Operator == fit.Lt && number < bound)
}

func (n *Node) matchesTerm(t fit.NodeTerm) bool {
	return len(t.Labels)+len(t.Names)+len(t.NotNames) > 0 && Matches(t.Labels, n.Labels) &&
		(len(t.Names) == 0 || slices.Contains(t.Names, n.Name)) && !slices.Contains(t.NotNames, n.Name)
}

// matchesNodeAffinity reports whether the node meets a request's selector and affinity.
func (n *Node) matchesNodeAffinity(r *fit.Request) bool {
	for key, expected := range r.NodeSelector {
		if value, present := n.Labels[key]; !present || value != expected {
			return false
		}
	}
	return len(r.NodeAffinity) == 0 || slices.ContainsFunc(r.NodeAffinity, n.matchesTerm)
}

// isExcludedByName reports whether every affinity term lists names, and none this node's.
func (n *Node) isExcludedByName(r *fit.Request) bool {
	for _, t := range r.NodeAffinity {
		if len(t.Names) == 0 || slices.Contains(t.Names, n.Name) {
			return false
		}
	}
	return len(r.NodeAffinity) > 0
}

func toleratesTaint(r *fit.Request, taint fit.Taint) bool {
	return slices.ContainsFunc(r.Tolerations, func(t fit.Toleration) bool {
		return (t.Effect == "" || t.Effect == taint.Effect) && (t.Key == "" || t.Key == taint.Key) &&
			(t.AnyValue || t.Value == taint.Value)
	})
}

// countUntolerated counts the distinct taints, soft or hard, that a request does not tolerate.
func (n *Node) countUntolerated(r *fit.Request, soft bool) int {
	count := 0
	for i, t := range n.Taints {
		if (t.Effect == fit.PreferNoSchedule) == soft && !toleratesTaint(r, t) && !slices.Contains(n.Taints[:i], t) {
			count++
		}
	}
	return count
}
