package topology

import (
	"fmt"

	"github.com/snug/snug/internal/textio"
)

// A Cause is the reason why a gang was rejected. The zero value means that it was not.
type Cause uint8

// The causes of a rejection. More may be added.
const (
	// CauseShortage means that the whole cluster has too few slots for a part.
	CauseShortage Cause = iota + 1
	// CauseScatter means that there are enough slots, but not in one domain of the required level.
	CauseScatter
	// CauseSegments means that there are enough slots, but they do not form enough whole segments.
	CauseSegments
	// CauseConflict means that the members compete for resources or violate inter-pod rules.
	CauseConflict
	// CauseSurvivorsApart means that running members are in different domains of a level that they
	// must share.
	CauseSurvivorsApart
)

// String returns a word or two, such as "scatter", for logs and metric labels.
func (c Cause) String() string {
	if names := [...]string{"none", "shortage", "scatter", "segments", "conflict", "survivors apart"}; int(c) < len(names) {
		return names[c]
	}
	return fmt.Sprintf("Cause(%d)", c)
}

// A Refusal is a rejection: the reason why a gang does not fit, and the best partial fit.
type Refusal struct {
	Cause Cause

	// Part is the index of the part that does not fit even alone, or -1 if it is
	// the gang as a whole that does not.
	Part int

	// Level and Domain name the domain that fits the most members. They are empty if that is the
	// whole cluster.
	Level, Domain string

	// Needs is the number of pending members, and Holds is the number that the domain fits. For
	// CauseConflict, Holds is the most that the search placed.
	Holds, Needs int
}

// String returns a sentence such as "the best rack (r7) holds 6 of 8".
func (r Refusal) String() string {
	where := "the cluster"
	if r.Level != "" {
		where = fmt.Sprintf("the best %s (%s)", textio.Terminal(r.Level), textio.Terminal(r.Domain))
	}
	text := fmt.Sprintf("%s holds %d of %d", where, r.Holds, r.Needs)
	switch r.Cause {
	case 0:
		return "not refused"
	case CauseSegments:
		text += " in whole segments"
	case CauseConflict:
		text += " once the members count against each other"
	case CauseSurvivorsApart:
		text = "the survivors are not in one " + textio.Terminal(r.Level)
	}
	return text
}
