package cli

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/kube/internal/cli/report"
)

func TestFilesDirectoriesAndStandardInputCombine(t *testing.T) {
	dir := filepath.Dir(writeTempFile(t, "a.YAML", nodeYAML("a", "", "cpu: 4")))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "README.md"), []byte("{"), 0o600))
	args := "explain -f - -f " + dir + " -f " + writeTempFile(t, "b", nodeYAML("b", "", "cpu: 4"))
	assert.Equal(t, []string{"a", "b"}, runForJSON[explainOutput](t, podYAML("p", "", "cpu: 1"), args).Pods["default/p"].Feasible)
}

func TestSingleNamespaceDumpCausesWarning(t *testing.T) {
	live := strings.Replace(smallCluster, "status: {", "status: {nodeInfo: {bootID: b}, ", 1)
	const warning = "without -A"
	assert.Contains(t, runCommand(t, live, "explain").stderr, warning)
	assert.NotContains(t, runCommand(t, live+customPodYAML("dns", "a", "", "namespace: kube-system", ""), "explain").stderr, warning)
	assert.NotContains(t, runCommand(t, smallCluster, "explain").stderr, warning)
}

func TestNodeWithoutPodCapacityCausesWarning(t *testing.T) {
	assert.Contains(t, runCommand(t, strings.Replace(smallCluster, "pods: 110, ", "", 1), "explain").stderr, `has no "pods": a`)
}

func TestPartialDumpCausesWarning(t *testing.T) {
	const partial = "the input looks partial"
	nodes := repeatYAML(10, func(i int) string { return nodeYAML(fmt.Sprint("n", i), "", "cpu: 4") })
	pods := func(n int) string {
		return repeatYAML(n, func(i int) string { return podYAML(fmt.Sprint("p", i), fmt.Sprint("n", i), "cpu: 1") })
	}
	assert.Contains(t, runCommand(t, nodes+pods(2), "repack").stderr, "8 of its 10 nodes have no pod at all")
	assert.NotContains(t, runCommand(t, nodes+pods(9), "repack").stderr, partial)

	daemons := "---\n{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: d}, status: {currentNumberScheduled: 10}}\n"
	assert.Contains(t, runCommand(t, nodes+pods(9)+daemons, "repack").stderr, "its DaemonSets run 10 pods, and it has 0")
	running := strings.Replace(deploymentYAML("web", 2, "cpu: 1"), "spec:", "status: {replicas: 2}, spec:", 1)
	assert.Contains(t, runCommand(t, nodes+pods(9)+running, "repack").stderr, "none of the running pods of default/web")
}

func deploymentYAML(name string, replicas int, requests string) string {
	return fmt.Sprintf("---\n{apiVersion: apps/v1, kind: Deployment, metadata: {name: %s}, spec: {replicas: %d, selector: {matchLabels: {app: %[1]s}}, "+
		"template: {metadata: {labels: {app: %[1]s}}, spec: {containers: [{name: c, resources: {requests: {%[3]s}}}]}}}}\n", name, replicas, requests)
}

// writeTempTree writes files, by path, under a new directory.
func writeTempTree(t *testing.T, files map[string]string) string {
	dir := t.TempDir()
	for path, content := range files {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, path)), 0o700))
		require.NoError(t, os.WriteFile(filepath.Join(dir, path), []byte(content), 0o600))
	}
	return dir
}

const (
	nodeJSON      = `{"metadata": {"name": "a"}, "status": {"allocatable": {"cpu": "4", "pods": "9"}}}`
	podJSONFormat = `{"metadata": {"name": "%s"}, "spec": {"nodeName": "a", "containers": [{"name": "c"}]}}`
)

func typedListJSON(kind, more string, items ...string) string {
	return fmt.Sprintf(`{"kind": "%sList", "apiVersion": "v1", "metadata": {"continue": %q}, "items": [%s]}`+"\n", kind, more, strings.Join(items, ","))
}

func TestBundlesAreReadRecursively(t *testing.T) {
	bundle := map[string]string{
		"version.yaml":                                "apiVersion: troubleshoot.sh/v1beta2\nkind: SupportBundle\n",
		"cluster-info/cluster_version.json":           `{"info": {"major": "1"}, "string": "v1.33.1"}`,
		"cluster-resources/nodes.json":                "[" + nodeJSON + "]",
		"cluster-resources/pods/default.json":         "[" + fmt.Sprintf(podJSONFormat, "p") + "]",
		"cluster-resources/pods/empty.json":           "[]",
		"cluster-resources/pods/null.json":            "null",
		"cluster-resources/pods-errors.json":          `["timed out"]`,
		"cluster-resources/pods/logs/default/p/c.log": "{{{",
		"namespaces/shop/core/pods.yaml":              podYAML("q", "a", "cpu: 1"),
		"namespaces/shop/pods/q/q.yaml":               podYAML("q", "a", "cpu: 1"),
		".git/config.json":                            "{",
	}
	dir := writeTempTree(t, bundle)
	r := runForJSON[report.Report](t, "", "report -R -f "+dir)
	assert.Equal(t, 2, r.BoundPods)
	assert.Contains(t, strings.Join(r.Warnings, "\n"), "with no readable Kubernetes objects (cluster-info/cluster_version.json")
	assert.Contains(t, runCommand(t, "", "report -f "+filepath.Join(dir, "cluster-resources")).stderr, "skipped 1 subdirectory (pods): add -R")
	assert.Contains(t, runCommand(t, "", "report -f "+filepath.Join(dir, "namespaces")).stderr, "add -R to read its subdirectories")

	for damaged, expected := range map[string]string{
		"[" + fmt.Sprintf(podJSONFormat, "p"):          "truncated",
		"[" + fmt.Sprintf(podJSONFormat, "p") + ", 7]": "not a Kubernetes object",
	} {
		bundle["cluster-resources/pods/default.json"] = damaged
		assert.Regexp(t, `error: .*default.json:1: .*`+expected, runCommand(t, "", "report -R -f "+writeTempTree(t, bundle)).stderr)
	}
}

