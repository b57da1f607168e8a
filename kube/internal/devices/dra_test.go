package devices_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/kube"
)

// draCluster has the classes, and nodes whose slices list the given numbers of GPUs.
func draCluster(t testing.TB, cards ...int) *kube.Adapter {
	a := newAdapter(t, kube.Options{})
	setAll(t, a, deviceClasses()...)
	for i, n := range cards {
		name := fmt.Sprint("n", i)
		setAll(t, a, largeNode(name, 0))
		setAll(t, a, slicesOf(name, gpuDriver, wholeGPUs(name, n), nil)...)
	}
	return a
}

func idleOn(a *kube.Adapter, node string) gpu.Set {
	state := a.Cluster().GPUs(nodeID(a, node))
	return state.Idle()
}

func whyPinned(t testing.TB, a *kube.Adapter, name string) string {
	return a.Mobility(kube.MobilityOptions{}).WhyPinned(lookupPod(t, a, name).Placement)
}

func TestPodWithATemplateClaimHoldsItsDevicesAndMayMove(t *testing.T) {
	a, claim := draCluster(t, 4, 4), newResourceClaim("made", exactRequest("gpu", 2))
	setAll(t, a, templateOf("two", claim))
	setAll(t, a, withClaim(replicaPod("p", "n0"), "two", "made"))
	require.Equal(t, 2, idleOn(a, "n0").Len(), "the count is known before the claim is")

	setAll(t, a, allocatedOn(claim, "n0", "gpu-1", "gpu-3"))
	p := lookupPod(t, a, "p")
	require.Equal(t, []string{"gpu-1", "gpu-3"}, p.Devices)
	require.Equal(t, gpu.SetOf(1, 3), placementOf(a, p.Key).GPUs.Devices)
	require.Equal(t, []string{"gpu-0", "gpu-1", "gpu-2", "gpu-3"}, a.CardNames(nodeID(a, "n0")))
	require.Equal(t, 1, a.Cluster().NumPlacements())
	require.Empty(t, whyPinned(t, a, "p"))

	// Its successor would ask for something else.
	setAll(t, a, templateOf("two", newResourceClaim("", exactRequest("gpu", 3))))
	require.Contains(t, whyPinned(t, a, "p"), "would not move with it")
	require.Equal(t, gpu.SetOf(0, 2), idleOn(a, "n0"))
	setAll(t, a, templateOf("two", claim))
	require.Empty(t, whyPinned(t, a, "p"))

	// The devices are taken until the claim is released.
	require.NoError(t, a.Delete(replicaPod("p", "n0")))
	require.Equal(t, gpu.SetOf(0, 2), idleOn(a, "n0"))
	setAll(t, a, claim)
	require.Equal(t, 4, idleOn(a, "n0").Len())
}

func TestRecordedDevicesDisplaceGuessedOnes(t *testing.T) {
	a, claim := draCluster(t, 2), newResourceClaim("second", exactRequest("gpu", 1))
	setAll(t, a, templateOf("one", claim))
	setAll(t, a, withClaim(replicaPod("first", ""), "one", "first"))
	require.NoError(t, a.Reserve(lookupPod(t, a, "first"), fit.Pick{Node: nodeID(a, "n0"), GPUs: gpu.Grant{Devices: gpu.SetOf(0)}}))
	setAll(t, a, allocatedOn(claim, "n0", "gpu-0"))
	require.Equal(t, gpu.SetOf(1), placementOf(a, "default/first").GPUs.Devices)
	require.True(t, a.Unreserve(lookupPod(t, a, "first")))
	require.Equal(t, gpu.SetOf(1), idleOn(a, "n0"))
}

func TestSharedClaimIsCountedOnceAndKeepsItsPodsTogether(t *testing.T) {
	a, claim := draCluster(t, 2, 2), newResourceClaim("shared", exactRequest("gpu", 2))
	setAll(t, a, claim)
	setAll(t, a, withClaim(replicaPod("p", ""), "", "shared"))
	require.Empty(t, lookupPod(t, a, "p").Unmodelled)
	setAll(t, a, withClaim(replicaPod("q", ""), "", "shared"))
	require.Contains(t, lookupPod(t, a, "p").Unmodelled[0], "not allocated yet")

	setAll(t, a, allocatedOn(claim, "n1", "gpu-0", "gpu-1"))
	setAll(t, a, withClaim(replicaPod("p", "n1"), "", "shared"))
	require.Empty(t, lookupPod(t, a, "q").Unmodelled)
	require.Equal(t, []string{"n1"}, listFeasibleNodes(t, a, "q"))
	setAll(t, a, withClaim(replicaPod("q", "n1"), "", "shared"))
	require.EqualValues(t, 2*gpu.Whole, a.Cluster().Balance(nodeID(a, "n1"), fit.GPU).Requested)
	require.EqualValues(t, 2, a.Cluster().Balance(nodeID(a, "n1"), fit.Pods).Requested)
	require.NotEmpty(t, whyPinned(t, a, "p"))
	require.Equal(t, []string{"gpu-0", "gpu-1"}, lookupPod(t, a, "q").Devices)
}

