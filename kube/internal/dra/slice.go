package dra

import (
	"maps"
	"slices"
	"strconv"
	"strings"
	"unique"

	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/utils/ptr"

	"github.com/snug/snug/gpu"
	"github.com/snug/snug/kube/internal/collections"
)

// A Reader reads ResourceSlices and evaluates selectors. It interns the values that repeat between
// devices and nodes, and is not safe for concurrent use.
type Reader struct {
	isGPU func(driver string) bool

	capacities collections.Memo[string, *capacities]
	counters   collections.Memo[string, *counters]
	selectors  collections.Memo[string, *selector]
	tables     collections.Memo[string, []gpu.Profile]
	migs       collections.Memo[string, *gpu.MIG]
	links      collections.Memo[string, *gpu.Links]
}

// NewReader returns a reader that treats the devices of a driver as GPUs if isGPU returns true for
// it.
func NewReader(isGPU func(driver string) bool) *Reader { return &Reader{isGPU: isGPU} }

// A PoolID names a pool of devices.
type PoolID struct{ Driver, Pool string }

// A Slice is an immutable copy of the relevant fields of a ResourceSlice.
type Slice struct {
	Pool PoolID
	Node string // empty unless its devices belong to one node

	generation, poolSize int64
	devices              []sliceDevice
	counterSets          []counterSet
}

// A sliceDevice is a device as its slice lists it. A node with MIG lists over a hundred, so their
// common values are interned.
type sliceDevice struct {
	name       string
	attributes []unique.Handle[attribute] // in order of name
	capacities *capacities
	consumes   []counterSet
	taints     []resourcev1.DeviceTaint

	takesNodeResources bool // allocating it also takes cpu or memory of the node
}

// An attribute is a device attribute, with its value formatted as text.
type attribute struct {
	name  string
	kind  attributeKind
	value string
}

type attributeKind uint8

const (
	noAttribute   attributeKind = iota
	listAttribute               // its value is not kept
	intAttribute
	boolAttribute
	stringAttribute
	versionAttribute
)

type capacities struct {
	byName    map[resourcev1.QualifiedName]resourcev1.DeviceCapacity
	shareable bool // allowMultipleAllocations
}

// A counterSet holds the counters that a partitionable card provides, or that a device consumes.
type counterSet struct {
	name string
	*counters
}

type counters struct {
	key     string // equal for equal amounts
	amounts map[string]int64
	exact   bool // all amounts are constant whole numbers in range
}

// ReadSlice copies the relevant fields of obj.
func (r *Reader) ReadSlice(obj *resourcev1.ResourceSlice) *Slice {
	spec := &obj.Spec
	s := &Slice{Pool: PoolID{spec.Driver, spec.Pool.Name}, Node: ptr.Deref(spec.NodeName, ""), generation: spec.Pool.Generation, poolSize: spec.Pool.ResourceSliceCount}
	for _, set := range spec.SharedCounters {
		s.counterSets = append(s.counterSets, counterSet{set.Name, r.readCounterSet(set.Counters)})
	}
	s.devices = make([]sliceDevice, len(spec.Devices))
	for i := range spec.Devices {
		in := &spec.Devices[i]
		d := sliceDevice{name: in.Name, attributes: readAttributes(in.Attributes), capacities: r.readCapacities(in)}
		d.takesNodeResources = len(in.NodeAllocatableResources) > 0
		for _, c := range in.ConsumesCounters {
			d.consumes = append(d.consumes, counterSet{c.CounterSet, r.readConsumption(c)})
		}
		for _, taint := range in.Taints {
			d.taints = appendTaint(d.taints, taint)
		}
		s.devices[i] = d
	}
	return s
}

// appendTaint appends t to taints if its effect prevents allocation.
func appendTaint(taints []resourcev1.DeviceTaint, t resourcev1.DeviceTaint) []resourcev1.DeviceTaint {
	if t.Effect != resourcev1.DeviceTaintEffectNoSchedule && t.Effect != resourcev1.DeviceTaintEffectNoExecute {
		return taints
	}
	return append(slices.Clip(taints), resourcev1.DeviceTaint{Key: t.Key, Value: t.Value, Effect: t.Effect})
}

func readAttributes(in map[resourcev1.QualifiedName]resourcev1.DeviceAttribute) []unique.Handle[attribute] {
	out := make([]unique.Handle[attribute], 0, len(in))
	for _, name := range slices.Sorted(maps.Keys(in)) {
		a := attribute{name: string(name), kind: listAttribute}
		switch v := in[name]; {
		case v.IntValue != nil:
			a.kind, a.value = intAttribute, strconv.FormatInt(*v.IntValue, 10)
		case v.BoolValue != nil:
			a.kind, a.value = boolAttribute, strconv.FormatBool(*v.BoolValue)
		case v.StringValue != nil:
			a.kind, a.value = stringAttribute, *v.StringValue
		case v.VersionValue != nil:
			a.kind, a.value = versionAttribute, *v.VersionValue
		}
		out = append(out, unique.Make(a))
	}
	return out
}

// toAPI is the inverse of readAttributes for one attribute.
func (a attribute) toAPI() (v resourcev1.DeviceAttribute) {
	switch a.kind {
	case intAttribute:
		n, _ := strconv.ParseInt(a.value, 10, 64) // FormatInt wrote it
		v.IntValue = &n
	case boolAttribute:
		v.BoolValue = new(a.value == "true")
	case stringAttribute:
		v.StringValue = &a.value
	case versionAttribute:
		v.VersionValue = &a.value
	}
	return v
}

