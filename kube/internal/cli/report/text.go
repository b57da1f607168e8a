package report

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/snug/snug/kube/internal/cli/capacity"
	"github.com/snug/snug/kube/internal/cli/printer"
	"github.com/snug/snug/kube/internal/terminal"
)

// These limits keep a report on one screen, unless the output is wide.
const (
	maxListedPools   = 6
	maxListedPending = 6
	barWidth         = 20
)

// WriteText implements [printer.Result].
func (r *Report) WriteText(page *terminal.Page, wide bool) error {
	page.Line(terminal.Bold.Textf("%s in %s, %s", printer.FormatCount(r.Nodes, "node"), printer.FormatCount(len(r.Pools), "pool"), printer.FormatCount(r.BoundPods, "pod")),
		terminal.Plain.Text("    "), terminal.Blue.Text("█"), terminal.Faint.Text(" allocated  "), terminal.Red.Text("▒"), terminal.Faint.Text(" stranded  "), terminal.Green.Text("·"), terminal.Faint.Text(" usable"))
	pools := slices.Clone(r.Pools)
	slices.SortStableFunc(pools, func(p, q capacity.Pool) int { return cmp.Compare(q.Nodes, p.Nodes) })
	pools, omittedCount := printer.Truncate(pools, maxListedPools, wide)

	page.Line()
	writeResources(page, pools, wide)
	printer.WriteOmitted(page, omittedCount, "smaller pool")
	writeGPUs(page, pools, wide)
	writeLargest(page, pools)
	r.writeUnschedulable(page, wide)
	if len(r.Freed) > 0 {
		page.Section(terminal.Bold.Text("Already freed"), terminal.Faint.Text("  empty and tainted: remove them, or release them with kubectl snug apply --undo"))
		page.Paragraph(terminal.Plain.Text("  "), terminal.Plain, printer.JoinTruncated(r.Freed, printer.ListLimit(maxListedPending, wide)))
	}
	r.writePending(page, wide)
	r.WhatIf.writeText(page)
	r.writeBlastRadius(page)
	if p := r.Plan; p != nil && len(p.Freed) == 0 {
		page.Section(terminal.Bold.Text("A repack"), terminal.Plain.Text(" would free no node"), terminal.Faint.Text("  kubectl snug repack says why"))
	} else if p != nil {
		page.Section(terminal.Bold.Text("A repack"), terminal.Plain.Text(" would free "+p.DescribeFreed()+", and save "), terminal.Green.Text(p.DescribeSavings()))
	}
	if r.Plan != nil {
		r.Plan.WriteBlockers(page)
	}
	return nil
}

// renderBar draws the allocated, stranded and usable parts of r in barWidth cells. A part of
// 1% or more gets at least one cell.
func renderBar(r capacity.Resource) terminal.Text {
	total := max(r.Capacity, r.Allocated+r.Stranded+r.Usable) // more if some node is overcommitted
	cells := func(amount float64) int {
		n := int(math.Round(amount / total * barWidth))
		if amount >= total/100 {
			return max(1, n)
		}
		return n
	}
	n := []int{cells(r.Allocated), cells(r.Stranded), cells(r.Usable)}
	n[slices.Index(n, slices.Max(n))] += barWidth - n[0] - n[1] - n[2]
	return slices.Concat(terminal.Blue.Text(strings.Repeat("█", n[0])), terminal.Red.Text(strings.Repeat("▒", n[1])), terminal.Green.Text(strings.Repeat("·", n[2])))
}

