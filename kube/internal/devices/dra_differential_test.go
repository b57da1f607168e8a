package devices_test

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/leanovate/gopter"
	"github.com/leanovate/gopter/gen"
	"github.com/leanovate/gopter/prop"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/dynamic-resource-allocation/structured"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/kube"
	"github.com/snug/snug/kube/internal/kubetest"
	"github.com/snug/snug/kube/internal/proptest"
)

// A differentialTest gives one random cluster and a stream of claims to both allocators.
type differentialTest struct {
	*testing.T
	*rand.Rand
	oracle
	adapter *kube.Adapter
	nodes   []*v1.Node
	styles  []string
	live    map[string]runtime.Object // by type and name
	counts  map[string]int
}

func (w *differentialTest) oneIn(n int) bool { return w.IntN(n) == 0 }

func anyOf[T any](w *differentialTest, values ...T) T { return values[w.IntN(len(values))] }

func keyOf(obj runtime.Object) string {
	return fmt.Sprintf("%T %s", obj, obj.(metav1.Object).GetName())
}

// setObjects sets the objects in a random order.
func (w *differentialTest) setObjects(objects ...runtime.Object) {
	for _, i := range w.Perm(len(objects)) {
		w.live[keyOf(objects[i])] = objects[i]
		require.NoError(w, w.adapter.Set(objects[i]))
	}
}

func (w *differentialTest) deleteObjects(objects ...runtime.Object) {
	for _, i := range w.Perm(len(objects)) {
		delete(w.live, keyOf(objects[i]))
		require.NoError(w, w.adapter.Delete(objects[i]))
	}
}

func (w *differentialTest) generateDevices(node, style string, sharing func(*resourcev1.Device)) (devices []resourcev1.Device, counters []resourcev1.CounterSet) {
	if style == "dynamic" {
		// With 70 multiprocessors, the counters forbid more than the slices do.
		return dynamicMIG(node, 1+w.IntN(2), anyOf[int64](w, 98, 98, 98, 98, 98, 98, 98, 70))
	}
	for card := range 1 + w.IntN(5) {
		d := wholeGPU(node, card, anyOf[int64](w, 40, 40, 40, 80))
		if w.oneIn(8) {
			delete(d.Attributes, rootName)
		}
		if style == "shared" {
			sharing(&d)
		}
		if style != "static" || w.oneIn(3) {
			devices = append(devices, d)
			continue
		}
		taken := 0
		for range 6 {
			p := anyOf(w, a100Placements()...)
			if mask := (1<<p.size - 1) << p.start; taken&mask == 0 {
				taken, devices = taken|mask, append(devices, migDevice(node, card, p))
			}
		}
	}
	return devices, nil
}

// generateSharing returns what makes a card shareable, in one of several ways.
func (w *differentialTest) generateSharing() func(*resourcev1.Device) {
	policy := anyOf(w,
		nil,
		&resourcev1.CapacityRequestPolicy{Default: new(newQuantity(8 << 30)), ValidRange: &resourcev1.CapacityRequestPolicyRange{Min: new(newQuantity(2 << 30)), Step: new(newQuantity(3 << 30)), Max: new(newQuantity(32 << 30))}},
		&resourcev1.CapacityRequestPolicy{Default: new(newQuantity(10 << 30)), ValidValues: []resource.Quantity{newQuantity(10 << 30), newQuantity(20 << 30)}},
	)
	compute := anyOf[int64](w, 0, 0, 100, 100, 108)
	return func(d *resourcev1.Device) {
		d.AllowMultipleAllocations = new(true)
		d.Capacity["memory"] = resourcev1.DeviceCapacity{Value: d.Capacity["memory"].Value, RequestPolicy: policy}
		if compute > 0 {
			d.Capacity["compute"] = resourcev1.DeviceCapacity{Value: newQuantity(compute)}
		}
	}
}

var brokenTaint = resourcev1.DeviceTaint{Key: "broken", Effect: resourcev1.DeviceTaintEffectNoSchedule}

