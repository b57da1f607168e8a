package report

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/fragment"
	"github.com/snug/snug/kube"
	"github.com/snug/snug/kube/internal/cli/printer"
	"github.com/snug/snug/kube/internal/cli/snapshot"
	"github.com/snug/snug/topology"
)

// A Diagnosis says why a pod or a gang is pending.
type Diagnosis struct {
	Name       string   `json:"name"`
	Gang       bool     `json:"gang"`
	Workload   string   `json:"workload,omitempty"` // the what-if workload that the pod is a replica of
	Requests   string   `json:"asks"`
	Cause      string   `json:"cause"`
	Detail     string   `json:"detail"`
	Unmodelled []string `json:"unmodelled,omitempty"`
	Notes      []string `json:"notes,omitempty"`
}

// The values of [Diagnosis.Cause].
const (
	CauseNone     = "fits"
	CauseScatter  = "scatter"   // there is enough free capacity, but it is fragmented
	CauseShortage = "shortage"  // there is too little free capacity
	CauseTooLarge = "too large" // for any node, even an empty one
	CauseRules    = "rules"     // more room would not help
	CauseUnknown  = "unknown"
)

// A PendingRow holds the pending pods or gangs of one namespace that have the same diagnosis.
type PendingRow struct {
	Diagnosis // of the first
	Names     []string
}

// GroupReplicas returns the rows of pending, in order of first occurrence. Unless mergesRows is
// set, each diagnosis has a row of its own.
func GroupReplicas(pending []Diagnosis, mergesRows bool) (rows []PendingRow) {
	indexByKey := map[string]int{}
	for _, d := range pending {
		namespace, _, _ := strings.Cut(d.Name, "/")
		key := fmt.Sprint(namespace, d.Gang, d.Requests, d.Cause, d.Detail, len(d.Unmodelled))
		if _, exists := indexByKey[key]; !exists || !mergesRows {
			indexByKey[key], rows = len(rows), append(rows, PendingRow{Diagnosis: d})
		}
		row := &rows[indexByKey[key]]
		row.Names = append(row.Names, d.Name)
	}
	return rows
}

// ListPending returns the diagnoses to show, with those of the pods that fit last. It omits the what-if
// replicas that fit: they are checked one at a time, so each could seem to fit although not all do.
func (r *Report) ListPending() []Diagnosis {
	var blocked, fitting []Diagnosis
	for _, d := range r.Pending {
		if d.Cause != CauseNone {
			blocked = append(blocked, d)
		} else if d.Workload == "" {
			fitting = append(fitting, d)
		}
	}
	return append(blocked, fitting...)
}

// diagnosePending diagnoses the pending pods in queue order. A gang takes the position of its
// first member.
func diagnosePending(s *snapshot.Snapshot) (all []Diagnosis, err error) {
	// Pods with equal keys get equal results. A nominated pod does not count against itself.
	type cacheKey struct {
		shape         fit.Shape
		priority      int32
		nominatedNode string
	}
	cached, isDiagnosed := map[cacheKey]Diagnosis{}, map[*kube.Gang]bool{}
	meter := fragment.NewMeter(s.Cluster)
	for _, pod := range s.Adapter.Pending() {
		key := cacheKey{pod.Shape, pod.Priority, pod.NominatedNode}
		d, isCached := cached[key]
		switch g := s.Gangs.ByMember[pod.Key]; {
		case isDiagnosed[g]:
			continue
		case g != nil:
			isDiagnosed[g] = true
			d, err = diagnoseGang(s, meter, g)
		default:
			if !isCached {
				d, err = diagnosePod(s, meter, pod)
				cached[key] = d
			}
			d.Name, d.Unmodelled, d.Notes = pod.Key, pod.Unmodelled, pod.Notes
			if w := s.PodDetails[pod.Key].ReplicaOf; w != nil {
				d.Workload = w.Key
			}
			if pod.Gated && d.Cause == CauseNone {
				d.Detail += ", but has a scheduling gate"
			}
		}
		if err != nil {
			return nil, err
		}
		all = append(all, d)
	}
	return all, nil
}

// diagnosePod finds what prevents pod from fitting beside the nominated pods that are ahead of it.
func diagnosePod(s *snapshot.Snapshot, meter *fragment.Meter, pod kube.Pod) (d Diagnosis, err error) {
	err = s.Nominations.WithReservations([]kube.Pod{pod}, func() (err error) {
		d, err = diagnoseShape(s, meter, pod.Shape, 1)
		return err
	})
	nominatedCount := len(s.Nominations.ListAheadOf(pod))
	if err != nil || nominatedCount == 0 {
		return d, err
	}
	// For affinity and spread, kube-scheduler counts a nominated pod only when it filters that
	// pod's own node, and never in favour of the pending pod. Explain does the same.
	switch explanation, err := s.Adapter.Explain(pod.Key); {
	case err != nil:
		return d, err
	case len(explanation.Ranking) > 0:
		d.Cause, d.Detail = CauseNone, describeFeasibleNodes(len(explanation.Ranking))
	case d.Cause == CauseNone:
		d.Cause, d.Detail = CauseRules, explanation.Message
	case d.Cause != CauseTooLarge:
		d.Detail += " (counting " + printer.FormatCount(nominatedCount, "nominated pod") + ")"
	}
	return d, nil
}

