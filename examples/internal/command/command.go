// Package command has the command-line conventions that the example programs share.
package command

import (
	"errors"
	"flag"
	"fmt"
	"io"

	"github.com/snug/snug/internal/textio"
)

// The exit statuses.
const (
	ExitSuccess = iota
	ExitNoFit
	ExitBadInput
)

// ErrNoFit is returned by a program that has printed "does not fit" as its result.
var ErrNoFit = errors.New("does not fit")

// ParseFlags parses args, which must all be flags, and prints the usage to stderr for -help. hint
// follows the error for any other argument.
func ParseFlags(flags *flag.FlagSet, args []string, stderr io.Writer, hint string) error {
	flags.SetOutput(io.Discard)
	err := flags.Parse(args)
	switch {
	case errors.Is(err, flag.ErrHelp):
		flags.SetOutput(stderr)
		flags.Usage()
		return err
	case err != nil:
		return fmt.Errorf("%w; see -help", err)
	case flags.NArg() > 0:
		return fmt.Errorf("unexpected argument %s; %s", textio.Quote(flags.Arg(0)), hint)
	}
	return nil
}

// CheckRange returns an error unless the value of the flag name is from minimum to maximum.
func CheckRange[T int | float64](name string, value, minimum, maximum T) error {
	if value >= minimum && value <= maximum {
		return nil
	}
	return fmt.Errorf("-%s is %v; expected %v to %v", name, value, minimum, maximum)
}

// ReportError prints err, unless it is nil or the program has reported it, and returns the exit status.
func ReportError(stderr io.Writer, program string, err error) int {
	switch {
	case err == nil || errors.Is(err, flag.ErrHelp):
		return ExitSuccess
	case errors.Is(err, ErrNoFit):
		return ExitNoFit
	}
	fmt.Fprintf(stderr, "%s: %s\n", program, textio.Terminal(err.Error()))
	return ExitBadInput
}
