package kube

import (
	"time"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/kube/internal/cache"
	"github.com/snug/snug/kube/internal/disruption"
	"github.com/snug/snug/repack"
)

// MobilityOptions configure the disruption policy. The zero value is the safe default.
type MobilityOptions struct {
	Jobs           bool // move the pods of Jobs, which lose their progress
	Gangs          bool // move running gangs that require no level, each as a whole, even a Job's; preempt any gang
	LocalStorage   bool // move pods with emptyDir, hostPath or generic ephemeral volumes, which lose the data
	CustomOwners   bool // move the pods of controllers that are not known to re-create them
	SystemCritical bool // move system-critical pods, within their budgets
	Downtime       bool // evict a replica that its workload cannot spare and that cannot surge
	Colocation     bool // let the replicas of a workload end up on one node or in one zone

	// ExcludeWorkloads, if not nil, pins each pod that it matches, by the labels of the
	// pod together with those of its controllers. ExcludeNamespaces does the same by the
	// labels of the pod's Namespace, kubernetes.io/metadata.name among them.
	ExcludeWorkloads, ExcludeNamespaces labels.Selector

	// Target, if not empty, is the key of the pending pod or gang that the plan makes
	// room for. Plans reserve no capacity for its pods, nor for nominated pods of
	// lower priority.
	Target string

	// MinAge pins the pods that started less than this long before Now. A pod that has
	// neither a start time nor a creation time is pinned too.
	MinAge time.Duration

	// Now also ends a karpenter.sh/do-not-disrupt that is given as a duration, and selects
	// the active ones among a NodePool's scheduled budgets. If it is zero, no duration has
	// elapsed and all budgets are active.
	Now time.Time
}

// Mobility is the disruption policy: it says which pods a plan may move and which nodes it
// may free, and gives a reason for the others. A pod moves only if its controller is known
// to re-create it and all of its scheduling constraints are modelled. docs/kubernetes.md
// lists every rule; these are the main ones.
//
// DaemonSet, mirror and terminating pods neither move nor keep their node. Plans keep
// capacity for nominated pods, for other pending pods that fit, and for the replacements of terminating pods.
//
// Each move counts against the pod's PodDisruptionBudget. A workload that has none gets an
// implicit one: see [repack.Workload]. A pod is planned with the spec of its replacement:
// its running spec merged with its controller's template, on the same operating system and
// architecture, and with 100m or 200Mi for a missing cpu or memory request.
//
// A pod stops before its replacement starts if it belongs to a StatefulSet, a Job, an
// unknown controller, a Recreate Deployment or a workload that a HorizontalPodAutoscaler
// scales, or if it has a claim that only one node can mount.
//
// A node is not freed if it is part of the control plane, is annotated do-not-disrupt or
// scale-down-disabled, holds a local volume, or is protected by its Karpenter NodePool. One
// that is not ready, is being removed or is virtual is not freed, and receives no pod.
//
// Create one with [Adapter.Mobility]. It is valid until the adapter changes; after that, it
// pins any pod that it does not know.
type Mobility struct {
	cache  *cache.Cache
	policy *disruption.Policy
}

// Mobility evaluates the pods and nodes that a holds now. It takes time in proportion to
// the number of nodes and pods. It compiles shapes in [Adapter.Cluster], so
// no other goroutine may read the cluster meanwhile.
func (a *Adapter) Mobility(opts MobilityOptions) *Mobility {
	allowed := map[disruption.Allowance]bool{}
	for _, allowance := range Allowances() {
		allowed[disruption.Allowance(allowance)] = *opts.fieldFor(allowance)
	}
	return &Mobility{a.cache, disruption.NewPolicy(a.cache, a.disruption, disruption.Options{
		Allowed: allowed, ExcludeWorkloads: opts.ExcludeWorkloads, ExcludeNamespaces: opts.ExcludeNamespaces, Target: opts.Target, MinAge: opts.MinAge, Now: opts.Now,
	})}
}

