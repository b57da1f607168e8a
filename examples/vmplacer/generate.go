package main

import (
	"fmt"
	"math/rand/v2"

	"github.com/snug/snug/fit"
)

// The resources. Their names and units are this program's own.
const (
	cpu = "vcpu" // in thousandths
	ram = "ram"  // in MiB
)

const linux, windows = "Linux", "Windows"

func newResources(vcpus, gib int64) fit.Resources {
	return fit.Resources{cpu: vcpus * 1000, ram: gib << 10}
}

type host struct {
	name      string
	capacity  fit.Resources
	watts     int64 // drawn whenever it is on
	licensed  bool  // for Windows
	systemCPU int64 // CPU that no VM accounts for, and only a measurement shows
}

type flavor struct {
	name string
	size fit.Resources
}

var flavors = []flavor{{"small", newResources(2, 4)}, {"medium", newResources(4, 16)}, {"large", newResources(8, 32)}, {"huge", newResources(16, 64)}}

type vm struct {
	id          string
	flavor      flavor
	os          string
	passthrough bool          // it holds a device of its host, and cannot migrate
	usage       fit.Resources // at its peak
}

func (v *vm) String() string {
	return fmt.Sprintf("%s (%s, %s)", v.id, v.flavor.name, v.os)
}

// makeHosts returns n hosts. Every second host draws more power, and every fourth has a Windows
// licence. A process outside any VM uses half of the first host's CPU.
func makeHosts(n int) []host {
	hosts := make([]host, n)
	for i := range hosts {
		hosts[i] = host{name: fmt.Sprint("host-", i+1), capacity: newResources(64, 256), watts: 300 + int64(i%2)*200, licensed: i%4 == 2}
	}
	hosts[0].systemCPU = 32_000
	return hosts
}

// makeVMs returns n VMs that, like real ones, use much less than they request.
func makeVMs(n int, seed uint64) []*vm {
	random := rand.New(rand.NewPCG(seed, 0))
	vms := make([]*vm, n)
	for i := range vms {
		f := flavors[[]int{0, 0, 0, 1, 1, 1, 1, 2, 2, 3}[random.Uint64N(10)]]
		vms[i] = &vm{
			id:          fmt.Sprintf("vm-%02d", i+1),
			flavor:      f,
			os:          []string{linux, linux, linux, linux, windows}[random.Uint64N(5)],
			passthrough: random.Uint64N(30) == 0,
			usage: fit.Resources{
				cpu: f.size[cpu] * (15 + random.Int64N(60)) / 100,
				ram: f.size[ram] * (30 + random.Int64N(50)) / 100,
			},
		}
	}
	return vms
}
