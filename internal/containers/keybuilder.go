package containers

import (
	"encoding/binary"
	"slices"
)

// A KeyBuilder builds the key under which a compound value is interned. Every part is prefixed with
// its length, so different values never have the same key.
type KeyBuilder []byte

// Int appends v.
func (t *KeyBuilder) Int(v int64) { *t = binary.AppendVarint(*t, v) }

// Len appends a length or another small number.
func (t *KeyBuilder) Len(n int) { t.Int(int64(n)) }

// Bool appends v.
func (t *KeyBuilder) Bool(v bool) {
	if v {
		t.Int(1)
	} else {
		t.Int(0)
	}
}

// String appends s.
func (t *KeyBuilder) String(s string) {
	t.Len(len(s))
	*t = append(*t, s...)
}

// Strings appends a list.
func (t *KeyBuilder) Strings(list []string) {
	t.Len(len(list))
	for _, s := range list {
		t.String(s)
	}
}

// Map appends m in the order of its keys.
func (t *KeyBuilder) Map(m map[string]string) {
	t.Len(len(m))
	var keys [8]string
	for _, k := range AppendSortedKeys(keys[:0], m) {
		t.String(k)
		t.String(m[k])
	}
}

// SortedKeys returns the keys of m in order.
func SortedKeys[V any](m map[string]V) []string {
	if len(m) == 0 {
		return nil
	}
	return AppendSortedKeys(make([]string, 0, len(m)), m)
}

// AppendSortedKeys appends the keys of m to dst, in order.
func AppendSortedKeys[V any](dst []string, m map[string]V) []string {
	start := len(dst)
	for k := range m {
		dst = append(dst, k)
	}
	slices.Sort(dst[start:])
	return dst
}

// SetEntry sets (*m)[key] to value, and creates the map if it is nil.
func SetEntry[V any](m *map[string]V, key string, value V) {
	if *m == nil {
		*m = make(map[string]V)
	}
	(*m)[key] = value
}
