package devices

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/kube/internal/collections"
	"github.com/snug/snug/kube/internal/dra"
	"github.com/snug/snug/kube/internal/resources"
)

// A nodeState holds the devices of one node.
type nodeState struct {
	name string
	id   fit.NodeID

	// From the Node object:
	pluginGPUs        gpu.Devices
	pluginResource    string
	hami              hamiNode
	sharing           nodeSharing
	extendedResources []string // those with a nonzero amount

	// From its ResourceSlices:
	inventory    *dra.Inventory
	matches      map[*claimSpec]dra.MatchResult // except for the specs that the node cannot allocate
	outcomes     map[*claimSpec]outcome         // as counted in claimSpec.outcomeCounts
	selections   map[string]dra.Selection       // by name
	relations    []relation                     // as counted in Tracker.relations
	pairedCards  map[*claimSpec]gpu.Set         // the eligible cards of each match with a pairing
	needsSync    bool                           // the set of active selections has changed since syncNode
	unhealthy    gpu.Set
	inexactCards gpu.Set // the cards with an allocated share that is rounded up

	countKeys         []string           // its keys in Tracker.nodeCounts
	placeholderIDs    []string           // the IDs of its placements that are not pods
	kaiCards          map[string]kaiCard // by GPU group
	needsReassignment bool               // its cards have changed, so guessed device IDs are stale
}

// hasDRAGPUs reports whether the node's GPUs are those of its slices. If a device
// plugin lists any, they are taken to be the same ones.
func (n *nodeState) hasDRAGPUs() bool {
	return n.inventory != nil && len(n.inventory.Cards) > 0 && n.pluginGPUs.Count == 0
}

// readNodeObject stores the devices that obj, which was converted to spec, describes.
func (n *nodeState) readNodeObject(obj *v1.Node, spec *fit.Node) {
	n.name, n.pluginGPUs, n.pluginResource = spec.Name, spec.GPUs, spec.GPUResource
	n.hami, n.extendedResources = readHAMiNode(obj, spec), nil
	n.sharing = readNodeSharing(spec, n.hami)
	for name, amount := range spec.Capacity {
		if amount > 0 && resources.IsExtended(v1.ResourceName(name)) {
			n.extendedResources = append(n.extendedResources, name)
		}
	}
	if spec.GPUs.Count > 0 {
		n.extendedResources = append(n.extendedResources, cmp.Or(spec.GPUResource, fit.GPU))
	}
}

// addInventory adds the devices of node's ResourceSlices to spec, which is the converted node.
func (t *Tracker) addInventory(spec *fit.Node, node *nodeState) {
	edited := spec.GPUs
	if edited.Count == 0 {
		spec.GPUs = gpu.Devices{} // a hook may have set links for cards that are still to come
	}
	if node.inventory == nil {
		return
	}
	if spec.Labels == nil {
		spec.Labels = map[string]string{}
	}
	for driver, count := range node.inventory.Counted {
		spec.Capacity[countedPrefix+driver] = count
	}
	for name, selection := range node.selections {
		if t.isActiveSelection(name) {
			spec.Capacity[countedPrefix+name] = int64(selection.Devices.Len())
		}
	}
	for matched := range node.outcomes {
		spec.Labels[matched.nodeRequirement().Key] = ""
	}
	if edited.Count > 0 || len(node.inventory.Cards) == 0 {
		return
	}
	spec.Labels[ManagerLabel], spec.GPUResource = string(managerDRA), t.gpuResource
	spec.GPUs = node.inventory.GPUs
	spec.GPUs.Model, spec.GPUs.Unhealthy = cmp.Or(edited.Model, spec.GPUs.Model), node.unhealthy
	if edited.Links.Len() == spec.GPUs.Count {
		spec.GPUs.Links = edited.Links
	}
	cards := make([]gpu.Card, spec.GPUs.Count)
	for id, card := range node.inventory.Cards {
		cards[id].Memory = card.Memory
		for matched, match := range node.matches {
			if match.Cards.Has(id) && (match.Pairing == nil || node.pairedCards[matched].Has(id)) {
				cards[id].Classes = append(cards[id].Classes, matched.claim.Key)
			}
		}
		slices.Sort(cards[id].Classes)
	}
	spec.GPUs.Cards = t.internCards(cards)
}

