package fragment_test

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/fragment"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/testkit/alloctest"
)

func (b fixture) freeAmount(nodes []fit.NodeID, resource string) (sum float64) {
	for _, n := range nodes {
		balance := b.Balance(n, resource)
		sum += float64(max(balance.Capacity-balance.Requested, 0))
	}
	return sum
}

// placeUntilFull places copies of a shape until no node takes another.
func (b fixture) placeUntilFull(nodes []fit.NodeID, s fit.Shape) (copies float64) {
	for more := true; more; {
		more = false
		for _, n := range nodes {
			if _, err := b.Place("", s, fit.Pick{Node: n}); err == nil {
				copies, more = copies+1, true
			}
		}
	}
	return copies
}

func TestHolesCanBePlacedAndOneMoreCannot(t *testing.T) {
	forSeeds(t, 200, func(t *testing.T, seed int64) {
		w := newRandomCluster(t, seed, 1)
		w.addNodes(1 + w.Intn(90))
		set, nodes := w.randomPool()
		request := w.randomRequest()
		shape, meter := w.compileShape(request), fragment.NewMeter(w.Cluster)
		meter.SetNodes(set)
		var s fragment.Space
		require.NoError(t, meter.Space(&s, shape))
		assert.GreaterOrEqual(t, s.Pooled, s.Holes)
		assert.True(t, 0 <= s.Scatter && s.Scatter <= 1)
		for _, r := range s.Resources {
			assert.Equal(t, w.freeAmount(nodes, r.Name), r.Free)
			assert.True(t, 0 <= r.Stranded && r.Stranded <= r.Free)
		}
		assert.Equal(t, w.referenceFragmentation(nodes, request), s.GPUFragmentation)

		placed := w.placeUntilFull(nodes, shape)
		if s.UpperBound {
			require.True(t, w.relations)
			assert.LessOrEqual(t, placed, s.Holes)
			return
		}
		assert.Equal(t, placed, s.Holes)
		for _, r := range s.Resources {
			assert.Equal(t, w.freeAmount(nodes, r.Name), r.Stranded, r.Name)
		}
		if !w.relations && request.Constraints == nil && request.GPU.Models == nil {
			assert.ElementsMatch(t, w.explainNodes(nodes, shape, s.Resources), s.Causes)
		}
	})
}

// explainNodes groups nodes by what Explain says of each.
func (b fixture) explainNodes(nodes []fit.NodeID, s fit.Shape, resources []fragment.ResourceSpace) (list []fragment.Cause) {
	groups := map[fit.Reason][]fit.NodeID{}
	for _, n := range nodes {
		var e fit.Explanation
		b.ExplainNode(&e, s, n)
		for _, r := range e.Reasons {
			groups[r] = append(groups[r], n)
		}
	}
	for r, group := range groups {
		c := fragment.Cause{Rule: r.Rule, Detail: r.Detail, Nodes: float64(len(group))}
		for _, resource := range resources {
			c.Stranded = append(c.Stranded, b.freeAmount(group, resource.Name))
		}
		list = append(list, c)
	}
	return list
}

// referenceFragmentation follows the paper's definition, device by device.
func (b fixture) referenceFragmentation(nodes []fit.NodeID, r fit.Request) (sum float64) {
	count, each := r.GPU.Count, gpu.Whole
	if r.GPU.Share > 0 {
		count, each = 1, r.GPU.Share
	}
	for _, n := range nodes {
		spec, _ := b.Node(n)
		devices, free := b.GPUs(n), int(b.freeAmount([]fit.NodeID{n}, fit.GPU))
		var fittingCount, usable int
		for d := range devices.Len() {
			if devices.Free(d) >= each {
				fittingCount, usable = fittingCount+1, usable+devices.Free(d)
			}
		}
		if r.GPU.Count > 0 { // overcommit on one device can eat into the idle ones
			fittingCount = min(fittingCount, free/gpu.Whole)
			if spec.GPUs.Count > gpu.MaxDevices {
				fittingCount = free / gpu.Whole
			}
			usable = fittingCount * gpu.Whole
		}
		if count == 0 || fittingCount < count || b.freeAmount([]fit.NodeID{n}, "cpu") < float64(r.Resources["cpu"]) ||
			r.GPU.Models != nil && !slices.Contains(r.GPU.Models, spec.GPUs.Model) {
			usable = 0
		}
		sum += float64(max(free-usable, 0))
	}
	return sum
}

