package cli

import (
	"github.com/spf13/cobra"

	"github.com/snug/snug/kube/internal/cli/apply"
	"github.com/snug/snug/kube/internal/cli/options"
)

func newApplyCommand() *cobra.Command {
	command := apply.Command{Common: &options.Common{Source: options.Source{Live: true}}}
	var planFlags options.PlanFlags
	var driverFlags apply.Flags
	cmd := &cobra.Command{
		Use:   "apply",
		Short: "Execute a plan: free nodes, or make room for a pending pod",
		Long: `Plan as repack does, show the plan, ask for confirmation, and execute it on the
cluster of the current context.

Pods are evicted through the Eviction API, so PodDisruptionBudgets hold. A
workload without one loses one replica at a time, or a Deployment's
maxUnavailable. Its last Ready replica is never evicted: it is handed over if
its Deployment can surge, and otherwise stays unless --allow downtime is given.
Jobs and the victims of --preempt are exempt from these rules.

If you may create pods, each workload's replacement is first checked with a
server-side dry run. A run starts with one move, and starts no eviction while a
replacement is failing. A replacement can still fail for a reason that no check
shows; if a workload is left with fewer Ready replicas, the exit status is 1.

Only the nodes that are being drained are cordoned. Freed nodes are left empty
with a PreferNoSchedule taint, so they take pods that fit nowhere else until an
autoscaler or you remove them. Other cordons, taints and extra replicas are
reverted, after Ctrl-C too. After a kill, the next run or --undo reverts them.`,
		Example: `  # Free as many nodes as possible
  kubectl snug apply

  # Unattended, with headroom and limits
  kubectl snug apply --yes --headroom 15 --max-moves 20 --time-limit 30m

  # For a script that deletes the freed nodes
  kubectl snug apply --yes --leave-cordoned -o json

  # Make room for a pending pod or gang
  kubectl snug apply --for ml/train

  # Return freed nodes to service, and clean up after a run that was killed
  kubectl snug apply --undo`,
		Args: rejectArguments("apply reads the cluster itself"),
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if command.Plan, err = planFlags.Parse(cmd); err != nil {
				return err
			}
			if command.Driver, err = driverFlags.DriverOptions(); err != nil {
				return err
			}
			command.Common.PodLabelKeys = command.Plan.PodLabelKeys()
			command.Stdin, command.Stdout, command.Stderr = cmd.InOrStdin(), cmd.OutOrStdout(), cmd.ErrOrStderr()
			return command.Run(cmd.Context())
		},
	}
	f := cmd.Flags()
	f.BoolVarP(&command.Yes, "yes", "y", false, "do not ask for confirmation; required without a terminal")
	f.BoolVar(&command.Undo, "undo", false, "only return freed nodes to service, and revert the changes of a run that was killed")
	f.DurationVar(&command.TimeLimit, "time-limit", 0, "stop the whole run after this long, keeping the nodes freed so far (default no limit)")
	driverFlags.AddFlags(cmd)
	command.Common.AddFlags(cmd)
	command.Common.Scoring.AddFlags(cmd)
	planFlags.AddSearchFlags(cmd)
	planFlags.AddGoalFlags(cmd)
	return cmd
}
