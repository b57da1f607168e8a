package repack_test

import (
	"context"
	jsonv1 "encoding/json"
	"encoding/json/v2"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/testkit/gen"
	"github.com/snug/snug/repack"
	"github.com/snug/snug/topology"
)

// roundTrip checks that value encodes and decodes alike in both versions of encoding/json, and
// returns the decoded value.
func roundTrip[T any](t testing.TB, value *T) *T {
	t.Helper()
	data, err := json.Marshal(value)
	require.NoError(t, err)
	dataV1, err := jsonv1.Marshal(value)
	require.NoError(t, err)
	decoded, decodedV1 := new(T), new(T)
	require.NoError(t, json.Unmarshal(data, decoded))
	require.NoError(t, jsonv1.Unmarshal(dataV1, decodedV1))
	for _, v := range []*T{decoded, decodedV1} {
		again, err := json.Marshal(v)
		require.NoError(t, err)
		require.JSONEq(t, string(data), string(again))
	}
	return decoded
}

func TestDecodedPlansVerifyAgainstARestoredCluster(t *testing.T) {
	forAllFixtures(t, 60, func(s *planFixture, g *gen.Gen, shapes []fit.Shape) bool {
		s.opts.Filter, s.opts.AllowType, s.opts.Candidates, s.opts.Unwanted, s.opts.Types, s.opts.Waiting = fit.Filter{}, nil, nil, nil, nil, nil // these hold handles
		for id := range s.items {
			s.editItem(id, func(it *repack.Item) { it.Shape = fit.Shape{} })
		}
		s.opts.EvictOnly = false // a scheduler's ties depend on node indexes
		gang := topology.Gang{Parts: []topology.Part{{Shape: gen.One(g, shapes...), Count: 1 + g.IntN(6)}}}
		forPending, _ := s.makeRoom(repack.Pending{Gang: gang, Preempt: true, Priority: 3})
		plans := []*repack.Plan{s.consolidate(), forPending}
		data, err := json.Marshal(s.cluster)
		require.NoError(s.t, err)
		s.cluster = new(fit.Cluster)
		require.NoError(s.t, json.Unmarshal(data, s.cluster))
		for _, plan := range plans {
			decoded := roundTrip(s.t, plan)
			require.Equal(s.t, fmt.Sprint(plan.Stays), fmt.Sprint(decoded.Stays))
			require.True(s.t, slices.EqualFunc(plan.Moves, decoded.Moves, func(a, b repack.Move) bool { a.Placement = fit.Placement{}; return a == b }))
			require.NoError(s.t, s.newPlanner().Verify(decoded))
		}
		return len(plans[0].Moves)+len(plans[1].Moves) > 0
	})
}

func TestDecodedMembersAreVerified(t *testing.T) {
	s := newGPUFixture(t).addNodes("A{4} B{4*}")
	plan, err := s.makeRoom(repack.Pending{Shape: s.compileShape(8)})
	require.NoError(t, err)
	decoded := roundTrip(t, plan)
	require.NoError(t, newGPUFixture(t).addNodes("B{4*} A{4}").newPlanner().Verify(decoded))
	require.ErrorContains(t, newGPUFixture(t).addNodes("B{4*} A{4,1}").newPlanner().Verify(decoded), `place rank 0 of part 0 on "A"`)
}

func TestPackingRoundTrip(t *testing.T) {
	packing := repack.Packing{
		Added: []repack.Addition{{Name: "t-1", Type: "t"}}, Cost: 2, Bound: 1.5, CutShort: true,
		Items:     []repack.Packed{{Node: "t-1", GPUs: gpu.Grant{Devices: 0b11}.WithSlices(0, 1).WithSlices(1, 6)}},
		Leftovers: []repack.Leftover{{Demand: 1, Count: 2, Nodes: fit.Explanation{Nodes: 1, Reasons: []fit.Reason{{Rule: fit.RuleResources, Detail: "cpu", Nodes: 1}}}}},
	}
	decoded := roundTrip(t, &packing)
	assert.Equal(t, packing.Items, decoded.Items)
	assert.Equal(t, fmt.Sprint(packing), fmt.Sprint(*decoded))
}

