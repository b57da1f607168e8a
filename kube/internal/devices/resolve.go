package devices

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	resourcev1 "k8s.io/api/resource/v1"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/kube/internal/dra"
	"github.com/snug/snug/kube/internal/kinds"
	"github.com/snug/snug/kube/internal/object"
)

// A resolver computes one Request.
type resolver struct {
	*Tracker
	Request
	demand          dra.Demand // the sum over all claims
	pairedSelection string     // of the claims that pair GPUs with other devices
	classes         []string   // the card class of each claim for GPUs; "" if it accepts every card of its nodes
}

// Resolve returns the request of a pod with attributes, given the objects that t holds.
func (t *Tracker) Resolve(attributes *Attributes) *Request {
	r := resolver{Tracker: t, amounts: fit.Resources{}}
	hasExtendedClaim := attributes.generated.ToMap().Has(extendedResourceClaim)
	if attributes.request != "" && !attributes.detached {
		_ = json.Unmarshal([]byte(attributes.request), &r.gpu) // RecordRequest wrote it
		r.resource = attributes.resource
	}
	if requestsGPUs(&r.gpu) {
		r.addGPUs(attributes)
	}
	for pair := range slices.Chunk(attributes.extended.Items(), 2) {
		amount, _ := strconv.ParseInt(pair[1], 10, 64) // likewise
		if name := pair[0]; !hasExtendedClaim || r.findClassForResource(name) == nil || r.nodeCounts[name] > 0 {
			r.addExtended(name, amount)
		}
	}
	for _, claim := range attributes.listClaims(attributes.generated) {
		r.addClaim(fmt.Sprintf("DRA resource claim %q", claim.name), claim.source, !attributes.unbound)
	}
	if attributes.unmodelledReason != "" {
		r.addUnmodelledf("%s", attributes.unmodelledReason)
	}
	r.addDemandToRequest()
	for _, name := range attributes.extraCounted.Items() {
		r.amounts[name]++
	}
	return &r.Request
}

func (r *resolver) addUnmodelledf(format string, args ...any) {
	r.Unmodelled = append(r.Unmodelled, object.Unmodelled{Description: fmt.Sprintf(format, args...)})
}

// addNodeConstraint restricts the pod to the nodes that meet any of requirements.
func (r *resolver) addNodeConstraint(reason string, requirements ...fit.Requirement) {
	c := fit.Constraint{Reason: reason}
	for _, requirement := range requirements {
		c.Terms = append(c.Terms, fit.NodeTerm{Labels: []fit.Requirement{requirement}})
	}
	r.constraints = append(r.constraints, c)
}

func managerRequirement(op fit.Operator, manager deviceManager) fit.Requirement {
	return fit.Requirement{Key: ManagerLabel, Operator: op, Values: []string{string(manager)}}
}

// addGPUs restricts a request for GPUs to the nodes whose device manager can serve it.
func (r *resolver) addGPUs(attributes *Attributes) {
	switch attributes.manager {
	case managerHAMi:
		if r.nodeCounts[string(managerHAMi)] == 0 {
			r.addUnmodelledf("its HAMi share, as no node has the annotation %s", hamiNodeAnnotation)
			return
		}
		if r.nodeCounts[scaledHAMiKey] > 0 && r.gpu.Share > 0 {
			r.addUnmodelledf("its HAMi share, as some cards scale their cores")
		}
		r.addNodeConstraint(reasonManager, managerRequirement(fit.In, managerHAMi))
	case managerKAI:
		if r.nodeCounts[string(managerHAMi)]+r.nodeCounts[string(managerDRA)] > 0 {
			r.addNodeConstraint(reasonManager, fit.Requirement{Key: ManagerLabel, Operator: fit.DoesNotExist})
		}
	default:
		r.addWholeGPUs()
		if attributes.multiGPUContainer && r.nodeCounts[string(sharingMPS)] > 0 {
			r.addNodeConstraint(reasonMPS, fit.Requirement{Key: sharingLabel, Operator: fit.NotIn, Values: []string{string(sharingMPS)}})
		}
	}
}

// addWholeGPUs handles a device resource, which some nodes may serve by DRA.
func (r *resolver) addWholeGPUs() {
	name, notDRA := r.resource, managerRequirement(fit.NotIn, managerDRA)
	if class := r.findClassForResource(name); class != nil && r.gpu.Count > 0 {
		switch merged := r.mergeOutcomes(class.spec); {
		case name != r.gpuResource && r.nodeCounts[name] == 0 && merged.served:
			count := r.gpu.Count
			r.gpu.Count, r.resource = 0, ""
			r.addClaimSpec(fmt.Sprintf("dynamic allocation of %q", name), class.spec, count)
			return
		case !merged.served && merged.unmodelledReason == "":
		case name != r.gpuResource, merged.unmodelledReason != "", merged.demand != dra.Demand{Count: 1}, merged.partial && r.nodeCounts[name] > 0:
			r.addUnmodelledf("dynamic allocation of %q, which may serve it on nodes that list none", name)
		default:
			if merged.partial {
				r.gpu.Class = class.spec.claim.Key
			}
			r.addNodeConstraint(reasonClaims, notDRA, class.spec.nodeRequirement())
			return
		}
	}
	if r.nodeCounts[string(managerDRA)] > 0 && name == r.gpuResource {
		r.addNodeConstraint(reasonManager, notDRA)
	}
}

