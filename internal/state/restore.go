package state

import (
	"fmt"
	"slices"

	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/checked"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/numa"
)

// Indexes lists indexes for each kind of object. Ties are broken by index, so a cluster that is
// rebuilt makes the same decisions only if every object, present and future, gets the same one.
type Indexes struct{ Resources, Nodes, Shapes, Placements []int32 }

// TurnoverState holds the fields of a turnover.
type TurnoverState struct {
	Clock           uint64
	Releases, Level int64
}

// An Archive is the view of a cluster that saves and restores the state that the other methods
// derive or hide. To restore, call Reserve on an empty cluster, add the objects, and call
// ReleaseReserved. After an error, discard the cluster.
type Archive struct{ c *Cluster }

// Archive returns the view of c for saving and restoring it.
func (c *Cluster) Archive() Archive { return Archive{c} }

// FreeIndexes returns the unused indexes. The last of each list is reused first.
func (a Archive) FreeIndexes() Indexes {
	c := a.c
	return Indexes{c.resources.names.Free(), c.matchIndex.Names.Free(), c.shapeKeys.Free(), c.placements.pool.Free()}
}

// Reserve makes the objects that are added next get the indexes in used, in order, and later ones
// those in free. It adds the resources itself; resourceNames corresponds to used.Resources.
func (a Archive) Reserve(used, free Indexes, resourceNames []string) error {
	c := a.c
	for _, kind := range [...]struct {
		name       string
		used, free []int32
		reserve    func([]int32)
	}{
		{"resource", used.Resources, free.Resources, c.resources.names.Reserve},
		{"node", used.Nodes, free.Nodes, c.matchIndex.Names.Reserve},
		{"shape", used.Shapes, free.Shapes, c.shapeKeys.Reserve},
		{"placement", used.Placements, free.Placements, c.placements.pool.Reserve},
	} {
		stack := slices.Concat(kind.free, kind.used)
		slices.Reverse(stack[len(kind.free):])
		for i, index := range slices.Sorted(slices.Values(stack)) {
			if int(index) != i {
				return fmt.Errorf("%w %s indexes: got %d in place of %d, expected each index to be either used once or free", ErrInvalid, kind.name, index, i)
			}
		}
		kind.reserve(stack)
	}
	containers.Extend(&c.placements.list, c.placements.pool.Span(), placementRecord{})
	growNodeSpan(c, (c.matchIndex.Names.Span()+63)/64*64)
	for i, name := range resourceNames {
		if name == "" || c.ResourceIndex(name) != None || (name == PodsName) != (used.Resources[i] == Pods) {
			return fmt.Errorf("%w resource %q at index %d: expected distinct, non-empty names, with %q at index 0", ErrInvalid, name, used.Resources[i], PodsName)
		}
		c.resources.acquire(name, kindUnspecified, c.NodeSpan())
	}
	switch {
	case c.ResourceIndex(PodsName) != None:
		c.Column(Pods).kind = kindScalar
	case len(used.Resources)+len(free.Resources)+len(used.Nodes)+len(free.Nodes)+len(used.Shapes) > 0:
		return fmt.Errorf("%w resources: expected %q at index 0", ErrInvalid, PodsName)
	}
	c.isRestoring = true
	return nil
}

// ReleaseReserved ends a restore. It drops the references that Reserve took to the resources.
func (a Archive) ReleaseReserved(resources []int32) {
	for _, id := range slices.Backward(resources) {
		if id != Pods {
			a.c.resources.release(int(id))
		}
	}
	a.c.isRestoring = false
	a.c.checkInvariants()
}

// Turnover returns the state of the cluster's turnover.
func (a Archive) Turnover() TurnoverState {
	t := &a.c.history.turnover
	return TurnoverState{t.clock, t.releases, t.level}
}

// RestoreTurnover sets the state of the cluster's turnover.
func (a Archive) RestoreTurnover(t TurnoverState) error {
	if t.Level < 0 || t.Level > FullTurnover || t.Releases < 0 || t.Releases > fixedPointOne {
		return fmt.Errorf("%w Turnover: got Level %d and Releases %d, expected 0 to %d and 0 to %d", ErrInvalid, t.Level, t.Releases, FullTurnover, int64(fixedPointOne))
	}
	a.c.history.turnover = turnover{t.Clock, t.Releases, t.Level}
	return nil
}

// ArrivalTick returns the tick at which placement p arrived.
func (a Archive) ArrivalTick(p int) uint32 { return a.c.history.arrivalTick(p) }

// RestorePlacement is AddPlacement, except that it chooses nothing: the placement gets exactly g.
// allocation is what NUMA.Allocation returned for it.
func (a Archive) RestorePlacement(id string, s *Shape, node int, g gpu.Grant, allocation *numa.Allocation, arrivalTick uint32) (int, error) {
	c, devices := a.c, g.WithNUMANodes(0)
	if err := s.validateSums(c, node); err != nil {
		return None, err
	}
	if err := s.validateAllocation(g, allocation); err != nil {
		return None, err
	}
	if devices != (gpu.Grant{}) {
		var err error
		if devices, err = s.takeDevices(c, node, devices); err != nil {
			return None, err
		}
	}
	var stored int32
	if allocation != nil {
		stored = c.numa.storeAllocation(allocation)
	}
	p := appendPlacement(c, id, s, node, withNUMAOf(devices, g), stored, Handle{})
	if arrivalTick != 0 {
		containers.Extend(&c.history.arrivalTicks, c.PlacementSpan(), 0)
		c.history.arrivalTicks[p] = arrivalTick
	}
	return p, nil
}

// validateAllocation returns an error unless a placement of s with grant g could hold allocation.
func (s *Shape) validateAllocation(g gpu.Grant, allocation *numa.Allocation) error {
	nodes := g.NUMANodes()
	switch {
	case !s.HasNUMA && g != g.WithNUMANodes(0):
		return fmt.Errorf("%w NUMA nodes %v: the request aligns no resource", ErrInvalid, nodes)
	case (allocation == nil) != (!s.HasNUMA || s.numa.IsEven(nodes)):
		return fmt.Errorf("%w NUMA amounts: expected exactly for a request that is spread unevenly over NUMA nodes, got NUMA nodes %v", ErrInvalid, nodes)
	case allocation == nil:
		return nil
	}
	for i, amounts := range allocation.Amounts {
		var sum, limit int64
		for _, container := range s.numa.Containers { // what an init container holds may not be reused
			limit = checked.Sum(limit, container.Amounts[i])
		}
		for node, amount := range amounts {
			next, ok := checked.Add(sum, amount)
			if !ok || amount < 0 || next > limit || amount > 0 && !nodes.Has(node) {
				return fmt.Errorf("%w NUMA amounts: got %v, expected at most %d in all, on NUMA nodes %v", ErrInvalid, amounts, limit, nodes)
			}
			sum = next
		}
	}
	for _, group := range allocation.Groups.Sets {
		if gpu.Set(group)&^nodes != 0 {
			return fmt.Errorf("%w memory group: got %v, expected a subset of NUMA nodes %v", ErrInvalid, gpu.Set(group), nodes)
		}
	}
	return nil
}
