package gang

import (
	"cmp"
	"fmt"
	"iter"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/topology"
)

// Options are the fields of kube.GangOptions.
type Options struct {
	Levels         []string
	Count          int
	IgnoreHeadroom bool
}

// A Request is a [Gang] in the terms of package topology.
type Request struct {
	Gang   topology.Gang
	Fabric *topology.Fabric

	// Pods holds the members by part and then rank. One that is yet to be created is nil.
	Pods [][]*Member

	// Unmodelled is [Gang.Unmodelled], and the rules that Gang cannot express.
	Unmodelled []string

	cluster *fit.Cluster
	shapes  []fit.Shape // compiled for it
}

// Release releases the request's shapes, which otherwise stay in the cluster. The request must not
// be used afterwards.
func (r *Request) Release() {
	for _, shape := range r.shapes {
		_ = r.cluster.Forget(shape) // it fails only if the caller has released the shape
	}
	r.shapes = nil
}

// NewRequest returns the request that places the pending members of g beside its bound
// ones. antiAffinityShapes yields the shapes in cluster that have required anti-affinity.
func NewRequest(cluster *fit.Cluster, g Gang, opts Options, antiAffinityShapes iter.Seq[fit.Shape]) (*Request, error) {
	n := cmp.Or(opts.Count, max(len(g.Pending), g.Min-len(g.Bound)))
	if n < 0 || n > topology.MaxMembers {
		return nil, fmt.Errorf("gang %q: got %d members, expected 0 to the limit of %d: %w", g.Key, n, topology.MaxMembers, fit.ErrInvalid)
	}
	r := &Request{
		Gang:       topology.Gang{Required: g.Required, Preferred: g.Preferred},
		Unmodelled: slices.Clone(g.Unmodelled),
		cluster:    cluster,
	}
	segments, err := r.buildSegments(g, n, opts.IgnoreHeadroom, antiAffinityShapes)
	if err == nil {
		r.addParts(segments, max(0, n-len(g.Pending)))
		r.Fabric, err = topology.FromLabels(selectLevels(cluster, r.Gang, opts.Levels)...)
	}
	if err != nil {
		r.Release()
		return nil, fmt.Errorf("gang %q: %w", g.Key, err)
	}
	return r, nil
}

// A segment holds the members with one shape and one innermost topology constraint.
type segment struct {
	segmentKey
	pods []*Member
}

type segmentKey struct {
	constraint *TopologyConstraint // nil if only the gang's own level applies
	shape      fit.Shape
}

// buildSegments groups the bound members and n pending ones by constraint and shape.
func (r *Request) buildSegments(g Gang, n int, ignoreHeadroom bool, antiAffinityShapes iter.Seq[fit.Shape]) (segments []*segment, err error) {
	innermost, order := r.findInnermostConstraints(g)
	// If n is less than the pending count, the first constraints get all their members, rather than
	// each getting some.
	pending := slices.Clone(g.Pending)
	slices.SortStableFunc(pending, func(p, q *Member) int { return cmp.Compare(order[p.Key], order[q.Key]) })
	members := slices.Concat(g.Bound, pending[:min(n, len(pending))])
	selected := findSelectedLabels(r.cluster, members, antiAffinityShapes)

	shapes, byKey, shapeOf := map[segmentKey]fit.Shape{}, map[segmentKey]*segment{}, map[*TopologyConstraint]fit.Shape{}
	for _, pod := range members {
		if _, known := r.cluster.LookupNode(pod.NodeName); pod.NodeName != "" && !known {
			continue
		}
		constraint := innermost[pod.Key]
		shape, compiled := shapes[segmentKey{constraint, pod.Shape}]
		if !compiled {
			if shape, err = r.compileMemberShape(pod, constraint, selected, ignoreHeadroom); err != nil {
				return nil, err
			}
			shapes[segmentKey{constraint, pod.Shape}] = shape
		}
		if other, seen := shapeOf[constraint]; seen && other != shape && constraint != nil {
			r.markUnmodelled(constraint) // a segment has one shape, so each shape gets a domain of its own
		}
		shapeOf[constraint] = shape
		key := segmentKey{constraint, shape}
		if byKey[key] == nil {
			byKey[key] = &segment{segmentKey: key}
			segments = append(segments, byKey[key])
		}
		byKey[key].pods = append(byKey[key].pods, pod)
	}
	if len(segments) == 0 {
		return nil, fmt.Errorf("it has no member to place, or on a known node: %w", fit.ErrInvalid)
	}
	return segments, nil
}

// findInnermostConstraints returns the smallest constraint of each member, and its index in
// g.Constraints. A segment has one level, so enclosing constraints are marked as not modelled.
func (r *Request) findInnermostConstraints(g Gang) (innermost map[string]*TopologyConstraint, order map[string]int) {
	innermost, order = map[string]*TopologyConstraint{}, map[string]int{}
	for i := range g.Constraints {
		for _, key := range g.Constraints[i].members {
			inner, outer := &g.Constraints[i], innermost[key]
			if outer != nil && len(outer.members) < len(inner.members) {
				inner, outer = outer, inner
			} else {
				order[key] = i
			}
			if outer != nil {
				r.markUnmodelled(outer)
			}
			innermost[key] = inner
		}
	}
	return innermost, order
}

func (r *Request) markUnmodelled(constraint *TopologyConstraint) {
	if text := constraint.String(); !slices.Contains(r.Unmodelled, text) {
		r.Unmodelled = append(r.Unmodelled, text)
	}
}

