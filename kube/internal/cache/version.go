package cache

import (
	"slices"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/kube/internal/object"
	"github.com/snug/snug/kube/internal/schedulerconfig"
)

// versionRef is a dependency of the groups whose request differs between Kubernetes versions.
var versionRef = object.Ref{Kind: "version"}

// isBefore138 reports whether the modelled release is older than 1.38, which changed two
// rules. A topology spread constraint with an empty selector now counts every pod of the
// namespace instead of none, and scores now use pod-level requests.
func (c *Cache) isBefore138() bool {
	return c.Versions.Release().Before(schedulerconfig.Release{Minor: 38})
}

// absentLabel is not a valid label key, so no pod has it.
const absentLabel = "snug/absent label"

// applyVersionToSpread rewrites the empty selectors of spreads for the current release. It
// also accepts its own output, because a group's request is derived from its previous one.
func (c *Cache) applyVersionToSpread(spreads []fit.Spread) {
	var selector []fit.Requirement // in package fit, an empty selector counts no pod
	if !c.isBefore138() {
		selector = []fit.Requirement{{Key: absentLabel, Operator: fit.DoesNotExist}}
	}
	for i := range spreads {
		if !slices.ContainsFunc(spreads[i].Selector, func(r fit.Requirement) bool { return r.Key != absentLabel }) {
			spreads[i].Selector = selector
		}
	}
}

// reconcileVersion recompiles what depends on the release, if a node event has changed that.
func (c *Cache) reconcileVersion() error {
	if c.compiledRelease == c.Versions.Release() {
		return nil
	}
	c.compiledRelease = c.Versions.Release()
	return c.Recompile(versionRef)
}
