package fit_test

import (
	"errors"
	"fmt"
	"slices"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/internal/testkit/gen"
	"github.com/snug/snug/internal/testkit/model"
)

// A clusterPair is a cluster and its reference model.
type clusterPair struct {
	c     *fit.Cluster
	m     *model.Cluster
	refs  map[fit.Shape]int // calls of Compile not yet forgotten
	marks []savedCheckpoint
}

type savedCheckpoint struct {
	checkpoint fit.Checkpoint
	m          *model.Cluster
}

func newClusterPair() clusterPair {
	return clusterPair{c: fit.NewCluster(), m: new(model.Cluster), refs: map[fit.Shape]int{}}
}

// A harness is two clusters that are copied over each other, and every handle that
// either has ever issued. A handle must be valid exactly where the model has it,
// which covers the stale and the foreign alike.
type harness struct {
	clusterPair
	other clusterPair
	g     *gen.Gen

	nodes       []fit.NodeID
	shapes      []fit.Shape
	placements  []fit.Placement
	checkpoints []fit.Checkpoint
	requests    map[fit.Shape]*fit.Request

	// Reused, as callers are told to.
	set fit.NodeSet
	why fit.Explanation

	counts *outcomeCounts
}

// outcomeCounts records what a run has exercised.
type outcomeCounts struct {
	outcomes map[string]int // by operation and error
	refused  fit.Rule
	current  string
}

func newOutcomeCounts() *outcomeCounts { return &outcomeCounts{outcomes: map[string]int{}} }

func newHarness(g *gen.Gen, t *outcomeCounts) *harness {
	return &harness{clusterPair: newClusterPair(), other: newClusterPair(), g: g, counts: t, requests: map[fit.Shape]*fit.Request{},
		nodes: []fit.NodeID{{}}, shapes: []fit.Shape{{}}, placements: []fit.Placement{{}}, checkpoints: []fit.Checkpoint{{}}}
}

// A mismatch is a difference from the model. It travels as a panic, so that the
// operations read straight through.
type mismatch struct{ error }

func expect(ok bool, format string, args ...any) {
	if !ok {
		panic(mismatch{fmt.Errorf(format, args...)})
	}
}

// runOperation runs one operation, and then compares everything with the model.
func (w *harness) runOperation(op operation) (err error) {
	defer func() {
		switch r := recover().(type) {
		case nil:
		case mismatch:
			err = fmt.Errorf("%s: %w", op.name, r.error)
		default:
			panic(r)
		}
	}()
	w.counts.current = op.name
	op.run(w)
	w.compareState()
	if s, r := w.anyShape(); r != nil {
		w.compareQueries(s, r)
	} else {
		w.compareStaleQueries(s)
	}
	return nil
}

// compareOutcome takes the result of a change to the cluster. If the model rejects the
// change too, it must be with the same error. Otherwise apply makes it there.
func (w *harness) compareOutcome(got, expectedErr error, apply func() error) {
	if before := w.m.Clone(); expectedErr == nil {
		expectedErr = apply()
		if expectedErr == nil && w.m.Overflows() {
			expectedErr = fit.ErrOverflow
		}
		if expectedErr != nil {
			w.m = before
		}
	}
	// Devices that cannot hold a grant hide an overflow from the model.
	either := errors.Is(expectedErr, fit.ErrInvalid) && errors.Is(got, fit.ErrOverflow) && w.g.Features&gen.Extremes != 0
	expect(errors.Is(got, expectedErr) || either, "the error is %v, expected %v", got, expectedErr)
	w.counts.outcomes[fmt.Sprint(w.counts.current, ": ", expectedErr)]++
}

func errorUnless(ok bool, err error) error {
	if ok {
		return nil
	}
	return err
}

// anyNode returns a handle, usually a valid one, and its node or nil.
func (w *harness) anyNode() (fit.NodeID, *model.Node) {
	if len(w.m.Nodes) > 0 && !w.g.OneIn(12) {
		n := gen.One(w.g, w.m.Nodes...)
		return n.Handle, n
	}
	id := gen.One(w.g, w.nodes...)
	return id, w.nodeOf(id)
}

func (w *harness) nodeOf(id fit.NodeID) *model.Node {
	if i := slices.IndexFunc(w.m.Nodes, func(n *model.Node) bool { return n.Handle == id }); i >= 0 {
		return w.m.Nodes[i]
	}
	return nil
}

// anyPlacement returns a handle, usually a valid one.
func (w *harness) anyPlacement() fit.Placement {
	if _, n := w.anyNode(); n != nil && len(n.Placements) > 0 {
		return gen.One(w.g, n.Placements...).Handle
	}
	return gen.One(w.g, w.placements...)
}

// isShapeLive reports whether a caller or a placement has a reference to a shape.
func (w *harness) isShapeLive(s fit.Shape) bool {
	return w.refs[s] > 0 || slices.ContainsFunc(w.m.Nodes, func(n *model.Node) bool {
		return slices.ContainsFunc(n.Placements, func(p *model.Placement) bool { return p.Request == w.requests[s] })
	})
}

