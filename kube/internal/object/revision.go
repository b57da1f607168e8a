package object

import (
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// A Revision identifies one state of an object by its UID and resourceVersion.
// Hand-written objects have the zero Revision, which is never stale and makes no
// other revision stale.
type Revision struct {
	UID     types.UID
	Version uint64
}

// RevisionOf returns obj's revision. A resourceVersion that is not a number counts as 0.
func RevisionOf(obj metav1.Object) Revision {
	if obj.GetResourceVersion() == "" {
		return Revision{UID: obj.GetUID()} // a parse error would allocate
	}
	version, err := strconv.ParseUint(obj.GetResourceVersion(), 10, 64)
	if err != nil {
		version = 0
	}
	return Revision{obj.GetUID(), version}
}

func (r Revision) isOlderThan(other Revision) bool {
	return r.Version != 0 && r.Version < other.Version
}

// IsStale reports whether an event at revision r must be ignored, given the latest
// known revision. A tombstone may hold any earlier state of its object, so a Delete
// is stale only if it concerns an earlier object with the same name and another UID.
func (r Revision) IsStale(latest Revision, event EventType) bool {
	if event == Upsert {
		return r.isOlderThan(latest)
	}
	return r.UID != "" && latest.UID != "" && r.UID != latest.UID && !latest.isOlderThan(r)
}

// deletionsPerGeneration is the minimum number of recent deletions that a History
// remembers. The maximum is twice that.
const deletionsPerGeneration = 4096

// A History records the latest revision of objects and of recent deletions, so that
// a delayed event cannot overwrite newer state or restore a deleted object.
type History struct {
	revisions                    map[Ref]Revision
	deletions, previousDeletions map[Ref]uint64 // two generations of resource versions
}

// NewHistory returns an empty history.
func NewHistory() *History {
	return &History{revisions: map[Ref]Revision{}, deletions: map[Ref]uint64{}}
}

// Latest returns the recorded revision of an object, or else the version of its deletion.
func (h *History) Latest(ref Ref) Revision {
	if revision, ok := h.revisions[ref]; ok {
		return revision
	}
	return Revision{Version: max(h.deletions[ref], h.previousDeletions[ref])}
}

// RecordUpsert records the revision of an object that exists.
func (h *History) RecordUpsert(ref Ref, revision Revision) { h.revisions[ref] = revision }

// RecordDeletion records that an object was deleted at a resource version, 0 if unknown.
func (h *History) RecordDeletion(ref Ref, version uint64) {
	delete(h.revisions, ref)
	if version == 0 {
		return
	}
	if len(h.deletions) == deletionsPerGeneration {
		h.previousDeletions, h.deletions = h.deletions, map[Ref]uint64{}
	}
	h.deletions[ref] = version
}
