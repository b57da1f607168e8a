package drive

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/kube"
	"github.com/snug/snug/kube/internal/live"
	"github.com/snug/snug/repack"
)

// Options configure a [Driver]. The zero value consolidates with the defaults of
// [kube.Mobility], and does not steer.
type Options struct {
	// Adapter configures how the cluster's objects are interpreted.
	Adapter kube.Options

	// Goal returns what may move and, to make room, the pending work. It is called at
	// every step, and may use the adapter only until it returns. The driver itself
	// excludes the nodes that earlier runs freed.
	Goal func(a *kube.Adapter, now time.Time) (repack.PlanOptions, repack.Pending, error)

	// Steps sets the concurrency and the timeouts. With [repack.ControlSteer], the nodes
	// on which a replacement pod would invalidate the plan get a PreferNoSchedule taint
	// for some seconds. [repack.ControlDirect] is not supported. SoftCordon is always on;
	// set LeaveCordoned if the freed nodes are about to be deleted.
	Steps repack.StepOptions

	// SteerPools, if not empty, holds the only pools whose nodes get steering taints. A
	// replacement pod may then be placed on a node of another pool that it should avoid.
	SteerPools []string

	// Handover surges every Deployment that allows it: the driver scales it up, waits until
	// the new pod is Ready, and scales it down. Without Handover, it does so only for
	// pods that may not be evicted, such as a last Ready replica. A Deployment allows it
	// if its rolling update may surge, and it is not paused, rolling out, autoscaled or
	// owned by a controller.
	Handover bool

	// LockNamespace holds the Lease, and must be the same for all runs on a cluster.
	// Empty means kube-system.
	LockNamespace string

	// Report, if not nil, is called after each step and before each wait, on the
	// goroutine of [Driver.Run].
	Report func(Event)
}

// An Event is a step that was performed.
type Event struct {
	repack.Step

	// Refusal is the error with which the cluster rejected an eviction, a handover or the
	// dry run of a replacement pod. The run continues.
	Refusal error

	Progress repack.Progress
}

// A Result is what a run achieved. The reason of a setback includes the cause that the
// status or the events of the failed replacement give.
type Result struct {
	repack.Progress

	// Pending reports that the work which the plan makes room for is still pending.
	Pending bool

	// Causes holds, by the ID of each entry of Degraded, why its replacement is not Ready.
	// An entry is missing if the cluster shows no cause.
	Causes map[string]string

	// DryRunsSkipped reports that some replacement was not checked with a dry run, because
	// the client may not create pods.
	DryRunsSkipped bool
}

// A Driver executes plans on one cluster. It holds no connection between calls, and is
// safe for concurrent use if the functions in its options are. Create one with [New].
type Driver struct {
	clients live.Clients
	options Options

	// postEviction is [postEviction], except in tests: fake clients have no REST client.
	postEviction func(context.Context, kubernetes.Interface, *policyv1.Eviction) error
}

var errZeroDriver = errors.New("drive: got a zero Driver, expected one from New")

// New returns a driver for the cluster of config, without contacting it.
func New(config *rest.Config, o Options) (*Driver, error) {
	if config == nil {
		return nil, fmt.Errorf("drive: %w config: got nil, expected a client configuration", fit.ErrInvalid)
	}
	clients, err := live.NewClients(config)
	if err != nil {
		return nil, err
	}
	return newDriver(clients, o)
}

func newDriver(clients live.Clients, o Options) (*Driver, error) {
	if o.Steps.Control == repack.ControlDirect {
		return nil, fmt.Errorf("drive: %w Options.Steps.Control: got ControlDirect, expected ControlNone or ControlSteer, because the scheduler places pods", fit.ErrInvalid)
	}
	o.Steps.SoftCordon = true
	if _, err := repack.NewStepper(&repack.Plan{}, o.Steps); err != nil {
		return nil, err
	}
	if o.Goal == nil {
		o.Goal = func(a *kube.Adapter, now time.Time) (repack.PlanOptions, repack.Pending, error) {
			return a.Mobility(kube.MobilityOptions{Now: now}).PlanOptions(), repack.Pending{}, nil
		}
	}
	o.LockNamespace = cmp.Or(o.LockNamespace, metav1.NamespaceSystem)
	return &Driver{clients: clients, options: o, postEviction: postEviction}, nil
}

