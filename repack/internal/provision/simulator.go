package provision

import (
	"cmp"
	"context"
	"iter"
	"math"
	"slices"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/repack/internal/binpack"
	"github.com/snug/snug/repack/internal/binpack/vec"
	"github.com/snug/snug/repack/internal/encode"
	"github.com/snug/snug/repack/internal/snapshot"
	"github.com/snug/snug/repack/internal/workbudget"
)

// Work is counted in the solver's units of about a nanosecond.
const (
	checkWork = 25  // to check whether a request fits a node
	placeWork = 400 // to place a request; equal to the solver's work for one validation attempt
)

// A Simulator converts the solver's solutions to candidates and keeps the best. Where order matters
// it is the solver's validator: it replays each solution on a copy of the cluster.
type Simulator struct {
	// Cluster is the copy.
	Cluster fit.Cluster

	model        *encode.Model
	problem      *Problem
	budget       workbudget.Budget
	classOf      []int32 // by demand: its class in the model
	typeIndexes  []int32 // the types that may be provisioned, by the model's type
	requestCount int
	classCount   int
	nodeSpan     int // the indexes of the cluster's own nodes are below this

	best, candidate Solution
	hasBest         bool // whether best is set

	holdsBest bool // Cluster has exactly best applied

	// Cluster is copied once for each problem. After that, placements and nodes lists what to remove.
	isCopied   bool
	placements []int

	factory    snapshot.NodeFactory
	nodes      []int   // by the candidate's added node: its index in Cluster
	addedIndex []int32 // by the solver's added bin: its index in candidate.Added
	remaining  []int   // by demand: the requests that the candidate lacks
	proposals  []proposal
	rejected   []int32

	// For first fit.
	demands, types   []vec.Ranked // in the order in which they are tried
	totals           []float64    // by resource: the total demand
	rejectingDomains []uint64     // in which inter-pod rules have rejected a new node for the current request
	quotaUsed        []int64      // by quota row
	provisioned      []int        // by type
	infeasible       []bool       // by class: no node accepted it in this pass
}

// A proposal is an item that has not yet passed the checks.
type proposal struct {
	Item
	source int32 // the solver's item index
}

func (r *Simulator) clusterState() *state.Cluster { return (*state.Cluster)(&r.Cluster) }

func (r *Simulator) reset(ctx context.Context, o *Problem) {
	r.problem, r.hasBest, r.holdsBest, r.budget = o, false, false, workbudget.New(ctx, math.MaxInt64)
	r.classOf, r.demands = containers.Zeroed(r.classOf, len(o.Demands)), r.demands[:0]
	r.isCopied, r.requestCount = false, 0
	for k, d := range o.Demands {
		r.requestCount += d.Count
		r.demands = append(r.demands, vec.Ranked{ID: int32(k)})
	}
}

// beginCandidate starts a candidate with the bins that s adds.
func (r *Simulator) beginCandidate(s *binpack.Solution) {
	d := &r.candidate
	d.Added, d.Items, d.Cost = d.Added[:0], slices.Grow(d.Items[:0], len(s.BinOf)), s.Cost
	r.addedIndex = containers.Zeroed(r.addedIndex, len(s.Type))
	for k, t := range s.Type {
		if s.Open[r.nodeSpan+k] {
			r.addedIndex[k] = int32(len(d.Added))
			d.Added = append(d.Added, r.typeIndexes[t])
		}
	}
}

// placedItems yields the solver's index and the placement of each item that s places.
// beginCandidate(s) must have been called.
func (r *Simulator) placedItems(s *binpack.Solution) iter.Seq2[int32, Item] {
	return func(yield func(int32, Item) bool) {
		i := int32(-1)
		for k, d := range r.problem.Demands {
			for range d.Count {
				i++
				it := Item{Demand: int32(k), Node: s.BinOf[i]}
				if it.Node == binpack.Nowhere {
					continue
				}
				if added := int(it.Node) - r.nodeSpan; added >= 0 {
					it.Node = -1 - r.addedIndex[added]
				}
				if len(s.Devices) > 0 {
					it.Devices = s.Devices[i]
				}
				if !yield(i, it) {
					return
				}
			}
		}
	}
}

// acceptUnchecked makes a candidate of s, which is valid in any order, and keeps it if it is the
// best.
func (r *Simulator) acceptUnchecked(s *binpack.Solution) {
	r.beginCandidate(s)
	for _, it := range r.placedItems(s) {
		r.candidate.Items = append(r.candidate.Items, it)
	}
	if r.isCandidateBetter() {
		r.best, r.candidate, r.hasBest, r.holdsBest = r.candidate, r.best, true, false
	}
}

// isCandidateBetter reports whether the candidate places more requests than the best solution, or as many at a lower cost, or else on fewer added nodes.
func (r *Simulator) isCandidateBetter() bool {
	more := len(r.candidate.Items) - len(r.best.Items)
	return !r.hasBest || more > 0 || more == 0 && cmp.Or(cmp.Compare(r.candidate.Cost, r.best.Cost), cmp.Compare(len(r.candidate.Added), len(r.best.Added))) < 0
}

// isComplete reports whether the best solution places every request.
func (r *Simulator) isComplete() bool { return r.hasBest && len(r.best.Items) == r.requestCount }

