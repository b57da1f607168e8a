package disruption

import (
	"cmp"
	"fmt"
	"slices"

	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"github.com/snug/snug/kube/internal/object"
)

// A disruptionBudget is what planning needs of a PodDisruptionBudget.
type disruptionBudget struct {
	selector   labels.Selector
	indexLabel object.Label // a label that all its pods have; its key is empty if there is none

	// disruptionsAllowed comes from the status. A budget that no API server has stored has
	// no status, and is evaluated from minAvailable or maxUnavailable instead.
	disruptionsAllowed           int
	minAvailable, maxUnavailable *intstr.IntOrString

	alwaysAllow bool // unready pods may be evicted whatever the state of the others
	healthy     bool // its status reports at least the desired number of healthy pods
}

// ApplyBudget stores or deletes a PodDisruptionBudget.
func (s *Store) ApplyBudget(r object.Ref, obj *policyv1.PodDisruptionBudget, event object.EventType) (err error) {
	if event == object.Delete {
		delete(s.budgets, r)
		return nil
	}
	b := disruptionBudget{indexLabel: object.Label{Namespace: r.Namespace}}
	if b.selector, err = metav1.LabelSelectorAsSelector(obj.Spec.Selector); err != nil {
		return fmt.Errorf("spec.selector: %w", err)
	}
	if obj.Spec.Selector != nil {
		for key, value := range obj.Spec.Selector.MatchLabels {
			if key > b.indexLabel.Key {
				b.indexLabel.Key, b.indexLabel.Value = key, value
			}
		}
	}
	b.alwaysAllow = ptr.Deref(obj.Spec.UnhealthyPodEvictionPolicy, "") == policyv1.AlwaysAllow
	b.healthy = obj.Status.CurrentHealthy >= obj.Status.DesiredHealthy && obj.Status.DesiredHealthy > 0
	switch status := obj.Status; {
	case status.ObservedGeneration > 0 && status.ObservedGeneration < obj.Generation:
		// The Eviction API rejects every eviction until the status catches up.
	case obj.Generation > 0 || status.ExpectedPods > 0 || status.DisruptionsAllowed > 0:
		b.disruptionsAllowed = max(0, int(status.DisruptionsAllowed))
	default:
		spec := obj.Spec.DeepCopy()
		b.minAvailable, b.maxUnavailable = spec.MinAvailable, spec.MaxUnavailable
		if err := cmp.Or(validateIntOrPercent(b.minAvailable), validateIntOrPercent(b.maxUnavailable)); err != nil {
			return fmt.Errorf("spec: %w", err)
		}
	}
	s.budgets[r] = b
	return nil
}

// validateIntOrPercent accepts nil, a count or a percentage.
func validateIntOrPercent(value *intstr.IntOrString) error {
	if n, err := intstr.GetScaledValueFromIntOrPercent(value, 100, true); value != nil && (err != nil || n < 0) {
		return fmt.Errorf("%q is neither a count nor a percentage", value)
	}
	return nil
}

// countAllowed returns how many of the budget's pods may be disrupted at once, and whether
// unready pods may be evicted without counting against it.
func (b disruptionBudget) countAllowed(podCount, readyCount int) (allowed int, unreadyExempt bool) {
	var desired int // ApplyBudget has validated the values
	switch {
	case b.maxUnavailable != nil:
		n, _ := intstr.GetScaledValueFromIntOrPercent(b.maxUnavailable, podCount, true)
		desired = max(0, podCount-n)
	case b.minAvailable != nil:
		desired, _ = intstr.GetScaledValueFromIntOrPercent(b.minAvailable, podCount, true)
	default:
		return b.disruptionsAllowed, b.alwaysAllow || b.healthy
	}
	return max(0, readyCount-desired), b.alwaysAllow || readyCount >= desired && desired > 0
}

// coverage describes the PodDisruptionBudgets that apply to the eviction of a pod.
type coverage struct {
	count   int      // how many the Eviction API would consult
	charged []string // the sorted keys of those that the eviction counts against
}

// applyDisruptionBudgets sets the coverage of each group, and adds to p.budgets how many
// disruptions each PodDisruptionBudget allows.
func (p *Policy) applyDisruptionBudgets() {
	selected := p.selectGroupsByBudget()
	for ref, budget := range p.store.budgets {
		var podCount, readyCount int
		for _, g := range selected[ref] {
			podCount += len(g.Pods)
			if g.eviction.Ready {
				readyCount += len(g.Pods)
			}
		}
		var unreadyExempt bool
		p.budgets[ref.Key()], unreadyExempt = budget.countAllowed(podCount, readyCount)
		for _, g := range selected[ref] {
			if g.eviction.Starting {
				continue // the Eviction API consults no budget for a pod that has not started
			}
			g.coverage.count++
			if g.eviction.Ready || !unreadyExempt {
				g.coverage.charged = append(g.coverage.charged, ref.Key())
				slices.Sort(g.coverage.charged)
			}
		}
	}
}

// selectGroupsByBudget returns the groups that each budget selects, except terminating ones.
func (p *Policy) selectGroupsByBudget() map[object.Ref][]*groupPolicy {
	if len(p.store.budgets) == 0 {
		return nil
	}
	byLabel, selected := map[object.Label][]object.Ref{}, map[object.Ref][]*groupPolicy{}
	for ref, budget := range p.store.budgets {
		byLabel[budget.indexLabel] = append(byLabel[budget.indexLabel], ref)
	}
	for _, g := range p.groups {
		if g.IsTerminating() {
			continue
		}
		namespace, podLabels := g.Attributes().Namespace, g.Labels.ToMap()
		candidates := slices.Clone(byLabel[object.Label{Namespace: namespace}])
		for key, value := range podLabels {
			candidates = append(candidates, byLabel[object.Label{Namespace: namespace, Key: key, Value: value}]...)
		}
		for _, ref := range candidates {
			if p.store.budgets[ref].selector.Matches(podLabels) {
				selected[ref] = append(selected[ref], g)
			}
		}
	}
	return selected
}
