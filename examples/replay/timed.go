package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/snug/snug/examples/internal/command"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/textio"
	"github.com/snug/snug/internal/traces/input"
	"github.com/snug/snug/internal/traces/openb"
	"github.com/snug/snug/internal/traces/timed"
)

const (
	generatedJobs = 12_000
	maxNoise      = 10
	defaultDepth  = 4
	maxDepth      = 1000
)

// timedOptions holds the flags of the timed mode.
type timedOptions struct {
	timed.Experiment
	options       timed.Options
	on            bool
	jobs, machine string
	queue, starts string
}

// The flags that only one mode reads.
var (
	timedFlags = []string{"machine", "size", "overlay", "sample", "lifetimes", "noise", "make-room", "node-count", "queue", "depth", "starts"}
	fillFlags  = []string{"nodes", "pods", "load", "turnover", "placements"}
)

func (t *timedOptions) defineFlags(flags *flag.FlagSet) {
	flags.BoolVar(&t.on, "timed", false, "play jobs in time order, with a queue for those that must wait; -jobs implies it")
	flags.StringVar(&t.jobs, "jobs", "", "CSV `file` of timed jobs, or .csv.gz: arrive_s, duration_s, cpu_milli, memory_mib, num_gpu, gpu_milli,\nand optionally workers and estimate_s")
	flags.StringVar(&t.machine, "machine", "", "timed: what each node has, as `amounts` like cpu_milli=96000,memory_mib=393216,gpu=8; also rdma and disk_gib")
	flags.Float64Var(&t.Size, "size", 1, "timed: the nodes, as a multiple of what the jobs ask for at their peak;\n0 opens nodes as they are needed")
	flags.IntVar(&t.NodeCount, "node-count", 0, "timed: the number of nodes, in place of -size")
	flags.StringVar(&t.queue, "queue", "skip", "timed: which jobs may pass a blocked one: fifo (none), skip (any), or\nbackfill (those that do not delay its reservation)")
	flags.IntVar(&t.options.Depth, "depth", defaultDepth, "timed: the number of blocked jobs that -queue backfill reserves for")
	flags.StringVar(&t.starts, "starts", "", "timed: write the last policy's first run to a CSV `file` of job, start_s and nodes")
	flags.IntVar(&t.Overlay, "overlay", 1, "timed: lay this many copies of the jobs over each other, shifted at random")
	flags.IntVar(&t.Sample, "sample", 1, "timed: keep the jobs of one app in this many")
	flags.BoolVar(&t.options.Lifetimes, "lifetimes", false, "timed: add score.EndTogether to each policy")
	flags.Float64Var(&t.options.Noise, "noise", 0, "timed: `sigma` of the log-normal error in the estimates")
	flags.BoolVar(&t.options.MakeRoom, "make-room", false, "timed: move running jobs for a large one that must wait")
}

// loadJobs validates the flags and reads or generates the jobs.
func (t *timedOptions) loadJobs(stderr io.Writer) (err error) {
	t.options.Queue = timed.Queue(slices.Index(timed.QueueNames(), strings.ToLower(t.queue)))
	noise := t.options.Noise
	switch err = cmp.Or(command.CheckRange("depth", t.options.Depth, 1, maxDepth), command.CheckRange("noise", noise, 0, maxNoise)); {
	case err != nil:
	case t.options.Queue < 0:
		return fmt.Errorf("-queue is %s; expected fifo, skip or backfill", textio.Quote(t.queue))
	case t.options.MakeRoom && t.options.Queue == timed.Backfill:
		return errors.New("-make-room does not go with -queue backfill, because moves ignore reservations")
	case t.starts != "" && t.Overlay > 1:
		return errors.New("-starts does not go with -overlay, which repeats each job")
	case sameFile(t.starts, t.jobs):
		return fmt.Errorf("-starts would overwrite the input %s", t.jobs)
	case noise > 0 && !t.options.Lifetimes && t.options.Queue != timed.Backfill:
		return errors.New("-noise needs -lifetimes or -queue backfill")
	case t.jobs != "" && t.machine == "":
		return errors.New("-jobs needs -machine, such as cpu_milli=96000,memory_mib=393216,gpu=8")
	case t.jobs == "":
		fmt.Fprintln(stderr, "No -jobs: using generated jobs. See -help.")
		t.Trace, t.Machine = timed.Generate(generatedJobs, 3)
	default:
		t.Trace, err = input.ReadFile(t.jobs, nil, timed.Read)
	}
	if err == nil && t.machine != "" {
		t.Machine, err = parseMachine(t.machine)
	}
	if left := len(t.Trace.Jobs) - len(t.Trace.Fitting(t.Machine).Jobs); err == nil && left > 0 {
		fmt.Fprintf(stderr, "Leaving out %d of %d jobs, which ask for more than -machine has.\n", left, len(t.Trace.Jobs))
	}
	return err
}