// Plan reads the cluster and plans for [Options.Goal]: to make room if that returns
// pending work, and otherwise to consolidate. It changes nothing. After a kill, call
// [Driver.Undo] first, or the plan treats that run's cordons as someone else's.
func (d *Driver) Plan(ctx context.Context) (*repack.Plan, error) {
	if d.clients.Typed == nil {
		return nil, errZeroDriver
	}
	observer, err := d.startObserver(ctx, nil)
	if err != nil {
		return nil, err
	}
	defer observer.stop()
	var plan repack.Plan
	err = observer.withView(func(v repack.View, _ *live.State) error {
		engine, err := repack.NewPlanner(v.Cluster, v.Options)
		switch {
		case err != nil:
			return err
		case hasPendingWork(v.For):
			return engine.MakeRoom(ctx, &plan, v.For)
		}
		return engine.Consolidate(ctx, &plan)
	})
	return &plan, err
}

func hasPendingWork(p repack.Pending) bool { return p.Shape != (fit.Shape{}) || len(p.Gang.Parts) > 0 }

// Run executes plan, which may have been made on another adapter and must add no node.
// First it reverts the changes of any killed run, and removes the taint from freed nodes
// that have received pods.
//
// Achieving less than the plan is not an error: see the result's Setbacks. Check its
// Degraded too, which lists the workloads that are left with fewer Ready replicas.
//
// To stop a run or limit its time, cancel ctx. However the run ends, it reverts all its
// changes except the moves and the taints of freed nodes, retrying for two minutes if the
// connection is lost, and the result says what was done.
func (d *Driver) Run(ctx context.Context, plan *repack.Plan) (result Result, err error) {
	if d.clients.Typed == nil {
		return result, errZeroDriver
	}
	stepper, err := repack.NewStepper(plan, d.options.Steps)
	if err != nil {
		return result, err
	}
	if len(plan.Added) > 0 {
		return result, fmt.Errorf("drive: %w Plan.Added: got %d nodes, expected none; add the nodes, and plan again", fit.ErrInvalid, len(plan.Added))
	}
	err = d.withLease(ctx, func(ctx context.Context, runID string) error {
		reverted, err := revertMarks(ctx, d.clients.Typed, Mark.isTemporary)
		if err != nil {
			return cmp.Or(context.Cause(ctx), err)
		}
		shared := live.FromContext(ctx)
		if len(reverted) > 0 {
			shared = nil // it may not show those changes yet
		}
		observer, err := d.startObserver(ctx, shared)
		if err != nil {
			return cmp.Or(context.Cause(ctx), err)
		}
		defer observer.stop()
		r := &run{observer: observer, id: runID, client: d.clients.Typed, stepper: stepper}
		result, err = r.executePlan(ctx, plan)
		return err
	})
	return result, err
}

// ErrMarksLeft reports that a run could not revert all its changes. The next run, or
// [Driver.Undo], does so.
var ErrMarksLeft = errors.New("some changes could not be reverted")

// Marks lists the undo records of a run that is in progress or was killed. The marks of
// the nodes that finished runs freed are not included. It changes nothing.
func (d *Driver) Marks(ctx context.Context) ([]Mark, error) {
	return listMarks(ctx, d.clients.Typed, Mark.isTemporary)
}

// Undo reverts the cordons, taints and extra replicas of killed runs, and returns their
// marks. It moves no pod back, and does not release the nodes that finished runs freed.
func (d *Driver) Undo(ctx context.Context) (reverted []Mark, err error) {
	return d.revertWithLease(ctx, Mark.isTemporary)
}

// Release returns nodes that finished runs freed to service, and returns their marks. It
// removes the taint, and the cordon if the run left one. Without nodeNames it releases
// every freed node. Names of other nodes are ignored.
func (d *Driver) Release(ctx context.Context, nodeNames ...string) (released []Mark, err error) {
	return d.revertWithLease(ctx, func(m Mark) bool {
		return !m.isTemporary() && (len(nodeNames) == 0 || slices.Contains(nodeNames, m.Name))
	})
}

// revertWithLease calls [revertMarks] while holding the Lease. It acquires the Lease only if a mark matches.
func (d *Driver) revertWithLease(ctx context.Context, matches func(Mark) bool) (reverted []Mark, err error) {
	if found, err := listMarks(ctx, d.clients.Typed, matches); err != nil || len(found) == 0 {
		return nil, err
	}
	err = d.withLease(ctx, func(ctx context.Context, _ string) (err error) {
		reverted, err = revertMarks(ctx, d.clients.Typed, matches)
		return err
	})
	return reverted, err
}
