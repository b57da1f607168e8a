package snapshot

import (
	"fmt"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/topology"
)

// Options is the internal form of repack.PlanOptions, which documents the fields.
type Options struct {
	Describer Describer // nil gives the zero specs

	MinimizeNodeCount bool
	NoIndirectMoves   bool
	MoveEnding        bool // items with Ending may move
	Types             []NodeType

	Filter               fit.Filter
	AllowType            func(s fit.Shape, nodeType int) bool
	ExcludedDestinations *fit.NodeSet
	Fabric               *topology.Fabric
	Levels               []string // of Fabric, the widest first

	Budgets               map[string]int
	MaxMoves, MaxDraining int
	MinNodes, MaxFreed    map[string]int
	SurviveFailure        bool

	ZoneLabel                      string
	AllowDowntime, AllowColocation bool
	Waiting                        []fit.Shape
	Thresholds                     map[string]int // those of a rebalancing

	// Leaving holds the nodes that become candidates and take no item. Candidates only
	// guides the reservations for Waiting: the goal sets Node.Candidate.
	Leaving    []fit.NodeID
	Candidates *fit.NodeSet

	// These carry over what an earlier snapshot found, for a plan that is partly executed:
	// Workload.Initial by workload name, and Snapshot.ReservedNodes.
	InitialConcentrations map[string]Concentration
	ReservedNodes         []string

	Work int64
	Seed uint64
}

// A Describer returns the caller's description of items, nodes, groups and workloads.
type Describer interface {
	DescribeItem(fit.Placement) ItemSpec
	DescribeHost(fit.NodeID) HostSpec
	DescribeGroup(name string) GroupSpec
	DescribeWorkload(name string) WorkloadSpec
}

// An ItemSpec has the fields of repack.Item, which converts to it.
type ItemSpec struct {
	Pinned      bool
	Ending      bool
	Preemptible bool
	NoReturn    bool
	Daemon      bool
	StopFirst   bool
	Cost        float64
	Priority    int
	Group       string
	Budgets     []string
	Workload    string
	Unready     bool
	Handover    bool
	Shape       fit.Shape
}

// CanSurge reports whether the item's replacement can become ready before the item stops.
func (s *ItemSpec) CanSurge() bool { return s.Handover && !s.StopFirst && !s.NoReturn && s.Group == "" }

// A GroupSpec has the fields of repack.Group, which converts to it.
type GroupSpec struct {
	Min    int
	Within string
}

// A HostSpec has the fields of repack.Host, which converts to it.
type HostSpec struct {
	Price float64
	Pool  string
}

// Permits reports whether the caller's filter f allows shape s on node.
func Permits(f *fit.Filter, s fit.Shape, node fit.NodeID) bool {
	return (f.Nodes == nil || f.Nodes.Has(node)) && (f.Allow == nil || f.Allow(s, node))
}

// ItemName returns the name of an item for use in a message.
func ItemName(id string, p fit.Placement) string {
	if id != "" {
		return id
	}
	return fmt.Sprint("item #", p.Index())
}
