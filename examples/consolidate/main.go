// Consolidate simulates a day of arrivals, departures, scale-up and scale-down
// under four policies, and shows what each costs in node-hours and in moves.
//
//	consolidate -peak 2000 -threshold 75 -seed 7
//
// The workload is generated. It exits with 2 on bad input.
package main

import (
	"cmp"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/snug/snug/examples/internal/command"
)

const maxPeak = 100_000

func main() { os.Exit(run(os.Args[1:], os.Stdout, os.Stderr)) }

func run(args []string, stdout, stderr io.Writer) int {
	return command.ReportError(stderr, "consolidate", runSimulation(args, stdout, stderr))
}

func runSimulation(args []string, stdout, stderr io.Writer) error {
	flags := flag.NewFlagSet("consolidate", flag.ContinueOnError)
	peak := flags.Int("peak", 800, "about how many `items` run at the busiest hour")
	threshold := flags.Int("threshold", 75, "a node at or below this `percent` of CPU and memory may be drained")
	seed := flags.Uint64("seed", 1, "seed of the workload")
	asJSON := flags.Bool("json", false, "print a line of JSON for each policy")
	err := command.ParseFlags(flags, args, stderr, "see -help")
	if err := cmp.Or(err, command.CheckRange("peak", *peak, 1, maxPeak), command.CheckRange("threshold", *threshold, 0, 100)); err != nil {
		return err
	}
	jobs := generateJobs(*peak, *seed)
	fmt.Fprintf(stderr, "Simulating a generated day of %d items on nodes of 32 CPUs and 128 GiB. See -help.\n", len(jobs))
	var outcomes []outcome
	for _, p := range policies {
		o, err := simulateDay(p, jobs, *threshold)
		if err != nil {
			return fmt.Errorf("%s: %w", p.name, err)
		}
		outcomes = append(outcomes, o)
	}
	if !*asJSON {
		return drawOutcomes(stdout, outcomes)
	}
	for _, o := range outcomes {
		if err := json.NewEncoder(stdout).Encode(o); err != nil {
			return err
		}
	}
	return nil
}

func drawOutcomes(w io.Writer, outcomes []outcome) error {
	maxNodes := 1
	for _, o := range outcomes {
		maxNodes = max(maxNodes, slices.Max(o.Nodes))
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "policy\tnode-hours\tmoves\tadded\tremoved\treversals\tnodes by hour, up to %d\n", maxNodes)
	bars := []rune("▁▂▃▄▅▆▇█")
	for _, o := range outcomes {
		var line strings.Builder
		for _, nodes := range o.Nodes {
			line.WriteRune(bars[nodes*(len(bars)-1)/maxNodes])
		}
		fmt.Fprintf(table, "%s\t%.0f\t%d\t%d\t%d\t%d\t%s\n", o.Policy, o.NodeHours, o.Moves, o.Added, o.Removed, o.Reversals, &line)
	}
	fmt.Fprintf(table, "\nPerfect packing at every minute would take %.0f node-hours.\n", outcomes[0].MinNodeHours)
	fmt.Fprintf(table, "A reversal is a node added within %d minutes of removing one.\n", delay)
	return table.Flush()
}
