package apply

import (
	"io"
	"slices"
	"time"

	"github.com/snug/snug/kube/drive"
	"github.com/snug/snug/kube/internal/cli/planner"
	"github.com/snug/snug/kube/internal/cli/printer"
	"github.com/snug/snug/kube/internal/terminal"
	"github.com/snug/snug/repack"
)

// maxListedNodes is the length at which lists are truncated, unless the output is wide.
const maxListedNodes = 24

// A Result compares what a plan promised with what the run achieved.
type Result struct {
	Promised Promise `json:"promised"`

	Freed     []string              `json:"freed"`
	Relieved  []string              `json:"relieved,omitempty"` // with --rebalance
	Moves     []Move                `json:"moves"`              // only the completed ones
	Evictions int                   `json:"evictions"`          // the moves started, including handovers and those that failed
	Setbacks  []planner.SkippedNode `json:"setbacks"`
	Degraded  []DegradedWorkload    `json:"degraded"`
	For       *TargetStatus         `json:"for,omitzero"`
	Stopped   string                `json:"stopped,omitempty"` // why the run ended early
	Seconds   float64               `json:"seconds"`
	Undone    []string              `json:"undone"` // the marks of earlier runs that were reverted
	Warnings  []string              `json:"warnings"`

	executed, leftCordoned, isRebalance bool
}

// A DegradedWorkload has lost a Ready replica, because an evicted pod's replacement is not Ready.
type DegradedWorkload struct {
	Workload    string `json:"workload"`
	Pod         string `json:"pod"`
	Replacement string `json:"replacement,omitempty"` // empty if none was created
	Cause       string `json:"cause,omitempty"`
}

