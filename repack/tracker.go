package repack

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/snug/snug/fit"
)

// TrackerOptions configures a [Tracker]. The zero value imposes no condition.
type TrackerOptions struct {
	// Pools holds the rules by [Host.Pool]. Default applies to the pools that it omits.
	Default Hysteresis
	Pools   map[string]Hysteresis

	// Started returns when an item started on its node, and Joined when a node joined the cluster.
	// If a function is nil or returns the zero time, the tracker uses the time at which it first saw
	// the item or node, so a new tracker waits for every delay in full. Each function is called once
	// per item or node, and must not change the cluster.
	Started func(fit.Placement) time.Time
	Joined  func(fit.NodeID) time.Time
}

// A Tracker consolidates a cluster over time, under each pool's [Hysteresis]. It observes the
// cluster only when it is called, so call it at intervals much shorter than the delays. Its memory
// is proportional to the live nodes and items.
//
// It uses its planner during a call, so neither is safe for concurrent use. Create one with
// [NewTracker].
type Tracker struct {
	planner       *Planner
	defaultPolicy *hysteresisPolicy
	policies      map[string]*hysteresisPolicy
	started       func(fit.Placement) time.Time
	joined        func(fit.NodeID) time.Time

	now         time.Time
	pools       []*trackedPool
	poolsByName map[string]*trackedPool
	nodes       []trackedNode // by node index
	items       []trackedItem // by placement index

	plannerOpts *PlanOptions
	opts        PlanOptions // plannerOpts plus the tracker's rules, for one call
	candidates  fit.NodeSet
	minNodes    map[string]int
	itemFunc    func(fit.Placement) Item

	sizingPlan   Plan
	belowMinGain []*trackedPool
}

// NewTracker returns a tracker that plans with p, whose options all still apply. It retains none of
// the maps in o.
func NewTracker(p *Planner, o TrackerOptions) (*Tracker, error) {
	if p == nil {
		return nil, fmt.Errorf("repack: %w planner: got nil, expected one from NewPlanner", fit.ErrInvalid)
	}
	if p.cluster == nil {
		return nil, errNoPlanner
	}
	t := &Tracker{
		planner: p, plannerOpts: &p.opts, started: o.Started, joined: o.Joined,
		policies: map[string]*hysteresisPolicy{}, poolsByName: map[string]*trackedPool{}, minNodes: map[string]int{},
	}
	t.itemFunc = t.describeItem
	var err error
	if t.defaultPolicy, err = newHysteresisPolicy(o.Default); err != nil {
		return nil, fmt.Errorf("repack: TrackerOptions.Default: %w", err)
	}
	for _, name := range slices.Sorted(maps.Keys(o.Pools)) {
		if t.policies[name], err = newHysteresisPolicy(o.Pools[name]); err != nil {
			return nil, fmt.Errorf("repack: TrackerOptions.Pools[%q]: %w", name, err)
		}
	}
	return t, nil
}

// Consolidate is [Planner.Consolidate] restricted to the nodes that the rules allow to be freed at
// time now. If now is before the time of an earlier call, the earlier call's time is used.
// Plan.Stays also covers the nodes that the rules exclude; Plan.Bound covers only the others.
//
// A call computes one plan, and one more if a pool has UnneededFor and an underused node. If pools
// miss their MinGain it plans again without them, which usually takes one more plan.
func (t *Tracker) Consolidate(ctx context.Context, dst *Plan, now time.Time) error {
	if t == nil || t.planner == nil {
		return fmt.Errorf("repack: %w Tracker: got the zero value, expected one from NewTracker", fit.ErrInvalid)
	}
	if now.After(t.now) {
		t.now = now
	}
	t.opts = *t.plannerOpts
	t.syncNodes()
	if err := t.measureNeededSizes(ctx); err != nil {
		return err
	}
	t.applyPolicies()
	for again := true; again; again = t.excludePoolsBelowMinGain(dst) {
		t.selectCandidates(func(n *trackedNode) bool { return t.findBlockingCause(n) == 0 })
		if err := t.planner.consolidateWithOptions(ctx, dst, &t.opts); err != nil {
			return err
		}
	}
	t.completeStays(dst)
	return nil
}

// isPlannerCandidate reports whether the planner's own options allow n to be freed.
func (t *Tracker) isPlannerCandidate(n *trackedNode) bool {
	return n.pool != nil && (t.plannerOpts.Candidates == nil || t.plannerOpts.Candidates.Has(n.id))
}

