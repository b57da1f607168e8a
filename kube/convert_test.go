package kube_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/kube"
)

const (
	mi = 1 << 20
	gi = 1 << 30
)

func convertPod(t *testing.T, pod *v1.Pod) fit.Request {
	t.Helper()
	before := pod.DeepCopy()
	r, err := newAdapter(t).ConvertPod(pod)
	require.NoError(t, err)
	require.Equal(t, before, pod, "an informer's objects must not be written to")
	return r
}

func TestPodRequests(t *testing.T) {
	const app = `containers: [{name: app, resources: {requests: {cpu: 1}}}]`
	const sidecar = `{name: side, restartPolicy: Always, resources: {requests: {cpu: 2}}}`
	const setup = `{name: setup, resources: {requests: {cpu: 4}}}`
	for name, c := range map[string]struct {
		spec     string
		expected fit.Resources
	}{
		"containers add up": {
			`containers: [{resources: {requests: {cpu: 250m, memory: 1Gi}}}, {resources: {requests: {cpu: 1}}}]`,
			fit.Resources{"cpu": 1250, "memory": gi},
		},
		"a limit stands in for a missing request": {
			`containers: [{resources: {requests: {cpu: 0}, limits: {cpu: 2, memory: 1Gi}}}]`,
			fit.Resources{"cpu": 0, "memory": gi},
		},
		"an init container sets the peak":         {app + `, initContainers: [` + setup + `]`, fit.Resources{"cpu": 4000}},
		"a sidecar runs beside the containers":    {app + `, initContainers: [` + sidecar + `]`, fit.Resources{"cpu": 3000}},
		"and beside later init containers":        {app + `, initContainers: [` + sidecar + `, ` + setup + `]`, fit.Resources{"cpu": 6000}},
		"but not earlier ones":                    {app + `, initContainers: [` + setup + `, ` + sidecar + `]`, fit.Resources{"cpu": 4000}},
		"an ephemeral container adds nothing":     {app + `, ephemeralContainers: [` + setup + `]`, fit.Resources{"cpu": 1000}},
		"overhead is added to pod-level requests": {app + `, overhead: {cpu: 100m}, resources: {requests: {cpu: 3}}`, fit.Resources{"cpu": 3100}},
		"pod-level requests replace only what they name": {
			`resources: {requests: {cpu: 3}}, containers: [{resources: {requests: {cpu: 1, memory: 1Gi}}}]`,
			fit.Resources{"cpu": 3000, "memory": gi},
		},
		"a pod-level limit stands in for what no container requests": {
			app + `, resources: {limits: {cpu: 3, memory: 2Gi}}`,
			fit.Resources{"cpu": 1000, "memory": 2 * gi},
		},
		"the sum is rounded up once": {
			`containers: [{resources: {requests: {memory: 1500m}}}, {resources: {requests: {memory: 1200m}}}]`,
			fit.Resources{"memory": 3},
		},
		"each quantity is first rounded to thousandths": {
			`containers: [{resources: {requests: {cpu: 100u}}}, {resources: {requests: {cpu: 100u}}}]`,
			fit.Resources{"cpu": 2},
		},
		"unknown plain names are dropped": {
			`containers: [{resources: {requests: {widgets: 1, example.com/nic: 2, hugepages-2Mi: 4Mi, ephemeral-storage: 1Gi}}}]`,
			fit.Resources{"example.com/nic": 2, "hugepages-2Mi": 4 * mi, "ephemeral-storage": gi},
		},
	} {
		t.Run(name, func(t *testing.T) { require.Equal(t, c.expected, convertPod(t, podWith(c.spec)).Resources) })
	}
}

func TestResizeInPlace(t *testing.T) {
	status := func(allocated, actual, reason string) string {
		s := `containerStatuses: [{name: main, allocatedResources: {cpu: ` + allocated + `}, resources: {requests: {cpu: ` + actual + `}}}]`
		if reason != "" {
			s += `, conditions: [{type: PodResizePending, status: "True", reason: ` + reason + `}]`
		}
		return s
	}
	for name, c := range map[string]struct {
		node, status string
		expected     int64
	}{
		"growing counts the spec":             {"a", status("1", "1", ""), 4000},
		"shrinking counts the allocation":     {"a", status("6", "5", ""), 6000},
		"or what the container still has":     {"a", status("4", "7", ""), 7000},
		"a deferred resize counts the spec":   {"a", status("1", "1", "Deferred"), 4000},
		"an infeasible resize does not":       {"a", status("1", "2", "Infeasible"), 2000},
		"a pending pod's status is not read":  {"", status("6", "6", ""), 4000},
		"the pod's totals replace containers": {"a", status("9", "9", "") + `, allocatedResources: {cpu: 5}, resources: {requests: {cpu: 5}}`, 5000},
	} {
		t.Run(name, func(t *testing.T) {
			pod := newPod("p", c.node, "cpu: 4")
			pod.Status = *decodeObject[v1.PodStatus](c.status)
			require.Equal(t, c.expected, convertPod(t, pod).Resources["cpu"])
		})
	}
}

