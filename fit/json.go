package fit

import (
	"cmp"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"slices"

	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/numa"
	"github.com/snug/snug/internal/state"
)

// formatVersion is the version of clusterJSON. Every release must decode all earlier versions.
const formatVersion = 1

// These limits keep a small document from using much memory or time.
const (
	maxEncodedCells = 1 << 24 // nodes times resources
	maxRankedSets   = 1 << 23 // the device sets that gpu.NewLinks ranks, over all distinct Links
	maxRankedCount  = 16      // gpu.NewLinks ranks every set of up to this many devices
)

type clusterJSON struct {
	Version   int
	Resources []resourceJSON
	Tables    tablesJSON
	Shapes    []shapeJSON
	Nodes     []nodeJSON
	Free      state.Indexes
	Turnover  state.TurnoverState
}

type resourceJSON struct {
	Index int32
	Name  string
	Limit Limit
}

// tablesJSON holds each distinct device table once, because many nodes share them.
type tablesJSON struct{ Links, Allowed, MIG, Cards []jsontext.Value }

// devicesJSON is a gpu.Devices whose tables are indexes into tablesJSON, plus 1 so that zero means
// none.
type devicesJSON struct {
	Count                      int
	Model                      string
	Unhealthy                  gpu.Set
	Links, Allowed, MIG, Cards int
}

type shapeJSON struct {
	Index   int32
	Request Request
}

type nodeJSON struct {
	Index      int32
	Node       Node // its GPUs are zero
	GPUs       devicesJSON
	Overhead   map[string]int64 // for each resource that SetUsage measured: see Column.Overhead
	Placements []placementJSON  // oldest first
}

type placementJSON struct {
	Index       int32
	ID          string
	Shape       int32
	Grant       gpu.Grant
	NUMA        *allocationJSON
	Usage       map[string]usageJSON
	Lifetime    Lifetime
	ArrivalTick uint32
}

type allocationJSON struct {
	Amounts      map[string]numa.Amounts
	MemoryGroups [numa.MaxNodes]gpu.Set
}

type usageJSON struct {
	Amount, Covered int64
	Apportioned     bool
}

// validateSize returns an error if decoding v would exceed a limit.
func (v *clusterJSON) validateSize() error {
	nodeCount, resourceCount := int64(len(v.Nodes)+len(v.Free.Nodes)), int64(len(v.Resources)+len(v.Free.Resources))
	if resourceCount > state.MaxResources || nodeCount*resourceCount > maxEncodedCells {
		return fmt.Errorf("%w size: got %d nodes and %d resources, expected at most %d resources and a product of at most %d",
			ErrInvalid, nodeCount, resourceCount, state.MaxResources, maxEncodedCells)
	}
	rankedSets := 0
	for i, table := range v.Tables.Links {
		var w gpu.Wiring
		if err := json.Unmarshal(table, &w, json.RejectUnknownMembers(true)); err != nil {
			return fmt.Errorf("%w Tables.Links[%d]: %w", ErrInvalid, i, err)
		}
		if len(w.Links) <= maxRankedCount {
			rankedSets += 1 << len(w.Links)
		}
		if rankedSets > maxRankedSets {
			return fmt.Errorf("%w size: the first %d distinct Links have %d device sets, expected at most %d", ErrInvalid, i+1, rankedSets, maxRankedSets)
		}
	}
	return nil
}

// MarshalJSON encodes the whole cluster, with a format version: its limits, nodes, shapes and
// placements, with their grants, usage, lifetimes and ages. It only reads c, and includes the
// changes of open checkpoints. It returns an error for a name that is not valid UTF-8, and for a
// cluster beyond the limits of [Cluster.UnmarshalJSON].
func (c *Cluster) MarshalJSON() ([]byte, error) {
	if c == nil {
		return []byte("null"), nil
	}
	var snapshot Cluster // has no shapes that only a checkpoint refers to
	c.CopyTo(&snapshot)
	v, err := snapshot.toJSON()
	if err == nil {
		err = v.validateSize()
	}
	if err != nil {
		return nil, fmt.Errorf("cluster: %w", err)
	}
	return json.Marshal(v, json.Deterministic(true), json.OmitZeroStructFields(true))
}

