package selection

import (
	"math"

	"github.com/snug/snug/internal/bitset"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/rule"
	"github.com/snug/snug/internal/state"
)

// A scoreCache stores, for each recently used shape, every node's cacheable total, or infeasible if
// the shape does not fit the node. Inter-pod rules are never cached, because a change on one node
// can change their result on another.
type scoreCache struct {
	maxBytes    int             // 0 selects the default; a negative value disables the cache
	invalidated state.ChangeLog // the nodes whose scores changed without a change to the cluster
	history     []shapeHistory
	entries     []*cacheEntry
	clockHand   int // the next entry that the CLOCK algorithm considers for eviction
	dirty       bitset.Set
	scratch     state.Scratch
}

// A shapeHistory describes the most recent decision for one shape.
type shapeHistory struct {
	version                       uint64 // of the terms; a change discards all scores, so it ends the streak
	shape                         state.Handle
	logCursor, invalidationCursor uint64 // positions in the cluster's change log and in scoreCache.invalidated
	streak                        int    // consecutive decisions that followed few enough node changes for the cache to be faster
	entry                         *cacheEntry
}

type cacheEntry struct {
	tournamentTree
	shapeID                       int
	shape                         state.Handle
	version                       uint64
	logCursor, invalidationCursor uint64 // the log positions that the tree reflects
	referenced                    bool
}

// A scanCost describes the search method that a decision would use without the cache. A cache entry
// is faster only while fewer than one node in speedup changes between two decisions for its shape.
// An entry is built only after that has held for minStreak consecutive decisions.
type scanCost struct {
	speedup   uint64
	minStreak int
}

// Each speedup is the number of nodes that the method processes in the time of one exact score,
// measured at 5,000 nodes. Each minStreak is about a tenth of the cost of building an entry, in
// decisions.
var (
	fullScanCost   = scanCost{speedup: 1}
	prunedScanCost = scanCost{speedup: 8, minStreak: 3}
	bestFirstCost  = scanCost{speedup: 16, minStreak: 8}
	prefilterCost  = scanCost{speedup: 40, minStreak: 8}
)

// findTree returns the up-to-date tree for shape s, or nil if the uncached method is expected to be
// faster.
func (sc *scoreCache) findTree(c *state.Cluster, s *state.Shape, sum *weightedSum, uncached scanCost) *tournamentTree {
	if sc.maxBytes < 0 {
		return nil
	}
	containers.Extend(&sc.history, s.ID+1, shapeHistory{})
	history, log := &sc.history[s.ID], c.ChangeLog()
	now, maxChanges := log.Position()+sc.invalidated.Position(), uint64(c.NodeCount())/uncached.speedup
	if history.shape == s.Handle && history.version == sum.version && log.Covers(history.logCursor) && now-history.logCursor-history.invalidationCursor <= maxChanges {
		history.streak = min(history.streak+1, prefilterCost.minStreak)
	} else {
		history.streak = 0
	}
	history.version = sum.version
	history.shape, history.logCursor, history.invalidationCursor = s.Handle, log.Position(), sc.invalidated.Position()

	entry := history.entry
	switch {
	case entry != nil && entry.shape == s.Handle && entry.version == sum.version && len(entry.leaves()) == c.NodeSpan() &&
		log.Covers(entry.logCursor) && sc.invalidated.Covers(entry.invalidationCursor) && (now-entry.logCursor-entry.invalidationCursor <= maxChanges || history.streak >= uncached.minStreak):
		sc.rescoreChangedNodes(entry, c, s, sum)
	case history.streak < uncached.minStreak:
		return nil
	default:
		entry = sc.acquireEntry(c, s.ID, uncached != fullScanCost, maxChanges)
		if entry == nil {
			return nil
		}
		sc.rescoreAllNodes(entry, c, s, sum)
	}
	entry.shape, entry.version, entry.logCursor, entry.invalidationCursor, entry.referenced = s.Handle, sum.version, log.Position(), sc.invalidated.Position(), true
	return &entry.tournamentTree
}

// rescoreChangedNodes updates entry from both logs. It scores each changed node once, however
// often it changed.
func (sc *scoreCache) rescoreChangedNodes(entry *cacheEntry, c *state.Cluster, s *state.Shape, sum *weightedSum) {
	span := c.NodeSpan()
	sc.dirty.Grow(span)
	pending := sc.dirty
	replay := func(log *state.ChangeLog, since uint64) {
		now := log.Position()
		for position := since; position < now; position++ {
			if node := log.At(position); node < span {
				pending.Add(node)
			}
		}
		for position := since; position < now; position++ {
			node := log.At(position)
			if !pending.Has(node) {
				continue
			}
			pending.Remove(node)
			total := int64(infeasible)
			if c.LiveNodes().Has(node) && c.FitsLocally(s, node) {
				total = sum.cacheableTotal(node)
			}
			entry.setLeaf(node, total)
		}
	}
	replay(c.ChangeLog(), entry.logCursor)
	replay(&sc.invalidated, entry.invalidationCursor)
}

func (sc *scoreCache) rescoreAllNodes(entry *cacheEntry, c *state.Cluster, s *state.Shape, sum *weightedSum) {
	entry.reset(c.NodeSpan())
	c.FindFeasible(&sc.dirty, s, rule.InterPod, &sc.scratch)
	leaves := entry.leaves()
	for node := range sc.dirty.All() {
		leaves[node] = sum.cacheableTotal(node)
	}
	clear(sc.dirty)
	entry.updateAll()
}

// byteLimit returns the cache's memory limit for span node indexes. The default grows with very
// large clusters, so that the cache always holds more than fifty shapes.
func (sc *scoreCache) byteLimit(span int) int {
	if sc.maxBytes > 0 {
		return sc.maxBytes
	}
	return max(64<<20, 512*min(span, math.MaxInt/512))
}

// acquireEntry returns an entry for shape, within the memory limit: the shape's existing entry, a
// new one, or one evicted by the CLOCK algorithm. It returns nil if none is available.
//
// If hasFastScan is set, it does not evict an entry that is at most maxChanges behind the cluster.
// Otherwise, with more shapes than entries, each shape would build a tree at the cost of many scans
// and lose it before its next decision.
func (sc *scoreCache) acquireEntry(c *state.Cluster, shape int, hasFastScan bool, maxChanges uint64) *cacheEntry {
	const overhead = 256 // bytes for an entry's fields and level headers
	maxEntries := sc.byteLimit(c.NodeSpan()) / (8*treeSize(c.NodeSpan()) + overhead)
	for len(sc.entries) > maxEntries { // the cluster has grown
		last := len(sc.entries) - 1
		sc.history[sc.entries[last].shapeID].entry = nil
		sc.entries[last], sc.entries = nil, sc.entries[:last]
	}
	entry := sc.history[shape].entry
	if entry != nil || maxEntries == 0 {
		return entry
	}
	if len(sc.entries) < maxEntries {
		entry = new(cacheEntry)
		sc.entries = append(sc.entries, entry)
	} else {
		for sc.clockHand %= maxEntries; sc.entries[sc.clockHand].referenced; sc.clockHand = (sc.clockHand + 1) % maxEntries {
			sc.entries[sc.clockHand].referenced = false
		}
		entry = sc.entries[sc.clockHand]
		sc.clockHand++
		if log := c.ChangeLog(); hasFastScan && c.Shape(entry.shape) != nil && log.Covers(entry.logCursor) && log.Position()-entry.logCursor <= maxChanges {
			return nil
		}
		sc.history[entry.shapeID].entry = nil
	}
	entry.shapeID, sc.history[shape].entry = shape, entry
	return entry
}
