package plugin

import (
	"context"
	"errors"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/kube/internal/numa"
	"github.com/snug/snug/kube/internal/object"
)

// alignmentKey is the key of an alignmentState in the cycle state.
const alignmentKey fwk.StateKey = Name + "/alignment"

// An alignmentState holds the request of an aligned pod for Filter. It is immutable.
type alignmentState struct {
	request fit.Request
	shape   fit.Shape // in the mirror; valid while it equals plugin.alignedShape
}

func (s *alignmentState) Clone() fwk.StateData { return s }

// keepAmounts returns the part of r that decides its alignment.
func keepAmounts(r fit.Request) fit.Request {
	return fit.Request{Resources: r.Resources, GPU: r.GPU, GPUResource: r.GPUResource, NUMA: r.NUMA, Waive: fit.RuleCordon | fit.RuleTaints}
}

// writeAlignment prepares Filter for a pod with an aligned request.
func (p *plugin) writeAlignment(cycle fwk.CycleState, request fit.Request) error {
	request = keepAmounts(request)
	shape, err := p.mirror.cluster.Compile(request)
	if err != nil {
		return err
	}
	p.mirror.releaseShape(p.alignedShape)
	p.alignedShape = shape
	cycle.Write(alignmentKey, &alignmentState{request, shape})
	return nil
}

// Filter rejects a node whose kubelet would fail the pod with a TopologyAffinityError.
func (p *plugin) Filter(ctx context.Context, cycle fwk.CycleState, pod *v1.Pod, info fwk.NodeInfo) *fwk.Status {
	data, _ := cycle.Read(alignmentKey)
	alignment, isAligned := data.(*alignmentState)
	if !isAligned {
		return nil
	}
	if !isProbe(ctx) { // PreFilter holds the lock during a probe
		p.mu.RLock()
		defer p.mu.RUnlock()
	}
	n := p.mirror.nodesByName[info.Node().Name]
	if n == nil || !p.mirror.hasTopology(n) {
		return nil
	}
	cluster, node, shape := p.mirror.cluster, n.id, alignment.shape
	if shape != p.alignedShape || !slices.Equal(n.podInfos, info.GetPods()) {
		var err error
		if cluster, node, err = p.mirror.simulateNode(n, info.GetPods()); err == nil {
			shape, err = cluster.Compile(alignment.request)
		}
		if err != nil {
			return fwk.AsStatus(err)
		}
	}
	var explanation fit.Explanation
	cluster.ExplainNode(&explanation, shape, node)
	if explanation.Available > 0 || explanation.Reasons[0].Rule != fit.RuleNUMA {
		return nil // the node's totals are left to NodeResourcesFit
	}
	p.topologies.recordRejection(pod)
	return fwk.NewStatus(fwk.Unschedulable, explanation.Reasons[0].String())
}

func (m *mirror) hasTopology(n *mirroredNode) bool {
	return n.id != fit.NodeID{} && m.numa.Topology(n.info.Node().Name) != nil
}

// applyTopologies stores changed topologies. The next syncSnapshot updates the nodes that they affect.
func (m *mirror) applyTopologies(logger klog.Logger, changes map[string]*unstructured.Unstructured) {
	for name, obj := range changes {
		event := object.Upsert
		if obj == nil {
			event = object.Delete
		}
		change, err := m.numa.ApplyTopology(object.Ref{Name: name}, obj, event)
		if err != nil {
			logger.Error(err, "Cannot read the NodeResourceTopology", "plugin", Name, "node", name)
		}
		if n := m.nodesByName[name]; n != nil && change.Topology {
			n.object, m.staleNodes[n] = nil, struct{}{}
			for _, p := range n.pods {
				p.mayBeUnreported = p.object.Status.Phase == v1.PodPending
			}
		}
		if change.Resources { // every pod may now align other resources
			for _, n := range m.nodesByName {
				n.podInfos, m.staleNodes[n] = nil, struct{}{}
				for _, p := range n.pods {
					p.isStale = true
				}
			}
		}
	}
}

// describePod returns p for package numa.
func (p *mirroredPod) describePod() numa.Pod {
	status := numa.ReadPodStatus(p.object)
	status.MayBeUnreported = status.MayBeUnreported || p.mayBeUnreported
	return numa.Pod{Placement: p.placementID, Status: status}
}

// reconcileNUMA records the NUMA nodes of the pods on n, assumed ones included.
func (m *mirror) reconcileNUMA(n *mirroredNode) error {
	if !m.hasTopology(n) {
		return nil
	}
	var pods []numa.Pod
	for _, uid := range slices.Sorted(maps.Keys(n.pods)) {
		if p := n.pods[uid]; p.alignedRequest != nil {
			pods = append(pods, p.describePod())
		}
	}
	return m.numa.Reconcile(m.cluster, n.id, pods)
}

// simulateNode returns a cluster that has only n, with the aligned pods of podInfos in place of its
// own. The framework filters such nodes when it removes victims or adds nominated pods.
func (m *mirror) simulateNode(n *mirroredNode, podInfos []fwk.PodInfo) (*fit.Cluster, fit.NodeID, error) {
	cluster := fit.NewCluster()
	spec, _ := m.cluster.Node(n.id)
	node, err := cluster.AddNode(spec)
	if err != nil {
		return nil, node, err
	}
	var pods []numa.Pod
	for _, info := range podInfos {
		p := n.pods[info.GetPod().UID]
		if p == nil {
			p = &mirroredPod{placementID: string(info.GetPod().UID), object: info.GetPod(), mayBeUnreported: true}
			m.conversionMutex.Lock()
			request, _ := m.convertPod(p.object) // on error, the pod aligns nothing
			m.conversionMutex.Unlock()
			p.setRequest(request)
		}
		if p.alignedRequest == nil {
			continue
		}
		// An added pod has no placement, and gets its NUMA nodes once the victims have freed theirs.
		grant := gpu.Grant{}.WithUnknownNUMANodes()
		if placement, ok := m.cluster.LookupPlacement(p.placementID); ok {
			held, _ := m.cluster.Placement(placement)
			grant = held.GPUs
		}
		shape, compileErr := cluster.Compile(*p.alignedRequest)
		_, recordErr := cluster.Record(p.placementID, shape, fit.Pick{Node: node, GPUs: grant})
		err, pods = errors.Join(err, compileErr, recordErr), append(pods, p.describePod())
	}
	if err != nil {
		return nil, node, err
	}
	return cluster, node, m.numa.Simulate(cluster, node, pods)
}