func (c *Cluster) toJSON() (*clusterJSON, error) {
	st := c.state()
	v := &clusterJSON{Version: formatVersion, Free: st.Archive().FreeIndexes(), Turnover: st.Archive().Turnover()}
	for id := range st.ResourceSpan() {
		if name := st.ResourceName(id); name != "" {
			v.Resources = append(v.Resources, resourceJSON{int32(id), name, c.Limit(name)})
		}
	}
	for id, s := range st.Shapes() {
		if s != nil {
			v.Shapes = append(v.Shapes, shapeJSON{int32(id), requestOf(s)})
		}
	}
	var links tableEncoder[gpu.Links]
	var allowed tableEncoder[gpu.Allowed]
	var migs tableEncoder[gpu.MIG]
	var cards tableEncoder[gpu.Cards]
	for id := range c.Nodes() {
		n := nodeJSON{Index: int32(id.Index())}
		n.Node, _ = c.Node(id)
		d := n.Node.GPUs
		n.GPUs = devicesJSON{d.Count, d.Model, d.Unhealthy, links.addTable(d.Links), allowed.addTable(d.Allowed), migs.addTable(d.MIG), cards.addTable(d.Cards)}
		n.Node.GPUs = gpu.Devices{}
		for _, r := range v.Resources {
			if overhead, isMeasured := st.Column(int(r.Index)).Overhead(id.Index()); isMeasured {
				containers.SetEntry(&n.Overhead, r.Name, overhead)
			}
		}
		for p := range st.PlacementsOn(id.Index()) {
			n.Placements = append(n.Placements, encodePlacement(st, p, v.Resources))
		}
		slices.Reverse(n.Placements)
		v.Nodes = append(v.Nodes, n)
	}
	v.Tables = tablesJSON{links.values, allowed.values, migs.values, cards.values}
	return v, cmp.Or(links.err, allowed.err, migs.err, cards.err)
}

func encodePlacement(st *state.Cluster, p int, resources []resourceJSON) placementJSON {
	s := st.ShapeOf(p)
	v := placementJSON{Index: int32(p), ID: st.IDOf(p), Shape: int32(s.ID), Grant: st.GrantOf(p),
		Lifetime: Lifetime(st.Lifetime(p)), ArrivalTick: st.Archive().ArrivalTick(p)}
	for i := 0; st.Usage().IsTracked() && i < len(resources); i++ {
		if u := st.Column(int(resources[i].Index)).PlacementUsage(p); u.Source != state.UsageUnmeasured {
			containers.SetEntry(&v.Usage, resources[i].Name, usageJSON{u.Amount, u.Covered, u.Source == state.UsageApportioned})
		}
	}
	if a := st.NUMA().Allocation(p); a != nil {
		v.NUMA = &allocationJSON{}
		for i, name := range s.Spec.NUMA.Resources {
			containers.SetEntry(&v.NUMA.Amounts, name, a.Amounts[i])
		}
		for node, group := range a.Groups.Sets {
			v.NUMA.MemoryGroups[node] = gpu.Set(group)
		}
	}
	return v
}

// A tableEncoder collects the distinct encodings of one kind of device table.
type tableEncoder[T any] struct {
	values    []jsontext.Value
	byPointer map[*T]int
	byContent map[string]int
	err       error // the first
}

// addTable returns the reference to table, as in devicesJSON.
func (e *tableEncoder[T]) addTable(table *T) int {
	if table == nil || e.byPointer[table] != 0 {
		return e.byPointer[table]
	}
	if e.byPointer == nil {
		e.byPointer, e.byContent = map[*T]int{}, map[string]int{}
	}
	data, err := json.Marshal(table)
	e.err = cmp.Or(e.err, err)
	if e.byContent[string(data)] == 0 {
		e.values = append(e.values, data)
		e.byContent[string(data)] = len(e.values)
	}
	e.byPointer[table] = e.byContent[string(data)]
	return e.byPointer[table]
}
