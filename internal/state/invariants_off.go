//go:build !invariants

package state

// Invariants reports whether the build tag "invariants" is set, which enables self-checks.
const Invariants = false
