package drive

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clienttesting "k8s.io/client-go/testing"

	"github.com/snug/snug/kube"
	"github.com/snug/snug/kube/internal/kinds"
	"github.com/snug/snug/kube/internal/live"
	"github.com/snug/snug/repack"
)

// addSpreadWorkloads adds the nodes a and b, which a plan frees, and two Deployments with a pod on each.
func (c *fakeCluster) addSpreadWorkloads() {
	c.addNodes("a", "b", "keep0", "keep1")
	c.addDeployment("web", "a", "b")
	c.addDeployment("api", "a", "b")
}

// failDryRuns makes every dry run of a pod fail with status 403 and message.
func (c *fakeCluster) failDryRuns(message string) {
	c.interceptCreate("pods", func(action clienttesting.Action) (bool, runtime.Object, error) {
		isDryRun := len(action.(clienttesting.CreateActionImpl).CreateOptions.DryRun) > 0
		return isDryRun, nil, apierrors.NewForbidden(v1.Resource("pods"), "", errors.New(message))
	})
}

func TestFreedNodesAreTaintedAndNotCountedAgain(t *testing.T) {
	runWithFakeCluster(t, func(t *testing.T, c *fakeCluster) {
		c.addSpreadWorkloads()
		c.addNodes("empty")
		result := c.planAndRun(Options{Steps: repack.StepOptions{Control: repack.ControlSteer}})
		assert.ElementsMatch(t, []string{"a", "b", "empty"}, result.Freed)
		assert.Len(t, result.Moves, 4)
		assert.Empty(t, result.Degraded)
		minReady, maxCordoned := c.readExtremes()
		assert.Equal(t, map[string]int{"web": 1, "api": 1}, minReady)
		assert.LessOrEqual(t, maxCordoned, 2, "the empty node is never cordoned")
		assert.Empty(t, c.listCordonedNodes())
		c.requireFreed("a", "b", "empty")

		driver := c.newDriver(Options{})
		assert.Empty(t, must(driver.Plan(t.Context())).Freed)
		assert.Empty(t, must(driver.Marks(t.Context())))
		assert.Empty(t, must(driver.Undo(t.Context())))
		c.requireFreed("a", "b", "empty")
		assert.Len(t, must(driver.Release(t.Context(), "a", "keep0")), 1)
		c.requireFreed("b", "empty")
		assert.Len(t, must(driver.Release(t.Context())), 2)
		c.requireFreed()
	})
}

func TestFreedNodeThatReceivedPodsLosesItsTaint(t *testing.T) {
	runWithFakeCluster(t, func(t *testing.T, c *fakeCluster) {
		c.addNodes("a", "b", "keep0")
		c.planAndRun(Options{})
		c.addDeployment("late", "a")
		driver := c.newDriver(Options{})
		assert.Equal(t, []string{"a"}, must(driver.Plan(t.Context())).Freed, "it is a candidate again")
		must(driver.Run(t.Context(), &repack.Plan{}))
		c.requireFreed("b")
	})
}

func TestLeaveCordonedIsRevertedByRelease(t *testing.T) {
	runWithFakeCluster(t, func(t *testing.T, c *fakeCluster) {
		c.addSpreadWorkloads()
		c.addNodes("repairs")
		must(patchObject(t.Context(), c.CoreV1().Nodes(), "repairs", func(n *v1.Node) { n.Spec.Unschedulable = true }))
		c.planAndRun(Options{Steps: repack.StepOptions{LeaveCordoned: true}})
		assert.ElementsMatch(t, []string{"a", "b", "repairs"}, c.listCordonedNodes())
		must(c.newDriver(Options{}).Release(t.Context()))
		assert.Equal(t, []string{"repairs"}, c.listCordonedNodes(), "someone else's cordon")
		c.requireFreed()
	})
}

func TestLastReplicaIsHandedOverByDefault(t *testing.T) {
	runWithFakeCluster(t, func(t *testing.T, c *fakeCluster) {
		c.addNodes("a", "keep0")
		c.addDeployment("web", "a")
		assert.Equal(t, []string{"a"}, c.planAndRun(Options{}).Freed)
		assert.Empty(t, c.evicted)
		minReady, _ := c.readExtremes()
		assert.Equal(t, 1, minReady["web"])
		assert.EqualValues(t, 1, *must(c.AppsV1().Deployments(testNamespace).Get(t.Context(), "web", metav1.GetOptions{})).Spec.Replicas)
		c.requireFreed("a")
	})
}

