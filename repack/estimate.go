package repack

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/checked"
	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/repack/internal/provision"
	"github.com/snug/snug/repack/internal/snapshot"
	"github.com/snug/snug/score"
)

// estimateWork is the total work for all types if PackOptions.Work is 0.
const estimateWork = 20_000_000

// AppendEstimates packs the demands once for each node type, as if it were the
// only one, and appends what each would achieve, for a [score.Expander] to
// choose from. Requests that fit on the cluster's own nodes are not counted.
//
// The types share the packer's work; by default, 20 million. Maps in the spare
// capacity of dst are reused. After an error dst is returned as it was. Once ctx is done, the
// remaining types get estimates that place nothing.
func (p *Packer) AppendEstimates(ctx context.Context, dst []score.Estimate, demands ...Demand) ([]score.Estimate, error) {
	if p == nil || p.cluster == nil {
		return dst, errNoPacker
	}
	if err := p.setDemands(demands); err != nil {
		return dst, err
	}
	start := len(dst)
	work := max(1, cmp.Or(p.opts.Work, estimateWork)/int64(max(1, len(p.opts.Types))))
	err := p.packer.PackEachType(ctx, p.buildProblem(work), func(t int, solution *provision.Solution, sameAs int) {
		dst = slices.Grow(dst, 1)[:len(dst)+1]
		e := &dst[start+t]
		p.resetEstimate(e, t)
		if solution != nil {
			p.addTotals(e, solution)
			return
		}
		e.Nodes, e.Placed = dst[start+sameAs].Nodes, dst[start+sameAs].Placed
		maps.Copy(e.Requested, dst[start+sameAs].Requested)
	})
	return dst, err
}

// resetEstimate overwrites e with an estimate for type t that adds no node.
func (p *Packer) resetEstimate(e *score.Estimate, t int) {
	typ := &p.opts.Types[t]
	*e = score.Estimate{Group: typ.Name, Price: snapshot.FromMicro(p.prices[t]),
		Capacity: clearResources(e.Capacity), Requested: clearResources(e.Requested), Reserved: e.Reserved}
	clear(e.Reserved)
	if len(typ.Reserved) > 0 {
		e.Reserved = clearResources(e.Reserved)
		maps.Copy(e.Reserved, typ.Reserved)
	}
	for name, amount := range typ.Node.Capacity {
		e.Capacity[name] = amount
	}
	if n := typ.Node.GPUs.Count; n > 0 {
		e.Capacity[cmp.Or(typ.Node.GPUResource, fit.GPU)] = int64(n) * gpu.Whole
	}
}

// addTotals adds to e the nodes that solution adds, and the requests on them.
func (p *Packer) addTotals(e *score.Estimate, solution *provision.Solution) {
	e.Nodes = len(solution.Added)
	st := (*state.Cluster)(p.cluster)
	request := func(resource int, amount int64) {
		name := st.ResourceName(resource)
		e.Requested[name] = checked.Sum(e.Requested[name], amount)
	}
	for _, it := range solution.Items {
		if it.Node >= 0 {
			continue
		}
		e.Placed++
		s := p.demands[it.Demand].Shape
		for _, a := range s.Amounts {
			request(a.Resource, a.Value)
		}
		if s.HasVariableAmount {
			request(s.GPUResource, it.Devices.Amount())
		}
	}
}

func clearResources(r fit.Resources) fit.Resources {
	if r == nil {
		return fit.Resources{}
	}
	clear(r)
	return r
}
