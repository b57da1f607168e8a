package numa

import (
	"errors"
	"maps"

	"k8s.io/apimachinery/pkg/types"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
)

// A NodeResourceTopology reports what is available in each zone, but not which pod holds what,
// and it lags behind the pods. Each aligned pod is therefore recorded in one of three ways:
//
//   - If the report does not include it yet, on the zones that its kubelet is predicted to choose.
//   - If the report includes it and an annotation names its zone, on that zone. Its amounts are
//     taken out of the zone's Used, so that releasing it frees them.
//   - Otherwise with unknown NUMA nodes. Its amounts stay in Used.

// A Pod is an aligned pod that has a placement.
type Pod struct {
	PodID
	Status PodStatus
}

// A PodID distinguishes a pod from earlier ones with the same placement ID.
type PodID struct {
	Placement string
	UID       types.UID
}

// A podRecord is the state of a pod under one report.
type podRecord struct {
	holding
	shape      fit.Shape
	status     PodStatus
	isReported bool
	hasLeft    bool
}

// A nodeRecord holds the pods that a node has had since its topology last changed.
type nodeRecord struct {
	topology   *Topology
	pods       map[PodID]podRecord // nil until the first reconciliation with any topology
	isAdjusted bool                // the node's spec may differ from the report
}

// Reconcile records the NUMA nodes and GPUs of pods, which must be all the aligned pods on a node
// of c, and updates what the node's zones have in use. The node's spec must come from
// [Topology.Apply]. It may replace the pods' placements by new ones with the same IDs, so the
// caller must hold their shapes.
func (s *Store) Reconcile(c *fit.Cluster, node fit.NodeID, pods []Pod) error {
	record := s.nodes[c.NodeName(node)]
	if record == nil {
		return nil
	}
	return record.reconcile(c, node, pods)
}

// Simulate is Reconcile for a cluster in which pods have been added or removed. It does not change s.
func (s *Store) Simulate(c *fit.Cluster, node fit.NodeID, pods []Pod) error {
	record := *s.nodes[c.NodeName(node)]
	record.pods = maps.Clone(record.pods)
	return record.reconcile(c, node, pods)
}

func (n *nodeRecord) reconcile(c *fit.Cluster, node fit.NodeID, pods []Pod) error {
	spec, _ := c.Node(node)
	if len(spec.NUMA.Nodes) == 0 {
		return nil
	}
	isFirst := n.pods == nil
	if isFirst {
		n.pods = map[PodID]podRecord{}
	}
	n.updatePods(c, pods)
	used, isAdjusted := n.topology.listUsed(), false
	var attributed map[PodID]bool
	if n.markReportedPods(pods) {
		attributed = n.subtractObservedPods(used)
		isAdjusted = n.subtractDepartedPods(used, attributed) || len(attributed) > 0
	}
	isAdjusted = n.closeMemoryGroups(used, attributed) || isAdjusted
	if isAdjusted || n.isAdjusted {
		setUsed(&spec, used)
		if err := c.UpdateNode(node, spec); err != nil {
			return err
		}
	}
	n.isAdjusted = isAdjusted
	takenGPUs, err := n.recordReportedPods(c, spec.NUMA.Nodes, pods, attributed)
	return errors.Join(err, n.recordUnreportedPods(c, pods, takenGPUs, isFirst))
}

func lookupPlacement(c *fit.Cluster, pod Pod) (fit.Placement, fit.PlacementInfo) {
	placement, _ := c.LookupPlacement(pod.Placement)
	info, _ := c.Placement(placement)
	return placement, info
}

// updatePods stores pods. Of the others, it keeps those that the report includes.
func (n *nodeRecord) updatePods(c *fit.Cluster, pods []Pod) {
	for id, record := range n.pods {
		record.hasLeft = true
		n.pods[id] = record
	}
	for _, pod := range pods {
		record := n.pods[pod.PodID]
		if _, info := lookupPlacement(c, pod); record.shape != info.Shape || record.status != pod.Status {
			request, _ := c.Request(info.Shape)
			record = podRecord{holding: n.topology.findHolding(&request, pod.Status), shape: info.Shape, status: pod.Status}
		}
		record.isReported, record.hasLeft = !pod.Status.MayBeUnreported, false
		n.pods[pod.PodID] = record
	}
	maps.DeleteFunc(n.pods, func(_ PodID, record podRecord) bool { return record.hasLeft && !record.isReported })
}

// markReportedPods marks the admitted pods for which the report has amounts in use that no other
// pod explains. It returns false if the report has too little in use for the older pods, since it
// is then unknown which of them it includes.
func (n *nodeRecord) markReportedPods(pods []Pod) (isConsistent bool) {
	unexplained := maps.Clone(n.topology.totalUsed)
	isConsistent = true
	for _, record := range n.pods {
		if record.isReported && !trySubtract(unexplained, record.amounts) {
			isConsistent = false
		}
	}
	for _, pod := range pods {
		record := n.pods[pod.PodID]
		if isConsistent && !record.isReported && record.status.isAdmitted && len(record.amounts) > 0 {
			record.isReported = trySubtract(unexplained, record.amounts)
			n.pods[pod.PodID] = record
		}
	}
	return isConsistent
}

