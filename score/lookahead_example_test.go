package score_test

import (
	"fmt"
	"log"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/fragment"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/score"
)

// The mix is learned from the arrivals. Once it has seen that training needs the V100s,
// work that can run anywhere keeps off them.
func ExampleLeastStranded() {
	cluster := fit.NewCluster()
	for i, model := range []string{"V100", "T4", "T4"} {
		if _, err := cluster.AddNode(fit.Node{Name: fmt.Sprint(model, "-", i), GPUs: gpu.Devices{Count: 2, Model: model}}); err != nil {
			log.Fatal(err)
		}
	}
	training, _ := cluster.Compile(fit.Request{GPU: gpu.Request{Count: 1, Models: []string{"V100"}}})
	notebook, _ := cluster.Compile(fit.Request{GPU: gpu.Request{Share: 500}})

	mix := fragment.NewMix(cluster, fragment.MixOptions{})
	placer, err := score.NewPlacer(cluster, score.LeastStranded(mix), score.Options{})
	if err != nil {
		log.Fatal(err)
	}
	for _, shape := range []fit.Shape{training, notebook, notebook, training} {
		if err := mix.Observe(shape); err != nil {
			log.Fatal(err)
		}
		if pick, ok := placer.Best(shape); ok {
			_, err := cluster.Place("", shape, pick)
			fmt.Println(cluster.NodeName(pick.Node), pick.GPUs.Devices, err)
		}
	}
	// Output:
	// V100-0 {0} <nil>
	// T4-1 {0} <nil>
	// T4-1 {0} <nil>
	// V100-0 {1} <nil>
}

// A job without GPUs avoids the node where it would leave them no CPU to run with.
func ExampleFGD() {
	cluster := fit.NewCluster()
	for _, cpu := range []int64{8, 32} {
		node := fit.Node{Name: fmt.Sprint(cpu, " cores"), Capacity: fit.Resources{"cpu": cpu}, GPUs: gpu.Devices{Count: 2}}
		if _, err := cluster.AddNode(node); err != nil {
			log.Fatal(err)
		}
	}
	mix, _ := fragment.MixOf(cluster, []fit.Request{{Resources: fit.Resources{"cpu": 4}, GPU: gpu.Request{Count: 1}}})
	placer, _ := score.NewPlacer(cluster, score.FGD(mix), score.Options{})

	job, _ := cluster.Compile(fit.Request{Resources: fit.Resources{"cpu": 6}})
	for _, r := range placer.AppendTop(nil, job, 2) {
		fmt.Println(cluster.NodeName(r.Node), r.Points)
	}
	// Output:
	// 32 cores 50
	// 8 cores 11
}