func TestScoringDefaults(t *testing.T) {
	for spec, expected := range map[string]fit.Resources{
		`containers: [{}, {}]`: {"cpu": 200, "memory": 400 * mi},
		`containers: [{resources: {requests: {cpu: 1}}}, {resources: {requests: {memory: 1Gi}}}]`: {"cpu": 1100, "memory": gi + 200*mi},
		`containers: [{resources: {requests: {cpu: 0, memory: 0}}}]`:                              nil,
		`containers: [{}], resources: {requests: {cpu: 8}}`:                                       {"memory": 200 * mi},
		`containers: [{}], resources: {requests: {cpu: 8}}, nodeName: a`:                          {"memory": 200 * mi},
	} {
		require.Equal(t, expected, convertPod(t, podWith(spec)).ScoreAs, spec)
	}
}

// Before 1.38, the scorer ignores the pod-level requests of a pod until it is bound.
func TestPodLevelRequestsAreScoredByVersion(t *testing.T) {
	node := newNode("a", "")
	a := newAdapter(t, node, podWith(`containers: [{}], resources: {requests: {cpu: 8, memory: 8Gi}}`), newPod("next", "", "cpu: 1, memory: 1Gi"))
	require.EqualValues(t, 20, explainPod(t, a, "p").Ranking[0].Strategy)
	node.Status.NodeInfo.KubeletVersion = "v1.37.2"
	require.NoError(t, a.Set(node))
	require.EqualValues(t, 98, explainPod(t, a, "p").Ranking[0].Strategy)
	reservePod(t, a, "p", "a")
	require.EqualValues(t, 10, explainPod(t, a, "next").Ranking[0].Strategy)
}

func TestHostPorts(t *testing.T) {
	r := convertPod(t, podWith(`
		initContainers: [{ports: [{hostPort: 1}]}, {restartPolicy: Always, ports: [{hostPort: 2, protocol: UDP}]}],
		containers: [{ports: [{containerPort: 3}, {hostPort: 4, hostIP: 192.0.2.1}]}]`))
	require.Equal(t, []fit.Port{{Number: 2, Protocol: "UDP"}, {Number: 4, IP: "192.0.2.1"}}, r.Ports)

	r = convertPod(t, podWith(`hostNetwork: true, containers: [{ports: [{containerPort: 3}]}]`))
	require.Equal(t, []fit.Port{{Number: 3}}, r.Ports)
}

func TestInterPodAffinityAndSpread(t *testing.T) {
	const web = `topologyKey: zone, labelSelector: {matchLabels: {app: web}}`
	r := convertPod(t, podWith(`affinity: {
		podAffinity: {
			requiredDuringSchedulingIgnoredDuringExecution: [{`+web+`, namespaceSelector: {}}],
			preferredDuringSchedulingIgnoredDuringExecution: [{weight: 5, podAffinityTerm: {`+web+`}}]},
		podAntiAffinity: {
			requiredDuringSchedulingIgnoredDuringExecution: [{`+web+`, namespaces: [prod]}],
			preferredDuringSchedulingIgnoredDuringExecution: [{weight: 7, podAffinityTerm: {`+web+`}}]}},
		topologySpreadConstraints: [
			{`+web+`, maxSkew: 1, whenUnsatisfiable: DoNotSchedule, minDomains: 3, nodeAffinityPolicy: Honor, nodeTaintsPolicy: Ignore},
			{`+web+`, maxSkew: 2, whenUnsatisfiable: ScheduleAnyway, nodeAffinityPolicy: Ignore, nodeTaintsPolicy: Honor}]`))
	selector := []fit.Requirement{{Key: "app", Operator: fit.In, Values: []string{"web"}}}
	term := fit.Term{Selector: selector, TopologyKey: "zone"}
	require.Equal(t, []fit.Term{{Selector: selector, TopologyKey: "zone", AllNamespaces: true}}, r.Affinity)
	require.Equal(t, []fit.Term{{Selector: selector, TopologyKey: "zone", Namespaces: []string{"prod"}}}, r.AntiAffinity)
	require.Equal(t, []fit.Preference{{Weight: 5, Term: term}, {Weight: -7, Term: term}}, r.Preferred)
	require.Equal(t, []fit.Spread{
		{Selector: selector, TopologyKey: "zone", MaxSkew: 1, MinDomains: 3},
		{Selector: selector, TopologyKey: "zone", MaxSkew: 2, Soft: true, IgnoreNodeAffinity: true, HonorTaints: true},
	}, r.Spread)
}

