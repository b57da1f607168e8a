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

func newReportCommand() *cobra.Command {
	var flags options.Common
	var planFlags options.PlanFlags
	cmd := &cobra.Command{
		Use:   "report",
		Short: "Show how much capacity is stranded, why, and what a repack would free",
		Long: `Show, for each pool and resource, how much is allocated, how much of the rest
is usable, and how much is stranded and by what; the largest pod and gang that
still fit; why pods are pending; the impact of losing one node, rack or zone; and what a repack
would free.

Stranded capacity is what would remain free if the pool were filled with copies
of one of its own pods, averaged over the running and pending pods that request
the resource. The cause of a pending pod is "scatter" if there is enough free
capacity but it is fragmented across nodes, which a repack may fix, and
"shortage" if the total free capacity is too small.`,
		Example: `  # Report on the cluster of the current context
  kubectl snug report --live

  # The same from a dump
  ` + options.DumpCommand + ` | kubectl snug report

  # With your own pools, racks and prices
  kubectl snug report -f cluster.json --pool-label team --fabric example.com/rack --prices prices.csv

  # Write a self-contained web page
  kubectl snug report --live -o html > report.html

  # Report on a generated cluster
  kubectl snug report --demo`,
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
				r, err := report.New(cmd.Context(), s, p, diagnostics)
				if err == nil && r.Plan != nil && flags.Output == printer.HTML {
					p.AddMoveNotes(r.Plan)
				}
				return htmlreport.Page{Report: r, Snapshot: s, Planner: p}, err
			})
		},
	}
	flags.Source.AddFlags(cmd)
	flags.AddFlags(cmd)
	flags.AllowHTML(cmd)
	planFlags.AddSearchFlags(cmd)
	return cmd
}
