package cli

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/yaml"

	cp "github.com/snug/snug/kube/internal/controlplane"
	"github.com/snug/snug/kube/internal/marks"
)

// An applyFixture is a real control plane with two users. The default one has exactly the
// least permissions in the manual; the other may also create pods, for dry runs.
type applyFixture struct {
	*cp.Cluster
	config                       *rest.Config
	kubeconfig, dryRunKubeconfig string
}

func newApplyFixture(t testing.TB, o cp.Options) *applyFixture {
	s := &applyFixture{Cluster: cp.Start(t, o)}
	s.config, s.kubeconfig = s.AddUser(t, "operator")
	_, s.dryRunKubeconfig = s.AddUser(t, "dry-runner")

	page, err := os.ReadFile("../../../docs/applying.md")
	require.NoError(t, err)
	var documents []string
	for _, block := range strings.Split(string(page), "```yaml\n")[1:3] {
		block, _, _ = strings.Cut(block, "```")
		documents = append(documents, strings.Split(block, "---\n")...)
	}
	require.Len(t, documents, 3)
	var clusterRole, dryRunRole rbacv1.ClusterRole
	var role rbacv1.Role
	require.NoError(t, yaml.UnmarshalStrict([]byte(documents[0]), &clusterRole))
	require.NoError(t, yaml.UnmarshalStrict([]byte(documents[1]), &role))
	require.NoError(t, yaml.UnmarshalStrict([]byte(documents[2]), &dryRunRole))

	rbac, users := s.Client.RbacV1(), []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: "operator"}, {Kind: rbacv1.UserKind, Name: "dry-runner"}}
	for i, r := range []*rbacv1.ClusterRole{&clusterRole, &dryRunRole} {
		createObject(t, rbac.ClusterRoles(), r)
		createObject(t, rbac.ClusterRoleBindings(), &rbacv1.ClusterRoleBinding{
			ObjectMeta: r.ObjectMeta, Subjects: users[i:], RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: r.Name},
		})
	}
	createObject(t, rbac.Roles(role.Namespace), &role)
	createObject(t, rbac.RoleBindings(role.Namespace), &rbacv1.RoleBinding{
		ObjectMeta: role.ObjectMeta, Subjects: users, RoleRef: rbacv1.RoleRef{Kind: "Role", Name: role.Name},
	})
	return s
}

func createObject[T any](t testing.TB, client interface {
	Create(context.Context, T, metav1.CreateOptions) (T, error)
}, obj T) {
	t.Helper()
	_, err := client.Create(t.Context(), obj, metav1.CreateOptions{})
	require.NoError(t, err)
}

func objectMeta(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Name: name} }

func (s *applyFixture) addBudget(t testing.TB, app string, maxUnavailable int) {
	createObject(t, s.Client.PolicyV1().PodDisruptionBudgets(cp.Namespace), &policyv1.PodDisruptionBudget{
		ObjectMeta: objectMeta(app),
		Spec:       policyv1.PodDisruptionBudgetSpec{Selector: cp.NewSelector(app), MaxUnavailable: new(intstr.FromInt32(int32(maxUnavailable)))},
	})
}

// waitUntilStable waits until all pods are ready, and the budgets and Deployments know it.
func (s *applyFixture) waitUntilStable(t testing.TB, pods int) {
	s.WaitForReadyPods(t, pods)
	cp.WaitUntil(t, "the controllers", func() bool {
		budgets, err := s.Client.PolicyV1().PodDisruptionBudgets(cp.Namespace).List(t.Context(), metav1.ListOptions{})
		require.NoError(t, err)
		ready := map[string]int32{}
		for _, pod := range s.ListPods(t) {
			ready[pod.Labels["app"]]++
		}
		for _, b := range budgets.Items {
			if b.Status.CurrentHealthy != ready[b.Name] || b.Status.ExpectedPods != ready[b.Name] {
				return false
			}
		}
		return true
	})
}

