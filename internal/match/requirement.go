package match

import (
	"slices"
	"strconv"

	"github.com/snug/snug/internal/containers"
)

// An Op compares a label with a requirement's values.
type Op uint8

// The operators, with Kubernetes' meanings.
const (
	In Op = iota
	NotIn
	Exists
	DoesNotExist
	Gt
	Lt
)

// A Requirement is one test of a set of labels.
type Requirement struct {
	Key    string
	Op     Op
	Values []string // for In and NotIn
	Number int64    // for Gt and Lt
}

// Requirements must all hold.
type Requirements []Requirement

// Match reports whether labels meet every requirement.
func (rs Requirements) Match(labels map[string]string) bool {
	for i := range rs {
		if !rs[i].matchLabels(labels) {
			return false
		}
	}
	return true
}

func (r *Requirement) matchLabels(labels map[string]string) bool {
	value, has := labels[r.Key]
	switch r.Op {
	case In, NotIn:
		return (has && slices.Contains(r.Values, value)) == (r.Op == In)
	case Exists, DoesNotExist:
		return has == (r.Op == Exists)
	}
	if !has {
		return false // ParseInt would allocate an error
	}
	n, err := strconv.ParseInt(value, 10, 64)
	return err == nil && n != r.Number && (n > r.Number) == (r.Op == Gt)
}

// AppendKey appends the requirements to a key.
func (rs Requirements) AppendKey(key *containers.KeyBuilder) {
	key.Len(len(rs))
	for _, r := range rs {
		key.String(r.Key)
		key.Len(int(r.Op))
		key.Strings(r.Values)
		key.Int(r.Number)
	}
}

// A NodeTerm matches nodes by label and by name. An empty one matches none.
type NodeTerm struct {
	Labels          Requirements
	Names, NotNames []string
}

// A SelectorSpec matches the nodes that meet All, and one of Any if it has some.
type SelectorSpec struct {
	All Requirements
	Any []NodeTerm
}

// AppendKey appends the selector to a key.
func (s SelectorSpec) AppendKey(key *containers.KeyBuilder) {
	s.All.AppendKey(key)
	key.Len(len(s.Any))
	for _, t := range s.Any {
		t.Labels.AppendKey(key)
		key.Strings(t.Names)
		key.Strings(t.NotNames)
	}
}
