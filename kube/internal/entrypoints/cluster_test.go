package entrypoints_test

import (
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/snug/snug/fit"
)

const (
	poolLabel = "nodepool"
	gangLabel = "example.com/gang"

	// The pending pod and gang that every cluster has.
	largePodKey = "jobs/large"
	gangKey     = "jobs/training"
)

// A mixedCluster holds the objects of a generated cluster with the workloads that production
// clusters combine.
//
// It has three zones, a general pool of three node sizes, and a tainted pool of 8-GPU nodes. Every
// node runs two daemons, and one in twenty is filled with Jobs. Replica counts follow a Pareto
// distribution. Each workload has a Service, and half have a PodDisruptionBudget. Some have
// anti-affinity, zone spread, a zonal volume for each pod, or different requests in each pod.
// One workload in twenty has a pending replica.
type mixedCluster struct {
	nodes   []*node
	pods    []*v1.Pod
	others  []runtime.Object
	metrics []runtime.Object // NodeMetrics, by which a tenth of the general nodes is overloaded

	rng *rand.Rand
}

type node struct {
	*v1.Node
	freeMilliCPU int64 // up to the utilization that the generator aims at
}

func newMixedCluster(nodeCount int) *mixedCluster {
	c := &mixedCluster{rng: rand.New(rand.NewPCG(1, uint64(nodeCount)))}
	var general []*node
	for index := range nodeCount {
		switch n := c.addNode(index); {
		case n.Labels[poolLabel] == "gpu":
			c.addGPUPods(n, 3+index/5%5)
		case index%20 == 1:
			c.addJobs(n)
		default:
			general = append(general, n)
		}
	}
	c.addDaemonSet("proxy")
	c.addDaemonSet("exporter")
	for app, failures := 0, 0; failures < 30 && len(c.pods) < 30*nodeCount; app++ {
		if failures++; c.addWorkload(app, general) > 0 {
			failures = 0
		}
	}
	c.addPod(newObjectMeta("jobs", "large"), newPodSpec(30_000, 64<<10, 0), nil)
	for member := range max(2, nodeCount/100) {
		metadata := newObjectMeta("jobs", fmt.Sprint("training-", member))
		metadata.Labels = map[string]string{gangLabel: "training"}
		c.addPod(metadata, newPodSpec(64_000, 256<<10, 8), nil)
	}
	return c
}

// listObjects returns the objects, without metrics, in the order of the documented dump command.
func (c *mixedCluster) listObjects() (objects []runtime.Object) {
	for _, n := range c.nodes {
		objects = append(objects, n.Node)
	}
	for _, pod := range c.pods {
		objects = append(objects, pod)
	}
	return append(objects, c.others...)
}

func selectOne[T any](rng *rand.Rand, values ...T) T { return values[rng.IntN(len(values))] }

func newObjectMeta(namespace, name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: namespace, Name: name, UID: types.UID(namespace + "." + name)}
}

// newOwnedMeta returns the metadata of an object in owner's namespace that has owner's labels.
func newOwnedMeta(name, apiVersion, kind string, owner metav1.ObjectMeta) metav1.ObjectMeta {
	metadata := newObjectMeta(owner.Namespace, name)
	metadata.Labels = maps.Clone(owner.Labels)
	metadata.OwnerReferences = []metav1.OwnerReference{{APIVersion: apiVersion, Kind: kind, Name: owner.Name, UID: owner.UID, Controller: new(true)}}
	return metadata
}

func newAppMeta(namespace, name string) metav1.ObjectMeta {
	metadata := newObjectMeta(namespace, name)
	metadata.Labels = map[string]string{"app": name}
	return metadata
}

func newResourceList(milliCPU, memoryMiB, gpuCount int64) v1.ResourceList {
	list := v1.ResourceList{"cpu": *resource.NewMilliQuantity(milliCPU, resource.DecimalSI), "memory": *resource.NewQuantity(memoryMiB<<20, resource.BinarySI)}
	if gpuCount > 0 {
		list[fit.GPU] = *resource.NewQuantity(gpuCount, resource.DecimalSI)
	}
	return list
}

