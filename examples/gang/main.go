// Gang chooses whole nodes for one job, as close together as a Slurm
// topology.conf or topology.yaml allows, and draws them.
//
//	gang -topology topology.conf -busy 'gpu[01-03,12]' -n 6
//
// It exits with 0 if it chose, 1 if the job does not fit, and 2 on bad input.
// With no arguments it works on a small built-in fabric.
package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/snug/snug/examples/internal/command"
	"github.com/snug/snug/fit"
	"github.com/snug/snug/topology"
)

func main() { os.Exit(run(os.Args[1:], os.Stdin, os.Stdout, os.Stderr)) }

func run(args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	return command.ReportError(stderr, "gang", placeGang(args, stdin, stdout, stderr))
}

func placeGang(args []string, stdin io.Reader, stdout, stderr io.Writer) error {
	if len(args) == 0 || len(args) == 1 && (args[0] == "-json" || args[0] == "--json") {
		args = append([]string{"-busy", "gpu[01-05,09-13,17-21,25-29,33-34,41-45,49-56,58-64]", "-n", "9"}, args...)
		fmt.Fprintln(stderr, "No job given: choosing 9 nodes on a partly busy cluster. See -help.")
	}
	opts, err := parseFlags(args, stdin, stderr)
	if err != nil {
		return err
	}
	c, err := newGangCluster(opts.fabric, opts.busy)
	if err != nil {
		return err
	}
	chosen, err := c.chooseNodes(opts)
	switch {
	case err != nil:
		return err
	case opts.json:
		err = json.NewEncoder(stdout).Encode(chosen)
	default:
		err = c.drawFabric(stdout, chosen)
	}
	if chosen.Reason != "" {
		return cmp.Or(err, command.ErrNoFit)
	}
	if top := c.levels[0]; chosen.Spans[top] > 1 {
		fmt.Fprintf(stderr, "warning: the file does not join the %d domains chosen at the top level; -require %s forbids that\n", chosen.Spans[top], top)
	}
	return err
}

// A gangCluster is a cluster of the fabric's nodes, each with capacity for one member.
type gangCluster struct {
	cluster *fit.Cluster
	levels  []string
	placer  *topology.Placer
	member  fit.Shape
}

func newGangCluster(fabric *topology.Fabric, busy []string) (*gangCluster, error) {
	cluster := fit.NewCluster()
	for _, name := range fabric.Nodes() {
		if _, err := cluster.AddNode(fit.Node{Name: name, Capacity: fit.Resources{fit.Pods: 1}}); err != nil {
			return nil, err
		}
	}
	member, err := cluster.Compile(fit.Request{})
	if err != nil {
		return nil, err
	}
	for _, name := range busy {
		node, ok := cluster.LookupNode(name)
		if !ok {
			return nil, fmt.Errorf("-busy: the topology has no node %q; its first is %q", name, fabric.Nodes()[0])
		}
		if _, err := cluster.Record(name, member, fit.Pick{Node: node}); err != nil {
			return nil, err
		}
	}
	return &gangCluster{cluster, fabric.Levels(), topology.NewPlacer(cluster, fabric), member}, nil
}

// A selection holds either the nodes in rank order and the domains that they span, or the reason
// why the job does not fit.
type selection struct {
	Nodes  []string       `json:"nodes"`
	Spans  map[string]int `json:"spans,omitempty"`
	Reason string         `json:"reason,omitempty"`
}

func (c *gangCluster) chooseNodes(opts options) (selection, error) {
	chosen := selection{Nodes: []string{}, Spans: map[string]int{}}
	if opts.part.Count > max(c.cluster.NumNodes(), topology.MaxMembers) {
		chosen.Reason = fmt.Sprintf("the topology has only %d nodes", c.cluster.NumNodes())
		return chosen, nil
	}
	opts.part.Shape = c.member
	var result topology.Result
	err := c.placer.Best(&result, topology.Gang{Parts: []topology.Part{opts.part}, Required: opts.required})
	if errors.Is(err, fit.ErrNoFit) {
		chosen.Reason = result.Refusal.String()
		return chosen, nil
	}
	for _, m := range result.Members {
		chosen.Nodes = append(chosen.Nodes, c.cluster.NodeName(m.Pick.Node))
	}
	for i, n := range result.Spans {
		chosen.Spans[c.levels[i]] = n
	}
	return chosen, err
}
