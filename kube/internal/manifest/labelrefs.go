package manifest

import (
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/snug/snug/kube/internal/kinds"
)

// A labelRef is a pod label that a selector tests, for one value or for any value.
type labelRef struct {
	key, value string
	anyValue   bool
}

// Selects reports whether any pod selector in the dump can distinguish a pod with the label
// key=value from a pod without that key. For the operators In and NotIn, a value that is not listed
// is equivalent to a missing label.
func (d *Dump) Selects(key, value string) bool {
	return d.selectedLabels[labelRef{key: key, value: value}] || d.selectedLabels[labelRef{key: key, anyValue: true}]
}

type labelRefs []labelRef

func (m *labelRefs) addLabels(labels map[string]string) {
	for key, value := range labels {
		*m = append(*m, labelRef{key: key, value: value})
	}
}

func (m *labelRefs) addKeys(keys ...string) {
	for _, key := range keys {
		*m = append(*m, labelRef{key: key, anyValue: true})
	}
}

func (m *labelRefs) addSelector(s *metav1.LabelSelector) {
	if s == nil {
		return
	}
	m.addLabels(s.MatchLabels)
	for _, e := range s.MatchExpressions {
		if len(e.Values) == 0 {
			m.addKeys(e.Key)
		}
		for _, value := range e.Values {
			*m = append(*m, labelRef{key: e.Key, value: value})
		}
	}
}

func (m *labelRefs) addAffinityTerms(required []v1.PodAffinityTerm, preferred []v1.WeightedPodAffinityTerm) {
	add := func(t v1.PodAffinityTerm) {
		m.addSelector(t.LabelSelector)
		m.addKeys(t.MatchLabelKeys...)
		m.addKeys(t.MismatchLabelKeys...)
	}
	for _, t := range required {
		add(t)
	}
	for _, t := range preferred {
		add(t.PodAffinityTerm)
	}
}

func (m *labelRefs) addPodSpec(spec *v1.PodSpec) {
	for _, c := range spec.TopologySpreadConstraints {
		m.addSelector(c.LabelSelector)
		m.addKeys(c.MatchLabelKeys...)
	}
	if a := spec.Affinity; a != nil && a.PodAffinity != nil {
		m.addAffinityTerms(a.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution, a.PodAffinity.PreferredDuringSchedulingIgnoredDuringExecution)
	}
	if a := spec.Affinity; a != nil && a.PodAntiAffinity != nil {
		m.addAffinityTerms(a.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution, a.PodAntiAffinity.PreferredDuringSchedulingIgnoredDuringExecution)
	}
}

func collectLabelRefs(obj kinds.Object) (m labelRefs) {
	if t := Template(obj); t != nil {
		m.addPodSpec(&t.Spec)
	}
	switch obj := obj.(type) {
	case *v1.Pod:
		m.addPodSpec(&obj.Spec)
	case *v1.Service:
		m.addLabels(obj.Spec.Selector)
	case *v1.ReplicationController:
		m.addLabels(obj.Spec.Selector)
		if obj.Spec.Template != nil {
			m.addLabels(obj.Spec.Template.Labels)
		}
	case *appsv1.ReplicaSet:
		m.addSelector(obj.Spec.Selector)
	case *appsv1.StatefulSet:
		m.addSelector(obj.Spec.Selector)
	case *policyv1.PodDisruptionBudget:
		m.addSelector(obj.Spec.Selector)
	}
	return m
}
