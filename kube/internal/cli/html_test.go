package cli

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func runForHTML(t *testing.T, input, commandLine string) string {
	t.Helper()
	result := runCommand(t, input, commandLine+" -o html")
	require.True(t, strings.HasPrefix(result.stdout, "<!DOCTYPE html>"), result.stderr)
	assert.NotRegexp(t, `<script|<link|<img|src=|href=|url\(|ZgotmplZ|NaN`, result.stdout)
	return result.stdout
}

func TestHTMLShowsAllocationBeforeAndAfterThePlan(t *testing.T) {
	input := nodesYAML(2, "", "cpu: 10") + podYAML("small", "n0", "cpu: 2") + podYAML("large", "n1", "cpu: 5") + podYAML("huge", "", "cpu: 11")
	for _, subcommand := range []string{"report", "repack"} {
		page := runForHTML(t, input, subcommand+" --allow downtime,colocation")
		assert.Contains(t, page, "It frees 1 of 2 nodes with 1 move")
		assert.Regexp(t, `<td>n0<td>cpu 20%<td class="freed">freed\s+<tr><td>n1<td>cpu 50%<td>cpu 70%|`+
			`<td>n0<td>cpu 20%<td>cpu 70%\s+<tr><td>n1<td>cpu 50%<td class="freed">freed`, page)
		assert.Contains(t, page, "<td>default/huge<td>11 cpu<td>too large")
	}
	assert.Contains(t, runForHTML(t, input, "repack"), "<td>a pod belongs to a workload that has too many unavailable replicas")
}

func TestHTMLCountsTheTargetOnItsNode(t *testing.T) {
	input := nodesYAML(2, "", "cpu: 10") + podYAML("a", "n0", "cpu: 3") + podYAML("b", "n1", "cpu: 3") + podYAML("big", "", "cpu: 9")
	page := runForHTML(t, input, "repack --for big --allow downtime,colocation")
	assert.Contains(t, page, "Fits with 1 move")
	assert.Contains(t, page, "<td>cpu 30%<td>cpu 90%")
	assert.Contains(t, page, "<td>cpu 30%<td>cpu 60%")
}

func TestHTMLDrawsAddedNodes(t *testing.T) {
	catalog := writeTempFile(t, "types.csv", "type,cpu,memory,price\nlarge,16,64,1\nsmall,4,16,0.3\n")
	input := nodesYAML(1, "node.kubernetes.io/instance-type: large", "cpu: 16, memory: 64Gi") + podYAML("p", "n0", "cpu: 2")
	assert.Regexp(t, `<td>added by the plan<td>cpu 5\d%`, runForHTML(t, input, "repack --allow downtime --replace --catalog "+catalog))
}

func TestHTMLEscapesInputText(t *testing.T) {
	const markup = `</title></svg><script>alert(1)</script>`
	input := nodeYAML(`"`+markup+`"`, `team: "`+markup+`"`, "cpu: 1") + podYAML(`"`+markup+`"`, "", "cpu: 2")
	assert.Contains(t, runForHTML(t, input, "report --pool-label team"), "&lt;script&gt;")
}

func TestOnlyReportAndRepackAcceptHTML(t *testing.T) {
	for _, subcommand := range []string{"explain", "apply", "version"} {
		assert.Contains(t, runCommand(t, smallCluster, subcommand+" -o html").stderr, "expected text, wide or json")
	}
}
