package repack

import (
	"fmt"
	"time"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/repack/internal/executor"
)

// A View is the input of [Stepper.Next]: the current state of the cluster. A stepper identifies
// nodes by name and items (in Kubernetes, pods) by id, so each view may be of a different
// [fit.Cluster]. An item without an id is never moved.
type View struct {
	Cluster *fit.Cluster
	Now     time.Time

	// Options are those that a planner would be given now. Types, EvictOnly and Waiting are ignored.
	Options PlanOptions

	// Status describes each placement. Nil gives the zero value.
	Status func(fit.Placement) Status

	// Waiting holds the work that the scheduler has yet to place, including replacements. A
	// replacement that is created only once its item has stopped may be listed under that item's id.
	Waiting []Waiting

	// For is the pending work of a plan of [Planner.MakeRoom]. Once it is zero, the work is no longer
	// pending, and the run ends.
	For Pending
}

// A Status is what a [Stepper] must know about a placement, beyond its [Item]. The zero value
// describes a ready item.
type Status struct {
	// Workload names the set of items among which its replacement will appear, such as its
	// Deployment. It only identifies replacements; [Item.Workload] selects the availability rules. If
	// it is empty, the replacement has the same id or, unless the item has [Item.StopFirst], the same
	// Item.Workload.
	Workload string

	// Starting says that the item is not ready, like [Item.Unready]. Stopping says that it is terminating.
	Starting, Stopping bool

	// Failing says that the item is not ready because of an error, such as a crash loop. No eviction
	// starts while a replacement is failing.
	Failing bool

	// Handover requests a surge: the replacement must be ready before the item is evicted, even if its
	// workload could spare it. It is ignored for an item that has StopFirst, NoReturn or a Group.
	Handover bool
}

// Waiting is a pending request, such as a pod that has no node yet.
type Waiting struct {
	ID, Workload string // as in [Status]
	Shape        fit.Shape

	// Unschedulable says that the scheduler has tried to place it, and failed.
	Unschedulable bool
}

// A Step is one action for the caller of [Stepper.Next] to perform.
type Step struct {
	Action Action

	// Node is the node to act on, or the node of the item with this ID.
	Node, ID string

	// To and GPUs are the planned destination of the replacement. To is empty if the item is
	// preempted, or if its replacement is running already.
	To   string
	GPUs gpu.Grant

	// Until is the deadline of a wait.
	Until time.Time
}

// An Action is the kind of a [Step]. More may be added, for options that ask for them.
type Action uint8

// The actions.
const (
	ActionWait     = Action(executor.Wait)     // wait until the cluster changes, or until [Step.Until]
	ActionFinished = Action(executor.Finished) // the run has ended; only freed nodes are left cordoned or soft-cordoned
	ActionCordon   = Action(executor.Cordon)   // make the node unschedulable
	ActionUncordon = Action(executor.Uncordon) // make it schedulable again; only a node that the stepper cordoned
	ActionEvict    = Action(executor.Evict)    // stop the item, and have it replaced unless ActionCopy has done that
	ActionCopy     = Action(executor.Copy)     // surge: start the replacement of a running item that has [Item.Handover] or [Status.Handover]
	ActionWithdraw = Action(executor.Withdraw) // cancel that surge: stop the replacement, and keep the item
	ActionAvoid    = Action(executor.Avoid)    // add a temporary soft taint (PreferNoSchedule) to the node; only with [ControlSteer]
	ActionUnavoid  = Action(executor.Unavoid)  // remove that taint

	// These come only with [StepOptions.SoftCordon].

	ActionSoftCordon   = Action(executor.SoftCordon)   // add a soft taint to a node to free, which then takes only work that fits nowhere else
	ActionSoftUncordon = Action(executor.SoftUncordon) // remove that taint
)

var actionNames = [...]string{
	ActionWait: "wait", ActionFinished: "finished", ActionCordon: "cordon", ActionUncordon: "uncordon", ActionEvict: "evict",
	ActionCopy: "copy", ActionWithdraw: "withdraw", ActionAvoid: "avoid", ActionUnavoid: "unavoid",
	ActionSoftCordon: "soft-cordon", ActionSoftUncordon: "soft-uncordon",
}

// String returns the action's name in lower case, such as "evict".
func (a Action) String() string {
	if a == 0 || int(a) >= len(actionNames) {
		return fmt.Sprintf("Action(%d)", uint8(a))
	}
	return actionNames[a]
}

// Progress is what a [Stepper] has achieved, as of its last view.
type Progress struct {
	// Freed holds the nodes of the goal that are empty, and Draining those that are not yet.
	Freed, Draining []string

	// Relieved holds, for a plan of [Planner.Rebalance], the nodes that its moves leave and that are now
	// within the thresholds.
	Relieved []string

	// Room says that the run has finished, and that the pending work fits.
	Room bool

	// Started counts the moves that have started. Moves holds the completed ones: the item is gone
	// and its replacement is ready, on the node To. For a move that has no replacement, such as a
	// preemption, To is empty.
	Started int
	Moves   []Move

	// Setbacks lists the failures, in the order in which they occurred.
	Setbacks []Setback

	// Degraded lists the evictions of ready items whose replacement is not ready. If it is not empty
	// at the end, the run has left a workload less available than it was. Preemptions are not listed.
	Degraded []Degradation
}

// A Degradation is an eviction whose replacement is not ready.
type Degradation struct {
	// Workload is the item's [Item.Workload], or else its [Status.Workload], or else its ID.
	Workload string

	// ID is the evicted item. Replacement is the ID of its replacement, placed or waiting, or empty
	// if there is none.
	ID, Replacement string
}

// A Setback is a failure: it says why a node was returned to service, or why a move failed.
type Setback struct {
	Node, ID string

	// Reason is for people to read. It follows the item's ID, if there is one.
	Reason string

	// Replacement is the ID of the replacement that failed, if there is one.
	Replacement string
}

// String formats the setback as one line: "a: web-1 did not stop in time".
func (s Setback) String() string {
	if s.ID == "" {
		return s.Node + ": " + s.Reason
	}
	return s.Node + ": " + s.ID + " " + s.Reason
}
