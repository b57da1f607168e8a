package timed

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/traces/openb"
	"github.com/snug/snug/internal/traces/replay"
)

// A Machine is what each node has, in the units of a trace.
type Machine struct{ CPU, Memory, GPUs, RDMA, Disk int64 }

// fractionsOf returns d as fractions of m, GPUs first. A fraction is infinite for a resource that m
// lacks.
func (m Machine) fractionsOf(d Demand) (parts [5]float64) {
	capacity := [...]int64{m.GPUs * gpu.Whole, m.CPU, m.Memory, m.RDMA, m.Disk}
	for r, amount := range [...]int64{d.GPU(), d.CPU, d.Memory, d.RDMA, d.Disk} {
		if amount > 0 {
			parts[r] = float64(amount) / float64(capacity[r])
		}
	}
	return parts
}

func (m Machine) dominantFraction(d Demand) float64 {
	parts := m.fractionsOf(d)
	return slices.Max(parts[:])
}

// A Size is a class of jobs, by the greatest part of a node that they ask for.
type Size int

// The sizes, in rising order.
const (
	Small  Size = iota // up to an eighth
	Medium             // up to two fifths
	Large
	Sizes // how many there are
)

func (s Size) String() string { return [...]string{"small", "medium", "large"}[s] }

func sizeOfFraction(part float64) Size {
	switch {
	case part <= 1.0/8:
		return Small
	case part <= 2.0/5:
		return Medium
	}
	return Large
}

func (t Trace) filterJobs(keep func(Job) bool) Trace {
	t.Jobs = slices.DeleteFunc(slices.Clone(t.Jobs), func(j Job) bool { return !keep(j) })
	return t
}

// Fitting returns the trace without the jobs that are too large for a machine.
func (t Trace) Fitting(m Machine) Trace {
	return t.filterJobs(func(j Job) bool { return m.dominantFraction(j.Demand) <= 1 })
}

// Sample returns a smaller trace, with the jobs of one app in oneIn.
func (t Trace) Sample(oneIn int, seed uint64) Trace {
	return t.filterJobs(func(j Job) bool { return uint64(j.App)%uint64(oneIn) == seed%uint64(oneIn) })
}

// Overlay returns a larger trace, of copies that are each shifted by a random time. Jobs that a
// shift moves past the end wrap around to the start.
func (t Trace) Overlay(copies int, seed uint64) Trace {
	if copies == 1 {
		return t
	}
	rng, length := rand.New(rand.NewPCG(seed, 3)), t.End-t.Start
	jobs := make([]Job, 0, copies*len(t.Jobs))
	for range copies {
		shift := rng.Int64N(length)
		for _, j := range t.Jobs {
			j.Arrival, j.Censored = t.Start+(j.Arrival-t.Start+shift)%length, false
			jobs = append(jobs, j)
			if rest := j.Arrival + j.Duration - t.End; rest > 0 {
				j.Arrival, j.Duration = t.Start, rest
				jobs = append(jobs, j)
			}
		}
	}
	sortByArrival(jobs)
	t.Jobs = jobs
	return t
}

// Peak returns the maximum number of machines that the jobs would need at once, if none waited and
// they were divisible. Each job must fit a machine.
func (t Trace) Peak(m Machine) int {
	type step struct {
		at   int64
		sign float64
		job  *Job
	}
	steps := make([]step, 0, 2*len(t.Jobs))
	for i := range t.Jobs {
		j := &t.Jobs[i]
		steps = append(steps, step{j.Arrival, 1, j}, step{j.Arrival + max(j.Duration, 1), -1, j})
	}
	slices.SortStableFunc(steps, func(a, b step) int { return cmp.Or(cmp.Compare(a.at, b.at), cmp.Compare(a.sign, b.sign)) })
	var held [5]float64
	var peak float64
	for _, s := range steps {
		for r, part := range m.fractionsOf(s.job.Demand) {
			held[r] += float64(s.sign * part * float64(s.job.workerCount()))
			peak = max(peak, held[r])
		}
	}
	const rounding = 1e-6
	return max(int(math.Ceil(peak-rounding)), 1)
}

// Generate returns two weeks of jobs for machines with 8 GPUs. Most end within the hour,
// and a few run for days.
func Generate(jobs int, seed uint64) (Trace, Machine) {
	const length, medianDuration, spread = 14 * 24 * 3600, 1800, 2.2
	m := Machine{CPU: 96_000, Memory: 768 << 10, GPUs: 8}
	pods := slices.DeleteFunc(replay.GenerateGPU(50, seed).Pods, func(p openb.Pod) bool { return m.dominantFraction(Demand{Demand: p.Demand}) > 1 })
	rng := rand.New(rand.NewPCG(seed, 4))
	t := Trace{Jobs: make([]Job, jobs), End: length}
	for i := range t.Jobs {
		j := &t.Jobs[i]
		j.Arrival, j.Duration = rng.Int64N(length), 1+int64(min(medianDuration*math.Exp(spread*rng.NormFloat64()), length))
		j.Demand.Demand, j.App = pods[rng.IntN(len(pods))].Demand, int64(i)
		j.Models, j.Row = "", i
	}
	sortByArrival(t.Jobs)
	return t, m
}
