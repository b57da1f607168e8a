package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/repack"
)

// runNight right-sizes and repacks the fleet, between two reports.
func runNight(ctx context.Context, w io.Writer, f *fleet) error {
	evening := f.startReport() // its readers run while the fleet changes
	var log strings.Builder
	err := f.rightSize(&log)
	if err == nil {
		err = f.consolidateHosts(ctx, &log)
	}
	fmt.Fprint(w, evening(), log.String())
	if err != nil {
		return err
	}
	morning := f.startReport()
	fmt.Fprintf(w, "\nMorning: %d VMs run on %d hosts.\n%s", f.cluster.NumPlacements(), f.cluster.NumNodes(), morning())
	return nil
}

// rightSize reduces each reservation to 120% of the VM's peak usage.
func (f *fleet) rightSize(w io.Writer) error {
	var before, after int64
	for n := range f.cluster.Nodes() {
		before += f.cluster.Balance(n, cpu).Requested
		for p := range f.cluster.Placements(n) {
			v := f.vmOf(p)
			shape, err := f.compileShape(v, fit.Resources{cpu: v.usage[cpu] * 6 / 5, ram: v.usage[ram] * 6 / 5})
			if err != nil {
				return err
			}
			if err := errors.Join(f.cluster.Resize(p, shape), f.cluster.Forget(shape)); err != nil {
				return err
			}
		}
		after += f.cluster.Balance(n, cpu).Requested
	}
	fmt.Fprintf(w, "\nNight: right-sizing cuts the reservations from %d vCPUs to %d.\n", before/1000, after/1000)
	return nil
}

// planOptions defines which VMs may move, for both the planner and the stepper.
func (f *fleet) planOptions() repack.PlanOptions {
	return repack.PlanOptions{
		Filter: fit.Filter{Allow: f.isLicensedFor},
		Host:   func(n fit.NodeID) repack.Host { return repack.Host{Price: float64(f.hosts[n].watts)} },
		Item: func(p fit.Placement) repack.Item {
			return repack.Item{Pinned: f.vmOf(p).passthrough, Budgets: []string{"network"}}
		},
		Budgets: map[string]int{"network": 4}, // concurrent migrations
	}
}

// consolidateHosts plans to save the most power, and executes the plan.
func (f *fleet) consolidateHosts(ctx context.Context, w io.Writer) error {
	planner, err := repack.NewPlanner(f.cluster, f.planOptions())
	if err != nil {
		return err
	}
	var plan repack.Plan
	if err := planner.Consolidate(ctx, &plan); err != nil {
		return err
	}
	fmt.Fprintf(w, "The plan saves %.0f W with %d migrations; no plan could save more than %.0f W.\n\n", plan.Savings, len(plan.Moves), plan.Bound)
	if err := f.executePlan(ctx, w, &plan); err != nil {
		return err
	}
	for _, skipped := range plan.Stays {
		fmt.Fprintf(w, "  stays on  %v\n", skipped)
	}
	return f.measureUsage()
}
