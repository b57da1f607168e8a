// Package preempt selects the placements to stop so that a request or a gang fits. It moves
// nothing.
//
// Its input is a cluster, each placement's priority and cost, and the pending work. Its output is
// the victims and the nodes for the work. On one node the method is kube-scheduler's: remove every
// item of lower priority, then put back ("reprieve") each item with which the request still fits,
// the most important first. For the lowest cost it uses branch and bound over the same choices
// (node.go).
//
// Few nodes need that search. An index holds each node's placements in order of importance, with
// prefix sums of their amounts (index.go), and gives a lower bound on the preemption cost there
// (bound.go). For example, a node lacks 3 GPUs, and runs jobs of 2, 1 and 4 GPUs with priorities 0,
// 5 and 9. The sums are 2, 3 and 7, so a job of priority 5 or more must stop. If another node needs
// only priority 0, this one is skipped.
//
// A gang is placed one member at a time in each domain (gang.go).
package preempt

import (
	"math"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/internal/bitset"
	"github.com/snug/snug/internal/checked"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/topology"
)

// An Item holds the attributes of a placement that the search needs.
type Item struct {
	Priority, Started, Cost int64

	Protected bool // it is never a victim
	Group     string
	Budgets   []string
}

// Rules defines which items may be preempted, and how victims are compared.
type Rules struct {
	Item     func(placement int) (Item, error)
	Budgets  map[string]int
	GroupMin func(group string) int // 0 if the group is preempted only as a whole
	Filter   fit.Filter
	Fabric   *topology.Fabric
	ByCost   bool
}

// A Result holds the victims and the nodes for the pending work.
type Result struct {
	Victims, Awaited []int32 // placements to stop, and terminating ones to wait for
	Members          []topology.Member
	Violations       int // victims that exceed their budgets
	Cost             int64
}

// A Search selects victims in one cluster, which it only reads.
type Search struct {
	Result

	cluster *state.Cluster
	rules   Rules
	index   index
	mask    bitset.Set
	tmp     state.Scratch

	priority int64 // of the pending work
	node     nodeSearch
	gang     gangSearch
}

// New returns a search of cluster c.
func New(c *state.Cluster, r Rules) *Search {
	s := &Search{cluster: c, rules: r, index: index{describe: r.Item, byCost: r.ByCost}}
	s.node.init(s)
	s.gang.Search = s
	return s
}

// Invalidate marks the items of node as changed, or those of all nodes if node is state.None.
func (s *Search) Invalidate(node int) {
	if node == state.None {
		s.index.current = false
	} else {
		s.index.invalidated.Add(node)
	}
}

// beginCall resets the result and updates the index.
func (s *Search) beginCall(priority int64) error {
	s.priority = priority
	s.Result = Result{Victims: s.Victims[:0], Awaited: s.Awaited[:0], Members: s.Members[:0]}
	containers.Extend(&s.node.states, s.cluster.PlacementSpan(), placementState{})
	return s.index.syncWithCluster(s.cluster)
}

// SelectForRequest selects the victims for one request, or returns [fit.ErrNoFit].
func (s *Search) SelectForRequest(shape *state.Shape, priority int64) error {
	c := s.cluster
	s.index.trackResources(shape)
	if err := s.beginCall(priority); err != nil {
		return err
	}
	s.findEligibleNodes(&s.mask, shape)
	n := &s.node
	n.beginRequest(c, shape)
	for node := range s.mask.All() {
		n.considerNode(node)
	}
	if n.best.node == state.None {
		return fit.ErrNoFit
	}
	s.Victims = n.best.victims.appendPlacements(s.Victims, n.states)
	s.Awaited = n.appendAwaited(s.Awaited, s.Victims)
	pick := fit.Pick{Node: fit.NodeID(c.NodeHandle(n.best.node))}
	if c.NUMA().Constrains(shape) {
		pick.GPUs = c.NUMA().Choose(shape, n.best.node, state.ExcludedPlacements{Len: len(s.Victims) + len(s.Awaited), At: func(i int) int {
			if i < len(s.Victims) {
				return int(s.Victims[i])
			}
			return int(s.Awaited[i-len(s.Victims)])
		}})
	} else if devices := c.GPUs(n.best.node); devices != nil && shape.GPUResource == c.GPUResource(n.best.node) {
		pick.GPUs = n.chooseDevices(devices, s.Victims, s.Awaited)
	}
	s.Members = append(s.Members, topology.Member{Pick: pick})
	s.computeTotals()
	return nil
}

