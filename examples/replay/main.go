// Replay plays a trace of pods onto a cluster under several scorers, and compares
// how much of the cluster each one gets allocated.
//
//	replay -nodes openb_node_list_gpu_node.csv -pods openb_pod_list_default.csv
//
// The files are CSV, in the layout of Alibaba's cluster-trace-gpu-v2023. With none,
// it generates a cluster and its pods.
//
//	replay -jobs jobs.csv -machine cpu_milli=96000,memory_mib=393216,gpu=8
//
// With -jobs, or -timed for generated ones, jobs come and go at their own times, and
// wait in a queue until they fit. It then compares the waits and the node-hours. A job may be a
// gang, and -queue chooses between a strict queue, skipping blocked jobs, and backfill.
//
// It exits with 2 on bad input.
package main

import (
	"fmt"
	"io"
	"os"
	"time"

	"github.com/snug/snug/examples/internal/command"
	"github.com/snug/snug/internal/traces/replay"
)

func main() { os.Exit(run(os.Args[1:], os.Stdout, os.Stderr)) }

func run(args []string, stdout, stderr io.Writer) int {
	e, err := readExperiment(args, stderr)
	switch {
	case err != nil:
	case e.timed.on:
		err = e.runTimed(stdout, stderr)
	default:
		err = e.runFill(stdout, stderr)
	}
	return command.ReportError(stderr, "replay", err)
}

// An experiment holds the parsed command-line flags and the trace that they name.
type experiment struct {
	trace      replay.Trace
	policies   []replay.Policy
	protocol   replay.Protocol
	seeds      int
	learn      bool
	json       bool
	placements string
	timed      timedOptions
}

// A result holds one policy's metrics, as a mean over the seeds.
type result struct {
	policy string
	replay.Outcome
	seconds   float64
	decisions float64
	first     *replay.Run // of the first seed
}

// progressInterval is the minimum time between progress messages.
const progressInterval = 3 * time.Second

// A progressLogger counts runs, and logs the current one at most once per progressInterval.
type progressLogger struct {
	w          io.Writer
	run, runs  int
	lastLogged time.Time
}

func (e *experiment) newProgressLogger(w io.Writer) *progressLogger {
	return &progressLogger{w: w, runs: e.seeds * len(e.policies), lastLogged: time.Now()}
}

func (p *progressLogger) startRun(policy string) {
	p.run++
	if time.Since(p.lastLogged) > progressInterval {
		fmt.Fprintf(p.w, "run %d of %d: %s\n", p.run, p.runs, policy)
		p.lastLogged = time.Now()
	}
}

func (e *experiment) runFill(stdout, stderr io.Writer) error {
	results := make([]result, len(e.policies))
	var first *replay.Script
	progress, weight := e.newProgressLogger(stderr), 1/float64(e.seeds)
	for seed := range e.seeds {
		protocol := e.protocol
		protocol.Seed += uint64(seed)
		script, err := e.trace.Script(protocol)
		if err != nil {
			return err
		}
		for i, policy := range e.policies {
			progress.startRun(policy.Name)
			start := time.Now()
			played, err := script.Play(policy, replay.Options{Learn: e.learn})
			if err != nil {
				return err
			}
			r := &results[i]
			r.seconds += weight * time.Since(start).Seconds()
			r.decisions += weight * float64(script.Arrivals)
			r.Add(script.Outcome(played.Assignments, 0), weight)
			if seed == 0 {
				first, r.policy, r.first = script, policy.Name, played
			}
			// Write the file now, so that an invalid path is reported before the other runs.
			if seed == 0 && i == len(results)-1 && e.placements != "" {
				if err := writePlacements(e.placements, script, played.Assignments); err != nil {
					return err
				}
			}
		}
	}
	if e.json {
		return writeJSON(stdout, results)
	}
	_, err := io.WriteString(stdout, e.formatTable(first, results)+drawGPUs(results))
	return err
}
