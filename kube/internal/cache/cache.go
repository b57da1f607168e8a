// Package cache keeps a [fit.Cluster] in sync with node and pod events, as
// kube-scheduler's cache does for its snapshot.
//
// Pods that differ only in identity and node share a [Group], which holds their compiled
// request. Parts of a request are derived from other objects, such as Services and
// volume claims. The cache indexes groups by those dependencies, and [Cache.Recompile]
// updates the groups of an object that has changed.
//
// The caller ends every event with [Cache.FinishEvent].
package cache

import (
	"errors"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/kube/internal/convert"
	"github.com/snug/snug/kube/internal/defaultspread"
	"github.com/snug/snug/kube/internal/devices"
	"github.com/snug/snug/kube/internal/gang"
	"github.com/snug/snug/kube/internal/kinds"
	"github.com/snug/snug/kube/internal/numa"
	"github.com/snug/snug/kube/internal/object"
	"github.com/snug/snug/kube/internal/schedulerconfig"
	"github.com/snug/snug/kube/internal/usage"
	"github.com/snug/snug/kube/internal/volumes"
)

// A Cache holds nodes and pods. Other packages may read its exported fields, and
// change them only through methods.
type Cache struct {
	Cluster   *fit.Cluster
	Converter *convert.Converter
	Versions  *schedulerconfig.VersionTracker

	// The stores that requests are derived from.
	Volumes       *volumes.Store
	Devices       *devices.Tracker
	Gangs         *gang.Store
	DefaultSpread *defaultspread.Store
	NUMA          *numa.Store

	Nodes  map[string]*Node
	Pods   map[string]*Pod     // by key
	Groups map[GroupKey]*Group // only those that have pods

	pending           map[*Pod]struct{}
	nominatedGroups   map[*Group]struct{}          // those of Groups whose pods have a nominated node
	podsByUnknownNode map[string]map[*Pod]struct{} // bound pods whose node is not in Nodes
	images            imageIndex
	usage             *usage.Store
	namespaces        namespaceIndex
	priorities        map[string]int32 // by PriorityClass name

	dependents    map[object.Ref][]*Group // idle groups too
	groupsByLabel labelIndex
	templates     templateCache

	compiledRelease schedulerconfig.Release // the release that the groups' requests were derived for

	claimOwners map[object.Ref]*Pod // by the ResourceClaims that were generated for the pod
	dirtyPods   map[*Pod]struct{}   // pods on no known node whose devices need reconciling
	dirtyNodes  []*Node             // those whose placements need their NUMA nodes and usage recorded again
}

// New returns an empty cache for cluster. It shares the stores of converter.
func New(cluster *fit.Cluster, converter *convert.Converter, versions *schedulerconfig.VersionTracker) *Cache {
	return &Cache{
		Cluster: cluster, Converter: converter, Versions: versions,
		Volumes: converter.Volumes, Devices: converter.Devices, Gangs: converter.Gangs, DefaultSpread: defaultspread.NewStore(),
		NUMA: numa.NewStore(), usage: usage.NewStore(),

		Nodes:  map[string]*Node{},
		Pods:   map[string]*Pod{},
		Groups: map[GroupKey]*Group{},

		pending:           map[*Pod]struct{}{},
		nominatedGroups:   map[*Group]struct{}{},
		podsByUnknownNode: map[string]map[*Pod]struct{}{},
		images:            imageIndex{},
		namespaces:        newNamespaceIndex(),
		priorities:        map[string]int32{"system-cluster-critical": 2_000_000_000, "system-node-critical": 2_000_001_000},
		dependents:        map[object.Ref][]*Group{},
		groupsByLabel:     newLabelIndex(),
		templates:         newTemplateCache(),
		claimOwners:       map[object.Ref]*Pod{},
		dirtyPods:         map[*Pod]struct{}{},
	}
}

// Revision returns the revision of a cached node or pod. It reports false for any other object.
func (c *Cache) Revision(ref object.Ref) (object.Revision, bool) {
	switch ref.Kind {
	case kinds.Node:
		if node := c.Nodes[ref.Name]; node != nil {
			return node.revision, true
		}
	case kinds.Pod:
		if pod := c.lookupPod(ref); pod != nil {
			return pod.Revision, true
		}
	}
	return object.Revision{}, false
}

// FinishEvent reconciles the version and the devices that an event has affected, and evicts idle
// groups beyond the limit.
func (c *Cache) FinishEvent() error {
	err := errors.Join(c.reconcileVersion(), c.reconcilePlacements())
	c.evictIdleGroups(c.maxIdleGroups())
	return err
}

// markPlacementsDirty has reconcilePlacements record the NUMA nodes and usage of node's pods again.
func (c *Cache) markPlacementsDirty(node *Node) {
	if !node.isDirty {
		node.isDirty, c.dirtyNodes = true, append(c.dirtyNodes, node)
	}
}

// reconcilePlacements updates the devices, NUMA nodes and usage of the dirty placements.
func (c *Cache) reconcilePlacements() error {
	err := c.reconcileDevices()
	for _, node := range c.dirtyNodes {
		node.isDirty = false
		if c.NUMA.Topology(c.Cluster.NodeName(node.ID)) != nil {
			err = errors.Join(err, c.recordNUMAPlacements(node))
		}
		if !c.usage.IsEmpty() && c.NodeByID(node.ID) == node {
			err = errors.Join(err, c.recordUsage(node))
		}
	}
	clear(c.dirtyNodes)
	c.dirtyNodes = c.dirtyNodes[:0]
	return err
}

// ProfileFor returns the profile of a pod's spec.schedulerName, with the scorers of the
// current Kubernetes version.
func (c *Cache) ProfileFor(schedulerName string) *schedulerconfig.Profile {
	return c.Versions.Config().ProfileFor(schedulerName)
}
