package kube_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/snug/snug/kube"
	"github.com/snug/snug/repack"
)

func caveatsOf(t *testing.T, s fixture, plan repack.Plan) (lines []string) {
	for _, c := range newAdapter(t, s...).Mobility(kube.MobilityOptions{}).Caveats(&plan) {
		lines = append(lines, c.Pod+" "+c.Text)
	}
	return lines
}

func TestNotesTravelWithMoves(t *testing.T) {
	s := newNodes("a", "b").with(newCPUPod("p", "a", 1, byReplicaSet, "schedulerName: other"), newCPUPod("stays", "a", 1, byReplicaSet, "schedulerName: other"))
	assert.Equal(t, []string{
		`default/p names the scheduler "other", which has no profile here: it is judged as by default-scheduler`,
	}, caveatsOf(t, s, repack.Plan{Moves: []repack.Move{{ID: "default/p", From: "a", To: "b"}}}))
}

func TestGatheredReplicasAreReported(t *testing.T) {
	const (
		apart = `affinity: {podAntiAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [
			{weight: 9, podAffinityTerm: {topologyKey: %s, labelSelector: {matchLabels: {app: web}}}}]}}`
		spread = `topologySpreadConstraints: [{topologyKey: %s, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway,
			labelSelector: {matchExpressions: [{key: app, operator: Exists}]}}]`
		host = "kubernetes.io/hostname"
	)
	// The replicas on a and on b move to the given nodes. A third stays on c.
	for _, c := range []struct{ spec, first, second, expected string }{
		{fmt.Sprintf(apart, host), "c", "c", `is one of 3 replicas that the plan gathers in node "c", against their preferred anti-affinity`},
		{fmt.Sprintf(apart, host), "d", "a", ""},
		{fmt.Sprintf(apart, "zone"), "d", "b", `is one of 2 replicas that the plan gathers in zone "z3", against their preferred anti-affinity`},
		{fmt.Sprintf(apart, "zone"), "new", "b", `is one of 2 replicas that the plan gathers in zone "z3", against their preferred anti-affinity`},
		{fmt.Sprintf(spread, "zone"), "d", "b", `is one of 2 replicas that the plan gathers in zone "z3", against their topology spread`},
		{fmt.Sprintf(spread, "zone"), "b", "a", ""},
		{"", "c", "c", ""},
	} {
		s := newNodes("a zone: z1", "b zone: z2", "c zone: z3", "d zone: z3")
		for _, node := range []string{"a", "b", "c"} {
			s = s.with(newCPUPod("on-"+node, node, 1, byReplicaSet+"labels: {app: web}", c.spec))
		}
		got := caveatsOf(t, s, repack.Plan{
			Added: []repack.Addition{{Name: "new", Type: "d/large"}},
			Moves: []repack.Move{{ID: "default/on-a", To: c.first}, {ID: "default/on-b", To: c.second}},
		})
		if c.expected == "" {
			assert.Empty(t, got, "%+v", c)
		} else {
			assert.Equal(t, []string{"default/on-a " + c.expected}, got)
		}
	}
}
