package state

import "github.com/snug/snug/internal/containers"

// turnover estimates the churn of a cluster from the order of placements and releases alone. Its
// unit of time is the generation: the time in which as many placements are released as the cluster
// holds. By Little's law, that is the mean lifetime of a placement. The clock does not advance in a
// cluster without releases.
type turnover struct {
	clock    uint64 // in 1/fixedPointOne of a generation
	releases int64  // the fraction of recent events that were releases, in 1/fixedPointOne
	level    int64
}

const (
	// FullTurnover is the level of a cluster whose release rate is close to its arrival rate.
	FullTurnover = 4

	// TicksPerGeneration is the resolution of ages.
	TicksPerGeneration = 16

	// Ages advance in steps of this many ticks, because each step invalidates every cached score
	// that depends on an age.
	ticksPerStep = 8

	fixedPointOne = 1 << 32

	// Releases are half of the events in a steady cluster. The level is 0 up to a tenth,
	// so that a few failures do not count, and full from four tenths.
	minReleaseShare  = fixedPointOne / 10
	releasesPerLevel = 3 * fixedPointOne / 10 / FullTurnover

	// minWindow keeps a burst of arrivals in a small cluster from resetting the level to 0.
	minWindow = 256
)

func (t *turnover) currentTick() uint32 {
	return uint32(t.clock / (fixedPointOne / TicksPerGeneration))
}

// addEvent adds event (0 for an arrival, fixedPointOne for a release) to an exponential moving
// average over about window events.
func (t *turnover) addEvent(event int64, window int) {
	t.releases += (event - t.releases) / int64(max(window, minWindow))
	// Hysteresis: the level changes only when the average is a whole step away from it.
	switch gap := t.releases - minReleaseShare - t.level*releasesPerLevel; {
	case gap >= releasesPerLevel && t.level < FullTurnover:
		t.level++
	case gap <= -releasesPerLevel && t.level > 0:
		t.level--
	}
}

// generationLength returns the number of releases in one generation. It is at least the node count,
// so that the clock does not run fast in a nearly empty cluster.
func generationLength(c *Cluster) int { return max(c.PlacementCount(), c.NodeCount()) }

// RecordArrival counts placement p, which was just added, as new work. Moves are not counted.
func (c *Cluster) RecordArrival(p int) {
	h := &c.history
	h.turnover.addEvent(0, generationLength(c))
	if now := h.turnover.currentTick(); now != h.arrivalTick(p) {
		saveHistory(c, p)
		containers.Extend(&h.arrivalTicks, c.PlacementSpan(), 0)
		h.arrivalTicks[p] = now
	}
}

// RecordDeparture counts the release of a placement. Call it before RemovePlacement.
func (c *Cluster) RecordDeparture() {
	t := &c.history.turnover
	t.addEvent(fixedPointOne, generationLength(c))
	t.clock += fixedPointOne / uint64(generationLength(c))
}

// A Turnover is the part of a cluster's churn that scores may depend on. It changes rarely.
type Turnover struct {
	Level int    // from 0 (no releases) to FullTurnover
	Now   uint32 // in ticks; 0 while Level is 0
}

// Turnover returns the cluster's present turnover.
func (c *Cluster) Turnover() Turnover {
	t := &c.history.turnover
	if t.level == 0 {
		return Turnover{}
	}
	return Turnover{int(t.level), t.currentTick() / ticksPerStep * ticksPerStep}
}

// Age returns the age in ticks of placement p at tick now, or 0 if p arrived later.
func (c *Cluster) Age(p int, now uint32) int {
	return int(max(int32(now-c.history.arrivalTick(p)), 0)) // the ticks may wrap around
}
