package cache

import (
	"maps"

	v1 "k8s.io/api/core/v1"

	"github.com/snug/snug/kube/internal/collections"
	"github.com/snug/snug/kube/internal/object"
)

// A namespaceIndex holds the labels of Namespaces, and tracks which are missing.
type namespaceIndex struct {
	labels      map[string]map[string]string
	groupCounts map[string]int      // of groups that have pods
	missing     map[string]struct{} // namespaces that have pods but no Namespace object
}

func newNamespaceIndex() namespaceIndex {
	return namespaceIndex{map[string]map[string]string{}, map[string]int{}, map[string]struct{}{}}
}

// addGroupCount counts a group that has gained its first pod (+1) or lost its last (-1).
func (x *namespaceIndex) addGroupCount(namespace string, delta int) {
	if collections.AddCount(x.groupCounts, namespace, delta) {
		x.updateMissing(namespace)
	}
}

func (x *namespaceIndex) updateMissing(namespace string) {
	_, known := x.labels[namespace]
	collections.SetOrDelete(x.missing, namespace, struct{}{}, !known && x.groupCounts[namespace] > 0)
}

// ApplyNamespace stores or deletes the labels of a Namespace, and recompiles its groups if they changed.
func (c *Cache) ApplyNamespace(ref object.Ref, namespace *v1.Namespace, event object.EventType) error {
	if err := object.ValidateLabelKeys("metadata.labels", namespace.Labels); err != nil && event == object.Upsert {
		return err
	}
	previous := c.namespaces.labels[ref.Name]
	object.Store(c.namespaces.labels, ref.Name, maps.Clone(namespace.Labels), event)
	c.namespaces.updateMissing(ref.Name)
	if maps.Equal(previous, c.namespaces.labels[ref.Name]) {
		return nil
	}
	return c.Recompile(ref)
}

// HasNamespace reports whether the Namespace object with the given name is stored.
func (c *Cache) HasNamespace(name string) bool {
	_, known := c.namespaces.labels[name]
	return known
}