// findEligibleNodes sets mask to the nodes that pass the static rules of shape and the caller's
// node set.
func (s *Search) findEligibleNodes(mask *bitset.Set, shape *state.Shape) {
	mask.CopyFrom(s.cluster.LiveNodes())
	s.cluster.FilterByStaticRules(*mask, shape, 0, &s.tmp)
	s.cluster.Restrict(*mask, (*state.NodeSet)(s.rules.Filter.Nodes))
}

// computeTotals sets the result's Cost and Violations from its Victims.
func (s *Search) computeTotals() {
	used := &s.node.budgetUse
	for _, p := range s.Victims {
		item := &s.index.entries[p].Item
		s.Cost = checked.Sum(s.Cost, item.Cost)
		if used.add(item.Budgets, s.rules.Budgets) {
			s.Violations++
		}
	}
	used.truncate(0)
}

// A preemptionCost is the objective value of a set of victims. Apart from cost and waits, its
// fields are kube-scheduler's criteria, in the same order.
type preemptionCost struct {
	violations  int64
	cost        int64 // 0 without ByCost
	maxPriority int64
	prioritySum int64 // of the priorities, each shifted to be non-negative
	count       int64
	started     int64 // the earliest start among the victims of maxPriority; later is better
	waits       int64 // 1 if there is no victim, but terminating work must end first
}

var (
	zeroCost     = preemptionCost{maxPriority: math.MinInt64, started: math.MaxInt64}
	infiniteCost = preemptionCost{violations: math.MaxInt64}
)

// shiftPriority maps an int32 priority to a non-negative value, so that another victim never lowers
// a sum.
func shiftPriority(priority int64) int64 {
	return min(max(priority, math.MinInt32), math.MaxInt32) - math.MinInt32
}

// plus returns the cost of the union of two disjoint sets of victims.
func (h preemptionCost) plus(g preemptionCost) preemptionCost {
	if g.maxPriority > h.maxPriority || g.maxPriority == h.maxPriority && g.started < h.started {
		h.maxPriority, h.started = g.maxPriority, g.started
	}
	h.violations, h.cost, h.prioritySum, h.count = h.violations+g.violations, checked.Sum(h.cost, g.cost), h.prioritySum+g.prioritySum, h.count+g.count
	h.waits = max(h.waits, g.waits)
	return h
}

// itemCost returns the cost of preempting item, ignoring budgets.
func (s *Search) itemCost(item *Item) preemptionCost {
	h := preemptionCost{maxPriority: item.Priority, prioritySum: shiftPriority(item.Priority), count: 1, started: item.Started}
	if s.rules.ByCost {
		h.cost = item.Cost
	}
	return h
}

// less reports whether a is the lower cost. Adding a victim never lowers a cost.
func (s *Search) less(a, b *preemptionCost) bool {
	switch {
	case a.violations != b.violations:
		return a.violations < b.violations
	case a.cost != b.cost:
		return a.cost < b.cost
	case s.rules.ByCost && a.count != b.count:
		return a.count < b.count
	case a.maxPriority != b.maxPriority:
		return a.maxPriority < b.maxPriority
	case a.prioritySum != b.prioritySum:
		return a.prioritySum < b.prioritySum
	case a.count != b.count:
		return a.count < b.count
	case a.started != b.started:
		return a.started > b.started
	}
	return a.waits < b.waits
}

// A budgetUsage lists the budgets that victims have consumed, with one name per use.
type budgetUsage []string

// add counts a victim against its budgets, and reports whether it exceeds one. As in
// kube-scheduler, the budgets after that one are then not consumed.
func (t *budgetUsage) add(budgets []string, allowed map[string]int) (beyond bool) {
	for _, name := range budgets {
		used := 0
		for _, earlier := range *t {
			if earlier == name {
				used++
			}
		}
		if used >= allowed[name] {
			return true
		}
		*t = append(*t, name)
	}
	return false
}

func (t *budgetUsage) truncate(n int) { *t = (*t)[:n] }