func parseMachine(list string) (m timed.Machine, err error) {
	fields := map[string]*int64{"cpu_milli": &m.CPU, "memory_mib": &m.Memory, "gpu": &m.GPUs, "rdma": &m.RDMA, "disk_gib": &m.Disk}
	for pair := range strings.SplitSeq(list, ",") {
		name, value, _ := strings.Cut(pair, "=")
		field, limit := fields[strings.ToLower(strings.TrimSpace(name))], int64(openb.MaxAmount)
		switch field {
		case nil:
			return m, fmt.Errorf("-machine has %s; expected cpu_milli, memory_mib, gpu, rdma or disk_gib", textio.Quote(name))
		case &m.GPUs:
			limit = gpu.MaxDevices
		}
		if *field, err = strconv.ParseInt(strings.TrimSpace(value), 10, 64); err != nil || *field < 0 || *field > limit {
			return m, fmt.Errorf("-machine has %s; expected a whole number from 0 to %d", textio.Quote(pair), limit)
		}
	}
	return m, nil
}

// isRandomized reports whether the result depends on the seed.
func (t *timedOptions) isRandomized() bool {
	return t.Overlay > 1 || t.Sample > 1 || t.options.Noise > 0
}

// A timedResult holds one policy's metrics, as a mean over the seeds.
type timedResult struct {
	timed.Result
	seconds float64
}

func (e *experiment) runTimed(stdout, stderr io.Writer) error {
	results, weight := make([]timedResult, len(e.policies)), 1/float64(e.seeds)
	progress := e.newProgressLogger(stderr)
	var nodes, days float64
	for seed := range e.seeds {
		o := e.timed.options
		o.Machine, o.Learn, o.Seed = e.timed.Machine, e.learn, e.protocol.Seed+uint64(seed)
		trace, size, err := e.timed.Draw(o.Seed)
		if err != nil {
			return err
		}
		nodes, days = nodes+weight*float64(size), float64(trace.End-trace.Start)/(24*3600)
		for i, policy := range e.policies {
			progress.startRun(policy.Name)
			o.Nodes, o.Policy = size, policy
			var starts [][]string
			if seed == 0 && i == len(results)-1 && e.timed.starts != "" {
				for job := range e.timed.Trace.Jobs {
					starts = append(starts, []string{strconv.Itoa(job), "", ""}) // the row of a job that is left out
				}
				o.OnStart = func(job timed.Job, start int64, nodes []string) {
					starts[job.Row] = []string{strconv.Itoa(job.Row), strconv.FormatInt(start, 10), strings.Join(nodes, "|")}
				}
			}
			start := time.Now()
			played, err := trace.Play(o)
			if err != nil {
				return fmt.Errorf("%s: %w", policy.Name, err)
			}
			results[i].seconds += weight * time.Since(start).Seconds()
			results[i].Add(played, weight)
			if starts != nil {
				if err := writeCSV(e.timed.starts, []string{"job", "start_s", "nodes"}, starts); err != nil {
					return err
				}
			}
		}
	}
	if count := results[0].TooLarge; count > 0 {
		fmt.Fprintf(stderr, "Leaving out %.0f jobs whose workers would not fit the empty cluster.\n", count)
	}
	if e.json {
		return e.writeTimedJSON(stdout, results)
	}
	_, err := io.WriteString(stdout, e.formatTimedTable(nodes, days, results))
	return err
}

