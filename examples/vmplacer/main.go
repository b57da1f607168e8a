// Vmplacer is a small placer of virtual machines that does not use Kubernetes. By day it places VMs
// under a ceiling on measured usage. At night it reduces their reservations to their usage,
// migrates them off the hosts that are not needed, and powers those hosts off. When usage rises
// again, it relieves the overloaded hosts.
//
// Read fleet.go for the placer, night.go and noon.go for the plans, migrate.go for their execution,
// and report.go for concurrent readers of a snapshot. The hosts and VMs are generated in
// generate.go; -h lists the flags that size them.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"

	"github.com/snug/snug/examples/internal/command"
	"github.com/snug/snug/fit"
)

func main() { os.Exit(run(os.Args[1:], os.Stdout, os.Stderr)) }

// run returns the exit status: 2 for bad flags, 1 for a failure.
func run(args []string, stdout, stderr io.Writer) int {
	flags := flag.NewFlagSet("vmplacer", flag.ContinueOnError)
	hosts := flags.Int("hosts", 6, "number of hosts, from 1 to 100")
	vms := flags.Int("vms", 45, "number of VMs that arrive, from 0 to 1000")
	target := flags.Int("target", 80, "fill no host past this `percent`, from 1 to 100")
	seed := flags.Uint64("seed", 1, "seed for the VMs")
	err := command.ParseFlags(flags, args, stderr, "see -help")
	err = cmp.Or(err, command.CheckRange("hosts", *hosts, 1, 100), command.CheckRange("vms", *vms, 0, 1000), command.CheckRange("target", *target, 1, 100))
	if err != nil {
		return command.ReportError(stderr, "vmplacer", err)
	}

	fmt.Fprintf(stderr, "vmplacer: running on generated input: %d hosts, %d VMs, seed %d\n", *hosts, *vms, *seed)
	f, err := newFleet(makeHosts(*hosts), *target)
	if err == nil {
		err = runDay(stdout, f, makeVMs(*vms, *seed))
	}
	if err == nil {
		err = runNight(context.Background(), stdout, f)
	}
	if err == nil {
		err = runNoon(context.Background(), stdout, f)
	}
	if err != nil {
		fmt.Fprintln(stderr, "vmplacer:", err)
		return 1
	}
	return 0
}

// runDay starts the VMs as they arrive, and measures the hosts after every tenth VM.
func runDay(w io.Writer, f *fleet, arrivals []*vm) error {
	fmt.Fprintf(w, "Day: %d VMs arrive, and no host may be filled past %d%%.\n", len(arrivals), f.target)
	fmt.Fprintln(w, "A runaway process uses half the CPU of host-1, which only measuring shows.")
	for i, v := range arrivals {
		if i%10 == 0 {
			if err := f.measureUsage(); err != nil {
				return err
			}
		}
		if err := f.startVM(v); errors.Is(err, fit.ErrNoFit) {
			fmt.Fprintf(w, "  %v %v\n", v, err)
		} else if err != nil {
			return err
		}
	}
	return f.measureUsage()
}
