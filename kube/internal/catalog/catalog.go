// Package catalog converts a catalog of instance types to templates for new nodes.
//
// A catalog gives the size of a machine, but not its labels, taints or DaemonSet pods. Each type is
// therefore offered in every pool, zone and capacity type of the cluster, as a resized copy of an
// existing node.
package catalog

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/kube"
	"github.com/snug/snug/kube/internal/prices"
	"github.com/snug/snug/repack"
)

// A Template is a template for an instance type from a catalog.
type Template struct {
	kube.NodeTemplate

	// The allocatable memory and the pod limit if they are estimates, or 0 if the catalog gives them.
	EstimatedMemory, EstimatedPods int64
}

// Templates returns a priced template for each offer that can be launched and that existing does not
// already cover. GPUs are advertised as the resource named by device, unless the pool uses another.
// Only dominated templates are omitted.
func Templates(a *kube.Adapter, existing []kube.NodeTemplate, offers []prices.Offer, device string) (all []Template, err error) {
	estimator, selectedKeys := newEstimator(existing, offers), listSelectedKeys(a)
	hasDevices := slices.ContainsFunc(existing, func(t kube.NodeTemplate) bool { return t.Type.Node.GPUs.Count > 0 })
	for _, sizes := range groupSizes(existing) {
		base := sizes[0]
		poolDevice, zone := cmp.Or(base.Type.Node.GPUResource, device), findListedZone(base, offers)
		compatible := slices.DeleteFunc(slices.Clone(offers), func(o prices.Offer) bool {
			isExisting := slices.ContainsFunc(sizes, func(t kube.NodeTemplate) bool { return strings.EqualFold(t.Class.InstanceType, o.InstanceType) })
			isSoldInZone := zone == "" || o.Zones == nil || slices.Contains(o.Zones, zone)
			return isExisting || !isSoldInZone || !isCompatibleOffer(o, base, hasDevices) || cmp.Or(o.Size.GPUResource, poolDevice) != poolDevice
		})
		var kept []Template
		for _, o := range sortOffers(compatible) {
			t, err := a.ResizeTemplate(base, o.InstanceType, buildCapacity(o.Size, poolDevice))
			if err != nil {
				return nil, err
			}
			listed, capacity := Template{NodeTemplate: t}, t.Type.Node.Capacity
			if o.Size.AllocatableMemory == 0 {
				listed.EstimatedMemory = estimator.estimateMemory(base, o.Size)
			}
			capacity["memory"] = cmp.Or(o.Size.AllocatableMemory, listed.EstimatedMemory)
			listed.Type.Price, listed.Type.Reserved = o.Price, fit.Resources{"cpu": o.Size.MilliCPU - capacity["cpu"], "memory": o.Size.Memory - capacity["memory"]}
			if _, hasPodLimit := capacity[fit.Pods]; hasPodLimit && o.Size.Pods == 0 {
				listed.EstimatedPods = estimator.estimateMaxPods(base, o.Size)
				capacity[fit.Pods] = listed.EstimatedPods
			}
			if FindLaunchError(&t.Type) == "" && !slices.ContainsFunc(kept, func(k Template) bool { return canReplace(&k.Type, &t.Type, selectedKeys) }) {
				kept = append(kept, listed)
			}
		}
		all = append(all, kept...)
	}
	return all, nil
}

// FindLaunchError returns why no node of type t can be launched, or "" if one can.
func FindLaunchError(t *repack.NodeType) string {
	for _, quota := range t.Quotas {
		if left, ok := quota.Resources["cpu"]; ok && left == 0 {
			return quota.Name
		}
	}
	return ""
}

// listSelectedKeys returns the keys of the node labels that some pod selects nodes by.
func listSelectedKeys(a *kube.Adapter) []string {
	keys, seen := map[string]bool{}, map[fit.Shape]bool{}
	for pod := range a.Pods() {
		if seen[pod.Shape] {
			continue
		}
		seen[pod.Shape] = true
		request, _ := a.Cluster().Request(pod.Shape)
		for key := range request.NodeSelector {
			keys[key] = true
		}
		for _, term := range request.NodeAffinity {
			for _, requirement := range term.Labels {
				keys[requirement.Key] = true
			}
		}
	}
	return slices.Collect(maps.Keys(keys))
}