func (e *experiment) formatTimedTable(nodes, days float64, results []timedResult) string {
	var b strings.Builder
	if nodes == 0 {
		fmt.Fprintf(&b, "%.1f days, on nodes that are opened as they are needed.\n", days)
	} else {
		fmt.Fprintf(&b, "%.1f days on %.0f nodes.\n", days, nodes)
	}
	b.WriteString("A small job asks for up to an eighth of a node, and a large one for over two fifths.\n")
	if e.seeds > 1 {
		fmt.Fprintf(&b, "Figures are the mean of %d runs.\n", e.seeds)
	}
	resource := "GPU"
	if e.timed.Machine.GPUs == 0 {
		resource = "CPU"
	}
	fmt.Fprintf(&b, "\n%-16s%30s%12s\n%-16s", "", "---- mean wait, minutes ----", resource, "policy")
	for size := range timed.Sizes {
		fmt.Fprintf(&b, "%10v", size)
	}
	fmt.Fprintf(&b, "%12s%12s%8s\n", "allocated", "node-hours", "moves")
	for i, r := range results {
		fmt.Fprintf(&b, "%-16s", e.policies[i].Name)
		for _, minutes := range r.Wait {
			fmt.Fprintf(&b, "%10.1f", minutes)
		}
		fmt.Fprintf(&b, "%11.2f%%%12.0f%8.0f\n", r.Allocated, r.NodeHours, r.Moves)
	}
	fmt.Fprintf(&b, "%-16s", "(jobs)")
	for _, n := range results[0].Jobs {
		fmt.Fprintf(&b, "%10.0f", n)
	}
	b.WriteString("\n")
	if results[0].LargeGangs > 0 {
		fmt.Fprintf(&b, "\nWaits in hours with -queue %v. %.0f large gangs ask for %d nodes or more.\n\n%-16s%16s%20s\n",
			e.timed.options.Queue, results[0].LargeGangs, timed.LargeGangNodes, "policy", "all jobs, mean", "large gangs, p99")
		for i, r := range results {
			fmt.Fprintf(&b, "%-16s%16.3f%20.2f\n", e.policies[i].Name, r.MeanWait/60, r.GangWaitP99/60)
		}
	}
	return b.String()
}

func (e *experiment) writeTimedJSON(w io.Writer, results []timedResult) error {
	type bySize struct {
		Small  float64 `json:"small"`
		Medium float64 `json:"medium"`
		Large  float64 `json:"large"`
	}
	type line struct {
		Policy    string   `json:"policy"`
		GPU       float64  `json:"gpu_allocated_pct"`
		Seconds   float64  `json:"seconds_per_run"`
		CPU       *float64 `json:"cpu_allocated_pct,omitempty"`
		Jobs      bySize   `json:"jobs"`
		Wait      bySize   `json:"mean_wait_minutes"`
		NodeHours float64  `json:"node_hours"`
		Moves     float64  `json:"moves"`
		MeanWait  float64  `json:"all_jobs_mean_wait_minutes"`
		GangWait  float64  `json:"large_gang_p99_wait_minutes"`
	}
	sizes := func(n [timed.Sizes]float64) bySize {
		return bySize{roundToMicro(n[timed.Small]), roundToMicro(n[timed.Medium]), roundToMicro(n[timed.Large])}
	}
	for i, r := range results {
		allocated := roundToMicro(r.Allocated)
		l := line{e.policies[i].Name, allocated, roundToMicro(r.seconds), nil, sizes(r.Jobs), sizes(r.Wait), roundToMicro(r.NodeHours), roundToMicro(r.Moves),
			roundToMicro(r.MeanWait), roundToMicro(r.GangWaitP99)}
		if e.timed.Machine.GPUs == 0 {
			l.GPU, l.CPU = 0, &allocated
		}
		if err := json.NewEncoder(w).Encode(l); err != nil {
			return err
		}
	}
	return nil
}

func roundToMicro(v float64) float64 { return math.Round(v*1e6) / 1e6 }
