package differential

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/util/feature"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/defaultpreemption"
	gates "k8s.io/kubernetes/pkg/scheduler/framework/plugins/feature"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/kube"
	"github.com/snug/snug/repack"
)

// rankedPod returns a random pod of one of four apps. One in five has anti-affinity to an app, or a
// host port.
func rankedPod(r *rand.Rand, name, node string, largest int64) *v1.Pod {
	app := func() map[string]string { return map[string]string{"app": fmt.Sprint("a", r.IntN(4))} }
	requests := v1.ResourceList{
		v1.ResourceCPU:    *resource.NewQuantity(1+r.Int64N(largest), resource.DecimalSI),
		v1.ResourceMemory: *resource.NewQuantity((1+r.Int64N(largest))<<30, resource.BinarySI),
	}
	pod := &v1.Pod{
		Namespace: metav1.NamespaceDefault, Name: name, Labels: app(),
		Spec: v1.PodSpec{NodeName: node, Priority: new(int32(r.IntN(4)*10 - 10)),
			Affinity:   &v1.Affinity{PodAffinity: &v1.PodAffinity{}, PodAntiAffinity: &v1.PodAntiAffinity{}},
			Containers: []v1.Container{{Name: "c", Image: "c", Resources: v1.ResourceRequirements{Requests: requests}}}},
		Status: v1.PodStatus{StartTime: new(metav1.NewTime(time.UnixMicro(1 + r.Int64N(1e15))))},
	}
	switch r.IntN(10) {
	case 0:
		pod.Spec.Affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution = []v1.PodAffinityTerm{
			{TopologyKey: v1.LabelHostname, LabelSelector: &metav1.LabelSelector{MatchLabels: app()}}}
	case 1:
		pod.Spec.Containers[0].Ports = []v1.ContainerPort{{ContainerPort: 80, HostPort: 80}}
	}
	return pod
}

// selectVictims runs DefaultPreemption's dry run on every node. It returns false if the pod needs no victim.
func (u *upstream) selectVictims(t *testing.T, pod *v1.Pod, budgets []*policyv1.PodDisruptionBudget) (node string, names []string, blocked bool) {
	if len(u.evaluatePod(t, pod).Totals) > 0 {
		return "", nil, false
	}
	profile, state := u.sched.Profiles[pod.Spec.SchedulerName], framework.NewCycleState()
	_, status, _ := profile.RunPreFilterPlugins(u.ctx, state, pod)
	require.NoError(t, status.AsError())
	plugin, err := defaultpreemption.New(u.ctx, &config.DefaultPreemptionArgs{MinCandidateNodesPercentage: 100, MinCandidateNodesAbsolute: 100},
		profile, gates.NewSchedulerFeaturesFromGates(feature.DefaultFeatureGate))
	require.NoError(t, err)
	nodes, err := u.snapshot.NodeInfos().List()
	require.NoError(t, err)
	candidates, _, err := plugin.Evaluator.DryRunPreemption(u.ctx, state, pod, nodes, budgets, 0, int32(len(nodes)))
	require.NoError(t, err)
	if best := plugin.Evaluator.SelectCandidate(u.ctx, candidates); best != nil {
		node = best.Name()
		for _, victim := range best.Victims().Pods {
			names = append(names, victim.Namespace+"/"+victim.Name)
		}
	}
	return node, slices.Sorted(slices.Values(names)), true
}

func TestVictimsAreKubeSchedulers(t *testing.T) {
	ctx, compared, overBudget := klog.NewContext(t.Context(), logr.Discard()), 0, 0
	for seed := range uint64(60) {
		r := rand.New(rand.NewPCG(seed, 0))
		adapter, err := kube.NewAdapter(kube.Options{})
		require.NoError(t, err)
		var objects []runtime.Object
		for i := range 3 + r.IntN(8) {
			name := fmt.Sprint("n", i)
			objects = append(objects, &v1.Node{Name: name, Labels: map[string]string{v1.LabelHostname: name},
				Status: v1.NodeStatus{Allocatable: v1.ResourceList{"cpu": resource.MustParse("16"), "memory": resource.MustParse("16Gi"), "pods": resource.MustParse("7")}}})
			portTaken := false
			for j := range 5 + r.IntN(3) {
				pod := rankedPod(r, fmt.Sprint(name, "-", j), name, 4)
				if portTaken { // no kubelet would run a second, and the scheduler cannot count them
					pod.Spec.Containers[0].Ports = nil
				}
				objects, portTaken = append(objects, pod), portTaken || pod.Spec.Containers[0].Ports != nil
			}
		}
		var budgets []*policyv1.PodDisruptionBudget
		options := repack.PreemptOptions{Budgets: map[string]int{}}
		for i := range r.IntN(4) {
			app := fmt.Sprint("a", i)
			options.Budgets[app] = r.IntN(3)
			budgets = append(budgets, &policyv1.PodDisruptionBudget{
				Namespace: metav1.NamespaceDefault, Name: app,
				Spec:   policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": app}}},
				Status: policyv1.PodDisruptionBudgetStatus{DisruptionsAllowed: int32(options.Budgets[app])},
			})
		}

		c, items := adapter.Cluster(), map[fit.Placement]repack.Item{}
		for _, obj := range objects {
			require.NoError(t, adapter.Set(obj))
			if pod, ok := obj.(*v1.Pod); ok {
				placement, _ := c.LookupPlacement(pod.Namespace + "/" + pod.Name)
				require.NoError(t, c.SetLifetime(placement, fit.Lifetime{Start: pod.Status.StartTime.Time}))
				item := repack.Item{Priority: int(*pod.Spec.Priority)}
				if _, covered := options.Budgets[pod.Labels["app"]]; covered {
					item.Budgets = []string{pod.Labels["app"]}
				}
				items[placement] = item
			}
		}
		options.Item = func(p fit.Placement) repack.Item { return items[p] }
		preemptor, err := repack.NewPreemptor(c, options)
		require.NoError(t, err)

		u := newUpstream(ctx, t, []byte("apiVersion: kubescheduler.config.k8s.io/v1\nkind: KubeSchedulerConfiguration"), objects)
		for i := range 40 {
			pod := withServerDefaults(t, rankedPod(r, fmt.Sprint("pending-", i), "", 12))
			*pod.Spec.Priority += 5 * int32(r.IntN(3))
			expectedNode, expected, blocked := u.selectVictims(t, pod, budgets)
			if !blocked {
				continue
			}
			request, err := adapter.ConvertPod(pod)
			require.NoError(t, err)
			shape, err := c.Compile(request)
			require.NoError(t, err)
			var found repack.Preemption
			if err := preemptor.Best(&found, shape, int(*pod.Spec.Priority)); expectedNode == "" {
				require.ErrorIs(t, err, fit.ErrNoFit, "seed %d, %s", seed, pod.Name)
				continue
			}
			var got []string
			for _, victim := range found.Victims {
				info, _ := c.Placement(victim)
				got = append(got, info.ID)
			}
			require.Equal(t, expected, slices.Sorted(slices.Values(got)), "seed %d, %s", seed, pod.Name)
			require.Equal(t, expectedNode, c.NodeName(found.Members[0].Pick.Node))
			compared, overBudget = compared+1, overBudget+min(1, found.Violations)
		}
	}
	t.Logf("the same victims for %d pods, %d of them beyond a budget", compared, overBudget)
	require.Greater(t, compared, 500)
	require.Greater(t, overBudget, 20)
}
