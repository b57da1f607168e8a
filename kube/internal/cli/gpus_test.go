package cli

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/kube/internal/cli/capacity"
	"github.com/snug/snug/kube/internal/cli/planner"
	"github.com/snug/snug/kube/internal/cli/report"
)

func TestSharedCardsAreShownByName(t *testing.T) {
	hami := func(name string) string {
		card := `{"id":"%s","index":%d,"count":10,"devmem":24576,"devcore":100,"type":"A10","health":%t}`
		register := fmt.Sprintf("annotations: {hami.io/node-nvidia-register: '[%s,%s]'}, labels:", fmt.Sprintf(card, name+"0", 0, true), fmt.Sprintf(card, name+"1", 1, name == "a"))
		return strings.Replace(nodeYAML(name, "", "cpu: 8, nvidia.com/gpu: 20"), "labels:", register, 1)
	}
	const share = "cpu: 1, nvidia.com/gpu: 1, nvidia.com/gpumem: 8192"
	held := func(name, on, card string) string {
		return customPodYAML(name, on, share, replicaSetOwner+", annotations: {hami.io/vgpu-devices-allocated: '"+card+",NVIDIA,8192,0:;'}", "")
	}
	input := hami("a") + hami("b") + held("p", "a", "a1") + held("q", "b", "b0") + podYAML("new", "", share)

	gpus := runForJSON[report.Report](t, input, "report").Pools[0].GPUs
	require.NotNil(t, gpus)
	assert.Equal(t, map[string]int{"idle": 1, "shared": 2, "unhealthy": 1}, gpus.States)
	assert.Equal(t, capacity.Card{Node: "a", Name: "a1", Model: "A10", State: "shared", Free: gpus.Cards[1].Free, Memory: 24 << 30, FreeMemory: 16 << 30, Users: []string{"default/p"}}, gpus.Cards[1])
	assert.Contains(t, runForText(t, input, "report"), "1 idle, 2 shared, 1 unhealthy A10")
	assert.Contains(t, runForText(t, input, "report -o wide"), "16Gi of 24Gi default/p")
	assert.Contains(t, runForText(t, input, "explain"), "requests 8Gi of a gpu, 1 cpu")

	moves := runForJSON[planner.Plan](t, input, "repack").Moves
	require.Len(t, moves, 1)
	assert.Equal(t, map[string][]string{"default/p": {"a1"}, "default/q": {"b0"}}[moves[0].Pod], moves[0].Devices)
}

func TestUnrequestedMIGResourcesAreShown(t *testing.T) {
	input := nodeYAML("a", "", "cpu: 8, nvidia.com/mig-1g.10gb: 7, example.com/other: 3") + podYAML("p", "a", "cpu: 1")
	out := runForText(t, input, "report")
	assert.Contains(t, out, "mig-1g.10gb 7")
	assert.NotContains(t, out, "other 3")
}

func TestGPUReplicasCountAsFractionsOfPhysicalGPUs(t *testing.T) {
	for _, labels := range []string{
		"nvidia.com/gpu.replicas: '4'",
		"nvidia.com/gpu.sharing-strategy: mps, nvidia.com/gpu.replicas: '4'",
		"nvidia.com/gpu.sharing-strategy: time-slicing, nvidia.com/gpu.count: '2'",
	} {
		shared := nodeYAML("shared", "pool: p, "+labels, "cpu: 8, nvidia.com/gpu: 8")
		input := shared + nodeYAML("exclusive", "pool: p", "cpu: 8, nvidia.com/gpu: 1") + podYAML("a", "shared", "cpu: 3, nvidia.com/gpu: 1")
		// One more such pod fits on each node, so 6 of the 8 replicas are stranded.
		expected := capacity.Resource{
			Name: "nvidia.com/gpu", Capacity: 3, Allocated: 0.25, Usable: 1.25, Stranded: 1.5,
			StrandedBy: []capacity.StrandedCause{{Cause: "insufficient cpu", Amount: 1.5}},
		}
		assert.Equal(t, expected, runForJSON[report.Report](t, input, "report").Pools[0].Resources[0], labels)
		assert.Contains(t, runForText(t, shared+nodeYAML("a", "", "cpu: 4")+customPodYAML("pinned", "a", "cpu: 1", "", ""), "repack"), "frees 2 gpu, 8 cpu", labels)
	}
}
