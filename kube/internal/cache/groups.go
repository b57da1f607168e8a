package cache

import (
	"cmp"
	"errors"
	"slices"
	"unique"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/kube/internal/collections"
	"github.com/snug/snug/kube/internal/convert"
	"github.com/snug/snug/kube/internal/devices"
	"github.com/snug/snug/kube/internal/kinds"
	"github.com/snug/snug/kube/internal/numa"
	"github.com/snug/snug/kube/internal/object"
	"github.com/snug/snug/kube/internal/volumes"
)

// A Group is an equivalence class of pods: they differ only in identity and node. When
// an object that their request depends on changes, it is recompiled once for all of them.
// A group without pods is idle; see templateCache.
type Group struct {
	GroupKey
	Labels collections.StringList // alternating keys and values
	Pods   []*Pod

	boundShape    fit.Shape        // the shape of its pods' placements, which nearly always equals Shape
	isAligned     bool             // its request has resources that are aligned to NUMA nodes
	deviceRequest *devices.Request // nil if its pods request no devices

	fingerprints []convert.Fingerprint // those that map to the group, oldest first
	older, newer *Group                // its neighbours in the LRU list of idle groups
}

// A GroupKey identifies a group.
type GroupKey struct {
	Shape      fit.Shape // the compiled request that its pods are scheduled by
	attributes unique.Handle[convert.PodAttributes]
}

// Attributes returns the attributes of g's pods.
func (g *Group) Attributes() convert.PodAttributes { return g.attributes.Value() }

// IsTerminating reports whether g's pods are terminating. g must have pods.
func (g *Group) IsTerminating() bool { return g.Pods[0].Terminating }

// listDependencies returns the objects that a pod's request is derived from, except
// Services, which labelIndex covers. A volume claim also stands for its volume.
func listDependencies(attributes *convert.PodAttributes) []object.Ref {
	refs := []object.Ref{{Kind: kinds.Namespace, Name: attributes.Namespace}}
	if !attributes.Controller.IsZero() && !attributes.HasOwnSpread {
		refs = append(refs, attributes.Controller)
	}
	if attributes.HasEmptySpreadSelector || !attributes.ScoresByVersion.IsZero() {
		refs = append(refs, versionRef)
	}
	for _, claim := range attributes.Volumes.AllClaims() {
		if !slices.Contains(refs, claim) {
			refs = append(refs, claim)
		}
	}
	if !attributes.NUMA.IsZero() {
		refs = append(refs, numa.ResourcesRef)
	}
	return append(refs, attributes.Devices.Dependencies()...)
}

// ConvertPod converts a pod, and adds to its request what is derived from other objects.
func (c *Cache) ConvertPod(obj *v1.Pod) (fit.Request, error) {
	converted, err := c.Converter.ConvertPod(obj)
	if err != nil {
		return fit.Request{}, err
	}
	c.deriveRequest(&converted)
	c.NUMA.UpdateRequest(&converted.Request, converted.Attributes.NUMA)
	return converted.Request, nil
}

// deriveRequest replaces the parts of pod.Request that come from other objects:
// namespace labels, default spread, version-dependent rules, volumes and devices. It
// returns the device request.
func (c *Cache) deriveRequest(pod *convert.Pod) *devices.Request {
	request, attributes := &pod.Request, &pod.Attributes
	request.NamespaceLabels = labels.Merge(c.namespaces.labels[attributes.Namespace], labels.Set{v1.LabelMetadataName: attributes.Namespace})
	profile := c.ProfileFor(attributes.SchedulerName)
	if !attributes.HasOwnSpread {
		request.Spread = nil
		if selector := c.DefaultSpread.SelectorFor(attributes.Namespace, request.Labels, attributes.Controller); len(selector) > 0 {
			for _, spread := range profile.DefaultSpread() {
				spread.Selector = selector
				request.Spread = append(request.Spread, spread)
			}
		}
	}
	if attributes.HasEmptySpreadSelector {
		request.Spread = slices.Clone(request.Spread) // a hook may share it
		c.applyVersionToSpread(request.Spread)
	}
	if !attributes.ScoresByVersion.IsZero() {
		request.ScoreAs, _ = attributes.ScoresByVersion.ScoreAs(c.isBefore138())
	}
	var usersOf func(object.Ref) []volumes.ClaimUser
	if attributes.Unbound {
		usersOf = c.listClaimUsers
	}
	c.Volumes.UpdateRequest(request, attributes.Volumes, profile, usersOf)
	return c.Devices.UpdateRequest(request, &attributes.Devices)
}

// findOrCreateGroup returns the group of a pod whose request is derived. A new group is idle.
func (c *Cache) findOrCreateGroup(pod *convert.Pod, deviceRequest *devices.Request) (*Group, error) {
	shape, boundShape, err := c.compileShapes(pod)
	if err != nil {
		return nil, err
	}
	key := GroupKey{shape, unique.Make(pod.Attributes)}
	if group := cmp.Or(c.Groups[key], c.templates.idle[key]); group != nil {
		c.releaseShapes(shape, boundShape)
		return group, nil
	}
	group := &Group{GroupKey: key, boundShape: boundShape, deviceRequest: deviceRequest, isAligned: len(pod.Request.NUMA.Resources) > 0}
	for key, value := range pod.Request.Labels {
		group.Labels.Append(key, value)
	}
	for _, ref := range listDependencies(&pod.Attributes) {
		c.dependents[ref] = append(c.dependents[ref], group)
	}
	c.groupsByLabel.addGroup(group)
	c.templates.pushIdle(group)
	return group, nil
}

