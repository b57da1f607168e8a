package differential

import (
	"fmt"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// generatePod returns a pending pod. The probability of each constraint grows with constraintRate.
func (g *generator) generatePod(name string, constraintRate int) *v1.Pod {
	app := pickOne(g, apps...)
	p := &v1.Pod{Name: name, Namespace: pickOne(g, namespaces...), Labels: map[string]string{"app": app}}
	if g.withProbability(70) {
		p.UID = types.UID(fmt.Sprint(g.Uint64()))
	}
	if g.withProbability(60) {
		p.Labels["tier"] = pickOne(g, "front", "back")
	}
	if g.withProbability(4) {
		p.Labels = nil
	}
	if g.withProbability(60) {
		owner := pickOne(g, [2]string{"apps/v1", "ReplicaSet"}, [2]string{"apps/v1", "StatefulSet"}, [2]string{"v1", "ReplicationController"}, [2]string{"apps.kruise.io/v1", "StatefulSet"})
		p.OwnerReferences = []metav1.OwnerReference{{APIVersion: owner[0], Kind: owner[1], Name: app, Controller: new(g.withProbability(90))}}
	}
	s := &p.Spec
	s.SchedulerName = pickOne(g, g.profiles...)
	s.HostNetwork = g.withProbability(5)
	g.addContainers(p)

	if g.withProbability(50) {
		s.Tolerations = generateList(g, 1, 3, g.generateToleration)
	}
	if g.withProbability(4 * constraintRate) {
		s.NodeSelector = pickOne(g, map[string]string{"pool": "general"}, map[string]string{v1.LabelTopologyZone: "a", "pool": "general"}, map[string]string{rack: ""})
	}
	s.Affinity = &v1.Affinity{NodeAffinity: g.nodeAffinity(7 * constraintRate)}
	related := g.related * constraintRate
	required := func() []v1.PodAffinityTerm {
		if !g.withProbability(related) {
			return nil
		}
		return generateList(g, 1, 2, func() v1.PodAffinityTerm { return g.podTerm(app) })
	}
	preferred := func() []v1.WeightedPodAffinityTerm {
		if !g.withProbability(related) {
			return nil
		}
		return generateList(g, 1, 2, func() v1.WeightedPodAffinityTerm {
			return v1.WeightedPodAffinityTerm{Weight: 1 + g.Int32N(100), PodAffinityTerm: g.podTerm(app)}
		})
	}
	s.Affinity.PodAffinity = &v1.PodAffinity{RequiredDuringSchedulingIgnoredDuringExecution: required(), PreferredDuringSchedulingIgnoredDuringExecution: preferred()}
	s.Affinity.PodAntiAffinity = &v1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: required(), PreferredDuringSchedulingIgnoredDuringExecution: preferred()}
	if g.withProbability(12 * constraintRate) {
		s.TopologySpreadConstraints = g.generateSpread()
		for i := range s.TopologySpreadConstraints {
			c := &s.TopologySpreadConstraints[i]
			c.LabelSelector = g.podSelector(app)
			if g.withProbability(20) {
				c.MatchLabelKeys = []string{"tier", "absent"}
			}
		}
	}
	if g.withProbability(4 * constraintRate) {
		s.Volumes = generateList(g, 1, 2, func() v1.Volume {
			return v1.Volume{PersistentVolumeClaim: &v1.PersistentVolumeClaimVolumeSource{ClaimName: pickOne(g, claims...)}}
		})
	}
	if g.withProbability(5) {
		s.Volumes = append(s.Volumes, v1.Volume{Image: &v1.ImageVolumeSource{Reference: pickOne(g, images...)}})
	}
	if p.UID != "" && g.withProbability(80) { // the others got their labels after they were created
		mergeLabelKeys(p)
	}
	return p
}

func (g *generator) boundPod(name string) *v1.Pod {
	p := g.generatePod(name, 1)
	p.Spec.NodeName = nodeName(g.IntN(g.nodes))
	p.Status.Phase = pickOne(g, v1.PodRunning, v1.PodRunning, v1.PodRunning, v1.PodRunning, v1.PodRunning, v1.PodPending, v1.PodSucceeded, v1.PodFailed)
	if g.withProbability(10) {
		p.DeletionTimestamp = new(metav1.Unix(1, 0))
	}
	if g.withProbability(10) { // DRA has allocated cpu or memory
		p.Status.ExtraNodeAllocatableResources = []v1.ExtraNodeAllocatableResource{{Requests: g.generateRequests(80)}}
	}
	if !g.withProbability(25) {
		return p
	}
	// The pod is being resized.
	statuses := func(containers []v1.Container) (out []v1.ContainerStatus) {
		for _, c := range containers {
			s := v1.ContainerStatus{Name: c.Name}
			if g.withProbability(70) {
				s.AllocatedResources = g.generateRequests(80)
			}
			if g.withProbability(70) {
				s.Resources = &v1.ResourceRequirements{Requests: g.generateRequests(80)}
			}
			out = append(out, s)
		}
		return out
	}
	p.Status.ContainerStatuses = statuses(p.Spec.Containers)
	p.Status.InitContainerStatuses = statuses(p.Spec.InitContainers)
	if g.withProbability(20) { // a container was removed from the spec, and may still run
		removed := statuses([]v1.Container{{Name: "removed"}})[0]
		removed.State.Running = pickOne(g, nil, &v1.ContainerStateRunning{})
		p.Status.ContainerStatuses = append(p.Status.ContainerStatuses, removed)
	}
	if g.withProbability(30) {
		p.Status.AllocatedResources = g.generateRequests(90)
	}
	if g.withProbability(30) {
		p.Status.Resources = &v1.ResourceRequirements{Requests: g.generateRequests(90)}
	}
	if g.withProbability(50) {
		p.Status.Conditions = []v1.PodCondition{{Type: v1.PodResizePending, Status: v1.ConditionTrue, Reason: pickOne(g, v1.PodReasonInfeasible, v1.PodReasonDeferred)}}
	}
	return p
}

