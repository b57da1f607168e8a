package drive

import (
	"errors"
	"fmt"
	"math"
	"path"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/snug/snug/kube/internal/kinds"
	"github.com/snug/snug/kube/internal/marks"
)

// ErrUnknownMark reports a mark that this release cannot read. Such a mark is left unchanged.
var ErrUnknownMark = errors.New("a mark that this release of snug cannot read")

// A Mark is an undo record: a label, annotation or taint in which a run records a change
// to the object that carries it.
type Mark struct {
	Kind, Namespace, Name string // of the object
	Key, Value            string
}

// String returns a phrase such as "the cordon mark of Node a".
func (m Mark) String() string {
	return fmt.Sprintf("the %s mark of %s %s", strings.TrimPrefix(m.Key, marks.Prefix), m.Kind, path.Join(m.Namespace, m.Name))
}

func (m Mark) parseValue() (marks.Value, error) {
	value, err := marks.Parse(m.Key, m.Value)
	if err != nil {
		err = fmt.Errorf("%w: %v: got %q, %w", ErrUnknownMark, m, m.Value, err)
	}
	return value, err
}

// isTemporary reports whether m is anything but the mark of a node that a finished run freed.
func (m Mark) isTemporary() bool { return !marks.IsPersistent(m.Key, m.Value) }

// extractMarks returns a copy of template for each entry of values that has the prefix of
// marks, whether or not this release knows its key. The result is sorted by key.
func extractMarks(template Mark, values map[string]string) (found []Mark) {
	for key, value := range values {
		if strings.HasPrefix(key, marks.Prefix) {
			template.Key, template.Value = key, value
			found = append(found, template)
		}
	}
	slices.SortFunc(found, func(a, b Mark) int { return strings.Compare(a.Key, b.Key) })
	return found
}

func listNodeMarks(node *v1.Node) []Mark {
	taints := map[string]string{}
	for _, taint := range node.Spec.Taints {
		taints[taint.Key] = taint.Value
	}
	template := Mark{Kind: kinds.Node, Name: node.Name}
	return append(extractMarks(template, node.Annotations), extractMarks(template, taints)...)
}

func listPodMarks(pod *v1.Pod) []Mark {
	return extractMarks(Mark{Kind: kinds.Pod, Namespace: pod.Namespace, Name: pod.Name}, pod.Annotations)
}

// cordonNode cordons node and marks it with value, unless it is cordoned already.
func cordonNode(node *v1.Node, value marks.Value) {
	if !node.Spec.Unschedulable {
		node.Spec.Unschedulable = true
		metav1.SetMetaDataAnnotation(&node.ObjectMeta, marks.CordonKey, value.String())
	}
}

// uncordonNode uncordons node if its cordon is marked with value.
func uncordonNode(node *v1.Node, value marks.Value) {
	if node.Annotations[marks.CordonKey] == value.String() {
		delete(node.Annotations, marks.CordonKey)
		node.Spec.Unschedulable = false
	}
}

// findTaintValue returns the value of node's taint with the given key, or "".
func findTaintValue(node *v1.Node, key string) string {
	if i := slices.IndexFunc(node.Spec.Taints, func(t v1.Taint) bool { return t.Key == key }); i >= 0 {
		return node.Spec.Taints[i].Value
	}
	return ""
}

// setTaint gives node a PreferNoSchedule taint, which replaces any other with that key.
func setTaint(node *v1.Node, key string, value marks.Value) {
	if findTaintValue(node, key) != value.String() {
		others := slices.DeleteFunc(node.Spec.Taints, func(t v1.Taint) bool { return t.Key == key })
		node.Spec.Taints = append(others, v1.Taint{Key: key, Value: value.String(), Effect: v1.TaintEffectPreferNoSchedule})
	}
}

func removeTaint(node *v1.Node, key string, value marks.Value) {
	node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(t v1.Taint) bool { return t.Key == key && t.Value == value.String() })
}

