package encode

import (
	"maps"
	"math"
	"slices"

	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/repack/internal/binpack"
	"github.com/snug/snug/repack/internal/snapshot"
)

// addAllTypes appends all the types given to Begin. Types whose nodes differ only in labels that
// no shape reads share a probe node, as the zones of one instance type usually do.
func (m *Model) addAllTypes() error {
	types := m.checker.types
	m.typeByHash.CopyFrom(&containers.HashIndex{})
	for t := range types {
		hash := m.hashProbe(&types[t])
		if same := m.typeByHash.Find(hash, func(other int) bool { return m.haveSameProbe(&types[t], &types[other]) }); same != containers.None {
			m.appendType(int32(t), m.probes[same])
			continue
		}
		node, err := m.checker.addNode(t)
		if err != nil {
			return err
		}
		m.typeByHash.Insert(hash, t)
		m.appendType(int32(t), node)
	}
	return nil
}

// appendType appends the type with index t in the types given to Begin.
func (m *Model) appendType(t int32, probe int) {
	m.probes, m.TypeIndexes = append(m.probes, probe), append(m.TypeIndexes, t)
	m.Types = append(m.Types, binpack.Type{Max: int32(min(m.checker.types[t].MaxCount(), math.MaxInt32))})
}

// hasProbe reports whether the probe node of the model's type t is still in the cluster.
func (m *Model) hasProbe(t int) bool {
	return m.probes[t] != state.None && m.checker.clusterState().LiveNodes().Has(m.probes[t])
}

// removeProbe removes the probe node of the model's type t, if it still has one.
func (m *Model) removeProbe(t int) {
	if m.hasProbe(t) {
		m.checker.clusterState().RemoveNode(m.probes[t])
	}
	m.probes[t] = state.None
}

// hashProbe returns a hash that is equal for types for which haveSameProbe is true.
func (m *Model) hashProbe(t *snapshot.NodeType) (hash uint64) {
	for name, amount := range t.Node.Capacity {
		hash += containers.MixHash(containers.String(name).Hash(), uint64(amount))
	}
	for _, key := range m.checker.factory.LabelKeys {
		hash = containers.MixHash(hash, containers.String(t.Node.Labels[key]).Hash())
	}
	return hash
}

// haveSameProbe reports whether the nodes of a and b are equal, apart from their names and the
// labels that no shape reads.
func (m *Model) haveSameProbe(a, b *snapshot.NodeType) bool {
	x, y := &a.Node, &b.Node
	for _, key := range m.checker.factory.LabelKeys {
		valueX, hasX := x.Labels[key]
		if valueY, hasY := y.Labels[key]; hasX != hasY || valueX != valueY {
			return false
		}
	}
	return x.Cordoned == y.Cordoned && x.GPUs == y.GPUs && x.GPUResource == y.GPUResource && haveSameNUMA(&x.NUMA, &y.NUMA) &&
		slices.Equal(x.Taints, y.Taints) && slices.Equal(a.Daemons, b.Daemons) && maps.Equal(x.Capacity, y.Capacity) && maps.Equal(x.Limits, y.Limits)
}
