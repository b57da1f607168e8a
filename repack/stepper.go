package repack

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"time"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/repack/internal/executor"
	"github.com/snug/snug/topology"
)

// A Stepper executes a plan in a closed loop. Given a [View] of the cluster, it returns the next
// steps for the caller to perform, and changes nothing itself.
//
// It pursues the plan's goal, not its exact moves: if a replacement is scheduled on an unplanned
// node, it repairs the rest of the plan. It evicts only items whose replacements will fit,
// whichever nodes the scheduler picks for them and for the waiting work. A node returns to service
// if its drain cannot finish or times out, or if waiting work fits nowhere else.
//
// It also bounds the damage if replacements fail for a cause that the cluster model lacks. It
// checks the rules of each [Workload] against every view. It starts with one move, and doubles
// the concurrency as replacements become ready. While a failed replacement has not recovered, it
// starts no eviction.
//
// A run always terminates. It moves no item more than twice, and makes at most a quarter more
// moves than the plan, or two more. It preempts only the plan's victims.
//
// Create one with [NewStepper]. It is not safe for concurrent use. The zero value returns an error
// from Next, and its other methods do nothing.
type Stepper struct {
	executor *executor.Executor
}

// StepOptions configures a [Stepper]. The zero value suits a scheduler that cannot be influenced.
type StepOptions struct {
	Control Control

	// Substitute lets the stepper free other candidates in place of nodes that it has to abandon,
	// up to as many nodes as the plan frees. It has no effect on a plan of [Planner.Drain].
	Substitute bool

	// SoftCordon cordons only the nodes that have a move in flight. Every node to free gets
	// [ActionSoftCordon] at the start, and a freed node keeps only that, so that it still takes work
	// that fits nowhere else. Without SoftCordon, all nodes to free are cordoned at the start, and
	// the freed ones stay cordoned.
	SoftCordon bool

	// LeaveCordoned, together with SoftCordon, also cordons the freed nodes at the end of the run.
	LeaveCordoned bool

	// MaxInFlight caps the concurrent moves; a larger group moves alone. 0 means 10. Items that have
	// neither an [Item.Workload] nor a budget move one at a time for each [Status.Workload].
	MaxInFlight int

	// MoveTimeout is how long a move may take until its replacement is ready. It is also how long the
	// stepper waits when no move can start, or for a failed replacement to recover. After three
	// timeouts no more moves start. DrainTimeout is how long a node may take from its first move. 0
	// means 5 and 30 minutes.
	MoveTimeout, DrainTimeout time.Duration
}

// The defaults of [StepOptions]. The timeouts leave time to pull a large image.
const (
	defaultMaxInFlight  = 10
	defaultMoveTimeout  = 5 * time.Minute
	defaultDrainTimeout = 30 * time.Minute
)

// Control says how far the caller can influence the node on which a replacement starts.
type Control uint8

// The levels of control. A higher level achieves more of a tight plan.
//
// To enforce the colocation rules of a [Workload], a stepper with ControlNone briefly cordons the
// nodes that a replacement must stay off. It does not move an item that needs more than three.
const (
	ControlNone   Control = iota // the scheduler picks any feasible node
	ControlSteer                 // it picks a node that has [ActionAvoid] only if no other is feasible
	ControlDirect                // the replacement starts on [Step.To]
)

// NewStepper returns a stepper for a plan of [Planner.Consolidate], [Planner.Drain],
// [Planner.MakeRoom] or [Planner.Rebalance], and keeps no reference to the plan. If the plan adds
// nodes, add them before the first step, under any names.
func NewStepper(plan *Plan, o StepOptions) (*Stepper, error) {
	if err := o.validate(); err != nil {
		return nil, err
	}
	converted, err := convertPlan(plan)
	if err != nil {
		return nil, err
	}
	return &Stepper{executor.New(converted, executor.Options{
		Steer: o.Control == ControlSteer, Direct: o.Control == ControlDirect, Substitute: o.Substitute && !converted.IsDrain,
		SoftCordon: o.SoftCordon, LeaveCordoned: o.LeaveCordoned,
		MaxInFlight:  cmp.Or(o.MaxInFlight, defaultMaxInFlight),
		MoveTimeout:  cmp.Or(o.MoveTimeout, defaultMoveTimeout),
		DrainTimeout: cmp.Or(o.DrainTimeout, defaultDrainTimeout),
	})}, nil
}

func (o StepOptions) validate() error {
	const negativeFormat = "repack: %w StepOptions.%s: got %v, expected a value >= 0"
	switch {
	case o.Control > ControlDirect:
		return fmt.Errorf("repack: %w StepOptions.Control: got %d, expected ControlNone, ControlSteer or ControlDirect", fit.ErrInvalid, o.Control)
	case o.MaxInFlight < 0:
		return fmt.Errorf(negativeFormat, fit.ErrInvalid, "MaxInFlight", o.MaxInFlight)
	case o.MoveTimeout < 0:
		return fmt.Errorf(negativeFormat, fit.ErrInvalid, "MoveTimeout", o.MoveTimeout)
	case o.DrainTimeout < 0:
		return fmt.Errorf(negativeFormat, fit.ErrInvalid, "DrainTimeout", o.DrainTimeout)
	}
	return nil
}

