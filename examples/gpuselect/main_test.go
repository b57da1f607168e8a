package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/examples/internal/command"
)

const bridged = `GPU0 GPU1 GPU2 GPU3 NIC0 CPU Affinity
GPU0 X   SYS NV4 SYS PIX 0-7
GPU1 SYS X   SYS NV4 SYS 8-15
GPU2 NV4 SYS X   SYS PHB 0-7
GPU3 SYS NV4 SYS X   SYS 8-15
NIC0: ib` + "\a\n"

func runGPUSelect(args string) (stdout, stderr string, code int) {
	var out, errs strings.Builder
	code = run(strings.Fields(args), strings.NewReader(bridged), &out, &errs)
	return out.String(), errs.String(), code
}

func TestDrawing(t *testing.T) {
	stdout, stderr, code := runGPUSelect("-topo - -free 0-2 -n 2")
	assert.Equal(t, command.ExitSuccess, code)
	assert.Empty(t, stderr)
	assert.Equal(t, `              [GPU0]  GPU1  [GPU2]  GPU3   NUMA  nearest NIC
[GPU0] CHOSEN  X      SYS   [NV4]   .      0     ib\a (PIX)
 GPU1  free    SYS    X      SYS    .      1     ib\a (SYS)
[GPU2] CHOSEN [NV4]   SYS    X      .      0     ib\a (PHB)
 GPU3  busy    .      .      .      .      1     ib\a (SYS)

Chose {0,2}: worst link NV4, total 400, one NUMA node, a NIC within PHB.
Left  {1}: one NUMA node, a NIC within SYS.
`, stdout)
}

func TestJSONFromAFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "topo.txt")
	require.NoError(t, os.WriteFile(path, []byte(bridged), 0o600))
	var out strings.Builder
	assert.Equal(t, command.ExitSuccess, run([]string{"-topo", path, "-include", "3", "-json"}, nil, &out, &out))
	assert.JSONEq(t, `{"gpus": [1, 3], "worst_link": "NV4", "total": 400, "numa_nodes": 1, "nic": "SYS"}`, out.String())
}

func TestNoArgumentsUseABuiltInTopology(t *testing.T) {
	stdout, stderr, code := runGPUSelect("")
	assert.Equal(t, command.ExitSuccess, code)
	assert.Contains(t, stderr, "built-in")
	assert.Contains(t, stdout, "Chose {")
}

func TestNoFitNamesItsReason(t *testing.T) {
	for args, expected := range map[string]string{
		"-n 5":                    "5 asked for, 4 free",
		"-free= -n 1":             "1 asked for, 0 free",
		"-free 0,1 -include 2":    "{2} must be included",
		"-free 1,2 -runs aligned": "no suitable run of 2",
		"-n 3 -min-link nv1":      "has worst link SYS",
		"-n 3 -max-numa 1":        "2 NUMA nodes",
		"-min-nic PIX":            "a NIC within PHB",
	} {
		stdout, _, code := runGPUSelect("-topo - -json " + args)
		assert.Equal(t, command.ExitNoFit, code, args)
		assert.Contains(t, stdout, `"gpus":[]`)
		assert.Contains(t, stdout, expected)
	}
}

func TestBadInputNamesItsCause(t *testing.T) {
	for args, expected := range map[string]string{
		"-topo - -free 0,9":   "no GPU {9}",
		"-free 0,x":           `"x" is not a device id`,
		"-free 0 1":           `unexpected argument "1"`,
		"-n 0":                "-n is 0",
		"-n 1 -include 0,1":   "more devices than the 1",
		"-topo absent\x1b[2J": `absent\x1b[2J`,
		"-topo main.go":       "main.go: gpu: topology:",
		"-topo - -box dgx-2":  "not both",
		"-box dgx":            "no built-in box",
		"-runs ring":          "expected any, aligned or wrap",
		"-gpus 2":             "not defined",
	} {
		stdout, stderr, code := runGPUSelect(args)
		assert.Equal(t, command.ExitBadInput, code, args)
		assert.Empty(t, stdout)
		assert.Contains(t, stderr, expected)
	}
}
