package knapsack

// MaxDepth is the deepest level that hosts may be on.
const MaxDepth = 17

// A Tree is a hierarchy whose leaves, the hosts, are all on the last level. Domains are indexed
// level by level from the root, 0, so the descendants of a domain on any one level have consecutive
// indexes.
type Tree struct {
	Parent []int32 // by domain; the root is its own parent
	Level  []uint8 // by domain; the root is on level 0
	start  []int32 // by level, and one more: its first domain
	first  []int32 // by inner domain, and one more: its first child
}

// Build makes t a tree with hosts on the given level. Hosts are listed in
// tree order; forks[i] is the level, from 1, on which the path to host i
// leaves the path to host i-1. forks[0] must be 1.
func (t *Tree) Build(depth int, forks []uint8) {
	t.Parent, t.Level = append(t.Parent[:0], 0), append(t.Level[:0], 0)
	t.start, t.first = append(t.start[:0], 0), t.first[:0]
	for level := 1; level <= depth; level++ {
		parent := t.start[level-1] - 1
		t.start = append(t.start, int32(len(t.Parent)))
		for i, fork := range forks {
			if int(fork) < level || i == 0 {
				parent++
				t.first = append(t.first, int32(len(t.Parent)))
			}
			if int(fork) <= level {
				t.Parent, t.Level = append(t.Parent, parent), append(t.Level, uint8(level))
			}
		}
	}
	t.start = append(t.start, int32(len(t.Parent)))
	t.first = append(t.first, int32(len(t.Parent)))
	if len(forks) == 0 {
		t.first = append(t.first, 1) // a root without children
	}
}

// Len returns the number of domains, root and hosts included.
func (t *Tree) Len() int { return len(t.Parent) }

// Depth returns the level of the hosts.
func (t *Tree) Depth() int { return len(t.start) - 2 }

// Children returns the range of the children of d, which is not a host.
func (t *Tree) Children(d int32) (lo, hi int32) { return t.first[d], t.first[d+1] }

// Under returns the range of the descendants of d on a level at or below its own.
func (t *Tree) Under(d int32, level int) (lo, hi int32) {
	lo, hi = d, d+1
	for l := int(t.Level[d]); l < level; l++ {
		lo, hi = t.first[lo], t.first[hi]
	}
	return lo, hi
}

// Hosts returns the range of the hosts in d.
func (t *Tree) Hosts(d int32) (lo, hi int32) { return t.Under(d, t.Depth()) }

// Above returns the ancestor of d on a level, or d if it is not below that level.
func (t *Tree) Above(d int32, level int) int32 {
	for int(t.Level[d]) > level {
		d = t.Parent[d]
	}
	return d
}

// Common returns the lowest domain that contains both a and b.
func (t *Tree) Common(a, b int32) int32 {
	for a != b {
		if a < b {
			a, b = b, a
		}
		a = t.Parent[a]
	}
	return a
}

// Sum sets the value of each inner domain in scope to the total of its hosts.
func (t *Tree) Sum(values []int64, scope int32) {
	for level := t.Depth() - 1; level >= int(t.Level[scope]); level-- {
		lo, hi := t.Under(scope, level)
		for d := lo; d < hi; d++ {
			values[d] = sumValues(values[t.first[d]:t.first[d+1]])
		}
	}
}

func sumValues(values []int64) int64 {
	var a, b int64
	for ; len(values) >= 4; values = values[4:] {
		a += values[0] + values[1]
		b += values[2] + values[3]
	}
	for _, v := range values {
		a += v
	}
	return a + b
}

// Add adds n to the value of d and of each of its ancestors.
func (t *Tree) Add(values []int64, d int32, n int64) {
	for ; d != 0; d = t.Parent[d] {
		values[d] += n
	}
	values[0] += n
}

// Compare orders two domains of one level by the values along their paths,
// top first.
func (t *Tree) Compare(values []int64, a, b int32) int {
	order := 0
	for ; a != b; a, b = t.Parent[a], t.Parent[b] {
		if values[a] < values[b] {
			order = -1
		} else if values[a] > values[b] {
			order = 1
		}
	}
	return order
}