// convertPlan validates plan, and returns a copy of its goal and moves.
func convertPlan(plan *Plan) (executor.Plan, error) {
	if plan == nil {
		return executor.Plan{}, errNilPlan
	}
	goalCount := min(len(plan.Freed), 1) + min(len(plan.Members), 1) + min(len(plan.Thresholds), 1)
	if len(plan.Moves) > 0 && goalCount != 1 {
		return executor.Plan{}, fmt.Errorf("repack: %w plan: got %d of Freed, Members and Thresholds, expected exactly one", fit.ErrInvalid, goalCount)
	}
	converted := executor.Plan{Freed: plan.Freed, Thresholds: maps.Clone(plan.Thresholds), IsDrain: plan.SpendsHeadroom && len(plan.Freed) > 0}
	seen := map[string]bool{}
	for i, m := range plan.Moves {
		if m.ID == "" || seen[m.ID] {
			return executor.Plan{}, fmt.Errorf("repack: %w Plan.Moves[%d].ID: got %q, expected a unique ID that is not empty", fit.ErrInvalid, i, m.ID)
		}
		seen[m.ID] = true
		converted.Moves = append(converted.Moves, executor.Move{ID: m.ID, From: m.From, To: m.To, GPUs: m.GPUs})
	}
	for _, m := range plan.Members {
		converted.Members = append(converted.Members, executor.Member{Part: m.Part, Node: m.Node})
	}
	return converted, nil
}

// Next returns at least one step, to be performed in order. [ActionWait] comes alone, and
// [ActionFinished] comes last. After any other step, call Next again as soon as the view shows the
// cordons that were set and removed; the view need not show the other steps yet.
//
// A call costs two copies of the cluster and replays of up to 2,048 of the remaining moves, and a
// new plan when those cannot be repaired. It allocates. It returns an error for invalid input, or if ctx is done
// before [Stepper.Stop] has been called, and may then be called again.
func (s *Stepper) Next(ctx context.Context, v View) ([]Step, error) {
	if s.executor == nil {
		return nil, fmt.Errorf("repack: %w Stepper: got the zero value, expected the result of NewStepper", fit.ErrInvalid)
	}
	view, err := convertView(v)
	if err != nil {
		return nil, err
	}
	found, err := s.executor.Next(ctx, view)
	var steps []Step
	for _, f := range found {
		steps = append(steps, Step{Action: Action(f.Action), Node: f.Node, ID: f.ID, To: f.To, GPUs: f.GPUs, Until: f.Until})
	}
	return steps, err
}

// convertView validates v, and returns it in the executor's form.
func convertView(v View) (*executor.View, error) {
	if v.Cluster == nil {
		return nil, errNilCluster
	}
	v.Options.Types, v.Options.EvictOnly = nil, false
	if err := v.Options.validate(); err != nil {
		return nil, err
	}
	var levels []string
	if v.Options.Fabric != nil {
		levels = v.Options.Fabric.Levels()
	}
	view := &executor.View{Cluster: v.Cluster, Now: v.Now, Options: v.Options.toStageOptions(nil, levels), Pending: v.For.Gang}
	view.Status = func(p fit.Placement) executor.Status {
		if v.Status == nil {
			return executor.Status{}
		}
		return executor.Status(v.Status(p))
	}
	for _, w := range v.Waiting {
		view.Waiting = append(view.Waiting, executor.Waiting(w))
	}
	if v.For.Shape != (fit.Shape{}) {
		view.Pending = topology.Gang{Parts: []topology.Part{{Shape: v.For.Shape, Count: 1}}}
	}
	return view, nil
}

// Refused reports that the last [ActionEvict] or [ActionCopy] of the item with this id did not
// happen, as when a disruption budget forbids it. The stepper retries after 5 and 10 seconds, and
// then moves no more items of that workload.
func (s *Stepper) Refused(id string) {
	if s.executor != nil {
		s.executor.Refused(id)
	}
}

// Reject reports that the replacement of the item with this id would not be admitted, as when a
// dry run fails. Call it in place of performing the item's [ActionEvict] or [ActionCopy], or at any
// earlier time, even before the first call of [Stepper.Next]. The stepper then moves no item of
// that workload, and reports reason in a [Setback].
func (s *Stepper) Reject(id, reason string) {
	if s.executor != nil {
		s.executor.Reject(id, reason)
	}
}

// Stop makes the next call of [Stepper.Next] the last. Its steps withdraw the replacements of
// unfinished handovers, and return the unfinished nodes to service.
func (s *Stepper) Stop() {
	if s.executor != nil {
		s.executor.Stop()
	}
}

// Progress returns what the run has achieved, as of the last view.
func (s *Stepper) Progress() Progress {
	if s.executor == nil {
		return Progress{}
	}
	found := s.executor.Progress()
	p := Progress{Freed: found.Freed, Draining: found.Draining, Relieved: found.Relieved, Room: found.HasCapacity, Started: found.StartedCount}
	for _, m := range found.Completed {
		p.Moves = append(p.Moves, Move{Wave: m.Wave, ID: m.ID, From: m.From, To: m.To, Handover: m.Handover})
	}
	for _, failure := range found.Failures {
		p.Setbacks = append(p.Setbacks, Setback(failure))
	}
	for _, d := range found.Degraded {
		p.Degraded = append(p.Degraded, Degradation(d))
	}
	return p
}
