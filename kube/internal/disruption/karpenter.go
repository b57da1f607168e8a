package disruption

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/robfig/cron/v3"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/snug/snug/kube/internal/cache"
	"github.com/snug/snug/kube/internal/object"
)

// The disruption reasons of Karpenter that stand for consolidation.
const (
	reasonEmpty         = "Empty"
	reasonUnderutilized = "Underutilized"
)

// A nodePool is what Karpenter's NodePool says about removing its nodes.
type nodePool struct {
	budgets  []nodeBudget
	balanced bool // consolidationPolicy is Balanced
}

// defaultNodeBudget is the budget of a NodePool that states none.
var defaultNodeBudget = intstr.FromString("10%")

// A nodeBudget caps the nodes of a pool that are disrupted at once.
type nodeBudget struct {
	nodes    intstr.IntOrString
	reasons  []string      // empty means all
	schedule cron.Schedule // when it becomes active; nil means that it always is
	duration time.Duration
}

type nodePoolSpec struct {
	Replicas   *int64 `json:"replicas"`
	Disruption struct {
		ConsolidationPolicy string `json:"consolidationPolicy"`
		ConsolidateAfter    string `json:"consolidateAfter"`
		Budgets             []struct {
			Nodes    *intstr.IntOrString `json:"nodes"`
			Reasons  []string            `json:"reasons"`
			Schedule string              `json:"schedule"`
			Duration string              `json:"duration"`
		} `json:"budgets"`
	} `json:"disruption"`
}

// ApplyNodePool stores or deletes a NodePool.
func (s *Store) ApplyNodePool(r object.Ref, obj *unstructured.Unstructured, event object.EventType) error {
	if event == object.Delete {
		delete(s.nodePools, r.Name)
		return nil
	}
	spec, err := object.DecodeSpec[nodePoolSpec](obj)
	if err != nil {
		return err
	}
	pool := nodePool{balanced: spec.Disruption.ConsolidationPolicy == "Balanced"}
	for i, b := range spec.Disruption.Budgets {
		budget, err := newNodeBudget(*cmp.Or(b.Nodes, &defaultNodeBudget), b.Schedule, b.Duration)
		if err != nil {
			return fmt.Errorf("spec.disruption.budgets[%d].%w", i, err)
		}
		budget.reasons = b.Reasons
		pool.budgets = append(pool.budgets, budget)
	}
	if spec.Disruption.Budgets == nil {
		pool.budgets = []nodeBudget{{nodes: defaultNodeBudget}}
	}
	// The settings that turn consolidation off act as budgets of no nodes.
	if spec.Disruption.ConsolidateAfter == "Never" || spec.Replicas != nil {
		pool.budgets = append(pool.budgets, nodeBudget{})
	} else if spec.Disruption.ConsolidationPolicy == "WhenEmpty" {
		pool.budgets = append(pool.budgets, nodeBudget{reasons: []string{reasonUnderutilized}})
	}
	s.nodePools[r.Name] = pool
	return nil
}

func newNodeBudget(nodes intstr.IntOrString, schedule, duration string) (b nodeBudget, err error) {
	b.nodes = intstr.Parse(nodes.String()) // Karpenter writes a count as a string
	if err := validateIntOrPercent(&b.nodes); err != nil {
		return b, fmt.Errorf("nodes: %w", err)
	}
	if schedule == "" {
		return b, nil
	}
	if b.schedule, err = cron.ParseStandard("TZ=UTC " + schedule); err != nil {
		return b, fmt.Errorf("schedule %q: %w", schedule, err)
	}
	if b.duration, err = time.ParseDuration(duration); err != nil || b.duration < 0 {
		return b, fmt.Errorf("duration: got %q, expected a duration such as 8h or 1h30m", duration)
	}
	return b, nil
}

// isActive reports whether b applies to reason at now. If now is zero, its schedule is ignored.
func (b nodeBudget) isActive(reason string, now time.Time) bool {
	if len(b.reasons) > 0 && !slices.Contains(b.reasons, reason) {
		return false
	}
	if b.schedule == nil || now.IsZero() {
		return true
	}
	begins := b.schedule.Next(now.Add(-b.duration))
	return !begins.IsZero() && !begins.After(now)
}

// countAllowed returns how many more of nodes may be disrupted for reason.
// Those that are unready or being removed count as disrupted already.
func (p nodePool) countAllowed(reason string, nodes []*cache.Node, now time.Time) int {
	allowed := math.MaxInt32
	for _, b := range p.budgets {
		if b.isActive(reason, now) {
			n, _ := intstr.GetScaledValueFromIntOrPercent(&b.nodes, len(nodes), true) // newNodeBudget has validated it
			allowed = min(allowed, n)
		}
	}
	for _, n := range nodes {
		if ownUnschedulableReason(&n.Attributes) != "" {
			allowed--
		}
	}
	return max(0, allowed)
}