func TestLargestFitsAndOneMoreDoesNot(t *testing.T) {
	forSeeds(t, 200, func(t *testing.T, seed int64) {
		w := newRandomCluster(t, seed, 1)
		w.addNodes(1 + w.Intn(12))
		request := w.randomRequest()
		request.Unchecked = nil
		s := w.measureSpace(request)
		fits := func(resource string, amount int) bool {
			r := request
			r.Resources = maps.Clone(r.Resources)
			switch {
			case resource != fit.GPU:
				r.Resources[resource] = int64(amount)
			case amount < gpu.Whole:
				r.GPU.Count, r.GPU.Share = 0, amount
			default:
				r.GPU.Count, r.GPU.Share = (amount+gpu.Whole-1)/gpu.Whole, 0
			}
			var feasible fit.NodeSet
			w.Feasible(&feasible, w.compileShape(r))
			return feasible.Len() > 0
		}
		for _, r := range s.Resources {
			assert.True(t, r.Largest == 0 || s.UpperBound || fits(r.Name, int(r.Largest)), r)
			assert.False(t, fits(r.Name, int(r.Largest)+1), r)
		}
	})
}

func TestPooledAndHostsFollowTheirDefinitions(t *testing.T) {
	forSeeds(t, 100, func(t *testing.T, seed int64) {
		w := newRandomCluster(t, seed, 1)
		w.relations = false
		w.addNodes(1 + w.Intn(80))
		need := fit.Resources{"cpu": 1 + w.Int63n(9), "memory": 1 + w.Int63n(20), fit.Pods: 1, fit.GPU: 2000}
		request := fit.Request{Resources: fit.Resources{"cpu": need["cpu"], "memory": need["memory"]}, GPU: gpu.Request{Count: 2, Models: []string{"0"}}}
		available, hosts := fit.Resources{}, 0.0
		for n := range w.Nodes() {
			if spec, _ := w.Node(n); !spec.Cordoned && spec.Taints == nil && spec.GPUs.Model == "0" {
				large := 1.0
				for name, amount := range need {
					available[name] += max(w.Balance(n, name).Room, 0)
					if w.Balance(n, name).Capacity < amount {
						large = 0
					}
				}
				hosts += large
			}
		}
		pooled := math.Inf(1)
		for name, amount := range need {
			pooled = min(pooled, float64(available[name]/amount))
		}
		s := w.measureSpace(request)
		assert.Equal(t, []float64{pooled, hosts}, []float64{s.Pooled, s.Hosts})
	})
}

func TestUsageAndLossFollowTheirDefinitions(t *testing.T) {
	forSeeds(t, 60, func(t *testing.T, seed int64) {
		w := newRandomCluster(t, seed, 1000)
		w.addNodes(1 + w.Intn(150))
		set, nodes := w.randomPool()
		meter := fragment.NewMeter(w.Cluster)
		meter.SetNodes(set)
		var u fragment.Usage
		meter.Usage(&u)

		busy := slices.DeleteFunc(slices.Clone(nodes), func(n fit.NodeID) bool { return slices.Collect(w.Placements(n)) == nil })
		assert.Equal(t, []int{len(nodes), len(nodes) - len(busy)}, []int{u.Nodes, u.Empty})
		var imbalance float64
		for _, n := range busy {
			var count, sum, squares float64
			for _, r := range u.Resources {
				if b := w.Balance(n, r.Name); b.Capacity > 0 {
					f := min(float64(b.Requested)/float64(b.Capacity), 1)
					count, sum, squares = count+1, sum+f, squares+f*f
				}
			}
			if count > 0 {
				imbalance += math.Sqrt(max(squares/count-sum*sum/count/count, 0)) / float64(len(busy))
			}
		}
		assert.InDelta(t, imbalance, u.Imbalance, 2e-6)

		for _, r := range u.Resources {
			var capacity, busyCapacity, requested, worstNode, worstZone float64
			zones := map[string]float64{}
			for _, n := range nodes {
				b := w.Balance(n, r.Name)
				capacity, requested = capacity+float64(b.Capacity), requested+float64(b.Requested)
				if slices.Contains(busy, n) {
					busyCapacity += float64(b.Capacity)
				}
				zone, ok := w.Label(n, "zone")
				if !ok {
					zone = w.NodeName(n)
				}
				zones[zone] += float64(b.Requested)
				worstNode, worstZone = max(worstNode, float64(b.Requested)), max(worstZone, zones[zone])
			}
			assert.Equal(t, []float64{capacity, requested, w.freeAmount(nodes, r.Name)}, []float64{r.Capacity, r.Requested, r.Free})
			if busyCapacity > 0 {
				assert.Equal(t, []float64{requested / capacity, requested / busyCapacity}, []float64{r.Utilization, r.Density})
			}
			if requested > 0 {
				byNode, byZone := meter.WorstLoss(r.Name, ""), meter.WorstLoss(r.Name, "zone")
				assert.Equal(t, []float64{worstNode / requested, worstZone / requested}, []float64{byNode.Share, byZone.Share})
				worst, _ := w.LookupNode(byNode.Domain)
				assert.Equal(t, []float64{worstNode, worstZone}, []float64{float64(w.Balance(worst, r.Name).Requested), zones[byZone.Domain]})
			}
		}
	})
}

