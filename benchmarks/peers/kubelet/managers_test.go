package kubelet

import (
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"testing"
	"unsafe"

	"github.com/go-logr/logr"
	cadvisor "github.com/google/cadvisor/lib/model"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"
	pluginapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
	"k8s.io/kubernetes/pkg/kubelet/checkpointmanager"
	"k8s.io/kubernetes/pkg/kubelet/cm/cpumanager"
	cpustate "k8s.io/kubernetes/pkg/kubelet/cm/cpumanager/state"
	"k8s.io/kubernetes/pkg/kubelet/cm/devicemanager"
	"k8s.io/kubernetes/pkg/kubelet/cm/memorymanager"
	memorystate "k8s.io/kubernetes/pkg/kubelet/cm/memorymanager/state"
	"k8s.io/kubernetes/pkg/kubelet/cm/topologymanager"
	"k8s.io/kubernetes/pkg/kubelet/lifecycle"
	"k8s.io/utils/cpuset"
)

var logger = logr.Discard()

// A kubelet holds the managers of one machine, and its admitted pods.
type kubelet struct {
	*machine
	ctx      context.Context
	topology topologymanager.Manager
	cpu      cpuProvider
	memory   memoryProvider
	devices  *devicemanager.ManagerImpl
	pods     map[types.UID]*v1.Pod
}

// newDeviceManager takes a directory. The exported constructor would write a checkpoint to the
// directory of a real kubelet.
//
//go:linkname newDeviceManager k8s.io/kubernetes/pkg/kubelet/cm/devicemanager.newManagerImpl
func newDeviceManager(klog.Logger, string, []cadvisor.Node, topologymanager.Store) (*devicemanager.ManagerImpl, error)

func setPrivateField[T any](manager *devicemanager.ManagerImpl, name string, value T) {
	field := reflect.ValueOf(manager).Elem().FieldByName(name)
	reflect.NewAt(field.Type(), unsafe.Pointer(field.UnsafeAddr())).Elem().Set(reflect.ValueOf(value))
}

type discardedCheckpoints struct {
	checkpointmanager.CheckpointManager
}

func (discardedCheckpoints) CreateCheckpoint(string, checkpointmanager.Checkpoint) error { return nil }

func newKubelet(t *testing.T, m *machine, directory string) *kubelet {
	k := &kubelet{machine: m, ctx: klog.NewContext(t.Context(), logger), pods: map[types.UID]*v1.Pod{}}
	var nodes []cadvisor.Node
	for i, z := range m.zones {
		nodes = append(nodes, cadvisor.Node{Id: i, Memory: uint64(z.capacity[v1.ResourceMemory] + z.capacity[hugePages]),
			HugePages: []cadvisor.HugePagesInfo{{PageSize: gibibyte / 1024, NumPages: uint64(z.capacity[hugePages] / gibibyte)}}})
	}
	var err error
	k.topology, err = topologymanager.NewManager(logger, nodes, m.policy, m.scope, nil)
	require.NoError(t, err)

	k.cpu.state = cpustate.NewMemoryState(logger)
	k.cpu.policy, err = cpumanager.NewStaticPolicy(logger, m.cpus, 1, cpuset.New(0), k.topology, nil)
	require.NoError(t, err)
	require.NoError(t, k.cpu.policy.Start(logger, k.cpu.state))

	k.memory.state = memorystate.NewMemoryState(logger)
	reserved := map[int]map[v1.ResourceName]uint64{0: {v1.ResourceMemory: gibibyte}}
	k.memory.policy, err = memorymanager.NewPolicyStatic(logger, &cadvisor.MachineInfo{Topology: nodes}, reserved, k.topology)
	require.NoError(t, err)
	require.NoError(t, k.memory.policy.Start(logger, k.memory.state))

	k.devices, err = newDeviceManager(logger, filepath.Join(directory, "unused.sock"), nodes, k.topology)
	require.NoError(t, err)
	setPrivateField(k.devices, "checkpointManager", discardedCheckpoints{})
	setPrivateField(k.devices, "activePods", func() []*v1.Pod { return slices.Collect(maps.Values(k.pods)) })
	for _, name := range []v1.ResourceName{gpuResource, nicResource} {
		var devices []*pluginapi.Device
		for i, z := range m.zones {
			for range z.capacity[name] {
				devices = append(devices, &pluginapi.Device{ID: fmt.Sprintf("%d-%02d", i, len(devices)), Health: pluginapi.Healthy,
					Topology: &pluginapi.TopologyInfo{Nodes: []*pluginapi.NUMANode{{ID: int64(i)}}}})
			}
		}
		require.NoError(t, k.devices.PluginConnected(k.ctx, string(name), &devicePlugin{name: string(name), prefersLowest: m.isRegular}))
		k.devices.PluginListAndWatchReceiver(logger, string(name), &pluginapi.ListAndWatchResponse{Devices: devices})
	}

	for _, provider := range []topologymanager.HintProvider{k.devices, k.cpu, k.memory} {
		if len(m.zones) > 2 {
			provider = prunedProvider{provider}
		}
		k.topology.AddHintProvider(logger, provider)
	}
	return k
}