func TestLastReplicaStaysWithoutHandoverPermission(t *testing.T) {
	runWithFakeCluster(t, func(t *testing.T, c *fakeCluster) {
		c.addNodes("a", "keep0")
		c.addDeployment("web", "a")
		c.interceptCreate("selfsubjectaccessreviews", func(clienttesting.Action) (bool, runtime.Object, error) {
			return true, &authorizationv1.SelfSubjectAccessReview{}, nil
		})
		assert.Empty(t, must(c.newDriver(Options{}).Plan(t.Context())).Moves)
		_, err := c.newDriver(Options{Handover: true}).Plan(t.Context())
		assert.ErrorContains(t, err, "patch deployments")
	})
}

func TestRejectedDryRunKeepsThePods(t *testing.T) {
	runWithFakeCluster(t, func(t *testing.T, c *fakeCluster) {
		c.addSpreadWorkloads()
		c.failDryRuns("exceeded quota: compute")
		result := c.planAndRun(Options{})
		assert.Empty(t, c.evicted)
		require.NotEmpty(t, result.Setbacks)
		assert.Contains(t, result.Setbacks[0].Reason, "exceeded quota: compute")
		_, maxCordoned := c.readExtremes()
		assert.Zero(t, maxCordoned)
		c.requireFreed()
	})
}

func TestUnauthorizedDryRunIsSkipped(t *testing.T) {
	runWithFakeCluster(t, func(t *testing.T, c *fakeCluster) {
		c.addSpreadWorkloads()
		c.failDryRuns(`User "operator" cannot create resource "pods" in API group ""`)
		result := c.planAndRun(Options{})
		assert.True(t, result.DryRunsSkipped)
		assert.Len(t, result.Freed, 2)
	})
}

func TestFailedReplacementStopsEvictionsAndShowsItsCause(t *testing.T) {
	for expected, breakCluster := range map[string]func(*fakeCluster){
		"container main: CrashLoopBackOff": func(c *fakeCluster) { c.crashNewPods = true },
		"FailedCreate: denied by policy": func(c *fakeCluster) {
			c.blockNewPods = true
			must(c.CoreV1().Events(testNamespace).Create(c.t.Context(), &v1.Event{
				Name: "e", Type: v1.EventTypeWarning, Reason: "FailedCreate", Message: "denied by policy",
			}, metav1.CreateOptions{}))
		},
	} {
		runWithFakeCluster(t, func(t *testing.T, c *fakeCluster) {
			c.addSpreadWorkloads()
			c.mu.Lock()
			breakCluster(c)
			c.mu.Unlock()
			result := c.planAndRun(Options{Steps: repack.StepOptions{MoveTimeout: 20 * time.Second}})
			assert.Len(t, c.evicted, 1)
			assert.Empty(t, result.Moves, "only completed moves count")
			require.Len(t, result.Degraded, 1)
			assert.Equal(t, expected, result.Causes[result.Degraded[0].ID])
			assert.Contains(t, fmt.Sprint(result.Setbacks), expected)
			assert.Empty(t, c.listCordonedNodes())
			c.requireFreed()
		})
	}
}

// A run does not know of earlier failures, but counts the replicas that they have left unready or missing.
func TestRepeatedRunsWithFailingReplacementsStayWithinTheBudget(t *testing.T) {
	for name, breakCluster := range map[string]func(*fakeCluster){
		"crashing": func(c *fakeCluster) { c.crashNewPods = true },
		"missing":  func(c *fakeCluster) { c.blockNewPods = true },
	} {
		runWithFakeCluster(t, func(t *testing.T, c *fakeCluster) {
			c.addNodes("a", "b", "c", "d", "e", "f", "keep0", "keep1", "keep2", "keep3")
			c.addDeployment("single", "a")
			c.addDeployment("pair", "b", "c")
			c.addDeployment("large", "d", "d", "d", "e", "e", "e", "f", "f") // maxUnavailable is 2
			c.mu.Lock()
			breakCluster(c)
			c.mu.Unlock()
			for range 6 {
				c.planAndRun(Options{Steps: repack.StepOptions{Control: repack.ControlSteer, MoveTimeout: 5 * time.Second}})
			}
			minReady, _ := c.readExtremes()
			assert.Equal(t, map[string]int{"single": 1, "pair": 1, "large": 6}, minReady, name)
		})
	}
}

