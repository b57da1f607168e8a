package devices

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"

	v1 "k8s.io/api/core/v1"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/kube/internal/collections"
)

// Some systems share a card among pods without recording it in a form that the tracker
// reads. Their node-level totals still filter as they do in kube-scheduler, but they do not
// show whether a card has room. A pod that uses such a GPU is therefore reported as not
// modelled, which keeps it from moving, and no plan moves a GPU pod to such a node.

// sharingLabel marks a node whose GPUs are shared in such a way. Its value is a sharingMode.
const sharingLabel = "snug/gpu-sharing"

// A sharingMode is a way of sharing GPUs that is not modelled.
type sharingMode string

const (
	sharingNone sharingMode = ""
	// NVIDIA's device plugin advertises each card several times under these two.
	sharingMPS         sharingMode = "mps"
	sharingTimeSlicing sharingMode = "time-slicing"
	// sharingOther means that the node also offers its cards through a resource that matches sharedGPUPattern.
	sharingOther sharingMode = "other"
)

// The node labels of NVIDIA's GPU feature discovery.
const (
	sharingStrategyLabel = "nvidia.com/gpu.sharing-strategy"
	replicasLabel        = "nvidia.com/gpu.replicas" // for each card
)

const (
	reasonMPS        = "node(s) had GPU replicas under MPS, which allows one for each container"
	reasonSharedGPUs = "node(s) had GPUs that are shared in a way that is not modelled"
)

// sharedGPUPattern matches the extended resources that stand for a part of an accelerator.
// Volcano's vGPU and gpushare, Alibaba's gpushare, Tencent's vCUDA, Koordinator, Intel's GPU
// aware scheduling and HAMi's other vendors use such names, as do NVIDIA's renamed replicas.
var sharedGPUPattern = regexp.MustCompile(`(?i)(gpu|cuda|mlu|dcu|gcu|ascend).*(mem|core|ratio|percent|share)|vgpu|remote-gpu|` +
	`\.shared$|^volcano\.sh/gpu-number$|^koordinator\.sh/gpu$`)

// A nodeSharing describes how a node's GPUs are shared.
type nodeSharing struct {
	mode         sharingMode
	replicaCount int // for each card; 0 if it is not known
}

// readNodeSharing returns how the GPUs of spec are shared, given its HAMi annotations.
func readNodeSharing(spec *fit.Node, hami hamiNode) nodeSharing {
	replicaCount, _ := strconv.Atoi(spec.Labels[replicasLabel])
	switch strategy := sharingMode(spec.Labels[sharingStrategyLabel]); {
	case spec.GPUs.Count == 0 || len(hami.cards) > 0:
		return nodeSharing{}
	case spec.GPUResource == fit.GPU && strategy == sharingMPS && replicaCount != 1:
		return nodeSharing{sharingMPS, replicaCount}
	case spec.GPUResource == fit.GPU && (replicaCount > 1 || strategy == sharingTimeSlicing && replicaCount != 1):
		return nodeSharing{sharingTimeSlicing, replicaCount}
	case hami.err != nil:
		return nodeSharing{mode: sharingOther}
	}
	for name, amount := range spec.Capacity {
		if amount > 0 && sharedGPUPattern.MatchString(name) {
			return nodeSharing{mode: sharingOther}
		}
	}
	return nodeSharing{}
}

// describeUse returns the unmodelled constraint of a pod that has a GPU under s.
func (s nodeSharing) describeUse() string {
	if s.mode == sharingOther {
		return "its GPUs, as its node also shares them in a way that is not modelled"
	}
	return fmt.Sprintf("its GPUs, which are replicas of a card under %s", s.mode)
}

// appendSharedGPUResources appends to unmodelled each resource of r that is a part of an accelerator.
func appendSharedGPUResources(r *fit.Request, unmodelled *collections.StringList) {
	var names []string
	for name, amount := range r.Resources {
		if amount > 0 && name != string(v1.ResourceCPU) && name != string(v1.ResourceMemory) && sharedGPUPattern.MatchString(name) {
			names = append(names, name)
		}
	}
	if len(names) > 0 {
		unmodelled.Appendf("its share of a card (%s), which is checked only against the node's total", slices.Min(names))
	}
}

// hasMultiGPUContainer reports whether a container of pod requests more than one NVIDIA GPU.
func hasMultiGPUContainer(pod *v1.Pod) bool {
	isMultiGPU := func(c v1.Container) bool {
		quantity := c.Resources.Requests[fit.GPU]
		return quantity.CmpInt64(1) > 0
	}
	return slices.ContainsFunc(pod.Spec.Containers, isMultiGPU) || slices.ContainsFunc(pod.Spec.InitContainers, isMultiGPU)
}

// MoveConstraint returns the constraint that keeps a plan from moving a pod with request r
// onto shared GPUs. It returns false if r has no GPU or no node has such GPUs.
func (t *Tracker) MoveConstraint(r *fit.Request) (fit.Constraint, bool) {
	if !requestsGPUs(&r.GPU) || t.nodeCounts[sharingLabel] == 0 {
		return fit.Constraint{}, false
	}
	term := fit.NodeTerm{Labels: []fit.Requirement{{Key: sharingLabel, Operator: fit.DoesNotExist}}}
	return fit.Constraint{Terms: []fit.NodeTerm{term}, Reason: reasonSharedGPUs}, true
}

// Warnings describes the nodes whose GPU count is not their number of usable cards.
func (t *Tracker) Warnings() (warnings []string) {
	if node := t.findFirstNode(func(node *nodeState) bool { return node.hami.err != nil }); node != nil {
		warnings = append(warnings, fmt.Sprintf("the annotation %s of nodes such as %q is ignored, so each of their cards is counted several times: %v",
			hamiNodeAnnotation, node.name, node.hami.err))
	}
	if node := t.findFirstNode(func(node *nodeState) bool { return slices.ContainsFunc(node.hami.cards, hamiCard.hasUnmodelledMode) }); node != nil {
		warnings = append(warnings, fmt.Sprintf("HAMi cards in a mode other than hami-core and mps, as on node %q, are not modelled and count as unhealthy", node.name))
	}
	if node := t.findFirstNode(func(node *nodeState) bool {
		return node.sharing.mode == sharingMPS || node.sharing.mode == sharingTimeSlicing
	}); node != nil {
		detail := ""
		if node.sharing.replicaCount > 1 {
			detail = fmt.Sprintf(" (%d for each card)", node.sharing.replicaCount)
		}
		warnings = append(warnings, fmt.Sprintf("%s on nodes such as %q counts replicas under %s%s, not cards, so no plan moves a GPU pod from or to them",
			fit.GPU, node.name, node.sharing.mode, detail))
	}
	return warnings
}

// findFirstNode returns the node with the smallest name among those that match, or nil.
func (t *Tracker) findFirstNode(matches func(*nodeState) bool) (first *nodeState) {
	for _, node := range t.nodes {
		if matches(node) && (first == nil || node.name < first.name) {
			first = node
		}
	}
	return first
}
