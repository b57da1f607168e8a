package convert

import (
	"encoding/json"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/kube/internal/resources"
)

// ScoresByVersion holds the values of [fit.Request.ScoreAs] for a pod with pod-level
// requests, which Kubernetes 1.38 scores differently from earlier versions. They are
// encoded as JSON, so that the type is comparable.
type ScoresByVersion struct{ current, legacy, legacyBound string }

func newScoresByVersion(totals resources.PodTotals, isBound bool) ScoresByVersion {
	encode := func(scored fit.Resources) string {
		text, _ := json.Marshal(totals.ScoreAs(scored)) // a map of integers always encodes
		return string(text)
	}
	s := ScoresByVersion{encode(totals.Scored), encode(totals.LegacyPending), encode(totals.LegacyBound)}
	if isBound {
		s.legacy = s.legacyBound
	}
	return s
}

// IsZero reports whether the pod's scores are the same in every version.
func (s ScoresByVersion) IsZero() bool { return s == ScoresByVersion{} }

// ScoreAs returns the pod's ScoreAs now and once it is bound, before 1.38 if isLegacy is true.
func (s ScoresByVersion) ScoreAs(isLegacy bool) (now, bound fit.Resources) {
	if !isLegacy {
		s.legacy, s.legacyBound = s.current, s.current
	}
	// newScoresByVersion wrote both.
	_ = json.Unmarshal([]byte(s.legacy), &now)
	_ = json.Unmarshal([]byte(s.legacyBound), &bound)
	return now, bound
}
