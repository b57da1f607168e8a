// Chart draws the share of GPUs that each policy leaves unallocated, against the load
// offered, as SVG on standard output. From the root of the repository:
//
//	go -C benchmarks/peers run ./chart -nodes $PWD/nodes.csv -pods $PWD/pods.csv > docs/unallocated.svg
//
// It reads the files that examples/replay does, and with none generates a trace.
package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"image/color"
	"io"
	"os"
	"slices"
	"strings"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgsvg"

	"github.com/snug/snug/internal/textio"
	"github.com/snug/snug/internal/traces/replay"
)

// The loads drawn, in percent. Below the first, every policy places nearly all.
const firstLoad, lastLoad = 80, 130

func main() {
	nodes := flag.String("nodes", "", "CSV `file` of nodes")
	pods := flag.String("pods", "", "CSV `file` of pods")
	seeds := flag.Int("seeds", 10, "how many runs to average")
	title := flag.String("title", "GPUs left unallocated (lower is better)", "the chart's title")
	flag.Parse()
	if err := run(os.Stdout, *nodes, *pods, *title, *seeds); err != nil {
		fmt.Fprintln(os.Stderr, "chart:", textio.Terminal(err.Error()))
		os.Exit(2)
	}
}

func run(w io.Writer, nodes, pods, title string, seeds int) (err error) {
	var trace replay.Trace
	switch {
	case seeds < 1:
		return fmt.Errorf("-seeds is %d; expected at least 1", seeds)
	case (nodes == "") != (pods == ""):
		return errors.New("give both -nodes and -pods, or neither")
	case nodes == "":
		fmt.Fprintln(os.Stderr, "No -nodes or -pods: using a generated cluster and pods.")
		trace = replay.GenerateGPU(200, 3)
	default:
		if trace, err = replay.ReadTrace(nodes, pods); err != nil {
			return err
		}
	}
	curves, err := measureCurves(trace, seeds)
	if err != nil {
		return err
	}
	return renderSVG(w, textio.Terminal(title), curves)
}

type curve struct {
	policy string
	points plotter.XYs
}

// measureCurves returns each policy's mean curve, the highest first.
func measureCurves(trace replay.Trace, seeds int) ([]curve, error) {
	policies := replay.Policies()
	curves := make([]curve, len(policies))
	for i, p := range policies {
		curves[i] = curve{p.Name, make(plotter.XYs, lastLoad-firstLoad+1)}
	}
	for seed := range seeds {
		script, err := trace.Script(replay.Protocol{Load: lastLoad / 100.0, Seed: 42 + uint64(seed)})
		if err != nil {
			return nil, err
		}
		if script.Resource != replay.GPU {
			return nil, errors.New("the trace has no GPUs, or no pod asks for one")
		}
		for i, p := range policies {
			played, err := script.Play(p, replay.Options{})
			if err != nil {
				return nil, err
			}
			for j := range curves[i].points {
				point := &curves[i].points[j]
				point.X = float64(firstLoad + j)
				point.Y += (100 - script.Outcome(played.Assignments, point.X/100).Allocated[replay.GPU]) / float64(seeds)
			}
		}
	}
	slices.SortStableFunc(curves, func(a, b curve) int {
		return cmp.Compare(b.points[len(b.points)-1].Y, a.points[len(a.points)-1].Y)
	})
	return curves, nil
}

// Okabe and Ito's colours, which the colour-blind can tell apart.
var palette = []color.RGBA{
	{204, 121, 167, 255}, {230, 159, 0, 255}, {86, 180, 233, 255}, {0, 158, 115, 255}, {213, 94, 0, 255}, {0, 114, 178, 255},
}

func renderSVG(w io.Writer, title string, curves []curve) error {
	p := plot.New()
	p.Title.Text, p.Title.Padding = title, 8
	p.X.Label.Text, p.Y.Label.Text = "GPUs requested, % of capacity", "GPUs unallocated, %"
	p.X.Tick.Marker, p.Y.Tick.Marker = newStepTicker(10), newStepTicker(5)
	p.Legend.Top, p.Legend.Padding = true, 3
	for _, style := range []*draw.TextStyle{
		&p.Title.TextStyle, &p.X.Label.TextStyle, &p.Y.Label.TextStyle, &p.X.Tick.Label, &p.Y.Tick.Label, &p.Legend.TextStyle,
	} {
		style.Font.Variant = "Sans"
	}
	grid := plotter.NewGrid()
	grid.Vertical.Color, grid.Horizontal.Color = nil, color.Gray{Y: 230}
	p.Add(grid)

	ideal := curve{"no waste", plotter.XYs{{X: firstLoad, Y: 100 - firstLoad}, {X: 100}, {X: lastLoad}}}
	for i, c := range append(curves, ideal) {
		line, err := plotter.NewLine(c.points)
		if err != nil {
			return err
		}
		line.Color, line.Width = palette[i%len(palette)], 2
		if c.policy == "ratio" { // it often lies on most-allocated
			line.Dashes = []vg.Length{6, 6}
		}
		if i == len(curves) {
			line.Color, line.Width, line.Dashes = color.Gray{Y: 110}, 1, []vg.Length{4, 3}
		}
		p.Add(line)
		p.Legend.Add(fmt.Sprintf("%s  %.1f%%", c.policy, c.points[len(c.points)-1].Y), line)
	}

	const margin = 10
	canvas := vgsvg.New(560, 360)
	whole := draw.New(canvas)
	whole.SetColor(color.White) // for pages with a dark theme
	whole.Fill(whole.Path())
	p.Draw(draw.Crop(whole, margin, -margin, margin, -margin))
	var svg strings.Builder
	if _, err := canvas.WriteTo(&svg); err != nil {
		return err
	}
	// Few readers have the font that the text was laid out in, and Arial has its widths.
	_, err := io.WriteString(w, strings.ReplaceAll(svg.String(), "font-family:Liberation Sans;", "font-family:Liberation Sans,Arial,sans-serif;"))
	return err
}

// newStepTicker marks the multiples of a step.
func newStepTicker(step int) plot.Ticker {
	return plot.TickerFunc(func(from, to float64) (ticks []plot.Tick) {
		for v := int(from) / step * step; float64(v) <= to; v += step {
			ticks = append(ticks, plot.Tick{Value: float64(v), Label: fmt.Sprint(v)})
		}
		return ticks
	})
}
