package convert

import (
	"slices"
	"strconv"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"

	"github.com/snug/snug/kube/internal/kinds"
	"github.com/snug/snug/kube/internal/object"
)

const (
	doNotDisrupt     = "karpenter.sh/do-not-disrupt"
	disruptionCost   = "karpenter.sh/disruption-cost"
	vpaUpdates       = "vpaUpdates"
	safeToEvict      = "cluster-autoscaler.kubernetes.io/safe-to-evict"
	safeLocalVolumes = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes"
	daemonSetPod     = "cluster-autoscaler.kubernetes.io/daemonset-pod"
	preferNoEviction = "descheduler.alpha.kubernetes.io/prefer-no-eviction"
)

// EvictionAttributes are the properties of a pod that affect its eviction and replacement.
type EvictionAttributes struct {
	Owner          object.Ref
	CustomOwner    bool   // Owner is of a kind that is not known to re-create the pod
	DeploymentName string // derived from the name of its ReplicaSet
	Revision       string // of its StatefulSet's template

	SafeToEvict          bool          // it is annotated safe-to-evict
	OptOut               string        // the annotation, other than do-not-disrupt, that forbids its eviction
	DoNotDisrupt         bool          // it is annotated do-not-disrupt
	DoNotDisruptDuration time.Duration // how long after its start that applies; 0 means for ever
	DisruptionCost       int32         // Karpenter's annotation

	IndexFailureCount int  // how often its index of an indexed Job has failed
	VerticallyScaled  bool // a VerticalPodAutoscaler set its requests at admission

	Daemon, mirror bool
	LocalStorage   bool // it has a volume whose data an eviction deletes or leaves behind
	Ready          bool
	Starting       bool // its phase is Pending
}

func readEvictionAttributes(pod *v1.Pod) EvictionAttributes {
	t := EvictionAttributes{
		// As in Cluster Autoscaler, only "true" allows an eviction. Any spelling of "false" forbids it.
		SafeToEvict:  pod.Annotations[safeToEvict] == "true",
		DoNotDisrupt: strings.EqualFold(pod.Annotations[doNotDisrupt], "true"),
		LocalStorage: hasLocalStorage(pod),
		Starting:     pod.Status.Phase == v1.PodPending,
	}
	t.Owner, t.CustomOwner = object.OwnerOf(pod)
	if t.Owner.Kind == kinds.StatefulSet {
		t.Revision = pod.Labels[appsv1.ControllerRevisionHashLabelKey]
	}
	if value, ok := pod.Annotations[disruptionCost]; ok {
		if cost, err := strconv.ParseInt(value, 10, 32); err == nil {
			t.DisruptionCost = int32(cost)
		}
	}
	t.IndexFailureCount, _ = object.ParseCount(pod.Annotations[batchv1.JobIndexFailureCountAnnotation])
	_, t.VerticallyScaled = pod.Annotations[vpaUpdates]
	if _, ok := pod.Annotations[preferNoEviction]; ok {
		t.OptOut = object.ShortName(preferNoEviction)
	}
	if value := strings.ToLower(pod.Annotations[safeToEvict]); value == "false" || value == "on-completion" {
		t.OptOut = object.ShortName(safeToEvict) + "=" + value
	}
	if value := pod.Annotations[doNotDisrupt]; value != "" {
		if d, err := time.ParseDuration(value); err == nil && d > 0 {
			t.DoNotDisrupt, t.DoNotDisruptDuration = true, d
		}
	}
	t.Ready = pod.Spec.NodeName != "" && !t.Starting
	for _, c := range pod.Status.Conditions {
		if c.Type == v1.PodReady {
			t.Ready = c.Status == v1.ConditionTrue
		}
	}
	if hash := pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey]; hash != "" && t.Owner.Kind == kinds.ReplicaSet {
		t.DeploymentName = strings.TrimSuffix(t.Owner.Name, "-"+hash)
	}
	if _, mirror := pod.Annotations[v1.MirrorPodAnnotationKey]; mirror || t.Owner.Kind == kinds.Node {
		t.mirror, t.Owner = true, object.Ref{} // each mirror pod has a different owner, which would keep them out of one group
	}
	t.Daemon = t.mirror || t.Owner.Kind == kinds.DaemonSet || pod.Annotations[daemonSetPod] == "true"
	return t
}

func hasLocalStorage(pod *v1.Pod) bool {
	return slices.ContainsFunc(pod.Spec.Volumes, func(v v1.Volume) bool {
		if v.HostPath == nil && v.Ephemeral == nil && (v.EmptyDir == nil || v.EmptyDir.Medium != v1.StorageMediumDefault) {
			return false
		}
		disposable := strings.Split(strings.ReplaceAll(pod.Annotations[safeLocalVolumes], " ", ""), ",")
		return v.Name == "" || !slices.Contains(disposable, v.Name)
	})
}
