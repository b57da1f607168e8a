package cli

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/leanovate/gopter"
	"github.com/leanovate/gopter/gen"
	"github.com/leanovate/gopter/prop"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/kube/internal/cli/planner"
	"github.com/snug/snug/kube/internal/proptest"
)

func cpuNodeYAML(name, labels string) string { return nodeYAML(name, labels, "cpu: 10") }

// barePodYAML returns a pod that cannot move, because it has no owner.
func barePodYAML(on string, cpu int) string {
	return customPodYAML("anchor-"+on, on, fmt.Sprint("cpu: ", cpu), "", "")
}

func ownedBy(kind string) string { return strings.Replace(replicaSetOwner, "ReplicaSet", kind, 1) }

func budgetYAML(app string, allowed int) string {
	return fmt.Sprintf("---\n{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: %s}, "+
		"spec: {selector: {matchLabels: {app: %[1]s}}}, status: {disruptionsAllowed: %d}}\n", app, allowed)
}

func findSkipReason(p planner.Plan, node string) string {
	for _, s := range p.Stays {
		if s.Node == node {
			return strings.TrimSpace(s.Pod + " " + s.Reason)
		}
	}
	return ""
}

func TestJSONOfAPlanHasTheFixedKeys(t *testing.T) {
	input := cpuNodeYAML("a", "") + cpuNodeYAML("b", "") + podYAML("p", "a", "cpu: 2") + barePodYAML("b", 1) + customPodYAML("agent", "a", "cpu: 8", ownedBy("DaemonSet"), "")
	out := runForText(t, input, "repack -o json")
	assert.Contains(t, out, `"moves": [ { "pod": "default/p", "from": "a", "to": "b", "wave": 1,`)
	assert.Contains(t, out, `"freed": [ "a" ], "cordon": [ "a" ]`)
	assert.Contains(t, runForText(t, cpuNodeYAML("b", "")+barePodYAML("b", 1), "repack -o json"), `"moves": [], "waves": 0, "freed": [], "cordon": []`)

	out = runForText(t, input, "repack --objective nodes")
	for _, expected := range []string{
		"Frees 1 of 2 nodes with 1 move in 1 wave", "no plan can save more", "cordon a move default/p a → b",
		"a pod has no controller to re-create it b (default/anchor-b)", "An evicted pod goes wherever",
	} {
		assert.Contains(t, out, expected)
	}
}

