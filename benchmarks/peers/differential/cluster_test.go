package differential

import (
	"fmt"
	"math/rand/v2"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
)

// A generator draws names and labels from small sets, so that constraints often interact.
type generator struct {
	*rand.Rand
	nodes    int
	profiles []string
	enforces map[string]bool // the profiles that add a required node affinity
	// Percentages that vary by cluster. Inter-pod constraints mask one another if all are common,
	// and are never exercised if all are rare.
	related, tainted int
}

const (
	gpu  = "nvidia.com/gpu"
	nic  = "example.com/nic"
	rack = "example.com/rack"
)

var (
	namespaces = []string{"default", "default", "prod", "dev"}
	apps       = []string{"web", "db", "cache", "batch"}
	zones      = []string{"a", "b", "c"}
	images     = []string{"web:1", "db", "registry.example:5000/cache", "batch:2"}
	claims     = []string{"zonal", "labelled", "local", "anywhere"}
)

func pickOne[T any](g *generator, from ...T) T { return from[g.IntN(len(from))] }

// generateList calls f between low and high times.
func generateList[T any](g *generator, low, high int, f func() T) (out []T) {
	for range low + g.IntN(high-low+1) {
		out = append(out, f())
	}
	return out
}

func (g *generator) withProbability(percent int) bool { return g.IntN(100) < percent }

func (g *generator) pickQuantity(from ...string) resource.Quantity {
	return resource.MustParse(pickOne(g, from...))
}

func nodeName(i int) string { return fmt.Sprintf("node-%02d", i) }

// generateCluster returns all objects. Calling it again gives the same names other
// contents.
func (g *generator) generateCluster() (objects []runtime.Object) {
	for i := range g.nodes {
		if i == 0 || g.withProbability(95) {
			objects = append(objects, g.generateNode(nodeName(i)))
		}
		if g.withProbability(90) {
			objects = append(objects, g.csiNode(nodeName(i)))
		}
	}
	for i := range g.nodes * pickOne(g, 1, 2, 4) {
		objects = append(objects, g.boundPod(fmt.Sprintf("bound-%d", i)))
	}
	var pod *v1.Pod
	for i := range 24 {
		// Replicas share a shape, and so exercise a placer's score cache.
		if pod = pod.DeepCopy(); i == 0 || g.withProbability(70) {
			pod = g.generatePod("", 3)
		}
		if pod.Name = fmt.Sprint("pending-", i); pod.UID != "" {
			pod.UID = types.UID(fmt.Sprint(g.Uint64()))
		}
		objects = append(objects, pod)
	}
	for _, ns := range namespaces[1:] {
		objects = append(objects, &v1.Namespace{
			Name: ns, Labels: map[string]string{v1.LabelMetadataName: ns, "team": pickOne(g, "red", "blue")}})
		objects = append(objects, g.generateSelectorOwners(ns)...)
		objects = append(objects, g.generateVolumes(ns)...)
		objects = append(objects, g.generateAttachableVolumes(ns)...)
	}
	g.addVolumeMounts(objects)
	return objects
}

