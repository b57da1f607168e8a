//go:build cgo

package peers

import (
	"fmt"
	"math/bits"
	"testing"

	"github.com/NVIDIA/go-gpuallocator/gpuallocator"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/gpu"
)

// gpuTopologies weigh their links as go-gpuallocator does.
var gpuTopologies = []struct {
	name   string
	wiring func(testing.TB) gpu.Wiring
}{
	{"dgx1v", func(tb testing.TB) gpu.Wiring {
		links, err := gpu.Box("dgx-1v")
		require.NoError(tb, err)
		return links.Wiring()
	}},
	{"16gpu", func(testing.TB) gpu.Wiring {
		// Six NVLink lanes join every pair, on top of a binary PCIe tree.
		pcie := [...]gpu.Link{1: gpu.PIX, 2: gpu.PXB, 3: gpu.PHB, 4: gpu.SYS}
		var w gpu.Wiring
		for a := range uint(16) {
			var row []gpu.Link
			for b := range uint(16) {
				row = append(row, 6*gpu.NVLink+pcie[bits.Len(a^b)])
			}
			w.Links, w.NUMA = append(w.Links, row), append(w.NUMA, int(a/8))
		}
		return w
	}},
}

func allocatorDevices(w gpu.Wiring) []*gpuallocator.Device {
	devices := make([]*gpuallocator.Device, len(w.Links))
	for i := range devices {
		devices[i] = &gpuallocator.Device{Index: i, Links: map[int][]gpuallocator.P2PLink{}}
	}
	for a, row := range w.Links {
		for b, link := range row {
			if a == b {
				continue
			}
			// The link types are internal to the peer. It numbers SYS to Board
			// from 1 to 6, and goes on with one NVLink lane, two, and so on.
			add := func(kind gpu.Link) {
				p2p := gpuallocator.P2PLink{GPU: devices[b]}
				for range kind {
					p2p.Type++
				}
				devices[a].Links[b] = append(devices[a].Links[b], p2p)
			}
			if level := link % gpu.NVLink / gpu.SYS; level > 0 {
				add(level)
			}
			if lanes := link / gpu.NVLink; lanes > 0 {
				add(6 + lanes)
			}
		}
	}
	return devices
}

// allocatorSet leaves out the nil devices with which the peer pads its groups.
func allocatorSet(devices []*gpuallocator.Device) gpu.Set {
	var s gpu.Set
	for _, d := range devices {
		if d != nil {
			s |= gpu.SetOf(d.Index)
		}
	}
	return s
}

func idleGPUNode(tb testing.TB, w gpu.Wiring) *gpu.State {
	links, err := gpu.NewLinks(w)
	require.NoError(tb, err)
	node := new(gpu.State)
	require.NoError(tb, node.Configure(gpu.Devices{Count: links.Len(), Links: links}))
	return node
}

// forGPUCases runs one sub-benchmark for each box and size.
func forGPUCases(b *testing.B, run func(b *testing.B, w gpu.Wiring, size int)) {
	for _, box := range gpuTopologies {
		for _, size := range []int{2, 4} {
			b.Run(fmt.Sprintf("box=%s/size=%d", box.name, size), func(b *testing.B) { run(b, box.wiring(b), size) })
			if testing.Short() {
				return
			}
		}
	}
}

// BenchmarkChooseGPUs makes one choice on an idle box. Each side's description
// of the box is built beforehand. For snug that includes ranking the box's sets,
// which BenchmarkFirstGPUChoice counts in.
func BenchmarkChooseGPUs(b *testing.B) {
	forGPUCases(b, func(b *testing.B, w gpu.Wiring, size int) {
		node, request := idleGPUNode(b, w), &gpu.Request{Count: size}
		links := node.Devices().Links
		b.Run("impl=gpuallocator", func(b *testing.B) {
			policy, devices := gpuallocator.NewBestEffortPolicy(), allocatorDevices(w)
			var upstreamConfig []*gpuallocator.Device
			b.ReportAllocs()
			for b.Loop() {
				upstreamConfig = policy.Allocate(devices, nil, size)
			}
			snugConfig, _ := node.Choose(request)
			require.Equal(b, links.Quality(allocatorSet(upstreamConfig)).Total, links.Quality(snugConfig.Devices).Total)
		})
		b.Run("impl=snug", func(b *testing.B) {
			var snugConfig gpu.Grant
			b.ReportAllocs()
			for b.Loop() {
				snugConfig, _ = node.Choose(request)
			}
			require.Equal(b, size, snugConfig.Devices.Len())
		})
	})
}

// BenchmarkFirstGPUChoice builds snug's links and then makes one choice.
func BenchmarkFirstGPUChoice(b *testing.B) {
	forGPUCases(b, func(b *testing.B, w gpu.Wiring, size int) {
		b.ReportAllocs()
		for b.Loop() {
			if _, ok := idleGPUNode(b, w).Choose(&gpu.Request{Count: size}); !ok {
				b.Fatal("no fit on an idle box")
			}
		}
	})
}

func TestGPUChoiceIsNeverWorseThanGPUAllocator(t *testing.T) {
	w := gpuTopologies[0].wiring(t)
	links, devices := idleGPUNode(t, w).Devices().Links, allocatorDevices(w)
	var cases, short, betterWorst, betterTotal, lowerTotal int
	for free := range gpu.Set(1 << len(devices)) {
		var available []*gpuallocator.Device
		for id := range free.All() {
			available = append(available, devices[id])
		}
		for size := 2; size < free.Len(); size++ {
			cases++
			snugConfig, ok := links.Choose(free, &gpu.Request{Count: size})
			require.True(t, ok)
			upstreamConfig := allocatorSet(gpuallocator.NewBestEffortPolicy().Allocate(available, nil, size))
			if upstreamConfig.Len() < size {
				short++
				continue
			}
			q, p := links.Quality(snugConfig), links.Quality(upstreamConfig)
			require.GreaterOrEqual(t, q.Compare(p), 0, "%d of %v", size, free)
			switch {
			case q.Total < p.Total:
				lowerTotal++
			case q.Worst > p.Worst:
				betterWorst++
			case q.Total > p.Total:
				betterTotal++
			}
		}
	}
	t.Logf("%d cases: snug has a better worst link in %d, only a higher total in %d, a better worst link but a lower total in %d; the peer gives too few devices in %d",
		cases, betterWorst, betterTotal, lowerTotal, short)
}
