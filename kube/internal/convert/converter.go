// Package convert turns a Pod into a [fit.Request] and a Node into a [fit.Node]. What
// those cannot hold goes into [PodAttributes] and [NodeAttributes].
//
// A request has only what follows from the pod itself and its scheduler profile.
// Package cache adds what follows from other objects. A [Fingerprinter] hashes the
// fields that conversion reads, so that replicas are converted once.
package convert

import (
	"fmt"
	"maps"
	"math"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/kube/internal/devices"
	"github.com/snug/snug/kube/internal/gang"
	"github.com/snug/snug/kube/internal/resources"
	"github.com/snug/snug/kube/internal/schedulerconfig"
	"github.com/snug/snug/kube/internal/selectors"
	"github.com/snug/snug/kube/internal/volumes"
)

// A Converter converts nodes and pods. It only reads the stores that it refers to.
type Converter struct {
	Config          *schedulerconfig.Config
	DeviceResources []string // the extended resources that count as whole devices
	PoolLabel       string   // if not empty, the only node label that names a pool

	// The hooks of kube.Options. Each may be nil.
	KeepPodLabel func(key, value string) bool
	EditNode     func(*v1.Node, *fit.Node) error
	EditPod      func(*v1.Pod, *fit.Request) error

	Volumes *volumes.Store
	Devices *devices.Tracker
	Gangs   *gang.Store
}

// ConvertNode returns the spec of node, without the devices of its ResourceSlices.
func (c *Converter) ConvertNode(node *v1.Node) (fit.Node, error) {
	field, allocatable := "status.allocatable", node.Status.Allocatable
	if allocatable == nil {
		field, allocatable = "status.capacity", node.Status.Capacity
	}
	capacity, err := resources.ConvertList(allocatable)
	if err != nil {
		return fit.Node{}, fmt.Errorf("%s: %w", field, err)
	}
	capacity[fit.Pods] = allocatable.Pods().Value() // a node that states no pod count accepts no pods
	spec := fit.Node{Name: node.Name, Capacity: capacity, Labels: maps.Clone(node.Labels), Cordoned: node.Spec.Unschedulable}
	if spec.GPUResource, spec.GPUs.Count, err = c.ExtractDevices(capacity); err != nil {
		return fit.Node{}, fmt.Errorf("%s: %w", field, err)
	}
	for _, taint := range node.Spec.Taints {
		spec.Taints = append(spec.Taints, fit.Taint{Key: taint.Key, Value: taint.Value, Effect: fit.Effect(taint.Effect)})
	}
	c.Volumes.UpdateNode(&spec)
	c.Devices.AddHAMiCards(&spec, node)
	if err := c.runNodeHook(node, &spec); err != nil {
		return fit.Node{}, err
	}
	c.Devices.AddCardMemory(&spec)
	return spec, nil
}

func (c *Converter) runNodeHook(node *v1.Node, spec *fit.Node) error {
	if c.EditNode == nil {
		return nil
	}
	if err := c.EditNode(node, spec); err != nil {
		return fmt.Errorf("EditNode: %w", err)
	}
	if spec.Name != node.Name {
		return fmt.Errorf("EditNode changed Node.Name: got %q, expected %q", spec.Name, node.Name)
	}
	return nil
}

// ExtractDevices deletes the device resources from amounts, and returns the name and
// amount of the one that is not zero. Two such resources are an error.
func (c *Converter) ExtractDevices(amounts fit.Resources) (resourceName string, count int, err error) {
	for _, name := range c.DeviceResources {
		amount := amounts[name]
		delete(amounts, name)
		switch {
		case amount > math.MaxInt32:
			return "", 0, fmt.Errorf("%d devices of %q is more than the limit of %d", amount, name, math.MaxInt32)
		case amount > 0 && count > 0:
			return "", 0, fmt.Errorf("has both %q and %q: configure only one of them as a device resource", resourceName, name)
		case amount > 0:
			resourceName, count = name, int(amount)
		}
	}
	return resourceName, count, nil
}

// validateWholeDevices rejects a fractional device request, as the API server does.
// Rounding it up would evaluate a different pod from the one that was given.
func (c *Converter) validateWholeDevices(pod *v1.Pod) error {
	for _, containers := range [][]v1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i := range containers {
			for _, name := range c.DeviceResources {
				if quantity := containers[i].Resources.Requests[v1.ResourceName(name)]; quantity.CmpInt64(quantity.Value()) != 0 {
					return fmt.Errorf("container %q: %s of %q is not a whole number", containers[i].Name, quantity.String(), name)
				}
			}
		}
	}
	return nil
}

// A Pod is the result of converting a pod.
type Pod struct {
	Request    fit.Request
	Attributes PodAttributes
}

