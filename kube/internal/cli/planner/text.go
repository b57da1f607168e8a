package planner

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/snug/snug/kube/internal/cli/printer"
	"github.com/snug/snug/kube/internal/cli/snapshot"
	"github.com/snug/snug/kube/internal/terminal"
)

// WriteText implements [printer.Result].
func (p *Plan) WriteText(page *terminal.Page, wide bool) error {
	p.writeSummary(page, wide)
	p.writeWaves(page, wide)
	p.writeNotes(page, wide)
	p.writeSkippedNodes(page, wide)
	p.WriteBlockers(page)
	footer := "An evicted pod goes wherever the scheduler puts it: kubectl snug apply allows for that."
	if p.Policy.EvictOnly {
		footer = "Evict the pods one at a time, in this order: each destination is the scheduler's own choice, unless nodes tie or it samples only some of them."
	}
	if len(p.Moves) > 0 {
		page.Line()
		page.Paragraph(nil, terminal.Faint, "Nothing has been changed. "+footer)
	}
	return nil
}

// DescribeMoves returns a phrase such as "12 moves in 2 waves".
func (p *Plan) DescribeMoves() string {
	preempted := 0
	for _, m := range p.Moves {
		if m.Preempted {
			preempted++
		}
	}
	phrase := printer.FormatCount(len(p.Moves)-preempted, "move")
	switch {
	case len(p.Moves) == 0:
		return "no moves"
	case preempted == len(p.Moves):
		phrase = printer.FormatCount(preempted, "preemption")
	case preempted > 0:
		phrase += " and " + printer.FormatCount(preempted, "preemption")
	}
	return phrase + " in " + printer.FormatCount(p.Waves, "wave")
}

// DescribeFreed returns a phrase such as "7 of 30 nodes with 12 moves in 2 waves".
func (p *Plan) DescribeFreed() string {
	return fmt.Sprintf("%d of %s with %s", len(p.Freed), printer.FormatCount(p.Snapshot.Cluster.NumNodes(), "node"), p.DescribeMoves())
}

// formatSavings formats x, which is in p.Unit.
func (p *Plan) formatSavings(x float64) string {
	switch p.Unit {
	case unitNodes:
		return printer.FormatCount(int(x), "node")
	case unitPrice:
		return p.formatCost(x)
	}
	return printer.FormatNumber(100*x/float64(p.Snapshot.Cluster.NumNodes())) + "% of the cluster's capacity"
}

// formatCost formats the price x with its share of the cluster's total price.
func (p *Plan) formatCost(x float64) string {
	total := 0.0
	for id := range p.Snapshot.Cluster.Nodes() {
		total += p.nodePrices[id]
	}
	return fmt.Sprintf("%s of %s (%s)", printer.FormatPrice(x), printer.FormatPrice(total), printer.FormatPercent(x, total))
}

// DescribeSavings formats the savings, as a price if there is a price list.
func (p *Plan) DescribeSavings() string {
	if p.Unit != unitNodes || p.nodePrices == nil {
		return p.formatSavings(p.Savings)
	}
	saved := 0.0
	for _, name := range p.Freed {
		id, _ := p.Snapshot.Cluster.LookupNode(name)
		saved += p.nodePrices[id]
	}
	for _, a := range p.Add {
		saved -= float64(a.Count) * a.Price
	}
	return p.formatCost(saved)
}

// DescribeBound says how much any plan could save.
func (p *Plan) DescribeBound() string {
	if p.Bound <= p.Savings+1e-6 {
		return "no plan can save more"
	}
	text := "no plan can save more than " + p.formatSavings(p.Bound)
	if p.Truncated {
		text += "; a larger --work may save more"
	}
	return text
}

func (p *Plan) writeSavings(page *terminal.Page) {
	if len(p.Freed) == 0 {
		page.Line(terminal.Bold.Textf("The plan frees none of the %s", printer.FormatCount(p.Snapshot.Cluster.NumNodes(), "node")))
		printer.WriteField(page, "bound", terminal.Plain, p.DescribeBound())
		return
	}
	page.Line(terminal.Bold.Text("Frees " + p.DescribeFreed()))
	printer.WriteField(page, "frees", terminal.Plain, p.Snapshot.SumCapacity(p.Freed).String())
	if p.Unit != unitNodes || p.nodePrices != nil || len(p.Add) > 0 {
		printer.WriteField(page, "saves", terminal.Green, p.DescribeSavings())
	}
	printer.WriteField(page, "bound", terminal.Plain, p.DescribeBound())
}