func TestSkipReasonsAndTheFlagsThatLiftThem(t *testing.T) {
	const (
		web     = replicaSetOwner + ", labels: {app: web}"
		started = replicaSetOwner + ", creationTimestamp: '2026-03-02T09:00:00Z'"
		inGang  = replicaSetOwner + ", labels: {job: j}, annotations: {kueue.x-k8s.io/pod-group-total-count: '2'}"
		claimed = "volumes: [{name: v, persistentVolumeClaim: {claimName: data}}]"
		volume  = "---\n{kind: PersistentVolumeClaim, metadata: {name: data}, spec: {volumeName: pv}}\n---\n{kind: PersistentVolume, metadata: {name: pv}, " +
			"spec: {nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [%s]}]}]}}}}\n"
	)
	p := func(metadata, spec string) string { return customPodYAML("p", "a", "cpu: 4", metadata, spec) }
	prices := func(list string) string { return "--prices " + writeTempFile(t, "p.csv", list) }
	for _, c := range []struct{ pods, stays, reason, freed string }{
		{p(ownedBy("Job"), ""), "", "default/p belongs to a Job (see --allow jobs)", "--allow jobs"},
		{p(replicaSetOwner, "volumes: [{name: v, emptyDir: {}}]"), "", "(see --allow local-storage)", "--allow jobs,local-storage"},
		{p(inGang, ""), "--gang-label job", "(see --allow gangs)", "--gang-label job --allow gangs"},
		{p(inGang, ""), "--gang-label job --allow gangs --required-level pool", "must stay in one pool", ""},
		{p(web, "") + budgetYAML("web", 0), "", "PodDisruptionBudget default/web, which allows 0 disruptions", "-f - -f " + writeTempFile(t, "b", budgetYAML("web", 1))},
		{p(replicaSetOwner, claimed), "", "not modelled: volume claim", "-f - -f " + writeTempFile(t, "v", fmt.Sprintf(volume, "a, b"))},
		{p(replicaSetOwner, claimed) + fmt.Sprintf(volume, "a"), "", "default/p fits on no other node", "-f - -f " + writeTempFile(t, "v", fmt.Sprintf(volume, "b"))},
		{p(started, ""), "--min-age 2h --now 2026-03-02T10:59:00Z", "younger", "--min-age 2h --now 2026-03-02T11:00:00Z"},
		{p(replicaSetOwner, ""), "--threshold 39", "above the threshold of 39% cpu", "--threshold 0.4"},
		{p(replicaSetOwner, ""), "--threshold cpu=39%,90", "above the threshold", "--threshold pods=1"},
		{p(replicaSetOwner, ""), "--headroom 11", "fits on no other node", "--headroom cpu=10"},
		{p(replicaSetOwner, ""), "--max-moves 0", "--max-moves is 0", "--max-moves 1"},
		{podYAML("p", "a", "cpu: 1") + podYAML("q", "a", "cpu: 1"), "--max-moves 1", "moves", "--max-moves 2"},
		{p(replicaSetOwner, ""), "-l pool=y", "does not match --selector", "-l pool=x"},
		{p(replicaSetOwner, ""), "--min-nodes 1", "minimum", "--min-nodes y=1"},
		{p(replicaSetOwner, ""), prices("t2,1"), "has no price", prices("t2,1") + " --objective nodes"},
		{p(replicaSetOwner, "schedulerName: volcano"), "--evict-only", `names the scheduler "volcano"`, ""},
	} {
		input := cpuNodeYAML("a", "pool: x, node.kubernetes.io/instance-type: t1") + cpuNodeYAML("b", "pool: 'y', node.kubernetes.io/instance-type: t2") + barePodYAML("b", 5) + c.pods
		kept := runForJSON[planner.Plan](t, input, "repack "+c.stays)
		assert.Empty(t, kept.Moves, c.reason)
		assert.Contains(t, findSkipReason(kept, "a"), c.reason)
		assert.Equal(t, []string{"a"}, runForJSON[planner.Plan](t, input, "repack "+c.freed).Freed, c.reason)
	}
}

func TestANodeAnnotatedToStayStillTakesPods(t *testing.T) {
	kept := strings.Replace(cpuNodeYAML("a", ""), "labels:", "annotations: {cluster-autoscaler.kubernetes.io/scale-down-disabled: 'true'}, labels:", 1)
	p := runForJSON[planner.Plan](t, kept+cpuNodeYAML("b", "")+podYAML("p", "b", "cpu: 9"), "repack")
	assert.Equal(t, []string{"b"}, p.Freed)
	assert.Equal(t, "is annotated scale-down-disabled", findSkipReason(p, "a"))
}

func TestOwnersThatTheInputShowsMakePodsStopFirst(t *testing.T) {
	input := cpuNodeYAML("a", "") + cpuNodeYAML("b", "") + barePodYAML("b", 1) +
		customPodYAML("p", "a", "cpu: 1", strings.Replace(replicaSetOwner, "name: rs", "name: web-5d8f", 1)+", labels: {pod-template-hash: 5d8f}", "")
	for other, expected := range map[string]bool{
		"": false,
		"---\n{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {strategy: {type: Recreate}}}":                                      true,
		"---\n{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: h}, spec: {scaleTargetRef: {kind: Deployment, name: web}}}": true,
	} {
		moves := runForJSON[planner.Plan](t, input+other, "repack").Moves
		require.Len(t, moves, 1)
		assert.Equal(t, expected, moves[0].StopFirst, other)
	}
}

