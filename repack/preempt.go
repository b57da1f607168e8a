package repack

import (
	"fmt"
	"math"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/repack/internal/preempt"
	"github.com/snug/snug/repack/internal/snapshot"
	"github.com/snug/snug/topology"
)

// PreemptOptions configures a [Preemptor]. With the zero value every item has priority 0.
type PreemptOptions struct {
	// Item describes each placement. A preemptor reads Priority, Cost, Group and Budgets, and never
	// preempts a Daemon, or an item that is Pinned and not Preemptible. It calls Item again only for
	// the nodes that have changed; see [Preemptor.Invalidate].
	Item func(fit.Placement) Item

	// These fields are as in [PlanOptions], and are read on every call. A budget does not forbid a
	// victim: results with fewer budget violations are preferred.
	Budgets map[string]int
	Groups  map[string]Group
	Filter  fit.Filter
	Fabric  *topology.Fabric

	// ByCost prefers, after the fewest budget violations, the lowest total [Item.Cost] and then the
	// fewest victims. Otherwise the criteria are kube-scheduler's: the lowest maximum priority, the
	// lowest sum of priorities, the fewest victims, and the latest start ([fit.Lifetime.Start])
	// among the victims of the maximum priority.
	ByCost bool
}

// A Preemptor selects the items to stop so that higher-priority work fits. It moves nothing, and is
// fast enough for a scheduling loop; [Planner.MakeRoom] tries moves first. It only reads the
// cluster, and detects changes made between its calls.
//
// Create one with [NewPreemptor]. It is not safe for concurrent use. Once warm it allocates
// nothing.
type Preemptor struct {
	cluster *state.Cluster
	search  *preempt.Search
}

// A Preemption lists the placements to stop and the nodes for the pending work. Once Victims and
// Awaited are released, each of Members in turn passes [fit.Cluster.Place]. The zero value is ready
// to receive a result, and reusing a value reuses its memory.
type Preemption struct {
	Victims []fit.Placement

	// Awaited holds the placements that are already terminating ([fit.Request.Terminating]) and
	// whose capacity the pending work needs. They are never victims, whatever their priority.
	Awaited []fit.Placement

	// Members has one element for a single request.
	Members []topology.Member

	Violations int     // the number of victims that exceed their disruption budgets
	Cost       float64 // the sum of the victims' costs
}

// NewPreemptor returns a preemptor for a cluster.
func NewPreemptor(c *fit.Cluster, o PreemptOptions) (*Preemptor, error) {
	if c == nil {
		return nil, errNilCluster
	}
	s := (*state.Cluster)(c)
	describe := func(p int) (preempt.Item, error) {
		var item Item
		if o.Item != nil {
			item = o.Item(fit.Placement(s.PlacementHandle(p)))
		}
		cost, err := snapshot.ToMicro(item.Cost)
		if err != nil {
			return preempt.Item{}, fmt.Errorf("repack: %w cost of item %q on node %q: %w", fit.ErrInvalid, s.IDOf(p), s.NodeName(s.NodeOf(p)), err)
		}
		started := int64(math.MaxInt64) // as in kube-scheduler, an item that has not started is the newest
		if start := s.Lifetime(p).Start; !start.IsZero() {
			started = start.UnixMicro()
		}
		return preempt.Item{Priority: int64(item.Priority), Started: started, Cost: cost,
			Protected: item.Daemon || item.Pinned && !item.Preemptible, Group: item.Group, Budgets: item.Budgets}, nil
	}
	groupMin := func(name string) int { return o.Groups[name].Min }
	rules := preempt.Rules{Item: describe, Budgets: o.Budgets, GroupMin: groupMin, Filter: o.Filter, Fabric: o.Fabric, ByCost: o.ByCost}
	return &Preemptor{s, preempt.New(s, rules)}, nil
}

// Best overwrites dst with the best set of victims, all of a lower priority, that lets shape s fit;
// see [PreemptOptions.ByCost] for the criteria. A group is preempted as a whole, or loses only
// members above its minimum. Ties go to the lowest [fit.NodeID.Index]. If no set of victims is
// enough, Best returns [fit.ErrNoFit]. Any error leaves dst unchanged.
//
// Call a placer first: a request that already fits gets no victims and the first feasible node.
//
// A call takes some tens of nanoseconds per node. With ByCost, a node with more than 11 candidate
// victims gets a bounded search, which may miss the cheapest set.
func (p *Preemptor) Best(dst *Preemption, s fit.Shape, priority int) error {
	if err := p.validateCall(dst); err != nil {
		return err
	}
	shape := p.cluster.Shape(state.Handle(s))
	if shape == nil {
		return fit.ErrStale
	}
	return p.exportResult(dst, p.search.SelectForRequest(shape, int64(priority)))
}

// BestGang is like [Preemptor.Best] for a gang, and honours the gang's topology levels. Every
// victim in the result is necessary, but a better set may exist: within each domain, the members
// are assigned greedily, one at a time. If parts have levels of their own, BestGang minimizes only
// the maximum priority of the victims.
func (p *Preemptor) BestGang(dst *Preemption, g topology.Gang, priority int) error {
	if err := p.validateCall(dst); err != nil {
		return err
	}
	return p.exportResult(dst, p.search.SelectForGang(g, int64(priority)))
}

// Invalidate tells the preemptor that [PreemptOptions.Item] now returns different values for the
// placements of node n, or of all nodes if n is the zero NodeID.
func (p *Preemptor) Invalidate(n fit.NodeID) {
	if p.search == nil {
		panic(errZeroPreemptor)
	}
	p.search.Invalidate(n.Index())
}

var errZeroPreemptor = fmt.Errorf("repack: %w Preemptor: got the zero value, expected one from NewPreemptor", fit.ErrInvalid)

func (p *Preemptor) validateCall(dst *Preemption) error {
	switch {
	case p.search == nil:
		return errZeroPreemptor
	case dst == nil:
		return fmt.Errorf("repack: %w dst: got nil, expected a *Preemption", fit.ErrInvalid)
	}
	return nil
}

func (p *Preemptor) exportResult(dst *Preemption, err error) error {
	if err != nil {
		return err
	}
	r := &p.search.Result
	handles := func(dst []fit.Placement, placements []int32) []fit.Placement {
		for _, i := range placements {
			dst = append(dst, fit.Placement(p.cluster.PlacementHandle(int(i))))
		}
		return dst
	}
	*dst = Preemption{Victims: handles(dst.Victims[:0], r.Victims), Awaited: handles(dst.Awaited[:0], r.Awaited),
		Members: append(dst.Members[:0], r.Members...), Violations: r.Violations, Cost: snapshot.FromMicro(r.Cost)}
	return nil
}
