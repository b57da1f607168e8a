package planner

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/kube"
	"github.com/snug/snug/kube/internal/catalog"
	"github.com/snug/snug/kube/internal/cli/printer"
	"github.com/snug/snug/kube/internal/scaleup"
	"github.com/snug/snug/repack"
)

// nodeTypeInfo holds what the output says about a node type, besides its name.
type nodeTypeInfo struct {
	class      kube.NodeClass
	sampleNode string // the node of the input that the type was derived from
	price      float64
	hasPrice   bool
	estimate   *Estimate // set for a type from the catalog, whose size differs from that of sampleNode
}

// listNodeTypes returns the types of node that could be added: those in the cluster, and
// the same in each size of the catalogue. It records their details in p.nodeTypes.
func (p *Planner) listNodeTypes() (types []repack.NodeType, err error) {
	templates := p.snapshot.Adapter.NodeTemplates()
	p.nodeTypes = map[string]nodeTypeInfo{}
	isReported := map[string]bool{"": true}
	for _, t := range templates {
		if reason := catalog.FindLaunchError(&t.Type); !isReported[reason] {
			isReported[reason] = true
			p.diagnostics.Warnf("no node like %s can be added: %s", t.Type.Name, reason)
		}
		price, hasPrice := p.Policy.Prices.Of(t.Class.InstanceType, t.Class.CapacityType)
		t.Type.Price = price
		p.nodeTypes[t.Type.Name] = nodeTypeInfo{class: t.Class, sampleNode: t.Type.Name, price: price, hasPrice: hasPrice}
		types = append(types, t.Type)
	}
	if !p.flags.IsCatalog {
		return types, nil
	}
	listed, err := catalog.Templates(p.snapshot.Adapter, templates, p.Policy.Prices.Offers(), p.deviceResource)
	for _, t := range listed {
		sampleNode, _, _ := strings.Cut(t.Type.Name, "/")
		estimate := &Estimate{AllocatableMemory: t.EstimatedMemory, MaxPods: t.EstimatedPods}
		p.nodeTypes[t.Type.Name] = nodeTypeInfo{class: t.Class, sampleNode: sampleNode, price: t.Type.Price, hasPrice: true, estimate: estimate}
		types = append(types, t.Type)
	}
	return types, err
}

// PackOptions returns the options for packing pending pods onto the existing schedulable nodes.
func (p *Planner) PackOptions() repack.PackOptions {
	schedulable := new(fit.NodeSet)
	for id := range p.snapshot.Cluster.Nodes() {
		if p.Rules.Mobility.WhyClosed(id) == "" {
			schedulable.Add(id)
		}
	}
	return repack.PackOptions{Filter: fit.Filter{Nodes: schedulable}, Work: p.Policy.Work}
}

// ProvisioningOptions returns [Planner.PackOptions] with the types of node that may be added.
func (p *Planner) ProvisioningOptions() (o repack.PackOptions, err error) {
	o = p.PackOptions()
	if o.Types, err = p.listNodeTypes(); err != nil {
		return o, err
	}
	if p.flags.IsCatalog { // a catalogue lists every type that is available
		o.Types = slices.DeleteFunc(o.Types, func(t repack.NodeType) bool { return !p.nodeTypes[t.Name].hasPrice })
	}
	// The packer would treat a type without a price as free of charge.
	if slices.ContainsFunc(o.Types, func(t repack.NodeType) bool { return t.Price == 0 }) || p.Policy.Objective == repack.FewestNodes {
		scaleup.PriceByCount(o.Types)
	}
	return o, nil
}

// An Addition is a number of new nodes of one type.
type Addition struct {
	Count        int       `json:"count"`
	Like         string    `json:"like"`
	Pool         string    `json:"pool"`
	InstanceType string    `json:"instance_type,omitempty"`
	CapacityType string    `json:"capacity_type,omitempty"`
	Zone         string    `json:"zone,omitempty"`
	Price        float64   `json:"price,omitzero"` // of one node
	FromCatalog  bool      `json:"from_catalog,omitzero"`
	Estimate     *Estimate `json:"estimated,omitzero"`
	Names        []string  `json:"names"`
}

// An Estimate holds the amounts of a catalog's type that were derived from the cluster's nodes.
// An amount is 0 if the catalog gives it.
type Estimate struct {
	AllocatableMemory int64 `json:"allocatable_memory,omitzero"` // in bytes
	MaxPods           int64 `json:"max_pods,omitzero"`
}

// GroupAdditions groups the added nodes by type, sorted by type name.
func (p *Planner) GroupAdditions(added []repack.Addition) (additions []Addition) {
	namesByType := map[string][]string{}
	for _, a := range added {
		namesByType[a.Type] = append(namesByType[a.Type], a.Name)
	}
	for _, typeName := range slices.Sorted(maps.Keys(namesByType)) {
		t, names := p.nodeTypes[typeName], namesByType[typeName]
		additions = append(additions, Addition{
			Count: len(names), Like: t.sampleNode, Pool: t.class.Pool, InstanceType: t.class.InstanceType, CapacityType: t.class.CapacityType,
			Zone: t.class.Zone, Price: t.price, FromCatalog: t.estimate != nil, Estimate: t.estimate, Names: names,
		})
	}
	return additions
}

// String returns a phrase such as "2 nodes like a (pool general, in zone-a)".
func (a Addition) String() string {
	kind, details := "like "+a.Like, []string{"pool " + a.Pool, a.InstanceType, a.CapacityType}
	if a.FromCatalog {
		kind = "of type " + a.InstanceType
	}
	if a.FromCatalog || a.InstanceType == a.Pool {
		details[1] = ""
	}
	if a.Zone != "" {
		details = append(details, "in "+a.Zone)
	}
	if a.Price > 0 {
		details = append(details, "at "+printer.FormatPrice(a.Price)+printer.Pluralize(a.Count, "", " each"))
	}
	if e := a.Estimate; e != nil && e.AllocatableMemory > 0 {
		details = append(details, fmt.Sprintf("an estimated %.1fGi allocatable", float64(e.AllocatableMemory)/(1<<30)))
	}
	if e := a.Estimate; e != nil && e.MaxPods > 0 {
		details = append(details, fmt.Sprintf("an estimated limit of %d pods", e.MaxPods))
	}
	details = slices.DeleteFunc(details, func(s string) bool { return s == "" })
	return fmt.Sprintf("%s %s (%s)", printer.FormatCount(a.Count, "node"), kind, strings.Join(details, ", "))
}
