package drive

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/snug/snug/kube/internal/kinds"
	"github.com/snug/snug/kube/internal/live"
	"github.com/snug/snug/kube/internal/marks"
)

// listMarks lists the matching marks in a cluster, in the order in which to revert them. A pod
// has a mark only while its Deployment does.
func listMarks(ctx context.Context, client kubernetes.Interface, matches func(Mark) bool) (found []Mark, err error) {
	if client == nil {
		return nil, errZeroDriver
	}
	nodes, err := client.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	for i := range nodes.Items {
		found = append(found, listNodeMarks(&nodes.Items[i])...)
	}
	deployments, err := client.AppsV1().Deployments("").List(ctx, metav1.ListOptions{LabelSelector: marks.HandoverKey})
	if err != nil {
		return nil, err
	}
	for i := range deployments.Items {
		d := &deployments.Items[i]
		pods, err := client.CoreV1().Pods(d.Namespace).List(ctx, metav1.ListOptions{LabelSelector: metav1.FormatLabelSelector(d.Spec.Selector)})
		if err != nil {
			return nil, err
		}
		for j := range pods.Items {
			found = append(found, listPodMarks(&pods.Items[j])...)
		}
		found = append(found, extractMarks(Mark{Kind: kinds.Deployment, Namespace: d.Namespace, Name: d.Name}, d.Labels)...)
	}
	return slices.DeleteFunc(found, func(m Mark) bool { return !matches(m) }), nil
}

// finalizeRun gives the freed nodes a persistent mark, and reverts all other changes of the
// run runID. It is idempotent, and continues after an error unless the server is unreachable.
func finalizeRun(ctx context.Context, client kubernetes.Interface, runID string, freed []string, leaveCordoned bool) error {
	// The temporary marks go first: a cordon or a surge replica matters more than a soft taint.
	_, err := revertMarks(ctx, client, func(m Mark) bool {
		value, _ := m.parseValue()
		return value.RunID == runID && m.isTemporary() && (m.Kind != kinds.Node || !slices.Contains(freed, m.Name))
	})
	if err != nil && !live.IsServerError(err) {
		return err
	}
	_, patchErr := patchNodesConcurrently(context.WithoutCancel(ctx), client, freed, func(node *v1.Node) { markNodeFreed(node, runID, leaveCordoned) })
	return errors.Join(err, patchErr)
}

// revertMarks reverts the matching marks, and returns those for which it succeeded. It continues
// after an error. The caller must hold the Lease, so that no other run is in progress.
func revertMarks(ctx context.Context, client kubernetes.Interface, matches func(Mark) bool) (reverted []Mark, err error) {
	found, err := listMarks(ctx, client, matches)
	hasMarkedPod := false // among the pods of the next Deployment
	for _, m := range found {
		revertErr := revertMark(ctx, client, m, hasMarkedPod)
		if err = errors.Join(err, revertErr); revertErr == nil {
			reverted = append(reverted, m)
		}
		hasMarkedPod = m.Kind == kinds.Pod && (hasMarkedPod || revertErr != nil)
	}
	return reverted, err
}

func revertMark(ctx context.Context, client kubernetes.Interface, m Mark, hasMarkedPod bool) error {
	value, err := m.parseValue()
	if err != nil {
		return err
	}
	switch nodes := client.CoreV1().Nodes(); {
	case m.Key == marks.HandoverKey && hasMarkedPod: // the label stays, or no later attempt would find that pod
		_, err = patchObject(ctx, client.AppsV1().Deployments(m.Namespace), m.Name, func(d *appsv1.Deployment) { removeSurgeReplica(d, value) })
		err = cmp.Or(err, errors.New("one of its pods is still marked"))
	case m.Key == marks.HandoverKey:
		_, err = patchObject(ctx, client.AppsV1().Deployments(m.Namespace), m.Name, func(d *appsv1.Deployment) { revertHandover(d, value) })
	case m.Key == marks.DeletionCostKey:
		_, err = patchObject(ctx, client.CoreV1().Pods(m.Namespace), m.Name, func(pod *v1.Pod) { restoreDeletionCost(pod, value) })
	case m.Key == marks.CordonKey:
		_, err = patchObject(ctx, nodes, m.Name, func(node *v1.Node) { uncordonNode(node, value) })
	case !m.isTemporary():
		_, err = patchObject(ctx, nodes, m.Name, releaseNode)
	default:
		_, err = patchObject(ctx, nodes, m.Name, func(node *v1.Node) { removeTaint(node, m.Key, value) })
	}
	if err != nil {
		return fmt.Errorf("reverting %v: %w", m, err)
	}
	return nil
}