// canReplace reports whether a node of type a holds any pods that one of type b does. Both derive
// from one base. The packer removes dominated types too, but only after adding a node of each.
func canReplace(a, b *repack.NodeType, selectedKeys []string) bool {
	for name, amount := range b.Node.Capacity {
		if a.Node.Capacity[name] < amount {
			return false
		}
	}
	return len(a.Quotas) == 0 && a.Node.GPUs.Count >= b.Node.GPUs.Count && slices.Equal(a.Daemons, b.Daemons) &&
		!slices.ContainsFunc(selectedKeys, func(key string) bool { return a.Node.Labels[key] != b.Node.Labels[key] })
}

// groupSizes groups the templates that differ only in size.
func groupSizes(templates []kube.NodeTemplate) (groups [][]kube.NodeTemplate) {
	indexes := map[string]int{}
	for _, t := range templates {
		class, node := t.Class, t.Type.Node
		if class.Pool == class.InstanceType {
			class.Pool = "" // it only repeats the size
		}
		class.InstanceType = ""
		key := fmt.Sprintf("%#v %q %q %t", class, node.Taints, node.Labels[v1.LabelArchStable], node.GPUs.Count > 0)
		if _, ok := indexes[key]; !ok {
			indexes[key], groups = len(groups), append(groups, nil)
		}
		groups[indexes[key]] = append(groups[indexes[key]], t)
	}
	return groups
}

// findListedZone returns the name under which offers list the zone of t, or "" if they do not. AWS's
// price lists give zone IDs, because zone names differ between accounts.
func findListedZone(t kube.NodeTemplate, offers []prices.Offer) string {
	for _, zone := range []string{t.Type.Node.Labels["topology.k8s.aws/zone-id"], t.Class.Zone} {
		if slices.ContainsFunc(offers, func(o prices.Offer) bool { return slices.Contains(o.Zones, zone) }) {
			return zone
		}
	}
	return ""
}

// armTypePattern matches the names of the Arm instance types of AWS, Google Cloud and Azure.
var armTypePattern = regexp.MustCompile(`(?i)^((a1|[a-z]+\d+g[a-z]*)\.|(t2a|[cn]4a|a4x)-|standard_[a-z]+\d+[a-z]*p)`)

// isCompatibleOffer reports whether o can join the pool of base. If the cluster has GPU nodes
// (hasDevices), GPU types join only their pools. The architecture must match, because container
// images may exist for only one. If either side does not state it, the names of the types decide.
func isCompatibleOffer(o prices.Offer, base kube.NodeTemplate, hasDevices bool) bool {
	arch := base.Type.Node.Labels[v1.LabelArchStable]
	isSameArch := o.Size.Arch == arch
	if o.Size.Arch == "" || arch == "" {
		isSameArch = armTypePattern.MatchString(o.InstanceType) == armTypePattern.MatchString(base.Class.InstanceType)
	}
	return isSameArch && (o.CapacityType == "" || o.CapacityType == cmp.Or(base.Class.CapacityType, prices.OnDemand)) &&
		(!hasDevices || o.Size.GPUs > 0 == (base.Type.Node.GPUs.Count > 0))
}

// sortOffers sorts offers by price, then by descending size. If a type has both a generic price and a
// price for a capacity type, it keeps only the latter.
func sortOffers(offers []prices.Offer) []prices.Offer {
	specific := map[string]bool{}
	for _, o := range offers {
		specific[o.InstanceType] = specific[o.InstanceType] || o.CapacityType != ""
	}
	offers = slices.DeleteFunc(offers, func(o prices.Offer) bool { return o.CapacityType == "" && specific[o.InstanceType] })
	slices.SortStableFunc(offers, func(a, b prices.Offer) int {
		return cmp.Or(cmp.Compare(a.Price, b.Price), cmp.Compare(b.Size.MilliCPU, a.Size.MilliCPU), cmp.Compare(b.Size.Memory, a.Size.Memory))
	})
	return offers
}

func buildCapacity(s prices.Size, device string) v1.ResourceList {
	list := v1.ResourceList{
		v1.ResourceCPU:    *resource.NewMilliQuantity(s.MilliCPU, resource.DecimalSI),
		v1.ResourceMemory: *resource.NewQuantity(s.Memory, resource.BinarySI),
	}
	if s.GPUs > 0 && device != "" {
		list[v1.ResourceName(device)] = *resource.NewQuantity(int64(s.GPUs), resource.DecimalSI)
	}
	if s.Pods > 0 {
		list[v1.ResourcePods] = *resource.NewQuantity(int64(s.Pods), resource.DecimalSI)
	}
	return list
}
