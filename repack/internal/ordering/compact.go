package ordering

import (
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/repack/internal/snapshot"
)

// Compact assigns waves to the moves of t, which must be valid one unit at a time in the listed
// order. The moves of a unit are adjacent and share a rank. Like FindBlocked, it restarts from the
// snapshot's cluster. It reports whether all moves started, which they do if the precondition
// holds.
//
// A unit may join an earlier wave than its predecessors only if that cannot keep them from
// starting. The first waiting unit can therefore always start.
func (q *Sequencer) Compact(t *snapshot.Assignment) bool {
	q.Restart(t)
	q.resetUnits(t)
	for k, m := range t.Moves {
		if k == 0 || m.Rank != t.Moves[k-1].Rank {
			q.units = append(q.units, unit{first: int32(k)})
		}
		q.addStep(m)
		q.units[len(q.units)-1].last = int32(k + 1)
	}
	q.beginWaves(t)
	q.skipped.terms.reset(q.Snapshot)
	q.skipped.workloads = containers.Zeroed(q.skipped.workloads, len(q.Snapshot.Workloads))
	q.skipped.entered = containers.Zeroed(q.skipped.entered, q.State().NodeSpan())
	queue := q.waiting
	for len(queue) > 0 {
		begun := len(q.Done)
		queue = q.fillInOrder(queue, q.Limiter.wave)
		if len(q.Done) == begun {
			break
		}
		q.endWave(q.Done[begun:])
	}
	q.endWaves(queue)
	return len(q.Blocked) == 0
}

// MustCompact is Compact for the final plan of a builder, which meets the precondition. If a bug
// breaks that, it empties t and returns false, or panics if the build tag "invariants" is set.
func (q *Sequencer) MustCompact(t *snapshot.Assignment) bool {
	if q.Compact(t) {
		return true
	}
	if state.Invariants {
		panic("snug: the moves of a sequential plan cannot be ordered")
	}
	t.Reset()
	q.Compact(t)
	return false
}

// skippedUnits records what the units that the current wave has skipped depend on. Each slice holds the
// last wave in which a skipped unit depended on the element.
type skippedUnits struct {
	terms       termWaves
	entered     []int32 // by node
	workloads   []int32 // by workload
	hasAny      bool
	startsDrain bool // one of them is the first to leave a node that is being freed
}

// fillInOrder starts the units of queue that can start in wave, and returns the others.
func (q *Sequencer) fillInOrder(queue []int32, wave int32) []int32 {
	kept, started, seen := 0, 0, 0
	q.skipped.hasAny, q.skipped.startsDrain = false, false
	for ; seen < len(queue) && kept < maxSkipped(wave, started); seen++ {
		// The scheduler's choice for an item depends on every earlier move.
		if q.skipped.hasAny && !q.ChoosesDestinations() {
			break
		}
		u := &q.units[queue[seen]]
		q.trial = append(q.trial[:0], q.steps[u.first:u.last]...)
		if q.mayOvertake(wave) && q.startAsListed(wave) {
			u.isResolved = true
			started++
			continue
		}
		q.recordSkipped(q.steps[u.first:u.last], wave)
		queue[kept] = queue[seen]
		kept++
	}
	copy(queue[seen-kept:], queue[:kept])
	return queue[seen-kept:]
}

// mayOvertake reports whether the steps of q.trial can precede the skipped units without blocking
// them.
func (q *Sequencer) mayOvertake(wave int32) bool {
	sk := &q.skipped
	if !sk.hasAny {
		return true
	}
	neutralTerm := q.describeNeutralMove(wave).term
	for k := range q.trial {
		s := &q.trial[k]
		shape := q.Shape(s)
		switch {
		case sk.entered[s.To] == wave && q.vacated.Has(int(s.To)):
			return false // it may take capacity that suffices for both only after a later move
		case q.isPredicted(s, s.To) && (sk.entered[s.To] == wave || q.vacated.Has(int(s.To))), q.isPredicted(s, s.From) && sk.entered[s.From] == wave:
			return false // it may change the kubelet's choice of NUMA nodes
		case shape.SkipRules != 0 || len(shape.Spec.Unchecked) > 0:
			return false // it may take resources that it is not checked for
		case q.Snapshot.ConsumesBudgetPermanently(int(s.Item)):
			return false // it may exhaust a budget permanently
		case sk.workloads[q.Snapshot.Items[s.Item].Workload] == wave && q.mayReachColocationLimit(int(s.Item)):
			return false // it may fill its workload's limit on a node or zone
		case sk.startsDrain && q.Limiter.startsDrain(s):
			return false // it may exhaust MaxDraining
		case sk.terms.findConflict(s, wave, neutralTerm) != nil:
			return false // it may change what spread or affinity allows
		}
	}
	return true
}

func (q *Sequencer) recordSkipped(steps []Step, wave int32) {
	sk := &q.skipped
	sk.hasAny = true
	for k := range steps {
		s := &steps[k]
		sk.entered[s.To], sk.workloads[q.Snapshot.Items[s.Item].Workload] = wave, wave
		sk.startsDrain = sk.startsDrain || q.Snapshot.Options.MaxDraining > 0 && q.Limiter.startsDrain(s)
		sk.terms.recordStep(s, wave)
	}
}
