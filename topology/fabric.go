package topology

import (
	"fmt"
	"slices"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/internal/textio"
	"github.com/snug/snug/topology/internal/knapsack"
)

// NodeLevel is the name of the last level of every fabric, where each node is
// a domain.
const NodeLevel = "node"

// MaxLevels is the maximum number of levels above [NodeLevel].
const MaxLevels = 16

// The solver's tree adds the node level.
const _ = uint(knapsack.MaxDepth - (MaxLevels + 1))

// A Fabric is a network topology: it maps any node to its domain on each level, such as its zone,
// block and rack. It is immutable and not tied to a cluster, so any number of goroutines may share
// it. The zero value has only [NodeLevel].
type Fabric struct {
	levels []string // widest first, without the node level

	// A fabric of switches or blocks identifies nodes by name. Otherwise locations is nil, and the
	// levels are label keys.
	locations map[string]*location
	nodes     []string
	warnings  []string
}

type location struct{ path []pathElement }

// A pathElement identifies a domain among its siblings. A domain that substitutes for a missing
// level keeps its own level, so it differs from a domain of the same name on that level.
type pathElement struct {
	name  string
	level int
}

// FromLabels returns the fabric whose levels are the given label keys, widest first. Domains nest:
// rack "1" in two blocks is two racks.
//
// If a node lacks a label, or its value is empty, the node's next narrower domain substitutes for
// it. A node without a rack label is therefore a rack of its own, and is never considered close to
// other such nodes.
func FromLabels(keys ...string) (*Fabric, error) {
	if len(keys) > MaxLevels {
		return nil, fmt.Errorf("topology: got %d label keys, expected at most %d", len(keys), MaxLevels)
	}
	for i, key := range keys {
		switch {
		case key == "":
			return nil, fmt.Errorf("topology: label key %d of %d is empty", i+1, len(keys))
		case key == NodeLevel:
			return nil, fmt.Errorf("topology: %q is always the last level, and cannot be a label key", key)
		case slices.Contains(keys[:i], key):
			return nil, fmt.Errorf("topology: label key %s is given twice", textio.Quote(key))
		}
	}
	return &Fabric{levels: slices.Clone(keys)}, nil
}

// Levels returns the names of the levels, widest first. The last is [NodeLevel].
func (f *Fabric) Levels() []string { return append(slices.Clone(f.levels), NodeLevel) }

// Nodes returns the node names of a fabric of switches or blocks, in the order
// given. A cluster may lack some, and have others: each of those is a domain of
// its own on every level.
func (f *Fabric) Nodes() []string { return slices.Clone(f.nodes) }

// Warnings returns the input that was skipped or ambiguous when the fabric was built, with its
// location.
func (f *Fabric) Warnings() []string { return slices.Clone(f.warnings) }

// Distance returns the number of levels on which two nodes of c are in
// different domains: 0 for a node and itself, 1 inside the narrowest domain,
// and len(f.Levels()) for nodes that share none. It returns -1 if either handle
// is stale or foreign. It allocates nothing.
func (f *Fabric) Distance(c *fit.Cluster, a, b fit.NodeID) int {
	var toA, toB [MaxLevels + 1]pathElement
	depth := len(f.levels) + 1
	if !f.fillPath(toA[:depth], c, a) || !f.fillPath(toB[:depth], c, b) {
		return -1
	}
	return depth - commonPrefixLength(toA[:depth], toB[:depth])
}

// commonPrefixLength returns the number of domains that paths a and b share.
func commonPrefixLength(a, b []pathElement) int {
	for i := range a {
		if a[i] != b[i] {
			return i
		}
	}
	return len(a)
}

// fillPath sets path to node's domains, widest first, and reports whether c has the node.
func (f *Fabric) fillPath(path []pathElement, c *fit.Cluster, node fit.NodeID) bool {
	name := c.NodeName(node)
	if name == "" {
		return false
	}
	last := len(f.levels)
	path[last] = pathElement{name, last}
	if loc := f.locations[name]; loc != nil {
		copy(path, loc.path)
		return true
	}
	for level := last - 1; level >= 0; level-- {
		path[level] = path[level+1]
		if f.locations == nil {
			if value, _ := c.Label(node, f.levels[level]); value != "" {
				path[level] = pathElement{value, level}
			}
		}
	}
	return true
}

// depthOf returns the depth of level, which is 1 for the widest. The empty name is the whole
// cluster, at depth 0.
func (f *Fabric) depthOf(level string) (int, error) {
	switch i := slices.Index(f.levels, level); {
	case level == "":
		return 0, nil
	case level == NodeLevel:
		return len(f.levels) + 1, nil
	case i >= 0:
		return i + 1, nil
	}
	return 0, fmt.Errorf("%w level %s: expected one of %q", fit.ErrInvalid, textio.Quote(level), f.Levels())
}

// levelAt is the inverse of depthOf.
func (f *Fabric) levelAt(depth int) string {
	switch {
	case depth == 0:
		return ""
	case depth > len(f.levels):
		return NodeLevel
	}
	return f.levels[depth-1]
}
