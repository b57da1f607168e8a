// Package nodetemplate describes the nodes that an autoscaler could add. It groups existing
// nodes by kind, removes what is specific to one node or to its state, and adds the
// DaemonSet pods that a new node would run.
package nodetemplate

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/kube/internal/cache"
	"github.com/snug/snug/kube/internal/convert"
	"github.com/snug/snug/kube/internal/object"
	"github.com/snug/snug/kube/internal/resources"
	"github.com/snug/snug/kube/internal/volumes"
	"github.com/snug/snug/repack"
)

// A Builder holds DaemonSets and NodePools, and builds templates from them and the cached nodes.
type Builder struct {
	cache      *cache.Cache
	daemonSets map[object.Ref]fit.Shape
	nodePools  map[string]nodePool
}

// NewBuilder returns a builder that reads c.
func NewBuilder(c *cache.Cache) *Builder {
	return &Builder{c, map[object.Ref]fit.Shape{}, map[string]nodePool{}}
}

// A Template describes the nodes of one kind that could be added.
type Template struct {
	Type   repack.NodeType
	Class  convert.NodeClass
	Origin Origin
}

// An Origin holds what Resize needs to know about the existing nodes of a template.
type Origin struct {
	nodePool         string
	quota            *repack.Quota                // the remainder of the NodePool's limits, or nil
	daemonsWithRules []daemon                     // see listDaemonsWithRules
	labelRules       map[string][]fit.Requirement // see selectedKeys.rules
	hiddenLabels     map[string]string            // see hideOverselectedLabels

	observedDaemons             []daemon
	reservedCPU, reservedMemory int64
}

// Build returns a template for each kind of worker node, as kube.Adapter.NodeTemplates documents.
func (b *Builder) Build() []Template {
	var nodes []sampleNode
	for _, name := range slices.Sorted(maps.Keys(b.cache.Nodes)) {
		if n := b.cache.Nodes[name]; !n.Attributes.ControlPlane {
			nodes = append(nodes, b.newSampleNode(n))
		}
	}
	selected := b.findSelectedKeys()
	deletePerNodeLabels(nodes, selected)

	var kinds [][]sampleNode
	index, hasReadyNode := map[string]int{}, map[convert.NodeClass]bool{}
	for _, node := range nodes {
		hasReadyNode[node.Class] = hasReadyNode[node.Class] || !node.Unready
	}
	for _, node := range nodes {
		if node.Unready && hasReadyNode[node.Class] {
			continue // a node that is starting may not have all its labels and devices yet
		}
		key := node.equivalenceKey(selected.all)
		if _, ok := index[key]; !ok {
			index[key], kinds = len(kinds), append(kinds, nil)
		}
		kinds[index[key]] = append(kinds[index[key]], node)
	}
	byNode := b.groupDaemonsByNode()
	templates := make([]Template, len(kinds))
	quotas, daemonsWithRules := b.buildQuotas(nodes), b.listDaemonsWithRules()
	for i, kind := range kinds {
		t := &templates[i]
		*t = newTemplate(kind, byNode)
		t.Origin.quota, t.Origin.daemonsWithRules, t.Origin.labelRules = quotas[t.Origin.nodePool], daemonsWithRules, selected.rules
	}
	assignDaemons(templates, daemonsWithRules)
	for i := range templates {
		b.applyLaunchLimits(&templates[i], templates[i].lookupLabel)
	}
	return templates
}

// A sampleNode is an existing node without its transient state: cordon, limits, unhealthy devices
// and transient taints.
type sampleNode struct {
	fit.Node
	*convert.NodeAttributes
}

func (b *Builder) newSampleNode(n *cache.Node) sampleNode {
	startupTaints := b.nodePools[n.Attributes.NodePool].startupTaints
	spec, _ := b.cache.Cluster.Node(n.ID)
	b.cache.NUMA.Topology(spec.Name).Apply(&spec, true)
	spec.Cordoned, spec.Limits, spec.GPUs.Unhealthy = false, nil, 0
	spec.Taints = slices.DeleteFunc(spec.Taints, func(t fit.Taint) bool {
		return convert.IsTransientTaint(t.Key) || slices.ContainsFunc(startupTaints, func(s v1.Taint) bool { return s.Key == t.Key })
	})
	slices.SortFunc(spec.Taints, func(s, t fit.Taint) int { return strings.Compare(fmt.Sprint(s), fmt.Sprint(t)) })
	return sampleNode{spec, &n.Attributes}
}

