package snapshot

import "github.com/snug/snug/internal/containers"

// A termCache lists the inter-pod terms of the shapes that were asked for. Ordering a large plan
// asks for each many times, and reading the cluster's linked lists misses the CPU cache.
type termCache struct {
	ranges []termRange // by shape
	terms  []int32
}

// A termRange locates a shape's written terms, and then its read terms, in termCache.terms.
type termRange struct {
	start, firstRead, end int32
	isSet                 bool
}

func (t *termCache) reset(shapeSpan int) {
	t.ranges, t.terms = containers.Zeroed(t.ranges, shapeSpan), t.terms[:0]
}

// TermsOf returns the terms that count item, and those of its hard spread constraints and required
// affinity. The caller must not modify them.
func (c *Snapshot) TermsOf(item int) (written, read []int32) {
	t, shape := &c.termCache, c.State().ShapeIndexOf(item)
	r := &t.ranges[shape]
	if !r.isSet {
		r.start = int32(len(t.terms))
		t.terms = c.State().InterPodIndex().AppendTermsWritten(t.terms, shape)
		r.firstRead = int32(len(t.terms))
		t.terms = c.State().InterPodIndex().AppendTermsRead(t.terms, shape)
		r.end, r.isSet = int32(len(t.terms)), true
	}
	return t.terms[r.start:r.firstRead], t.terms[r.firstRead:r.end]
}
