// Package provision finds the cheapest nodes to add to a cluster so that it holds more requests.
// [Packer.Pack] takes a [Problem] and returns a [Solution]: the nodes to add and a node for each
// request, in an order in which the requests can be placed once all nodes exist.
//
// It converts the problem to vector bin packing (package encode), discards the dominated types, and
// solves it (package binpack). Where the order of placement matters, each solution is replayed on a
// copy of the cluster with every check (simulator.go).
//
// With several types, checking inter-pod rules at every step of the search is too slow to find good
// types. Each constrained request is therefore first assigned to a topology domain, such as a zone
// (domains.go). That leaves a problem without rules (reduce.go), whose independent parts are solved
// separately.
//
// Under hard spread the solver is conservative: it counts the next node of each type as an empty
// domain, so that a node added late never invalidates an earlier placement. With a skew of 1 by
// host, that gives each of 12 replicas its own node, although 3 nodes could hold 4 each. More
// candidates are therefore built by first fit, in which only provisioned nodes are domains
// (firstfit.go). The best candidate is returned.
package provision

import (
	"cmp"
	"context"
	"math"
	"slices"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/interpod"
	"github.com/snug/snug/internal/rule"
	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/repack/internal/binpack"
	"github.com/snug/snug/repack/internal/binpack/vec"
	"github.com/snug/snug/repack/internal/encode"
	"github.com/snug/snug/repack/internal/snapshot"
	"github.com/snug/snug/repack/internal/workbudget"
)

// A Problem is a cluster, the requests to add to it, and the node types that may be provisioned.
type Problem struct {
	Cluster *fit.Cluster
	Demands []Demand

	// Prices are in millionths, by type.
	Types  []snapshot.NodeType
	Prices []int64

	Filter    fit.Filter
	AllowType func(fit.Shape, int) bool // may be nil
	SkipRules rule.Set

	Work int64
	Seed uint64
}

// A Demand is a number of equal requests.
type Demand struct {
	Shape *state.Shape
	Count int
}

// A Solution is a valid assignment of requests to existing and added nodes.
type Solution struct {
	Added []int32 // indexes into Problem.Types
	Items []Item
	Cost  int64
}

// An Item is one request and its placement.
type Item struct {
	Demand  int32
	Node    int32 // a node index of the cluster, or -1-k for added node k
	Devices gpu.Grant
}

// A Result is the best solution of a problem. It is valid until the packer's next call.
type Result struct {
	*Solution
	Unplaced int   // the number of requests that are not placed
	Bound    int64 // a lower bound on the cost of placing the same requests
	CutShort bool  // a solution that places more or costs less may exist
}

// A Packer holds the buffers of [Packer.Pack]. The zero value is ready to use.
type Packer struct {
	model     encode.Model
	simulator Simulator
	assigner  domainAssigner
	reducer   reducer
	splitter  binpack.Splitter

	types        []int32 // the indexes of the types that may be provisioned
	solvedTypes  []int32 // for PackEachType
	initialItems []Item  // for PackEachType: the items of the solution without added nodes
	solution     binpack.Solution
	counts       []int32 // by class
	members      []vec.Ranked
	shapes       []*state.Shape
}

const (
	// With several types, the default budget is catalogWork plus catalogWorkPerItem for each request,
	// up to maxCatalogWork.
	catalogWork, catalogWorkPerItem, maxCatalogWork = 6e6, 60_000, 100e6

	// exclusiveWorkFactor multiplies the part for the requests if some exclude each other from a node.
	// Such packings have many small nodes, and gain most from the local search.
	exclusiveWorkFactor = 3

	// After the reduced problem is solved, the search that checks every rule runs only up to
	// maxSearchedItems, with a quarter of the budget. It can revise the choice of domains, which
	// matters where nodes are few.
	maxSearchedItems = 60
)

// CheckTypes returns the first error from adding a node of each type to a copy of the cluster.
func (p *Packer) CheckTypes(o *Problem) error { return p.model.Begin(o.Cluster, o.Types, o.Filter, 0) }

// Simulation returns a simulator whose cluster has the last result applied.
func (p *Packer) Simulation() *Simulator {
	r := &p.simulator
	if r.holdsBest {
		return r
	}
	r.rebuildCluster(&r.best)
	for _, it := range r.best.Items {
		r.placeItem(&it)
	}
	return r
}

// Pack returns the best solution that it finds for o.
func (p *Packer) Pack(ctx context.Context, o *Problem) (Result, error) {
	r := &p.simulator
	defer func() { r.budget = workbudget.Budget{} }() // releases the context
	if err := p.beginModel(ctx, o); err != nil {
		return Result{}, err
	}
	p.types = p.model.TypeTable.AppendUndominated(p.types[:0])
	// Without types the solver counts no extra domains, and the existing nodes may suffice.
	if p.hasSpread() && p.fitsExistingNodes(ctx) {
		return Result{Solution: &r.best}, nil
	}
	result := p.packWithTypes(ctx)
	if len(p.types) < len(o.Types) {
		p.substituteTypes()
	}
	return result, nil
}

