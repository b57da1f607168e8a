package state

// logSize is the number of changes that a ChangeLog retains.
const logSize = 4096

// A ChangeLog is a ring buffer of the nodes whose spec, usage or placements changed. A reader saves
// Position, and later calls At for each position from the saved one up to the current one.
type ChangeLog struct {
	ring        *[logSize]int32
	position    uint64
	oldestValid uint64 // positions before this one were invalidated
}

// Position returns the position of the next change.
func (l *ChangeLog) Position() uint64 { return l.position }

// Covers reports whether every change since a position can still be read. If
// not, any node may have changed.
func (l *ChangeLog) Covers(since uint64) bool {
	return since >= l.oldestValid && l.position-since <= logSize
}

// At returns the node changed at a position. It may have been removed since.
func (l *ChangeLog) At(position uint64) int { return int(l.ring[position%logSize]) }

// Add logs a change to a node.
func (l *ChangeLog) Add(node int) {
	if l.ring == nil {
		l.ring = new([logSize]int32)
	}
	l.ring[l.position%logSize] = int32(node)
	l.position++
}

// Invalidate tells every reader that any node may have changed.
func (l *ChangeLog) Invalidate() {
	l.position++
	l.oldestValid = l.position
}

// AppendFrom logs the changes that another log has had since a position.
func (l *ChangeLog) AppendFrom(other *ChangeLog, since uint64) {
	if !other.Covers(since) {
		l.Invalidate()
		return
	}
	for p := since; p < other.position; p++ {
		l.Add(other.At(p))
	}
}