func (w *differentialTest) buildCluster() {
	w.classes = deviceClasses()
	w.styles = anyOf(w, []string{"whole"}, []string{"dynamic"}, []string{"static"}, []string{"shared"},
		[]string{"whole", "static", "dynamic"}, []string{"whole", "shared"})
	var objects []runtime.Object
	sharing := w.generateSharing()
	for i := range 3 {
		node := largeNode(fmt.Sprint("n", i), 0)
		w.nodes, objects = append(w.nodes, node), append(objects, node)
		devices, counters := w.generateDevices(node.Name, anyOf(w, w.styles...), sharing)
		if w.oneIn(3) {
			card, taint := fmt.Sprint("gpu-", w.IntN(2)), brokenTaint
			taint.Effect = anyOf(w, taint.Effect, resourcev1.DeviceTaintEffectNoExecute, resourcev1.DeviceTaintEffectNone)
			for i := range devices {
				if strings.HasPrefix(devices[i].Name, card) {
					devices[i].Taints = []resourcev1.DeviceTaint{taint}
				}
			}
		}
		pool := slicesOf(node.Name, gpuDriver, devices, counters)
		switch w.IntN(20) {
		case 0:
			for _, s := range pool {
				s.Spec.Pool.ResourceSliceCount++
			}
		case 1:
			pool[0].Spec.Devices = append(slices.Clone(pool[0].Spec.Devices), pool[0].Spec.Devices[0])
		case 2, 3:
			old := slicesOf(node.Name, gpuDriver, wholeGPUs(node.Name, 8), nil)[0]
			old.Name, old.Spec.Pool.Generation = old.Name+"-old", 1
			pool = append(pool, old)
		}
		var nics []resourcev1.Device
		for i := range w.IntN(6) {
			speed := anyOf(w, "100", "200", "400")
			nics = append(nics, newDevice(fmt.Sprint("nic-", i), rootName, fmt.Sprint("pci", w.IntN(3)), "example.com/speed", speed))
		}
		w.slices = slices.Concat(w.slices, pool, slicesOf(node.Name, nicDriver, nics, nil))
	}
	if w.oneIn(10) {
		remote := slicesOf("fabric", nicDriver, []resourcev1.Device{newDevice("nic-far", "example.com/speed", "100")}, nil)[0]
		remote.Spec.NodeName, remote.Spec.AllNodes = nil, new(true)
		w.slices = append(w.slices, remote)
	}
	for _, s := range w.slices {
		objects = append(objects, s.DeepCopy())
	}
	for _, c := range w.classes {
		objects = append(objects, c)
	}
	w.setObjects(objects...)
}

// taintByRule taints a device, which may be in use.
func (w *differentialTest) taintByRule(name string) {
	s := anyOf(w, w.slices...)
	if len(s.Spec.Devices) == 0 {
		return
	}
	target := anyOf(w, s.Spec.Devices...).Name
	rule := &resourcev1.DeviceTaintRule{Name: name}
	rule.Spec.Taint, rule.Spec.DeviceSelector = brokenTaint, &resourcev1.DeviceTaintSelector{Pool: &s.Spec.Pool.Name, Device: &target}
	w.setObjects(rule)
	for _, other := range w.slices {
		for i := range other.Spec.Devices {
			if d := &other.Spec.Devices[i]; other.Spec.Pool.Name == s.Spec.Pool.Name && d.Name == target {
				d.Taints = append(slices.Clone(d.Taints), brokenTaint)
			}
		}
	}
}

