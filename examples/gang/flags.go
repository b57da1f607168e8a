package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"path/filepath"
	"strings"

	"github.com/snug/snug/examples/internal/command"
	"github.com/snug/snug/internal/traces/input"
	"github.com/snug/snug/topology"
)

const builtIn = `
SwitchName=core Switches=spine[1-2]
SwitchName=spine1 Switches=leaf[1-4]
SwitchName=spine2 Switches=leaf[5-8]
`

// options holds the parsed command-line flags.
type options struct {
	fabric   *topology.Fabric
	busy     []string
	part     topology.Part
	required string
	json     bool
}

func parseFlags(args []string, stdin io.Reader, stderr io.Writer) (opts options, err error) {
	flags := flag.NewFlagSet("gang", flag.ContinueOnError)
	file := flags.String("topology", "", "Slurm's topology.conf or topology.yaml, or - for a topology.conf on standard input (default: a built-in `file`)")
	name := flags.String("name", "", "the `topology` to use from a .yaml file (default: the cluster's default)")
	busy := flags.String("busy", "", "nodes in use, as a host `list` such as gpu[01-03,12]")
	flags.IntVar(&opts.part.Count, "n", 0, "number of nodes to choose")
	flags.StringVar(&opts.required, "require", "", "keep the job in one domain of this `level`: leaf, spine, core, block, block32...")
	flags.IntVar(&opts.part.Segment, "segment", 0, "keep each run of this many ranks under one leaf switch, or in one block")
	flags.BoolVar(&opts.json, "json", false, `print {"nodes": [in rank order]} instead of a drawing`)
	if err := command.ParseFlags(flags, args, stderr, "see -help"); err != nil {
		return opts, err
	}
	if opts.part.Count < 1 {
		return opts, errors.New("-n must give the number of nodes, 1 or more")
	}
	if opts.busy, err = topology.ExpandHostlist(*busy); err != nil {
		return opts, fmt.Errorf("-busy: %w", err)
	}
	if opts.fabric, err = readFabric(*file, *name, stdin, stderr); err != nil {
		return opts, err
	}
	for _, warning := range opts.fabric.Warnings() {
		fmt.Fprintln(stderr, "warning:", warning)
	}
	if levels := opts.fabric.Levels(); opts.part.Segment != 0 {
		opts.part.Within = levels[len(levels)-2]
	}
	return opts, nil
}

func readFabric(path, name string, stdin io.Reader, stderr io.Writer) (*topology.Fabric, error) {
	switch extension := strings.ToLower(filepath.Ext(path)); {
	case extension == ".yaml" || extension == ".yml":
		return input.ReadFile(path, nil, func(r io.Reader) (*topology.Fabric, error) { return parseYAML(r, name) })
	case name != "":
		return nil, errors.New("-name is for a -topology file that ends in .yaml")
	case path != "":
		return input.ReadFile(path, stdin, topology.ParseSlurm)
	}
	fmt.Fprintln(stderr, "Using a built-in, generated fabric of 64 nodes.")
	text := builtIn
	for leaf := 1; leaf <= 8; leaf++ {
		text += fmt.Sprintf("SwitchName=leaf%d Nodes=gpu[%02d-%02d]\n", leaf, 8*leaf-7, 8*leaf)
	}
	return topology.ParseSlurm(strings.NewReader(text))
}