func writeResources(page *terminal.Page, pools []capacity.Pool, wide bool) {
	const usedColumn = 5
	hasUsage := slices.ContainsFunc(pools, func(pool capacity.Pool) bool {
		return slices.ContainsFunc(pool.Resources, func(r capacity.Resource) bool { return r.Used > 0 })
	})
	titles := []string{"pool", "", ">total", "", ">allocated", ">stranded", ">usable", "stranded by"}
	if hasUsage {
		titles = slices.Insert(titles, usedColumn, ">used")
	}
	table := terminal.NewTable(titles...)
	for _, pool := range pools {
		name := slices.Concat(terminal.Bold.Text(pool.Name), terminal.Faint.Textf(" ×%d", pool.Nodes))
		for _, r := range pool.Resources {
			if minor := r.Name != "memory" && printer.IsByteResource(r.Name); minor && !wide && r.Allocated < r.Capacity/2 {
				continue
			}
			var causes []string
			for i, c := range r.StrandedBy {
				if wide {
					causes = append(causes, fmt.Sprintf("%s (%s)", c.Cause, printer.FormatQuantity(r.Name, c.Amount)))
				} else if i == 0 {
					causes = append(causes, c.Cause)
				}
			}
			allocated := terminal.Plain
			if r.Allocated > r.Capacity {
				allocated = terminal.Red
			}
			row := []terminal.Text{name, terminal.Plain.Text(printer.ShortName(r.Name)), terminal.Plain.Text(printer.FormatQuantity(r.Name, r.Capacity)), renderBar(r),
				allocated.Text(printer.FormatPercent(r.Allocated, r.Capacity)), terminal.Plain.Text(printer.FormatPercent(r.Stranded, r.Capacity)),
				terminal.Plain.Text(printer.FormatPercent(r.Usable, r.Capacity)), terminal.Plain.Text(strings.Join(causes, ", "))}
			if r.Used > 0 {
				row = slices.Insert(row, usedColumn, terminal.Plain.Text(printer.FormatPercent(r.Used, r.Capacity)))
			} else if hasUsage {
				row = slices.Insert(row, usedColumn, nil)
			}
			table.Row(row...)
			name = nil
		}
	}
	page.Table(0, table)
}

func writeLargest(page *terminal.Page, pools []capacity.Pool) {
	page.Section(terminal.Bold.Text("Largest that still fits"))
	table := terminal.NewTable()
	for _, pool := range pools {
		pod, gang := terminal.Faint.Text("no pod"), terminal.Text(nil)
		if p := pool.LargestPod; p != nil {
			pod = slices.Concat(terminal.Faint.Text("pod "), terminal.Plain.Text(p.Requests.String()))
		}
		if g := pool.LargestGang; g != nil {
			gang = slices.Concat(terminal.Faint.Text("gang "), terminal.Plain.Textf("%d × (%v)", g.Members, g.Member))
			for _, level := range g.Within {
				if g.Members > 0 {
					gang = append(gang, terminal.Plain.Textf(", %d in one %s", level.Members, printer.ShortName(level.Level))...)
				}
			}
		}
		table.Row(terminal.Plain.Text(pool.Name), pod, gang)
	}
	page.Table(2, table)
}

func (r *Report) writeUnschedulable(page *terminal.Page, wide bool) {
	if len(r.Unschedulable) == 0 {
		return
	}
	page.Section(terminal.Bold.Text("Unschedulable nodes"))
	nodes := map[string][]string{}
	for _, c := range r.Unschedulable {
		nodes[c.Reason] = append(nodes[c.Reason], c.Node)
	}
	for _, reason := range slices.Sorted(maps.Keys(nodes)) {
		page.Paragraph(terminal.Plain.Text("  "), terminal.Plain, printer.JoinTruncated(nodes[reason], printer.ListLimit(maxListedPending, wide))+printer.Pluralize(len(nodes[reason]), " ", ": each ")+reason)
	}
}

