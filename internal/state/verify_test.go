package state

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/interpod"
)

// newOccupiedCluster returns a cluster of one node, with one placement that has anti-affinity.
func newOccupiedCluster(t *testing.T) *Cluster {
	c := new(Cluster)
	spec := NodeSpec{Name: "a", Capacity: map[string]int64{"cpu": 4}, Labels: map[string]string{"zone": "a"}, GPUs: gpu.Devices{Count: 2}, GPUResource: "gpu"}
	require.NoError(t, c.ValidateNodeSpec(&spec))
	s, _, err := c.Compile(&ShapeSpec{Resources: map[string]int64{"cpu": 1}, GPU: &gpu.Request{Count: 1}, GPUResource: "gpu",
		RuleSpec: &RuleSpec{Relations: interpod.Spec{AntiAffinity: []interpod.Term{{Key: "zone"}}}}})
	require.NoError(t, err)
	_, err = c.AddPlacement("id", s, c.AddNode(&spec), gpu.Grant{})
	require.NoError(t, err)
	require.NoError(t, c.Verify())
	return c
}

func TestVerifyDetectsCorruption(t *testing.T) {
	for text, corrupt := range map[string]func(*Cluster){
		"the sums differ":      func(c *Cluster) { c.Column(c.ResourceIndex("cpu")).Used[0]++ },
		"approximations":       func(c *Cluster) { c.Column(c.ResourceIndex("cpu")).Load32[0]++ },
		"reference count":      func(c *Cluster) { c.resources.names.Retain(c.ResourceIndex("cpu")) },
		"compilations":         func(c *Cluster) { c.shapeKeys.Release(0) },
		"hasFreeSlot is false": func(c *Cluster) { c.hasFreeSlot.Remove(0) },
		"the grants give":      func(c *Cluster) { c.GPUs(0).Release(c.GrantOf(0)) },
		"counts of term":       func(c *Cluster) { c.interPod.CountPlacement(&c.matchIndex, 0, 0, -1) },
		`key "zone" lacks`:     func(c *Cluster) { c.matchIndex.Key(0).Has.Remove(0) },
	} {
		c := newOccupiedCluster(t)
		corrupt(c)
		assert.ErrorContains(t, c.Verify(), text)
	}
}

func TestInvariantsAreCheckedOnlyWithBuildTag(t *testing.T) {
	c, expect := newOccupiedCluster(t), assert.NotPanics
	if Invariants {
		expect = assert.Panics
	}
	c.Column(c.ResourceIndex("cpu")).Used[0]++
	expect(t, func() { c.RemovePlacement(0) })
}

func TestHandlesStayDistinctWhenSerialsRunOut(t *testing.T) {
	c := newOccupiedCluster(t)
	first := c.Checkpoint()
	require.True(t, c.Commit(first))
	c.issuer.serial = 1<<32 - 1
	for range first.serial + 1 {
		h := c.Checkpoint()
		require.False(t, h == first)
		require.True(t, c.Commit(h))
	}
	assert.Equal(t, 0, c.NodeIndex(c.NodeHandle(0)), "older handles stay good")
}

func TestLogCoversExactlyItsRing(t *testing.T) {
	var log ChangeLog
	for node := range logSize {
		log.Add(node)
	}
	assert.True(t, log.Covers(0))
	log.Add(-1)
	assert.False(t, log.Covers(0))
	assert.True(t, log.Covers(1) && log.At(1) == 1)

	before := log.Position()
	log.Invalidate()
	assert.False(t, log.Covers(before))
	assert.True(t, log.Covers(log.Position()))
}
