package ordering

import (
	"cmp"
	"slices"

	"github.com/snug/snug/internal/bitset"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/repack/internal/snapshot"
)

// CordonedNodes returns the nodes that the plan cordons. The caller must not change the set.
func (q *Sequencer) CordonedNodes() bitset.Set { return q.cordoned }

// SetCordoned sets whether the plan cordons node.
func (q *Sequencer) SetCordoned(node int, cordoned bool) { q.cordoned.Put(node, cordoned) }

// AppendCordons appends a cordon for each cordoned node, due after the wave in which the last
// ordering moved its last item onto that node. A plan with no moves needs none.
func (q *Sequencer) AppendCordons(dst []Cordon) []Cordon {
	if len(q.Done) == 0 {
		return dst
	}
	q.lastArrival = containers.Zeroed(q.lastArrival, q.State().NodeSpan())
	for _, s := range q.Done {
		if s.To != snapshot.Preempted {
			q.lastArrival[s.To] = s.Wave
		}
	}
	for node := range q.cordoned.All() {
		dst = append(dst, Cordon{int32(node), q.lastArrival[node] + 1})
	}
	slices.SortStableFunc(dst, func(a, b Cordon) int { return cmp.Compare(a.Wave, b.Wave) })
	return dst
}

// beginCordons sets the cordons that are due before the first wave: those of the nodes that are the
// destination of no move.
func (q *Sequencer) beginCordons() {
	for node := range q.cordoned.All() {
		q.CordonForRouter(node)
	}
	if !q.Snapshot.HonorsTaints {
		return
	}
	q.arrivalsLeft = containers.Zeroed(q.arrivalsLeft, q.State().NodeSpan())
	for _, s := range q.steps {
		if q.ChoosesDestinations() && s.To != snapshot.Preempted {
			q.arrivalsLeft[s.To]++
		}
	}
	for node := range q.cordoned.All() {
		q.SetCordonTaint(node, q.arrivalsLeft[node] == 0)
	}
}

// advanceCordons sets the cordons that become due after wave.
func (q *Sequencer) advanceCordons(wave []Step) {
	if !q.Snapshot.HonorsTaints {
		return
	}
	for _, s := range wave {
		if q.cordoned.Has(int(s.To)) {
			q.arrivalsLeft[s.To]--
			q.SetCordonTaint(int(s.To), q.arrivalsLeft[s.To] == 0)
		}
	}
}

// removeCordonTaints removes the cordons' taints after the last wave.
func (q *Sequencer) removeCordonTaints() {
	for node := range q.cordoned.All() {
		q.SetCordonTaint(node, false)
	}
}