func newPodSpec(milliCPU, memoryMiB, gpuCount int64) v1.PodSpec {
	spec := v1.PodSpec{Containers: []v1.Container{{Name: "main", Image: "example.com/app:1", Resources: v1.ResourceRequirements{Requests: newResourceList(milliCPU, memoryMiB, gpuCount)}}}}
	if gpuCount > 0 {
		spec.Tolerations = []v1.Toleration{{Key: fit.GPU, Operator: v1.TolerationOpExists}}
	}
	return spec
}

func (c *mixedCluster) addNode(index int) *node {
	name, pool, cores, gpuCount := fmt.Sprintf("node-%04d", index), "general", selectOne[int64](c.rng, 8, 16, 32), int64(0)
	n := &node{Node: &v1.Node{ObjectMeta: newObjectMeta("", name)}}
	if index%5 == 0 {
		pool, cores, gpuCount = "gpu", 96, 8
		n.Spec.Taints = []v1.Taint{{Key: fit.GPU, Effect: v1.TaintEffectNoSchedule}}
	}
	n.Labels = map[string]string{
		v1.LabelHostname: name, v1.LabelTopologyZone: fmt.Sprint("zone-", index%3), v1.LabelInstanceTypeStable: fmt.Sprint("c", cores), poolLabel: pool,
	}
	n.Status.Allocatable = newResourceList(cores*1000-100, cores*7600, gpuCount)
	n.Status.Allocatable[v1.ResourcePods] = resource.MustParse("110")
	n.freeMilliCPU = cores * (250 + c.rng.Int64N(650))
	c.nodes = append(c.nodes, n)
	if index%10 == 2 {
		c.metrics = append(c.metrics, &unstructured.Unstructured{Object: map[string]any{
			"apiVersion": "metrics.k8s.io/v1beta1", "kind": "NodeMetrics", "metadata": map[string]any{"name": name},
			"usage": map[string]any{"cpu": fmt.Sprint(cores*880, "m")},
		}})
	}
	return n
}

// addPod adds a pod that runs on n, or is pending if n is nil.
func (c *mixedCluster) addPod(metadata metav1.ObjectMeta, spec v1.PodSpec, n *node) *v1.Pod {
	pod := &v1.Pod{ObjectMeta: metadata, Spec: spec, Status: v1.PodStatus{Phase: v1.PodPending}}
	if n != nil {
		n.freeMilliCPU -= spec.Containers[0].Resources.Requests.Cpu().MilliValue()
		pod.Spec.NodeName = n.Name
		pod.Status = v1.PodStatus{Phase: v1.PodRunning, Conditions: []v1.PodCondition{{Type: v1.PodReady, Status: v1.ConditionTrue}}}
	}
	c.pods = append(c.pods, pod)
	return pod
}

func (c *mixedCluster) addGPUPods(n *node, gpuCount int) {
	for range gpuCount {
		owner := newAppMeta("models", fmt.Sprint("model-", c.rng.IntN(4+len(c.nodes)/10)))
		c.addPod(newOwnedMeta(fmt.Sprint(owner.Name, "-", len(c.pods)), "apps/v1", "ReplicaSet", owner), newPodSpec(2000, 16<<10, 1), n)
	}
}

func (c *mixedCluster) addJobs(n *node) {
	for n.freeMilliCPU > 250 {
		job := &batchv1.Job{ObjectMeta: newAppMeta("jobs", fmt.Sprint("job-", len(c.pods)))}
		job.Spec.Template = v1.PodTemplateSpec{Labels: job.Labels, Spec: newPodSpec(250, 512, 0)}
		c.addPod(newOwnedMeta(job.Name+"-0", "batch/v1", "Job", job.ObjectMeta), job.Spec.Template.Spec, n)
		c.others = append(c.others, job)
	}
}

