package ordering

import (
	"github.com/snug/snug/fit"
	"github.com/snug/snug/internal/bitset"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/repack/internal/snapshot"
)

// A FeasibilityCache caches the nodes on which each shape fits in the simulator's current state.
type FeasibilityCache struct {
	nodesByShape [][2]int32 // by shape: two such nodes, each plus 2; 1 if there is none; 0 if not known yet
	mask         bitset.Set
	scratch      state.Scratch
}

// Reset must be called first, and whenever the simulated cluster has changed.
func (f *FeasibilityCache) Reset(st *state.Cluster) {
	f.nodesByShape = containers.Zeroed(f.nodesByShape, len(st.Shapes()))
}

// FitsElsewhere reports whether an item that has not moved could now move to a node that
// is not in cordoned.
func (f *FeasibilityCache) FitsElsewhere(q *Sequencer, item int, cordoned bitset.Set) bool {
	return f.FindBlockingCause(q, item, cordoned) == 0
}

// FindBlockingCause returns 0 if an item that has not moved could now move to a node that
// is not in cordoned, and otherwise snapshot.CauseColocation, snapshot.CauseThreshold or
// snapshot.CauseNoCapacity.
func (f *FeasibilityCache) FindBlockingCause(q *Sequencer, item int, cordoned bitset.Set) snapshot.Cause {
	c, st := q.Snapshot, q.State()
	s := Step{Item: int32(item), From: int32(c.State().NodeOf(item)), StopFirst: c.Items[item].StopFirst}
	shape, cause := q.Shape(&s), snapshot.CauseNoCapacity
	if !st.InterPodIndex().HasActiveRules(shape.ID) && len(c.Thresholds) == 0 {
		for _, entry := range f.findTwoNodes(q, shape, cordoned) {
			if node := entry - 2; node >= 0 && node != s.From {
				if !q.ExceedsColocationLimit(item, int(node)) {
					return 0
				}
				cause = snapshot.CauseColocation
			}
		}
		if cause == snapshot.CauseNoCapacity {
			return cause
		}
	}
	checkpoint := st.Checkpoint()
	st.RemovePlacement(item)
	st.FindFeasible(&f.mask, shape, q.SkipRules, &f.scratch)
	st.Rollback(checkpoint)
	f.mask.AndNot(cordoned)
	f.mask.Remove(int(s.From))
	for node := range f.mask.All() {
		s.To = int32(node)
		switch rejection := q.Check(&s); {
		case rejection == Rejection{}:
			return 0
		case rejection.Overloads && cause != snapshot.CauseColocation:
			cause = snapshot.CauseThreshold
		case rejection.Colocated:
			cause = snapshot.CauseColocation
		}
	}
	return cause
}

// findTwoNodes returns the cache entry of a shape that has no inter-pod rules.
func (f *FeasibilityCache) findTwoNodes(q *Sequencer, shape *state.Shape, cordoned bitset.Set) [2]int32 {
	entry := &f.nodesByShape[shape.ID]
	if entry[0] != 0 {
		return *entry
	}
	*entry = [2]int32{1, 1}
	q.State().FindFeasible(&f.mask, shape, q.SkipRules, &f.scratch)
	f.mask.AndNot(cordoned)
	found := 0
	for node := range f.mask.All() {
		if q.Permits(fit.Shape(shape.Handle), node) {
			entry[found] = int32(node + 2)
			if found++; found == len(entry) {
				break
			}
		}
	}
	return *entry
}
