package kubelet

import (
	"fmt"
	"maps"
	"math/rand/v2"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/kubernetes/pkg/kubelet/cm/cpumanager/topology"
)

const (
	gibibyte = 1 << 30

	hugePages   = v1.ResourceName("hugepages-1Gi")
	gpuResource = v1.ResourceName("nvidia.com/gpu")
	nicResource = v1.ResourceName("example.com/nic")
)

// amounts holds whole CPUs, bytes and devices.
type amounts map[v1.ResourceName]int64

func (a amounts) toResourceList() v1.ResourceList {
	list := v1.ResourceList{}
	for name, amount := range a {
		list[name] = *resource.NewQuantity(amount, resource.DecimalSI)
	}
	return list
}

type zone struct{ capacity, allocatable amounts }

type machine struct {
	policy, scope string
	zones         []zone
	cpus          *topology.CPUTopology

	// isRegular says that the amounts which a pod takes of each zone follow from the zones' free
	// amounts: cores have one thread, sockets one zone, and the device plugins prefer low IDs.
	// Elsewhere they depend on which CPUs and devices are free, which snug does not track.
	isRegular bool
}

func chooseOne[T any](r *rand.Rand, options ...T) T { return options[r.IntN(len(options))] }

func generateMachine(r *rand.Rand, isRegular bool) *machine {
	m := &machine{policy: chooseOne(r, "single-numa-node", "restricted", "restricted"), scope: chooseOne(r, "pod", "container"), isRegular: isRegular}
	zoneCount := chooseOne(r, 2, 2, 2, 2, 3, 4)
	if r.IntN(40) == 0 { // the kubelet's time doubles with each zone
		zoneCount = 5 + r.IntN(4)
	}
	threadCount, zonesPerSocket := 1, 1
	if !isRegular {
		threadCount, zonesPerSocket = chooseOne(r, 1, 2, 2), chooseOne(r, 1, 2)
	}
	m.cpus = &topology.CPUTopology{NumNUMANodes: zoneCount, NumSockets: (zoneCount + zonesPerSocket - 1) / zonesPerSocket, CPUDetails: topology.CPUDetails{}}
	isSymmetric := r.IntN(3) > 0
	var capacity amounts
	for i := range zoneCount {
		if i == 0 || !isSymmetric {
			capacity = amounts{v1.ResourceCPU: chooseOne[int64](r, 4, 6, 8), v1.ResourceMemory: chooseOne[int64](r, 8, 12, 16) * gibibyte,
				hugePages: r.Int64N(5) * gibibyte, gpuResource: r.Int64N(5), nicResource: r.Int64N(2)}
		}
		z := zone{capacity, maps.Clone(capacity)}
		if i == 0 {
			z.allocatable[v1.ResourceCPU]--
			z.allocatable[v1.ResourceMemory] -= gibibyte
		}
		m.zones = append(m.zones, z)
		for range capacity[v1.ResourceCPU] {
			id := len(m.cpus.CPUDetails)
			m.cpus.CPUDetails[id] = topology.CPUInfo{NUMANodeID: i, SocketID: i / zonesPerSocket, CoreID: id - id%threadCount}
		}
	}
	m.cpus.NumCPUs, m.cpus.NumCores = len(m.cpus.CPUDetails), len(m.cpus.CPUDetails)/threadCount
	return m
}

// generatePod returns a defaulted pod with up to five containers.
func generatePod(r *rand.Rand, m *machine, name string) *v1.Pod {
	pod := &v1.Pod{Namespace: "default", Name: name, UID: types.UID(name), Status: v1.PodStatus{Phase: v1.PodPending}}
	initCount, count := chooseOne(r, 0, 0, 0, 1, 1, 2), chooseOne(r, 1, 1, 1, 2, 2, 3)
	if !m.isRegular && m.scope == "container" { // a container's zone depends on what the earlier ones took
		initCount, count = 0, 1
	}
	isGuaranteed, width := r.IntN(8) > 0, min(chooseOne[int64](r, 1, 1, 1, 2, 2, 3), int64(len(m.zones)))
	capacity := chooseOne(r, m.zones...).capacity
	isRequested := map[v1.ResourceName]bool{v1.ResourceCPU: true, v1.ResourceMemory: true}
	for _, name := range []v1.ResourceName{hugePages, gpuResource, nicResource} {
		isRequested[name] = capacity[name] > 0 && r.IntN(4) == 0
	}
	initAmounts, deviceUserCounts := amounts{}, amounts{}
	for i := range initCount + count {
		c := v1.Container{Name: fmt.Sprint("c", i), Resources: v1.ResourceRequirements{Limits: v1.ResourceList{}}}
		if i < initCount && r.IntN(3) == 0 {
			c.RestartPolicy = new(v1.ContainerRestartPolicyAlways)
		}
		isInit, isWide := i < initCount && c.RestartPolicy == nil, width > 1 && (initCount+count == 1 || r.IntN(2) == 0)
		for _, name := range []v1.ResourceName{v1.ResourceCPU, v1.ResourceMemory, hugePages, gpuResource, nicResource} {
			unit := int64(1)
			if name == v1.ResourceMemory || name == hugePages {
				unit = gibibyte
			}
			isDevice, size := name == gpuResource || name == nicResource, capacity[name]/unit
			if !isRequested[name] || (isDevice || name == hugePages) && r.IntN(3) == 0 {
				continue
			}
			// The kubelet picks at random which of an init container's devices are reused. If they
			// span several zones, only the first later container's zones are determined.
			if isDevice && initAmounts[name] > 1 && deviceUserCounts[name] > 0 && m.policy == "restricted" && m.scope == "container" {
				continue
			}
			amount := 1 + r.Int64N(1+r.Int64N(size))
			if isWide {
				amount += (width - 1) * size
			}
			if isInit {
				initAmounts[name] = max(initAmounts[name], amount)
			} else if initAmounts[name] > 0 {
				deviceUserCounts[name]++
			}
			c.Resources.Limits[name] = *resource.NewQuantity(amount*unit, resource.DecimalSI)
		}
		if r.IntN(5) == 0 {
			c.Resources.Limits[v1.ResourceCPU] = *resource.NewMilliQuantity(1500, resource.DecimalSI)
		}
		c.Resources.Requests = c.Resources.Limits.DeepCopy()
		if !isGuaranteed {
			delete(c.Resources.Limits, v1.ResourceCPU)
		}
		if i < initCount {
			pod.Spec.InitContainers = append(pod.Spec.InitContainers, c)
		} else {
			pod.Spec.Containers = append(pod.Spec.Containers, c)
		}
	}
	return pod
}
