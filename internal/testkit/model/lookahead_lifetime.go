package model

import (
	"math"

	"github.com/snug/snug/fit"
)

// EndTogether returns the points for a request on a node whose placements have some lifetimes.
func EndTogether(request fit.Lifetime, placements []fit.Lifetime) float64 {
	now, hours := request.Start, 0.0
	for _, l := range placements {
		switch {
		case !l.End.IsZero():
			hours = max(hours, l.End.Sub(now).Hours(), now.Sub(l.End).Hours()/2)
		case !l.Start.IsZero():
			hours = max(hours, now.Sub(l.Start).Hours()/2)
		}
		if !l.Start.IsZero() {
			hours = max(hours, now.Sub(l.Start).Hours()/8)
		}
	}
	doublings := math.Log2((request.End.Sub(now).Hours() + 1) / (hours + 1))
	if doublings > 0 {
		return -120 * doublings
	}
	return doublings
}
