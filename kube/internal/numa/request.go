package numa

import (
	"cmp"
	"maps"
	"slices"
	"strconv"

	v1 "k8s.io/api/core/v1"
	resourcehelper "k8s.io/component-helpers/resource"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/kube/internal/collections"
	"github.com/snug/snug/kube/internal/resources"
)

// Attributes are the amounts of a pod's containers that a kubelet may align. They are
// comparable, and zero for most pods.
type Attributes struct {
	// amounts has four items for each resource of each container: the container's index, its
	// role, the resource and the amount.
	amounts collections.StringList
}

// IsZero reports whether no kubelet would align any part of the pod.
func (a Attributes) IsZero() bool { return a.amounts == "" }

// The roles of containers. An init container exits before the next one starts.
const roleInit, roleRunning = "init", "running"

// ReadAttributes returns the attributes of a defaulted pod whose QoS class is qos.
//
// The kubelet aligns the devices of any pod. For a Guaranteed pod without pod-level resources
// it also aligns memory, huge pages, and the cpu of containers that request whole CPUs.
func ReadAttributes(pod *v1.Pod, qos v1.PodQOSClass) (a Attributes) {
	guaranteed := qos == v1.PodQOSGuaranteed && !resourcehelper.IsPodLevelResourcesSet(pod)
	initCount := len(pod.Spec.InitContainers)
	for index := range initCount + len(pod.Spec.Containers) {
		role := roleRunning
		var container *v1.Container
		if index >= initCount {
			container = &pod.Spec.Containers[index-initCount]
		} else if container = &pod.Spec.InitContainers[index]; container.RestartPolicy == nil || *container.RestartPolicy != v1.ContainerRestartPolicyAlways {
			role = roleInit
		}
		amounts := fit.Resources{}
		for name, quantity := range container.Resources.Requests {
			switch {
			case quantity.IsZero():
			case name == v1.ResourceCPU && guaranteed && quantity.MilliValue()%1000 == 0:
				amounts[string(name)] = quantity.MilliValue()
			case resources.IsExtended(name), guaranteed && (name == v1.ResourceMemory || resources.IsHugePages(name)):
				amounts[string(name)] = quantity.Value()
			}
		}
		if len(amounts) == 0 {
			continue
		}
		for _, name := range slices.Sorted(maps.Keys(amounts)) {
			a.amounts.Append(strconv.Itoa(index), role, name, strconv.FormatInt(amounts[name], 10))
		}
	}
	return a
}

// maxAlignedResources is the limit of package fit.
const maxAlignedResources = 8

// UpdateRequest sets request.NUMA for a pod with the given attributes, whose other resources
// and devices must be final. It aligns only the resources that some node's zones list, so
// the requests of a cluster without NodeResourceTopologies have no alignment.
func (s *Store) UpdateRequest(request *fit.Request, pod Attributes) {
	if pod.IsZero() {
		return
	}
	request.NUMA = fit.NUMARequest{}
	if s.IsEmpty() {
		return
	}
	containers := pod.listContainers()
	gpuResource := cmp.Or(request.GPUResource, fit.GPU)
	for _, name := range slices.Sorted(maps.Keys(s.nodeCounts)) {
		// The request differs from the containers if DRA, a GPU share or a hook has changed it.
		peak := findPeakAmount(containers, name)
		isRequested := peak <= request.Resources[name] || name == gpuResource && peak == int64(request.GPU.Count)
		if peak > 0 && isRequested && !slices.Contains(request.Unchecked, name) && len(request.NUMA.Resources) < maxAlignedResources {
			request.NUMA.Resources = append(request.NUMA.Resources, name)
		}
	}
	for _, container := range containers {
		maps.DeleteFunc(container.Resources, func(name string, _ int64) bool { return !slices.Contains(request.NUMA.Resources, name) })
		if request.GPU.Count > 0 {
			container.GPUs = int(container.Resources[gpuResource])
			delete(container.Resources, gpuResource)
		}
		if len(container.Resources)+container.GPUs > 0 {
			request.NUMA.Containers = append(request.NUMA.Containers, container)
		}
	}
}

// listContainers decodes a. GPUs are among the Resources.
func (a Attributes) listContainers() (containers []fit.NUMAContainer) {
	previousIndex := ""
	for fields := range slices.Chunk(a.amounts.Items(), 4) {
		if fields[0] != previousIndex {
			containers, previousIndex = append(containers, fit.NUMAContainer{Resources: fit.Resources{}, Init: fields[1] == roleInit}), fields[0]
		}
		containers[len(containers)-1].Resources[fields[2]], _ = strconv.ParseInt(fields[3], 10, 64) // ReadAttributes wrote it
	}
	return containers
}

// findPeakAmount returns the largest amount of a resource that containers hold at one time.
func findPeakAmount(containers []fit.NUMAContainer, name string) (peak int64) {
	var running int64
	for _, container := range containers {
		peak = max(peak, running+container.Resources[name])
		if !container.Init {
			running += container.Resources[name]
		}
	}
	return peak
}
