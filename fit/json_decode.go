package fit

import (
	"cmp"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/numa"
	"github.com/snug/snug/internal/state"
)

// UnmarshalJSON replaces c with the cluster that [Cluster.MarshalJSON] encoded. Nodes and
// placements keep their indexes, so a new placer or planner makes the same decisions on it as on
// the original. Handles are not restored: look up nodes and placements by name, and compile
// requests again. An empty object decodes as an empty cluster.
//
// It validates its input as AddNode, Compile and Record do. On an error, c is unchanged. The number
// of nodes times that of resources must be at most 2^24. The distinct [gpu.Links] must have at most
// 2^23 device sets in all, which is 128 different matrices of 16 devices.
func (c *Cluster) UnmarshalJSON(data []byte) error {
	var members map[string]jsontext.Value
	if err := json.Unmarshal(data, &members); err != nil {
		return fmt.Errorf("%w cluster: %w", ErrInvalid, err)
	}
	if members == nil { // null, which by convention changes nothing
		return nil
	}
	var version int
	if len(members) > 0 && (json.Unmarshal(members["Version"], &version) != nil || version != formatVersion) {
		return fmt.Errorf("%w cluster Version: got %.20q, expected %d", ErrInvalid, members["Version"].String(), formatVersion)
	}
	// Tables inside a Node would be built before validateSize could limit them.
	rejectInlineDevices := json.WithUnmarshalers(json.UnmarshalFunc(func([]byte, *gpu.Devices) error {
		return errors.New("expected GPUs beside Node, not inside it")
	}))
	var d clusterDecoder
	if err := json.Unmarshal(data, &d.input, json.RejectUnknownMembers(true), rejectInlineDevices); err != nil {
		return fmt.Errorf("%w cluster: %w", ErrInvalid, err)
	}
	if err := d.restoreCluster(); err != nil {
		return fmt.Errorf("cluster: %w", err)
	}
	d.cluster.CopyTo(c)
	return nil
}

// A clusterDecoder builds a cluster from its decoded JSON.
type clusterDecoder struct {
	input   clusterJSON
	cluster Cluster

	links   []*gpu.Links
	allowed []*gpu.Allowed
	migs    []*gpu.MIG
	cards   []*gpu.Cards
	shapes  map[int32]Shape
}

func (d *clusterDecoder) restoreCluster() error {
	v, c, archive := &d.input, &d.cluster, d.cluster.state().Archive()
	if err := v.validateSize(); err != nil {
		return err
	}
	used, resourceNames := v.listIndexes()
	if err := cmp.Or(decodeTables(&d.links, "Links", v.Tables.Links), decodeTables(&d.allowed, "Allowed", v.Tables.Allowed),
		decodeTables(&d.migs, "MIG", v.Tables.MIG), decodeTables(&d.cards, "Cards", v.Tables.Cards),
		archive.Reserve(used, v.Free, resourceNames), archive.RestoreTurnover(v.Turnover)); err != nil {
		return err
	}
	for _, r := range v.Resources {
		if r.Limit != (Limit{}) {
			if err := c.SetLimit(r.Name, r.Limit); err != nil {
				return err
			}
		}
	}
	d.shapes = map[int32]Shape{}
	for i := range v.Shapes {
		if err := d.restoreShape(&v.Shapes[i]); err != nil {
			return fmt.Errorf("decoding Shapes[%d]: %w", i, err)
		}
	}
	for i := range v.Nodes {
		if err := d.restoreNode(&v.Nodes[i]); err != nil {
			return fmt.Errorf("decoding Nodes[%d]: %w", i, err)
		}
	}
	// The caller's references are not restored. Freeing shapes in descending order gives them
	// their old indexes if they are compiled again in the old order.
	for _, s := range slices.Backward(v.Shapes) {
		_ = c.Forget(d.shapes[s.Index]) // restoreShape took this reference
	}
	archive.ReleaseReserved(used.Resources)
	return nil
}

func (v *clusterJSON) listIndexes() (used state.Indexes, resourceNames []string) {
	for _, r := range v.Resources {
		used.Resources, resourceNames = append(used.Resources, r.Index), append(resourceNames, r.Name)
	}
	for i := range v.Shapes {
		used.Shapes = append(used.Shapes, v.Shapes[i].Index)
	}
	for i := range v.Nodes {
		used.Nodes = append(used.Nodes, v.Nodes[i].Index)
		for j := range v.Nodes[i].Placements {
			used.Placements = append(used.Placements, v.Nodes[i].Placements[j].Index)
		}
	}
	return used, resourceNames
}

// decodeTables sets *dst to nil followed by the decoded values, so that a devicesJSON indexes it.
func decodeTables[T any](dst *[]*T, field string, values []jsontext.Value) error {
	*dst = make([]*T, 1+len(values))
	for i, value := range values {
		if err := json.Unmarshal(value, &(*dst)[1+i]); err != nil {
			return fmt.Errorf("%w Tables.%s[%d]: %w", ErrInvalid, field, i, err)
		}
	}
	return nil
}

