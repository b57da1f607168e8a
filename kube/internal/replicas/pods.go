package replicas

import (
	"cmp"
	"iter"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/snug/snug/kube/internal/kinds"
)

const rolloutKind = "Rollout"

// Objects yields what the workload's controller would create: the ReplicaSet of a Deployment or
// Rollout, which default topology spread selects by, and then the missing pods. They are named
// "name-0", "name-1" and so on, skipping the keys for which exists returns true.
func (w *Workload) Objects(exists func(key string) bool) iter.Seq[runtime.Object] {
	return func(yield func(runtime.Object) bool) {
		owner := w.newOwnerReference()
		if w.Kind == kinds.Deployment || w.Kind == rolloutKind {
			set := &appsv1.ReplicaSet{
				Namespace: w.Namespace, Name: w.Name + "-new", OwnerReferences: []metav1.OwnerReference{owner},
				Spec: appsv1.ReplicaSetSpec{Replicas: new(int32(w.Missing)), Selector: w.selector, Template: *w.template},
			}
			if !yield(set) {
				return
			}
			owner.APIVersion, owner.Kind, owner.Name, owner.UID = "apps/v1", kinds.ReplicaSet, set.Name, ""
		}
		for i, created := 0, 0; created < w.Missing; i++ {
			name := w.Name + "-" + strconv.Itoa(i)
			if exists(w.Namespace + "/" + name) {
				continue
			}
			created++
			if !yield(w.newPod(name, owner)) {
				return
			}
		}
	}
}

func (w *Workload) newOwnerReference() metav1.OwnerReference {
	return metav1.OwnerReference{APIVersion: w.apiVersion, Kind: w.Kind, Name: w.Name, UID: w.object.GetUID(), Controller: new(true)}
}

func (w *Workload) newPod(name string, owner metav1.OwnerReference) *v1.Pod {
	t := w.template.DeepCopy()
	pod := &v1.Pod{Spec: t.Spec,
		Namespace: w.Namespace, Name: name, Labels: t.Labels, Annotations: t.Annotations, OwnerReferences: []metav1.OwnerReference{owner}}
	if pod.Spec.NodeName != "" {
		RequireNode(pod, pod.Spec.NodeName)
	}
	for _, claim := range w.claims {
		pod.Spec.Volumes = append(pod.Spec.Volumes, v1.Volume{Name: claim.Name,
			PersistentVolumeClaim: &v1.PersistentVolumeClaimVolumeSource{ClaimName: claim.Name + "-" + name}})
	}
	return pod
}

// RequireNode makes pod pending, and replaces its node affinity with one for the named node.
func RequireNode(pod *v1.Pod, node string) {
	pod.Spec.NodeName = ""
	pod.Spec.Affinity = cmp.Or(pod.Spec.Affinity, &v1.Affinity{})
	pod.Spec.Affinity.NodeAffinity = &v1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &v1.NodeSelector{
		NodeSelectorTerms: []v1.NodeSelectorTerm{{MatchFields: []v1.NodeSelectorRequirement{
			{Key: metav1.ObjectNameField, Operator: v1.NodeSelectorOpIn, Values: []string{node}},
		}}},
	}}
}

// NewDaemonPod returns a pending pod of the DaemonSet w, named "name-suffix", with the
// tolerations that the DaemonSet controller adds.
func (w *Workload) NewDaemonPod(suffix string) *v1.Pod {
	pod := w.newPod(w.Name+"-"+suffix, w.newOwnerReference())
	tolerate := func(effect v1.TaintEffect, keys ...string) {
		for _, key := range keys {
			pod.Spec.Tolerations = append(pod.Spec.Tolerations, v1.Toleration{Key: key, Operator: v1.TolerationOpExists, Effect: effect})
		}
	}
	tolerate(v1.TaintEffectNoExecute, v1.TaintNodeNotReady, v1.TaintNodeUnreachable)
	tolerate(v1.TaintEffectNoSchedule, v1.TaintNodeDiskPressure, v1.TaintNodeMemoryPressure, v1.TaintNodePIDPressure, v1.TaintNodeUnschedulable)
	if pod.Spec.HostNetwork {
		tolerate(v1.TaintEffectNoSchedule, v1.TaintNodeNetworkUnavailable)
	}
	return pod
}
