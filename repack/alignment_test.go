package repack_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/fragment"
	"github.com/snug/snug/internal/testkit/gen"
	"github.com/snug/snug/repack"
)

func consolidateCluster(t *testing.T, c *fit.Cluster) *repack.Plan {
	planner, err := repack.NewPlanner(c, repack.PlanOptions{})
	require.NoError(t, err)
	var plan repack.Plan
	require.NoError(t, planner.Consolidate(t.Context(), &plan))
	require.NoError(t, planner.Verify(&plan))
	return &plan
}

func TestConsolidationFollowsMeasuredUsage(t *testing.T) {
	c := fit.NewCluster()
	require.NoError(t, c.SetLimit("cpu", fit.Limit{Overcommit: 400, Ceiling: 80}))
	vm, err := c.Compile(fit.Request{Resources: fit.Resources{"cpu": 20}})
	require.NoError(t, err)
	for i, used := range []int64{20, 20, 4, 4} {
		n, err := c.AddNode(fit.Node{Name: fmt.Sprint("host", i), Capacity: fit.Resources{"cpu": 32}})
		require.NoError(t, err)
		_, err = c.Place(fmt.Sprint("vm", i), vm, fit.Pick{Node: n})
		require.NoError(t, err)
		require.NoError(t, c.SetUsage(n, fit.Resources{"cpu": used}))
	}
	plan := consolidateCluster(t, c)
	assert.Len(t, plan.Freed, 2)
	for _, m := range plan.Moves {
		to, _ := c.LookupNode(m.To)
		_, err := c.Record(m.ID, vm, fit.Pick{Node: to})
		require.NoError(t, err)
		assert.LessOrEqual(t, c.Balance(to, "cpu").Measured, int64(25), m)
	}
}

func TestAlignedMovesToOneKubeletGetSeparateWaves(t *testing.T) {
	for policy, waveCount := range map[fit.NUMAPolicy]int{fit.NUMASingleNode: 3, fit.NUMABestFit: 1} {
		c, socket := fit.NewCluster(), fit.NUMANode{Capacity: fit.Resources{"cpu": 10}}
		pod, err := c.Compile(fit.Request{Resources: fit.Resources{"cpu": 4}, NUMA: fit.NUMARequest{Resources: []string{"cpu"}}})
		require.NoError(t, err)
		for i := range 4 {
			n, err := c.AddNode(fit.Node{Name: fmt.Sprint("node", i), Capacity: fit.Resources{"cpu": 20},
				NUMA: fit.NUMATopology{Policy: policy, Nodes: []fit.NUMANode{socket, socket}}})
			require.NoError(t, err)
			_, err = c.Place(fmt.Sprint("pod", i), pod, fit.Pick{Node: n})
			require.NoError(t, err)
		}
		plan := consolidateCluster(t, c)
		assert.Len(t, plan.Freed, 3, policy)
		assert.Equal(t, waveCount, plan.Waves(), policy)
		for _, m := range plan.Moves {
			assert.Equal(t, 1, m.GPUs.NUMANodes().Len(), m)
		}
	}
}

func TestMovesRepairFragmentedNUMANodes(t *testing.T) {
	// Each host has 9 CPUs free, but no socket has the 8 that the large request needs.
	c, socket := fit.NewCluster(), fit.NUMANode{Capacity: fit.Resources{"cpu": 10}}
	compile := func(cpus int64) fit.Shape {
		shape, err := c.Compile(fit.Request{Resources: fit.Resources{"cpu": cpus}, NUMA: fit.NUMARequest{Resources: []string{"cpu"}, NodeCount: 1}})
		require.NoError(t, err)
		return shape
	}
	for host := range 2 {
		n, err := c.AddNode(fit.Node{Name: fmt.Sprint("host", host), Capacity: fit.Resources{"cpu": 20}, NUMA: fit.NUMATopology{Nodes: []fit.NUMANode{socket, socket}}})
		require.NoError(t, err)
		for _, cpus := range []int64{7, 4} {
			_, err := c.Place(fmt.Sprint(host, "/", cpus), compile(cpus), fit.Pick{Node: n})
			require.NoError(t, err)
		}
	}
	large, mix := compile(8), fragment.NewMix(c, fragment.MixOptions{})
	require.NoError(t, mix.Add(large, 1))
	planner, err := repack.NewPlanner(c, repack.PlanOptions{})
	require.NoError(t, err)

	var plan repack.Plan
	require.NoError(t, planner.MakeRoom(t.Context(), &plan, repack.Pending{Shape: large}))
	require.NoError(t, planner.Verify(&plan))
	assert.Len(t, plan.Moves, 1)

	require.NoError(t, planner.Defragment(t.Context(), &plan, mix))
	require.NoError(t, planner.Verify(&plan))
	assert.InDelta(t, 1, plan.Holes, 1e-9)
}

