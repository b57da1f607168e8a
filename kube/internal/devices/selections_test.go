package devices_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/kube"
)

// newNICCluster returns a node without devices, and the node n0 with four GPUs, two under
// each of the roots pci0 and pci1. Each root has an RDMA NIC, and a third NIC has no RDMA.
func newNICCluster(t *testing.T) *kube.Adapter {
	a := newAdapter(t, kube.Options{})
	setAll(t, a, deviceClasses()...)
	setAll(t, a, largeNode("cpu", 0), largeNode("n0", 0))
	setAll(t, a, slicesOf("n0", gpuDriver, wholeGPUs("n0", 4), nil)...)
	setAll(t, a, slicesOf("n0", nicDriver, []resourcev1.Device{
		newDevice("nic-0", rootName, "pci0", "rdma", "yes"), newDevice("nic-1", rootName, "pci1", "rdma", "yes"), newDevice("nic-2", rootName, "pci2", "rdma", "no"),
	}, nil)...)
	return a
}

func rdmaRequest() *resourcev1.ExactDeviceRequest {
	return exactRequest("nic", 1, `device.attributes["`+nicDriver+`"].rdma == "yes"`)
}

// countReplicas returns how many pods with claim can be placed on n0, one after another.
func countReplicas(t *testing.T, a *kube.Adapter, claim *resourcev1.ResourceClaim) (count int) {
	setAll[runtime.Object](t, a, templateOf("template", claim), withClaim(replicaPod("p", ""), "template", "none"))
	pod, cluster := lookupPod(t, a, "p"), fit.NewCluster()
	a.Cluster().CopyTo(cluster)
	assert.Empty(t, pod.Unmodelled)
	for ; ; count++ {
		if _, err := cluster.Place(string(rune('a'+count)), pod.Shape, fit.Pick{Node: nodeID(a, "n0")}); err != nil {
			return count
		}
	}
}

func TestSelectionLimitsReplicas(t *testing.T) {
	a := newNICCluster(t)
	assert.Equal(t, 2, countReplicas(t, a, newResourceClaim("c", rdmaRequest())))
	assert.Equal(t, 3, countReplicas(t, a, newResourceClaim("c", exactRequest("nic", 1))))
}

func TestPairedClaimNeedsFreeGPUAndNICUnderOneRoot(t *testing.T) {
	a := newNICCluster(t)
	paired := newResourceClaim("c", exactRequest("gpu", 1), rdmaRequest())
	paired.Spec.Devices.Constraints = []resourcev1.DeviceConstraint{{MatchAttribute: new(resourcev1.FullyQualifiedName(rootName))}}
	assert.Equal(t, 2, countReplicas(t, a, paired))

	// The root pci0 has no free GPU, so its NIC cannot be used.
	setAll(t, a, allocatedOn(newResourceClaim("other", exactRequest("gpu", 2)), "n0", "gpu-0", "gpu-1"))
	assert.Equal(t, 1, countReplicas(t, a, paired))
}

func TestModelledRequestsOfAnUnmodelledClaimStillFilter(t *testing.T) {
	a := newNICCluster(t)
	for gpuCount, expected := range map[int64][]string{4: {"n0"}, 5: nil} {
		claim := newResourceClaim("c", exactRequest("gpu", gpuCount), nil)
		claim.Spec.Devices.Requests[1].FirstAvailable = []resourcev1.DeviceSubRequest{{Name: "a", DeviceClassName: "nic"}}
		setAll[runtime.Object](t, a, claim, withClaim(replicaPod("p", ""), "", "c"))
		assert.NotEmpty(t, lookupPod(t, a, "p").Unmodelled)
		assert.Equal(t, expected, listFeasibleNodes(t, a, "p"))
	}
}
