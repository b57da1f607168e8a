package gpu_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/snug/snug/gpu"
)

// islandWiring wires n devices in NVLink groups of 8, two groups to a NUMA node.
func islandWiring(n int) gpu.Wiring {
	w := buildWiring(n, func(a, b int) gpu.Link {
		if a/8 == b/8 {
			return gpu.NVLink
		}
		return gpu.SYS
	})
	for i := range w.NUMA {
		w.NUMA[i] = i / 16
	}
	return w
}

// unevenWiring wires n devices so that no two are alike, which is the worst case for a search.
func unevenWiring(n int) gpu.Wiring {
	return buildWiring(n, func(a, b int) gpu.Link { return gpu.NVLink * gpu.Link(1+(a*a+3*b)%7) })
}

// BenchmarkChoose times each mechanism on an idle node, which has most choices.
func BenchmarkChoose(b *testing.B) {
	for _, c := range []struct {
		name    string
		devices gpu.Devices
		request gpu.Request
	}{
		{"node=bare8/size=4", gpu.Devices{Count: 8}, gpu.Request{Count: 4}},
		{"node=bare8/size=share", gpu.Devices{Count: 8}, gpu.Request{Share: 250}},
		{"node=dgx-h100/size=4", gpu.Devices{Count: 8, Links: must(gpu.Box("dgx-h100"))}, gpu.Request{Count: 4}},
		{"node=dgx-2/size=9", gpu.Devices{Count: 16, Links: must(gpu.Box("dgx-2"))}, gpu.Request{Count: 9}},
		{"node=links64/size=2", gpu.Devices{Count: 64, Links: must(gpu.NewLinks(islandWiring(64)))}, gpu.Request{Count: 2}},
		{"node=links64/size=32", gpu.Devices{Count: 64, Links: must(gpu.NewLinks(islandWiring(64)))}, gpu.Request{Count: 32}},
		{"node=uneven64/size=32", gpu.Devices{Count: 64, Links: must(gpu.NewLinks(unevenWiring(64)))}, gpu.Request{Count: 32}},
		{"node=ring16/size=4", gpu.Devices{Count: 16, Allowed: must(gpu.Runs(16, gpu.RunOptions{Wrap: true}))}, gpu.Request{Count: 4}},
		{"node=ring64/size=4", gpu.Devices{Count: 64, Allowed: must(gpu.Runs(64, gpu.RunOptions{Wrap: true}))}, gpu.Request{Count: 4}},
		{"node=mig8/size=1g", newA100State(8, gpu.MIGOptions{Repartition: true}).Devices(), gpu.Request{Profile: "1g.5gb"}},
		{"node=mig8/size=1g+1g+2g+3g", newA100State(8, gpu.MIGOptions{Repartition: true}).Devices(),
			gpu.Request{Profiles: []string{"1g.5gb", "1g.5gb", "2g.10gb", "3g.20gb"}, OneDevice: true}},
		{"node=cards8/size=memory", withCards(slices.Repeat([]gpu.Card{{Memory: 80}}, 8)...).Devices(), gpu.Request{Memory: 8}},
	} {
		b.Run(c.name, func(b *testing.B) {
			s := stateWith(c.devices, allDevices(c.devices.Count))
			b.ReportAllocs()
			for b.Loop() {
				if _, ok := s.Choose(&c.request); !ok {
					b.Fatal("no fit on an idle node")
				}
			}
		})
		if testing.Short() {
			break
		}
	}
}

// BenchmarkNewLinks times the ranking that each kind of box pays for once.
func BenchmarkNewLinks(b *testing.B) {
	for _, n := range []int{8, 16, 64} {
		b.Run(fmt.Sprintf("devices=%d", n), func(b *testing.B) {
			w := islandWiring(n)
			b.ReportAllocs()
			for b.Loop() {
				must(gpu.NewLinks(w))
			}
		})
		if testing.Short() {
			break
		}
	}
}
