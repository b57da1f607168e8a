package snapshot

import (
	"fmt"
	"math"
	"slices"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/internal/checked"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/state"
)

// A Snapshot holds the caller's description of a cluster's items and nodes, read once for each
// plan, validated, and stored by index.
type Snapshot struct {
	Cluster *fit.Cluster
	Options Options

	Items        []Item  // by placement
	Nodes        []Node  // by node
	Types        []Node  // by type: only Price, Pool and Zone are set
	Groups       []Group // by Item.Group; the first is unused
	Pools        []Pool
	Workloads    []Workload // by Item.Workload; the first is unused
	BudgetLimits []int32    // by budget: moves in a wave. The workloads' implicit budgets come last.

	// ReservedNodes holds, for each request of Options.Waiting, the name of the node that
	// reserves capacity for it, or "" if it fits nowhere.
	ReservedNodes []string

	// Thresholds holds the loads that no move may exceed at its destination. It is empty unless the
	// plan is a rebalancing.
	Thresholds Thresholds

	// HasColocationLimits says that some workload has Workload.HasColocationLimits.
	HasColocationLimits bool

	// HonorsTaints says that a cordon can change what some item's spread allows.
	HonorsTaints bool

	GroupNames, BudgetNames             containers.InternTable[containers.String]
	poolNames, workloadNames, zoneNames containers.InternTable[containers.String]

	itemBudgets            []int32   // the concatenated budgets of all items
	scale                  []float64 // by resource: the inverse of the mean capacity of the nodes that have it
	dependents             dependentIndex
	budgetUse              []int32
	average                averageNode
	extra                  []ExtraWork // by shape
	maxExtra               ExtraWork
	terms                  []int32
	overlay                overlay
	nodeCounts, zoneCounts []int
	termCache              termCache
}

// A Pool holds the limits on freeing the nodes of one pool.
type Pool struct {
	RemovableCount int32 // the maximum of freed nodes minus added nodes
	MaxFreed       int32 // the maximum of freed nodes
	HasMin         bool
}

// An Item describes one placement.
type Item struct {
	Cost                     int64 // in millionths
	Priority                 int
	Group                    int32 // from 1; 0 for none
	Workload                 int32 // from 1; 0 for none
	nextInGroup, nextReplica int32 // an item, or state.None
	budgetsStart, budgetsEnd int32 // its explicit budgets in Snapshot.itemBudgets; its implicit one follows
	PinCause                 Cause // why it cannot move, if it cannot
	Daemon                   bool
	StopFirst                bool
	NoReturn                 bool
	Unready                  bool
	CanSurge                 bool
	Handover                 bool // its move must be a handover
	HasSatisfiedAffinity     bool // it has required affinity, which is met where it is now

	// Preemptible says that the item's own attributes allow preempting it. For a group member,
	// Group.ElasticCount and Group.Preemptible apply too.
	Preemptible bool
}

// Movable reports whether the item may be moved.
func (it *Item) Movable() bool { return it.PinCause == 0 && !it.Daemon }

// A Node describes one node.
type Node struct {
	Price          int64 // in millionths
	Pool           int32
	Zone           int32 // 0 unless some item has a workload
	ItemCount      int32 // its items, except daemons
	Blocker        int32 // an item that cannot move, or state.None
	Candidate      bool  // the goal may free it
	AlwaysCordoned bool  // it is to be drained, and is cordoned even if that fails
	Excluded       bool  // nothing may move onto it
}

// Freeable reports whether the node is a candidate and has no blocking item.
func (n *Node) Freeable() bool { return n.Candidate && n.Blocker == state.None }

// State returns the cluster, which no stage may change.
func (c *Snapshot) State() *state.Cluster { return (*state.Cluster)(c.Cluster) }

// BudgetsOf returns an item's explicit disruption budgets, which limit both moving and preempting it.
func (c *Snapshot) BudgetsOf(item int) []int32 {
	return c.itemBudgets[c.Items[item].budgetsStart:c.Items[item].budgetsEnd]
}

// MoveBudgetsOf returns the budgets that limit moving an item: its explicit ones and, if it is
// a ready replica, the implicit budget of its workload.
func (c *Snapshot) MoveBudgetsOf(item int) []int32 {
	it := &c.Items[item]
	if it.Workload != 0 && !it.Unready {
		return c.itemBudgets[it.budgetsStart : it.budgetsEnd+1]
	}
	return c.itemBudgets[it.budgetsStart:it.budgetsEnd]
}

// ConsumesBudgetPermanently reports whether an item's move consumes a disruption budget for the
// rest of the plan. Such a move is best made last.
func (c *Snapshot) ConsumesBudgetPermanently(item int) bool {
	return c.Items[item].NoReturn && len(c.MoveBudgetsOf(item)) > 0
}

