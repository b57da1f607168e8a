package controlplane

import (
	"testing"

	"github.com/stretchr/testify/assert"
	v1 "k8s.io/api/core/v1"
)

func TestADeploymentRuns(t *testing.T) {
	c := Start(t, Options{})
	c.AddNode(t, "a", ParseResources("cpu", "2"))
	c.HoldUnready(func(*v1.Pod) bool { return true })
	c.AddDeployment(t, "web", 1, ParseResources("cpu", "1"))
	WaitUntil(t, "the pod to run", func() bool {
		pods := c.ListPods(t)
		return len(pods) == 1 && pods[0].Status.Phase == v1.PodRunning
	})
	assert.False(t, IsPodReady(&c.ListPods(t)[0]))
	c.HoldUnready(nil)
	c.WaitForReadyPods(t, 1)

	c.Reset(t)
	assert.Empty(t, c.ListPods(t))
	assert.Empty(t, c.ListNodes(t))
}
