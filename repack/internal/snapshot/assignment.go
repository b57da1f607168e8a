package snapshot

import "github.com/snug/snug/gpu"

// An Assignment holds the final node of each item that a search moves, before the moves are
// ordered.
type Assignment struct {
	Moves []Relocation
	Freed []int32 // nodes
	Added []int32 // the type of each node to add

	// Cordoned holds the nodes that are cordoned from the start, but not freed.
	Cordoned []int32
}

// A Relocation is a move that has no wave yet.
type Relocation struct {
	Item    int32 // a placement
	To      int32 // a node, AddedNode(k) or Preempted
	Devices gpu.Grant
	Rank    int32 // of two moves that compete for capacity, the lower rank goes first
}

// Preempted is the destination of an item that is only stopped.
const Preempted = -1

// AddedNode returns the destination that denotes Assignment.Added[k]. It is its own inverse.
func AddedNode(k int32) int32 { return -2 - k }

// Reset empties the assignment and keeps its storage.
func (t *Assignment) Reset() {
	t.Moves, t.Freed, t.Added, t.Cordoned = t.Moves[:0], t.Freed[:0], t.Added[:0], t.Cordoned[:0]
}

// CopyFrom makes t equal to o.
func (t *Assignment) CopyFrom(o *Assignment) {
	t.Moves = append(t.Moves[:0], o.Moves...)
	t.Freed = append(t.Freed[:0], o.Freed...)
	t.Added = append(t.Added[:0], o.Added...)
	t.Cordoned = append(t.Cordoned[:0], o.Cordoned...)
}

// AppendPoolsAfter appends to dst the limits that remain to each pool after assignment t.
func (c *Snapshot) AppendPoolsAfter(dst []Pool, t *Assignment) []Pool {
	dst = append(dst, c.Pools...)
	pools := dst[len(dst)-len(c.Pools):]
	for _, typ := range t.Added {
		pools[c.Types[typ].Pool].RemovableCount++
	}
	for _, node := range t.Freed {
		pool := &pools[c.Nodes[node].Pool]
		pool.RemovableCount, pool.MaxFreed = pool.RemovableCount-1, pool.MaxFreed-1
	}
	return dst
}