// Accept implements binpack.Validator.
func (r *Simulator) Accept(s *binpack.Solution) (rejected []int32, tries int64) {
	r.beginCandidate(s)
	r.proposals = r.proposals[:0]
	for i, it := range r.placedItems(s) {
		r.proposals = append(r.proposals, proposal{it, i})
	}
	if len(s.Sequence) > 0 {
		slices.SortFunc(r.proposals, func(a, b proposal) int { return cmp.Compare(s.Sequence[a.source], s.Sequence[b.source]) })
	}
	before := r.budget.Used
	r.replayProposals()
	r.rejected = r.rejected[:0]
	for _, proposal := range r.proposals {
		r.rejected = append(r.rejected, proposal.source)
	}
	r.finishCandidate()
	return r.rejected, (r.budget.Used - before) / placeWork
}

// replayProposals adds the candidate's nodes to a new copy of the cluster, and sets the candidate's
// items to the proposals that pass the checks. It tries them in order, and repeats until a pass
// places nothing. The others stay in r.proposals.
func (r *Simulator) replayProposals() {
	d := &r.candidate
	r.rebuildCluster(d)
	d.Items, r.remaining = d.Items[:0], r.remaining[:0]
	for _, demand := range r.problem.Demands {
		r.remaining = append(r.remaining, demand.Count)
	}
	for again := true; again; {
		before := len(r.proposals)
		r.proposals = slices.DeleteFunc(r.proposals, func(p proposal) bool { return r.tryItem(p.Item) })
		again = len(r.proposals) < before && r.budget.Used < r.budget.Limit && !r.budget.PollContext()
	}
}

// replayCandidate replays the candidate's own items after its nodes have changed.
func (r *Simulator) replayCandidate() {
	r.proposals = r.proposals[:0]
	for _, it := range r.candidate.Items {
		r.proposals = append(r.proposals, proposal{Item: it})
	}
	r.replayProposals()
}

// finishCandidate completes a replayed candidate and keeps it if it is the best. It places any
// other requests that fit and removes empty nodes. Removing a domain can change what spread allows,
// so it then replays again.
func (r *Simulator) finishCandidate() {
	r.placeRemaining(false)
	for r.removeEmptyNodes() {
		r.replayCandidate()
		r.placeRemaining(false)
	}
	if d, b := &r.candidate, &r.best; r.isCandidateBetter() {
		b.Added, b.Items, b.Cost, r.hasBest = append(b.Added[:0], d.Added...), append(b.Items[:0], d.Items...), d.Cost, true
		r.holdsBest = true
	}
}

// removeEmptyNodes removes the added nodes without items from the candidate, and reports whether
// there were any.
func (r *Simulator) removeEmptyNodes() bool {
	d := &r.candidate
	r.addedIndex = containers.Zeroed(r.addedIndex, len(d.Added))
	for _, it := range d.Items {
		if it.Node < 0 {
			r.addedIndex[-1-it.Node] = 1
		}
	}
	kept := d.Added[:0]
	for k, t := range d.Added {
		if r.addedIndex[k] == 0 {
			d.Cost -= r.problem.Prices[t]
			continue
		}
		r.addedIndex[k] = int32(len(kept))
		kept = append(kept, t)
	}
	if len(kept) == len(d.Added) {
		return false
	}
	d.Added = kept
	for k, it := range d.Items {
		if it.Node < 0 {
			d.Items[k].Node = -1 - r.addedIndex[-1-it.Node]
		}
	}
	return true
}

// rebuildCluster resets the copy to the problem's cluster and adds the nodes of d.
func (r *Simulator) rebuildCluster(d *Solution) {
	if r.isCopied {
		for _, placement := range slices.Backward(r.placements) {
			r.clusterState().RemovePlacement(placement)
		}
		for _, node := range slices.Backward(r.nodes) {
			r.clusterState().RemoveNode(node)
		}
	} else {
		r.problem.Cluster.CopyTo(&r.Cluster)
	}
	r.isCopied, r.holdsBest, r.placements = true, false, r.placements[:0]
	r.factory.Reset()
	r.nodes = r.nodes[:0]
	for _, t := range d.Added {
		r.nodes = append(r.nodes, r.AddNode(int(t)).Index())
	}
}

// AddNode adds a node of type t to the copy.
func (r *Simulator) AddNode(t int) fit.NodeID {
	// This cannot fail: the model has added a node of the type already.
	o := r.problem
	id, _ := r.factory.Add(&r.Cluster, &o.Types[t], r.factory.NextName(o.Cluster, o.Types, t))
	r.budget.Consume(placeWork)
	return id
}

// tryItem adds it to the candidate if it passes the filter.
func (r *Simulator) tryItem(it Item) bool {
	if !r.placeItem(&it) {
		r.budget.Consume(checkWork)
		return false
	}
	r.budget.Consume(placeWork)
	r.holdsBest = false
	r.candidate.Items = append(r.candidate.Items, it)
	r.remaining[it.Demand]--
	return true
}

// placeItem places it in the copy if it passes the filter, and sets it.Devices.
func (r *Simulator) placeItem(it *Item) bool {
	node := int(it.Node)
	if node < 0 {
		node = r.nodes[-1-node]
	}
	at := fit.Pick{Node: fit.NodeID(r.clusterState().NodeHandle(node)), GPUs: it.Devices}
	placement, err := r.Cluster.Place("", fit.Shape(r.problem.Demands[it.Demand].Shape.Handle), at)
	if err == nil {
		it.Devices, r.placements = r.clusterState().GrantOf(placement.Index()), append(r.placements, placement.Index())
	}
	return err == nil
}