func (p *Plan) writeTarget(page *terminal.Page, wide bool) {
	target := p.For
	name, requests := target.Name, p.Snapshot.DescribeShape(target.request.Gang.Parts[0].Shape)
	if target.Gang {
		name, requests = "gang "+name, p.Snapshot.DescribeGang(target.request.Gang)+snapshot.DescribeTopology(target.request.Gang)
	}
	style, verb := printer.DescribeFit(target.Unmodelled)
	switch {
	case target.Fits && len(p.Moves) == 0:
		page.Line(terminal.Bold.Text(name+"  "), style.Text(verb+" now, with no moves"))
	case target.Fits:
		page.Line(terminal.Bold.Text(name+"  "), style.Text(verb+" after "+p.DescribeMoves()))
	case target.NodesToAdd > 0:
		page.Line(terminal.Bold.Text(name+"  "), terminal.Yellow.Text("no moves were found that make room: add "+printer.FormatCount(target.NodesToAdd, "node")))
	default:
		page.Line(terminal.Bold.Text(name+"  "), terminal.Red.Text("no moves were found that make room, and more nodes like these would not help"))
	}
	printer.WriteField(page, "requests", terminal.Plain, requests)
	if target.Message != "" {
		printer.WriteField(page, "now", terminal.Plain, target.Message)
	}
	printer.WriteNotes(page, target.Unmodelled, target.Notes)
	if len(target.Nodes) > 0 {
		printer.WriteField(page, "placement", terminal.Plain, printer.FormatPlacements(target.Nodes, wide))
	}
	if len(p.Moves) > 0 && p.Bound >= float64(len(p.Moves)) {
		printer.WriteField(page, "bound", terminal.Plain, "no plan has fewer moves")
	} else if len(p.Moves) > 0 {
		printer.WriteField(page, "bound", terminal.Plain, "no plan has fewer than "+printer.FormatCount(int(p.Bound), "move"))
	}
	for _, a := range p.Add {
		where := ""
		if target.Domain != "" {
			where = fmt.Sprintf(" to %s %s", printer.ShortName(cmp.Or(target.request.Gang.Required, "domain")), target.Domain)
		}
		printer.WriteField(page, "add", terminal.Plain, a.String()+where)
	}
	if !target.Fits && p.Truncated {
		printer.WriteField(page, "note", terminal.Plain, "the search stopped early: a larger --work may find moves")
	}
}

// The lengths at which lists are truncated, unless the output is wide.
const (
	maxListedMoves = 100
	maxListedNodes = 24
)

func (p *Plan) writeWaves(page *terminal.Page, wide bool) {
	if p.For == nil && len(p.Add) > 0 {
		page.Section(terminal.Bold.Text("First"))
		for _, a := range p.Add {
			printer.WriteField(page, "add", terminal.Plain, a.String()+": "+printer.JoinTruncated(a.Names, printer.ListLimit(4, wide)))
		}
	}
	movesByWave, cordonsByWave := map[int][]Move{}, map[int][]string{}
	for _, m := range p.Moves {
		movesByWave[m.Wave] = append(movesByWave[m.Wave], m)
	}
	for _, node := range p.Cordon {
		cordonsByWave[p.CordonBeforeWave[node]] = append(cordonsByWave[p.CordonBeforeWave[node]], node)
	}
	remaining := printer.ListLimit(maxListedMoves, wide)
	for wave := 1; wave <= p.Waves && remaining > 0; wave++ {
		moves := movesByWave[wave]
		page.Section(terminal.Bold.Textf("Wave %d", wave), terminal.Faint.Text("  "+printer.FormatCount(len(moves), "pod")))
		writeNodes(page, "cordon", cordonsByWave[wave], wide)
		table := terminal.NewTable()
		for _, m := range moves[:min(remaining, len(moves))] {
			table.Row(m.formatCells(wide)...)
			remaining--
		}
		page.Table(2, table)
	}
	printer.WriteOmitted(page, len(p.Moves)-printer.ListLimit(maxListedMoves, wide), "more move")
	if len(p.Moves) > 0 && (p.Rebalance == nil || len(p.Cordon) > 0) {
		page.Section(terminal.Bold.Text("Then"))
	} else if p.For != nil || len(p.Freed) == 0 {
		return
	}
	if p.For == nil {
		writeNodes(page, "remove", p.Freed, wide)
	}
	uncordons := slices.DeleteFunc(slices.Clone(p.Cordon), func(node string) bool {
		_, freed := slices.BinarySearch(p.Freed, node)
		return freed && p.For == nil
	})
	writeNodes(page, "uncordon", uncordons, wide)
}