func TestTolerations(t *testing.T) {
	r := convertPod(t, podWith(`tolerations: [{operator: Exists}, {key: spot, value: "1", effect: NoExecute}, {key: sla, operator: Gt, value: "1"}]`))
	require.Equal(t, []fit.Toleration{{AnyValue: true}, {Key: "spot", Value: "1", Effect: fit.NoExecute}}, r.Tolerations)
}

func TestLabelKeysAreMergedOnlyOnCreation(t *testing.T) {
	pod := podWith(`affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [
		{topologyKey: zone, labelSelector: {}, matchLabelKeys: [app, absent]},
		{topologyKey: zone, labelSelector: {}, mismatchLabelKeys: [app]}]}}`)
	terms := convertPod(t, pod).AntiAffinity
	require.Equal(t, []fit.Requirement{{Key: "app", Operator: fit.In, Values: []string{"web"}}}, terms[0].Selector)
	require.Equal(t, []fit.Requirement{{Key: "app", Operator: fit.NotIn, Values: []string{"web"}}}, terms[1].Selector)

	pod.UID = "stored" // its label may have been added since
	require.Empty(t, convertPod(t, pod).AntiAffinity[0].Selector)
}

func TestQoSClass(t *testing.T) {
	const both = `resources: {limits: {cpu: 1, memory: 1Gi}}`
	for spec, expected := range map[string]v1.PodQOSClass{
		`containers: [{resources: {limits: {nvidia.com/gpu: 1}}}]`: v1.PodQOSBestEffort,
		`containers: [{resources: {limits: {cpu: 1}}}]`:            v1.PodQOSBurstable,
		`containers: [{` + both + `}]`:                             v1.PodQOSGuaranteed,
		`containers: [{` + both + `}], initContainers: [{}]`:       v1.PodQOSBurstable,
		`containers: [{}], ` + both:                                v1.PodQOSGuaranteed,
	} {
		require.Equal(t, expected, lookupPod(t, newAdapter(t, podWith(spec)), "p").QoS, spec)
	}
}

func TestInvalidPodErrorsNameThePodAndField(t *testing.T) {
	requesting := func(list string) string { return `{name: c, resources: {requests: {` + list + `}}}` }
	const term = `affinity: {podAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [`
	for spec, expected := range map[string]string{
		`containers: [` + requesting("memory: 10E") + `]`:                                        `container "c": quantity 10E of "memory" overflows`,
		`containers: [` + requesting("memory: 8Ei") + `]`:                                        `overflows`,
		`containers: [` + requesting("cpu: 10P") + `]`:                                           `quantity 10P of "cpu" overflows`,
		`containers: [` + requesting(`cpu: "1e999999999"`) + `]`:                                 `"cpu" is out of range`,
		`containers: [` + requesting("cpu: -1") + `]`:                                            `is negative`,
		`containers: [` + requesting("memory: 5E") + `, ` + requesting("memory: 5E") + `]`:       `total requests: quantity 10E`,
		`containers: [` + requesting("nvidia.com/gpu: 3G") + `]`:                                 `3000000000 devices`,
		`containers: [` + requesting("nvidia.com/gpu: 500m") + `]`:                               `500m of "nvidia.com/gpu" is not a whole number`,
		`overhead: {memory: 10E}`:                                                                `spec.overhead`,
		`resources: {limits: {memory: 10E}}`:                                                     `spec.resources`,
		`containers: [{ports: [{hostPort: 70000}]}]`:                                             `70000`,
		`topologySpreadConstraints: [{maxSkew: 1, topologyKey: zone}]`:                           `topologySpreadConstraints[0]: whenUnsatisfiable`,
		`topologySpreadConstraints: [{topologyKey: zone, whenUnsatisfiable: DoNotSchedule}]`:     `maxSkew is 0`,
		term + `{topologyKey: zone, labelSelector: {matchExpressions: [{operator: Equals}]}}]}}`: `IgnoredDuringExecution[0].labelSelector`,
	} {
		a := newAdapter(t, newNode("a", ""), newPod("p", "a", "cpu: 1"))
		err := a.Set(podWith(spec))
		require.ErrorContains(t, err, `Pod "default/p": `, spec)
		require.ErrorContains(t, err, expected)
		require.EqualValues(t, 1000, requestedAmount(t, a, "a", "cpu"), "the earlier state stays")
	}
}

func TestNodeTotalCannotOverflow(t *testing.T) {
	first, second := newPod("first", "a", "memory: 5E"), newPod("second", "a", "memory: 5E")
	require.ErrorIs(t, newAdapter(t, newNode("a", ""), first).Set(second), fit.ErrOverflow)

	early := newAdapter(t, first, second)
	require.ErrorIs(t, early.Set(newNode("a", "")), fit.ErrOverflow)
	require.Zero(t, early.Cluster().NumNodes())
	require.NoError(t, early.Delete(second))
	setObjects(t, early, newNode("a", ""))
	require.EqualValues(t, int64(5e18), requestedAmount(t, early, "a", "memory"))
}

