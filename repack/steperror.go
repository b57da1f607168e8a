package repack

import (
	"fmt"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/repack/internal/ordering"
)

// A StepError names the first invalid step of a plan.
type StepError struct {
	// Move is the step's index in [Plan.Moves], or -1 if it is not a move.
	Move int

	// Step describes the step: "wave 2: web-1: a -> b", "free a".
	Step string

	// Err is the reason. It wraps [fit.ErrStale] if an item or node is gone or has moved,
	// [fit.ErrNoFit] if an item does not fit, [fit.ErrExists] if a node to add exists already, and
	// [fit.ErrInvalid] if a limit is exceeded.
	Err error
}

// Error returns the step and the reason.
func (e *StepError) Error() string { return e.Step + ": " + e.Err.Error() }

// Unwrap returns e.Err.
func (e *StepError) Unwrap() error { return e.Err }

// A kindError wraps one of package fit's sentinel errors without including its text.
type kindError struct {
	kind error
	text string
}

func (f *kindError) Error() string { return f.text }
func (f *kindError) Unwrap() error { return f.kind }

func newKindError(kind error, format string, args ...any) error {
	return &kindError{kind, fmt.Sprintf(format, args...)}
}

func newRejectionError(rejection ordering.Rejection) error {
	switch {
	case rejection.Filtered:
		return newKindError(fit.ErrNoFit, "PlanOptions.Filter, AllowType or Unwanted rejects the destination")
	case rejection.Overloads:
		return newKindError(fit.ErrNoFit, "the destination would exceed Plan.Thresholds")
	case rejection.Colocated:
		return newKindError(fit.ErrInvalid, "the item %v", CauseColocation)
	case rejection.AfterSourceRemoval:
		return newKindError(fit.ErrNoFit, "the destination violates the %v rule once the moved items have stopped", fit.Rule(rejection.Rules))
	}
	return newKindError(fit.ErrNoFit, "the destination violates the %v rule", fit.Rule(rejection.Rules))
}
