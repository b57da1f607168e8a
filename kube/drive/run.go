package drive

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"

	"github.com/snug/snug/kube/internal/live"
	"github.com/snug/snug/repack"
)

const (
	// propagationDelay is how long the scheduler and the controllers get to observe a change
	// after this process has. All watch the same server, so it is only a margin.
	propagationDelay = 100 * time.Millisecond

	// debounceDelay is how long events are collected before the next view. One eviction
	// causes about ten.
	debounceDelay = 20 * time.Millisecond

	// maxViewAge is how long after the stepper has chosen a move it may still start. Earlier steps
	// or a dry run can be slow, and meanwhile its pod may have become the last Ready replica.
	maxViewAge = 5 * time.Second

	// schedulingTimeout is how long the work that room was made for gets to be bound. It is
	// three times kube-scheduler's maximum backoff.
	schedulingTimeout = 30 * time.Second

	// cleanupTimeout is how long a run that has lost its connection tries to revert its
	// changes. It is longer than a restart of the API server.
	cleanupTimeout = 2 * time.Minute
)

// A run is the execution of one plan.
type run struct {
	*observer
	id       string
	client   kubernetes.Interface
	stepper  *repack.Stepper
	viewTime time.Time // when the stepper last returned steps

	handovers map[string]handover // by the key of the old pod
	movedPods map[string]*v1.Pod  // by key, as they were before their moves
	setbacks  []repack.Setback    // the stepper's, with their causes

	dryRuns        map[types.UID]dryRunResult // by controller
	dryRunsSkipped bool                       // whether a dry run was not authorized
}

// A refusalError is the cluster's answer that a pod may not move now. The stepper retries it.
type refusalError struct{ error }

func (e refusalError) Unwrap() error { return e.error }

// executePlan performs the steps of plan, and then reverts the run's temporary changes.
func (r *run) executePlan(ctx context.Context, plan *repack.Plan) (result Result, err error) {
	r.handovers, r.movedPods, r.dryRuns = map[string]handover{}, map[string]*v1.Pod{}, map[types.UID]dryRunResult{}
	r.plannedNodes = slices.Sorted(slices.Values(plan.Freed))
	if err = r.prepareCluster(ctx, plan); err == nil {
		err = r.executeSteps(ctx)
	}
	r.stopStepper(ctx)
	result = Result{Progress: r.readProgress(ctx), Causes: map[string]string{}, DryRunsSkipped: r.dryRunsSkipped}
	for _, d := range result.Degraded {
		if cause := r.findCause(ctx, d.ID, d.Replacement); cause != "" {
			result.Causes[d.ID] = cause
		}
	}
	cleanupErr := r.cleanUp(ctx, result.Freed)
	if cleanupErr == nil && r.driver.options.Steps.LeaveCordoned {
		result.Freed, cleanupErr = r.dropOccupiedNodes(context.WithoutCancel(ctx), result.Freed)
	}
	err = errors.Join(err, cleanupErr)
	result.Pending = len(plan.Members) > 0 && (err != nil || !r.waitUntilScheduled(ctx, result.Room))
	return result, err
}

// prepareCluster removes the taint from freed nodes that have received pods, and checks the
// replacements of the pods that plan moves, so that no node is cordoned for a rejected one.
func (r *run) prepareCluster(ctx context.Context, plan *repack.Plan) error {
	occupied, err := r.listOccupiedFreedNodes()
	if err != nil {
		return err
	}
	// A cordon on such a node may be an administrator's by now, so it is left alone.
	if err := r.patchNodes(ctx, occupied, removeFreeTaint); err != nil {
		return err
	}
	for _, move := range plan.Moves {
		if move.To == "" { // a preempted pod needs no replacement
			continue
		}
		err := r.checkReplacement(ctx, move.ID)
		if errors.As(err, new(rejectionError)) {
			r.stepper.Reject(move.ID, err.Error())
		} else if err != nil {
			return cmp.Or(context.Cause(ctx), fmt.Errorf("checking the replacement of %s: %w", move.ID, err))
		}
	}
	return nil
}

