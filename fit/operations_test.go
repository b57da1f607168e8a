package fit_test

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strconv"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/internal/testkit/gen"
	"github.com/snug/snug/internal/testkit/model"
)

// An operation makes one random change to a cluster and to its model.
type operation struct {
	name   string
	weight int
	run    func(*harness)
}

var operations = []operation{
	{"Place", 30, (*harness).placeShape},
	{"Record", 14, (*harness).recordShape},
	{"Release", 8, (*harness).releasePlacement},
	{"Resize", 8, (*harness).resizePlacement},
	{"Compile", 8, func(w *harness) { w.compileRequest(w.g.Request()) }},
	{"Forget", 6, (*harness).forgetShape},
	{"AddNode", 5, (*harness).addNode},
	{"AddNodes", 2, (*harness).addNodes},
	{"UpdateNode", 5, (*harness).updateNode},
	{"SetCordoned", 2, (*harness).toggleCordon},
	{"RemoveNode", 4, (*harness).removeNode},
	{"SetLimit", 3, (*harness).setLimit},
	{"SetUsage", 5, (*harness).setUsage},
	{"SetPlacementUsage", 6, (*harness).setPlacementUsage},
	{"Checkpoint", 5, (*harness).openCheckpoint},
	{"Rollback", 3, func(w *harness) { w.closeCheckpoint(true) }},
	{"Commit", 2, func(w *harness) { w.closeCheckpoint(false) }},
	{"CopyTo", 2, (*harness).copyTo},
	{"Switch", 1, (*harness).switchClusters},
}

// populate adds the initial nodes and shapes.
var populate = operation{name: "Populate", run: func(w *harness) {
	for range 4 {
		w.addNode()
		w.compileRequest(w.g.Request())
	}
}}

// drawNode returns a spec, and the error that adding it should return.
func (w *harness) drawNode() (fit.Node, error) {
	spec := w.g.Node()
	if w.g.OneIn(4) {
		spec = w.g.NodeNamed("n" + strconv.Itoa(w.g.IntN(8)))
	}
	if w.m.Node(spec.Name) != nil {
		return spec, fit.ErrExists
	}
	return spec, w.invalidateSpec(&spec)
}

// invalidateSpec occasionally makes a spec invalid.
func (w *harness) invalidateSpec(spec *fit.Node) error {
	if !w.g.OneIn(15) {
		return nil
	}
	spec.Capacity["never seen"] = 1
	switch w.g.IntN(3) {
	case 0:
		spec.Capacity["memory"] = -1
	case 1:
		spec.Taints = append(spec.Taints, fit.Taint{Key: "k", Effect: "Never"})
	default:
		spec.GPUs, spec.GPUResource = gpu.Devices{Count: 1}, fit.Pods
	}
	return fit.ErrInvalid
}

func (w *harness) addNode() {
	spec, expectedErr := w.drawNode()
	id, err := w.c.AddNode(spec)
	w.compareOutcome(err, expectedErr, func() error {
		w.m.Add(spec).Handle = id
		return nil
	})
	w.recordNodeResult(id, err)
}

func (w *harness) recordNodeResult(id fit.NodeID, err error) {
	expect(slices.Contains(w.nodes, id) == (err != nil), "the handle %v came with the error %v", id, err)
	if err == nil {
		w.nodes = append(w.nodes, id)
	}
}

func (w *harness) addNodes() {
	var specs []fit.Node
	var expectedErr error
	trial := w.m.Clone()
	for range w.g.IntN(4) {
		spec, invalid := w.drawNode()
		invalid = cmp.Or(errorUnless(trial.Node(spec.Name) == nil, fit.ErrExists), invalid)
		if invalid == nil {
			trial.Add(spec)
		}
		specs, expectedErr = append(specs, spec), cmp.Or(expectedErr, invalid, errorUnless(!trial.Overflows(), fit.ErrOverflow))
	}
	ids, err := w.c.AddNodes(specs)
	w.compareOutcome(err, expectedErr, func() error {
		for i, id := range ids {
			w.m.Add(specs[i]).Handle = id
			w.recordNodeResult(id, nil)
		}
		return nil
	})
}

