// Package marks defines the stored format of the undo records ("marks") that the driver
// writes on cluster objects.
//
// Each change is written together with its mark, in one request, so that another process
// can revert it after a kill. A value is VERSION.RUN or VERSION.RUN.DETAIL, which is valid
// in a label, an annotation and a taint. Version 2 added [FreeKey]. Later releases must
// keep reading both versions; docs/applying.md describes them.
package marks

import (
	"errors"
	"slices"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"
)

// The versions of the format.
const (
	version1       = "v1"
	currentVersion = "v2"
)

// The keys of marks.
const (
	// Prefix starts every key.
	Prefix = "snug.snug.github.io/"

	// CordonKey is an annotation of a node that the run cordoned.
	CordonKey = Prefix + "cordon"

	// AvoidKey is a PreferNoSchedule taint that steers replacement pods away from a node.
	AvoidKey = Prefix + "avoid"

	// FreeKey is a PreferNoSchedule taint of a node to free. It has no detail during the
	// run. On the nodes that a run has freed it persists, with [Freed] or [FreedAndCordoned].
	FreeKey = Prefix + "free"

	// HandoverKey is a label of a Deployment that has one replica more than the detail.
	// An annotation would be copied to its ReplicaSet, and remain there.
	HandoverKey = Prefix + "handover"

	// DeletionCostKey is an annotation of a pod whose deletion cost was lowered. The
	// detail is the previous cost, if there was one.
	DeletionCostKey = Prefix + "deletion-cost"
)

// The details of a persistent [FreeKey] mark.
const (
	Freed            = "freed"
	FreedAndCordoned = "cordoned" // the run also left the node cordoned
)

// The errors of [Parse].
var (
	ErrUnknownVersion = errors.New("expected version " + version1 + " or " + currentVersion + "; undo it with the release that made it")
	ErrMalformed      = errors.New("expected VERSION.RUN or VERSION.RUN.DETAIL under a known key; remove it by hand")
)

// A Value is the parsed value of a mark.
type Value struct {
	Version, RunID, Detail string
}

// NewValue returns a value in the current version.
func NewValue(runID, detail string) Value { return Value{currentVersion, runID, detail} }

// String returns the stored form of v.
func (v Value) String() string { return strings.TrimSuffix(v.Version+"."+v.RunID+"."+v.Detail, ".") }

// Parse parses text, the value of a mark with the given key.
func Parse(key, text string) (v Value, err error) {
	var rest string
	v.Version, rest, _ = strings.Cut(text, ".")
	v.RunID, v.Detail, _ = strings.Cut(rest, ".")
	if v.Version != version1 && v.Version != currentVersion {
		return Value{}, ErrUnknownVersion
	}
	number, numberErr := strconv.ParseInt(v.Detail, 10, 32)
	var isValid bool
	switch key {
	case CordonKey, AvoidKey:
		isValid = v.Detail == ""
	case FreeKey:
		isValid = v.Version != version1 && (v.Detail == "" || v.Detail == Freed || v.Detail == FreedAndCordoned)
	case HandoverKey:
		isValid = numberErr == nil && number >= 0
	case DeletionCostKey:
		isValid = numberErr == nil || v.Detail == ""
	}
	if !isValid || v.RunID == "" || v.String() != text {
		return Value{}, ErrMalformed
	}
	return v, nil
}

// IsPersistent reports whether key and text form the mark of a node that a finished run freed.
func IsPersistent(key, text string) bool {
	if key != FreeKey {
		return false
	}
	v, err := Parse(key, text)
	return err == nil && v.Detail != ""
}

// IsFreed reports whether a finished run freed node.
func IsFreed(node *v1.Node) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(t v1.Taint) bool { return IsPersistent(t.Key, t.Value) })
}

// IsFreedAndCordoned reports whether a finished run freed node, and left it cordoned.
func IsFreedAndCordoned(node *v1.Node) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(t v1.Taint) bool {
		v, _ := Parse(t.Key, t.Value)
		return v.Detail == FreedAndCordoned
	})
}
