package timeline

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/state"
)

// A profile is a step function: what a node's placements have freed by each of their end times.
// It is a table whose first row is the current state, followed by one row per distinct end.
type profile struct {
	rows     []int64
	validFor window        // the current times for which the ends hold; empty once the node changes
	grants   []endingGrant // in order of end
}

// The columns of a profile's rows.
const (
	columnTime  = iota
	columnIdle  // idle devices
	columnFreed // the first of one cumulative amount per tracked resource
)

type endingGrant struct {
	end   int64
	grant gpu.Grant
}

// A release is the expected end of a placement.
type release struct {
	end       int64
	placement int
}

func compareReleases(a, b release) int {
	return cmp.Or(cmp.Compare(a.end, b.end), a.placement-b.placement)
}

// profiles caches the profile of each node. A profile is built on first use after a change.
type profiles struct {
	byNode    []profile
	logCursor uint64
	resources []int // the tracked resources: those that recent queries requested
	releases  []release
	devices   gpu.State
}

// maxTrackedResources is the number of resources beyond which a new query starts a new list.
const maxTrackedResources = 16

func (p *profiles) rowLength() int { return columnFreed + len(p.resources) }

func (p *profiles) invalidateAll() {
	for i := range p.byNode {
		p.byNode[i].validFor = window{}
	}
}

// applyChanges invalidates the profiles of the nodes in the cluster's change log.
func (p *profiles) applyChanges(c *state.Cluster) {
	containers.Extend(&p.byNode, c.NodeSpan(), profile{})
	log := c.ChangeLog()
	if len(p.resources) > maxTrackedResources || !log.Covers(p.logCursor) {
		p.resources, p.logCursor = p.resources[:0], log.Position()
		p.invalidateAll()
	}
	for ; p.logCursor < log.Position(); p.logCursor++ {
		if node := log.At(p.logCursor); node < len(p.byNode) {
			p.byNode[node].validFor = window{}
		}
	}
}

// trackShape adds the resources of s to the tracked resources.
func (p *profiles) trackShape(s *state.Shape) {
	for _, a := range s.Amounts {
		p.trackResource(a.Resource)
	}
	if s.GPUResource != state.None {
		p.trackResource(s.GPUResource)
	}
}

func (p *profiles) trackResource(resource int) {
	if !slices.Contains(p.resources, resource) {
		p.resources = append(p.resources, resource)
		p.invalidateAll()
	}
}

// indexOf returns the index of a tracked resource.
func (p *profiles) indexOf(resource int) int { return slices.Index(p.resources, resource) }

// expectedEnd returns when placement p is expected to end, and whether it has overrun its estimate.
// An overrun is expected to continue for half as long again, as in score.EndTogether.
func (t *Timeline) expectedEnd(p int) (end int64, isOverdue bool) {
	l := t.cluster.Lifetime(p)
	if l.End.IsZero() {
		return never, false
	}
	if end = t.toOffset(l.End); end > t.now {
		return end, false
	}
	return t.now + max((t.now-end)/2, int64(time.Second)), true
}

// profileOf returns the up-to-date profile of node.
func (t *Timeline) profileOf(node int) *profile {
	p := &t.profiles.byNode[node]
	if t.now < p.validFor.start || t.now >= p.validFor.end {
		t.buildProfile(p, node)
	}
	return p
}

func (t *Timeline) buildProfile(p *profile, node int) {
	c, cache := t.cluster, &t.profiles
	cache.releases, p.grants, p.validFor = cache.releases[:0], p.grants[:0], window{math.MinInt64, never}
	for placement := range c.PlacementsOn(node) {
		end, isOverdue := t.expectedEnd(placement)
		if isOverdue {
			p.validFor = window{t.now, t.now + 1}
		}
		if end != never {
			cache.releases, p.validFor.end = append(cache.releases, release{end, placement}), min(p.validFor.end, end)
		}
	}
	slices.SortFunc(cache.releases, compareReleases)

	length := cache.rowLength()
	p.rows = containers.Zeroed(p.rows, length)
	p.rows[columnTime] = math.MinInt64
	if c.GPUResource(node) != state.None {
		p.rows[columnIdle] = c.IdleDevices()[node]
	}
	hasDevices := c.GPUs(node) != nil && !c.HasUnindexedDevices(node)
	if hasDevices {
		cache.devices = *c.GPUs(node)
	}
	for _, r := range cache.releases {
		if last := p.rows[len(p.rows)-length:]; last[columnTime] != r.end {
			p.rows = append(p.rows, last...)
		}
		row := p.rows[len(p.rows)-length:]
		row[columnTime] = r.end
		for i, resource := range cache.resources {
			row[columnFreed+i] += c.AmountHeld(r.placement, resource)
		}
		if grant := c.GrantOf(r.placement); hasDevices && grant.Devices != 0 {
			p.grants = append(p.grants, endingGrant{r.end, grant})
			cache.devices.Release(grant)
			row[columnIdle] = int64(cache.devices.Idle().Len())
		}
	}
}

// findRow returns the offset of the row that applies at the given time.
func (p *profile) findRow(at int64, rowLength int) (offset int) {
	for offset+rowLength < len(p.rows) && p.rows[offset+rowLength+columnTime] <= at {
		offset += rowLength
	}
	return offset
}