func TestHugeNodeIsScoredExactly(t *testing.T) {
	node := decodeObject[v1.Node](`metadata: {name: a}, status: {allocatable: {cpu: 10, memory: 100Pi, pods: 1}}`)
	a := newAdapter(t, node, newPod("p", "", "cpu: 1, memory: 10Pi"))
	require.EqualValues(t, 90, explainPod(t, a, "p").Ranking[0].Strategy)
}

func TestConvertNode(t *testing.T) {
	a := newAdapter(t)
	got, err := a.ConvertNode(decodeObject[v1.Node](`metadata: {name: a, labels: {zone: east}},
		spec: {unschedulable: true, taints: [{key: spot, value: "1", effect: NoExecute}]},
		status: {capacity: {cpu: 4, memory: 8Gi}, allocatable: {cpu: 3920m, nvidia.com/gpu: 8, widgets: 1}}`))
	require.NoError(t, err)
	require.Equal(t, fit.Node{
		Name: "a", Labels: map[string]string{"zone": "east"}, Cordoned: true,
		Taints:   []fit.Taint{{Key: "spot", Value: "1", Effect: fit.NoExecute}},
		Capacity: fit.Resources{"cpu": 3920, "pods": 0},
		GPUs:     gpu.Devices{Count: 8}, GPUResource: fit.GPU,
	}, got)

	got, err = a.ConvertNode(decodeObject[v1.Node](`metadata: {name: a}, status: {capacity: {cpu: 4, pods: 9}}`))
	require.NoError(t, err)
	require.Equal(t, fit.Resources{"cpu": 4000, "pods": 9}, got.Capacity)

	_, err = a.ConvertNode(decodeObject[v1.Node](`metadata: {name: a}, status: {allocatable: {memory: 10E}}`))
	require.EqualError(t, err, `Node "a": status.allocatable: quantity 10E of "memory" overflows 64 bits`)
}

func TestDeviceResources(t *testing.T) {
	pod := newPod("p", "", "amd.com/gpu: 2")
	require.Equal(t, fit.Resources{"amd.com/gpu": 2}, convertPod(t, pod).Resources)

	a, err := kube.NewAdapter(kube.Options{Devices: []string{"amd.com/gpu", fit.GPU}})
	require.NoError(t, err)
	r, err := a.ConvertPod(pod)
	require.NoError(t, err)
	require.Empty(t, r.Resources)
	require.Equal(t, gpu.Request{Count: 2}, r.GPU)
	require.Equal(t, "amd.com/gpu", r.GPUResource)
	require.ErrorContains(t, a.Set(newPod("p", "", "amd.com/gpu: 1, nvidia.com/gpu: 1")), "has both")

	a, err = kube.NewAdapter(kube.Options{Devices: []string{}})
	require.NoError(t, err)
	setObjects(t, a, newNode("a", ""), newPod("p", "a", "nvidia.com/gpu: 1"))
	require.EqualValues(t, 1, requestedAmount(t, a, "a", fit.GPU))

	_, err = kube.NewAdapter(kube.Options{Devices: []string{"cpu"}})
	require.ErrorContains(t, err, `"cpu" is not an extended resource`)
}

func TestDevicePluginRestart(t *testing.T) {
	down := newNode("a", "")
	delete(down.Status.Allocatable, fit.GPU)
	a := newAdapter(t, newNode("a", ""), newPod("one", "a", "nvidia.com/gpu: 1"), down,
		newPod("two", "a", "nvidia.com/gpu: 1"), newPod("p", "", "nvidia.com/gpu: 1"))
	require.Empty(t, rankNodes(t, a, "p"))
	setObjects(t, a, newNode("a", ""))
	require.Empty(t, rankNodes(t, a, "p"))
	require.NoError(t, a.Delete(newPod("one", "a", "")))
	require.Equal(t, []string{"a"}, rankNodes(t, a, "p"))
}

func TestKeepPodLabelLetsPodsShareAShape(t *testing.T) {
	a, err := kube.NewAdapter(kube.Options{KeepPodLabel: func(key, _ string) bool { return key == "app" }})
	require.NoError(t, err)
	setObjects(t, a, newCPUPod("db-0", "", 1, "labels: {app: db, index: '0'}", ""), newCPUPod("db-1", "", 1, "labels: {app: db, index: '1'}", ""))
	require.Equal(t, lookupPod(t, a, "db-0").Shape, lookupPod(t, a, "db-1").Shape)
	request, _ := a.Cluster().Request(lookupPod(t, a, "db-0").Shape)
	require.Equal(t, map[string]string{"app": "db"}, request.Labels)
}
