package devices_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/kube"
	"github.com/snug/snug/kube/internal/devices"
)

// kaiPod takes annotations as keys and values in turn.
func kaiPod(name, node, annotations string, groups ...string) *v1.Pod {
	p := replicaPod(name, node)
	p.Spec.SchedulerName, p.Labels, p.Annotations = "kai-scheduler", map[string]string{}, map[string]string{}
	for pair := range slices.Chunk(strings.Fields(annotations), 2) {
		p.Annotations[pair[0]] = pair[1]
	}
	for _, group := range groups {
		if len(groups) == 1 {
			p.Labels[devices.KAIGroupLabel] = group
		} else {
			p.Labels[devices.KAIGroupLabel+"/"+group] = group
		}
	}
	return p
}

func reservationPod(node, group string) *v1.Pod {
	p := replicaPod("reserves-"+group, node, fit.GPU, "1")
	p.OwnerReferences = nil
	p.Labels, p.Annotations = map[string]string{devices.KAIGroupLabel: group}, map[string]string{devices.KAICardAnnotation: "GPU-" + group}
	return p
}

func kaiNode(name string, gpus int64) *v1.Node {
	n := largeNode(name, gpus)
	n.Labels = map[string]string{devices.CardMemoryLabel: "10099"}
	return n
}

func TestKAISharesFitByGPUGroup(t *testing.T) {
	objects := []runtime.Object{
		kaiNode("a", 3), largeNode("cpu", 0), replicaPod("whole", "a", fit.GPU, "1"), reservationPod("a", "x"), reservationPod("a", "y"),
		kaiPod("half", "a", "gpu-fraction 0.5", "x"), kaiPod("sized", "a", "gpu-memory 2000", "y"),
		kaiPod("both", "a", "gpu-fraction 0.1 gpu-fraction-num-devices 2", "x", "y"),
	}
	r := rand.New(rand.NewPCG(1, 1))
	for range 30 {
		a := newAdapter(t, kube.Options{})
		r.Shuffle(len(objects), func(i, j int) { objects[i], objects[j] = objects[j], objects[i] })
		setAll(t, a, objects...)
		require.EqualValues(t, gpu.Whole+600+300, a.Cluster().Balance(nodeID(a, "a"), fit.GPU).Requested)
		require.Equal(t, []string{"GPU-x", "GPU-y"}, lookupPod(t, a, "both").Devices)
		require.ElementsMatch(t, []string{"", "GPU-x", "GPU-y"}, a.CardNames(nodeID(a, "a")))
		for p := range a.Pods() {
			require.Empty(t, whyPinned(t, a, p.Name), p.Key)
		}
		for annotations, expected := range map[string]string{
			"gpu-fraction 0.7": "[a]", "gpu-fraction 0.71": "[]", "gpu-memory 7000": "[a]", "gpu-memory 7001": "[]",
			"gpu-fraction 0.4 gpu-fraction-num-devices 2": "[a]", "gpu-fraction 0.41 gpu-fraction-num-devices 2": "[]",
		} {
			setAll(t, a, kaiPod("new", "", annotations))
			require.Equal(t, expected, fmt.Sprint(listFeasibleNodes(t, a, "new")), annotations)
		}
	}
}

func TestKAIReservationHoldsItsCardUntilItHasTenants(t *testing.T) {
	a := newAdapter(t, kube.Options{})
	setAll[runtime.Object](t, a, kaiNode("a", 1), reservationPod("a", "x"))
	require.EqualValues(t, gpu.Whole, a.Cluster().Balance(nodeID(a, "a"), fit.GPU).Requested)
	setAll(t, a, kaiPod("p", "a", "gpu-fraction 0.25", "x"))
	require.EqualValues(t, 250, a.Cluster().Balance(nodeID(a, "a"), fit.GPU).Requested)
	require.True(t, a.Mobility(kube.MobilityOptions{}).PlanOptions().Item(lookupPod(t, a, "reserves-x").Placement).Daemon)
}

func TestKAIPodWithIncompleteMetadataIsPinned(t *testing.T) {
	for why, pod := range map[string]*v1.Pod{
		"lacks a label":         kaiPod("p", "a", "gpu-fraction 0.5"),
		"between 0 and 1":       kaiPod("p", "a", "gpu-fraction NaN", "x"),
		"a gpu-memory in MiB":   kaiPod("p", "a", "gpu-memory 2Gi", "x"),
		"fewer GPUs":            kaiPod("p", "a", "gpu-fraction 0.5 gpu-fraction-num-devices 2", "x", "y"),
		devices.CardMemoryLabel: kaiPod("p", "a", "gpu-memory 2000", "x"),
	} {
		a := newAdapter(t, kube.Options{})
		setAll[runtime.Object](t, a, largeNode("a", 1), pod)
		require.Contains(t, whyPinned(t, a, "p"), why)
	}
}

func FuzzKAIAnnotations(f *testing.F) {
	f.Add("0.5", "", "2", "40960")
	f.Add("", "1048575", "64", "85899345920")
	f.Fuzz(func(t *testing.T, fraction, memory, cards, cardMemory string) {
		a, node, pod := newAdapter(t, kube.Options{}), largeNode("a", 2), kaiPod("p", "a", "", "x")
		node.Labels = map[string]string{devices.CardMemoryLabel: cardMemory}
		pod.Annotations = map[string]string{devices.KAIFraction: fraction, devices.KAIMemory: memory, devices.KAICardCount: cards}
		setAll[runtime.Object](t, a, node, pod)
		require.NoError(t, a.Delete(pod))
		require.Zero(t, a.Cluster().NumPlacements())
	})
}
