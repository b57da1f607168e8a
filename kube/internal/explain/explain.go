// Package explain filters and scores every node for one pending pod, and reports the
// result with kube-scheduler's messages and per-plugin scores.
package explain

import (
	"fmt"

	"github.com/snug/snug/kube/internal/cache"
	"github.com/snug/snug/kube/internal/schedulerconfig"
	"github.com/snug/snug/kube/internal/volumes"
	"github.com/snug/snug/score"
)

// An Explainer explains the pods of a cache.
type Explainer struct {
	cache   *cache.Cache
	placers map[*schedulerconfig.Profile][]pluginPlacer

	// The reusable buffers of scoreNodes.
	scores         []score.Ranked
	vectors        []scoreVector
	nodes, ranking []NodeScores
}

// New returns an explainer that reads c.
func New(c *cache.Cache) *Explainer {
	return &Explainer{cache: c, placers: map[*schedulerconfig.Profile][]pluginPlacer{}}
}

// A Result has the fields of kube.Explanation.
type Result struct {
	Ranking    []NodeScores // valid until the next call of Explain
	Rejections map[string][]string
	Message    string
}

// Explain evaluates the pod with the given key, which must be pending.
func (e *Explainer) Explain(key string) (Result, error) {
	pod := e.cache.Pods[key]
	switch {
	case pod == nil:
		return Result{}, fmt.Errorf("pod %q is unknown or has finished", key)
	case pod.NodeName != "":
		return Result{}, fmt.Errorf("pod %q is on node %q already", key, pod.NodeName)
	}
	cluster, attributes := e.cache.Cluster, pod.Group.Attributes()
	profile := e.cache.ProfileFor(attributes.SchedulerName)
	request, _ := cluster.Request(pod.Group.Shape)
	e.cache.Volumes.UseExactAttachLimits(&request, attributes.Volumes, profile, e.yieldVolumesByNode)
	shape, err := cluster.Compile(request)
	if err != nil {
		return Result{}, fmt.Errorf("pod %q: %w", key, err)
	}
	defer func() { _ = cluster.Forget(shape) }() // it fails only for a shape that was not compiled

	nominatedRejections, err := e.findNominatedRejections(pod, shape)
	if err != nil {
		return Result{}, fmt.Errorf("pod %q: %w", key, err)
	}
	var result Result
	if result.Rejections, result.Message = e.filterNodes(shape, &request, profile, nominatedRejections); result.Message != "" {
		return result, nil
	}
	// Scores ignore nominated pods, but are normalized over the feasible nodes only.
	scoredShape, err := e.excludeNodes(request, nominatedRejections)
	if err != nil {
		return Result{}, fmt.Errorf("pod %q: %w", key, err)
	}
	defer func() { _ = cluster.Forget(scoredShape) }()
	if result.Ranking, err = e.scoreNodes(scoredShape, profile, &attributes); err != nil {
		return Result{}, fmt.Errorf("scoring pod %q: %w", key, err)
	}
	return result, nil
}

// yieldVolumesByNode yields the name of each node with the volumes of its pods.
func (e *Explainer) yieldVolumesByNode(yield func(string, []volumes.Attributes) bool) {
	var podVolumes []volumes.Attributes
	for name, node := range e.cache.Nodes {
		podVolumes = podVolumes[:0]
		for pod := range e.cache.PodsOn(node) {
			podVolumes = append(podVolumes, pod.Group.Attributes().Volumes)
		}
		if !yield(name, podVolumes) {
			return
		}
	}
}