// anyShape returns a handle, usually a valid one, and its request or nil.
func (w *harness) anyShape() (fit.Shape, *fit.Request) {
	held := slices.DeleteFunc(slices.Clone(w.shapes), func(s fit.Shape) bool { return !w.isShapeLive(s) })
	s := gen.One(w.g, w.shapes...)
	if len(held) > 0 && !w.g.OneIn(12) {
		s = gen.One(w.g, held...)
	}
	switch {
	case w.isShapeLive(s):
		return s, w.requests[s]
	case len(w.marks) > 0:
		return fit.Shape{}, nil // a checkpoint may keep s, for a placement that it can bring back
	}
	return s, nil
}

func (w *harness) compareState() {
	for _, t := range []clusterPair{w.clusterPair, w.other} {
		err := errors.Join(t.m.Diff(t.c), (*state.Cluster)(t.c).Verify())
		expect(err == nil, "%v", err)
	}
	for _, id := range w.nodes {
		_, good := w.c.Node(id)
		expect(good == (w.nodeOf(id) != nil), "node %v is valid: %t", id, good)
	}
	for _, h := range w.placements {
		info, good := w.c.Placement(h)
		p, _ := w.m.Find(h)
		expect(good == (p != nil) && (!good || w.requests[info.Shape] == p.Request), "placement %v is %+v, expected %+v", h, info, p)
	}
	for _, s := range w.shapes {
		good := (*state.Cluster)(w.c).Shape(state.Handle(s)) != nil
		expect(good == w.isShapeLive(s) || good && len(w.marks) > 0, "shape %v is valid: %t", s, good)
	}
}

func (w *harness) compareStaleQueries(s fit.Shape) {
	id, _ := w.anyNode()
	w.c.Feasible(&w.set, s)
	w.c.Explain(&w.why, s)
	expect(w.set.Len() == 0 && w.why.Nodes == 0 && len(w.why.Reasons) == 0 && !w.c.Fits(s, id) && w.c.Copies(s, id) == 0, "a stale shape fits")
}

func (w *harness) compareQueries(s fit.Shape, r *fit.Request) {
	w.c.Explain(&w.why, s)
	w.sameExplanation(w.m.Explain(r, w.m.Nodes...), r)
	w.c.Feasible(&w.set, s)
	expect(w.set.Len() == w.why.Available, "%d nodes are feasible, and %d available, for %+v", w.set.Len(), w.why.Available, r)
	for _, n := range w.m.Nodes {
		expect(w.set.Has(n.Handle) == w.c.Fits(s, n.Handle), "Feasible and Fits differ on %s for %+v", n.Name, r)
	}

	id, n := w.anyNode()
	w.c.ExplainNode(&w.why, s, id)
	if n == nil {
		expect(w.why.Nodes == 0 && !w.c.Fits(s, id) && w.c.Copies(s, id) == 0 && !w.set.Has(id), "something fits a stale node")
		return
	}
	w.sameExplanation(w.m.Explain(r, n), r)

	const most = 10
	copies, expected := w.c.Copies(s, id), w.m.CountCopies(r, n, most)
	expect(min(copies, most) == expected, "%d copies fit %s, expected %d, of %+v", copies, n.Name, expected, r)
	var counts state.Counts
	st := (*state.Cluster)(w.c)
	exact := st.CountCopiesByNode(&counts, st.Shape(state.Handle(s)), 0)
	count := int(counts.Copies[id.Index()])
	expect(count == copies || count > copies && !exact, "Count gives %d (exact: %t) and Copies %d on %s, for %+v", count, exact, copies, n.Name, r)

	w.compareWithout(s, r, n)
}

func (w *harness) sameExplanation(expected fit.Explanation, r *fit.Request) {
	expect(w.why.Nodes == expected.Nodes && w.why.Available == expected.Available && slices.Equal(w.why.Reasons, expected.Reasons),
		"the explanation is %q, expected %q, for %+v", w.why, expected, r)
	for _, reason := range expected.Reasons {
		w.counts.refused |= reason.Rule
	}
}

func (w *harness) compareWithout(s fit.Shape, r *fit.Request, n *model.Node) {
	var without []fit.Placement
	for _, p := range n.Placements {
		if w.g.OneIn(2) {
			without = append(without, p.Handle)
		}
	}
	for range w.g.IntN(6) {
		without = append(without, w.anyPlacement())
	}
	rest := w.m.Clone()
	for _, h := range without {
		if p, at := rest.Find(h); p != nil {
			at.Release(p)
		}
	}
	expected := rest.ListRejections(r, rest.Node(n.Name))
	expect(w.c.FitsWithout(s, n.Handle, without) == (expected == nil), "FitsWithout is wrong on %s, where the model says %v, for %+v", n.Name, expected, r)
}
