package disruption

import (
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/snug/snug/fit"
)

// platformLabels are the node labels that a container image may be built for.
var platformLabels = [...]string{v1.LabelOSStable, v1.LabelArchStable}

// A nodeSummary holds what planning shapes depend on of the cluster's nodes.
type nodeSummary struct {
	platforms [len(platformLabels)][]string // the values of each label
	// defaultedResources are those of cpu and memory that every node has.
	defaultedResources []string
	// unmodelledNUMANodes are the sorted names of the nodes whose NUMA topology is not modelled.
	unmodelledNUMANodes []string
}

func summarizeNodes(cluster *fit.Cluster) nodeSummary {
	summary := nodeSummary{defaultedResources: []string{string(v1.ResourceCPU), string(v1.ResourceMemory)}}
	for node := range cluster.Nodes() {
		addPlatformOf(&summary.platforms, cluster, node)
		summary.defaultedResources = slices.DeleteFunc(summary.defaultedResources, func(name string) bool {
			return cluster.Balance(node, name).Capacity == 0
		})
	}
	return summary
}

// addPlatformOf adds the values of node's platformLabels to platforms, which stay sorted.
func addPlatformOf(platforms *[len(platformLabels)][]string, cluster *fit.Cluster, node fit.NodeID) {
	for i, key := range platformLabels {
		if value, ok := cluster.Label(node, key); ok {
			if index, found := slices.BinarySearch(platforms[i], value); !found {
				platforms[i] = slices.Insert(platforms[i], index, value)
			}
		}
	}
}

func (s *nodeSummary) hasSeveralPlatforms() bool {
	return slices.ContainsFunc(s.platforms[:], func(values []string) bool { return len(values) > 1 })
}

// findPlatforms records the platforms on which the ready pods of w run, or without any
// ready pod those of all its pods.
func (p *Policy) findPlatforms(w *workload) {
	anyReady := slices.ContainsFunc(w.groups, func(g *groupPolicy) bool { return g.eviction.Ready })
	for _, g := range w.groups {
		for _, pod := range g.Pods {
			if node := p.cache.Nodes[pod.NodeName]; node != nil && g.eviction.Ready == anyReady {
				addPlatformOf(&w.platforms, p.cache.Cluster, node.ID)
			}
		}
	}
}

// compilePlanningShape sets g.item.Shape to the request that a plan must find capacity
// for, if that differs from request, which is the one that g's pods are scheduled by.
func (p *Policy) compilePlanningShape(g *groupPolicy, request *fit.Request) {
	if request.Resources == nil {
		request.Resources = fit.Resources{}
	}
	// ScoreAs counts a missing request as kube-scheduler's scores do: 100m or 200Mi.
	for _, name := range p.nodes.defaultedResources {
		if scored := request.ScoreAs[name]; scored > request.Resources[name] {
			request.Resources[name], g.shapeDiffers = scored, true
		}
	}
	if !g.eviction.Daemon {
		p.applyTemplates(g, request)
		p.restrictPlatform(g, request)
		if constraint, ok := p.cache.Devices.MoveConstraint(request); ok {
			request.Constraints, g.shapeDiffers = append(request.Constraints, constraint), true
		}
		p.excludeAligningNodes(g, request)
		for _, constraint := range p.cache.Volumes.ListMoveConstraints(g.Attributes().Volumes) {
			request.Constraints, g.shapeDiffers = append(request.Constraints, constraint), true
		}
	}
	if request.Terminating {
		request.Terminating, g.shapeDiffers = false, true
	}
	if !g.shapeDiffers {
		return
	}
	maps.DeleteFunc(request.ScoreAs, func(name string, amount int64) bool { return amount <= request.Resources[name] })
	shape, err := p.compileShape(request)
	if err != nil {
		g.addPin("would be replaced by a pod that is not modelled: %v", err)
		return
	}
	if shape != g.Shape {
		g.item.Shape = shape
	}
}

// compileShape compiles request, and holds the reference to the shape in p.planningShapes.
func (p *Policy) compileShape(request *fit.Request) (fit.Shape, error) {
	shape, err := p.cache.Cluster.Compile(*request)
	if err == nil {
		p.planningShapes = append(p.planningShapes, shape)
	}
	return shape, err
}

// releasePreviousShapes makes the store hold the planning shapes of p in place of those of
// the previous Policy. The shapes do not depend on Options, so an earlier Policy of the same
// objects remains valid.
func (p *Policy) releasePreviousShapes() {
	for _, shape := range p.store.planningShapes {
		_ = p.cache.Cluster.Forget(shape) // it fails only if the adapter's caller has released it
	}
	p.store.planningShapes = p.planningShapes
}

// restrictPlatform keeps request off each operating system and architecture that is not
// known to work: one that neither its workload runs on nor its selectors name.
func (p *Policy) restrictPlatform(g *groupPolicy, request *fit.Request) {
	var term fit.NodeTerm
	for i, key := range platformLabels {
		if len(p.nodes.platforms[i]) < 2 || len(g.workload.platforms[i]) == 0 {
			continue
		}
		unproven := slices.DeleteFunc(slices.Clone(p.nodes.platforms[i]), func(value string) bool {
			return slices.Contains(g.workload.platforms[i], value) || selectsLabel(request, key, value)
		})
		if len(unproven) > 0 {
			term.Labels = append(term.Labels, fit.Requirement{Key: key, Operator: fit.NotIn, Values: unproven})
		}
	}
	if len(term.Labels) > 0 {
		g.addConstraint(request, term, "node(s) had an OS or architecture that the pod is not known to run on")
	}
}

// selectsLabel reports whether request requires or prefers the node label key=value.
func selectsLabel(request *fit.Request, key, value string) bool {
	namesValue := func(term fit.NodeTerm) bool {
		return slices.ContainsFunc(term.Labels, func(r fit.Requirement) bool {
			return r.Key == key && r.Operator == fit.In && slices.Contains(r.Values, value)
		})
	}
	return request.NodeSelector[key] == value || slices.ContainsFunc(request.NodeAffinity, namesValue) ||
		slices.ContainsFunc(request.PreferredNodes, func(p fit.NodePreference) bool { return namesValue(p.Term) })
}

// addConstraint limits the destinations of g's pods to the nodes that match term.
func (g *groupPolicy) addConstraint(request *fit.Request, term fit.NodeTerm, reason string) {
	request.Constraints = append(request.Constraints, fit.Constraint{Terms: []fit.NodeTerm{term}, Reason: reason})
	g.shapeDiffers = true
}
