package gang

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"

	v1 "k8s.io/api/core/v1"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/kube/internal/object"
)

// A TopologyConstraint requires some members of a gang, such as a pod set, a slice or a subgroup,
// to share a domain of one level.
type TopologyConstraint struct {
	name, level string
	size        int      // as declared, or 0; members may be yet to be created
	members     []string // their keys
}

// Level returns the node label whose value the members must share.
func (c *TopologyConstraint) Level() string { return c.level }

func (c *TopologyConstraint) String() string {
	return fmt.Sprintf("that %s stays within one %q", cmp.Or(c.name, "the gang"), c.level)
}

// A constraintRule is the declaration of a TopologyConstraint. A sliced rule yields one constraint
// for each run of size ranks.
type constraintRule struct {
	name, level  string
	size         int
	sliced, tier bool
}

// A constraintBuilder converts the rules of a gang's members to constraints.
type constraintBuilder struct {
	cluster *fit.Cluster
	rules   []constraintRule // in order of first occurrence
	members map[constraintRule][]*Member
}

// addMember adds p to the rules of its PodGroup's subgroups, of its markers and of its volume claims.
func (b *constraintBuilder) addMember(p *Member, subgroups []subgroup) {
	m := p.Membership
	for _, s := range subgroups {
		set := m.labels.ToMap()
		if !s.selector.Matches(set) {
			continue
		}
		rule := constraintRule{name: s.name, level: s.level, size: s.size, tier: s.tier, sliced: s.size > 0 && len(s.splitBy) == 0}
		for _, key := range s.splitBy {
			rule.name += fmt.Sprintf(" %s=%q", key, set[key])
		}
		b.addToRule(rule, p)
	}
	for fields := range slices.Chunk(m.constraints.Items(), 3) {
		size, _ := strconv.Atoi(fields[2])
		b.addToRule(constraintRule{name: fields[0], level: fields[1], size: size, sliced: size > 0}, p)
	}
	// The pending members that share a ReadWriteOnce claim need one node.
	for _, name := range p.SharedClaims {
		if p.NodeName == "" {
			b.addToRule(constraintRule{name: fmt.Sprintf("whatever uses volume claim %q", name), level: v1.LabelHostname}, p)
		}
	}
}

func (b *constraintBuilder) addToRule(rule constraintRule, p *Member) {
	members := b.members[rule]
	if len(members) == 0 {
		b.rules = append(b.rules, rule)
	}
	if len(members) == 0 || members[len(members)-1] != p { // two markers may declare the same rule
		b.members[rule] = append(members, p)
	}
}

// buildConstraints returns the level that applies to all n members, the other constraints, and the
// rules that are not modelled.
func (b *constraintBuilder) buildConstraints(n int) (required string, constraints []TopologyConstraint, unmodelled []string) {
	for _, rule := range b.rules {
		members := b.members[rule]
		c := TopologyConstraint{name: rule.name, level: rule.level, size: rule.size}
		coversAllMembers := rule.size == 0 && (rule.name == "" || len(members) == n)
		switch {
		case rule.tier && !anyNodeHasLabel(b.cluster, rule.level):
			unmodelled = append(unmodelled, fmt.Sprintf("Volcano's networkTopology, whose tier %q is no node's label", rule.level))
		case coversAllMembers && (required == "" || required == rule.level):
			required = rule.level
		case rule.sliced:
			ranks, ranked := readRanks(members)
			started := slices.ContainsFunc(members, func(p *Member) bool { return p.NodeName != "" })
			// Kueue picks the slices of pods without ranks as it admits them. Volcano does not.
			if !ranked && len(members) > rule.size && (started || rule.tier) {
				unmodelled = append(unmodelled, fmt.Sprintf("which pods make up each run of %d that stays within one %q", rule.size, rule.level))
			}
			constraints = append(constraints, c.splitIntoSlices(members, ranks)...)
		default:
			for _, p := range members {
				c.members = append(c.members, p.Key)
			}
			constraints = append(constraints, c)
		}
	}
	return required, constraints, slices.Compact(unmodelled)
}

// splitIntoSlices returns a constraint for each run of c.size ranks.
func (c TopologyConstraint) splitIntoSlices(members []*Member, ranks []int64) (constraints []TopologyConstraint) {
	runs := map[int64][]string{}
	for i, p := range members {
		run := ranks[i] / int64(c.size)
		runs[run] = append(runs[run], p.Key)
	}
	for _, run := range slices.Sorted(maps.Keys(runs)) {
		constraints = append(constraints, TopologyConstraint{"each slice of " + cmp.Or(c.name, "the gang"), c.level, c.size, runs[run]})
	}
	return constraints
}

// readRanks returns the members' ranks from their labels. If a rank is missing or repeated, it
// returns the members' indexes and false.
func readRanks(members []*Member) (ranks []int64, ranked bool) {
	var jobs []int64 // the Jobs of a JobSet each count from 0
	perJob, seenRanks := int64(0), map[[2]int]bool{}
	for _, p := range members {
		m := p.Membership
		set := m.labels.ToMap()
		rank, ok := object.ParseCount(cmp.Or(set[m.rankLabel], object.FirstValue(set, rankLabels...)))
		job, _ := object.ParseCount(set[jobSet+"job-index"])
		rank -= m.rankOffset
		if !ok || rank < 0 || seenRanks[[2]int{job, rank}] {
			ranks = ranks[:0]
			for i := range members {
				ranks = append(ranks, int64(i))
			}
			return ranks, false
		}
		seenRanks[[2]int{job, rank}] = true
		ranks, jobs, perJob = append(ranks, int64(rank)), append(jobs, int64(job)), max(perJob, int64(rank)+1)
	}
	for i := range ranks {
		ranks[i] += jobs[i] * perJob
	}
	return ranks, true
}

func anyNodeHasLabel(cluster *fit.Cluster, key string) bool {
	for id := range cluster.Nodes() {
		if _, ok := cluster.Label(id, key); ok {
			return true
		}
	}
	return false
}