// rebuildInventories rebuilds the inventories of the named nodes. The name "" is the remote
// inventory.
func (t *Tracker) rebuildInventories(names []string) (err error) {
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		if name == "" {
			err = errors.Join(err, t.rebuildInventory(&t.remote))
		} else if node := t.nodes[name]; node != nil {
			err = errors.Join(err, t.rebuildInventory(node))
		}
	}
	return err
}

func (t *Tracker) rebuildInventory(node *nodeState) error {
	var pools [][]*dra.Slice
	for id := range sets.New(t.poolsOnNode[node.name]...) { // the inventory sorts its devices
		pools = append(pools, t.pools[id])
	}
	if pools == nil && node.inventory == nil {
		return nil
	}
	node.inventory, node.needsReassignment = nil, true
	if pools != nil {
		node.inventory = t.reader.Inventory(node.name, pools, slices.Collect(maps.Values(t.taintRules)))
	}
	collections.SetOrDelete(t.nodesWithInventory, node, struct{}{}, pools != nil)
	t.MarkNodeDirty(node.name)
	if node == &t.remote {
		return t.matchAllNodes()
	}
	return t.matchAllSpecs(node)
}

// matchAllSpecs recomputes how node can allocate each claim spec.
func (t *Tracker) matchAllSpecs(node *nodeState) error {
	node.matches = map[*claimSpec]dra.MatchResult{}
	for _, spec := range t.claimSpecs {
		t.matchSpec(node, spec)
	}
	return t.syncNode(node)
}

// matchSpec records how node can allocate spec, and reports whether it may at all.
func (t *Tracker) matchSpec(node *nodeState, spec *claimSpec) bool {
	if node.inventory == nil {
		return false
	}
	skipped, _ := spec.claim.Check(t.selectors)
	if node != &t.remote {
		skipped |= t.remote.matches[spec].RemoteRequests
	}
	match := node.inventory.MatchClaim(spec.claim, t.selectors, skipped)
	collections.SetOrDelete(node.matches, spec, match, !match.IsZero())
	return !match.IsZero()
}

// matchAllNodes recomputes every match. The remote devices come first, because a node's
// match omits the requests that they may serve.
func (t *Tracker) matchAllNodes() error {
	err := t.matchAllSpecs(&t.remote)
	for node := range t.nodesWithInventory {
		if node != &t.remote {
			err = errors.Join(err, t.matchAllSpecs(node))
		}
	}
	return err
}

// updateOutcomes derives the outcomes and selections of node from its matches, and updates their
// counts and Tracker.nodeCounts.
func (t *Tracker) updateOutcomes(node *nodeState) {
	node.unhealthy = 0
	if node.inventory != nil {
		node.unhealthy = node.inventory.Tainted
	}
	for _, match := range node.matches {
		node.unhealthy &^= match.Cards // a claim that tolerates their taints can use them
	}
	outcomes := make(map[*claimSpec]outcome, len(node.matches))
	for spec, match := range node.matches {
		outcomes[spec] = node.toOutcome(match)
	}
	for spec, nodeOutcome := range outcomes {
		// No request has been derived yet from a spec whose refCount is 0.
		t.requestsChanged = collections.AddCount(spec.outcomeCounts, nodeOutcome, +1) && spec.refCount > 0 || t.requestsChanged
	}
	for spec, nodeOutcome := range node.outcomes {
		t.requestsChanged = collections.AddCount(spec.outcomeCounts, nodeOutcome, -1) && spec.refCount > 0 || t.requestsChanged
	}
	node.outcomes = outcomes
	t.updateSelections(node)
	t.updateNodeCounts(node, node.listCountKeys())
}

func (n *nodeState) toOutcome(match dra.MatchResult) outcome {
	switch {
	case !match.Served:
		return outcome{unmodelledReason: match.UnmodelledReason, remoteRequests: match.RemoteRequests}
	case match.Demand.HasGPU() && !n.hasDRAGPUs():
		return outcome{unmodelledReason: "a node lists its GPUs both in slices and as a resource"}
	}
	nodeOutcome := outcome{served: true, demand: match.Demand, partial: match.ExcludedCards&^n.unhealthy != 0, unmodelledReason: match.UnmodelledReason}
	if match.Pairing != nil {
		nodeOutcome.partial, nodeOutcome.pairedSelection = true, match.Pairing.Selection
	}
	if match.Cards&n.inexactCards != 0 {
		nodeOutcome.unmodelledReason = "a card that it may get is in use in a way that is not modelled"
	} else if n.pluginGPUs.Links != nil && match.Demand.GPU().MinLink != gpu.Unknown {
		nodeOutcome.unmodelledReason = "EditNode has replaced the links that stand for PCIe roots"
	}
	return nodeOutcome
}