// Permits applies the caller's filter to a node of the cluster.
func (c *Snapshot) Permits(s fit.Shape, node int) bool {
	return !c.Nodes[node].Excluded && Permits(&c.Options.Filter, s, fit.NodeID(c.State().NodeHandle(node)))
}

// Capture overwrites the snapshot. Only the nodes of o.Leaving are candidates afterwards.
func (c *Snapshot) Capture(cluster *fit.Cluster, o Options) error {
	c.Cluster, c.Options = cluster, o
	var empty containers.InternTable[containers.String]
	c.GroupNames.CopyFrom(&empty)
	c.BudgetNames.CopyFrom(&empty)
	c.poolNames.CopyFrom(&empty)
	c.workloadNames.CopyFrom(&empty)
	c.zoneNames.CopyFrom(&empty)
	var err error
	if c.Thresholds, err = ResolveThresholds(c.Thresholds, c.State(), o.Thresholds); err != nil {
		return err
	}
	if err := c.captureNodes(); err != nil {
		return err
	}
	if err := c.captureItems(); err != nil {
		return err
	}
	if err := c.captureWorkloads(); err != nil {
		return err
	}
	if err := c.captureGroups(); err != nil {
		return err
	}
	c.setScale()
	if err := c.applyOverlay(); err != nil {
		return err
	}
	c.termCache.reset(len(c.State().Shapes()))
	c.indexAffinityDependents()
	c.computeExtraWork()
	st := c.State()
	for item := range c.Items {
		if it := &c.Items[item]; !it.Daemon {
			n := &c.Nodes[st.NodeOf(item)]
			n.ItemCount++
			if it.PinCause != 0 && (n.Blocker == state.None || it.PinCause < c.Items[n.Blocker].PinCause) {
				n.Blocker = int32(item)
			}
		}
	}
	return nil
}

func (c *Snapshot) captureNodes() error {
	st := c.State()
	c.Nodes, c.Types, c.Pools = containers.Zeroed(c.Nodes, st.NodeSpan()), c.Types[:0], c.Pools[:0]
	priced := false
	for node := range st.LiveNodes().All() {
		var host HostSpec
		if c.Options.Describer != nil {
			host = c.Options.Describer.DescribeHost(fit.NodeID(st.NodeHandle(node)))
		}
		price, err := ToMicro(host.Price)
		if err != nil {
			return fmt.Errorf("%w Host.Price of node %q: %w", fit.ErrInvalid, st.NodeName(node), err)
		}
		priced = priced || price > 0
		c.Nodes[node] = Node{Price: price, Pool: c.internPool(host.Pool), Blocker: state.None}
		c.Nodes[node].Excluded = c.Options.ExcludedDestinations != nil && c.Options.ExcludedDestinations.Has(fit.NodeID(st.NodeHandle(node)))
		c.Pools[c.Nodes[node].Pool].RemovableCount++
	}
	for i, id := range c.Options.Leaving {
		node := st.NodeIndex(state.Handle(id))
		if node == state.None {
			return fmt.Errorf("node %d: %w", i, fit.ErrStale)
		}
		c.Nodes[node].Candidate, c.Nodes[node].AlwaysCordoned = true, true
	}
	for t := range c.Options.Types {
		spec := &c.Options.Types[t]
		price, _ := ToMicro(spec.Price)
		if price > 0 && !priced && st.NodeCount() > 0 && !c.Options.MinimizeNodeCount {
			return fmt.Errorf("%w NodeType.Price of %q: got a price, expected none, because no node has a Host.Price", fit.ErrInvalid, spec.Name)
		}
		c.Types = append(c.Types, Node{Price: price, Pool: c.internPool(spec.Pool)})
	}
	if err := c.limitPools(); err != nil {
		return err
	}
	if !priced || c.Options.MinimizeNodeCount {
		c.setPrices()
	}
	total := int64(0)
	for node := range c.Nodes {
		total = checked.Sum(total, c.Nodes[node].Price)
		if total > MaxTotal/2 {
			return fmt.Errorf("%w: the sum of the nodes' prices; use a larger unit", fit.ErrOverflow)
		}
	}
	return nil
}

// limitPools converts each pool's size, in RemovableCount, to its limits.
func (c *Snapshot) limitPools() error {
	for k := range c.Pools {
		pool, name := &c.Pools[k], string(c.poolNames.Key(k))
		minimum := c.Options.MinNodes[name]
		if minimum < 0 {
			return fmt.Errorf("%w PlanOptions.MinNodes[%q]: got %d, expected a value >= 0", fit.ErrInvalid, name, minimum)
		}
		pool.MaxFreed = math.MaxInt32
		if maxFreed, capped := c.Options.MaxFreed[name]; maxFreed < 0 {
			return fmt.Errorf("%w PlanOptions.MaxFreed[%q]: got %d, expected a value >= 0", fit.ErrInvalid, name, maxFreed)
		} else if capped {
			pool.MaxFreed = int32(min(maxFreed, math.MaxInt32))
		}
		pool.RemovableCount, pool.HasMin = int32(max(int(pool.RemovableCount)-minimum, 0)), minimum > 0
	}
	return nil
}

