package ordering

import (
	"github.com/snug/snug/fit"
	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/repack/internal/snapshot"
	"github.com/snug/snug/score"
)

// A scheduler selects the destinations of an evict-only plan. It predicts the real scheduler with
// the caller's scorer, on a copy of the cluster in which the items are evicted one at a time.
type scheduler struct {
	cluster fit.Cluster
	placer  *score.Placer
	allowed fit.NodeSet                      // the caller's set, and the added nodes
	allow   func(fit.Shape, fit.NodeID) bool // Simulator.passesSchedulerFilter, allocated once
}

func (s *scheduler) clusterState() *state.Cluster { return (*state.Cluster)(&s.cluster) }

// UseScheduler makes every later plan evict-only: a scheduler with the given
// scorer chooses the destinations.
func (r *Simulator) UseScheduler(scorer score.Scorer) (err error) {
	s := &scheduler{allow: r.passesSchedulerFilter}
	if s.placer, err = score.NewPlacer(&s.cluster, scorer, score.Options{}); err == nil {
		r.scheduler = s
	}
	return err
}

// ChoosesDestinations reports whether plans choose their own destinations.
func (r *Simulator) ChoosesDestinations() bool { return r.scheduler == nil }

// FinishSetup is called once the nodes have been added, and before any move.
func (r *Simulator) FinishSetup() {
	s, o := r.scheduler, &r.Snapshot.Options
	if s == nil {
		return
	}
	r.Cluster.CopyTo(&s.cluster)
	var filter fit.Filter
	if o.Filter.Nodes != nil {
		filter.Nodes = &s.allowed
		s.allowed.Clear()
		for id := range s.cluster.Nodes() {
			if o.Filter.Nodes.Has(id) || r.typeOf(id.Index()) != state.None {
				s.allowed.Add(id)
			}
		}
	}
	if o.Filter.Allow != nil || o.AllowType != nil {
		filter.Allow = s.allow
	}
	s.placer.SetFilter(filter)
}

// passesSchedulerFilter applies the caller's filters, except the excluded destinations, which the
// scheduler does not know.
func (r *Simulator) passesSchedulerFilter(s fit.Shape, n fit.NodeID) bool {
	if r.typeOf(n.Index()) != state.None {
		return r.Permits(s, n.Index())
	}
	return snapshot.Permits(&r.Snapshot.Options.Filter, s, n)
}

// SelectDestination returns the node to which the scheduler sends the item of s if it is the next
// to move, or false if there is none. Call it once for each step of an evict-only plan, in order.
func (r *Simulator) SelectDestination(s *Step) (fit.Pick, bool) {
	st, shape := r.scheduler.clusterState(), r.Shape(s)
	st.RemovePlacement(int(s.Item))
	if s.To == snapshot.Preempted {
		return fit.Pick{}, true
	}
	pick, ok := r.scheduler.placer.Best(fit.Shape(shape.Handle))
	if !ok {
		return pick, false
	}
	_, err := st.AddPlacement("", shape, pick.Node.Index(), pick.GPUs)
	return pick, err == nil
}

// CordonForRouter keeps the scheduler from selecting node.
func (r *Simulator) CordonForRouter(node int) {
	if r.scheduler != nil {
		r.scheduler.clusterState().SetCordoned(node, true)
	}
}
