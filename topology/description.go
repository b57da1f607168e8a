package topology

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/snug/snug/internal/textio"
)

const maxWarnings = 100

// A Switch is one switch of a tree, with the names of its child nodes and switches.
type Switch struct {
	Name     string
	Nodes    []string
	Switches []string
}

// A Block is a group of nodes on one fast interconnect, such as an NVLink rack.
type Block struct {
	Name  string
	Nodes []string
}

// FromSwitches returns the fabric of a tree of switches, which identifies nodes by name. Names are
// literal; use [ExpandHostlist] to expand Slurm's lists. A name consists of letters, digits and any
// of "-_.:/+@", and has at most 255 bytes.
//
// The levels are "leaf", "spine", "core", "tier4", "tier5" and so on, by height above the nodes. A
// switch also serves as the domain for any levels missing between it and its parent, so all nodes
// have the same depth. There may be several trees; require the top level to keep a gang in one, as
// Slurm does.
//
// A node or switch with several parents belongs to the first. [Fabric.Warnings] lists the affected
// nodes.
func FromSwitches(switches []Switch) (*Fabric, error) {
	entries := make([]entry, len(switches))
	for i, s := range switches {
		entries[i] = entry{fmt.Sprintf("switches[%d]", i), s.Name, s.Nodes, s.Switches}
	}
	return buildFromEntries(newDescription("switch"), entries)
}

// FromBlocks returns the fabric of a list of blocks, as in Slurm's block topology. Names are as for
// [FromSwitches].
//
// The sizes are node counts. The first is the size of one block, and defines the level "block".
// Each further size is the previous one times a power of two, and defines a level of aggregated
// consecutive blocks, named like "block32". Without sizes, the first block's size is doubled until
// an aggregate contains all blocks, or 16 of them.
func FromBlocks(blocks []Block, sizes []int) (*Fabric, error) {
	entries := make([]entry, len(blocks))
	for i, b := range blocks {
		entries[i] = entry{source: fmt.Sprintf("blocks[%d]", i), name: b.Name, nodes: b.Nodes}
	}
	d := newDescription("block")
	d.sizes, d.sizesSource = slices.Clone(sizes), "block sizes"
	return buildFromEntries(d, entries)
}

func buildFromEntries(d description, entries []entry) (*Fabric, error) {
	for _, e := range entries {
		err := d.addDefinition(e)
		if bad := slices.IndexFunc(slices.Concat(e.nodes, e.switches), isInvalidName); bad >= 0 {
			err = fmt.Errorf("%s is not the name of one node or switch", textio.Quote(slices.Concat(e.nodes, e.switches)[bad]))
		}
		if err != nil {
			return nil, fmt.Errorf("topology: %s: %w", e.source, err)
		}
	}
	if err := d.buildFabric(); err != nil {
		return nil, fmt.Errorf("topology: %w", err)
	}
	if len(d.fabric.nodes) == 0 {
		return nil, errors.New("topology: no " + d.kind + " has any nodes")
	}
	return d.fabric, nil
}

// A description is a list of switches or blocks, from a file or a caller, from which a fabric is
// built.
type description struct {
	kind        string // "switch" or "block"
	entries     []entry
	index       map[string]int // of entries, by name
	sizes       []int
	sizesSource string
	fabric      *Fabric
}

// An entry defines a switch or a block.
type entry struct {
	source          string // for error messages, such as "line 3"
	name            string
	nodes, switches []string
}

func newDescription(kind string) description {
	return description{kind: kind, index: map[string]int{}, fabric: &Fabric{locations: map[string]*location{}}}
}

func isInvalidName(name string) bool {
	return name == "" || len(name) > maxNameBytes || strings.ContainsFunc(name, func(r rune) bool { return !isNameRune(r) })
}

func (d *description) addDefinition(e entry) error {
	if isInvalidName(e.name) {
		return fmt.Errorf("%s is not the name of one %s", textio.Quote(e.name), d.kind)
	}
	if i, ok := d.index[e.name]; ok {
		return fmt.Errorf("%s %s was already defined on %s", d.kind, e.name, d.entries[i].source)
	}
	if d.kind == "switch" && len(e.nodes)+len(e.switches) == 0 {
		return fmt.Errorf("switch %s has neither Nodes nor Switches", e.name)
	}
	d.index[e.name], d.entries = len(d.entries), append(d.entries, e)
	return nil
}

func (d *description) buildFabric() error {
	if d.kind == "block" {
		return d.buildBlocks()
	}
	return d.buildTree()
}

// attachNodes assigns a copy of path to each node of e that has no location yet.
func (d *description) attachNodes(e *entry, path []pathElement) {
	var loc *location
	for _, node := range e.nodes {
		switch old := d.fabric.locations[node]; {
		case old == nil:
			if loc == nil {
				loc = &location{slices.Clone(path)}
			}
			d.fabric.locations[node], d.fabric.nodes = loc, append(d.fabric.nodes, node)
		case old != loc && len(e.switches) == 0:
			d.fabric.addWarning("%s: node %s stays in %s %s, which lists it first", e.source, node, d.kind, old.path[len(old.path)-1].name)
		}
	}
}

func (f *Fabric) addWarning(format string, args ...any) {
	switch n := len(f.warnings); {
	case n < maxWarnings:
		f.warnings = append(f.warnings, fmt.Sprintf(format, args...))
	case n == maxWarnings:
		f.warnings = append(f.warnings, "further warnings are left out")
	}
}
