package numa

import (
	"reflect"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/snug/snug/kube/internal/collections"
	"github.com/snug/snug/kube/internal/kinds"
	"github.com/snug/snug/kube/internal/object"
)

// ResourcesRef stands, among a pod's dependencies, for the set of resources that any node aligns.
var ResourcesRef = object.Ref{Kind: kinds.NodeResourceTopology}

// A Store holds the topologies whose policy is single-numa-node or restricted.
type Store struct {
	nodes      map[string]*nodeRecord // by node name
	nodeCounts map[string]int         // by resource: how many topologies list it
}

// NewStore returns an empty store.
func NewStore() *Store { return &Store{map[string]*nodeRecord{}, map[string]int{}} }

// Topology returns the topology of a node, or nil if its kubelet rejects no pod for alignment.
func (s *Store) Topology(nodeName string) *Topology {
	if record := s.nodes[nodeName]; record != nil {
		return record.topology
	}
	return nil
}

// IsEmpty reports whether no node aligns any resource.
func (s *Store) IsEmpty() bool { return len(s.nodeCounts) == 0 }

// A Change says what an event has changed: the topology of its node, and what [ResourcesRef] stands for.
type Change struct{ Topology, Resources bool }

// ApplyTopology stores or deletes a NodeResourceTopology, which has the name of its node.
func (s *Store) ApplyTopology(ref object.Ref, obj *unstructured.Unstructured, event object.EventType) (change Change, err error) {
	var current *Topology
	if event == object.Upsert {
		if current, err = parseTopology(obj); err != nil {
			return change, err
		}
	}
	previous := s.Topology(ref.Name)
	if reflect.DeepEqual(previous, current) {
		return change, nil
	}
	change.Topology = true
	record := &nodeRecord{topology: current}
	if previous != nil {
		record.pods = map[PodID]podRecord{}
	}
	collections.SetOrDelete(s.nodes, ref.Name, record, current != nil)
	addedResource := s.countResources(current, +1)
	change.Resources = s.countResources(previous, -1) || addedResource
	return change, nil
}

// countResources adds delta to the count of each resource that t lists, and reports whether
// that added or removed a resource. t may be nil.
func (s *Store) countResources(t *Topology, delta int) (changed bool) {
	if t != nil {
		for name := range t.totalUsed {
			changed = collections.AddCount(s.nodeCounts, name, delta) || changed
		}
	}
	return changed
}
