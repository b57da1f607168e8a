package devices

import (
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/kube/internal/collections"
	"github.com/snug/snug/kube/internal/kinds"
	"github.com/snug/snug/kube/internal/object"
)

// A pod, its claims, its node and that node's slices arrive in any order, and each affects which
// devices are in use. An event therefore only marks nodes as dirty. At the end of the event, the
// device assignment of each dirty node is recomputed from all known objects and applied to the
// cluster.
//
// A pod's own placement holds its devices if they match its request, so that a plan frees them by
// moving the pod. Other allocated devices, such as those of a shared claim, are held by
// placeholders, which are placements that never move. If no object records a pod's devices, they
// are guessed, and a recorded allocation displaces a guess.

// Reported holds the devices that a pod's annotations, labels and status report.
type Reported struct {
	claims    collections.StringList // pairs, as in Override.generated
	hami      string
	kaiGroups collections.StringList
	kaiCard   string // of a reservation pod
}

// An allocation is a part of one card that is known to be in use.
type allocation struct {
	name    string      // of the device
	card    int         // the device ID of the card
	slices  uint8       // of a MIG instance
	request gpu.Request // for that one device
	rounded bool        // request is rounded up
}

// An Assignment holds the devices of one pod.
type Assignment struct {
	Override
	grant       gpu.Grant // zero if it is to be guessed
	DeviceNames []string  // except the devices of the ResourceClaims that the pod names
}

// A NodeAssignment holds the device assignments of all pods and placeholders on one node.
type NodeAssignment struct {
	// Pods has the assignment of each pod that [Tracker.Assign] was given.
	Pods []Assignment

	node           *nodeState
	keys           []string  // of Pods
	state          gpu.State // before the assignment is applied
	cards          []gpu.Card
	podOwnedClaims map[object.Ref]bool    // the claims whose devices a pod holds
	placeholders   map[string]placeholder // by id
}

type placeholder struct {
	request fit.Request
	grant   gpu.Grant
}

// addPlaceholder adds a placeholder for the allocation held.
func (a *NodeAssignment) addPlaceholder(owner string, held allocation, resource string) {
	r := fit.Request{Resources: fit.Resources{fit.Pods: 0}, GPU: held.request, GPUResource: resource}
	a.placeholders[owner+" on "+held.name] = placeholder{r, gpu.Grant{}.WithSlices(held.card, held.slices)}
}

// buildGrant returns the grant that gives r exactly allocations, or false if there is none.
func (a *NodeAssignment) buildGrant(r *gpu.Request, allocations []allocation) (grant gpu.Grant, ok bool) {
	var profiles []string
	for _, held := range allocations {
		var memory int64
		if held.card < len(a.cards) {
			memory = a.cards[held.card].Memory
		}
		if held.request.Profile != "" {
			profiles = append(profiles, held.request.Profile)
		} else if !matchesAllocation(r, &held.request, memory) {
			return grant, false
		}
		grant = grant.WithSlices(held.card, grant.SlicesOf(held.card)|held.slices)
	}
	requested := r.Profiles
	if r.Profile != "" {
		requested = []string{r.Profile}
	}
	if len(requested)+len(profiles) > 0 {
		slices.Sort(profiles)
		return grant, len(profiles) == len(allocations) && slices.Equal(profiles, slices.Sorted(slices.Values(requested)))
	}
	expected := r.Count
	if expected == 0 && requestsGPUs(r) {
		expected = max(r.Parts, 1)
	}
	return grant, len(allocations) == expected && grant.Devices.Len() == expected
}

// matchesAllocation reports whether r takes as much of each card as held takes of a card with the
// given memory. HAMi rounds a percentage down to a mebibyte.
func matchesAllocation(r, held *gpu.Request, memory int64) bool {
	switch {
	case r.Count > 0:
		return held.Count > 0 || memory > 0 && held.Memory >= memory
	case r.MemoryShare > 0:
		short := memory*int64(r.MemoryShare)/gpu.Whole - held.Memory
		return held.Count == 0 && held.Share == r.Share && short >= 0 && short < mebibyte
	}
	return held.Count == 0 && held.Share == r.Share && held.Memory == r.Memory
}

// ReadReported returns the devices that the annotations, labels and status of pod report.
func ReadReported(pod *v1.Pod) Reported {
	return Reported{readGeneratedClaims(pod), pod.Annotations[hamiPodAnnotation], readKAIGroups(pod), pod.Annotations[kaiCardAnnotation]}
}

// GeneratedClaims returns the ResourceClaims that were generated for a pod in namespace.
func (r Reported) GeneratedClaims(namespace string) (claims []object.Ref) {
	for _, name := range r.claims.ToMap() {
		claims = append(claims, object.NewRef(kinds.ResourceClaim, namespace, name))
	}
	return claims
}

// A Pod is a pod that requests devices.
type Pod struct {
	Key        string // the ID of its placement
	Reserved   bool   // it is placed, but not yet seen bound
	Attributes Attributes
	Request    *Request // resolved from Attributes
	Reported   Reported
}