func (w *differentialTest) generateRequest() *resourcev1.ExactDeviceRequest {
	count := anyOf[int64](w, 1, 1, 1, 2, 2, 3)
	r, style := exactRequest("gpu", count), anyOf(w, w.styles...)
	switch {
	case w.oneIn(30):
		r = exactRequest(anyOf(w, "any", "mig"), min(count, 2))
	case w.oneIn(6):
		return w.generateNICRequest()
	case (style == "static" || style == "dynamic") && !w.oneIn(5):
		r = instancesOf(anyOf(w, a100Placements()...).profile, min(count, 2))
	case style == "shared" && !w.oneIn(6):
		r.Capacity = &resourcev1.CapacityRequirements{Requests: map[resourcev1.QualifiedName]resource.Quantity{"memory": newQuantity(anyOf[int64](w, 1, 7, 20, 33, 40, 60) << 30)}}
		if w.oneIn(2) {
			r.Capacity.Requests["compute"] = newQuantity(anyOf[int64](w, 0, 25, 25, 50, 50, 54, 100))
		}
	case w.oneIn(8):
		r.Capacity = &resourcev1.CapacityRequirements{Requests: map[resourcev1.QualifiedName]resource.Quantity{"memory": newQuantity(60 << 30)}}
	}
	if r.DeviceClassName != "nic" && r.DeviceClassName != "any" && w.oneIn(4) {
		r.Selectors = append(r.Selectors, celSelectors(anyOf(w,
			`$.index < 2`, `$["index"] % 2 == 1`, `$.productName == "H100"`, `has($.uuid) && $.uuid != "n1-0"`, `$.absent`,
			`$.exists(name, name == "uuid" && $[name].endsWith("1"))`, `cel.bind(d, device, d.attributes["gpu.nvidia.com"].index > 0)`,
			`device.capacity["gpu.nvidia.com"].memory.isGreaterThan(quantity("45Gi"))`,
		))...)
	}
	if w.oneIn(8) {
		r.Tolerations = []resourcev1.DeviceToleration{{Key: "broken", Operator: resourcev1.DeviceTolerationOpExists, Effect: anyOf(w, "", brokenTaint.Effect)}}
	}
	if w.oneIn(15) {
		r.AllocationMode, r.Count = resourcev1.DeviceAllocationModeAll, 0
	}
	if w.oneIn(20) {
		r.AdminAccess = new(true)
	}
	return r
}

// generateNICRequest selects all NICs or some. Its selections are nested, disjoint or, rarely, neither.
func (w *differentialTest) generateNICRequest() *resourcev1.ExactDeviceRequest {
	r := exactRequest("nic", anyOf[int64](w, 1, 1, 1, 2))
	if speeds := anyOf(w, "", "", "", `"400"`, `"400"`, `"200", "400"`, `"200", "400"`, `"100"`, `"100", "200"`); speeds != "" {
		r.Selectors = celSelectors(`device.attributes["example.com"].speed in [` + speeds + `]`)
	}
	return r
}

// generatePairedClaim returns a claim for one or two pairs of GPUs and NICs under one PCIe root.
func (w *differentialTest) generatePairedClaim(name string) *resourcev1.ResourceClaim {
	gpus, nics, pairCount := exactRequest("gpu", anyOf[int64](w, 1, 1, 1, 2)), w.generateNICRequest(), anyOf(w, 1, 1, 2)
	c := newResourceClaim(name, slices.Repeat([]*resourcev1.ExactDeviceRequest{gpus, nics}, pairCount)...).DeepCopy()
	for i := range pairCount {
		c.Spec.Devices.Constraints = append(c.Spec.Devices.Constraints, resourcev1.DeviceConstraint{
			Requests: []string{fmt.Sprint("r", 2*i), fmt.Sprint("r", 2*i+1)}, MatchAttribute: new(resourcev1.FullyQualifiedName(rootName)),
		})
	}
	return c
}

func (w *differentialTest) generateClaim(name string) *resourcev1.ResourceClaim {
	if slices.Contains(w.styles, "whole") && w.oneIn(4) {
		return w.generatePairedClaim(name)
	}
	c := newResourceClaim(name, w.generateRequest())
	if w.oneIn(4) {
		c = newResourceClaim(name, w.generateRequest(), w.generateRequest())
	}
	if w.oneIn(4) {
		k := resourcev1.DeviceConstraint{Requests: anyOf(w, nil, nil, []string{"r0"})}
		attribute := new(anyOf[resourcev1.FullyQualifiedName](w, rootName, rootName, gpuDriver+"/parentUUID", gpuDriver+"/parentUUID", gpuDriver+"/productName", gpuDriver+"/uuid"))
		if k.MatchAttribute = attribute; w.oneIn(4) {
			k.MatchAttribute, k.DistinctAttribute = nil, attribute
		}
		c.Spec.Devices.Constraints = append(c.Spec.Devices.Constraints, k)
	}
	return c
}