// PoolName returns the caller's name for a pool.
func (c *Snapshot) PoolName(pool int32) string { return string(c.poolNames.Key(int(pool))) }

func (c *Snapshot) internPool(name string) int32 {
	pool, fresh := c.poolNames.Acquire(containers.String(name))
	if fresh {
		c.Pools = append(c.Pools, Pool{})
	}
	return int32(pool)
}

func (c *Snapshot) captureItems() error {
	st := c.State()
	c.Items = containers.Zeroed(c.Items, st.PlacementSpan())
	c.BudgetLimits, c.itemBudgets, c.Groups = c.BudgetLimits[:0], c.itemBudgets[:0], append(c.Groups[:0], Group{})
	c.Workloads, c.overlay.overrides = append(c.Workloads[:0], Workload{}), c.overlay.overrides[:0]
	total := int64(0)
	for item := range c.Items {
		it, handle := &c.Items[item], st.PlacementHandle(item)
		it.nextInGroup = state.None
		if handle.Index() == state.None {
			it.Daemon = true // an unused index neither moves nor blocks, like a daemon
		} else if c.Options.Describer != nil {
			if err := c.captureItem(item, c.Options.Describer.DescribeItem(fit.Placement(handle))); err != nil {
				return c.wrapItemError(item, err)
			}
			total += it.Cost
			if total > MaxTotal/2 {
				return fmt.Errorf("%w: the sum of the items' costs; use a larger unit", fit.ErrOverflow)
			}
		}
	}
	return nil
}

// wrapItemError prefixes err with the names of an item and its node.
func (c *Snapshot) wrapItemError(item int, err error) error {
	st := c.State()
	return fmt.Errorf("%s on node %q: %w", ItemName(st.IDOf(item), fit.Placement(st.PlacementHandle(item))), st.NodeName(st.NodeOf(item)), err)
}

func (c *Snapshot) captureItem(item int, spec ItemSpec) (err error) {
	it := &c.Items[item]
	if spec.Shape != (fit.Shape{}) && spec.Shape != fit.Shape(c.State().ShapeOf(item).Handle) {
		c.overlay.overrides = append(c.overlay.overrides, shapeOverride{int32(item), spec.Shape})
	}
	it.Daemon = spec.Daemon
	if it.Daemon {
		return nil
	}
	if it.Cost, err = ToMicro(spec.Cost); err != nil {
		return fmt.Errorf("%w Item.Cost: %w", fit.ErrInvalid, err)
	}
	it.Priority, it.StopFirst, it.NoReturn = spec.Priority, spec.StopFirst, spec.NoReturn
	it.budgetsStart = int32(len(c.itemBudgets))
	for _, name := range spec.Budgets {
		budget, fresh := c.BudgetNames.Acquire(containers.String(name))
		if fresh {
			allowed, known := c.Options.Budgets[name]
			if !known {
				return fmt.Errorf("%w Item.Budgets: got %q, expected a key of PlanOptions.Budgets", fit.ErrInvalid, name)
			} else if allowed < 0 {
				return fmt.Errorf("%w PlanOptions.Budgets[%q]: got %d, expected a value >= 0", fit.ErrInvalid, name, allowed)
			}
			c.BudgetLimits = append(c.BudgetLimits, int32(min(allowed, math.MaxInt32)))
		}
		if !slices.Contains(c.itemBudgets[it.budgetsStart:], int32(budget)) {
			c.itemBudgets = append(c.itemBudgets, int32(budget))
		}
		if c.BudgetLimits[budget] == 0 {
			it.PinCause = CauseBudget
		}
	}
	it.budgetsEnd = int32(len(c.itemBudgets))
	if spec.Workload != "" {
		it.Unready, it.CanSurge = spec.Unready, spec.CanSurge()
		c.addReplica(item, spec.Workload)
		c.itemBudgets = append(c.itemBudgets, 0) // captureWorkloads sets the implicit budget
	}
	ending := spec.Ending && !c.Options.MoveEnding
	it.Preemptible = it.PinCause == 0 && (spec.Preemptible || !spec.Pinned && !ending)
	switch {
	case spec.Pinned:
		it.PinCause = CausePinned
	case ending && it.PinCause == 0:
		it.PinCause = CauseEnding
	}
	if spec.Group != "" {
		group, fresh := c.GroupNames.Acquire(containers.String(spec.Group))
		if fresh {
			c.Groups = append(c.Groups, Group{First: state.None})
		}
		it.Group = int32(group + 1)
		g := &c.Groups[it.Group]
		it.nextInGroup, g.First = g.First, int32(item)
		g.Size++
	}
	return nil
}
