package devices_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	draapi "k8s.io/dynamic-resource-allocation/api"
	"k8s.io/dynamic-resource-allocation/cel"
	"k8s.io/dynamic-resource-allocation/structured"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/kube"
)

// This file builds DRA objects as NVIDIA's driver does, and wraps
// Kubernetes' own allocator.

const (
	gpuDriver = "gpu.nvidia.com"
	nicDriver = "nic.example.com"
	rootName  = "resource.kubernetes.io/pcieRoot"
)

type (
	deviceAttributes = map[resourcev1.QualifiedName]resourcev1.DeviceAttribute
	deviceCapacity   = map[resourcev1.QualifiedName]resourcev1.DeviceCapacity
)

func newQuantity(n int64) resource.Quantity { return *resource.NewQuantity(n, resource.BinarySI) }

// newDevice takes attributes as names and values in turn.
func newDevice(name string, attributes ...string) resourcev1.Device {
	d := resourcev1.Device{Name: name, Attributes: deviceAttributes{"example.com/id": {StringValue: &name}}}
	for pair := range slices.Chunk(attributes, 2) {
		d.Attributes[resourcev1.QualifiedName(pair[0])] = resourcev1.DeviceAttribute{StringValue: &pair[1]}
	}
	return d
}

func wholeGPU(node string, card int, gib int64) resourcev1.Device {
	d := newDevice(fmt.Sprint("gpu-", card), "type", "gpu", "productName", "A100", "uuid", fmt.Sprint(node, "-", card), rootName, fmt.Sprint("pci", card/2))
	d.Attributes["index"] = resourcev1.DeviceAttribute{IntValue: new(int64(card))}
	d.Capacity = deviceCapacity{"memory": {Value: newQuantity(gib << 30)}}
	return d
}

func wholeGPUs(node string, cards int) (devices []resourcev1.Device) {
	for card := range cards {
		devices = append(devices, wholeGPU(node, card, 40))
	}
	return devices
}

type migPlacement struct {
	profile                string
	start, size            int
	multiprocessors, media int64
}

// a100Placements lists where an A100's instances may lie.
func a100Placements() (places []migPlacement) {
	add := func(profile string, size int, compute, media int64, starts ...int) {
		for _, start := range starts {
			places = append(places, migPlacement{profile, start, size, 14 * compute, media})
		}
	}
	add("1g.5gb", 1, 1, 0, 0, 1, 2, 3, 4, 5, 6)
	add("1g.5gb+me", 1, 1, 1, 0, 6)
	add("1g.10gb", 2, 1, 0, 0, 2, 4, 6)
	add("2g.10gb", 2, 2, 0, 0, 2, 4)
	add("3g.20gb", 4, 3, 0, 0, 4)
	add("4g.20gb", 4, 4, 0, 0)
	add("7g.40gb", 8, 7, 1, 0)
	return places
}

func migName(card int, profile string, start int) string {
	return fmt.Sprintf("gpu-%d-mig-%s-%d", card, strings.NewReplacer(".", "", "+", "").Replace(profile), start)
}

func migDevice(node string, card int, p migPlacement) resourcev1.Device {
	d := newDevice(migName(card, p.profile, p.start), "type", "mig", "productName", "A100", "profile", p.profile,
		"parentUUID", fmt.Sprint(node, "-", card), rootName, fmt.Sprint("pci", card/2))
	d.Attributes["index"] = resourcev1.DeviceAttribute{IntValue: new(int64(card))}
	d.Capacity = deviceCapacity{"memory": {Value: newQuantity(int64(p.size) * 5 << 30)}}
	return d
}

func (p migPlacement) counterSet() map[string]resourcev1.Counter {
	c := map[string]resourcev1.Counter{"multiprocessors": {Value: newQuantity(p.multiprocessors)}, "ofa-engines": {Value: newQuantity(p.media)}}
	for i := range p.size {
		c[fmt.Sprint("memory-slice-", p.start+i)] = resourcev1.Counter{Value: newQuantity(1)}
	}
	return c
}

func (p migPlacement) counterRequirements() map[string]resourcev1.CounterRequirement {
	c := map[string]resourcev1.CounterRequirement{}
	for name, counter := range p.counterSet() {
		c[name] = resourcev1.CounterRequirement{Value: &counter.Value}
	}
	return c
}

