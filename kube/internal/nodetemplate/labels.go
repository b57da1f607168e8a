package nodetemplate

import (
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/kube/internal/convert"
	"github.com/snug/snug/kube/internal/selectors"
	"github.com/snug/snug/kube/internal/volumes"
)

// selectedKeys holds the keys of the node labels that required scheduling rules read.
type selectedKeys struct {
	all     map[string]bool // read by any pod, its volumes, or a DaemonSet
	pending map[string]bool // read by a pending pod's nodeSelector or node affinity
	volumes map[string]bool // read by any PersistentVolume

	// rules holds, by key, the rules of the pods that are not daemons; see listLabelRules.
	rules map[string][]fit.Requirement
}

func (b *Builder) findSelectedKeys() selectedKeys {
	selected := selectedKeys{map[string]bool{}, map[string]bool{}, map[string]bool{}, map[string][]fit.Requirement{}}
	for _, g := range b.cache.Groups {
		request, _ := b.cache.Cluster.Request(g.Shape)
		attributes := g.Attributes()
		for _, rule := range listLabelRules(&request) {
			selected.all[rule.Key] = true
			if !attributes.Eviction.Daemon {
				selected.rules[rule.Key] = append(selected.rules[rule.Key], rule)
			}
		}
		if attributes.Unbound {
			addKeys(selected.pending, listLabelRules(&fit.Request{NodeSelector: request.NodeSelector, NodeAffinity: request.NodeAffinity}))
		}
	}
	for _, shape := range b.daemonSets {
		request, _ := b.cache.Cluster.Request(shape)
		addKeys(selected.all, listLabelRules(&request))
	}
	for _, term := range b.cache.Volumes.NodeTerms() {
		addKeys(selected.volumes, term.Labels)
	}
	return selected
}

func addKeys(keys map[string]bool, rules []fit.Requirement) {
	for _, rule := range rules {
		keys[rule.Key] = true
	}
}

// listLabelRules returns each test of a node label that r requires. Pod affinity and topology
// spread confine a pod to one domain that is not known in advance, which is written as In with no
// values. Anti-affinity is likewise written as NotIn.
func listLabelRules(r *fit.Request) []fit.Requirement {
	rules := selectors.ConvertMatchLabels(r.NodeSelector)
	for _, c := range slices.Concat(r.Constraints, []fit.Constraint{{Terms: r.NodeAffinity}}) {
		for _, term := range c.Terms {
			rules = append(rules, term.Labels...)
		}
	}
	for _, term := range r.Affinity {
		rules = append(rules, fit.Requirement{Key: term.TopologyKey, Operator: fit.In})
	}
	for _, term := range r.AntiAffinity {
		rules = append(rules, fit.Requirement{Key: term.TopologyKey, Operator: fit.NotIn})
	}
	for _, s := range r.Spread {
		if !s.Soft {
			rules = append(rules, fit.Requirement{Key: s.TopologyKey, Operator: fit.In})
		}
	}
	return rules
}

// A labelUsage counts how the nodes use one label key.
type labelUsage struct {
	values  map[string]bool
	classes map[convert.NodeClass]bool

	// How many nodes have the label, have it with their own name as its value, and with their zone.
	nodeCount, namedCount, zonedCount int
}

// maxCoincidentalValues is the largest number of nodes that may by chance each have a different
// value of a label that is meant to be shared, such as disk=ssd and disk=hdd. It is a heuristic:
// with a fourth such value, the label is more likely a serial number.
const maxCoincidentalValues = 3

// isPerNode reports whether the label key identifies individual nodes, so that a new node would
// have another value. Such a label has no repeated value, and meets one of three conditions: its
// values are the node names, a volume's affinity reads it, or two nodes of one class have it. Among
// few nodes the last is too weak evidence to drop a label that a pending pod selects.
func (u *labelUsage) isPerNode(key string, selected selectedKeys) bool {
	switch {
	case key == v1.LabelHostname:
		return true
	case len(u.values) < u.nodeCount || u.zonedCount == u.nodeCount || convert.IsClassLabel(key) || volumes.IsDriverLabel(key):
		return false
	case u.namedCount == u.nodeCount || selected.volumes[key]:
		return true
	}
	return len(u.classes) < u.nodeCount && (u.nodeCount > maxCoincidentalValues || !selected.pending[key])
}

// deletePerNodeLabels deletes from nodes the labels that a new node would not share.
func deletePerNodeLabels(nodes []sampleNode, selected selectedKeys) {
	usages := map[string]*labelUsage{}
	for _, node := range nodes {
		for key, value := range node.Labels {
			u := usages[key]
			if u == nil {
				u = &labelUsage{values: map[string]bool{}, classes: map[convert.NodeClass]bool{}}
				usages[key] = u
			}
			u.nodeCount++
			u.values[value], u.classes[node.Class] = true, true
			switch value {
			case node.Name, node.Labels[v1.LabelHostname]:
				u.namedCount++
			case node.Class.Zone: // as in a CSI driver's own zone label
				u.zonedCount++
			}
		}
	}
	for _, node := range nodes {
		maps.DeleteFunc(node.Labels, func(key, _ string) bool { return usages[key].isPerNode(key, selected) })
	}
}
