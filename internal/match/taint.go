package match

import (
	"slices"

	"github.com/snug/snug/internal/bitset"
	"github.com/snug/snug/internal/containers"
)

// PreferNoSchedule is the one effect that scores and does not filter.
const PreferNoSchedule = "PreferNoSchedule"

// A Taint is a Kubernetes node taint.
type Taint struct{ Key, Value, Effect string }

// CordonTaint returns the taint that Kubernetes adds to a cordoned node.
func CordonTaint() Taint { return Taint{Key: "node.kubernetes.io/unschedulable", Effect: "NoSchedule"} }

// Hash returns a hash of t.
func (t Taint) Hash() uint64 {
	return containers.MixHash(Label{t.Key, t.Value}.Hash(), uint64(len(t.Effect)))
}

// A Toleration matches taints. An empty Key or Effect matches any.
type Toleration struct {
	Taint
	AnyValue bool
}

// Tolerations is the list that a request carries.
type Tolerations []Toleration

// Tolerate reports whether any toleration matches t.
func (ts Tolerations) Tolerate(t Taint) bool {
	for i := range ts {
		o := &ts[i]
		if (o.Key == "" || o.Key == t.Key) && (o.AnyValue || o.Value == t.Value) &&
			(o.Effect == "" || o.Effect == t.Effect) {
			return true
		}
	}
	return false
}

// MayTolerate reports whether any toleration applies to taints with the given effect.
func (ts Tolerations) MayTolerate(effect string) bool {
	return slices.ContainsFunc(ts, func(t Toleration) bool { return t.Effect == "" || t.Effect == effect })
}

// AppendKey appends the list to a key.
func (ts Tolerations) AppendKey(key *containers.KeyBuilder) {
	key.Len(len(ts))
	for _, t := range ts {
		key.String(t.Key)
		key.String(t.Value)
		key.String(t.Effect)
		key.Bool(t.AnyValue)
	}
}

// IsUntolerated reports whether taint id is on some node, is not tolerated by ts, and has the given
// kind: PreferNoSchedule if soft is true, and any other effect otherwise.
func (x *Index) IsUntolerated(id int, soft bool, ts Tolerations) bool {
	t := x.Taints.Tag(id)
	return x.Taints.Count(id) > 0 && (t.Effect == PreferNoSchedule) == soft && !ts.Tolerate(t)
}

// HasUntoleratedTaint reports whether a node has a hard taint that is not tolerated.
func (x *Index) HasUntoleratedTaint(node int, ts Tolerations) bool {
	for id := range x.Taints.Of(node) {
		if x.IsUntolerated(id, false, ts) {
			return true
		}
	}
	return false
}

// RemoveUntolerated removes from mask the nodes for which HasUntoleratedTaint is true.
func (x *Index) RemoveUntolerated(mask bitset.Set, ts Tolerations) {
	for id := range x.hardTaints.All() {
		if x.IsUntolerated(id, false, ts) {
			x.Taints.RemoveFrom(mask, id)
		}
	}
}
