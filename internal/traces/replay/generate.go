package replay

import (
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/snug/snug/internal/traces/openb"
)

const (
	core = 1000 // in openb's unit of CPU
	gib  = 1024 // in openb's unit of memory
)

// GenerateGPU returns a cluster of GPU nodes of several kinds, and pods that
// ask for shares of a GPU, whole GPUs or none. The seed decides the kinds of
// node, the shapes of pod and how common each is.
func GenerateGPU(nodes int, seed uint64) Trace {
	rng := rand.New(rand.NewPCG(seed, 1))
	kinds := make([]openb.Node, 3+rng.IntN(3))
	for i := range kinds {
		gpus := 8
		if i > 0 {
			gpus = oneOf(rng, 2, 4, 4, 8)
		}
		cores := int64(gpus * oneOf(rng, 8, 12, 16, 24))
		kinds[i] = openb.Node{
			CPU: cores * core, Memory: cores * oneOf[int64](rng, 4, 6, 8) * gib,
			GPUs: gpus, Model: fmt.Sprintf("model-%c", 'a'+i),
		}
	}

	shared, withModel := 10+rng.IntN(50), oneOf(rng, 0, 0, 10, 25) // percent of shapes
	shapes := make([]openb.Demand, 30+rng.IntN(50))
	for i := range shapes {
		d := openb.Demand{GPUs: 1, Share: 1000}
		switch roll := rng.IntN(100); {
		case roll < 12:
			d = openb.Demand{}
		case roll < 12+shared:
			d.Share = 50 * (2 + rng.IntN(16))
		case roll >= 88:
			d.GPUs = oneOf(rng, 2, 2, 4, 8)
		}
		d.CPU = (2 + rng.Int64N(17)) * max(d.GPU(), core/2)
		d.Memory = d.CPU * (1 + rng.Int64N(8)) * gib / core
		if kind := oneOf(rng, kinds...); rng.IntN(100) < withModel && d.GPUs > 0 && canHost(kind, d) {
			d.Models = kind.Model
		}
		shapes[i] = d
	}
	return drawTrace(rng, nodes, kinds, shapes)
}

// GenerateCPU is like GenerateGPU for a cluster without GPUs, whose nodes and
// pods range from 1 to 16 GiB a core.
func GenerateCPU(nodes int, seed uint64) Trace {
	rng := rand.New(rand.NewPCG(seed, 2))
	kinds := make([]openb.Node, 1+rng.IntN(4))
	for i := range kinds {
		cores := oneOf[int64](rng, 16, 32, 48, 64, 96)
		kinds[i] = openb.Node{CPU: cores * core, Memory: cores * oneOf[int64](rng, 2, 4, 4, 8) * gib}
	}
	shapes := make([]openb.Demand, 10+rng.IntN(50))
	for i := range shapes {
		cpu := oneOf[int64](rng, 500, 1000, 1500, 2000, 3000, 4000, 6000, 8000, 12000, 16000)
		shapes[i] = openb.Demand{CPU: cpu, Memory: cpu * oneOf[int64](rng, 1, 2, 2, 3, 4, 4, 6, 8, 16) * gib / core}
	}
	return drawTrace(rng, nodes, kinds, shapes)
}

// drawTrace draws nodes evenly from kinds, and eight pods a node from those
// shapes that some kind can host, the first ones far more often than the last.
func drawTrace(rng *rand.Rand, nodes int, kinds []openb.Node, shapes []openb.Demand) Trace {
	var t Trace
	for i := range nodes {
		n := oneOf(rng, kinds...)
		n.Name = fmt.Sprintf("node-%04d", i)
		t.Nodes = append(t.Nodes, n)
	}
	for len(t.Pods) < 8*nodes {
		d := shapes[rng.IntN(1+rng.IntN(len(shapes)))]
		if slices.ContainsFunc(kinds, func(n openb.Node) bool { return canHost(n, d) }) {
			t.Pods = append(t.Pods, openb.Pod{Name: fmt.Sprintf("pod-%05d", len(t.Pods)), Demand: d})
		}
	}
	return t
}

func canHost(n openb.Node, d openb.Demand) bool {
	return d.CPU <= n.CPU && d.Memory <= n.Memory && d.GPUs <= n.GPUs
}

func oneOf[T any](rng *rand.Rand, choices ...T) T { return choices[rng.IntN(len(choices))] }
