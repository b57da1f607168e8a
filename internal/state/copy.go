package state

import "github.com/snug/snug/internal/containers"

// A copySource records the last CopyFrom: the source's change log, and the position of each
// cluster's log at that time.
type copySource struct {
	ring                        *[logSize]int32
	sourcePosition, ownPosition uint64
}

// CopyFrom makes c equal to src, but with no checkpoint open. Handles that are valid in src are
// valid in c. It only reads src, and allocates nothing once warm.
func (c *Cluster) CopyFrom(src *Cluster) { c.copyFrom(src, false) }

// CopyForSimulation is CopyFrom for a private copy that is not expected to compile a new shape. It
// takes less time and memory, and defers that time to the first such Compile.
func (c *Cluster) CopyForSimulation(src *Cluster) { c.copyFrom(src, true) }

func (c *Cluster) copyFrom(src *Cluster, omitShapeIndex bool) {
	if c == src {
		return
	}
	c.nodeGeneration = src.nodeGeneration
	containers.Copy(&c.nodes, src.nodes)
	c.live.CopyFrom(src.live)
	c.cordoned.CopyFrom(src.cordoned)
	c.hasFreeSlot.CopyFrom(src.hasFreeSlot)
	c.matchIndex.CopyFrom(&src.matchIndex)
	c.resources.copyFrom(&src.resources)
	c.devices.copyFrom(&src.devices)
	c.numa.copyFrom(&src.numa)
	c.shapeKeys.CopyFrom(&src.shapeKeys)
	containers.Copy(&c.shapes, src.shapes)
	clear(c.shapeByRules)
	containers.Copy(&c.callerRefs, src.callerRefs)
	c.interPod.CopyFrom(&src.interPod, omitShapeIndex)
	c.terminatingCount = src.terminatingCount
	c.placements.copyFrom(&src.placements)
	c.history.copyFrom(&src.history)

	clear(c.undo.entries)
	c.undo.entries, c.undo.checkpoints = c.undo.entries[:0], c.undo.checkpoints[:0]
	releaseUndoReferences(c, src.undo.entries)
	logCopiedChanges(c, src)
	c.checkInvariants()
}

// logCopiedChanges logs the nodes that CopyFrom changed. If c was last copied from src and not
// modified since, those are the nodes in src's log, so caches built on c stay valid for the other
// nodes.
func logCopiedChanges(c *Cluster, src *Cluster) {
	if previous := c.lastCopy; previous.ring != nil && previous.ring == src.log.ring && previous.ownPosition == c.log.position {
		c.log.AppendFrom(&src.log, previous.sourcePosition)
	} else {
		c.log.Invalidate()
	}
	if c.log.ring == nil {
		c.log.ring = new([logSize]int32)
	}
	c.lastCopy = copySource{src.log.ring, src.log.position, c.log.position}
}

// Reset empties the cluster and keeps its storage.
func (c *Cluster) Reset() { c.CopyFrom(&Cluster{}) }

// CountTerminating makes the inter-pod rules count a pod of shape s on node without placing it
// (sign +1), or stops counting it (sign -1). It is for a private copy, and the next CopyFrom
// discards its effect.
func (c *Cluster) CountTerminating(s *Shape, node int, sign int32) {
	c.terminatingCount += int(sign)
	c.interPod.CountPlacement(&c.matchIndex, s.ID, node, sign)
}