// createDriftedCluster fills a cluster to about half, in three zones. The scheduler spreads the pods
// out, so no node is nearly free. It returns the number of pods.
func (s *applyFixture) createDriftedCluster(t testing.TB, nodes int, seed uint64) (pods int) {
	random := rand.New(rand.NewPCG(seed, 0))
	zone := func(i int) string { return fmt.Sprint("zone-", i%3) }
	milli := 0
	for i := range nodes {
		cpus := []int{8, 8, 16}[random.IntN(3)]
		milli += 1000 * cpus
		s.AddNode(t, fmt.Sprintf("node-%03d", i), cp.ParseResources("cpu", fmt.Sprint(cpus), "memory", fmt.Sprint(4*cpus, "Gi")), func(n *v1.Node) {
			n.Labels[v1.LabelTopologyZone] = zone(i)
		})
	}
	createObject(t, s.Client.AppsV1().DaemonSets(cp.Namespace), &appsv1.DaemonSet{
		ObjectMeta: objectMeta("agent"),
		Spec:       appsv1.DaemonSetSpec{Selector: cp.NewSelector("agent"), Template: cp.NewPodTemplate("agent", cp.ParseResources("cpu", "100m"))},
	})
	pods = nodes

	for i, left := 0, milli/2; left > 0; i++ {
		app, replicas, cpu := fmt.Sprint("app-", i), 1+random.IntN(6), []int{250, 500, 500, 1000, 1000, 2000, 3000}[random.IntN(7)]
		requests := cp.ParseResources("cpu", fmt.Sprint(cpu, "m"), "memory", fmt.Sprint(cpu<<random.IntN(4), "Mi"))
		if i%6 == 5 {
			replicas = 3
			s.addDatabase(t, app, requests, zone(0), zone(1), zone(2))
		} else {
			s.AddDeployment(t, app, int32(replicas), requests, func(d *appsv1.Deployment) {
				switch spec := &d.Spec.Template.Spec; i % 6 {
				case 0:
					spec.TopologySpreadConstraints = []v1.TopologySpreadConstraint{
						{MaxSkew: 1, TopologyKey: v1.LabelTopologyZone, WhenUnsatisfiable: v1.DoNotSchedule, LabelSelector: cp.NewSelector(app)},
					}
				case 2:
					spec.Affinity = &v1.Affinity{PodAntiAffinity: &v1.PodAntiAffinity{
						RequiredDuringSchedulingIgnoredDuringExecution: []v1.PodAffinityTerm{{TopologyKey: v1.LabelHostname, LabelSelector: cp.NewSelector(app)}},
					}}
				}
			})
		}
		if replicas > 1 && (i%6 == 5 || random.IntN(2) == 0) {
			s.addBudget(t, app, 1)
		}
		pods, left = pods+replicas, left-replicas*cpu
	}
	s.waitUntilStable(t, pods)
	return pods
}

// addDatabase creates a StatefulSet with a replica for each zone, tied to it by a volume.
func (s *applyFixture) addDatabase(t testing.TB, app string, requests v1.ResourceList, zones ...string) {
	size, once := cp.ParseResources("storage", "1Gi"), []v1.PersistentVolumeAccessMode{v1.ReadWriteOnce}
	claim := v1.PersistentVolumeClaimSpec{AccessModes: once, Resources: v1.VolumeResourceRequirements{Requests: size}}
	for i, zone := range zones {
		name := fmt.Sprintf("data-%s-%d", app, i)
		createObject(t, s.Client.CoreV1().PersistentVolumes(), &v1.PersistentVolume{ObjectMeta: objectMeta(name), Spec: v1.PersistentVolumeSpec{
			AccessModes: once, Capacity: size,
			PersistentVolumeSource: v1.PersistentVolumeSource{CSI: &v1.CSIPersistentVolumeSource{Driver: "disk.example.com", VolumeHandle: name}},
			NodeAffinity: &v1.VolumeNodeAffinity{Required: &v1.NodeSelector{NodeSelectorTerms: []v1.NodeSelectorTerm{{
				MatchExpressions: []v1.NodeSelectorRequirement{{Key: v1.LabelTopologyZone, Operator: v1.NodeSelectorOpIn, Values: []string{zone}}},
			}}}},
		}})
		bound := claim
		bound.VolumeName = name
		createObject(t, s.Client.CoreV1().PersistentVolumeClaims(cp.Namespace), &v1.PersistentVolumeClaim{ObjectMeta: objectMeta(name), Spec: bound})
	}
	createObject(t, s.Client.AppsV1().StatefulSets(cp.Namespace), &appsv1.StatefulSet{ObjectMeta: objectMeta(app), Spec: appsv1.StatefulSetSpec{
		Replicas: new(int32(len(zones))), Selector: cp.NewSelector(app), Template: cp.NewPodTemplate(app, requests),
		VolumeClaimTemplates: []v1.PersistentVolumeClaim{{ObjectMeta: objectMeta("data"), Spec: claim}},
	}})
}

// placeOnSeparateNodes puts the one pod of each app on a node of its own, with the given capacity.
func (s *applyFixture) placeOnSeparateNodes(t testing.TB, capacity, requests v1.ResourceList, apps []string, edits ...func(*appsv1.Deployment)) {
	for i, app := range apps {
		s.AddNode(t, "node-"+app, capacity)
		s.AddDeployment(t, app, 1, requests, edits...)
		s.WaitForReadyPods(t, i+1)
		s.setCordon(t, "node-"+app, true)
	}
	for _, app := range apps {
		s.setCordon(t, "node-"+app, false)
	}
}

