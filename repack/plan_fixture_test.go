package repack_test

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/testkit/model"
	"github.com/snug/snug/internal/testkit/plancheck"
	"github.com/snug/snug/repack"
)

// A planFixture is a cluster described as text, and the options to plan for it.
//
// "A{3,6*} B=16{}" is node A with items of size 3 and 6, whose IDs are A0 and A1, and an empty node
// of capacity 16. After a size, * pins the item, d makes it a daemon, s sets StopFirst, g puts it
// in the group "g" and b under the budget "b".
type planFixture struct {
	t       testing.TB
	cluster *fit.Cluster
	items   map[string]repack.Item
	hosts   map[string]repack.Host
	opts    repack.PlanOptions

	nodeSpec    func(name string, capacity int) fit.Node
	requestSpec func(size int) fit.Request
}

// newCPUFixture returns a fixture whose nodes have 10 CPUs. Those of newGPUFixture have 8 GPUs.
func newCPUFixture(t testing.TB) *planFixture {
	s := &planFixture{t: t, cluster: fit.NewCluster(), items: map[string]repack.Item{}, hosts: map[string]repack.Host{}}
	s.opts.Item = func(p fit.Placement) repack.Item {
		info, _ := s.cluster.Placement(p)
		return s.items[info.ID]
	}
	s.opts.Host = func(n fit.NodeID) repack.Host { return s.hosts[s.cluster.NodeName(n)] }
	s.nodeSpec = func(name string, capacity int) fit.Node {
		if capacity == 0 {
			capacity = 10
		}
		return fit.Node{Name: name, Capacity: fit.Resources{"cpu": int64(capacity)},
			Labels: map[string]string{"host": name, "rack": name[:1]}}
	}
	s.requestSpec = func(size int) fit.Request { return fit.Request{Resources: fit.Resources{"cpu": int64(size)}} }
	return s
}

func newGPUFixture(t testing.TB) *planFixture {
	s := newCPUFixture(t)
	s.nodeSpec = func(name string, _ int) fit.Node {
		return fit.Node{Name: name, GPUs: gpu.Devices{Count: 8}, Labels: map[string]string{"rack": name[:1]}}
	}
	s.requestSpec = func(size int) fit.Request { return fit.Request{GPU: gpu.Request{Count: size}} }
	return s
}

var nodePattern = regexp.MustCompile(`(\w+)(?:=(\d+))?\{(.*?)\}`)

func (s *planFixture) addNodes(text string) *planFixture {
	for _, m := range nodePattern.FindAllStringSubmatch(text, -1) {
		capacity, _ := strconv.Atoi(m[2])
		_, err := s.cluster.AddNode(s.nodeSpec(m[1], capacity))
		require.NoError(s.t, err)
		for k, item := range strings.FieldsFunc(m[3], func(r rune) bool { return r == ',' }) {
			size, err := strconv.Atoi(strings.TrimRight(item, "*dsgb"))
			require.NoError(s.t, err)
			id := fmt.Sprint(m[1], k)
			s.recordItem(id, m[1], s.requestSpec(size))
			it := repack.Item{Pinned: strings.Contains(item, "*"), Daemon: strings.Contains(item, "d"), StopFirst: strings.Contains(item, "s")}
			if strings.Contains(item, "g") {
				it.Group = "g"
			}
			if strings.Contains(item, "b") {
				it.Budgets = []string{"b"}
			}
			s.items[id] = it
		}
	}
	return s
}

func (s *planFixture) compileRequest(r fit.Request) fit.Shape {
	shape, err := s.cluster.Compile(r)
	require.NoError(s.t, err)
	return shape
}

func (s *planFixture) compileShape(size int) fit.Shape { return s.compileRequest(s.requestSpec(size)) }

func (s *planFixture) recordItem(id, node string, r fit.Request) {
	_, err := s.cluster.Record(id, s.compileRequest(r), fit.Pick{Node: s.nodeID(node)})
	require.NoError(s.t, err)
}

func (s *planFixture) nodeID(node string) fit.NodeID {
	id, ok := s.cluster.LookupNode(node)
	require.True(s.t, ok, node)
	return id
}

func (s *planFixture) nodeIDs(nodes string) (ids []fit.NodeID) {
	for _, name := range strings.Fields(nodes) {
		ids = append(ids, s.nodeID(name))
	}
	return ids
}

func (s *planFixture) nodeSet(nodes string) *fit.NodeSet {
	var set fit.NodeSet
	for _, id := range s.nodeIDs(nodes) {
		set.Add(id)
	}
	return &set
}

func (s *planFixture) editItem(id string, change func(*repack.Item)) {
	it := s.items[id]
	change(&it)
	s.items[id] = it
}

func (s *planFixture) newPlanner() *repack.Planner {
	p, err := repack.NewPlanner(s.cluster, s.opts)
	require.NoError(s.t, err)
	return p
}

// runGoal calls goal on a new planner, and checks that the cluster is unchanged and that both
// plancheck and Planner.Verify accept the plan.
func (s *planFixture) runGoal(goal func(*repack.Planner, *repack.Plan) error) (*repack.Plan, error) {
	s.t.Helper()
	before, p, plan := model.FromCluster(s.cluster), s.newPlanner(), new(repack.Plan)
	err := goal(p, plan)
	if err != nil {
		require.ErrorIs(s.t, err, fit.ErrNoFit)
	}
	require.NoError(s.t, before.Diff(s.cluster))
	_, checkErr := plancheck.Check(s.cluster, s.opts, plan)
	require.NoError(s.t, checkErr, "%+v", plan)
	require.NoError(s.t, p.Verify(plan), "%+v", plan)
	return plan, err
}

func (s *planFixture) consolidate() *repack.Plan {
	s.t.Helper()
	plan, err := s.runGoal(func(p *repack.Planner, dst *repack.Plan) error { return p.Consolidate(s.t.Context(), dst) })
	require.NoError(s.t, err)
	require.LessOrEqual(s.t, plan.Savings, plan.Bound)
	if len(plan.Freed)+len(plan.Moves)+len(plan.Added) > 0 {
		require.Greater(s.t, plan.Savings, plan.Disruption)
	}
	return plan
}

func (s *planFixture) drainNodes(nodes string) (*repack.Plan, error) {
	s.t.Helper()
	return s.runGoal(func(p *repack.Planner, dst *repack.Plan) error {
		return p.Drain(s.t.Context(), dst, s.nodeIDs(nodes)...)
	})
}

func (s *planFixture) makeRoom(w repack.Pending) (*repack.Plan, error) {
	s.t.Helper()
	return s.runGoal(func(p *repack.Planner, dst *repack.Plan) error { return p.MakeRoom(s.t.Context(), dst, w) })
}

// formatMoves formats the moves as "A0>B A1>C | B0>", with a bar between waves.
func formatMoves(plan *repack.Plan) string {
	var words []string
	for k, m := range plan.Moves {
		if k > 0 && m.Wave != plan.Moves[k-1].Wave {
			words = append(words, "|")
		}
		words = append(words, m.ID+">"+m.To)
	}
	return strings.Join(words, " ")
}

func formatStay(plan *repack.Plan, node string) string {
	for _, s := range plan.Stays {
		if s.Node == node {
			return s.String()
		}
	}
	return ""
}