// admitPod reports whether the managers admit pod on common zones if the scope demands it. The pod
// then stays until removePod. Otherwise nothing changes.
func (k *kubelet) admitPod(pod *v1.Pod) (isAdmitted, ignoredScope bool) {
	k.pods[pod.UID] = pod
	memory := k.memory.state.GetMachineState()
	isAdmitted = k.topology.Admit(k.ctx, &lifecycle.PodAdmitAttributes{Pod: pod, Operation: lifecycle.AddOperation}).Admit
	ignoredScope = isAdmitted && k.ignoredScope(pod)
	if isAdmitted && !ignoredScope {
		return true, false
	}
	k.removePod(pod)
	// A pod that fails after its first container can leave a zone outside its memory group.
	k.memory.state.SetMachineState(memory)
	return false, ignoredScope
}

func (k *kubelet) removePod(pod *v1.Pod) {
	delete(k.pods, pod.UID)
	k.devices.UpdateAllocatedDevices(logger)
	for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		_ = k.cpu.policy.RemoveContainer(logger, k.cpu.state, string(pod.UID), c.Name) // it always returns nil
		k.memory.policy.RemoveContainer(logger, k.memory.state, string(pod.UID), c.Name)
	}
}

// ignoredScope reports whether an admitted pod got no common zones although the scope is "pod".
// If no set of zones has a pod's memory free, the Memory Manager returns no hints, which the
// Topology Manager takes for no preference. Each container then gets memory wherever there is some.
func (k *kubelet) ignoredScope(pod *v1.Pod) bool {
	uid, container := string(pod.UID), pod.Spec.Containers[0].Name
	return k.scope == "pod" && k.topology.GetAffinity(logger, uid, container).NUMANodeAffinity == nil && k.memory.state.GetMemoryBlocks(uid, container) != nil
}

// listHeld returns what containers of pod hold, by zone. As in KAI's annotation, memory that spans
// several zones has no amount in any.
func (k *kubelet) listHeld(pod *v1.Pod, containers []v1.Container) (held map[int]amounts, hasWideMemory bool) {
	held = map[int]amounts{}
	addAmount := func(zone int, name v1.ResourceName, amount int64) {
		if held[zone] == nil {
			held[zone] = amounts{}
		}
		held[zone][name] += amount
	}
	for _, c := range containers {
		cpus, _ := k.cpu.state.GetCPUSet(string(pod.UID), c.Name)
		for _, cpu := range cpus.UnsortedList() {
			addAmount(k.cpus.CPUDetails[cpu].NUMANodeID, v1.ResourceCPU, 1)
		}
		for _, block := range k.memory.state.GetMemoryBlocks(string(pod.UID), c.Name) {
			size := int64(block.Size)
			if len(block.NUMAAffinity) > 1 {
				size, hasWideMemory = 0, true
			}
			for _, zone := range block.NUMAAffinity {
				addAmount(zone, block.Type, size)
			}
		}
		for name, devices := range k.devices.GetDevices(string(pod.UID), c.Name) {
			for id := range devices {
				addAmount(parseZone(id), v1.ResourceName(name), 1)
			}
		}
	}
	return held, hasWideMemory
}

func parseZone(deviceID string) int {
	zone, _ := strconv.Atoi(deviceID[:1])
	return zone
}

// listAvailable returns what each zone has free.
func (k *kubelet) listAvailable() (available []amounts) {
	memory := k.memory.state.GetMachineState()
	for i, z := range k.zones {
		available = append(available, amounts{gpuResource: z.capacity[gpuResource], nicResource: z.capacity[nicResource],
			v1.ResourceMemory: int64(memory[i].MemoryMap[v1.ResourceMemory].Free), hugePages: int64(memory[i].MemoryMap[hugePages].Free)})
	}
	for _, cpu := range k.cpu.state.GetDefaultCPUSet().UnsortedList() {
		if cpu != 0 {
			available[k.cpus.CPUDetails[cpu].NUMANodeID][v1.ResourceCPU]++
		}
	}
	isUsed := map[[2]string]bool{} // containers of one pod may share a device
	for uid, pod := range k.pods {
		for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
			for name, devices := range k.devices.GetDevices(string(uid), c.Name) {
				for id := range devices {
					isUsed[[2]string{name, id}] = true
				}
			}
		}
	}
	for device := range isUsed {
		available[parseZone(device[1])][v1.ResourceName(device[0])]--
	}
	return available
}