func (s *applyFixture) setCordon(t testing.TB, node string, on bool) {
	patch := fmt.Appendf(nil, `{"spec":{"unschedulable":%t}}`, on)
	_, err := s.Client.CoreV1().Nodes().Patch(t.Context(), node, types.MergePatchType, patch, metav1.PatchOptions{})
	require.NoError(t, err)
}

// listFreedNodes returns the nodes that carry the persistent mark.
func (s *applyFixture) listFreedNodes(t testing.TB) (names []string) {
	for _, node := range s.ListNodes(t) {
		if marks.IsFreed(&node) {
			names = append(names, node.Name)
		}
	}
	return names
}

// requireFreed checks that exactly the nodes in freed are marked as freed and hold only
// daemons, that exactly the nodes in cordoned are cordoned, and that no other mark is left.
func (s *applyFixture) requireFreed(t testing.TB, freed []string, cordoned ...string) {
	t.Helper()
	require.ElementsMatch(t, freed, s.listFreedNodes(t))
	for _, node := range s.ListNodes(t) {
		require.Equal(t, slices.Contains(cordoned, node.Name), node.Spec.Unschedulable, node.Name)
		require.Empty(t, slices.DeleteFunc(node.Spec.Taints, func(taint v1.Taint) bool { return marks.IsPersistent(taint.Key, taint.Value) }), node.Name)
		require.Empty(t, node.Annotations, node.Name)
	}
	for _, pod := range s.ListPods(t) {
		if pod.Labels["app"] != "agent" && pod.DeletionTimestamp == nil {
			require.NotContains(t, freed, pod.Spec.NodeName, pod.Name)
		}
	}
	marked, err := s.Client.AppsV1().Deployments(cp.Namespace).List(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	for _, d := range marked.Items {
		require.Empty(t, d.Labels, d.Name)
	}
}

// A podMonitor observes every state of every pod, independently of the command.
type podMonitor struct {
	sync.Mutex
	pods          map[types.UID]*v1.Pod
	stopped       map[types.UID]bool
	unschedulable map[string]string // the scheduler's message, by pod
	minReady      map[string]int    // by app
}

func (s *applyFixture) startPodMonitor(t testing.TB) *podMonitor {
	w := &podMonitor{pods: map[types.UID]*v1.Pod{}, stopped: map[types.UID]bool{}, unschedulable: map[string]string{}, minReady: map[string]int{}}
	informer := coreinformers.NewPodInformer(s.Client, cp.Namespace, 0, nil)
	registration, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(obj any) { w.observePod(obj.(*v1.Pod), false) },
		UpdateFunc: func(_, obj any) { w.observePod(obj.(*v1.Pod), true) },
	})
	require.NoError(t, err)
	go informer.RunWithContext(t.Context())
	cp.WaitUntil(t, "the monitor", registration.HasSynced)
	return w
}

func (w *podMonitor) observePod(pod *v1.Pod, changed bool) {
	w.Lock()
	defer w.Unlock()
	w.pods[pod.UID] = pod
	if pod.DeletionTimestamp != nil {
		w.stopped[pod.UID] = true
	}
	for _, c := range pod.Status.Conditions {
		if c.Type == v1.PodScheduled && c.Status == v1.ConditionFalse {
			w.unschedulable[pod.Labels["app"]] = pod.Name + ": " + c.Message
		}
	}
	app, ready := pod.Labels["app"], 0
	for _, other := range w.pods {
		if other.Labels["app"] == app && cp.IsPodReady(other) {
			ready++
		}
	}
	if minReady, known := w.minReady[app]; changed && (!known || ready < minReady) {
		w.minReady[app] = ready
	}
}

// requireStopped waits until the monitor has seen n pods stop, and checks that it saw no more.
func (w *podMonitor) requireStopped(t testing.TB, n int) {
	t.Helper()
	var seen int
	cp.WaitUntil(t, "the monitor to catch up", func() bool {
		w.Lock()
		defer w.Unlock()
		seen = len(w.stopped)
		return seen >= n
	})
	require.Equal(t, n, seen)
}

// countStopped returns how many pods of app have stopped so far.
func (w *podMonitor) countStopped(app string) (count int) {
	w.Lock()
	defer w.Unlock()
	for uid := range w.stopped {
		if w.pods[uid].Labels["app"] == app {
			count++
		}
	}
	return count
}

func (w *podMonitor) assertAllScheduled(t testing.TB, exceptApps ...string) {
	t.Helper()
	w.Lock()
	defer w.Unlock()
	for app, message := range w.unschedulable {
		assert.Contains(t, exceptApps, app, message)
	}
}

// minReadyCount returns the lowest number of Ready pods of app so far, or unchanged if none of its pods has changed.
func (w *podMonitor) minReadyCount(app string, unchanged int) int {
	w.Lock()
	defer w.Unlock()
	if count, ok := w.minReady[app]; ok {
		return count
	}
	return unchanged
}