// beginModel starts a model of o with all its types, and compares them.
func (p *Packer) beginModel(ctx context.Context, o *Problem) error {
	m, r := &p.model, &p.simulator
	r.reset(ctx, o)
	r.model = m
	if err := m.Begin(o.Cluster, o.Types, o.Filter, o.SkipRules); err != nil {
		return err
	}
	for t := range m.Types {
		m.Types[t].Cost = o.Prices[t]
	}
	m.MergeAlike(o.AllowType)
	for k, d := range o.Demands {
		if d.Count > 0 {
			r.classOf[k] = m.Class(d.Shape)
			containers.Extend(&m.Items, len(m.Items)+d.Count, binpack.Item{Class: r.classOf[k], Source: binpack.Nowhere})
		}
	}
	m.OmitUnusableBins()
	m.CompareTypes(o.AllowType)
	m.Seed, r.nodeSpan, r.classCount = o.Seed, len(m.Bins), len(m.Classes)
	return nil
}

// describeModel completes the model for types, skipping skipRules as well as the problem's.
func (p *Packer) describeModel(types []int32, skipRules rule.Set) {
	o := p.simulator.problem
	p.model.SetTypes(types, o.SkipRules|skipRules)
	p.model.Describe(nil, o.AllowType)
	p.simulator.typeIndexes = types
}

// hasSpread reports whether nodes may be added and some request has a hard spread constraint.
func (p *Packer) hasSpread() bool {
	o := p.simulator.problem
	return len(o.Types) > 0 && o.SkipRules&rule.Spread == 0 && slices.ContainsFunc(o.Demands, func(d Demand) bool { return d.Count > 0 && d.Shape.HasHardSpread() })
}

// fitsExistingNodes reports whether an initial solution without added nodes places every request.
func (p *Packer) fitsExistingNodes(ctx context.Context) bool {
	if len(p.model.Bins) == 0 {
		return false
	}
	p.describeModel(nil, 0)
	p.runSolver(ctx, 1)
	return p.simulator.isComplete()
}

// packWithTypes runs all stages with p.types.
func (p *Packer) packWithTypes(ctx context.Context) Result {
	m, r := &p.model, &p.simulator
	work, bound, isReduced := r.problem.Work, int64(0), false
	p.describeModel(p.types, 0)
	if len(p.types) > 1 {
		work = cmp.Or(work, p.computeDefaultWork())
		bound, isReduced = p.solveReduced(ctx, work)
	}
	var solved binpack.Result
	switch {
	case !isReduced:
		solved = p.runSolver(ctx, work)
	case m.OrderDependent && len(m.Items) <= maxSearchedItems:
		p.describeModel(p.types, 0)
		solved = p.runSolver(ctx, max(1, work/4))
	default:
		solved = m.Solver.Inspect(&m.Problem)
	}
	solved.Bound = max(solved.Bound, bound)
	isOptimal := len(r.best.Items) >= len(m.Items)-solved.Unplaceable && r.best.Cost <= solved.Bound
	// The solver is conservative only if a new node may be a new spread domain. With one type, that
	// holds only for hostnames.
	isConservative := p.hasSpread() && (len(p.types) > 1 || p.hasHostSpread())
	if (isConservative || isReduced && m.OrderDependent) && !isOptimal && ctx.Err() == nil {
		r.runFirstFit()
		if !isReduced || len(m.Items) <= maxSearchedItems || p.hasHostSpread() {
			p.solveWithoutSpread(ctx)
		}
	}
	return p.buildResult(solved)
}

func (p *Packer) computeDefaultWork() int64 {
	work := min(catalogWorkPerItem*int64(len(p.model.Items)), maxCatalogWork-catalogWork)
	if slices.ContainsFunc(p.model.Classes, func(c binpack.Class) bool {
		return c.PerBin == 1 && (c.ExclusiveGroup > 0 || c.Tracked && p.model.OrderDependent)
	}) {
		work *= exclusiveWorkFactor
	}
	return catalogWork + work
}

// runSolver runs the solver on the model, and passes its solutions to the simulator.
func (p *Packer) runSolver(ctx context.Context, work int64) binpack.Result {
	m := &p.model
	m.Work = work
	if m.OrderDependent {
		m.Validator = &p.simulator
	}
	result := m.Solver.Solve(ctx, &m.Problem)
	if !m.OrderDependent {
		p.simulator.acceptUnchecked(result.Solution)
	}
	return result
}

