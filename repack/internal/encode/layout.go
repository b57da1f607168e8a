package encode

import (
	"cmp"
	"slices"

	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/containers"
)

const (
	// The maximum number of MIG instances or shares that a layout search tries to put on cards. The
	// hardest full node of eight cards in the tests needs less than half of instanceSteps. Shares
	// have too many distinct sizes for a long search to help.
	instanceSteps = 20_000
	shareSteps    = 200

	stepWork    = 100     // the work of one such step, in the solver's units
	memoEntries = 1 << 10 // the size of each cache of failures
)

// A layoutSearch assigns requests to all of a node's cards at once. Requests that are placed one at
// a time each take the locally best position, and may leave none for a later request. For example,
// eight 3g instances pair up on four cards, although with eight 2g and sixteen 1g instances they
// fill eight cards only if each card has one.
//
// It fills the cards in order by depth-first search, and memoizes failures.
type layoutSearch struct {
	devices gpu.State
	kinds   []requestKind // by descending amount
	grants  []kindGrant   // the partial layout
	steps   int           // remaining

	failed [memoEntries]uint64 // hashes of a card index and the remaining requests
}

// A requestKind is a number of equal requests. A request for shares of several cards counts as that
// many parts. A card may hold one part of each request, and any such layout can be distributed over
// the requests round-robin (McNaughton's wrap-around rule).
type requestKind struct {
	request   gpu.Request // for one card
	id        int32
	count     int
	remaining int   // the number of unplaced parts
	amount    int64 // of one part, in thousandths of a card
}

type kindGrant struct {
	kind  int32
	grant gpu.Grant
}

// addRequest adds r, of kind id, to the requests to place.
func (l *layoutSearch) addRequest(id int32, r *gpu.Request) {
	k := slices.IndexFunc(l.kinds, func(k requestKind) bool { return k.id == id })
	if k < 0 {
		k, l.kinds = len(l.kinds), append(l.kinds, requestKind{request: *r, id: id})
		l.kinds[k].request.Parts = 0
	}
	l.kinds[k].count++
	l.kinds[k].remaining += max(r.Parts, 1)
}

// findLayout reports whether it can place all requests on l.devices, and returns the work used.
func (l *layoutSearch) findLayout() (ok bool, work int) {
	steps := shareSteps
	for k := range l.kinds {
		kind := &l.kinds[k]
		g, ok := l.devices.Choose(&kind.request)
		if !ok {
			return false, 0
		}
		kind.amount = g.Amount()
		if g.Slices != 0 {
			steps = instanceSteps
		}
	}
	slices.SortFunc(l.kinds, func(a, b requestKind) int { return cmp.Or(cmp.Compare(b.amount, a.amount), cmp.Compare(a.id, b.id)) })
	l.grants, l.steps = l.grants[:0], steps
	clear(l.failed[:])
	ok = l.searchFromCard(0)
	return ok, (steps - l.steps + 5) * stepWork
}

// grantOf returns the devices of request n of kind id, after a successful findLayout.
func (l *layoutSearch) grantOf(id int32, n int) (g gpu.Grant) {
	count := l.kinds[slices.IndexFunc(l.kinds, func(k requestKind) bool { return k.id == id })].count
	part := 0
	for _, s := range l.grants {
		switch {
		case s.kind != id:
			continue
		case part == n:
			g = s.grant
		case part%count == n:
			g = gpu.Grant{Devices: g.Devices | s.grant.Devices}
		}
		part++
	}
	return g
}

// searchFromCard reports whether the remaining requests fit on the cards at index card and above.
func (l *layoutSearch) searchFromCard(card int) bool {
	hash, amount, left := uint64(card), int64(0), 0
	for _, k := range l.kinds {
		hash, amount, left = containers.MixHash(hash, uint64(k.remaining)), amount+int64(k.remaining)*k.amount, left+k.remaining
	}
	if left == 0 {
		return true
	}
	memo, cards := &l.failed[hash%memoEntries], l.devices.Len()-card
	if cards == 0 || amount > int64(cards)*gpu.Whole || *memo == hash {
		return false
	}
	if l.fillCard(card, 0) {
		return true
	}
	*memo = hash
	return false
}

// fillCard tries each count of l.kinds[k] on card. It tries an even share of the remaining parts
// first, which is almost always right, then larger counts, then smaller ones.
func (l *layoutSearch) fillCard(card, k int) bool {
	if k == len(l.kinds) {
		return l.searchFromCard(card + 1)
	}
	kind, cards, start := &l.kinds[k], l.devices.Len()-card, len(l.grants)
	even := (kind.remaining + cards - 1) / cards
	last := k == len(l.kinds)-1 // the smallest kind takes all remaining capacity
	for (last || len(l.grants)-start < even) && l.addToCard(card, kind, start) {
	}
	even = len(l.grants) - start
	for more := true; more; more = !last && l.addToCard(card, kind, start) {
		if l.fillCard(card, k+1) {
			return true
		}
	}
	for len(l.grants) > start {
		l.devices.Release(l.grants[len(l.grants)-1].grant)
		l.grants = l.grants[:len(l.grants)-1]
		kind.remaining++
		if !last && l.steps > 0 && len(l.grants)-start < even && l.fillCard(card, k+1) {
			return true
		}
	}
	return false
}

// addToCard puts one more part of kind on card, and reports whether it fits. l.grants[start:] holds
// the parts of kind that are already there.
func (l *layoutSearch) addToCard(card int, kind *requestKind, start int) bool {
	if kind.remaining == 0 || len(l.grants)-start == kind.count || l.steps <= 0 {
		return false
	}
	l.steps--
	g := gpu.Grant{Devices: 1 << card}
	if !l.devices.Allows(&kind.request, g) {
		return false
	}
	g, err := l.devices.Take(&kind.request, g)
	if err != nil {
		return false
	}
	kind.remaining--
	l.grants = append(l.grants, kindGrant{kind.id, g})
	return true
}
