package model

import (
	"maps"
	"math"
	"slices"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/cuttingstock"
)

// A classDemand is the demand for the nodes that have one device resource, or none.
type classDemand struct {
	mix             []WeightedRequest
	work            float64
	key             string             // the scarcest resource
	means           map[string]float64 // of the resources that most of the nodes have
	scarcityWeights map[string]float64
	sizes           []float64 // by request
	rarity          []float64
	hosts           []map[*Node]bool
	waste           map[int64]*cuttingstock.Table // by size of card
}

// scaleAmount returns an amount of the key resource in thousandths of four average requests.
func (m *classDemand) scaleAmount(amount float64) int {
	return int(min(amount/m.means[m.key]*m.work/4+1e-6, gpu.Whole))
}

// requestSize returns the work in a request.
func (c *Cluster) requestSize(m *classDemand, r *fit.Request) (size float64) {
	if DeviceResource(r) != "" {
		return float64(r.GPU.Count*gpu.Whole + c.deviceShare(r)*max(r.GPU.Parts, 1))
	}
	for name, mean := range m.means {
		size += m.scarcityWeights[name] * float64(RequestedAmounts(r)[name]) / mean * m.work
	}
	return size
}

func (c *Cluster) totalCapacity(nodes []*Node, resource string) (sum float64, having int) {
	for _, n := range nodes {
		capacity := c.Capacity(n, resource)
		sum, having = sum+toFloat(capacity), having+capacity.Sign()
	}
	return sum, having
}

func (c *Cluster) buildDemand(device string, mix []WeightedRequest) *classDemand {
	m := &classDemand{means: map[string]float64{}, scarcityWeights: map[string]float64{}, waste: map[int64]*cuttingstock.Table{}}
	nodes := slices.DeleteFunc(slices.Clone(c.Nodes), func(n *Node) bool { return n.DeviceResource() != device })
	for _, e := range mix {
		if DeviceResource(e.Request) == device {
			m.mix = append(m.mix, e)
			if device == "" {
				m.work += e.Weight * gpu.Whole
			} else {
				m.work += e.Weight * c.requestSize(m, e.Request)
			}
			for name, amount := range RequestedAmounts(e.Request) {
				if _, having := c.totalCapacity(nodes, name); name != device && amount > 0 && 2*having > len(nodes) {
					m.means[name] += e.Weight * float64(amount)
				}
			}
		}
	}

	key, totalWeight := device, 0.0
	for _, name := range slices.Sorted(maps.Keys(m.means)) {
		have, _ := c.totalCapacity(nodes, name)
		m.scarcityWeights[name] = math.Pow(m.means[name]/have, 4)
		if totalWeight += m.scarcityWeights[name]; device == "" && m.scarcityWeights[name] > m.scarcityWeights[key] {
			key = name
		}
	}
	for name := range m.scarcityWeights {
		m.scarcityWeights[name] /= totalWeight
	}
	m.key = key
	if m.work == 0 {
		m.key, m.means = "", nil
	}
	for _, n := range nodes {
		if m.waste[n.maxCardMemory()] == nil {
			m.waste[n.maxCardMemory()] = c.remainderCosts(m, device, n.maxCardMemory())
		}
	}

	all, _ := c.totalCapacity(nodes, key)
	for _, e := range m.mix {
		hosts := map[*Node]bool{}
		var open float64
		for _, n := range nodes {
			if c.canHost(e.Request, n) {
				hosts[n], open = true, open+toFloat(c.Capacity(n, key))
			}
		}
		if open == 0 {
			clear(hosts)
		}
		m.sizes = append(m.sizes, c.requestSize(m, e.Request))
		m.hosts, m.rarity = append(m.hosts, hosts), append(m.rarity, all/open-1)
	}
	return m
}

