package ordering

import (
	"slices"

	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/repack/internal/snapshot"
)

// A wave that has started a move is closed once it has skipped maxSkippedUnits units, plus skippedUnitsPerStart for
// each unit that it has started. Without this limit, many moves under one small budget would take
// quadratic time. The first term halves after every wavesPerHalving waves, down to a sixteenth: so
// many waves come from one long chain of moves, and no wave can start more of that chain.
const (
	maxSkippedUnits      = 1024
	skippedUnitsPerStart = 16
	wavesPerHalving      = 64
)

// maxSkipped returns how many units wave may skip once it has started startedCount of them.
func maxSkipped(wave int32, startedCount int) int {
	return maxSkippedUnits>>min(wave/wavesPerHalving, 4) + skippedUnitsPerStart*startedCount
}

// fillWave starts the units of queue that can start in wave, and returns the others. With isFallback,
// the first unit to start may take any devices, and it and the units that free capacity for others
// ignore reservations.
func (q *Sequencer) fillWave(queue []int32, wave int32, isFallback bool) []int32 {
	kept, started, seen, lastRank := 0, 0, 0, q.units[len(q.units)-1].rank
	for ; seen < len(queue) && (started == 0 || kept < maxSkipped(wave, started)); seen++ {
		u := &q.units[queue[seen]]
		if u.isResolved {
			continue
		}
		if q.isInterrupted() {
			break
		}
		steps := q.steps[u.first:u.last]
		if !u.limit.isReached() {
			free := isFallback && started == 0
			q.trial, q.Limiter.lastRejection = append(q.trial[:0], steps...), limit{}
			if (free || isFallback && u.freesCapacity || !q.isReserved(steps, u.rank, wave)) && q.startTrial(wave) || free && q.startOnAnyDevices(steps, wave) {
				u.isResolved = true
				started++
				continue
			}
			u.limit = q.Limiter.lastRejection
			if q.undrainable.Has(int(steps[0].From)) {
				q.blockUnit(u)
				continue
			}
		}
		if u.rank < lastRank && q.ChoosesDestinations() {
			q.reserveDestinations(steps, u.rank, wave)
		}
		queue[kept] = queue[seen]
		kept++
	}
	copy(queue[seen-kept:], queue[:kept])
	return queue[seen-kept:]
}

func (q *Sequencer) reserveDestinations(steps []Step, rank, wave int32) {
	for _, s := range steps {
		// On a node that no item leaves, all arrivals fit in any order.
		if s.To >= 0 && q.vacated.Has(int(s.To)) && q.reservations[s.To].wave != wave {
			q.reservations[s.To] = reservation{wave, rank}
		}
	}
}

func (q *Sequencer) isReserved(steps []Step, rank, wave int32) bool {
	return slices.ContainsFunc(steps, func(s Step) bool {
		return s.To >= 0 && q.reservations[s.To].wave == wave && q.reservations[s.To].rank < rank
	})
}

func (q *Sequencer) startOnAnyDevices(steps []Step, wave int32) bool {
	q.trial = append(q.trial[:0], steps...)
	named := false
	for k := range q.trial {
		named = named || q.trial[k].Devices != gpu.Grant{}
		q.trial[k].Devices = gpu.Grant{}
	}
	return named && q.startTrial(wave)
}

// startTrial starts the steps of q.trial if all are allowed, and reports whether it did. In an
// evict-only plan the scheduler selects their destinations.
func (q *Sequencer) startTrial(wave int32) bool {
	if q.ChoosesDestinations() {
		return q.startAsListed(wave)
	}
	st := q.scheduler.clusterState()
	checkpoint := st.Checkpoint()
	if !q.Limiter.admitsSteps(q.trial, neutralMove{term: state.None}) || !q.scheduleTrial() || !q.startAsListed(wave) {
		st.Rollback(checkpoint)
		return false
	}
	st.Commit(checkpoint)
	return true
}

// startAsListed starts the steps of q.trial at their listed destinations and adds them to wave, if
// all are allowed. It reports whether it did.
func (q *Sequencer) startAsListed(wave int32) bool {
	q.attemptCount += int64(len(q.trial))
	move := q.describeNeutralMove(wave)
	if !q.Limiter.admitsSteps(q.trial, move) || !q.admitsAligned(wave) || !q.StartUnit(q.trial) {
		return false
	}
	if move.term != state.None {
		q.Limiter.neutralMoves[move.term] = move
	}
	q.Limiter.AddSteps(q.trial)
	for _, s := range q.trial {
		s.Wave = wave
		q.recordAligned(&s, wave)
		q.Done = append(q.Done, s)
	}
	return true
}

// scheduleTrial lets the scheduler select the destinations of q.trial. If it finds none for an item,
// the other items of that node are not evicted either.
func (q *Sequencer) scheduleTrial() bool {
	for k := range q.trial {
		s := &q.trial[k]
		if q.undrainable.Has(int(s.From)) {
			q.undrainable.Add(int(q.trial[0].From))
			return false
		}
		if s.To == snapshot.Preempted {
			q.SelectDestination(s)
			continue
		}
		pick, ok := q.SelectDestination(s)
		if to := pick.Node.Index(); ok && to != int(s.From) && !q.cordoned.Has(to) {
			s.To, s.Devices = int32(to), pick.GPUs
			continue
		}
		// Spread or affinity may allow after other moves what it rejects now.
		if !q.State().InterPodIndex().HasActiveRules(q.Shape(s).ID) {
			q.undrainable.Add(int(q.trial[0].From))
		}
		return false
	}
	return true
}

// A reservation keeps a node's available capacity, during one wave, for a move that waits for more.
type reservation struct{ wave, rank int32 }
