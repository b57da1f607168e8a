package main

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestPackingAndDrainingEachSaveNodeHours(t *testing.T) {
	var stdout, stderr strings.Builder
	require.Zero(t, run([]string{"-json", "-peak", "300"}, &stdout, &stderr), stderr.String())
	assert.Contains(t, stderr.String(), "generated")
	var outcomes []outcome
	for line := range strings.Lines(stdout.String()) {
		var o outcome
		require.NoError(t, json.Unmarshal([]byte(line), &o))
		assert.GreaterOrEqual(t, o.NodeHours, o.MinNodeHours, o.Policy)
		assert.Equal(t, strings.Contains(o.Policy, "+"), o.Moves > 0, o.Policy)
		if len(outcomes) > 0 {
			// Packing beats spreading, and either drain beats packing alone.
			assert.Less(t, o.NodeHours, outcomes[min(len(outcomes)-1, 1)].NodeHours, o.Policy)
			assert.Equal(t, outcomes[0].MinNodeHours, o.MinNodeHours, "every policy runs the same work")
		}
		outcomes = append(outcomes, o)
	}
	require.Len(t, outcomes, 4)

	var table strings.Builder
	require.NoError(t, drawOutcomes(&table, outcomes))
	assert.Regexp(t, `packed \+ planner( +\d+){5} +[▁-█]{24}\n`, table.String())
}

// From the afternoon on, nothing arrives or leaves.
func TestNothingOscillatesUnderSteadyLoad(t *testing.T) {
	const steadyFrom = 16 * hour
	for seed := range uint64(2) {
		jobs := slices.DeleteFunc(generateJobs(150, seed), func(j job) bool { return j.start > steadyFrom })
		for i := range jobs {
			if jobs[i].end > steadyFrom {
				jobs[i].end = day
			}
		}
		o, err := simulateDay(policies[3], jobs, 100)
		require.NoError(t, err)
		assert.Positive(t, o.Moves)
		assert.Less(t, o.lastChange, steadyFrom+hour)
	}
}

func TestBadFlags(t *testing.T) {
	for args, expected := range map[string]string{
		"-peak 0":        "-peak is 0; expected 1 to",
		"-threshold 101": "-threshold is 101; expected 0 to 100",
		"-seed x":        "invalid value",
		"file.csv":       "unexpected argument",
	} {
		var stdout, stderr strings.Builder
		assert.Equal(t, 2, run(strings.Fields(args), &stdout, &stderr))
		assert.Contains(t, stderr.String(), expected)
		assert.Empty(t, stdout.String())
	}
}
