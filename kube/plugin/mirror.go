package plugin

import (
	"errors"
	"slices"
	"sync"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/utils/lru"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/fragment"
	"github.com/snug/snug/kube"
	"github.com/snug/snug/kube/internal/numa"
	"github.com/snug/snug/kube/internal/resources"
)

// maxObservedPods is the number of pod UIDs that are kept so that a retried pod counts once
// in the mix. It is twice the mix's window, after which an observation has almost no weight.
const maxObservedPods = 16384

// A mirror keeps a fit.Cluster equal to the scheduler's snapshot, and learns a mix from its pods.
type mirror struct {
	converter *kube.Adapter // used only for conversion; it holds no objects
	cluster   *fit.Cluster
	numa      *numa.Store

	conversionMutex sync.Mutex // for parallel calls of Filter

	nodesByName  map[string]*mirroredNode
	nodesByIndex []*mirroredNode            // by fit.NodeID.Index
	slots        []snapshotSlot             // in the order of the last snapshot
	staleNodes   map[*mirroredNode]struct{} // those that a topology has changed since the last sync
	syncCount    uint64
	// sawGroupCycle is true if the last sync was in a pod group's scheduling cycle.
	sawGroupCycle bool

	mix          *fragment.Mix
	observedPods *lru.Cache // of UIDs
}

// A snapshotSlot is one element of the snapshot's node list. The list rarely changes, so
// comparing slots finds the modified nodes without a map lookup for each.
type snapshotSlot struct {
	info       fwk.NodeInfo
	generation int64
	node       *mirroredNode
}

// A mirroredNode is a node as last synchronized. The scheduler never modifies an API object
// in place, so equal pointers imply equal objects.
type mirroredNode struct {
	id       fit.NodeID // zero if the node could not be converted
	info     fwk.NodeInfo
	object   *v1.Node
	podInfos []fwk.PodInfo
	pods     map[types.UID]*mirroredPod
	lastSync uint64
}

type mirroredPod struct {
	placementID    string
	shape          fit.Shape    // zero if the pod could not be converted
	alignedRequest *fit.Request // nil unless some node aligns the pod
	object         *v1.Pod
	lastSync       uint64

	isStale         bool // object must be converted again
	mayBeUnreported bool // as in numa.PodStatus
}

func (p *mirroredPod) setRequest(r fit.Request) {
	p.alignedRequest = nil
	if len(r.NUMA.Resources) > 0 {
		p.alignedRequest = new(keepAmounts(r))
	}
}

func newMirror(converter *kube.Adapter) *mirror {
	c := fit.NewCluster()
	return &mirror{converter: converter, cluster: c, numa: numa.NewStore(),
		nodesByName: map[string]*mirroredNode{}, staleNodes: map[*mirroredNode]struct{}{},
		mix: fragment.NewMix(c, fragment.MixOptions{}), observedPods: lru.New(maxObservedPods)}
}

// convertPod returns pod's resource requests, alignment and node constraints. It omits inter-pod
// constraints, which the scheduler enforces and which would only multiply shapes.
func (m *mirror) convertPod(pod *v1.Pod) (fit.Request, error) {
	r, err := m.converter.ConvertPod(pod)
	if err == nil && !m.numa.IsEmpty() {
		m.numa.UpdateRequest(&r, numa.ReadAttributes(pod, resources.QoSClassOf(pod)))
	}
	return fit.Request{
		Resources: r.Resources, GPU: r.GPU, GPUResource: r.GPUResource, NUMA: r.NUMA,
		NodeSelector: r.NodeSelector, NodeAffinity: r.NodeAffinity, Tolerations: r.Tolerations,
	}, err
}

// compileShape returns the result of convertPod and its shape, which the caller must release.
func (m *mirror) compileShape(pod *v1.Pod) (request fit.Request, shape fit.Shape, err error) {
	if request, err = m.convertPod(pod); err == nil {
		shape, err = m.cluster.Compile(request)
	}
	return request, shape, err
}

func (m *mirror) releaseShape(s fit.Shape) {
	_ = m.cluster.Forget(s) // fails only for the zero shape
}

// observePod adds pod, whose shape is given, to the mix once. DaemonSet and static pods
// are excluded: they start with their node, so no capacity need be kept for them.
func (m *mirror) observePod(logger klog.Logger, pod *v1.Pod, shape fit.Shape) {
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil && (owner.Kind == "DaemonSet" || owner.Kind == "Node") {
		return
	}
	if _, observed := m.observedPods.Get(pod.UID); observed {
		return
	}
	m.observedPods.Add(pod.UID, struct{}{})
	if err := m.mix.Observe(shape); err != nil {
		logger.V(2).Info("Cannot add the pod to the workload mix", "plugin", Name, "pod", klog.KObj(pod), "err", err)
	}
}

