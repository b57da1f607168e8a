package convert

import (
	"cmp"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/snug/snug/kube/internal/devices"
	"github.com/snug/snug/kube/internal/object"
	"github.com/snug/snug/kube/internal/resources"
	"github.com/snug/snug/kube/internal/schedulerconfig"
)

// A NodeClass says what kind of machine a node is, by its labels.
type NodeClass struct {
	// Pool is the value of [Converter.PoolLabel], or "other" without one. By default
	// it is that of the usual providers' labels, or else the instance type.
	Pool string

	InstanceType string
	CapacityType string // "on-demand", "spot" or "reserved"; empty if no label says
	Zone         string
	Virtual      bool // it is no machine, but a virtual kubelet or a Fargate task
}

// NodeAttributes are the properties of a node that a fit.Node does not hold.
type NodeAttributes struct {
	Class          NodeClass
	NodePool       string // Karpenter's
	KubeletVersion schedulerconfig.Release

	ControlPlane bool
	OptOut       string // the annotation that forbids its removal, without its prefix

	Cordoned, Departing bool
	Unready             bool // or still starting
	Unreachable         bool // unready because its kubelet is down or unresponsive
	Uninitialized       bool // Karpenter manages it and has not initialized it yet

	// The difference between status.capacity and status.allocatable.
	ReservedCPU, ReservedMemory int64
}

const (
	nodePoolLabel     = "karpenter.sh/nodepool"
	initializedLabel  = "karpenter.sh/initialized"
	scaleDownDisabled = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
)

var (
	// controlPlaneLabels count with any value but "false". RKE2 and K3s have nodes
	// for etcd alone, and RKE1 spells the role without a hyphen.
	controlPlaneLabels = []string{
		"node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/controlplane",
		"node-role.kubernetes.io/master", "node-role.kubernetes.io/etcd",
	}
	poolLabels = []string{
		nodePoolLabel, "cloud.google.com/gke-nodepool", "eks.amazonaws.com/nodegroup",
		"alpha.eksctl.io/nodegroup-name", "kubernetes.azure.com/agentpool", "agentpool",
		"kops.k8s.io/instancegroup", "doks.digitalocean.com/node-pool", "nodepool", "pool",
	}
	instanceTypeLabels = []string{v1.LabelInstanceTypeStable, v1.LabelInstanceType}
	capacityTypeLabels = []string{
		"karpenter.sh/capacity-type", "eks.amazonaws.com/capacityType", "cloud.google.com/gke-provisioning",
		"kubernetes.azure.com/scalesetpriority", "kubernetes.azure.com/priority", "node.kubernetes.io/lifecycle",
	}
	spotLabels = []string{"cloud.google.com/gke-spot", "cloud.google.com/gke-preemptible"} // if "true"

	// The taint keys of a node that cannot run pods now and of one that is being removed,
	// and the key prefixes of other transient states.
	unreachableTaints = []string{
		v1.TaintNodeNotReady, v1.TaintNodeUnreachable, v1.TaintNodeOutOfService, "node.cloudprovider.kubernetes.io/shutdown",
	}
	departingTaints = []string{
		"ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted", "karpenter.sh/disruption",
		"cloud.google.com/impending-node-termination", "aws-node-termination-handler/spot-itn",
		"aws-node-termination-handler/asg-lifecycle-termination",
	}
	startupTaintPrefixes = []string{
		"startup-taint.cluster-autoscaler.kubernetes.io/", "ignore-taint.cluster-autoscaler.kubernetes.io/",
		"karpenter.sh/unregistered", "node.cloudprovider.kubernetes.io/uninitialized", "readiness.k8s.io/",
	}
	statusTaintPrefixes = []string{
		"node.kubernetes.io/", "node.cloudprovider.kubernetes.io/", "status-taint.cluster-autoscaler.kubernetes.io/",
		"aws-node-termination-handler/", "DeletionCandidateOfClusterAutoscaler", "NodeWithImpairedVolumes",
	}
)