func TestClusterInfoDumpIsReadWithItsLogs(t *testing.T) {
	const logs = "==== START logs for container c of pod default/p ====\nerror: it broke\n{\"kind\": \n---\nno end of line"
	const end = "==== END logs for container c of pod default/p ====\n"
	asJSON := typedListJSON("Node", "", nodeJSON) + typedListJSON("Event", "") + typedListJSON("Pod", "", fmt.Sprintf(podJSONFormat, "p")) + logs
	assert.Equal(t, 2, runForJSON[report.Report](t, asJSON+end+typedListJSON("Pod", "", fmt.Sprintf(podJSONFormat, "q")), "report").BoundPods)
	assert.Equal(t, 2, runForJSON[report.Report](t, smallCluster+logs+end+podYAML("q", "a", "cpu: 1"), "report").BoundPods)
	assert.Contains(t, runCommand(t, asJSON, "report").stderr, "it ends inside the log that starts on line 4")
}

// startFakeAPIServer starts a fake API server, and returns a kubeconfig for it.
// It has one node and two pods, a page each, and refuses to list one resource.
func startFakeAPIServer(t *testing.T, refused string) (kubeconfig string) {
	resource := func(name, kind string) string {
		return fmt.Sprintf(`{"name": %q, "kind": %q, "verbs": ["list"]}`, name, kind)
	}
	bodies := map[string]string{
		"/version": `{"gitVersion": "v1.37.2"}`,
		"/api":     `{"kind": "APIVersions", "versions": ["v1"]}`,
		"/apis":    `{"kind": "APIGroupList", "groups": [{"name": "apps", "versions": [{"groupVersion": "apps/v1", "version": "v1"}]}]}`,
		"/api/v1": `{"kind": "APIResourceList", "groupVersion": "v1", "resources": [` +
			resource("nodes", "Node") + "," + resource("pods", "Pod") + "," + resource("services", "Service") + "]}",
		"/apis/apps/v1":    `{"kind": "APIResourceList", "groupVersion": "apps/v1", "resources": [` + resource("deployments", "Deployment") + "]}",
		"/api/v1/nodes":    typedListJSON("Node", "", nodeJSON),
		"/api/v1/pods":     typedListJSON("Pod", "next", fmt.Sprintf(podJSONFormat, "p")),
		"/api/v1/podsnext": typedListJSON("Pod", "", fmt.Sprintf(podJSONFormat, "q")),
		"/api/v1/services": typedListJSON("Service", ""),
		"/apis/apps/v1/deployments": `{"kind": "DeploymentList", "apiVersion": "apps/v1", "items": [` +
			`{"metadata": {"name": "over-quota"}, "spec": {"template": {"spec": {"containers": [{"name": "c"}]}}}}]}`,
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		assert.Equal(t, http.MethodGet, r.Method, "only apply may change a cluster")
		w.Header().Set("Content-Type", "application/json")
		if filepath.Base(r.URL.Path) == refused {
			w.WriteHeader(http.StatusForbidden)
			fmt.Fprintf(w, `{"kind": "Status", "apiVersion": "v1", "status": "Failure", "reason": "Forbidden", "code": 403, "message": "%s is forbidden"}`, refused)
			return
		}
		fmt.Fprint(w, bodies[r.URL.Path+r.URL.Query().Get("continue")])
	}))
	t.Cleanup(server.Close)
	return writeTempFile(t, "kubeconfig", fmt.Sprintf("{apiVersion: v1, kind: Config, current-context: c, "+
		"clusters: [{name: c, cluster: {server: %q}}], contexts: [{name: c, context: {cluster: c}}]}", server.URL))
}

func TestLiveReadsEveryPageAndThenTheFiles(t *testing.T) {
	r := runForJSON[report.Report](t, "", "report --live --kubeconfig "+startFakeAPIServer(t, ""))
	assert.Equal(t, 2, r.BoundPods)
	assert.Empty(t, r.Pending, "a workload in the cluster is not a what-if")

	args := "explain --kubeconfig " + startFakeAPIServer(t, "services") + " -f " + writeTempFile(t, "new.yaml", deploymentYAML("new", 2, "cpu: 1"))
	assert.Len(t, runForJSON[explainOutput](t, "", args).Pods, 2)
	assert.Contains(t, runCommand(t, "", args).stderr, "you may not list services")
}

func TestLiveConnectionErrors(t *testing.T) {
	assert.Contains(t, runCommand(t, "", "repack --kubeconfig "+startFakeAPIServer(t, "pods")).stderr, "error: reading the cluster at http://127.0.0.1")
	assert.Contains(t, runCommand(t, "", "repack --context other --kubeconfig "+startFakeAPIServer(t, "")).stderr, `context "other" does not exist`)
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
	assert.Contains(t, runCommand(t, "", "repack --live --kubeconfig "+writeTempFile(t, "empty", "")).stderr, "no current context")
}

func TestTheNamespaceFlagQualifiesNames(t *testing.T) {
	input := smallCluster + customPodYAML("waiting", "", "cpu: 1", "namespace: shop", "")
	assert.Contains(t, runCommand(t, input, "explain waiting").stderr, "several namespaces")
	assert.Contains(t, runForJSON[explainOutput](t, input, "explain -n shop waiting").Pods, "shop/waiting")
}
