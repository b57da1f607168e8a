package cache

import (
	"errors"
	"iter"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/snug/snug/kube/internal/collections"
	"github.com/snug/snug/kube/internal/defaultspread"
	"github.com/snug/snug/kube/internal/kinds"
	"github.com/snug/snug/kube/internal/object"
)

// A labelIndex finds the groups that a Service selects. Groups are indexed only by the
// label keys that Services use, because many pods have unique labels that nothing selects.
type labelIndex struct {
	groups        map[object.Label][]*Group
	serviceCounts map[object.Label]int // by indexed key; Label.Value is empty
}

func newLabelIndex() labelIndex {
	return labelIndex{map[object.Label][]*Group{}, map[object.Label]int{}}
}

func withoutValue(label object.Label) object.Label {
	label.Value = ""
	return label
}

// indexedLabels yields the labels of group whose keys are indexed.
func (x *labelIndex) indexedLabels(group *Group) iter.Seq[object.Label] {
	return func(yield func(object.Label) bool) {
		if len(x.serviceCounts) == 0 {
			return
		}
		namespace := group.Attributes().Namespace
		for pair := range slices.Chunk(group.Labels.Items(), 2) {
			label := object.Label{Namespace: namespace, Key: pair[0], Value: pair[1]}
			if x.serviceCounts[withoutValue(label)] > 0 && !yield(label) {
				return
			}
		}
	}
}

func (x *labelIndex) addGroup(group *Group) {
	for label := range x.indexedLabels(group) {
		x.groups[label] = append(x.groups[label], group)
	}
}

func (x *labelIndex) removeGroup(group *Group) {
	for label := range x.indexedLabels(group) {
		collections.RemoveValue(x.groups, label, group)
	}
}

// retainKey counts a Service that uses key. The first one indexes namespaceGroups by it.
func (x *labelIndex) retainKey(key object.Label, namespaceGroups []*Group) {
	if x.serviceCounts[key]++; x.serviceCounts[key] > 1 {
		return
	}
	for _, group := range namespaceGroups {
		for label := range x.indexedLabels(group) {
			if label.Key == key.Key {
				x.groups[label] = append(x.groups[label], group)
			}
		}
	}
}

// releaseKey undoes retainKey.
func (x *labelIndex) releaseKey(key object.Label) {
	if x.serviceCounts[key]--; x.serviceCounts[key] == 0 {
		delete(x.serviceCounts, key)
		maps.DeleteFunc(x.groups, func(label object.Label, _ []*Group) bool { return withoutValue(label) == key })
	}
}

// findGroups returns the groups in namespace that selector, whose keys are indexed, matches.
func (x *labelIndex) findGroups(namespace string, selector labels.Set) (matched []*Group) {
	if len(selector) == 0 {
		return nil
	}
	for _, group := range x.groups[defaultspread.RarestLabel(namespace, selector, x.groups)] {
		if len(selector) == 1 || labels.ValidatedSetSelector(selector).Matches(group.Labels.ToMap()) {
			matched = append(matched, group)
		}
	}
	return matched
}

// ApplyService stores or deletes a Service, and recompiles the groups that it selects or selected.
func (c *Cache) ApplyService(ref object.Ref, service *v1.Service, event object.EventType) error {
	change, err := c.DefaultSpread.ApplyService(ref, service, event)
	if err != nil {
		return err
	}
	index := &c.groupsByLabel
	for key := range change.Current {
		index.retainKey(object.Label{Namespace: ref.Namespace, Key: key}, c.dependents[object.Ref{Kind: kinds.Namespace, Name: ref.Namespace}])
	}
	affected := append(index.findGroups(ref.Namespace, change.Current), index.findGroups(ref.Namespace, change.Previous)...)
	for key := range change.Previous {
		index.releaseKey(object.Label{Namespace: ref.Namespace, Key: key})
	}
	for _, group := range affected {
		err = errors.Join(err, c.recompileGroup(group))
	}
	return err
}
