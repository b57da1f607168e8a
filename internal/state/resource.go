package state

import (
	"fmt"

	"github.com/snug/snug/internal/containers"
)

// ResourceSpan returns an upper bound, exclusive, on resource indexes. An unused index has an empty
// name and an empty column.
func (c *Cluster) ResourceSpan() int { return len(c.resources.columns) }

// ResourceIndex returns the index of the named resource, or None.
func (c *Cluster) ResourceIndex(name string) int {
	return c.resources.names.Find(containers.String(name))
}

// ResourceName returns the name of a resource.
func (c *Cluster) ResourceName(id int) string { return string(c.resources.names.Key(id)) }

// Column returns a resource's column.
func (c *Cluster) Column(id int) *Column { return &c.resources.columns[id] }

// A resourceTable holds the names and columns of the resources in use. Nodes, shapes and
// limits hold references to the resources that they name.
type resourceTable struct {
	names   containers.InternTable[containers.String]
	columns []Column

	hasPlacementUsage bool // some placement has had a usage
}

// ensurePods creates the Pods column in an empty table.
func (t *resourceTable) ensurePods() {
	if len(t.columns) == 0 {
		t.acquire(PodsName, kindScalar, 0)
	}
}

// validateUse returns an error if a name cannot be used as a resource of the given
// kind. It adds one to *newCount if the name is new.
func (t *resourceTable) validateUse(name string, k resourceKind, newCount *int) error {
	id := t.names.Find(containers.String(name))
	switch {
	case id == None:
		*newCount++
		if t.names.Len()+*newCount > MaxResources {
			return fmt.Errorf("%w resource %q: a cluster has at most %d", ErrInvalid, name, MaxResources)
		}
	case k == kindScalar && t.columns[id].kind == kindDevice:
		return fmt.Errorf("%w resource %q: the name is in use as a GPUResource, which is set in the GPU fields and cannot be overcommitted", ErrInvalid, name)
	case k == kindDevice && t.columns[id].kind == kindScalar:
		return fmt.Errorf("%w GPU resource %q: the name is in use as a scalar resource", ErrInvalid, name)
	}
	return nil
}

// acquire takes a reference to the named resource and returns its index. A new resource gets
// a column of nodeSpan entries.
func (t *resourceTable) acquire(name string, k resourceKind, nodeSpan int) int {
	id, isNew := t.names.Acquire(containers.String(name))
	containers.Resize(&t.columns, t.names.Span())
	col := &t.columns[id]
	if isNew {
		col.copyFrom(&Column{})
		col.grow(nodeSpan, id != Pods)
	}
	if k != kindUnspecified {
		col.kind = k
	}
	return id
}

func (t *resourceTable) release(id int) {
	if t.names.Release(id) {
		t.columns[id].copyFrom(&Column{})
	}
}

func (t *resourceTable) copyFrom(src *resourceTable) {
	t.names.CopyFrom(&src.names)
	t.hasPlacementUsage = src.hasPlacementUsage
	containers.Resize(&t.columns, len(src.columns))
	for id := range src.columns {
		t.columns[id].copyFrom(&src.columns[id])
	}
}
