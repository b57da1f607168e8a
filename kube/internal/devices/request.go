// Package devices tracks the devices that reach pods through a device plugin, DRA, HAMi
// or KAI. It handles them in three steps:
//
//   - Conversion records what a pod asks for in its [Attributes].
//   - [Tracker.Resolve] turns those into a [Request], given the known DeviceClasses, claims
//     and nodes. The caller does this once for each group of equivalent pods.
//   - [Tracker.Assign] and [Tracker.Place] move a node's placements onto the devices that
//     the cluster's objects report for its pods. See assign.go.
//
// The [Tracker] holds no pods. Its methods mark requests and nodes as dirty, and at the end
// of each event the caller collects them with [Tracker.TakeRequestsChanged] and
// [Tracker.TakeDirtyNodes].
package devices

import (
	"cmp"
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/kube/internal/collections"
	"github.com/snug/snug/kube/internal/kinds"
	"github.com/snug/snug/kube/internal/object"
	"github.com/snug/snug/kube/internal/resources"
)

// A deviceManager is the system that allocates a node's GPUs, or serves a pod's request.
type deviceManager string

const (
	managerPlugin deviceManager = ""
	managerDRA    deviceManager = "dra"
	managerHAMi   deviceManager = "hami"
	managerKAI    deviceManager = "kai" // only for pods: KAI shares the GPUs of the device plugin
)

// The labels and resources that the tracker adds to nodes.
const (
	ManagerLabel     = "snug/gpus"   // managerDRA or managerHAMi
	ClaimLabelPrefix = "snug/claim-" // followed by the key of a claim that the node can allocate
	countedPrefix    = "dra/"        // followed by a driver or a selection; see selections.go
)

const (
	reasonClaims      = "cannot allocate all claims"
	reasonClaimedNode = "resourceclaim not available on the node"
	reasonManager     = "node(s) had GPUs that another device manager allocates"
)

// InventoryRef is the dependency of a group on the cluster-wide device inventory.
var InventoryRef = object.Ref{Kind: "devices"}

// Attributes are the device requests of a pod. They are zero for most pods.
type Attributes struct {
	request  string // its gpu.Request without DRA, as JSON
	resource string // the extended resource of that request, if any
	manager  deviceManager

	extended          collections.StringList // the name and amount of each other resource that DRA could serve
	claims            collections.StringList // for each claim, its name in the pod, then its source's kind and name
	reservation       bool                   // it is a KAI pod that only holds a card for others
	excludesTenants   bool                   // it shares a KAI card in a mode that other pods cannot join
	multiGPUContainer bool                   // one container requests several GPUs

	// These two are set only if the pod requests devices.
	namespace string
	unbound   bool // spec.nodeName is empty

	Override
}

// An Override describes how a pod's allocated devices differ from what its spec requests.
type Override struct {
	// detached is true if the pod's request omits its devices, which placeholders hold instead.
	detached bool
	// extraCounted has the resource of a selection once for each of the pod's devices that is in
	// it, although the pod's request does not imply that.
	extraCounted collections.StringList
	// generated holds pairs of a claim name in the pod and the ResourceClaim that was generated for
	// it, which replaces the template.
	generated        collections.StringList
	unmodelledReason string // added to the pod's unmodelled constraints
}

// extendedResourceClaim is the name, in Override.generated, of the claim for extended resources.
const extendedResourceClaim = ""

// HasGeneratedClaims reports whether generated ResourceClaims replace the pod's templates.
func (o Override) HasGeneratedClaims() bool { return o.generated != "" }

// IsReservation reports whether the pod only reserves a card for KAI's pods.
func (a Attributes) IsReservation() bool { return a.reservation }

// UsesSharingScheduler reports whether HAMi or KAI allocates the pod's GPUs.
func (a Attributes) UsesSharingScheduler() bool { return a.manager != managerPlugin }

// AddShares converts the HAMi resources and KAI annotations of a defaulted pod into r.GPU.
// It appends what it cannot model to unmodelled.
func (a *Attributes) AddShares(pod *v1.Pod, r *fit.Request, unmodelled *collections.StringList) {
	a.addHAMiShare(pod, r, unmodelled)
	a.addKAIShare(pod, r, unmodelled)
}

