package fit

import (
	"errors"

	"github.com/snug/snug/internal/state"
)

// Errors to test for with [errors.Is].
var (
	// ErrNoFit reports that a request does not fit the given node. [Cluster.ExplainNode] gives the
	// reason.
	ErrNoFit = errors.New("does not fit")

	// ErrStale reports a handle that is zero, refers to a removed object, or comes from another
	// cluster.
	ErrStale = errors.New("stale or foreign handle")

	// ErrExists reports a node's name or a placement's id that is already in use.
	ErrExists = errors.New("already exists")

	// ErrInvalid reports a value that is out of range or contradicts another.
	ErrInvalid = state.ErrInvalid

	// ErrOverflow reports a sum or a scaled capacity that would exceed MaxInt64.
	ErrOverflow = state.ErrOverflow
)

// A Cluster is a set of nodes and their placements. The zero value is an empty cluster. Copy one
// with [Cluster.CopyTo], never by assignment.
//
// Queries never write, so any number may run concurrently while nothing modifies the cluster.
// Compile and Forget count as modifications. Given a stale or foreign handle, a query reports that
// nothing fits, and a modification returns [ErrStale].
type Cluster state.Cluster

// NewCluster returns an empty cluster.
func NewCluster() *Cluster { return new(Cluster) }

func (c *Cluster) state() *state.Cluster { return (*state.Cluster)(c) }

// Reset removes every node, shape, placement, limit and checkpoint, and keeps the storage for
// reuse. All handles become stale.
func (c *Cluster) Reset() { c.state().Reset() }

// CopyTo makes dst an independent copy of c, with no checkpoint open. Handles that are valid in c
// are valid in dst. Handles that either cluster issues later are foreign to the other.
//
// It only reads c. It costs about as much as copying the memory, and allocates nothing if dst has
// been as large before.
func (c *Cluster) CopyTo(dst *Cluster) { dst.state().CopyFrom(c.state()) }

// A Checkpoint identifies a state that a cluster can roll back to. The zero value is stale.
type Checkpoint state.Handle

// Checkpoint starts recording changes, until the checkpoint is rolled back or
// committed. Checkpoints nest. Every change is recorded, to nodes, limits and
// usage too, except Compile and Forget.
func (c *Cluster) Checkpoint() Checkpoint { return Checkpoint(c.state().Checkpoint()) }

// Rollback undoes the changes made since cp, at about the cost of making them, and closes cp and
// any checkpoint opened after it. The handles of restored objects become valid again. The handles
// of objects added since cp stay stale permanently.
func (c *Cluster) Rollback(cp Checkpoint) error {
	return errorIfStale(c.state().Rollback(state.Handle(cp)))
}

// Commit closes cp and any checkpoint opened after it, and keeps the changes.
// An enclosing checkpoint can still undo them.
func (c *Cluster) Commit(cp Checkpoint) error {
	return errorIfStale(c.state().Commit(state.Handle(cp)))
}

func errorIfStale(ok bool) error {
	if !ok {
		return ErrStale
	}
	return nil
}
