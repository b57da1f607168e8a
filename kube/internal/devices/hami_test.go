package devices_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/kube"
	"github.com/snug/snug/kube/internal/devices"
)

// hamiNodeOf has cards named after it, with the given memory and up to three pods each.
func hamiNodeOf(name string, mib ...int) *v1.Node {
	var cards []string
	for i, size := range mib {
		cards = append(cards, fmt.Sprintf(`{"id":"%s%d","index":%d,"count":3,"devmem":%d,"devcore":100,"type":"A10","health":true}`, name, i, i, size))
	}
	n := largeNode(name, int64(3*len(mib)))
	n.Annotations = map[string]string{devices.HAMiNodeAnnotation: "[" + strings.Join(cards, ",") + "]"}
	return n
}

func hamiPod(name, node, allocated string, limits ...string) *v1.Pod {
	p := replicaPod(name, node, limits...)
	p.Annotations = map[string]string{devices.HAMiPodAnnotation: allocated}
	return p
}

const gpumem, gpucores, gpupercent = string(devices.HAMiMemory), string(devices.HAMiCores), string(devices.HAMiPercent)

func TestHAMiSharesFitByCard(t *testing.T) {
	a := newAdapter(t, kube.Options{})
	setAll(t, a,
		hamiPod("big", "a", "a0,NVIDIA,20000,0:;", fit.GPU, "1", gpumem, "20000"),
		hamiPod("half", "a", "a1,NVIDIA,12000,60:;", fit.GPU, "1", gpupercent, "50", gpucores, "60"),
		hamiPod("t1", "b", "b0,NVIDIA,1,0:;", gpumem, "1"), hamiPod("t2", "b", "b0,NVIDIA,1,0:;", gpumem, "1"),
		hamiPod("whole", "b", "b1,NVIDIA,16000,0:;", fit.GPU, "1"))
	setAll(t, a, hamiNodeOf("a", 24000, 24001), hamiNodeOf("b", 16000, 16000), largeNode("plugin", 1))
	require.EqualValues(t, 2*gpu.Whole, a.Cluster().Balance(nodeID(a, "a"), fit.GPU).Capacity)
	require.Equal(t, []string{"a1"}, lookupPod(t, a, "half").Devices)
	require.Equal(t, gpu.SetOf(1), placementOf(a, "default/whole").GPUs.Devices)
	for p := range a.Pods() {
		require.Empty(t, whyPinned(t, a, p.Name), p.Key)
	}

	for limits, expected := range map[string]string{
		gpumem + " 12000":                        "[a b]",
		gpumem + " 12002":                        "[b]",
		gpumem + " 15999":                        "[]",
		gpumem + " 5000 " + gpucores + " 40":     "[a b]",
		gpumem + " 5000 " + gpucores + " 41":     "[b]",
		gpumem + " 1 " + gpucores + " 100":       "[]",
		gpumem + " 4000 " + fit.GPU + " 2":       "[a]",
		gpumem + " 4001 " + fit.GPU + " 2":       "[]",
		gpupercent + " 60":                       "[b]",
		gpucores + " 10":                         "[]", // it takes all the memory
		gpumem + " 9999999999 " + fit.GPU + " 1": "[]",
		fit.GPU + " 1":                           "[plugin]",
	} {
		setAll(t, a, replicaPod("new", "", strings.Fields(limits)...))
		require.Equal(t, expected, fmt.Sprint(listFeasibleNodes(t, a, "new")), limits)
		require.Empty(t, lookupPod(t, a, "new").Unmodelled, limits)
	}

	setAll(t, a, hamiPod("t3", "b", "b0,NVIDIA,1,0:;", gpumem, "1"), replicaPod("new", "", gpumem, "1"))
	require.Equal(t, []string{"a"}, listFeasibleNodes(t, a, "new"), "b0 has its three pods")
	unhealthy := hamiNodeOf("a", 24000, 24001)
	unhealthy.Annotations[devices.HAMiNodeAnnotation] = strings.ReplaceAll(unhealthy.Annotations[devices.HAMiNodeAnnotation], `,"health":true`, "")
	setAll(t, a, unhealthy)
	require.Empty(t, listFeasibleNodes(t, a, "new"))
	cut := hamiNodeOf("a", 24000, 24001)
	cut.Annotations[devices.HAMiNodeAnnotation] = strings.ReplaceAll(cut.Annotations[devices.HAMiNodeAnnotation], `"type"`, `"mode":"mig","type"`)
	setAll(t, a, cut)
	require.Empty(t, listFeasibleNodes(t, a, "new"), "cards in MIG mode take nothing")
}

