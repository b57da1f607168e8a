package state

import (
	"time"

	"github.com/snug/snug/internal/containers"
)

// history holds the time-related state of a cluster: its turnover, and the arrival tick and
// lifetime of each placement. The slices are indexed by placement, and grow only when a non-zero
// value is stored.
type history struct {
	turnover     turnover
	arrivalTicks []uint32 // turnover.currentTick at arrival
	lifetimes    []lifetime
	saved        []savedHistory // values overwritten since the outermost open checkpoint
}

// A Lifetime is a fit.Lifetime.
type Lifetime struct{ Start, End time.Time }

// A lifetime applies only while owner is the handle of the placement at its index.
type lifetime struct {
	Lifetime
	owner Handle
}

type savedHistory struct {
	placement, node int32
	arrivalTick     uint32
	lifetime        lifetime
}

// A historyCheckpoint is the state of the history when a checkpoint was opened.
type historyCheckpoint struct {
	turnover turnover
	saved    int
}

func (h *history) copyFrom(src *history) {
	h.turnover = src.turnover
	containers.Copy(&h.arrivalTicks, src.arrivalTicks)
	containers.Copy(&h.lifetimes, src.lifetimes)
	h.commit()
}

func (h *history) checkpoint() historyCheckpoint { return historyCheckpoint{h.turnover, len(h.saved)} }

// commit discards the saved values.
func (h *history) commit() { h.saved = h.saved[:0] }

func (h *history) rollback(to historyCheckpoint, log *ChangeLog) {
	for i := len(h.saved) - 1; i >= to.saved; i-- {
		s := &h.saved[i]
		if int(s.placement) < len(h.arrivalTicks) {
			h.arrivalTicks[s.placement] = s.arrivalTick
		}
		if int(s.placement) < len(h.lifetimes) {
			h.lifetimes[s.placement] = s.lifetime
		}
		log.Add(int(s.node))
	}
	h.turnover, h.saved = to.turnover, h.saved[:to.saved]
}

func (h *history) arrivalTick(p int) uint32 {
	if p < len(h.arrivalTicks) {
		return h.arrivalTicks[p]
	}
	return 0
}

// saveHistory saves the history entries of placement p for Rollback. Call it before changing them.
func saveHistory(c *Cluster, p int) {
	if !c.undo.isRecording() {
		return
	}
	h := &c.history
	s := savedHistory{placement: int32(p), node: int32(c.NodeOf(p)), arrivalTick: h.arrivalTick(p)}
	if p < len(h.lifetimes) {
		s.lifetime = h.lifetimes[p]
	}
	h.saved = append(h.saved, s)
}

// SetLifetime records when a placement started and is expected to end.
func (c *Cluster) SetLifetime(p int, l Lifetime) {
	if l == c.Lifetime(p) {
		return
	}
	saveHistory(c, p)
	containers.Extend(&c.history.lifetimes, c.PlacementSpan(), lifetime{})
	c.history.lifetimes[p] = lifetime{l, c.PlacementHandle(p)}
	c.log.Add(c.NodeOf(p))
}

// Lifetime returns what SetLifetime recorded for a placement, or zero.
func (c *Cluster) Lifetime(p int) Lifetime {
	if l := c.history.lifetimes; p < len(l) && l[p].owner == c.PlacementHandle(p) {
		return l[p].Lifetime
	}
	return Lifetime{}
}