// writeNodes adds a field that lists nodes, unless there are none.
func writeNodes(page *terminal.Page, label string, nodes []string, wide bool) {
	if len(nodes) > 0 {
		printer.WriteField(page, label, terminal.Plain, printer.JoinTruncated(nodes, printer.ListLimit(maxListedNodes, wide)))
	}
}

// formatCells returns the row of m in the table of a wave.
func (m *Move) formatCells(wide bool) []terminal.Text {
	from := terminal.Plain.Text(m.From)
	if len(m.Devices) > 0 {
		from = append(from, terminal.Faint.Text(" ("+printer.JoinTruncated(m.Devices, printer.ListLimit(2, wide))+")")...)
	}
	var suffix terminal.Text
	switch {
	case m.Preempted:
		return []terminal.Text{terminal.Red.Textf("%-8s", "preempt"), terminal.Plain.Text(m.Pod), from}
	case m.Handover:
		suffix = terminal.Green.Text("handover")
	case m.StopFirst:
		suffix = terminal.Yellow.Text("stops first")
	}
	return []terminal.Text{terminal.Faint.Textf("%-8s", "move"), terminal.Plain.Text(m.Pod), from, terminal.Faint.Text("→"), terminal.Plain.Text(m.To), suffix}
}

// writeNotes lists each note with the moved pods that it applies to.
func (p *Plan) writeNotes(page *terminal.Page, wide bool) {
	var notes []string
	pods := map[string][]string{}
	for _, m := range p.Moves {
		for _, note := range m.Notes {
			if pods[note] == nil {
				notes = append(notes, note)
			}
			pods[note] = append(pods[note], m.Pod)
		}
	}
	if len(notes) > 0 {
		page.Section(terminal.Bold.Text("Before you start"))
	}
	notes, omittedCount := printer.Truncate(notes, maxListedNodes, wide)
	for _, note := range notes {
		printer.WriteField(page, "note", terminal.Yellow, printer.JoinTruncated(pods[note], printer.ListLimit(2, wide))+": "+note)
	}
	printer.WriteOmitted(page, omittedCount, "more note")
}

// A SkipReason is one reason why nodes stay in use.
type SkipReason struct {
	Reason string
	Nodes  []string // each followed by the pod that the reason concerns, if there is one
}

// GroupSkippedNodes groups p.Stays by reason, the most common first.
func (p *Plan) GroupSkippedNodes() (reasons []SkipReason) {
	groups := map[string][]string{}
	for _, s := range p.Stays {
		if s.Pod != "" {
			groups["a pod "+s.Reason] = append(groups["a pod "+s.Reason], s.Node+" ("+s.Pod+")")
		} else {
			groups["the node "+s.Reason] = append(groups["the node "+s.Reason], s.Node)
		}
	}
	for _, reason := range slices.Sorted(maps.Keys(groups)) {
		reasons = append(reasons, SkipReason{reason, groups[reason]})
	}
	slices.SortStableFunc(reasons, func(a, b SkipReason) int { return cmp.Compare(len(b.Nodes), len(a.Nodes)) })
	return reasons
}

