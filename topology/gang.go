package topology

import "github.com/snug/snug/fit"

// MaxMembers is the maximum number of members in a gang.
const MaxMembers = 1 << 16

// maxParts bounds memory, as a search keeps columns for each part.
const maxParts = 256

// A Gang is a set of requests that must be placed all together or not at all, like a PodGroup.
// Levels are named as in [Fabric.Levels]. With or without them, the gang is placed as compactly as
// possible.
type Gang struct {
	Parts []Part // at most 256

	// Required is the level at which one domain must hold the whole gang.
	// Empty lets the gang span the cluster.
	Required string

	// Preferred is the level at which one domain should hold the gang. It never causes a rejection;
	// [Result.MetPreferred] reports whether it was met.
	Preferred string
}

// A Part is the members of a gang that share a request, such as its workers.
// They have the ranks 0 to Count-1.
type Part struct {
	Shape fit.Shape
	Count int

	// Within is the level at which one domain must hold each segment of the
	// part. Empty sets no rule.
	Within string

	// Segment is the number of consecutive ranks in a segment; the last may
	// have fewer. Zero makes the whole part one segment.
	Segment int

	// Survivors lists the running members: by rank, the node of each member whose resources the
	// cluster already counts. The ranks to place are those with the zero NodeID or beyond the end of
	// the slice.
	Survivors []fit.NodeID
}

// A Member is one member of a gang, with its assigned node and devices.
type Member struct {
	Part int // index in Gang.Parts
	Rank int // in its part

	// Pick has the node and the devices, chosen as if the earlier members were placed.
	Pick fit.Pick
}

// A Result is the placement of one gang. The zero value is ready to use, and passing a Result again
// reuses its memory.
type Result struct {
	// Members lists the members to place, excluding running members, in an order in which the
	// cluster accepts them. That is by part and then rank, unless spread, affinity or shared devices
	// require another order.
	Members []Member

	// Spans holds, for each of [Fabric.Levels], the number of domains that the gang occupies,
	// including running members.
	Spans []int

	// Level is the narrowest level at which one domain holds the whole gang,
	// and Domain is that domain. Both are empty if there is none.
	Level, Domain string

	// MetPreferred reports whether one domain of Gang.Preferred holds the
	// gang. It is true if there was no preference.
	MetPreferred bool

	// Proven reports that no better placement exists or, for a rejection, that none exists. Unproven
	// placements are still valid.
	Proven bool

	// Refusal says why the gang does not fit. It is zero if it does.
	Refusal Refusal
}
