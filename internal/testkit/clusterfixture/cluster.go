// Package clusterfixture reads and generates fragmented clusters as plain data. They are the input
// of the consolidation benchmarks.
package clusterfixture

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/internal/textio"
)

// MaxBytes is the size of the largest file that Read accepts.
const MaxBytes = 64 << 20

// A Cluster is the content of a file.
type Cluster struct {
	Nodes []Node `json:"nodes"`
	Apps  []App  `json:"apps"`
}

// A Node is a machine. Its daemons take the stated amounts and one pod slot.
type Node struct {
	Name         string `json:"name"`
	CPU          int64  `json:"cpu_milli"`
	Memory       int64  `json:"memory_mib"`
	Pods         int64  `json:"max_pods"`
	Zone         string `json:"zone"`
	DaemonCPU    int64  `json:"daemon_cpu_milli"`
	DaemonMemory int64  `json:"daemon_memory_mib"`
}

// An App is a set of equal replicas.
type App struct {
	Name         string   `json:"name"`
	CPU          int64    `json:"cpu_milli"`
	Memory       int64    `json:"memory_mib"`
	OnePerNode   bool     `json:"one_per_node"`
	Spread       bool     `json:"spread"` // over zones, with a skew of at most 1
	Zone         string   `json:"zone"`   // empty for any
	Pinned       bool     `json:"pinned"`
	MaxDisrupted int      `json:"max_disrupted"` // 0 for no limit
	On           []string `json:"replicas_on"`   // the node of each replica
}

// Read parses a cluster in JSON.
func Read(r io.Reader) (*Cluster, error) {
	text, err := textio.Read(r, MaxBytes)
	if err != nil {
		return nil, err
	}
	var c Cluster
	if err := json.Unmarshal([]byte(text), &c); err != nil {
		if syntax := new(json.SyntaxError); errors.As(err, &syntax) {
			err = fmt.Errorf("line %d: %w", 1+strings.Count(text[:syntax.Offset], "\n"), err)
		}
		return nil, err
	}
	if len(c.Nodes) == 0 {
		return nil, errors.New(`the file lists no "nodes"`)
	}
	return &c, nil
}

// Daemon is what [Built.AppOf] holds for a daemon.
const Daemon = -1

// A Built cluster is ready for a planner.
type Built struct {
	*fit.Cluster
	AppOf []int32 // by fit.Placement.Index: an index into Cluster.Apps, or Daemon
}

// Build records every node, daemon and replica in a new cluster.
func (c *Cluster) Build() (Built, error) {
	b := Built{Cluster: fit.NewCluster()}
	for _, n := range c.Nodes {
		id, err := b.AddNode(fit.Node{
			Name:     n.Name,
			Capacity: fit.Resources{"cpu": n.CPU, "memory": n.Memory, fit.Pods: n.Pods},
			Labels:   map[string]string{"zone": n.Zone, "host": n.Name},
		})
		if err == nil {
			err = b.recordApp(Daemon, fit.Request{Resources: fit.Resources{"cpu": n.DaemonCPU, "memory": n.DaemonMemory}}, id)
		}
		if err != nil {
			return Built{}, fmt.Errorf("node %s: %w", textio.Quote(n.Name), err)
		}
	}
	var nodes []fit.NodeID
	for k, a := range c.Apps {
		nodes = nodes[:0]
		for _, name := range a.On {
			id, ok := b.LookupNode(name)
			if !ok {
				return Built{}, fmt.Errorf("app %s: there is no node %s", textio.Quote(a.Name), textio.Quote(name))
			}
			nodes = append(nodes, id)
		}
		if err := b.recordApp(int32(k), a.toRequest(), nodes...); err != nil {
			return Built{}, fmt.Errorf("app %s: %w", textio.Quote(a.Name), err)
		}
	}
	return b, nil
}

func (b *Built) recordApp(app int32, r fit.Request, nodes ...fit.NodeID) error {
	shape, err := b.Compile(r)
	if err != nil {
		return err
	}
	for _, id := range nodes {
		// No placement is released, so placement indexes follow the order of recording.
		if _, err := b.Record("", shape, fit.Pick{Node: id}); err != nil {
			return err
		}
		b.AppOf = append(b.AppOf, app)
	}
	return nil
}

func (a *App) toRequest() fit.Request {
	r := fit.Request{Resources: fit.Resources{"cpu": a.CPU, "memory": a.Memory}, Labels: map[string]string{"app": a.Name}}
	if a.Zone != "" {
		r.NodeSelector = map[string]string{"zone": a.Zone}
	}
	own := []fit.Requirement{{Key: "app", Operator: fit.In, Values: []string{a.Name}}}
	if a.OnePerNode {
		r.AntiAffinity = []fit.Term{{Selector: own, TopologyKey: "host"}}
	}
	if a.Spread {
		r.Spread = []fit.Spread{{Selector: own, TopologyKey: "zone", MaxSkew: 1}}
	}
	return r
}