func (t *Tracker) selectCandidates(ok func(*trackedNode) bool) {
	t.candidates.Clear()
	for i := range t.nodes {
		if n := &t.nodes[i]; t.isPlannerCandidate(n) && ok(n) {
			t.candidates.Add(n.id)
		}
	}
	t.opts.Candidates = &t.candidates
}

// measureNeededSizes records how many nodes each pool needs now. It ignores the other delays and
// MaxMoves; otherwise the delays would run consecutively instead of concurrently.
func (t *Tracker) measureNeededSizes(ctx context.Context) error {
	if slices.ContainsFunc(t.pools, func(p *trackedPool) bool { return p.unneededFor > 0 && p.underusedCount > 0 }) {
		t.selectCandidates(func(n *trackedNode) bool { return n.underused })
		t.opts.MaxMoves = 0
		if err := t.planner.consolidateWithOptions(ctx, &t.sizingPlan, &t.opts); err != nil {
			return err
		}
		for _, name := range t.sizingPlan.Freed {
			t.lookupNode(name).pool.neededCount--
		}
		for _, added := range t.sizingPlan.Added {
			kind := slices.IndexFunc(t.plannerOpts.Types, func(nt NodeType) bool { return nt.Name == added.Type })
			if pool := t.poolsByName[t.plannerOpts.Types[kind].Pool]; pool != nil {
				pool.neededCount++
			}
		}
	}
	for _, pool := range t.pools {
		pool.history.recordSize(pool.neededCount, t.now)
	}
	return nil
}

// applyPolicies sets the pinned items and minimum pool sizes in t.opts that the rules require.
func (t *Tracker) applyPolicies() {
	o := &t.opts
	clear(t.minNodes)
	maps.Copy(t.minNodes, t.plannerOpts.MinNodes)
	o.MinNodes, o.MaxMoves = t.minNodes, t.plannerOpts.MaxMoves
	for _, pool := range t.pools {
		if pool.minItemAge > 0 {
			o.Item = t.itemFunc
		}
		minSize, known := pool.history.maxSizeSince(t.now.Add(-pool.unneededFor))
		if !known {
			minSize = pool.size
		}
		// A negative minimum is passed on, for the planner to reject.
		if configured := t.minNodes[pool.name]; pool.unneededFor > 0 && configured >= 0 && minSize > configured {
			t.minNodes[pool.name], pool.delayedMinSize = minSize, minSize
		}
	}
}

// findBlockingCause returns the rule that excludes n from the candidates, or 0.
func (t *Tracker) findBlockingCause(n *trackedNode) Cause {
	switch pool := n.pool; {
	case !n.underused:
		return CauseInUse
	case pool.underusedCount < pool.minUnderused:
		return CauseMinUnderused
	case pool.delayAfterAdd > 0 && t.now.Sub(pool.lastJoinTime) < pool.delayAfterAdd:
		return CauseAdded
	case t.now.Sub(n.underusedSince) < pool.unneededFor:
		return CauseWaiting
	case pool.belowMinGain:
		return CauseMinGain
	}
	return 0
}

// completeStays replaces the causes that result from the tracker's pins and minimum sizes with the
// rules behind them, and adds an entry for each node that the tracker excluded.
func (t *Tracker) completeStays(plan *Plan) {
	for i := range plan.Stays {
		switch stay := &plan.Stays[i]; {
		case stay.Cause == CauseMinNodes && t.lookupNode(stay.Node).pool.delayedMinSize > 0:
			// If waiting would free no more nodes, the sizing plan has the real cause.
			pool := t.lookupNode(stay.Node).pool
			if k, found := slices.BinarySearchFunc(t.sizingPlan.Stays, *stay, t.compareStays); found && pool.delayedMinSize <= pool.neededCount {
				*stay = t.sizingPlan.Stays[k]
			} else {
				stay.Cause = CauseWaiting
			}
		case stay.Cause == CausePinned && (t.plannerOpts.Item == nil || !t.plannerOpts.Item(stay.Placement).Pinned):
			stay.Cause = CauseYoung
		}
	}
	for i := range t.nodes {
		if n := &t.nodes[i]; t.isPlannerCandidate(n) && !t.candidates.Has(n.id) {
			plan.Stays = append(plan.Stays, Stay{Node: t.planner.cluster.NodeName(n.id), Cause: t.findBlockingCause(n)})
		}
	}
	slices.SortFunc(plan.Stays, t.compareStays)
}

// compareStays orders stays by node index, as the planner does.
func (t *Tracker) compareStays(a, b Stay) int {
	return cmp.Compare(t.lookupNode(a.Node).id.Index(), t.lookupNode(b.Node).id.Index())
}
