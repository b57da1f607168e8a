package planner

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/kube"
	"github.com/snug/snug/repack"
)

// A Fix is what a user can do to unpin pods: pass --allow, or add kinds of object to the input.
type Fix struct {
	Allow   []string `json:"allow,omitempty"`
	Missing []string `json:"missing,omitempty"`
}

// findFix returns the fix that lifts all of pins, or false if there is none.
func findFix(pins []kube.Pin) (fix Fix, ok bool) {
	for _, pin := range pins {
		switch {
		case pin.Allow != "":
			fix.Allow = append(fix.Allow, string(pin.Allow))
		case pin.Missing != "":
			fix.Missing = append(fix.Missing, pin.Missing)
		default:
			return Fix{}, false
		}
	}
	return fix.union(Fix{}), true
}

// union returns the sorted, distinct entries of f and other.
func (f Fix) union(other Fix) Fix {
	merge := func(a, b []string) []string { return slices.Compact(slices.Sorted(slices.Values(slices.Concat(a, b)))) }
	return Fix{merge(f.Allow, other.Allow), merge(f.Missing, other.Missing)}
}

func (f Fix) len() int { return len(f.Allow) + len(f.Missing) }

func (f Fix) contains(other Fix) bool { return f.union(other).len() == f.len() }

// splitEntries returns one fix for each entry of f.
func (f Fix) splitEntries() (fixes []Fix) {
	for _, allowance := range f.Allow {
		fixes = append(fixes, Fix{Allow: []string{allowance}})
	}
	for _, kind := range f.Missing {
		fixes = append(fixes, Fix{Missing: []string{kind}})
	}
	return fixes
}

// formatMissingResources returns f.Missing as an argument for kubectl get.
func (f Fix) formatMissingResources() string {
	shortNames := map[string]string{"PersistentVolumeClaim": "pvc,pv", "PersistentVolume": "pv", "Namespace": "ns"}
	var names []string
	for _, kind := range f.Missing {
		plural := strings.ToLower(kind) + "s"
		if strings.HasSuffix(kind, "s") {
			plural = strings.ToLower(kind) + "es"
		}
		names = append(names, strings.Split(cmp.Or(shortNames[kind], plural), ",")...)
	}
	return strings.Join(slices.Compact(slices.Sorted(slices.Values(names))), ",")
}

// String returns a phrase such as "--allow jobs and adding pv to the input".
func (f Fix) String() string {
	var parts []string
	if len(f.Allow) > 0 {
		parts = append(parts, "--allow "+strings.Join(f.Allow, ","))
	}
	if len(f.Missing) > 0 {
		parts = append(parts, "adding "+f.formatMissingResources()+" to the input")
	}
	return strings.Join(parts, " and ")
}

// A Blocker is a fix, and what a plan would gain from it. For missing objects the gain is
// an upper bound, because their constraints may pin the pods too.
type Blocker struct {
	Fix
	Pods      int  `json:"pods"`  // that need the fix, alone or with others
	Nodes     int  `json:"nodes"` // that have such a pod
	Frees     int  `json:"frees"` // how many more nodes a plan would free
	MakesRoom bool `json:"makes_room,omitzero"`
	TimedOut  bool `json:"timed_out,omitzero"` // the search stopped before it found a gain, so there may be one
}

// findBlockers plans again with each fix that some pod needs, and with all of them
// together, and compares each result with baseline. These searches share one --timeout.
func (p *Planner) findBlockers(ctx context.Context, baseline *repack.Plan) ([]Blocker, error) {
	blockers, nodeFixes := p.countPinnedPods()
	for _, b := range countAvailabilityStays(baseline) {
		blockers, nodeFixes = append(blockers, b), append(nodeFixes, b.Fix)
	}
	ctx, cancel := p.LimitSearch(ctx)
	defer cancel()
	var combined, best Blocker
	gainingCount := 0
	for i := range blockers {
		b := &blockers[i]
		if err := p.measureGain(ctx, b, baseline, nodeFixes); err != nil {
			return nil, err
		}
		if b.Frees > 0 {
			gainingCount++
		}
		combined.Fix, best.Frees, best.MakesRoom = combined.union(b.Fix), max(best.Frees, b.Frees), best.MakesRoom || b.MakesRoom
	}
	// The combined fix is reported only if it gains more than every single one. It is not tried if
	// one of those is already the answer: it makes room, or no other gains and no node needs several.
	needsSeveral := slices.ContainsFunc(nodeFixes, func(f Fix) bool { return f.len() > 1 })
	if len(blockers) > 1 && !best.MakesRoom && (gainingCount != 1 || needsSeveral) {
		if err := p.measureGain(ctx, &combined, baseline, nodeFixes); err != nil {
			return nil, err
		}
		if combined.MakesRoom || combined.Frees > best.Frees {
			blockers = append(blockers, combined)
		}
	}
	slices.SortStableFunc(blockers, func(a, b Blocker) int { return cmp.Compare(b.Frees, a.Frees) })
	return blockers, nil
}

