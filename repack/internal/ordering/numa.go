package ordering

import (
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/state"
)

// numaWaves keeps apart the aligned moves on a node whose kubelet chooses the NUMA nodes. That
// choice depends on the order of arrivals and departures, and a wave has no order. So in one wave,
// such a node has either one arriving unit or only departures.
type numaWaves struct {
	arrivals, departures []int32 // by node: the last wave that had one; empty without NUMA nodes
}

func (w *numaWaves) begin(st *state.Cluster) {
	span := 0
	if st.NUMA().HasHosts() {
		span = st.NodeSpan()
	}
	w.arrivals, w.departures = containers.Zeroed(w.arrivals, span), containers.Zeroed(w.departures, span)
}

// isPredicted reports whether the kubelet of node chooses NUMA nodes for the item of s.
func (q *Sequencer) isPredicted(s *Step, node int32) bool {
	return len(q.numa.arrivals) > 0 && node >= 0 && q.Shape(s).HasNUMA && q.State().NUMA().IsPredicted(int(node))
}

// admitsAligned reports whether the steps of q.trial, whose destinations are set, may join wave. It
// also clears the grants that the kubelet chooses, which may be from another order of moves.
func (q *Sequencer) admitsAligned(wave int32) bool {
	for k := range q.trial {
		s := &q.trial[k]
		if q.isPredicted(s, s.From) && q.numa.arrivals[s.From] == wave {
			return false
		}
		if q.isPredicted(s, s.To) {
			if q.numa.arrivals[s.To] == wave || q.numa.departures[s.To] == wave {
				return false
			}
			s.Devices = gpu.Grant{}
		}
	}
	return true
}

// recordAligned records that s has joined wave.
func (q *Sequencer) recordAligned(s *Step, wave int32) {
	if q.isPredicted(s, s.From) {
		q.numa.departures[s.From] = wave
	}
	if q.isPredicted(s, s.To) {
		q.numa.arrivals[s.To] = wave
	}
}
