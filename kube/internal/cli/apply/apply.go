// Package apply implements the apply subcommand: it plans on a live cluster, asks for
// confirmation, and executes the plan with package drive.
package apply

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/client-go/rest"

	"github.com/snug/snug/kube/drive"
	"github.com/snug/snug/kube/internal/cli/loader"
	"github.com/snug/snug/kube/internal/cli/options"
	"github.com/snug/snug/kube/internal/cli/planner"
	"github.com/snug/snug/kube/internal/cli/printer"
	"github.com/snug/snug/kube/internal/live"
	"github.com/snug/snug/kube/internal/policy"
	"github.com/snug/snug/kube/internal/terminal"
	"github.com/snug/snug/repack"
)

// Flags holds the flags that control how a plan is executed.
type Flags struct {
	handover, noSteer, exact bool
	steps                    repack.StepOptions
	lockNamespace            string
}

// AddFlags adds the flags to cmd.
func (f *Flags) AddFlags(cmd *cobra.Command) {
	set := cmd.Flags()
	set.BoolVar(&f.handover, "handover", false, "hand over every pod whose Deployment can surge, and not only those that may not be evicted")
	set.BoolVar(&f.steps.LeaveCordoned, "leave-cordoned", false, "leave freed nodes cordoned as well as tainted, for a script that deletes them")
	set.BoolVar(&f.noSteer, "no-steer", false, "do not taint other nodes to steer replacement pods, at the cost of more evictions and fewer nodes freed")
	set.BoolVar(&f.exact, "exact", false, "free no node but those in the plan shown")
	set.IntVar(&f.steps.MaxInFlight, "max-in-flight", 10, "move at most `N` pods at once; a run starts with one")
	set.DurationVar(&f.steps.MoveTimeout, "move-timeout", 5*time.Minute, "fail a move if its replacement pod is not Ready after this long")
	set.DurationVar(&f.steps.DrainTimeout, "drain-timeout", 30*time.Minute, "return a node to service if it is not empty after this long")
	set.StringVar(&f.lockNamespace, "lock-namespace", "kube-system", "the `NAMESPACE` of the Lease that excludes concurrent runs")
}

// DriverOptions validates the flags, and returns the options that they specify.
func (f *Flags) DriverOptions() (drive.Options, error) {
	o := drive.Options{Steps: f.steps, Handover: f.handover, LockNamespace: f.lockNamespace}
	switch {
	case f.steps.MaxInFlight <= 0:
		return o, fmt.Errorf("--max-in-flight: got %d, expected a value > 0", f.steps.MaxInFlight)
	case f.steps.MoveTimeout <= 0:
		return o, fmt.Errorf("--move-timeout: got %v, expected a duration > 0", f.steps.MoveTimeout)
	case f.steps.DrainTimeout <= 0:
		return o, fmt.Errorf("--drain-timeout: got %v, expected a duration > 0", f.steps.DrainTimeout)
	}
	o.Steps.Substitute = !f.exact
	if !f.noSteer {
		o.Steps.Control = repack.ControlSteer
	}
	return o, nil
}

// A Command is one invocation of apply.
type Command struct {
	Common *options.Common
	Plan   *options.Plan
	Driver drive.Options

	Yes, Undo bool
	TimeLimit time.Duration // 0 means no limit

	Stdin          io.Reader
	Stdout, Stderr io.Writer
}

// ErrDegraded reports that a run has left workloads with fewer Ready replicas than before.
var ErrDegraded = errors.New("left less available than before")

var (
	errInterrupted = errors.New("interrupted")
	errTimeLimit   = errors.New("the time limit was reached")
)

func (c *Command) validate() error {
	stdin, _ := c.Stdin.(*os.File)
	switch {
	case c.TimeLimit < 0:
		return fmt.Errorf("--time-limit: got %v, expected a duration >= 0", c.TimeLimit)
	case c.Undo && (c.Plan.For != "" || c.Driver.Handover):
		return errors.New("--undo only reverts changes, and cannot be combined with --for or --handover")
	case !c.Yes && !c.Undo && !terminal.IsTerminal(stdin):
		return errors.New("standard input is not a terminal, so apply cannot ask for confirmation: add --yes, or see the plan with \"kubectl snug repack --live\"")
	}
	return nil
}

