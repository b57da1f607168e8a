package gpu_test

import (
	"fmt"
	"log"
	"strings"

	"github.com/snug/snug/gpu"
)

func ExampleState() {
	var node gpu.State
	if err := node.Configure(gpu.Devices{Count: 2, Model: "T4"}); err != nil {
		log.Fatal(err)
	}
	for _, share := range []int{600, 600, 300} {
		request := &gpu.Request{Share: share}
		grant, _ := node.Choose(request)
		if _, err := node.Take(request, grant); err != nil {
			log.Fatal(err)
		}
		fmt.Println(share, "on", grant.Devices)
	}
	fmt.Println("free:", node.Free(0), node.Free(1))
	fmt.Println("500 fits:", node.Fits(&gpu.Request{Share: 500}))
	// Output:
	// 600 on {0}
	// 600 on {1}
	// 300 on {0}
	// free: 100 400
	// 500 fits: false
}

func ExampleLinks_Choose() {
	links, err := gpu.Box("dgx-1v")
	if err != nil {
		log.Fatal(err)
	}
	free := gpu.SetOf(0, 1, 4, 5, 6)
	if set, ok := links.Choose(free, &gpu.Request{Count: 3, MinLink: gpu.NVLink}); ok {
		fmt.Printf("%v %+v\n", set, links.Quality(set))
	}
	// Output: {4,5,6} {Worst:NV1 Total:400 NUMANodes:1 NIC:PIX}
}

func ExampleParseTopo() {
	links, err := gpu.ParseTopo(strings.NewReader(`
$ nvidia-smi topo -m
      GPU0  GPU1  GPU2  CPU Affinity  NUMA Affinity
GPU0   X    SYS   NV4   0-15          0
GPU1  SYS    X    SYS   16-31         1
GPU2  NV4   SYS    X    0-15          0
`))
	if err != nil {
		log.Fatal(err)
	}
	for count := 1; count <= 2; count++ {
		fmt.Println(links.Choose(gpu.SetOf(0, 1, 2), &gpu.Request{Count: count}))
	}
	// Output:
	// {1} true
	// {0,2} true
}

// Weights can be in any unit. These are GB/s.
func ExampleNewLinks() {
	links, err := gpu.NewLinks(gpu.Wiring{Links: [][]gpu.Link{
		{0, 32, 64},
		{32, 0, 128},
		{64, 128, 0},
	}})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(links.Choose(gpu.SetOf(0, 1, 2), &gpu.Request{Count: 2, Include: gpu.SetOf(0)}))
	// Output: {0,2} true
}

func ExampleRuns() {
	ring, err := gpu.Runs(6, gpu.RunOptions{Wrap: true})
	if err != nil {
		log.Fatal(err)
	}
	var node gpu.State
	if err := node.Configure(gpu.Devices{Count: 6, Allowed: ring}); err != nil {
		log.Fatal(err)
	}
	if _, err := node.Take(&gpu.Request{Count: 2}, gpu.Grant{Devices: gpu.SetOf(1, 3)}); err != nil {
		log.Fatal(err)
	}
	grant, _ := node.Choose(&gpu.Request{Count: 3})
	fmt.Println(grant.Devices, node.Fits(&gpu.Request{Count: 4}))
	// Output: {0,4,5} false
}

func ExampleNewMIG() {
	profiles, err := gpu.Profiles("A100-40GB")
	if err != nil {
		log.Fatal(err)
	}
	mig, err := gpu.NewMIG(profiles, gpu.MIGOptions{Repartition: true})
	if err != nil {
		log.Fatal(err)
	}
	var node gpu.State
	if err := node.Configure(gpu.Devices{Count: 1, MIG: mig}); err != nil {
		log.Fatal(err)
	}
	for _, profile := range []string{"3g.20gb", "4g.20gb"} {
		request := &gpu.Request{Profile: profile}
		grant, _ := node.Choose(request)
		if _, err := node.Take(request, grant); err != nil {
			log.Fatal(err)
		}
		fmt.Println(profile, "on slices", gpu.Set(grant.Slices))
	}
	// Output:
	// 3g.20gb on slices {4,5,6,7}
	// 4g.20gb on slices {0,1,2,3}
}

func ExampleNewCards() {
	cards, err := gpu.NewCards(gpu.Card{Memory: 24 << 30, MaxTenants: 10}, gpu.Card{Memory: 80 << 30, MaxTenants: 10})
	if err != nil {
		log.Fatal(err)
	}
	var node gpu.State
	if err := node.Configure(gpu.Devices{Count: 2, Cards: cards}); err != nil {
		log.Fatal(err)
	}
	fmt.Println(node.Copies(&gpu.Request{Memory: 60 << 30}), "of 60 GiB,", node.Copies(&gpu.Request{Memory: 8 << 30}), "of 8 GiB")
	// Output: 1 of 60 GiB, 13 of 8 GiB
}

func ExampleState_Instances() {
	profiles, err := gpu.Profiles("A100-40GB")
	if err != nil {
		log.Fatal(err)
	}
	mig, err := gpu.NewMIG(profiles, gpu.MIGOptions{Repartition: true})
	if err != nil {
		log.Fatal(err)
	}
	var node gpu.State
	if err := node.Configure(gpu.Devices{Count: 2, MIG: mig, Unhealthy: gpu.SetOf(0)}); err != nil {
		log.Fatal(err)
	}
	request := &gpu.Request{Profiles: []string{"1g.5gb", "2g.10gb", "3g.20gb"}, OneDevice: true}
	grant, _ := node.Choose(request)
	for device, instance := range node.Instances(request, grant) {
		fmt.Println(instance.Profile, "on device", device, "from slice", instance.Start)
	}
	// Output:
	// 2g.10gb on device 1 from slice 0
	// 1g.5gb on device 1 from slice 2
	// 3g.20gb on device 1 from slice 4
}
