package manifest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"
)

const (
	nodeJSON = `{"apiVersion":"v1","kind":"Node","metadata":{"name":"a"},"status":{"allocatable":{"cpu":"4"}}}`
	podJSON  = `{"apiVersion":"v1","kind":"Pod","metadata":{"annotations":{"note":"a \"}]\\ b\n- c\n---\nitems:\n"},"labels":{"commit":"123e4567"},"name":"p"},` +
		`"spec":{"containers":[{"name":"c","resources":{"requests":{"cpu":"1500m"}}}]}}`
	otherJSON = `{"apiVersion":"longhorn.io/v1beta2","kind":"Node","metadata":{"name":"b"},"status":7}`
	listJSON  = `{"apiVersion":"v1","items":[` + podJSON + "," + otherJSON + "," + nodeJSON + `],"kind":"List","metadata":{"resourceVersion":""}}`
)

func indentJSON(text string) string {
	var b bytes.Buffer
	_ = json.Indent(&b, []byte(text), "", "    ")
	return b.String() + "\n"
}

func convertToYAML(text string) string {
	y, _ := yaml.JSONToYAML([]byte(text))
	return string(y)
}

func encodeUTF16(order unicode.Endianness, text string) string {
	s, _ := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(text)
	return s
}

func removeKind(text, kind string) string {
	return strings.Replace(text, `"apiVersion":"v1","kind":"`+kind+`",`, "", 1)
}

// summarizeDump lists a dump's objects in the order that it yields them.
func summarizeDump(t testing.TB, d *Dump) (lines []string) {
	require.NoError(t, d.Drain(func(obj runtime.Object, _ bool) error {
		switch obj := obj.(type) {
		case *v1.Node:
			lines = append(lines, fmt.Sprint("node ", obj.Name, " ", obj.Status.Allocatable.Cpu()))
		case *v1.Pod:
			lines = append(lines, fmt.Sprint("pod ", obj.Namespace, "/", obj.Name, " ", obj.Spec.Containers[0].Resources.Requests.Cpu()))
		default:
			lines = append(lines, fmt.Sprintf("%T", obj))
		}
		return nil
	}))
	return lines
}

var inputFormats = map[string]string{
	"compact JSON":        listJSON,
	"kubectl JSON":        indentJSON(listJSON),
	"kubectl YAML":        convertToYAML(listJSON),
	"JSON stream":         podJSON + nodeJSON,
	"JSON array":          indentJSON("[" + podJSON + "," + nodeJSON + "]"),
	"JSON documents":      podJSON + "\n---\n" + nodeJSON,
	"JSON then YAML":      podJSON + "\n---\n" + convertToYAML(nodeJSON),
	"nested lists":        `{"kind":"List","items":[` + listJSON + `]}`,
	"YAML documents":      "%YAML 1.1\n---\n# a pod\n" + convertToYAML(podJSON) + "--- # empty\n---\n" + convertToYAML(otherJSON) + "...\n--- " + nodeJSON,
	"YAML joined by cat":  convertToYAML(`{"apiVersion":"v1","kind":"List","items":[`+podJSON+`]}`) + convertToYAML(nodeJSON),
	"YAML sequence":       convertToYAML("[" + podJSON + "," + nodeJSON + "]"),
	"YAML indented items": "items:\n\n  # nodes\n  - " + nodeJSON + "\n  -\n    " + podJSON + "\nkind: List",
	"YAML flow":           "{kind: List, items: [" + podJSON + ", " + nodeJSON + "]}",
	"YAML anchors": "kind: List\nitems:\n- " + nodeJSON + "\n- kind: ConfigMap\n  data: &small\n    cpu: 1500m\n" +
		"- kind: Pod\n  metadata: {name: p}\n  spec: {containers: [{resources: {requests: *small}}]}\n",
	"typed JSON lists": `{"kind":"PodList","apiVersion":"v1","items":[` + removeKind(podJSON, "Pod") + `]}` +
		`{"apiVersion":"v1","items":[` + removeKind(nodeJSON, "Node") + `],"kind":"NodeList"}`,
	"typed YAML list":   convertToYAML(`{"apiVersion":"v1","items":[`+removeKind(nodeJSON, "Node")+`],"kind":"NodeList"}`) + "---\n" + podJSON,
	"PowerShell JSON":   encodeUTF16(unicode.LittleEndian, strings.ReplaceAll(indentJSON(listJSON), "\n", "\r\n")),
	"PowerShell YAML":   encodeUTF16(unicode.LittleEndian, strings.ReplaceAll(convertToYAML(listJSON), "\n", "\r\n")),
	"carriage returns":  strings.ReplaceAll(convertToYAML(nodeJSON)+"---\n"+convertToYAML(podJSON), "\n", "\r"),
	"big-endian":        encodeUTF16(unicode.BigEndian, listJSON),
	"BOM":               "\ufeff" + convertToYAML(listJSON),
	"BOMs joined":       "\ufeff" + podJSON + "\n\ufeff" + nodeJSON,
	"prompt":            "ops@host:~$ kubectl get nodes,pods -A -o json\nWarning: deprecated\n" + indentJSON(listJSON),
	"pasted":            "Our cluster:\n\n```yaml\n" + convertToYAML(listJSON) + "```\n",
	"cluster-info JSON": indentJSON(listJSON) + "==== START logs for container c of pod default/p ====\n{\n==== END logs ====\nCluster info dumped to standard output\n",
	"cluster-info YAML": convertToYAML(listJSON) + "Cluster info dumped to standard output\n",
	"long line":         strings.Replace(convertToYAML(listJSON), "name: p", "name: p\n    uid: "+strings.Repeat("x", 200<<10), 1),
}

