package docs

import (
	"fmt"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/score"
)

func Example_readme() {
	cluster := fit.NewCluster()
	for _, name := range []string{"a", "b"} {
		_, _ = cluster.AddNode(fit.Node{Name: name, Capacity: fit.Resources{"cpu": 64_000}, GPUs: gpu.Devices{Count: 8}})
	}
	train, _ := cluster.Compile(fit.Request{Resources: fit.Resources{"cpu": 8000}, GPU: gpu.Request{Count: 2}})
	placer, _ := score.NewPlacer(cluster, score.PackingProfile(), score.Options{})
	if pick, ok := placer.Best(train); ok {
		_, err := cluster.Place("train-1", train, pick)
		fmt.Println(cluster.NodeName(pick.Node), pick.GPUs.Devices, err) // a {0,1} <nil>
	}
	// Output: a {0,1} <nil>
}
