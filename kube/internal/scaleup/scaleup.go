// Package scaleup finds the nodes to add so that a pod or a gang fits, with no move.
package scaleup

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/kube"
	"github.com/snug/snug/repack"
	"github.com/snug/snug/topology"
)

// PriceByCount sets the prices of types so that the cheapest addition has the fewest nodes, and then the smallest.
func PriceByCount(types []repack.NodeType) {
	for i, t := range types {
		const coresPerDevice = 100 // so that devices decide the size before cores do
		cores := float64(t.Node.Capacity["cpu"])/1000 + coresPerDevice*float64(t.Node.GPUs.Count)
		types[i].Price = 1 + cores/(cores+coresPerDevice)/1000
	}
}

// ProvisionGang returns the cheapest nodes to add for the gang of r, and the domain that they must join if the gang
// has a level. It tries bestDomain first, if that is not empty. It returns no
// nodes if none would help.
func ProvisionGang(ctx context.Context, c *fit.Cluster, o repack.PackOptions, r *kube.GangRequest, bestDomain string) (added []repack.Addition, domain string, err error) {
	level := r.Gang.Required
	if level == "" {
		if added, err = packGang(ctx, c, o, r); added != nil || err != nil {
			return added, "", err
		}
		// Parts that are each confined to a level fit if all are in one domain of the lowest such level.
		for _, key := range r.Fabric.Levels() {
			if slices.ContainsFunc(r.Gang.Parts, func(p topology.Part) bool { return p.Within == key }) {
				level = key
			}
		}
	}
	if level == "" {
		return nil, "", nil
	}
	domains := []string{bestDomain}
	for id := range c.Nodes() {
		if value, _ := c.Label(id, level); !slices.Contains(domains, value) && len(domains) <= maxDomains {
			domains = append(domains, value)
		}
	}
	for _, domain := range slices.DeleteFunc(domains, func(name string) bool { return name == "" }) {
		if added, err = packGang(ctx, c, restrictToDomain(c, o, r.Fabric, level, domain), r); added != nil || err != nil {
			return added, domain, err
		}
	}
	return nil, "", nil
}

// maxDomains bounds the time spent on a gang that no domain can take.
const maxDomains = 128

// restrictToDomain returns o restricted to the nodes whose label level has the value domain.
// The node types get the labels of that domain and of the domains that contain it.
func restrictToDomain(c *fit.Cluster, o repack.PackOptions, f *topology.Fabric, level, domain string) repack.PackOptions {
	allowed, types := o.Filter.Nodes, o.Types
	o.Filter.Nodes, o.Types = new(fit.NodeSet), nil
	var member fit.NodeID
	hasLevel := map[string]bool{} // by node name
	for id := range c.Nodes() {
		value, _ := c.Label(id, level)
		hasLevel[c.NodeName(id)] = value != ""
		if value != domain {
			continue
		}
		member = id
		if allowed == nil || allowed.Has(id) {
			o.Filter.Nodes.Add(id)
		}
	}
	levels := f.Levels()
	for _, t := range types {
		if templateNode, _, _ := strings.Cut(t.Name, "/"); !hasLevel[templateNode] {
			continue
		}
		t.Node.Labels = maps.Clone(t.Node.Labels)
		for _, key := range levels[:slices.Index(levels, level)+1] {
			t.Node.Labels[key], _ = c.Label(member, key)
		}
		o.Types = append(o.Types, t)
	}
	return o
}

// packGang returns the nodes that the packer adds, if the gang then fits with its levels.
func packGang(ctx context.Context, c *fit.Cluster, o repack.PackOptions, r *kube.GangRequest) ([]repack.Addition, error) {
	var demands []repack.Demand
	hasLevels := r.Gang.Required != ""
	for _, part := range r.Gang.Parts {
		count := part.Count
		for _, node := range part.Survivors {
			if node != (fit.NodeID{}) {
				count--
			}
		}
		demands = append(demands, repack.Demand{Shape: part.Shape, Count: count})
		hasLevels = hasLevels || part.Within != ""
	}
	packer, err := repack.NewPacker(c, o)
	if err != nil {
		return nil, err
	}
	var packing repack.Packing
	if err := packer.Pack(ctx, &packing, demands...); err != nil || len(packing.Leftovers) > 0 {
		return nil, err
	}
	if !hasLevels {
		return packing.Added, nil
	}
	var trial fit.Cluster
	c.CopyTo(&trial)
	for _, a := range packing.Added {
		i := slices.IndexFunc(o.Types, func(t repack.NodeType) bool { return t.Name == a.Type })
		if _, err := o.Types[i].AddTo(&trial, a.Name); err != nil {
			return nil, err
		}
	}
	if err = topology.NewPlacer(&trial, r.Fabric).Best(new(topology.Result), r.Gang); errors.Is(err, fit.ErrNoFit) {
		return nil, nil
	}
	return packing.Added, err
}