func (g *generator) generateNode(name string) *v1.Node {
	n := &v1.Node{Name: name, Labels: map[string]string{}}
	label := func(percent int, key string, values ...string) {
		if g.withProbability(percent) {
			n.Labels[key] = pickOne(g, values...)
		}
	}
	label(95, v1.LabelHostname, name)
	label(4, v1.LabelHostname, "shared-host")
	label(88, v1.LabelTopologyZone, zones...)
	label(70, rack, "r1", "r2", "r3", "r4", "")
	label(80, "generation", "1", "3", "5", "05", "-2", "new")
	label(90, "pool", "general", "general", "special")

	if g.withProbability(g.tainted) {
		n.Spec.Taints = generateList(g, 1, 2, g.generateTaint)
		if t := n.Spec.Taints; len(t) == 2 && t[0].MatchTaint(&t[1]) {
			n.Spec.Taints = t[:1]
		}
	}
	n.Spec.Unschedulable = g.withProbability(5)

	list := v1.ResourceList{}
	have := func(percent int, name v1.ResourceName, amounts ...string) {
		if g.withProbability(percent) {
			list[name] = g.pickQuantity(amounts...)
		}
	}
	have(98, v1.ResourceCPU, "2", "3920m", "8", "16", "63770m")
	have(98, v1.ResourceMemory, "4Gi", "15843212Ki", "32Gi", "129e9", "2Ti")
	have(98, v1.ResourcePods, "2", "5", "110", "110", "110", "110")
	have(80, v1.ResourceEphemeralStorage, "10Gi", "18242267924", "1Ti")
	have(50, gpu, "0", "1", "2", "8", "8", "96")
	have(40, nic, "0", "2", "4")
	have(40, "hugepages-2Mi", "0", "1Gi")
	have(10, "unknown", "1")
	if n.Status.Capacity = list; g.withProbability(90) {
		n.Status.Allocatable = list
		n.Status.Capacity = v1.ResourceList{v1.ResourceCPU: g.pickQuantity("1000")}
	}
	for i, image := range []string{"web:1", "db:latest", "registry.example:5000/cache:latest", "batch:3"} {
		if g.withProbability(30) {
			n.Status.Images = append(n.Status.Images, v1.ContainerImage{Names: []string{image + "@sha256:0", image}, SizeBytes: 90 << 20 << (2 * i)})
		}
	}
	return n
}

func (g *generator) generateTaint() v1.Taint {
	return v1.Taint{
		Key:    pickOne(g, "dedicated", "spot", "level"),
		Value:  pickOne(g, "", "1", "2"),
		Effect: pickOne(g, v1.TaintEffectNoSchedule, v1.TaintEffectNoExecute, v1.TaintEffectPreferNoSchedule, v1.TaintEffectPreferNoSchedule),
	}
}

// generateSelectorOwners returns the Services and controllers behind default spread.
func (g *generator) generateSelectorOwners(ns string) (objects []runtime.Object) {
	for _, app := range apps {
		meta := metav1.ObjectMeta{Namespace: ns, Name: app}
		set := func() map[string]string {
			return pickOne(g, map[string]string{"app": app}, map[string]string{"app": app, "tier": "front"}, map[string]string{"tier": "back"}, map[string]string{}, nil)
		}
		for _, obj := range []runtime.Object{
			&v1.Service{ObjectMeta: meta, Spec: v1.ServiceSpec{Selector: set()}},
			&v1.ReplicationController{ObjectMeta: meta, Spec: v1.ReplicationControllerSpec{Selector: set()}},
			&appsv1.ReplicaSet{ObjectMeta: meta, Spec: appsv1.ReplicaSetSpec{Selector: g.podSelector(app)}},
			&appsv1.StatefulSet{ObjectMeta: meta, Spec: appsv1.StatefulSetSpec{Selector: g.podSelector(app)}},
		} {
			if g.withProbability(60) {
				objects = append(objects, obj)
			}
		}
	}
	return objects
}

// generateVolumes returns a bound claim and its volume for each name in claims.
func (g *generator) generateVolumes(ns string) (objects []runtime.Object) {
	for _, name := range claims {
		pv := &v1.PersistentVolume{Name: ns + "-" + name}
		in := func(key string, values ...string) v1.NodeSelectorTerm {
			return v1.NodeSelectorTerm{MatchExpressions: []v1.NodeSelectorRequirement{{Key: key, Operator: v1.NodeSelectorOpIn, Values: values}}}
		}
		var terms []v1.NodeSelectorTerm
		switch name {
		case "zonal":
			terms = generateList(g, 1, 2, func() v1.NodeSelectorTerm { return in(v1.LabelTopologyZone, pickOne(g, zones...)) })
		case "local":
			terms = append(terms, pickOne(g, in(v1.LabelHostname, nodeName(g.IntN(g.nodes))), g.nodeTerm()))
		case "labelled":
			pv.Labels = map[string]string{pickOne(g, v1.LabelTopologyZone, v1.LabelFailureDomainBetaZone): pickOne(g, "a", "b__c", "a__")}
		}
		if terms != nil {
			pv.Spec.NodeAffinity = &v1.VolumeNodeAffinity{Required: &v1.NodeSelector{NodeSelectorTerms: terms}}
		}
		objects = append(objects, pv, boundClaim(ns, name))
	}
	return objects
}
