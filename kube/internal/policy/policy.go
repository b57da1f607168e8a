// Package policy converts an operator's planning settings into the options of package
// repack. A [Policy] is plain data that is independent of any one cluster state, so the
// same value yields a plan and then governs every step that executes it.
package policy

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/kube"
	"github.com/snug/snug/kube/internal/prices"
	"github.com/snug/snug/repack"
)

// A Policy limits what a plan may do. The zero value consolidates with the defaults of
// [kube.Mobility].
type Policy struct {
	// Mobility selects the pods that may move. If Mobility.Now is zero, the time that is
	// passed to [Policy.Resolve] is used.
	Mobility kube.MobilityOptions

	Objective repack.Objective
	Prices    prices.List // nil prices nodes by their capacity

	// NodeSelector, if not nil, matches the only nodes that may be freed.
	NodeSelector labels.Selector

	// Headroom is the percentage of each resource that moves must leave free. Threshold
	// is the highest allocated percentage of each resource at which a node may be freed.
	Headroom, Threshold map[string]int

	MinNodes              map[string]int // by pool
	MaxMoves, MaxDraining int            // 0 means no limit

	// NoMoves pins every pod, so that only empty nodes are freed.
	NoMoves bool

	// NoHandover plans for a client that lacks the permissions to surge a Deployment.
	NoHandover bool

	// Pools, if not empty, holds the only pools in which nodes may be freed and pods moved.
	Pools []string

	// PinnedWorkloads holds the [repack.Item.Workload] of workloads whose pods may not move.
	PinnedWorkloads map[string]bool

	// EvictOnly, SurviveFailure and Work are as in [repack.PlanOptions].
	EvictOnly, SurviveFailure bool
	Work                      int64

	// Rebalance, if not empty, holds the thresholds of [repack.Planner.Rebalance], and the
	// plan relieves the nodes above them. They replace the default ceiling on usage.
	Rebalance map[string]int

	// UsageCeilings holds percentages, by resource, above which no move may take a node's
	// usage. They apply to the requests of pods without metrics too.
	UsageCeilings map[string]int

	// Target is the pod or gang to make room for. If it and Rebalance are zero, the plan frees nodes.
	Target Target
}

// Rules are a [Policy] resolved against one state of an adapter. They are valid until
// the adapter changes.
type Rules struct {
	Mobility *kube.Mobility
	Options  repack.PlanOptions

	// NodePrices holds the price of each node that has one.
	NodePrices map[fit.NodeID]float64

	// ExcludedNodes holds, for each node that may not be freed, a reason that follows
	// the node's name.
	ExcludedNodes map[fit.NodeID]string

	policy       Policy
	cluster      *fit.Cluster
	outsideNodes fit.NodeSet // the nodes that are not in Policy.Pools

	// otherSchedulers holds the scheduler name of each pod that EvictOnly pins.
	otherSchedulers map[fit.Placement]string
}

// Resolve applies p to the current state of a. It also calls [Rules.SetLimits].
func (p Policy) Resolve(a *kube.Adapter, now time.Time) (*Rules, error) {
	if p.Mobility.Now.IsZero() {
		p.Mobility.Now = now
	}
	p.Mobility.Target = p.Target.Key
	r := &Rules{Mobility: a.Mobility(p.Mobility), NodePrices: map[fit.NodeID]float64{}, ExcludedNodes: map[fit.NodeID]string{}, policy: p, cluster: a.Cluster()}
	r.Options = r.Mobility.PlanOptions()
	o, cluster := &r.Options, a.Cluster()
	o.Objective, o.MaxMoves, o.MaxDraining, o.MinNodes = p.Objective, p.MaxMoves, p.MaxDraining, p.MinNodes
	o.SurviveFailure, o.Work = p.SurviveFailure, p.Work
	o.Host = func(id fit.NodeID) repack.Host {
		return repack.Host{Price: r.NodePrices[id], Pool: a.NodeClass(id).Pool}
	}
	if p.NoHandover {
		DisableHandover(o)
	}
	if p.EvictOnly {
		r.selectScorer(a)
	}
	describeItem := o.Item
	o.Item = func(placement fit.Placement) repack.Item {
		item := describeItem(placement)
		if r.PinReason(placement, item) != "" {
			item.Pinned, item.Preemptible = true, false
		}
		return item
	}
	if err := r.SetLimits(true); err != nil {
		return nil, err
	}
	thresholdResources := slices.Sorted(maps.Keys(p.Threshold))
	for id := range cluster.Nodes() {
		class := a.NodeClass(id)
		if len(p.Pools) > 0 && !slices.Contains(p.Pools, class.Pool) {
			r.outsideNodes.Add(id)
		}
		if price, ok := p.Prices.Of(class.InstanceType, class.CapacityType); ok {
			r.NodePrices[id] = price
		}
		if reason := r.findExclusionReason(id, thresholdResources); reason != "" {
			r.ExcludedNodes[id] = reason
			o.Candidates.Remove(id)
		}
	}
	if p.Target.Key != "" && len(p.Pools) > 0 { // making room cordons the nodes that it selects
		o.Filter.Nodes = new(fit.NodeSet)
		for id := range cluster.Nodes() {
			if !r.outsideNodes.Has(id) {
				o.Filter.Nodes.Add(id)
			}
		}
	}
	return r, nil
}