// compileMemberShape restricts pod's shape to the nodes that have the labels of its levels, and
// removes the pod labels that no selector reads. Members differ in labels such as their index but
// are interchangeable, and a gang of one shape is placed much faster and optimally.
func (r *Request) compileMemberShape(pod *Member, constraint *TopologyConstraint, selected map[string]bool, ignoreHeadroom bool) (fit.Shape, error) {
	request, ok := r.cluster.Request(pod.Shape)
	if !ok {
		return fit.Shape{}, fmt.Errorf("pod %q: %w", pod.Key, fit.ErrStale)
	}
	if selected != nil {
		maps.DeleteFunc(request.Labels, func(key, _ string) bool { return !selected[key] })
	}
	request.ScoreAs = nil // it differs between bound and pending members
	if ignoreHeadroom {
		request.Waive |= fit.RuleHeadroom
	}
	for _, key := range []string{r.Gang.Required, cmp.Or(constraint, new(TopologyConstraint)).level} {
		if key != "" {
			labelled := fit.NodeTerm{Labels: []fit.Requirement{{Key: key, Operator: fit.Exists}}}
			request.Constraints = append(request.Constraints, fit.Constraint{Terms: []fit.NodeTerm{labelled}, Reason: "node(s) lacked the label " + key})
		}
	}
	shape, err := r.cluster.Compile(request)
	if err == nil {
		r.shapes = append(r.shapes, shape)
	}
	return shape, err
}

// findSelectedLabels returns the keys of the pod labels that can affect where members fit: those that
// their own required constraints read, and those that any pod's anti-affinity reads. It returns nil
// if all members have one shape, in which case no label is removed.
func findSelectedLabels(cluster *fit.Cluster, members []*Member, antiAffinityShapes iter.Seq[fit.Shape]) map[string]bool {
	shapes, keys := map[fit.Shape]bool{}, map[string]bool{}
	for _, pod := range members {
		shapes[pod.Shape] = true
	}
	if len(shapes) < 2 {
		return nil
	}
	for shape := range antiAffinityShapes {
		shapes[shape] = true
	}
	for shape := range shapes {
		r, _ := cluster.Request(shape)
		var selectors []fit.Requirement
		for _, term := range slices.Concat(r.Affinity, r.AntiAffinity) {
			selectors = append(selectors, term.Selector...)
		}
		for _, s := range r.Spread {
			if !s.Soft {
				selectors = append(selectors, s.Selector...)
			}
		}
		for _, requirement := range selectors {
			keys[requirement.Key] = true
		}
	}
	return keys
}

// addParts merges the segments with equal shape, level and length into one part each. It adds the
// missing members first to the segments below their declared size, and then to the largest part.
func (r *Request) addParts(segments []*segment, missing int) {
	for _, s := range segments {
		part := topology.Part{Shape: s.shape}
		if s.constraint != nil {
			missingCount := min(missing, max(0, s.constraint.size-len(s.constraint.members)))
			s.pods, missing = append(s.pods, make([]*Member, missingCount)...), missing-missingCount
			part.Within, part.Segment = s.constraint.level, len(s.pods)
		}
		i := slices.IndexFunc(r.Gang.Parts, func(p topology.Part) bool {
			return p.Shape == part.Shape && p.Within == part.Within && p.Segment == part.Segment
		})
		if i < 0 {
			i, r.Gang.Parts, r.Pods = len(r.Pods), append(r.Gang.Parts, part), append(r.Pods, nil)
		}
		r.Pods[i] = append(r.Pods[i], s.pods...)
	}
	largest := 0
	for i, pods := range r.Pods {
		if len(pods) >= len(r.Pods[largest]) {
			largest = i
		}
	}
	r.Pods[largest] = append(r.Pods[largest], make([]*Member, missing)...)

	for i, pods := range r.Pods {
		part := &r.Gang.Parts[i]
		part.Count = len(pods)
		for rank, pod := range pods {
			if pod == nil {
				continue
			}
			if id, known := r.cluster.LookupNode(pod.NodeName); known {
				part.Survivors = append(part.Survivors, make([]fit.NodeID, rank-len(part.Survivors))...)
				part.Survivors = append(part.Survivors, id)
			}
		}
	}
}

// selectLevels returns fabric if that includes every level of g. Otherwise the order of the levels
// is unknown, and it returns only those of g: the required level, and then the others by increasing
// number of domains.
func selectLevels(cluster *fit.Cluster, g topology.Gang, fabric []string) []string {
	named := sets.New(g.Required, g.Preferred)
	for _, part := range g.Parts {
		named.Insert(part.Within)
	}
	own := sets.List(named.Delete(""))
	if sets.New(fabric...).HasAll(own...) {
		return fabric
	}
	domains := map[string]int{g.Required: -1}
	for _, key := range own {
		if key != g.Required {
			domains[key] = countDomains(cluster, key)
		}
	}
	slices.SortStableFunc(own, func(k, l string) int { return cmp.Compare(domains[k], domains[l]) })
	return own
}

// countDomains returns how many values of a label the nodes have.
func countDomains(cluster *fit.Cluster, key string) int {
	values := map[string]bool{}
	for id := range cluster.Nodes() {
		if value, ok := cluster.Label(id, key); ok {
			values[value] = true
		}
	}
	return len(values)
}