// addExtended handles any other extended resource. A node that lists it serves it from a device
// plugin. Any other node serves it by DRA, if a DeviceClass maps it.
func (r *resolver) addExtended(name string, amount int64) {
	class := r.findClassForResource(name)
	if class == nil {
		r.amounts[name] = amount
		if strings.HasPrefix(name, resourcev1.ResourceDeviceClassPrefix) {
			r.addUnmodelledf("dynamic allocation of %q", name)
		}
		return
	}
	switch merged := r.mergeOutcomes(class.spec); {
	case merged.served && r.nodeCounts[name] == 0 && amount <= resourcev1.AllocationResultsMaxSize:
		r.addClaimSpec(fmt.Sprintf("dynamic allocation of %q", name), class.spec, int(amount))
	case merged.served || merged.unmodelledReason != "":
		r.addUnmodelledf("dynamic allocation of %q, which may serve it on nodes that list none", name)
		fallthrough
	default:
		r.amounts[name] = amount
	}
}

func (r *resolver) addClaim(description string, source object.Ref, bound bool) {
	c := r.resourceClaims[source]
	switch {
	case c == nil:
		r.Unmodelled = append(r.Unmodelled, object.Unmodelled{Description: fmt.Sprintf("%s, as %v is not in the input", description, source), MissingKind: source.Kind})
		return
	case source.Kind == kinds.ResourceClaimTemplate:
	case bound:
		r.addUnmodelledf("%s, which would not move with it", description)
	case c.deleting:
		r.addUnmodelledf("%s, which is being deleted", description)
	case c.consumers >= resourcev1.ResourceClaimReservedForMaxSize:
		r.addUnmodelledf("%s, which has reached its limit of consumers", description)
	}
	for _, result := range c.results {
		r.SharedDevices = append(r.SharedDevices, result.ID.Name)
	}
	switch {
	case c.allocated && c.nodeTerms != nil:
		r.constraints = append(r.constraints, fit.Constraint{Terms: c.nodeTerms, Reason: reasonClaimedNode})
	case c.allocated, slices.Contains(r.UnallocatedClaims, source):
	default:
		r.addClaimSpec(description, c.spec, 1)
		if source.Kind == kinds.ResourceClaim {
			r.UnallocatedClaims = append(r.UnallocatedClaims, source)
		}
	}
}

// addClaimSpec adds copies claims of spec. description names them in the pod's unmodelled constraints.
func (r *resolver) addClaimSpec(description string, spec *claimSpec, copies int) {
	merged := r.mergeOutcomes(spec)
	if merged.unmodelledReason != "" {
		r.addUnmodelledf("%s, as %s", description, merged.unmodelledReason)
	}
	if !merged.filtersNodes {
		return
	}
	r.addNodeConstraint(reasonClaims, spec.nodeRequirement())
	r.pairedSelection = cmp.Or(r.pairedSelection, merged.pairedSelection)
	class := ""
	if merged.partial && merged.unmodelledReason == "" {
		class = spec.claim.Key
	}
	sum, ok := r.demand, true
	for range copies {
		if sum, ok = sum.Add(merged.demand); !ok {
			break
		}
	}
	if merged.demand.HasGPU() {
		ok = ok && !requestsGPUs(&r.gpu) && (len(r.classes) == 0 || r.classes[0] == class)
	}
	if !ok {
		r.addUnmodelledf("%s, as it cannot be combined with the pod's other device requests", description)
		return
	}
	if r.demand = sum; merged.demand.HasGPU() {
		r.classes = append(r.classes, class)
	}
}

// addDemandToRequest adds the sum of the pod's DRA demands to the request.
func (r *resolver) addDemandToRequest() {
	r.addCountedDevices()
	if !r.demand.HasGPU() {
		return
	}
	// The GPU constraints that a hook has set apply to DRA GPUs too, except links to MIG instances.
	request, edited := r.demand.GPU(), r.gpu
	request.Class, request.Models, request.MinNIC = r.classes[0], edited.Models, edited.MinNIC
	if len(request.Profiles) == 0 {
		request.MinLink, request.MaxNUMA = max(request.MinLink, edited.MinLink), edited.MaxNUMA
	}
	r.gpu, r.resource = request, r.gpuResource
}