// executeSteps performs steps until the stepper finishes, ctx ends or a request fails.
func (r *run) executeSteps(ctx context.Context) error {
	for ctx.Err() == nil {
		var steps []repack.Step
		pods := map[string]*v1.Pod{} // as the stepper saw them
		start := time.Now()
		err := r.withView(func(v repack.View, state *live.State) (err error) {
			steps, err = r.stepper.Next(ctx, v)
			steps = slices.DeleteFunc(steps, func(step repack.Step) bool {
				pools := r.driver.options.SteerPools
				return step.Action == repack.ActionAvoid && len(pools) > 0 && !slices.Contains(pools, state.Pool(step.Node))
			})
			for _, step := range steps {
				pods[step.ID] = state.Pods[step.ID]
			}
			return err
		})
		r.viewTime = time.Now()
		if err == nil {
			// The cause of a failed handover must be read before its pod is withdrawn.
			r.readProgress(ctx)
			err = r.performSteps(ctx, steps, pods)
		}
		switch {
		case ctx.Err() != nil:
		case err != nil:
			return err
		case len(steps) == 0: // all were outside SteerPools
		case steps[len(steps)-1].Action == repack.ActionFinished:
			return nil
		case steps[0].Action == repack.ActionWait:
			r.waitForChange(ctx, steps[0].Until, max(debounceDelay, r.viewTime.Sub(start)))
		}
	}
	return context.Cause(ctx)
}

// waitForChange returns at deadline, or delay after the cluster changes. The delay keeps a
// large, busy cluster from occupying a core.
func (r *run) waitForChange(ctx context.Context, deadline time.Time, delay time.Duration) {
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	if r.watcher.WaitForChange(ctx) {
		live.Sleep(ctx, delay)
	}
}

// performSteps performs the steps of one call of the stepper, in order. Consecutive steps
// on nodes are performed together. pods holds the pod of each step, by ID.
func (r *run) performSteps(ctx context.Context, steps []repack.Step, pods map[string]*v1.Pod) error {
	for len(steps) > 0 && ctx.Err() == nil {
		nodeStepCount := 0
		for nodeStepCount < len(steps) && nodeMutations[steps[nodeStepCount].Action] != nil {
			nodeStepCount++
		}
		var err error
		if nodeStepCount > 0 {
			err = r.performNodeSteps(ctx, steps[:nodeStepCount])
		} else if steps[0].Action != repack.ActionFinished {
			err = r.performPodStep(ctx, steps[0], pods[steps[0].ID])
		}
		if err != nil {
			return err
		}
		steps = steps[max(1, nodeStepCount):]
	}
	for _, step := range steps { // ctx has ended, so these moves never start
		if step.Action == repack.ActionEvict || step.Action == repack.ActionCopy {
			r.stepper.Refused(step.ID)
		}
	}
	return nil
}

// performPodStep performs and reports a step on pod, or reports a wait.
func (r *run) performPodStep(ctx context.Context, step repack.Step, pod *v1.Pod) (err error) {
	switch _, isHandover := r.handovers[step.ID]; {
	case step.Action == repack.ActionWithdraw:
		err = r.closeHandover(ctx, step.ID)
	case step.Action == repack.ActionEvict && isHandover:
		err = r.finishHandover(ctx, step.ID)
	case step.Action == repack.ActionEvict, step.Action == repack.ActionCopy:
		err = r.startMove(ctx, step, pod)
	}
	switch {
	case errors.As(err, new(rejectionError)):
		r.stepper.Reject(step.ID, err.Error())
	case errors.As(err, new(refusalError)):
		r.stepper.Refused(step.ID)
	case err != nil:
		return fmt.Errorf("moving %s: %w", step.ID, err)
	}
	r.reportSteps(ctx, err, step)
	return nil
}

// startMove checks the replacement of pod, and then evicts pod or starts its handover.
func (r *run) startMove(ctx context.Context, step repack.Step, pod *v1.Pod) error {
	if step.To != "" {
		if err := r.checkReplacement(ctx, step.ID); err != nil {
			return err
		}
	}
	if time.Since(r.viewTime) > maxViewAge {
		return refusalError{errors.New("earlier requests were slow, so the cluster must be checked again")}
	}
	r.movedPods[step.ID] = pod
	if step.Action == repack.ActionCopy {
		return r.startHandover(ctx, step.ID, pod)
	}
	return r.evictPod(ctx, pod)
}

