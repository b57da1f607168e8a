package devices

import (
	"cmp"
	"errors"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/utils/ptr"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/kube/internal/collections"
	"github.com/snug/snug/kube/internal/dra"
	"github.com/snug/snug/kube/internal/object"
	"github.com/snug/snug/kube/internal/selectors"
)

// A Tracker holds the DRA objects of a cluster and the device state of its nodes.
type Tracker struct {
	cluster *fit.Cluster
	nodes   map[string]*nodeState // by node name

	gpuResource string // the resource that DRA GPUs count as
	reader      *dra.Reader
	cardTables  collections.Memo[string, *gpu.Cards]

	slices             map[string]*dra.Slice
	pools              map[dra.PoolID][]*dra.Slice
	poolsOnNode        map[string][]dra.PoolID // the pool of each slice, by node name; "" for slices that several nodes reach
	taintRules         map[string]dra.TaintRule
	remote             nodeState               // the devices that several nodes reach
	nodesWithInventory map[*nodeState]struct{} // including remote

	classes        map[string]*deviceClass
	selectors      dra.Classes
	claimSpecs     map[string]*claimSpec // by the claim's key
	resourceClaims map[object.Ref]*resourceClaim
	claimsInPool   map[dra.PoolID][]object.Ref

	// nodeCounts counts nodes by deviceManager, by sharingMode, and by each extended resource that
	// they list.
	nodeCounts map[string]int
	relations  map[relation]int

	// The state that events have left to reconcile.
	requestsChanged bool // Resolve may give other results
	dirtyNodes      map[string]struct{}
}

// NewTracker returns a tracker for the nodes of cluster. devices are the extended resources
// that count as whole devices, and drivers the DRA drivers of GPUs, or nil for the default.
func NewTracker(cluster *fit.Cluster, devices, drivers []string) *Tracker {
	t := &Tracker{
		cluster:            cluster,
		nodes:              map[string]*nodeState{},
		slices:             map[string]*dra.Slice{},
		pools:              map[dra.PoolID][]*dra.Slice{},
		poolsOnNode:        map[string][]dra.PoolID{},
		taintRules:         map[string]dra.TaintRule{},
		nodesWithInventory: map[*nodeState]struct{}{},
		classes:            map[string]*deviceClass{},
		selectors:          dra.Classes{},
		claimSpecs:         map[string]*claimSpec{},
		resourceClaims:     map[object.Ref]*resourceClaim{},
		claimsInPool:       map[dra.PoolID][]object.Ref{},
		nodeCounts:         map[string]int{},
		relations:          map[relation]int{},
		dirtyNodes:         map[string]struct{}{},
	}
	if slices.Contains(devices, fit.GPU) {
		t.gpuResource = fit.GPU
	} else if len(devices) > 0 {
		t.gpuResource = devices[0]
	}
	drivers = slices.Clone(drivers)
	t.reader = dra.NewReader(func(driver string) bool {
		return len(devices) > 0 && (slices.Contains(drivers, driver) || drivers == nil && strings.HasPrefix(driver, "gpu."))
	})
	return t
}

// A claimSpec is the requests and constraints that any number of claims and templates have in
// common, with the outcomes on all nodes.
type claimSpec struct {
	claim         *dra.Claim
	refCount      int
	outcomeCounts map[outcome]int // the number of nodes with each outcome, except those that cannot allocate the claim
}

// An outcome summarizes the [dra.MatchResult] of one node, or of the whole cluster.
type outcome struct {
	served           bool
	demand           dra.Demand
	pairedSelection  string // the dra.Pairing.Selection, if any
	remoteRequests   dra.RequestSet
	filtersNodes     bool   // only in a merged outcome: nodes without an outcome cannot allocate the claim
	partial          bool   // the claim accepts only some of a node's healthy cards
	unmodelledReason string // why the outcome is not exact; it follows the word "as"
}

// nodeRequirement selects the nodes that may be able to allocate s.
func (s *claimSpec) nodeRequirement() fit.Requirement {
	return fit.Requirement{Key: ClaimLabelPrefix + s.claim.Key, Operator: fit.Exists}
}