// RecordRequest records the devices that a defaulted pod and its converted request r
// ask for. It appends what it cannot model to unmodelled.
func (a *Attributes) RecordRequest(pod *v1.Pod, r *fit.Request, unmodelled *collections.StringList) {
	if requestsGPUs(&r.GPU) || len(pod.Spec.ResourceClaims) > 0 && !reflect.ValueOf(r.GPU).IsZero() {
		text, _ := json.Marshal(r.GPU) // it has only numbers and strings
		a.request = string(text)
	}
	if requestsGPUs(&r.GPU) {
		a.resource, a.multiGPUContainer = cmp.Or(r.GPUResource, fit.GPU), hasMultiGPUContainer(pod)
	}
	appendSharedGPUResources(r, unmodelled)
	for _, name := range slices.Sorted(maps.Keys(r.Resources)) {
		if r.Resources[name] > 0 && (resources.IsExtended(v1.ResourceName(name)) || strings.HasPrefix(name, resourcev1.ResourceDeviceClassPrefix)) {
			a.extended.Append(name, strconv.FormatInt(r.Resources[name], 10))
		}
	}
	for _, claim := range pod.Spec.ResourceClaims {
		switch {
		case claim.ResourceClaimName != nil:
			a.claims.Append(claim.Name, kinds.ResourceClaim, *claim.ResourceClaimName)
		case claim.ResourceClaimTemplateName != nil:
			a.claims.Append(claim.Name, kinds.ResourceClaimTemplate, *claim.ResourceClaimTemplateName)
		default:
			unmodelled.Appendf("DRA resource claim %q", claim.Name)
		}
	}
	if a.isSet() {
		a.namespace, a.unbound = pod.Namespace, pod.Spec.NodeName == ""
	}
}

func requestsGPUs(r *gpu.Request) bool {
	return r.Count != 0 || r.Share != 0 || r.Memory != 0 || r.MemoryShare != 0 || r.Profile != "" || len(r.Profiles) > 0
}

func (a *Attributes) isSet() bool { return *a != Attributes{} }

// A podClaim is an entry of a pod's spec.resourceClaims.
type podClaim struct {
	name   string
	source object.Ref // a ResourceClaim or a template
}

// listClaims returns the claims of a pod. generated, in the format of Override.generated, holds
// the ResourceClaims that replace templates.
func (a *Attributes) listClaims(generated collections.StringList) (claims []podClaim) {
	generatedNames := generated.ToMap()
	for fields := range slices.Chunk(a.claims.Items(), 3) {
		claim := podClaim{fields[0], object.NewRef(fields[1], a.namespace, fields[2])}
		if name, ok := generatedNames[claim.name]; ok {
			claim.source = object.NewRef(kinds.ResourceClaim, a.namespace, name)
		}
		claims = append(claims, claim)
	}
	if name, ok := generatedNames[extendedResourceClaim]; ok {
		claims = append(claims, podClaim{name, object.NewRef(kinds.ResourceClaim, a.namespace, name)})
	}
	return claims
}

// Dependencies lists the objects that Resolve reads for a pod.
func (a *Attributes) Dependencies() []object.Ref {
	if !a.isSet() {
		return nil
	}
	refs := []object.Ref{InventoryRef}
	for _, claim := range a.listClaims(a.generated) {
		if !slices.Contains(refs, claim.source) {
			refs = append(refs, claim.source)
		}
	}
	return refs
}

// A Request is the part of a fit.Request that follows from Attributes.
type Request struct {
	gpu         gpu.Request
	resource    string
	amounts     fit.Resources // of extended resources and counted devices
	constraints []fit.Constraint
	Unmodelled  []object.Unmodelled

	UnallocatedClaims []object.Ref // the ResourceClaims that the pod names and that are not allocated
	SharedDevices     []string     // the devices of the allocated ResourceClaims that the pod names
}

// UpdateRequest sets the parts of a request that concern devices, and returns them.
// It returns nil for a pod that asks for none.
func (t *Tracker) UpdateRequest(r *fit.Request, attributes *Attributes) *Request {
	if !attributes.isSet() {
		return nil
	}
	resolved := t.Resolve(attributes)
	r.GPU, r.GPUResource = resolved.gpu, resolved.resource
	extended := attributes.extended.ToMap()
	maps.DeleteFunc(r.Resources, func(name string, _ int64) bool { return extended.Has(name) || strings.HasPrefix(name, countedPrefix) })
	if r.Resources == nil {
		r.Resources = fit.Resources{}
	}
	maps.Copy(r.Resources, resolved.amounts)
	r.Constraints = append(slices.DeleteFunc(r.Constraints, func(c fit.Constraint) bool {
		return c.Reason == reasonClaims || c.Reason == reasonClaimedNode || c.Reason == reasonManager || c.Reason == reasonMPS
	}), resolved.constraints...)
	return resolved
}
