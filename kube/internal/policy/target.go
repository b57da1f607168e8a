package policy

import (
	"math"
	"slices"
	"time"

	"github.com/snug/snug/kube"
	"github.com/snug/snug/repack"
)

// A Target identifies the pending pod or gang that a plan makes room for.
type Target struct {
	Key  string // "namespace/name"
	Gang bool   // whether Key names a gang

	// Levels holds the node labels of the network fabric, widest first.
	Levels []string

	// Preempt allows evicting pods of lower priority if moves are not enough.
	Preempt bool
}

// CountNeededMembers returns how many more members of g must be placed for it to start.
// Once it has started, all of its pending members are needed together.
func CountNeededMembers(g kube.Gang) int {
	if missing := g.Min - len(g.Bound); missing > 0 {
		return missing
	}
	return len(g.Pending)
}

// ConvertGang returns the request for memberCount more members of g. The request ignores
// headroom, which limits moves but not the scheduler.
func ConvertGang(a *kube.Adapter, g kube.Gang, levels []string, memberCount int) (*kube.GangRequest, error) {
	return a.ConvertGang(g, kube.GangOptions{Levels: levels, Count: memberCount, IgnoreHeadroom: true})
}

// NewPending returns the planner's description of t, whose pending pods are pods and
// whose request is request. For a gang it also sets planOptions.Fabric.
func (t Target) NewPending(planOptions *repack.PlanOptions, request *kube.GangRequest, pods []kube.Pod) repack.Pending {
	pending := repack.Pending{Preempt: t.Preempt, Priority: math.MaxInt}
	if t.Gang {
		pending.Gang, planOptions.Fabric = request.Gang, request.Fabric
	} else {
		pending.Shape = request.Gang.Parts[0].Shape
	}
	for _, pod := range pods {
		pending.Priority = min(pending.Priority, int(pod.Priority))
	}
	return pending
}

// findGang returns t as a gang, in which a single pod is the only member. The gang has
// no pending members if t is zero or no longer pending.
func (t Target) findGang(a *kube.Adapter) kube.Gang {
	if t.Gang {
		gangs := a.Gangs()
		if i := slices.IndexFunc(gangs, func(g kube.Gang) bool { return g.Key == t.Key }); i >= 0 {
			return gangs[i]
		}
	} else if pod, ok := a.Pod(t.Key); ok && pod.Node == "" && !pod.Terminating {
		return kube.Gang{Pending: []kube.Pod{pod}, Min: 1}
	}
	return kube.Gang{}
}

// An Evaluator resolves one [Policy] repeatedly against a cluster that keeps changing.
// It is for one goroutine at a time.
type Evaluator struct {
	Policy Policy

	request *kube.GangRequest // of the previous call, which holds shapes in the cluster
}

// Release frees the shapes that the last call of Evaluate holds in its cluster.
func (e *Evaluator) Release() {
	if e.request != nil {
		e.request.Release()
		e.request = nil
	}
}

// Evaluate returns the planning options for the current state of a and, while the
// policy's target is pending, its description. The results are valid until the next call.
func (e *Evaluator) Evaluate(a *kube.Adapter, now time.Time) (options repack.PlanOptions, pending repack.Pending, err error) {
	e.Release()
	rules, err := e.Policy.Resolve(a, now)
	if err != nil {
		return options, pending, err
	}
	target := e.Policy.Target
	if gang := target.findGang(a); len(gang.Pending) > 0 {
		if e.request, err = ConvertGang(a, gang, target.Levels, CountNeededMembers(gang)); err != nil {
			return options, pending, err
		}
		pending = target.NewPending(&rules.Options, e.request, gang.Pending)
	}
	return rules.Options, pending, nil
}