// syncSnapshot updates the cluster from the nodes of snapshot whose generation changed.
//
// While it schedules a pod group, the scheduler adds members to the snapshot and removes
// them without changing any generation. During such a cycle (isGroupCycle) and in the
// first one after it, the pods of every node are therefore compared too.
func (m *mirror) syncSnapshot(logger klog.Logger, snapshot []fwk.NodeInfo, isGroupCycle bool) {
	m.syncCount++
	comparePods := isGroupCycle || m.sawGroupCycle
	m.sawGroupCycle = isGroupCycle
	if len(m.slots) != len(snapshot) {
		m.slots = make([]snapshotSlot, len(snapshot))
	}
	listChanged := len(m.nodesByName) != len(snapshot)
	for i, info := range snapshot {
		slot := &m.slots[i]
		if slot.info != info {
			*slot, listChanged = snapshotSlot{info: info, node: m.findOrAddNode(info.Node().Name)}, true
		} else if slot.generation == info.GetGeneration() && (!comparePods || slices.Equal(slot.node.podInfos, info.GetPods())) {
			continue
		}
		slot.generation, slot.node.info = info.GetGeneration(), info
		m.syncNode(logger, slot.node)
	}
	if listChanged {
		m.removeDeletedNodes()
	}
	for n := range m.staleNodes {
		m.syncNode(logger, n)
	}
}

// syncNode updates the spec and the pods of n from n.info.
func (m *mirror) syncNode(logger klog.Logger, n *mirroredNode) {
	delete(m.staleNodes, n)
	isKnown := n.id != fit.NodeID{}
	if err := errors.Join(m.syncSpec(n, n.info.Node()), m.syncPods(logger, n, isKnown), m.reconcileNUMA(n)); err != nil {
		logger.Error(err, "The node's scores may be wrong", "plugin", Name, "node", n.info.Node().Name)
	}
}

func (m *mirror) findOrAddNode(name string) *mirroredNode {
	if m.nodesByName[name] == nil {
		m.nodesByName[name] = &mirroredNode{pods: map[types.UID]*mirroredPod{}}
	}
	return m.nodesByName[name]
}

func (m *mirror) removeDeletedNodes() {
	for _, slot := range m.slots {
		slot.node.lastSync = m.syncCount
	}
	for name, n := range m.nodesByName {
		if n.lastSync == m.syncCount {
			continue
		}
		if m.cluster.RemoveNode(n.id) == nil { // fails only for a node that was never added
			m.nodesByIndex[n.id.Index()] = nil
		}
		for _, p := range n.pods {
			m.releaseShape(p.shape)
		}
		delete(m.nodesByName, name)
		delete(m.staleNodes, n)
	}
}

// nodeInfo returns the scheduler's state of a node of the cluster.
func (m *mirror) nodeInfo(id fit.NodeID) fwk.NodeInfo { return m.nodesByIndex[id.Index()].info }

func (m *mirror) syncSpec(n *mirroredNode, object *v1.Node) error {
	if n.object == object {
		return nil
	}
	n.object = object
	spec, err := m.converter.ConvertNode(object)
	if err != nil {
		return err
	}
	m.numa.Topology(object.Name).Apply(&spec, false)
	if n.id != (fit.NodeID{}) {
		return m.cluster.UpdateNode(n.id, spec)
	}
	if n.id, err = m.cluster.AddNode(spec); err != nil {
		return err
	}
	for len(m.nodesByIndex) <= n.id.Index() {
		m.nodesByIndex = append(m.nodesByIndex, nil)
	}
	m.nodesByIndex[n.id.Index()] = n
	return nil
}

// syncPods updates the pods of n. If an earlier sync had the node (isKnown), the pods that it
// did not have may be newer than the node's topology.
func (m *mirror) syncPods(logger klog.Logger, n *mirroredNode, isKnown bool) (err error) {
	podInfos := n.info.GetPods()
	if n.id == (fit.NodeID{}) || len(podInfos) > 0 && slices.Equal(n.podInfos, podInfos) {
		return nil
	}
	n.podInfos = append(n.podInfos[:0], podInfos...)
	// Deleted pods are released first, so that their devices are free for the added ones.
	for _, info := range podInfos {
		if p := n.pods[info.GetPod().UID]; p != nil {
			p.lastSync = m.syncCount
		}
	}
	for uid, p := range n.pods {
		if p.lastSync != m.syncCount {
			placement, _ := m.cluster.LookupPlacement(p.placementID)
			_ = m.cluster.Release(placement) // fails only for a pod that was never recorded
			m.releaseShape(p.shape)
			delete(n.pods, uid)
		}
	}
	for _, info := range podInfos {
		object := info.GetPod()
		p := n.pods[object.UID]
		if p == nil {
			// The ID includes the node's name, because a pod whose binding failed may be seen on
			// its new node before its old one is synchronized.
			p = &mirroredPod{placementID: n.object.Name + "/" + string(object.UID), mayBeUnreported: isKnown}
			n.pods[object.UID] = p
		}
		if p.object != object || p.isStale {
			isNew := p.object == nil
			p.object, p.isStale = object, false
			p.mayBeUnreported = p.mayBeUnreported || object.Status.Phase == v1.PodPending
			err = errors.Join(err, m.recordPod(logger, n, p, isNew))
		}
	}
	return err
}

// recordPod records p on n, or updates its requests.
func (m *mirror) recordPod(logger klog.Logger, n *mirroredNode, p *mirroredPod, isNew bool) error {
	request, shape, err := m.compileShape(p.object)
	if err != nil {
		return err
	}
	if isNew {
		m.observePod(logger, p.object, shape)
	}
	if _, err = m.cluster.Record(p.placementID, shape, fit.Pick{Node: n.id}); err == nil {
		p.shape, shape = shape, p.shape
		p.setRequest(request)
	}
	m.releaseShape(shape)
	return err
}