// Run reverts the changes of killed runs and then, unless c.Undo is set, makes a plan and executes it.
func (c *Command) Run(ctx context.Context) error {
	if err := c.validate(); err != nil {
		return err
	}
	config, err := c.Common.Connection.RESTConfig()
	if err != nil {
		return err
	}
	driver, err := drive.New(config, c.Driver)
	if err != nil {
		return err
	}
	result := &Result{leftCordoned: c.Driver.Steps.LeaveCordoned}
	if proceed, err := c.revertKilledRuns(ctx, driver, config.Host, result); err != nil || !proceed {
		return err
	}
	if c.Undo {
		released, err := driver.Release(ctx)
		c.recordReverted(released, result)
		return errors.Join(err, c.printResult(result))
	}
	plan, err := c.makePlan(ctx, config)
	if err != nil {
		return err
	}
	result.recordPlan(plan)
	if err := c.printPlan(plan); err != nil {
		return err
	}
	switch {
	case len(plan.Add) > 0 && plan.For == nil:
		return errors.New("the plan adds nodes, which apply does not do: add them, and run it again without --replace")
	case len(plan.Moves)+len(plan.Freed)+len(plan.EarlierFreed.Occupied) == 0:
		return c.printResult(result)
	case !c.askConfirmation("Execute this plan on " + config.Host + "?"):
		return nil
	}
	err = c.executePlan(ctx, config, plan, result)
	return errors.Join(err, c.printResult(result))
}

// revertKilledRuns reverts the changes that killed runs left, which would otherwise
// affect the plan. It returns false if the user declines.
func (c *Command) revertKilledRuns(ctx context.Context, driver *drive.Driver, host string, result *Result) (proceed bool, err error) {
	found, err := driver.Marks(ctx)
	if err != nil {
		return false, fmt.Errorf("reading the cluster at %s: %w", host, err)
	}
	if len(found) == 0 {
		return true, nil
	}
	printStatus(c.Stderr, "Another run has left %s, such as %v.", printer.FormatCount(len(found), "mark"), found[0])
	if !c.Undo && !c.askConfirmation("Revert its changes, if it is no longer running?") {
		return false, nil
	}
	printStatus(c.Stderr, "Waiting up to 20 seconds for its Lease to expire.")
	ctx, stop := CancelOnSignal(ctx)
	defer stop()
	reverted, err := driver.Undo(ctx)
	c.recordReverted(reverted, result)
	return err == nil, err
}

func (c *Command) recordReverted(reverted []drive.Mark, result *Result) {
	for _, mark := range reverted {
		printStatus(c.Stderr, "reverted %v", mark)
		result.Undone = append(result.Undone, mark.String())
	}
}

// checkHandoverPermissions disables handovers in the plan if the user may not perform
// them, so that the plan promises only what the driver will do.
func (c *Command) checkHandoverPermissions(ctx context.Context, config *rest.Config, diagnostics *printer.Diagnostics) error {
	clients, err := live.NewClients(config)
	if err != nil {
		return err
	}
	missing, err := clients.FindMissingHandoverPermission(ctx)
	switch {
	case err != nil || missing == "":
		return err
	case c.Driver.Handover:
		return fmt.Errorf("--handover needs the permission to %s in all namespaces", missing)
	}
	c.Plan.Policy.NoHandover = true
	diagnostics.Warnf("you may not %s in all namespaces, so the pods that need a handover stay", missing)
	return nil
}