func TestAllInputFormatsDecodeEqually(t *testing.T) {
	for name, text := range inputFormats {
		t.Run(name, func(t *testing.T) {
			for _, r := range []io.Reader{strings.NewReader(text), iotest.OneByteReader(strings.NewReader(text))} {
				var d Dump
				require.NoError(t, d.Read("f", r))
				assert.Equal(t, []string{"node a 4", "pod default/p 1500m"}, summarizeDump(t, &d))
			}
		})
	}
}

func TestTruncatedListIsRejectedAtEveryOffset(t *testing.T) {
	for text, enough := range map[string]string{listJSON: `""}}`, indentJSON(listJSON): "\n}", convertToYAML(listJSON): "\nkind: List"} {
		for n := range strings.LastIndex(text, enough) + len(enough) {
			var located *Error
			require.ErrorAs(t, new(Dump).Read("f", strings.NewReader(text[:n])), &located, "cut after %q", text[:n])
			assert.Equal(t, "f", located.File)
		}
	}
}

func TestErrorsReportFileAndLine(t *testing.T) {
	pretty, y := indentJSON(listJSON), convertToYAML(listJSON)
	lineOf := func(text, part string) string {
		return fmt.Sprintf("f:%d: ", 1+strings.Count(text[:strings.Index(text, part)], "\n"))
	}
	for _, c := range []struct{ text, expected string }{
		{"", "f:1: no Kubernetes objects"},
		{pretty[:strings.Index(pretty, "1500m")], lineOf(pretty, "1500m") + "the input is truncated"},
		{y[:strings.Index(y, "1500m")], lineOf(y, "1500m") + "the input is truncated"},
		{strings.Replace(pretty, `"1500m"`, `1500m`, 1), lineOf(pretty, "1500m") + "invalid JSON"},
		{strings.Replace(pretty, `"1500m"`, `{"a": 1`, 1), "invalid JSON"},
		{strings.Replace(indentJSON(podJSON), `"1500m"`, `1500m`, 1), lineOf(indentJSON(podJSON), "1500m") + "invalid JSON"},
		{"{\n\"a\": \"open\n\n\", \"kind\": \"Pod\"}", "f:2: invalid JSON"},
		{strings.Replace(y, "1500m", "a: b", 1), lineOf(y, "1500m") + "invalid YAML"},
		{strings.Replace(y, "1500m", "2 cores", 1), `f:3: Pod p: spec.containers[0].resources.requests.cpu: "2 cores" is not a quantity`},
		{strings.Replace(podJSON, "1500m", "1e-999999999", 1), "out of range"},
		{strings.Replace(podJSON, `"123e4567"`, "true", 1), "put the value in quotes"},
		{strings.Replace(nodeJSON, `"name":"a"`, "", 1), "metadata.name is missing"},
		{"kind: Pod\nmetadata: {name: p}\n", "spec.containers is missing"},
		{nodeJSON + "\n" + `{"name": "left-pad"}`, "f:2: not a Kubernetes object"},
		{listJSON + "\nError from server (Forbidden): pods is forbidden\n", "f:2: kubectl failed"},
		{y + "Error from server (Forbidden): pods is forbidden\n", "kubectl failed"},
		{`{"kind":"Status","apiVersion":"v1","message":"Unauthorized"}`, "Unauthorized"},
		{"NAME STATUS\n" + strings.Repeat("a Ready\n", 9), "-o json"},
		{"\x1f\x8b\x08\x00\x00", "not text"},
		{strings.Repeat(`{"kind":"List","items":[`, 12) + strings.Repeat("]}", 12), "nested"},
	} {
		assert.ErrorContains(t, new(Dump).Read("f", strings.NewReader(c.text)), c.expected, c.text)
	}
}

