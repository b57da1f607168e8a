package main

import (
	"fmt"
	"strings"
	"sync"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/fragment"
)

// startReport takes a snapshot and starts readers on it. They share it without a lock, and the
// fleet may change meanwhile. The returned function waits for their output.
func (f *fleet) startReport() (wait func() string) {
	snapshot := fit.NewCluster()
	f.cluster.CopyTo(snapshot)

	// Compile is a change, so it comes before the first reader starts.
	readers := []func() string{func() string { return drawHosts(snapshot) }}
	for _, fl := range flavors {
		shape, err := snapshot.Compile(fit.Request{Resources: fl.size})
		readers = append(readers, func() string {
			var space fragment.Space
			if err == nil {
				err = fragment.NewMeter(snapshot).Space(&space, shape) // a meter is for one goroutine
			}
			if err != nil {
				return fmt.Sprintf("  %s: %v\n", fl.name, err)
			}
			return fmt.Sprintf("  room for %3.0f more %s VMs\n", space.Holes, fl.name)
		})
	}

	parts := make([]string, len(readers))
	var running sync.WaitGroup
	for i, read := range readers {
		running.Go(func() { parts[i] = read() })
	}
	return func() string {
		running.Wait()
		return strings.Join(parts, "")
	}
}

func drawHosts(c *fit.Cluster) string {
	var b strings.Builder
	fmt.Fprintf(&b, "\n  %-9s %3s  %-25s  %s\n", "", "VMs", "CPU", "RAM")
	for n := range c.Nodes() {
		fmt.Fprintf(&b, "  %-9s %3d  %s  %s\n", c.NodeName(n), c.Balance(n, fit.Pods).Requested, drawBar(c.Balance(n, cpu)), drawBar(c.Balance(n, ram)))
	}
	return b.String() + "                 █ in use  ░ reserved but idle\n\n"
}

// drawBar draws a resource, and gives the percentage that the ceiling reads.
func drawBar(b fit.Balance) string {
	const width = 20
	taken := max(b.Measured, b.Requested)
	used, all := int(min(width, width*b.Measured/b.Capacity)), int(min(width, width*taken/b.Capacity))
	return fmt.Sprintf("%s%s%s %3d%%", strings.Repeat("█", used), strings.Repeat("░", all-used), strings.Repeat("·", width-all), 100*taken/b.Capacity)
}
