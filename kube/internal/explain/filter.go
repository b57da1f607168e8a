package explain

import (
	"fmt"
	"slices"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/kube/internal/schedulerconfig"
	"github.com/snug/snug/kube/internal/selectors"
	"github.com/snug/snug/kube/internal/volumes"
)

// filterNodes returns the reasons of each node that rejects shape, which was compiled
// from request. If all nodes reject it, it also returns the FailedScheduling message. The
// reasons in nominatedRejections take precedence.
func (e *Explainer) filterNodes(
	shape fit.Shape, request *fit.Request, profile *schedulerconfig.Profile, nominatedRejections map[fit.NodeID][]fit.Reason,
) (rejections map[string][]string, message string) {
	cluster := e.cache.Cluster
	namesConflict := slices.ContainsFunc(request.Constraints, func(c fit.Constraint) bool { return c.Reason == schedulerconfig.ReasonNamesConflict })
	var namedNodes []string
	if profile.HasNodeAffinityPreFilter() {
		namedNodes = selectors.NamedNodes(request.NodeAffinity)
	}

	var feasible fit.NodeSet
	cluster.Feasible(&feasible, shape)
	rejections = make(map[string][]string, cluster.NumNodes()-feasible.Len())
	nodeCounts, messages := map[fit.Reason]int{}, map[fit.Reason]string{}
	var explanation fit.Explanation
	for id := range cluster.Nodes() {
		if reasons, rejected := nominatedRejections[id]; rejected {
			explanation.Reasons = reasons
		} else if feasible.Has(id) {
			continue
		} else {
			cluster.ExplainNode(&explanation, shape, id)
		}
		// The cluster evaluates constraints last, but kube-scheduler evaluates these three earlier.
		name, earlierReason := cluster.NodeName(id), ""
		switch {
		case namesConflict:
			earlierReason = schedulerconfig.ReasonNamesConflict
		case namedNodes != nil && !slices.Contains(namedNodes, name):
			earlierReason = schedulerconfig.ReasonNotNamed
		case explanation.Reasons[0].Rule > fit.RuleTaints && profile.HasAddedAffinity():
			if node, _ := cluster.Node(id); !profile.MatchesAddedAffinity(node) {
				earlierReason = schedulerconfig.ReasonAddedAffinity
			}
		}
		if earlierReason != "" {
			explanation.Reasons = append(explanation.Reasons[:0], fit.Reason{Rule: fit.RuleConstraint, Detail: earlierReason})
		}
		for _, reason := range explanation.Reasons {
			if legacy := e.findLegacyMessage(reason, id, request.Tolerations); legacy != "" {
				reason = fit.Reason{Rule: fit.RuleConstraint, Detail: legacy}
			}
			reason = fit.Reason{Rule: reason.Rule, Detail: reason.Detail}
			if nodeCounts[reason]++; nodeCounts[reason] == 1 {
				messages[reason] = reason.String()
			}
			rejections[name] = append(rejections[name], messages[reason])
		}
	}

	summary := fit.Explanation{Nodes: cluster.NumNodes()}
	switch {
	case len(rejections) < summary.Nodes:
		return rejections, ""
	case namesConflict && summary.Nodes > 0:
		return rejections, fmt.Sprintf("0/%d nodes are available: %s.", summary.Nodes, schedulerconfig.ReasonNamesConflict)
	}
	for reason, count := range nodeCounts {
		reason.Nodes = count
		summary.Reasons = append(summary.Reasons, reason) // String sorts them
	}
	return rejections, summary.String()
}

// legacyMessages maps a message of kube-scheduler to the one that it replaced.
var legacyMessages = map[string]struct {
	replacedIn schedulerconfig.Release
	text       string
}{
	volumes.ReasonNodeAffinity: {schedulerconfig.Release{Minor: 33}, "node(s) had volume node affinity conflict"},
	volumes.ReasonClaimInUse:   {schedulerconfig.Release{Minor: 34}, "node has pod using PersistentVolumeClaim with the same name and ReadWriteOncePod access mode"},
}

// firstWithoutTaintName is the first release whose message does not name the untolerated taint.
var firstWithoutTaintName = schedulerconfig.Release{Minor: 34, Patch: 2}

// findLegacyMessage returns the modelled release's message for the reason of node id,
// or "" if that is the same as the newest release's.
func (e *Explainer) findLegacyMessage(reason fit.Reason, id fit.NodeID, tolerations []fit.Toleration) string {
	release := e.cache.Versions.Release()
	if legacy, ok := legacyMessages[reason.Detail]; ok && release.Before(legacy.replacedIn) {
		return legacy.text
	}
	if reason.Rule != fit.RuleTaints || !release.Before(firstWithoutTaintName) {
		return ""
	}
	node, _ := e.cache.Cluster.Node(id)
	for _, taint := range node.Taints {
		tolerated := slices.ContainsFunc(tolerations, func(t fit.Toleration) bool {
			return (t.Key == "" || t.Key == taint.Key) && (t.Effect == "" || t.Effect == taint.Effect) && (t.AnyValue || t.Value == taint.Value)
		})
		if !tolerated && taint.Effect != fit.PreferNoSchedule {
			return fmt.Sprintf("node(s) had untolerated taint {%s: %s}", taint.Key, taint.Value)
		}
	}
	return ""
}
