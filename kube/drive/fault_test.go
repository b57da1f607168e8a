package drive

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	clienttesting "k8s.io/client-go/testing"
)

func newStatusError(code int32, message string) error {
	return &apierrors.StatusError{ErrStatus: metav1.Status{Status: metav1.StatusFailure, Code: code, Message: message}}
}

func TestEvictionWithUnknownOutcomeEndsTheRun(t *testing.T) {
	for _, failure := range []error{
		newStatusError(http.StatusInternalServerError, "etcdserver: request timed out"),
		newStatusError(http.StatusBadGateway, "upstream connect error"),
	} {
		runWithFakeCluster(t, func(t *testing.T, c *fakeCluster) {
			c.addNodes("a", "b", "keep0", "keep1")
			c.addDeployment("web", "a", "b")
			driver := c.newDriver(Options{})
			evict := driver.postEviction
			driver.postEviction = func(_ context.Context, client kubernetes.Interface, eviction *policyv1.Eviction) error {
				time.AfterFunc(time.Second, func() { _ = evict(t.Context(), client, eviction) }) // it takes effect after the response
				return failure
			}
			_, err := driver.Run(t.Context(), must(driver.Plan(t.Context())))
			assert.ErrorIs(t, err, failure)
			time.Sleep(time.Minute)
			minReady, _ := c.readExtremes()
			assert.Equal(t, 1, minReady["web"])
			assert.Empty(t, c.listCordonedNodes())
		})
	}
}

func TestDeniedEvictionIsRetried(t *testing.T) {
	for _, denial := range []error{
		newStatusError(http.StatusTooManyRequests, "Cannot evict pod as it would violate the pod's disruption budget."),
		newStatusError(http.StatusInternalServerError, "This pod has more than one PodDisruptionBudget, which the eviction subresource does not support."),
		newStatusError(http.StatusInternalServerError, `admission webhook "example.com" denied the request`),
		apierrors.NewInternalError(errors.New(`failed calling webhook "example.com": connection refused`)),
	} {
		runWithFakeCluster(t, func(t *testing.T, c *fakeCluster) {
			c.addNodes("a", "keep0", "keep1")
			c.addDeployment("web", "a", "keep0")
			driver, attemptCount := c.newDriver(Options{}), 0
			driver.postEviction = func(context.Context, kubernetes.Interface, *policyv1.Eviction) error {
				attemptCount++
				return denial
			}
			_, err := driver.Run(t.Context(), must(driver.Plan(t.Context())))
			require.NoError(t, err)
			assert.Equal(t, 3, attemptCount)
			c.requireFreed()
		})
	}
}

// The second batch has two evictions. While the first of them takes 20 seconds, the other pod
// becomes the last Ready replica of its Deployment.
func TestNoMoveStartsOnAnOutdatedView(t *testing.T) {
	runWithFakeCluster(t, func(t *testing.T, c *fakeCluster) {
		c.addNodes("a", "keep0", "keep1", "keep2")
		for _, app := range []string{"x", "y", "z"} {
			c.addDeployment(app, "a", "keep0")
		}
		driver := c.newDriver(Options{})
		evict := driver.postEviction
		driver.postEviction = func(ctx context.Context, client kubernetes.Interface, eviction *policyv1.Eviction) error {
			err := evict(ctx, client, eviction)
			if len(c.evicted) != 2 {
				return err
			}
			for _, pod := range must(c.CoreV1().Pods(testNamespace).List(ctx, metav1.ListOptions{})).Items {
				isMoved := slices.ContainsFunc(c.evicted, func(name string) bool { return strings.HasPrefix(name, pod.Labels["app"]) })
				if !isMoved && pod.Spec.NodeName == "keep0" {
					pod.Status.Conditions[0].Status, pod.Status.ContainerStatuses = v1.ConditionFalse, []v1.ContainerStatus{{Name: "main"}}
					must(c.CoreV1().Pods(testNamespace).Update(ctx, &pod, metav1.UpdateOptions{}))
				}
			}
			time.Sleep(20 * time.Second)
			return err
		}
		must(driver.Run(t.Context(), must(driver.Plan(t.Context()))))
		minReady, _ := c.readExtremes()
		assert.Equal(t, map[string]int{"x": 1, "y": 1, "z": 1}, minReady)
	})
}

func TestDeletionCostIsRestoredAfterAFailedAttempt(t *testing.T) {
	runWithFakeCluster(t, func(t *testing.T, c *fakeCluster) {
		c.addNodes("a")
		c.addDeployment("web", "a")
		ctx, pods, deployments := t.Context(), c.CoreV1().Pods(testNamespace), c.AppsV1().Deployments(testNamespace)
		must(patchObject(ctx, deployments, "web", func(d *appsv1.Deployment) { addSurgeReplica(d, "killed") }))
		must(patchObject(ctx, pods, "web-1", func(pod *v1.Pod) { lowerDeletionCost(pod, "killed") }))
		patchCount := 0
		c.mu.Lock()
		c.PrependReactor("patch", "pods", func(clienttesting.Action) (bool, runtime.Object, error) {
			patchCount++
			return patchCount == 1, nil, apierrors.NewServiceUnavailable("restarting")
		})
		c.blockNewPods = true
		c.mu.Unlock()

		driver := c.newDriver(Options{})
		_, err := driver.Undo(ctx)
		require.ErrorContains(t, err, "restarting")
		assert.EqualValues(t, 1, *must(deployments.Get(ctx, "web", metav1.GetOptions{})).Spec.Replicas)
		assert.Len(t, must(driver.Undo(ctx)), 2)
		assert.Empty(t, must(pods.Get(ctx, "web-1", metav1.GetOptions{})).Annotations)
		assert.EqualValues(t, 1, *must(deployments.Get(ctx, "web", metav1.GetOptions{})).Spec.Replicas)
		c.requireFreed()
	})
}
