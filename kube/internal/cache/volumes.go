package cache

import (
	"errors"
	"maps"
	"slices"

	storagev1 "k8s.io/api/storage/v1"

	"github.com/snug/snug/kube/internal/object"
	"github.com/snug/snug/kube/internal/volumes"
)

// ApplyCSINode stores or deletes a CSINode, and updates the nodes and groups that it affects.
func (c *Cache) ApplyCSINode(ref object.Ref, csiNode *storagev1.CSINode, event object.EventType) error {
	affectsAll, err := c.Volumes.ApplyCSINode(ref, csiNode, event)
	if err != nil {
		return err
	}
	if !affectsAll {
		return c.updateNodeDrivers(ref.Name)
	}
	for _, name := range slices.Sorted(maps.Keys(c.Nodes)) {
		err = errors.Join(err, c.updateNodeDrivers(name))
	}
	return errors.Join(err, c.Recompile(c.Volumes.ClaimRefs()...))
}

// ApplyCSIDriver stores or deletes a CSIDriver, and recompiles the groups that it affects.
func (c *Cache) ApplyCSIDriver(ref object.Ref, driver *storagev1.CSIDriver, event object.EventType) error {
	if !c.Volumes.ApplyCSIDriver(ref, driver, event) {
		return nil
	}
	return c.Recompile(c.Volumes.ClaimRefs()...)
}

func (c *Cache) updateNodeDrivers(nodeName string) error {
	node := c.Nodes[nodeName]
	if node == nil {
		return nil
	}
	spec, _ := c.Cluster.Node(node.ID)
	c.Volumes.UpdateNode(&spec)
	return c.Cluster.UpdateNode(node.ID, spec)
}

// listClaimUsers returns the pods that use a volume claim and have a node.
func (c *Cache) listClaimUsers(claim object.Ref) (users []volumes.ClaimUser) {
	for _, group := range c.dependents[claim] {
		for _, pod := range group.Pods {
			if pod.NodeName != "" {
				users = append(users, volumes.ClaimUser{NodeName: pod.NodeName, Terminating: pod.Terminating})
			}
		}
	}
	return users
}

// SharedSingleNodeClaims returns the names of the volume claims of group that only one
// node can mount and that several pods use, not counting terminating pods.
func (c *Cache) SharedSingleNodeClaims(group *Group) (names []string) {
	for _, claim := range group.Attributes().Volumes.Claims() {
		if !c.Volumes.RequiresOneNode(claim) {
			continue
		}
		userCount := 0
		for _, user := range c.dependents[claim] {
			if len(user.Pods) > 0 && !user.IsTerminating() {
				userCount += len(user.Pods)
			}
		}
		if userCount > 1 {
			names = append(names, claim.Name)
		}
	}
	return names
}

// recompileClaimSharers recompiles the pending groups that share a single-node volume
// claim with changed, after one of its pods was added, removed, placed or unplaced.
func (c *Cache) recompileClaimSharers(changed *Group) {
	for _, claim := range changed.Attributes().Volumes.Claims() {
		if !c.Volumes.RequiresOneNode(claim) {
			continue
		}
		for _, group := range c.dependents[claim] {
			if group.Attributes().Unbound {
				_ = c.recompileGroup(group) // only node names change, which cannot fail
			}
		}
	}
}
