package gang

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/kube/internal/object"
)

const (
	kaiPodGroupAnnotation      = "pod-group-name"
	kaiPreemptibilityLabel     = "kai.scheduler/preemptibility"
	kaiSafeToDisruptAnnotation = "kai.scheduler/safe-to-disrupt"
	kaiSubgroupLabel           = "kai.scheduler/subgroup-name"
	kaiPreemptible             = "preemptible"

	// kaiNonPreemptiblePriority is the lowest priority that is non-preemptible by default.
	kaiNonPreemptiblePriority = 100
)

// A kaiPolicy holds the disruption settings of the KAI scheduler on a pod or a PodGroup.
type kaiPolicy struct {
	usesKAI        bool   // set only for a pod
	preemptibility string // empty if the priority decides
	unsafeToMove   bool
}

// ForbidsKAIConsolidation reports whether annotations set kai.scheduler/safe-to-disrupt to false.
func ForbidsKAIConsolidation(annotations map[string]string) bool {
	value, ok := annotations[kaiSafeToDisruptAnnotation]
	if !ok {
		return false
	}
	safe, err := strconv.ParseBool(value)
	return err == nil && !safe
}

func readKAIPolicy(pod *v1.Pod) kaiPolicy {
	policy := kaiPolicy{unsafeToMove: ForbidsKAIConsolidation(pod.Annotations)}
	if name := pod.Spec.SchedulerName; name == "kai-scheduler" || name == "runai-scheduler" || pod.Annotations[kaiPodGroupAnnotation] != "" {
		policy.usesKAI, policy.preemptibility = true, pod.Labels[kaiPreemptibilityLabel]
	}
	return policy
}

// IsNonPreemptibleByPriority reports whether KAI protects a pod with the given priority
// because neither it nor its PodGroup sets a preemptibility.
func (s PodGroupStatus) IsNonPreemptibleByPriority(priority int32) bool {
	return s.priorityDecides && priority >= kaiNonPreemptiblePriority
}

// A kaiTopologyConstraint names levels of a Topology object, by node label or by alias.
type kaiTopologyConstraint struct {
	Topology  string `json:"topology"`
	Required  string `json:"requiredTopologyLevel"`
	Preferred string `json:"preferredTopologyLevel"`
}

// addKAI reads KAI's subgroups, which form a tree. A pod names a leaf, and the required
// levels of that leaf and of all its ancestors apply to it.
func (g *podGroup) addKAI(spec *customSpec, annotations map[string]string) {
	g.kai = kaiPolicy{preemptibility: spec.Preemptibility, unsafeToMove: ForbidsKAIConsolidation(annotations)}
	root := spec.TopologyConstraint
	g.preferred, g.topology = root.Preferred, root.Topology
	g.addSubgroup(subgroup{selector: labels.Everything(), level: root.Required, topology: root.Topology})
	parents, constraints := map[string]string{}, map[string]kaiTopologyConstraint{}
	for _, s := range spec.SubGroups {
		parents[s.Name], constraints[s.Name] = s.Parent, s.TopologyConstraint
	}
	const maxDepth = 16 // more than any fabric has levels; it also ends a cycle
	for _, s := range spec.SubGroups {
		selector := labels.SelectorFromValidatedSet(labels.Set{kaiSubgroupLabel: s.Name})
		for name, depth := s.Name, 0; name != "" && depth < maxDepth; name, depth = parents[name], depth+1 {
			c := constraints[name]
			g.addSubgroup(subgroup{name: fmt.Sprintf("subgroup %q", name), selector: selector, level: c.Required, topology: cmp.Or(c.Topology, root.Topology)})
		}
	}
}

// ApplyTopology stores or deletes a Topology of the KAI scheduler.
func (s *Store) ApplyTopology(r object.Ref, obj *unstructured.Unstructured, event object.EventType) error {
	if event == object.Delete {
		delete(s.labelsByAlias, r.Name)
		return nil
	}
	spec, err := object.DecodeSpec[struct {
		Levels []struct {
			NodeLabel string `json:"nodeLabel"`
			Alias     string `json:"alias"`
		} `json:"levels"`
	}](obj)
	if err != nil {
		return err
	}
	s.labelsByAlias[r.Name] = map[string]string{}
	for _, level := range spec.Levels {
		if level.Alias != "" {
			s.labelsByAlias[r.Name][level.Alias] = level.NodeLabel
		}
	}
	return nil
}

// resolveAliases returns a copy of g whose levels are node labels. A level may be an alias
// if its Topology is not in the input and no node has it as a label. Such a level is
// dropped, a required one is listed as not modelled, and missing is then true.
func (s *Store) resolveAliases(cluster *fit.Cluster, g podGroup) (_ podGroup, missing bool) {
	resolveLevel := func(topology, level string) string {
		aliases, known := s.labelsByAlias[topology]
		if topology != "" && level != "" && !known && !anyNodeHasLabel(cluster, level) {
			return ""
		}
		return cmp.Or(aliases[level], level)
	}
	subgroups := g.subgroups
	g.preferred, g.subgroups, g.unmodelled = resolveLevel(g.topology, g.preferred), nil, slices.Clip(g.unmodelled)
	for _, sub := range subgroups {
		level := sub.level
		if sub.level = resolveLevel(sub.topology, level); sub.level == "" {
			g.unmodelled, missing = append(g.unmodelled, fmt.Sprintf("the level %q of the Topology %q, which is not in the input", level, sub.topology)), true
		}
		g.addSubgroup(sub)
	}
	return g, missing
}
