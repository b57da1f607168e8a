package fit_test

import (
	"math"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/testkit/model"
)

// newRejectionFixture returns a cluster that counts "cpu" as an amount and fit.GPU as devices,
// and a check that an error wraps kind and contains text, and that the cluster is unchanged.
func newRejectionFixture(t *testing.T) (fixture, func(err, kind error, text string)) {
	b := newFixture(t)
	b.addNode(fit.Node{Name: "first", Capacity: cpu(math.MaxInt64 / 2), GPUs: gpu.Devices{Count: 1}})
	before, resources := model.FromCluster(b.Cluster), b.ResourceNames()
	return b, func(err, kind error, text string) {
		t.Helper()
		assert.ErrorIs(t, err, kind, text)
		assert.ErrorContains(t, err, text)
		assert.NoError(t, before.Diff(b.Cluster), text)
		assert.Equal(t, resources, b.ResourceNames(), text)
	}
}

func TestInvalidNodesAreRejected(t *testing.T) {
	b, assertRejected := newRejectionFixture(t)
	one := gpu.Devices{Count: 1}
	links, err := gpu.Box("dgx-a100")
	require.NoError(t, err)
	for text, n := range map[string]fit.Node{
		`"cpu" is negative (-1)`:   {Capacity: fit.Resources{"cpu": -1, "memory": -2, "disk": 1}},
		`a resource has no name`:   {Capacity: fit.Resources{"": 1}},
		`the value "v" has no key`: {Labels: map[string]string{"": "v"}},
		`Taints[0]`:                {Taints: []fit.Taint{{Key: "k"}}},
		`"Never"`:                  {Taints: []fit.Taint{{Key: "k", Effect: "Never"}}},
		`-1 devices`:               {GPUs: gpu.Devices{Count: -1}},
		`65 devices`:               {GPUs: gpu.Devices{Count: gpu.MaxDevices + 1, Links: links}},
		`Links joins 8`:            {GPUs: gpu.Devices{Count: 4, Links: links}},
		`"nvidia.com/gpu": the name is in use as a GPUResource`: {Capacity: fit.Resources{"disk": 1, fit.GPU: 1}},
		`"cpu": the name is in use as a scalar`:                 {GPUs: one, GPUResource: "cpu"},
		`"tpu": the node's GPUResource`:                         {GPUs: one, GPUResource: "tpu", Capacity: fit.Resources{"tpu": 1}},
		`Capacity entry or an Overcommit`:                       {GPUs: one, Limits: map[string]fit.Limit{fit.GPU: {Overcommit: 200}}},
		`NUMA.Policy: got "best-effort"`:                        {NUMA: fit.NUMATopology{Policy: "best-effort"}},
		`NUMA.Nodes: got 0`:                                     {NUMA: fit.NUMATopology{Policy: fit.NUMARestricted}},
		`NUMA.Nodes: got 9`:                                     {NUMA: fit.NUMATopology{Nodes: make([]fit.NUMANode, 9)}},
		`NUMA.Nodes[0].Capacity: "cpu" is not in`:               {NUMA: fit.NUMATopology{Nodes: []fit.NUMANode{{Capacity: cpu(1)}}}},
		`NUMA.Nodes[0].Used: "cpu" is negative`:                 {Capacity: cpu(1), NUMA: fit.NUMATopology{Nodes: []fit.NUMANode{{Capacity: cpu(1), Used: cpu(-1)}}}},
		`NUMA.Nodes[1].GPUs: devices {0}`:                       {GPUs: one, NUMA: fit.NUMATopology{Nodes: []fit.NUMANode{{GPUs: 1}, {GPUs: 1}}}},
		`Ceiling of "cpu": got 101%`:                            {Limits: map[string]fit.Limit{"cpu": {Ceiling: 101}}},
	} {
		n.Name = "bad"
		_, err := b.AddNode(n)
		assertRejected(err, fit.ErrInvalid, text)
		assert.ErrorContains(t, err, `node "bad"`)
	}
	_, err = b.AddNode(fit.Node{})
	assertRejected(err, fit.ErrInvalid, "Name: expected")
	_, err = b.AddNodes([]fit.Node{{Name: "a", Capacity: fit.Resources{"disk": 1}}, {Name: "first"}})
	assertRejected(err, fit.ErrExists, `nodes[1]: node "first"`)
	_, err = b.AddNode(fit.Node{Name: "a", Capacity: cpu(math.MaxInt64), Limits: map[string]fit.Limit{"cpu": {Overcommit: 101}}})
	assertRejected(err, fit.ErrOverflow, `9223372036854775807 of "cpu"`)
}

