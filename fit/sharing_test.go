package fit_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
)

func TestShapesThatDifferOnlyInAmountsStayIndependent(t *testing.T) {
	c := fit.NewCluster()
	newRequest := func(cpu int64) fit.Request {
		own := []fit.Requirement{{Key: "app", Operator: fit.In, Values: []string{"web"}}}
		return fit.Request{
			Resources: fit.Resources{"cpu": cpu}, Labels: map[string]string{"app": "web"}, NodeSelector: map[string]string{"host": "a"},
			AntiAffinity: []fit.Term{{Selector: own, TopologyKey: "host"}},
		}
	}
	first, err := c.Compile(newRequest(1))
	require.NoError(t, err)
	second, err := c.Compile(newRequest(2))
	require.NoError(t, err)
	modified, _ := c.Request(first)
	modified.Labels["app"], modified.AntiAffinity[0].Selector[0].Values[0] = "other", "other"
	require.NoError(t, c.Forget(first))

	actual, _ := c.Request(second)
	assert.Equal(t, newRequest(2), actual)
	node, err := c.AddNode(fit.Node{Name: "a", Labels: map[string]string{"host": "a"}, Capacity: fit.Resources{"cpu": 4}})
	require.NoError(t, err)
	assert.Equal(t, 1, c.Copies(second, node))
}
