package peers

import (
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/snug/snug/fit"
)

// This file writes the features that a workload uses as Kubernetes objects.

func resourceList(amounts fit.Resources, gpus int) v1.ResourceList {
	list := v1.ResourceList{}
	for name, amount := range amounts {
		list[v1.ResourceName(name)] = *resource.NewQuantity(amount, resource.BinarySI)
	}
	list[v1.ResourceCPU] = *resource.NewMilliQuantity(amounts["cpu"], resource.DecimalSI)
	if gpus > 0 {
		list[fit.GPU] = *resource.NewQuantity(int64(gpus), resource.DecimalSI)
	}
	return list
}

func kubeNode(n fit.Node) *v1.Node {
	node := &v1.Node{Name: n.Name, Labels: n.Labels}
	node.Status.Allocatable = resourceList(n.Capacity, n.GPUs.Count)
	for _, t := range n.Taints {
		node.Spec.Taints = append(node.Spec.Taints, v1.Taint{Key: t.Key, Value: t.Value, Effect: v1.TaintEffect(t.Effect)})
	}
	return node
}

func kubePod(name, node string, r fit.Request) *v1.Pod {
	pod := &v1.Pod{Name: name, UID: types.UID(name), Namespace: r.Namespace, Labels: r.Labels}
	pod.Spec.NodeName, pod.Spec.NodeSelector = node, r.NodeSelector
	pod.Spec.Containers = []v1.Container{{Resources: v1.ResourceRequirements{Requests: resourceList(r.Resources, r.GPU.Count)}}}
	for _, t := range r.Tolerations {
		pod.Spec.Tolerations = append(pod.Spec.Tolerations, v1.Toleration{Key: t.Key, Operator: v1.TolerationOpExists})
	}
	for _, t := range r.NodeAffinity {
		var term v1.NodeSelectorTerm
		for _, l := range t.Labels {
			term.MatchExpressions = append(term.MatchExpressions,
				v1.NodeSelectorRequirement{Key: l.Key, Operator: v1.NodeSelectorOperator(l.Operator), Values: l.Values})
		}
		pod.Spec.Affinity = &v1.Affinity{NodeAffinity: &v1.NodeAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: &v1.NodeSelector{NodeSelectorTerms: []v1.NodeSelectorTerm{term}}}}
	}
	own := &metav1.LabelSelector{MatchLabels: r.Labels}
	for _, t := range r.AntiAffinity {
		pod.Spec.Affinity = &v1.Affinity{PodAntiAffinity: &v1.PodAntiAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: []v1.PodAffinityTerm{{LabelSelector: own, TopologyKey: t.TopologyKey}}}}
	}
	for _, s := range r.Spread {
		pod.Spec.TopologySpreadConstraints = append(pod.Spec.TopologySpreadConstraints, v1.TopologySpreadConstraint{
			MaxSkew: int32(s.MaxSkew), TopologyKey: s.TopologyKey, WhenUnsatisfiable: v1.DoNotSchedule, LabelSelector: own})
	}
	return pod
}
