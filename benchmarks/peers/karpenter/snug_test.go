package karpenter

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/repack"
)

// A snugCluster is an autoscaler built on package repack.
type snugCluster struct {
	tb        testing.TB
	nodes     map[string]*node
	cluster   *fit.Cluster
	types     []repack.NodeType
	offerings map[string]node // by type name; without pods
}

func buildNodeSpec(name string, n node) fit.Node {
	return fit.Node{Name: name, Capacity: fit.Resources{"cpu": n.typ.milliCPU, "memory": n.typ.memory, fit.Pods: n.typ.pods},
		Labels: map[string]string{v1.LabelHostname: name, v1.LabelTopologyZone: n.zone, v1.LabelInstanceTypeStable: n.typ.name}}
}

func newSnugCluster(tb testing.TB, catalog []*instanceType, nodes map[string]*node) autoscaler {
	s := &snugCluster{tb: tb, nodes: nodes, cluster: fit.NewCluster(), offerings: map[string]node{}}
	for _, typ := range catalog {
		for _, zone := range zones {
			name := typ.name + "-" + zone
			s.offerings[name] = node{typ: typ, zone: zone}
			s.types = append(s.types, repack.NodeType{Name: name, Price: typ.price, Node: buildNodeSpec(name, s.offerings[name])})
		}
	}
	for _, name := range slices.Sorted(maps.Keys(nodes)) {
		id, err := s.cluster.AddNode(buildNodeSpec(name, *nodes[name]))
		requireNoError(tb, err)
		for _, pod := range slices.Sorted(maps.Keys(nodes[name].pods)) {
			_, err := s.cluster.Record(pod, s.compileShape(nodes[name].pods[pod]), fit.Pick{Node: id})
			requireNoError(tb, err)
		}
	}
	return s
}

func (s *snugCluster) compileShape(d *deployment) fit.Shape {
	request := fit.Request{Resources: fit.Resources{"cpu": d.milliCPU, "memory": d.memory}, Labels: map[string]string{"app": d.name}}
	selector := []fit.Requirement{{Key: "app", Operator: fit.In, Values: []string{d.name}}}
	if d.spreadsOverZones {
		// Karpenter counts every zone of the NodePool as a domain, even one without nodes.
		request.Spread = []fit.Spread{{Selector: selector, TopologyKey: v1.LabelTopologyZone, MaxSkew: 1, MinDomains: len(zones)}}
	}
	if d.isOnePerNode {
		request.AntiAffinity = []fit.Term{{Selector: selector, TopologyKey: v1.LabelHostname}}
	}
	shape, err := s.cluster.Compile(request)
	requireNoError(s.tb, err)
	return shape
}

func (s *snugCluster) addNodes(additions []repack.Addition) {
	for _, addition := range additions {
		n := s.offerings[addition.Type]
		n.pods = map[string]*deployment{}
		s.nodes[addition.Name] = &n
	}
}

func (s *snugCluster) provisionPods(deployments []*deployment) {
	var demands []repack.Demand
	for _, d := range deployments {
		demands = append(demands, repack.Demand{Shape: s.compileShape(d), Count: d.replicas})
	}
	packer, err := repack.NewPacker(s.cluster, repack.PackOptions{Types: s.types})
	requireNoError(s.tb, err)
	var packing repack.Packing
	requireNoError(s.tb, packer.Pack(s.tb.Context(), &packing, demands...))
	s.addNodes(packing.Added)
	for k, item := range packing.Items {
		s.nodes[item.Node].pods[fmt.Sprint("pod-", k)] = deployments[item.Demand]
	}
}

func (s *snugCluster) consolidateNodes() (moveCount int) {
	planner, err := repack.NewPlanner(s.cluster, repack.PlanOptions{Types: s.types, Host: func(id fit.NodeID) repack.Host {
		return repack.Host{Price: s.nodes[s.cluster.NodeName(id)].typ.price}
	}})
	requireNoError(s.tb, err)
	var plan repack.Plan
	requireNoError(s.tb, planner.Consolidate(s.tb.Context(), &plan))
	s.addNodes(plan.Added)
	for _, move := range plan.Moves {
		s.nodes[move.To].pods[move.ID] = s.nodes[move.From].pods[move.ID]
		delete(s.nodes[move.From].pods, move.ID)
	}
	for _, name := range plan.Freed {
		delete(s.nodes, name)
	}
	return len(plan.Moves)
}
