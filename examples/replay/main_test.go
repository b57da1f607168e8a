package main

import (
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/internal/traces/replay"
)

func runReplay(args ...string) (code int, stdout, stderr string) {
	var out, errs strings.Builder
	code = run(args, &out, &errs)
	return code, out.String(), errs.String()
}

// writeTraceFiles writes a small trace, and returns the flags that name it.
func writeTraceFiles(t *testing.T, args ...string) []string {
	dir := t.TempDir()
	for flag, text := range map[string]string{
		"nodes": "sn,cpu_milli,memory_mib,gpu,model\nsmall,8000,8192,1,T4\n@large,32000,65536,4,V100\n",
		"pods": "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec\n" +
			"pair,4000,1024,2,1000,\n=half,1000,1024,1,500,T4\nhuge,1000,1024,8,1000,\nweb,20000,1024,0,0,\n",
	} {
		path := filepath.Join(dir, flag+".csv")
		require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
		args = append(args, "-"+flag, path)
	}
	return args
}

func TestGeneratedRunComparesAndDrawsEveryPolicy(t *testing.T) {
	code, stdout, stderr := runReplay("-seeds", "1")
	require.Zero(t, code, stderr)
	assert.Contains(t, stderr, "generated")
	for _, p := range replay.Policies() {
		assert.Equal(t, 3, strings.Count(stdout, "\n"+p.Name+" "), "a row of the table and of each drawing")
	}
}

func TestFilesInTheirOwnOrder(t *testing.T) {
	path := filepath.Join(t.TempDir(), "placements.csv")
	code, stdout, stderr := runReplay(writeTraceFiles(t, "-load", "0", "-policy", "fgd, SNUG", "-learn", "-json", "-placements", path)...)
	require.Zero(t, code, stderr)
	lines := strings.Split(strings.TrimSpace(stdout), "\n")
	require.Len(t, lines, 2)
	var last struct {
		Policy  string
		GPU     float64 `json:"gpu_allocated_pct"`
		Seconds float64 `json:"seconds_per_run"`
		Refused map[string]float64
	}
	require.NoError(t, json.Unmarshal([]byte(lines[1]), &last))
	assert.Equal(t, "snug", last.Policy)
	assert.Equal(t, 50.0, last.GPU)
	assert.Equal(t, map[string]float64{"no_gpu": 0, "gpu_share": 0, "one_gpu": 0, "multi_gpu": 1}, last.Refused)

	written, err := os.ReadFile(path)
	require.NoError(t, err)
	assert.Equal(t, "pod,node,gpus\npair,'@large,0|1\n'=half,small,0\nhuge,,\nweb,'@large,\n", string(written))
}

func TestTimedRunOnGeneratedJobs(t *testing.T) {
	code, stdout, stderr := runReplay("-timed", "-policy", "most-allocated,snug", "-lifetimes", "-make-room")
	require.Zero(t, code, stderr)
	assert.Contains(t, stderr, "generated")
	assert.Regexp(t, `(?s)14.0 days on \d+ nodes.*node-hours.*\nmost-allocated .*\nsnug `, stdout)
}

func TestTimedFileReportsWaitsBySize(t *testing.T) {
	path := filepath.Join(t.TempDir(), "jobs.csv")
	require.NoError(t, os.WriteFile(path, []byte("arrive_s,duration_s,cpu_milli,memory_mib\n"+
		"0,3600,1000,1\n1800,600,8000,1\n7100,100,3000,1\n0,1,9000,1\n"), 0o600))
	code, stdout, stderr := runReplay("-jobs", path, "-machine", "cpu_milli=8000, memory_mib=64", "-size", "0.5", "-policy", "snug", "-json")
	require.Zero(t, code, stderr)
	assert.Contains(t, stderr, "Leaving out 1 of 4 jobs")
	var line struct {
		Wait  map[string]float64 `json:"mean_wait_minutes"`
		Hours float64            `json:"node_hours"`
	}
	require.NoError(t, json.Unmarshal([]byte(stdout), &line))
	assert.Equal(t, map[string]float64{"small": 0, "medium": 0, "large": 30}, line.Wait)
	assert.InDelta(t, (3600+600+100)/3600.0, line.Hours, 1e-6)
}