// schedulePod compares the results on a new pod, and binds it as Kubernetes would.
// It returns what to delete when the pod ends.
func (w *differentialTest) schedulePod(name string) []runtime.Object {
	pod := replicaPod(name, "")
	var claims []*resourcev1.ResourceClaim
	var objects []runtime.Object
	for i := range anyOf(w, 1, 1, 1, 1, 2) {
		c, template := w.generateClaim(fmt.Sprint(name, "-", i)), ""
		if !w.oneIn(4) {
			if template = c.Name + "-template"; !w.oneIn(6) {
				objects = append(objects, templateOf(template, c))
			}
		}
		pod, claims, objects = withClaim(pod, template, c.Name), append(claims, c), append(objects, c)
	}
	objects = append(objects, pod)
	w.setObjects(objects...)

	view, allocator := lookupPod(w, w.adapter, name), w.newAllocator(w)
	w.counts["pods"]++
	results := map[string][]resourcev1.AllocationResult{}
	for _, node := range w.nodes {
		result, err := allocator.Allocate(w.Context(), node, claims)
		if result != nil {
			results[node.Name] = result
		}
		if len(view.Unmodelled) > 0 {
			continue
		}
		if !errors.Is(err, structured.ErrFailedAllocationOnNode) {
			require.NoError(w, err)
		}
		fits := w.adapter.Cluster().Fits(view.Shape, nodeID(w.adapter, node.Name))
		if fits != (result != nil) {
			r, _ := w.adapter.Cluster().Request(view.Shape)
			w.Fatalf("on %s of %v, snug says %v to %+v %v for\n%v", node.Name, w.styles, fits, r.GPU, r.Resources, claims)
		}
		if w.counts[fmt.Sprint("result ", fits)]++; fits {
			w.checkChoice(view, node, claims, allocator)
		}
	}
	if len(view.Unmodelled) > 0 {
		w.counts["unmodelled"]++
	}
	if len(results) == 0 {
		w.deleteObjects(objects...)
		return nil
	}
	bound := pod.DeepCopy()
	bound.Spec.NodeName = anyOf(w, slices.Sorted(maps.Keys(results))...)
	if id := nodeID(w.adapter, bound.Spec.NodeName); w.oneIn(3) && len(view.Unmodelled) == 0 {
		require.NoError(w, w.adapter.Reserve(view, fit.Pick{Node: id}))
	}
	updates := []runtime.Object{bound}
	for i, c := range claims {
		c = c.DeepCopy()
		c.Status.Allocation = &results[bound.Spec.NodeName][i]
		w.claims, updates = append(w.claims, c), append(updates, c)
	}
	w.setObjects(updates...)
	return objects
}

// checkChoice requires that Kubernetes could allocate the very devices that snug picks.
func (w *differentialTest) checkChoice(view kube.Pod, node *v1.Node, claims []*resourcev1.ResourceClaim, allocator structured.Allocator) {
	cluster, id := w.adapter.Cluster(), nodeID(w.adapter, node.Name)
	r, _ := cluster.Request(view.Shape)
	state := cluster.GPUs(id)
	grant, _ := state.Choose(&r.GPU)
	if grant.Devices == 0 {
		return
	}
	names := w.adapter.CardNames(id)
	var chosen []string
	for card := range grant.Devices.All() {
		if grant.SlicesOf(card) == 0 {
			chosen = append(chosen, fmt.Sprintf(`id == %q`, names[card]))
		}
	}
	dynamic := slices.ContainsFunc(w.slices, func(s *resourcev1.ResourceSlice) bool {
		return s.Spec.Pool.Name == node.Name && s.Spec.SharedCounters != nil
	})
	for card, instance := range state.Instances(&r.GPU, grant) {
		number, _ := strconv.Atoi(strings.TrimPrefix(names[card], "gpu-"))
		name := migName(number, instance.Profile, instance.Start)
		if !dynamic { // snug does not know where on its card a static instance lies
			name = name[:len(name)-1]
		}
		chosen = append(chosen, fmt.Sprintf(`id.startsWith(%q)`, name))
	}
	only := celSelectors(`cel.bind(id, device.attributes["example.com"].id, id.startsWith("nic") || ` + strings.Join(chosen, " || ") + `)`)
	var confined []*resourcev1.ResourceClaim
	for _, c := range claims {
		c = c.DeepCopy()
		for _, request := range c.Spec.Devices.Requests {
			request.Exactly.Selectors = append(request.Exactly.Selectors, only...)
		}
		confined = append(confined, c)
	}
	result, err := allocator.Allocate(w.Context(), node, confined)
	require.NoError(w, err)
	require.NotNil(w, result, "snug chose %v on %s for %v", chosen, node.Name, claims)
	switch {
	case r.GPU.Class != "" && r.Resources["dra/"+nicDriver] > 0:
		w.counts["choice of cards with NICs"]++
	case r.GPU.Count > 0:
		w.counts["choice of cards"]++
	case grant.Slices != 0:
		w.counts["choice of instances"]++
	default:
		w.counts["choice of shares"]++
	}
}