// resolveTable sets *dst to the table that ref refers to.
func resolveTable[T any](dst **T, field string, tables []*T, ref int) error {
	if ref < 0 || ref >= len(tables) {
		return fmt.Errorf("%w GPUs.%s: got %d, expected 0 to %d", ErrInvalid, field, ref, len(tables)-1)
	}
	*dst = tables[ref]
	return nil
}

func (d *clusterDecoder) restoreShape(v *shapeJSON) error {
	s, err := d.cluster.Compile(v.Request)
	if err == nil && s.Index() != int(v.Index) {
		return fmt.Errorf("shape %d %w, at index %d", v.Index, ErrExists, s.Index())
	}
	d.shapes[v.Index] = s
	return err
}

func (d *clusterDecoder) restoreNode(v *nodeJSON) error {
	g := &v.GPUs
	spec := v.Node
	spec.GPUs = gpu.Devices{Count: g.Count, Model: g.Model, Unhealthy: g.Unhealthy}
	if err := cmp.Or(resolveTable(&spec.GPUs.Links, "Links", d.links, g.Links), resolveTable(&spec.GPUs.Allowed, "Allowed", d.allowed, g.Allowed),
		resolveTable(&spec.GPUs.MIG, "MIG", d.migs, g.MIG), resolveTable(&spec.GPUs.Cards, "Cards", d.cards, g.Cards)); err != nil {
		return err
	}
	id, err := d.cluster.AddNode(spec)
	if err != nil {
		return err
	}
	for _, name := range containers.SortedKeys(v.Overhead) {
		resource, err := d.findListedResource(id.Index(), name)
		if err != nil {
			return err
		}
		d.cluster.state().Usage().RestoreOverhead(id.Index(), resource, v.Overhead[name])
	}
	for i := range v.Placements {
		if err := d.restorePlacement(&v.Placements[i], id.Index()); err != nil {
			return fmt.Errorf("decoding Placements[%d]: %w", i, err)
		}
	}
	return nil
}

func (d *clusterDecoder) findListedResource(node int, name string) (int, error) {
	st := d.cluster.state()
	if resource := st.ResourceIndex(name); resource != state.None && st.Column(resource).Listed.Has(node) {
		return resource, nil
	}
	return 0, fmt.Errorf("%w usage: node %q has no resource %q", ErrInvalid, st.NodeName(node), name)
}

func (d *clusterDecoder) restorePlacement(v *placementJSON, node int) error {
	st, shape := d.cluster.state(), d.cluster.resolveShape(d.shapes[v.Shape])
	switch {
	case shape == nil:
		return fmt.Errorf("%w Shape: no shape has index %d", ErrInvalid, v.Shape)
	case st.PlacementByID(v.ID) != state.None:
		return fmt.Errorf("placement %q %w", v.ID, ErrExists)
	}
	allocation, err := v.NUMA.toAllocation(shape)
	if err != nil {
		return err
	}
	p, err := st.Archive().RestorePlacement(v.ID, shape, node, v.Grant, allocation, v.ArrivalTick)
	if err != nil {
		return err
	}
	for _, name := range containers.SortedKeys(v.Usage) {
		resource, err := d.findListedResource(node, name)
		u, source := v.Usage[name], state.UsageMeasured
		switch {
		case err != nil:
			return err
		case u.Amount < 0 || u.Covered < 0:
			return fmt.Errorf("%w Usage of %q: got Amount %d and Covered %d, expected values >= 0", ErrInvalid, name, u.Amount, u.Covered)
		case u.Apportioned:
			source = state.UsageApportioned
		}
		st.Usage().Restore(p, resource, state.PlacementUsage{Amount: u.Amount, Covered: u.Covered, Source: source})
		if st.Column(resource).PlacementUsage(p).Amount != u.Amount {
			return fmt.Errorf("%w: a usage of %d more of %q", ErrOverflow, u.Amount, name)
		}
	}
	return d.cluster.SetLifetime(Placement(st.PlacementHandle(p)), v.Lifetime)
}

// toAllocation returns nil if v is nil.
func (v *allocationJSON) toAllocation(s *state.Shape) (*numa.Allocation, error) {
	if v == nil {
		return nil, nil
	}
	var a numa.Allocation
	for _, name := range containers.SortedKeys(v.Amounts) {
		if !s.HasNUMA || !slices.Contains(s.Spec.NUMA.Resources, name) {
			return nil, fmt.Errorf("%w NUMA.Amounts: the request does not align %q", ErrInvalid, name)
		}
		a.Amounts[slices.Index(s.Spec.NUMA.Resources, name)] = v.Amounts[name]
	}
	for node, group := range v.MemoryGroups {
		if group > math.MaxUint8 {
			return nil, fmt.Errorf("%w NUMA.MemoryGroups: got %v, expected ids below %d", ErrInvalid, group, numa.MaxNodes)
		}
		a.Groups.Sets[node] = uint8(group)
	}
	return &a, nil
}
