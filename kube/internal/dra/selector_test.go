package dra

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// Package kube tests inventories and claims against Kubernetes' allocator.

// variedDevices returns 64 devices of two models, each with a uuid of its own.
func variedDevices() (*Reader, []*device) {
	slice := &resourcev1.ResourceSlice{Spec: resourcev1.ResourceSliceSpec{Driver: "d.com", NodeName: new("n"), Pool: resourcev1.ResourcePool{ResourceSliceCount: 1}}}
	for i := range 64 {
		d := resourcev1.Device{Name: fmt.Sprint("gpu-", i), AllowMultipleAllocations: new(i%7 == 0)}
		d.Attributes = map[resourcev1.QualifiedName]resourcev1.DeviceAttribute{
			"model": {StringValue: new(fmt.Sprint("m", i%2))}, "uuid": {StringValue: new(fmt.Sprint("u", i))}, "e.com/index": {IntValue: new(int64(i))},
		}
		if i%5 == 0 {
			d.Attributes["spare"] = resourcev1.DeviceAttribute{BoolValue: new(i%10 == 0)}
		}
		d.Capacity = map[resourcev1.QualifiedName]resourcev1.DeviceCapacity{"memory": {Value: *resource.NewQuantity(int64(i%3), resource.DecimalSI)}}
		slice.Spec.Devices = append(slice.Spec.Devices, d)
	}
	r := NewReader(func(string) bool { return true })
	return r, r.Inventory("n", [][]*Slice{{r.ReadSlice(slice)}}, nil).devices
}

func selecting(expression string) []resourcev1.DeviceSelector {
	return []resourcev1.DeviceSelector{{CEL: &resourcev1.CELDeviceSelector{Expression: expression}}}
}

func TestSelectorRunsOnceForEachKindOfDevice(t *testing.T) {
	for expression, kinds := range map[string]int{
		`device.driver == "d.com"`: 1,
		`device.driver == 'd.com' && device.attributes['d.com'].model == "m1"`: 2,
		`device.attributes["d.com"]["model"].startsWith("m")`:                  2,
		`device.attributes["d.com"].uuid == "u3"`:                              64,
	} {
		r, devices := variedDevices()
		for _, d := range append(devices, devices...) {
			_, err := r.matchesSelectors(d, selecting(expression))
			require.NoError(t, err)
		}
		require.Len(t, r.selectors[expression].results, kinds, expression)
	}
}

// However an expression reads a device, a remembered result is the one that it gives.
func FuzzSelector(f *testing.F) {
	for _, expression := range []string{
		`$.model == "m0"`, `has($.spare)`, `$.spare`, `"spare" in $`, `$.size() > 2`, "$.size // \n () > 2", `size($) > 2`,
		`$["uu" + "id"] == "u3"`, `$.exists(k, $[k] == "u3")`, `$.?spare.orValue(false)`, `$[?"spare"].hasValue()`,
		`device . attributes["e.com"].index > 9`, `device.attributes["e." + "com"].index > 9`, `cel.bind(d, device, d.attributes["e.com"].index > 9)`,
		`device.capacity["d.com"].memory.isGreaterThan(quantity("1"))`, `device.allowMultipleAllocations`, `not CEL`,
	} {
		f.Add(strings.ReplaceAll(expression, "$", `device.attributes["d.com"]`))
	}
	f.Fuzz(func(t *testing.T, expression string) {
		r, devices := variedDevices()
		fresh := newSelector(expression)
		for _, d := range devices {
			expected := fresh.evaluateDevice(d)
			got, err := r.matchesSelectors(d, selecting(expression))
			require.Equal(t, expected.matches, got, d.name)
			require.Equal(t, expected.err == nil, err == nil, d.name)
		}
	})
}
