package provision

import (
	"slices"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/rule"
	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/repack/internal/binpack/vec"
	"github.com/snug/snug/repack/internal/snapshot"
)

const (
	// maxRounds is the number of times that a candidate may add nodes and be replayed. A new node
	// can invalidate earlier placements, but almost every candidate converges in two rounds.
	maxRounds = 4

	// First fit takes time proportional to shapes times nodes. It stops after firstFitWork plus
	// firstFitWorkPerItem for each request: about 3,000 shapes on 1,000 nodes.
	firstFitWork, firstFitWorkPerItem = 100e6, 5000

	// secondOrderWork is the work below which first fit is repeated with a second order. The order
	// matters most where nodes are few.
	secondOrderWork = 10e6

	// rescanNodes is the node count up to which each request scans from the first node.
	rescanNodes = 64
)

// runFirstFit builds a candidate by first-fit decreasing by size and, if that was fast, another by
// CPU and then memory.
func (r *Simulator) runFirstFit() {
	start := r.budget.Used
	r.candidate.Added, r.candidate.Cost = r.candidate.Added[:0], 0
	r.sortDemands(false)
	r.extendCandidate()
	if r.budget.Used-start > secondOrderWork {
		return
	}
	for k, d := range r.problem.Demands {
		amounts := d.Shape.Spec.Resources
		r.demands[k] = vec.Ranked{Key: -float64(amounts["cpu"]), Tie: -amounts["memory"], ID: int32(k)}
	}
	vec.Sort(r.demands)
	r.candidate.Added, r.candidate.Cost = r.candidate.Added[:0], 0
	r.extendCandidate()
}

// fillCandidateNodes runs first fit starting from the candidate's nodes. Requests with spread go
// first, while every node has capacity for its share of them.
func (r *Simulator) fillCandidateNodes() {
	r.sortDemands(true)
	r.extendCandidate()
}

// sortDemands sorts the demands by descending size, which is the sum of their fractions of the
// total demand, and the types by ascending price.
func (r *Simulator) sortDemands(spreadFirst bool) {
	o := r.problem
	r.totals = containers.Zeroed(r.totals, (*state.Cluster)(o.Cluster).ResourceSpan())
	for _, d := range o.Demands {
		for _, a := range d.Shape.CheckedAmounts {
			r.totals[a.Resource] += float64(float64(a.Value) * float64(d.Count))
		}
	}
	for k, d := range o.Demands {
		r.demands[k] = vec.Ranked{ID: int32(k)}
		for _, a := range d.Shape.CheckedAmounts {
			r.demands[k].Key -= float64(a.Value) / (r.totals[a.Resource] + 1)
		}
		if spreadFirst && d.Shape.HasHardSpread() {
			r.demands[k].Key -= float64(len(r.totals)) // exceeds any size
		}
	}
	r.types = r.types[:0]
	for _, t := range r.typeIndexes {
		r.types = append(r.types, vec.Ranked{Tie: o.Prices[t], ID: t})
	}
	vec.Sort(r.demands)
	vec.Sort(r.types)
}

// resetFirstFitLimit allows the work of one first fit from now.
func (r *Simulator) resetFirstFitLimit() {
	r.budget.Limit = r.budget.Used + firstFitWork + firstFitWorkPerItem*int64(r.requestCount)
}

// isTooExpensive reports whether the candidate's nodes cost more than a complete solution.
func (r *Simulator) isTooExpensive() bool { return r.isComplete() && r.candidate.Cost > r.best.Cost }

// extendCandidate places the requests on the candidate's nodes and adds nodes as needed. Because
// callers add all nodes before they place anything, it then replays the candidate.
func (r *Simulator) extendCandidate() {
	r.resetFirstFitLimit()
	r.candidate.Items = r.candidate.Items[:0]
	r.replayCandidate()
	for round := 0; round < maxRounds; round++ {
		items, nodes := len(r.candidate.Items), len(r.candidate.Added)
		r.placeRemaining(true)
		if r.budget.IsExhausted() || r.isTooExpensive() || round > 0 && len(r.candidate.Items) == items {
			return
		}
		if len(r.candidate.Added) > nodes {
			r.replayCandidate()
		}
		r.finishCandidate()
	}
}

