// Package htmlreport renders a report and its plan as one HTML page that has no scripts
// and loads nothing: the savings, each node's allocation before and after the plan, the
// pending pods, and what limits the savings.
package htmlreport

import (
	"bytes"
	"cmp"
	_ "embed"
	"html/template"
	"io"
	"maps"
	"slices"

	"github.com/snug/snug/kube/internal/cli/capacity"
	"github.com/snug/snug/kube/internal/cli/planner"
	"github.com/snug/snug/kube/internal/cli/printer"
	"github.com/snug/snug/kube/internal/cli/report"
	"github.com/snug/snug/kube/internal/cli/snapshot"
)

const (
	maxExpandedPools = 8   // the smaller pools start collapsed
	maxRows          = 200 // in the tables of pending pods and of reasons
	maxExampleNames  = 4
	minChartColumns  = 12  // so that a small pool's columns are not too wide
	maxSpacedColumns = 200 // above this, the gaps between columns would be narrower than a pixel
)

//go:embed page.html
var pageSource string

// parseTemplate runs for each page, so that the other formats do not pay for it at startup.
func parseTemplate() (*template.Template, error) {
	return template.New("page").Funcs(template.FuncMap{
		"count":     printer.FormatCount,
		"quantity":  printer.FormatQuantity,
		"percent":   printer.FormatPercent,
		"shortName": printer.ShortName,
		"examples":  func(names []string) string { return printer.JoinTruncated(names, maxExampleNames) },
		"bar":       computeBar,
	}).Parse(pageSource)
}

// templateData is the input of page.html.
type templateData struct {
	*report.Report
	Stranded     []capacity.Resource // the main resources, summed over all pools
	Charts       []poolChart         // the largest pool first
	PendingRows  []report.PendingRow
	PendingCount int
	Reasons      []planner.SkipReason

	// The numbers of rows that exceed maxRows.
	OmittedPending, OmittedReasons int
}

// A poolChart is the section of one pool.
type poolChart struct {
	capacity.Pool
	IsExpanded    bool
	Measure       string // what the height of a column shows
	Allocations   []*nodeAllocation
	Before, After []column // After is nil if the plan changes nothing
	FreedCount    int
	Width         int // in columns
	ColumnWidth   float64
}

// A Page is a report that Planner computed for Snapshot.
type Page struct {
	*report.Report
	Snapshot *snapshot.Snapshot
	Planner  *planner.Planner
}

// WriteHTML implements [printer.HTMLResult].
func (p Page) WriteHTML(w io.Writer) error {
	s, r := p.Snapshot, p.Report
	t, err := parseTemplate()
	if err != nil {
		return err
	}
	nodes, err := computeAllocations(s, r.Plan, p.Planner.Rules.Options.Types)
	if err != nil {
		return err
	}
	data := &templateData{Report: r, Stranded: sumPools(r.Pools, s.MainResources()), Charts: buildCharts(s, r, nodes)}
	pending := r.ListPending()
	data.PendingCount = len(pending)
	data.PendingRows, data.OmittedPending = printer.Truncate(report.GroupReplicas(pending, true), maxRows, false)
	if r.Plan != nil {
		data.Reasons, data.OmittedReasons = printer.Truncate(r.Plan.GroupSkippedNodes(), maxRows, false)
	}
	var page bytes.Buffer
	if err := t.Execute(&page, data); err != nil {
		return err
	}
	_, err = page.WriteTo(w)
	return err
}

// sumPools returns the capacity and the stranded amount of each of resources that some pool has.
func sumPools(pools []capacity.Pool, resources []string) (totals []capacity.Resource) {
	for _, name := range resources {
		total := capacity.Resource{Name: name}
		for _, pool := range pools {
			if i := slices.IndexFunc(pool.Resources, func(r capacity.Resource) bool { return r.Name == name }); i >= 0 {
				total.Capacity += pool.Resources[i].Capacity
				total.Stranded += pool.Resources[i].Stranded
			}
		}
		if total.Capacity > 0 {
			totals = append(totals, total)
		}
	}
	return totals
}

func buildCharts(s *snapshot.Snapshot, r *report.Report, nodes map[string]*nodeAllocation) (charts []poolChart) {
	byPool := map[string][]*nodeAllocation{}
	for _, name := range slices.Sorted(maps.Keys(nodes)) {
		byPool[nodes[name].Pool] = append(byPool[nodes[name].Pool], nodes[name])
	}
	hasChanges := r.Plan != nil && (len(r.Plan.Moves)+len(r.Plan.Freed) > 0 || r.Plan.For != nil && r.Plan.For.Fits)
	for i, pool := range r.Pools {
		chart := poolChart{Pool: pool, Allocations: byPool[pool.Name], Measure: "cpu or memory, whichever is higher", ColumnWidth: 0.85}
		resources := []string{"cpu", "memory"}
		if device := s.Pools[i].DeviceResource; device != "" {
			resources, chart.Measure = []string{device}, printer.ShortName(device)
		}
		if chart.Before = sortColumns(chart.Allocations, resources, false); hasChanges {
			chart.After = sortColumns(chart.Allocations, resources, true)
		}
		for _, n := range chart.Allocations {
			if n.IsFreed {
				chart.FreedCount++
			}
		}
		if chart.Width = max(len(chart.Allocations), minChartColumns); chart.Width > maxSpacedColumns {
			chart.ColumnWidth = 1
		}
		charts = append(charts, chart)
	}
	slices.SortStableFunc(charts, func(a, b poolChart) int { return cmp.Compare(b.Nodes, a.Nodes) })
	for i := range min(len(charts), maxExpandedPools) {
		charts[i].IsExpanded = true
	}
	return charts
}

// A bar holds the widths of the allocated and stranded parts of a resource, in percent.
type bar struct{ Allocated, Stranded float64 }

func computeBar(r capacity.Resource) bar {
	total := max(r.Capacity, r.Allocated+r.Stranded+r.Usable) // more than the capacity if some node is overcommitted
	return bar{100 * r.Allocated / total, 100 * r.Stranded / total}
}
