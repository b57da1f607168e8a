package snapshot

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/internal/checked"
	"github.com/snug/snug/internal/state"
)

// A Threshold is the load of one resource above which a node is overloaded.
type Threshold struct {
	Resource int
	Percent  int64 // of a node's capacity before overcommit
}

// LimitOn returns the highest load of node in st that is within t.
func (t Threshold) LimitOn(st *state.Cluster, node int) int64 {
	return checked.Scale(t.Percent, 100, st.Column(t.Resource).BaseCapacity(node))
}

// HeadroomOn returns the limit of node in st minus its load.
func (t Threshold) HeadroomOn(st *state.Cluster, node int) int64 {
	return t.LimitOn(st, node) - st.Column(t.Resource).Load(node)
}

// Thresholds is a list of thresholds, sorted by resource.
type Thresholds []Threshold

// ResolveThresholds overwrites dst with the thresholds for percentages, a map by resource name. If
// several entries are invalid, the error is for the first in alphabetical order.
func ResolveThresholds(dst Thresholds, st *state.Cluster, percentages map[string]int) (Thresholds, error) {
	dst = dst[:0]
	invalid, hasInvalid := "", false
	for name, percent := range percentages {
		resource := st.ResourceIndex(name)
		if resource != state.None && percent >= 1 && percent <= 100 {
			dst = append(dst, Threshold{resource, int64(percent)})
		} else if !hasInvalid || name < invalid {
			invalid, hasInvalid = name, true
		}
	}
	switch {
	case !hasInvalid:
		slices.SortFunc(dst, func(a, b Threshold) int { return cmp.Compare(a.Resource, b.Resource) })
		return dst, nil
	case st.ResourceIndex(invalid) == state.None:
		return dst, fmt.Errorf("%w threshold: got the resource %q, expected one of %q", fit.ErrInvalid, invalid, (*fit.Cluster)(st).ResourceNames())
	}
	return dst, fmt.Errorf("%w threshold of %q: got %d%%, expected 1 to 100", fit.ErrInvalid, invalid, percentages[invalid])
}

// AreExceededOn reports whether node is overloaded in st.
func (ts Thresholds) AreExceededOn(st *state.Cluster, node int) bool {
	return slices.ContainsFunc(ts, func(t Threshold) bool { return t.HeadroomOn(st, node) < 0 })
}

// WouldBeExceeded reports whether node would be overloaded in st with the placement item of source
// on it. st must be a copy of source.
func (ts Thresholds) WouldBeExceeded(st, source *state.Cluster, item, node int) bool {
	if len(ts) == 0 {
		return false
	}
	scaledAs := node
	if !source.LiveNodes().Has(node) { // a node that the plan adds
		scaledAs = source.NodeOf(item)
	}
	return slices.ContainsFunc(ts, func(t Threshold) bool {
		return source.Usage().PlacementLoad(item, t.Resource, scaledAs) > t.HeadroomOn(st, node)
	})
}