// mergeOutcomes combines the outcomes of spec on all nodes. A shape has one demand for every node, so
// the result has a demand only if they agree.
func (t *Tracker) mergeOutcomes(spec *claimSpec) (sum outcome) {
	skipped, err := spec.claim.Check(t.selectors)
	if err == nil && len(t.slices) == 0 {
		return outcome{unmodelledReason: "no ResourceSlices are in the input"}
	}
	demandsDiffer := false
	for o := range spec.outcomeCounts {
		if o.served {
			demandsDiffer = demandsDiffer || sum.served && o.demand != sum.demand
			sum.served, sum.demand, sum.partial = true, o.demand, sum.partial || o.partial
		}
		sum.unmodelledReason, sum.pairedSelection = max(sum.unmodelledReason, o.unmodelledReason), max(sum.pairedSelection, o.pairedSelection)
	}
	if demandsDiffer {
		sum = outcome{unmodelledReason: cmp.Or(sum.unmodelledReason, "it takes different kinds or numbers of devices on different nodes")}
	}
	if err != nil {
		sum.unmodelledReason = err.Error()
	}
	sum.filtersNodes = len(t.slices) > 0 && skipped|t.remote.matches[spec].RemoteRequests != spec.claim.AllRequests()
	return sum
}

// acquireSpec returns the claimSpec of claim. The caller must pass it to releaseSpec.
func (t *Tracker) acquireSpec(claim *dra.Claim) (spec *claimSpec, err error) {
	if spec = t.claimSpecs[claim.Key]; spec == nil {
		spec = &claimSpec{claim: claim, outcomeCounts: map[outcome]int{}}
		t.claimSpecs[claim.Key] = spec
		if t.matchSpec(&t.remote, spec) { // first, as in matchAllNodes
			t.updateOutcomes(&t.remote)
		}
		for node := range t.nodesWithInventory {
			if node != &t.remote && t.matchSpec(node, spec) {
				err = errors.Join(err, t.syncNode(node))
			}
		}
	}
	spec.refCount++
	return spec, err
}

func (t *Tracker) releaseSpec(spec *claimSpec) (err error) {
	if spec.refCount--; spec.refCount > 0 {
		return nil
	}
	delete(t.claimSpecs, spec.claim.Key)
	for node := range t.nodesWithInventory {
		if _, hasMatch := node.matches[spec]; hasMatch {
			delete(node.matches, spec)
			err = errors.Join(err, t.syncNode(node))
		}
	}
	return err
}

type deviceClass struct {
	name     string
	spec     *claimSpec // for one of its devices
	resource string     // the extended resource that it serves
	created  time.Time
}

// ApplyDeviceClass stores or deletes a DeviceClass.
func (t *Tracker) ApplyDeviceClass(r object.Ref, obj *resourcev1.DeviceClass, event object.EventType) (err error) {
	old, classSelectors := t.classes[r.Name], obj.Spec.DeepCopy().Selectors
	if old == nil || event == object.Delete || !reflect.DeepEqual(classSelectors, t.selectors[r.Name]) {
		object.Store(t.selectors, r.Name, classSelectors, event)
		err = t.matchAllNodes()
	}
	class := &deviceClass{name: r.Name, resource: ptr.Deref(obj.Spec.ExtendedResourceName, ""), created: obj.CreationTimestamp.Time}
	if event == object.Upsert {
		var acquireErr error
		class.spec, acquireErr = t.acquireSpec(dra.NewSingleDeviceClaim(r.Name))
		err = errors.Join(err, acquireErr)
	}
	object.Store(t.classes, r.Name, class, event)
	if old != nil {
		err = errors.Join(err, t.releaseSpec(old.spec))
	}
	t.requestsChanged = true
	return err
}

// findClassForResource returns the class that serves an extended resource, or nil. If several do,
// it returns the newest, and among those the first by name.
func (t *Tracker) findClassForResource(resource string) (found *deviceClass) {
	if name, ok := strings.CutPrefix(resource, resourcev1.ResourceDeviceClassPrefix); ok {
		return t.classes[name]
	}
	for _, c := range t.classes {
		if c.resource == resource && (found == nil || cmp.Or(c.created.Compare(found.created), strings.Compare(found.name, c.name)) > 0) {
			found = c
		}
	}
	return found
}

