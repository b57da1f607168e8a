package drive

import (
	"maps"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/snug/snug/kube/internal/kinds"
	"github.com/snug/snug/kube/internal/marks"
)

// loadMarkFixture returns a cluster with the objects of testdata/marks-VERSION.yaml, after
// replacing each old string in oldNew by the one that follows it.
func loadMarkFixture(t *testing.T, version string, oldNew ...string) *fake.Clientset {
	text, err := os.ReadFile("testdata/marks-" + version + ".yaml")
	require.NoError(t, err)
	var objects []runtime.Object
	for document := range strings.SplitSeq(strings.NewReplacer(oldNew...).Replace(string(text)), "\n---") {
		obj, _, err := scheme.Codecs.UniversalDeserializer().Decode([]byte(document), nil, nil)
		require.NoError(t, err)
		objects = append(objects, obj)
	}
	return fake.NewSimpleClientset(objects...)
}

func matchAllMarks(Mark) bool { return true }

func getObject[T kinds.Object](t *testing.T, client patchClient[T], name string) T {
	obj, err := client.Get(t.Context(), name, metav1.GetOptions{})
	require.NoError(t, err)
	return obj
}

func TestMarksOfBothVersionsAreReverted(t *testing.T) {
	for _, version := range []string{"v1", "v2"} {
		client := loadMarkFixture(t, "v1", "v1.k7x2m9qp", version+".k7x2m9qp")
		reverted, err := revertMarks(t.Context(), client, Mark.isTemporary)
		require.NoError(t, err)
		assert.Len(t, reverted, 6)

		nodes, deployments, pods := client.CoreV1().Nodes(), client.AppsV1().Deployments("shop"), client.CoreV1().Pods("shop")
		assert.False(t, getObject(t, nodes, "draining").Spec.Unschedulable)
		assert.Equal(t, map[string]string{"team": "web"}, getObject(t, nodes, "draining").Annotations)
		assert.Equal(t, []v1.Taint{{Key: "dedicated", Value: "db", Effect: v1.TaintEffectNoSchedule}}, getObject(t, nodes, "avoided").Spec.Taints)
		assert.True(t, getObject(t, nodes, "repairs").Spec.Unschedulable, "someone else's cordon")
		assert.EqualValues(t, 2, *getObject(t, deployments, "web").Spec.Replicas)
		assert.EqualValues(t, 7, *getObject(t, deployments, "rescaled").Spec.Replicas, "someone else's count")
		assert.Equal(t, map[string]string{v1.PodDeletionCost: "-5"}, getObject(t, pods, "web-1").Annotations)
		assert.Empty(t, getObject(t, pods, "rescaled-1").Annotations)
		assert.Empty(t, must(listMarks(t.Context(), client, matchAllMarks)))
	}
}

func TestMarksAreWrittenInVersion2(t *testing.T) {
	client, value := loadMarkFixture(t, "v1", "v1.k7x2m9qp", "v2.k7x2m9qp"), marks.NewValue("k7x2m9qp", "")
	node := &v1.Node{}
	avoidNode(node, value)
	assert.Equal(t, getObject(t, client.CoreV1().Nodes(), "avoided").Spec.Taints[1:], node.Spec.Taints)

	d := &appsv1.Deployment{Spec: appsv1.DeploymentSpec{Replicas: new(int32(2))}}
	addSurgeReplica(d, value.RunID)
	assert.Equal(t, getObject(t, client.AppsV1().Deployments("shop"), "web").Labels, d.Labels)

	pod := &v1.Pod{Annotations: map[string]string{v1.PodDeletionCost: "-5"}}
	lowerDeletionCost(pod, value.RunID)
	assert.Equal(t, getObject(t, client.CoreV1().Pods("shop"), "web-1").Annotations, pod.Annotations)

	nodes := loadMarkFixture(t, "v2").CoreV1().Nodes()
	for name, finish := range map[string]func(*v1.Node){
		"draining": func(*v1.Node) {},
		"freed":    func(n *v1.Node) { markNodeFreed(n, value.RunID, false) },
		"cordoned": func(n *v1.Node) { markNodeFreed(n, value.RunID, true) },
	} {
		node, expected := &v1.Node{}, getObject(t, nodes, name)
		softCordonNode(node, value)
		cordonNode(node, value)
		finish(node)
		assert.Equal(t, expected.Spec, node.Spec, name)
		assert.True(t, maps.Equal(expected.Annotations, node.Annotations), name)
	}
}

func TestRecoveryFromAKillKeepsFreedNodes(t *testing.T) {
	client := loadMarkFixture(t, "v2")
	for _, m := range must(revertMarks(t.Context(), client, Mark.isTemporary)) {
		assert.Equal(t, "draining", m.Name)
	}
	assert.False(t, getObject(t, client.CoreV1().Nodes(), "draining").Spec.Unschedulable)
	assert.Empty(t, getObject(t, client.CoreV1().Nodes(), "draining").Spec.Taints)
	assert.Len(t, must(listMarks(t.Context(), client, matchAllMarks)), 2)
}

func TestExistingCordonIsNotMarked(t *testing.T) {
	node := &v1.Node{Spec: v1.NodeSpec{Unschedulable: true}}
	cordonNode(node, marks.NewValue("a", ""))
	uncordonNode(node, marks.NewValue("a", ""))
	assert.True(t, node.Spec.Unschedulable)
}

func TestUnknownMarksAreLeftUnchanged(t *testing.T) {
	for replacement, expected := range map[string]string{
		"v3.k7x2m9qp":     `the cordon mark of Node draining: got "v3.k7x2m9qp", expected version v1 or v2; undo it with the release that made it`,
		"v1.k7x2m9qp.x.y": `the handover mark of Deployment shop/web: got "v1.k7x2m9qp.x.y.2"`,
	} {
		client := loadMarkFixture(t, "v1", "v1.k7x2m9qp", replacement)
		reverted, err := revertMarks(t.Context(), client, Mark.isTemporary)
		require.ErrorIs(t, err, ErrUnknownMark)
		assert.ErrorContains(t, err, expected)
		assert.Empty(t, reverted)
		for _, action := range client.Actions() {
			assert.Equal(t, "list", action.GetVerb())
		}
	}
}

func TestRunRevertsOnlyItsOwnMarks(t *testing.T) {
	client := loadMarkFixture(t, "v1")
	require.NoError(t, finalizeRun(t.Context(), client, "another", nil, false))
	assert.Len(t, must(listMarks(t.Context(), client, matchAllMarks)), 6)
}