func TestExtendedResourcesThatAClassServes(t *testing.T) {
	a := draCluster(t, 4)
	setAll(t, a, largeNode("plugin", 4))
	setAll(t, a, replicaPod("named", "", fit.GPU, "3"), replicaPod("implicit", "", resourcev1.ResourceDeviceClassPrefix+"gpu", "4"),
		replicaPod("alias", "", "example.com/gpu", "2"))
	require.Equal(t, []string{"plugin"}, listFeasibleNodes(t, a, "named"))
	require.Equal(t, []string{"n0"}, listFeasibleNodes(t, a, "implicit"))
	require.Empty(t, listFeasibleNodes(t, a, "alias"))

	serving := func(name, resource string, created int64, selectors ...string) *resourcev1.DeviceClass {
		meta := metav1.ObjectMeta{Name: name, CreationTimestamp: metav1.Unix(created, 0)}
		return &resourcev1.DeviceClass{ObjectMeta: meta, Spec: resourcev1.DeviceClassSpec{ExtendedResourceName: &resource, Selectors: celSelectors(selectors...)}}
	}
	setAll(t, a, serving("a", fit.GPU, 1), serving("b", "example.com/gpu", 1))
	require.Equal(t, []string{"n0", "plugin"}, listFeasibleNodes(t, a, "named"))
	require.Equal(t, []string{"n0"}, listFeasibleNodes(t, a, "alias"))
	newer := serving("z", fit.GPU, 2, "false")
	setAll(t, a, newer)
	require.Equal(t, []string{"plugin"}, listFeasibleNodes(t, a, "named"))
	require.NoError(t, a.Delete(newer))

	bound := replicaPod("named", "n0", fit.GPU, "3")
	bound.Status.ExtendedResourceClaimStatus = &v1.PodExtendedResourceClaimStatus{ResourceClaimName: "made"}
	setAll(t, a, allocatedOn(newResourceClaim("made", exactRequest("a", 3)), "n0", "gpu-0", "gpu-2", "gpu-3"))
	setAll(t, a, bound)
	require.Equal(t, gpu.SetOf(1), idleOn(a, "n0"))
	require.Equal(t, 1, a.Cluster().NumPlacements())
	for p := range a.Pods() {
		require.Empty(t, p.Unmodelled, p.Key)
	}

	// One shape cannot ask some nodes for a plain resource and others for cards.
	listing := largeNode("other", 0)
	listing.Status.Allocatable["example.com/gpu"] = newQuantity(2)
	setAll(t, a, listing)
	require.Equal(t, []string{"other"}, listFeasibleNodes(t, a, "alias"))
	require.NotEmpty(t, lookupPod(t, a, "alias").Unmodelled)
}

func TestTaintedCardTakesOnlyClaimsThatTolerateIt(t *testing.T) {
	a, intolerant, tolerant := draCluster(t, 2), exactRequest("gpu", 2), exactRequest("gpu", 2)
	tolerant.Tolerations = []resourcev1.DeviceToleration{{Operator: resourcev1.DeviceTolerationOpExists}}
	rule := &resourcev1.DeviceTaintRule{Name: "rule"}
	rule.Spec.Taint, rule.Spec.DeviceSelector = brokenTaint, &resourcev1.DeviceTaintSelector{Device: new("gpu-1")}
	setAll(t, a, rule)
	require.EqualValues(t, gpu.Whole, a.Cluster().Balance(nodeID(a, "n0"), fit.GPU).Capacity, "the card is not free")

	setAll(t, a, newResourceClaim("intolerant", intolerant), newResourceClaim("tolerant", tolerant))
	setAll(t, a, withClaim(replicaPod("intolerant", ""), "", "intolerant"), withClaim(replicaPod("tolerant", ""), "", "tolerant"))
	require.Empty(t, listFeasibleNodes(t, a, "intolerant"))
	require.NotEmpty(t, listFeasibleNodes(t, a, "tolerant"))
	require.NoError(t, a.Delete(rule))
	require.NotEmpty(t, listFeasibleNodes(t, a, "intolerant"))
}

