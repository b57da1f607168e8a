package ordering

import "slices"

const (
	maxWaiting = 256 // the longest queue that is searched for a cycle
	maxCycle   = 8   // the maximum number of units in a cycle
)

// startCycle searches for items that stop first and wait for each other's capacity, and starts them
// together.
func (q *Sequencer) startCycle(queue []int32, wave int32) bool {
	if !q.ChoosesDestinations() || len(queue) > maxWaiting {
		return false
	}
	stops := func(u *unit) bool {
		return !u.isResolved && slices.ContainsFunc(q.steps[u.first:u.last], func(s Step) bool { return s.StopFirst })
	}
	for _, seed := range queue {
		if !stops(&q.units[seed]) {
			continue
		}
		q.cycle = append(q.cycle[:0], seed)
		for {
			q.trial = q.trial[:0]
			for _, k := range q.cycle {
				q.trial = append(q.trial, q.steps[q.units[k].first:q.units[k].last]...)
			}
			next := slices.IndexFunc(queue, func(k int32) bool {
				u := &q.units[k]
				return stops(u) && !slices.Contains(q.cycle, k) && freesCapacityFor(q.steps[u.first:u.last], q.trial)
			})
			if len(q.cycle) > 1 && q.startTrial(wave) {
				for _, k := range q.cycle {
					q.units[k].isResolved = true
				}
				return true
			}
			if next < 0 || len(q.cycle) == maxCycle {
				break
			}
			q.cycle = append(q.cycle, queue[next])
		}
	}
	return false
}

func freesCapacityFor(outgoing, incoming []Step) bool {
	return slices.ContainsFunc(outgoing, func(l Step) bool {
		return l.StopFirst && slices.ContainsFunc(incoming, func(c Step) bool { return c.To == l.From })
	})
}
