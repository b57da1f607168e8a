package cache

import (
	schedulingv1 "k8s.io/api/scheduling/v1"

	"github.com/snug/snug/kube/internal/object"
)

// ApplyPriorityClass stores or deletes the value of a PriorityClass.
func (c *Cache) ApplyPriorityClass(ref object.Ref, class *schedulingv1.PriorityClass, event object.EventType) {
	object.Store(c.priorities, ref.Name, class.Value, event)
}

// PriorityOf returns the priority of pod, from its spec or else its PriorityClass.
func (c *Cache) PriorityOf(pod *Pod) int32 { return pod.SpecPriority + c.ClassPriority(pod.Group) }

// ClassPriority returns the value of the PriorityClass of group's pods. It is 0 if they
// set spec.priority or the class is unknown, so a pod's priority is this plus Pod.SpecPriority.
func (c *Cache) ClassPriority(group *Group) int32 {
	if name := group.Attributes().PriorityClassName; name != "" {
		return c.priorities[name]
	}
	return 0
}
