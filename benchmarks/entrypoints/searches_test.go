package entrypoints_test

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/repack"
	"github.com/snug/snug/score"
	"github.com/snug/snug/topology"
)

// A searchCall runs one search. If the search produces a plan, it writes it to dst.
type searchCall func(ctx context.Context, dst *repack.Plan)

// A search is an entry point that takes a context. Its prepare function does the untimed set-up.
type search struct {
	name    string
	prepare func(c *mixedCluster) searchCall
}

// checkSearchError panics on any error except those of an infeasible or cancelled search.
func checkSearchError(ctx context.Context, err error) {
	if !errors.Is(err, fit.ErrNoFit) && !errors.Is(err, ctx.Err()) {
		mustSucceed(err)
	}
}

// newGoal returns a search that calls goal on a new planner. configure, if not nil, changes the
// cluster's default options.
func newGoal(name string, configure func(*repack.PlanOptions), goal func(context.Context, *mixedCluster, *repack.Planner, *repack.Plan) error) search {
	return search{name, func(c *mixedCluster) searchCall {
		options := c.options
		if configure != nil {
			configure(&options)
		}
		return func(ctx context.Context, dst *repack.Plan) {
			checkSearchError(ctx, goal(ctx, c, must(repack.NewPlanner(c.Cluster, options)), dst))
		}
	}}
}

func consolidate(ctx context.Context, _ *mixedCluster, p *repack.Planner, dst *repack.Plan) error {
	return p.Consolidate(ctx, dst)
}

// newScaleUp returns a packer that may use only new nodes, and ten pods for every cluster node.
func newScaleUp(c *mixedCluster) (packer *repack.Packer, demands []repack.Demand) {
	for _, shape := range c.shapes[:50] {
		demands = append(demands, repack.Demand{Shape: shape, Count: len(c.nodes) / 5})
	}
	return must(repack.NewPacker(c.Cluster, repack.PackOptions{Types: newNodeTypes(), Filter: fit.Filter{Nodes: new(fit.NodeSet)}})), demands
}

var searches = []search{
	newGoal("Consolidate", nil, consolidate),
	newGoal("Consolidate:MaxMoves", func(o *repack.PlanOptions) { o.MaxMoves = 200 }, consolidate),
	newGoal("Consolidate:SurviveFailure", func(o *repack.PlanOptions) { o.SurviveFailure = true }, consolidate),
	newGoal("Consolidate:EvictOnly", func(o *repack.PlanOptions) { o.EvictOnly, o.Scorer = true, score.DefaultProfile() }, consolidate),
	newGoal("Tracker", nil, func(ctx context.Context, _ *mixedCluster, p *repack.Planner, dst *repack.Plan) error {
		rules := repack.Hysteresis{Thresholds: map[string]int{"cpu": 50, "memory": 50}, MinGain: 5}
		return must(repack.NewTracker(p, repack.TrackerOptions{Default: rules})).Consolidate(ctx, dst, time.Unix(0, 0))
	}),
	newGoal("Drain", nil, func(ctx context.Context, c *mixedCluster, p *repack.Planner, dst *repack.Plan) error {
		return p.Drain(ctx, dst, c.nodes[:len(c.nodes)/10]...)
	}),
	newGoal("CanLose", nil, func(ctx context.Context, c *mixedCluster, p *repack.Planner, _ *repack.Plan) error {
		_, err := p.CanLose(ctx, c.nodes[:len(c.nodes)/10]...)
		return err
	}),
	newGoal("MakeRoom", nil, func(ctx context.Context, c *mixedCluster, p *repack.Planner, dst *repack.Plan) error {
		return p.MakeRoom(ctx, dst, repack.Pending{Shape: c.largePod})
	}),
	newGoal("MakeRoom:Gang", nil, func(ctx context.Context, c *mixedCluster, p *repack.Planner, dst *repack.Plan) error {
		return p.MakeRoom(ctx, dst, repack.Pending{Gang: c.gang, Preempt: true, Priority: 10})
	}),
	newGoal("Defragment", func(o *repack.PlanOptions) { o.MaxMoves = 200 }, func(ctx context.Context, c *mixedCluster, p *repack.Planner, dst *repack.Plan) error {
		return p.Defragment(ctx, dst, c.mix)
	}),
	newGoal("Rebalance", nil, func(ctx context.Context, _ *mixedCluster, p *repack.Planner, dst *repack.Plan) error {
		return p.Rebalance(ctx, dst, map[string]int{"cpu": 75, "memory": 75})
	}),
	{"Consolidate:NUMA", func(c *mixedCluster) searchCall {
		aligned, _ := newNUMACluster(c)
		return func(ctx context.Context, dst *repack.Plan) {
			checkSearchError(ctx, must(repack.NewPlanner(aligned, c.options)).Consolidate(ctx, dst))
		}
	}},
	{"Timeline.EarliestStart", func(c *mixedCluster) searchCall { return newEarliestStart(c, c.gang) }},
	{"Timeline.EarliestStart:Leader", func(c *mixedCluster) searchCall {
		gang := c.gang
		gang.Parts = append([]topology.Part{{Shape: c.largePod, Count: 1}}, gang.Parts...)
		return newEarliestStart(c, gang)
	}},
	{"Timeline.ReserveEarliest", func(c *mixedCluster) searchCall {
		timeline, _ := newReservedTimeline(c)
		return func(ctx context.Context, _ *repack.Plan) {
			checkSearchError(ctx, timeline.ReserveEarliest(ctx, new(repack.Reservation), "gang", c.gang, now, time.Hour))
		}
	}},
	{"Evacuate", func(c *mixedCluster) searchCall {
		damaged := c.copyCluster()
		for nodes := range slices.Chunk(c.pools["gpu"], 10) {
			node, _ := damaged.Node(nodes[0])
			node.GPUs.Unhealthy = gpu.SetOf(0)
			mustSucceed(damaged.UpdateNode(nodes[0], node))
		}
		return func(ctx context.Context, dst *repack.Plan) {
			checkSearchError(ctx, must(repack.NewPlanner(damaged, c.options)).Evacuate(ctx, dst))
		}
	}},
	{"Stepper.Next", func(c *mixedCluster) searchCall {
		plan := c.consolidateOnce()
		return func(ctx context.Context, _ *repack.Plan) {
			_, err := must(repack.NewStepper(plan, repack.StepOptions{})).Next(ctx, repack.View{Cluster: c.Cluster, Now: time.Unix(1, 0), Options: c.options})
			checkSearchError(ctx, err)
		}
	}},
	{"Pack", func(c *mixedCluster) searchCall {
		return func(ctx context.Context, _ *repack.Plan) {
			packer, demands := newScaleUp(c)
			checkSearchError(ctx, packer.Pack(ctx, new(repack.Packing), demands...))
		}
	}},
	{"AppendEstimates", func(c *mixedCluster) searchCall {
		return func(ctx context.Context, _ *repack.Plan) {
			packer, demands := newScaleUp(c)
			_, err := packer.AppendEstimates(ctx, nil, demands...)
			checkSearchError(ctx, err)
		}
	}},
}
