package disruption

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/kube/internal/cache"
	"github.com/snug/snug/kube/internal/convert"
	"github.com/snug/snug/kube/internal/object"
)

// ScaleDownBlockedReason returns why a node must not be freed, as a phrase that follows
// its name, or "" if it may be freed.
func (p *Policy) ScaleDownBlockedReason(id fit.NodeID) string {
	if node := p.cache.NodeByID(id); node != nil {
		return cmp.Or(ownScaleDownBlockedReason(&node.Attributes), p.blockedNodes[node])
	}
	return "is not a known node"
}

// UnschedulableReason returns why no pod may move to a node, even one that tolerates
// every taint, as a phrase that follows its name. It returns "" if pods may move there.
func (p *Policy) UnschedulableReason(id fit.NodeID) string {
	switch node := p.cache.NodeByID(id); {
	case node == nil:
		return "" // the caller has added the node for a simulation
	case node.Attributes.Cordoned:
		return cmp.Or(ownUnschedulableReason(&node.Attributes), "is cordoned")
	default:
		return ownUnschedulableReason(&node.Attributes)
	}
}

// ownUnschedulableReason returns why the state of node itself admits no pod, or "".
func ownUnschedulableReason(node *convert.NodeAttributes) string {
	switch {
	case node.Departing:
		return "is already being removed"
	case node.Unready:
		return "is not ready"
	case node.Class.Virtual:
		return "is a virtual node"
	}
	return ""
}

// ownScaleDownBlockedReason returns why the state of node itself forbids freeing it, or
// "". A node that is not ready may be starting, or may still run pods.
func ownScaleDownBlockedReason(node *convert.NodeAttributes) string {
	switch {
	case node.OptOut != "":
		return "is annotated " + node.OptOut
	case node.ControlPlane:
		return "is part of the control plane"
	case node.Uninitialized:
		return cmp.Or(ownUnschedulableReason(node), "has not been initialized by Karpenter")
	}
	return ownUnschedulableReason(node)
}

// hasWorkload reports whether node has a pod that is not removed with it.
func (p *Policy) hasWorkload(node *cache.Node) bool {
	for placement := range p.cache.Cluster.Placements(node.ID) {
		if !p.describeItem(placement).Daemon {
			return true
		}
	}
	return false
}

// ApplyVolume stores or deletes a PersistentVolume, if its data may be stored on a node.
func (s *Store) ApplyVolume(ref object.Ref, obj *v1.PersistentVolume, event object.EventType) {
	delete(s.localVolumes, ref.Name)
	isBound := obj.Status.Phase == v1.VolumeBound || obj.Status.Phase == "" && obj.Spec.ClaimRef != nil
	if event == object.Delete || !isBound || obj.Spec.NodeAffinity == nil || obj.Spec.NodeAffinity.Required == nil {
		return
	}
	var nodeLabels []object.Label
	isHostDirectory := obj.Spec.Local != nil || obj.Spec.HostPath != nil
	for _, term := range obj.Spec.NodeAffinity.Required.NodeSelectorTerms {
		for _, r := range term.MatchExpressions {
			// A CSI driver of local disks, such as TopoLVM, has a topology key that names the node.
			name := strings.ToLower(object.ShortName(r.Key))
			namesNode := strings.Contains(name, "node") || strings.Contains(name, "host")
			if r.Operator == v1.NodeSelectorOpIn && !convert.IsClassLabel(r.Key) && (isHostDirectory || namesNode) {
				for _, value := range r.Values {
					nodeLabels = append(nodeLabels, object.Label{Key: r.Key, Value: value})
				}
			}
		}
	}
	if len(nodeLabels) > 0 {
		s.localVolumes[ref.Name] = nodeLabels
	}
}

// blockNodesWithLocalVolumes keeps each node that is the only one with the label of a
// local volume, since its data would be lost even if no pod mounts it now.
func (p *Policy) blockNodesWithLocalVolumes() {
	nodesByLabel, indexedKeys := map[object.Label][]*cache.Node{}, map[string]bool{}
	for _, name := range slices.Sorted(maps.Keys(p.store.localVolumes)) {
		for _, label := range p.store.localVolumes[name] {
			if !indexedKeys[label.Key] {
				indexedKeys[label.Key] = true
				for _, node := range p.cache.Nodes {
					if value, ok := p.cache.Cluster.Label(node.ID, label.Key); ok {
						nodeLabel := object.Label{Key: label.Key, Value: value}
						nodesByLabel[nodeLabel] = append(nodesByLabel[nodeLabel], node)
					}
				}
			}
			if nodes := nodesByLabel[label]; len(nodes) == 1 && p.blockedNodes[nodes[0]] == "" {
				p.blockedNodes[nodes[0]] = fmt.Sprintf("holds the local volume %q", name)
			}
		}
	}
}
