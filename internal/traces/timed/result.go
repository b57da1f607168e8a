package timed

import "slices"

// LargeGangNodes is the number of whole nodes from which a job counts toward Result.GangWaitP99.
const LargeGangNodes = 16

// A Result summarizes a run, or is the mean of several. Waits are in minutes, and a job that has
// not started when the trace ends waits until then.
type Result struct {
	Jobs     [Sizes]float64
	Wait     [Sizes]float64 // the mean by size
	MeanWait float64        // over all jobs

	LargeGangs, GangWaitP99 float64 // the number of jobs of LargeGangNodes or more, and their 99th percentile
	TooLarge                float64 // jobs that would not fit the empty cluster, and count toward nothing else

	NodeHours float64 // of nodes that hold a job
	Allocated float64 // mean percentage of the GPUs, or without any of the CPU; if elastic, of the nodes in use
	Moves     float64
}

// Add adds another result with a weight, such as 1/n for a mean of n.
func (r *Result) Add(other Result, weight float64) {
	for size := range Sizes {
		r.Jobs[size] += weight * other.Jobs[size]
		r.Wait[size] += weight * other.Wait[size]
	}
	r.MeanWait += weight * other.MeanWait
	r.LargeGangs += weight * other.LargeGangs
	r.GangWaitP99 += weight * other.GangWaitP99
	r.TooLarge += weight * other.TooLarge
	r.NodeHours += weight * other.NodeHours
	r.Allocated += weight * other.Allocated
	r.Moves += weight * other.Moves
}

func (r *Result) addWaits(t Trace, tasks []task) {
	var gangWaits []float64
	for i, task := range tasks {
		if task.isTooLarge {
			r.TooLarge++
			continue
		}
		wait := float64(min(task.start, t.End)-t.Jobs[i].Arrival) / 60
		r.Jobs[task.size]++
		r.Wait[task.size] += wait
		r.MeanWait += wait
		if float64(task.workerCount)*task.nodeFraction >= LargeGangNodes {
			gangWaits = append(gangWaits, wait)
		}
	}
	r.MeanWait /= max(float64(len(tasks))-r.TooLarge, 1)
	for size := range Sizes {
		r.Wait[size] /= max(r.Jobs[size], 1)
	}
	if slices.Sort(gangWaits); len(gangWaits) > 0 {
		r.LargeGangs, r.GangWaitP99 = float64(len(gangWaits)), gangWaits[(99*len(gangWaits)+99)/100-1]
	}
}