// countPinnedPods returns a blocker for each single fix that some pod needs. It also
// returns, for each candidate node that fixes can unpin entirely, the fix that does so.
func (p *Planner) countPinnedPods() (blockers []Blocker, nodeFixes []Fix) {
	cluster := p.snapshot.Cluster
	for id := range cluster.Nodes() {
		if p.target == nil && p.Rules.ExcludedNodes[id] != "" {
			continue
		}
		var nodePins []kube.Pin
		isNodeCounted := map[int]bool{} // by index in blockers
		for placement := range cluster.Placements(id) {
			pins := p.Rules.Mobility.Pins(placement)
			if len(pins) == 0 {
				continue
			}
			nodePins = append(nodePins, pins...)
			podFix, _ := findFix(pins)
			for _, fix := range podFix.splitEntries() {
				i := slices.IndexFunc(blockers, func(b Blocker) bool { return b.contains(fix) })
				if i < 0 {
					i, blockers = len(blockers), append(blockers, Blocker{Fix: fix})
				}
				blockers[i].Pods++
				if !isNodeCounted[i] {
					isNodeCounted[i] = true
					blockers[i].Nodes++
				}
			}
		}
		if fix, ok := findFix(nodePins); ok && fix.len() > 0 {
			nodeFixes = append(nodeFixes, fix)
		}
	}
	slices.SortFunc(blockers, func(a, b Blocker) int { return strings.Compare(a.String(), b.String()) })
	return blockers, nodeFixes
}

// countAvailabilityStays returns a blocker for each availability rule that keeps nodes in
// plan. These rules depend on the other moves, so they are not among a pod's pins.
func countAvailabilityStays(plan *repack.Plan) []Blocker {
	downtime := Blocker{Allow: []string{string(kube.AllowDowntime)}}
	colocation := Blocker{Allow: []string{string(kube.AllowColocation)}}
	for _, stay := range plan.Stays {
		switch stay.Cause {
		case repack.CauseLastReplica, repack.CauseNoHandover:
			downtime.Pods, downtime.Nodes = downtime.Pods+1, downtime.Nodes+1
		case repack.CauseColocation:
			colocation.Pods, colocation.Nodes = colocation.Pods+1, colocation.Nodes+1
		}
	}
	return slices.DeleteFunc([]Blocker{colocation, downtime}, func(b Blocker) bool { return b.Nodes == 0 })
}

// measureGain plans as if b.Fix were applied, and sets b.Frees, b.MakesRoom or b.TimedOut.
// nodeFixes is the result of countPinnedPods.
func (p *Planner) measureGain(ctx context.Context, b *Blocker, baseline *repack.Plan, nodeFixes []Fix) error {
	// Freeing a node needs all of its pods unpinned, but making room may need only some.
	if p.target == nil && !slices.ContainsFunc(nodeFixes, b.contains) {
		return nil
	}
	if b.TimedOut = ctx.Err() != nil; b.TimedOut {
		return nil
	}
	planOptions, err := p.buildOptionsWithFix(b.Fix)
	if err != nil {
		return err
	}
	result, err := p.runSearch(ctx, "trying "+b.String(), planOptions)
	switch {
	case errors.Is(err, fit.ErrNoFit):
	case err != nil:
		return err
	case p.target != nil:
		b.MakesRoom = true
	default:
		b.Frees = max(0, len(result.Freed)-len(baseline.Freed))
	}
	b.TimedOut = ctx.Err() != nil && b.Frees == 0 && !b.MakesRoom
	return nil
}

// buildOptionsWithFix returns the planning options that would hold if fix were applied.
func (p *Planner) buildOptionsWithFix(fix Fix) (planOptions repack.PlanOptions, err error) {
	relaxed, rules := p.Policy, p.Rules
	for _, allowance := range fix.Allow {
		if err := relaxed.Mobility.Allow(kube.Allowance(allowance)); err != nil {
			return planOptions, err
		}
	}
	// Resolving the policy again is slow. It is needed only where more than a pod's own pins
	// change: which pinned pods are preemptible, and which scheduler most movable pods use.
	if relaxed.Target.Preempt || relaxed.EvictOnly {
		if rules, err = relaxed.Resolve(p.snapshot.Adapter, p.snapshot.Now); err != nil {
			return planOptions, err
		}
		rules.ExcludeFreedNodes()
	}
	planOptions = rules.Options
	planOptions.Types = p.Rules.Options.Types
	planOptions.AllowDowntime, planOptions.AllowColocation = relaxed.Mobility.Downtime, relaxed.Mobility.Colocation
	planOptions.Item = func(placement fit.Placement) repack.Item {
		item := rules.Options.Item(placement)
		if item.Pinned && rules.PinReason(placement, item) == "" {
			needed, ok := findFix(rules.Mobility.Pins(placement))
			item.Pinned = !ok || !fix.contains(needed)
		}
		return item
	}
	return planOptions, nil
}
