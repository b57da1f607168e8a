package kube_test

import (
	"context"
	"fmt"
	"log"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/snug/snug/kube"
	"github.com/snug/snug/repack"
)

func ExampleAdapter_Mobility() {
	adapter, err := kube.NewAdapter(kube.Options{})
	if err != nil {
		log.Fatal(err)
	}
	web1, web2, debug := newPod("web-1", "a", "cpu: 2"), newPod("web-2", "a", "cpu: 2"), newPod("debug", "b", "cpu: 1")
	web1.OwnerReferences = []metav1.OwnerReference{{Kind: "ReplicaSet", Name: "web", Controller: new(true)}}
	web2.OwnerReferences = web1.OwnerReferences
	for _, obj := range []runtime.Object{newNode("a", ""), newNode("b", ""), web1, web2, debug} {
		if err := adapter.Set(obj); err != nil {
			log.Fatal(err)
		}
	}

	mobility := adapter.Mobility(kube.MobilityOptions{})
	planner, err := repack.NewPlanner(adapter.Cluster(), mobility.PlanOptions())
	if err != nil {
		log.Fatal(err)
	}
	var plan repack.Plan
	if err := planner.Consolidate(context.Background(), &plan); err != nil {
		log.Fatal(err)
	}
	fmt.Println(len(plan.Moves), "moves in", plan.Waves(), "waves free", plan.Freed)
	for _, stay := range plan.Stays {
		fmt.Println(stay.Node, "stays:", stay.ID, mobility.WhyPinned(stay.Placement))
	}
	// Output:
	// 2 moves in 2 waves free [a]
	// b stays: default/debug has no controller to re-create it
}

func ExampleAdapter_Gangs() {
	adapter, err := kube.NewAdapter(kube.Options{GangLabel: "job"})
	if err != nil {
		log.Fatal(err)
	}
	for _, pod := range []*v1.Pod{newPod("leader", "a", "cpu: 1"), newPod("worker", "", "nvidia.com/gpu: 2")} {
		pod.Labels = map[string]string{"job": "train"}
		if err := adapter.Set(pod); err != nil {
			log.Fatal(err)
		}
	}
	for _, gang := range adapter.Gangs() {
		fmt.Printf("%s needs %d, has %d and waits for %s\n", gang.Key, gang.Min, len(gang.Bound), gang.Pending[0].Name)
	}
	// Output:
	// default/train needs 2, has 1 and waits for worker
}
