package replay

import (
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/traces/openb"
)

// A Size is a class of pods, by the GPUs that they ask for.
type Size int

// The sizes, in rising order.
const (
	NoGPU Size = iota
	Shared
	OneGPU
	MultiGPU
	Sizes // how many there are
)

func (s Size) String() string { return [...]string{"no GPU", "share", "1 GPU", "2+ GPUs"}[s] }

// SizeOf returns the class of a demand.
func SizeOf(d openb.Demand) Size {
	switch {
	case d.GPUs > 1:
		return MultiGPU
	case d.Share == gpu.Whole:
		return OneGPU
	case d.GPUs == 1:
		return Shared
	}
	return NoGPU
}

// An Outcome summarizes a run, or is the mean of several.
type Outcome struct {
	// Allocated is the percentage of each resource that is held at the end. In a run
	// with departures it is the mean over the arrivals that follow the first of them.
	Allocated Amounts

	Offered, Rejected [Sizes]float64
}

// Outcome summarizes assignments up to the arrival that brings the demand to load, or to the end if
// load is 0. Pods never move, so a run to a higher load contains the outcomes of all lower loads.
func (s *Script) Outcome(assignments []Assignment, load float64) Outcome {
	var o Outcome
	var held, area Amounts
	var offered, samples float64
	total, churning := totalCapacity(s.Nodes), false
	for _, e := range s.Events {
		if load > 0 && offered >= float64(load*total[s.Resource]) {
			break
		}
		d, placed := s.Pods[e.Pod].Demand, assignments[e.Arrival].Node != Rejected
		if e.Leaves {
			if churning = true; placed {
				held.add(demandAmounts(d), -1)
			}
			continue
		}
		offered += demandAmounts(d)[s.Resource]
		if o.Offered[SizeOf(d)]++; placed {
			held.add(demandAmounts(d), 1)
		} else {
			o.Rejected[SizeOf(d)]++
		}
		if churning {
			area.add(held, 1)
			samples++
		}
	}
	if samples == 0 {
		area, samples = held, 1
	}
	for r, capacity := range total {
		if capacity > 0 {
			o.Allocated[r] = 100 * area[r] / samples / capacity
		}
	}
	return o
}

// Add adds another outcome with a weight, such as 1/n for a mean of n.
func (o *Outcome) Add(other Outcome, weight float64) {
	o.Allocated.add(other.Allocated, weight)
	for size := range Sizes {
		o.Offered[size] += float64(weight * other.Offered[size])
		o.Rejected[size] += float64(weight * other.Rejected[size])
	}
}
