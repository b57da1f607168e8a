// Kube depends on the kube module as an outside program would.
package main

import (
	"log"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/snug/snug/kube"
)

func main() {
	adapter, err := kube.NewAdapter(kube.Options{})
	if err != nil {
		log.Fatal(err)
	}
	var node v1.Node
	node.Name = "a"
	node.Status.Allocatable = v1.ResourceList{"cpu": resource.MustParse("4"), "pods": resource.MustParse("110")}
	if err := adapter.Set(&node); err != nil {
		log.Fatal(err)
	}
	id, _ := adapter.Cluster().LookupNode("a")
	if room := adapter.Cluster().Balance(id, "cpu").Room; room != 4000 {
		log.Fatalf("a node of 4 cores has room for %d millicores", room)
	}
}
