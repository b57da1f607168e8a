package executor

import (
	"time"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/repack/internal/snapshot"
	"github.com/snug/snug/topology"
)

// Options holds the fields of repack.StepOptions, with the defaults filled in.
type Options struct {
	Steer, Direct             bool // at most one is set
	Substitute                bool
	SoftCordon, LeaveCordoned bool
	MaxInFlight               int
	MoveTimeout, DrainTimeout time.Duration
}

// A Plan is a goal, and moves that reach it.
type Plan struct {
	Freed      []string
	Members    []Member
	Moves      []Move
	Thresholds map[string]int // those of a rebalancing, whose goal is to relieve the sources of Moves
	Savings    int64          // in millionths; set only by a replan
	IsDrain    bool           // the moves may spend headroom, and the nodes need not be candidates
}

// A Member is a pending request, and the node on which capacity is being cleared for it.
type Member struct {
	Part int // an index into the parts of View.Pending
	Node string
}

// A Move takes an item to another node or, if To is empty, preempts it.
type Move struct {
	ID, From, To string
	GPUs         gpu.Grant

	isRepair bool // it undoes a colocation that the scheduler caused, and serves no goal
}

// A View is the state of the cluster at one moment.
type View struct {
	Cluster *fit.Cluster
	Now     time.Time
	Options snapshot.Options
	Status  func(fit.Placement) Status
	Waiting []Waiting
	Pending topology.Gang // the work to clear capacity for, while it is pending
}

// A Status has the fields of repack.Status, which converts to it.
type Status struct {
	Workload           string
	Starting, Stopping bool
	Failing            bool
	Handover           bool
}

// Waiting has the fields of repack.Waiting, which converts to it.
type Waiting struct {
	ID, Workload  string
	Shape         fit.Shape
	Unschedulable bool
}

// An Action is the kind of a Step. Package repack exports and documents each value.
type Action uint8

// The actions.
const (
	Wait Action = iota + 1
	Finished
	Cordon
	Uncordon
	Evict
	Copy
	Withdraw
	Avoid
	Unavoid
	SoftCordon
	SoftUncordon
)

// A Step is one action for the caller to perform; see repack.Step.
type Step struct {
	Action       Action
	Node, ID, To string
	GPUs         gpu.Grant
	Until        time.Time
}