func TestUnmodelledClaimsReportReason(t *testing.T) {
	alternatives := newResourceClaim("c", nil)
	alternatives.Spec.Devices.Requests[0].FirstAvailable = []resourcev1.DeviceSubRequest{{Name: "a", DeviceClassName: "gpu"}}
	all := exactRequest("gpu", 0)
	all.AllocationMode = resourcev1.DeviceAllocationModeAll
	for expected, claim := range map[string]*resourcev1.ResourceClaim{
		`ResourceClaim "default/c" is not in the input`: newResourceClaim("other"),
		`DeviceClass "fpga" is not in the input`:        newResourceClaim("c", exactRequest("fpga", 1)),
		"firstAvailable":                                alternatives,
		"a selector fails":                              newResourceClaim("c", exactRequest("gpu", 1, "not CEL")),
		"1 to 32":                                       newResourceClaim("c", exactRequest("gpu", -1)),
		"on different nodes":                            newResourceClaim("c", all),
	} {
		a := draCluster(t, 2, 4)
		setAll(t, a, claim)
		setAll(t, a, withClaim(replicaPod("p", ""), "", "c"))
		require.Len(t, lookupPod(t, a, "p").Unmodelled, 1, expected)
		require.Contains(t, lookupPod(t, a, "p").Unmodelled[0], expected)
	}
}

func TestMIGRequiresCountersEquivalentToSlices(t *testing.T) {
	// Six instances fit the memory slices, and need 84 multiprocessors.
	for multiprocessors, modelled := range map[int64]bool{98: true, 70: false} {
		a := draCluster(t)
		devices, counters := dynamicMIG("n0", 1, multiprocessors)
		setAll(t, a, largeNode("n0", 0))
		setAll(t, a, slicesOf("n0", gpuDriver, devices, counters)...)
		setAll(t, a, newResourceClaim("c", instancesOf("1g.5gb", 6)))
		setAll(t, a, withClaim(replicaPod("p", ""), "", "c"))
		require.Equal(t, modelled, lookupPod(t, a, "p").Unmodelled == nil, multiprocessors)
	}
}

func TestOversizedMIGTableIsNotModelled(t *testing.T) {
	a := draCluster(t)
	devices, counters := dynamicMIG("n0", 1, 98)
	devices = devices[:1]
	for i := range 8 * 30 { // 30 to the power of 8 combinations
		place := migPlacement{profile: fmt.Sprint("p", i/8), start: i % 8, size: 1}
		d := migDevice("n0", 0, place)
		d.ConsumesCounters = []resourcev1.DeviceCounterConsumption{{CounterSet: counters[0].Name, Counters: place.counterRequirements()}}
		devices = append(devices, d)
	}
	setAll(t, a, largeNode("n0", 0))
	setAll(t, a, slicesOf("n0", gpuDriver, devices, counters)...)
	setAll(t, a, newResourceClaim("c", instancesOf("p0", 1)))
	setAll(t, a, withClaim(replicaPod("p", ""), "", "c"))
	require.NotEmpty(t, lookupPod(t, a, "p").Unmodelled)
}

// A card has one set of media engines, which may go with any of seven instances.
func TestFullMIGTableIsModelled(t *testing.T) {
	a := draCluster(t)
	devices, counters := dynamicMIG("n0", 1, 98)
	for start := 1; start < 6; start++ {
		place := migPlacement{"1g.5gb+me", start, 1, 14, 1}
		d := migDevice("n0", 0, place)
		d.ConsumesCounters = []resourcev1.DeviceCounterConsumption{{CounterSet: counters[0].Name, Counters: place.counterRequirements()}}
		devices = append(devices, d)
	}
	setAll(t, a, largeNode("n0", 0))
	setAll(t, a, slicesOf("n0", gpuDriver, devices, counters)...)
	for count, fits := range map[int64][]string{1: {"n0"}, 2: nil} {
		setAll(t, a, newResourceClaim("c", instancesOf("1g.5gb+me", count), instancesOf("1g.5gb", 5)))
		setAll(t, a, withClaim(replicaPod("p", ""), "", "c"))
		require.Empty(t, lookupPod(t, a, "p").Unmodelled)
		require.Equal(t, fits, listFeasibleNodes(t, a, "p"))
	}
}

func TestGPUDriversSelectsCardDrivers(t *testing.T) {
	a := newAdapter(t, kube.Options{GPUDrivers: []string{nicDriver}})
	setAll(t, a, largeNode("n0", 0))
	setAll(t, a, slicesOf("n0", gpuDriver, wholeGPUs("n0", 3), nil)...)
	setAll(t, a, slicesOf("n0", nicDriver, wholeGPUs("n0", 2), nil)...)
	spec, err := a.ConvertNode(largeNode("n0", 0))
	require.NoError(t, err)
	require.Equal(t, 2, spec.GPUs.Count)
	require.EqualValues(t, 3, spec.Capacity["dra/"+gpuDriver])
}
