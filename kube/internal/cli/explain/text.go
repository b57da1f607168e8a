package explain

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/kube"
	"github.com/snug/snug/kube/internal/cli/printer"
	"github.com/snug/snug/kube/internal/cli/snapshot"
	"github.com/snug/snug/kube/internal/terminal"
)

// WriteText implements [printer.Result].
func (e *Result) WriteText(page *terminal.Page, wide bool) error {
	if len(e.pending) == 0 {
		page.Line(terminal.Plain.Textf("No pod is pending: the input has %s and %s.", printer.FormatCount(e.snapshot.Cluster.NumNodes(), "node"), printer.FormatCount(e.snapshot.PodCount, "pod")))
		return nil
	}
	// Pods with identical text are listed together.
	type entry struct {
		keys    []string
		summary terminal.Text
		body    *terminal.Page
	}
	var entries []*entry
	byText := map[string]*entry{}
	fittingCount := 0
	for _, pod := range e.pending {
		explanation, err := e.explainPod(pod)
		if err != nil {
			return err
		}
		if len(explanation.Ranking) > 0 {
			fittingCount++
		}
		next := &entry{summary: e.summarizePod(pod, explanation), body: page.NewSubpage()}
		e.writePod(next.body, pod, explanation, wide)
		text := fmt.Sprint(pod.Namespace, next.summary, next.body)
		if byText[text] == nil {
			byText[text], entries = next, append(entries, next)
		}
		byText[text].keys = append(byText[text].keys, pod.Key)
	}

	page.Line(terminal.Plain.Textf("%s on %s: %d %s somewhere, %d nowhere", printer.FormatCount(len(e.pending), "pending pod"),
		printer.FormatCount(e.snapshot.Cluster.NumNodes(), "node"), fittingCount, printer.Pluralize(fittingCount, "fits", "fit"), len(e.pending)-fittingCount))
	for _, item := range entries {
		page.Section(terminal.Bold.Text(printer.JoinTruncated(item.keys, printer.ListLimit(2, wide))), terminal.Plain.Text(printer.Pluralize(len(item.keys), "  ", "  each ")), item.summary)
		page.Append(item.body)
	}
	for _, g := range e.gangs {
		e.writeGang(page, g, wide)
	}
	return nil
}

func (e *Result) summarizePod(pod kube.Pod, explanation *kube.Explanation) terminal.Text {
	if len(explanation.Ranking) == 0 {
		return terminal.Red.Text("fits nowhere")
	}
	style, verb := printer.DescribeFit(pod.Unmodelled)
	return style.Textf("%s %d of %s", verb, len(explanation.Ranking), printer.FormatCount(e.snapshot.Cluster.NumNodes(), "node"))
}

func (e *Result) writePod(page *terminal.Page, pod kube.Pod, explanation *kube.Explanation, wide bool) {
	printer.WriteField(page, "requests", terminal.Plain, e.snapshot.DescribeShape(pod.Shape))
	if g := e.snapshot.Gangs.ByMember[pod.Key]; g != nil {
		printer.WriteField(page, "gang", terminal.Plain, g.Key+", which is evaluated as a whole below")
	}
	printer.WriteNotes(page, pod.Unmodelled, pod.Notes)
	if len(explanation.Ranking) == 0 {
		printer.WriteField(page, "reason", terminal.Plain, explanation.Message)
		if nearest := describeNearestMiss(e.snapshot, pod.Shape, explanation); nearest != "" {
			printer.WriteField(page, "closest", terminal.Plain, nearest)
		}
	}
	nodes := groupNodesByReason(explanation, wide)
	reasons := slices.SortedFunc(maps.Keys(nodes), func(a, b string) int {
		return cmp.Or(cmp.Compare(len(nodes[b]), len(nodes[a])), strings.Compare(a, b))
	})
	var counts []string
	for _, reason := range reasons {
		if counts = append(counts, fmt.Sprint(len(nodes[reason]), " ", reason)); wide {
			printer.WriteField(page, "rejected", terminal.Plain, counts[len(counts)-1]+": "+strings.Join(nodes[reason], ", "))
		}
	}
	if len(explanation.Ranking) == 0 {
		return
	}
	if !wide && len(counts) > 0 {
		printer.WriteField(page, "rejected", terminal.Plain, printer.JoinTruncated(counts, 3))
	}
	writeRanking(page, pod.Profile, explanation.Ranking, wide, printer.ListLimit(e.top, wide))
}

