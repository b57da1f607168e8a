package timed_test

import (
	"bytes"
	"compress/gzip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/internal/traces/input"
	"github.com/snug/snug/internal/traces/openb"
	"github.com/snug/snug/internal/traces/replay"
	"github.com/snug/snug/internal/traces/timed"
)

const header = "arrive_s,duration_s,censored,cpu_milli,memory_mib,num_gpu,gpu_milli,rdma,disk_gib,app,max_per_node\n"

const sample = header + "70,30,1,4000,512,1,250,25,80,7,2\n10,20,0,1000,64,0,0,0,0,3,0\n"

func TestRead(t *testing.T) {
	expected := timed.Trace{Start: 10, End: 100, Jobs: []timed.Job{
		{Arrival: 10, Duration: 20, Row: 1, App: 3, Demand: timed.Demand{Demand: openb.Demand{CPU: 1000, Memory: 64}}},
		{Arrival: 70, Duration: 30, Censored: true, App: 7,
			Demand: timed.Demand{Demand: openb.Demand{CPU: 4000, Memory: 512, GPUs: 1, Share: 250}, RDMA: 25, Disk: 80, MaxPerNode: 2}},
	}}
	saved := "\uFEFFJobs\r\n\r\n" + strings.NewReplacer(",", ";", "\n", "\r\n").Replace(strings.ToUpper(sample))
	var zipped bytes.Buffer
	w := gzip.NewWriter(&zipped)
	_, err := w.Write([]byte(sample))
	require.NoError(t, err)
	require.NoError(t, w.Close())
	for name, data := range map[string][]byte{"clean.csv": []byte(sample), "saved.csv": []byte(saved), "jobs.csv.gz": zipped.Bytes()} {
		path := filepath.Join(t.TempDir(), name)
		require.NoError(t, os.WriteFile(path, data, 0o600))
		got, err := input.ReadFile(path, nil, timed.Read)
		require.NoError(t, err, name)
		assert.Equal(t, expected, got, name)
	}
}

func TestReadNamesTheError(t *testing.T) {
	for expected, text := range map[string]string{
		"missing duration_s":           "arrive_s,cpu_milli,memory_mib\n1,1,1\n",
		"no rows":                      header,
		`line 2: duration_s is "-5"`:   header + "0,-5,0,1,1\n",
		`line 3: censored is "2"`:      header + "0,5,0,1,1\n0,5,2,1,1\n",
		"line 2: num_gpu is 2 and gpu": header + "0,5,0,1,1,2,500\n",
	} {
		_, err := timed.Read(strings.NewReader(text))
		assert.ErrorContains(t, err, expected)
	}
}

// Whatever is read can be played.
func FuzzRead(f *testing.F) {
	f.Add(sample)
	f.Add("arrive_s\tduration_s\tcpu_milli\tmemory_mib\n1000000000\t0\t0\t0\n")
	f.Fuzz(func(t *testing.T, text string) {
		trace, err := timed.Read(strings.NewReader(text))
		if err != nil {
			return
		}
		e := timed.Experiment{Trace: trace, Machine: timed.Machine{CPU: 8000, Memory: 1024, GPUs: 2, RDMA: 100, Disk: 100}, Overlay: 2, Sample: 1, Size: 0.5}
		if trace, nodes, err := e.Draw(1); err == nil {
			r := playTrace(t, trace, timed.Options{Machine: e.Machine, Nodes: nodes, Lifetimes: true, MakeRoom: true}, "snug")
			assert.InDelta(t, 50, r.Allocated, 50.001)
		}
	})
}

func playTrace(t *testing.T, trace timed.Trace, o timed.Options, policy string) timed.Result {
	o.Policy, _ = replay.PolicyNamed(policy)
	r, err := trace.Play(o)
	require.NoError(t, err)
	return r
}

var eightCores = timed.Machine{CPU: 8}

func newJob(arrival, minutes, cpu int64) timed.Job {
	return timed.Job{Arrival: 60 * arrival, Duration: 60 * minutes, Demand: timed.Demand{Demand: openb.Demand{CPU: cpu}}}
}