// describeDeviceState is all that an adapter says of devices, but for its guesses.
func describeDeviceState(t testing.TB, a *kube.Adapter) map[string]string {
	states := map[string]string{}
	for p := range a.Pods() {
		r, _ := a.Cluster().Request(p.Shape)
		states[p.Key] = fmt.Sprint(p.Node, p.Devices, p.Unmodelled, r.GPU, r.Resources, r.Constraints, listFeasibleNodes(t, a, p.Name))
	}
	for id := range a.Cluster().Nodes() {
		name := a.Cluster().NodeName(id)
		spec, _ := a.Cluster().Node(id)
		states[name] = fmt.Sprint(spec.Labels, spec.Capacity, spec.GPUs.Unhealthy, a.Cluster().Balance(id, fit.GPU), a.CardNames(id), listPlacementIDs(a, id))
	}
	return states
}

// checkOrderIndependence checks that the order of events has made no difference, and that nothing
// is left once all is deleted.
func (w *differentialTest) checkOrderIndependence() {
	var objects []runtime.Object
	for _, key := range slices.Sorted(maps.Keys(w.live)) {
		objects = append(objects, w.live[key])
	}
	before := describeDeviceState(w, w.adapter)
	w.deleteObjects(objects...)
	a := w.adapter
	require.Empty(w, kubetest.FindLeaks(a))
	require.Equal(w, []string{fit.Pods}, a.Cluster().ResourceNames())
	w.setObjects(objects...)
	require.Equal(w, before, describeDeviceState(w, w.adapter))
}

// SNUG_DRA_TRIALS sets the number of clusters, for a longer run.
func TestDRAAgreesWithKubernetes(t *testing.T) {
	parameters := proptest.NewParameters(3)
	parameters.MinSuccessfulTests = 60
	if n, err := strconv.Atoi(os.Getenv("SNUG_DRA_TRIALS")); err == nil {
		parameters.MinSuccessfulTests = n
	}
	counts := map[string]int{}
	properties := gopter.NewProperties(parameters)
	properties.Property("results are the allocator's, and choices are valid", prop.ForAllNoShrink(func(seed uint64) bool {
		return t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			w := &differentialTest{T: t, Rand: rand.New(rand.NewPCG(seed, 0)), adapter: newAdapter(t, kube.Options{}), live: map[string]runtime.Object{}, counts: counts}
			w.buildCluster()
			var running [][]runtime.Object
			for i := range 16 {
				if objects := w.schedulePod(fmt.Sprint("p", i)); objects != nil {
					running = append(running, objects)
				}
				if w.oneIn(20) {
					w.taintByRule(fmt.Sprint("rule", i))
				}
				if len(running) > 0 && w.oneIn(5) {
					j := w.IntN(len(running))
					w.deleteObjects(running[j]...)
					w.claims = slices.DeleteFunc(w.claims, func(c *resourcev1.ResourceClaim) bool { return w.live[keyOf(c)] == nil })
					running = slices.Delete(running, j, j+1)
				}
			}
			w.checkOrderIndependence()
		})
	}, gen.UInt64()))
	properties.TestingRun(t)
	t.Log(counts)
	require.Less(t, counts["unmodelled"], counts["pods"]*2/5)
	for _, description := range []string{"result false", "choice of cards", "choice of instances", "choice of shares", "choice of cards with NICs"} {
		require.Greater(t, counts[description], 5, description)
	}
}
