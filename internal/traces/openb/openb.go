// Package openb reads node and pod lists in the CSV layout of Alibaba's
// cluster-trace-gpu-v2023, known as openb.
package openb

import (
	"io"
	"slices"
	"strings"

	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/textio"
	"github.com/snug/snug/internal/traces/table"
)

// MaxAmount is the largest amount of CPU or memory, in the file's units.
const MaxAmount = 1 << 40

// A Node is one row of a node list.
type Node struct {
	Name   string
	CPU    int64 // thousandths of a core
	Memory int64 // MiB
	GPUs   int
	Model  string
}

// A Pod is one row of a pod list.
type Pod struct {
	Name string
	Demand
}

// A Demand is what a pod asks for. Pods with equal demands are interchangeable.
type Demand struct {
	CPU    int64  // thousandths of a core
	Memory int64  // MiB
	GPUs   int    // devices
	Share  int    // thousandths of each device: 0 without GPUs, 1000 with several
	Models string // allowed GPU models, sorted and joined by "|"; empty allows all
}

// GPU returns the thousandths of a GPU asked for over all devices.
func (d Demand) GPU() int64 { return int64(d.GPUs) * int64(d.Share) }

// ReadNodes reads a list with the columns sn, cpu_milli, memory_mib and gpu,
// and optionally model. Other columns are ignored.
func ReadNodes(r io.Reader) ([]Node, error) {
	t, err := table.Open(r, "sn", "cpu_milli", "memory_mib", "gpu")
	if err != nil {
		return nil, err
	}
	var nodes []Node
	seen := map[string]bool{}
	var cpu int64
	for t.Next() {
		if t.AtTotal("sn", cpu) {
			continue
		}
		n := Node{
			Name:   t.Name("sn"),
			CPU:    t.Number("cpu_milli", MaxAmount),
			Memory: t.Number("memory_mib", MaxAmount),
			GPUs:   int(t.Number("gpu", gpu.MaxDevices)),
			Model:  t.Text("model"),
		}
		if seen[n.Name] {
			t.Fail("node %s is listed twice", textio.Quote(n.Name))
		}
		seen[n.Name] = true
		nodes, cpu = append(nodes, n), cpu+n.CPU
	}
	return t.Finish(nodes)
}

// ReadPods reads a list with the columns name, cpu_milli, memory_mib, num_gpu
// and gpu_milli, and optionally gpu_spec. Other columns are ignored.
func ReadPods(r io.Reader) ([]Pod, error) {
	t, err := table.Open(r, "name", "cpu_milli", "memory_mib", "num_gpu", "gpu_milli")
	if err != nil {
		return nil, err
	}
	var pods []Pod
	var cpu int64
	for t.Next() {
		if t.AtTotal("name", cpu) {
			continue
		}
		p := Pod{
			Name:   t.Name("name"),
			CPU:    t.Number("cpu_milli", MaxAmount),
			Memory: t.Number("memory_mib", MaxAmount),
			GPUs:   int(t.Number("num_gpu", gpu.MaxDevices)),
			Share:  int(t.Number("gpu_milli", gpu.Whole)),
			Models: sortModels(t.Text("gpu_spec")),
		}
		p.CheckGPUs(t)
		pods, cpu = append(pods, p), cpu+p.CPU
	}
	return t.Finish(pods)
}

// CheckGPUs fails the row that a demand was read from if num_gpu and gpu_milli contradict
// each other. Without GPUs, it clears what is said of them.
func (d *Demand) CheckGPUs(t *table.Table) {
	switch {
	case d.GPUs == 0:
		d.Share, d.Models = 0, ""
	case d.Share == 0:
		t.Fail("num_gpu is %d but gpu_milli is 0: expected 1000 for whole GPUs", d.GPUs)
	case d.GPUs > 1 && d.Share < gpu.Whole:
		t.Fail("num_gpu is %d and gpu_milli is %d: only a single GPU can be shared", d.GPUs, d.Share)
	}
}

func sortModels(spec string) string {
	var models []string
	for model := range strings.SplitSeq(spec, "|") {
		if model = strings.TrimSpace(model); model != "" {
			models = append(models, model)
		}
	}
	slices.Sort(models)
	return strings.Join(slices.Compact(models), "|")
}
