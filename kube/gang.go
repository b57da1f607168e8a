package kube

import (
	"github.com/snug/snug/kube/internal/gang"
	"github.com/snug/snug/topology"
)

// A Gang is a set of pods that start together or not at all.
type Gang struct {
	Key string // "namespace/name"

	// Bound has the members that are bound or reserved, and Pending the others,
	// both in order of key. Terminating pods are not members.
	Bound, Pending []Pod

	// Min is the number of members that must run together: the gang's declared size minus the
	// members that have succeeded, or all members if it declares no size. It exceeds the number of
	// members while some are yet to be created.
	Min int

	// Required and Preferred are topology levels: node labels, such as a rack's, whose value all
	// members must or should share. Each may be empty. [Adapter.ConvertGang] also applies the levels
	// that apply to only some members.
	Required, Preferred string

	// Unmodelled lists the gang's other constraints, as [Pod.Unmodelled] does.
	Unmodelled []string

	// Missing is "PodGroup" if the members name one that is not in the input, so
	// that the gang may have another size and rules. Otherwise it is empty.
	Missing string

	constraints []gang.TopologyConstraint // the topology constraints other than Required
}

// Gangs returns the gangs that have members, in order of key. A pod joins one
// by the first of these that it has:
//
//   - the label [Options.GangLabel];
//   - spec.schedulingGroup, for Kubernetes' own pod groups;
//   - Volcano's annotation scheduling.k8s.io/group-name or scheduling.volcano.sh/group-name;
//   - Kueue's kueue.x-k8s.io/pod-group-name, or its annotation kueue.x-k8s.io/workload;
//   - coscheduling's label scheduling.x-k8s.io/pod-group, or its older forms;
//   - KAI's annotation pod-group-name;
//   - YuniKorn's task groups, by application;
//   - the labels of a LeaderWorkerSet's group, or of a JobSet.
//
// A group that needs only one member and has no other rule, such as Volcano
// wraps around a Deployment's pods, is not a gang.
func (a *Adapter) Gangs() (gangs []Gang) {
	listPods := func(members []*gang.Member) (pods []Pod) {
		for _, member := range members {
			pods = append(pods, newPod(a.cache, a.cache.Pods[member.Key]))
		}
		return pods
	}
	for _, g := range a.cache.ListGangs() {
		gangs = append(gangs, Gang{
			Key: g.Key, Bound: listPods(g.Bound), Pending: listPods(g.Pending), Min: g.Min,
			Required: g.Required, Preferred: g.Preferred, Unmodelled: g.Unmodelled, Missing: g.Missing, constraints: g.Constraints,
		})
	}
	return gangs
}

// GangOptions configure [Adapter.ConvertGang]. The zero value requests the whole gang, on a fabric
// of the levels that the gang names.
type GangOptions struct {
	// Levels are the node labels of the cluster's fabric, widest first. A gang that names any other
	// label gets a fabric of only its own labels.
	Levels []string

	// Count is the number of members to place. Zero means all pending members, or as many as are
	// needed to reach [Gang.Min] if that is more.
	Count int

	// IgnoreHeadroom lets members exceed the cluster's ceilings, as they would under a scheduler
	// that does not know them.
	IgnoreHeadroom bool
}

// A GangRequest is a [Gang] converted for package topology. Create one with [Adapter.ConvertGang].
// It is valid until the adapter changes, except by reserving the gang's own members.
type GangRequest struct {
	Gang   topology.Gang
	Fabric *topology.Fabric

	// Pods holds the members by [topology.Member.Part] and then Rank. One that is
	// yet to be created is the zero Pod.
	Pods [][]Pod

	// Unmodelled is [Gang.Unmodelled], and the rules that Gang cannot express.
	Unmodelled []string

	request *gang.Request
}

// Release frees the request's shapes, which otherwise remain in the cluster. The request must not
// be used afterwards.
func (r *GangRequest) Release() {
	if r.request != nil {
		r.request.Release()
	}
}

// ConvertGang returns the request that places the pending members of g near its bound ones, for a
// [topology.Placer] or for [repack.Planner.MakeRoom].
//
// Bound members become [topology.Part.Survivors]. Pod sets, slices and subgroups that have their
// own level become segments. Members that are yet to be created are assumed to have the most common
// shape. g may also be built by hand, for example from one pod.
func (a *Adapter) ConvertGang(g Gang, opts GangOptions) (*GangRequest, error) {
	podsByMember := map[*gang.Member]Pod{} // nil, a member that is yet to be created, maps to the zero Pod
	listMembers := func(pods []Pod) (members []*gang.Member) {
		for _, pod := range pods {
			member := &gang.Member{Key: pod.Key, NodeName: pod.Node, Shape: pod.Shape}
			members, podsByMember[member] = append(members, member), pod
		}
		return members
	}
	request, err := gang.NewRequest(a.cache.Cluster, gang.Gang{
		Key: g.Key, Bound: listMembers(g.Bound), Pending: listMembers(g.Pending), Min: g.Min,
		Required: g.Required, Preferred: g.Preferred, Unmodelled: g.Unmodelled, Constraints: g.constraints,
	}, gang.Options(opts), a.cache.AntiAffinityShapes())
	if err != nil {
		return nil, err
	}
	pods := make([][]Pod, len(request.Pods))
	for part, members := range request.Pods {
		for _, member := range members {
			pods[part] = append(pods[part], podsByMember[member])
		}
	}
	return &GangRequest{Gang: request.Gang, Fabric: request.Fabric, Pods: pods, Unmodelled: request.Unmodelled, request: request}, nil
}
