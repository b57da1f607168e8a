package ordering

import (
	"slices"

	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/repack/internal/snapshot"
)

// dependentLocations tracks the nodes of the affinity dependents, the items with required affinity.
type dependentLocations struct {
	node  []int32 // by item: 2 + its destination, or 0 while it is on its source node
	moved []int32 // the items that have moved, for a rollback
	terms []int32
}

func (w *dependentLocations) begin(c *snapshot.Snapshot) {
	w.moved = w.moved[:0]
	if c.HasAffinityDependents() {
		w.node = containers.Zeroed(w.node, len(c.Items))
	}
}

// truncate undoes all but the first n moves.
func (w *dependentLocations) truncate(n int) {
	for _, item := range w.moved[n:] {
		w.node[item] = 0
	}
	w.moved = w.moved[:n]
}

// EndWave stops the source items of steps that have started.
func (r *Simulator) EndWave(steps []Step) {
	w := &r.dependents
	for k := range steps {
		s := &steps[k]
		r.stopSource(s)
		if r.Snapshot.HasAffinityDependents() && !r.Snapshot.Items[s.Item].Daemon && r.Shape(s).HasRequiredAffinity() {
			w.node[s.Item], w.moved = 2+s.To, append(w.moved, s.Item)
		}
	}
}

// AppendBrokenDependents appends the affinity dependents that the finished step s has left without
// a target. A preemption breaks none, because the pending work takes precedence.
func (r *Simulator) AppendBrokenDependents(dst []int32, s *Step) []int32 {
	c, st, w := r.Snapshot, r.State(), &r.dependents
	if !c.HasAffinityDependents() || s.To == snapshot.Preempted {
		return dst
	}
	interPod, base := st.InterPodIndex(), len(dst)
	w.terms = interPod.AppendTermsWritten(w.terms[:0], r.Shape(s).ID)
	for _, term := range w.terms {
		dependents := c.AffinityDependentsOf(term)
		// Of two remaining matches, at least one is not the dependent itself.
		if len(dependents) == 0 || interPod.CountMatches(st.MatchIndex(), int(term), int(s.From)) >= 2 {
			continue
		}
		for _, item := range dependents {
			node, protected := c.State().NodeOf(int(item)), c.Items[item].HasSatisfiedAffinity
			if gone := w.node[item]; gone > 0 {
				node, protected = int(gone-2), gone-2 != snapshot.Preempted
			}
			if protected && interPod.SameDomain(st.MatchIndex(), int(term), node, int(s.From)) &&
				!snapshot.IsAffinityMet(st, c.State().ShapeOf(int(item)), node) && !slices.Contains(dst[base:], item) {
				dst = append(dst, item)
			}
		}
	}
	return dst
}
