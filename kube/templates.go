package kube

import (
	v1 "k8s.io/api/core/v1"

	"github.com/snug/snug/kube/internal/convert"
	"github.com/snug/snug/kube/internal/nodetemplate"
	"github.com/snug/snug/repack"
)

// A NodeTemplate describes a kind of node that could be added. Get one from
// [Adapter.NodeTemplates]. The shapes of its daemons belong to the adapter, and are valid until the
// adapter changes.
type NodeTemplate struct {
	// Type is for a [repack.Packer] or [repack.Planner]. The caller sets its price.
	Type  repack.NodeType
	Class NodeClass

	origin nodetemplate.Origin
}

func newNodeTemplate(t nodetemplate.Template) NodeTemplate {
	return NodeTemplate{Type: t.Type, Class: NodeClass(t.Class), origin: t.Origin}
}

// NodeTemplates returns a template for each kind of worker node in the cluster, in order of name.
// Each has the smallest name among its nodes. The result does not depend on the order of events.
//
// Nodes are of one kind if they have the same class, size, NUMA policy and permanent taints, and
// agree in every label that a pod, volume or DaemonSet selects. A template has the minimum capacity
// among its nodes, and the labels that they all share, except those that identify a single node,
// such as a local volume's. It has every daemon that selects it, whether or not that runs on any
// node yet.
//
// Type.Quotas holds what is left of the limits of a Karpenter NodePool, shared by all its templates.
// A kind of node that cannot be launched has a quota of zero CPUs, whose name gives the reason: it
// fails its NodePool's requirements, the NodePool is static, or it uses a capacity reservation,
// whose size is unknown. A label is omitted if some pod accepts fewer of its values than the
// NodePool's minValues, since Karpenter would launch no node for that pod.
//
// It takes time in proportion to the number of nodes and distinct pod specs.
func (a *Adapter) NodeTemplates() []NodeTemplate {
	built := a.templates.Build()
	templates := make([]NodeTemplate, len(built))
	for i, template := range built {
		templates[i] = newNodeTemplate(template)
	}
	return templates
}

// ResizeTemplate returns a template like t for instanceType, with the same pool, zone, capacity
// type and architecture. Its name is t's name, a slash and instanceType.
//
// capacity is that of the whole machine, as a catalogue lists it: cpu, memory, and any devices or
// other resources. What t's nodes reserve for the system is subtracted from it. The limits on pods,
// ephemeral storage and attached volumes are t's, unless capacity has them. Labels that describe
// the instance type are derived from its name and capacity where possible. Other such labels and
// t's NUMA topology are dropped. Daemons and the NodePool's requirements are matched again, and a
// requirement on a dropped label fails.
func (a *Adapter) ResizeTemplate(t NodeTemplate, instanceType string, capacity v1.ResourceList) (NodeTemplate, error) {
	resized, err := a.templates.Resize(nodetemplate.Template{Type: t.Type, Class: convert.NodeClass(t.Class), Origin: t.origin}, instanceType, capacity)
	return newNodeTemplate(resized), err
}
