package ejectionchain

import "github.com/snug/snug/internal/state"

// The work that each operation consumes: about its duration in nanoseconds, from profiles of
// clusters of 150 to 5,000 nodes.
const (
	listWork  = 20   // to list one item or node
	placeWork = 250  // to add or remove a placement, and to undo that
	orderWork = 2000 // to begin an ordering

	// baseWork is the part of the default budget that is independent of the cluster's size. It is
	// enough to solve every case in the brute-force tests.
	baseWork = 30e6
)

// consumePlaceWork consumes the work of adding or removing a placement of s.
func (k *Search) consumePlaceWork(s *state.Shape) { k.Used += placeWork + k.snap.ExtraWork(s).Place }

// consumeCheckWork consumes the extra work of checking s on one node.
func (k *Search) consumeCheckWork(s *state.Shape) { k.Used += k.snap.ExtraWork(s).Check() }

// consumeFilterWork consumes the extra work of filtering all nodes for s.
func (k *Search) consumeFilterWork(s *state.Shape) { k.Used += k.snap.ExtraWork(s).Filter }

// consumeOrderWork consumes the work of ordering moveCount moves.
func (k *Search) consumeOrderWork(moveCount int64) {
	nodeCount := int64(len(k.snap.Nodes))
	k.Used += orderWork + nodeCount + 4*moveCount*(placeWork+k.snap.MaxExtraWork().Place)
	if !k.sequencer.ChoosesDestinations() { // each move also simulates a decision of the scheduler
		k.Used += moveCount * (4*placeWork + nodeCount*listWork/2)
	}
}