// mustGetPolicy panics if m is nil or the zero value.
func (m *Mobility) mustGetPolicy() *disruption.Policy {
	if m == nil || m.policy == nil {
		panic("kube: a Mobility must be made by Adapter.Mobility")
	}
	return m.policy
}

// PlanOptions returns options under which a [repack.Planner] on the adapter's cluster makes
// safe plans. PodDisruptionBudgets and gangs are named "namespace/name". Workloads, and
// the budgets that hold the remaining retries of Jobs, are named "Kind namespace/name".
//
// Unwanted is set only if some node receives no pods. MaxFreed and Host are set only if
// a NodePool's budget is a limit; a Host that replaces this one must also return
// [NodeClass.Pool] as the pool.
func (m *Mobility) PlanOptions() repack.PlanOptions { return m.mustGetPolicy().PlanOptions() }

// Replacing returns the terminating pods whose controllers create a replacement only once
// they are gone. The Shape of each is that of its replacement, and is also in the Waiting
// field of [Mobility.PlanOptions]. Add them to [repack.View.Waiting] for a stepper.
func (m *Mobility) Replacing() (pods []Pod) {
	for _, replacement := range m.mustGetPolicy().Replacements() {
		pod := newPod(m.cache, replacement.Pod)
		pod.Shape = replacement.Shape
		pods = append(pods, pod)
	}
	return pods
}

// WhyKept returns the reason why scale-down is blocked for a node, as a phrase that
// follows its name. It returns "" if the node may be freed.
func (m *Mobility) WhyKept(id fit.NodeID) string { return m.mustGetPolicy().ScaleDownBlockedReason(id) }

// WhyClosed returns the reason why a node is unschedulable even for a pod that tolerates
// every taint, as a phrase that follows its name. It returns "" if pods may move there.
func (m *Mobility) WhyClosed(id fit.NodeID) string { return m.mustGetPolicy().UnschedulableReason(id) }

// A Pin is one reason why a pod must not be evicted. If Allow and Missing are both empty,
// only time or a change to the cluster removes it.
type Pin struct {
	// Reason follows the pod's name, as in "has local storage".
	Reason string
	// Allow, if not empty, is the override that removes it.
	Allow Allowance
	// Missing, if not empty, is the kind of an object that the input lacks, such as
	// "PersistentVolume". With that object the pod's rules would be known.
	Missing string
}

// Pins returns every reason why a pod must not be evicted: first those that have neither
// Allow nor Missing, then those with Missing, and last those with Allow. It
// returns nil for a pod that may move or is a daemon.
func (m *Mobility) Pins(placement fit.Placement) (pins []Pin) {
	for _, pin := range m.mustGetPolicy().Pins(placement) {
		pins = append(pins, Pin{Reason: pin.Reason, Allow: Allowance(pin.Allow), Missing: pin.Missing})
	}
	return pins
}

// WhyPinned returns the reason of the first of a pod's [Mobility.Pins], such as
// "has local storage". It returns "" for a pod that may move or is a daemon.
func (m *Mobility) WhyPinned(p fit.Placement) string {
	if pins := m.Pins(p); len(pins) > 0 {
		return pins[0].Reason
	}
	return ""
}

// A Caveat is a warning about the move of a pod.
type Caveat struct {
	Pod  string // its key
	Text string // follows the pod's name
}

// Caveats returns the warnings for a plan that has not been executed, in the
// order of its moves: the [Pod.Notes] of each pod that moves, and one warning for each
// workload whose replicas the plan concentrates on one node or in one zone, against
// their own preferred anti-affinity or soft spread.
//
// An added node's labels are known if its type is named as [Adapter.NodeTemplates] does.
func (m *Mobility) Caveats(plan *repack.Plan) (caveats []Caveat) {
	for _, caveat := range m.mustGetPolicy().Caveats(plan) {
		caveats = append(caveats, Caveat(caveat))
	}
	return caveats
}
