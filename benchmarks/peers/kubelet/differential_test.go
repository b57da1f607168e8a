package kubelet

import (
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/kube"
)

var (
	admissionCount = flag.Int("admissions", 5000, "the number of admissions to compare")
	firstSeed      = flag.Uint64("seed", 1, "the seed of the first machine")
)

const podsPerMachine = 100

// A reportMode says what the adapter learns of a machine after its first NodeResourceTopology.
type reportMode int

const (
	noReports       reportMode = iota // nothing, so it must predict every allocation
	zoneReports                       // a NodeResourceTopology after each arrival and departure
	observedReports                   // also KAI's annotation, which replaces the report after some departures
)

// A comparison is one machine in both the kubelet and the adapter.
type comparison struct {
	*kubelet
	t       *testing.T
	seed    uint64
	mode    reportMode
	adapter *kube.Adapter
	node    fit.NodeID

	running     []*v1.Pod
	reportCount int
	counts      map[string]int // of the cases that were covered
}

// TestAdmissionMatchesKubelet compares the decision and the zones of each pod, while others arrive
// and leave. For the long run, pass -admissions 1000000.
func TestAdmissionMatchesKubelet(t *testing.T) {
	counts, directory := map[string]int{}, t.TempDir()
	for seed := *firstSeed; counts["compared"] < *admissionCount; seed++ {
		r := rand.New(rand.NewPCG(seed, 0))
		mode := chooseOne(r, noReports, noReports, noReports, chooseOne(r, noReports, zoneReports, observedReports, observedReports))
		c := &comparison{kubelet: newKubelet(t, generateMachine(r, mode == noReports || r.IntN(3) == 0), directory), t: t, seed: seed, mode: mode, counts: counts}
		c.addNode()
		for i := range podsPerMachine {
			c.compareAdmission(generatePod(r, c.machine, fmt.Sprint("pod-", i)))
			if len(c.running) > 0 && r.IntN(len(c.zones)+3) < len(c.running) {
				c.departPod(r.IntN(len(c.running)))
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		t.Logf("%8d %s", counts[name], name)
	}
	for _, name := range []string{"rejected", "departed", "admitted on several zones", "admitted with devices", "admitted with init containers",
		"admitted by restricted/pod", "admitted by restricted/container", "admitted by single-numa-node/pod", "admitted by single-numa-node/container"} {
		assert.Greater(t, counts[name], *admissionCount/200, name)
	}
}

// addNode adds the machine to a new adapter. Its totals of cpu and memory are too large to reject
// a pod, since the kubelet checks totals outside its managers.
func (c *comparison) addNode() {
	totals := amounts{v1.ResourcePods: 1000, v1.ResourceCPU: 1000, v1.ResourceMemory: 10000 * gibibyte, hugePages: 10000 * gibibyte}
	for _, z := range c.zones {
		totals[gpuResource] += z.capacity[gpuResource]
		totals[nicResource] += z.capacity[nicResource]
	}
	var err error
	c.adapter, err = kube.NewAdapter(kube.Options{})
	require.NoError(c.t, err)
	require.NoError(c.t, c.adapter.Set(&v1.Node{Name: "node", Status: v1.NodeStatus{Allocatable: totals.toResourceList()}}))
	c.node, _ = c.adapter.Cluster().LookupNode("node")
	c.publishTopology()
}

func (c *comparison) publishTopology() {
	var zones []any
	for i, available := range c.listAvailable() {
		var resources []any
		for name, capacity := range c.zones[i].capacity {
			resources = append(resources, map[string]any{"name": string(name), "capacity": capacity,
				"allocatable": c.zones[i].allocatable[name], "available": available[name]})
		}
		zones = append(zones, map[string]any{"name": fmt.Sprint("node-", i), "type": "Node", "resources": resources})
	}
	c.reportCount++
	require.NoError(c.t, c.adapter.Set(&unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "topology.node.k8s.io/v1alpha2", "kind": "NodeResourceTopology", "metadata": map[string]any{"name": "node"}, "zones": zones,
		"attributes": []any{
			map[string]any{"name": "topologyManagerPolicy", "value": c.policy},
			map[string]any{"name": "topologyManagerScope", "value": c.scope},
			map[string]any{"name": "nodeTopologyPodsFingerprint", "value": strconv.Itoa(c.reportCount)},
		},
	}}))
}

func listContainers(pod *v1.Pod) []v1.Container {
	return slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers)
}

// An admission is a decision on a pod.
type admission struct {
	isAdmitted bool
	zones      gpu.Set
}

func (c *comparison) predictAdmission(pod *v1.Pod) admission {
	require.NoError(c.t, c.adapter.Set(pod))
	pending, _ := c.adapter.Pod("default/" + pod.Name)
	if err := c.adapter.Reserve(pending, fit.Pick{Node: c.node}); err != nil {
		require.ErrorIs(c.t, err, fit.ErrNoFit)
		return admission{}
	}
	placement, _ := c.adapter.Cluster().LookupPlacement(pending.Key)
	info, _ := c.adapter.Cluster().Placement(placement)
	return admission{true, info.GPUs.NUMANodes()}
}