func (w *harness) updateNode() {
	id, n := w.anyNode()
	if n == nil {
		w.compareOutcome(w.c.UpdateNode(id, w.g.Node()), fit.ErrStale, nil)
		return
	}
	spec := w.g.NodeNamed(n.Name)
	expectedErr := w.invalidateSpec(&spec)
	switch w.g.IntN(6) {
	case 0:
		spec.Name, expectedErr = "renamed", fit.ErrInvalid
	case 1:
		got, _ := w.c.Node(id)
		w.compareOutcome(w.c.UpdateNode(id, got), nil, func() error { return nil })
		return
	}
	w.compareOutcome(w.c.UpdateNode(id, spec), expectedErr, func() error {
		n.Update(spec)
		return nil
	})
}

// onNode runs a change that is refused only if its node is stale.
func (w *harness) onNode(change func(fit.NodeID) error, apply func(*model.Node)) {
	id, n := w.anyNode()
	w.compareOutcome(change(id), errorUnless(n != nil, fit.ErrStale), func() error {
		apply(n)
		return nil
	})
}

func (w *harness) toggleCordon() {
	on := w.g.OneIn(3)
	w.onNode(func(id fit.NodeID) error { return w.c.SetCordoned(id, on) }, func(n *model.Node) { n.Cordoned = on })
}

func (w *harness) removeNode() { w.onNode(w.c.RemoveNode, w.m.Remove) }

func (w *harness) setLimit() {
	resource := gen.One(w.g, "cpu", "memory", fit.Pods, fit.GPU, "example.com/nic")
	limit, expectedErr := w.g.Limit(resource), error(nil)
	if w.g.OneIn(10) {
		limit.Ceiling, expectedErr = 101, fit.ErrInvalid
	}
	w.compareOutcome(w.c.SetLimit(resource, limit), expectedErr, func() error {
		w.m.SetLimit(resource, limit)
		return nil
	})
}

func (w *harness) setUsage() {
	id, n := w.anyNode()
	if n == nil {
		w.compareOutcome(w.c.SetUsage(id, nil), fit.ErrStale, nil)
		return
	}
	usage, expectedErr := w.g.Usage(n.Node), error(nil)
	if kind := n.DeviceResource(); kind != "" && w.g.OneIn(2) {
		usage[kind] = w.g.Int64N(2000)
	}
	if w.g.OneIn(8) {
		usage[gen.One(w.g, "memory", "never seen")], expectedErr = -1, fit.ErrInvalid
	}
	w.compareOutcome(w.c.SetUsage(id, usage), expectedErr, func() error {
		n.SetUsage(usage)
		return nil
	})
}

func (w *harness) setPlacementUsage() {
	h := w.anyPlacement()
	p, n := w.m.Find(h)
	if p == nil {
		w.compareOutcome(w.c.SetPlacementUsage(h, nil), fit.ErrStale, nil)
		return
	}
	usage, expectedErr := w.g.PlacementUsage(n.Node), error(nil)
	for resource, amount := range usage {
		if w.g.Features&gen.Extremes != 0 && n.Measured(resource)-p.Usage[resource].Amount > math.MaxInt64-amount {
			delete(usage, resource) // TestPlacementUsageNeverWraps covers overflow
		}
	}
	if w.g.OneIn(8) {
		usage[gen.One(w.g, "memory", "never seen")], expectedErr = -1, fit.ErrInvalid
	}
	w.compareOutcome(w.c.SetPlacementUsage(h, usage), expectedErr, func() error {
		n.SetPlacementUsage(p, usage)
		return nil
	})
}

func (w *harness) compileRequest(r fit.Request) fit.Shape {
	s, err := w.c.Compile(r)
	expect(err == nil, "%v", err)
	if w.requests[s] == nil {
		w.shapes, w.requests[s] = append(w.shapes, s), &r
	}
	w.refs[s]++

	kept, _ := w.c.Request(s)
	again, err := w.c.Compile(kept)
	expect(err == nil && again == s && w.c.Forget(again) == nil, "Request(s) compiles to %v (%v), expected %v", again, err, s)
	return s
}