// scaledHAMiKey is the key in Tracker.nodeCounts of the nodes whose cards do not have 100 cores
// each.
const scaledHAMiKey = "hami, scaled"

func (n *nodeState) listCountKeys() []string {
	keys := slices.Clone(n.extendedResources)
	if n.hasDRAGPUs() {
		keys = append(keys, string(managerDRA))
	}
	if len(n.hami.cards) > 0 {
		keys = append(keys, string(managerHAMi))
	}
	if n.sharing.mode != sharingNone {
		keys = append(keys, sharingLabel, string(n.sharing.mode))
	}
	if n.hami.scaled {
		keys = append(keys, scaledHAMiKey)
	}
	return keys
}

// updateNodeCounts counts node under keys instead of its previous keys.
func (t *Tracker) updateNodeCounts(node *nodeState, keys []string) {
	for _, key := range keys {
		t.requestsChanged = collections.AddCount(t.nodeCounts, key, +1) || t.requestsChanged
	}
	for _, key := range node.countKeys {
		t.requestsChanged = collections.AddCount(t.nodeCounts, key, -1) || t.requestsChanged
	}
	node.countKeys = keys
}

// syncNode updates the tracker's counts and the cluster's node from the inventory and matches of node.
func (t *Tracker) syncNode(node *nodeState) error {
	t.updateOutcomes(node)
	t.updatePairedCards(node)
	node.needsSync = false
	if t.nodes[node.name] == nil {
		return nil
	}
	spec, _ := t.cluster.Node(node.id)
	maps.DeleteFunc(spec.Capacity, func(name string, _ int64) bool { return strings.HasPrefix(name, countedPrefix) })
	maps.DeleteFunc(spec.Labels, func(key, value string) bool {
		return strings.HasPrefix(key, ClaimLabelPrefix) || key == ManagerLabel && value == string(managerDRA)
	})
	spec.GPUs, spec.GPUResource = node.pluginGPUs, node.pluginResource
	t.addInventory(&spec, node)
	return t.cluster.UpdateNode(node.id, spec)
}

// A NodeUpdate is a node's new state between [Tracker.PrepareNode] and [Tracker.CommitNode].
type NodeUpdate struct{ state nodeState }

// PrepareNode reads the devices of obj, which was converted to spec, and adds those of
// its ResourceSlices to spec. It changes no node, so the caller may discard the result.
func (t *Tracker) PrepareNode(obj *v1.Node, spec *fit.Node) (update NodeUpdate) {
	if node := t.nodes[spec.Name]; node != nil {
		update.state = *node
	}
	update.state.readNodeObject(obj, spec)
	if mode := update.state.sharing.mode; mode != sharingNone {
		spec.Labels = labels.Merge(spec.Labels, labels.Set{sharingLabel: string(mode)})
	}
	t.addInventory(spec, &update.state)
	return update
}

// CommitNode stores update once the cluster has accepted the node under id. If
// cardsChanged is true, the devices of all the node's pods must be reconciled.
func (t *Tracker) CommitNode(id fit.NodeID, update NodeUpdate) (cardsChanged bool, err error) {
	node := t.nodes[update.state.name]
	added := node == nil
	if added {
		node = new(nodeState)
		t.nodes[update.state.name] = node
	}
	cardsChanged = added || update.state.pluginGPUs != node.pluginGPUs || update.state.sharing != node.sharing || !slices.Equal(update.state.hami.cards, node.hami.cards)
	*node = update.state
	node.id = id
	t.updateOutcomes(node)
	if cardsChanged {
		node.needsReassignment = true
		if node.hasNamedCards() {
			t.MarkNodeDirty(node.name)
		}
	}
	if added {
		err = t.rebuildInventory(node)
	}
	return cardsChanged, err
}

// AddSliceDevices adds to a converted node the devices of its ResourceSlices, if t has that node.
func (t *Tracker) AddSliceDevices(spec *fit.Node) {
	t.addInventory(spec, cmp.Or(t.nodes[spec.Name], new(nodeState)))
}

// RemoveNode removes a node from all counts.
func (t *Tracker) RemoveNode(name string) {
	node := t.nodes[name]
	delete(t.nodes, name)
	node.inventory, node.matches = nil, nil
	t.updateOutcomes(node)
	t.updateNodeCounts(node, nil)
	delete(t.nodesWithInventory, node)
}