// ConvertPod applies the API server's defaults to a copy of original, and converts it.
func (c *Converter) ConvertPod(original *v1.Pod) (converted Pod, err error) {
	pod := podPool.Get().(*v1.Pod)
	defer func() {
		*pod = v1.Pod{}
		podPool.Put(pod)
	}()
	if err := applyDefaults(pod, original); err != nil {
		return converted, err
	}
	totals, err := resources.SumPodRequests(pod)
	if err != nil {
		return converted, err
	}
	profile := c.Config.ProfileFor(pod.Spec.SchedulerName)
	request, attributes := &converted.Request, &converted.Attributes
	*attributes = readPodAttributes(pod, totals, profile)
	attributes.Gang = c.Gangs.ReadMembership(pod, &attributes.Notes)
	*request = fit.Request{
		Resources:    totals.Requested,
		ScoreAs:      totals.ScoreAs(totals.Scored),
		NodeSelector: maps.Clone(pod.Spec.NodeSelector),
		Tolerations:  convertTolerations(pod.Spec.Tolerations),
		Ports:        convertHostPorts(&pod.Spec),
		Namespace:    pod.Namespace,
		Labels:       c.filterPodLabels(pod.Labels),
		Terminating:  pod.DeletionTimestamp != nil,
	}
	if err := c.addDeviceRequest(&converted, pod); err != nil {
		return converted, err
	}
	nodeNamesConflict, err := addAffinityAndSpread(request, pod)
	if err != nil {
		return converted, err
	}
	profile.ApplyFilters(request, nodeNamesConflict)
	if err := c.runPodHook(original, &converted); err != nil {
		return converted, err
	}
	if totals.LegacyBound != nil && maps.Equal(request.ScoreAs, totals.ScoreAs(totals.Scored)) { // unless the hook has set its own
		attributes.ScoresByVersion = newScoresByVersion(totals, pod.Spec.NodeName != "")
	}
	attributes.HasEmptySpreadSelector = slices.ContainsFunc(request.Spread, func(s fit.Spread) bool { return len(s.Selector) == 0 })
	attributes.Devices.RecordRequest(pod, request, &attributes.Unmodelled)
	return converted, nil
}

// filterPodLabels returns a copy of the podLabels that c.KeepPodLabel accepts.
func (c *Converter) filterPodLabels(podLabels map[string]string) (kept map[string]string) {
	for key, value := range podLabels {
		if c.KeepPodLabel != nil && !c.KeepPodLabel(key, value) {
			continue
		}
		if kept == nil {
			kept = map[string]string{}
		}
		kept[key] = value
	}
	return kept
}

// addDeviceRequest moves pod's device resources and GPU shares into converted.Request.GPU.
func (c *Converter) addDeviceRequest(converted *Pod, pod *v1.Pod) (err error) {
	if err := c.validateWholeDevices(pod); err != nil {
		return err
	}
	request, attributes := &converted.Request, &converted.Attributes
	if request.GPUResource, request.GPU.Count, err = c.ExtractDevices(request.Resources); err != nil {
		return fmt.Errorf("total requests: %w", err)
	}
	if slices.Contains(c.DeviceResources, fit.GPU) {
		attributes.Devices.AddShares(pod, request, &attributes.Unmodelled)
		// A KAI reservation pod is created and deleted with the pods that share its card.
		attributes.Eviction.Daemon = attributes.Eviction.Daemon || attributes.Devices.IsReservation()
	}
	return nil
}

// addAffinityAndSpread adds pod's affinity and topology spread to request. It reports
// whether every required node affinity term requires two different node names.
func addAffinityAndSpread(request *fit.Request, pod *v1.Pod) (nodeNamesConflict bool, err error) {
	if affinity := pod.Spec.Affinity; affinity != nil {
		nodeNamesConflict = selectors.AddNodeAffinity(request, affinity.NodeAffinity)
		if err := selectors.AddPodAffinity(request, affinity); err != nil {
			return false, fmt.Errorf("spec.affinity.%w", err)
		}
	}
	for i, constraint := range pod.Spec.TopologySpreadConstraints {
		spread, err := selectors.ConvertSpread(constraint, pod.Labels)
		if err != nil {
			return false, fmt.Errorf("spec.topologySpreadConstraints[%d]: %w", i, err)
		}
		request.Spread = append(request.Spread, spread)
	}
	return nodeNamesConflict, nil
}

func (c *Converter) runPodHook(pod *v1.Pod, converted *Pod) error {
	if c.EditPod == nil {
		return nil
	}
	edited := converted.Request // a pointer into converted would move it to the heap, also without a hook
	if err := c.EditPod(pod, &edited); err != nil {
		return fmt.Errorf("EditPod: %w", err)
	}
	converted.Request = edited
	if actual, expected := converted.Request.Namespace, converted.Attributes.Namespace; actual != expected {
		return fmt.Errorf("EditPod changed Request.Namespace: got %q, expected %q", actual, expected)
	}
	// Spread constraints from the hook replace the default ones, as a pod's own do.
	converted.Attributes.HasOwnSpread = len(converted.Request.Spread) > 0
	return nil
}

func convertTolerations(tolerations []v1.Toleration) (converted []fit.Toleration) {
	for _, t := range tolerations {
		// The operators Gt and Lt need a feature gate that is off by default, and match no taint.
		if exists := t.Operator == v1.TolerationOpExists; exists || t.Operator == v1.TolerationOpEqual || t.Operator == "" {
			converted = append(converted, fit.Toleration{Key: t.Key, Value: t.Value, Effect: fit.Effect(t.Effect), AnyValue: exists})
		}
	}
	return converted
}

// convertHostPorts returns the host ports of the containers and sidecars, which are in
// use for the pod's whole lifetime.
func convertHostPorts(spec *v1.PodSpec) (ports []fit.Port) {
	addPorts := func(container *v1.Container) {
		for _, port := range container.Ports {
			if port.HostPort > 0 {
				ports = append(ports, fit.Port{Number: int(port.HostPort), Protocol: string(port.Protocol), IP: port.HostIP})
			}
		}
	}
	for i := range spec.InitContainers {
		if policy := spec.InitContainers[i].RestartPolicy; policy != nil && *policy == v1.ContainerRestartPolicyAlways {
			addPorts(&spec.InitContainers[i])
		}
	}
	for i := range spec.Containers {
		addPorts(&spec.Containers[i])
	}
	return ports
}