const secondReleasePlan = `{"Added":null,"Cordons":[{"Node":"A","Wave":1}],"Moves":[{"Wave":1,"ID":"A0","From":"A","To":"B",
	"GPUs":{"Devices":0,"Slices":0},"StopFirst":false}],"Freed":["A"],"Members":null,"SpendsHeadroom":false,"Savings":1,"Disruption":0,
	"Holes":0,"Bound":1,"CutShort":false,"Stays":[{"Node":"B","Cause":6,"ID":""},{"Node":"C","Cause":21,"ID":"C0"}]}`

func TestPlanOfTheSecondReleaseDecodes(t *testing.T) {
	var plan repack.Plan
	require.NoError(t, jsonv1.Unmarshal([]byte(secondReleasePlan), &plan))
	assert.Equal(t, []repack.Cause{repack.CauseReceives, repack.CauseAnchor}, []repack.Cause{plan.Stays[0].Cause, plan.Stays[1].Cause})
	require.NoError(t, newCPUFixture(t).addNodes("A{1} B{1}").newPlanner().Verify(&plan))
	require.NoError(t, jsonv1.Unmarshal([]byte(`{"Members":[{"Part":0,"Rank":1,"Pick":{"Node":{},"GPUs":{"Devices":3,"Slices":0}},"Shape":{},"Priority":2,"Node":"A"}]}`), &plan))
	assert.Equal(t, gpu.Set(3), plan.Members[0].Pick.GPUs.Devices)
}

func TestEveryCauseHasAJSONName(t *testing.T) {
	for cause := repack.Cause(1); cause.String() != fmt.Sprintf("Cause(%d)", uint8(cause)); cause++ {
		assert.Equal(t, cause, *roundTrip(t, &cause))
	}
}

func TestInvalidPlanJSONIsRejected(t *testing.T) {
	for data, expected := range map[string]string{
		`{"Stays":[{"Cause":"Tired"}]}`:                      "Tired",
		`{"Members":[{"Request":{"Resources":{"cpu":-1}}}]}`: "Member.Request",
		`{"Moves":[{"Wave":"first"}]}`:                       "Wave",
	} {
		plan := repack.Plan{Savings: 1}
		err := json.Unmarshal([]byte(data), &plan)
		require.ErrorIs(t, err, fit.ErrInvalid)
		assert.ErrorContains(t, err, expected)
		assert.Equal(t, repack.Plan{Savings: 1}, plan)
	}
}

func FuzzPlanJSON(f *testing.F) {
	f.Add([]byte(secondReleasePlan))
	f.Add([]byte(`{"Members":[{"Request":{"GPU":{"Count":2}},"Node":"A","Pick":{"GPUs":{"Devices":6}}}],"ReservedNodes":["A"],"InitialConcentrations":{"w":{"PerNode":-1}}}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		var plan repack.Plan
		if json.Unmarshal(data, &plan) == nil {
			_ = newGPUFixture(t).addNodes("A{1} B{1}").newPlanner().Verify(roundTrip(t, &plan)) // must not panic
		}
	})
}

func ExamplePlan_MarshalJSON() {
	var plan, decoded repack.Plan
	_ = plannerOf(newRunningCluster([]int64{2}, []int64{3, 4}), repack.PlanOptions{}).Consolidate(context.Background(), &plan)
	data, _ := json.Marshal(plan)

	// After a restart, the cluster is built anew.
	planner := plannerOf(newRunningCluster([]int64{2}, []int64{3, 4}), repack.PlanOptions{})
	fmt.Println(json.Unmarshal(data, &decoded), decoded.Moves, planner.Verify(&decoded))
	// Output: <nil> [a/2: a -> b] <nil>
}
