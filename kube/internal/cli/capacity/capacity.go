// Package capacity measures how much of each node pool is allocated, usable and stranded.
package capacity

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/fragment"
	"github.com/snug/snug/kube/internal/cli/printer"
	"github.com/snug/snug/kube/internal/cli/snapshot"
	"github.com/snug/snug/repack"
)

// A Pool is the capacity of one node pool. Amounts are in cores, bytes and devices.
type Pool struct {
	Name        string       `json:"name"`
	Nodes       int          `json:"nodes"`
	Resources   []Resource   `json:"resources"`
	GPUs        *GPUs        `json:"gpus,omitempty"`
	LargestPod  *LargestPod  `json:"largest_pod,omitempty"`
	LargestGang *LargestGang `json:"largest_gang,omitempty"`
}

// A Resource divides the capacity of one resource into allocated, usable and stranded.
type Resource struct {
	Name       string          `json:"name"`
	Capacity   float64         `json:"capacity"`
	Allocated  float64         `json:"allocated"`
	Used       float64         `json:"used,omitzero"` // as measured; 0 without metrics
	Usable     float64         `json:"usable"`
	Stranded   float64         `json:"stranded"`
	StrandedBy []StrandedCause `json:"stranded_by"` // largest first; causes may overlap
}

// A StrandedCause is one reason why capacity is stranded, and the amount affected.
type StrandedCause struct {
	Cause  string  `json:"cause"`
	Amount float64 `json:"amount"`
}

// A LargestPod is the largest request that fits on one node of a pool.
type LargestPod struct {
	Requests printer.Amounts `json:"requests"`
	Node     string          `json:"node"`
}

// A LargestGang is the number of large members that fit in a pool.
type LargestGang struct {
	Member  printer.Amounts `json:"member"`
	Members int             `json:"members"`
	Within  []GangLevel     `json:"within"`
}

// A GangLevel is the domain of a fabric level that holds the most members.
type GangLevel struct {
	Level   string `json:"level"`
	Domain  string `json:"domain"`
	Members int    `json:"members"`
}

// A meter holds the state of one call to [Measure].
type meter struct {
	snapshot     *snapshot.Snapshot
	describeItem func(fit.Placement) repack.Item
	fragments    *fragment.Meter
	sizes        map[fit.Shape]size            // the results of reduceToSize
	amounts      map[fit.Shape]printer.Amounts // the requests of each size.base
	compiled     []fit.Shape                   // to release when done
}

// Measure returns the capacity of each pool of s, in the order of s.Pools. describeItem
// identifies daemon pods, which do not count as demand.
func Measure(s *snapshot.Snapshot, describeItem func(fit.Placement) repack.Item) (pools []Pool, err error) {
	m := &meter{snapshot: s, describeItem: describeItem, fragments: fragment.NewMeter(s.Cluster), sizes: map[fit.Shape]size{}, amounts: map[fit.Shape]printer.Amounts{}}
	defer func() {
		for _, shape := range m.compiled {
			err = errors.Join(err, s.Cluster.Forget(shape))
		}
	}()
	demand, err := m.collectDemand()
	if err != nil {
		return nil, err
	}
	for _, pool := range s.Pools {
		measured, err := m.measurePool(pool, demand[pool])
		if err != nil {
			return nil, err
		}
		pools = append(pools, measured)
	}
	return pools, nil
}

func (m *meter) measurePool(pool *snapshot.Pool, demand *poolDemand) (Pool, error) {
	out := Pool{Name: pool.Name, Nodes: pool.Nodes.Len()}
	probe, err := m.compileProbe(pool, 0)
	if err != nil {
		return out, err
	}
	for _, name := range printer.SortResources(m.snapshot.Cluster.ResourceNames()) {
		mix, err := m.buildMix(demand, name)
		if err != nil {
			return out, err
		}
		r := m.measureResource(pool, name, mix, probe)
		// Nodes advertise resources that no pod requests, such as their disk. Those are omitted.
		isRelevant := mix != nil || r.Allocated > 0 || slices.Contains(m.snapshot.MainResources(), name) || isCountedDevice(name)
		if isRelevant && r.Capacity > 0 && !snapshot.IsAttachLimit(name) {
			out.Resources = append(out.Resources, r)
		}
		if mix != nil {
			mix.Reset()
		}
	}
	out.GPUs = m.describeGPUs(pool)
	out.LargestPod = m.findLargestPod(pool, probe)
	out.LargestGang, err = m.findLargestGang(pool, demand)
	return out, err
}

