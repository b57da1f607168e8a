package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/snug/snug/examples/internal/command"
	"github.com/snug/snug/internal/textio"
	"github.com/snug/snug/internal/traces/replay"
)

const (
	maxSeeds       = 10_000
	generatedNodes = 400
)

func readExperiment(args []string, stderr io.Writer) (*experiment, error) {
	e := new(experiment)
	var names []string
	for _, p := range replay.Policies() {
		names = append(names, p.Name)
	}
	flags := flag.NewFlagSet("replay", flag.ContinueOnError)
	nodes := flags.String("nodes", "", "CSV `file` of nodes: sn, cpu_milli, memory_mib, gpu, model")
	pods := flags.String("pods", "", "CSV `file` of pods: name, cpu_milli, memory_mib, num_gpu, gpu_milli, gpu_spec")
	policies := flags.String("policy", strings.Join(names, ","), "`names` of the policies to compare")
	flags.Float64Var(&e.protocol.Load, "load", 1.3, "demand to offer, as a multiple of the GPUs, or without any of CPU or memory;\n0 replays the files in their own order, once")
	flags.Float64Var(&e.protocol.Turnover, "turnover", 0, "go on for this many times as many arrivals again, while pods leave to hold the load")
	flags.IntVar(&e.seeds, "seeds", 10, "how many runs to average")
	flags.Uint64Var(&e.protocol.Seed, "seed", 42, "seed of the first run; the others count up from it")
	flags.BoolVar(&e.learn, "learn", false, "hide the pod list from fgd and snug, which then learn the mix from the arrivals")
	flags.BoolVar(&e.json, "json", false, "print a line of JSON for each policy")
	flags.StringVar(&e.placements, "placements", "", "write the last policy's first run to a CSV `file` of pod, node and gpus")
	e.timed.defineFlags(flags)

	err := command.ParseFlags(flags, args, stderr, "name files with -nodes and -pods, and join policies with commas")
	e.timed.on = e.timed.on || e.timed.jobs != ""
	switch err = cmp.Or(err, checkMode(flags, e.timed.on), command.CheckRange("seeds", e.seeds, 1, maxSeeds)); {
	case err != nil:
		return nil, err
	case (*nodes == "") != (*pods == ""):
		return nil, errors.New("give both -nodes and -pods, or neither")
	case sameFile(e.placements, *nodes) || sameFile(e.placements, *pods):
		return nil, fmt.Errorf("-placements would overwrite the input %s", e.placements)
	}
	for name := range strings.SplitSeq(*policies, ",") {
		p, ok := replay.PolicyNamed(strings.ToLower(strings.TrimSpace(name)))
		if !ok {
			return nil, fmt.Errorf("no policy is called %s; expected any of %s", textio.Quote(name), strings.Join(names, ", "))
		}
		if !slices.ContainsFunc(e.policies, func(q replay.Policy) bool { return q.Name == p.Name }) {
			e.policies = append(e.policies, p)
		}
	}
	if e.placements != "" && len(e.policies) > 1 {
		fmt.Fprintf(stderr, "-placements records the last policy, %s.\n", e.policies[len(e.policies)-1].Name)
	}
	if e.protocol.Load == 0 || e.timed.on && !e.timed.isRandomized() {
		e.seeds = 1 // the run is deterministic
	}
	if e.timed.on {
		return e, e.timed.loadJobs(stderr)
	}
	if *nodes == "" {
		fmt.Fprintln(stderr, "No -nodes or -pods: using a generated cluster and pods. See -help.")
		e.trace = replay.GenerateGPU(generatedNodes, 3)
		return e, nil
	}
	e.trace, err = replay.ReadTrace(*nodes, *pods)
	return e, err
}

// checkMode returns an error for a flag that has no effect in the selected mode.
func checkMode(flags *flag.FlagSet, timed bool) (err error) {
	flags.Visit(func(f *flag.Flag) {
		switch {
		case timed && slices.Contains(fillFlags, f.Name):
			err = fmt.Errorf("-%s does not go with -jobs or -timed", f.Name)
		case !timed && slices.Contains(timedFlags, f.Name):
			err = fmt.Errorf("-%s needs -jobs or -timed", f.Name)
		}
	})
	return err
}

func sameFile(a, b string) bool {
	x, errX := os.Stat(a)
	y, errY := os.Stat(b)
	return errX == nil && errY == nil && x.Mode().IsRegular() && os.SameFile(x, y)
}
