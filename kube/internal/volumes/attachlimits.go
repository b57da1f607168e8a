package volumes

import (
	"fmt"
	"iter"
	"maps"
	"math"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/kube/internal/collections"
	"github.com/snug/snug/kube/internal/object"
	"github.com/snug/snug/kube/internal/schedulerconfig"
)

// A CSINode limits the number of distinct volumes of each driver on its node. In the
// cluster each limit is a resource, and a pod requests one unit for each of its volumes.
// That counts a volume twice if two pods on a node share it, which is conservative.
// [Store.UseExactAttachLimits] counts exactly.
const (
	attachResourcePrefix = v1.ResourceAttachableVolumesPrefix + "csi-"

	// noAttachLimit is a node's capacity for a driver that it states no limit for.
	noAttachLimit = math.MaxInt32

	// maxLimitedDrivers leaves most of the cluster's 1,024 resource names for other
	// uses. Real clusters run a few drivers.
	maxLimitedDrivers = 128
)

// IsAttachResource reports whether name is the resource that counts a driver's volumes.
func IsAttachResource(name string) bool { return strings.HasPrefix(name, attachResourcePrefix) }

// An attachment identifies a volume to its CSI driver.
type attachment struct{ driver, handle string }

// attachmentOf returns the zero value for a volume that no CSI driver attaches. The
// in-tree plugins that it lists have migrated to CSI.
//
//nolint:staticcheck // the in-tree sources are deprecated, but clusters still have such volumes
func attachmentOf(volume *v1.PersistentVolume) attachment {
	switch source := &volume.Spec.PersistentVolumeSource; {
	case source.CSI != nil:
		return attachment{source.CSI.Driver, source.CSI.VolumeHandle}
	case source.AWSElasticBlockStore != nil:
		return attachment{"ebs.csi.aws.com", object.ShortName(source.AWSElasticBlockStore.VolumeID)}
	case source.GCEPersistentDisk != nil:
		return attachment{"pd.csi.storage.gke.io", source.GCEPersistentDisk.PDName}
	case source.AzureDisk != nil:
		return attachment{"disk.csi.azure.com", source.AzureDisk.DataDiskURI}
	case source.Cinder != nil:
		return attachment{"cinder.csi.openstack.org", source.Cinder.VolumeID}
	case source.VsphereVolume != nil:
		return attachment{"csi.vsphere.vmware.com", source.VsphereVolume.VolumePath}
	case source.PortworxVolume != nil:
		return attachment{"pxd.portworx.com", source.PortworxVolume.VolumeID}
	}
	return attachment{}
}

// CSINodeCount returns the number of stored CSINodes.
func (s *Store) CSINodeCount() int { return len(s.attachLimits) }

// ApplyCSINode stores or deletes a CSINode. The caller must then call
// [Store.UpdateNode] for its node. If affectsAll is true, it must do so for every node,
// and update the requests of all pods with claims.
func (s *Store) ApplyCSINode(ref object.Ref, csiNode *storagev1.CSINode, event object.EventType) (affectsAll bool, err error) {
	var limits map[string]int64
	if event == object.Upsert {
		limits = map[string]int64{}
		for i, driver := range csiNode.Spec.Drivers {
			limits[driver.Name] = noAttachLimit
			if driver.Allocatable != nil && driver.Allocatable.Count != nil {
				limits[driver.Name] = int64(*driver.Allocatable.Count)
			}
			if limits[driver.Name] < 0 {
				return false, fmt.Errorf("spec.drivers[%d].allocatable.count: %d is negative", i, limits[driver.Name])
			}
		}
	}
	counts := maps.Clone(s.limitedNodeCounts)
	countLimitedDrivers(counts, s.attachLimits[ref.Name], -1)
	countLimitedDrivers(counts, limits, +1)
	if len(counts) > maxLimitedDrivers {
		return false, fmt.Errorf("spec.drivers: the nodes have limits for more than %d drivers", maxLimitedDrivers)
	}
	for driver := range s.attachLimits[ref.Name] {
		collections.AddCount(s.installedNodeCounts, driver, -1)
	}
	for driver := range limits {
		collections.AddCount(s.installedNodeCounts, driver, +1)
	}
	sameLimitedDrivers := maps.EqualFunc(counts, s.limitedNodeCounts, func(int, int) bool { return true })
	wasEmpty := len(s.attachLimits) == 0
	object.Store(s.attachLimits, ref.Name, limits, event)
	s.limitedNodeCounts = counts
	return !sameLimitedDrivers || len(s.requiredDrivers) > 0 && wasEmpty != (len(s.attachLimits) == 0), nil
}