// hasUnknownMemoryGroup reports whether the adapter knows of pinned memory that spans several
// zones only from a report, which does not say which zones those are.
func (c *comparison) hasUnknownMemoryGroup() bool {
	return c.mode != noReports && slices.ContainsFunc(c.running, func(pod *v1.Pod) bool {
		_, hasWideMemory := c.listHeld(pod, listContainers(pod))
		return hasWideMemory
	})
}

func (c *comparison) compareAdmission(pod *v1.Pod) {
	isUncertain, predicted := c.hasUnknownMemoryGroup(), c.predictAdmission(pod)
	isAdmitted, ignoredScope := c.admitPod(pod)
	actual := admission{isAdmitted: isAdmitted}
	held, _ := c.listHeld(pod, listContainers(pod))
	for zone := range held {
		actual.zones |= gpu.SetOf(zone)
	}
	switch {
	case isUncertain:
		// The adapter avoids zones that may be in the group. That can change a first container's
		// zone, and thereby the decision on the next.
		c.counts["not compared: the report hides a memory group"]++
		if predicted.isAdmitted && !actual.isAdmitted && (c.scope == "pod" || len(listContainers(pod)) == 1) {
			c.failComparison(pod, "snug admits a pod beside a memory group, and the kubelet does not")
		}
	case predicted != actual:
		c.failComparison(pod, fmt.Sprintf("snug predicts %+v, and the kubelet decides %+v", predicted, actual))
	case ignoredScope:
		c.counts["not compared: the kubelet ignored the pod scope, and snug rejects"]++
	default:
		c.countCases(pod, actual, held)
	}
	if !actual.isAdmitted {
		require.NoError(c.t, c.adapter.Delete(pod))
		return
	}
	c.running = append(c.running, pod)
	if c.mode == noReports {
		c.compareFreeCPUs(pod)
	} else {
		c.startPod(pod)
	}
}

func (c *comparison) countCases(pod *v1.Pod, a admission, held map[int]amounts) {
	hasDevices := slices.ContainsFunc(slices.Collect(maps.Values(held)), func(a amounts) bool { return a[gpuResource]+a[nicResource] > 0 })
	for name, applies := range map[string]bool{
		"compared": true, fmt.Sprint("compared on ", len(c.zones), " zones"): true, "compared after reports": c.mode != noReports,
		"rejected": !a.isAdmitted, "admitted by " + c.policy + "/" + c.scope: a.isAdmitted, "admitted on several zones": a.zones.Len() > 1,
		"admitted with devices": hasDevices, "admitted with init containers": a.isAdmitted && len(pod.Spec.InitContainers) > 0,
	} {
		if applies {
			c.counts[name]++
		}
	}
}

func (c *comparison) compareFreeCPUs(pod *v1.Pod) {
	free := c.cpu.state.GetDefaultCPUSet()
	for i, z := range c.zones {
		expected := int64(free.Intersection(c.cpus.CPUDetails.CPUsInNUMANodes(i)).Size()) - z.capacity[v1.ResourceCPU] + z.allocatable[v1.ResourceCPU]
		if milli, _ := c.adapter.Cluster().NUMAFree(c.node, i, "cpu"); milli != 1000*expected {
			c.failComparison(pod, fmt.Sprintf("zone %d has %dm of cpu free in snug, and %d in the kubelet", i, milli, expected))
		}
	}
}

func (c *comparison) failComparison(pod *v1.Pod, message string) {
	var text strings.Builder
	for i, container := range listContainers(pod) {
		requests, _ := json.Marshal(container.Resources.Requests)
		fmt.Fprintf(&text, "init %t, sidecar %t, %d limits: %s\n", i < len(pod.Spec.InitContainers), container.RestartPolicy != nil, len(container.Resources.Limits), requests)
	}
	c.t.Fatalf("-seed %d, %s: %s\n%s/%s, report mode %d\nzones: %v\navailable now: %v\n%s",
		c.seed, pod.Name, message, c.policy, c.scope, c.mode, c.zones, c.listAvailable(), &text)
}

// startPod reports an admitted pod as running, and then the zones.
func (c *comparison) startPod(pod *v1.Pod) {
	started := pod.DeepCopy()
	started.Spec.NodeName, started.Status.Phase = "node", v1.PodRunning
	if c.mode == observedReports {
		held, _ := c.listHeld(pod, slices.Concat(pod.Spec.Containers,
			slices.DeleteFunc(slices.Clone(pod.Spec.InitContainers), func(c v1.Container) bool { return c.RestartPolicy == nil })))
		var zones []map[string]any
		for zone, amounts := range held {
			zones = append(zones, map[string]any{"zone": fmt.Sprint("node-", zone), "amount": amounts.toResourceList()})
		}
		text, err := json.Marshal(zones)
		require.NoError(c.t, err)
		started.Annotations = map[string]string{"kai.scheduler/numa-placement-observed": string(text)}
	}
	require.NoError(c.t, c.adapter.Set(started))
	c.publishTopology()
}

func (c *comparison) departPod(index int) {
	pod := c.running[index]
	held, _ := c.listHeld(pod, listContainers(pod))
	isObserved := c.mode == observedReports && len(held) == 1 && len(pod.Spec.InitContainers) == 0
	c.running = slices.Delete(c.running, index, index+1)
	c.removePod(pod)
	require.NoError(c.t, c.adapter.Delete(pod))
	c.counts["departed"]++
	if c.mode != noReports && !isObserved {
		c.publishTopology()
	}
}