// generateRequests returns cpu and memory, each with the given chance.
func (g *generator) generateRequests(percent int) v1.ResourceList {
	list := v1.ResourceList{}
	if g.withProbability(percent) {
		list[v1.ResourceCPU] = g.pickQuantity("0", "1m", "100m", "250m", "333m", "0.5", "1", "2")
	}
	if g.withProbability(percent) {
		list[v1.ResourceMemory] = g.pickQuantity("0", "64Mi", "128Mi", "1288490188800m", "500M", "1Gi", "1500m", "3Gi")
	}
	return list
}

func (g *generator) addContainers(p *v1.Pod) {
	s, n := &p.Spec, 0
	container := func() v1.Container {
		n++
		c := v1.Container{Name: fmt.Sprint("c", n), Image: pickOne(g, images...)}
		c.Resources = v1.ResourceRequirements{Requests: g.generateRequests(65), Limits: g.generateRequests(25)}
		ask := func(percent int, name v1.ResourceName, amounts ...string) {
			if g.withProbability(percent) {
				pickOne(g, c.Resources.Requests, c.Resources.Limits)[name] = g.pickQuantity(amounts...)
			}
		}
		ask(3, v1.ResourceCPU, "100u", "1100u")
		ask(12, gpu, "0", "1", "1", "2", "4", "70")
		ask(6, nic, "0", "1", "2")
		ask(10, v1.ResourceEphemeralStorage, "1Gi", "8Gi")
		ask(4, "hugepages-2Mi", "512Mi")
		ask(2, "unknown", "5")
		if g.withProbability(15) {
			c.Ports = []v1.ContainerPort{{
				ContainerPort: pickOne[int32](g, 80, 443), HostPort: pickOne[int32](g, 0, 80, 80, 443),
				Protocol: pickOne(g, "", v1.ProtocolTCP, v1.ProtocolUDP), HostIP: pickOne(g, "", "", "0.0.0.0", "::", "192.0.2.1", "192.0.2.2"),
			}}
		}
		return c
	}
	s.Containers = generateList(g, 1, 2, container)
	if g.withProbability(25) {
		s.InitContainers = generateList(g, 1, 3, container)
		for i := range s.InitContainers {
			if g.withProbability(50) {
				s.InitContainers[i].RestartPolicy = new(v1.ContainerRestartPolicyAlways)
			}
		}
	}
	if g.withProbability(10) {
		s.Overhead = g.generateRequests(80)
	}
	if g.withProbability(12) {
		s.Resources = &v1.ResourceRequirements{Requests: g.generateRequests(60)}
		if p.UID == "" { // a stored pod has a request for each limit
			s.Resources.Limits = g.generateRequests(40)
		}
	}
}

func (g *generator) generateToleration() v1.Toleration {
	taint := g.generateTaint()
	t := v1.Toleration{Key: taint.Key, Effect: pickOne(g, "", "", taint.Effect)}
	switch g.IntN(10) {
	case 0:
		t.Key, t.Operator = "", v1.TolerationOpExists
	case 1:
		t.Key, t.Operator, t.Value = v1.TaintNodeUnschedulable, v1.TolerationOpEqual, pickOne(g, "", "", "true")
	case 2:
		t.Operator, t.Value = pickOne(g, v1.TolerationOpGt, v1.TolerationOpLt), "1"
	case 3, 4, 5:
		t.Operator = v1.TolerationOpExists
	default:
		t.Operator, t.Value = pickOne(g, "", v1.TolerationOpEqual), taint.Value
	}
	return t
}

func (g *generator) nodeAffinity(percent int) *v1.NodeAffinity {
	var a v1.NodeAffinity
	if g.withProbability(percent) {
		a.RequiredDuringSchedulingIgnoredDuringExecution = &v1.NodeSelector{NodeSelectorTerms: generateList(g, 1, 2, g.nodeTerm)}
		if terms := &a.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms; percent < 50 && g.withProbability(15) {
			// Only a pod's required terms may be missing or fail to parse.
			broken := pickOne(g,
				v1.NodeSelectorRequirement{Key: "generation", Operator: v1.NodeSelectorOpGt, Values: []string{"new"}},
				v1.NodeSelectorRequirement{Key: "generation", Operator: v1.NodeSelectorOpGt, Values: []string{"-3"}},
				v1.NodeSelectorRequirement{Key: "pool", Operator: v1.NodeSelectorOpNotIn})
			(*terms)[0].MatchExpressions = append((*terms)[0].MatchExpressions, broken)
			*terms = (*terms)[g.IntN(4)/3:]
		}
	}
	if g.withProbability(percent) {
		a.PreferredDuringSchedulingIgnoredDuringExecution = generateList(g, 1, 3, func() v1.PreferredSchedulingTerm {
			return v1.PreferredSchedulingTerm{Weight: 1 + g.Int32N(100), Preference: g.nodeTerm()}
		})
	}
	return &a
}