// ReadNodeAttributes returns the attributes of a node.
func (c *Converter) ReadNodeAttributes(obj *v1.Node) NodeAttributes {
	t := NodeAttributes{NodePool: obj.Labels[nodePoolLabel], Cordoned: obj.Spec.Unschedulable, Departing: obj.DeletionTimestamp != nil}
	t.KubeletVersion, _ = schedulerconfig.ParseRelease(obj.Status.NodeInfo.KubeletVersion)
	t.ControlPlane = obj.Labels["kubernetes.io/role"] == "master" || slices.ContainsFunc(controlPlaneLabels, func(key string) bool {
		value, ok := obj.Labels[key]
		return ok && value != "false"
	})
	for _, key := range []string{doNotDisrupt, scaleDownDisabled} {
		if strings.EqualFold(obj.Annotations[key], "true") {
			t.OptOut = object.ShortName(key)
		}
	}
	for _, condition := range obj.Status.Conditions {
		t.Unreachable = t.Unreachable || condition.Type == v1.NodeReady && condition.Status != v1.ConditionTrue
		t.Unready = t.Unready || condition.Type == v1.NodeNetworkUnavailable && condition.Status == v1.ConditionTrue
	}
	for _, taint := range obj.Spec.Taints {
		t.Unreachable = t.Unreachable || slices.Contains(unreachableTaints, taint.Key)
		t.Unready = t.Unready || taint.Key == v1.TaintNodeNetworkUnavailable || isStartupTaint(taint.Key)
		t.Departing = t.Departing || slices.Contains(departingTaints, taint.Key)
	}
	t.Unready = t.Unready || t.Unreachable
	t.Uninitialized = t.NodePool != "" && obj.Labels[initializedLabel] != "true"
	if whole, usable := obj.Status.Capacity, obj.Status.Allocatable; usable != nil && resources.ValidateList(whole) == nil {
		t.ReservedCPU = max(0, whole.Cpu().MilliValue()-usable.Cpu().MilliValue())
		t.ReservedMemory = max(0, whole.Memory().Value()-usable.Memory().Value())
	}
	t.Class = NodeClass{
		InstanceType: object.FirstValue(obj.Labels, instanceTypeLabels...),
		CapacityType: readCapacityType(obj.Labels),
		Virtual:      isVirtualNode(obj),
		Zone:         object.FirstValue(obj.Labels, v1.LabelTopologyZone, v1.LabelFailureDomainBetaZone),
	}
	t.Class.Pool = c.poolOf(obj, &t)
	return t
}

func (c *Converter) poolOf(obj *v1.Node, t *NodeAttributes) string {
	switch named := object.FirstValue(obj.Labels, poolLabels...); {
	case c.PoolLabel != "":
		return cmp.Or(obj.Labels[c.PoolLabel], "other")
	case named != "":
		return named
	case t.ControlPlane:
		return "control-plane"
	case t.Class.InstanceType != "":
		return t.Class.InstanceType
	}
	offered := obj.Status.Allocatable
	if offered == nil {
		offered = obj.Status.Capacity
	}
	for _, name := range c.DeviceResources {
		if q := offered[v1.ResourceName(name)]; q.Sign() > 0 {
			return object.ShortName(name)
		}
	}
	return "default"
}

// isVirtualNode reports whether node stands for a serverless container service.
func isVirtualNode(node *v1.Node) bool {
	return node.Labels["type"] == "virtual-kubelet" || node.Labels["eks.amazonaws.com/compute-type"] == "fargate" ||
		slices.ContainsFunc(node.Spec.Taints, func(taint v1.Taint) bool { return taint.Key == "virtual-kubelet.io/provider" })
}

// readCapacityType returns the capacity type that a provider's label states, under Karpenter's name for it.
func readCapacityType(labels map[string]string) string {
	if slices.ContainsFunc(spotLabels, func(key string) bool { return labels[key] == "true" }) {
		return "spot"
	}
	switch word := strings.ToLower(object.FirstValue(labels, capacityTypeLabels...)); word {
	case "preemptible":
		return "spot"
	case "on_demand", "ondemand", "standard", "regular", "normal":
		return "on-demand"
	case "capacity_block":
		return "reserved"
	default:
		return word
	}
}

func hasAnyPrefix(s string, prefixes []string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(s, prefix) })
}

// isStartupTaint reports whether a taint is one that a node boots with and then
// loses. Cilium's and the CSI drivers' end alike.
func isStartupTaint(key string) bool {
	return hasAnyPrefix(key, startupTaintPrefixes) || strings.HasSuffix(key, "/agent-not-ready")
}

// IsTransientTaint reports whether a taint marks a node's state, and not what the
// node is for.
func IsTransientTaint(key string) bool {
	return isStartupTaint(key) || hasAnyPrefix(key, statusTaintPrefixes) || slices.Contains(departingTaints, key)
}

// IsClassLabel reports whether a label is known to be equal on nodes of one class.
func IsClassLabel(key string) bool {
	for _, keys := range [][]string{poolLabels, instanceTypeLabels, capacityTypeLabels, spotLabels} {
		if slices.Contains(keys, key) {
			return true
		}
	}
	return key == devices.ManagerLabel || strings.HasPrefix(key, devices.ClaimLabelPrefix) ||
		slices.Contains([]string{"zone", "zone-id", "region", "os", "arch"}, object.ShortName(key))
}

// IsInstanceTypeLabel reports whether the node label key holds an instance type.
func IsInstanceTypeLabel(key string) bool { return slices.Contains(instanceTypeLabels, key) }
