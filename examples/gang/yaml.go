package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/snug/snug/internal/textio"
	"github.com/snug/snug/topology"
)

// These are the limits of topology.ParseSlurm.
const (
	maxYAMLBytes = 16 << 20
	maxNames     = 1 << 20
)

// A slurmTopology is one entry of Slurm's topology.yaml. A key that is not listed here
// is an error, so that a misspelt one cannot leave a block empty.
type slurmTopology struct {
	Name    string       `yaml:"topology"`
	Default bool         `yaml:"cluster_default"`
	Tree    *slurmTree   `yaml:"tree"`
	Block   *slurmBlocks `yaml:"block"`

	// These keys are accepted and ignored, so that the file's other topologies remain usable.
	OneNodeSelect bool      `yaml:"enable_one_node_select"`
	Flat          yaml.Node `yaml:"flat"`
	Ring          yaml.Node `yaml:"ring"`
	Torus         yaml.Node `yaml:"torus3d"`
}

type slurmTree struct {
	Switches []slurmSwitch `yaml:"switches"`
}

type slurmSwitch struct {
	Name     string `yaml:"switch"`
	Children string `yaml:"children"`
	Nodes    string `yaml:"nodes"`
}

type slurmBlocks struct {
	Sizes  []int        `yaml:"block_sizes"`
	Blocks []slurmBlock `yaml:"blocks"`
}

type slurmBlock struct {
	Name  string `yaml:"block"`
	Nodes string `yaml:"nodes"`
}

// parseYAML returns the named topology of a topology.yaml. With no name it is the
// first that is the cluster's default, or the only one.
func parseYAML(r io.Reader, name string) (*topology.Fabric, error) {
	text, err := textio.Read(r, maxYAMLBytes)
	if err != nil {
		return nil, err
	}
	var all []slurmTopology
	decoder := yaml.NewDecoder(strings.NewReader(text))
	decoder.KnownFields(true)
	if err := decoder.Decode(&all); err != nil && !errors.Is(err, io.EOF) {
		return nil, fmt.Errorf("expected a list of topologies, as in Slurm's topology.yaml: %s", strings.Join(strings.Fields(err.Error()), " "))
	}
	chosen := slices.IndexFunc(all, func(t slurmTopology) bool {
		return name == "" && (t.Default || len(all) == 1) || name != "" && t.Name == name
	})
	if chosen < 0 {
		var names []string
		for _, t := range all {
			names = append(names, t.Name)
		}
		if names == nil {
			return nil, errors.New("the file lists no topology")
		}
		return nil, fmt.Errorf("choose a topology with -name; the file has %s", textio.Quote(strings.Join(names, ", ")))
	}
	fabric, err := all[chosen].buildFabric()
	if err != nil {
		return nil, fmt.Errorf("in %s: %w", textio.Quote(all[chosen].Name), err)
	}
	return fabric, nil
}

func (t slurmTopology) buildFabric() (fabric *topology.Fabric, err error) {
	var listErr error // the first error of any host list
	nameCount := 0
	expandList := func(list string) (names []string) {
		if listErr == nil {
			names, listErr = topology.ExpandHostlist(list)
		}
		if nameCount += len(names); nameCount > maxNames {
			listErr = fmt.Errorf("more than %d names", maxNames)
		}
		return names
	}
	switch {
	case (t.Tree == nil) == (t.Block == nil):
		err = errors.New("expected either a tree or a block topology; flat, ring and torus3d are not supported")
	case t.Tree != nil:
		var switches []topology.Switch
		for _, s := range t.Tree.Switches {
			switches = append(switches, topology.Switch{Name: s.Name, Nodes: expandList(s.Nodes), Switches: expandList(s.Children)})
		}
		fabric, err = topology.FromSwitches(switches)
	default:
		var blocks []topology.Block
		for _, b := range t.Block.Blocks {
			blocks = append(blocks, topology.Block{Name: b.Name, Nodes: expandList(b.Nodes)})
		}
		fabric, err = topology.FromBlocks(blocks, t.Block.Sizes)
	}
	return fabric, cmp.Or(listErr, err)
}