func TestRunReadsTheWatcherOfItsContext(t *testing.T) {
	runWithFakeCluster(t, func(t *testing.T, c *fakeCluster) {
		c.addSpreadWorkloads()
		driver := c.newDriver(Options{})
		plan, watcher := must(driver.Plan(t.Context())), must(live.Watch(t.Context(), c.clients, kube.Options{}))
		defer watcher.Stop()
		c.ClearActions()
		assert.Len(t, must(driver.Run(live.NewContext(t.Context(), watcher), plan)).Freed, 2)
		assert.False(t, slices.ContainsFunc(c.Actions(), func(a clienttesting.Action) bool { return a.GetVerb() == "watch" }))

		c.addNodes("late")
		assert.True(t, watcher.WaitUntil(t.Context(), time.Second, func(state *live.State) bool { return state.Nodes["late"] != nil }), "the run leaves it running")
	})
}

func TestCancelledRunRevertsItsChangesAndExcludesOthersMeanwhile(t *testing.T) {
	runWithFakeCluster(t, func(t *testing.T, c *fakeCluster) {
		c.addNodes("a", "empty", "keep0")
		c.addDeployment("web", "a")
		c.mu.Lock()
		c.blockNewPods = true
		c.mu.Unlock()
		driver := c.newDriver(Options{})
		plan := must(driver.Plan(t.Context()))
		ctx, cancel := context.WithCancel(t.Context())
		go func() {
			defer cancel()
			time.Sleep(5 * time.Second)
			_, err := driver.Undo(t.Context())
			assert.ErrorIs(t, err, ErrBusy)
		}()
		result, err := driver.Run(ctx, plan)
		require.ErrorIs(t, err, context.Canceled)
		assert.Empty(t, result.Degraded)
		assert.Empty(t, c.listCordonedNodes())
		assert.EqualValues(t, 1, *must(c.AppsV1().Deployments(testNamespace).Get(t.Context(), "web", metav1.GetOptions{})).Spec.Replicas)
		c.requireFreed("empty")
	})
}

func TestRunThatEndsWhileStartingReturnsTheCause(t *testing.T) {
	runWithFakeCluster(t, func(t *testing.T, c *fakeCluster) {
		errTimeLimit := errors.New("the time limit was reached")
		ctx, cancel := context.WithCancelCause(t.Context())
		defer cancel(nil)
		c.interceptCreate("selfsubjectaccessreviews", func(clienttesting.Action) (bool, runtime.Object, error) {
			cancel(errTimeLimit)
			return true, nil, ctx.Err()
		})
		_, err := c.newDriver(Options{}).Run(ctx, &repack.Plan{})
		assert.ErrorIs(t, err, errTimeLimit)
	})
}

func TestZeroDriverFails(t *testing.T) {
	_, err := new(Driver).Release(t.Context())
	assert.ErrorIs(t, err, errZeroDriver)
}

func TestStatefulSetReplacementHasTheCurrentTemplateAndItsClaims(t *testing.T) {
	set := &appsv1.StatefulSet{Name: "db", Spec: appsv1.StatefulSetSpec{
		Template:             v1.PodTemplateSpec{Spec: v1.PodSpec{Containers: []v1.Container{{Image: "new"}}}},
		VolumeClaimTemplates: []v1.PersistentVolumeClaim{{Name: "data"}},
	}}
	pod := &v1.Pod{Spec: v1.PodSpec{NodeName: "a", Containers: []v1.Container{{Image: "old"}}},
		Name: "db-1", OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(set, appsv1.SchemeGroupVersion.WithKind(kinds.StatefulSet))}}
	replacement := buildReplacement(pod, set)
	assert.Equal(t, "db-1", replacement.Name)
	assert.Equal(t, "new", replacement.Spec.Containers[0].Image)
	assert.Equal(t, "data-db-1", replacement.Spec.Volumes[0].PersistentVolumeClaim.ClaimName)

	replacement = buildReplacement(pod, nil)
	assert.Equal(t, "old", replacement.Spec.Containers[0].Image)
	assert.Empty(t, replacement.Spec.NodeName)
	assert.Equal(t, "a", pod.Spec.NodeName, "the watched pod is not modified")
}