// describeNearestMiss describes the node with the smallest relative shortfall for shape, among
// those that explanation rejects only for resources. It returns "" if there is none.
func describeNearestMiss(s *snapshot.Snapshot, shape fit.Shape, explanation *kube.Explanation) (text string) {
	requested, minShortfall := s.RequestedAmounts(shape), 0.0
	if r, _ := s.Cluster.Request(shape); r.GPU.Count == 0 {
		delete(requested, cmp.Or(r.GPUResource, fit.GPU)) // a fraction must fit on one device, so the node's total is irrelevant
	}
	resources := slices.Sorted(maps.Keys(requested))
	var insufficient []string // the reason for each of resources
	for _, resource := range resources {
		insufficient = append(insufficient, fit.Reason{Rule: fit.RuleResources, Detail: resource}.String())
	}
	nearest, missing := "", printer.Amounts{}
	for name, reasons := range explanation.Refused {
		id, _ := s.Cluster.LookupNode(name)
		shortfall := 0.0
		clear(missing)
		for i, resource := range resources {
			if slices.Contains(reasons, insufficient[i]) {
				missing[resource] = requested[resource] - s.ToDisplayUnits(resource, float64(s.Cluster.Balance(id, resource).Room))
				shortfall += missing[resource] / requested[resource]
			}
		}
		if len(missing) == len(reasons) && (text == "" || shortfall < minShortfall || shortfall == minShortfall && name < nearest) {
			text, nearest, minShortfall = fmt.Sprintf("%s is short of %v", name, missing), name, shortfall
		}
	}
	return text
}

func writeRanking(page *terminal.Page, profile *kube.Profile, ranking []kube.Ranked, wide bool, top int) {
	const fitPlugin = "NodeResourcesFit"
	weights := profile.Weights()
	formatTitle := func(name string, weight int) string {
		if weight != 1 {
			name += fmt.Sprint("×", weight)
		}
		return ">" + name
	}
	titles := []string{"node", ">total", formatTitle(profile.Strategy().Type, weights[fitPlugin])}
	// A plugin that gives every node the same score is omitted.
	plugins := slices.DeleteFunc(slices.Sorted(maps.Keys(weights)), func(name string) bool {
		best := ranking[0].Plugins[name]
		differs := func(r kube.Ranked) bool { return r.Plugins[name] != best }
		return name == fitPlugin || !wide && !slices.ContainsFunc(ranking, differs)
	})
	for _, name := range plugins {
		titles = append(titles, formatTitle(strings.TrimPrefix(name, "NodeResources"), weights[name]))
	}
	table := terminal.NewTable(titles...)
	for _, r := range ranking[:min(top, len(ranking))] {
		style := terminal.Plain
		if r.Total == ranking[0].Total {
			style = terminal.Green
		}
		row := []terminal.Text{style.Text(r.Node), style.Textf("%d", r.Total), terminal.Plain.Textf("%d", r.Strategy)}
		for _, name := range plugins {
			row = append(row, terminal.Plain.Textf("%d", r.Plugins[name]))
		}
		table.Row(row...)
	}
	if more := len(ranking) - top; more > 0 {
		table.Row(terminal.Faint.Textf("and %d more", more))
	}
	page.Table(12, table)
}

func (e *Result) writeGang(page *terminal.Page, g *kube.Gang, wide bool) {
	result := e.snapshot.Gangs.CheckFit(g)
	summary := terminal.Red.Text("does not fit: " + result.Message)
	if style, verb := printer.DescribeFit(result.Unmodelled); result.Fits {
		summary = style.Text(strings.Replace(result.Message, "fits", verb, 1))
	} else if result.Request == nil {
		summary = terminal.Yellow.Text(result.Message)
	}
	page.Section(terminal.Plain.Text("gang "), terminal.Bold.Text(g.Key), terminal.Plain.Text("  "), summary)
	if result.Request != nil {
		printer.WriteField(page, "requests", terminal.Plain, e.snapshot.DescribeGang(result.Request.Gang)+snapshot.DescribeTopology(result.Request.Gang))
	}
	if result.Bound > 0 {
		printer.WriteField(page, "joins", terminal.Plain, printer.FormatCount(result.Bound, "bound member"))
	}
	printer.WriteNotes(page, result.Unmodelled, result.Notes)
	if result.Fits {
		printer.WriteField(page, "placement", terminal.Plain, printer.FormatPlacements(result.Nodes, wide))
	} else if result.Request != nil {
		printer.WriteField(page, "next", terminal.Plain, "kubectl snug repack --for "+g.Key)
	}
}