// reportSteps passes steps that have been performed, or refused, to [Options.Report].
func (r *run) reportSteps(ctx context.Context, refusal error, steps ...repack.Step) {
	if report := r.driver.options.Report; report != nil {
		progress := r.readProgress(ctx)
		for _, step := range steps {
			report(Event{Step: step, Refusal: refusal, Progress: progress})
		}
	}
}

// evictPod requests the eviction of pod, on condition that its UID is unchanged.
func (r *run) evictPod(ctx context.Context, pod *v1.Pod) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), requestTimeout)
	defer cancel()
	err := r.driver.postEviction(ctx, r.client, &policyv1.Eviction{
		APIVersion: "policy/v1", Kind: "Eviction",
		Namespace: pod.Namespace, Name: pod.Name,
		DeleteOptions: &metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(pod.UID))},
	})
	if apierrors.IsNotFound(err) {
		return nil
	}
	// After any other failure of the server or a proxy, the eviction may still take effect.
	if status, ok := errors.AsType[*apierrors.StatusError](err); ok && status.Status().Code >= 500 && !denialMessage.MatchString(err.Error()) {
		return err
	}
	return classifyError(err)
}

// denialMessage matches the errors with a 5xx status that precede any write.
var denialMessage = regexp.MustCompile(`admission webhook|failed calling webhook|more than one PodDisruptionBudget`)

// postEviction sends eviction once. client-go's own method would wait and retry, by which
// time the eviction might no longer be safe.
func postEviction(ctx context.Context, client kubernetes.Interface, eviction *policyv1.Eviction) error {
	return client.CoreV1().RESTClient().Post().Namespace(eviction.Namespace).Resource("pods").Name(eviction.Name).
		SubResource("eviction").MaxRetries(0).Body(eviction).Do(ctx).Error()
}

// classifyError wraps err in a [refusalError] if it denies one request, as a disruption
// budget or a webhook does. After a timeout the outcome is unknown, and without
// authorization no request can succeed, so such errors are returned unchanged.
func classifyError(err error) error {
	if !errors.As(err, new(*apierrors.StatusError)) || isAuthorizationError(err) || apierrors.IsTimeout(err) || apierrors.IsServerTimeout(err) {
		return err
	}
	return refusalError{err}
}

// isAuthorizationError distinguishes a missing permission from an admission plugin's
// denial. Both have status 403, so it matches the authorizer's message.
func isAuthorizationError(err error) bool {
	return apierrors.IsUnauthorized(err) || apierrors.IsForbidden(err) && authorizerMessage.MatchString(err.Error())
}

var authorizerMessage = regexp.MustCompile(`is forbidden: User ".*" cannot \w+ resource "`)

// stopStepper ends the stepper, if it has not finished. Its last steps are left to cleanUp,
// which follows the marks and so also covers a request whose outcome is unknown.
func (r *run) stopStepper(ctx context.Context) {
	r.stepper.Stop()
	_ = r.withView(func(v repack.View, _ *live.State) error { // without a view, the last progress is kept
		_, err := r.stepper.Next(ctx, v)
		return err
	})
}

// cleanUp reverts the run's temporary changes and makes the marks of the freed nodes
// persistent, even after ctx has ended.
func (r *run) cleanUp(ctx context.Context, freed []string) (err error) {
	_ = wait.PollUntilContextTimeout(context.WithoutCancel(ctx), time.Second, cleanupTimeout, true, func(ctx context.Context) (bool, error) {
		err = finalizeRun(ctx, r.client, r.id, freed, r.driver.options.Steps.LeaveCordoned)
		return err == nil, nil
	})
	if err != nil {
		return fmt.Errorf("%w: %w", ErrMarksLeft, err)
	}
	return nil
}

// waitUntilScheduled reports whether the work that room was made for is no longer pending.
// If hasRoom is set, it gives the scheduler schedulingTimeout.
func (r *run) waitUntilScheduled(ctx context.Context, hasRoom bool) bool {
	var timeout time.Duration
	if hasRoom {
		timeout = schedulingTimeout
	}
	return r.watcher.WaitUntil(ctx, timeout, func(state *live.State) bool {
		_, pending, err := r.driver.options.Goal(state.Adapter, time.Now())
		return err == nil && !hasPendingWork(pending)
	})
}
