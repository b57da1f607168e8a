package peers

import (
	"fmt"
	"math"
	"math/rand/v2"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/snug/snug/fit"
)

// A deploymentCluster is a cluster of Deployments, each with a Service and a ReplicaSet, so that
// kube-scheduler spreads their pods by default.
type deploymentCluster struct {
	*rand.Rand
	objects   []runtime.Object
	templates []*v1.Pod // one for each Deployment
	created   int

	nodes []*v1.Node
	free  []fit.Resources
}

const (
	replicasPerNode = 19
	teams           = 100
	ruleCycle       = 10 // the period with which addConstraint repeats its constraints
	batchPool       = "example.com/batch"
)

// newDeploymentCluster creates two Deployments for every five nodes. Their sizes are log-normal:
// most have a few dozen replicas, and a few have hundreds.
func newDeploymentCluster(nodes int) *deploymentCluster {
	e := &deploymentCluster{Rand: rand.New(rand.NewPCG(5, 6))}
	for i := range nodes {
		e.addNode(i)
	}
	for team := range teams {
		e.objects = append(e.objects, &v1.Namespace{Name: fmt.Sprint("team-", team)})
	}
	deployments := nodes * 2 / 5
	for i := range deployments {
		template, needs := e.addDeployment(i)
		mean := float64(replicasPerNode*nodes) / float64(deployments)
		for replica := range 1 + int(mean*math.Exp(e.NormFloat64()-0.5)) {
			e.addReplica(template, needs, replica%3)
		}
	}
	return e
}

// addNode adds node i, in zone i%3. One node in eight is reserved for batch work, and one in a
// hundred has the autoscaler's deletion candidate taint.
func (e *deploymentCluster) addNode(i int) {
	cores, gibPerCore, name := int64(8)<<e.IntN(3), int64(2)<<e.IntN(3), fmt.Sprintf("node-%06d", i)
	n := fit.Node{
		Name:     name,
		Capacity: fit.Resources{"cpu": cores*1000 - 120, "memory": cores*gibPerCore<<30 - 1900<<20, "ephemeral-storage": 95 << 30, fit.Pods: 110},
		Labels:   map[string]string{hostKey: name, zoneKey: fmt.Sprint("zone-", i%3), typeKey: fmt.Sprint("c", cores), v1.LabelOSStable: "linux"},
	}
	if e.IntN(8) == 0 {
		n.Labels[batchPool], n.Taints = "true", []fit.Taint{{Key: batchPool, Effect: fit.NoSchedule}}
	}
	if e.IntN(100) == 0 {
		n.Taints = append(n.Taints, fit.Taint{Key: "DeletionCandidateOfClusterAutoscaler", Value: fmt.Sprint(i), Effect: fit.PreferNoSchedule})
	}
	e.nodes, e.free = append(e.nodes, kubeNode(n)), append(e.free, n.Capacity)
	e.objects = append(e.objects, e.nodes[i])
}

func (e *deploymentCluster) addDeployment(i int) (*v1.Pod, fit.Resources) {
	app, namespace := fmt.Sprint("app-", i), fmt.Sprint("team-", i%teams)
	labels := map[string]string{"app": app, appsv1.DefaultDeploymentUniqueLabelKey: fmt.Sprintf("%x", e.Uint32())}
	cpu := 50 * int64(math.Exp(3.4*e.Float64()))
	needs := fit.Resources{"cpu": cpu, "memory": cpu * (1 + e.Int64N(6)) << 20}

	pod := kubePod(app, "", fit.Request{Namespace: namespace, Labels: labels, Resources: needs})
	pod.Spec.Containers[0].Name, pod.Spec.Containers[0].Image = "app", "registry.example/"+app+":v1"
	pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: app, Controller: new(true)}}
	for _, taint := range []string{v1.TaintNodeNotReady, v1.TaintNodeUnreachable} {
		pod.Spec.Tolerations = append(pod.Spec.Tolerations,
			v1.Toleration{Key: taint, Operator: v1.TolerationOpExists, Effect: v1.TaintEffectNoExecute, TolerationSeconds: new(int64(300))})
	}
	addConstraint(&pod.Spec, app, i%ruleCycle)

	meta := metav1.ObjectMeta{Namespace: namespace, Name: app}
	e.templates = append(e.templates, pod)
	e.objects = append(e.objects,
		&v1.Service{ObjectMeta: meta, Spec: v1.ServiceSpec{Selector: map[string]string{"app": app}}},
		&appsv1.ReplicaSet{ObjectMeta: meta, Spec: appsv1.ReplicaSetSpec{Selector: metav1.SetAsLabelSelector(labels)}})
	return pod, needs
}

// addConstraint gives five of every ten Deployments a scheduling constraint.
func addConstraint(spec *v1.PodSpec, app string, turn int) {
	replicas := metav1.SetAsLabelSelector(map[string]string{"app": app})
	switch turn {
	case 0, 1:
		apart := v1.WeightedPodAffinityTerm{Weight: 100, PodAffinityTerm: v1.PodAffinityTerm{TopologyKey: hostKey, LabelSelector: replicas}}
		spec.Affinity = &v1.Affinity{PodAntiAffinity: &v1.PodAntiAffinity{PreferredDuringSchedulingIgnoredDuringExecution: []v1.WeightedPodAffinityTerm{apart}}}
	case 2:
		large := v1.NodeSelectorTerm{MatchExpressions: []v1.NodeSelectorRequirement{{Key: typeKey, Operator: v1.NodeSelectorOpIn, Values: []string{"c32"}}}}
		spec.Affinity = &v1.Affinity{NodeAffinity: &v1.NodeAffinity{PreferredDuringSchedulingIgnoredDuringExecution: []v1.PreferredSchedulingTerm{{Weight: 30, Preference: large}}}}
	case 3:
		spec.TopologySpreadConstraints = []v1.TopologySpreadConstraint{{TopologyKey: zoneKey, LabelSelector: replicas, MaxSkew: 1, WhenUnsatisfiable: v1.DoNotSchedule}}
	case 4:
		spec.NodeSelector = map[string]string{batchPool: "true"}
		spec.Tolerations = append(spec.Tolerations, v1.Toleration{Key: batchPool, Operator: v1.TolerationOpExists, Effect: v1.TaintEffectNoSchedule})
	}
}

// addReplica binds a pod to a random node of zone in the pod's pool, if it finds one with free
// capacity.
func (e *deploymentCluster) addReplica(template *v1.Pod, needs fit.Resources, zone int) {
	for range 200 {
		i := 3*e.IntN(len(e.nodes)/3) + zone
		if free := e.free[i]; e.nodes[i].Labels[batchPool] == template.Spec.NodeSelector[batchPool] &&
			free["cpu"] >= needs["cpu"] && free["memory"] >= needs["memory"] {
			free["cpu"] -= needs["cpu"]
			free["memory"] -= needs["memory"]
			pod := e.newPendingPod(template)
			pod.Spec.NodeName = e.nodes[i].Name
			e.objects = append(e.objects, pod)
			return
		}
	}
}

// newPendingPod returns a deep copy of template, because a pod that an informer decodes shares no
// memory with other pods.
func (e *deploymentCluster) newPendingPod(template *v1.Pod) *v1.Pod {
	e.created++
	pod := template.DeepCopy()
	pod.Name, pod.ResourceVersion = fmt.Sprint(template.Name, "-", e.created), "1"
	pod.UID = types.UID(pod.Name)
	return pod
}
