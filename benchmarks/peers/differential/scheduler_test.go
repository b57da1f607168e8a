package differential

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/events"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	podutil "k8s.io/kubernetes/pkg/api/pod"
	"k8s.io/kubernetes/pkg/apis/core"
	corev1 "k8s.io/kubernetes/pkg/apis/core/v1"
	"k8s.io/kubernetes/pkg/scheduler"
	"k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/apis/config/scheme"
	"k8s.io/kubernetes/pkg/scheduler/apis/config/validation"
	"k8s.io/kubernetes/pkg/scheduler/backend/cache"
	"k8s.io/kubernetes/pkg/scheduler/framework"
)

// A podResult holds the rejections and scores that one scheduler gives for one pending pod.
type podResult struct {
	Rejected map[string][]string         // by node, sorted
	Scores   map[string]map[string]int64 // by node and plugin, weighted, without zeros
	Totals   map[string]int64
	Message  string
}

func newPodResult() podResult {
	return podResult{Rejected: map[string][]string{}, Scores: map[string]map[string]int64{}, Totals: map[string]int64{}}
}

// An upstream is a kube-scheduler whose caches the test fills directly.
type upstream struct {
	ctx      context.Context
	sched    *scheduler.Scheduler
	snapshot *cache.Snapshot
}

func newUpstream(ctx context.Context, t *testing.T, configuration []byte, objects []runtime.Object) *upstream {
	decoded, _, err := scheme.Codecs.UniversalDecoder().Decode(configuration, nil, nil)
	require.NoError(t, err)
	cfg := decoded.(*config.KubeSchedulerConfiguration)
	require.NoError(t, validation.ValidateKubeSchedulerConfiguration(cfg))

	client := fake.NewSimpleClientset()
	factory := informers.NewSharedInformerFactory(client, 0)
	u := &upstream{ctx: ctx}
	u.sched, err = scheduler.New(ctx, client, factory, nil,
		func(string) events.EventRecorderLogger { return &events.FakeRecorder{} },
		scheduler.WithProfiles(cfg.Profiles...), scheduler.WithParallelism(1))
	require.NoError(t, err)
	u.snapshot = u.sched.Profiles[cfg.Profiles[0].SchedulerName].SnapshotSharedLister().(*cache.Snapshot)

	logger := klog.FromContext(ctx)
	for _, obj := range objects {
		var informer toolscache.SharedIndexInformer
		switch obj := obj.(type) {
		case *v1.Node:
			node := obj.DeepCopy()
			corev1.SetObjectDefaults_Node(node)
			u.sched.Cache.AddNode(logger, node)
		case *v1.Pod:
			// The scheduler's pod informer leaves out finished pods.
			if phase := obj.Status.Phase; obj.Spec.NodeName != "" && phase != v1.PodSucceeded && phase != v1.PodFailed {
				require.NoError(t, u.sched.Cache.AddPod(logger, withServerDefaults(t, obj)))
			}
		case *v1.Namespace:
			informer = factory.Core().V1().Namespaces().Informer()
		case *v1.Service:
			informer = factory.Core().V1().Services().Informer()
		case *v1.ReplicationController:
			informer = factory.Core().V1().ReplicationControllers().Informer()
		case *v1.PersistentVolume:
			informer = factory.Core().V1().PersistentVolumes().Informer()
		case *v1.PersistentVolumeClaim:
			informer = factory.Core().V1().PersistentVolumeClaims().Informer()
		case *storagev1.CSINode:
			informer = factory.Storage().V1().CSINodes().Informer()
		case *appsv1.ReplicaSet:
			informer = factory.Apps().V1().ReplicaSets().Informer()
		case *appsv1.StatefulSet:
			informer = factory.Apps().V1().StatefulSets().Informer()
		default:
			t.Fatalf("no informer for %T", obj)
		}
		if informer != nil {
			require.NoError(t, informer.GetIndexer().Add(obj))
		}
	}
	require.NoError(t, u.sched.Cache.UpdateSnapshot(logger, u.snapshot))
	return u
}

// bindPod tells the scheduler that a stored pod now runs on a node.
func (u *upstream) bindPod(t *testing.T, pod *v1.Pod, node string) {
	pod = pod.DeepCopy()
	pod.Spec.NodeName = node
	logger := klog.FromContext(u.ctx)
	require.NoError(t, u.sched.Cache.AddPod(logger, pod))
	require.NoError(t, u.sched.Cache.UpdateSnapshot(logger, u.snapshot))
}

