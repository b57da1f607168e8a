package cache

import (
	"fmt"
	"maps"
	"slices"

	"github.com/snug/snug/kube/internal/kinds"
	"github.com/snug/snug/kube/internal/object"
)

// ListUnmodelled returns the constraints of group's pods that their shape leaves out.
func (c *Cache) ListUnmodelled(group *Group) (entries []object.Unmodelled) {
	attributes := group.Attributes()
	for _, description := range attributes.Unmodelled.Items() {
		entries = append(entries, object.Unmodelled{Description: description})
	}
	entries = c.Volumes.AppendUnmodelled(entries, attributes.Volumes)
	if attributes.SelectsNamespaceLabels && len(c.namespaces.missing) > 0 {
		entries = append(entries, object.Unmodelled{
			Description: "its affinity's namespaceSelector, as the Namespaces of some pods are not in the input", MissingKind: kinds.Namespace,
		})
	}
	if group.deviceRequest == nil {
		return entries
	}
	entries = append(entries, group.deviceRequest.Unmodelled...)
	for _, claim := range group.deviceRequest.UnallocatedClaims {
		userCount := 0
		for _, user := range c.dependents[claim] {
			userCount += len(user.Pods)
		}
		if userCount > 1 {
			entries = append(entries, object.Unmodelled{Description: fmt.Sprintf("its sharing of %v, which is not allocated yet", claim)})
		}
	}
	return entries
}

// ListNotes returns the lesser caveats about group's pods, which rule out no node.
func (c *Cache) ListNotes(group *Group) []string {
	attributes := group.Attributes()
	notes := attributes.Notes.Items()
	if c.Volumes.CSINodeCount() < max(1, len(c.Nodes)) && c.Volumes.HasKnownVolume(attributes.Volumes) {
		notes = append(notes, "the limit on volumes attached to a node is not checked, as CSINodes are missing from the input")
	}
	if name := attributes.PriorityClassName; name != "" {
		if _, known := c.priorities[name]; !known {
			notes = append(notes, fmt.Sprintf("PriorityClass %q is not in the input, so its priority is taken to be 0", name))
		}
	}
	return notes
}

// Warnings describes the objects that the cached pods depend on and the input lacks.
func (c *Cache) Warnings() (warnings []string) {
	var defaultSpreadCount, missingControllerCount, namespaceSelectorCount, unknownNodeCount int // of pods
	for _, group := range c.Groups {
		attributes := group.Attributes()
		if !attributes.HasOwnSpread && len(c.ProfileFor(attributes.SchedulerName).DefaultSpread()) > 0 {
			defaultSpreadCount += len(group.Pods)
			if !attributes.Controller.IsZero() && !c.DefaultSpread.HasController(attributes.Controller) {
				missingControllerCount += len(group.Pods)
			}
		}
		if attributes.SelectsNamespaceLabels {
			namespaceSelectorCount += len(group.Pods)
		}
	}
	for _, pods := range c.podsByUnknownNode {
		unknownNodeCount += len(pods)
	}

	addWarning := func(format string, args ...any) { warnings = append(warnings, fmt.Sprintf(format, args...)) }
	if unknownNodeCount > 0 {
		addWarning("not counting %s bound to nodes that are not in the input, such as %q", formatPodCount(unknownNodeCount), firstKey(c.podsByUnknownNode))
	}
	unmodelledNUMANodes := maps.Clone(c.Nodes)
	maps.DeleteFunc(unmodelledNUMANodes, func(_ string, node *Node) bool { return node.IsNUMAModelled })
	if len(unmodelledNUMANodes) > 0 {
		addWarning("the NodeResourceTopology of nodes such as %q has no zones or more than 8, or GPUs that differ from the node's, so their kubelets may reject pods that seem to fit",
			firstKey(unmodelledNUMANodes))
	}
	if defaultSpreadCount > 0 && !c.DefaultSpread.HasServices() {
		addWarning("no Services are in the input, so default topology spread cannot use their selectors")
	}
	if missingControllerCount > 0 {
		addWarning("the ReplicaSet, StatefulSet or ReplicationController of %s is not in the input, so default topology spread cannot use its selector",
			formatPodCount(missingControllerCount))
	}
	if namespaceSelectorCount > 0 && len(c.namespaces.missing) > 0 {
		addWarning("Namespaces such as %q are not in the input, so the affinity of %s cannot select them by label",
			firstKey(c.namespaces.missing), formatPodCount(namespaceSelectorCount))
	}
	return warnings
}

// firstKey returns the smallest key of m, which must not be empty.
func firstKey[V any](m map[string]V) string { return slices.Min(slices.Collect(maps.Keys(m))) }

func formatPodCount(count int) string {
	if count == 1 {
		return "1 pod"
	}
	return fmt.Sprint(count, " pods")
}
