package devices

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/kube/internal/collections"
	"github.com/snug/snug/kube/internal/kinds"
	"github.com/snug/snug/kube/internal/object"
)

// readGeneratedClaims returns the ResourceClaims that were generated for pod, in the format of
// Override.generated.
func readGeneratedClaims(pod *v1.Pod) (pairs collections.StringList) {
	for _, status := range pod.Status.ResourceClaimStatuses {
		if status.ResourceClaimName != nil {
			pairs.Append(status.Name, *status.ResourceClaimName)
		}
	}
	if status := pod.Status.ExtendedResourceClaimStatus; status != nil {
		pairs.Append(extendedResourceClaim, status.ResourceClaimName)
	}
	return pairs
}

// assignClaims returns the assignment of p, from its generated claims. nodeAssignment is nil for a
// pod that is on no known node.
//
// A replacement pod gets new claims from the templates. The pod's placement therefore holds the
// devices only if its claims equal the templates and the allocation matches the request.
func (t *Tracker) assignClaims(p Pod, nodeAssignment *NodeAssignment) (assignment Assignment) {
	attributes := &p.Attributes
	templates := map[string]*resourceClaim{}
	for _, claim := range attributes.listClaims("") {
		templates[claim.name] = t.resourceClaims[claim.source]
	}
	var generated collections.StringList
	var allocated []object.Ref
	matchesTemplates := true
	for pair := range slices.Chunk(p.Reported.claims.Items(), 2) {
		ref := object.NewRef(kinds.ResourceClaim, attributes.namespace, pair[1])
		claim, template, isExtended := t.resourceClaims[ref], templates[pair[0]], pair[0] == extendedResourceClaim
		if claim == nil {
			if isExtended && (nodeAssignment == nil || nodeAssignment.node.inventory == nil) {
				assignment.unmodelledReason = fmt.Sprintf("DRA resource claim %q", ref.Name)
			}
			continue
		}
		generated.Append(pair...)
		matchesTemplates = matchesTemplates && claim.consumers <= 1 && (isExtended || template != nil && template.key == claim.key)
		if claim.allocated {
			allocated = append(allocated, ref)
		}
	}
	if matchesTemplates && allocated == nil {
		return assignment
	}
	if nodeAssignment != nil {
		allocations, counted, names, complete := t.listAllocations(allocated, nodeAssignment.node)
		request := t.requestWithoutOverride(p)
		grant, matches := nodeAssignment.buildGrant(&request.gpu, allocations)
		if attributes.resource != "" && !nodeAssignment.node.hasDRAGPUs() {
			grant, matches = gpu.Grant{}, allocations == nil // its GPUs are the device plugin's
		}
		requested := maps.Clone(request.amounts)
		maps.DeleteFunc(requested, func(name string, _ int64) bool { return !strings.HasPrefix(name, countedPrefix) })
		extra, coversRequest := subtractCounted(counted, requested)
		if matchesTemplates && complete && matches && coversRequest {
			for _, ref := range allocated {
				nodeAssignment.podOwnedClaims[ref] = true
			}
			assignment.grant, assignment.DeviceNames, assignment.extraCounted = grant, names, extra
			return assignment
		}
	}
	assignment.generated = generated
	// DRA serves the GPUs in the pod's own spec only on a node that has DRA GPUs.
	assignment.detached = generated.ToMap().Has(extendedResourceClaim) && (nodeAssignment == nil || nodeAssignment.node.hasDRAGPUs())
	return assignment
}

// subtractCounted returns the resources that allocated has beyond requested, each repeated
// by its amount. ok is true if allocated has all of requested, and exceeds it only in selections.
func subtractCounted(allocated, requested fit.Resources) (extra collections.StringList, ok bool) {
	for name, amount := range requested {
		if allocated[name] < amount {
			return "", false
		}
	}
	for _, name := range slices.Sorted(maps.Keys(allocated)) {
		for range allocated[name] - requested[name] {
			if !strings.Contains(strings.TrimPrefix(name, countedPrefix), "/") { // a driver
				return "", false
			}
			extra.Append(name)
		}
	}
	return extra, true
}

// listAllocations returns what claims take of node: parts of cards, and counts of other devices. If
// complete is false, that is an approximation.
func (t *Tracker) listAllocations(claims []object.Ref, node *nodeState) (allocations []allocation, counted fit.Resources, names []string, complete bool) {
	counted, complete = fit.Resources{}, true
	for _, ref := range claims {
		for _, result := range t.resourceClaims[ref].results {
			names = append(names, result.ID.Name)
			held, known := node.inventory.UsageOf(result)
			complete = complete && known && !held.Rounded
			for _, driver := range held.Counted() {
				counted[countedPrefix+driver]++
			}
			for name, selection := range node.selections {
				if selection.Devices.Has(result.ID) && t.isActiveSelection(name) {
					counted[countedPrefix+name]++
				}
			}
			if held.HasGPU() && node.hasDRAGPUs() {
				allocations = append(allocations, allocation{result.ID.Name, held.Card, held.Slices, held.GPU(), held.Rounded})
			}
		}
	}
	return allocations, counted, names, complete
}

// addClaimPlaceholders adds placeholders for the allocated claims that no pod's placement holds.
func (t *Tracker) addClaimPlaceholders(nodeAssignment *NodeAssignment) {
	node := nodeAssignment.node
	var rounded gpu.Set
	for _, ref := range t.listAllocatedClaims(node) {
		if nodeAssignment.podOwnedClaims[ref] {
			continue
		}
		allocations, counted, _, _ := t.listAllocations([]object.Ref{ref}, node)
		for i, held := range allocations {
			owner := fmt.Sprintf("%s %s[%d]", ref.Kind, ref.Key(), i)
			if held.rounded {
				rounded |= gpu.SetOf(held.card)
				if held.request.Count > 0 { // one placeholder holds the card for any number of claims
					owner, held.name = "ResourceClaims", node.name+"/"+node.inventory.Cards[held.card].Name
				}
			}
			nodeAssignment.addPlaceholder(owner, held, t.gpuResource)
		}
		if len(counted) > 0 {
			counted[fit.Pods] = 0
			nodeAssignment.placeholders[fmt.Sprintf("%s %s on %s", ref.Kind, ref.Key(), node.name)] = placeholder{request: fit.Request{Resources: counted}}
		}
	}
	if rounded != node.inexactCards {
		node.inexactCards = rounded
		t.updateOutcomes(node) // only unmodelled reasons change, so the cluster needs no update
	}
}
