package fragment

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/internal/aggregate"
	"github.com/snug/snug/internal/bitset"
	"github.com/snug/snug/internal/state"
)

var (
	errStaleShape    = fmt.Errorf("fragment: shape: %w", fit.ErrStale)
	errZeroMeter     = fmt.Errorf("fragment: %w Meter: got the zero value, expected the result of NewMeter", fit.ErrInvalid)
	errZeroGangMeter = fmt.Errorf("fragment: %w GangMeter: got the zero value, expected the result of NewGangMeter", fit.ErrInvalid)
)

// A Meter measures the nodes of one cluster: all of them, unless [Meter.SetNodes] restricts it. It
// only reads the cluster, and detects changes between calls. It holds running totals, so each
// goroutine needs its own. Create one with [NewMeter].
type Meter struct {
	cluster *state.Cluster

	restricted         bool
	members            fit.NodeSet
	firstWord, endWord int // the range of bitset words that contain measured nodes

	resources     []resource // sorted by name
	resourcesByID []resource // the same in order of ID, to detect changes
	epoch         uint64     // incremented to invalidate all subtotals

	usage      usageTotals
	spaces     []*spaceTotals // by shape ID, modulo a limit
	losses     []*lossTotals
	counter    spaceCounter
	changed    bitset.Set
	dirtyWords []int
}

type resource struct {
	id   int
	name string
}

// A logCursor is the meter epoch and change log position that a set of subtotals reflects.
type logCursor struct{ epoch, position uint64 }

// NewMeter returns a meter for a whole cluster. A nil cluster is an empty one.
func NewMeter(c *fit.Cluster) *Meter {
	if c == nil {
		c = fit.NewCluster()
	}
	return &Meter{cluster: (*state.Cluster)(c), epoch: 1}
}

// SetNodes restricts the meter to the current members of nodes, such as a pool or a zone. With nil
// it measures the whole cluster again. Unlike a [fit.Filter], it ignores later changes to the set.
// It resets the running totals.
func (m *Meter) SetNodes(nodes *fit.NodeSet) {
	m.resetMembers(nodes != nil)
	if nodes != nil {
		for n := range nodes.All() {
			m.addMember(n)
		}
	}
}

// SetNode is like [Meter.SetNodes] for one node. If n is stale, no node is measured.
func (m *Meter) SetNode(n fit.NodeID) {
	m.resetMembers(true)
	m.addMember(n)
}

func (m *Meter) resetMembers(restricted bool) {
	m.restricted, m.firstWord, m.endWord = restricted, 0, 0
	m.members.Clear()
	m.epoch++
}

// addMember adds n to the measured nodes. Nodes must be added in ascending order of index.
func (m *Meter) addMember(n fit.NodeID) {
	if n.Index() < 0 {
		return
	}
	m.members.Add(n)
	if m.endWord == 0 {
		m.firstWord = n.Index() / 64
	}
	m.endWord = n.Index()/64 + 1
}

// nodeMask returns the measured nodes in one bitset word.
func (m *Meter) nodeMask(word int) uint64 {
	live := m.cluster.LiveNodes()
	if word >= len(live) {
		return 0
	}
	mask := live[word]
	if m.restricted {
		members := (*state.NodeSet)(&m.members)
		mask &= members.Bits()[word]
		for i := range aggregate.EachLane(mask) {
			if node := word*64 + i; members.Handle(node) != m.cluster.NodeHandle(node) {
				mask &^= 1 << i
			}
		}
	}
	return mask
}

// refreshLayout invalidates all subtotals if the node span or the set of resources has changed.
func (m *Meter) refreshLayout() {
	c := m.cluster
	if c == nil {
		panic(errZeroMeter)
	}
	if !m.restricted && m.endWord != len(c.LiveNodes()) {
		m.endWord = len(c.LiveNodes())
		m.epoch++
	}
	n, same := 0, true
	for id := range c.ResourceSpan() {
		if id == state.Pods || c.Column(id).NodeCount() == 0 {
			continue
		}
		if r := (resource{id, c.ResourceName(id)}); n == len(m.resourcesByID) || m.resourcesByID[n] != r {
			m.resourcesByID, same = append(m.resourcesByID[:n], r), false
		}
		n++
	}
	if !same || n != len(m.resourcesByID) {
		m.resourcesByID = m.resourcesByID[:n]
		m.resources = append(m.resources[:0], m.resourcesByID...)
		slices.SortFunc(m.resources, func(a, cursor resource) int { return cmp.Compare(a.name, cursor.name) })
		m.epoch++
	}
}

// findDirtyWords advances cursor to the end of the change log, and returns the words to recount.
// If rebuild is set, the caller must first clear the subtotals.
func (m *Meter) findDirtyWords(cursor *logCursor) (words []int, rebuild bool) {
	log := m.cluster.ChangeLog()
	m.dirtyWords, rebuild = m.dirtyWords[:0], cursor.epoch != m.epoch || !log.Covers(cursor.position)
	if rebuild {
		for word := m.firstWord; word < m.endWord; word++ {
			m.dirtyWords = append(m.dirtyWords, word)
		}
	} else {
		m.changed.Grow(m.endWord)
		for position := cursor.position; position < log.Position(); position++ {
			node := log.At(position)
			if word := node / 64; word < m.endWord && !m.changed.Has(word) &&
				(!m.restricted || (*state.NodeSet)(&m.members).Bits().Has(node)) {
				m.changed.Add(word)
				m.dirtyWords = append(m.dirtyWords, word)
			}
		}
		for _, word := range m.dirtyWords {
			m.changed.Remove(word)
		}
	}
	*cursor = logCursor{m.epoch, log.Position()}
	return m.dirtyWords, rebuild
}

// divideOrZero returns part/whole, or 0 if whole is 0.
func divideOrZero(part, whole float64) float64 {
	if whole == 0 {
		return 0
	}
	return part / whole
}
