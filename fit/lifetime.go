package fit

import (
	"fmt"
	"time"

	"github.com/snug/snug/internal/state"
)

// A Lifetime holds the start time and the expected end time of a placement. A zero time means
// unknown. End may be an estimate: the cluster releases nothing when it passes.
type Lifetime struct{ Start, End time.Time }

// EndsWithin reports whether End lies between now and now+d. It is false for work that has outlived
// its estimate, because such work may run much longer.
func (l Lifetime) EndsWithin(now time.Time, d time.Duration) bool {
	return !l.End.IsZero() && !l.End.Before(now) && l.End.Sub(now) <= d
}

// SetLifetime records the lifetime of p, or clears it if l is zero. The lifetime stays with the
// placement through moves, resizes and copies. An End before Start gives an error that wraps
// [ErrInvalid]. It allocates nothing once warm.
func (c *Cluster) SetLifetime(p Placement, l Lifetime) error {
	i := c.placementIndex(p)
	switch {
	case i == state.None:
		return ErrStale
	case !l.End.IsZero() && l.End.Before(l.Start):
		return fmt.Errorf("%w Lifetime: End %v is before Start %v", ErrInvalid, l.End, l.Start)
	}
	c.state().SetLifetime(i, state.Lifetime(l))
	return nil
}

// Lifetime returns what [Cluster.SetLifetime] recorded for a placement. It is zero if
// nothing was, or if p is stale.
func (c *Cluster) Lifetime(p Placement) Lifetime {
	if i := c.placementIndex(p); i != state.None {
		return Lifetime(c.state().Lifetime(i))
	}
	return Lifetime{}
}