// countLimitedDrivers adds delta to the count of each driver that has a limit in limits.
func countLimitedDrivers(counts map[string]int, limits map[string]int64, delta int) {
	for driver, limit := range limits {
		if limit != noAttachLimit {
			collections.AddCount(counts, driver, delta)
		}
	}
}

// ClaimRefs returns every stored claim, in no fixed order.
func (s *Store) ClaimRefs() []object.Ref { return slices.Collect(maps.Keys(s.claims)) }

// UpdateNode gives node a label for each driver that its CSINode lists, and a capacity for
// each driver that any CSINode limits.
func (s *Store) UpdateNode(node *fit.Node) {
	s.setDriverLabels(node)
	maps.DeleteFunc(node.Capacity, func(name string, _ int64) bool { return IsAttachResource(name) })
	for driver := range s.limitedNodeCounts {
		node.Capacity[attachResourcePrefix+driver] = s.attachLimit(node.Name, driver)
	}
}

func (s *Store) attachLimit(nodeName, driver string) int64 {
	if limit, ok := s.attachLimits[nodeName][driver]; ok {
		return limit
	}
	return noAttachLimit
}

// findLimitedAttachments returns the distinct volumes of pod whose drivers any CSINode limits.
func (s *Store) findLimitedAttachments(pod Attributes) (found []attachment) {
	if len(s.limitedNodeCounts) == 0 {
		return nil
	}
	for _, claim := range pod.AllClaims() {
		volume := s.volumeOf(claim).attachment
		if s.limitedNodeCounts[volume.driver] > 0 && volume.handle != "" && !slices.Contains(found, volume) {
			found = append(found, volume)
		}
	}
	return found
}

// setAttachmentRequests replaces the attach-limit resources of request with those of pod.
func (s *Store) setAttachmentRequests(request *fit.Request, pod Attributes, profile *schedulerconfig.Profile) {
	maps.DeleteFunc(request.Resources, func(name string, _ int64) bool { return IsAttachResource(name) })
	request.Unchecked = slices.DeleteFunc(request.Unchecked, IsAttachResource)
	for _, volume := range s.findLimitedAttachments(pod) {
		name := attachResourcePrefix + volume.driver
		if request.Resources == nil {
			request.Resources = fit.Resources{}
		}
		request.Resources[name]++
		if !profile.HasFilter(schedulerconfig.NodeVolumeLimits) && request.Resources[name] == 1 {
			request.Unchecked = append(request.Unchecked, name)
		}
	}
}

// UseExactAttachLimits replaces the attach-limit resources of a pending pod's request
// with a constraint that rejects the same nodes as NodeVolumeLimits, at that plugin's
// position and with its message. podsByNode yields each node's name and its pods.
func (s *Store) UseExactAttachLimits(request *fit.Request, pod Attributes, profile *schedulerconfig.Profile, podsByNode iter.Seq2[string, []Attributes]) {
	requested := s.findLimitedAttachments(pod)
	if len(requested) == 0 || !profile.HasFilter(schedulerconfig.NodeVolumeLimits) {
		return
	}
	for _, volume := range requested {
		delete(request.Resources, attachResourcePrefix+volume.driver)
	}
	var fullNodes []string
	for nodeName, pods := range podsByNode {
		if s.exceedsAttachLimit(nodeName, pods, requested) {
			fullNodes = append(fullNodes, nodeName)
		}
	}
	if len(fullNodes) == 0 {
		return
	}
	slices.Sort(fullNodes)
	index := slices.IndexFunc(request.Constraints, func(c fit.Constraint) bool { return slices.Contains(constraintReasons[1:], c.Reason) })
	if index < 0 {
		index = len(request.Constraints)
	}
	request.Constraints = slices.Insert(request.Constraints, index, fit.Constraint{Terms: []fit.NodeTerm{{NotNames: fullNodes}}, Reason: reasonAttachLimit})
}

// exceedsAttachLimit reports whether attaching requested to a node that runs pods would
// exceed a limit. A volume that the node has attached already never does.
func (s *Store) exceedsAttachLimit(nodeName string, pods []Attributes, requested []attachment) bool {
	attached, countByDriver := map[attachment]bool{}, map[string]int64{}
	attachVolume := func(volume attachment) (isNew bool) {
		if isNew = !attached[volume]; isNew {
			attached[volume] = true
			countByDriver[volume.driver]++
		}
		return isNew
	}
	for _, pod := range pods {
		for _, volume := range s.findLimitedAttachments(pod) {
			attachVolume(volume)
		}
	}
	return slices.ContainsFunc(requested, func(volume attachment) bool {
		return attachVolume(volume) && countByDriver[volume.driver] > s.attachLimit(nodeName, volume.driver)
	})
}
