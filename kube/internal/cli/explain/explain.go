// Package explain computes and prints the result of the explain subcommand.
package explain

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/snug/snug/kube"
	"github.com/snug/snug/kube/internal/cli/printer"
	"github.com/snug/snug/kube/internal/cli/snapshot"
)

// A Result explains pending pods and their gangs. It computes each pod's explanation as
// it is written, because holding all of them would take memory for pods times nodes.
type Result struct {
	snapshot    *snapshot.Snapshot
	diagnostics *printer.Diagnostics
	top         int
	pending     []kube.Pod   // sorted by key
	gangs       []*kube.Gang // of the pods in pending

	cachedPod         kube.Pod
	cachedExplanation *kube.Explanation
}

// New returns the explanation of the pods or gangs of s that names identifies, or of all
// pending pods if names is empty. top is the number of nodes to rank.
func New(s *snapshot.Snapshot, names []string, top int, diagnostics *printer.Diagnostics) (*Result, error) {
	e := &Result{snapshot: s, diagnostics: diagnostics, top: top}
	if len(names) == 0 {
		e.pending = s.Adapter.Pending()
	}
	for _, name := range names {
		pods, err := s.FindPending(name)
		if err != nil {
			return nil, err
		}
		e.pending = append(e.pending, pods...)
	}
	slices.SortFunc(e.pending, func(p, q kube.Pod) int { return strings.Compare(p.Key, q.Key) })
	e.pending = slices.CompactFunc(e.pending, func(p, q kube.Pod) bool { return p.Key == q.Key })
	isSelected := map[*kube.Gang]bool{}
	for _, pod := range e.pending {
		isSelected[s.Gangs.ByMember[pod.Key]] = true
	}
	e.gangs = slices.DeleteFunc(slices.Clone(s.Gangs.All), func(g *kube.Gang) bool { return !isSelected[g] })
	return e, nil
}

// explainPod returns the explanation of pod. Replicas are adjacent in key order, so
// caching the previous result lets them share one.
func (e *Result) explainPod(pod kube.Pod) (_ *kube.Explanation, err error) {
	details := e.snapshot.PodDetails
	if e.cachedExplanation == nil || pod.Shape != e.cachedPod.Shape || pod.Profile != e.cachedPod.Profile ||
		pod.Priority != e.cachedPod.Priority || pod.NominatedNode+e.cachedPod.NominatedNode != "" || // which nominated pods count
		details[pod.Key].Images != details[e.cachedPod.Key].Images {
		e.diagnostics.Progress.Set("explaining %s", pod.Key)
		e.cachedPod = pod
		e.cachedExplanation, err = e.snapshot.Adapter.Explain(pod.Key)
	}
	return e.cachedExplanation, err
}

// groupNodesByReason returns the names of the nodes that each reason rejects, in order if isSorted is set.
func groupNodesByReason(explanation *kube.Explanation, isSorted bool) map[string][]string {
	nodes := map[string][]string{}
	for node, reasons := range explanation.Refused {
		for _, reason := range reasons {
			nodes[reason] = append(nodes[reason], node)
		}
	}
	if isSorted {
		for _, names := range nodes {
			slices.Sort(names)
		}
	}
	return nodes
}

// A Pod is the JSON form of one pod's explanation.
type Pod struct {
	Feasible   []string            `json:"feasible"`
	Scores     map[string]int64    `json:"scores"`
	Message    string              `json:"message"`
	Ranking    []RankedNode        `json:"ranking"`
	Refused    map[string][]string `json:"refused"`
	Profile    string              `json:"profile"`
	Gang       string              `json:"gang,omitempty"`
	Unmodelled []string            `json:"unmodelled,omitempty"`
	Notes      []string            `json:"notes,omitempty"`
}

// A RankedNode is a feasible node with its total score and the score of each plugin.
type RankedNode struct {
	Node    string           `json:"node"`
	Total   int64            `json:"total"`
	Plugins map[string]int64 `json:"plugins"`
}

func (e *Result) describePod(pod kube.Pod, explanation *kube.Explanation) Pod {
	p := Pod{
		Scores: map[string]int64{}, Message: explanation.Message, Refused: groupNodesByReason(explanation, true),
		Profile: pod.Profile.Name(), Unmodelled: pod.Unmodelled, Notes: pod.Notes,
	}
	for i, r := range explanation.Ranking {
		if p.Scores[r.Node] = r.Strategy; i < e.top {
			p.Ranking = append(p.Ranking, RankedNode{r.Node, r.Total, r.Plugins})
		}
	}
	p.Feasible = slices.Sorted(maps.Keys(p.Scores))
	if gang := e.snapshot.Gangs.ByMember[pod.Key]; gang != nil {
		p.Gang = gang.Key
	}
	return p
}

// A podStream is the JSON object of a result's pods, which it encodes one at a time.
type podStream struct{ result *Result }

// MarshalJSONTo implements [json.MarshalerTo].
func (s podStream) MarshalJSONTo(encoder *jsontext.Encoder) error {
	if err := encoder.WriteToken(jsontext.BeginObject); err != nil {
		return err
	}
	for _, pod := range s.result.pending {
		explanation, err := s.result.explainPod(pod)
		if err != nil {
			return err
		}
		if err := encoder.WriteToken(jsontext.String(pod.Key)); err != nil {
			return err
		}
		if err := json.MarshalEncode(encoder, s.result.describePod(pod, explanation)); err != nil {
			return err
		}
	}
	return encoder.WriteToken(jsontext.EndObject)
}

// WriteJSON implements [printer.Result].
func (e *Result) WriteJSON(w io.Writer) error {
	gangs := map[string]*snapshot.GangFit{}
	for _, gang := range e.gangs {
		gangs[gang.Key] = e.snapshot.Gangs.CheckFit(gang)
	}
	return printer.WriteJSON(w, struct {
		Pods     podStream                    `json:"pods"`
		Gangs    map[string]*snapshot.GangFit `json:"gangs"`
		Warnings []string                     `json:"warnings"`
	}{podStream{e}, gangs, e.diagnostics.Warnings})
}