// ApplySlice stores or deletes a ResourceSlice.
func (t *Tracker) ApplySlice(r object.Ref, obj *resourcev1.ResourceSlice, event object.EventType) error {
	var nodes []string
	var pools []dra.PoolID
	hadSlices := len(t.slices) > 0
	if old := t.slices[r.Name]; old != nil {
		delete(t.slices, r.Name)
		collections.RemoveValue(t.pools, old.Pool, old)
		collections.RemoveValue(t.poolsOnNode, old.Node, old.Pool)
		nodes, pools = append(nodes, old.Node), append(pools, old.Pool)
	}
	if event == object.Upsert {
		slice := t.reader.ReadSlice(obj)
		t.slices[r.Name] = slice
		t.pools[slice.Pool] = append(t.pools[slice.Pool], slice)
		t.poolsOnNode[slice.Node] = append(t.poolsOnNode[slice.Node], slice.Pool)
		pools = append(pools, slice.Pool)
	}
	t.requestsChanged = t.requestsChanged || hadSlices != (len(t.slices) > 0)
	return t.rebuildInventories(append(nodes, t.listPoolNodes(pools)...))
}

// ApplyTaintRule stores or deletes a DeviceTaintRule.
func (t *Tracker) ApplyTaintRule(r object.Ref, obj *resourcev1.DeviceTaintRule, event object.EventType) error {
	old, rule := t.taintRules[r.Name], dra.ReadTaintRule(obj)
	object.Store(t.taintRules, r.Name, rule, event)
	if reflect.DeepEqual(old, t.taintRules[r.Name]) {
		return nil // only its status has changed
	}
	pools := slices.DeleteFunc(slices.Collect(maps.Keys(t.pools)), func(p dra.PoolID) bool { return !old.MayApplyTo(p) && !rule.MayApplyTo(p) })
	return t.rebuildInventories(t.listPoolNodes(pools))
}

// listPoolNodes returns the node of each slice of the pools.
func (t *Tracker) listPoolNodes(pools []dra.PoolID) (nodes []string) {
	for _, pool := range pools {
		for _, slice := range t.pools[pool] {
			nodes = append(nodes, slice.Node)
		}
	}
	return nodes
}

// A resourceClaim is a ResourceClaim, or a template, which is never allocated.
type resourceClaim struct {
	key       string     // the Key of its dra.Claim
	spec      *claimSpec // nil once it is allocated
	allocated bool
	results   []dra.Result
	nodeTerms []fit.NodeTerm // where its devices can be used; nil means anywhere
	consumers int
	deleting  bool
}

func (c *resourceClaim) listPools() (pools []dra.PoolID) {
	for _, r := range c.results {
		if !slices.Contains(pools, r.ID.PoolID) {
			pools = append(pools, r.ID.PoolID)
		}
	}
	return pools
}

// ApplyClaimTemplate stores or deletes a ResourceClaimTemplate.
func (t *Tracker) ApplyClaimTemplate(r object.Ref, obj *resourcev1.ResourceClaimTemplate, event object.EventType) error {
	return t.replaceClaim(r, &resourceClaim{}, &obj.Spec.Spec, event)
}

// ApplyResourceClaim stores or deletes a ResourceClaim.
func (t *Tracker) ApplyResourceClaim(r object.Ref, obj *resourcev1.ResourceClaim, event object.EventType) error {
	c := &resourceClaim{consumers: len(obj.Status.ReservedFor), deleting: obj.DeletionTimestamp != nil}
	if allocation := obj.Status.Allocation; allocation != nil {
		c.allocated, c.results = true, dra.ReadResults(allocation)
		if allocation.NodeSelector != nil {
			c.nodeTerms, _ = selectors.ConvertNodeSelector(allocation.NodeSelector)
		}
	}
	return t.replaceClaim(r, c, &obj.Spec, event)
}

func (t *Tracker) replaceClaim(r object.Ref, c *resourceClaim, spec *resourcev1.ResourceClaimSpec, event object.EventType) (err error) {
	var pools []dra.PoolID
	old := t.resourceClaims[r]
	if event == object.Upsert {
		claim := dra.ReadClaim(&spec.Devices)
		if c.key = claim.Key; !c.allocated {
			c.spec, err = t.acquireSpec(claim)
		}
		pools = c.listPools()
		for _, pool := range pools {
			t.claimsInPool[pool] = append(t.claimsInPool[pool], r)
		}
	}
	if old != nil {
		for _, pool := range old.listPools() {
			collections.RemoveValue(t.claimsInPool, pool, r)
			pools = append(pools, pool)
		}
		if old.spec != nil {
			err = errors.Join(err, t.releaseSpec(old.spec))
		}
	}
	object.Store(t.resourceClaims, r, c, event)
	for _, name := range t.listPoolNodes(pools) {
		t.MarkNodeDirty(name)
	}
	return err
}
