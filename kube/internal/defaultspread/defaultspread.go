// Package defaultspread computes the selector of kube-scheduler's default topology
// spread constraints, which apply to a pod that has none of its own. The selector
// matches the pods that share all of the pod's Services and its controller.
package defaultspread

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/kube/internal/collections"
	"github.com/snug/snug/kube/internal/object"
	"github.com/snug/snug/kube/internal/selectors"
)

// A Store holds the selectors of Services and controllers.
type Store struct {
	services        map[object.Ref]serviceSelector
	servicesByLabel map[object.Label][]object.Ref // by the index label of each selector
	controllers     map[object.Ref]controllerSelector
}

// A serviceSelector is the selector of a Service, and the one label of it that
// Store.servicesByLabel lists the Service under.
type serviceSelector struct {
	labels     labels.Set
	indexLabel object.Label
}

// A controllerSelector has labels for a ReplicationController, and requirements for
// a ReplicaSet or StatefulSet.
type controllerSelector struct {
	labels       map[string]string
	requirements []fit.Requirement
}

// NewStore returns an empty store.
func NewStore() *Store {
	return &Store{map[object.Ref]serviceSelector{}, map[object.Label][]object.Ref{}, map[object.Ref]controllerSelector{}}
}

// HasServices reports whether any Service is stored.
func (s *Store) HasServices() bool { return len(s.services) > 0 }

// HasController reports whether a controller is stored.
func (s *Store) HasController(ref object.Ref) bool {
	_, known := s.controllers[ref]
	return known
}

// A ServiceChange has the selector of a Service before and after an event. Both are nil
// if the selector is unchanged. An empty selector matches no pod.
type ServiceChange struct{ Previous, Current labels.Set }

// ApplyService stores or deletes the selector of a Service.
func (s *Store) ApplyService(ref object.Ref, service *v1.Service, event object.EventType) (ServiceChange, error) {
	if err := object.ValidateLabelKeys("spec.selector", service.Spec.Selector); err != nil && event == object.Upsert {
		return ServiceChange{}, err
	}
	previous, current := s.services[ref], serviceSelector{}
	if event == object.Upsert {
		current.labels = maps.Clone(service.Spec.Selector)
	}
	if maps.Equal(previous.labels, current.labels) {
		object.Store(s.services, ref, previous, event)
		return ServiceChange{}, nil
	}
	if len(previous.labels) > 0 {
		collections.RemoveValue(s.servicesByLabel, previous.indexLabel, ref)
	}
	if len(current.labels) > 0 {
		// Services often share all but one label, as those of Helm charts do.
		current.indexLabel = RarestLabel(ref.Namespace, current.labels, s.servicesByLabel)
		s.servicesByLabel[current.indexLabel] = append(s.servicesByLabel[current.indexLabel], ref)
	}
	object.Store(s.services, ref, current, event)
	return ServiceChange{previous.labels, current.labels}, nil
}

// RarestLabel returns the label of a non-empty selector that has the fewest entries in
// index. Ties go to the smallest key.
func RarestLabel[V any](namespace string, selector labels.Set, index map[object.Label][]V) (rarest object.Label) {
	for key, value := range selector {
		label := object.Label{Namespace: namespace, Key: key, Value: value}
		if rarest.Key == "" || cmp.Or(cmp.Compare(len(index[label]), len(index[rarest])), strings.Compare(key, rarest.Key)) < 0 {
			rarest = label
		}
	}
	return rarest
}

// ApplyReplicationController stores or deletes the selector of a ReplicationController,
// and reports whether it changed.
func (s *Store) ApplyReplicationController(ref object.Ref, controller *v1.ReplicationController, event object.EventType) (changed bool, err error) {
	selector := controller.Spec.Selector
	if len(selector) == 0 && controller.Spec.Template != nil {
		selector = controller.Spec.Template.Labels
	}
	if err := object.ValidateLabelKeys("spec.selector", selector); err != nil && event == object.Upsert {
		return false, err
	}
	return s.storeController(ref, controllerSelector{labels: maps.Clone(selector)}, event), nil
}

// ApplyControllerSelector stores or deletes the selector of a ReplicaSet or StatefulSet,
// and reports whether it changed.
func (s *Store) ApplyControllerSelector(ref object.Ref, selector *metav1.LabelSelector, event object.EventType) (changed bool, err error) {
	var converted controllerSelector
	if selector != nil && event == object.Upsert {
		if converted.requirements, err = selectors.ConvertLabelSelector(selector); err != nil {
			return false, fmt.Errorf("spec.selector: %w", err)
		}
	}
	return s.storeController(ref, converted, event), nil
}

func (s *Store) storeController(ref object.Ref, selector controllerSelector, event object.EventType) (changed bool) {
	previous := s.controllers[ref]
	object.Store(s.controllers, ref, selector, event)
	return !reflect.DeepEqual(previous, s.controllers[ref]) // most updates change only the status
}

// SelectorFor returns the default spread selector of a pod with the given namespace,
// labels and controller. It is empty if no stored Service or controller selects the pod.
func (s *Store) SelectorFor(namespace string, podLabels labels.Set, controller object.Ref) []fit.Requirement {
	merged := map[string]string{}
	for key, value := range podLabels {
		for _, service := range s.servicesByLabel[object.Label{Namespace: namespace, Key: key, Value: value}] {
			if selector := s.services[service].labels; labels.ValidatedSetSelector(selector).Matches(podLabels) {
				maps.Copy(merged, selector)
			}
		}
	}
	owner := s.controllers[controller]
	maps.Copy(merged, owner.labels)
	selector := selectors.ConvertMatchLabels(merged)
	for _, requirement := range owner.requirements {
		requirement.Values = slices.Clone(requirement.Values)
		selector = append(selector, requirement)
	}
	return selector
}