// solveReduced assigns domains and solves the reduced problem. It reports whether that placed every
// request, and returns a lower bound. Otherwise it leaves the model ready for runSolver.
func (p *Packer) solveReduced(ctx context.Context, work int64) (bound int64, ok bool) {
	m, r, a := &p.model, &p.simulator, &p.assigner
	if a.scopes, ok = m.AppendScopes(a.scopes[:0]); !ok {
		return 0, false
	}
	isConstrained := slices.ContainsFunc(a.scopes, func(s encode.ClassScope) bool { return s.Scope != encode.AnyNode })
	needsReplay := m.OrderDependent || slices.ContainsFunc(m.Classes, func(c binpack.Class) bool { return c.Tracked || c.Checked })
	if !isConstrained && !needsReplay && p.splitter.Split(&m.Problem) < 2 {
		return 0, false // the reduced problem would equal the model
	}
	// Whether the reduced problem suffices is decided by its initial solution, independently of work.
	if p.assignDomains() {
		if result := p.submitReduced(ctx, 1, needsReplay); r.isComplete() || !isConstrained && len(r.best.Items) == len(m.Items)-result.Unplaceable {
			if work > 1 {
				result = p.submitReduced(ctx, work, needsReplay)
			}
			if !isConstrained {
				bound = result.Bound
			}
			return bound, true
		}
	}
	r.budget.Limit = math.MaxInt64
	p.describeModel(p.types, 0)
	return 0, false
}

// submitReduced solves the problem that remains after assignDomains, and passes the solution to the
// simulator. If needsReplay is false, the solution is valid in any order and has no devices.
func (p *Packer) submitReduced(ctx context.Context, work int64, needsReplay bool) binpack.Result {
	r, s, result := &p.simulator, &p.solution, p.solveComponents(ctx, work)
	*s = binpack.Solution{BinOf: append(s.BinOf[:0], p.assigner.binOf...), Sequence: p.assigner.sequence, Open: result.Open, Type: result.Type, Cost: result.Cost}
	for i, reduced := range p.reducer.itemOf {
		if reduced >= 0 {
			s.BinOf[i] = result.BinOf[reduced]
		}
	}
	if r.budget.Limit = math.MaxInt64; needsReplay {
		r.Accept(s)
	} else {
		r.acceptUnchecked(s)
	}
	return result
}

// assignDomains runs the domain assigner, whose scopes must be set, and reports whether it succeeded.
func (p *Packer) assignDomains() bool {
	p.simulator.resetFirstFitLimit()
	return p.assigner.assignDomains(&p.model, &p.simulator.budget)
}

// solveComponents solves the problem that remains after assignDomains.
func (p *Packer) solveComponents(ctx context.Context, work int64) binpack.Result {
	p.reducer.buildProblem(&p.assigner)
	p.splitter.Split(&p.reducer.problem)
	return p.splitter.Solve(ctx, &p.model.Solver, work)
}

// hasHostSpread reports whether some request has a hard spread constraint over hostnames.
func (p *Packer) hasHostSpread() bool {
	return slices.ContainsFunc(p.simulator.problem.Demands, func(d Demand) bool {
		return slices.ContainsFunc(d.Shape.Spec.Relations.Spread, func(s interpod.Spread) bool { return !s.Soft && s.Key == snapshot.HostnameLabel })
	})
}

// solveWithoutSpread provisions the nodes that would suffice without spread constraints, then fills
// them by first fit.
func (p *Packer) solveWithoutSpread(ctx context.Context) {
	m, r := &p.model, &p.simulator
	p.describeModel(p.types, rule.Spread)
	var isReduced bool
	if p.assigner.scopes, isReduced = m.AppendScopes(p.assigner.scopes[:0]); isReduced && len(p.types) > 1 && p.assignDomains() {
		r.beginCandidate(p.solveComponents(ctx, catalogWork).Solution)
	} else {
		p.describeModel(p.types, rule.Spread)
		m.Work = 1
		r.beginCandidate(m.Solver.Solve(ctx, &m.Problem).Solution)
	}
	r.fillCandidateNodes()
}

// substituteTypes replaces the type of each added node by the first one of equal price that holds
// the node's requests.
func (p *Packer) substituteTypes() {
	r := &p.simulator
	p.members = p.members[:0]
	for _, it := range r.best.Items {
		if it.Node < 0 {
			p.members = append(p.members, vec.Ranked{Tie: int64(-1 - it.Node), ID: it.Demand})
		}
	}
	vec.Sort(p.members)
	p.shapes = p.shapes[:0]
	for k, member := range p.members {
		p.shapes = append(p.shapes, r.problem.Demands[member.ID].Shape)
		if k+1 == len(p.members) || p.members[k+1].Tie != member.Tie {
			t := &r.best.Added[member.Tie]
			substitute := p.model.FindSubstitute(*t, p.shapes)
			*t, r.holdsBest, p.shapes = substitute, r.holdsBest && substitute == *t, p.shapes[:0]
		}
	}
}

// buildResult describes the best solution. solved is the solver's result under all rules.
func (p *Packer) buildResult(solved binpack.Result) Result {
	r := &p.simulator
	result := Result{Solution: &r.best, Unplaced: len(p.model.Items) - len(r.best.Items), Bound: solved.Bound}
	if result.Unplaced > solved.Unplaceable {
		p.counts = containers.Zeroed(p.counts, len(p.model.Classes))
		for _, it := range r.best.Items {
			p.counts[r.classOf[it.Demand]]++
		}
		result.Bound, result.CutShort = p.model.Solver.Bound(&p.model.Problem, p.counts), true
	}
	result.CutShort = result.CutShort || r.best.Cost > result.Bound
	return result
}