// avoidNode steers new pods away from node, unless it is freed and so tainted already. The
// scheduler normalizes the count of such taints, so a second would halve the penalty of all other nodes.
func avoidNode(node *v1.Node, value marks.Value) {
	if findTaintValue(node, marks.FreeKey) == "" {
		setTaint(node, marks.AvoidKey, value)
	}
}

// softCordonNode marks node as one to free, unless an earlier run has freed it.
func softCordonNode(node *v1.Node, value marks.Value) {
	if !marks.IsFreed(node) {
		setTaint(node, marks.FreeKey, value)
	}
}

// markNodeFreed replaces the temporary marks of run runID on node with a persistent one.
// The node ends up cordoned if leaveCordoned is set, or if someone else has cordoned it.
func markNodeFreed(node *v1.Node, runID string, leaveCordoned bool) {
	temporary := marks.NewValue(runID, "")
	uncordonNode(node, temporary)
	removeTaint(node, marks.AvoidKey, temporary)
	if leaveCordoned && !node.Spec.Unschedulable {
		node.Spec.Unschedulable = true
		setTaint(node, marks.FreeKey, marks.NewValue(runID, marks.FreedAndCordoned))
	} else {
		softCordonNode(node, marks.NewValue(runID, marks.Freed))
	}
}

// removeFreeTaint removes the persistent mark from node, and leaves any cordon.
func removeFreeTaint(node *v1.Node) {
	node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(t v1.Taint) bool { return marks.IsPersistent(t.Key, t.Value) })
}

// releaseNode removes the persistent mark from node, and the cordon if the mark records one.
func releaseNode(node *v1.Node) {
	if marks.IsFreedAndCordoned(node) {
		node.Spec.Unschedulable = false
	}
	removeFreeTaint(node)
}

// addSurgeReplica adds a replica to d, and returns the value of the mark that records it.
func addSurgeReplica(d *appsv1.Deployment, runID string) marks.Value {
	value := marks.NewValue(runID, strconv.Itoa(int(*d.Spec.Replicas)))
	metav1.SetMetaDataLabel(&d.ObjectMeta, marks.HandoverKey, value.String())
	*d.Spec.Replicas++
	return value
}

// removeSurgeReplica restores the replica count in value, unless someone else has scaled d since.
func removeSurgeReplica(d *appsv1.Deployment, value marks.Value) {
	if d.Labels[marks.HandoverKey] == value.String() && strconv.Itoa(int(*d.Spec.Replicas)-1) == value.Detail {
		*d.Spec.Replicas--
	}
}

// revertHandover removes the surge replica and the mark with the given value from d.
func revertHandover(d *appsv1.Deployment, value marks.Value) {
	removeSurgeReplica(d, value)
	if d.Labels[marks.HandoverKey] == value.String() {
		delete(d.Labels, marks.HandoverKey)
	}
}

// lowerDeletionCost makes pod the first of the Ready pods that its ReplicaSet removes.
func lowerDeletionCost(pod *v1.Pod, runID string) {
	if _, isMarked := pod.Annotations[marks.DeletionCostKey]; !isMarked {
		metav1.SetMetaDataAnnotation(&pod.ObjectMeta, marks.DeletionCostKey, marks.NewValue(runID, pod.Annotations[v1.PodDeletionCost]).String())
		pod.Annotations[v1.PodDeletionCost] = strconv.Itoa(math.MinInt32)
	}
}

// restoreDeletionCost reverts lowerDeletionCost, if the mark of pod has the given value.
func restoreDeletionCost(pod *v1.Pod, value marks.Value) {
	if pod.Annotations[marks.DeletionCostKey] != value.String() {
		return
	}
	delete(pod.Annotations, marks.DeletionCostKey)
	delete(pod.Annotations, v1.PodDeletionCost)
	if value.Detail != "" {
		pod.Annotations[v1.PodDeletionCost] = value.Detail
	}
}
