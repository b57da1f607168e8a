// Package cli is the command tree of kubectl-snug: the names, help texts and flags of the
// subcommands, and the exit status. Data flows one way through its subpackages:
//
//	options → loader → snapshot → planner → explain, report, apply → printer
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/snug/snug/kube/internal/cli/apply"
	"github.com/snug/snug/kube/internal/cli/loader"
	"github.com/snug/snug/kube/internal/cli/options"
	"github.com/snug/snug/kube/internal/cli/printer"
	"github.com/snug/snug/kube/internal/cli/snapshot"
	"github.com/snug/snug/kube/internal/terminal"
)

// The exit statuses other than 0.
const (
	exitDegraded = 1 // apply has left a workload with fewer Ready replicas
	exitError    = 2 // invalid input or flags, or any other error
)

// Run executes the command line args, and returns the exit status. A pod that does not
// fit is a result, not an error.
func Run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	root := newRootCommand()
	root.SetArgs(args)
	root.SetIn(stdin)
	root.SetOut(stdout)
	root.SetErr(stderr)
	if err := root.ExecuteContext(ctx); err != nil {
		fmt.Fprintln(stderr, "error:", terminal.Escape(err.Error()))
		if errors.Is(err, apply.ErrDegraded) {
			return exitDegraded
		}
		return exitError
	}
	return 0
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:         "kubectl-snug",
		Annotations: map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl snug"},
		Short:       "See what fits a Kubernetes cluster, and what should move",
		Long: `See what fits a Kubernetes cluster, and what should move.

It reads the cluster of the current context, the output of "kubectl get -o json"
or "-o yaml", and hand-written manifests. Only apply and controller change a cluster.`,
		Example: `  # Try it on a generated cluster
  kubectl snug report --demo

  # Run it on the cluster of the current context
  kubectl snug report --live

  # Or on a dump
  ` + options.DumpCommand + ` | kubectl snug report`,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 {
				return fmt.Errorf("unknown command %q: run %q", args[0], cmd.CommandPath()+" --help")
			}
			return nil
		},
		RunE:              func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
		SilenceErrors:     true,
		SilenceUsage:      true,
		CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true},
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		if strings.Contains(err.Error(), "must be a duration") {
			return fmt.Errorf("%w; hours are the largest unit", err)
		}
		return fmt.Errorf("%w: run %q", err, cmd.CommandPath()+" --help")
	})
	root.AddCommand(newReportCommand(), newExplainCommand(), newRepackCommand(), newApplyCommand(), newControllerCommand(), newVersionCommand())
	return root
}

// rejectArguments returns a validator for a subcommand without positional arguments.
// Its error message includes hint.
func rejectArguments(hint string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) > 0 {
			return fmt.Errorf("unexpected argument %q: %s; run %q", args[0], hint, cmd.CommandPath()+" --help")
		}
		return nil
	}
}

// runQuery runs a read-only subcommand: it loads the input that flags select, calls
// compute, and prints the warnings and the result.
func runQuery(cmd *cobra.Command, flags *options.Common, compute func(*snapshot.Snapshot, *printer.Diagnostics) (printer.Result, error)) error {
	diagnostics := printer.NewDiagnostics(cmd.ErrOrStderr())
	defer diagnostics.Progress.Stop()
	if flags.Source.Demo {
		diagnostics.Notice = "This is a generated cluster. For yours: " + cmd.CommandPath() + " --live"
	}
	s, err := loader.Load(cmd.Context(), flags, cmd.InOrStdin(), diagnostics)
	if err != nil {
		return err
	}
	result, err := compute(s, diagnostics)
	if err != nil {
		return err
	}
	return printer.Print(cmd.OutOrStdout(), flags.Output, result, diagnostics)
}

func newVersionCommand() *cobra.Command {
	output := printer.Text
	cmd := &cobra.Command{
		Use:   "version",
		Short: "Print the version of kubectl-snug",
		Args:  rejectArguments("version takes none"),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if output == printer.JSON {
				return printer.WriteJSON(cmd.OutOrStdout(), map[string]string{"version": options.Version()})
			}
			_, err := fmt.Fprintln(cmd.OutOrStdout(), "kubectl-snug", options.Version())
			return err
		},
	}
	cmd.Flags().VarP(&output, "output", "o", "text or json")
	return cmd
}
