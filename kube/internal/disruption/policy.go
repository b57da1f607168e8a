package disruption

import (
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/kube/internal/cache"
	"github.com/snug/snug/kube/internal/convert"
	"github.com/snug/snug/kube/internal/gang"
	"github.com/snug/snug/kube/internal/kinds"
	"github.com/snug/snug/kube/internal/object"
	"github.com/snug/snug/repack"
)

// Options are those of kube.MobilityOptions, with its switches as a set.
type Options struct {
	Allowed                             map[Allowance]bool
	ExcludeWorkloads, ExcludeNamespaces labels.Selector
	Target                              string
	MinAge                              time.Duration
	Now                                 time.Time
}

// A Policy says what a plan may move, and gives reasons for the rest. kube.Mobility
// documents the rules. It is valid until the cache or the store changes.
type Policy struct {
	cache *cache.Cache
	store *Store
	opts  Options
	nodes nodeSummary

	groups         map[*cache.Group]*groupPolicy
	workloads      map[object.Ref]*workload // by top-level controller
	pods           []placedPod              // by placement index, for most pods; every plan reads them all
	planningShapes []fit.Shape

	availability map[string]repack.Workload // by workload name
	budgets      map[string]int             // the disruptions that each budget allows
	elasticGangs map[string]repack.Group    // the gangs that can lose members

	replacements  []Replacement
	nominations   []nomination
	holdsCapacity map[*cache.Pod]bool    // terminating pods that stay for their replacement
	blockedNodes  map[*cache.Node]string // why a node must not be freed, apart from its own state
	maxFreed      map[string]int         // by pool
}

type placedPod struct {
	placement fit.Placement
	pod       *cache.Pod
	group     *groupPolicy
}

// A groupPolicy is the part of a Policy that the pods of a group share.
type groupPolicy struct {
	*cache.Group
	eviction      convert.EvictionAttributes
	deploymentRef object.Ref
	// controller is that of the pods, and deployment the one above it. Each is the zero
	// value if there is none in the input.
	controller, deployment *controller
	workload               *workload
	coverage               coverage
	podGroup               gang.PodGroupStatus

	item             repack.Item
	pins             []Pin
	moveOnlyPinCount int   // of pins that forbid moves but not preemption
	classPriority    int32 // for pods that do not set spec.priority

	prefersZones  bool
	shapeDiffers  bool     // the planning request differs from that of Group.Shape
	aligningNodes []string // sorted; their NUMA alignment of these pods is not fully modelled
}

// NewPolicy evaluates the pods and nodes that c holds now. It takes time in proportion to
// the number of nodes and pods, and compiles shapes in c.Cluster.
func NewPolicy(c *cache.Cache, store *Store, opts Options) *Policy {
	p := &Policy{
		cache: c, store: store, opts: opts, nodes: summarizeNodes(c.Cluster),
		groups: make(map[*cache.Group]*groupPolicy, len(c.Groups)), workloads: map[object.Ref]*workload{},
		availability: map[string]repack.Workload{}, budgets: map[string]int{}, elasticGangs: map[string]repack.Group{},
		holdsCapacity: map[*cache.Pod]bool{}, blockedNodes: map[*cache.Node]string{}, maxFreed: map[string]int{},
	}
	p.nodes.addNUMANodes(c.Nodes)
	for _, group := range c.Groups {
		p.addGroup(group)
	}
	p.indexPods()
	p.applyDisruptionBudgets()

	gangs, autoscaled := map[string]*gang.Gang{}, sets.New(slices.Collect(maps.Values(store.scaleTargets))...)
	for _, g := range c.ListGangs() {
		gangs[g.Key] = &g
		if !g.Whole && g.Min < len(g.Bound) {
			p.elasticGangs[g.Key] = repack.Group{Min: g.Min}
		}
	}
	for _, g := range p.groups {
		if g == g.workload.groups[0] && p.nodes.hasSeveralPlatforms() {
			p.findPlatforms(g.workload)
		}
	}
	for _, g := range p.groups {
		p.evaluateGroup(g, gangs, autoscaled.HasAny(g.eviction.Owner, g.deploymentRef))
	}
	p.compileNominations()
	p.releasePreviousShapes()
	for ref, w := range p.workloads {
		if set := store.lookupController(ref).statefulSet; set.ordered {
			w.firstUnavailable = w.findFirstUnavailable(set.firstOrdinal)
		}
		if !isJob(ref) {
			p.availability[w.name] = p.describeAvailability(ref, w)
		}
	}

	p.reserveForReplacements()
	p.blockNodesWithLocalVolumes()
	p.applyNodePools()
	return p
}

func (p *Policy) addGroup(group *cache.Group) {
	g := &groupPolicy{Group: group, eviction: group.Attributes().Eviction, classPriority: p.cache.ClassPriority(group)}
	g.deploymentRef = p.store.deploymentOf(&g.eviction)
	g.controller, g.deployment = p.store.lookupController(g.eviction.Owner), p.store.lookupController(g.deploymentRef)
	p.groups[group] = g
	p.addToWorkload(g)
}

