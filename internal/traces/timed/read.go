// Package timed reads traces of jobs with their real arrivals and durations, and plays
// them in time order, with a queue for the jobs that must wait.
package timed

import (
	"cmp"
	"io"
	"slices"

	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/traces/openb"
	"github.com/snug/snug/internal/traces/table"
	"github.com/snug/snug/topology"
)

// MaxSeconds is the latest arrival and the longest duration: about 30 years.
const MaxSeconds = 1_000_000_000

// MaxEstimate is the longest estimate, in seconds.
const MaxEstimate = 4 * MaxSeconds

// A Job is one row of a trace. Times are in seconds.
type Job struct {
	Arrival, Duration int64
	Estimate          int64 // of Duration, as given to the scheduler; 0 means that it is exact
	Row               int   // its index in the file
	Workers           int   // the size of the gang, whose members each have the Demand; 0 means 1
	Censored          bool  // it was still running when the trace ended
	App               int64
	Demand
}

// MaxWorkers is the largest gang.
const MaxWorkers = topology.MaxMembers

func (j *Job) workerCount() int { return max(j.Workers, 1) }

// A Demand is what a job asks for.
type Demand struct {
	openb.Demand
	RDMA, Disk int64
	MaxPerNode int64 // of its app; 0 means no limit
}

// A Trace is jobs in order of arrival.
type Trace struct {
	Jobs  []Job
	Start int64 // the first arrival
	End   int64 // the last time that is known of
}

// Read reads a list with the columns arrive_s, duration_s, cpu_milli and memory_mib, and
// optionally workers, estimate_s, censored, num_gpu, gpu_milli, rdma, disk_gib, app and
// max_per_node. Other columns are ignored, and the rows may be in any order.
func Read(r io.Reader) (Trace, error) {
	t, err := table.Open(r, "arrive_s", "duration_s", "cpu_milli", "memory_mib")
	if err != nil {
		return Trace{}, err
	}
	optional := func(column string, limit int64) int64 {
		if t.Text(column) == "" {
			return 0
		}
		return t.Number(column, limit)
	}
	var jobs []Job
	for t.Next() {
		j := Job{
			Arrival: t.Number("arrive_s", MaxSeconds), Duration: t.Number("duration_s", MaxSeconds),
			Censored: optional("censored", 1) == 1, App: optional("app", openb.MaxAmount),
		}
		j.CPU, j.Memory = t.Number("cpu_milli", openb.MaxAmount), t.Number("memory_mib", openb.MaxAmount)
		j.GPUs, j.Share = int(optional("num_gpu", gpu.MaxDevices)), int(optional("gpu_milli", gpu.Whole))
		j.RDMA, j.Disk = optional("rdma", openb.MaxAmount), optional("disk_gib", openb.MaxAmount)
		j.MaxPerNode = optional("max_per_node", openb.MaxAmount)
		j.Row, j.Workers, j.Estimate = len(jobs), int(optional("workers", MaxWorkers)), optional("estimate_s", MaxEstimate)
		j.CheckGPUs(t)
		jobs = append(jobs, j)
	}
	if jobs, err = t.Finish(jobs); err != nil {
		return Trace{}, err
	}
	return NewTrace(jobs), nil
}

// NewTrace sorts one or more jobs, and returns the trace that lasts until the last has ended.
func NewTrace(jobs []Job) Trace {
	sortByArrival(jobs)
	t := Trace{Jobs: jobs, Start: jobs[0].Arrival}
	for _, j := range jobs {
		t.End = max(t.End, j.Arrival+j.Duration, t.Start+1)
	}
	return t
}

func sortByArrival(jobs []Job) {
	slices.SortStableFunc(jobs, func(a, b Job) int { return cmp.Compare(a.Arrival, b.Arrival) })
}