type hints = map[string][]topologymanager.TopologyHint

// cpuProvider and memoryProvider stand for the managers around the policies, which only add checkpoints.
type cpuProvider struct {
	topologymanager.HintProvider // AllocatePod is called only with a feature gate
	policy                       cpumanager.Policy
	state                        cpustate.State
}

func (p cpuProvider) GetTopologyHints(_ klog.Logger, pod *v1.Pod, c *v1.Container, operation lifecycle.Operation) hints {
	return p.policy.GetTopologyHints(logger, p.state, pod, c, operation)
}

func (p cpuProvider) GetPodTopologyHints(_ klog.Logger, pod *v1.Pod, operation lifecycle.Operation) hints {
	return p.policy.GetPodTopologyHints(logger, p.state, pod, operation)
}

func (p cpuProvider) Allocate(_ context.Context, pod *v1.Pod, c *v1.Container, operation lifecycle.Operation) error {
	return p.policy.Allocate(logger, p.state, pod, c, operation)
}

type memoryProvider struct {
	topologymanager.HintProvider
	policy memorymanager.Policy
	state  memorystate.State
}

func (p memoryProvider) GetTopologyHints(_ klog.Logger, pod *v1.Pod, c *v1.Container, operation lifecycle.Operation) hints {
	return p.policy.GetTopologyHints(logger, p.state, pod, c, operation)
}

func (p memoryProvider) GetPodTopologyHints(_ klog.Logger, pod *v1.Pod, operation lifecycle.Operation) hints {
	return p.policy.GetPodTopologyHints(logger, p.state, pod, operation)
}

func (p memoryProvider) Allocate(ctx context.Context, pod *v1.Pod, c *v1.Container, operation lifecycle.Operation) error {
	return p.policy.Allocate(ctx, p.state, pod, c, operation)
}

// A prunedProvider drops the hints that are not preferred, since neither policy admits a pod on
// one. Before it rejects a pod, the Topology Manager merges every combination of hints, of which 8
// zones have up to 255 to the power of the number of resources.
type prunedProvider struct{ topologymanager.HintProvider }

func pruneHints(all hints) hints {
	for name, list := range all {
		all[name] = slices.DeleteFunc(list, func(h topologymanager.TopologyHint) bool { return !h.Preferred })
	}
	return all
}

func (p prunedProvider) GetTopologyHints(_ klog.Logger, pod *v1.Pod, c *v1.Container, operation lifecycle.Operation) hints {
	return pruneHints(p.HintProvider.GetTopologyHints(logger, pod, c, operation))
}

func (p prunedProvider) GetPodTopologyHints(_ klog.Logger, pod *v1.Pod, operation lifecycle.Operation) hints {
	return pruneHints(p.HintProvider.GetPodTopologyHints(logger, pod, operation))
}

// A devicePlugin accepts every allocation. Without a preference, the kubelet picks devices at random.
type devicePlugin struct {
	pluginapi.DevicePluginClient
	name          string
	prefersLowest bool
}

func (p *devicePlugin) API() pluginapi.DevicePluginClient { return p }
func (p *devicePlugin) Resource() string                  { return p.name }
func (p *devicePlugin) SocketPath() string                { return p.name }

func (p *devicePlugin) GetDevicePluginOptions(context.Context, *pluginapi.Empty, ...grpc.CallOption) (*pluginapi.DevicePluginOptions, error) {
	return &pluginapi.DevicePluginOptions{GetPreferredAllocationAvailable: p.prefersLowest}, nil
}

func (p *devicePlugin) GetPreferredAllocation(_ context.Context, r *pluginapi.PreferredAllocationRequest, _ ...grpc.CallOption) (*pluginapi.PreferredAllocationResponse, error) {
	request := r.ContainerRequests[0]
	others := slices.DeleteFunc(request.AvailableDeviceIDs, func(id string) bool { return slices.Contains(request.MustIncludeDeviceIDs, id) })
	slices.Sort(others)
	ids := slices.Concat(request.MustIncludeDeviceIDs, others)[:request.AllocationSize]
	return &pluginapi.PreferredAllocationResponse{ContainerResponses: []*pluginapi.ContainerPreferredAllocationResponse{{DeviceIDs: ids}}}, nil
}

func (p *devicePlugin) Allocate(context.Context, *pluginapi.AllocateRequest, ...grpc.CallOption) (*pluginapi.AllocateResponse, error) {
	return &pluginapi.AllocateResponse{ContainerResponses: []*pluginapi.ContainerAllocateResponse{{}}}, nil
}