// equivalenceKey returns a string that is the same for the nodes of one kind. It includes only the
// labels in selected. Machines of one type differ slightly in memory, so memory counts in whole
// GiB.
func (node sampleNode) equivalenceKey(selected map[string]bool) string {
	selectedLabels := maps.Clone(node.Labels)
	maps.DeleteFunc(selectedLabels, func(key, _ string) bool { return !selected[key] })
	return fmt.Sprintf("%#v %q %q %q %d %d %d %q %q %q %t %d", node.Class, selectedLabels, node.Taints, slices.Sorted(maps.Keys(node.Capacity)),
		node.Capacity[string(v1.ResourceCPU)], node.Capacity[string(v1.ResourceMemory)]>>30, node.GPUs.Count, node.GPUs.Model, node.GPUResource,
		node.NUMA.Policy, node.NUMA.PerContainer, len(node.NUMA.Nodes))
}

func newTemplate(nodes []sampleNode, daemons map[string][]daemon) Template {
	first := nodes[0]
	t := Template{Type: repack.NodeType{Name: first.Name, Node: first.Node, Pool: first.Class.Pool}, Class: first.Class, Origin: Origin{nodePool: first.NodePool}}
	spec := &t.Type.Node
	spec.Labels = labels.Merge(first.Labels, nil)
	for _, node := range nodes {
		maps.DeleteFunc(spec.Labels, func(key, value string) bool {
			other, ok := node.Labels[key]
			return !ok || other != value
		})
		for name, amount := range node.Capacity {
			spec.Capacity[name] = min(spec.Capacity[name], amount)
		}
		t.Origin.reservedCPU, t.Origin.reservedMemory = max(t.Origin.reservedCPU, node.ReservedCPU), max(t.Origin.reservedMemory, node.ReservedMemory)
		t.Origin.observedDaemons = append(t.Origin.observedDaemons, daemons[node.Name]...)
	}
	t.Origin.observedDaemons = selectLargestVariants(t.Origin.observedDaemons)
	if t.Origin.reservedCPU+t.Origin.reservedMemory > 0 {
		t.Type.Reserved = fit.Resources{string(v1.ResourceCPU): t.Origin.reservedCPU, string(v1.ResourceMemory): t.Origin.reservedMemory}
	}
	return t
}

// Resize returns a template like t for another instance type, whose whole machine has the
// given capacity, as kube.Adapter.ResizeTemplate documents.
func (b *Builder) Resize(t Template, instanceType string, capacity v1.ResourceList) (Template, error) {
	if t.Type.Name == "" || instanceType == "" {
		return Template{}, fmt.Errorf("%w resize: got template %q and instanceType %q, expected a template from Adapter.NodeTemplates and a non-empty instanceType", fit.ErrInvalid, t.Type.Name, instanceType)
	}
	spec, err := b.resizeSpec(&t, capacity)
	if err != nil {
		return Template{}, fmt.Errorf("instance type %q: %w", instanceType, err)
	}
	base := t
	base.Type.Node.Labels = labels.Merge(t.Origin.hiddenLabels, t.Type.Node.Labels)
	lookup := newResizedLabelLookup(&base, instanceType, capacity, spec.GPUs.Count)
	for key := range base.Type.Node.Labels {
		if value, state := lookup(key); state == labelKnown {
			spec.Labels[key] = value
		}
	}
	spec.Labels[v1.LabelInstanceTypeStable] = instanceType
	t.Type.Name, t.Type.Node, t.Type.Price = t.Type.Name+"/"+instanceType, spec, 0
	t.Class.InstanceType = instanceType
	templates := []Template{t}
	assignDaemons(templates, t.Origin.daemonsWithRules)
	b.applyLaunchLimits(&templates[0], lookup)
	return templates[0], nil
}

// resizeSpec returns the spec, without labels, of a node like t's with another capacity.
func (b *Builder) resizeSpec(t *Template, capacity v1.ResourceList) (spec fit.Node, err error) {
	spec = fit.Node{Labels: map[string]string{}, Taints: slices.Clone(t.Type.Node.Taints)}
	if spec.Capacity, err = resources.ConvertList(capacity); err != nil {
		return spec, err
	}
	if spec.GPUResource, spec.GPUs.Count, err = b.cache.Converter.ExtractDevices(spec.Capacity); err != nil {
		return spec, err
	}
	if pods, ok := capacity[v1.ResourcePods]; ok {
		spec.Capacity[fit.Pods] = pods.Value()
	}
	for name, amount := range t.Type.Node.Capacity {
		_, given := spec.Capacity[name]
		if !given && (name == fit.Pods || name == string(v1.ResourceEphemeralStorage) || volumes.IsAttachResource(name)) {
			spec.Capacity[name] = amount
		}
	}
	cpu, memory := string(v1.ResourceCPU), string(v1.ResourceMemory)
	spec.Capacity[cpu] = max(0, spec.Capacity[cpu]-t.Origin.reservedCPU)
	spec.Capacity[memory] = max(0, spec.Capacity[memory]-t.Origin.reservedMemory)
	return spec, nil
}