// dynamicMIG lists each card, each place on it, and the counters that they share.
func dynamicMIG(node string, cards int, multiprocessors int64) (devices []resourcev1.Device, counters []resourcev1.CounterSet) {
	all := migPlacement{size: 8, multiprocessors: multiprocessors, media: 1}
	for card := range cards {
		set := fmt.Sprintf("gpu-%d-counter-set", card)
		counters = append(counters, resourcev1.CounterSet{Name: set, Counters: all.counterSet()})
		add := func(d resourcev1.Device, p migPlacement) {
			d.ConsumesCounters = []resourcev1.DeviceCounterConsumption{{CounterSet: set, Counters: p.counterRequirements()}}
			devices = append(devices, d)
		}
		add(wholeGPU(node, card, 40), all)
		for _, p := range a100Placements() {
			if p.multiprocessors <= multiprocessors {
				add(migDevice(node, card, p), p)
			}
		}
	}
	return devices, counters
}

// slicesOf publishes a node's pool, in slices no larger than the API allows.
func slicesOf(node, driver string, devices []resourcev1.Device, counters []resourcev1.CounterSet) (pool []*resourcev1.ResourceSlice) {
	add := func(spec resourcev1.ResourceSliceSpec) {
		spec.Driver, spec.NodeName, spec.Pool = driver, &node, resourcev1.ResourcePool{Name: node, Generation: 2}
		pool = append(pool, &resourcev1.ResourceSlice{Name: fmt.Sprint(node, "-", driver, "-", len(pool)), Spec: spec})
	}
	for some := range slices.Chunk(devices, resourcev1.ResourceSliceMaxDevicesWithAdvancedFeatures) {
		add(resourcev1.ResourceSliceSpec{Devices: some})
	}
	if counters != nil {
		add(resourcev1.ResourceSliceSpec{SharedCounters: counters})
	}
	for _, s := range pool {
		s.Spec.Pool.ResourceSliceCount = int64(len(pool))
	}
	return pool
}

func celSelectors(expressions ...string) (selectors []resourcev1.DeviceSelector) {
	for _, e := range expressions {
		e = strings.ReplaceAll(e, "$", `device.attributes["`+gpuDriver+`"]`)
		selectors = append(selectors, resourcev1.DeviceSelector{CEL: &resourcev1.CELDeviceSelector{Expression: e}})
	}
	return selectors
}

// deviceClasses are "gpu", "mig", "nic" and "any".
func deviceClasses() (classes []*resourcev1.DeviceClass) {
	for _, c := range [][]string{
		{"gpu", `device.driver == "` + gpuDriver + `" && $.type == "gpu"`},
		{"mig", `device.driver == "` + gpuDriver + `" && $.type == "mig"`},
		{"nic", `device.driver == "` + nicDriver + `"`},
		{"any"},
	} {
		classes = append(classes, &resourcev1.DeviceClass{Name: c[0], Spec: resourcev1.DeviceClassSpec{Selectors: celSelectors(c[1:]...)}})
	}
	return classes
}

func exactRequest(class string, count int64, selectors ...string) *resourcev1.ExactDeviceRequest {
	return &resourcev1.ExactDeviceRequest{
		DeviceClassName: class, AllocationMode: resourcev1.DeviceAllocationModeExactCount, Count: count, Selectors: celSelectors(selectors...),
	}
}

func instancesOf(profile string, count int64) *resourcev1.ExactDeviceRequest {
	return exactRequest("mig", count, `$.profile == "`+profile+`"`)
}

func newResourceClaim(name string, requests ...*resourcev1.ExactDeviceRequest) *resourcev1.ResourceClaim {
	c := &resourcev1.ResourceClaim{Namespace: "default", Name: name}
	for i, r := range requests {
		c.Spec.Devices.Requests = append(c.Spec.Devices.Requests, resourcev1.DeviceRequest{Name: fmt.Sprint("r", i), Exactly: r})
	}
	return c
}

func templateOf(name string, c *resourcev1.ResourceClaim) *resourcev1.ResourceClaimTemplate {
	return &resourcev1.ResourceClaimTemplate{Namespace: "default", Name: name, Spec: resourcev1.ResourceClaimTemplateSpec{Spec: *c.Spec.DeepCopy()}}
}

// allocatedOn returns a copy of a claim that has the named GPU devices of a node.
func allocatedOn(c *resourcev1.ResourceClaim, node string, devices ...string) *resourcev1.ResourceClaim {
	c = c.DeepCopy()
	c.Status.Allocation = &resourcev1.AllocationResult{NodeSelector: &v1.NodeSelector{NodeSelectorTerms: []v1.NodeSelectorTerm{{
		MatchFields: []v1.NodeSelectorRequirement{{Key: "metadata.name", Operator: v1.NodeSelectorOpIn, Values: []string{node}}},
	}}}}
	for _, name := range devices {
		c.Status.Allocation.Devices.Results = append(c.Status.Allocation.Devices.Results, resourcev1.DeviceRequestAllocationResult{Driver: gpuDriver, Pool: node, Device: name})
	}
	return c
}