// evaluateGroup sets g.item and g.pins. autoscaled says that a HorizontalPodAutoscaler
// scales the workload of g.
func (p *Policy) evaluateGroup(g *groupPolicy, gangs map[string]*gang.Gang, autoscaled bool) {
	attributes, eviction := g.Attributes(), &g.eviction
	request, _ := p.cache.Cluster.Request(g.Shape)
	g.prefersZones = spreadsOverZones(&request, attributes.HasOwnSpread)
	p.compilePlanningShape(g, &request)
	if g.IsTerminating() {
		g.item.Daemon, g.pins = true, nil
		return
	}
	if eviction.DoNotDisrupt && eviction.DoNotDisruptDuration == 0 {
		g.pins = append(g.pins, doNotDisruptPin)
	}
	if eviction.Daemon {
		g.item.Daemon = len(g.pins) == 0
		return
	}

	item, podGang := &g.item, gangs[p.cache.Gangs.KeyOf(&attributes.Gang)]
	item.Budgets, item.Unready = g.coverage.charged, !eviction.Ready
	item.StopFirst = eviction.Owner.IsZero() || eviction.CustomOwner || eviction.Owner.Kind == kinds.StatefulSet || isJob(eviction.Owner) ||
		autoscaled || g.controller.waitsForDeletion || g.deployment.waitsForDeletion || p.cache.Volumes.HasSingleNodeClaim(attributes.Volumes)
	item.Handover = g.deployment.rollout.canSurge && !item.StopFirst && eviction.Ready
	// A budget refills when a replacement is ready, and that of an unready pod may never be.
	item.NoReturn = eviction.Owner.IsZero() || eviction.CustomOwner || !eviction.Ready
	// A gang moves as a whole and a Job has its retries, so neither has an implicit budget.
	if podGang != nil {
		item.Group = podGang.Key
	} else if !isJob(eviction.Owner) {
		item.Workload = g.workload.name
	}

	p.pinBySelectors(g, &request)
	p.pinByConstraints(g)
	p.pinByGang(g, &attributes, podGang)
	p.applyJobPolicy(g)
	p.pinByOwner(g, &attributes, podGang != nil)
}

// indexPods fills p.pods.
func (p *Policy) indexPods() {
	p.pods = make([]placedPod, len(p.cache.Pods))
	for _, g := range p.groups {
		for _, pod := range g.Pods {
			if placement, ok := p.cache.Cluster.LookupPlacement(pod.Key); ok && placement.Index() < len(p.pods) {
				p.pods[placement.Index()] = placedPod{placement, pod, g}
			}
		}
	}
}

// lookupPod returns the pod of a placement and its group, which is nil if either is unknown.
func (p *Policy) lookupPod(placement fit.Placement) (*cache.Pod, *groupPolicy) {
	if i := placement.Index(); i >= 0 && i < len(p.pods) && p.pods[i].placement == placement {
		return p.pods[i].pod, p.pods[i].group
	}
	if pod := p.cache.PodAt(placement); pod != nil {
		return pod, p.groups[pod.Group]
	}
	return nil, nil
}

// describeItem returns what a planner needs to know of a placement. It does not allocate.
func (p *Policy) describeItem(placement fit.Placement) repack.Item {
	pod, g := p.lookupPod(placement)
	if g == nil {
		return repack.Item{Pinned: true}
	}
	var buffer [maxPodPins]Pin
	pinCount := len(g.pins) + len(p.appendPodPins(buffer[:0], pod, g))
	item := g.item
	item.Priority = int(pod.SpecPriority + g.classPriority)
	item.Pinned, item.Preemptible = pinCount > 0, pinCount > 0 && pinCount == g.moveOnlyPinCount
	item.Daemon = item.Daemon && !item.Pinned
	if pod.Terminating && !item.Pinned {
		item.Shape = fit.Shape{} // the replacement's shape is in PlanOptions.Waiting
	}
	return item
}

// PlanOptions returns the options that kube.Mobility.PlanOptions documents.
func (p *Policy) PlanOptions() repack.PlanOptions {
	o := repack.PlanOptions{
		Item: p.describeItem, Budgets: p.budgets, Groups: p.elasticGangs, Workloads: p.availability, Waiting: p.listWaitingShapes(),
		AllowDowntime: p.opts.Allowed[AllowDowntime], AllowColocation: p.opts.Allowed[AllowColocation], Candidates: new(fit.NodeSet),
	}
	unschedulable := new(fit.NodeSet)
	for id := range p.cache.Cluster.Nodes() {
		if p.ScaleDownBlockedReason(id) == "" {
			o.Candidates.Add(id)
		}
		if p.UnschedulableReason(id) != "" {
			unschedulable.Add(id)
		}
	}
	if unschedulable.Len() > 0 {
		o.Unwanted = unschedulable
	}
	if len(p.maxFreed) > 0 {
		o.MaxFreed = p.maxFreed
		o.Host = func(id fit.NodeID) repack.Host {
			if node := p.cache.NodeByID(id); node != nil {
				return repack.Host{Pool: node.Attributes.Class.Pool}
			}
			return repack.Host{}
		}
	}
	return o
}
