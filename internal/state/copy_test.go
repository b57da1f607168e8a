package state

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/interpod"
	"github.com/snug/snug/internal/rule"
)

func TestCopyForSimulationMatchesNewShapesWithOldOnes(t *testing.T) {
	compile := func(c *Cluster, namespace, avoidedNamespace string) *Shape {
		term := interpod.Term{Namespaces: []string{avoidedNamespace}, Key: "zone"}
		s, _, err := c.Compile(&ShapeSpec{RuleSpec: &RuleSpec{Relations: interpod.Spec{Namespace: namespace, AntiAffinity: []interpod.Term{term}}}})
		require.NoError(t, err)
		return s
	}
	var source, simulated, copyOfSimulated Cluster
	source.resources.ensurePods()
	node := source.AddNode(&NodeSpec{Name: "a", Labels: map[string]string{"zone": "a"}})
	_, err := source.AddPlacement("", compile(&source, "old", "avoided"), node, gpu.Grant{})
	require.NoError(t, err)
	simulated.CopyForSimulation(&source)
	copyOfSimulated.CopyFrom(&simulated)
	for _, c := range []*Cluster{&simulated, &copyOfSimulated} {
		assert.Equal(t, rule.AntiAffinity, c.Check(compile(c, "new", "old"), node, 0))
		assert.Equal(t, rule.ExistingAntiAffinity, c.Check(compile(c, "avoided", "other"), node, 0))
		assert.Zero(t, c.Check(compile(c, "new", "other"), node, 0))
		assert.NoError(t, c.Verify())
	}
}