// placeRemaining places the requests that the candidate lacks, on new nodes too if mayProvision is
// set. It repeats until a pass places nothing.
func (r *Simulator) placeRemaining(mayProvision bool) {
	r.provisioned = containers.Zeroed(r.provisioned, len(r.problem.Types))
	r.quotaUsed = r.quotaUsed[:0]
	for _, t := range r.candidate.Added {
		r.provisioned[t]++
		r.problem.Types[t].ConsumeQuotas(&r.quotaUsed)
	}
	for before := -1; len(r.candidate.Items) != before; {
		before = len(r.candidate.Items)
		r.infeasible = containers.Zeroed(r.infeasible, r.classCount)
		for _, d := range r.demands {
			if class := r.classOf[d.ID]; r.remaining[d.ID] > 0 && !r.infeasible[class] {
				r.infeasible[class] = !r.placeDemand(d.ID, mayProvision)
			}
		}
	}
}

// placeDemand reports whether it can place all remaining requests of demand. Each request tries the
// nodes round-robin, then a new node. With many nodes, it starts at the node that accepted the
// previous request.
func (r *Simulator) placeDemand(demand int32, mayProvision bool) bool {
	site := 0
	for rejections := 0; r.remaining[demand] > 0; {
		if r.budget.PollContext() || mayProvision && (r.budget.IsExhausted() || r.isTooExpensive()) {
			return false
		}
		sites := r.nodeSpan + len(r.candidate.Added)
		switch {
		case rejections < sites && r.tryNode(demand, site):
			rejections = 0
			if sites <= rescanNodes {
				site = 0
			}
		case rejections < sites:
			rejections, site = rejections+1, (site+1)%sites
		case mayProvision && r.provisionFor(demand):
			rejections, site = 0, sites
			if sites < rescanNodes {
				site = 0
			}
		default:
			return false
		}
	}
	return true
}

// tryNode places one request of demand on site if the caller's filters and the rules allow it.
// Sites index the cluster's nodes first, then the added ones.
func (r *Simulator) tryNode(demand int32, site int) bool {
	o, it := r.problem, Item{Demand: demand, Node: int32(site)}
	shape := fit.Shape(o.Demands[demand].Shape.Handle)
	r.budget.Consume(1)
	if added := site - r.nodeSpan; added >= 0 {
		it.Node = int32(-1 - added)
		return (o.AllowType == nil || o.AllowType(shape, int(r.candidate.Added[added]))) && r.tryItem(it)
	}
	id := fit.NodeID((*state.Cluster)(o.Cluster).NodeHandle(site))
	return id != fit.NodeID{} && snapshot.Permits(&o.Filter, shape, id) && r.tryItem(it)
}

// provisionFor places one request of demand on a new node of the cheapest type that accepts it, and
// reports whether there is one.
func (r *Simulator) provisionFor(demand int32) bool {
	o, d := r.problem, &r.candidate
	r.rejectingDomains = r.rejectingDomains[:0]
	for _, t := range r.types {
		if !o.Types[t.ID].AllowsAnother(r.provisioned[t.ID], r.quotaUsed) || !r.model.MayHold(t.ID, r.classOf[demand]) ||
			slices.Contains(r.rejectingDomains, r.model.TypeTable.Domain(t.ID)) {
			continue
		}
		node := r.AddNode(int(t.ID)).Index()
		d.Added, r.nodes = append(d.Added, t.ID), append(r.nodes, node)
		if r.tryNode(demand, r.nodeSpan+len(d.Added)-1) {
			d.Cost += o.Prices[t.ID]
			r.provisioned[t.ID]++
			o.Types[t.ID].ConsumeQuotas(&r.quotaUsed)
			return true
		}
		if r.clusterState().Check(o.Demands[demand].Shape, node, rule.Static|rule.Capacity) != 0 {
			r.rejectingDomains = append(r.rejectingDomains, r.model.TypeTable.Domain(t.ID))
		}
		d.Added, r.nodes = d.Added[:len(d.Added)-1], r.nodes[:len(r.nodes)-1]
		r.clusterState().RemoveNode(node)
	}
	return false
}
