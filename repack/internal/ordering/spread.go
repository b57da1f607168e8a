package ordering

import (
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/repack/internal/snapshot"
)

// The moves of a wave may start in any order, so moves that count in one spread constraint generally
// need a wave each. Neutral moves are the exception: they start first and stay in their domain, so
// no count ever falls below its value at the start of the wave. Each of the domains that have equal
// counts can take one. With a maximum skew of 1, a second would exceed the skew if it started first.

// A neutralMove is what the neutral moves of one term must have in common to share a wave.
type neutralMove struct {
	term, wave     int32 // term is state.None if the move is not neutral
	count, maxSkew int   // count is that of the move's domain
}

// describeNeutralMove classifies q.trial as a move of wave.
func (q *Sequencer) describeNeutralMove(wave int32) neutralMove {
	s, st := &q.trial[0], q.State()
	if _, read := q.Limiter.terms.listTerms(s); len(read) == 1 && len(q.trial) == 1 && !s.StopFirst && q.ChoosesDestinations() && !q.Snapshot.HonorsTaints {
		interPod := st.InterPodIndex()
		if term, maxSkew := interPod.FindNeutralSpread(st.MatchIndex(), q.Snapshot.State().ShapeIndexOf(int(s.Item)), int(s.From), int(s.To)); term != state.None {
			return neutralMove{int32(term), wave, interPod.CountMatches(st.MatchIndex(), term, int(s.To)), maxSkew}
		}
	}
	return neutralMove{term: state.None}
}

// termWaves records, by spread or affinity term, the last wave in which a step was checked against
// the term, and the last in which a step counted in it.
type termWaves struct {
	snap          *snapshot.Snapshot
	read, written []int32
}

func (w *termWaves) reset(snap *snapshot.Snapshot) {
	span := snap.State().InterPodIndex().TermSpan()
	w.snap, w.read, w.written = snap, containers.Zeroed(w.read, span), containers.Zeroed(w.written, span)
}

// listTerms returns the terms in which the item of s counts, and those that s is checked against.
func (w *termWaves) listTerms(s *Step) (written, read []int32) {
	if len(w.read) == 0 {
		return nil, nil
	}
	if written, read = w.snap.TermsOf(int(s.Item)); s.To == snapshot.Preempted {
		read = nil
	}
	return written, read
}

func (w *termWaves) recordStep(s *Step, wave int32) {
	written, read := w.listTerms(s)
	for _, term := range written {
		w.written[term] = wave
	}
	for _, term := range read {
		w.read[term] = wave
	}
}

// findConflict returns the entry of a term, other than exceptTerm, that s writes and a step of wave
// has read, or the reverse. It returns nil if there is none.
func (w *termWaves) findConflict(s *Step, wave, exceptTerm int32) *int32 {
	written, read := w.listTerms(s)
	for _, term := range written {
		if term != exceptTerm && w.read[term] == wave {
			return &w.read[term]
		}
	}
	for _, term := range read {
		if term != exceptTerm && w.written[term] == wave {
			return &w.written[term]
		}
	}
	return nil
}
