package snapshot

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/kube"
)

// Nominations holds the pending pods for which kube-scheduler reserves capacity on a node,
// usually because it has preempted other pods there.
type Nominations struct {
	cluster *fit.Cluster
	pods    []kube.Pod
}

func findNominations(a *kube.Adapter) Nominations {
	return Nominations{a.Cluster(), slices.DeleteFunc(a.Pending(), func(pod kube.Pod) bool {
		_, isKnown := a.Cluster().LookupNode(pod.NominatedNode)
		return !isKnown
	})}
}

// ListAheadOf returns the nominated pods whose capacity pods may not take: those that are not
// among pods, and whose priority is at least the lowest among pods.
func (n Nominations) ListAheadOf(pods ...kube.Pod) []kube.Pod {
	priority, isOwn := int32(math.MaxInt32), map[string]bool{}
	for _, pod := range pods {
		priority, isOwn[pod.Key] = min(priority, pod.Priority), true
	}
	return slices.DeleteFunc(slices.Clone(n.pods), func(other kube.Pod) bool { return other.Priority < priority || isOwn[other.Key] })
}

// WithReservations calls evaluate while the nominated pods that are ahead of pods are placed on
// their nodes, and then restores the cluster.
func (n Nominations) WithReservations(pods []kube.Pod, evaluate func() error) (err error) {
	checkpoint := n.cluster.Checkpoint()
	defer func() { err = errors.Join(err, n.cluster.Rollback(checkpoint)) }()
	for _, pod := range n.ListAheadOf(pods...) {
		node, _ := n.cluster.LookupNode(pod.NominatedNode)
		if _, err := n.cluster.Record(pod.Key, pod.Shape, fit.Pick{Node: node}); err != nil {
			return fmt.Errorf("adding pod %q to its nominated node %q: %w", pod.Key, pod.NominatedNode, err)
		}
	}
	return evaluate()
}
