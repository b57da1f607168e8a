package fit

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/match"
	"github.com/snug/snug/internal/state"
)

// validateNode validates n and converts it to a spec. It appends the node's taints to the buffer
// taints.
func (c *Cluster) validateNode(n *Node, taints []match.Taint) (state.NodeSpec, error) {
	spec, err := n.toSpec(taints)
	if err == nil {
		err = c.state().ValidateNodeSpec(&spec)
	}
	if err != nil {
		return spec, fmt.Errorf("node %q: %w", n.Name, err)
	}
	return spec, nil
}

func (n *Node) toSpec(taints []match.Taint) (state.NodeSpec, error) {
	spec := state.NodeSpec{Name: n.Name, Capacity: n.Capacity, Labels: n.Labels, Cordoned: n.Cordoned,
		GPUs: n.GPUs, GPUResource: cmp.Or(n.GPUResource, GPU)}
	if n.Name == "" {
		return spec, fmt.Errorf("%w Name: expected a non-empty name", ErrInvalid)
	}
	if err := cmp.Or(n.Capacity.validate("Capacity"), validateLabels("Labels", n.Labels), n.validateGPUs(spec.GPUResource)); err != nil {
		return spec, err
	}
	for i, t := range n.Taints {
		if t.Key == "" || t.Effect == "" || !t.Effect.isValid() {
			return spec, fmt.Errorf("%w Taints[%d]: got Key %q and Effect %q, expected a non-empty Key and NoSchedule, NoExecute or PreferNoSchedule", ErrInvalid, i, t.Key, t.Effect)
		}
		if taint := (match.Taint{Key: t.Key, Value: t.Value, Effect: string(t.Effect)}); !slices.Contains(taints, taint) {
			taints = append(taints, taint)
		}
	}
	spec.Taints = taints
	for _, name := range containers.SortedKeys(n.Limits) {
		if err := n.Limits[name].validate(name); err != nil {
			return spec, err
		}
		if n.Limits[name] != (Limit{}) {
			containers.SetEntry(&spec.Limits, name, state.Limit(n.Limits[name]))
		}
	}
	var err error
	spec.NUMA, err = n.validateNUMA()
	return spec, err
}

func (n *Node) validateGPUs(resource string) error {
	d := n.GPUs
	if _, both := n.Capacity[resource]; d.Count > 0 && (both || n.Limits[resource].Overcommit != 0) {
		return fmt.Errorf("%w resource %q: the node's GPUResource cannot have a Capacity entry or an Overcommit", ErrInvalid, resource)
	}
	if d.Count > gpu.MaxDevices && int64(d.Count) <= math.MaxInt32 && d == (gpu.Devices{Count: d.Count, Model: d.Model}) {
		return nil
	}
	var trial gpu.State
	if err := trial.Configure(d); err != nil {
		return fmt.Errorf("%w GPUs: %w", ErrInvalid, err)
	}
	return nil
}

func validateLabels(field string, labels map[string]string) error {
	if value, ok := labels[""]; ok {
		return fmt.Errorf("%w %s: the value %q has no key", ErrInvalid, field, value)
	}
	return nil
}
