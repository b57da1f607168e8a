package repack_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/repack"
)

// The tracker's delay keeps running while the options change.
func ExamplePlanner_SetOptions() {
	var cluster fit.Cluster
	for _, name := range []string{"a", "b", "c"} {
		if _, err := cluster.AddNode(fit.Node{Name: name, Capacity: fit.Resources{"cpu": 4000}}); err != nil {
			panic(err)
		}
	}
	p, err := repack.NewPlanner(&cluster, repack.PlanOptions{})
	if err != nil {
		panic(err)
	}
	tracker, err := repack.NewTracker(p, repack.TrackerOptions{Default: repack.Hysteresis{UnneededFor: time.Minute}})
	if err != nil {
		panic(err)
	}
	start := time.Date(2026, 3, 2, 9, 0, 0, 0, time.UTC)
	for minute := range 2 {
		var plan repack.Plan
		err := errors.Join(
			p.SetOptions(repack.PlanOptions{MinNodes: map[string]int{"": 1 + minute}}),
			tracker.Consolidate(context.Background(), &plan, start.Add(time.Duration(minute)*time.Minute)))
		fmt.Println(len(plan.Freed), err)
	}
	// Output:
	// 0 <nil>
	// 1 <nil>
}