// isOutsidePools reports whether the pod at placement runs outside Policy.Pools.
func (r *Rules) isOutsidePools(placement fit.Placement) bool {
	if len(r.policy.Pools) == 0 {
		return false
	}
	info, _ := r.cluster.Placement(placement)
	return r.outsideNodes.Has(info.Node)
}

// PinReason returns why the policy pins the pod at placement, whatever [kube.Mobility]
// allows, or "" if it does not. The reason follows the pod's name.
func (r *Rules) PinReason(placement fit.Placement, item repack.Item) string {
	switch target := r.policy.Target; {
	case item.Daemon:
	case r.policy.NoMoves:
		return "may not move, as --max-moves is 0"
	case target.Gang && item.Group == target.Key: // bound members determine the gang's domain
		return "is in the gang that room is being made for"
	case r.policy.PinnedWorkloads[item.Workload]:
		return "belongs to a workload whose last move failed"
	case r.isOutsidePools(placement):
		return "runs in a pool that --pool does not name"
	case r.otherSchedulers[placement] != "":
		return fmt.Sprintf("names the scheduler %q, whose choices this plan does not predict", r.otherSchedulers[placement])
	}
	return ""
}

// findExclusionReason returns why node id may not be freed, or "" if it may.
// thresholdResources holds the sorted keys of Policy.Threshold.
func (r *Rules) findExclusionReason(id fit.NodeID, thresholdResources []string) string {
	p, cluster := &r.policy, r.cluster
	if reason := r.Mobility.WhyKept(id); reason != "" {
		return reason
	}
	if r.outsideNodes.Has(id) {
		return "is in a pool that --pool does not name"
	}
	if !p.SelectsNode(cluster, id) {
		return "does not match --selector"
	}
	for _, resource := range thresholdResources {
		if b := cluster.Balance(id, resource); 100*float64(b.Requested) > float64(p.Threshold[resource])*float64(b.Capacity) {
			return fmt.Sprintf("is above the threshold of %d%% %s", p.Threshold[resource], path.Base(resource))
		}
	}
	if _, hasPrice := r.NodePrices[id]; !hasPrice && p.Prices != nil && p.Objective == repack.LeastCost {
		return "has no price"
	}
	return ""
}

// SelectsNode reports whether node id of cluster matches p.NodeSelector.
func (p Policy) SelectsNode(cluster *fit.Cluster, id fit.NodeID) bool {
	if p.NodeSelector == nil || p.NodeSelector.Empty() {
		return true
	}
	node, _ := cluster.Node(id)
	return p.NodeSelector.Matches(labels.Set(node.Labels))
}

// selectScorer sets Options.Scorer to the scheduler profile that most movable pods use.
// A planner has one scorer, so the pods of other profiles are recorded in otherSchedulers.
func (r *Rules) selectScorer(a *kube.Adapter) {
	podCounts, profiles := map[string]int{}, map[string]*kube.Profile{}
	r.otherSchedulers = map[fit.Placement]string{}
	for pod := range a.Pods() {
		if item := r.Options.Item(pod.Placement); !item.Pinned && !item.Daemon {
			r.otherSchedulers[pod.Placement] = pod.SchedulerName
			if pod.Profile.Name() == pod.SchedulerName {
				podCounts[pod.SchedulerName]++
				profiles[pod.SchedulerName] = pod.Profile
			}
		}
	}
	var profile *kube.Profile
	for _, name := range slices.Sorted(maps.Keys(podCounts)) {
		if profile == nil || podCounts[name] > podCounts[profile.Name()] {
			profile = profiles[name]
		}
	}
	r.Options.EvictOnly = true
	if profile != nil {
		r.Options.Scorer = profile.Scorer()
		maps.DeleteFunc(r.otherSchedulers, func(_ fit.Placement, name string) bool { return name == profile.Name() })
	}
}