func (w *harness) forgetShape() {
	s, _ := w.anyShape()
	w.compareOutcome(w.c.Forget(s), errorUnless(w.refs[s] > 0, fit.ErrStale), func() error {
		w.refs[s]--
		return nil
	})
}

// An event is the arguments of Place or Record, and what they name in the model.
type event struct {
	id    string
	shape fit.Shape
	pick  fit.Pick

	request  *fit.Request
	node     *model.Node
	existing *model.Placement // with the same id
	at       *model.Node      // where that is
}

func (w *harness) drawEvent() (e event) {
	e.shape, e.request = w.anyShape()
	e.pick.Node, e.node = w.anyNode()
	if w.g.OneIn(2) {
		e.id = "p" + strconv.Itoa(w.g.IntN(40))
	}
	if e.request != nil && w.g.OneIn(3) && (model.DeviceResource(e.request) != "" || w.g.OneIn(20)) {
		for range min(max(e.request.GPU.Count, e.request.GPU.Parts, 1)+w.g.IntN(9)/8, 4) {
			e.pick.GPUs.Devices |= gpu.SetOf(w.g.IntN(5))
		}
	}
	if w.g.Features&gen.NUMA != 0 && w.g.OneIn(3) {
		e.pick.GPUs = gen.One(w.g, e.pick.GPUs.WithUnknownNUMANodes(), e.pick.GPUs.WithNUMANodes(1), e.pick.GPUs.WithNUMANodes(2),
			e.pick.GPUs.WithNUMANodes(gpu.Set(w.g.IntN(16))))
	}
	if info, ok := w.c.Placement(w.anyPlacement()); ok && w.g.OneIn(8) { // an event that comes twice
		e.id, e.shape, e.request = info.ID, info.Shape, w.requests[info.Shape]
		e.pick, e.node = fit.Pick{Node: info.Node, GPUs: gen.One(w.g, info.GPUs, gpu.Grant{})}, w.nodeOf(info.Node)
	}
	for _, n := range w.m.Nodes {
		for _, p := range n.Placements {
			if e.id != "" && p.ID == e.id {
				e.existing, e.at = p, n
			}
		}
	}
	return e
}

func (e *event) isRepeat() bool {
	held, g := e.existing.GPUs, e.pick.GPUs
	devices := g.WithNUMANodes(0)
	return e.existing.Request == e.request && e.at == e.node &&
		(devices == gpu.Grant{} || state.StripGrant(devices) == state.StripGrant(held.WithNUMANodes(0))) &&
		(g == devices || g.NUMANodes() == held.NUMANodes() && g.HasUnknownNUMANodes() == held.HasUnknownNUMANodes())
}

// applyToModel puts an event that the cluster answered with h in the model.
func (w *harness) applyToModel(e *event, h fit.Placement) error {
	if e.existing != nil {
		expect(h == e.existing.Handle || h == fit.Placement{}, "the id %q got a second handle", e.id)
		return errorUnless(e.isRepeat() || model.Replace(e.existing, e.at, e.node, e.request, e.pick.GPUs), fit.ErrInvalid)
	}
	p := e.node.Record(e.id, e.request, e.pick.GPUs)
	if p != nil && h != (fit.Placement{}) {
		expect(!slices.Contains(w.placements, h), "the handle %v was issued before", h)
		p.Handle, w.placements = h, append(w.placements, h)
	}
	return errorUnless(p != nil, fit.ErrInvalid)
}

func (w *harness) placeShape() {
	e := w.drawEvent()
	var expectedErr error
	switch {
	case e.request == nil || e.node == nil:
		expectedErr = fit.ErrStale
	case e.existing != nil:
		expectedErr = errorUnless(e.isRepeat(), fit.ErrExists)
	default:
		expectedErr = errorUnless(w.m.Allows(e.request, e.node, e.pick.GPUs), fit.ErrNoFit)
	}
	h, err := w.c.Place(e.id, e.shape, e.pick)
	w.compareOutcome(err, expectedErr, func() error { return w.applyToModel(&e, h) })
}

