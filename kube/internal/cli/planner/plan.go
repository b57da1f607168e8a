package planner

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/kube"
	"github.com/snug/snug/kube/internal/cli/printer"
	"github.com/snug/snug/kube/internal/cli/snapshot"
	"github.com/snug/snug/kube/internal/kinds"
	"github.com/snug/snug/kube/internal/policy"
	"github.com/snug/snug/repack"
)

// The values of [Plan.Unit].
const (
	unitNodes    = "nodes"
	unitPrice    = "price"
	unitCapacity = "average nodes"
	unitMoves    = "moves"
)

// A Plan is the result of the repack subcommand.
type Plan struct {
	Moves []Move   `json:"moves"`
	Waves int      `json:"waves"`
	Freed []string `json:"freed"`

	Cordon           []string       `json:"cordon"`
	CordonBeforeWave map[string]int `json:"cordon_before_wave"`

	Add []Addition `json:"add"`

	// Savings and Bound are in Unit: "price", "nodes" or "average nodes" of capacity.
	// With --for or --rebalance, Unit is "moves" and Bound is the minimum number of moves.
	Savings   float64 `json:"savings"`
	Bound     float64 `json:"bound"`
	Unit      string  `json:"unit"`
	Truncated bool    `json:"cut_short"`

	Rebalance *Rebalance    `json:"rebalance,omitzero"`
	For       *Target       `json:"for,omitzero"`
	Stays     []SkippedNode `json:"stays"`
	Blockers  []Blocker     `json:"blockers"`
	Warnings  []string      `json:"warnings"`

	// Source is the plan as package repack returned it, for Snapshot under Policy.
	Source   *repack.Plan       `json:"-"`
	Snapshot *snapshot.Snapshot `json:"-"`
	Policy   policy.Policy      `json:"-"`

	// EarlierFreed holds the nodes that earlier runs of apply have freed.
	EarlierFreed policy.FreedNodes `json:"-"`

	nodePrices map[fit.NodeID]float64 // nil without a price list
}

// A Move is the move or the preemption of one pod.
type Move struct {
	Pod       string `json:"pod"`
	From      string `json:"from"`
	To        string `json:"to"` // empty if the pod is preempted
	Wave      int    `json:"wave"`
	StopFirst bool   `json:"stop_first"`
	Handover  bool   `json:"handover"` // whether the replacement is Ready before the pod stops
	Preempted bool   `json:"preempted,omitzero"`

	Devices []string `json:"devices,omitempty"` // that the pod holds now, if the cluster records them
	Notes   []string `json:"notes,omitempty"`   // each follows the pod's name
}

// A SkippedNode is a node that a plan does not free, and the reason.
type SkippedNode struct {
	Node   string `json:"node"`
	Pod    string `json:"pod,omitempty"`
	Reason string `json:"reason"` // follows the pod's name if there is one, or else the node's
}

// WriteJSON implements [printer.Result].
func (p *Plan) WriteJSON(w io.Writer) error { return printer.WriteJSON(w, p) }

func (p *Planner) describePlan(source *repack.Plan) *Plan {
	if p.snapshot.MayLackBudgets && len(source.Moves) > 0 {
		p.diagnostics.Warnf("the input has no PodDisruptionBudget; if the cluster has any, add pdb to the input, or this plan may violate them")
	}
	plan := &Plan{
		Waves: source.Waves(), Freed: slices.Sorted(slices.Values(source.Freed)), CordonBeforeWave: map[string]int{},
		Add: p.GroupAdditions(source.Added), Savings: source.Savings, Bound: source.Bound, Truncated: source.CutShort,
		Stays: p.listSkippedNodes(source), Warnings: p.diagnostics.Warnings,
		Source: source, Snapshot: p.snapshot, Policy: p.Policy, EarlierFreed: p.FreedNodes,
	}
	if p.Policy.Prices != nil {
		plan.nodePrices = p.Rules.NodePrices
	}
	for _, m := range source.Moves {
		pod, _ := p.snapshot.Adapter.Pod(m.ID)
		plan.Moves = append(plan.Moves, Move{
			Pod: m.ID, From: m.From, To: m.To, Wave: m.Wave, StopFirst: m.StopFirst, Handover: m.Handover, Preempted: m.To == "",
			Devices: pod.Devices,
		})
	}
	for _, cordon := range source.Cordons {
		plan.Cordon, plan.CordonBeforeWave[cordon.Node] = append(plan.Cordon, cordon.Node), cordon.Wave
	}
	slices.Sort(plan.Cordon)
	return plan
}

