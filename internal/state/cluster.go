// Package state implements fit.Cluster: columns of amounts, the lists of placements, the change log
// and the undo log. The packages that score, measure and plan convert a *fit.Cluster to a *Cluster
// and read it directly.
//
// Nodes, shapes, resources and placements are identified by small indexes, which are reused after a
// removal. Methods do not validate indexes; package fit validates handles before it converts them.
// Slices that methods return belong to the cluster. Callers must not modify them, and must fetch
// them again after AddNode or CopyFrom.
package state

import (
	"errors"
	"math"

	"github.com/snug/snug/internal/bitset"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/interpod"
	"github.com/snug/snug/internal/match"
)

// None is the index that refers to no node, shape, resource or placement.
const None = containers.None

// Errors that package fit exports.
var (
	ErrInvalid  = errors.New("invalid")
	ErrOverflow = errors.New("amount overflows")
)

// A Cluster holds all nodes, shapes and placements. The zero value is empty.
type Cluster struct {
	_ noCopy

	issuer         handleIssuer
	nodeGeneration Handle // replaced whenever a node is added, removed or updated

	nodes       []nodeRecord
	live        bitset.Set
	cordoned    bitset.Set
	hasFreeSlot bitset.Set // the live nodes that have a free pod slot
	matchIndex  match.Index

	resources resourceTable
	devices   deviceTable
	numa      numaTable

	shapeKeys        containers.InternTable[containers.String]
	shapes           []*Shape
	shapeByRules     map[string]*Shape // some live shapes by rulesKey; a cache that copies start without
	callerRefs       []int32           // by shape index: the references that callers hold
	interPod         interpod.Index
	terminatingCount int // pods that interPod counts but that have no placement

	placements placementTable
	history    history

	log         ChangeLog
	lastCopy    copySource
	undo        undoLog
	shapeKey    containers.KeyBuilder // scratch buffer for Compile
	sortedNames []string              // scratch buffer for methods that modify the cluster
	movedUsage  []PlacementUsage      // scratch buffer for ReplacePlacement, by resource

	changesSinceVerify int  // used only with the invariants build tag
	isRestoring        bool // between Archive.Reserve and ReleaseReserved, when Verify would fail
}

// noCopy makes go vet report a Cluster that is copied by assignment.
type noCopy struct{}

func (*noCopy) Lock()   {}
func (*noCopy) Unlock() {}

// An origin identifies the cluster that issued a handle. Its size is not zero, so that each origin
// has a distinct address.
type origin struct{ _ byte }

// A Handle identifies one node, shape, placement or checkpoint. No pair of origin and serial is
// issued twice, by any cluster, and the pair is stored with the object. A handle is therefore valid
// exactly in the clusters that contain the object or a copy of it.
type Handle struct {
	origin *origin
	serial uint32
	index  int32
}

// Index returns the index of the object, or None for the zero Handle.
func (h Handle) Index() int {
	if h.origin == nil {
		return None
	}
	return int(h.index)
}

// A handleIssuer creates the handles of one cluster.
type handleIssuer struct {
	origin *origin
	serial uint32
}

func (h *handleIssuer) newHandle(index int) Handle {
	if h.origin == nil || h.serial == math.MaxUint32 {
		h.origin, h.serial = new(origin), 0
	}
	h.serial++
	return Handle{h.origin, h.serial, int32(index)}
}

// NodeGeneration returns a value that changes whenever a node is added, removed or updated. Two
// clusters with equal generations have the same nodes.
func (c *Cluster) NodeGeneration() Handle { return c.nodeGeneration }

// NodeSpan returns the length of every column: a multiple of 64 that exceeds every node index.
func (c *Cluster) NodeSpan() int { return 64 * len(c.live) }

// LiveNodes returns the set of nodes.
func (c *Cluster) LiveNodes() bitset.Set { return c.live }

// CordonedNodes returns the nodes that are cordoned.
func (c *Cluster) CordonedNodes() bitset.Set { return c.cordoned }

// MatchIndex returns the nodes' names, labels, taints and GPU models.
func (c *Cluster) MatchIndex() *match.Index { return &c.matchIndex }

// InterPodIndex returns the counts that ports, pod affinity and topology spread depend on.
func (c *Cluster) InterPodIndex() *interpod.Index { return &c.interPod }

// ChangeLog returns the log of changed nodes.
func (c *Cluster) ChangeLog() *ChangeLog { return &c.log }