// largeNode lists the given number of GPUs for a device plugin.
func largeNode(name string, gpus int64) *v1.Node {
	n := &v1.Node{Name: name}
	n.Status.Allocatable = v1.ResourceList{"cpu": newQuantity(1000), "memory": newQuantity(1 << 42), "pods": newQuantity(1000), fit.GPU: newQuantity(gpus)}
	return n
}

// replicaPod returns a ReplicaSet's pod. Its limits are names and quantities in turn.
func replicaPod(name, node string, limits ...string) *v1.Pod {
	p := &v1.Pod{
		Namespace: "default", Name: name, UID: types.UID(name),
		OwnerReferences: []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: "rs", Controller: new(true)}}}
	c := v1.Container{Name: "main", Resources: v1.ResourceRequirements{Limits: v1.ResourceList{"cpu": newQuantity(1)}}}
	for pair := range slices.Chunk(limits, 2) {
		c.Resources.Limits[v1.ResourceName(pair[0])] = resource.MustParse(pair[1])
	}
	p.Spec.NodeName, p.Spec.Containers = node, []v1.Container{c}
	return p
}

// withClaim gives a pod a claim, made from a template unless that is "".
func withClaim(p *v1.Pod, template, claim string) *v1.Pod {
	c := v1.PodResourceClaim{Name: fmt.Sprint("c", len(p.Spec.ResourceClaims))}
	if template == "" {
		c.ResourceClaimName = &claim
	} else {
		c.ResourceClaimTemplateName = &template
		p.Status.ResourceClaimStatuses = append(p.Status.ResourceClaimStatuses, v1.PodResourceClaimStatus{Name: c.Name, ResourceClaimName: &claim})
	}
	p.Spec.ResourceClaims = append(p.Spec.ResourceClaims, c)
	return p
}

func setAll[T runtime.Object](t testing.TB, a *kube.Adapter, objects ...T) {
	t.Helper()
	for _, obj := range objects {
		require.NoError(t, a.Set(obj))
	}
}

func lookupPod(t testing.TB, a *kube.Adapter, name string) kube.Pod {
	t.Helper()
	p, ok := a.Pod("default/" + name)
	require.True(t, ok, name)
	return p
}

// listFeasibleNodes returns the nodes that a pod's shape fits, in order of name.
func listFeasibleNodes(t testing.TB, a *kube.Adapter, name string) (nodes []string) {
	t.Helper()
	shape := lookupPod(t, a, name).Shape
	for _, node := range listNodeNames(a) {
		if a.Cluster().Fits(shape, nodeID(a, node)) {
			nodes = append(nodes, node)
		}
	}
	return nodes
}

// An oracle is Kubernetes' allocator, with the objects that it reads.
type oracle struct {
	classes []*resourcev1.DeviceClass
	slices  []*resourcev1.ResourceSlice // with the taints of rules
	claims  []*resourcev1.ResourceClaim // that are allocated
}

var celCache = cel.NewCache(100, cel.Features{EnableConsumableCapacity: true})

func (o *oracle) List() ([]*resourcev1.DeviceClass, error) { return o.classes, nil }

func (o *oracle) Get(name string) (*resourcev1.DeviceClass, error) {
	for _, c := range o.classes {
		if c.Name == name {
			return c, nil
		}
	}
	return nil, errors.New("no such class")
}

func (o *oracle) newAllocator(t testing.TB) structured.Allocator {
	state := structured.AllocatedState{
		AllocatedDevices:         sets.New[structured.DeviceID](),
		AllocatedSharedDeviceIDs: sets.New[structured.DeviceID](),
		AggregatedCapacity:       structured.NewConsumedCapacityCollection(),
	}
	for _, c := range o.claims {
		for _, r := range c.Status.Allocation.Devices.Results {
			switch id := structured.MakeDeviceID(r.Driver, r.Pool, r.Device); {
			case r.AdminAccess != nil && *r.AdminAccess:
			case r.ShareID != nil:
				state.AllocatedSharedDeviceIDs.Insert(id)
				state.AggregatedCapacity.Insert(structured.NewDeviceConsumedCapacity(id, r.ConsumedCapacity))
			default:
				state.AllocatedDevices.Insert(id)
			}
		}
	}
	features := structured.Features{
		AdminAccess: true, PrioritizedList: true, PartitionableDevices: true, DeviceTaints: true,
		DeviceBindingAndStatus: true, ConsumableCapacity: true, FractionalCapacityRange: true,
	}
	converted := make([]*draapi.ResourceSlice, len(o.slices))
	for i, slice := range o.slices {
		converted[i] = new(draapi.ResourceSlice)
		require.NoError(t, draapi.Convert_v1_ResourceSlice_To_api_ResourceSlice(slice, converted[i], nil))
	}
	allocator, err := structured.NewAllocator(context.Background(), features, state, o, converted, celCache)
	require.NoError(t, err)
	return allocator
}
