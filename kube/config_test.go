package kube_test

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
	v1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/kube"
	"github.com/snug/snug/score"
)

const twoProfiles = configHead + `leaderElection: {leaderElect: false}
profiles:
- schedulerName: default-scheduler
- schedulerName: gpu
  plugins:
    score:
      disabled: [{name: PodTopologySpread}]
      enabled: [{name: NodeResourcesFit, weight: 5}]
  pluginConfig:
  - name: NodeResourcesFit
    args:
      kind: NodeResourcesFitArgs
      scoringStrategy:
        type: RequestedToCapacityRatio
        resources: [{name: cpu}, {name: nvidia.com/gpu, weight: 3}]
        requestedToCapacityRatio:
          shape: [{utilization: 0, score: 0}, {utilization: 100, score: 10}]
`

// configForms returns twoProfiles as people keep it.
func configForms(t testing.TB) map[string]string {
	indented := func(by string) string { return by + strings.ReplaceAll(twoProfiles, "\n", "\n"+by) + "\n" }
	asJSON, err := yaml.YAMLToJSON([]byte(twoProfiles))
	require.NoError(t, err)
	quoted, err := json.Marshal(twoProfiles)
	require.NoError(t, err)
	windows := strings.ReplaceAll("---\n"+twoProfiles, "\n", "\r\n")
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(windows)
	require.NoError(t, err)
	return map[string]string{
		"plain": twoProfiles, "JSON": string(asJSON), "CRLF": windows, "BOM": "\ufeff" + twoProfiles, "UTF-16": utf16,
		"pasted":    "```yaml\nme@host:~$ cat config.yaml\n" + twoProfiles + "```\n",
		"escapes":   strings.Replace(string(asJSON), `"gpu"`, `"\u0067pu"`, 1) + "\n---\n" + `{"smile": "\ud83d\ude00\/"}`,
		"v1beta3":   strings.Replace(twoProfiles, "/v1", "/v1beta3", 1),
		"documents": "kind: ServiceAccount\n---\n# the scheduler\n" + twoProfiles + "---\nkind: Deployment\nspec: {replicas: 1}\n",
		"AKS":       "apiVersion: aks.azure.com/v1alpha1\nkind: SchedulerConfiguration\nmetadata: {name: upstream}\nspec:\n  rawConfig: |\n" + indented("    "),
		"ConfigMap": "kind: ConfigMap\ndata:\n  other: text\n  config.yaml: |\n" + indented("    "),
		"List":      `{"kind": "List", "items": [{"kind": "SchedulerConfiguration", "spec": {"rawConfig": ` + string(quoted) + `}}]}`,
		"anchors":   strings.Replace(strings.Replace(twoProfiles, "utilization: 0,", "utilization: &zero 0,", 1), "score: 0", "score: *zero", 1),
	}
}

func TestReadConfigInEachForm(t *testing.T) {
	for form, text := range configForms(t) {
		config, err := kube.ReadConfig(strings.NewReader(text))
		require.NoError(t, err, form)
		require.Len(t, config.Profiles(), 2, form)
		p, ok := config.Profile("gpu")
		require.True(t, ok, form)
		require.Equal(t, kube.Strategy{
			Type: "RequestedToCapacityRatio", Weights: score.Weights{"cpu": 1, fit.GPU: 3},
			Shape: []score.Point{{}, {Utilization: 100, Score: 10}},
		}, p.Strategy(), form)
		require.Equal(t, 5, p.Weights()["NodeResourcesFit"], form)
		require.NotContains(t, p.Weights(), "PodTopologySpread", form)
	}
}

func TestSchedulerNameChoosesTheProfile(t *testing.T) {
	a := newConfiguredAdapter(t, readConfig(t, strings.TrimPrefix(twoProfiles, configHead)), newNode("busy", ""), newNode("idle", ""), newPod("load", "busy", "cpu: 5"))
	for scheduler, expected := range map[string]string{"": "idle", "gpu": "busy", "unknown": "idle"} {
		pod := newPod("p", "", "cpu: 1")
		pod.Spec.SchedulerName = scheduler
		setObjects(t, a, pod)
		require.Equal(t, expected, rankNodes(t, a, "p")[0], scheduler)
	}
}

func TestPluginWeights(t *testing.T) {
	for plugins, expected := range map[string]map[string]int{
		``: {"TaintToleration": 3, "NodeAffinity": 2, "PodTopologySpread": 2, "InterPodAffinity": 2, "NodeResourcesFit": 1, "NodeResourcesBalancedAllocation": 1, "ImageLocality": 1},
		`score: {disabled: [{name: "*"}], enabled: [{name: TaintToleration}]}`:                                 {"TaintToleration": 1},
		`multiPoint: {disabled: [{name: "*"}], enabled: [{name: NodeAffinity, weight: 4}, {name: NodePorts}]}`: {"NodeAffinity": 4},
	} {
		require.Equal(t, expected, readConfig(t, `profiles: [{plugins: {`+plugins+`}}]`).Profiles()[0].Weights(), plugins)
	}
}

