package snapshot

import (
	"fmt"
	"maps"
	"strconv"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/internal/match"
	"github.com/snug/snug/internal/state"
)

// HostnameLabel is the label by which rules tell one node from another.
const HostnameLabel = "kubernetes.io/hostname"

// A NodeFactory names and adds nodes, without allocating once warm. The types
// that it is given must not change.
type NodeFactory struct {
	// LabelKeys, if not nil, lists the only labels that nodes get besides their hostname. Labels
	// take most of the time of adding a node.
	LabelKeys []string

	templates map[*NodeType]*template
	labels    map[string]string // those of the last node
}

type template struct {
	spec  state.NodeSpec // as validated for the first node; without a name until then
	names []string       // every name made so far
	used  int            // how many of those are taken since the last restart
}

func (m *NodeFactory) templateOf(t *NodeType) *template {
	if m.templates[t] == nil {
		if m.templates == nil {
			m.templates = map[*NodeType]*template{}
		}
		m.templates[t] = new(template)
	}
	return m.templates[t]
}

// Reset makes the names available again.
func (m *NodeFactory) Reset() {
	for _, d := range m.templates {
		d.used = 0
	}
}

// NextName returns the next name, for a node of types[t], that no node of c has
// as its name or hostname.
func (m *NodeFactory) NextName(c *fit.Cluster, types []NodeType, t int) string {
	d := m.templateOf(&types[t])
	for {
		if d.used == len(d.names) {
			d.names = append(d.names, types[t].Name+"-"+strconv.Itoa(d.used+1))
		}
		name := d.names[d.used]
		d.used++
		_, taken := c.LookupNode(name)
		labels := &(*state.Cluster)(c).MatchIndex().Labels
		if id := labels.Find(match.Label{Key: HostnameLabel, Value: name}); !taken && (id == state.None || labels.Count(id) == 0) {
			return name
		}
	}
}

// Add adds a node of type t to c, with its daemons. After an error c is unchanged.
func (m *NodeFactory) Add(c *fit.Cluster, t *NodeType, name string) (fit.NodeID, error) {
	st, spec := (*state.Cluster)(c), &m.templateOf(t).spec
	m.setLabels(t, name)
	if spec.Name != "" && st.NodeByName(name) == state.None && st.ValidateNodeSpec(spec) == nil {
		spec.Name, spec.Labels = name, m.labels
		return t.startDaemons(c, fit.NodeID(st.NodeHandle(st.AddNode(spec))))
	}
	node := t.Node
	node.Name, node.Labels = name, m.labels
	id, err := c.AddNode(node)
	if err != nil {
		return fit.NodeID{}, fmt.Errorf("node type %q: %w", t.Name, err)
	}
	*spec = st.NodeSpec(id.Index())
	return t.startDaemons(c, id)
}

// setLabels sets m.labels for a node of type t.
func (m *NodeFactory) setLabels(t *NodeType, name string) {
	if clear(m.labels); m.labels == nil {
		m.labels = map[string]string{}
	}
	if m.LabelKeys == nil {
		maps.Copy(m.labels, t.Node.Labels)
	}
	for _, key := range m.LabelKeys {
		if value, ok := t.Node.Labels[key]; ok {
			m.labels[key] = value
		}
	}
	m.labels[HostnameLabel] = name
}

// A NodeType is a repack.NodeType with its quotas resolved to rows.
type NodeType struct {
	Name    string
	Node    fit.Node
	Price   float64
	Daemons []fit.Shape
	Max     int
	Pool    string
	Quotas  []QuotaUse
}

// startDaemons removes the node if it fails.
func (t *NodeType) startDaemons(c *fit.Cluster, id fit.NodeID) (fit.NodeID, error) {
	for i, daemon := range t.Daemons {
		if _, err := c.Record("", daemon, fit.Pick{Node: id}); err != nil {
			(*state.Cluster)(c).RemoveNode(id.Index())
			return fit.NodeID{}, fmt.Errorf("node type %q: daemon %d: %w", t.Name, i, err)
		}
	}
	return id, nil
}
