package encode

import (
	"math"
	"slices"

	"github.com/snug/snug/internal/checked"
	"github.com/snug/snug/internal/rule"
	"github.com/snug/snug/internal/state"
)

// A dimension is the free amount of a resource, or its free amount below its ceiling.
type dimension struct {
	resource int
	ceiling  bool
	metric   deviceMetric
}

// listDimensions fills m.dims. It reports whether some class uses a resource that is not checked
// for it, which makes the order of placement matter.
func (m *Model) listDimensions(packing bool) (hasUncheckedAmounts bool) {
	st := m.checker.clusterState()
	m.dims = m.dims[:0]
	for _, c := range m.checker.classes {
		s := c.shape
		for _, a := range s.CheckedAmounts {
			m.addDimension(dimension{resource: a.Resource, ceiling: m.skippedRules(s)&rule.Headroom == 0 && st.Column(a.Resource).HasLimitsOrUsage()})
		}
		if s.HasVariableAmount && m.skippedRules(s)&rule.GPUs == 0 {
			m.addDimension(dimension{resource: s.GPUResource})
		}
	}
	for _, c := range m.checker.classes {
		for _, d := range m.dims {
			takes := c.shape.Amount(d.resource).Value > 0 || c.shape.HasVariableAmount && c.shape.GPUResource == d.resource
			hasUncheckedAmounts = hasUncheckedAmounts || takes && (!m.isLimitedBy(d, c.shape) || c.shape.HasVariableAmount && d.ceiling)
		}
	}
	if packing {
		m.addDeviceDimensions()
		// First fit sorts items by CPU and then memory, as the autoscalers do.
		for _, name := range [...]string{"memory", "cpu"} {
			if k := slices.IndexFunc(m.dims, func(d dimension) bool { return st.ResourceName(d.resource) == name }); k >= 0 {
				d := m.dims[k]
				m.dims = slices.Insert(slices.Delete(m.dims, k, k+1), 0, d)
			}
		}
	}
	// Pod slots are rarely the limit, so they go last, where vec.Lanes may omit them.
	if k := slices.IndexFunc(m.dims, func(d dimension) bool { return d.resource == state.Pods }); k >= 0 {
		pods := m.dims[k]
		m.dims = append(slices.Delete(m.dims, k, k+1), pods)
	}
	// A dimension that no node limits would only slow the search.
	m.dims = slices.DeleteFunc(m.dims, func(d dimension) bool { return d.resource == state.Pods && m.slotsUnlimited() })
	m.Dims = len(m.dims)
	return hasUncheckedAmounts
}

// addDimension appends d to m.dims unless it is already there.
func (m *Model) addDimension(d dimension) {
	if !slices.Contains(m.dims, d) {
		m.dims = append(m.dims, d)
	}
}

// mayOverflow reports whether a node's totals could exceed MaxInt64. The vectors do not limit
// amounts that are unchecked or only scored, so a replay must.
func (m *Model) mayOverflow() bool {
	st := m.checker.clusterState()
	var largest int64
	for _, c := range m.checker.classes {
		for _, a := range c.shape.Amounts {
			largest = max(largest, a.Value, a.Scored)
		}
	}
	total, _ := checked.MulDiv(largest, int64(len(m.Items)), 1)
	for r := range st.ResourceSpan() {
		col := st.Column(r)
		scored := col.Scored()
		if len(scored) == 0 {
			continue // an unused resource index
		}
		for node := range st.LiveNodes().All() {
			if max(col.Used[node], scored[node]) >= math.MaxInt64-total {
				return true
			}
		}
	}
	return false
}

// slotsUnlimited reports whether every node has pod slots for all the items.
func (m *Model) slotsUnlimited() bool {
	st := m.checker.clusterState()
	maximum := int64(0)
	for _, c := range m.checker.classes {
		maximum = max(maximum, c.shape.Amount(state.Pods).Value)
	}
	isLimited := func(node int) bool {
		return st.Column(state.Pods).Available[node]/max(maximum, 1) < int64(len(m.Items))
	}
	if m.omitsBins {
		return !slices.ContainsFunc(m.probes, isLimited)
	}
	for node := range st.LiveNodes().All() {
		if isLimited(node) {
			return false
		}
	}
	return true
}

// isLimitedBy reports whether the filter checks dimension d for shape s.
func (m *Model) isLimitedBy(d dimension, s *state.Shape) bool {
	if d.ceiling && m.skippedRules(s)&rule.Headroom != 0 {
		return false
	}
	if s.HasVariableAmount && s.GPUResource == d.resource {
		return m.skippedRules(s)&rule.GPUs == 0
	}
	return slices.ContainsFunc(s.CheckedAmounts, func(a state.Amount) bool { return a.Resource == d.resource })
}

// appendSize appends the vector of class c to m.Sizes.
func (m *Model) appendSize(c int, packing bool) {
	s := m.checker.classes[c].shape
	for _, d := range m.dims {
		size := int64(0)
		switch {
		case !m.isLimitedBy(d, s), d.metric != columnAmount && m.skippedRules(s)&rule.GPUs != 0:
		case d.metric != columnAmount:
			size = m.deviceMetricSize(d.metric, &m.checker.classes[c])
		case !s.HasVariableAmount || d.resource != s.GPUResource:
			size = s.Amount(d.resource).Value
		case packing:
			size = m.amounts[m.checker.classes[c].kind].thousandths
		}
		m.Sizes = append(m.Sizes, size)
	}
}

// appendCapacities appends to m.Capacities the free capacity of each site with its items removed.
func (m *Model) appendCapacities(hasSources bool) {
	st := m.checker.clusterState()
	for site := range len(m.Bins) + len(m.Types) {
		node, rigid := site, false
		if t := site - len(m.Bins); t >= 0 {
			node = m.probes[t]
		}
		for _, d := range m.dims {
			col := st.Column(d.resource)
			free := col.Capacity[node] - col.Used[node]
			if d.metric != columnAmount {
				free = m.deviceMetricCapacity(d.metric, node)
			}
			if d.ceiling {
				rigid = rigid || col.HasUsage(node) && col.Available[node] < free
				free = col.Available[node]
			}
			rigid = rigid || free < 0
			if site < len(m.Bins) && m.Bins[site].Sealed {
				free = 0
			}
			m.Capacities = append(m.Capacities, max(free, 0))
		}
		if site < len(m.Bins) {
			// On such a node, a departing item does not free its full size.
			m.Bins[site].Rigid = rigid
		}
	}
	if !hasSources {
		return
	}
	for _, it := range m.Items {
		capacity := m.Capacities[int(it.Source)*m.Dims:][:m.Dims]
		for d, size := range m.Sizes[int(it.Class)*m.Dims:][:m.Dims] {
			capacity[d] = checked.Sum(capacity[d], size)
		}
	}
}
