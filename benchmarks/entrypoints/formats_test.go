package entrypoints_test

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/repack"
	"github.com/snug/snug/topology"
)

// formatSlurmTree returns a topology.conf with one leaf switch for every 25 nodes.
func formatSlurmTree(nodeCount int) string {
	var text strings.Builder
	for leaf := range nodeCount / 25 {
		fmt.Fprintf(&text, "SwitchName=leaf-%d Nodes=node-[%d-%d]\n", leaf, 25*leaf, 25*leaf+24)
	}
	fmt.Fprintf(&text, "SwitchName=spine Switches=leaf-[0-%d]\n", nodeCount/25-1)
	return text.String()
}

// formatLinkMatrix returns the output of "nvidia-smi topo -m" for gpuCount GPUs that NVLink connects.
func formatLinkMatrix(gpuCount int) string {
	var header, rows strings.Builder
	for i := range gpuCount {
		fmt.Fprintf(&header, "\tGPU%d", i)
		fmt.Fprintf(&rows, "GPU%d%s\t X %s\n", i, strings.Repeat("\tNV18", i), strings.Repeat("\tNV18", gpuCount-1-i))
	}
	return header.String() + "\n" + rows.String()
}

var formatQueries = []query{
	{"fit.MarshalJSON", func(c *mixedCluster) func(fit.Shape) {
		return func(fit.Shape) { must(json.Marshal(c.Cluster)) }
	}},
	{"fit.UnmarshalJSON", func(c *mixedCluster) func(fit.Shape) {
		text := must(json.Marshal(c.Cluster))
		return func(fit.Shape) { mustSucceed(json.Unmarshal(text, new(fit.Cluster))) }
	}},
	{"repack.Plan.MarshalJSON", func(c *mixedCluster) func(fit.Shape) {
		plan := c.consolidateOnce()
		return func(fit.Shape) { must(json.Marshal(plan)) }
	}},
	{"repack.Plan.UnmarshalJSON", func(c *mixedCluster) func(fit.Shape) {
		text := must(json.Marshal(c.consolidateOnce()))
		return func(fit.Shape) { mustSucceed(json.Unmarshal(text, new(repack.Plan))) }
	}},
	{"topology.ParseSlurm", func(c *mixedCluster) func(fit.Shape) {
		text := formatSlurmTree(len(c.nodes))
		return func(fit.Shape) { must(topology.ParseSlurm(strings.NewReader(text))) }
	}},
	{"topology.ExpandHostlist", func(c *mixedCluster) func(fit.Shape) {
		list := fmt.Sprintf("node-[1-%d]", len(c.nodes))
		return func(fit.Shape) { must(topology.ExpandHostlist(list)) }
	}},
	{"gpu.ParseTopo", func(*mixedCluster) func(fit.Shape) {
		text := formatLinkMatrix(8)
		return func(fit.Shape) { must(gpu.ParseTopo(strings.NewReader(text))) }
	}},
}