type repeatingReader string

func (e repeatingReader) Read(p []byte) (n int, _ error) {
	for n+len(e) <= len(p) {
		n += copy(p[n:], e)
	}
	return max(n, copy(p[n:], e)), nil
}

func TestOversizedObjectIsRejected(t *testing.T) {
	for start, rest := range map[string]repeatingReader{`{"items":[{"a":"`: "x", "a: ": "x", "kind: Pod\n": "#xxxxxxxxxxxxxx\n"} {
		assert.ErrorIs(t, new(Dump).Read("f", io.MultiReader(strings.NewReader(start), rest)), errTooLarge, start)
	}
}

func TestReadErrorIsNotTreatedAsEOF(t *testing.T) {
	broken := errors.New("broken pipe")
	for _, text := range []string{nodeJSON, convertToYAML(nodeJSON) + strings.Repeat("# padding\n", 999)} {
		assert.ErrorIs(t, new(Dump).Read("f", io.MultiReader(strings.NewReader(text), iotest.ErrReader(broken))), broken)
	}
}

func TestUnparsableFileIsUnrelatedOnlyWithoutKnownKinds(t *testing.T) {
	const invalid = "spec:\n  address: ***HIDDEN***:1\n"
	for _, c := range []struct {
		path, text  string
		isUnrelated bool
	}{
		{"engines.yaml", "kind: Engine\n" + invalid, true},
		{"monitors.yaml", "kind: PodMonitor\n" + invalid, true},
		{"settings.json", `{"a": 1,}`, true},
		{"image.json", "\x89PNG\x00", true},
		{"pods/default-errors.json", `["forbidden"]`, true},
		{"a.yaml", "kind: Node\n" + invalid, false},
		{"a.yaml", invalid + "---\n" + strings.Repeat("# padding\n", 50_000) + "kind: Pod", false},
		{"a.json", `{"kind": "PodDisruptionBudgetList", "items": [`, false},
		{"a.json", `{"items": [{"status": {"allocatable": {`, false},
		{"a.json", "Error from server (Forbidden): pods is forbidden\n", false},
		{"a.json", `{"kind":"Status","apiVersion":"v1","message":"Unauthorized"}`, false},
		{"nodes.yaml", invalid, false},
		{"pods/default.json", `{"items": [`, false},
	} {
		for _, r := range []io.Reader{strings.NewReader(c.text), iotest.HalfReader(strings.NewReader(c.text))} {
			err := new(Dump).Read(c.path, r)
			require.Error(t, err)
			assert.Equal(t, c.isUnrelated, errors.Is(err, ErrNotObjects), "%s: %.60q", c.path, c.text)
		}
	}
}

func TestTrimmingKeepsFieldsThatRequireNodeFeatures(t *testing.T) {
	var d Dump
	pod := strings.Replace(podJSON, `"name":"c",`, `"name":"c","volumeMounts":[{"name":"v","bindMountOptions":["noexec"]}],`, 1)
	require.NoError(t, d.Read("f", strings.NewReader(pod)))
	var mounts []v1.VolumeMount
	require.NoError(t, d.Drain(func(obj runtime.Object, _ bool) error {
		mounts = obj.(*v1.Pod).Spec.Containers[0].VolumeMounts
		return nil
	}))
	assert.Len(t, mounts, 1)
}

func TestDuplicateObjectReplacesEarlierOne(t *testing.T) {
	var d Dump
	require.NoError(t, d.Read("old", strings.NewReader(listJSON)))
	require.NoError(t, d.Read("new", strings.NewReader(strings.Replace(podJSON, "1500m", "2", 1))))
	assert.Equal(t, []int{1, 1}, []int{d.Nodes, d.Pods})
	assert.Equal(t, []string{"node a 4", "pod default/p 2"}, summarizeDump(t, &d))
}

func TestUnknownFieldWarnsOnce(t *testing.T) {
	var d Dump
	pod := strings.Replace(podJSON, "requests", "request", 1)
	require.NoError(t, d.Read("f", strings.NewReader(nodeJSON+"\n"+pod+"\n"+pod)))
	assert.Equal(t, []string{"f:2: ignored the unknown field spec.containers[0].resources.request of a Pod"}, d.Warnings)
}

