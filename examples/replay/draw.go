package main

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
)

const barWidth = 60

// drawGPUs shows the GPUs at the end of each policy's first run: first all devices, in descending
// order of load, and then the composition of the free capacity.
func drawGPUs(results []result) string {
	var all, free strings.Builder
	parts := make([][3]float64, len(results))
	longest := 0.0
	for i, r := range results {
		loads := deviceLoads(r.first.Cluster)
		if len(loads) == 0 {
			return ""
		}
		fmt.Fprintf(&all, "%-16s%s\n", r.policy, drawLoadHistogram(loads))
		parts[i] = splitFreeGPUs(r.first.Cluster, loads)
		longest = max(longest, parts[i][0]+parts[i][1]+parts[i][2])
	}
	for i, r := range results {
		var sum float64
		drawn := 0
		fmt.Fprintf(&free, "%-16s", r.policy)
		for kind, gpus := range parts[i] {
			sum += gpus
			end := int(math.Round(barWidth * sum / max(longest, 1)))
			free.WriteString(strings.Repeat([...]string{"▓", "▒", "░"}[kind], end-drawn))
			drawn = end
		}
		fmt.Fprintf(&free, " %.0f\n", sum)
	}
	return "\nThe GPUs after the first run, from the fullest to the emptiest:\n" + all.String() +
		"\nThe GPUs left over: ▓ pieces of devices, ▒ whole on nodes in use, ░ on empty nodes\n" + free.String()
}

// deviceLoads returns the fraction in use of each device, the greatest first.
func deviceLoads(c *fit.Cluster) (loads []float64) {
	for n := range c.Nodes() {
		devices := c.GPUs(n)
		for id := range devices.Len() {
			loads = append(loads, 1-float64(devices.Free(id))/gpu.Whole)
		}
	}
	slices.Sort(loads)
	slices.Reverse(loads)
	return loads
}

// drawLoadHistogram draws each interval of loads as a bar with the height of its mean.
func drawLoadHistogram(loads []float64) string {
	heights := []rune("·▁▂▃▄▅▆▇█")
	line := make([]rune, min(barWidth, len(loads)))
	for i := range line {
		part := loads[i*len(loads)/len(line) : (i+1)*len(loads)/len(line)]
		var sum float64
		for _, load := range part {
			sum += load
		}
		line[i] = heights[int(math.Round(8*sum/float64(len(part))))]
	}
	return string(line)
}

// splitFreeGPUs splits the free GPU capacity into partly used devices, idle devices on nodes in
// use, and empty nodes.
func splitFreeGPUs(c *fit.Cluster, loads []float64) (parts [3]float64) {
	for _, load := range loads {
		if load > 0 {
			parts[0] += 1 - load
		}
	}
	for n := range c.Nodes() {
		devices := c.GPUs(n)
		if c.Balance(n, fit.Pods).Requested > 0 {
			parts[1] += float64(devices.Idle().Len())
		} else {
			parts[2] += float64(devices.Idle().Len())
		}
	}
	return parts
}
