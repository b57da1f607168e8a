package differential

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/kube"
)

// The claims that only one pod, and only one node, can have.
const (
	onePod  = "one-pod"
	oneNode = "one-node"
)

var (
	drivers = []string{"ebs.csi.aws.com", "disk.example.com"}
	disks   = []string{"disk-0", "disk-1", "disk-2", "disk-3", "disk-4", "disk-5"}
)

func boundClaim(ns, name string, modes ...v1.PersistentVolumeAccessMode) *v1.PersistentVolumeClaim {
	return &v1.PersistentVolumeClaim{
		Namespace: ns, Name: name, Annotations: map[string]string{"pv.kubernetes.io/bind-completed": "yes"},
		Spec:   v1.PersistentVolumeClaimSpec{VolumeName: ns + "-" + name, AccessModes: modes},
		Status: v1.PersistentVolumeClaimStatus{Phase: v1.ClaimBound},
	}
}

// generateAttachableVolumes returns the claims and volumes of disks, onePod and oneNode.
func (g *generator) generateAttachableVolumes(ns string) (objects []runtime.Object) {
	for _, name := range disks {
		pv := &v1.PersistentVolume{Name: ns + "-" + name}
		if g.withProbability(20) {
			pv.Spec.AWSElasticBlockStore = &v1.AWSElasticBlockStoreVolumeSource{VolumeID: "vol-" + pv.Name} //nolint:staticcheck // kube-scheduler still translates in-tree volumes
		} else {
			pv.Spec.CSI = &v1.CSIPersistentVolumeSource{Driver: pickOne(g, drivers...), VolumeHandle: pv.Name}
		}
		objects = append(objects, pv, boundClaim(ns, name, v1.ReadWriteMany))
	}
	for _, claim := range []*v1.PersistentVolumeClaim{boundClaim(ns, onePod, v1.ReadWriteOncePod), boundClaim(ns, oneNode, v1.ReadWriteOnce)} {
		objects = append(objects, claim, &v1.PersistentVolume{Name: claim.Spec.VolumeName})
	}
	return objects
}

func (g *generator) csiNode(name string) *storagev1.CSINode {
	// Every kubelet lists the in-tree plugins that have migrated.
	n := &storagev1.CSINode{Name: name, Annotations: map[string]string{v1.MigratedPluginsAnnotationKey: "kubernetes.io/aws-ebs"}}
	for _, driver := range drivers {
		if g.withProbability(85) {
			limit := pickOne(g, nil, &storagev1.VolumeNodeResources{}, &storagev1.VolumeNodeResources{Count: new(g.Int32N(2))})
			n.Spec.Drivers = append(n.Spec.Drivers, storagev1.CSINodeDriver{Name: driver, Allocatable: pickOne(g, limit, &storagev1.VolumeNodeResources{Count: new(g.Int32N(4))})})
		}
	}
	return n
}

// addVolumeMounts gives some pods disks and the claims that cannot be shared. A pod on a missing
// node gets no such claim, because the scheduler ignores that pod and package kube does not.
func (g *generator) addVolumeMounts(objects []runtime.Object) {
	present := map[string]bool{"": true}
	for _, obj := range objects {
		switch obj := obj.(type) {
		case *v1.Node:
			present[obj.Name] = true
		case *v1.Pod:
			var names []string
			if g.withProbability(20) {
				names = generateList(g, 1, 3, func() string { return pickOne(g, disks...) })
			}
			if pending := obj.Spec.NodeName == ""; present[obj.Spec.NodeName] && (pending && g.withProbability(10) || g.withProbability(2)) {
				names = append(names, pickOne(g, onePod, oneNode))
			}
			for _, name := range names {
				source := v1.VolumeSource{PersistentVolumeClaim: &v1.PersistentVolumeClaimVolumeSource{ClaimName: name}}
				obj.Spec.Volumes = append(obj.Spec.Volumes, v1.Volume{VolumeSource: source})
			}
		}
	}
}

// listClaimNodes returns the nodes of the running pods that share a pod's oneNode claim.
func (u *upstream) listClaimNodes(t *testing.T, pod *v1.Pod) (names []string) {
	nodes, err := u.snapshot.NodeInfos().List()
	require.NoError(t, err)
	for _, node := range nodes {
		for _, info := range node.GetPods() {
			other := info.GetPod()
			if other.Namespace == pod.Namespace && other.DeletionTimestamp == nil && mountsClaim(oneNode)(pair{Pod: other}) && mountsClaim(oneNode)(pair{Pod: pod}) {
				names = append(names, node.Node().Name)
			}
		}
	}
	return names
}

// checkFollowsClaim checks the one rule that package kube adds: of the nodes that
// kube-scheduler would use, only those that hold the pod's claim are left.
func checkFollowsClaim(t *testing.T, expected, got podResult, claimNodes []string, seed uint64) {
	feasible := slices.DeleteFunc(slices.Sorted(maps.Keys(expected.Totals)), func(node string) bool { return !slices.Contains(claimNodes, node) })
	require.ElementsMatch(t, feasible, slices.Collect(maps.Keys(got.Totals)), "seed %d", seed)
}

// shapeIsExact reports whether a pod's shape fits just the nodes that kube-scheduler
// accepts. A shape counts a disk once for each pod, so it may refuse more, but only
// where pods would share one. It has no attach limits where resources go unchecked.
func shapeIsExact(t *testing.T, adapter *kube.Adapter, u *upstream, pod *v1.Pod, shape fit.Shape, expected podResult) bool {
	cluster, exact := adapter.Cluster(), true
	request, _ := cluster.Request(shape)
	for id := range cluster.Nodes() {
		name := cluster.NodeName(id)
		_, feasible := expected.Totals[name]
		if cluster.Fits(shape, id) == feasible {
			continue
		}
		exact = false
		if feasible {
			require.True(t, u.sharesDisk(t, pod, name), "pod %s is refused by %s", pod.Name, name)
		} else {
			require.NotZero(t, request.Waive&fit.RuleResources, "pod %s fits %s", pod.Name, name)
		}
	}
	return exact
}

// sharesDisk reports whether, with a pod on a node, two of its pods would share a disk.
func (u *upstream) sharesDisk(t *testing.T, pod *v1.Pod, name string) bool {
	node, err := u.snapshot.Get(name)
	require.NoError(t, err)
	pods, users := []*v1.Pod{pod}, map[string]*v1.Pod{}
	for _, info := range node.GetPods() {
		pods = append(pods, info.GetPod())
	}
	for _, p := range pods {
		for _, v := range p.Spec.Volumes {
			if v.PersistentVolumeClaim == nil || !strings.HasPrefix(v.PersistentVolumeClaim.ClaimName, "disk-") {
				continue
			}
			key := fmt.Sprint(p.Namespace, "/", v.PersistentVolumeClaim.ClaimName)
			if other := users[key]; other != nil && other != p {
				return true
			}
			users[key] = p
		}
	}
	return false
}