// applyNodePools blocks the nodes that their NodePool does not allow to be disrupted, and
// limits how many of the others a plan frees. A NodePool that is not in the input has
// the default budget.
func (p *Policy) applyNodePools() {
	members := map[string][]*cache.Node{}
	for _, name := range slices.Sorted(maps.Keys(p.cache.Nodes)) {
		if node := p.cache.Nodes[name]; node.Attributes.NodePool != "" {
			members[node.Attributes.NodePool] = append(members[node.Attributes.NodePool], node)
		}
	}
	for name, nodes := range members {
		pool, known := p.store.nodePools[name]
		if !known {
			pool.budgets = []nodeBudget{{nodes: defaultNodeBudget}}
		}
		if pool.balanced {
			p.blockUnbalancedNodes(name, nodes)
		}
		allowed := map[bool]int{ // by whether a node has a workload
			false: pool.countAllowed(reasonEmpty, nodes, p.opts.Now),
			true:  pool.countAllowed(reasonUnderutilized, nodes, p.opts.Now),
		}
		var candidates []*cache.Node
		limit := math.MaxInt32
		for _, node := range nodes {
			if count := allowed[p.hasWorkload(node)]; count == 0 {
				p.blockedNodes[node] = fmt.Sprintf("is in the NodePool %s, which allows no such disruption now", name)
			} else if p.ScaleDownBlockedReason(node.ID) == "" {
				candidates, limit = append(candidates, node), min(limit, count)
			}
		}
		if limit < len(candidates) {
			p.limitFreedNodes(name, candidates, limit)
		}
	}
}

// blockUnbalancedNodes applies the Balanced policy to the nodes of one NodePool: a node
// with a workload may be freed only if its share of the pool's cost is at least half of
// its share of the pool's disruption cost. CPU capacity stands in for a node's price.
func (p *Policy) blockUnbalancedNodes(name string, nodes []*cache.Node) {
	prices, costs := make([]float64, len(nodes)), make([]float64, len(nodes))
	var totalPrice, totalCost float64
	for i, node := range nodes {
		prices[i], costs[i] = float64(p.cache.Cluster.Balance(node.ID, string(v1.ResourceCPU)).Capacity), 1
		for pod := range p.cache.PodsOn(node) {
			if g := p.groups[pod.Group]; !g.item.Daemon {
				// This is Karpenter's eviction cost of a pod, clamped as it is in a node's sum.
				costs[i] += min(max(1+float64(g.eviction.DisruptionCost)/(1<<27)+float64(p.cache.PriorityOf(pod))/(1<<25), 0), 10)
			}
		}
		totalPrice, totalCost = totalPrice+prices[i], totalCost+costs[i]
	}
	for i, node := range nodes {
		if 2*prices[i]*totalCost < costs[i]*totalPrice && p.hasWorkload(node) {
			p.blockedNodes[node] = fmt.Sprintf("is in the NodePool %s, whose Balanced policy rates its disruption above its savings", name)
		}
	}
}

// limitFreedNodes lets a plan free at most limit of nodes, which belong to one NodePool.
// The planner limits by NodeClass.Pool, so if a custom pool label divides them, the first
// pool gets the whole budget.
func (p *Policy) limitFreedNodes(name string, nodes []*cache.Node, limit int) {
	pool := nodes[0].Attributes.Class.Pool
	if previous, limited := p.maxFreed[pool]; !limited || limit < previous {
		p.maxFreed[pool] = limit
	}
	for _, node := range nodes {
		if node.Attributes.Class.Pool != pool {
			p.blockedNodes[node] = fmt.Sprintf("is in the NodePool %s, whose budget this plan spends on pool %s", name, pool)
		}
	}
}

// Warnings names a NodePool that one of nodes belongs to and that s lacks, if there is any.
func (s *Store) Warnings(nodes map[string]*cache.Node) []string {
	var missing []string
	for _, n := range nodes {
		if _, known := s.nodePools[n.Attributes.NodePool]; !known && n.Attributes.NodePool != "" {
			missing = append(missing, n.Attributes.NodePool)
		}
	}
	if len(missing) == 0 {
		return nil
	}
	return []string{fmt.Sprintf("NodePools such as %q are not in the input, so plans assume the default budget of 10%% for them, and no requirements or limits", slices.Min(missing))}
}
