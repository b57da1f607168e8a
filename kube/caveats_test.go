package kube_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

const (
	mountsData    = `volumes: [{name: v, persistentVolumeClaim: {claimName: data}}]`
	selectsByTeam = `affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [
		{topologyKey: zone, labelSelector: {}, namespaceSelector: {matchLabels: {team: red}}}]}}`
)

func dataClaim(fields string) *v1.PersistentVolumeClaim {
	return decodeObject[v1.PersistentVolumeClaim](`metadata: {name: data}, ` + fields)
}

func TestCaveatsOfAPod(t *testing.T) {
	disk := decodeObject[v1.PersistentVolume](`metadata: {name: disk}`)
	type objects = []runtime.Object
	for _, c := range []struct {
		spec, config     string
		others           objects
		unmodelled, note string
	}{
		{spec: `volumes: [{name: a, emptyDir: {}}, {name: b, configMap: {name: c}}], containers: [{}]`},
		{spec: mountsData, unmodelled: `volume claim "data", which is not in the input`},
		{spec: mountsData, others: objects{dataClaim(``)}, unmodelled: `"data", which is not bound`},
		{spec: mountsData, others: objects{dataClaim(`spec: {volumeName: disk}, status: {phase: Lost}`), disk}, unmodelled: `which is not bound`},
		{spec: mountsData, others: objects{dataClaim(`spec: {volumeName: disk}`)}, unmodelled: `volume "disk" of claim "data"`},
		{spec: mountsData, others: objects{dataClaim(`spec: {volumeName: disk, accessModes: [ReadWriteOncePod]}`), disk}, note: `limit on volumes`},
		{spec: mountsData, others: objects{dataClaim(`spec: {volumeName: disk}`), disk}, note: `limit on volumes`},
		{spec: `volumes: [{name: scratch, ephemeral: {}}]`, unmodelled: `volume claim "p-scratch"`},
		{spec: `volumes: [{name: old, gcePersistentDisk: {pdName: d}}]`, unmodelled: `disk in volume "old"`},
		{spec: `resourceClaims: [{name: gpu}]`, unmodelled: `DRA resource claim "gpu"`},
		{spec: `containers: [{resources: {limits: {deviceclass.resource.kubernetes.io/gpu: 1}}}]`, unmodelled: `dynamic allocation`},
		{
			spec:       `containers: [{resources: {limits: {nvidia.com/gpu: 1}}}]`,
			others:     objects{decodeObject[resourcev1.DeviceClass](`metadata: {name: gpu}, spec: {extendedResourceName: nvidia.com/gpu}`)},
			unmodelled: `dynamic allocation of "nvidia.com/gpu"`,
		},
		{spec: `runtimeClassName: kata`, unmodelled: `RuntimeClass "kata"`},
		{spec: `containers: [{restartPolicyRules: [{action: RestartAllContainers}]}]`, unmodelled: `node feature`},
		{spec: selectsByTeam, unmodelled: `namespaceSelector`},
		{spec: selectsByTeam, others: objects{decodeObject[v1.Namespace](`metadata: {name: default}`)}},
		{spec: selectsByTeam, others: objects{decodeObject[v1.Namespace](`metadata: {name: other}`)}, unmodelled: `namespaceSelector`},
		{spec: `schedulingGates: [{name: quota}]`, note: `gate "quota"`},
		{spec: `priorityClassName: high`, note: `PriorityClass "high"`},
		{spec: `schedulerName: volcano`, note: `scheduler "volcano"`},
		{spec: `tolerations: [{key: sla, operator: Gt, value: "900"}]`, note: `operator Gt`},
		{config: `profiles: [{plugins: {filter: {enabled: [{name: NodeResourceTopologyMatch}]}}}]`, note: `plugin "NodeResourceTopologyMatch"`},
		{config: `extenders: [{filterVerb: filter}]`, unmodelled: `filter of scheduler extender 0`},
		{config: `extenders: [{prioritizeVerb: rank}]`, note: `extender 0 adds scores`},
		{config: `extenders: [{filterVerb: filter, managedResources: [{name: example.com/nic}]}]`},
	} {
		p := lookupPod(t, newConfiguredAdapter(t, readConfig(t, c.config), append(c.others, podWith(c.spec))...), "p")
		for expected, got := range map[*string][]string{&c.unmodelled: p.Unmodelled, &c.note: p.Notes} {
			if *expected == "" {
				require.Empty(t, got, c.spec+c.config)
				continue
			}
			require.Len(t, got, 1, c.spec+c.config)
			require.Contains(t, got[0], *expected)
		}
	}
}

func TestWarningsEndWhenTheInputIsComplete(t *testing.T) {
	owned := decodeObject[v1.Pod](`metadata: {name: owned, ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: web, controller: true}]},
		spec: {nodeName: a, ` + selectsByTeam + `}`)
	a := newAdapter(t, owned)
	supplies := []struct {
		warning string
		obj     runtime.Object
	}{
		{`not counting 1 pod bound to nodes that are not in the input, such as "a"`, newNode("a", "")},
		{"no Services", decodeObject[v1.Service](`metadata: {name: kubernetes}`)},
		{"ReplicaSet", decodeObject[appsv1.ReplicaSet](`metadata: {name: web}`)},
		{`Namespaces such as "default"`, decodeObject[v1.Namespace](`metadata: {name: default}`)},
	}
	for i, s := range supplies {
		require.Len(t, a.Warnings(), len(supplies)-i)
		require.Contains(t, a.Warnings()[0], s.warning)
		setObjects(t, a, s.obj)
	}
	require.Empty(t, a.Warnings())

	setObjects(t, a, decodeObject[v1.Pod](`metadata: {name: preemptor}, status: {nominatedNodeName: a}`))
	require.Empty(t, a.Warnings())
	require.Contains(t, lookupPod(t, a, "preemptor").Notes[0], `nominated to node "a"`)
}

func TestNoWarningAboutDefaultSpreadWhenItIsOff(t *testing.T) {
	config := readConfig(t, `profiles: [{pluginConfig: [{name: PodTopologySpread, args: {defaultingType: List}}]}]`)
	require.Empty(t, newConfiguredAdapter(t, config, newPod("p", "", "")).Warnings())
}