// remainderCosts returns the cost of each remainder of a card, or of the key resource of a node.
func (c *Cluster) remainderCosts(m *classDemand, device string, memory int64) *cuttingstock.Table {
	var demand, waste cuttingstock.Table
	for _, e := range m.mix {
		if device != "" {
			_, share := c.demandOn(e.Request, memory)
			demand[share] += e.Weight * float64(max(e.Request.GPU.Parts, 1))
		} else if m.key != "" {
			demand[(m.scaleAmount(float64(RequestedAmounts(e.Request)[m.key]))+2)/5*5] += e.Weight
		}
	}
	new(cuttingstock.Solver).ComputeCosts(&waste, &demand)
	return &waste
}

// canHost reports whether a node could take a request, were it empty and open.
func (c *Cluster) canHost(r *fit.Request, n *Node) bool {
	rest := *r
	rest.GPU, rest.GPUResource, rest.Waive = gpu.Request{}, "", r.Waive|fit.RuleCordon|fit.RuleHeadroom
	switch device := DeviceResource(r); {
	case !c.Fits(&rest, &Node{Node: n.Node}):
		return false
	case device == "":
		return true
	case IsSizedByGrant(r) || r.GPU.Memory > 0 || r.GPU.Class != "":
		return amountOn(r, n) > 0
	default:
		return allowsModel(r, n) && toFloat(c.Capacity(n, device)) >= float64(RequestedAmounts(r)[device])
	}
}

// isLarge reports whether holes are preserved for request i.
func (m *classDemand) isLarge(i int) bool {
	return m.sizes[i] > 1100 && !IsSizedByGrant(m.mix[i].Request) && len(m.hosts[i]) > 0
}

func (m *classDemand) expectsLarge(on func(hosts map[*Node]bool) bool) bool {
	for i := range m.mix {
		if m.isLarge(i) && on(m.hosts[i]) {
			return true
		}
	}
	return false
}

// A Turnover describes the churn of a cluster. The zero value is a cluster without releases.
type Turnover struct {
	Rate float64                  // from 0 to 1
	Age  func(*Placement) float64 // in generations
}

// LeastStranded returns a function to call for each decision. Its Lookahead gives a tenth
// of the fall in a node's loss, less the price of keeping the node from emptying. It leaves
// the costs of remainders of devices to package cuttingstock. The mix has no rules between
// placements, no MIG instances, and at most 64 large requests.
func (c *Cluster) LeastStranded(mix []WeightedRequest) func(Turnover) Lookahead {
	demands, reserve := map[string]*classDemand{}, map[*Node]bool{}
	for _, n := range c.Nodes {
		device := n.DeviceResource()
		if demands[device] == nil {
			demands[device] = c.buildDemand(device, mix)
		}
		if device != "" && demands[device].expectsLarge(func(hosts map[*Node]bool) bool { return hosts[n] }) {
			reserve[n] = true
		}
	}
	return func(t Turnover) Lookahead {
		var vacant float64
		for n := range reserve {
			if c.isVacant(demands[n.DeviceResource()], n) {
				vacant++
			}
		}
		scarce := t.Rate > 0 || vacant <= 40+math.Sqrt(float64(len(reserve)))
		return func(r *fit.Request, n *Node, on gpu.Set) float64 {
			m, w, price := demands[n.DeviceResource()], weights{0.5, 0.15}, 0.0
			if scarce && m.expectsLarge(func(map[*Node]bool) bool { return true }) {
				price = c.emptyingPrice(m, n, t, reserve[n])
				if n.DeviceResource() != "" {
					w = weights{0.5 * (1 - 0.7*t.Rate), 0.15 * (1 + 20*t.Rate)}
				}
			}
			return (c.expectedLoss(m, w, &fit.Request{Resources: fit.Resources{fit.Pods: 0}}, n, 0) - c.expectedLoss(m, w, r, n, on) - price) / 10
		}
	}
}

type weights struct{ strandedGPU, rarity float64 }

func (c *Cluster) usedAmount(n *Node, resource string) float64 {
	return toFloat(c.Capacity(n, resource)) - toFloat(c.Free(n, resource))
}

func (c *Cluster) isVacant(m *classDemand, n *Node) bool {
	for name := range m.means {
		if name != fit.Pods && c.usedAmount(n, name) > toFloat(c.Capacity(n, name))/16 {
			return false
		}
	}
	return n.DeviceResource() == "" || c.usedAmount(n, n.DeviceResource()) == 0
}

