package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/snug/snug/kube/internal/cli/explain"
	"github.com/snug/snug/kube/internal/cli/options"
	"github.com/snug/snug/kube/internal/cli/printer"
	"github.com/snug/snug/kube/internal/cli/snapshot"
)

func newExplainCommand() *cobra.Command {
	var flags options.Common
	var top int
	cmd := &cobra.Command{
		Use:   "explain [NAMESPACE/NAME...]",
		Short: "Show where each pending pod fits, or why it fits nowhere",
		Long: `For each pending pod, show which nodes it fits and how kube-scheduler would rank
them, or why it fits nowhere. For each pending gang, also show whether it fits
as a whole. Name pods or gangs to see only those.

Each is evaluated alone, as if it were next in the queue. Constraints that are not
modelled, such as unbound volume claims, are listed with the pod.`,
		Example: `  # Why are these pods pending?
  kubectl snug explain --live

  # The same from a dump
  ` + options.DumpCommand + ` | kubectl snug explain

  # Would a pod that is not yet created fit?
  kubectl snug explain -f cluster.json -f pod.yaml

  # Rank one pod's nodes for bin packing, and list every node's result
  kubectl snug explain shop/web-22 --demo --strategy MostAllocated -o wide

  # Follow the scheduler's own configuration
  kubectl snug explain -f cluster.json --config scheduler.yaml -o json

  # Do the pods labelled with one job fit in one rack?
  kubectl snug explain -f cluster.json --gang-label job --required-level example.com/rack`,
		RunE: func(cmd *cobra.Command, names []string) error {
			if top < 1 {
				return fmt.Errorf("--top: got %d, expected a value >= 1", top)
			}
			return runQuery(cmd, &flags, func(s *snapshot.Snapshot, diagnostics *printer.Diagnostics) (printer.Result, error) {
				return explain.New(s, names, top, diagnostics)
			})
		},
	}
	flags.Source.AddFlags(cmd)
	flags.AddFlags(cmd)
	flags.Scoring.AddFlags(cmd)
	cmd.Flags().IntVar(&top, "top", 3, "rank the best `N` nodes")
	return cmd
}