// listDegradedWorkloads returns the sorted, distinct names of the degraded workloads.
func (r *Result) listDegradedWorkloads() (names []string) {
	for _, d := range r.Degraded {
		names = append(names, d.Workload)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// A Promise is what a plan would achieve.
type Promise struct {
	Freed    []string `json:"freed"`
	Relieved []string `json:"relieved,omitempty"`
	Moves    int      `json:"moves"`
}

// A Move is a pod that was moved or preempted.
type Move struct {
	Pod  string `json:"pod"`
	From string `json:"from"`
	To   string `json:"to"` // the node of the replacement pod; empty if there is none, as after a preemption
}

// A TargetStatus is the final state of the pod or gang that --for names.
type TargetStatus struct {
	Name      string `json:"name"`
	Fits      bool   `json:"fits"`
	Scheduled bool   `json:"scheduled"`
}

func (r *Result) recordPlan(plan *planner.Plan) {
	r.Promised, r.Warnings = Promise{Freed: plan.Freed, Moves: len(plan.Moves)}, plan.Warnings
	if r.isRebalance = plan.Rebalance != nil; r.isRebalance {
		r.Promised.Relieved = plan.Rebalance.Relieved
	}
	if plan.For != nil {
		r.For = &TargetStatus{Name: plan.For.Name, Fits: plan.For.Fits && len(plan.Moves) == 0}
	}
}

func (r *Result) recordRun(outcome drive.Result, elapsed time.Duration, err error) {
	r.executed, r.Freed, r.Evictions, r.Seconds = true, outcome.Freed, outcome.Started, elapsed.Round(time.Millisecond).Seconds()
	r.Relieved = outcome.Relieved
	for _, m := range outcome.Moves {
		r.Moves = append(r.Moves, Move{m.ID, m.From, m.To})
	}
	for _, s := range outcome.Setbacks {
		r.Setbacks = append(r.Setbacks, planner.SkippedNode{Node: s.Node, Pod: s.ID, Reason: s.Reason})
	}
	for _, d := range outcome.Degraded {
		r.Degraded = append(r.Degraded, DegradedWorkload{d.Workload, d.ID, d.Replacement, outcome.Causes[d.ID]})
	}
	if r.For != nil {
		r.For.Scheduled = err == nil && !outcome.Pending
		r.For.Fits = outcome.Room || r.For.Scheduled
	}
	if err != nil {
		r.Stopped = err.Error()
	}
}

// printPlan prints plan on standard output or, if that is reserved for JSON, on standard error.
func (c *Command) printPlan(plan *planner.Plan) error {
	w := c.Stdout
	if c.Common.Output == printer.JSON {
		w = c.Stderr
	}
	page := terminal.NewPage(w)
	plan.WritePreview(page, c.Common.Output == printer.Wide)
	if occupied := plan.EarlierFreed.Occupied; len(occupied) > 0 {
		page.Section(terminal.Bold.Text("Freed earlier, but in use again"))
		printer.WriteField(page, "untaint", terminal.Plain, printer.JoinTruncated(occupied, printer.ListLimit(maxListedNodes, c.Common.Output == printer.Wide)))
	}
	_, err := io.WriteString(w, page.String())
	return err
}

func (c *Command) printResult(result *Result) error {
	if c.Common.Output == printer.JSON {
		return printer.WriteJSON(c.Stdout, result)
	}
	page := terminal.NewPage(c.Stdout)
	switch {
	case c.Undo && len(result.Undone) == 0:
		page.Line(terminal.Plain.Text("There is nothing to undo."))
	case c.Undo:
		page.Line(terminal.Plain.Text("Reverted " + printer.FormatCount(len(result.Undone), "change") + "."))
	case !result.executed:
		page.Line()
		page.Line(terminal.Plain.Text("There is nothing to do."))
	default:
		page.Line()
		result.writeOutcome(page, c.Common.Output == printer.Wide)
	}
	_, err := io.WriteString(c.Stdout, page.String())
	return err
}

func (r *Result) writeOutcome(page *terminal.Page, wide bool) {
	limit := printer.ListLimit(maxListedNodes, wide)
	table := terminal.NewTable("", ">promised", ">done")
	if r.isRebalance {
		table.Row(terminal.Plain.Text("nodes relieved"), terminal.Plain.Textf("%d", len(r.Promised.Relieved)), terminal.Bold.Textf("%d", len(r.Relieved)))
	} else if r.For == nil {
		table.Row(terminal.Plain.Text("nodes freed"), terminal.Plain.Textf("%d", len(r.Promised.Freed)), terminal.Bold.Textf("%d", len(r.Freed)))
	}
	table.Row(terminal.Plain.Text("pods moved"), terminal.Plain.Textf("%d", r.Promised.Moves), terminal.Bold.Textf("%d", len(r.Moves)))
	page.Line(terminal.Bold.Textf("Ended after %v", time.Duration(r.Seconds*float64(time.Second)).Round(time.Second)))
	page.Table(2, table)
	switch {
	case len(r.Freed) > 0 && r.leftCordoned:
		printer.WriteField(page, "freed", terminal.Green, printer.JoinTruncated(r.Freed, limit)+": empty and cordoned")
	case len(r.Freed) > 0:
		printer.WriteField(page, "freed", terminal.Green, printer.JoinTruncated(r.Freed, limit)+": empty, and tainted PreferNoSchedule")
	case r.For == nil:
	case r.For.Scheduled:
		printer.WriteField(page, "room", terminal.Green, r.For.Name+" is no longer pending")
	case r.For.Fits:
		printer.WriteField(page, "room", terminal.Yellow, r.For.Name+" fits now, but the scheduler has not placed it yet")
	default:
		printer.WriteField(page, "room", terminal.Red, r.For.Name+" still does not fit")
	}
	if r.Stopped != "" {
		printer.WriteField(page, "stopped", terminal.Yellow, r.Stopped)
	}
	for _, d := range r.Degraded {
		text := d.Workload + ": the replacement of " + d.Pod + " is not Ready"
		if d.Cause != "" {
			text += ": " + d.Cause
		}
		printer.WriteField(page, "degraded", terminal.Red, text)
	}
	for _, s := range r.Setbacks[:min(len(r.Setbacks), limit)] {
		printer.WriteField(page, "kept", terminal.Plain, repack.Setback{Node: s.Node, ID: s.Pod, Reason: s.Reason}.String())
	}
	if len(r.Setbacks) > limit {
		page.Line(terminal.Faint.Textf("  and %d more: -o wide or -o json lists them all", len(r.Setbacks)-limit))
	}
}