func TestLaterJobsPassOneThatMustWait(t *testing.T) {
	trace := timed.NewTrace([]timed.Job{newJob(0, 60, 3), newJob(10, 10, 8), newJob(20, 70, 1), newJob(110, 10, 3)})
	r := playTrace(t, trace, timed.Options{Machine: eightCores, Nodes: 1}, "most-allocated")
	assert.Equal(t, [timed.Sizes]float64{1, 2, 1}, r.Jobs)
	assert.Equal(t, [timed.Sizes]float64{0, 0, 80}, r.Wait)
	assert.InDelta(t, 110.0/60, r.NodeHours, 1e-9)
	assert.InDelta(t, 100*(180+80+70+30)/(8*120.0), r.Allocated, 1e-9)
	assert.Equal(t, 2, trace.Peak(eightCores))
}

func TestAnElasticClusterKeepsAnAppsLimit(t *testing.T) {
	replica := newJob(0, 60, 1)
	replica.MaxPerNode = 2
	trace := timed.NewTrace([]timed.Job{replica, replica, replica, replica, replica, newJob(0, 60, 1)})
	r := playTrace(t, trace, timed.Options{Machine: eightCores}, "least-allocated")
	assert.Equal(t, 3.0, r.NodeHours)
	assert.Zero(t, r.Wait)
}

func TestMakingRoomEndsAWait(t *testing.T) {
	trace := timed.NewTrace([]timed.Job{newJob(0, 60, 1), newJob(0, 60, 1), newJob(10, 10, 8)})
	o := timed.Options{Machine: eightCores, Nodes: 2}
	assert.Equal(t, 50.0, playTrace(t, trace, o, "least-allocated").Wait[timed.Large])
	o.MakeRoom = true
	r := playTrace(t, trace, o, "least-allocated")
	assert.Zero(t, r.Wait)
	assert.Equal(t, 1.0, r.Moves)
}

func TestOverlayKeepsTheWork(t *testing.T) {
	trace, _ := timed.Generate(500, 1)
	trace = timed.NewTrace(trace.Jobs)
	work := func(t timed.Trace) (sum int64) {
		for _, j := range t.Jobs {
			sum += j.CPU * min(j.Duration, t.End-j.Arrival)
		}
		return sum
	}
	assert.Equal(t, 3*work(trace), work(trace.Overlay(3, 1)))
	assert.Equal(t, work(trace), work(trace.Sample(2, 0))+work(trace.Sample(2, 1)))
}

// Long jobs that ask for much CPU come first, and then short ones come and go. Spread over
// every node, the long ones would keep out the jobs that need a whole one.
func TestLeastStrandedLetsLargeJobsIn(t *testing.T) {
	m := timed.Machine{CPU: 96, GPUs: 8}
	var jobs []timed.Job
	add := func(arrival, minutes, cpu int64, gpus int) {
		j := newJob(arrival, minutes, cpu)
		j.GPUs, j.Share = gpus, 1000
		jobs = append(jobs, j)
	}
	for range 40 {
		add(0, 3000, 14, 1)
	}
	for minute := range int64(2900) {
		add(minute, 5+minute*7%40, 10+minute%5, 1)
		if minute%100 == 99 {
			add(minute, 10, 90, 8)
		}
	}
	trace, o := timed.NewTrace(jobs), timed.Options{Machine: m, Nodes: 12}
	assert.Greater(t, playTrace(t, trace, o, "least-allocated").Wait[timed.Large], 500.0)
	assert.Less(t, playTrace(t, trace, o, "snug").Wait[timed.Large], 5.0)
}

func TestLifetimesSaveNodeHours(t *testing.T) {
	trace, m := timed.Generate(6000, 2)
	o := timed.Options{Machine: m}
	without := playTrace(t, trace, o, "most-allocated").NodeHours
	o.Lifetimes = true
	assert.Less(t, playTrace(t, trace, o, "most-allocated").NodeHours, 0.99*without)
}
