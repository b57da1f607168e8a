package gen

import (
	"maps"
	"slices"
	"strconv"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
)

// OtherGPU is the second kind of device.
const OtherGPU = "example.com/tpu"

var (
	scalars = []string{"ephemeral-storage", "example.com/nic"}
	models  = []string{"a100", "t4"}
	effects = []fit.Effect{fit.NoSchedule, fit.NoExecute, fit.PreferNoSchedule}

	// values has each node label's possible values.
	values = map[string][]string{
		Zone: {"a", "b", "c"}, Rack: {"r0", "r1", "r2", "r3", "r4", "r5"},
		"disk": {"ssd", "hdd", ""}, "rank": {"1", "2", "02", "30", "-4", "high"},
	}
	keys = slices.Sorted(maps.Keys(values))
)

// Node draws a node with a new name: n0, n1 and so on.
func (g *Gen) Node() fit.Node {
	g.nodeCount++
	return g.NodeNamed("n" + strconv.Itoa(g.nodeCount-1))
}

// NodeNamed draws a node with the given name.
func (g *Gen) NodeNamed(name string) fit.Node {
	n := fit.Node{Name: name, Labels: map[string]string{Host: name}, Cordoned: g.drawFeature(Taints, 10), Capacity: fit.Resources{
		"cpu":    g.drawAmount(One[int64](g, 4000, 8000, 10_000, 15_890, 32_000)),
		"memory": g.drawAmount(One[int64](g, 8<<30, 16<<30, 31<<30+12_345, 64<<30)),
	}}
	if g.OneIn(2) {
		n.Capacity[fit.Pods] = One[int64](g, 3, 8, 110, 110)
	}
	for _, resource := range scalars {
		if g.drawFeature(Scalars, 2) {
			n.Capacity[resource] = g.drawAmount(One[int64](g, 0, 3, 10, 100))
		}
	}
	if g.drawFeature(Scalars, 12) {
		delete(n.Capacity, One(g, "cpu", "memory"))
	}
	for _, key := range keys {
		if !g.OneIn(8) {
			n.Labels[key] = One(g, values[key]...)
		}
	}
	if g.drawFeature(Taints, 3) {
		n.Taints = drawList(g, 2, func() fit.Taint {
			return fit.Taint{Key: One(g, "spot", "team"), Value: One(g, "", "x"), Effect: One(g, effects...)}
		})
	}
	g.drawDevices(&n)
	g.drawCards(&n.GPUs)
	g.drawTopology(&n)
	if g.drawFeature(Limits, 4) {
		resource := One(g, "cpu", "memory", fit.Pods, fit.GPU)
		n.Limits = map[string]fit.Limit{resource: g.Limit(resource)}
	}
	return n
}

func (g *Gen) drawDevices(n *fit.Node) {
	if !g.drawFeature(GPUs|OddGPUs, 2) {
		return
	}
	n.GPUs = gpu.Devices{Count: One(g, 1, 2, 4, 8), Model: One(g, models...)}
	if !g.drawFeature(OddGPUs, 2) {
		return
	}
	var err error
	switch g.IntN(5) {
	case 0:
		n.GPUs.Count = 8
		n.GPUs.Links, err = gpu.Box("bridged-8")
	case 1:
		n.GPUs.Count = 4
		n.GPUs.Allowed, err = gpu.NewAllowed(0b0001, 0b1000, 0b0011, 0b0110, 0b1100, 0b1111)
	case 2:
		profiles, _ := gpu.Profiles("A30")
		n.GPUs.MIG, err = gpu.NewMIG(profiles, gpu.MIGOptions{Repartition: true})
	case 3:
		n.GPUs.Count = gpu.MaxDevices + 6
	default:
		n.GPUResource = OtherGPU
	}
	must(err)
}

// Limit draws a limit that a resource can have. It may be zero.
func (g *Gen) Limit(resource string) fit.Limit {
	l := fit.Limit{Ceiling: One(g, 0, 0, 50, 80, 99, 100)}
	if resource != fit.GPU && resource != OtherGPU {
		l.Overcommit = One(g, 0, 0, 67, 100, 150, 400)
	}
	if g.drawFeature(PlacementUsage, 2) {
		l.UsageCeiling = One(g, 60, 90)
	}
	return l
}

// Usage draws a measurement of some of a node's resources.
func (g *Gen) Usage(n fit.Node) fit.Resources {
	usage := fit.Resources{}
	for _, resource := range slices.Sorted(maps.Keys(n.Capacity)) {
		if !g.OneIn(4) {
			usage[resource] = g.drawAmount(n.Capacity[resource] / 10 * g.Int64N(11))
		}
	}
	return usage
}

// PlacementUsage draws a measurement of one placement on n.
func (g *Gen) PlacementUsage(n fit.Node) fit.Resources {
	usage := g.Usage(n)
	for resource := range usage {
		usage[resource] /= 2
	}
	return usage
}
