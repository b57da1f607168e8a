package main

import (
	"math/rand/v2"

	"github.com/snug/snug/fit"
)

// Time is counted in minutes from midnight.
const (
	hour = 60
	day  = 24 * hour
)

// sizes are the requests that items make, in millicores and MiB.
var sizes = []fit.Resources{
	{"cpu": 250, "memory": 512},
	{"cpu": 500, "memory": 2048},
	{"cpu": 1000, "memory": 2048},
	{"cpu": 1000, "memory": 8192},
	{"cpu": 2000, "memory": 4096},
	{"cpu": 2000, "memory": 16384},
	{"cpu": 4000, "memory": 8192},
	{"cpu": 6000, "memory": 24576},
}

// A job is one item of the workload. It runs from start until just before end.
type job struct {
	size       int
	start, end int
	pinned     bool
}

// arrivalRates holds the arrival rate at each hour, as a percentage of the peak rate.
var arrivalRates = [24]int{25, 15, 10, 10, 10, 15, 30, 60, 90, 100, 100, 100, 90, 90, 80, 70, 50, 35, 25, 20, 15, 15, 10, 10}

// generateJobs returns a day's jobs in order of arrival. Nine in ten run for up to three hours. The
// others run for up to sixteen, and keep nodes in use after the peak. One in fifty is pinned.
func generateJobs(peak int, seed uint64) []job {
	const meanLife = 2 * hour
	r := rand.New(rand.NewPCG(seed, 0))
	var jobs []job
	add := func(start int) {
		longest := 3 * hour
		if r.IntN(10) == 0 {
			longest = 16 * hour
		}
		jobs = append(jobs, job{size: r.IntN(len(sizes)), start: start, end: start + 1 + r.IntN(longest), pinned: r.IntN(50) == 0})
	}
	for range peak * arrivalRates[0] / 100 {
		add(0)
	}
	for minute := range day {
		for range peak {
			if r.IntN(100*meanLife) < arrivalRates[minute/hour] {
				add(minute)
			}
		}
	}
	return jobs
}