func TestHAMiPodStaysUnlessItsAnnotationsSayAll(t *testing.T) {
	two := hamiPod("p", "a", "a0,NVIDIA,1000,0:;a0,NVIDIA,1000,0:;", gpumem, "1000")
	two.Spec.Containers = append(two.Spec.Containers, two.Spec.Containers[0])
	typed := hamiPod("p", "a", "a0,NVIDIA,1000,0:;", gpumem, "1000")
	typed.Annotations["nvidia.com/use-gputype"] = "A10"
	for _, c := range []struct {
		pod     *v1.Pod
		why     string
		usedMiB int64
	}{
		{hamiPod("p", "a", "", gpumem, "1000"), "lacks the annotation " + devices.HAMiPodAnnotation, 1000},
		{hamiPod("p", "a", "a0,NVIDIA,lots,0:;", gpumem, "1000"), `"lots" is not a count`, 1000},
		{hamiPod("p", "a", "z9,NVIDIA,1000,0:;", gpumem, "1000"), `no card "z9"`, 1000},
		{hamiPod("p", "plugin", "a0,NVIDIA,1000,0:;", gpumem, "1000"), "lacks the annotation " + devices.HAMiNodeAnnotation, 0},
		{hamiPod("p", "a", "a0,NVIDIA,3000,0:;", fit.GPU, "1"), "not those of one request", 3000},
		{two, "HAMi shares", 2000},
		{typed, "use-gputype", 1000},
	} {
		a := newAdapter(t, kube.Options{})
		setAll(t, a, hamiNodeOf("a", 8000), largeNode("plugin", 10))
		setAll(t, a, c.pod, c.pod)
		require.Contains(t, whyPinned(t, a, "p"), c.why)
		state := a.Cluster().GPUs(nodeID(a, "a"))
		require.Equal(t, (8000-c.usedMiB)*devices.Mebibyte, state.FreeMemory(0), c.why)
		require.NoError(t, a.Delete(c.pod))
		require.Zero(t, a.Cluster().NumPlacements(), c.why)
	}
}

func TestHAMiNodeAnnotations(t *testing.T) {
	for text, expected := range map[string]string{
		"x,10,40960,100,A100,0,true:y,10,40960,100,A100,1,true:":                         "[x y]",
		"\r\n x,10,40960,100,A100,0,true,1,hami-core:\r\ny,10,40960,100,A100,1,TRUE,0,:": "[y x]",
		`[{"id":"x","count":10,"devmem":1,"future":[]}]`:                                 "[x]",
		"x,10,40960:":                          "3 fields",
		"x,10,0,100,A100,0,true:":              "devmem 0",
		`[{"id":"x","count":1,"devmem":1},{}]`: "duplicate id",
		`[{"id":`:                              "JSON",
	} {
		a, node := newAdapter(t, kube.Options{}), largeNode("a", 20)
		node.Annotations = map[string]string{devices.HAMiNodeAnnotation: text}
		setAll(t, a, node)
		require.Contains(t, fmt.Sprint(a.CardNames(nodeID(a, "a")), a.Warnings()), expected)
	}
}

func FuzzHAMiAnnotations(f *testing.F) {
	f.Add("x,10,40960,100,A100,0,true:y,3,8,200,A10,1,false,1,mig:", "x,NVIDIA,3000,10:y,NVIDIA,0,100:;,,0,0:;")
	f.Add(`[{"id":"x","count":999,"devmem":1,"health":true}]`, "x,NVIDIA,2000000000,99:x,NVIDIA,2000000000,0:")
	f.Fuzz(func(t *testing.T, registered, allocated string) {
		a, node, pod := newAdapter(t, kube.Options{}), largeNode("a", 20), hamiPod("p", "a", allocated, gpumem, "3000")
		node.Annotations = map[string]string{devices.HAMiNodeAnnotation: registered}
		setAll(t, a, node)
		setAll(t, a, pod)
		require.NoError(t, a.Delete(pod))
		require.Zero(t, a.Cluster().NumPlacements())
	})
}