func requireNode(term v1.NodeSelectorTerm) *v1.NodeSelector {
	return &v1.NodeSelector{NodeSelectorTerms: []v1.NodeSelectorTerm{term}}
}

func (c *mixedCluster) addDaemonSet(name string) {
	set, spec := &appsv1.DaemonSet{ObjectMeta: newAppMeta(metav1.NamespaceSystem, name)}, newPodSpec(50, 64, 0)
	spec.Tolerations = []v1.Toleration{{Operator: v1.TolerationOpExists}}
	set.Spec = appsv1.DaemonSetSpec{Selector: &metav1.LabelSelector{MatchLabels: set.Labels}, Template: v1.PodTemplateSpec{Labels: set.Labels, Spec: spec}}
	c.others = append(c.others, set)
	for _, n := range c.nodes {
		byName := []v1.NodeSelectorRequirement{{Key: metav1.ObjectNameField, Operator: v1.NodeSelectorOpIn, Values: []string{n.Name}}}
		spec.Affinity = &v1.Affinity{NodeAffinity: &v1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: requireNode(v1.NodeSelectorTerm{MatchFields: byName})}}
		c.addPod(newOwnedMeta(name+"-"+n.Name, "apps/v1", "DaemonSet", set.ObjectMeta), spec, n)
	}
}

// addWorkload adds one workload on nodes, and returns how many of its replicas it could place.
func (c *mixedCluster) addWorkload(app int, nodes []*node) (replicaCount int32) {
	rng, metadata := c.rng, newAppMeta(fmt.Sprint("team-", app%max(3, len(c.nodes)/10)), fmt.Sprint("app-", app))
	selector := &metav1.LabelSelector{MatchLabels: metadata.Labels}
	milliCPU, memoryMiB := selectOne[int64](rng, 50, 100, 100, 200, 250, 250, 500, 500, 1000, 2000), selectOne[int64](rng, 128, 256, 512, 1024, 2048)
	spec, sameHost := newPodSpec(milliCPU, memoryMiB, 0), v1.PodAffinityTerm{LabelSelector: selector, TopologyKey: v1.LabelHostname}
	switch percentile := rng.IntN(100); {
	case percentile < 15:
		spec.Affinity = &v1.Affinity{PodAntiAffinity: &v1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []v1.PodAffinityTerm{sameHost}}}
	case percentile < 65:
		spec.Affinity = &v1.Affinity{PodAntiAffinity: &v1.PodAntiAffinity{PreferredDuringSchedulingIgnoredDuringExecution: []v1.WeightedPodAffinityTerm{{Weight: 1, PodAffinityTerm: sameHost}}}}
	}
	if app%5 == 0 {
		spec.TopologySpreadConstraints = []v1.TopologySpreadConstraint{{MaxSkew: 1, TopologyKey: v1.LabelTopologyZone, WhenUnsatisfiable: v1.DoNotSchedule, LabelSelector: selector}}
	}
	kind, isResized := selectOne(rng, append(slices.Repeat([]string{"ReplicaSet"}, 6), "StatefulSet")...), rng.IntN(10) < 3
	isUsed := map[*node]bool{}
	for limit := min(int32(min(2/math.Pow(1-rng.Float64(), 0.85), 1e6)), int32(len(nodes)/2)); replicaCount < limit; replicaCount++ {
		podSpec, zone := spec, fmt.Sprint("zone-", (app+int(replicaCount))%3)
		if isResized {
			podSpec.Containers = newPodSpec(milliCPU*(700+rng.Int64N(600))/1000, memoryMiB*(700+rng.Int64N(600))/1000, 0).Containers
		}
		var destination *node
		for attempt := 0; attempt < 100 && destination == nil; attempt++ {
			if n := selectOne(rng, nodes...); n.freeMilliCPU > milliCPU && !isUsed[n] && n.Labels[v1.LabelTopologyZone] == zone {
				destination, isUsed[n] = n, true
			}
		}
		if destination == nil {
			break
		}
		pod := c.addPod(newOwnedMeta(fmt.Sprint(metadata.Name, "-", replicaCount), "apps/v1", kind, metadata), podSpec, destination)
		if kind == "StatefulSet" {
			c.addVolume(pod, zone)
		}
	}
	if replicaCount == 0 {
		return 0
	}
	if app%20 == 1 && kind == "ReplicaSet" {
		c.addPod(newOwnedMeta(metadata.Name+"-pending", "apps/v1", kind, metadata), spec, nil)
	}
	c.addController(kind, metadata, spec, replicaCount)
	if app%2 == 0 {
		c.others = append(c.others, &policyv1.PodDisruptionBudget{
			ObjectMeta: metadata, Spec: policyv1.PodDisruptionBudgetSpec{Selector: selector, MaxUnavailable: new(intstr.FromString("10%"))},
			Status: policyv1.PodDisruptionBudgetStatus{DisruptionsAllowed: (replicaCount + 9) / 10},
		})
	}
	return replicaCount
}

