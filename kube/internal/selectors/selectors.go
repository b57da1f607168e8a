// Package selectors converts label selectors, node selectors, affinity terms and
// topology spread constraints to the types of package fit.
package selectors

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/utils/lru"

	"github.com/snug/snug/fit"
)

// matchNothing returns requirements that no set of labels meets.
func matchNothing() []fit.Requirement {
	return []fit.Requirement{{Key: "none", Operator: fit.Exists}, {Key: "none", Operator: fit.DoesNotExist}}
}

// ConvertMatchLabels returns a requirement for each of labels, in order of key.
func ConvertMatchLabels(labels map[string]string) (converted []fit.Requirement) {
	converted = slices.Grow(converted, len(labels))
	for key, value := range labels {
		converted = append(converted, fit.Requirement{Key: key, Operator: fit.In, Values: []string{value}})
	}
	slices.SortFunc(converted, func(a, b fit.Requirement) int { return strings.Compare(a.Key, b.Key) })
	return converted
}

// validLabels holds recent keys and values that are valid. Validating one takes regular
// expressions, and the pods of a workload repeat its selectors.
var validLabels = lru.New(1024)

func validateLabelSelector(s *metav1.LabelSelector) error {
	isKnown := len(s.MatchExpressions) == 0
	for key, value := range s.MatchLabels {
		_, found := validLabels.Get([2]string{key, value})
		isKnown = isKnown && found
	}
	if isKnown {
		return nil
	}
	if _, err := metav1.LabelSelectorAsSelector(s); err != nil {
		return err
	}
	for key, value := range s.MatchLabels {
		validLabels.Add([2]string{key, value}, nil)
	}
	return nil
}

// ConvertLabelSelector validates and converts s. A nil selector matches nothing.
func ConvertLabelSelector(s *metav1.LabelSelector) ([]fit.Requirement, error) {
	if s == nil {
		return matchNothing(), nil
	}
	if err := validateLabelSelector(s); err != nil {
		return nil, err
	}
	converted := ConvertMatchLabels(s.MatchLabels)
	for _, e := range s.MatchExpressions {
		converted = append(converted, fit.Requirement{Key: e.Key, Operator: fit.Operator(e.Operator), Values: slices.Clone(e.Values)})
	}
	return converted, nil
}

// ConvertNodeTerm converts a node selector term. A term that kube-scheduler cannot parse matches no
// node. conflict reports that the term requires two different node names.
func ConvertNodeTerm(original v1.NodeSelectorTerm) (t fit.NodeTerm, conflict bool) {
	_, err := nodeaffinity.NewNodeSelector(&v1.NodeSelector{NodeSelectorTerms: []v1.NodeSelectorTerm{original}})
	valid := err == nil
	for _, e := range original.MatchExpressions {
		t.Labels = append(t.Labels, fit.Requirement{Key: e.Key, Operator: fit.Operator(e.Operator), Values: slices.Clone(e.Values)})
	}
	for _, f := range original.MatchFields {
		switch {
		case f.Key != metav1.ObjectNameField || len(f.Values) != 1:
			valid = false
		case f.Operator != v1.NodeSelectorOpIn:
			t.NotNames = append(t.NotNames, f.Values[0])
		case t.Names == nil:
			t.Names = []string{f.Values[0]}
		case t.Names[0] != f.Values[0]:
			conflict = true
		}
	}
	if !valid || conflict {
		t.Labels = matchNothing()
	}
	return t, conflict
}

// ConvertNodeSelector converts a required node selector into at least one term. conflict reports
// that every term requires two different node names.
func ConvertNodeSelector(original *v1.NodeSelector) (terms []fit.NodeTerm, conflict bool) {
	var unmatchable fit.NodeTerm
	for _, term := range original.NodeSelectorTerms {
		if t, conflict := ConvertNodeTerm(term); conflict {
			unmatchable = t
		} else {
			terms = append(terms, t)
		}
	}
	if terms == nil {
		return []fit.NodeTerm{unmatchable}, unmatchable.Names != nil
	}
	return terms, false
}

// AddNodeAffinity adds a, which may be nil, to r. It reports whether every required term
// requires two different node names.
func AddNodeAffinity(r *fit.Request, a *v1.NodeAffinity) (conflict bool) {
	if a == nil {
		return false
	}
	if required := a.RequiredDuringSchedulingIgnoredDuringExecution; required != nil {
		r.NodeAffinity, conflict = ConvertNodeSelector(required)
	}
	r.PreferredNodes = append(r.PreferredNodes, ConvertNodePreferences(a)...)
	return conflict
}

// ConvertNodePreferences converts the preferred terms of a that have a weight.
func ConvertNodePreferences(a *v1.NodeAffinity) (converted []fit.NodePreference) {
	for _, p := range a.PreferredDuringSchedulingIgnoredDuringExecution {
		if p.Weight != 0 {
			t, _ := ConvertNodeTerm(p.Preference)
			converted = append(converted, fit.NodePreference{Weight: int(p.Weight), Term: t})
		}
	}
	return converted
}

