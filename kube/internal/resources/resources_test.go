package resources

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	resourcehelper "k8s.io/component-helpers/resource"
)

// SumPodRequests skips the sums that cannot differ. This compares it with the unconditional ones.
func TestSumPodRequestsAgreesWithKubernetes(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	generateList := func() v1.ResourceList {
		lists := []v1.ResourceList{nil, {}, {"cpu": resource.MustParse("1")}, {"cpu": resource.MustParse("2"), "memory": resource.MustParse("1Gi")}}
		return lists[min(random.IntN(8), 3)]
	}
	generateContainers := func(prefix string) (containers []v1.Container, statuses []v1.ContainerStatus) {
		for i := range random.IntN(3) {
			name := fmt.Sprint(prefix, i)
			containers = append(containers, v1.Container{Name: name, Resources: v1.ResourceRequirements{Requests: generateList()}})
			statuses = append(statuses, v1.ContainerStatus{Name: name, AllocatedResources: generateList(), Resources: &v1.ResourceRequirements{Requests: generateList()}})
		}
		return containers, statuses
	}
	for range 2000 {
		pod := &v1.Pod{Spec: v1.PodSpec{NodeName: "a"}}
		pod.Spec.Containers, pod.Status.ContainerStatuses = generateContainers("app")
		pod.Spec.InitContainers, pod.Status.InitContainerStatuses = generateContainers("init")
		if random.IntN(5) == 0 {
			pod.Status.Conditions = []v1.PodCondition{{Type: v1.PodResizePending, Reason: v1.PodReasonInfeasible}}
		}
		totals, err := SumPodRequests(pod)
		require.NoError(t, err)
		requested, _ := ConvertList(resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{UseStatusResources: true}))
		scored, _ := ConvertList(resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{UseStatusResources: true, NonMissingContainerRequests: scoringDefaults}))
		require.Equal(t, requested, totals.Requested)
		require.Equal(t, scored, totals.Scored)
	}
}
