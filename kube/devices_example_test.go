package kube_test

import (
	"fmt"
	"log"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/kube"
)

func gpuServer(gpus string) *v1.Node {
	node := &v1.Node{Name: "a"}
	node.Status.Allocatable = v1.ResourceList{"pods": resource.MustParse("110"), fit.GPU: resource.MustParse(gpus)}
	return node
}

func limitedPod(name string, limits v1.ResourceList) *v1.Pod {
	pod := &v1.Pod{Name: name}
	pod.Spec.Containers = []v1.Container{{Resources: v1.ResourceRequirements{Limits: limits}}}
	return pod
}

func ExampleAdapter_CardNames() {
	// HAMi lists two cards as 20 GPUs, and has given a pod 30,000 MiB of the second.
	node := gpuServer("20")
	node.Annotations = map[string]string{"hami.io/node-nvidia-register": "GPU-5f,10,40960,100,A100,0,true:GPU-9c,10,40960,100,A100,0,true:"}
	pod := limitedPod("llm", v1.ResourceList{fit.GPU: resource.MustParse("1"), "nvidia.com/gpumem": resource.MustParse("30000")})
	pod.Spec.NodeName, pod.Annotations = "a", map[string]string{"hami.io/vgpu-devices-allocated": "GPU-9c,NVIDIA,30000,0:;"}

	adapter, err := kube.NewAdapter(kube.Options{})
	if err != nil {
		log.Fatal(err)
	}
	for _, obj := range []runtime.Object{node, pod} {
		if err := adapter.Set(obj); err != nil {
			log.Fatal(err)
		}
	}
	id, _ := adapter.Cluster().LookupNode("a")
	cards := adapter.Cluster().GPUs(id)
	for device, name := range adapter.CardNames(id) {
		fmt.Println(name, "has", cards.FreeMemory(device)>>20, "MiB free")
	}
	llm, _ := adapter.Pod("default/llm")
	fmt.Println("llm is on", llm.Devices)
	// Output:
	// GPU-5f has 40960 MiB free
	// GPU-9c has 10960 MiB free
	// llm is on [GPU-9c]
}

func ExampleOptions_hooks() {
	links, err := gpu.Box("bridged-8")
	if err != nil {
		log.Fatal(err)
	}
	adapter, err := kube.NewAdapter(kube.Options{
		EditNode: func(_ *v1.Node, spec *fit.Node) error {
			if spec.GPUs.Count == links.Len() {
				spec.GPUs.Links = links
			}
			return nil
		},
		EditPod: func(pod *v1.Pod, r *fit.Request) error {
			if pod.Annotations["example.com/nvlink"] == "required" {
				r.GPU.MinLink = gpu.NVLink
			}
			return nil
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	if err := adapter.Set(gpuServer("8")); err != nil {
		log.Fatal(err)
	}
	node, _ := adapter.Cluster().LookupNode("a")
	for _, count := range []string{"2", "4"} {
		obj := limitedPod("train", v1.ResourceList{fit.GPU: resource.MustParse(count)})
		obj.Annotations = map[string]string{"example.com/nvlink": "required"}
		if err := adapter.Set(obj); err != nil {
			log.Fatal(err)
		}
		pod, _ := adapter.Pod("default/train")
		fmt.Println(count, "on NVLink:", adapter.Cluster().Fits(pod.Shape, node))
	}
	// Output:
	// 2 on NVLink: true
	// 4 on NVLink: false
}
