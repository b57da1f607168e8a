// Package gang finds the pods that must start together, from the markers of batch
// schedulers and their PodGroups, and converts a gang into a request for package topology.
package gang

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/kube/internal/collections"
	"github.com/snug/snug/kube/internal/kinds"
	"github.com/snug/snug/kube/internal/object"
)

// A Member is a pod that names a gang.
type Member struct {
	Key      string
	NodeName string // where it is bound or reserved; empty while it is pending
	Shape    fit.Shape

	// [NewRequest] does not read the remaining fields.
	Membership   *Membership
	SharedClaims []string // the names of its single-node volume claims that other pods use too
}

// A Gang is a set of pods that start together or not at all. kube.Gang documents the
// fields that it has too.
type Gang struct {
	Key                 string
	Bound, Pending      []*Member
	Min                 int
	Required, Preferred string
	Unmodelled          []string
	Missing             string

	Constraints              []TopologyConstraint // the topology constraints other than Required
	HasMembersOnUnknownNodes bool
	Whole                    bool // every member is required, even above Min
}

// A Store holds PodGroups, and the members that have succeeded.
type Store struct {
	gangLabel, gangLevel string
	podGroups            map[string]podGroup          // by key
	succeeded            map[string]string            // the gang key of each succeeded pod
	labelsByAlias        map[string]map[string]string // by the name of a KAI Topology
}

// NewStore returns an empty store. gangLabel, if not empty, is a pod label that names a
// gang, and gangLevel the required level of gangs that name none.
func NewStore(gangLabel, gangLevel string) *Store {
	return &Store{gangLabel, gangLevel, map[string]podGroup{}, map[string]string{}, map[string]map[string]string{}}
}

// BuildGangs groups pods, whose nodes are in cluster, into gangs in order of key.
func (s *Store) BuildGangs(cluster *fit.Cluster, pods []*Member) []Gang {
	members, succeeded := map[string][]*Member{}, map[string]int{}
	for _, p := range pods {
		key := s.KeyOf(p.Membership)
		members[key] = append(members[key], p)
	}
	for _, key := range s.succeeded {
		succeeded[key]++
	}
	var gangs []Gang
	for _, key := range slices.Sorted(maps.Keys(members)) {
		slices.SortFunc(members[key], func(p, q *Member) int { return strings.Compare(p.Key, q.Key) })
		if gang, ok := s.newGang(cluster, key, members[key], succeeded[key]); ok {
			gangs = append(gangs, gang)
		}
	}
	return gangs
}

// KeyOf returns the key of the gang that a pod with membership m is in, if that is a gang.
func (s *Store) KeyOf(m *Membership) string { return s.effectiveGroup(m).key }

// A PodGroupStatus describes the PodGroup that a pod names.
type PodGroupStatus struct {
	Key            string // empty if the pod names none
	Missing        bool   // the pod names one that is not in the input
	NonPreemptible bool
	UnsafeToMove   bool // KAI's safe-to-disrupt is false, which still allows preemption

	priorityDecides bool
}

// PodGroupOf returns the status of the PodGroup that m names.
func (s *Store) PodGroupOf(m *Membership) PodGroupStatus {
	group, known := s.podGroups[m.podGroup]
	preemptibility := cmp.Or(group.kai.preemptibility, m.kai.preemptibility)
	return PodGroupStatus{
		Key: m.podGroup, Missing: !known && m.podGroup != "",
		NonPreemptible:  preemptibility != "" && preemptibility != kaiPreemptible,
		UnsafeToMove:    group.kai.unsafeToMove || m.kai.unsafeToMove,
		priorityDecides: m.kai.usesKAI && preemptibility == "",
	}
}

// effectiveGroup returns the group that applies to a pod: that of its scheduler or, if that has no
// requirements, that of its controller.
func (s *Store) effectiveGroup(m *Membership) namedGroup {
	if g := s.podGroups[m.group.key]; m.controller.key != "" && g.min == 1 && !g.disruptAll && len(g.subgroups)+len(g.unmodelled) == 0 {
		return m.controller
	}
	return m.group
}

// newGang builds a gang from its members and their PodGroup. It returns false if they can be
// scheduled independently.
func (s *Store) newGang(cluster *fit.Cluster, key string, members []*Member, succeeded int) (Gang, bool) {
	named := s.podGroups[key]
	gang, size, disruptAll := Gang{Key: key}, named.min, false
	constraints := constraintBuilder{cluster: cluster, members: map[constraintRule][]*Member{}}
	unmodelled, resolved := sets.New[string](), map[string]podGroup{}
	for _, p := range members {
		m := p.Membership
		groupKey := cmp.Or(m.podGroup, key)
		group, isResolved := resolved[groupKey]
		if !isResolved {
			var isTopologyMissing bool
			if group, isTopologyMissing = s.resolveAliases(cluster, s.podGroups[groupKey]); isTopologyMissing {
				gang.Missing = kinds.Topology
			}
			resolved[groupKey] = group
		}
		if _, known := s.podGroups[groupKey]; !known && m.podGroup != "" {
			gang.Missing = kinds.PodGroup
		}
		size, disruptAll = cmp.Or(size, s.effectiveGroup(m).size), disruptAll || group.disruptAll
		gang.Preferred = cmp.Or(gang.Preferred, group.preferred, m.preferred)
		gang.Whole = gang.Whole || m.whole || group.disruptAll || group.hasSubgroupMinimums
		unmodelled.Insert(group.unmodelled...).Insert(m.unmodelled.Items()...)
		constraints.addMember(p, group.subgroups)
	}
	gang.Required, gang.Constraints, gang.Unmodelled = constraints.buildConstraints(len(members))
	gang.Unmodelled = append(gang.Unmodelled, sets.List(unmodelled)...)

	size = cmp.Or(size, len(members)+succeeded)
	hasLevel := gang.Required != "" || len(gang.Constraints) > 0
	if size == 1 && !hasLevel && !disruptAll && len(gang.Unmodelled) == 0 {
		return Gang{}, false
	}
	if !hasLevel {
		gang.Required = s.gangLevel
	}
	gang.Min = max(1, size-succeeded)
	for _, p := range members {
		if p.NodeName != "" {
			_, known := cluster.LookupNode(p.NodeName)
			gang.Bound, gang.HasMembersOnUnknownNodes = append(gang.Bound, p), gang.HasMembersOnUnknownNodes || !known
		} else {
			gang.Pending = append(gang.Pending, p)
		}
	}
	return gang, true
}

// RecordPodPhase records whether pod is a member that has succeeded, which no longer counts toward
// its gang's minimum.
func (s *Store) RecordPodPhase(key string, pod *v1.Pod, event object.EventType) {
	gang := ""
	if event == object.Upsert && pod.Status.Phase == v1.PodSucceeded {
		gang = s.readGangKey(pod)
	}
	collections.SetOrDelete(s.succeeded, key, gang, gang != "")
}
