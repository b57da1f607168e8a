package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"io"

	"github.com/snug/snug/examples/internal/command"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/traces/input"
)

// options holds the parsed command-line flags.
type options struct {
	links   *gpu.Links
	allowed *gpu.Allowed
	free    gpu.Set
	request gpu.Request
	json    bool
}

func parseFlags(args []string, stdin io.Reader, stderr io.Writer) (options, error) {
	var opts options
	flags := flag.NewFlagSet("gpuselect", flag.ContinueOnError)
	topo := flags.String("topo", "", "`file` with the output of \"nvidia-smi topo -m\" or \"rocm-smi --showtopo\", or - for standard input")
	box := flags.String("box", "", "`name` of a built-in server in place of -topo, such as dgx-1v, dgx-h100 or pcie-8")
	runs := flags.String("runs", "", "allow only consecutive ids, of one `kind`: any, aligned or wrap")
	flags.IntVar(&opts.request.Count, "n", 2, "how many GPUs to choose")
	flags.IntVar(&opts.request.MaxNUMA, "max-numa", 0, "the most NUMA nodes to span (default any)")
	flags.BoolVar(&opts.json, "json", false, "print JSON in place of the drawing")
	flags.Func("free", "`ids` of the free GPUs, such as 0,1,4-7 (default all)", parseInto(&opts.free, gpu.ParseSet))
	flags.Func("include", "`ids` of GPUs that must be chosen", parseInto(&opts.request.Include, gpu.ParseSet))
	flags.Func("min-link", "the worst `link` allowed between two GPUs, such as PIX or NV1", parseInto(&opts.request.MinLink, gpu.ParseLink))
	flags.Func("min-nic", "the worst `link` allowed from a GPU to its nearest NIC", parseInto(&opts.request.MinNIC, gpu.ParseLink))

	err := command.ParseFlags(flags, args, stderr, "name a file with -topo, and join ids with commas")
	switch {
	case err != nil:
	case *topo != "" && *box != "":
		return opts, errors.New("give -topo or -box, not both")
	case opts.request.Count < 1:
		return opts, fmt.Errorf("-n is %d; expected at least 1", opts.request.Count)
	case *topo != "":
		opts.links, err = input.ReadFile(*topo, stdin, gpu.ParseTopo)
	case *box != "":
		opts.links, err = gpu.Box(*box)
	default:
		fmt.Fprintln(stderr, "No -topo: using a built-in DGX-1V.")
		opts.links, err = gpu.Box("dgx-1v")
	}
	if err != nil {
		return opts, err
	}

	count := opts.links.Len()
	all := gpu.Set(1)<<count - 1
	if !isFlagSet(flags, "free") {
		opts.free = all
	}
	if absent := (opts.free | opts.request.Include) &^ all; absent != 0 {
		return opts, fmt.Errorf("the node has no GPU %v; its ids run from 0 to %d", absent, count-1)
	}
	switch *runs {
	case "":
	case "any", "aligned", "wrap":
		opts.allowed, err = gpu.Runs(count, gpu.RunOptions{Aligned: *runs == "aligned", Wrap: *runs == "wrap"})
	default:
		err = fmt.Errorf("-runs is %q; expected any, aligned or wrap", *runs)
	}
	return opts, cmp.Or(err, opts.request.Validate())
}

// parseInto returns a flag function that parses its text into dst.
func parseInto[T any](dst *T, parse func(string) (T, error)) func(string) error {
	return func(text string) (err error) {
		*dst, err = parse(text)
		return err
	}
}

func isFlagSet(flags *flag.FlagSet, name string) (found bool) {
	flags.Visit(func(f *flag.Flag) { found = found || f.Name == name })
	return found
}