func TestStepperClosesNodesThatWouldRejectAnAlignedReplacement(t *testing.T) {
	c := fit.NewCluster()
	pod, err := c.Compile(fit.Request{Resources: fit.Resources{"cpu": 6}, NUMA: fit.NUMARequest{Resources: []string{"cpu"}}})
	require.NoError(t, err)
	for _, host := range []struct {
		name string
		cpus int64
	}{{"source", 8}, {"small-sockets", 4}, {"destination", 8}} {
		socket := fit.NUMANode{Capacity: fit.Resources{"cpu": host.cpus}}
		_, err := c.AddNode(fit.Node{Name: host.name, Capacity: fit.Resources{"cpu": 2 * host.cpus},
			NUMA: fit.NUMATopology{Policy: fit.NUMASingleNode, Nodes: []fit.NUMANode{socket, socket}}})
		require.NoError(t, err)
	}
	source, _ := c.LookupNode("source")
	_, err = c.Place("pod", pod, fit.Pick{Node: source})
	require.NoError(t, err)
	planner, err := repack.NewPlanner(c, repack.PlanOptions{})
	require.NoError(t, err)
	var plan repack.Plan
	require.NoError(t, planner.Drain(t.Context(), &plan, source))
	stepper, err := repack.NewStepper(&plan, repack.StepOptions{})
	require.NoError(t, err)

	var cordoned []string
	for range 5 {
		steps, err := stepper.Next(t.Context(), repack.View{Cluster: c, Now: time.Unix(0, 0)})
		require.NoError(t, err)
		for _, step := range steps {
			switch step.Action {
			case repack.ActionCordon:
				n, _ := c.LookupNode(step.Node)
				require.NoError(t, c.SetCordoned(n, true))
				cordoned = append(cordoned, step.Node)
			case repack.ActionEvict:
				assert.ElementsMatch(t, []string{"source", "small-sockets"}, cordoned)
				return
			}
		}
	}
	t.Fatal("the pod was never evicted")
}

func TestPreemptionCarriesNUMANodes(t *testing.T) {
	alignedCount := 0
	for seed := range uint64(30) {
		c, shapes := gen.New(seed, gen.NUMA|gen.GPUs).Cluster(3, 8, 20)
		preemptor, err := repack.NewPreemptor(c, repack.PreemptOptions{})
		require.NoError(t, err)
		for _, shape := range shapes {
			var result repack.Preemption
			if preemptor.Best(&result, shape, 1) != nil {
				continue
			}
			checkpoint := c.Checkpoint()
			for _, victim := range result.Victims {
				require.NoError(t, c.Release(victim))
			}
			pick := result.Members[0].Pick
			p, err := c.Place("", shape, pick)
			require.NoError(t, err, "seed %d", seed)
			info, _ := c.Placement(p)
			require.Equal(t, info.GPUs, pick.GPUs, "seed %d", seed)
			require.NoError(t, c.Rollback(checkpoint))
			alignedCount += min(len(result.Victims), pick.GPUs.NUMANodes().Len(), 1)
		}
	}
	assert.Greater(t, alignedCount, 10)
}