// makePlan reads the cluster, plans, and prints the warnings.
func (c *Command) makePlan(ctx context.Context, config *rest.Config) (*planner.Plan, error) {
	diagnostics := printer.NewDiagnostics(c.Stderr)
	defer diagnostics.Progress.Stop()
	if err := c.checkHandoverPermissions(ctx, config, diagnostics); err != nil {
		return nil, err
	}
	s, err := loader.Load(ctx, c.Common, c.Stdin, diagnostics)
	if err != nil {
		return nil, err
	}
	p, err := planner.New(s, c.Common, c.Plan, diagnostics)
	if err != nil {
		return nil, err
	}
	// Ctrl-C ends a search with its best plan so far, which must not then be executed.
	ctx, stop := CancelOnSignal(ctx)
	defer stop()
	plan, err := p.MakePlan(ctx)
	if err = errors.Join(err, context.Cause(ctx)); err != nil {
		return nil, err
	}
	diagnostics.Flush()
	return plan, nil
}

// executePlan runs the driver under the policy that plan was made with, and records the outcome in result.
func (c *Command) executePlan(ctx context.Context, config *rest.Config, plan *planner.Plan, result *Result) error {
	start := time.Now()
	driverOptions := c.Driver
	driverOptions.Adapter = plan.Snapshot.AdapterOptions
	driverOptions.Goal = (&policy.Evaluator{Policy: plan.Policy}).Evaluate
	driverOptions.Report = (&eventPrinter{w: c.Stderr, start: start, plannedMoves: len(plan.Moves), printed: map[string]bool{}}).printEvent
	driver, err := drive.New(config, driverOptions)
	if err != nil {
		return err
	}
	ctx, stop := CancelOnSignal(ctx)
	defer stop()
	if c.TimeLimit > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, c.TimeLimit, errTimeLimit)
		defer cancel()
	}
	outcome, err := driver.Run(ctx, plan.Source)
	result.recordRun(outcome, time.Since(start), err)
	if outcome.DryRunsSkipped {
		const warning = "you may not create pods, so replacements were not checked with a dry run"
		printStatus(c.Stderr, "warning: "+warning)
		result.Warnings = append(result.Warnings, warning)
	}
	switch {
	case errors.Is(err, drive.ErrMarksLeft):
		err = fmt.Errorf("%w; run apply again, or \"kubectl snug apply --undo\"", err)
	case errors.Is(err, errTimeLimit):
		err = nil
	}
	if workloads := result.listDegradedWorkloads(); len(workloads) > 0 {
		degraded := fmt.Errorf("%s %s %w", printer.JoinTruncated(workloads, 3), printer.Pluralize(len(workloads), "is", "are"), ErrDegraded)
		if err == nil {
			return degraded
		}
		return fmt.Errorf("%w; %w", err, degraded)
	}
	return err
}

// CancelOnSignal returns a context that is cancelled when the process is asked to
// terminate, or loses its terminal or the reader of its output. A second Ctrl-C ends the
// process at once.
func CancelOnSignal(parent context.Context) (ctx context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(parent)
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	go func() {
		select {
		case <-signals:
			cancel(errInterrupted)
			signal.Reset(os.Interrupt)
		case <-ctx.Done():
		}
	}()
	return ctx, func() {
		signal.Stop(signals)
		cancel(nil)
	}
}

// askConfirmation prints a yes-or-no prompt and reads the reply, unless --yes is given.
func (c *Command) askConfirmation(prompt string) bool {
	if c.Yes {
		return true
	}
	fmt.Fprintf(c.Stderr, "\n%s [y/N] ", terminal.Escape(prompt))
	if readConfirmation(c.Stdin) {
		return true
	}
	printStatus(c.Stderr, "Nothing more has been changed.")
	return false
}

// readConfirmation reads one line from r, and reports whether it is "y" or "yes".
func readConfirmation(r io.Reader) bool {
	line, _ := bufio.NewReader(r).ReadString('\n') // a read error counts as no
	reply := strings.ToLower(strings.TrimSpace(line))
	return reply == "y" || reply == "yes"
}

// printStatus prints one line to w, with control characters escaped.
func printStatus(w io.Writer, format string, args ...any) {
	fmt.Fprintln(w, terminal.Escape(fmt.Sprintf(format, args...)))
}