// trimDomain returns the name of an attribute or a capacity without its domain.
func trimDomain[S ~string](name S) string {
	return string(name[strings.IndexByte(string(name), '/')+1:])
}

func (r *Reader) readCapacities(in *resourcev1.Device) *capacities {
	// Encoding a quantity writes to it, so it is done on a copy.
	d := (&resourcev1.Device{Capacity: in.Capacity, AllowMultipleAllocations: in.AllowMultipleAllocations}).DeepCopy()
	text, _ := d.Marshal() // it fails only for a buffer that is too short
	return r.capacities.GetOrCompute(string(text), func() *capacities {
		return &capacities{d.Capacity, ptr.Deref(d.AllowMultipleAllocations, false)}
	})
}

// readCounterSet reads the counters that a pool provides. A consumptionPolicy rounds
// what devices consume, which is not modelled, so it makes the set inexact.
func (r *Reader) readCounterSet(in map[string]resourcev1.Counter) *counters {
	c := &counters{amounts: make(map[string]int64, len(in)), exact: true}
	for name, counter := range in {
		n, exact := toWholeNumber(counter.Value)
		c.amounts[name], c.exact = n, c.exact && exact && counter.ConsumptionPolicy == nil
	}
	return r.internCounters(c)
}

// readConsumption reads the counters that a device consumes. The result is inexact if
// an amount depends on the claim (valueFrom), or if compatibilityGroups restrict which
// devices may be allocated together.
func (r *Reader) readConsumption(in resourcev1.DeviceCounterConsumption) *counters {
	c := &counters{amounts: make(map[string]int64, len(in.Counters)), exact: len(in.CompatibilityGroups) == 0}
	for name, counter := range in.Counters {
		n, exact := int64(maxAmount), false
		if counter.Value != nil {
			n, exact = toWholeNumber(*counter.Value)
		}
		c.amounts[name], c.exact = n, c.exact && exact
	}
	return r.internCounters(c)
}

// internCounters sets c.key and returns the shared instance that equals c.
func (r *Reader) internCounters(c *counters) *counters {
	var text []byte
	for _, name := range slices.Sorted(maps.Keys(c.amounts)) {
		text = strconv.AppendInt(strconv.AppendQuote(text, name), c.amounts[name], 10)
	}
	c.key = string(strconv.AppendBool(text, c.exact))
	return r.counters.GetOrCompute(c.key, func() *counters { return c })
}

// maxAmount is small enough that neither its thousandths nor the sum over a card overflow an int64.
const maxAmount = 1 << 50

// toWholeNumber returns a quantity rounded up, and whether that is exact and in range.
func toWholeNumber(q resource.Quantity) (int64, bool) {
	if estimate := q.AsApproximateFloat64(); !(estimate >= 0 && estimate <= maxAmount) {
		return maxAmount, false
	}
	n := q.Value()
	return n, q.CmpInt64(n) == 0
}

// A TaintRule is a copy of the spec of a DeviceTaintRule.
type TaintRule struct {
	spec resourcev1.DeviceTaintRuleSpec
}

// ReadTaintRule copies the spec of obj.
func ReadTaintRule(obj *resourcev1.DeviceTaintRule) TaintRule { return TaintRule{*obj.Spec.DeepCopy()} }

// MayApplyTo reports whether the rule may taint devices of a pool.
func (t TaintRule) MayApplyTo(pool PoolID) bool {
	s := t.spec.DeviceSelector
	return s != nil && ptr.Deref(s.Driver, pool.Driver) == pool.Driver && ptr.Deref(s.Pool, pool.Pool) == pool.Pool
}

func (t TaintRule) selectsDevice(id DeviceID) bool {
	return t.MayApplyTo(id.PoolID) && ptr.Deref(t.spec.DeviceSelector.Device, id.Name) == id.Name
}

// selectCurrentSlices returns the slices of pool that the allocator uses for node, and whether they form
// a complete and valid pool.
func selectCurrentSlices(pool []*Slice, node string) (current []*Slice, usable bool) {
	var newest *Slice
	for _, s := range pool {
		if (s.Node == node || s.Node == "") && (newest == nil || s.generation > newest.generation) {
			newest = s
		}
	}
	if newest == nil {
		return nil, true
	}
	var local []*Slice
	obsolete := false
	for _, s := range pool {
		obsolete = obsolete || s.generation > newest.generation
		if s.generation == newest.generation {
			current = append(current, s)
			if s.Node == node {
				local = append(local, s)
			}
		}
	}
	// The allocator considers other nodes' slices only if the node's own are fewer than
	// resourceSliceCount.
	switch {
	case int64(len(local)) == newest.poolSize:
		return local, isValidPool(local, node)
	case obsolete:
		return nil, true
	}
	return current, int64(len(current)) == newest.poolSize && isValidPool(current, node)
}

// isValidPool reports whether device and counter set names are unique, and every consumed counter
// exists.
func isValidPool(pool []*Slice, node string) bool {
	sets, names := map[string]*counters{}, map[string]bool{}
	for _, s := range pool {
		for _, set := range s.counterSets {
			if sets[set.name] != nil {
				return false
			}
			sets[set.name] = set.counters
		}
	}
	for _, s := range pool {
		for _, d := range s.devices {
			if s.Node == node && names[d.name] {
				return false
			}
			names[d.name] = names[d.name] || s.Node == node
			for _, use := range d.consumes {
				if !sets[use.name].hasAll(use.counters) {
					return false
				}
			}
		}
	}
	return true
}

func (c *counters) hasAll(other *counters) bool {
	if c == nil {
		return false
	}
	for name := range other.amounts {
		if _, ok := c.amounts[name]; !ok {
			return false
		}
	}
	return true
}
