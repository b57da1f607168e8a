package disruption

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/kube/internal/cache"
	"github.com/snug/snug/kube/internal/object"
	"github.com/snug/snug/kube/internal/selectors"
	"github.com/snug/snug/repack"
)

// A Caveat is a warning about the move of a pod.
type Caveat struct {
	Pod  string // its key
	Text string // follows the pod's name
}

// Caveats returns the warnings that kube.Mobility.Caveats documents.
func (p *Policy) Caveats(plan *repack.Plan) (caveats []Caveat) {
	replicas := newReplicaCounter(p.cache, plan)
	for _, move := range plan.Moves {
		if pod := p.cache.Pods[move.ID]; pod != nil && move.To != "" {
			for _, text := range slices.Concat(p.cache.ListNotes(pod.Group), replicas.describeViolations(pod.Group, move.To)) {
				caveats = append(caveats, Caveat{pod.Key, text})
			}
		}
	}
	return caveats
}

// A replicaCounter counts the pods that match a selector by domain, before and after a plan.
type replicaCounter struct {
	cache         *cache.Cache
	destinations  map[string]string // by pod; empty for one that is preempted
	templateNodes map[string]string // by added node: the existing node that it resembles

	byLabel map[object.Label][]*cache.Group // built when first needed; a label without a key has the whole namespace
	counts  map[string]*domainCounts        // by namespace, selector and topology key
}

// domainCounts holds the replica counts of one selector and topology key.
type domainCounts struct {
	before, after map[string]int // by domain
	reported      bool
}

func newReplicaCounter(pods *cache.Cache, plan *repack.Plan) *replicaCounter {
	c := &replicaCounter{cache: pods, destinations: map[string]string{}, templateNodes: map[string]string{}, counts: map[string]*domainCounts{}}
	for _, move := range plan.Moves {
		c.destinations[move.ID] = move.To
	}
	for _, added := range plan.Added {
		c.templateNodes[added.Name], _, _ = strings.Cut(added.Type, "/")
	}
	return c
}

// describeViolations describes the soft rules of g that the move of one of its pods to the node to
// violates. Default spread is the scheduler's preference and not the app's, so it is left out.
func (c *replicaCounter) describeViolations(g *cache.Group, to string) (texts []string) {
	attributes := g.Attributes()
	checkRule := func(selector []fit.Requirement, key string, maxSkew int, rule string) {
		counts, domain := c.countByDomain(attributes.Namespace, selector, key), c.domainOf(to, key)
		n, minCount := counts.after[domain], 0
		if domain == "" || counts.reported || n < 2 || n <= counts.before[domain] {
			return
		}
		if maxSkew > 0 && len(counts.after) >= len(counts.before) {
			minCount = slices.Min(slices.Collect(maps.Values(counts.after)))
		}
		if n-minCount > maxSkew || len(counts.after) == 1 {
			counts.reported = true
			level := strings.Replace(object.ShortName(key), "hostname", "node", 1)
			texts = append(texts, fmt.Sprintf("is one of %d replicas that the plan gathers in %s %q, against their %s", n, level, domain, rule))
		}
	}
	r, _ := c.cache.Cluster.Request(g.Shape)
	for _, preference := range r.Preferred {
		if preference.Weight < 0 {
			checkRule(preference.Term.Selector, preference.Term.TopologyKey, 0, "preferred anti-affinity")
		}
	}
	for _, s := range r.Spread {
		if s.Soft && attributes.HasOwnSpread && len(s.Selector) > 0 {
			checkRule(s.Selector, s.TopologyKey, s.MaxSkew, "topology spread")
		}
	}
	return texts
}

// domainOf returns the value of a label on an existing or added node.
func (c *replicaCounter) domainOf(node, key string) string {
	if key == v1.LabelHostname {
		return node
	}
	if template, added := c.templateNodes[node]; added {
		node = template
	}
	id, _ := c.cache.Cluster.LookupNode(node)
	value, _ := c.cache.Cluster.Label(id, key)
	return value
}

// countByDomain returns how many pods that match selector are in each domain of key.
func (c *replicaCounter) countByDomain(namespace string, selector []fit.Requirement, key string) *domainCounts {
	id := fmt.Sprintf("%q %q %q", namespace, selector, key)
	if counts := c.counts[id]; counts != nil {
		return counts
	}
	counts := &domainCounts{before: map[string]int{}, after: map[string]int{}}
	for _, g := range c.listCandidateGroups(namespace, selector) {
		if g.IsTerminating() || !selectors.Matches(selector, g.Labels.ToMap()) {
			continue
		}
		for _, p := range g.Pods {
			to, moves := c.destinations[p.Key]
			if !moves {
				to = p.NodeName
			}
			counts.before[c.domainOf(p.NodeName, key)]++
			counts.after[c.domainOf(to, key)]++
		}
	}
	delete(counts.before, "")
	delete(counts.after, "")
	c.counts[id] = counts
	return counts
}

// listCandidateGroups returns a superset of the groups that match selector.
func (c *replicaCounter) listCandidateGroups(namespace string, selector []fit.Requirement) []*cache.Group {
	if c.byLabel == nil {
		c.byLabel = map[object.Label][]*cache.Group{}
		for _, g := range c.cache.Groups {
			all := object.Label{Namespace: g.Attributes().Namespace}
			c.byLabel[all] = append(c.byLabel[all], g)
			for key, value := range g.Labels.ToMap() {
				l := object.Label{Namespace: all.Namespace, Key: key, Value: value}
				c.byLabel[l] = append(c.byLabel[l], g)
			}
		}
	}
	for _, r := range selector {
		if r.Operator == fit.In && len(r.Values) == 1 {
			return c.byLabel[object.Label{Namespace: namespace, Key: r.Key, Value: r.Values[0]}]
		}
	}
	return c.byLabel[object.Label{Namespace: namespace}]
}