func TestInvalidRequestsAreRejected(t *testing.T) {
	b, assertRejected := newRejectionFixture(t)
	affinity := func(op fit.Operator, values ...string) fit.Request {
		return fit.Request{NodeAffinity: []fit.NodeTerm{{}, {Labels: []fit.Requirement{{Key: "k", Operator: op, Values: values}}}}}
	}
	spread := func(s fit.Spread) fit.Request { return fit.Request{Spread: []fit.Spread{s}} }
	zone := fit.Term{TopologyKey: "zone"}
	for text, r := range map[string]fit.Request{
		`Resources: "cpu" is negative`:                          {Resources: cpu(-1)},
		`ScoreAs: "cpu" is negative`:                            {ScoreAs: cpu(-1)},
		`"nvidia.com/gpu": the name is in use as a GPUResource`: {Resources: fit.Resources{"disk": 1, fit.GPU: 1}},
		`"cpu": the name is in use as a scalar`:                 {GPU: gpu.Request{Count: 1}, GPUResource: "cpu"},
		`"tpu": the request's GPUResource`:                      {GPU: gpu.Request{Count: 1}, GPUResource: "tpu", Resources: fit.Resources{"tpu": 1}},
		`Share 1000`:                                            {GPU: gpu.Request{Share: gpu.Whole}},
		`a model has no name`:                                   {GPU: gpu.Request{Count: 1, Models: []string{""}}},
		`NodeSelector: the value "v" has no key`:                {NodeSelector: map[string]string{"": "v"}},
		`Labels: the value "v" has no key`:                      {Labels: map[string]string{"": "v"}},
		`NodeAffinity[1]: unknown operator "in"`:                affinity("in", "a"),
		`"k" In takes at least one value`:                       affinity(fit.In),
		`"k" Exists takes no values`:                            affinity(fit.Exists, "a"),
		`"k" Gt takes one integer, not ["1.5"]`:                 affinity(fit.Gt, "1.5"),
		`"k" Lt takes one integer, not ["1" "2"]`:               affinity(fit.Lt, "1", "2"),
		`Affinity[0]: a requirement has no key`:                 {Affinity: []fit.Term{{TopologyKey: "zone", Selector: []fit.Requirement{{Operator: fit.Exists}}}}},
		`AntiAffinity[1]: TopologyKey is empty`:                 {AntiAffinity: []fit.Term{zone, {}}},
		`PreferredNodes[0]: got Weight 0`:                       {PreferredNodes: []fit.NodePreference{{}}},
		`Preferred[0]: got Weight -101`:                         {Preferred: []fit.Preference{{Weight: -101, Term: zone}}},
		`Tolerations[0]: unknown effect "Never"`:                {Tolerations: []fit.Toleration{{Effect: "Never"}}},
		`Ports[0]: got Number 0`:                                {Ports: []fit.Port{{}}},
		`Ports[0]: got Number 65536`:                            {Ports: []fit.Port{{Number: 65536}}},
		`Spread[0]: TopologyKey is empty`:                       spread(fit.Spread{MaxSkew: 1}),
		`NUMA.NodeCount: got 9`:                                 {NUMA: fit.NUMARequest{NodeCount: 9}},
		`NUMA.Resources: expected`:                              {NUMA: fit.NUMARequest{NodeCount: 1}},
		`Containers[1].Resources: the containers exceed`:        {Resources: cpu(3), NUMA: fit.NUMARequest{Resources: []string{"cpu"}, Containers: []fit.NUMAContainer{{Resources: cpu(2)}, {Resources: cpu(2), Init: true}}}},
		`got 1 GPUs in all, expected`:                           {GPU: gpu.Request{Count: 2}, NUMA: fit.NUMARequest{Resources: []string{fit.GPU}, Containers: []fit.NUMAContainer{{GPUs: 1}}}},
		`MaxSkew 0`:                                             spread(fit.Spread{TopologyKey: "zone"}),
		`MinDomains -1`:                                         spread(fit.Spread{TopologyKey: "zone", MaxSkew: 1, MinDomains: -1}),
		`KeyOptional is only for a soft`:                        spread(fit.Spread{TopologyKey: "zone", MaxSkew: 1, KeyOptional: true}),
		`Waive: 0x10000`:                                        {Waive: fit.RuleNUMA << 1},
	} {
		_, err := b.Compile(r)
		assertRejected(err, fit.ErrInvalid, text)
	}
}