// A report is every metric.
type report struct {
	usage  fragment.Usage
	spaces [3]fragment.Space
	losses [3]fragment.Loss
}

func (r *report) measureAll(m *fragment.Meter, shapes [2]fit.Shape, mix *fragment.Mix) {
	m.Usage(&r.usage)
	for i, s := range shapes {
		_ = m.Space(&r.spaces[i], s)
	}
	m.MixSpace(&r.spaces[2], mix)
	r.losses = [...]fragment.Loss{m.WorstLoss(fit.Pods, ""), m.WorstLoss("cpu", "zone"), m.WorstLoss("disk", "host")}
}

func (w *randomCluster) randomQueries() ([2]fit.Shape, *fragment.Mix) {
	mix, err := fragment.MixOf(w.Cluster, []fit.Request{w.randomRequest(), w.randomRequest(), w.randomRequest()})
	require.NoError(w.t, err)
	return [2]fit.Shape{w.compileShape(w.randomRequest()), w.compileShape(w.randomRequest())}, mix
}

func TestRunningTotalsEqualARecount(t *testing.T) {
	runs := 0
	forSeeds(t, 20, func(t *testing.T, seed int64) {
		w := newRandomCluster(t, seed, 1)
		runs++
		if runs%10 == 0 {
			w.addNodes(4200) // enough that a few blocks are tested node by node
		}
		w.addNodes(1 + w.Intn(200))
		set, _ := w.randomPool()
		shapes, mix := w.randomQueries()
		running := fragment.NewMeter(w.Cluster)
		running.SetNodes(set)
		var got report
		for range 30 {
			for range w.Intn(3) {
				w.mutate()
			}
			var expected report
			fresh := fragment.NewMeter(w.Cluster)
			fresh.SetNodes(set)
			expected.measureAll(fresh, shapes, mix)
			got.measureAll(running, shapes, mix)
			require.Equal(t, fmt.Sprint(expected), fmt.Sprint(got))
		}
	})
}

func TestOrderAndUnitsDoNotMatter(t *testing.T) {
	forSeeds(t, 40, func(t *testing.T, seed int64) {
		measure := func(unit int64, shuffle bool) (r report) {
			w := newRandomCluster(t, seed, unit)
			specs := make([]fit.Node, 1+w.Intn(150))
			requests := make([][]fit.Request, len(specs))
			for i := range specs {
				specs[i] = w.randomNode()
				for range w.Intn(3) {
					requests[i] = append(requests[i], w.randomRequest())
				}
			}
			shapes, mix := w.randomQueries()
			order := w.Perm(len(specs))
			if !shuffle {
				slices.Sort(order)
			}
			for _, i := range order {
				n := w.addNode(specs[i])
				for _, request := range requests[i] {
					w.recordPlacement(n, request)
				}
			}
			r.measureAll(fragment.NewMeter(w.Cluster), shapes, mix)
			for i := range r.losses {
				r.losses[i].Domain = "" // ties go by order
			}
			return r
		}
		ratios := func(r report) []float64 {
			list := []float64{r.usage.Imbalance, r.usage.Resource("cpu").Density, r.losses[1].Share}
			for _, s := range r.spaces {
				list = append(list, s.Holes, s.Pooled, s.Scatter, s.Hosts, s.GPUFragmentation, s.Resource("cpu").Stranded/max(s.Resource("cpu").Free, 1))
			}
			return list
		}
		plain := measure(1, false)
		assert.Equal(t, plain, measure(1, true))
		assert.InDeltaSlice(t, ratios(plain), ratios(measure(3<<(10+seed%45), false)), 1e-6)
	})
}

func TestMetricsAllocateNothing(t *testing.T) {
	for seed := range int64(6) {
		w := newRandomCluster(t, seed, 1).addNodes(130)
		shapes, mix := w.randomQueries()
		nodes, meter, step := slices.Collect(w.Nodes()), fragment.NewMeter(w.Cluster), 0
		var r report
		var pool fit.NodeSet
		w.Feasible(&pool, w.compileShape(cpuRequest(1)))
		assert.Zero(t, alloctest.Mallocs(260, func() {
			step++
			n := nodes[step%len(nodes)]
			switch step % 10 {
			case 0:
				meter.SetNode(n)
			case 2:
				meter.SetNodes(&pool)
			case 4:
				meter.SetNodes(nil)
			}
			p, _ := w.Record("", shapes[0], fit.Pick{Node: n})
			r.measureAll(meter, shapes, mix)
			_ = w.Release(p)
		}))
	}
}