func (w *harness) recordShape() {
	e := w.drawEvent()
	h, err := w.c.Record(e.id, e.shape, e.pick)
	w.compareOutcome(err, errorUnless(e.request != nil && e.node != nil, fit.ErrStale), func() error { return w.applyToModel(&e, h) })
}

func (w *harness) releasePlacement() {
	h := w.anyPlacement()
	p, n := w.m.Find(h)
	w.compareOutcome(w.c.Release(h), errorUnless(p != nil, fit.ErrStale), func() error {
		n.Release(p)
		return nil
	})
}

func (w *harness) resizePlacement() {
	h := w.anyPlacement()
	p, n := w.m.Find(h)
	s, r := w.anyShape()
	if p != nil && w.g.OneIn(2) {
		resized := *p.Request
		resized.Resources = w.g.Amounts()
		for _, name := range resized.NUMA.Resources {
			if _, isScalar := p.Request.Resources[name]; isScalar {
				resized.Resources[name] += 0 // an aligned resource must keep its entry
			}
		}
		resized.NUMA.Containers = nil
		if resized.GPU.Share > 0 {
			resized.GPU.Share = gen.One(w.g, 100, 500, 900)
		}
		s = w.compileRequest(resized)
		r = w.requests[s]
	}
	expectedErr := fit.ErrStale
	if p != nil && r != nil {
		expectedErr = errorUnless(w.m.MayResize(p, n, r, !sameRules(*p.Request, *r)), fit.ErrNoFit)
	}
	w.compareOutcome(w.c.Resize(h, s), expectedErr, func() error { return errorUnless(model.Replace(p, n, n, r, gpu.Grant{}), fit.ErrInvalid) })
}

// sameRules reports whether two requests are equal but for what they take.
func sameRules(a, b fit.Request) bool {
	var c fit.Cluster
	rules := func(r fit.Request) fit.Shape {
		r.Resources, r.ScoreAs, r.Unchecked, r.GPU, r.NUMA = nil, nil, nil, gpu.Request{}, fit.NUMARequest{}
		s, _ := c.Compile(r)
		return s
	}
	return rules(a) == rules(b)
}

func (w *harness) openCheckpoint() {
	cp := w.c.Checkpoint()
	expect(!slices.Contains(w.checkpoints, cp), "the checkpoint %v was issued before", cp)
	w.checkpoints, w.marks = append(w.checkpoints, cp), append(w.marks, savedCheckpoint{cp, w.m.Clone()})
}

func (w *harness) closeCheckpoint(undo bool) {
	cp, end := gen.One(w.g, w.checkpoints...), w.c.Commit
	if len(w.marks) > 0 && !w.g.OneIn(8) {
		cp = gen.One(w.g, w.marks...).checkpoint
	}
	if undo {
		end = w.c.Rollback
	}
	depth := slices.IndexFunc(w.marks, func(k savedCheckpoint) bool { return k.checkpoint == cp })
	w.compareOutcome(end(cp), errorUnless(depth >= 0, fit.ErrStale), func() error {
		if undo {
			w.m = w.marks[depth].m
		}
		w.marks = w.marks[:depth]
		return nil
	})
}

func (w *harness) copyTo() {
	w.c.CopyTo(w.other.c)
	w.other = clusterPair{c: w.other.c, m: w.m.Clone(), refs: maps.Clone(w.refs)}
}

// switchClusters goes on with the other cluster, occasionally after emptying it.
func (w *harness) switchClusters() {
	w.clusterPair, w.other = w.other, w.clusterPair
	if w.g.OneIn(4) {
		w.c.Reset()
		w.clusterPair = clusterPair{c: w.c, m: new(model.Cluster), refs: map[fit.Shape]int{}}
	}
	if len(w.m.Nodes) == 0 {
		w.compareState()
		populate.run(w)
	}
}