// measureResource divides the capacity of the resource name in pool. mix holds the pods that
// request it. If mix is nil, only the nodes that reject probe strand it.
//
// A replica of a GPU under MPS or time-slicing counts as its fraction of the physical GPU.
func (m *meter) measureResource(pool *snapshot.Pool, name string, mix *fragment.Mix, probe fit.Shape) Resource {
	r := Resource{Name: name, Used: m.snapshot.ToDisplayUnits(name, m.sumUsage(pool, name))}
	nodesByReplicaCount, strandedByCause := m.groupByReplicaCount(pool, name), map[string]float64{}
	for _, replicaCount := range slices.Sorted(maps.Keys(nodesByReplicaCount)) {
		nodes := nodesByReplicaCount[replicaCount]
		toPhysical := func(amount float64) float64 { return m.snapshot.ToDisplayUnits(name, amount) / float64(replicaCount) }
		var usage fragment.Usage
		m.fragments.SetNodes(nodes)
		m.fragments.Usage(&usage)
		u := usage.Resource(name)
		if u.Capacity == 0 && u.Requested == 0 {
			continue
		}
		stranded, causes := m.measureStranded(nodes, name, mix, probe)
		r.Capacity += toPhysical(u.Capacity)
		r.Allocated += toPhysical(u.Requested)
		r.Stranded += toPhysical(stranded)
		r.Usable += toPhysical(max(0, u.Free-stranded))
		for _, c := range causes {
			strandedByCause[c.Cause] += toPhysical(c.Amount)
		}
	}
	for _, cause := range slices.Sorted(maps.Keys(strandedByCause)) {
		if amount := strandedByCause[cause]; amount > 0 {
			r.StrandedBy = append(r.StrandedBy, StrandedCause{cause, amount})
		}
	}
	slices.SortStableFunc(r.StrandedBy, func(a, b StrandedCause) int { return cmp.Compare(b.Amount, a.Amount) })
	return r
}

// groupByReplicaCount partitions the nodes of pool by [snapshot.Snapshot.CountReplicas].
func (m *meter) groupByReplicaCount(pool *snapshot.Pool, resource string) map[int]*fit.NodeSet {
	groups := map[int]*fit.NodeSet{}
	for id := range pool.Nodes.All() {
		replicaCount := m.snapshot.CountReplicas(id, resource)
		if groups[replicaCount] == nil {
			groups[replicaCount] = new(fit.NodeSet)
		}
		groups[replicaCount].Add(id)
	}
	return groups
}

// measureStranded returns the stranded amount of resource on nodes and its causes, in the
// cluster's units. m.fragments must be set to nodes.
func (m *meter) measureStranded(nodes *fit.NodeSet, resource string, mix *fragment.Mix, probe fit.Shape) (stranded float64, causes []StrandedCause) {
	if mix == nil {
		for id := range nodes.All() {
			if !m.snapshot.Cluster.Fits(probe, id) {
				stranded += float64(max(0, m.snapshot.Cluster.Balance(id, resource).Room))
			}
		}
		return stranded, []StrandedCause{{"unschedulable nodes", stranded}}
	}
	var space fragment.Space
	m.fragments.MixSpace(&space, mix)
	index := slices.IndexFunc(space.Resources, func(r fragment.ResourceSpace) bool { return r.Name == resource })
	for _, c := range space.Causes {
		causes = append(causes, StrandedCause{describeCause(c, resource), c.Stranded[index]})
	}
	return space.Resource(resource).Stranded, causes
}