func TestMisspelledKindWarns(t *testing.T) {
	var d Dump
	require.NoError(t, d.Read("f", strings.NewReader(otherJSON+`{"apiVersion":"v1","kind":"Secret"}`+"\n"+strings.Replace(podJSON, "Pod", "Pdo", 1))))
	assert.Equal(t, []string{`f:2: skipped the kind "Pdo", which apiVersion "v1" does not have`}, d.Warnings)
}

func FuzzRead(f *testing.F) {
	for _, text := range inputFormats {
		if len(text) < 4<<10 {
			f.Add([]byte(text))
		}
	}
	f.Add([]byte("apiVersion: scheduling.volcano.sh/v1beta1\nkind: PodGroup\nmetadata: {name: g}\nspec: {minMember: 2}\n"))
	f.Fuzz(func(t *testing.T, data []byte) {
		var d Dump
		if err := d.Read("f", bytes.NewReader(data)); err != nil {
			var located *Error
			require.ErrorAs(t, err, &located)
			require.Positive(t, located.Line)
			return
		}
		require.GreaterOrEqual(t, len(summarizeDump(t, &d)), d.Nodes+d.Pods)
	})
}

func TestSelectsCoversEveryPodSelector(t *testing.T) {
	const selector = "{matchLabels: {k: v}}"
	pod := func(spec string) string { return "kind: Pod, spec: {containers: [{}], " + spec + "}" }
	term := func(kind, term string) []string {
		return []string{
			pod("affinity: {" + kind + ": {requiredDuringSchedulingIgnoredDuringExecution: [{" + term + "}]}}"),
			pod("affinity: {" + kind + ": {preferredDuringSchedulingIgnoredDuringExecution: [{podAffinityTerm: {" + term + "}}]}}"),
		}
	}
	oneValue := slices.Concat(term("podAffinity", "labelSelector: "+selector), term("podAntiAffinity", "labelSelector: "+selector), []string{
		pod("topologySpreadConstraints: [{labelSelector: " + selector + "}]"),
		"kind: Service, spec: {selector: {k: v}}",
		"kind: ReplicationController, spec: {selector: {k: v}}",
		"kind: ReplicationController, spec: {template: {metadata: {labels: {k: v}}}}",
		"kind: ReplicaSet, spec: {selector: " + selector + "}",
		"kind: StatefulSet, spec: {selector: " + selector + "}",
		"kind: PodDisruptionBudget, spec: {selector: {matchExpressions: [{key: k, operator: NotIn, values: [u, v]}]}}",
	})
	anyValue := slices.Concat(term("podAffinity", "matchLabelKeys: [k]"), term("podAntiAffinity", "mismatchLabelKeys: [k]"), []string{
		pod("topologySpreadConstraints: [{matchLabelKeys: [k]}]"),
		"kind: PodDisruptionBudget, spec: {selector: {matchExpressions: [{key: k, operator: DoesNotExist}]}}",
	})
	for i, fields := range slices.Concat(oneValue, anyValue) {
		var d Dump
		require.NoError(t, d.Read("f", strings.NewReader("{metadata: {name: x}, "+fields+"}")))
		assert.Equal(t, []bool{true, i >= len(oneValue), false}, []bool{d.Selects("k", "v"), d.Selects("k", "w"), d.Selects("l", "v")}, fields)
	}
}

func TestLongExponentIsFoundAtEveryOffset(t *testing.T) {
	for padding := range 2 * longExponentDigits {
		for value, isLong := range map[string]bool{"1e-999": false, "1e9999": true, "12345.678E+99999999": true, "123e4567-e89b": false, "99999999": false} {
			assert.Equal(t, isLong, hasLongExponent(fmt.Appendf(nil, `{"a%*s":"%s"}`, padding, "", value)), value)
		}
	}
}

func TestBoundDaemonPodsDoNotDifferByNodeName(t *testing.T) {
	var d Dump
	for i, fields := range [][2]string{{"DaemonSet", "a"}, {"DaemonSet", ""}, {"ReplicaSet", "a"}} {
		require.NoError(t, d.Read("f", strings.NewReader(fmt.Sprintf(`{kind: Pod, metadata: {name: p%d, ownerReferences: [{kind: %s, controller: true}]},
			spec: {nodeName: %q, containers: [{}], affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution:
			{nodeSelectorTerms: [{matchFields: [{key: metadata.name, operator: In, values: [a]}]}]}}}}}`, i, fields[0], fields[1]))))
	}
	var names []string
	require.NoError(t, d.Drain(func(obj runtime.Object, _ bool) error {
		required := obj.(*v1.Pod).Spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution
		names = append(names, required.NodeSelectorTerms[0].MatchFields[0].Values...)
		return nil
	}))
	assert.Equal(t, []string{"its own node", "a", "a"}, names)
}
