package repack_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/repack"
	"github.com/snug/snug/score"
)

func ExampleStepper() {
	check := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	cluster := fit.NewCluster()
	for i, used := range []int64{1, 5, 6} {
		node, err := cluster.AddNode(fit.Node{Name: fmt.Sprint("node-", i), Capacity: fit.Resources{"cpu": 8}})
		check(err)
		shape, err := cluster.Compile(fit.Request{Resources: fit.Resources{"cpu": used}})
		check(err)
		_, err = cluster.Place(fmt.Sprint("job-", i), shape, fit.Pick{Node: node})
		check(err)
	}
	planner, err := repack.NewPlanner(cluster, repack.PlanOptions{})
	check(err)
	var plan repack.Plan
	first, _ := cluster.LookupNode("node-0")
	check(planner.Drain(context.Background(), &plan, first))

	// This scheduler knows nothing of the plan.
	scheduler, err := score.NewPlacer(cluster, score.LeastAllocated(nil), score.Options{})
	check(err)
	stepper, err := repack.NewStepper(&plan, repack.StepOptions{})
	check(err)
	for finished := false; !finished; {
		steps, err := stepper.Next(context.Background(), repack.View{Cluster: cluster, Now: time.Now()})
		check(err)
		for _, step := range steps {
			node, _ := cluster.LookupNode(step.Node)
			switch step.Action {
			case repack.ActionCordon, repack.ActionUncordon:
				fmt.Println(step.Action, step.Node)
				check(cluster.SetCordoned(node, step.Action == repack.ActionCordon))
			case repack.ActionEvict:
				fmt.Println(step.Action, step.ID)
				placement, _ := cluster.LookupPlacement(step.ID)
				info, _ := cluster.Placement(placement)
				pick, _ := scheduler.Best(info.Shape)
				_, err := cluster.Record(step.ID, info.Shape, pick)
				check(err)
			case repack.ActionWait:
				time.Sleep(min(time.Second, time.Until(step.Until)))
			case repack.ActionFinished:
				finished = true
			}
		}
	}
	progress := stepper.Progress()
	fmt.Println(progress.Moves, "freed", progress.Freed)
	// Output:
	// cordon node-0
	// evict job-0
	// [job-0: node-0 -> node-1] freed [node-0]
}
