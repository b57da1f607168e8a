package kube_test

import (
	"fmt"
	"log"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/snug/snug/kube"
	"github.com/snug/snug/repack"
	"github.com/snug/snug/topology"
)

func adapterOf(opts kube.Options, objects ...runtime.Object) *kube.Adapter {
	adapter, err := kube.NewAdapter(opts)
	if err != nil {
		log.Fatal(err)
	}
	for _, obj := range objects {
		if err := adapter.Set(obj); err != nil {
			log.Fatal(err)
		}
	}
	return adapter
}

func ExampleMobility_Pins() {
	adapter := adapterOf(kube.Options{}, newNode("a", ""), newCPUPod("head", "a", 1, controlledBy("ray.io/v1", "RayCluster"), formatClaimVolumes("logs")))
	pod, _ := adapter.Pod("default/head")

	var opts kube.MobilityOptions
	for _, pin := range adapter.Mobility(opts).Pins(pod.Placement) {
		fmt.Printf("allow %q, missing %q\n", pin.Allow, pin.Missing)
	}
	if err := opts.Allow(kube.AllowCustomOwners); err != nil {
		log.Fatal(err)
	}
	fmt.Println(len(adapter.Mobility(opts).Pins(pod.Placement)), "pin left")
	// Output:
	// allow "", missing "PersistentVolumeClaim"
	// allow "custom-owners", missing ""
	// 1 pin left
}

func ExampleMobility_WhyClosed() {
	adapter := adapterOf(kube.Options{}, editNode("a", "", "", "conditions: [{type: Ready, status: Unknown}]"))
	node, _ := adapter.Cluster().LookupNode("a")
	fmt.Println("a", adapter.Mobility(kube.MobilityOptions{}).WhyClosed(node))
	// Output: a is not ready
}

func ExampleMobility_Caveats() {
	adapter := adapterOf(kube.Options{}, newNode("a", ""), newNode("b", ""), newCPUPod("web", "a", 1, byReplicaSet, "schedulerName: mine"))
	plan := repack.Plan{Moves: []repack.Move{{Wave: 1, ID: "default/web", From: "a", To: "b"}}}
	for _, caveat := range adapter.Mobility(kube.MobilityOptions{}).Caveats(&plan) {
		fmt.Println(caveat.Pod, caveat.Text)
	}
	// Output: default/web names the scheduler "mine", which has no profile here: it is judged as by default-scheduler
}

func ExampleAdapter_ConvertGang() {
	// Four workers in slices of two, each slice within one rack.
	adapter := adapterOf(kube.Options{}, newRackedNodes(2, 1, 2).with(newGangMembers("w", 4, indexed+"annotations: {"+rackSlices+"}")...)...)
	gang := adapter.Gangs()[0]

	request, err := adapter.ConvertGang(gang, kube.GangOptions{})
	if err != nil {
		log.Fatal(err)
	}
	defer request.Release()
	var result topology.Result
	if err := topology.NewPlacer(adapter.Cluster(), request.Fabric).Best(&result, request.Gang); err != nil {
		log.Fatal(err)
	}
	for _, m := range result.Members {
		fmt.Println(request.Pods[m.Part][m.Rank].Name, adapter.Cluster().NodeName(m.Pick.Node))
	}
	// Output:
	// w0 r0n0
	// w1 r0n1
	// w2 r2n0
	// w3 r2n1
}

func ExampleAdapter_NodeTemplates() {
	const general = " pool: general, node.kubernetes.io/instance-type: m, karpenter.sh/capacity-type: "
	adapter := adapterOf(kube.Options{}, newNodes("a"+general+"spot", "b"+general+"spot", "c"+general+"on-demand").with(daemonSet("logs", 1, ""))...)
	for _, t := range adapter.NodeTemplates() {
		fmt.Println(t.Type.Name, t.Class.InstanceType, t.Class.CapacityType, "runs", len(t.Type.Daemons), "daemon")
	}
	// Output:
	// a m spot runs 1 daemon
	// c m on-demand runs 1 daemon
}

func ExampleAdapter_ResizeTemplate() {
	// The node keeps 1 cpu and 2Gi for the system.
	adapter := adapterOf(kube.Options{}, editNode("a", "", "", "capacity: {cpu: 11, memory: 12Gi}"))
	machine := v1.ResourceList{"cpu": resource.MustParse("4"), "memory": resource.MustParse("8Gi")}
	small, err := adapter.ResizeTemplate(adapter.NodeTemplates()[0], "small", machine)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(small.Type.Name, small.Type.Node.Capacity["cpu"], small.Type.Node.Capacity["memory"]>>30)
	// Output: a/small 3000 6
}

func ExampleAdapter_NodeClass() {
	adapter := adapterOf(kube.Options{}, newNode("a", "eks.amazonaws.com/nodegroup: batch, eks.amazonaws.com/capacityType: SPOT"))
	node, _ := adapter.Cluster().LookupNode("a")
	fmt.Printf("%+v\n", adapter.NodeClass(node))
	// Output: {Pool:batch InstanceType: CapacityType:spot Zone: Virtual:false}
}

func ExampleAdapter_Version() {
	adapter := adapterOf(kube.Options{Version: kube.VersionOfNodes}, editNode("a", "", "", "nodeInfo: {kubeletVersion: v1.33.5-gke.100}"))
	fmt.Println(adapter.Version(), adapter.Config().Profiles()[0].Name())
	// Output: 1.33 default-scheduler
}
