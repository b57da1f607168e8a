package main

import (
	"encoding/csv"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"strconv"
	"strings"

	"github.com/snug/snug/internal/textio"
	"github.com/snug/snug/internal/traces/replay"
)

func (e *experiment) formatTable(s *replay.Script, results []result) string {
	var b strings.Builder
	gpus := 0
	for _, n := range s.Nodes {
		gpus += n.GPUs
	}
	fmt.Fprintf(&b, "%d nodes, %d GPUs. ", len(s.Nodes), gpus)
	if e.protocol.Load == 0 {
		fmt.Fprintf(&b, "%d pods arrive in the order given.\n", s.Arrivals)
	} else {
		fmt.Fprintf(&b, "Pods arrive until they ask for %.4g%% of the %v capacity.\n", 100*e.protocol.Load, s.Resource)
	}
	if e.protocol.Turnover > 0 {
		b.WriteString("Then they come and go; what is allocated is the mean over that time.\n")
	}
	if e.seeds > 1 {
		fmt.Fprintf(&b, "Figures are the mean of %d runs.\n", e.seeds)
	}

	fmt.Fprintf(&b, "\n%-16s%24s%36s\n%-16s", "", "------ allocated -----", "--------- pods rejected ----------", "policy")
	for r := replay.GPU; r <= replay.Memory; r++ {
		fmt.Fprintf(&b, "%8v", r)
	}
	for size := range replay.Sizes {
		fmt.Fprintf(&b, "%9v", size)
	}
	fmt.Fprintf(&b, "%13s\n", "decisions/s")
	for _, r := range results {
		fmt.Fprintf(&b, "%-16s", r.policy)
		for _, percent := range r.Allocated {
			fmt.Fprintf(&b, "%7.2f%%", percent)
		}
		for _, n := range r.Rejected {
			fmt.Fprintf(&b, "%9.0f", n)
		}
		fmt.Fprintf(&b, "%12.0fk\n", r.decisionsPerSecond()/1000)
	}
	fmt.Fprintf(&b, "%-40s", "(pods offered)")
	for _, n := range results[0].Offered {
		fmt.Fprintf(&b, "%9.0f", n)
	}
	return b.String() + "\n"
}

// decisionsPerSecond includes the time to load the cluster and to place the pods.
func (r *result) decisionsPerSecond() float64 { return r.decisions / max(r.seconds, 1e-9) }

func writeJSON(w io.Writer, results []result) error {
	type bySize struct {
		NoGPU    float64 `json:"no_gpu"`
		Shared   float64 `json:"gpu_share"`
		OneGPU   float64 `json:"one_gpu"`
		MultiGPU float64 `json:"multi_gpu"`
	}
	type line struct {
		Policy    string  `json:"policy"`
		GPU       float64 `json:"gpu_allocated_pct"`
		Seconds   float64 `json:"seconds_per_run"`
		CPU       float64 `json:"cpu_allocated_pct"`
		Memory    float64 `json:"memory_allocated_pct"`
		Decisions float64 `json:"decisions_per_second"`
		Offered   bySize  `json:"offered"`
		Refused   bySize  `json:"refused"`
	}
	sizes := func(n [replay.Sizes]float64) bySize {
		return bySize{roundToMicro(n[replay.NoGPU]), roundToMicro(n[replay.Shared]), roundToMicro(n[replay.OneGPU]), roundToMicro(n[replay.MultiGPU])}
	}
	for _, r := range results {
		if err := json.NewEncoder(w).Encode(line{
			r.policy, roundToMicro(r.Allocated[replay.GPU]), roundToMicro(r.seconds), roundToMicro(r.Allocated[replay.CPU]),
			roundToMicro(r.Allocated[replay.Memory]), math.Round(r.decisionsPerSecond()), sizes(r.Offered), sizes(r.Rejected),
		}); err != nil {
			return err
		}
	}
	return nil
}

func writePlacements(path string, s *replay.Script, assignments []replay.Assignment) error {
	var rows [][]string
	for _, e := range s.Events {
		if e.Leaves {
			continue
		}
		var node string
		var ids []string
		assignment := assignments[e.Arrival]
		if assignment.Node != replay.Rejected {
			node = s.Nodes[assignment.Node].Name
		}
		for id := range assignment.GPUs.All() {
			ids = append(ids, strconv.Itoa(id))
		}
		rows = append(rows, []string{textio.Cell(s.Pods[e.Pod].Name), textio.Cell(node), strings.Join(ids, "|")})
	}
	return writeCSV(path, []string{"pod", "node", "gpus"}, rows)
}

func writeCSV(path string, header []string, rows [][]string) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	w := csv.NewWriter(file)
	return errors.Join(w.Write(header), w.WriteAll(rows), file.Close())
}