func TestBadInputIsNamed(t *testing.T) {
	good := writeTraceFiles(t)
	for expected, args := range map[string][]string{
		`no policy is called "best"`: {"-policy", "best"},
		"-seeds is 0":                {"-seeds", "0"},
		"load -1":                    {"-load", "-1"},
		"load NaN":                   {"-load", "NaN"},
		"arrivals":                   {"-load", "1e9"},
		"turnover needs a load":      {"-load", "0", "-turnover", "1"},
		"-size needs -jobs":          {"-size", "2"},
		"-load does not go with":     {"-timed", "-load", "1"},
		"-jobs needs -machine":       {"-jobs", "jobs.csv"},
		"-noise needs -lifetimes":    {"-timed", "-noise", "1"},
		`-machine has "cpu"`:         {"-timed", "-machine", "cpu=4"},
		`-machine has "gpu=65"`:      {"-timed", "-machine", "gpu=65"},
		"no job fits":                {"-timed", "-machine", "cpu_milli=1"},
		"overlay 1000000 takes":      {"-timed", "-overlay", "1000000"},
		"the limit is 100000":        {"-timed", "-size", "1e9"},
		"size NaN":                   {"-timed", "-size", "NaN"},
		"missing arrive_s":           {"-jobs", good[1], "-machine", "gpu=1"},
		"both -nodes and -pods":      good[:2],
		"unexpected argument":        {"pods.csv"},
		"missing.csv":                {"-nodes", "missing.csv", "-pods", "missing.csv"},
		"no header":                  {"-nodes", good[1], "-pods", good[1]},
		"would overwrite the input":  append([]string{"-placements", good[1]}, good...),
		"nowhere":                    append([]string{"-placements", filepath.Join(t.TempDir(), "nowhere", "out.csv")}, good...),
	} {
		code, stdout, stderr := runReplay(args...)
		assert.Equal(t, 2, code, expected)
		assert.Empty(t, stdout)
		assert.Contains(t, stderr, expected)
	}
}

func TestQueuesOrderJobsAroundABlockedGang(t *testing.T) {
	jobs, starts := filepath.Join(t.TempDir(), "jobs.csv"), filepath.Join(t.TempDir(), "starts.csv")
	require.NoError(t, os.WriteFile(jobs, []byte(`arrive_s,duration_s,estimate_s,workers,cpu_milli,memory_mib,num_gpu,gpu_milli
0,100,100,1,1,1,8,1000
1,50,50,2,1,1,8,1000
2,500,500,1,1,1,8,1000
3,20,90,1,1,1,8,1000
4,20,20,3,1,1,8,1000
`), 0o600))
	for queue, expected := range map[string]string{
		"fifo":     "0,0,0\n1,100,0|1\n2,150,0\n3,150,1\n4,,\n",
		"skip":     "0,0,0\n1,502,0|1\n2,2,1\n3,100,0\n4,,\n",
		"backfill": "0,0,0\n1,100,0|1\n2,150,0\n3,3,1\n4,,\n",
	} {
		var stderr strings.Builder
		args := []string{"-jobs", jobs, "-machine", "cpu_milli=8,memory_mib=8,gpu=8", "-node-count", "2", "-policy", "snug", "-queue", queue, "-starts", starts}
		require.Zero(t, run(args, io.Discard, &stderr), stderr.String())
		assert.Contains(t, stderr.String(), "Leaving out 1 jobs")
		got, err := os.ReadFile(starts)
		require.NoError(t, err)
		assert.Equal(t, "job,start_s,nodes\n"+expected, string(got), queue)
	}
}