// trySubtract subtracts amounts from total and returns true, unless a result would be negative.
func trySubtract(total, amounts fit.Resources) bool {
	for name, amount := range amounts {
		if total[name] < amount {
			return false
		}
	}
	for name, amount := range amounts {
		total[name] -= amount
	}
	return true
}

// subtractObservedPods takes the reported pods whose zone is known out of used, and returns them.
// It leaves a zone alone if their annotations claim more of it than is in use.
func (n *nodeRecord) subtractObservedPods(used []fit.Resources) (attributed map[PodID]bool) {
	attributed = map[PodID]bool{}
	for zone := range used {
		var ids []PodID
		total := fit.Resources{}
		for id, record := range n.pods {
			if record.isReported && record.zone == zone {
				ids = append(ids, id)
				for name, amount := range record.amounts {
					total[name] += amount
				}
			}
		}
		if trySubtract(used[zone], total) {
			for _, id := range ids {
				attributed[id] = true
			}
		}
	}
	return attributed
}

// subtractDepartedPods lowers used by what the pods that left unknown zones must have freed: no
// zone can have more in use than remains on the whole node. It reports whether there are any.
func (n *nodeRecord) subtractDepartedPods(used []fit.Resources, attributed map[PodID]bool) (hasDepartures bool) {
	remaining := maps.Clone(n.topology.totalUsed)
	for id, record := range n.pods {
		if record.hasLeft || attributed[id] {
			trySubtract(remaining, record.amounts) // it succeeds, as the report is consistent
			hasDepartures = hasDepartures || record.hasLeft
		}
	}
	for _, amounts := range used {
		for name, amount := range amounts {
			amounts[name] = min(amount, remaining[name])
		}
	}
	return hasDepartures
}

// closeMemoryGroups handles a reported pod whose memory spans several zones. The Memory Manager
// gives those zones to no smaller pod, and any zone with memory of an unknown pod may be one of
// them, so all memory of such zones is marked as used. It reports whether there is such a pod.
func (n *nodeRecord) closeMemoryGroups(used []fit.Resources, attributed map[PodID]bool) (hasGroup bool) {
	var singleZones gpu.Set // their memory is pinned to them alone
	for id, record := range n.pods {
		hasGroup = hasGroup || record.isReported && record.hasWideMemory
		if attributed[id] && hasMemory(record.amounts) {
			singleZones |= gpu.SetOf(record.zone)
		}
	}
	for i, amounts := range used {
		if !hasGroup || singleZones.Has(i) || !hasMemory(amounts) {
			continue
		}
		for name, allocatable := range n.topology.zones[i].allocatable {
			if isMemory(name) {
				amounts[name] = allocatable
			}
		}
	}
	return hasGroup
}

func hasMemory(amounts fit.Resources) bool {
	for name, amount := range amounts {
		if amount > 0 && isMemory(name) {
			return true
		}
	}
	return false
}

// recordReportedPods records the pods that the report includes, and returns the GPUs in use. A
// device plugin's IDs are arbitrary, so each pod gets the lowest ones that agree with zones.
func (n *nodeRecord) recordReportedPods(c *fit.Cluster, zones []fit.NUMANode, pods []Pod, attributed map[PodID]bool) (taken gpu.Set, err error) {
	var used gpu.Set
	for _, z := range zones {
		used |= z.UsedGPUs
	}
	for _, pod := range pods {
		record := n.pods[pod.PodID]
		if !record.isReported {
			continue
		}
		_, info := lookupPlacement(c, pod)
		grant, candidates := info.GPUs.WithUnknownNUMANodes(), used&^taken
		if attributed[pod.PodID] {
			grant, candidates = grant.WithNUMANodes(gpu.SetOf(record.zone)), zones[record.zone].GPUs&^used&^taken
		}
		if count := grant.Devices.Len(); count > 0 && count <= candidates.Len() {
			grant.Devices = selectLowest(candidates, int64(count))
			taken |= grant.Devices
		}
		_, recordErr := c.Record(pod.Placement, info.Shape, fit.Pick{Node: info.Node, GPUs: grant})
		err = errors.Join(err, recordErr)
	}
	return taken | used, err
}

// recordUnreportedPods records the other pods. A prediction stands, since the kubelet chose from the
// state at the pod's arrival, unless it is contradicted or isFirst says that it preceded the report.
func (n *nodeRecord) recordUnreportedPods(c *fit.Cluster, pods []Pod, takenGPUs gpu.Set, isFirst bool) (err error) {
	var released []fit.PlacementInfo
	for _, pod := range pods {
		record := n.pods[pod.PodID]
		placement, info := lookupPlacement(c, pod)
		var observed gpu.Grant
		if record.zone != unknownZone {
			observed = observed.WithNUMANodes(gpu.SetOf(record.zone))
		}
		nodes := info.GPUs.NUMANodes()
		isValid := !isFirst && nodes != 0 && info.GPUs.Devices&takenGPUs == 0 && (record.zone == unknownZone || nodes == observed.NUMANodes())
		if record.isReported || isValid {
			continue
		}
		// All are released first, so that none is predicted from the outdated zones of another.
		_ = c.Release(placement) // it was just looked up
		info.GPUs = observed
		released = append(released, info)
	}
	for _, info := range released {
		_, recordErr := c.Record(info.ID, info.Shape, fit.Pick{Node: info.Node, GPUs: info.GPUs})
		err = errors.Join(err, recordErr)
	}
	return err
}