func (r *Report) writePending(page *terminal.Page, wide bool) {
	pending := r.ListPending()
	if len(pending) == 0 {
		page.Section(terminal.Bold.Text("Pending"), terminal.Plain.Text("  nothing"))
		return
	}
	totals := map[string]int{}
	for _, d := range pending {
		totals[d.Cause]++
	}
	rows, omittedCount := printer.Truncate(GroupReplicas(pending, !wide), maxListedPending, wide)
	styles := map[string]terminal.Style{CauseNone: terminal.Green, CauseScatter: terminal.Yellow}
	table := terminal.NewTable()
	for _, d := range rows {
		name := terminal.Plain.Text(d.Name)
		if d.Gang {
			name = slices.Concat(terminal.Faint.Text("gang "), name)
		}
		if n := len(d.Names); n > 1 {
			name = append(name, terminal.Faint.Textf(" +%d", n-1)...)
		}
		cause := cmp.Or(styles[d.Cause], terminal.Red).Text(d.Cause)
		detail := slices.Concat(terminal.Plain.Text(d.Requests), terminal.Faint.Text(": "+d.Detail))
		if d.Cause == CauseRules && !wide {
			detail = terminal.Plain.Text(d.Detail) // its requests are irrelevant
		}
		if len(d.Unmodelled) > 0 {
			detail = append(detail, terminal.Yellow.Text("; not modelled: "+printer.JoinTruncated(d.Unmodelled, printer.ListLimit(1, wide)))...)
			if d.Cause == CauseNone {
				cause = terminal.Yellow.Text("may fit")
			}
		}
		table.Row(name, cause, detail)
	}
	if omittedCount > 0 {
		var all []string
		for _, cause := range []string{CauseNone, CauseScatter, CauseShortage, CauseTooLarge, CauseRules, CauseUnknown} {
			if totals[cause] > 0 {
				all = append(all, fmt.Sprint(cause, " ", totals[cause]))
			}
		}
		table.Row(terminal.Faint.Textf("-o wide shows all %d: %s", len(pending), strings.Join(all, ", ")))
	}
	var hint terminal.Text
	if i := slices.IndexFunc(pending, func(d Diagnosis) bool { return d.Cause == CauseScatter }); i >= 0 {
		hint = terminal.Faint.Text("  scatter is fragmented capacity: try kubectl snug repack --for " + pending[i].Name)
	}
	page.Section(terminal.Bold.Text("Pending"), hint)
	page.Table(2, table)
}

func (r *Report) writeBlastRadius(page *terminal.Page) {
	if len(r.BlastRadius) == 0 {
		return
	}
	page.Section(terminal.Bold.Text("Blast radius"), terminal.Faint.Text("  if the most allocated node or domain failed"))
	table := terminal.NewTable("", "", ">", ">")
	for _, b := range r.BlastRadius {
		absorbed := terminal.Yellow.Text("the others may have no room for them")
		switch b.Absorbed {
		case "yes":
			absorbed = terminal.Green.Text("the others have room for them")
		case "no":
			absorbed = terminal.Red.Text("the others cannot take them all")
		}
		table.Row(terminal.Plain.Text(printer.ShortName(b.Level)), terminal.Plain.Text(b.Domain), terminal.Plain.Textf("%s of allocated %s", printer.FormatPercent(b.Share, 1), printer.ShortName(b.Resource)),
			terminal.Plain.Text(printer.FormatCount(b.Pods, "pod")), absorbed)
	}
	page.Table(2, table)
}

var cardStates = []string{"idle", "whole", "shared", "mig", "unhealthy"}

func writeGPUs(page *terminal.Page, pools []capacity.Pool, wide bool) {
	pools = slices.DeleteFunc(slices.Clone(pools), func(p capacity.Pool) bool { return p.GPUs == nil })
	if len(pools) == 0 {
		return
	}
	hint := terminal.Faint.Text("  -o wide lists them")
	if wide {
		hint = nil
	}
	page.Section(terminal.Bold.Text("GPUs"), hint)
	for _, pool := range pools {
		var states []string
		for _, state := range cardStates {
			if n := pool.GPUs.States[state]; n > 0 {
				states = append(states, fmt.Sprint(n, " ", strings.Replace(state, "mig", "partitioned by MIG", 1)))
			}
		}
		models := map[string]bool{}
		table := terminal.NewTable()
		for _, c := range pool.GPUs.Cards {
			models[c.Model] = true
			free := printer.FormatPercent(c.Free, 1) + " free"
			if c.Memory > 0 {
				free += ", " + printer.FormatQuantity("memory", float64(c.FreeMemory)) + " of " + printer.FormatQuantity("memory", float64(c.Memory))
			}
			table.Row(terminal.Plain.Text(c.Node), terminal.Plain.Text(cmp.Or(c.Name, "-")), terminal.Plain.Text(strings.Join(append([]string{c.State}, c.Instances...), " ")),
				terminal.Plain.Text(free), terminal.Faint.Text(strings.Join(c.Users, ", ")))
		}
		delete(models, "")
		page.Line(terminal.Plain.Textf("  %s  %s", pool.Name, strings.Join(states, ", ")), terminal.Faint.Text("  "+printer.JoinTruncated(slices.Sorted(maps.Keys(models)), 3)))
		if wide {
			page.Table(4, table)
		}
	}
}
