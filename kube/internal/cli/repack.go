package cli

import (
	"github.com/spf13/cobra"

	"github.com/snug/snug/kube/internal/cli/htmlreport"
	"github.com/snug/snug/kube/internal/cli/options"
	"github.com/snug/snug/kube/internal/cli/planner"
	"github.com/snug/snug/kube/internal/cli/printer"
	"github.com/snug/snug/kube/internal/cli/report"
	"github.com/snug/snug/kube/internal/cli/snapshot"
)

func newRepackCommand() *cobra.Command {
	var flags options.Common
	var planFlags options.PlanFlags
	cmd := &cobra.Command{
		Use:   "repack",
		Short: "Plan the moves that free nodes, or make room for a pending pod",
		Long: `Plan the moves that free the most cost or the most nodes or, with --for, that
make room for a pending pod or gang. With --rebalance, plan the fewest moves
that relieve overloaded nodes, by the usage in metrics.k8s.io. It prints a plan
and changes nothing.

The plan is in waves. Cordon the nodes that it names, make one wave's moves, and
wait until those pods are Ready before the next. A move marked "handover" needs
its replacement to be Ready before the pod stops.

An evicted pod goes wherever the scheduler puts it, which may not be where the
plan says. The destinations show that there is room. To execute a plan, use
"kubectl snug apply", which replans after every step.

A pod moves only if its controller is known to re-create it, all its constraints
are modelled, and its workload can spare it. The other pods stay, each with the
reason and the flag that would allow the move, and the plan says how many more
nodes each --allow would free. Control-plane nodes, nodes that are not ready and
nodes with an annotation that forbids scale-down are never freed.`,
		Example: `  # Find the nodes that could be removed
  kubectl snug repack --live

  # The same from a dump
  ` + options.DumpCommand + ` | kubectl snug repack

  # Save the most money, with headroom and limits on disruption
  kubectl snug repack -f cluster.json --prices prices.yaml --headroom 15 --min-age 8h --max-moves 20

  # Make room for a pending gang
  kubectl snug repack --demo --for ml/train

  # Relieve the nodes that use more than 80% of their cpu or memory
  kubectl snug repack --live --rebalance 80

  # Make a plan that moves pods only to the scheduler's own choices
  kubectl snug repack -f cluster.json --evict-only --config scheduler.yaml -o json`,
		Args: rejectArguments("name a file with -f"),
		RunE: func(cmd *cobra.Command, _ []string) error {
			plan, err := planFlags.Parse(cmd)
			if err != nil {
				return err
			}
			flags.PodLabelKeys = plan.PodLabelKeys()
			return runQuery(cmd, &flags, func(s *snapshot.Snapshot, diagnostics *printer.Diagnostics) (printer.Result, error) {
				p, err := planner.New(s, &flags, plan, diagnostics)
				if err != nil {
					return nil, err
				}
				result, err := p.MakePlan(cmd.Context())
				if err != nil || flags.Output != printer.HTML {
					return result, err
				}
				r, err := report.Measure(s, p, diagnostics)
				if err != nil {
					return nil, err
				}
				r.Plan = result
				return htmlreport.Page{Report: r, Snapshot: s, Planner: p}, nil
			})
		},
	}
	flags.Source.AddFlags(cmd)
	flags.AddFlags(cmd)
	flags.AllowHTML(cmd)
	flags.Scoring.AddFlags(cmd)
	planFlags.AddSearchFlags(cmd)
	planFlags.AddGoalFlags(cmd)
	return cmd
}