func TestUnknownFilterPluginIsUnmodelled(t *testing.T) {
	for plugins, expected := range map[string][]string{
		`filter: {enabled: [{name: Licences}]}`:                  {`the filter of the scheduler plugin "Licences"`},
		`filter: {enabled: [{name: NodeResourceTopologyMatch}]}`: nil,
		`score: {enabled: [{name: Licences}]}`:                   nil,
	} {
		a := newConfiguredAdapter(t, readConfig(t, `profiles: [{plugins: {`+plugins+`}}]`), podWith(``))
		require.ElementsMatch(t, expected, lookupPod(t, a, "p").Unmodelled, plugins)
	}
}

func withArgs(plugin, args string) string {
	return `profiles: [{pluginConfig: [{name: ` + plugin + `, args: {` + args + `}}]}]`
}

func TestProfileChangesWhatFits(t *testing.T) {
	const greedy = `containers: [{resources: {requests: {nvidia.com/gpu: 3}}}]`
	for _, c := range []struct {
		config, spec string
		expected     []string
	}{
		{``, greedy, nil},
		{`profiles: [{plugins: {filter: {disabled: [{name: NodeResourcesFit}]}}}]`, greedy, []string{"a", "b"}},
		{withArgs("NodeResourcesFit", `ignoredResources: [nvidia.com/gpu]`), greedy, []string{"a", "b"}},
		{withArgs("NodeResourcesFit", `ignoredResourceGroups: [nvidia.com]`), greedy, []string{"a", "b"}},
		{withArgs("NodeResourcesFit", `ignoredResources: [cpu]`), `containers: [{resources: {requests: {cpu: 11}}}]`, nil},
		{`extenders: [{managedResources: [{name: nvidia.com/gpu, ignoredByScheduler: true}]}]`, greedy, []string{"a", "b"}},
		{withArgs("NodeAffinity", `addedAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [
			{matchExpressions: [{key: zone, operator: In, values: [east]}]}]}}`), ``, []string{"a"}},
		{withArgs("PodTopologySpread", `defaultingType: List, defaultConstraints: [{maxSkew: 1, topologyKey: zone, whenUnsatisfiable: DoNotSchedule}]`), ``, []string{"b"}},
		{`profiles: [{plugins: {score: {disabled: [{name: "*"}]}}, pluginConfig: [{name: PodTopologySpread, args: {
			defaultingType: List, defaultConstraints: [{maxSkew: 1, topologyKey: zone, whenUnsatisfiable: DoNotSchedule}]}}]}]`, ``, []string{"b"}},
	} {
		a := newConfiguredAdapter(t, readConfig(t, c.config), newNode("a", "zone: east"), newNode("b", "zone: west"), podWith(c.spec),
			decodeObject[v1.Pod](`metadata: {name: replica, labels: {app: web}}, spec: {nodeName: a}`),
			decodeObject[v1.Service](`metadata: {name: web}, spec: {selector: {app: web}}`))
		require.ElementsMatch(t, c.expected, rankNodes(t, a, "p"), c.config)
	}
}

