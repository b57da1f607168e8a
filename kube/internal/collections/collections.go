// Package collections has the small generic containers that the adapter's packages share.
package collections

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
)

// A StringList is a sequence of strings that is comparable, so that a struct which
// holds one can be a map key. The zero value is empty, and + concatenates two lists.
type StringList string

// Append adds items to the end of l. A NUL byte, which is the separator, becomes U+FFFD.
func (l *StringList) Append(items ...string) {
	for _, item := range items {
		*l += StringList(strings.ReplaceAll(item, "\x00", "\ufffd") + "\x00")
	}
}

// Appendf adds one formatted item to the end of l.
func (l *StringList) Appendf(format string, args ...any) { l.Append(fmt.Sprintf(format, args...)) }

// Items returns the items in a new slice, or nil if l is empty.
func (l StringList) Items() []string {
	if l == "" {
		return nil
	}
	return strings.Split(string(l[:len(l)-1]), "\x00")
}

// ToMap reads l as alternating keys and values, and returns them in a new map.
func (l StringList) ToMap() labels.Set {
	set := labels.Set{}
	for pair := range slices.Chunk(l.Items(), 2) {
		set[pair[0]] = pair[1]
	}
	return set
}

// SetOrDelete sets m[key] to value if set is true, and otherwise deletes key.
func SetOrDelete[K comparable, V any](m map[K]V, key K, value V, set bool) {
	if set {
		m[key] = value
	} else {
		delete(m, key)
	}
}

// RemoveValue removes the first occurrence of value from m[key], and deletes key
// once its slice is empty.
func RemoveValue[K, V comparable](m map[K][]V, key K, value V) {
	if i := slices.Index(m[key], value); i >= 0 {
		m[key] = slices.Delete(m[key], i, i+1)
	}
	if len(m[key]) == 0 {
		delete(m, key)
	}
}

// AddCount adds delta to counts[key], and deletes key if the sum is zero. It reports
// whether the count was or has become zero.
func AddCount[K comparable](counts map[K]int, key K, delta int) bool {
	before := counts[key]
	SetOrDelete(counts, key, before+delta, before+delta != 0)
	return before == 0 || before+delta == 0
}
