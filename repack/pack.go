package repack

import (
	"context"
	"fmt"
	"slices"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/internal/rule"
	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/repack/internal/provision"
	"github.com/snug/snug/repack/internal/snapshot"
)

// maxRequests is the maximum number of requests in one call of Pack.
const maxRequests = 4_000_000

var errNoPacker = fmt.Errorf("%w Packer: got the zero value, expected one from NewPacker", fit.ErrInvalid)

// PackOptions configures a [Packer]. With the zero value the packer uses only the free capacity of
// the cluster's nodes.
type PackOptions struct {
	// Types lists the node types that may be added. If no type has a price, each costs 1, so that
	// the cheapest packing is the one with the fewest nodes.
	Types []NodeType

	// Filter restricts which of the cluster's nodes a request may use. AllowType, if not nil, does
	// the same for added nodes, given the index of their type.
	Filter    fit.Filter
	AllowType func(s fit.Shape, nodeType int) bool

	// Work is the budget for improving the initial packing, in units of one to two nanoseconds. 0
	// derives it from the problem size, up to 100 million; about 300 million for several types with
	// per-node anti-affinity; or 800 million for one type and one resource.
	// 1 returns the initial packing. More work never gives a worse result.
	Work int64

	// Seed is the seed of the search's random number generator.
	Seed uint64
}

// A Demand is a number of equal requests for a [Packer] to place.
type Demand struct {
	Shape fit.Shape
	Count int
}

// A Packer finds the cheapest nodes to add to a cluster so that it holds more requests. It reads
// the cluster's current state at each call and never modifies it.
//
// Create a Packer with [NewPacker]; the zero value returns an error. It is not safe for concurrent
// use. It reuses its buffers, and allocates nothing once warm.
type Packer struct {
	cluster   *fit.Cluster
	opts      PackOptions
	types     []snapshot.NodeType // opts.Types
	prices    []int64
	skipRules rule.Set // set only by a planner

	demands []provision.Demand
	problem provision.Problem
	packer  provision.Packer

	// For writePacking.
	factory     snapshot.NodeFactory
	addedCounts []int   // by type
	quotaUsed   []int64 // by quota row
	placed      []int   // by demand
	explanation fit.Explanation
}

// NewPacker returns a packer for c, which may be empty. The caller must not modify o.Types while it
// uses the packer.
func NewPacker(c *fit.Cluster, o PackOptions) (*Packer, error) {
	if c == nil {
		return nil, errNilCluster
	}
	if o.Work < 0 {
		return nil, fmt.Errorf("%w PackOptions.Work: got %d, expected a value >= 0", fit.ErrInvalid, o.Work)
	}
	if err := checkTypes(o.Types); err != nil {
		return nil, err
	}
	p := &Packer{cluster: c, opts: o, types: internalTypes(o.Types)}
	priced := slices.ContainsFunc(o.Types, func(t NodeType) bool { return t.Price > 0 })
	for _, t := range o.Types {
		price, _ := snapshot.ToMicro(t.Price)
		if !priced {
			price = snapshot.Micro
		}
		p.prices = append(p.prices, price)
	}
	// Other errors in the types are detected only by adding them to a cluster.
	if err := p.packer.CheckTypes(&provision.Problem{Cluster: c, Types: p.types}); err != nil {
		return nil, err
	}
	return p, nil
}

// Pack places as many of the requests as possible, at the lowest price for added nodes, and
// overwrites dst with the result. Free capacity on the cluster's nodes costs nothing. There may be
// up to four million requests. No unplaced request fits the final packing, and the result is no
// worse than first-fit decreasing.
//
// The search ends when it reaches its lower bound, when its work budget is exhausted or when ctx is
// done. In each case the result is valid. An error means invalid input, and leaves dst unchanged.
func (p *Packer) Pack(ctx context.Context, dst *Packing, demands ...Demand) error {
	if p == nil || p.cluster == nil {
		return errNoPacker
	}
	if dst == nil {
		return errNilPacking
	}
	if err := p.setDemands(demands); err != nil {
		return err
	}
	result, err := p.packer.Pack(ctx, p.buildProblem(p.opts.Work))
	if err == nil {
		p.writePacking(ctx, dst, result)
	}
	return err
}

// setDemands validates demands and stores them for the next search.
func (p *Packer) setDemands(demands []Demand) error {
	total := 0
	p.demands = p.demands[:0]
	for i, d := range demands {
		shape := (*state.Cluster)(p.cluster).Shape(state.Handle(d.Shape))
		switch {
		case shape == nil:
			return fmt.Errorf("demands[%d].Shape: %w", i, fit.ErrStale)
		case d.Count < 0:
			return fmt.Errorf("%w demands[%d].Count: got %d, expected a value >= 0", fit.ErrInvalid, i, d.Count)
		case d.Count > maxRequests-total:
			return fmt.Errorf("%w demands[%d].Count: got %d, expected at most %d requests in total", fit.ErrInvalid, i, d.Count, maxRequests)
		}
		total += d.Count
		p.demands = append(p.demands, provision.Demand{Shape: shape, Count: d.Count})
	}
	for t, price := range p.prices {
		maxCount := total + 8 // the search temporarily holds a few empty nodes
		if limit := p.opts.Types[t].Max; limit > 0 {
			maxCount = min(maxCount, limit)
		}
		if price > snapshot.MaxTotal/int64(maxCount) || p.opts.Types[t].Max > 0 && price > snapshot.MaxTotal/int64(maxCount)/int64(len(p.prices)) {
			return fmt.Errorf("%w: total NodeType.Price of %d nodes of type %q; use a larger unit", fit.ErrOverflow, maxCount, p.opts.Types[t].Name)
		}
	}
	return nil
}

// buildProblem returns the problem for the stored demands, with the budget work.
func (p *Packer) buildProblem(work int64) *provision.Problem {
	p.problem = provision.Problem{Cluster: p.cluster, Demands: p.demands, Types: p.types, Prices: p.prices,
		Filter: p.opts.Filter, AllowType: p.opts.AllowType, SkipRules: p.skipRules, Work: work, Seed: p.opts.Seed}
	return &p.problem
}
