// Package workbudget makes searches reproducible. It provides a budget that counts work instead of
// time, and a random number generator that is identical on every platform.
package workbudget

import "context"

// pollInterval is the work between two calls of Context.Err: a fraction of a millisecond, yet
// thousands of times the cost of one call.
const pollInterval = 200_000

// A Budget counts the work of a search, in units of about a nanosecond, and reports when the search
// must end.
type Budget struct {
	Used, Limit int64

	// IgnoreLimit suspends Limit. The context can still end the search.
	IgnoreLimit bool

	ctx        context.Context
	nextPollAt int64
	cancelled  bool
}

// New returns an unused budget with the given limit.
func New(ctx context.Context, limit int64) Budget { return Budget{ctx: ctx, Limit: limit} }

// Consume adds work to b.Used.
func (b *Budget) Consume(work int) { b.Used += int64(work) }

// Restart sets b.Used to 1, so that a limit of 1 is exhausted immediately.
func (b *Budget) Restart() { b.Used, b.nextPollAt = 1, 0 }

// PollContext reports whether the context is done. It calls Context.Err at most once per
// pollInterval.
func (b *Budget) PollContext() bool {
	if b.Used >= b.nextPollAt && !b.cancelled {
		b.nextPollAt = b.Used + pollInterval
		b.cancelled = b.ctx.Err() != nil
	}
	return b.cancelled
}

// Cancelled reports whether the context was done at the last poll.
func (b *Budget) Cancelled() bool { return b.cancelled }

// IsExhausted reports whether the context is done or the limit is reached.
func (b *Budget) IsExhausted() bool { return b.PollContext() || b.Used >= b.Limit && !b.IgnoreLimit }

// CheckContext is PollContext without the interval. It is for callers that passed the context to
// another search and need to know why that search ended.
func (b *Budget) CheckContext() bool {
	b.cancelled = b.cancelled || b.ctx.Err() != nil
	return b.cancelled
}

// Context returns the context that the budget polls.
func (b *Budget) Context() context.Context { return b.ctx }
