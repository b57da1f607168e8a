package capacity

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/fragment"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/kube/internal/cli/snapshot"
	"github.com/snug/snug/kube/internal/convert"
)

// A size is the resources and node constraints of a request. A vertical autoscaler gives each pod
// its own cpu and memory, so those are kept out of the shape until compileSize is called.
type size struct {
	base        fit.Shape // all but cpu and memory
	cpu, memory int64
}

// A poolDemand counts the pods that a pool is expected to run: its running pods except
// daemons, and the pending pods that could use it.
type poolDemand struct {
	counts  map[size]int // pods by size
	order   []size       // the sizes in order of first occurrence
	running int          // the length of the prefix of order that comes from bound pods
}

func (demand *poolDemand) addPod(s size) {
	if demand.counts[s]++; demand.counts[s] == 1 {
		demand.order = append(demand.order, s)
	}
}

// reduceToSize returns the size of shape. Inter-pod rules are dropped, because a pod's
// anti-affinity to its own replicas strands nothing for another workload of that size.
func (m *meter) reduceToSize(shape fit.Shape) (s size, err error) {
	s, ok := m.sizes[shape]
	if !ok {
		r, _ := m.snapshot.Cluster.Request(shape)
		// Keep the adapter's own constraints, which select nodes by how they allocate devices. The others concern volumes.
		r.Constraints = slices.DeleteFunc(r.Constraints, func(c fit.Constraint) bool {
			return len(c.Terms) == 0 || len(c.Terms[0].Labels) == 0 || !strings.HasPrefix(c.Terms[0].Labels[0].Key, "snug/")
		})
		s.cpu, s.memory = r.Resources["cpu"], r.Resources["memory"]
		delete(r.Resources, "cpu")
		delete(r.Resources, "memory")
		s.base, err = m.compileShape(fit.Request{
			Resources: r.Resources, GPU: r.GPU, GPUResource: r.GPUResource, Unchecked: r.Unchecked,
			NodeSelector: r.NodeSelector, NodeAffinity: r.NodeAffinity, Tolerations: r.Tolerations, Constraints: r.Constraints,
		})
		if m.sizes[shape] = s; m.amounts[s.base] == nil {
			m.amounts[s.base] = m.snapshot.ToAmounts(&r)
		}
	}
	return s, err
}

// compileSize returns the shape of s.
func (m *meter) compileSize(s size) (fit.Shape, error) {
	r, _ := m.snapshot.Cluster.Request(s.base)
	resources := fit.Resources{"cpu": s.cpu, "memory": s.memory}
	maps.Copy(resources, r.Resources)
	r.Resources = resources
	return m.compileShape(r)
}

// amountOf returns what s requests of resource, in display units.
func (m *meter) amountOf(s size, resource string) float64 {
	switch resource {
	case "cpu":
		return m.snapshot.ToDisplayUnits(resource, float64(s.cpu))
	case "memory":
		return m.snapshot.ToDisplayUnits(resource, float64(s.memory))
	}
	return m.amounts[s.base][resource]
}

func (m *meter) collectDemand() (map[*snapshot.Pool]*poolDemand, error) {
	all := map[*snapshot.Pool]*poolDemand{}
	pending := poolDemand{counts: map[size]int{}}
	for _, pod := range m.snapshot.Adapter.Pending() {
		size, err := m.reduceToSize(pod.Shape)
		if err != nil {
			return nil, err
		}
		pending.addPod(size)
	}
	var space fragment.Space
	for _, pool := range m.snapshot.Pools {
		demand := &poolDemand{counts: map[size]int{}}
		all[pool] = demand
		for id := range pool.Nodes.All() {
			for placement := range m.snapshot.Cluster.Placements(id) {
				if m.describeItem(placement).Daemon {
					continue
				}
				info, _ := m.snapshot.Cluster.Placement(placement)
				size, err := m.reduceToSize(info.Shape)
				if err != nil {
					return nil, err
				}
				demand.addPod(size)
			}
		}
		demand.running = len(demand.order)
		m.fragments.SetNodes(&pool.Nodes)
		for _, size := range pending.order {
			shape, err := m.compileSize(size)
			if err == nil {
				err = m.fragments.Space(&space, shape)
			}
			if err != nil {
				return nil, err
			}
			for i := 0; space.Hosts > 0 && i < pending.counts[size]; i++ {
				demand.addPod(size)
			}
		}
	}
	return all, nil
}

// maxMixShapes bounds the time that a pool takes to measure.
const maxMixShapes = 200

// buildMix returns the sizes in demand that request resource, weighted by their total request,
// or nil if there are none. Pods that do not request it do not affect whether it is usable.
func (m *meter) buildMix(demand *poolDemand, resource string) (*fragment.Mix, error) {
	type weightedSize struct {
		size
		weight float64
	}
	var sizes []weightedSize
	for _, size := range demand.order {
		if amount := m.amountOf(size, resource); amount > 0 {
			sizes = append(sizes, weightedSize{size, min(1e18, amount*float64(demand.counts[size]))})
		}
	}
	if len(sizes) == 0 {
		return nil, nil
	}
	slices.SortStableFunc(sizes, func(a, b weightedSize) int { return cmp.Compare(b.weight, a.weight) })
	mix := fragment.NewMix(m.snapshot.Cluster, fragment.MixOptions{})
	for _, s := range sizes[:min(len(sizes), maxMixShapes)] {
		shape, err := m.compileSize(s.size)
		if err == nil {
			err = mix.Add(shape, s.weight)
		}
		if err != nil {
			return nil, err
		}
	}
	return mix, nil
}

// compileProbe returns a shape that requests only the given number of pool's devices, and
// tolerates the pool's permanent taints.
func (m *meter) compileProbe(pool *snapshot.Pool, devices int) (fit.Shape, error) {
	var r fit.Request
	if devices > 0 {
		r.GPU, r.GPUResource = gpu.Request{Count: devices}, pool.DeviceResource
	}
	for id := range pool.Nodes.All() {
		node, _ := m.snapshot.Cluster.Node(id)
		for _, taint := range node.Taints {
			if t := (fit.Toleration{Key: taint.Key, AnyValue: true}); !convert.IsTransientTaint(taint.Key) && !slices.Contains(r.Tolerations, t) {
				r.Tolerations = append(r.Tolerations, t)
			}
		}
	}
	return m.compileShape(r)
}

// compileShape compiles r, and records the shape so that [Measure] releases it.
func (m *meter) compileShape(r fit.Request) (fit.Shape, error) {
	shape, err := m.snapshot.Cluster.Compile(r)
	if err == nil {
		m.compiled = append(m.compiled, shape)
	}
	return shape, err
}
