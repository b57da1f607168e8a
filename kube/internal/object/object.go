// Package object has what the adapter's packages need of any Kubernetes object:
// references, event types, revisions, owners, and readers of metadata.
package object

import (
	"fmt"

	"github.com/snug/snug/kube/internal/collections"
)

// A Ref identifies an object. Namespace is empty if the kind is cluster-scoped.
type Ref struct{ Kind, Namespace, Name string }

// NewRef returns the reference to a namespaced object.
func NewRef(kind, namespace, name string) Ref { return Ref{kind, namespace, name} }

// IsZero reports whether r refers to no object.
func (r Ref) IsZero() bool { return r == Ref{} }

// Key returns "namespace/name", or the name alone for a cluster-scoped object.
func (r Ref) Key() string {
	if r.Namespace == "" {
		return r.Name
	}
	return r.Namespace + "/" + r.Name
}

func (r Ref) String() string { return fmt.Sprintf("%s %q", r.Kind, r.Key()) }

// An EventType says what has happened to an object.
type EventType int

const (
	// Upsert means that the object was created or updated.
	Upsert EventType = iota
	// Delete means that the object was deleted.
	Delete
)

// Store applies an event to m: an Upsert sets m[key] to value, and a Delete removes key.
func Store[K comparable, V any](m map[K]V, key K, value V, event EventType) {
	collections.SetOrDelete(m, key, value, event == Upsert)
}

// A Label is a pod label within one namespace, for use as an index key.
type Label struct{ Namespace, Key, Value string }

// An Unmodelled is a scheduling constraint of a pod that its request leaves out.
type Unmodelled struct {
	Description string
	// MissingKind, if not empty, is the kind of an object that the input lacks. With
	// that object the constraint would be modelled.
	MissingKind string
}
