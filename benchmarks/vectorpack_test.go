package benchmarks

import (
	"archive/tar"
	"compress/gzip"
	"encoding/csv"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/internal/traces/vbp"
	"github.com/snug/snug/repack"
)

var vectorpackEvery = flag.Int("vectorpack.every", 1, "pack only every `n`th instance")

// A vectorInstance is an instance, with its optimum if that is known.
type vectorInstance struct {
	*vbp.Instance
	name               string
	optimum, published float64 // the latter is the best of 351 heuristics
}

// BenchmarkVectorPack prints the mean excess over the optimum on each set of
// the Vectorpack instances, at the default budget.
func BenchmarkVectorPack(b *testing.B) {
	known := readTable(b, "vectorpack", "optima.csv")
	every := max(1, *vectorpackEvery)
	if testing.Short() {
		every = 150
	}
	table := "| set | instances | best of 351 heuristics | snug | optimal | proved optimal | ms each |\n|---|---|---|---|---|---|---|\n"
	for _, set := range []string{"Panigrahy", "New", "Triplet"} {
		b.Run("set="+set, func(b *testing.B) {
			instances := readVectorSet(b, set, known, every)
			var excess, published, optimal, proved, runs float64
			for b.Loop() {
				for _, in := range instances {
					p, check := packVectors(b, in)
					b.StopTimer()
					check()
					b.StartTimer()
					runs++
					excess += p.Cost/in.optimum - 1
					published += in.published/in.optimum - 1
					if p.Cost == in.optimum {
						optimal++
					}
					if p.Cost == p.Bound {
						proved++
					}
				}
			}
			ms := float64(b.Elapsed()) / float64(time.Millisecond) / runs
			b.ReportMetric(100*excess/runs, "excess-%")
			b.ReportMetric(ms, "ms/instance")
			table += fmt.Sprintf("| %s | %d | %.2f%% | %.2f%% | %.0f%% | %.0f%% | %.0f |\n", set, len(instances),
				100*published/runs, 100*excess/runs, 100*optimal/runs, 100*proved/runs, ms)
		})
	}
	fmt.Print(table)
}

// TestVectorPackSample holds a sample of each set to the whole set's target.
func TestVectorPackSample(t *testing.T) {
	known := readTable(t, "vectorpack", "optima.csv")
	for set, c := range map[string]struct {
		every int
		most  float64
	}{"Panigrahy": {41, 0.005}, "New": {29, 0.009}, "Triplet": {17, 0.065}} {
		excess, instances := 0.0, readVectorSet(t, set, known, c.every)
		for _, in := range instances {
			p, check := packVectors(t, in)
			check()
			excess += p.Cost/in.optimum - 1
		}
		require.LessOrEqual(t, excess/float64(len(instances)), c.most, set)
	}
}

// packVectors packs an instance. check applies the packing to a cluster, and compares its cost with
// the optimum.
func packVectors(b testing.TB, in vectorInstance) (p repack.Packing, check func()) {
	c := fit.NewCluster()
	demands := make([]repack.Demand, len(in.Rows))
	for k, row := range in.Rows {
		shape, err := c.Compile(fit.Request{Resources: vbp.Resources(row.Size)})
		require.NoError(b, err)
		demands[k] = repack.Demand{Shape: shape, Count: row.Count}
	}
	types := []repack.NodeType{{Name: "bin", Node: fit.Node{Capacity: vbp.Resources(in.Capacity)}}}
	packer, err := repack.NewPacker(c, repack.PackOptions{Types: types})
	require.NoError(b, err)
	require.NoError(b, packer.Pack(b.Context(), &p, demands...))
	return p, func() {
		checkPacking(b, c, types, demands, &p)
		if in.optimum > 0 {
			require.LessOrEqual(b, p.Bound, in.optimum, in.name)
			require.GreaterOrEqual(b, p.Cost, in.optimum, in.name)
		}
	}
}

// checkPacking carries out a packing on a copy of the cluster, and requires
// that it places every request once.
func checkPacking(b testing.TB, cluster *fit.Cluster, types []repack.NodeType, demands []repack.Demand, p *repack.Packing) {
	var c fit.Cluster
	cluster.CopyTo(&c)
	cost := 0.0
	for _, a := range p.Added {
		for _, t := range types {
			if t.Name == a.Type {
				_, err := t.AddTo(&c, a.Name)
				require.NoError(b, err)
				cost += t.Price
			}
		}
	}
	if cost == 0 {
		cost = float64(len(p.Added))
	}
	require.InDelta(b, cost, p.Cost, 1e-3)
	placed := make([]int, len(demands))
	for _, it := range p.Items {
		node, _ := c.LookupNode(it.Node)
		if _, err := c.Place("", demands[it.Demand].Shape, fit.Pick{Node: node, GPUs: it.GPUs}); err != nil {
			b.Fatalf("demand %d on %s: %v", it.Demand, it.Node, err)
		}
		placed[it.Demand]++
	}
	for k, d := range demands {
		require.Equal(b, d.Count, placed[k], "demand %d", k)
	}
}

func readVectorSet(b testing.TB, set string, known map[string]map[string]float64, every int) (instances []vectorInstance) {
	unzipped, err := gzip.NewReader(openData(b, "vectorpack", set+"_instances.tar.gz"))
	require.NoError(b, err)
	archive := tar.NewReader(unzipped)
	for seen := 0; ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			require.NotEmpty(b, instances)
			return instances
		}
		require.NoError(b, err)
		row := known[header.Name]
		if row["optimum"] == 0 {
			continue
		}
		in, err := vbp.Read(archive)
		if row["has_negative_size"] == 1 {
			require.Error(b, err, header.Name)
			continue
		}
		require.NoError(b, err, header.Name)
		if seen%every == 0 {
			instances = append(instances, vectorInstance{in, header.Name, row["optimum"], row["best_overall"]})
		}
		seen++
	}
}

// openData opens a file under SNUG_DATA, or skips the benchmark.
func openData(b testing.TB, directory, name string) io.Reader {
	root := os.Getenv("SNUG_DATA")
	if root == "" {
		b.Skipf("set SNUG_DATA to the directory that holds %s/", directory)
	}
	f, err := os.Open(filepath.Join(root, directory, name))
	require.NoError(b, err)
	b.Cleanup(func() { _ = f.Close() })
	return f
}

// readTable returns the numbers of a CSV file, by first cell and by column name.
func readTable(b testing.TB, directory, name string) map[string]map[string]float64 {
	rows, err := csv.NewReader(openData(b, directory, name)).ReadAll()
	require.NoError(b, err)
	table := map[string]map[string]float64{}
	for _, row := range rows[1:] {
		table[row[0]] = map[string]float64{}
		for k, cell := range row[1:] {
			if cell != "" {
				table[row[0]][rows[0][1+k]], err = strconv.ParseFloat(cell, 64)
				require.NoError(b, err, row[0])
			}
		}
	}
	return table
}
