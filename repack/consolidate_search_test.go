package repack_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/repack"
)

// newHalfEmptyCluster returns a half-empty cluster of priced nodes in three zones, with ten items
// per node. It calls customize on each app's request and item.
func newHalfEmptyCluster(t *testing.T, nodes int, customize func(app int, r *fit.Request, it *repack.Item)) (*fit.Cluster, repack.PlanOptions) {
	rng, c := rand.New(rand.NewPCG(1, 2)), fit.NewCluster()
	var types []repack.NodeType
	for zone := range 3 {
		for _, k := range [][2]int64{{4, 16}, {8, 32}, {16, 32}, {16, 128}, {32, 128}} {
			types = append(types, repack.NodeType{Name: fmt.Sprint("t", len(types)), Price: float64(k[0]*8 + k[1]), Node: fit.Node{
				Capacity: fit.Resources{"cpu": k[0]*1000 - 100, "memory": k[1] * 1000, fit.Pods: 58},
				Labels:   map[string]string{"zone": fmt.Sprint(zone)}}})
		}
	}
	var ids []fit.NodeID
	var hosts []repack.Host
	for k := range nodes {
		typ := &types[rng.IntN(len(types))]
		id, err := typ.AddTo(c, fmt.Sprint("n", k))
		require.NoError(t, err)
		ids, hosts = append(ids, id), append(hosts, repack.Host{Price: typ.Price})
	}
	var items []repack.Item
	for app := 0; len(items) < 10*nodes; app++ {
		r, it := newAppRequest(fmt.Sprint(app), 125<<rng.IntN(5)), repack.Item{}
		r.Resources["memory"] = r.Resources["cpu"] << rng.IntN(4)
		customize(app, &r, &it)
		shape, err := c.Compile(r)
		require.NoError(t, err)
		for left, tries := 1+rng.IntN(10), 300; left > 0 && tries > 0; tries-- {
			if _, err := c.Place("", shape, fit.Pick{Node: ids[rng.IntN(nodes)]}); err == nil {
				items, left = append(items, it), left-1
			}
		}
	}
	return c, repack.PlanOptions{Types: types, Work: 10_000_000,
		Item: func(p fit.Placement) repack.Item { return items[p.Index()] },
		Host: func(n fit.NodeID) repack.Host { return hosts[n.Index()] }}
}

// The bound ignores these rules, so savings near it show that the search handles them well.
func TestConsolidateComesNearItsBoundUnderRules(t *testing.T) {
	ownSelector := func(r *fit.Request) []fit.Requirement { return selectApp(r.Labels["app"]) }
	for name, customize := range map[string]func(int, *fit.Request, *repack.Item){
		"none": func(int, *fit.Request, *repack.Item) {},
		"spread by zone": func(app int, r *fit.Request, _ *repack.Item) {
			if app%3 > 0 {
				r.Spread = []fit.Spread{{Selector: ownSelector(r), TopologyKey: "zone", MaxSkew: 1}}
			}
		},
		"one to a node": func(app int, r *fit.Request, _ *repack.Item) {
			if app%3 == 0 {
				r.AntiAffinity = []fit.Term{{Selector: ownSelector(r), TopologyKey: "kubernetes.io/hostname"}}
			}
		},
		"one zone": func(app int, r *fit.Request, _ *repack.Item) {
			if app%4 == 0 {
				r.Affinity = []fit.Term{{Selector: ownSelector(r), TopologyKey: "zone"}}
			}
		},
		"groups": func(app int, r *fit.Request, it *repack.Item) {
			if app%4 == 0 {
				it.Group = r.Labels["app"]
			}
		},
	} {
		for _, replace := range []bool{false, true} {
			t.Run(fmt.Sprint(name, "/replace=", replace), func(t *testing.T) {
				c, o := newHalfEmptyCluster(t, 60, customize)
				if !replace {
					o.Types = nil
				}
				planner, err := repack.NewPlanner(c, o)
				require.NoError(t, err)
				var plan repack.Plan
				require.NoError(t, planner.Consolidate(t.Context(), &plan))
				require.NoError(t, planner.Verify(&plan))
				t.Logf("saves %v of at most %v, in %d waves", plan.Savings, plan.Bound, plan.Waves())
				assert.Greater(t, plan.Savings, 0.8*plan.Bound)
				assert.Less(t, plan.Waves(), 20)
			})
		}
	}
}

func TestConsolidateSeesSeparateDevices(t *testing.T) {
	s := newCPUFixture(t)
	share, err := s.cluster.Compile(fit.Request{GPU: gpu.Request{Share: 600}})
	require.NoError(t, err)
	// Every node has 600 free in total, but only the last has it on one device.
	for k, shares := range slices.Concat([]int{1}, slices.Repeat([]int{2}, 39), []int{1}) {
		node, err := s.cluster.AddNode(fit.Node{Name: fmt.Sprint("n", k), GPUs: gpu.Devices{Count: 2}})
		require.NoError(t, err)
		for j := range shares {
			id := fmt.Sprint(k, "/", j)
			_, err := s.cluster.Place(id, share, fit.Pick{Node: node})
			require.NoError(t, err)
			s.items[id] = repack.Item{Pinned: k > 0}
		}
	}
	s.opts.Work = 1
	assert.Equal(t, "[0/0: n0 -> n40]", fmt.Sprint(s.consolidate().Moves))
}

func TestConsolidateKeepsTheResultOfACancelledSearch(t *testing.T) {
	c, o := newHalfEmptyCluster(t, 100, func(int, *fit.Request, *repack.Item) {})
	consolidate := func(ctx context.Context, work int64) *repack.Plan {
		o.Work = work
		planner, err := repack.NewPlanner(c, o)
		require.NoError(t, err)
		var plan repack.Plan
		require.NoError(t, planner.Consolidate(ctx, &plan))
		require.NoError(t, planner.Verify(&plan))
		return &plan
	}
	initial, short := consolidate(t.Context(), 1), consolidate(t.Context(), 10_000_000)
	require.Greater(t, short.Savings, initial.Savings)
	cancelled := consolidate(&countdownContext{t.Context(), 1000}, 1<<60)
	assert.GreaterOrEqual(t, cancelled.Savings, short.Savings)
}
