package containers

// A Key is a value that an InternTable can intern.
type Key interface {
	comparable
	Hash() uint64
}

// An InternTable gives each distinct key a small id, for as long as the key has a reference.
type InternTable[K Key] struct {
	keys  []K
	refs  []int32
	ids   IDPool
	slots HashIndex
}

// Find returns the id of key, or None.
func (t *InternTable[K]) Find(key K) int {
	return t.slots.Find(key.Hash(), func(id int) bool { return t.keys[id] == key })
}

// Acquire takes a reference to key, and reports whether the key is new.
func (t *InternTable[K]) Acquire(key K) (id int, isNew bool) {
	id = t.Find(key)
	if id != None {
		t.refs[id]++
		return id, false
	}
	id = t.ids.Get()
	Extend(&t.keys, id+1, key)
	Extend(&t.refs, id+1, 0)
	t.keys[id], t.refs[id] = key, 1
	t.slots.Insert(key.Hash(), id)
	return id, true
}

// Retain takes one more reference to id.
func (t *InternTable[K]) Retain(id int) { t.refs[id]++ }

// Release drops a reference to id, and reports whether it was the last.
func (t *InternTable[K]) Release(id int) (freed bool) {
	t.refs[id]--
	if t.refs[id] > 0 {
		return false
	}
	var zero K
	t.slots.Delete(t.keys[id].Hash(), id)
	t.keys[id] = zero
	t.ids.Put(id)
	return true
}

// Key returns the key of id, or the zero K if id is free.
func (t *InternTable[K]) Key(id int) K { return t.keys[id] }

// Refs returns the number of references to id.
func (t *InternTable[K]) Refs(id int) int { return int(t.refs[id]) }

// Len returns the number of keys.
func (t *InternTable[K]) Len() int { return t.ids.Len() }

// Span returns an upper bound, exclusive, on ids.
func (t *InternTable[K]) Span() int { return len(t.keys) }

// Free is IDPool.Free for the ids of t.
func (t *InternTable[K]) Free() []int32 { return t.ids.Free() }

// Reserve is IDPool.Reserve for the ids of t, which must be empty.
func (t *InternTable[K]) Reserve(stack []int32) {
	t.ids.Reserve(stack)
	t.keys, t.refs = make([]K, len(stack)), make([]int32, len(stack))
}

// CopyFrom makes t equal to src, ids included.
func (t *InternTable[K]) CopyFrom(src *InternTable[K]) {
	Copy(&t.keys, src.keys)
	Copy(&t.refs, src.refs)
	t.ids.CopyFrom(&src.ids)
	t.slots.CopyFrom(&src.slots)
}