func TestObjectiveSelectsCostOrNodeCount(t *testing.T) {
	typed := func(name, kind string, cpu int) string {
		return nodeYAML(name, "node.kubernetes.io/instance-type: "+kind, fmt.Sprint("cpu: ", cpu))
	}
	input := typed("big", "large", 16) + typed("s1", "small", 6) + typed("s2", "small", 6) + podYAML("p", "big", "cpu: 5") + podYAML("q", "big", "cpu: 5")
	prices := " --prices " + writeTempFile(t, "prices.yaml", "large: 16\nsmall: 6\n")
	assert.Equal(t, []string{"s1", "s2"}, runForJSON[planner.Plan](t, input, "repack --objective nodes"+prices).Freed)
	cheapest := runForJSON[planner.Plan](t, input, "repack --objective cost"+prices)
	assert.Equal(t, []string{"big"}, cheapest.Freed)
	assert.Equal(t, 16.0, cheapest.Savings)
	assert.Contains(t, runForText(t, input, "repack"+prices), "saves 16.00 of 28.00 (57%)")
	assert.Contains(t, runForText(t, input, "repack --objective nodes"+prices), "saves 12.00 of 28.00 (43%)")

	input += barePodYAML("s1", 6) + barePodYAML("s2", 6)
	assert.Empty(t, runForJSON[planner.Plan](t, input, "repack"+prices).Freed)
	replaced := runForJSON[planner.Plan](t, input, "repack --replace"+prices)
	assert.Equal(t, 4.0, replaced.Savings)
	assert.Contains(t, runForText(t, input, "repack --replace"+prices), "add 2 nodes like s1 (pool small, at 6.00 each)")
}

func TestEvictOnlyFollowsTheScheduler(t *testing.T) {
	input := cpuNodeYAML("a", "") + cpuNodeYAML("fuller", "") + cpuNodeYAML("emptier", "") + podYAML("p", "a", "cpu: 2") + barePodYAML("fuller", 6) + barePodYAML("emptier", 3)
	for strategy, expected := range map[string]string{"LeastAllocated": "emptier", "MostAllocated": "fuller"} {
		config := writeTempFile(t, "c.yaml", `{apiVersion: kubescheduler.config.k8s.io/v1, kind: KubeSchedulerConfiguration,
  profiles: [{pluginConfig: [{name: NodeResourcesFit, args: {scoringStrategy: {type: `+strategy+`}}}]}]}`)
		moves := runForJSON[planner.Plan](t, input, "repack --evict-only --config "+config).Moves
		require.Len(t, moves, 1)
		assert.Equal(t, expected, moves[0].To)
	}
}

func TestForMakesRoomOrAddsNodes(t *testing.T) {
	const web = replicaSetOwner + ", labels: {app: web}"
	input := cpuNodeYAML("a", "") + cpuNodeYAML("b", "") + barePodYAML("b", 4) + customPodYAML("p", "a", "cpu: 3", web, "") + customPodYAML("q", "a", "cpu: 3", web, "")
	big := func(cpu int, spec string) string { return customPodYAML("big", "", fmt.Sprint("cpu: ", cpu), "", spec) }

	p := runForJSON[planner.Plan](t, input+budgetYAML("web", 1)+big(10, ""), "repack --for default/big")
	assert.Equal(t, 2, p.Waves)
	assert.Len(t, p.Moves, 2)
	assert.Equal(t, []string{"a"}, p.Cordon)
	assert.Equal(t, map[string]string{"default/big": "a"}, p.For.Nodes)

	assert.Contains(t, runForText(t, input+big(4, ""), "repack --for big"), "fits now, with no moves")
	assert.Contains(t, runForText(t, input+big(6, ""), "repack --for big --headroom 50"), "fits now", "the scheduler knows no headroom")
	assert.Contains(t, runForText(t, input+big(11, ""), "repack --for big"), "more nodes like these would not help")

	blocked := input + budgetYAML("web", 0) + big(10, "")
	p = runForJSON[planner.Plan](t, blocked, "repack --for big")
	assert.Empty(t, p.Moves)
	assert.Equal(t, 1, p.For.NodesToAdd)
	assert.Regexp(t, "add 1 node .* PodDisruptionBudget default/web", runForText(t, blocked, "repack --for big"))

	daemons := repeatYAML(2, func(i int) string {
		return customPodYAML(fmt.Sprint("agent", i), "ab"[i:i+1], "cpu: 1", ownedBy("DaemonSet"), "")
	})
	assert.Zero(t, runForJSON[planner.Plan](t, blocked+daemons, "repack --for big").For.NodesToAdd, "a new node would run daemons too")
}

