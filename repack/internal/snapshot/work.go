package snapshot

import (
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/state"
)

// The work that inter-pod rules and devices add to a search, in approximate nanoseconds, from
// profiles of clusters of 150 to 5,000 nodes.
const (
	termWork   = 60 // to place an item, for each term that counts it
	domainWork = 4  // to filter the nodes, for each such term and each node
	deviceWork = 20 // times the square of a node's devices, to find a set that meets device constraints

	// baseTermCount is the number of terms that the searches' base costs include. A selector such as
	// "every app but mine" results in one term for each app.
	baseTermCount = 4
)

// ExtraWork is what a shape's rules and devices add to the base cost of placing it on one node, and
// of filtering all nodes for it. A search that did not count it would exceed its budget, and poll
// its context too rarely.
type ExtraWork struct{ Place, Filter int64 }

// Check returns the extra work of checking whether the shape fits one node.
func (w ExtraWork) Check() int64 { return w.Place / 2 }

// ExtraWork returns the extra work of a shape.
func (c *Snapshot) ExtraWork(s *state.Shape) ExtraWork { return c.extra[s.ID] }

// MaxExtraWork returns the maximum extra work over all shapes.
func (c *Snapshot) MaxExtraWork() ExtraWork { return c.maxExtra }

func (c *Snapshot) computeExtraWork() {
	st, devices := c.State(), int64(0)
	c.extra, c.maxExtra = containers.Zeroed(c.extra, len(st.Shapes())), ExtraWork{}
	for id, s := range st.Shapes() {
		if s == nil {
			continue
		}
		c.terms = st.InterPodIndex().AppendTermsWritten(c.terms[:0], id)
		unusual, nodes := int64(max(len(c.terms)-baseTermCount, 0)), int64(st.NodeCount())
		w := ExtraWork{unusual * termWork, unusual * nodes * domainWork}
		if s.HasDeviceConstraints {
			if devices == 0 {
				devices = findMaxDeviceCount(st)
			}
			w.Place += deviceWork * devices * devices
			w.Filter += deviceWork * devices * nodes
		}
		c.extra[id], c.maxExtra = w, ExtraWork{max(c.maxExtra.Place, w.Place), max(c.maxExtra.Filter, w.Filter)}
	}
}

// findMaxDeviceCount returns the maximum device count of a node, or 1 if no node has devices.
func findMaxDeviceCount(st *state.Cluster) int64 {
	maxCount := 1
	for node := range st.LiveNodes().All() {
		if devices := st.GPUs(node); devices != nil {
			maxCount = max(maxCount, devices.Len())
		}
	}
	return int64(maxCount)
}