func (p *Plan) writeSkippedNodes(page *terminal.Page, wide bool) {
	if len(p.Stays) == 0 {
		return
	}
	title := "Why " + printer.FormatCount(len(p.Stays), "node") + printer.Pluralize(len(p.Stays), " stays", " stay")
	if p.For != nil {
		title = "Why no node can be cleared"
	} else if p.Rebalance != nil {
		title += " overloaded"
	}
	page.Section(terminal.Bold.Text(title))
	reasons, omittedCount := printer.Truncate(p.GroupSkippedNodes(), 12, wide)
	for _, reason := range reasons {
		page.Paragraph(terminal.Plain.Textf("%6d  ", len(reason.Nodes)), terminal.Plain, reason.Reason)
		page.Paragraph(terminal.Plain.Textf("%8s", ""), terminal.Faint, printer.JoinTruncated(reason.Nodes, printer.ListLimit(3, wide)))
	}
	printer.WriteOmitted(page, omittedCount, "more reason")
}

// WriteBlockers adds a section that says what each fix would gain, if there are blockers.
func (p *Plan) WriteBlockers(page *terminal.Page) {
	if len(p.Blockers) == 0 {
		return
	}
	page.Section(terminal.Bold.Text("Blockers"))
	for _, b := range p.Blockers {
		style := terminal.Plain
		if b.MakesRoom || b.Frees > 0 {
			style = terminal.Green
		}
		page.Paragraph(terminal.Plain.Text("  "), style, p.DescribeBlocker(b))
	}
}

// DescribeBlocker says what the fix of b would gain.
func (p *Plan) DescribeBlocker(b Blocker) string {
	verb := "would"
	if len(b.Missing) > 0 {
		verb = "may"
	}
	var text string
	switch {
	case b.MakesRoom:
		text = fmt.Sprintf("%v %s make room", b, verb)
	case b.Frees > 0:
		text = fmt.Sprintf("%v %s free %s", b, verb, printer.FormatCount(b.Frees, "more node"))
	case b.TimedOut:
		text = fmt.Sprintf("%v may help, but the search for its gain was stopped (see --timeout)", b)
	case p.For != nil:
		text = fmt.Sprintf("%v alone would not make room", b)
	default:
		text = fmt.Sprintf("%v alone would free no more nodes", b)
	}
	if b.Pods > 0 {
		text += fmt.Sprintf(" (it affects %s on %s)", printer.FormatCount(b.Pods, "pod"), printer.FormatCount(b.Nodes, "node"))
	}
	return text
}

// writeMoveList lists every preemption, because those matter most to someone who confirms the
// plan, and the first moves.
func (p *Plan) writeMoveList(page *terminal.Page, wide bool) {
	table := terminal.NewTable()
	for _, m := range p.Moves {
		if m.Preempted {
			table.Row(terminal.Red.Text("preempt"), terminal.Plain.Text(m.Pod), terminal.Plain.Text(m.From))
		}
	}
	moves, omittedCount := printer.Truncate(slices.DeleteFunc(slices.Clone(p.Moves), func(m Move) bool { return m.Preempted }), maxListedMoves, wide)
	for _, m := range moves {
		verb := "move"
		if m.Handover {
			verb = "hand over"
		}
		table.Row(terminal.Faint.Text(verb), terminal.Plain.Text(m.Pod), terminal.Plain.Text(m.From), terminal.Faint.Text("→"), terminal.Plain.Text(m.To))
	}
	page.Table(2, table)
	printer.WriteOmitted(page, omittedCount, "more move")
}

func (p *Plan) writeSummary(page *terminal.Page, wide bool) {
	if p.For != nil {
		p.writeTarget(page, wide)
	} else if p.Rebalance != nil {
		p.writeRebalance(page, wide)
	} else {
		p.writeSavings(page)
	}
}

// WritePreview adds the short form of the plan, which apply shows before it asks for confirmation.
func (p *Plan) WritePreview(page *terminal.Page, wide bool) {
	p.writeSummary(page, wide)
	writeNodes(page, "nodes", p.Freed, wide)
	if len(p.Moves) > 0 {
		page.Section(terminal.Bold.Text("Moves"), terminal.Faint.Text("  the scheduler may choose other destinations"))
		p.writeMoveList(page, wide)
		p.writeNotes(page, wide)
	} else if len(p.Freed) == 0 {
		p.writeSkippedNodes(page, wide)
	}
}