// addController adds a Service, and a StatefulSet or a ReplicaSet with its Deployment.
func (c *mixedCluster) addController(kind string, metadata metav1.ObjectMeta, spec v1.PodSpec, replicaCount int32) {
	selector, template := &metav1.LabelSelector{MatchLabels: metadata.Labels}, v1.PodTemplateSpec{Labels: metadata.Labels, Spec: spec}
	c.others = append(c.others, &v1.Service{ObjectMeta: metadata, Spec: v1.ServiceSpec{Selector: metadata.Labels}})
	if kind == "StatefulSet" {
		c.others = append(c.others, &appsv1.StatefulSet{ObjectMeta: metadata, Spec: appsv1.StatefulSetSpec{Replicas: &replicaCount, Selector: selector, Template: template}})
		return
	}
	c.others = append(c.others,
		&appsv1.Deployment{ObjectMeta: metadata, Spec: appsv1.DeploymentSpec{Replicas: &replicaCount, Selector: selector, Template: template}},
		&appsv1.ReplicaSet{
			ObjectMeta: newOwnedMeta(metadata.Name, "apps/v1", "Deployment", metadata),
			Spec:       appsv1.ReplicaSetSpec{Replicas: &replicaCount, Selector: selector, Template: template},
		})
}

func (c *mixedCluster) addVolume(pod *v1.Pod, zone string) {
	pod.Labels[appsv1.StatefulSetPodNameLabel] = pod.Name
	pod.Spec.Volumes = []v1.Volume{{Name: "data", PersistentVolumeClaim: &v1.PersistentVolumeClaimVolumeSource{ClaimName: pod.Name}}}
	modes := []v1.PersistentVolumeAccessMode{v1.ReadWriteOnce}
	inZone := []v1.NodeSelectorRequirement{{Key: v1.LabelTopologyZone, Operator: v1.NodeSelectorOpIn, Values: []string{zone}}}
	claim := &v1.PersistentVolumeClaim{
		ObjectMeta: newObjectMeta(pod.Namespace, pod.Name),
		Spec:       v1.PersistentVolumeClaimSpec{AccessModes: modes, VolumeName: pod.Name},
		Status:     v1.PersistentVolumeClaimStatus{Phase: v1.ClaimBound},
	}
	claim.Annotations = map[string]string{"pv.kubernetes.io/bind-completed": "yes"}
	c.others = append(c.others, claim, &v1.PersistentVolume{ObjectMeta: newObjectMeta("", pod.Name), Spec: v1.PersistentVolumeSpec{
		AccessModes: modes, CSI: &v1.CSIPersistentVolumeSource{Driver: "disk.example.com", VolumeHandle: pod.Name},
		NodeAffinity: &v1.VolumeNodeAffinity{Required: requireNode(v1.NodeSelectorTerm{MatchExpressions: inZone})},
	}})
}
