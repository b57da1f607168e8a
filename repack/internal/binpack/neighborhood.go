package binpack

import (
	"math"
	"slices"

	"github.com/snug/snug/repack/internal/binpack/vec"
)

// rankWork is the work of ranking one bin.
const rankWork = 50

// A binChange closes some bins and opens others.
type binChange struct {
	closing, opening int
	close            [3]int32 // bins
	open             [4]int32 // sites
	loss             float64  // an estimate of how much harder the change makes the packing
}

// A neighborhood samples random changes to the set of open bins, and keeps those that would improve
// the solution if the items could be made to fit.
type neighborhood struct {
	state         *state
	order         []vec.Ranked // the closable bins, least cost-efficient first
	nextRankingAt int64        // the value of budget.Used at which order expires
	maxBinCost    int64        // the maximum total cost of the open bins
}

// rankBins sorts the closable bins into nb.order, unless it did so recently.
func (nb *neighborhood) rankBins() {
	s := nb.state
	if s.budget.Used < nb.nextRankingAt {
		return
	}
	rate := float64(s.bound) / float64(float64(len(s.Items)+1)*meanScalarSize)
	nb.order = nb.order[:0]
	for _, b := range s.open {
		if bn := &s.bins[b]; s.isClosable(b) {
			nb.order = append(nb.order, vec.Ranked{Key: float64(rate*float64(bn.load)) - float64(bn.cost), ID: b})
		}
	}
	vec.Sort(nb.order)
	s.budget.Consume(len(s.open) * rankWork)
	nb.nextRankingAt = s.budget.Used + int64(len(s.open))*10*rankWork // so ranking takes a tenth of the time
}

// proposeChange samples a random change into c, and reports whether it would beat the target and
// leave enough total capacity.
func (nb *neighborhood) proposeChange(c *binChange) bool {
	s := nb.state
	s.budget.Consume(proposeWork)
	*c = binChange{}
	after, price := s.current, s.binCost
	for k := [...]int{0, 1, 1, 1, 1, 2, 2, 3}[s.rand.IntN(8)]; k > 0 && len(nb.order) > 0; k-- {
		b := nb.order[s.rand.SkewedIntN(len(nb.order))].ID
		if s.rand.IntN(4) == 0 && len(s.open) > 0 {
			b = s.open[s.rand.IntN(len(s.open))] // perhaps opened since the ranking
		}
		bn := &s.bins[b]
		if !bn.open || !s.isClosable(b) || slices.Contains(c.close[:c.closing], b) {
			continue
		}
		c.close[c.closing] = b
		c.closing++
		if s.isAdded(b) {
			after.added--
		}
		price -= bn.cost
		after.cost -= bn.cost
		c.loss += float64(bn.load)
		if s.hasSources {
			s.budget.Consume(2 * int(bn.len))
			for _, sl := range s.binSlots(b) {
				if spec := &s.Items[sl.item]; spec.Source == b {
					after.moves++
					after.cost += spec.Cost
				}
			}
		}
	}
	for n := s.rand.IntN(2 * len(c.open)); n > 0 && c.opening < len(c.open); n-- {
		site, ok := nb.sampleSiteToOpen(c)
		if !ok {
			continue
		}
		with := after
		var cost int64
		if t := int(site) - len(s.Bins); t >= 0 {
			cost = s.Types[t].Cost
			with.added++
		} else {
			cost = s.Bins[site].Cost
			for _, i := range s.bySource.itemsOf(site) {
				with.moves--
				with.cost -= s.Items[i].Cost
			}
			s.budget.Consume(len(s.bySource.itemsOf(site)))
		}
		with.cost += cost
		if price+cost <= nb.maxBinCost && with.less(s.target) {
			after, price = with, price+cost
			c.open[c.opening] = site
			c.opening++
		}
	}
	return c.closing+c.opening > 0 && price <= nb.maxBinCost && s.beatsTarget(after) && s.hasAggregateCapacity(c) && nb.respectsPoolLimits(c) && nb.respectsQuotas(c)
}

func countOccurrences(list []int32, x int32) (n int32) {
	for _, y := range list {
		if x == y {
			n++
		}
	}
	return n
}

