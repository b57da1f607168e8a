package cli

import (
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/snug/snug/kube/internal/cli/apply"
	"github.com/snug/snug/kube/internal/cli/controller"
	"github.com/snug/snug/kube/internal/cli/options"
)

func newControllerCommand() *cobra.Command {
	o := controller.Options{Common: &options.Common{}}
	planFlags := options.PlanFlags{CombinesGoals: true}
	var driverFlags apply.Flags
	cmd := &cobra.Command{
		Use:   "controller",
		Short: "Free nodes continuously, in the pools that you name",
		Long: `Plan at every --interval, and execute the plans under the rules of apply.

It changes only the pools that --pool names, and asks for no confirmation.
Without --pool it changes nothing, and logs and exports what it would do. It
refuses a pool that Karpenter consolidates itself.

A node is freed once it has been at or below --threshold for --unneeded-for, and
no node has joined its pool or returned to service for --delay-after-add. A freed
node is left empty with a PreferNoSchedule taint, which it loses when it takes
pods again. While the replacement of an evicted pod is failing, nothing is
evicted, even after a restart; afterwards that workload is not moved for --backoff.

Logs are JSON, on standard error. --metrics-address serves /metrics, /healthz and
/readyz. Replicas elect a leader with a Lease in --lock-namespace.

The flags --yes, --exact, --output and --namespace of apply are accepted, and have
no effect.`,
		Example: `  # See what it would do, without waiting for the delays
  kubectl snug controller --unneeded-for 0s --delay-after-add 0s

  # Consolidate one pool, and make room in it for pods that fragmentation keeps pending
  kubectl snug controller --pool general --make-room`,
		Args: rejectArguments("name pools with --pool"),
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			for _, name := range controllerExcludedFlags {
				if cmd.Flags().Changed(name) {
					return fmt.Errorf("--%s is a flag of apply, and the controller does not support it", name)
				}
			}
			if o.Plan, err = planFlags.Parse(cmd); err != nil {
				return err
			}
			if o.Driver, err = driverFlags.DriverOptions(); err != nil {
				return err
			}
			if len(o.Pools) > 0 {
				o.Pools = strings.Split(strings.Join(o.Pools, ","), ",")
			}
			o.Logger = slog.New(slog.NewJSONHandler(cmd.ErrOrStderr(), nil))
			ctx, stop := apply.CancelOnSignal(cmd.Context())
			defer stop()
			return controller.Run(ctx, o)
		},
	}
	f := cmd.Flags()
	f.StringArrayVar(&o.Pools, "pool", nil, "change the pool `NAME`; repeatable, or separated by commas (default none, which changes nothing)")
	f.DurationVar(&o.Interval, "interval", 10*time.Second, "plan this often")
	f.DurationVar(&o.UnneededFor, "unneeded-for", 10*time.Minute, "free a node only after it has been unneeded for this long")
	f.DurationVar(&o.DelayAfterAdd, "delay-after-add", 10*time.Minute, "free no node for this long after one joins its pool or returns to service")
	f.DurationVar(&o.Backoff, "backoff", time.Hour, "do not move a workload for this long after a failed move; doubles with each failure, up to 16 times")
	f.BoolVar(&o.MakeRoom, "make-room", false, "also move pods to make room for pods and gangs that have been unschedulable for three intervals")
	f.StringVar(&o.MetricsAddress, "metrics-address", "", "serve metrics and health probes at `HOST:PORT`, without authentication (default none)")
	f.DurationVar(&o.TimeLimit, "time-limit", 0, "stop executing a plan after this long (default no limit)")
	f.BoolP("yes", "y", false, "has no effect, because --pool is the consent")
	driverFlags.AddFlags(cmd)
	o.Common.AddFlags(cmd)
	o.Common.Scoring.AddFlags(cmd)
	planFlags.AddSearchFlags(cmd)
	planFlags.AddGoalFlags(cmd)
	for _, name := range append([]string{"yes", "exact", "output", "namespace"}, controllerExcludedFlags...) {
		f.Lookup(name).Hidden = true
	}
	f.Lookup("rebalance").Usage = "also relieve the nodes whose usage is above this `PERCENT`: 80, or cpu=80,memory=85"
	threshold := f.Lookup("threshold")
	threshold.DefValue = "50"
	_ = threshold.Value.Set(threshold.DefValue) // a string flag accepts any value
	return cmd
}

// controllerExcludedFlags are the flags of apply that the controller does not support. Without
// steering, the stepper may cordon any node that a replacement must avoid, in any pool.
var controllerExcludedFlags = []string{"for", "preempt", "replace", "now", "no-steer"}