// emptyingPrice returns what any placement on a node is charged.
func (c *Cluster) emptyingPrice(m *classDemand, n *Node, t Turnover, reserved bool) float64 {
	size, sizeFactor := 0.1, 0.1
	if device := n.DeviceResource(); device != "" {
		size = (min(max(math.Floor(toFloat(c.Capacity(n, device))/gpu.Whole), 1), 16) - 1) / 7
		sizeFactor = math.Pow(size, 0.25)
	}
	var price, free, resources float64
	if c.isVacant(m, n) {
		price = t.Rate * size * 1500
		if reserved {
			price += (1 - t.Rate) * size * 2000
		}
	}
	if t.Rate == 0 {
		return price
	}
	for _, name := range n.Resources() {
		if capacity := toFloat(c.Capacity(n, name)); capacity > 0 && name != fit.Pods && (m.means[name] > 0 || name == n.DeviceResource()) {
			free, resources = free+max(toFloat(c.Available(n, name)), 0)/capacity, resources+1
		}
	}
	leaving, oldest := 1.0, 0.0
	for _, p := range n.Placements {
		daemon := DeviceResource(p.Request) == ""
		for name, amount := range RequestedAmounts(p.Request) {
			daemon = daemon && (name == fit.Pods || float64(amount) <= toFloat(c.Capacity(n, name))/64)
		}
		if !daemon {
			leaving, oldest = leaving*0.8/(1+t.Age(p)/4), max(oldest, t.Age(p))
		}
	}
	return price + t.Rate*sizeFactor*(1000*free/max(resources, 1)+2000/(1+oldest/4)+2000*math.Pow(leaving, 0.25))
}

// expectedLoss returns the expected loss of n after r is placed on it.
func (c *Cluster) expectedLoss(m *classDemand, w weights, r *fit.Request, n *Node, on gpu.Set) (loss float64) {
	available := map[string]float64{}
	for _, name := range n.Resources() {
		available[name] = max(toFloat(c.Available(n, name))-float64(RequestedAmounts(r)[name]), 0)
	}
	usableAmount := math.Inf(1)
	for name, mean := range m.means {
		usableAmount = min(usableAmount, available[name]/mean*m.work)
	}
	strandedAmount := func(freeAmount float64) float64 {
		if freeAmount <= usableAmount {
			return 0
		}
		return (freeAmount - usableAmount) * (freeAmount - usableAmount) / freeAmount
	}

	free, freeAmount := freeAfter(r, n, on)
	idle := 0
	if n.DeviceResource() == "" {
		for name, mean := range m.means {
			loss += m.scarcityWeights[name] * strandedAmount(available[name]/mean*m.work)
			freeAmount += m.scarcityWeights[name] * available[name] / mean * m.work
		}
		if loss += math.Sqrt(gpu.Whole * freeAmount); m.key != "" {
			loss += 1.5 * 4 * m.waste[0][m.scaleAmount(available[m.key])]
		}
	} else {
		loss += w.strandedGPU * strandedAmount(freeAmount)
		for _, left := range free {
			loss += m.waste[n.maxCardMemory()][left]
			idle += left / gpu.Whole
		}
	}

	var rarity float64
	for i, e := range m.mix {
		if !m.hosts[i][n] {
			continue
		}
		switch size := m.sizes[i]; {
		case m.isLarge(i):
			holes, holeValue := math.Inf(1), 0.5
			if count := e.Request.GPU.Count; count > 0 {
				holes, holeValue = float64(idle/count), 0.08
			}
			for name, amount := range RequestedAmounts(e.Request) {
				if amount > 0 && name != n.DeviceResource() {
					holes = min(holes, math.Floor(available[name]/float64(amount)))
				}
			}
			loss -= holes * size * e.Weight * size / m.work * (holeValue + 0.05*m.rarity[i]*m.rarity[i])
		case m.rarity[i] > 0:
			rarity += e.Weight * size / m.work * m.rarity[i]
		}
	}
	return loss - w.rarity*min(rarity, 1.5)*freeAmount
}
