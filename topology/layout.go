package topology

import (
	"cmp"
	"slices"
	"strings"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/topology/internal/knapsack"
)

// A layout is a fabric applied to a cluster: a tree whose leaves are the cluster's nodes. A host is
// a node's domain index in that tree.
type layout struct {
	tree           knapsack.Tree
	nodeGeneration state.Handle // of the cluster, when the tree was built

	firstHost int32
	order     []int32       // node indexes, in tree order
	nodes     []fit.NodeID  // the same nodes
	hostIndex []int32       // by node index
	paths     []pathElement // by node index, each as long as the tree is deep
	depth     int
	forks     []uint8
}

// updateLayout rebuilds the tree if nodes were added, removed or updated.
func (l *layout) updateLayout(f *Fabric, cluster *fit.Cluster) {
	c := (*state.Cluster)(cluster)
	if l.depth > 0 && l.nodeGeneration == c.NodeGeneration() {
		return
	}
	l.nodeGeneration, l.depth = c.NodeGeneration(), len(f.levels)+1
	containers.Resize(&l.paths, c.NodeSpan()*l.depth)
	l.hostIndex = containers.Zeroed(l.hostIndex, c.NodeSpan())

	// Start from the previous order, which sorts fast when little has changed.
	l.order = slices.DeleteFunc(l.order, func(node int32) bool { return !c.LiveNodes().Has(int(node)) })
	for _, node := range l.order {
		l.hostIndex[node] = 1
	}
	for node := range c.LiveNodes().All() {
		f.fillPath(l.pathOf(int32(node)), cluster, fit.NodeID(c.NodeHandle(node)))
		if l.hostIndex[node] == 0 {
			l.order = append(l.order, int32(node))
		}
	}
	slices.SortFunc(l.order, func(a, b int32) int { return slices.CompareFunc(l.pathOf(a), l.pathOf(b), comparePathElements) })

	l.forks, l.nodes = l.forks[:0], l.nodes[:0]
	for i, node := range l.order {
		fork := 1
		if i > 0 {
			fork += commonPrefixLength(l.pathOf(l.order[i-1]), l.pathOf(node))
		}
		l.forks, l.nodes = append(l.forks, uint8(fork)), append(l.nodes, fit.NodeID(c.NodeHandle(int(node))))
	}
	l.tree.Build(l.depth, l.forks)
	l.firstHost, _ = l.tree.Hosts(0)
	for i, node := range l.order {
		l.hostIndex[node] = l.firstHost + int32(i)
	}
}

func (l *layout) pathOf(node int32) []pathElement { return l.paths[int(node)*l.depth:][:l.depth] }

func (l *layout) nodeOf(host int32) fit.NodeID { return l.nodes[host-l.firstHost] }

func (l *layout) indexOf(host int32) int { return int(l.order[host-l.firstHost]) }

// nameOf returns the name of a domain. The root has none.
func (l *layout) nameOf(d int32) string {
	if d == 0 {
		return ""
	}
	host, _ := l.tree.Hosts(d)
	return l.pathOf(l.order[host-l.firstHost])[l.tree.Level[d]-1].name
}

func comparePathElements(a, b pathElement) int {
	if a.name == b.name {
		return cmp.Compare(a.level, b.level)
	}
	if order := compareNames(a.name, b.name); order != 0 {
		return order
	}
	return strings.Compare(a.name, b.name)
}

// compareNames compares names in natural order, so that rack2 precedes rack10.
func compareNames(a, b string) int {
	for a != "" && b != "" {
		x, restA := cutNumber(a)
		y, restB := cutNumber(b)
		if len(restA) < len(a) && len(restB) < len(b) {
			if order := cmp.Or(cmp.Compare(len(x), len(y)), strings.Compare(x, y)); order != 0 {
				return order
			}
			a, b = restA, restB
			continue
		}
		if a[0] != b[0] {
			return cmp.Compare(a[0], b[0])
		}
		a, b = a[1:], b[1:]
	}
	return cmp.Compare(len(a), len(b))
}

// cutNumber splits the leading digits from s, and strips their leading zeros.
func cutNumber(s string) (digits, rest string) {
	start, end := 0, 0
	for ; end < len(s) && '0' <= s[end] && s[end] <= '9'; end++ {
		if start == end && s[end] == '0' {
			start++
		}
	}
	return s[start:end], s[end:]
}
