package collections

// maxMemoEntries is the size limit of a Memo. A cluster has few kinds of device and few selectors at
// one time, but a long-running process may see any number.
const maxMemoEntries = 4096

// A Memo caches the results of a function. It is cleared when it is full. The zero value is empty.
type Memo[K comparable, V any] map[K]V

// GetOrCompute returns the value of key, and calls compute if m has none.
func (m *Memo[K, V]) GetOrCompute(key K, compute func() V) V {
	value, ok := (*m)[key]
	if !ok {
		if *m == nil || len(*m) == maxMemoEntries {
			*m = Memo[K, V]{}
		}
		value = compute()
		(*m)[key] = value
	}
	return value
}
