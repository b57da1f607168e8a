package main

import (
	"context"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/repack"
)

func runCommand(args ...string) (status int, stdout, stderr string) {
	var out, errs strings.Builder
	status = run(args, &out, &errs)
	return status, out.String(), errs.String()
}

func TestNoArguments(t *testing.T) {
	status, out, errs := runCommand()
	require.Zero(t, status, errs)
	assert.Equal(t, "vmplacer: running on generated input: 6 hosts, 45 VMs, seed 1\n", errs)
	for _, expected := range []string{
		"vm-29 (small, Windows) does not fit: hosts without room: 3; with room but no licence: 3",
		"from 240 vCPUs to 135", "The plan saves 1300 W", "is pinned", "Morning: 44 VMs run on 3 hosts.",
		"The plan relieves [host-",
	} {
		assert.Contains(t, out, expected)
	}
	_, again, _ := runCommand()
	assert.Equal(t, out, again)
}

func TestFlags(t *testing.T) {
	for args, expected := range map[string]string{
		"-hosts 0": "-hosts is 0", "-hosts 101": "-hosts is 101", "-vms -1": "-vms is -1", "-target 101": "-target is 101",
		"-seed x": "invalid value", "-nope": "not defined", "extra": `argument "extra"`,
	} {
		status, out, errs := runCommand(strings.Fields(args)...)
		assert.Equal(t, 2, status, args)
		assert.Empty(t, out, args)
		assert.Contains(t, errs, expected)
	}
	for _, args := range []string{"-h", "-vms 0", "-hosts 1", "-target 1", "-target 100"} {
		status, _, errs := runCommand(strings.Fields(args)...)
		assert.Zero(t, status, "%s: %s", args, errs)
	}
}

// checkHosts checks the rules from the program's own records, and returns each VM's host.
func checkHosts(t *testing.T, f *fleet) map[*vm]string {
	t.Helper()
	hostOf := map[*vm]string{}
	for n, h := range f.hosts {
		used := fit.Resources{cpu: h.systemCPU}
		for p := range f.cluster.Placements(n) {
			v := f.vmOf(p)
			hostOf[v] = h.name
			used[cpu] += v.usage[cpu]
			used[ram] += v.usage[ram]
			assert.True(t, v.os != windows || h.licensed, "%v is on %s", v, h.name)
		}
		for resource, capacity := range h.capacity {
			taken := max(used[resource], f.cluster.Balance(n, resource).Requested)
			assert.LessOrEqual(t, 100*taken, int64(f.target)*capacity, "%s of %s", resource, h.name)
		}
		node, _ := f.cluster.Node(n)
		assert.False(t, node.Cordoned, h.name)
	}
	return hostOf
}

func newEveningFleet(t *testing.T, seed uint64) *fleet {
	t.Helper()
	f, err := newFleet(makeHosts(8), 80)
	require.NoError(t, err)
	require.NoError(t, runDay(io.Discard, f, makeVMs(60, seed)))
	return f
}

func TestRulesHoldDayAndNight(t *testing.T) {
	for seed := range uint64(5) {
		f := newEveningFleet(t, seed)
		before := checkHosts(t, f)
		require.NoError(t, runNight(context.Background(), io.Discard, f))
		after := checkHosts(t, f)
		assert.Len(t, after, len(before))
		assert.Less(t, len(f.hosts), 8)
		for v, host := range before {
			assert.True(t, !v.passthrough || after[v] == host, "%v moved", v)
		}
	}
}

func TestRebalancingRestoresTheTarget(t *testing.T) {
	f, err := newFleet(makeHosts(6), 80)
	require.NoError(t, err)
	require.NoError(t, runDay(io.Discard, f, makeVMs(45, 1)))
	require.NoError(t, runNight(t.Context(), io.Discard, f))
	before := checkHosts(t, f)
	require.NoError(t, runNoon(t.Context(), io.Discard, f))
	assert.NotEqual(t, before, checkHosts(t, f))
}

func TestReadersSeeTheSnapshot(t *testing.T) {
	f := newEveningFleet(t, 1)
	expected := f.startReport()()
	wait := f.startReport()
	require.NoError(t, f.rightSize(io.Discard))
	assert.Equal(t, expected, wait())
	assert.NotEqual(t, expected, f.startReport()())
}

func TestStalePlanIsRepaired(t *testing.T) {
	f := newEveningFleet(t, 1)
	require.NoError(t, f.rightSize(io.Discard))
	planner, err := repack.NewPlanner(f.cluster, f.planOptions())
	require.NoError(t, err)
	var plan repack.Plan
	require.NoError(t, planner.Consolidate(context.Background(), &plan))
	require.NotEmpty(t, plan.Moves)

	full := plan.Moves[0].To
	busy, _ := f.cluster.LookupNode(full)
	require.NoError(t, f.cluster.SetUsage(busy, f.hosts[busy].capacity))
	before := checkHosts(t, f)
	var out strings.Builder
	require.NoError(t, f.executePlan(context.Background(), &out, &plan))
	assert.NotContains(t, out.String(), "-> "+full)
	assert.Contains(t, out.String(), "goes off")
	assert.Len(t, checkHosts(t, f), len(before))
}