// sampleSiteToOpen returns a random closed bin or type that c could open.
func (nb *neighborhood) sampleSiteToOpen(c *binChange) (site int32, ok bool) {
	s := nb.state
	closed := s.closed[0]
	if len(closed) > 0 && (len(s.Types) == 0 || s.rand.IntN(2) == 0) {
		b := closed[s.rand.IntN(len(closed))]
		return b, !slices.Contains(c.open[:c.opening], b)
	}
	if len(s.Types) == 0 {
		return 0, false
	}
	t := s.rand.IntN(len(s.Types))
	site = s.typeSite(t)
	if c.opening > 0 && s.isAdded(c.open[c.opening-1]) && s.rand.IntN(2) == 0 {
		site = c.open[c.opening-1]
		t = int(site) - len(s.Bins)
	}
	n := s.provisionedCount[t] + countOccurrences(c.open[:c.opening], site)
	for _, b := range c.close[:c.closing] {
		if s.bins[b].site == site {
			return 0, false
		}
	}
	return site, n < s.Types[t].Max
}

// respectsPoolLimits reports whether c leaves every pool within Problem.ClosableByPool.
func (nb *neighborhood) respectsPoolLimits(c *binChange) bool {
	s := nb.state
	if s.ClosableByPool == nil {
		return true
	}
	for _, b := range c.close[:c.closing] {
		pool := s.bins[b].pool
		spare := s.closableByPool[pool]
		for _, other := range c.close[:c.closing] {
			if s.bins[other].pool == pool {
				spare--
			}
		}
		for _, site := range c.open[:c.opening] {
			if t := int(site) - len(s.Bins); t >= 0 && s.Types[t].Pool == pool || t < 0 && s.Bins[site].Pool == pool {
				spare++
			}
		}
		if spare < 0 {
			return false
		}
	}
	return true
}

// respectsQuotas reports whether the added bins are within Problem.Quotas after c.
func (nb *neighborhood) respectsQuotas(c *binChange) bool {
	s := nb.state
	for row, left := range s.quotaLeft {
		for _, b := range c.close[:c.closing] {
			if s.isAdded(b) {
				left += s.quotaUsage(int(s.bins[b].site) - len(s.Bins))[row]
			}
		}
		for _, site := range c.open[:c.opening] {
			if s.isAdded(site) {
				if left -= s.quotaUsage(int(site) - len(s.Bins))[row]; left < 0 {
					return false
				}
			}
		}
	}
	return true
}

// selectChange samples up to tries changes, and stores in best the one with the least loss among
// the first sampleSize acceptable ones. It reports whether it found any.
func (nb *neighborhood) selectChange(best *binChange, tries, sampleSize int) bool {
	best.loss = math.Inf(1)
	for ; tries > 0 && sampleSize > 0; tries-- {
		var c binChange
		if nb.proposeChange(&c) {
			sampleSize--
			if c.loss < best.loss {
				*best = c
			}
		}
	}
	return !math.IsInf(best.loss, 1)
}

// applyChange executes c and queues the displaced items.
func (nb *neighborhood) applyChange(c *binChange) {
	s := nb.state
	for _, b := range c.close[:c.closing] {
		s.evacuateBin(b)
	}
	for _, site := range c.open[:c.opening] {
		if s.isAdded(site) {
			s.provisionBin(int(site) - len(s.Bins))
		} else {
			s.reopenBin(site)
		}
	}
}

// hasAggregateCapacity reports whether the open bins would still cover the total demand after c. It
// adds the change in capacity to c.loss.
func (s *state) hasAggregateCapacity(c *binChange) bool {
	for d, slack := range s.slack {
		gain := 0.0
		for _, b := range c.close[:c.closing] {
			gain -= float64(s.siteCapacity(s.bins[b].site)[d])
		}
		for _, site := range c.open[:c.opening] {
			gain += float64(s.siteCapacity(site)[d])
		}
		if slack+gain < -1e-9*s.boundFinder.Demand[d] {
			return false
		}
		c.loss -= float64(gain * s.scalarWeight[d])
	}
	return true
}