// AddMoveNotes sets the Notes of each move of plan. That is slow for a large plan, so an output
// that lists no moves leaves it out.
func (p *Planner) AddMoveNotes(plan *Plan) {
	notes := map[string][]string{}
	for _, caveat := range p.Rules.Mobility.Caveats(plan.Source) {
		notes[caveat.Pod] = append(notes[caveat.Pod], caveat.Text)
	}
	for i := range plan.Moves {
		plan.Moves[i].Notes = notes[plan.Moves[i].Pod]
	}
}

// causeDescriptions restates the causes of package repack in terms of pods and flags.
var causeDescriptions = map[repack.Cause]string{
	repack.CauseLastReplica: "is the last Ready replica of its workload, and cannot be handed over (see --allow downtime)",
	repack.CauseNoHandover:  "belongs to a Deployment with maxUnavailable 0, and cannot be handed over (see --allow downtime)",
	repack.CauseUnavailable: "belongs to a workload that has too many unavailable replicas",
	repack.CauseColocation:  "fits only where it would concentrate its workload on one node or in one zone (see --allow colocation)",
	repack.CauseReserved:    "has capacity that a pending pod needs",
	repack.CauseThreshold:   "would take every node that it fits above the threshold",
	repack.CauseOverhead:    "is above the threshold through its daemons or system processes",
	repack.CauseGroup:       "is in a gang that cannot move whole",
	repack.CauseScorer:      "would not be scheduled onto the node that the plan needs",
	repack.CauseReceives:    "is a destination of moves",
	repack.CauseNoGain:      "costs nothing, so freeing it saves nothing",
	repack.CauseMinNodes:    "is in a pool at its minimum size (--min-nodes)",
	repack.CauseMaxFreed:    "is in a NodePool whose disruption budget this plan has used up",
	repack.CauseMaxMoves:    "has more pods than there are moves left (--max-moves)",
	repack.CauseFailure:     "has capacity that is needed if another node fails (--survive-failure)",
	repack.CauseOrder:       "has pods for which no safe order of moves was found",
	repack.CauseNotFound:    "has pods that each fit elsewhere, but no way was found to move them all",
}

// listSkippedNodes returns the nodes that source leaves in use, sorted by name. For a plan
// that frees nodes, it includes those that are not candidates.
func (p *Planner) listSkippedNodes(source *repack.Plan) (skipped []SkippedNode) {
	planOptions := &p.Rules.Options
	for _, stay := range source.Stays {
		reason := cmp.Or(causeDescriptions[stay.Cause], stay.Cause.String())
		switch stay.Cause {
		case repack.CausePinned:
			reason = cmp.Or(describePins(p.Rules.Mobility.Pins(stay.Placement)), p.Rules.PinReason(stay.Placement, planOptions.Item(stay.Placement)), reason)
		case repack.CauseBudget:
			for _, budget := range planOptions.Item(stay.Placement).Budgets {
				allowed := printer.FormatCount(planOptions.Budgets[budget], "disruption")
				if strings.HasPrefix(budget, kinds.Job+" ") {
					reason = fmt.Sprintf("belongs to the %s, whose backoff limit allows %s", budget, allowed)
				} else {
					reason = fmt.Sprintf("is under the PodDisruptionBudget %s, which allows %s", budget, allowed)
				}
				if planOptions.Budgets[budget] == 0 {
					break
				}
			}
		}
		skipped = append(skipped, SkippedNode{stay.Node, stay.ID, reason})
	}
	if p.target == nil && len(p.Policy.Rebalance) == 0 {
		for id, reason := range p.Rules.ExcludedNodes {
			skipped = append(skipped, SkippedNode{Node: p.snapshot.Cluster.NodeName(id), Reason: reason})
		}
	}
	slices.SortFunc(skipped, func(a, b SkippedNode) int { return strings.Compare(a.Node, b.Node) })
	return skipped
}

// describePins returns the reason of the first of a pod's pins, followed by the fix that
// would lift all of them, if there is one. It returns "" if pins is empty.
func describePins(pins []kube.Pin) string {
	if len(pins) == 0 {
		return ""
	}
	switch fix, ok := findFix(pins); {
	case ok && len(fix.Missing) > 0:
		return pins[0].Reason + " (add " + fix.formatMissingResources() + " to the input)"
	case ok:
		return pins[0].Reason + " (see --allow " + strings.Join(fix.Allow, ",") + ")"
	}
	return pins[0].Reason
}
