package gang

import (
	"cmp"
	"fmt"

	schedulingv1beta1 "k8s.io/api/scheduling/v1beta1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/snug/snug/kube/internal/object"
)

// A podGroup holds the settings of a PodGroup of any scheduler.
type podGroup struct {
	min       int // 0 if not stated
	preferred string
	topology  string // the name of the KAI Topology that defines preferred
	subgroups []subgroup

	disruptAll          bool // its pods may be disrupted only all at once
	hasSubgroupMinimums bool // some of its parts have a minimum of their own
	kai                 kaiPolicy
	unmodelled          []string
}

// A subgroup is a PodGroup's constraint that some members share a domain of a level.
type subgroup struct {
	name     string          // empty for the whole group
	selector labels.Selector // of its members
	splitBy  []string        // labels whose values divide them into subgroups
	size     int             // of each, or 0
	level    string
	topology string // the name of the KAI Topology that defines level

	// tier is true if level names a tier of Volcano's HyperNodes, which is modelled only if it is
	// also a node label.
	tier bool
}

// ApplyPodGroup stores or deletes a PodGroup of Kubernetes' own API.
func (s *Store) ApplyPodGroup(r object.Ref, obj *schedulingv1beta1.PodGroup, event object.EventType) {
	object.Store(s.podGroups, r.Key(), nativePodGroup(&obj.Spec), event)
}

func nativePodGroup(spec *schedulingv1beta1.PodGroupSpec) (g podGroup) {
	if policy := spec.SchedulingPolicy; policy.Gang != nil {
		g.min = max(0, int(policy.Gang.MinCount))
	} else if policy.Basic != nil {
		g.min = 1
	}
	if c := spec.SchedulingConstraints; c != nil {
		for _, constraint := range c.Topology {
			g.addSubgroup(subgroup{selector: labels.Everything(), level: constraint.Key})
		}
	}
	if parent := spec.ParentCompositePodGroupName; parent != nil {
		g.unmodelled = append(g.unmodelled, fmt.Sprintf("the rules of its CompositePodGroup %q", *parent))
	}
	g.disruptAll = spec.DisruptionMode != nil && spec.DisruptionMode.All != nil
	return g
}

func (g *podGroup) addSubgroup(s subgroup) {
	if s.level != "" {
		g.subgroups = append(g.subgroups, s)
	}
}

// customSpec is the union of the specs of the PodGroups that [markers] name.
type customSpec struct {
	schedulingv1beta1.PodGroupSpec `json:",inline"`

	MinMember *int32 `json:"minMember"`

	// Volcano's.
	MinTaskMember   map[string]int32 `json:"minTaskMember"`
	NetworkTopology *networkTopology `json:"networkTopology"`
	SubGroupPolicy  []struct {
		Name            string                `json:"name"`
		SubGroupSize    int32                 `json:"subGroupSize"`
		LabelSelector   *metav1.LabelSelector `json:"labelSelector"`
		MatchLabelKeys  []string              `json:"matchLabelKeys"`
		NetworkTopology *networkTopology      `json:"networkTopology"`
	} `json:"subGroupPolicy"`

	// KAI's.
	Preemptibility     string                `json:"preemptibility"`
	TopologyConstraint kaiTopologyConstraint `json:"topologyConstraint"`
	SubGroups          []struct {
		Name               string                `json:"name"`
		Parent             string                `json:"parent"`
		TopologyConstraint kaiTopologyConstraint `json:"topologyConstraint"`
	} `json:"subGroups"`
}

type networkTopology struct {
	Mode            string `json:"mode"`
	HighestTierName string `json:"highestTierName"`
}

// ApplyCustomPodGroup reads the PodGroup of Volcano, KAI or coscheduling, or of
// another version of Kubernetes' own API.
func (s *Store) ApplyCustomPodGroup(r object.Ref, obj *unstructured.Unstructured, event object.EventType) error {
	if event == object.Delete {
		delete(s.podGroups, r.Key())
		return nil
	}
	spec, err := object.DecodeSpec[customSpec](normalizeDisruptionMode(obj))
	if err != nil {
		return err
	}
	g := nativePodGroup(&spec.PodGroupSpec)
	g.hasSubgroupMinimums = len(spec.MinTaskMember) > 1 || len(spec.SubGroupPolicy)+len(spec.SubGroups) > 0
	// A minMember of 0 requires no member to wait for another, as 1 does.
	if spec.MinMember != nil && (*spec.MinMember > 0 || !g.hasSubgroupMinimums) {
		g.min = max(g.min, int(*spec.MinMember), 1)
	}
	if err := g.addVolcano(&spec); err != nil {
		return err
	}
	g.addKAI(&spec, obj.GetAnnotations())
	s.podGroups[r.Key()] = g
	return nil
}

// normalizeDisruptionMode converts a disruptionMode that is a string, as in the alpha API, to the
// union type. Any value other than those for single pods means all pods.
func normalizeDisruptionMode(obj *unstructured.Unstructured) *unstructured.Unstructured {
	mode, isString, _ := unstructured.NestedString(obj.Object, "spec", "disruptionMode")
	if !isString {
		return obj
	}
	obj = obj.DeepCopy()
	unstructured.RemoveNestedField(obj.Object, "spec", "disruptionMode")
	if mode != "Pod" && mode != "Single" && mode != "single" && mode != "" {
		_ = unstructured.SetNestedStringMap(obj.Object, nil, "spec", "disruptionMode", "all") // spec is a map
	}
	return obj
}

func (g *podGroup) addVolcano(spec *customSpec) error {
	add := func(s subgroup, network *networkTopology) {
		if network == nil || network.Mode == "soft" {
			return
		}
		if network.HighestTierName == "" {
			g.unmodelled = append(g.unmodelled, "Volcano's networkTopology for "+cmp.Or(s.name, "the group")+", whose tier has no name")
		}
		s.level, s.tier = network.HighestTierName, true
		g.addSubgroup(s)
	}
	add(subgroup{selector: labels.Everything()}, spec.NetworkTopology)
	for i, policy := range spec.SubGroupPolicy {
		selector, err := metav1.LabelSelectorAsSelector(cmp.Or(policy.LabelSelector, new(metav1.LabelSelector)))
		if err != nil {
			return fmt.Errorf("spec.subGroupPolicy[%d].labelSelector: %w", i, err)
		}
		name, size := fmt.Sprintf("subgroup %q", policy.Name), max(0, int(policy.SubGroupSize))
		add(subgroup{name: name, selector: selector, splitBy: policy.MatchLabelKeys, size: size}, policy.NetworkTopology)
	}
	return nil
}
