package lookahead

import (
	"cmp"
	"math"
	"slices"

	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/checked"
)

// This file bounds LeastStranded's score for a share on a node whose cards count memory. The exact
// score simulates the grant on every card, which is about twenty times slower.

// memoryBits is the number of fractional bits in a memory amount, whose unit is a thousandth of a card.
const memoryBits = 16

// A cardSummary is the state of one card that may accept a share.
type cardSummary struct {
	memory  int32  // free memory, rounded down, with memoryBits fractional bits
	compute uint16 // free thousandths
	usable  uint16 // usableShare, with the flags below
}

const (
	lastTenant      = 1 << 15 // one more share reaches the tenant limit, which leaves nothing usable
	maybeLastTenant = 1 << 14 // the card is too full to tell
)

// cardSummaries lists a node's cards in descending order of free memory, without
// duplicates. Unused entries have negative memory.
type cardSummaries [8]cardSummary

// summarizeCards sets the cardSummaries of node, and returns the memory size of its cards. It
// returns 0 if the cards differ in size, use MIG, or are too many to list.
func (s *leastStranded) summarizeCards(node int) (size int64) {
	st := s.cluster.GPUs(node)
	if size = s.specs.kindOf(node).uniformMemory; size == 0 {
		return 0
	}
	// Taking the smallest share on a copy reveals the cards that then reach their tenant limit.
	healthy := allDevices(st) &^ st.Devices().Unhealthy
	s.trial = *st
	if _, err := s.trial.Take(&gpu.Request{Share: 1}, gpu.Grant{Devices: healthy}); err != nil {
		return 0
	}
	summaries := &s.cards[node]
	cards := summaries[:0]
	for id := range healthy.All() {
		usable, free := usableShare(st, id), st.Free(id)
		if st.FreeCompute(id) <= 0 || free < 0 || free > usable {
			continue // full, or at its tenant limit
		}
		card := cardSummary{int32(checked.Scale(st.FreeMemory(id), size, gpu.Whole<<memoryBits)), uint16(st.FreeCompute(id)), uint16(usable)}
		switch {
		case s.trial.Free(id) <= 0:
			card.usable |= maybeLastTenant
		case usableShare(&s.trial, id) == 0:
			card.usable |= lastTenant
		}
		if !slices.Contains(cards, card) {
			if len(cards) == len(summaries) {
				return 0
			}
			cards = append(cards, card)
		}
	}
	slices.SortFunc(cards, func(a, b cardSummary) int { return cmp.Compare(b.memory, a.memory) })
	for i := len(cards); i < len(summaries); i++ {
		summaries[i].memory = math.MinInt32 / 2
	}
	return size
}

// A memoryRequest is the current request's memory on cards of one size, in the unit of
// cardSummary.memory.
type memoryRequest struct {
	cardSize int64
	amount   int32 // rounded up
	margin   int32 // covers the rounding here and in package gpu
}

func newMemoryRequest(r *gpu.Request, cardSize int64) memoryRequest {
	const wholeCard = gpu.Whole << memoryBits
	m := memoryRequest{cardSize: cardSize, margin: int32(2*wholeCard/cardSize) + 3}
	if r.Memory == 0 {
		m.amount = int32(cmp.Or(r.MemoryShare, r.Share)) << memoryBits
		return m
	}
	amount, _ := checked.MulDiv(min(r.Memory, cardSize), wholeCard, cardSize)
	if m.amount = int32(amount); min(r.Memory, cardSize)*wholeCard != amount*cardSize {
		m.amount++
	}
	return m
}

// boundCardSaving returns an upper bound on the saving from placing the current request, a share
// of one device, on any card of node.
func (s *leastStranded) boundCardSaving(summary *nodeSummary, node int) float64 {
	r, memory := &s.shape.GPU, &s.memoryRequest
	if memory.cardSize != summary.cardSize {
		*memory = newMemoryRequest(r, summary.cardSize)
	}
	usableWork, best := s.usableWork(summary.pool, node, s.amounts), math.Inf(-1)
	for _, card := range &s.cards[node] {
		memoryLeft, computeLeft := card.memory-memory.amount, int(card.compute)-r.Share
		if memoryLeft+memory.margin < 0 {
			break
		}
		if computeLeft < 0 {
			continue
		}
		// Rounding leaves a range of possible remainders, which nearly always has one value.
		free := int(card.usable &^ (lastTenant | maybeLastTenant))
		low, high := min(int(max(memoryLeft, 0)>>memoryBits), computeLeft), min(int((memoryLeft+memory.margin)>>memoryBits), computeLeft)
		if card.usable&lastTenant != 0 {
			low, high = 0, 0
		} else if card.usable&maybeLastTenant != 0 {
			low = 0
		}
		for remaining := low; remaining <= high; remaining++ {
			if saving := summary.deviceSaving(usableWork, int64(free-remaining)) + (summary.remainderCosts[free] - summary.remainderCosts[remaining]); saving > best {
				best = saving
			}
		}
	}
	return best
}
