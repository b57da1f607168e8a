package ejectionchain

import (
	"github.com/snug/snug/fit"
	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/repack/internal/snapshot"
)

// These values were tuned on the MakeRoom benchmarks, where doubling any of them saves no move.
const (
	// sampleFactor is how many nodes are listed for each node that may be tried.
	sampleFactor = 128

	// maxUnusableFactor is how many nodes may prove unusable for each node that may be tried.
	maxUnusableFactor = 32

	// constrainingBreadthFactor multiplies the nodes tried for an item that others must follow,
	// because most nodes that fit the item do not fit its dependents.
	constrainingBreadthFactor = 4
)

// listFeasibleNodes pushes the nodes that e fits onto k.choices, and returns the index of the
// first. The tightest fit is tried first, or the loosest if other items must follow.
func (k *Search) listFeasibleNodes(e incomingItem) int {
	st, sign := k.trialState(), 1.0
	if k.constrainsOthers(e) {
		sign = -1
	}
	st.FindFeasible(&k.mask, e.shape, 0, &k.tmp)
	return k.listNodes(e, func(node int) float64 { return sign * k.snap.Slack(st, e.shape, node) })
}

// listFullNodes pushes the nodes that e could fit after more ejections, and returns the index of
// the first. The node with the smallest shortfall is tried first.
func (k *Search) listFullNodes(e incomingItem) int {
	st := k.trialState()
	st.FindFeasible(&k.mask, e.shape, 0, &k.tmp)
	for w, live := range st.LiveNodes() {
		k.mask[w] = live &^ k.mask[w]
	}
	st.FilterByStaticRules(k.mask, e.shape, 0, &k.tmp)
	return k.listNodes(e, func(node int) float64 {
		shortfall := k.snap.Shortfall(st, e.shape, node)
		if e.shape.HasRequiredAffinity() && st.Check(e.shape, node, snapshot.OnlyAffinity) != 0 {
			shortfall += k.snap.ShapeSize(e.shape) // an affinity target would have to move too
		}
		if k.fitsAfterPreemption(e.shape, node) {
			return -1 / (1 + shortfall) // before the nodes that need a longer chain
		}
		return shortfall
	})
}

// listNodes pushes the nodes of k.mask to which e may move. From a large set it takes a sample,
// starting where the previous sample ended.
func (k *Search) listNodes(e incomingItem, key func(node int) float64) (base int) {
	item, dependent, member := k.path.Moves[e.move].Item, k.links[e.move].dependent, k.findPlacedMemberNode(e)
	k.mask.Remove(k.snap.State().NodeOf(int(item)))
	if !k.sequencer.ChoosesDestinations() {
		k.mask.AndNot(k.sequencer.CordonedNodes())
	}
	if dependent.shape != nil || member != state.None {
		for node := range k.mask.All() {
			k.Used += 2 * listWork
			if dependent.shape != nil && !k.affinity.sharesDomain(dependent.shape, dependent.node, node) || member != state.None && !k.sequencer.WithinGroupDistance(item, int32(member), int32(node)) {
				k.mask.Remove(node)
			}
		}
	}
	base, words := len(k.choices), 0
	for ; words < len(k.mask) && len(k.choices)-base < sampleFactor*k.roundBreadth(); words++ {
		k.sampleWord = (k.sampleWord + 1) % len(k.mask)
		for bit := range k.mask[k.sampleWord : k.sampleWord+1].All() {
			node := 64*k.sampleWord + bit
			ch := choice{tieBreak: key(node), id: int32(node)}
			if k.reserved.Has(node) {
				ch.key = 1
			}
			if k.sequencer.ExceedsColocationLimit(int(item), node) {
				ch.key = 2 // valid only if another replica moves too
			}
			k.choices = append(k.choices, ch)
		}
	}
	k.truncated = k.truncated || words < len(k.mask)
	k.Used += int64(5+len(k.mask))*listWork + int64(len(k.choices)-base)*listWork/2
	k.consumeFilterWork(e.shape)
	return base
}

// tryNodes tries up to breadth of the best nodes in k.choices[base:], and pops that list. It
// reports whether breadth excluded any.
func (k *Search) tryNodes(e incomingItem, base, breadth int) (more bool) {
	end, tried := len(k.choices), 0
	for i := base; i < end && !k.exceedsBound(k.disruption); i++ {
		if tried == breadth {
			more = true
			break
		}
		if i-base == maxUnusableFactor*k.roundBreadth() || i > base && k.isPastDeadline() {
			k.truncated = true
			break
		}
		swapBestToFront(k.choices[i:end])
		k.Used += int64(end - i)
		e.node = int(k.choices[i].id)
		if k.snap.Permits(fit.Shape(e.shape.Handle), e.node) && k.tryNode(e, nil) {
			tried++
		}
	}
	k.choices = k.choices[:base]
	return more
}

// swapBestToFront swaps the best choice to the front of list. Few choices are ever tried, so this
// is cheaper than sorting.
func swapBestToFront(list []choice) {
	first := 0
	for j := range list {
		if a, b := &list[j], &list[first]; a.key < b.key || a.key == b.key && a.tieBreak < b.tieBreak {
			first = j
		}
	}
	list[0], list[first] = list[first], list[0]
}
