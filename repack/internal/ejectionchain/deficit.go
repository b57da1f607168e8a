package ejectionchain

import (
	"math"

	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/state"
)

// A deficitTracker guides a search that may preempt. The deficit of a resource is what the gang
// needs beyond the free capacity of the whole cluster. Moves do not change it, so only victims can
// cover it, wherever they run. That gives a lower bound on the victims that a branch still needs,
// and shows when a branch has moved too many of the items that it would have to preempt.
type deficitTracker struct {
	resources []resourceDeficit // by resource
	onNode    []float64         // by node, then by resource: what the preemptible items there hold
}

type resourceDeficit struct {
	deficit     float64
	preemptible float64 // what all preemptible items that have not been ejected hold
	largest     float64 // the most that one of them holds
	tolerance   float64 // exceeds the rounding error of the sums
}

// resetDeficits measures the preemptible items under the current permissions. needed holds the
// gang's total request, by resource.
func (k *Search) resetDeficits(needed []float64) {
	d, source := &k.deficits, k.snap.State()
	d.resources, d.onNode = containers.Zeroed(d.resources, len(needed)), containers.Zeroed(d.onNode, len(needed)*len(k.snap.Nodes))
	for item := range k.snap.Items {
		k.recordDeficits(item, moveUnit, -1)
	}
	k.Used += int64(len(k.snap.Items)) * listWork
	isConserved := k.snap.ConservesCapacity()
	for resource, total := range needed {
		if r := &d.resources[resource]; total > 0 && isConserved && len(source.Column(resource).Available) > 0 {
			r.deficit, r.tolerance = total-k.snap.TotalAvailable(resource), float64((total+r.preemptible)*1e-9)
		}
	}
}

// recordDeficits records (sign +1) or reverts (sign -1) the removal of item in the given mode.
func (k *Search) recordDeficits(item int, mode removalMode, sign float64) {
	if !k.permissions.mayPreempt(item) {
		return
	}
	d, source := &k.deficits, k.snap.State()
	for _, a := range source.ShapeOf(item).Amounts {
		r, held := &d.resources[a.Resource], float64(source.AmountHeld(item, a.Resource))
		change := float64(sign * held)
		r.preemptible, r.largest = r.preemptible-change, max(r.largest, held)
		d.onNode[source.NodeOf(item)*len(d.resources)+a.Resource] -= change
		if mode != moveUnit {
			r.deficit -= change
		}
	}
}

// minRemainingVictims returns a lower bound on the further victims of the current branch, or false
// if preempting every remaining item would not be enough.
func (k *Search) minRemainingVictims() (count int, ok bool) {
	if !k.permissions.preempt {
		return 0, true
	}
	for _, r := range k.deficits.resources {
		if deficit := r.deficit - r.tolerance; r.tolerance > 0 && deficit > 0 {
			if deficit > r.preemptible {
				return 0, false
			}
			count = max(count, int(math.Ceil(min(deficit/r.largest, math.MaxInt32))))
		}
	}
	return count, true
}

// canCoverDeficits reports whether the current branch can still cover the deficits and improve on
// the best plan.
func (k *Search) canCoverDeficits() bool {
	count, ok := k.minRemainingVictims()
	t := k.disruption
	t.victims, t.priorities, t.moves = t.victims+count, t.priorities+float64(float64(count)*float64(k.permissions.minPriority)), t.moves+count
	return ok && !k.exceedsBound(t)
}

// fitsAfterPreemption reports whether the amounts of s would fit node without its preemptible items.
func (k *Search) fitsAfterPreemption(s *state.Shape, node int) bool {
	if !k.permissions.preempt {
		return false
	}
	held := k.deficits.onNode[node*len(k.deficits.resources):]
	for _, need := range s.CheckedAmounts {
		if float64(k.trialState().Available(need.Resource, node, s.SkipRules))+held[need.Resource] < float64(need.Value) {
			return false
		}
	}
	return true
}

// orderRemovalModes returns the modes in the order in which to try them for item. Moving comes
// first, unless that would only force another item to be preempted in its place.
func (k *Search) orderRemovalModes(item int) [len(removalModes)]removalMode {
	if k.permissions.mayPreempt(item) {
		if count, _ := k.minRemainingVictims(); count > 0 || k.hasNoDestination(item) {
			return [...]removalMode{preemptAlone, preemptUnit, moveUnit}
		}
	}
	return removalModes
}
