package main

import (
	"context"
	"fmt"
	"io"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/repack"
)

// runNoon raises the CPU usage of the VMs on the busiest host by 40%, and rebalances the fleet.
func runNoon(ctx context.Context, w io.Writer, f *fleet) error {
	var busiest fit.NodeID
	highestPercent := int64(-1)
	for n := range f.cluster.Nodes() {
		if balance := f.cluster.Balance(n, cpu); 100*balance.Measured/balance.Capacity > highestPercent {
			busiest, highestPercent = n, 100*balance.Measured/balance.Capacity
		}
	}
	if highestPercent < 0 {
		return nil // every host is off
	}
	for p := range f.cluster.Placements(busiest) {
		v := f.vmOf(p)
		v.usage[cpu] = v.usage[cpu] * 140 / 100
	}
	fmt.Fprintf(w, "\nNoon: the VMs on %s use 40%% more CPU.\n", f.cluster.NodeName(busiest))
	if err := f.measureUsage(); err != nil {
		return err
	}
	return f.rebalanceHosts(ctx, w)
}

// rebalanceHosts migrates the fewest VMs that bring every host's measured usage down to the target.
func (f *fleet) rebalanceHosts(ctx context.Context, w io.Writer) error {
	planner, err := repack.NewPlanner(f.cluster, f.planOptions())
	if err != nil {
		return err
	}
	var plan repack.Plan
	if err := planner.Rebalance(ctx, &plan, map[string]int{cpu: f.target, ram: f.target}); err != nil {
		return err
	}
	fmt.Fprintf(w, "The plan relieves %v. Migrations: %d; lower bound: %.0f.\n\n", plan.Relieved, len(plan.Moves), plan.Bound)
	if err := f.executePlan(ctx, w, &plan); err != nil {
		return err
	}
	for _, skipped := range plan.Stays {
		fmt.Fprintf(w, "  stays overloaded  %v\n", skipped)
	}
	return f.measureUsage()
}
