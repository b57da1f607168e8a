package plugins

import (
	"github.com/snug/snug/internal/bitset"
	"github.com/snug/snug/internal/interpod"
	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/score/internal/framework"
)

// Soft spread by host name needs the replica count of every host of an app. For an app on thousands
// of hosts, reading those counts would dominate each decision, so they are cached as one set of
// hosts per count, and updated from the cluster's change log.

const (
	maxGroupedCount = 7 // hosts with more replicas are read one by one
	maxCachedApps   = 128
)

// A hostGroups holds the hosts of one constraint of one shape, by replica count.
type hostGroups struct {
	shape          state.Handle
	constraint     int
	nodeGeneration state.Handle
	logCursor      uint64
	byCount        [maxGroupedCount + 1]bitset.Set // index 0 is the hosts with more than maxGroupedCount
}

func (groups *hostGroups) addHost(node int, count int64) {
	switch {
	case count > maxGroupedCount:
		groups.byCount[0].Add(node)
	case count > 0:
		groups.byCount[count].Add(node)
	}
}

type hostCache struct {
	entries []hostGroups
	next    int // the entry to evict, once the cache is full
	hosts   []hostCount
}

type hostCount struct {
	node  int
	count int64
}

// addHosts adds valueOf(count) to each host that has replicas under the given constraint, whose
// term is by node, and removes those hosts from unoccupied.
func (s *topologySpread) addHosts(p *framework.Partition, constraint, term int, unoccupied bitset.Set, valueOf func(int64) float64) {
	c, cache := s.cluster, &s.hostCache
	rules, tags, log := c.InterPodIndex(), c.MatchIndex(), c.ChangeLog()
	groups := cache.findEntry(s.handle, constraint)
	if groups != nil && groups.nodeGeneration == c.NodeGeneration() && len(groups.byCount[0]) == len(c.LiveNodes()) && log.Covers(groups.logCursor) {
		for ; groups.logCursor < log.Position(); groups.logCursor++ {
			if node := log.At(groups.logCursor); c.LiveNodes().Has(node) {
				for _, hosts := range &groups.byCount {
					hosts.Remove(node)
				}
				groups.addHost(node, int64(rules.CountMatches(tags, term, node)))
			}
		}
	} else {
		cache.hosts = cache.hosts[:0]
		rules.VisitSpreadCounts(s.shape, constraint, func(d interpod.Domain, count int64) { cache.hosts = append(cache.hosts, hostCount{d.ID, count}) })
		if len(cache.hosts) <= len(c.LiveNodes()) { // fewer hosts than bitset words
			for _, h := range cache.hosts {
				p.AddToDomain(tags, interpod.Domain{ID: h.node, IsNode: true}, valueOf(h.count))
				unoccupied.Remove(h.node)
			}
			return
		}
		if groups == nil {
			groups = cache.acquireEntry()
		}
		groups.shape, groups.constraint, groups.nodeGeneration, groups.logCursor = s.handle, constraint, c.NodeGeneration(), log.Position()
		for count := range groups.byCount {
			groups.byCount[count].Reset(len(c.LiveNodes()))
		}
		for _, h := range cache.hosts {
			groups.addHost(h.node, h.count)
		}
	}

	for node := range groups.byCount[0].All() {
		p.AddToDomain(tags, interpod.Domain{ID: node, IsNode: true}, valueOf(int64(rules.CountMatches(tags, term, node))))
	}
	for count, hosts := range &groups.byCount {
		if count > 0 {
			p.AddToSet(hosts, valueOf(int64(count)))
		}
		unoccupied.AndNot(hosts)
	}
}

func (hc *hostCache) acquireEntry() *hostGroups {
	if len(hc.entries) < maxCachedApps {
		hc.entries = append(hc.entries, hostGroups{})
		return &hc.entries[len(hc.entries)-1]
	}
	hc.next = (hc.next + 1) % maxCachedApps
	return &hc.entries[hc.next]
}

func (hc *hostCache) findEntry(shape state.Handle, constraint int) *hostGroups {
	for i := range hc.entries {
		if groups := &hc.entries[i]; groups.shape == shape && groups.constraint == constraint {
			return groups
		}
	}
	return nil
}
