package snapshot

import "fmt"

// A Cause says why a plan skips a node. Package repack exports and documents each value.
type Cause uint8

// The causes. Where several items block a node, the one with the lowest cause is reported.
const (
	// These name an item.
	CausePinned Cause = iota + 1
	CauseGroup
	CauseBudget
	CauseLastReplica
	CauseNoHandover
	CauseUnavailable
	CauseEnding
	CauseYoung
	CauseNoCapacity
	CauseColocation
	CauseThreshold
	CauseScorer
	CauseAnchor

	// These concern the node as a whole.
	CauseReserved
	CauseOverhead
	CauseReceives
	CauseNoGain
	CauseMinNodes
	CauseMaxFreed
	CauseMaxMoves
	CauseFailure
	CauseOrder
	CauseNotFound
	CauseInUse
	CauseMinUnderused
	CauseAdded
	CauseWaiting
	CauseMinGain
)

// Causes holds the JSON name and the description of each cause.
var Causes = [...]struct{ Name, Text string }{
	0:                 {"", "no cause"},
	CausePinned:       {"Pinned", "is pinned"},
	CauseEnding:       {"Ending", "is about to end"},
	CauseGroup:        {"Group", "is in a group that cannot move"},
	CauseBudget:       {"Budget", "is blocked by a disruption budget"},
	CauseLastReplica:  {"LastReplica", "is the last ready replica of its workload"},
	CauseNoHandover:   {"NoHandover", "must be replaced before it stops, and cannot surge"},
	CauseUnavailable:  {"Unavailable", "is in a workload that allows no more unavailable replicas"},
	CauseColocation:   {"Colocation", "would concentrate its workload on one node or in one zone"},
	CauseNoCapacity:   {"NoRoom", "fits on no other node"},
	CauseScorer:       {"Scorer", "would not be scheduled elsewhere once evicted"},
	CauseAnchor:       {"Anchor", "is the affinity target of an item that cannot move with it"},
	CauseReserved:     {"Reserved", "it reserves capacity for pending work"},
	CauseReceives:     {"Receives", "it receives moved items"},
	CauseNoGain:       {"NoGain", "freeing it would save no more than the moves cost"},
	CauseMinNodes:     {"MinNodes", "its pool is at its minimum size"},
	CauseMaxFreed:     {"MaxFreed", "no more nodes of its pool may be freed at once"},
	CauseMaxMoves:     {"MaxMoves", "its moves would exceed the limit on moves"},
	CauseFailure:      {"Failure", "its capacity is needed to survive the failure of a node"},
	CauseOrder:        {"Order", "no safe order was found for its moves"},
	CauseNotFound:     {"NotFound", "no way was found to move all its items together"},
	CauseThreshold:    {"Threshold", "would overload every node that it fits"},
	CauseOverhead:     {"Overhead", "its excess load belongs to daemons or to no item"},
	CauseYoung:        {"Young", "has not reached the minimum age for a move"},
	CauseInUse:        {"InUse", "it is not underused"},
	CauseMinUnderused: {"MinUnderused", "too few nodes of its pool are underused"},
	CauseAdded:        {"Added", "a node was added to its pool recently"},
	CauseWaiting:      {"Waiting", "it has not been unneeded for long enough"},
	CauseMinGain:      {"MinGain", "the savings in its pool would be below the minimum"},
}

// String describes the cause. If it names an item, the text follows the item's name.
func (c Cause) String() string {
	if int(c) >= len(Causes) {
		return fmt.Sprintf("Cause(%d)", uint8(c))
	}
	return Causes[c].Text
}

// NamesItem reports whether a Reason with this cause has a valid Item.
func (c Cause) NamesItem() bool { return c != 0 && c < CauseReserved }

// A Reason says why a plan skips a node. The zero value is no reason.
type Reason struct {
	Cause Cause
	Item  int32 // the blocking item, if Cause.NamesItem
}
