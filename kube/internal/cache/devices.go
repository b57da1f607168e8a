package cache

import (
	"errors"
	"maps"
	"reflect"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/kube/internal/collections"
	"github.com/snug/snug/kube/internal/devices"
	"github.com/snug/snug/kube/internal/kinds"
	"github.com/snug/snug/kube/internal/object"
)

// A pod, its ResourceClaims, its node and that node's ResourceSlices arrive in any order,
// and each affects which devices are in use. An event therefore only marks nodes and pods
// as dirty, and reconcileDevices brings them up to date when the event ends.

// podDevices is the device state of one pod, which its replicas do not share.
type podDevices struct {
	reported      devices.Reported
	assignedNames collections.StringList
}

func (p *Pod) reportedDevices() devices.Reported {
	if p.devices == nil {
		return devices.Reported{}
	}
	return p.devices.reported
}

// hasDeviceOverride reports whether p's devices differ from what its spec requests.
func (p *Pod) hasDeviceOverride() bool {
	return p.Group.deviceRequest != nil && p.Group.Attributes().Devices.Override != devices.Override{}
}

// deviceInput returns what package devices needs to know of p.
func (p *Pod) deviceInput() devices.Pod {
	return devices.Pod{Key: p.Key, Reserved: p.Reserved, Attributes: p.Group.Attributes().Devices, Request: p.Group.deviceRequest, Reported: p.reportedDevices()}
}

// DeviceNames returns the names of the devices that DRA, HAMi or KAI has allocated to a placed pod.
func (p *Pod) DeviceNames() (names []string) {
	if p.Group.deviceRequest == nil {
		return nil
	}
	if p.devices != nil {
		names = p.devices.assignedNames.Items()
	}
	return append(names, p.Group.deviceRequest.SharedDevices...)
}

// setReportedDevices stores the devices that obj reports for pod, or none if obj is
// nil. It reports whether they changed.
func (c *Cache) setReportedDevices(pod *Pod, obj *v1.Pod) bool {
	var current devices.Reported
	if obj != nil && pod.Group.deviceRequest != nil {
		current = devices.ReadReported(obj)
	}
	previous := pod.reportedDevices()
	if current == previous {
		return false
	}
	namespace := pod.Group.Attributes().Namespace
	for _, claim := range previous.GeneratedClaims(namespace) {
		if c.claimOwners[claim] == pod {
			delete(c.claimOwners, claim)
		}
	}
	for _, claim := range current.GeneratedClaims(namespace) {
		c.claimOwners[claim] = pod
	}
	pod.devices = nil
	if current != (devices.Reported{}) {
		pod.devices = &podDevices{reported: current}
	}
	return true
}

// markDevicesDirty marks the node of pod for reconciling, or pod itself if it is on no known node.
func (c *Cache) markDevicesDirty(pod *Pod) {
	if (pod.devices != nil || pod.hasDeviceOverride()) && c.Nodes[pod.NodeName] == nil {
		c.dirtyPods[pod] = struct{}{}
	}
	c.markNodeDevicesDirty(pod)
}

// markNodeDevicesDirty marks the node of pod for reconciling. It skips a pod that only a
// device plugin serves, since nothing records which devices such a pod has.
func (c *Cache) markNodeDevicesDirty(pod *Pod) {
	if pod.Group.deviceRequest == nil || c.Nodes[pod.NodeName] == nil {
		return
	}
	if pod.devices != nil || c.Devices.HasNamedCards(pod.NodeName) || pod.hasDeviceOverride() || pod.Group.Attributes().Devices.UsesSharingScheduler() {
		c.Devices.MarkNodeDirty(pod.NodeName)
	}
}

// RecompileResourceClaimUsers updates the pods that use a ResourceClaim or
// ResourceClaimTemplate, after the device tracker has applied an event for it.
func (c *Cache) RecompileResourceClaimUsers(ref object.Ref) error {
	if owner := c.claimOwners[ref]; owner != nil {
		c.markDevicesDirty(owner)
	}
	if ref.Kind == kinds.ResourceClaimTemplate {
		// A pod whose generated claims override its templates does not depend on those.
		for _, owner := range c.claimOwners {
			if owner.Group.Attributes().Devices.HasGeneratedClaims() {
				c.markDevicesDirty(owner)
			}
		}
	}
	return c.Recompile(ref)
}

// reconcileDevices processes dirty requests, pods and nodes until none remain.
func (c *Cache) reconcileDevices() (err error) {
	for c.Devices.IsDirty() || len(c.dirtyPods) > 0 {
		if c.Devices.TakeRequestsChanged() {
			err = errors.Join(err, c.recompileDeviceGroups())
		}
		for _, pod := range SortPods(maps.Keys(c.dirtyPods)) {
			if c.Pods[pod.Key] == pod && c.Nodes[pod.NodeName] == nil {
				err = errors.Join(err, c.setDeviceOverride(pod, c.Devices.OverrideWithoutNode(pod.deviceInput())))
			}
		}
		clear(c.dirtyPods)
		for name := range c.Devices.TakeDirtyNodes() {
			if node := c.Nodes[name]; node != nil {
				err = errors.Join(err, c.reconcileNodeDevices(name, node))
			}
		}
	}
	return err
}

// recompileDeviceGroups recompiles the groups whose device request now resolves
// differently, and those with an override, which may no longer be needed.
func (c *Cache) recompileDeviceGroups() (err error) {
	for _, group := range c.dependents[devices.InventoryRef] {
		attributes := group.Attributes().Devices
		if attributes.Override != (devices.Override{}) || !reflect.DeepEqual(group.deviceRequest, c.Devices.Resolve(&attributes)) {
			err = errors.Join(err, c.recompileGroup(group))
		}
	}
	return err
}

// reconcileNodeDevices moves the placements of a node's pods onto the devices that the
// cluster's objects report for them.
func (c *Cache) reconcileNodeDevices(name string, node *Node) (err error) {
	pods := slices.DeleteFunc(SortPods(c.PodsOn(node)), func(pod *Pod) bool { return pod.Group.deviceRequest == nil })
	inputs, shapes := make([]devices.Pod, len(pods)), make([]fit.Shape, len(pods))
	for i, pod := range pods {
		inputs[i] = pod.deviceInput()
	}
	assignment := c.Devices.Assign(name, inputs)
	for i, pod := range pods {
		err = errors.Join(err, c.setDeviceOverride(pod, assignment.Pods[i].Override))
		shapes[i] = pod.Group.boundShape
		if pod.devices != nil {
			pod.devices.assignedNames = ""
			pod.devices.assignedNames.Append(assignment.Pods[i].DeviceNames...)
		}
	}
	c.markPlacementsDirty(node)
	return errors.Join(err, c.Devices.Place(assignment, shapes))
}

// setDeviceOverride moves pod to the group that differs from its own only by override.
func (c *Cache) setDeviceOverride(pod *Pod, override devices.Override) error {
	if pod.Group.Attributes().Devices.Override == override {
		return nil
	}
	converted := c.readGroup(pod.Group)
	converted.Attributes.Devices.Override = override
	group, err := c.findOrCreateGroup(&converted, c.Devices.UpdateRequest(&converted.Request, &converted.Attributes.Devices))
	if err == nil {
		c.moveToGroup(pod, group)
	}
	return err
}