func (g *generator) nodeTerm() (t v1.NodeSelectorTerm) {
	type requirement = v1.NodeSelectorRequirement
	if g.withProbability(85) {
		t.MatchExpressions = generateList(g, 1, 2, func() requirement {
			return pickOne(g,
				requirement{Key: v1.LabelTopologyZone, Operator: v1.NodeSelectorOpIn, Values: []string{"a", pickOne(g, zones...)}},
				requirement{Key: rack, Operator: v1.NodeSelectorOpNotIn, Values: []string{"r1", pickOne(g, "", "r2")}},
				requirement{Key: pickOne(g, rack, "pool"), Operator: pickOne(g, v1.NodeSelectorOpExists, v1.NodeSelectorOpDoesNotExist)},
				requirement{Key: "generation", Operator: pickOne(g, v1.NodeSelectorOpGt, v1.NodeSelectorOpLt), Values: []string{pickOne(g, "1", "3", "5")}})
		})
	}
	if g.withProbability(25) {
		t.MatchFields = generateList(g, 1, 2, func() requirement {
			return requirement{Key: metav1.ObjectNameField, Operator: pickOne(g, v1.NodeSelectorOpIn, v1.NodeSelectorOpIn, v1.NodeSelectorOpNotIn), Values: []string{nodeName(g.IntN(3))}}
		})
	}
	return t
}

func (g *generator) podSelector(app string) *metav1.LabelSelector {
	expression := func(key string, op metav1.LabelSelectorOperator, values ...string) *metav1.LabelSelector {
		return &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{{Key: key, Operator: op, Values: values}}}
	}
	if g.withProbability(50) {
		return &metav1.LabelSelector{MatchLabels: map[string]string{"app": app}}
	}
	return pickOne(g, nil, &metav1.LabelSelector{},
		&metav1.LabelSelector{MatchLabels: map[string]string{"app": pickOne(g, apps...), "tier": "front"}},
		expression("app", metav1.LabelSelectorOpIn, app, pickOne(g, apps...)),
		expression("app", metav1.LabelSelectorOpIn, pickOne(g, apps...)),
		expression("tier", metav1.LabelSelectorOpNotIn, "front"),
		expression("tier", pickOne(g, metav1.LabelSelectorOpExists, metav1.LabelSelectorOpDoesNotExist)))
}

func (g *generator) podTerm(app string) v1.PodAffinityTerm {
	t := v1.PodAffinityTerm{LabelSelector: g.podSelector(app), TopologyKey: pickOne(g, v1.LabelHostname, v1.LabelHostname, v1.LabelTopologyZone, rack)}
	if g.withProbability(25) {
		t.Namespaces = generateList(g, 1, 2, func() string { return pickOne(g, namespaces...) })
	}
	if g.withProbability(25) {
		t.NamespaceSelector = &metav1.LabelSelector{MatchLabels: pickOne(g, nil, map[string]string{"team": "red"}, map[string]string{v1.LabelMetadataName: "prod"})}
	}
	if t.LabelSelector != nil && g.withProbability(30) {
		keys := pickOne(g, []string{"tier"}, []string{"tier", "absent"}, []string{"app"})
		*pickOne(g, &t.MatchLabelKeys, &t.MatchLabelKeys, &t.MismatchLabelKeys) = keys
	}
	return t
}

// generateSpread returns constraints without selectors.
func (g *generator) generateSpread() (out []v1.TopologySpreadConstraint) {
	policy := func() *v1.NodeInclusionPolicy {
		return pickOne(g, nil, nil, new(v1.NodeInclusionPolicyHonor), new(v1.NodeInclusionPolicyIgnore))
	}
	keys := []string{v1.LabelHostname, v1.LabelTopologyZone, rack}
	actions := []v1.UnsatisfiableConstraintAction{v1.DoNotSchedule, v1.ScheduleAnyway}
	for _, i := range g.Perm(len(keys) * len(actions))[:1+g.IntN(3)] {
		c := v1.TopologySpreadConstraint{
			MaxSkew: pickOne[int32](g, 1, 1, 2, 5), TopologyKey: keys[i/2], WhenUnsatisfiable: actions[i%2],
			NodeAffinityPolicy: policy(), NodeTaintsPolicy: policy(),
		}
		if c.WhenUnsatisfiable == v1.DoNotSchedule && g.withProbability(30) {
			c.MinDomains = new(pickOne[int32](g, 1, 3, 4, 50))
		}
		out = append(out, c)
	}
	return out
}
