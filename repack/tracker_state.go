package repack

import (
	"cmp"
	"slices"
	"time"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/internal/containers"
)

// A trackedPool is a tracker's state for one pool that has nodes.
type trackedPool struct {
	*hysteresisPolicy
	name         string
	lastJoinTime time.Time
	history      sizeHistory

	// The remaining fields are recomputed by each call.
	size, underusedCount, neededCount int
	gain                              int64 // its share of the plan's gain, in millionths
	freedNode                         int   // the index of one of its nodes that the plan frees
	isKept                            bool  // it misses MinGain, but stays in the next plan
	freedPrice                        int64 // the total price of its nodes that the plan frees
	delayedMinSize                    int   // the size that UnneededFor requires, if that exceeds PlanOptions.MinNodes
	belowMinGain                      bool  // the pool is excluded from the plan by MinGain
}

type trackedNode struct {
	id             fit.NodeID
	pool           *trackedPool // nil if the index is unused
	underused      bool
	underusedSince time.Time
}

type trackedItem struct {
	id      fit.Placement
	node    fit.NodeID
	started time.Time
}

// syncNodes updates t.nodes and t.pools from the cluster.
func (t *Tracker) syncNodes() {
	c := t.planner.cluster
	for _, pool := range t.pools {
		pool.size, pool.underusedCount, pool.delayedMinSize, pool.belowMinGain = 0, 0, 0, false
	}
	for i := range t.nodes {
		if c.NodeName(t.nodes[i].id) == "" {
			t.nodes[i] = trackedNode{}
		}
	}
	for id := range c.Nodes() {
		var host Host
		if t.plannerOpts.Host != nil {
			host = t.plannerOpts.Host(id)
		}
		containers.Extend(&t.nodes, id.Index()+1, trackedNode{})
		n, pool := &t.nodes[id.Index()], t.ensurePool(host.Pool)
		if n.pool != pool {
			*n = trackedNode{id: id, pool: pool}
			pool.history.recordJoin()
			if joined := resolveStartTime(t.joined, id, t.now); joined.After(pool.lastJoinTime) {
				pool.lastJoinTime = joined
			}
		}
		pool.size++
		if !n.underused {
			n.underusedSince = t.now
		}
		n.underused = pool.isUnderused(c, id)
		if n.underused {
			pool.underusedCount++
		}
	}
	t.pools = slices.DeleteFunc(t.pools, func(pool *trackedPool) bool {
		pool.neededCount = pool.size
		if pool.size == 0 {
			delete(t.poolsByName, pool.name)
		}
		return pool.size == 0
	})
}

func (t *Tracker) ensurePool(name string) *trackedPool {
	pool := t.poolsByName[name]
	if pool == nil {
		pool = &trackedPool{hysteresisPolicy: cmp.Or(t.policies[name], t.defaultPolicy), name: name, history: newSizeHistory()}
		t.poolsByName[name], t.pools = pool, append(t.pools, pool)
	}
	return pool
}

// lookupNode returns the state of a node that a plan names.
func (t *Tracker) lookupNode(name string) *trackedNode {
	id, _ := t.planner.cluster.LookupNode(name)
	return &t.nodes[id.Index()]
}

// describeItem wraps PlanOptions.Item, and pins the items that are younger than MinItemAge.
func (t *Tracker) describeItem(p fit.Placement) Item {
	var spec Item
	if t.plannerOpts.Item != nil {
		spec = t.plannerOpts.Item(p)
	}
	info, _ := t.planner.cluster.Placement(p)
	containers.Extend(&t.items, p.Index()+1, trackedItem{})
	item := &t.items[p.Index()]
	if item.id != p || item.node != info.Node {
		*item = trackedItem{p, info.Node, resolveStartTime(t.started, p, t.now)}
	}
	age := t.nodes[info.Node.Index()].pool.minItemAge
	spec.Pinned = spec.Pinned || age > 0 && t.now.Sub(item.started) < age
	return spec
}

// resolveStartTime returns lookup(key), or now if lookup is nil or returns the zero time.
func resolveStartTime[T fit.NodeID | fit.Placement](lookup func(T) time.Time, key T, now time.Time) time.Time {
	if lookup != nil {
		if at := lookup(key); !at.IsZero() {
			return at
		}
	}
	return now
}
