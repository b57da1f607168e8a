package karpenter

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
)

// An autoscaler changes the map of nodes that it was created with.
type autoscaler interface {
	provisionPods(deployments []*deployment)
	consolidateNodes() (moveCount int)
}

// runRace runs action for each implementation on a copy of initial, and reports the resulting price.
func runRace(b *testing.B, catalog []*instanceType, initial map[string]*node, podCount int, action func(b *testing.B, a autoscaler)) {
	for _, impl := range []struct {
		name   string
		create func(testing.TB, []*instanceType, map[string]*node) autoscaler
	}{{"karpenter", newKarpenterCluster}, {"snug", newSnugCluster}} {
		b.Run("impl="+impl.name, func(b *testing.B) {
			var nodes map[string]*node
			for b.Loop() {
				b.StopTimer()
				nodes = map[string]*node{}
				for name, n := range initial {
					nodes[name] = &node{n.typ, n.zone, maps.Clone(n.pods)}
				}
				a := impl.create(b, catalog, nodes)
				b.StartTimer()
				action(b, a)
			}
			b.ReportMetric(checkNodes(b, nodes, podCount), "$/h")
			b.ReportMetric(float64(len(nodes)), "nodes")
		})
	}
}

// selectSizes returns sizes, or only the first under -short.
func selectSizes(sizes ...int) []int {
	if testing.Short() {
		return sizes[:1]
	}
	return sizes
}

// BenchmarkProvision launches nodes for pending pods in an empty cluster.
func BenchmarkProvision(b *testing.B) {
	catalog := readCatalog(b)
	for _, podCount := range selectSizes(100, 1000, 5000) {
		for _, rules := range []string{"none", "spread", "anti-affinity", "mixed"} {
			b.Run(fmt.Sprintf("pods=%d/rules=%s", podCount, rules), func(b *testing.B) {
				deployments := generateDeployments(rand.New(rand.NewPCG(1, 0)), rules, podCount)
				runRace(b, catalog, nil, podCount, func(_ *testing.B, a autoscaler) { a.provisionPods(deployments) })
			})
		}
	}
}

// BenchmarkConsolidate starts from nodes that Karpenter launched for three deployments at a time,
// after a third of the deployments were deleted. Karpenter runs until it finds nothing more, and
// snug computes one plan.
func BenchmarkConsolidate(b *testing.B) {
	catalog := readCatalog(b)
	for _, launchedPods := range selectSizes(150, 450, 1500) {
		for _, rules := range []string{"none", "mixed"} {
			b.Run(fmt.Sprintf("pods=%d/rules=%s", launchedPods, rules), func(b *testing.B) {
				deployments, nodes := generateDeployments(rand.New(rand.NewPCG(1, 0)), rules, launchedPods), map[string]*node{}
				launcher := newKarpenterCluster(b, catalog, nodes)
				for batch := range slices.Chunk(deployments, 3) {
					launcher.provisionPods(batch)
				}
				podCount := 0
				for _, n := range nodes {
					maps.DeleteFunc(n.pods, func(_ string, d *deployment) bool { return slices.Index(deployments, d)%3 == 0 })
					podCount += len(n.pods)
				}
				runRace(b, catalog, nodes, podCount, func(b *testing.B, a autoscaler) { b.ReportMetric(float64(a.consolidateNodes()), "moves") })
			})
		}
	}
}
