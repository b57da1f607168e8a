package repack

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/internal/checked"
	"github.com/snug/snug/repack/internal/snapshot"
)

// Hysteresis holds the conditions under which a pool's nodes may be freed, so that a brief drop in
// load moves nothing. The zero value imposes no condition.
type Hysteresis struct {
	// Thresholds holds utilization percentages, from 0 to 100, by resource name. A node is underused
	// if it has at least one of these resources and its requests, daemons included, are at or below
	// the threshold for each one that it has. Only underused nodes are freed. With no thresholds,
	// every node is underused.
	Thresholds map[string]int

	// MinUnderused is how many of the pool's nodes must be underused at the same time before any is
	// freed. It equals Descheduler's numberOfNodes plus one.
	MinUnderused int

	// MinItemAge pins the items that have been on their node for less than this.
	MinItemAge time.Duration

	// UnneededFor is how long a node must have been underused, and its pool able to run with that
	// many fewer nodes, at every call. The particular nodes that a plan would have freed may vary
	// during that time.
	UnneededFor time.Duration

	// DelayAfterAdd is how long no node of the pool is freed after a node joins it.
	DelayAfterAdd time.Duration

	// MinGain is the minimum gain of the pool from a plan, in the unit of prices. The gain is
	// Plan.Savings minus Plan.Disruption. If a plan frees nodes of several pools, they share the
	// gain in proportion to the prices of those nodes.
	MinGain float64
}

// A hysteresisPolicy is a validated copy of a Hysteresis.
type hysteresisPolicy struct {
	thresholds                             []usageThreshold
	minUnderused                           int
	minItemAge, unneededFor, delayAfterAdd time.Duration
	minGain                                int64 // in millionths
}

type usageThreshold struct {
	resource string
	percent  int64
}

func newHysteresisPolicy(h Hysteresis) (*hysteresisPolicy, error) {
	p := &hysteresisPolicy{minUnderused: h.MinUnderused, minItemAge: h.MinItemAge, unneededFor: h.UnneededFor, delayAfterAdd: h.DelayAfterAdd}
	for _, resource := range slices.Sorted(maps.Keys(h.Thresholds)) {
		percent := h.Thresholds[resource]
		if percent < 0 || percent > 100 {
			return nil, fmt.Errorf("%w Thresholds[%q]: got %d, expected a percentage from 0 to 100", fit.ErrInvalid, resource, percent)
		}
		p.thresholds = append(p.thresholds, usageThreshold{resource, int64(percent)})
	}
	var err error
	switch p.minGain, err = snapshot.ToMicro(h.MinGain); {
	case err != nil:
		return nil, fmt.Errorf("%w MinGain: %w", fit.ErrInvalid, err)
	case h.MinUnderused < 0:
		return nil, fmt.Errorf("%w MinUnderused: got %d, expected a value >= 0", fit.ErrInvalid, h.MinUnderused)
	case h.MinItemAge < 0:
		return nil, fmt.Errorf("%w MinItemAge: got %v, expected a duration >= 0", fit.ErrInvalid, h.MinItemAge)
	case h.UnneededFor < 0:
		return nil, fmt.Errorf("%w UnneededFor: got %v, expected a duration >= 0", fit.ErrInvalid, h.UnneededFor)
	case h.DelayAfterAdd < 0:
		return nil, fmt.Errorf("%w DelayAfterAdd: got %v, expected a duration >= 0", fit.ErrInvalid, h.DelayAfterAdd)
	}
	return p, nil
}

// isUnderused reports whether node meets the thresholds. A node with none of their resources is not
// underused, so that a misspelled resource name frees no node instead of all.
func (p *hysteresisPolicy) isUnderused(c *fit.Cluster, node fit.NodeID) bool {
	hasResource := len(p.thresholds) == 0
	for _, t := range p.thresholds {
		b := c.Balance(node, t.resource)
		if b.Requested > checked.Scale(t.percent, 100, b.Capacity) {
			return false
		}
		hasResource = hasResource || b.Capacity > 0
	}
	return hasResource
}
