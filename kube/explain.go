package kube

import "slices"

// An Explanation is the result of kube-scheduler's filters and scores for a pod, on every node.
type Explanation struct {
	// Ranking has the feasible nodes, by descending Total and then by name.
	Ranking []Ranked
	// Refused has the rejection reasons of each infeasible node, by node name.
	Refused map[string][]string
	// Message is the text of the FailedScheduling event, without its part about preemption. It is
	// empty if any node is feasible.
	Message string
}

// Ranked holds the scores of one node for a pod.
type Ranked struct {
	Node string
	// Total is the sum of Plugins, weighted by [Profile.Weights].
	Total int64
	// Plugins has the score, from 0 to 100, of each plugin that is enabled. Nodes with
	// equal scores share one map, so copy it before you modify it.
	Plugins map[string]int64
	// Strategy is the score of NodeResourcesFit, even if that plugin is disabled.
	Strategy int64
}

// Explain filters and scores every node for the pod with the given key, which must be neither bound
// nor reserved. Show [Pod.Unmodelled] and [Pod.Notes] with the result.
//
// As in kube-scheduler, pods of equal or higher priority that are nominated to a node count as
// running on it in filters, but not in scores.
//
// It allocates for each node. To select a node quickly, use a [score.Placer].
func (a *Adapter) Explain(key string) (*Explanation, error) {
	result, err := a.explainer.Explain(key)
	if err != nil {
		return nil, err
	}
	explanation := &Explanation{Ranking: slices.Grow([]Ranked(nil), len(result.Ranking)), Refused: result.Rejections, Message: result.Message}
	for _, scores := range result.Ranking {
		explanation.Ranking = append(explanation.Ranking, Ranked(scores))
	}
	return explanation, nil
}
