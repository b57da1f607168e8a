package timed

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/snug/snug/fit"
)

// A Queue is the rule for which pending jobs may start while an older one is blocked.
type Queue int

// The queues.
const (
	Skip     Queue = iota // any job that fits, as in kube-scheduler and Kueue's BestEffortFIFO
	FIFO                  // none, as in Kueue's StrictFIFO
	Backfill              // any job that does not delay the reservations of the oldest blocked jobs
)

// QueueNames lists the names of the queues, in order of value.
func QueueNames() []string { return []string{"skip", "fifo", "backfill"} }

func (q Queue) String() string { return QueueNames()[q] }

func (s *scheduler) enqueueJob(job int) error {
	c := s.tasks[job].jobClass
	if c.isTooLarge {
		return nil
	}
	if len(c.pending) == 0 {
		s.waiting = append(s.waiting, c)
	}
	c.pending = append(c.pending, job)
	if s.Learn && s.Policy.Mix {
		return s.mix.Observe(c.shape)
	}
	return nil
}

// schedulePending tries the pending jobs, oldest first. The Backfill queue replans its reservations
// only if hasReleased is set, and otherwise tries only the new arrivals.
func (s *scheduler) schedulePending(hasReleased bool) error {
	if hasReleased || s.Queue != Backfill {
		for ; s.reservedCount > 0; s.reservedCount-- {
			s.timeline.Cancel(strconv.Itoa(s.reservedCount))
		}
		for _, c := range s.waiting {
			c.cursor = 0
		}
	}
	for c := s.findOldestUntried(); c != nil; c = s.findOldestUntried() {
		job := c.pending[c.cursor]
		started, err := s.startJob(job)
		switch {
		case err != nil:
			return err
		case started:
			s.dequeueJob(c)
		case s.Queue == FIFO:
			return nil
		case s.Queue == Skip:
			c.cursor = len(c.pending) // the rest of the class does not fit either
		case s.reservedCount < max(s.Depth, 1):
			c.cursor++
			if err := s.reserveTask(&s.tasks[job]); err != nil {
				return err
			}
		default:
			s.skipLongerJobs(c)
		}
	}
	return nil
}

// findOldestUntried returns the class of the oldest job that this pass has not tried, or nil.
func (s *scheduler) findOldestUntried() (oldest *jobClass) {
	for _, c := range s.waiting {
		if c.cursor < len(c.pending) && (oldest == nil || c.pending[c.cursor] < oldest.pending[oldest.cursor]) {
			oldest = c
		}
	}
	return oldest
}

func (s *scheduler) dequeueJob(c *jobClass) {
	copy(c.pending[1:], c.pending[:c.cursor])
	if c.pending = c.pending[1:]; len(c.pending) == 0 {
		s.waiting = slices.DeleteFunc(s.waiting, func(other *jobClass) bool { return other == c })
	}
}

// skipLongerJobs advances the cursor of c, whose current job does not fit, to the next job that may.
func (s *scheduler) skipLongerJobs(c *jobClass) {
	failed := s.tasks[c.pending[c.cursor]].estimatedSeconds()
	if s.cluster.Feasible(&s.feasible, c.shape); s.feasible.Len() == 0 {
		c.cursor = len(c.pending)
	}
	for c.cursor < len(c.pending) && s.tasks[c.pending[c.cursor]].estimatedSeconds() >= failed {
		c.cursor++
	}
}

// reserveTask reserves the earliest start of t.
func (s *scheduler) reserveTask(t *task) error {
	s.timeline.SetFilter(fit.Filter{})
	duration := time.Duration(t.estimatedSeconds()) * time.Second
	err := s.timeline.EarliestStart(context.Background(), &s.reservation, t.asGang(), time.Unix(s.now, 0), duration)
	if errors.Is(err, fit.ErrNoFit) {
		return nil
	} else if err != nil {
		return err
	}
	s.reservedCount++
	return s.timeline.Reserve(strconv.Itoa(s.reservedCount), s.reservation)
}
