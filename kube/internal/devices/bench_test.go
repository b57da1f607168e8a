//go:build unix

package devices_test

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/kube"
	"github.com/snug/snug/kube/internal/kubetest"
	"github.com/snug/snug/score"
)

// cpuTime returns the nanoseconds of CPU that the process has used.
func cpuTime(b *testing.B) float64 {
	var usage syscall.Rusage
	require.NoError(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return float64(usage.Utime.Nano() + usage.Stime.Nano())
}

// BenchmarkDRA decides where a claim goes among 1,000 nodes of 8 GPUs, about half in
// use. Kubernetes' allocator tries each node, as the scheduler's filter does. snug
// also scores them by the default profile, chooses the devices and reserves them.
// The metric "times" is the ratio of their CPU times.
func BenchmarkDRA(b *testing.B) {
	nodes := 1000
	if testing.Short() {
		nodes = 20
	}
	together := func(c *resourcev1.ResourceClaim, attribute resourcev1.FullyQualifiedName) *resourcev1.ResourceClaim {
		c.Spec.Devices.Constraints = []resourcev1.DeviceConstraint{{MatchAttribute: &attribute}}
		return c
	}
	for _, kind := range []struct {
		name   string
		claims []*resourcev1.ResourceClaim
	}{
		{"whole", []*resourcev1.ResourceClaim{
			newResourceClaim("1", exactRequest("gpu", 1)),
			newResourceClaim("8", exactRequest("gpu", 8)),
			together(newResourceClaim("2-on-one-root", exactRequest("gpu", 2)), rootName),
		}},
		{"mig", []*resourcev1.ResourceClaim{
			newResourceClaim("1g", instancesOf("1g.5gb", 1)),
			newResourceClaim("3g", instancesOf("3g.20gb", 1)),
			together(newResourceClaim("3g-and-2g-on-one-card", instancesOf("3g.20gb", 1), instancesOf("2g.10gb", 1)), gpuDriver+"/parentUUID"),
		}},
	} {
		b.Run("gpus="+kind.name, func(b *testing.B) {
			a, o, all := busyDRACluster(b, nodes, kind.name == "mig")
			for _, claim := range kind.claims {
				b.Run("claim="+claim.Name, func(b *testing.B) { raceAllocator(b, a, o, all, claim) })
			}
		})
	}
}

func busyDRACluster(b *testing.B, size int, mig bool) (a *kube.Adapter, o *oracle, nodes []*v1.Node) {
	a, o = newAdapter(b, kube.Options{}), &oracle{classes: deviceClasses()}
	r := rand.New(rand.NewPCG(1, 2))
	setAll(b, a, o.classes...)
	for i := range size {
		name := fmt.Sprint("n", i)
		devices, counters := wholeGPUs(name, 8), []resourcev1.CounterSet(nil)
		if mig {
			devices, counters = dynamicMIG(name, 8, 98)
		}
		var taken []string
		for _, card := range r.Perm(8)[:r.IntN(9)] {
			if !mig {
				taken = append(taken, fmt.Sprint("gpu-", card))
			} else if taken = append(taken, migName(card, "3g.20gb", 4)); r.IntN(2) == 0 {
				taken = append(taken, migName(card, "4g.20gb", 0))
			}
		}
		pool, claim := slicesOf(name, gpuDriver, devices, counters), allocatedOn(newResourceClaim(name), name, taken...)
		nodes, o.slices, o.claims = append(nodes, largeNode(name, 0)), append(o.slices, pool...), append(o.claims, claim)
		setAll(b, a, pool...)
		setAll(b, a, nodes[i])
		setAll(b, a, claim)
	}
	return a, o, nodes
}

func raceAllocator(b *testing.B, a *kube.Adapter, o *oracle, nodes []*v1.Node, claim *resourcev1.ResourceClaim) {
	// Each decision takes the place of an earlier one, so no two see the same cluster.
	pods := make([]kube.Pod, max(1, len(nodes)/20))
	setAll(b, a, templateOf("template", claim))
	for i := range pods {
		pod := withClaim(replicaPod(fmt.Sprint("p", i), ""), "template", "not made yet")
		setAll(b, a, pod)
		pods[i] = lookupPod(b, a, pod.Name)
		require.Empty(b, pods[i].Unmodelled)
		defer func() { require.NoError(b, a.Delete(pod)) }()
	}

	allocator, fits := o.newAllocator(b), 0
	start := cpuTime(b)
	for _, node := range nodes {
		result, err := allocator.Allocate(b.Context(), node, []*resourcev1.ResourceClaim{claim})
		require.NoError(b, err)
		fits += len(result)
	}
	upstream := cpuTime(b) - start
	require.Len(b, listFeasibleNodes(b, a, "p0"), fits)

	// Without its cache, a placer decides as it would for a claim that it has never seen.
	for _, cache := range []struct {
		name  string
		bytes int
	}{{"on", 0}, {"off", -1}} {
		b.Run("cache="+cache.name, func(b *testing.B) {
			placer, err := score.NewPlacer(a.Cluster(), pods[0].Profile.Scorer(), score.Options{CacheBytes: cache.bytes})
			require.NoError(b, err)
			start := cpuTime(b)
			for i := 0; b.Loop(); i++ {
				pod := pods[i%len(pods)]
				a.Unreserve(pod)
				pick, _ := placer.Best(pod.Shape)
				if err := a.Reserve(pod, pick); err != nil {
					b.Fatal(err)
				}
			}
			ours := (cpuTime(b) - start) / float64(b.N)
			b.ReportMetric(ours, "cpu-ns/op")
			b.ReportMetric(upstream/1e6, "allocator-ms")
			b.ReportMetric(upstream/ours, "times")
		})
	}
}

// BenchmarkReplica follows replicas of a known template, as an API server sends them,
// from the pending pod's event through reserving to the bound pod's.
func BenchmarkReplica(b *testing.B) {
	for _, conversion := range []string{"once", "each"} {
		b.Run("convert="+conversion, func(b *testing.B) {
			a := newAdapter(b, kube.Options{})
			if conversion == "each" {
				a = newAdapter(b, kube.Options{EditPod: func(*v1.Pod, *fit.Request) error { return nil }})
			}
			setAll(b, a, kubetest.Decode[v1.Node](b, kubetest.NodeManifest))
			template, states, keys := kubetest.Decode[v1.Pod](b, kubetest.PodManifest), make([][3]*v1.Pod, 1000), make([]string, 1000)
			for i := range states {
				states[i] = kubetest.ReplicaStates(template, i, "n0")
				states[i][0].ResourceVersion, states[i][1].ResourceVersion = "", "" // so that a name can come again
				keys[i] = "shop/" + states[i][0].Name
			}
			b.ReportAllocs()
			start := cpuTime(b)
			for i := 0; b.Loop(); i++ {
				s := states[i%len(states)]
				deleted, added := a.Delete(s[1]), a.Set(s[0])
				pod, _ := a.Pod(keys[i%len(keys)])
				if err := cmp.Or(deleted, added, a.Reserve(pod, fit.Pick{Node: nodeID(a, "n0")}), a.Set(s[1])); err != nil {
					b.Fatal(err)
				}
			}
			b.ReportMetric((cpuTime(b)-start)/float64(b.N), "cpu-ns/op")
		})
	}
}