// sumUsage returns the measured usage of resource in pool, or 0 if none of its nodes has any.
// A node without a measurement counts with its requests.
func (m *meter) sumUsage(pool *snapshot.Pool, resource string) (total float64) {
	isMeasured := false
	for id := range pool.Nodes.All() {
		balance := m.snapshot.Cluster.Balance(id, resource)
		total, isMeasured = total+float64(cmp.Or(balance.Measured, balance.Requested)), isMeasured || balance.Measured > 0
	}
	if !isMeasured {
		return 0
	}
	return total
}

// describeCause names what strands resource, as a noun phrase.
func describeCause(c fragment.Cause, resource string) string {
	switch {
	case c.Rule == fit.RuleCordon:
		return "cordons"
	case c.Rule == fit.RuleNUMA:
		return "NUMA alignment"
	case c.Rule == fit.RuleTaints:
		return "taints"
	case c.Rule == fit.RuleNodeAffinity || c.Rule == fit.RuleNamedNodes:
		return "node selectors"
	case c.Rule == fit.RuleGPUs && c.Detail != resource:
		return "no suitable " + printer.ShortName(c.Detail)
	case c.Detail == resource:
		return "fragmentation"
	case snapshot.IsAttachLimit(c.Detail):
		return "the volume limit"
	case c.Detail == fit.Pods:
		return "the pod limit"
	case c.Rule == fit.RuleResources:
		return "insufficient " + printer.ShortName(c.Detail)
	}
	return c.String()
}

// findLargestPod returns the free resources of the node with the most free devices, or else
// cpu. Nodes that reject probe, or have no free cpu or memory, are ignored.
func (m *meter) findLargestPod(pool *snapshot.Pool, probe fit.Shape) (best *LargestPod) {
	resources := slices.DeleteFunc([]string{pool.DeviceResource, "cpu", "memory"}, func(name string) bool { return name == "" })
	var maxFree []float64
	for id := range pool.Nodes.All() {
		var free []float64
		requests, isUsable := printer.Amounts{}, m.snapshot.Cluster.Fits(probe, id)
		for _, name := range resources {
			b := m.snapshot.Cluster.Balance(id, name)
			requests[name] = m.snapshot.ToDisplayUnits(name, float64(max(0, b.Room)))
			free, isUsable = append(free, requests[name]), isUsable && (b.Room > 0 || b.Capacity == 0 || name == pool.DeviceResource)
		}
		if isUsable && slices.Max(free) > 0 && slices.Compare(free, maxFree) > 0 {
			maxFree, best = free, &LargestPod{requests, m.snapshot.Cluster.NodeName(id)}
		}
	}
	return best
}

// findLargestGang counts how many members fit in pool. A member takes all devices of a node
// or, in a pool without devices, has the size of the pool's largest running pod.
func (m *meter) findLargestGang(pool *snapshot.Pool, demand *poolDemand) (_ *LargestGang, err error) {
	var member fit.Shape
	switch {
	case pool.MaxDevices > 0:
		member, err = m.compileProbe(pool, pool.MaxDevices)
	case demand.running > 0:
		member, err = m.compileSize(slices.MaxFunc(demand.order[:demand.running], func(a, b size) int {
			return cmp.Or(cmp.Compare(a.cpu, b.cpu), cmp.Compare(a.memory, b.memory))
		}))
	default:
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	fragments := fragment.NewGangMeter(m.snapshot.Cluster, m.snapshot.Gangs.Fabric)
	fragments.SetFilter(fit.Filter{Nodes: &pool.Nodes})
	levels, err := fragments.AppendLevels(nil, member, 1)
	if err != nil {
		return nil, err
	}
	g := &LargestGang{Member: m.snapshot.RequestedAmounts(member), Members: levels[0].Largest}
	for _, level := range levels[1 : len(levels)-1] {
		for id := range pool.Nodes.All() {
			if _, ok := m.snapshot.Cluster.Label(id, level.Level); ok {
				g.Within = append(g.Within, GangLevel{level.Level, level.Domain, level.Largest})
				break
			}
		}
	}
	return g, nil
}

// isCountedDevice reports whether resource counts MIG instances or the devices of a DRA
// driver. Such resources are reported even if no pod requests them.
func isCountedDevice(resource string) bool {
	return strings.HasPrefix(resource, "nvidia.com/mig-") || strings.HasPrefix(resource, "dra/")
}
