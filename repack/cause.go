package repack

import (
	"encoding/json/v2"
	"fmt"
	"slices"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/repack/internal/snapshot"
)

// A Cause says why a plan skips a node. The zero value is no cause. More may be added, and the
// numeric values may change.
type Cause uint8

// The causes that come with an item, which [Stay] names.
const (
	CausePinned      = Cause(snapshot.CausePinned)      // the item is pinned
	CauseEnding      = Cause(snapshot.CauseEnding)      // the item is about to end
	CauseGroup       = Cause(snapshot.CauseGroup)       // another member of the item's group cannot move
	CauseBudget      = Cause(snapshot.CauseBudget)      // a disruption budget is 0, or smaller than the item's group
	CauseLastReplica = Cause(snapshot.CauseLastReplica) // the item is the last ready replica, and cannot surge
	CauseNoHandover  = Cause(snapshot.CauseNoHandover)  // the item's workload has RequireHandover, and the item cannot surge
	CauseUnavailable = Cause(snapshot.CauseUnavailable) // the workload's MaxUnavailable is used up, or smaller than the item's group
	CauseColocation  = Cause(snapshot.CauseColocation)  // the item fits only where it would concentrate its workload
	CauseNoRoom      = Cause(snapshot.CauseNoCapacity)  // after the plan, the item fits on no other node
	CauseScorer      = Cause(snapshot.CauseScorer)      // the scheduler would not choose a usable node for the evicted item
	CauseAnchor      = Cause(snapshot.CauseAnchor)      // the item is the affinity target of an item that cannot follow it
)

// The causes that concern the node as a whole.
const (
	CauseReserved = Cause(snapshot.CauseReserved) // the node reserves capacity for [PlanOptions.Waiting]
	CauseReceives = Cause(snapshot.CauseReceives) // the plan moves items onto the node
	CauseNoGain   = Cause(snapshot.CauseNoGain)   // the moves would cost as much as the node
	CauseMinNodes = Cause(snapshot.CauseMinNodes) // the node's pool is at its minimum size
	CauseMaxFreed = Cause(snapshot.CauseMaxFreed) // the plan frees as many nodes of the pool as MaxFreed allows
	CauseMaxMoves = Cause(snapshot.CauseMaxMoves) // the node needs more moves than MaxMoves leaves
	CauseFailure  = Cause(snapshot.CauseFailure)  // SurviveFailure needs the node's capacity
	CauseOrder    = Cause(snapshot.CauseOrder)    // no safe order of the moves was found
	CauseNotFound = Cause(snapshot.CauseNotFound) // each item fits somewhere, but no way was found to move them all
)

// The causes that only [Planner.Rebalance] reports.
const (
	CauseThreshold = Cause(snapshot.CauseThreshold) // an item, which [Stay] names, would overload every node that it fits
	CauseOverhead  = Cause(snapshot.CauseOverhead)  // the excess load belongs to daemons, or to no item
)

// The causes that only a [Tracker] reports. They refer to the fields of [Hysteresis].
const (
	CauseYoung        = Cause(snapshot.CauseYoung)        // an item, which [Stay] names, has not reached MinItemAge
	CauseInUse        = Cause(snapshot.CauseInUse)        // the node is not underused
	CauseMinUnderused = Cause(snapshot.CauseMinUnderused) // too few nodes of its pool are underused
	CauseAdded        = Cause(snapshot.CauseAdded)        // DelayAfterAdd has not elapsed
	CauseWaiting      = Cause(snapshot.CauseWaiting)      // UnneededFor has not elapsed
	CauseMinGain      = Cause(snapshot.CauseMinGain)      // its pool would gain less than MinGain
)

// String describes the cause. If it comes with an item, the text follows the item's name.
func (c Cause) String() string { return snapshot.Cause(c).String() }

// numberedCauses decodes the numbers by which saved plans of the second release identify causes.
var numberedCauses = [...]Cause{
	0, CausePinned, CauseGroup, CauseBudget, CauseNoRoom, CauseScorer, CauseReceives, CauseNoGain,
	CauseMinNodes, CauseMaxMoves, CauseFailure, CauseOrder, CauseNotFound, CauseYoung, CauseInUse, CauseMinUnderused,
	CauseAdded, CauseWaiting, CauseMinGain, CauseEnding, CauseMaxFreed, CauseAnchor,
}

// MarshalJSON encodes c as the name of its constant, without the prefix: "Pinned".
func (c Cause) MarshalJSON() ([]byte, error) {
	if int(c) >= len(snapshot.Causes) {
		return nil, fmt.Errorf("repack: %w Cause: got %d, expected a value below %d", fit.ErrInvalid, uint8(c), len(snapshot.Causes))
	}
	return json.Marshal(snapshot.Causes[c].Name)
}

// UnmarshalJSON decodes a name, or a number that the second release encoded.
func (c *Cause) UnmarshalJSON(data []byte) error {
	var number uint8
	if json.Unmarshal(data, &number) == nil && int(number) < len(numberedCauses) {
		*c = numberedCauses[number]
		return nil
	}
	names := make([]string, len(snapshot.Causes))
	for i, cause := range snapshot.Causes {
		names[i] = cause.Name
	}
	var name string
	if json.Unmarshal(data, &name) != nil || !slices.Contains(names, name) {
		return fmt.Errorf("repack: %w Cause: got %.40q, expected one of %q", fit.ErrInvalid, data, names[1:])
	}
	*c = Cause(slices.Index(names, name))
	return nil
}
