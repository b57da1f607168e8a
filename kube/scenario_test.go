package kube_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/kube"
	"github.com/snug/snug/repack"
)

// A fixture is the objects of a small cluster.
type fixture []runtime.Object

func (s fixture) with(more ...runtime.Object) fixture { return slices.Concat(s, more) }

// newNodes returns plain nodes of 10 cpu, each given as "name" or "name label: value".
func newNodes(nodes ...string) (s fixture) {
	for _, node := range nodes {
		name, labels, _ := strings.Cut(node, " ")
		s = append(s, newNode(name, "kubernetes.io/hostname: "+name+", "+labels))
	}
	return s
}

// editNode returns a node of 10 cpu with more metadata, spec and status.
func editNode(name, metadata, spec, status string) *v1.Node {
	return decodeObject[v1.Node](`metadata: {name: ` + name + `, ` + metadata + `}, spec: {` + spec + `},
		status: {allocatable: {cpu: 10, memory: 10Gi, pods: 110}, ` + status + `}`)
}

// newCPUPod returns a pod that asks for some cpu, and is pending if node is empty.
func newCPUPod(name, node string, cpu int, metadata, spec string) *v1.Pod {
	return decodeObject[v1.Pod](fmt.Sprintf(`metadata: {name: %s, %s},
		spec: {nodeName: %q, containers: [{name: c, resources: {requests: {cpu: %d}}}], %s}`, name, metadata, node, cpu, spec))
}

// newPinnedPod returns a pod without a controller, which keeps its node.
func newPinnedPod(node string, cpu int) *v1.Pod { return newCPUPod("anchor-"+node, node, cpu, "", "") }

var byReplicaSet = ownedBy("ReplicaSet", "rs")

const beingDeleted = `deletionTimestamp: "2026-03-02T09:30:00Z", `

// newBoundCSIVolume returns a bound claim and its volume, both of the given name.
func newBoundCSIVolume(name, mode, volumeSpec string) fixture {
	return fixture{
		decodeObject[v1.PersistentVolumeClaim](`metadata: {name: ` + name + `}, spec: {volumeName: ` + name + `, accessModes: [` + mode + `]}`),
		decodeObject[v1.PersistentVolume](`metadata: {name: ` + name + `}, spec: {csi: {driver: disk.example.com, volumeHandle: ` + name + `}, ` + volumeSpec + `}`),
	}
}

func formatClaimVolumes(claims ...string) string {
	var volumes []string
	for _, claim := range claims {
		volumes = append(volumes, "{persistentVolumeClaim: {claimName: "+claim+"}}")
	}
	return "volumes: [" + strings.Join(volumes, ", ") + "], "
}

func newCSINode(node string, count int) *storagev1.CSINode {
	return decodeObject[storagev1.CSINode](fmt.Sprintf(`metadata: {name: %s}, spec: {drivers: [{name: disk.example.com, allocatable: {count: %d}}]}`, node, count))
}

func nodeID(t testing.TB, a *kube.Adapter, name string) fit.NodeID {
	t.Helper()
	id, ok := a.Cluster().LookupNode(name)
	require.True(t, ok, "node %s", name)
	return id
}

// planConsolidation plans with the adapter's options alone, and the given node types.
func planConsolidation(t testing.TB, a *kube.Adapter, opts kube.MobilityOptions, types ...repack.NodeType) *repack.Plan {
	t.Helper()
	opts.Downtime, opts.Colocation = true, true // so that these rules do not mask the one under test
	o := a.Mobility(opts).PlanOptions()
	o.Types = types
	planner, err := repack.NewPlanner(a.Cluster(), o)
	require.NoError(t, err)
	var plan repack.Plan
	require.NoError(t, planner.Consolidate(t.Context(), &plan))
	return &plan
}

func (s fixture) planConsolidation(t testing.TB, opts kube.MobilityOptions) *repack.Plan {
	t.Helper()
	return planConsolidation(t, newAdapter(t, s...), opts)
}

// findVictims returns the pods preempted for the pending pod "urgent", or false if no plan fits it.
func (s fixture) findVictims(t testing.TB, opts kube.MobilityOptions) (victims []string, fits bool) {
	t.Helper()
	a := newAdapter(t, s...)
	planner, err := repack.NewPlanner(a.Cluster(), a.Mobility(opts).PlanOptions())
	require.NoError(t, err)
	var plan repack.Plan
	if err := planner.MakeRoom(t.Context(), &plan, repack.Pending{Shape: lookupPod(t, a, "urgent").Shape, Preempt: true, Priority: 100}); err != nil {
		require.ErrorIs(t, err, fit.ErrNoFit)
		return nil, false
	}
	for _, move := range plan.Moves {
		require.Empty(t, move.To)
		victims = append(victims, move.ID)
	}
	return victims, true
}