func TestInvalidConfigErrorsNameTheField(t *testing.T) {
	strategy := func(s string) string { return withArgs("NodeResourcesFit", `scoringStrategy: {`+s+`}`) }
	shape := func(points string) string {
		return strategy(`type: RequestedToCapacityRatio, requestedToCapacityRatio: {shape: [` + points + `]}`)
	}
	const constraint = `{maxSkew: 1, topologyKey: zone, whenUnsatisfiable: DoNotSchedule}`
	for body, expected := range map[string]string{
		"profiles: [":                          "line 3",
		"profiles: []\nprofiles: []":           `key "profiles" already set`,
		"profiles:\n\t- {}":                    `line 4: found character that cannot start any token, near "\t- {}"`,
		"profile: []":                          `unknown field "profile"`,
		"profiles: 3":                          `profiles: got a number, expected a list`,
		"---\n" + configHead:                   "found 2 objects",
		"profiles: [{schedulerName: a}, {}]":   `profiles[1].schedulerName`,
		"profiles: [{plugins: {scoring: {}}}]": `unknown field "profiles[0].plugins.scoring"`,
		`profiles: [{plugins: {score: {enabled: [{name: NodeAffinity, weight: -1}]}}}]`: `profiles[0].plugins.score.enabled[0]: weight -1`,
		`profiles: [{pluginConfig: [{name: NodeAffinity}, {name: NodeAffinity}]}]`:      `configured twice`,
		strategy(`type: mostAllocated`):                                                 `profiles[0].pluginConfig[0] (NodeResourcesFit): scoringStrategy: type is "mostAllocated"`,
		strategy(`type: MostAllocated, resource: []`):                                   `unknown field "scoringStrategy.resource"`,
		strategy(`type: MostAllocated, resources: [{name: cpu, weight: "2"}]`):          `scoringStrategy.resources.weight: got a string, expected a whole number`,
		strategy(`type: MostAllocated, resources: [{name: cpu, weight: 101}]`):          `weight 101 of "cpu"`,
		strategy(`type: MostAllocated, requestedToCapacityRatio: {shape: [{}]}`):        `takes no shape`,
		shape(``):                   `needs a shape`,
		shape(`{utilization: 101}`): `shape[0]: utilization 101`,
		shape(`{score: 11}`):        `shape[0]: score 11`,
		shape(`{utilization: 5}, {utilization: 5}`):                                                                   `shape[1]: utilization 5 does not rise`,
		withArgs("NodeResourcesFit", `ignoredResourceGroups: [example.com/nic]`):                                      `contains a slash`,
		withArgs("NodeResourcesBalancedAllocation", `resources: [{name: cpu, weight: 2}]`):                            `is not 1`,
		withArgs("InterPodAffinity", `hardPodAffinityWeight: 101`):                                                    `101 is not from 0 to 100`,
		withArgs("PodTopologySpread", `defaultConstraints: [`+constraint+`]`):                                         `needs defaultingType: List`,
		withArgs("PodTopologySpread", `defaultingType: List, defaultConstraints: [`+constraint+`, `+constraint+`]`):   `defaultConstraints[1]: "zone" is listed twice`,
		withArgs("NodeAffinity", `addedAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [{weight: 101}]}`): `addedAffinity: weight 101`,
	} {
		_, err := kube.ReadConfig(strings.NewReader(configHead + body))
		require.ErrorContains(t, err, expected, body)
	}
	for text, expected := range map[string]string{
		"":          "found 0 objects",
		"kind: Pod": "found 0 objects",
		strings.Replace(configHead, "/v1", "/v1beta1", 1): "apiVersion",
	} {
		_, err := kube.ReadConfig(strings.NewReader(text))
		require.ErrorContains(t, err, expected, text)
	}
	_, err := kube.ReadConfig(io.MultiReader(strings.NewReader(twoProfiles), iotest.ErrReader(io.ErrClosedPipe)))
	require.ErrorIs(t, err, io.ErrClosedPipe)
}

type infiniteReader struct{}

func (infiniteReader) Read(p []byte) (int, error) { return copy(p, strings.Repeat("#", len(p))), nil }

func TestConfigSizeLimit(t *testing.T) {
	padded := func(size int64) io.Reader {
		return io.LimitReader(io.MultiReader(strings.NewReader(configHead), infiniteReader{}), size)
	}
	_, err := kube.ReadConfig(padded(1 << 20))
	require.NoError(t, err)
	for _, size := range []int64{1<<20 + 1, 1 << 60} {
		_, err = kube.ReadConfig(padded(size))
		require.ErrorContains(t, err, "limit of 1048576 bytes")
	}

	aliased := fmt.Sprintf("a: &a %s\nb: [%s]", strings.Repeat("x", 100_000), strings.Repeat("*a,", 100))
	_, err = kube.ReadConfig(strings.NewReader(aliased))
	require.ErrorContains(t, err, "aliases")
}

func TestNewConfigChecksItsStrategy(t *testing.T) {
	_, err := kube.NewConfig(kube.Strategy{Weights: score.Weights{"cpu": -1}})
	require.EqualError(t, err, `scoring strategy: weight -1 of "cpu" is not from 1 to 100`)
}

// Whatever ReadConfig accepts must serve to explain a pod.
func FuzzReadConfig(f *testing.F) {
	for _, text := range configForms(f) {
		f.Add(text)
	}
	f.Add(configHead + `extenders: [{filterVerb: f, managedResources: [{name: a.b/c, ignoredByScheduler: true}]}]`)
	f.Add(configHead + withArgs("NodeResourcesBalancedAllocation", `resources: [{name: cpu}, {name: a.b/c, weight: 1}]`))
	f.Add(configHead + withArgs("PodTopologySpread", `defaultingType: List, defaultConstraints: [{maxSkew: 1, minDomains: 2, topologyKey: z, whenUnsatisfiable: DoNotSchedule}]`))
	f.Add(configHead + withArgs("NodeAffinity", `addedAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [{weight: 1, preference: {matchExpressions: [{key: z, operator: Gt, values: ["1"]}]}}]}`))
	node, service := newNode("a", "z: b"), decodeObject[v1.Service](`metadata: {name: web}, spec: {selector: {app: web}}`)
	pod := podWith(`containers: [{resources: {requests: {cpu: 1, nvidia.com/gpu: 1}}}]`)
	f.Fuzz(func(t *testing.T, text string) {
		config, err := kube.ReadConfig(strings.NewReader(text))
		if err != nil {
			return
		}
		for _, profile := range config.Profiles() {
			pod.Spec.SchedulerName = profile.Name()
			a := newConfiguredAdapter(t, config, node, service, pod)
			e := explainPod(t, a, "p")
			placer, err := score.NewPlacer(a.Cluster(), profile.Scorer(), score.Options{})
			require.NoError(t, err)
			_, fits := placer.Best(lookupPod(t, a, "p").Shape)
			require.Equal(t, len(e.Ranking) == 1, fits)
		}
	})
}