func TestPreemptionIsOptInAndByPriority(t *testing.T) {
	input := func(spec string) string {
		return cpuNodeYAML("a", "") + customPodYAML("low", "a", "cpu: 6", replicaSetOwner, "priority: 5") + customPodYAML("urgent", "", "cpu: 6", "", spec)
	}
	assert.Empty(t, runForJSON[planner.Plan](t, input("priority: 6"), "repack --for urgent").Moves)
	assert.Empty(t, runForJSON[planner.Plan](t, input("priority: 5"), "repack --for urgent --preempt").Moves)
	assert.Empty(t, runForJSON[planner.Plan](t, input("priority: 6, preemptionPolicy: Never"), "repack --for urgent --preempt").Moves)
	moves := runForJSON[planner.Plan](t, input("priority: 6"), "repack --for urgent --preempt").Moves
	require.Len(t, moves, 1)
	assert.True(t, moves[0].Preempted)
	assert.Contains(t, runForText(t, input("priority: 6"), "repack --for urgent --preempt"), "fits after 1 preemption in 1 wave")
}

// fragmentedClusterYAML returns 64 nodes of 8 GPUs in racks of 8. The first is free, and the
// others each run one pod of 4 GPUs. A gang of 4 × 8 is pending.
func fragmentedClusterYAML(metadata string) string {
	return repeatYAML(64, func(i int) string {
		n := nodeYAML(fmt.Sprintf("n%02d", i), fmt.Sprint("rack: r", i/8), "cpu: 64, nvidia.com/gpu: 8")
		if i > 0 {
			n += customPodYAML(fmt.Sprint("serve-", i), fmt.Sprintf("n%02d", i), "nvidia.com/gpu: 4", metadata, "")
		}
		return n
	}) + repeatYAML(4, func(i int) string {
		return customPodYAML(fmt.Sprint("train-", i), "", "nvidia.com/gpu: 8", "annotations: {scheduling.k8s.io/group-name: train}", "")
	})
}

func TestAGangIsOneUnitToAllThreeCommands(t *testing.T) {
	for _, level := range []string{"", " --required-level rack"} {
		input := fragmentedClusterYAML(replicaSetOwner)
		assert.Contains(t, runForText(t, input, "explain"+level), "holds 1 of 4")
		assert.Regexp(t, `gang default/train scatter .*holds 1 of 4`, runForText(t, input, "report"+level))
		assert.Regexp(t, `fits after 3 moves in 3 waves .*holds 1 of 4`, runForText(t, input, "repack --for default/train"+level))

		p := runForJSON[planner.Plan](t, input, "repack --for default/train-2"+level)
		require.Len(t, p.Moves, 3)
		cleared := []string{"n00", p.Moves[0].From, p.Moves[1].From, p.Moves[2].From}
		assert.ElementsMatch(t, cleared, slices.Collect(maps.Values(p.For.Nodes)))
		assert.ElementsMatch(t, cleared, p.Cordon)
		assert.True(t, level == "" || slices.Max(cleared) < "n08", "%v", cleared)

		p = runForJSON[planner.Plan](t, fragmentedClusterYAML(""), "repack --for default/train"+level)
		assert.Equal(t, 3, p.For.NodesToAdd)
		assert.Equal(t, level != "", p.For.Domain == "r0")
	}
}

func TestRawListsAreRead(t *testing.T) {
	const input = `{"kind":"NodeList","apiVersion":"v1","items":[{"metadata":{"name":"a"},"status":{"allocatable":{"pods":"9"}}}]}
{"kind":"PodList","apiVersion":"v1","items":[{"metadata":{"name":"p"},"spec":{"containers":[{"name":"c"}]}}]}`
	assert.Equal(t, map[string]string{"default/p": "a"}, runForJSON[planner.Plan](t, input, "repack --for default/p").For.Nodes)
}