// IsPlaceholder reports whether the placement id holds devices of a node for no single pod.
func (t *Tracker) IsPlaceholder(nodeName, id string) bool {
	node := t.nodes[nodeName]
	return node != nil && slices.Contains(node.placeholderIDs, id)
}

// MarkNodeDirty adds a node to those that [Tracker.TakeDirtyNodes] yields.
func (t *Tracker) MarkNodeDirty(nodeName string) { t.dirtyNodes[nodeName] = struct{}{} }

// IsDirty reports whether any request or node needs reconciling.
func (t *Tracker) IsDirty() bool { return t.requestsChanged || len(t.dirtyNodes) > 0 }

// TakeRequestsChanged reports whether [Tracker.Resolve] may give other results than at the previous call.
func (t *Tracker) TakeRequestsChanged() (changed bool) {
	changed, t.requestsChanged = t.requestsChanged, false
	return changed
}

// TakeDirtyNodes yields the names of the dirty nodes in order, and unmarks each as it does so.
func (t *Tracker) TakeDirtyNodes() iter.Seq[string] {
	return func(yield func(string) bool) {
		for _, name := range slices.Sorted(maps.Keys(t.dirtyNodes)) {
			delete(t.dirtyNodes, name)
			if !yield(name) {
				return
			}
		}
	}
}

// requestWithoutOverride returns the request that p would have without its override.
func (t *Tracker) requestWithoutOverride(p Pod) *Request {
	if p.Attributes.Override == (Override{}) {
		return p.Request
	}
	p.Attributes.Override = Override{}
	return t.Resolve(&p.Attributes)
}

// OverrideWithoutNode returns the override of a pod that is on no known node.
func (t *Tracker) OverrideWithoutNode(p Pod) Override { return t.assignClaims(p, nil).Override }

// Assign computes the devices of the pods on a known node, which must be in order of key.
// The caller recompiles the pods whose override has changed, and then calls [Tracker.Place].
func (t *Tracker) Assign(nodeName string, pods []Pod) *NodeAssignment {
	node := t.nodes[nodeName]
	nodeAssignment := &NodeAssignment{node: node, state: t.cluster.GPUs(node.id), podOwnedClaims: map[object.Ref]bool{}, placeholders: map[string]placeholder{}}
	nodeAssignment.cards = nodeAssignment.state.Devices().Cards.All()
	nodeAssignment.assignKAICards(pods)
	for _, p := range pods {
		nodeAssignment.Pods, nodeAssignment.keys = append(nodeAssignment.Pods, t.assignPod(p, nodeAssignment)), append(nodeAssignment.keys, p.Key)
	}
	return nodeAssignment
}

// Place updates the cluster to match nodeAssignment. shapes has the shape of each of its Pods.
func (t *Tracker) Place(nodeAssignment *NodeAssignment, shapes []fit.Shape) error {
	var entries []desiredPlacement
	for i, key := range nodeAssignment.keys {
		entries = append(entries, desiredPlacement{key, shapes[i], nodeAssignment.Pods[i].grant})
	}
	t.addClaimPlaceholders(nodeAssignment)

	for _, id := range nodeAssignment.node.placeholderIDs {
		if _, isCurrent := nodeAssignment.placeholders[id]; !isCurrent {
			t.releasePlacement(id)
		}
	}
	nodeAssignment.node.placeholderIDs = slices.Sorted(maps.Keys(nodeAssignment.placeholders))
	for _, id := range nodeAssignment.node.placeholderIDs {
		shape, err := t.cluster.Compile(nodeAssignment.placeholders[id].request)
		if err != nil {
			return fmt.Errorf("%s: %w", id, err)
		}
		defer func() { _ = t.cluster.Forget(shape) }() // the placement keeps its own reference
		entries = append(entries, desiredPlacement{id, shape, nodeAssignment.placeholders[id].grant})
	}
	err := t.applyPlacements(nodeAssignment.node, entries)
	if t.updatePairedCards(nodeAssignment.node) || nodeAssignment.node.needsSync {
		err = errors.Join(err, t.syncNode(nodeAssignment.node))
	}
	return err
}

func (t *Tracker) assignPod(p Pod, nodeAssignment *NodeAssignment) Assignment {
	switch attributes := &p.Attributes; {
	case attributes.resource != "" && attributes.manager != managerHAMi && nodeAssignment.node.sharing.mode != sharingNone:
		return Assignment{unmodelledReason: nodeAssignment.node.sharing.describeUse()}
	case attributes.manager == managerKAI:
		return nodeAssignment.assignKAIPod(p, t.requestWithoutOverride(p))
	case attributes.manager == managerHAMi || attributes.resource == fit.GPU && len(nodeAssignment.node.hami.cards) > 0:
		return nodeAssignment.assignHAMiPod(p, t.requestWithoutOverride(p))
	}
	return t.assignClaims(p, nodeAssignment)
}
