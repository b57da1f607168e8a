package state

import "github.com/snug/snug/gpu"

// An undoEntry reverts one change. Frequent changes have their own kinds, so that recording them
// allocates nothing. The others use a closure.
type undoEntry struct {
	kind              undoKind
	shape, node, prev int32
	index             int32 // a placement, or the NUMA allocation of a removed one
	placement         Handle
	grant             gpu.Grant
	name              string // a placement's id, or a resource's name
	usage             PlacementUsage
	call              func(*Cluster)
}

type undoKind uint8

const (
	undoAddPlacement undoKind = iota
	undoRemovePlacement
	undoAddNode
	undoPlacementUsage
	undoNodeUsage
	undoCordon
	undoFunc
)

type checkpoint struct {
	handle     Handle // its index is the nesting depth
	entryCount int
	history    historyCheckpoint
}

// An undoLog records the changes made since the outermost open checkpoint.
type undoLog struct {
	entries     []undoEntry
	checkpoints []checkpoint
}

// isRecording reports whether a checkpoint is open.
func (l *undoLog) isRecording() bool { return len(l.checkpoints) > 0 }

// record appends u if a checkpoint is open.
func (l *undoLog) record(u undoEntry) {
	if l.isRecording() {
		l.entries = append(l.entries, u)
	}
}

func (l *undoLog) recordFunc(revert func(*Cluster)) {
	l.record(undoEntry{kind: undoFunc, call: revert})
}

func (l *undoLog) isOpen(h Handle) bool {
	return int(h.index) < len(l.checkpoints) && l.checkpoints[h.index].handle == h
}

// Checkpoint opens a checkpoint, inside any that are open.
func (c *Cluster) Checkpoint() Handle {
	h := c.issuer.newHandle(len(c.undo.checkpoints))
	c.undo.checkpoints = append(c.undo.checkpoints, checkpoint{h, len(c.undo.entries), c.history.checkpoint()})
	return h
}

// Commit closes a checkpoint and those inside it, and keeps their changes. It
// reports whether the checkpoint was open.
func (c *Cluster) Commit(h Handle) bool {
	if !c.undo.isOpen(h) {
		return false
	}
	c.undo.checkpoints = c.undo.checkpoints[:h.index]
	if !c.undo.isRecording() {
		releaseUndoReferences(c, c.undo.entries)
		clear(c.undo.entries)
		c.undo.entries = c.undo.entries[:0]
		c.history.commit()
		c.checkInvariants()
	}
	return true
}

// releaseUndoReferences drops the references that entries hold.
func releaseUndoReferences(c *Cluster, entries []undoEntry) {
	for i := range entries {
		if entries[i].kind == undoRemovePlacement {
			dropShapeReference(c, int(entries[i].shape))
			c.numa.freeAllocation(entries[i].index)
		}
	}
}

// Rollback undoes the changes since a checkpoint, and closes it and those inside
// it. It reports whether the checkpoint was open.
func (c *Cluster) Rollback(h Handle) bool {
	if !c.undo.isOpen(h) {
		return false
	}
	c.history.rollback(c.undo.checkpoints[h.index].history, &c.log)
	outer, keep := c.undo.checkpoints[:h.index], c.undo.checkpoints[h.index].entryCount
	c.undo.checkpoints = c.undo.checkpoints[:0] // so that the reverting changes are not recorded
	for i := len(c.undo.entries) - 1; i >= keep; i-- {
		revertChange(c, &c.undo.entries[i])
	}
	clear(c.undo.entries[keep:])
	c.undo.entries, c.undo.checkpoints = c.undo.entries[:keep], outer
	c.checkInvariants()
	return true
}

// revertChange applies one undo entry. Indexes are reused in last-freed-first order, so every
// restored object gets its previous index.
func revertChange(c *Cluster, u *undoEntry) {
	node := int(u.node)
	switch u.kind {
	case undoAddPlacement:
		c.RemovePlacement(u.placement.Index())
	case undoRemovePlacement:
		if u.grant.Devices != 0 {
			_, _ = ensureDeviceState(c, node).Take(&c.shapes[u.shape].GPU, u.grant) // Take accepted this grant before
		}
		e := placementRecord{origin: u.placement.origin, serial: u.placement.serial, shape: u.shape, node: u.node, prev: u.prev}
		linkPlacement(c, c.placements.pool.Get(), e, u.grant, u.index, u.name)
	case undoAddNode:
		deleteNode(c, node)
	case undoPlacementUsage:
		c.Usage().storePlacement(c.ResourceIndex(u.name), int(u.index), u.usage)
		c.log.Add(node)
	case undoNodeUsage:
		c.Usage().storeOverhead(c.ResourceIndex(u.name), node, u.usage.Amount, u.usage.Source == UsageMeasured)
		c.log.Add(node)
	case undoCordon:
		c.SetCordoned(node, !c.cordoned.Has(node))
	case undoFunc:
		u.call(c)
	}
}