// TestPlansAreExecutable replays plans for random clusters by plain arithmetic.
func TestPlansAreExecutable(t *testing.T) {
	type replica struct {
		node, kind, app string
		cpu             int
	}
	moved := 0
	replay := func(seed uint64) bool {
		random, pods, used := rand.New(rand.NewPCG(seed, 0)), map[string]*replica{}, map[string]int{}
		allowed := map[string]int{"x": random.IntN(3), "z": 1 + random.IntN(2), "free": 99}
		input := budgetYAML("x", allowed["x"]) + budgetYAML("z", allowed["z"]) + customPodYAML("big", "", "cpu: 9", "", "")
		for i := range 3 + random.IntN(6) {
			name := fmt.Sprint("n", i)
			input += cpuNodeYAML(name, "")
			for j := range 1 + random.IntN(3) {
				kinds := []string{"ReplicaSet", "ReplicaSet", "ReplicaSet", "StatefulSet", "StatefulSet", "DaemonSet", "Job"}
				r := &replica{name, kinds[random.IntN(len(kinds))], []string{"x", "z", "free"}[random.IntN(3)], 1 + random.IntN(3)}
				pods[fmt.Sprint("default/p", i, j)], used[name] = r, used[name]+r.cpu
				input += customPodYAML(fmt.Sprint("p", i, j), name, fmt.Sprint("cpu: ", r.cpu), ownedBy(r.kind)+", labels: {app: "+r.app+"}", "")
			}
		}
		p := runForJSON[planner.Plan](t, input, []string{"repack", "repack --objective nodes", "repack --for big", "repack --evict-only"}[seed%4]+" --work 1")
		for wave := 1; wave <= p.Waves; wave++ {
			moves, left := slices.DeleteFunc(slices.Clone(p.Moves), func(m planner.Move) bool { return m.Wave != wave }), maps.Clone(allowed)
			leave := func(first bool) {
				for _, m := range moves {
					if m.StopFirst == first {
						used[m.From] -= pods[m.Pod].cpu
					}
				}
			}
			leave(true)
			for _, m := range moves {
				r := pods[m.Pod]
				require.Equal(t, r.node, m.From)
				r.node, used[m.To], left[r.app], moved = m.To, used[m.To]+r.cpu, left[r.app]-1, moved+1
				cordoned, ok := p.CordonBeforeWave[m.To]
				require.True(t, used[m.To] <= 10 && left[r.app] >= 0 && (!ok || cordoned > wave), "seed %d: %+v", seed, m)
				require.True(t, r.kind == "ReplicaSet" || r.kind == "StatefulSet" && m.StopFirst, "seed %d: %+v", seed, m)
			}
			leave(false)
		}
		for _, r := range pods {
			require.True(t, r.kind == "DaemonSet" || !slices.Contains(p.Freed, r.node), "seed %d", seed)
		}
		return p.For == nil || !p.For.Fits || used[p.For.Nodes["default/big"]] <= 1
	}
	properties := gopter.NewProperties(proptest.NewParameters(1))
	properties.Property("a plan can be carried out", prop.ForAll(replay, gen.UInt64()))
	properties.TestingRun(t)
	assert.Greater(t, moved, 100)
}

func TestTheBoundMembersOfAGangStayWhileRoomIsMadeForTheRest(t *testing.T) {
	const member = replicaSetOwner + ", labels: {job: j}"
	input := cpuNodeYAML("a", "") + cpuNodeYAML("b", "") + barePodYAML("b", 1) + customPodYAML("bound", "a", "cpu: 1", member, "") + customPodYAML("rest", "", "cpu: 10", member, "")
	p := runForJSON[planner.Plan](t, input, "repack --for rest --gang-label job --allow gangs")
	assert.Empty(t, p.Moves)
	assert.Contains(t, findSkipReason(p, "a"), "the gang that room is being made for")
}

func TestNewNodeDoesNotInheritTransientTaints(t *testing.T) {
	unreadyNode := strings.Replace(cpuNodeYAML("a", ""), "status:", "spec: {unschedulable: true, taints: [{key: node.kubernetes.io/not-ready, effect: NoExecute}]}, status:", 1)
	assert.Equal(t, 1, runForJSON[planner.Plan](t, unreadyNode+podYAML("p", "", "cpu: 1"), "repack --for p").For.NodesToAdd)
}
