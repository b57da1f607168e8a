package main

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func runPack(t *testing.T, stdin string, args ...string) (code int, stdout, stderr string) {
	var out, errs strings.Builder
	code = run(t.Context(), args, strings.NewReader(stdin), &out, &errs)
	return code, out.String(), errs.String()
}

func TestJSONNumbersItemsWithRepeatsExpanded(t *testing.T) {
	sizes := []int{4, 3, 3, 3, 3, 4}
	code, stdout, _ := runPack(t, "1\n10\n4\n4 1\n9 0\n3 4\n4 1\n", "-f", "-", "-json")
	require.Zero(t, code)
	var a solution
	require.NoError(t, json.Unmarshal([]byte(stdout), &a))
	assert.Contains(t, stdout, `"lower_bound":2}`)
	assert.ElementsMatch(t, []int{0, 1, 2, 3, 4, 5}, slices.Concat(a.Bins...))
	for _, bin := range a.Bins {
		sum := 0
		for _, item := range bin {
			sum += sizes[item]
		}
		assert.Equal(t, 10, sum)
	}
}

func TestNoItemsNeedNoBins(t *testing.T) {
	_, stdout, _ := runPack(t, "1\n10\n0\n", "-f", "-", "-json")
	assert.JSONEq(t, `{"bins": [], "lower_bound": 0}`, stdout)
}

func TestDefaultShowsAPricedPlan(t *testing.T) {
	code, stdout, stderr := runPack(t, "", "-work", "1000000")
	require.Zero(t, code, stderr)
	assert.Contains(t, stderr, "generated workload")
	assert.Contains(t, stdout, "gpu-")
	assert.Contains(t, stdout, "No plan costs less than")
}

func TestBadInputExitsWith2(t *testing.T) {
	for expected, args := range map[string][]string{
		`line 4: a size is "-4"`: {"-f", "-"},
		"missing.vbp":            {"-f", "missing.vbp"},
		"name a file with -f":    {"a.vbp"},
		"Work: got -1":           {"-work", "-1"},
		"not defined":            {"-x"},
	} {
		code, stdout, stderr := runPack(t, "1\n10\n1\n-4 1\n", args...)
		assert.Equal(t, 2, code, args)
		assert.Empty(t, stdout)
		assert.Contains(t, stderr, expected)
	}
}