func describeFeasibleNodes(nodeCount int) string {
	return "there is room on " + printer.FormatCount(nodeCount, "node")
}

// diagnoseShape finds what prevents the given number of copies of shape from fitting.
func diagnoseShape(s *snapshot.Snapshot, meter *fragment.Meter, shape fit.Shape, copies int) (Diagnosis, error) {
	d := Diagnosis{Requests: s.DescribeShape(shape)}
	var feasible fit.NodeSet
	if s.Cluster.Feasible(&feasible, shape); copies == 1 && feasible.Len() > 0 {
		d.Cause, d.Detail = CauseNone, describeFeasibleNodes(feasible.Len())
		return d, nil
	}
	var space fragment.Space
	if err := meter.Space(&space, shape); err != nil {
		return d, err
	}
	var explanation fit.Explanation
	s.Cluster.Explain(&explanation, shape)
	lacksResources := slices.ContainsFunc(explanation.Reasons, func(r fit.Reason) bool { return r.Rule == fit.RuleResources })
	switch last := len(explanation.Reasons) - 1; {
	case explanation.Available > 0 && space.Holes >= float64(copies):
		d.Cause, d.Detail = CauseNone, describeFeasibleNodes(explanation.Available)
	case explanation.Available == 0 && (!lacksResources || explanation.Reasons[last].Rule > fit.RuleSpreadLabel):
		// The last reason is that of the nodes that passed the most filters.
		d.Cause, d.Detail = CauseRules, fmt.Sprint(explanation.Reasons[last].Nodes, " ", explanation.Reasons[last])
	case space.Hosts == 0:
		d.Cause, d.Detail = CauseTooLarge, "no node would hold it, even empty"
	case space.Pooled >= float64(copies):
		d.Cause, d.Detail = CauseScatter, fmt.Sprintf("the total free capacity would hold %.0f", space.Pooled)
	default:
		d.Cause, d.Detail = CauseShortage, "the total free capacity is too small"
	}
	return d, nil
}

func diagnoseGang(s *snapshot.Snapshot, meter *fragment.Meter, g *kube.Gang) (d Diagnosis, err error) {
	result := s.Gangs.CheckFit(g)
	switch {
	case result.Request == nil:
		d.Cause = CauseUnknown
	case result.Fits:
		d.Cause = CauseNone
	case result.Refusal.Cause == topology.CauseSurvivorsApart:
		d.Cause = CauseRules
	default:
		err = s.Nominations.WithReservations(g.Pending, func() (err error) {
			d.Cause, err = findCauseOfRejection(s, meter, result)
			return err
		})
	}
	d.Name, d.Gang, d.Detail, d.Unmodelled, d.Notes = g.Key, true, result.Message, result.Unmodelled, result.Notes
	if result.Request != nil {
		d.Requests = s.DescribeGang(result.Request.Gang)
	}
	return d, err
}

// findCauseOfRejection returns the [Diagnosis.Cause] of a gang that does not fit.
func findCauseOfRejection(s *snapshot.Snapshot, meter *fragment.Meter, result *snapshot.GangFit) (string, error) {
	gang, partIndex := result.Request.Gang, result.Refusal.Part
	if partIndex < 0 {
		partIndex = findLargestPart(gang)
	}
	part := gang.Parts[partIndex]
	// If the part fits by itself, it does not fit within the required domain or beside the other parts.
	switch d, err := diagnoseShape(s, meter, part.Shape, part.Count-len(part.Survivors)); {
	case d.Cause != CauseNone && d.Cause != CauseScatter:
		return d.Cause, err
	case exceedsFreeCapacity(s, gang):
		return CauseShortage, nil
	}
	return CauseScatter, nil
}

// exceedsFreeCapacity reports whether gang requests more of some resource than is free on all
// nodes that are eligible for any of its parts.
func exceedsFreeCapacity(s *snapshot.Snapshot, gang topology.Gang) bool {
	shortfall := printer.Amounts{}
	for _, part := range gang.Parts {
		for name, amount := range s.RequestedAmounts(part.Shape) {
			shortfall[name] += amount * float64(part.Count-len(part.Survivors))
		}
	}
	for id := range s.Cluster.Nodes() {
		if slices.ContainsFunc(gang.Parts, func(p topology.Part) bool { return snapshot.IsNodeEligible(s.Cluster, p.Shape, id) }) {
			for name := range shortfall {
				shortfall[name] -= s.ToDisplayUnits(name, float64(max(0, s.Cluster.Balance(id, name).Room)))
			}
		}
	}
	const roundoff = 1e-6
	return slices.ContainsFunc(slices.Collect(maps.Values(shortfall)), func(x float64) bool { return x > roundoff })
}

// findLargestPart returns the index of the part of gang with the most members, the last on a tie.
func findLargestPart(gang topology.Gang) (largest int) {
	for i, part := range gang.Parts {
		if part.Count >= gang.Parts[largest].Count {
			largest = i
		}
	}
	return largest
}