// withServerDefaults passes a pod through the API server's own defaulting. One with no UID
// is a manifest, and also gets the defaults that apply on creation.
func withServerDefaults(t *testing.T, pod *v1.Pod) *v1.Pod {
	pod = pod.DeepCopy()
	corev1.SetObjectDefaults_Pod(pod)
	if pod.UID == "" {
		mergeLabelKeys(pod)
		var internal core.Pod
		require.NoError(t, corev1.Convert_v1_Pod_To_core_Pod(pod, &internal, nil))
		podutil.DefaultPodLevelResources(&internal)
		pod = &v1.Pod{}
		require.NoError(t, corev1.Convert_core_Pod_To_v1_Pod(&internal, pod, nil))
		pod.UID = types.UID(pod.Namespace + "/" + pod.Name)
	}
	return pod
}

// mergeLabelKeys does to a new pod's affinity terms what the API server's pod strategy
// does, whose package would bring etcd and gRPC into this module.
func mergeLabelKeys(pod *v1.Pod) {
	for _, term := range podTerms(pod) {
		merge := func(op metav1.LabelSelectorOperator, keys []string) {
			for _, key := range keys {
				if value, ok := pod.Labels[key]; ok && term.LabelSelector != nil {
					term.LabelSelector.MatchExpressions = append(term.LabelSelector.MatchExpressions,
						metav1.LabelSelectorRequirement{Key: key, Operator: op, Values: []string{value}})
				}
			}
		}
		merge(metav1.LabelSelectorOpIn, term.MatchLabelKeys)
		merge(metav1.LabelSelectorOpNotIn, term.MismatchLabelKeys)
	}
}

// podTerms returns all the affinity and anti-affinity terms of a generated pod.
func podTerms(pod *v1.Pod) (terms []*v1.PodAffinityTerm) {
	add := func(required []v1.PodAffinityTerm, preferred []v1.WeightedPodAffinityTerm) {
		for i := range required {
			terms = append(terms, &required[i])
		}
		for i := range preferred {
			terms = append(terms, &preferred[i].PodAffinityTerm)
		}
	}
	near, apart := pod.Spec.Affinity.PodAffinity, pod.Spec.Affinity.PodAntiAffinity
	add(near.RequiredDuringSchedulingIgnoredDuringExecution, near.PreferredDuringSchedulingIgnoredDuringExecution)
	add(apart.RequiredDuringSchedulingIgnoredDuringExecution, apart.PreferredDuringSchedulingIgnoredDuringExecution)
	return terms
}

// evaluatePod runs the plugins of a stored pod's profile on every node.
func (u *upstream) evaluatePod(t *testing.T, pod *v1.Pod) podResult {
	a := newPodResult()
	profile := u.sched.Profiles[pod.Spec.SchedulerName]
	nodes, err := u.snapshot.NodeInfos().List()
	require.NoError(t, err)

	state := framework.NewCycleState()
	narrowed, early, restrictingPlugins := profile.RunPreFilterPlugins(u.ctx, state, pod)
	var feasible []fwk.NodeInfo
	for _, node := range nodes {
		name, status := node.Node().Name, early
		switch {
		case !early.IsSuccess():
		case !narrowed.AllNodes() && !narrowed.NodeNames.Has(name):
			status = fwk.NewStatus(fwk.Unschedulable, fmt.Sprintf("node(s) didn't satisfy plugin(s) %v", sets.List(restrictingPlugins)))
		default:
			status = profile.RunFilterPlugins(u.ctx, state, pod, node)
		}
		if status.IsSuccess() {
			feasible = append(feasible, node)
			continue
		}
		require.True(t, status.IsRejected(), "%v", status)
		a.Rejected[name] = slices.Sorted(slices.Values(status.Reasons()))
	}

	if len(feasible) == 0 {
		info, err := framework.NewPodInfo(pod)
		require.NoError(t, err)
		_, err = u.sched.SchedulePod(u.ctx, profile, framework.NewCycleState(), &framework.QueuedPodInfo{PodInfo: info})
		var unfit *framework.FitError
		require.True(t, errors.As(err, &unfit), "%v", err)
		a.Message = unfit.Error()
		return a
	}
	require.NoError(t, profile.RunPreScorePlugins(u.ctx, state, pod, feasible).AsError())
	scores, status := profile.RunScorePlugins(u.ctx, state, pod, feasible)
	require.NoError(t, status.AsError())
	for _, node := range scores {
		a.Totals[node.Name] = node.TotalScore
		a.Scores[node.Name] = map[string]int64{}
		for _, plugin := range node.Scores {
			if plugin.Score != 0 {
				a.Scores[node.Name][plugin.Name] = plugin.Score
			}
		}
	}
	return a
}