// deleteGroup removes a group without pods from the indexes, and releases its shapes.
func (c *Cache) deleteGroup(group *Group) {
	attributes := group.Attributes()
	for _, ref := range listDependencies(&attributes) {
		collections.RemoveValue(c.dependents, ref, group)
	}
	c.groupsByLabel.removeGroup(group)
	c.releaseShapes(group.Shape, group.boundShape)
}

// compileShapes sets the NUMA alignment of pod.Request, which depends on all its other parts. It
// returns the shape that pod is scheduled by, and that of its placement.
func (c *Cache) compileShapes(pod *convert.Pod) (shape, boundShape fit.Shape, err error) {
	c.NUMA.UpdateRequest(&pod.Request, pod.Attributes.NUMA)
	request := pod.Request
	if shape, err = c.Cluster.Compile(request); err != nil || pod.Attributes.ScoresByVersion.IsZero() {
		return shape, shape, err
	}
	_, request.ScoreAs = pod.Attributes.ScoresByVersion.ScoreAs(c.isBefore138())
	if boundShape, err = c.Cluster.Compile(request); err != nil || boundShape == shape {
		c.releaseShapes(shape, shape)
	}
	return shape, boundShape, err
}

// releaseShapes undoes compileShapes. Forget fails only if the adapter's caller has
// released the shape already, so its error is ignored.
func (c *Cache) releaseShapes(shape, boundShape fit.Shape) {
	_ = c.Cluster.Forget(shape)
	if boundShape != shape {
		_ = c.Cluster.Forget(boundShape)
	}
}

// moveToGroup adds pod to group, and removes it from its previous group, if any.
func (c *Cache) moveToGroup(pod *Pod, group *Group) {
	if pod.Group == group {
		return
	}
	if pod.Group != nil {
		c.removeFromGroup(pod)
	}
	if len(group.Pods) == 0 {
		c.templates.removeIdle(group)
		c.Groups[group.GroupKey] = group
		c.namespaces.addGroupCount(group.Attributes().Namespace, +1)
		if group.Attributes().NominatedNodeName != "" {
			c.nominatedGroups[group] = struct{}{}
		}
	}
	pod.Group, pod.groupIndex = group, int32(len(group.Pods))
	group.Pods = append(group.Pods, pod)
}

// maxIdlePodsCapacity is the largest capacity of Group.Pods that an idle group retains,
// so that its next pods need no allocation.
const maxIdlePodsCapacity = 64

// removeFromGroup removes pod from pod.Group.Pods. The group becomes idle if that is then empty.
func (c *Cache) removeFromGroup(pod *Pod) {
	group := pod.Group
	last := len(group.Pods) - 1
	group.Pods[pod.groupIndex] = group.Pods[last]
	group.Pods[pod.groupIndex].groupIndex = pod.groupIndex
	group.Pods[last] = nil
	if group.Pods = group.Pods[:last]; last > 0 {
		return
	}
	if cap(group.Pods) > maxIdlePodsCapacity {
		group.Pods = nil
	}
	delete(c.Groups, group.GroupKey)
	delete(c.nominatedGroups, group)
	c.templates.pushIdle(group)
	c.namespaces.addGroupCount(group.Attributes().Namespace, -1)
}

// Recompile updates the groups that depend on the changed objects.
func (c *Cache) Recompile(changed ...object.Ref) (err error) {
	for _, ref := range changed {
		for _, group := range c.dependents[ref] {
			err = errors.Join(err, c.recompileGroup(group))
		}
	}
	return err
}

// readGroup returns a copy of the request and attributes of group.
func (c *Cache) readGroup(group *Group) convert.Pod {
	request, _ := c.Cluster.Request(group.Shape)
	return convert.Pod{Request: request, Attributes: group.Attributes()}
}

// recompileGroup derives the request of group again, and updates its pods' placements.
// It never has to merge two groups: the derived parts of a request follow from the
// attributes and labels, so two groups always differ in a part that is not derived.
func (c *Cache) recompileGroup(group *Group) error {
	converted := c.readGroup(group)
	deviceRequest := c.deriveRequest(&converted)
	shape, boundShape, err := c.compileShapes(&converted)
	if err != nil {
		return err
	}
	defer c.releaseShapes(group.Shape, group.boundShape)
	if group.deviceRequest = deviceRequest; deviceRequest != nil {
		for _, pod := range group.Pods {
			c.markDevicesDirty(pod)
		}
	}
	if shape == group.Shape && boundShape == group.boundShape {
		return nil
	}
	index := c.Groups
	if len(group.Pods) == 0 {
		index = c.templates.idle
	}
	delete(index, group.GroupKey)
	group.Shape, group.boundShape, group.isAligned = shape, boundShape, len(converted.Request.NUMA.Resources) > 0
	index[group.GroupKey] = group
	for _, pod := range group.Pods {
		if node := c.Nodes[pod.NodeName]; node != nil {
			err = errors.Join(err, c.recordPlacement(pod.Key, group, node.ID))
			c.markPlacementsDirty(node)
		}
	}
	return err
}
