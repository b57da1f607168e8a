package devices

import (
	"maps"
	"slices"
	"strings"

	"github.com/snug/snug/gpu"
	"github.com/snug/snug/kube/internal/collections"
	"github.com/snug/snug/kube/internal/dra"
	"github.com/snug/snug/kube/internal/object"
)

// A DRA device that is not a GPU is counted in the resource countedPrefix + driver. If a
// request selects only some of a driver's devices on any node, its [dra.Selection] is
// active: it becomes a resource too, whose capacity on each node is its number of devices.
//
// An allocated device counts in every active selection that contains it. A request counts
// in its own selection and in those that contain that on every node. By Hall's theorem the
// counts then suffice exactly when devices can be assigned, provided that any two selections
// are nested or disjoint. A request whose selection overlaps another in any other way is
// reported as not modelled.

// A relation is a property of the selections first and second on one node.
// Tracker.relations counts the nodes that have each.
type relation struct {
	kind          relationKind
	first, second string
}

type relationKind uint8

const (
	relationPresent     relationKind = iota // the node has first
	relationPartial                         // first lacks some of the driver's devices
	relationSubset                          // second contains first
	relationOverlapping                     // first and second have a device in common
)

func (t *Tracker) isActiveSelection(name string) bool {
	return t.relations[relation{kind: relationPartial, first: name}] > 0
}

// isSubsetEverywhere reports whether the selection outer contains inner on every node.
func (t *Tracker) isSubsetEverywhere(inner, outer string) bool {
	return t.relations[relation{relationSubset, inner, outer}] == t.relations[relation{kind: relationPresent, first: inner}]
}

// listRelations returns the relations of selections, which are one node's, in a fixed order.
func listRelations(selections map[string]dra.Selection) (relations []relation) {
	names := slices.Sorted(maps.Keys(selections))
	for _, name := range names {
		devices := selections[name].Devices
		relations = append(relations, relation{kind: relationPresent, first: name})
		if selections[name].IsPartial {
			relations = append(relations, relation{kind: relationPartial, first: name})
		}
		for _, other := range names {
			if common := devices.Intersection(selections[other].Devices).Len(); common > 0 && other != name {
				relations = append(relations, relation{relationOverlapping, name, other})
				if common == devices.Len() {
					relations = append(relations, relation{relationSubset, name, other})
				}
			}
		}
	}
	return relations
}

// updateSelections collects the selections of node's matches, counts their relations, and marks
// what depends on them as dirty.
func (t *Tracker) updateSelections(node *nodeState) {
	if len(node.matches)+len(node.selections) == 0 {
		return
	}
	node.selections = map[string]dra.Selection{}
	for _, match := range node.matches {
		for _, selection := range match.Selections {
			node.selections[selection.Name] = selection
		}
	}
	relations := listRelations(node.selections)
	if slices.Equal(relations, node.relations) {
		return
	}
	activeSetChanged, involvesActive := false, false
	addCounts := func(relations []relation, delta int) {
		for _, rel := range relations {
			activeSetChanged = collections.AddCount(t.relations, rel, delta) && rel.kind == relationPartial || activeSetChanged
			involvesActive = involvesActive || t.isActiveSelection(rel.first)
		}
	}
	addCounts(relations, +1)
	addCounts(node.relations, -1)
	if node.relations = relations; involvesActive || activeSetChanged {
		t.requestsChanged = true
		t.MarkNodeDirty(node.name)
	}
	if activeSetChanged {
		for other := range t.nodesWithInventory {
			other.needsSync = true
			t.MarkNodeDirty(other.name)
		}
	}
}

// addCountedDevices adds the counted devices of the pod's DRA demand to its resources.
func (r *resolver) addCountedDevices() {
	names := r.demand.Counted()
	for i, name := range names {
		if isDriver := !strings.Contains(name, "/"); isDriver || r.isActiveSelection(name) {
			r.amounts[countedPrefix+name]++
		}
		if !r.isActiveSelection(name) {
			continue
		}
		isModelled := true
		for rel := range r.relations {
			switch {
			case rel.kind != relationOverlapping || rel.first != name:
			case rel.second == r.pairedSelection && !r.isSubsetEverywhere(rel.second, name):
				isModelled = false // the paired device may be the only one that this request can get
			case !r.isActiveSelection(rel.second):
			case r.isSubsetEverywhere(name, rel.second):
				r.amounts[countedPrefix+rel.second]++
			case !r.isSubsetEverywhere(rel.second, name):
				isModelled = false
			}
		}
		if driver, _, _ := strings.Cut(name, "/"); !isModelled && (i == 0 || names[i-1] != name) {
			r.addUnmodelledf("which devices of %s it gets, as its selection of them partly overlaps another", driver)
		}
	}
}

// updatePairedCards recomputes the eligible cards of each match of node that has a
// [dra.Pairing], and reports whether any changed.
func (t *Tracker) updatePairedCards(node *nodeState) (changed bool) {
	var pairedCards map[*claimSpec]gpu.Set
	var allocations [][]dra.Result
	for spec, match := range node.matches {
		if match.Pairing == nil {
			continue
		}
		if pairedCards == nil {
			pairedCards = map[*claimSpec]gpu.Set{}
			for _, claim := range t.listAllocatedClaims(node) {
				allocations = append(allocations, t.resourceClaims[claim].results)
			}
		}
		pairedCards[spec] = match.Pairing.EligibleCards(allocations)
	}
	changed, node.pairedCards = !maps.Equal(pairedCards, node.pairedCards), pairedCards
	return changed
}

// listAllocatedClaims returns the claims that have a device in a pool of node.
func (t *Tracker) listAllocatedClaims(node *nodeState) (claims []object.Ref) {
	seen := map[object.Ref]bool{}
	for _, pool := range t.poolsOnNode[node.name] {
		for _, claim := range t.claimsInPool[pool] {
			if !seen[claim] {
				claims, seen[claim] = append(claims, claim), true
			}
		}
	}
	return claims
}