func TestInvalidLimitsAndUsageAreRejected(t *testing.T) {
	b, assertRejected := newRejectionFixture(t)
	n, _ := b.LookupNode("first")
	assertRejected(b.SetLimit("", fit.Limit{Ceiling: 1}), fit.ErrInvalid, "no name")
	assertRejected(b.SetLimit("disk", fit.Limit{Ceiling: -1}), fit.ErrInvalid, `Ceiling of "disk": got -1%`)
	assertRejected(b.SetLimit("disk", fit.Limit{Overcommit: 1_000_001}), fit.ErrInvalid, "1000001%")
	assertRejected(b.SetLimit(fit.GPU, fit.Limit{Overcommit: 200}), fit.ErrInvalid, "cannot be overcommitted")
	assertRejected(b.SetLimit("cpu", fit.Limit{Overcommit: 201}), fit.ErrOverflow, `on node "first"`)
	assertRejected(b.SetUsage(n, fit.Resources{"cpu": 1, "disk": 1}), fit.ErrInvalid, `node "first" has no resource "disk"`)
	assertRejected(b.SetUsage(n, cpu(-1)), fit.ErrInvalid, `usage of "cpu" on node "first": got -1`)
	assertRejected(b.UpdateNode(n, fit.Node{Name: "second"}), fit.ErrInvalid, "cannot be renamed")
}

func TestResourceNamesHaveALimit(t *testing.T) {
	b, all := newFixture(t), fit.Resources{fit.Pods: 1}
	for i := len(all); i < 1024; i++ {
		all["r"+strconv.Itoa(i)] = 1
	}
	n, s := b.addNode(fit.Node{Capacity: all}), b.compile(fit.Request{Resources: all})
	assert.Equal(t, 1, b.Copies(s, n))

	_, nodeErr := b.AddNode(fit.Node{Name: "more", Capacity: cpu(1)})
	_, shapeErr := b.Compile(fit.Request{Resources: cpu(1)})
	for _, err := range []error{nodeErr, shapeErr, b.SetLimit("cpu", fit.Limit{Ceiling: 1})} {
		assert.ErrorIs(t, err, fit.ErrInvalid)
		assert.ErrorContains(t, err, `"cpu": a cluster has at most 1024`)
	}
	require.NoError(t, b.RemoveNode(n))
	require.NoError(t, b.Forget(s))
	b.addNode(fit.Node{Capacity: cpu(1)})
}

func TestOneDeviceHoldsAtMost32(t *testing.T) {
	b := newFixture(t)
	at, s := fit.Pick{Node: b.addNode(fit.Node{GPUs: gpu.Devices{Count: 1}}), GPUs: gpu.Grant{Devices: gpu.SetOf(0)}}, b.compile(fit.Request{GPU: gpu.Request{Count: 1}})
	for i := range 33 {
		_, err := b.Record("", s, at)
		require.ErrorIs(t, err, errorUnless(i < 32, fit.ErrInvalid))
	}
	assert.EqualValues(t, 32*gpu.Whole, b.Balance(at.Node, fit.GPU).Requested)
}

func TestLargestSkewAllowsAll(t *testing.T) {
	b := newFixture(t)
	r := fit.Request{Labels: map[string]string{"app": ""}, Spread: []fit.Spread{
		{Selector: []fit.Requirement{{Key: "app", Operator: fit.Exists}}, TopologyKey: "zone", MaxSkew: math.MaxInt32}}}
	for _, zone := range []string{"a", "b"} {
		n := b.addNode(fit.Node{Labels: map[string]string{"zone": zone}})
		b.recordRequest(n, r)
		b.recordRequest(n, r)
	}
	assert.Len(t, b.feasibleNames(r), 2)
}