// AddPodAffinity adds the pod affinity and anti-affinity of a to r.
func AddPodAffinity(r *fit.Request, a *v1.Affinity) error {
	addTerms := func(field string, dst *[]fit.Term, sign int, required []v1.PodAffinityTerm, preferred []v1.WeightedPodAffinityTerm) error {
		for i := range required {
			t, err := convertPodTerm(&required[i])
			if err != nil {
				return fmt.Errorf("%s.requiredDuringSchedulingIgnoredDuringExecution[%d].%w", field, i, err)
			}
			*dst = append(*dst, t)
		}
		for i, p := range preferred {
			t, err := convertPodTerm(&p.PodAffinityTerm)
			if p.Weight < 1 || p.Weight > 100 {
				err = fmt.Errorf("weight: %d is not from 1 to 100", p.Weight)
			}
			if err != nil {
				return fmt.Errorf("%s.preferredDuringSchedulingIgnoredDuringExecution[%d].%w", field, i, err)
			}
			r.Preferred = append(r.Preferred, fit.Preference{Weight: sign * int(p.Weight), Term: t})
		}
		return nil
	}
	if p := a.PodAffinity; p != nil {
		if err := addTerms("podAffinity", &r.Affinity, 1, p.RequiredDuringSchedulingIgnoredDuringExecution, p.PreferredDuringSchedulingIgnoredDuringExecution); err != nil {
			return err
		}
	}
	if p := a.PodAntiAffinity; p != nil {
		return addTerms("podAntiAffinity", &r.AntiAffinity, -1, p.RequiredDuringSchedulingIgnoredDuringExecution, p.PreferredDuringSchedulingIgnoredDuringExecution)
	}
	return nil
}

func convertPodTerm(original *v1.PodAffinityTerm) (t fit.Term, err error) {
	t = fit.Term{TopologyKey: original.TopologyKey, Namespaces: slices.Clone(original.Namespaces)}
	if t.Selector, err = ConvertLabelSelector(original.LabelSelector); err != nil {
		return t, fmt.Errorf("labelSelector: %w", err)
	}
	if original.NamespaceSelector != nil {
		if t.NamespaceSelector, err = ConvertLabelSelector(original.NamespaceSelector); err != nil {
			return t, fmt.Errorf("namespaceSelector: %w", err)
		}
		t.AllNamespaces = len(t.NamespaceSelector) == 0
	}
	return t, nil
}

// ConvertSpread validates and converts a topology spread constraint of a pod with podLabels.
func ConvertSpread(c v1.TopologySpreadConstraint, podLabels map[string]string) (s fit.Spread, err error) {
	s = fit.Spread{
		TopologyKey:        c.TopologyKey,
		MaxSkew:            int(c.MaxSkew),
		Soft:               c.WhenUnsatisfiable == v1.ScheduleAnyway,
		IgnoreNodeAffinity: c.NodeAffinityPolicy != nil && *c.NodeAffinityPolicy == v1.NodeInclusionPolicyIgnore,
		HonorTaints:        c.NodeTaintsPolicy != nil && *c.NodeTaintsPolicy == v1.NodeInclusionPolicyHonor,
	}
	if c.MinDomains != nil {
		s.MinDomains = int(*c.MinDomains)
	}
	switch {
	case !s.Soft && c.WhenUnsatisfiable != v1.DoNotSchedule:
		return s, fmt.Errorf("whenUnsatisfiable is %q, expected DoNotSchedule or ScheduleAnyway", c.WhenUnsatisfiable)
	case s.MaxSkew < 1:
		return s, fmt.Errorf("maxSkew is %d, expected at least 1", s.MaxSkew)
	case s.MinDomains < 0:
		return s, fmt.Errorf("minDomains is %d, expected at least 1", s.MinDomains)
	case s.TopologyKey == "":
		return s, errors.New("topologyKey is empty")
	}
	if s.Selector, err = ConvertLabelSelector(WithLabelKeys(c.LabelSelector, c.MatchLabelKeys, metav1.LabelSelectorOpIn, podLabels)); err != nil {
		return s, fmt.Errorf("labelSelector: %w", err)
	}
	return s, nil
}

// WithLabelKeys implements matchLabelKeys and mismatchLabelKeys. It returns s with a requirement of
// the operator op for each of keys that labels has. A nil selector matches nothing and stays nil.
func WithLabelKeys(s *metav1.LabelSelector, keys []string, op metav1.LabelSelectorOperator, labels map[string]string) *metav1.LabelSelector {
	if s == nil || len(keys) == 0 {
		return s
	}
	s = s.DeepCopy()
	for _, key := range keys {
		if value, ok := labels[key]; ok {
			s.MatchExpressions = append(s.MatchExpressions, metav1.LabelSelectorRequirement{Key: key, Operator: op, Values: []string{value}})
		}
	}
	return s
}

// NamedNodes returns the node names that terms list, or nil unless every term lists some.
func NamedNodes(terms []fit.NodeTerm) (names []string) {
	for _, t := range terms {
		if len(t.Names) == 0 {
			return nil
		}
		names = append(names, t.Names...)
	}
	return names
}

// Matches reports whether set meets selector, which is a pod selector and so has no Gt or Lt.
func Matches(selector []fit.Requirement, set labels.Set) bool {
	return !slices.ContainsFunc(selector, func(r fit.Requirement) bool {
		value, found := set[r.Key]
		if r.Operator == fit.In || r.Operator == fit.NotIn {
			found = found && slices.Contains(r.Values, value)
		}
		return found != (r.Operator == fit.In || r.Operator == fit.Exists)
	})
}
