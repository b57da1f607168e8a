// Package volumes models kube-scheduler's volume filters: node affinity and zones of
// PersistentVolumes, access modes of claims, and the drivers and attach limits of CSINodes.
//
// A [Store] holds those objects. Its Apply methods return the claims that an event
// affects, and the caller then calls [Store.UpdateRequest] for the pods that use them.
package volumes

import (
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/kube/internal/collections"
	"github.com/snug/snug/kube/internal/kinds"
	"github.com/snug/snug/kube/internal/object"
)

// A Store holds the objects that describe volumes.
type Store struct {
	claims         map[object.Ref]claimInfo
	volumes        map[string]volumeInfo
	claimsByVolume map[string][]object.Ref

	attachLimits        map[string]map[string]int64 // by CSINode name, then by driver
	limitedNodeCounts   map[string]int              // by driver: how many CSINodes state a limit for it
	installedNodeCounts map[string]int              // by driver: how many CSINodes list it
	requiredDrivers     map[string]bool             // those that set preventPodSchedulingIfMissing
}

// NewStore returns an empty store.
func NewStore() *Store {
	return &Store{
		claims: map[object.Ref]claimInfo{}, volumes: map[string]volumeInfo{}, claimsByVolume: map[string][]object.Ref{},
		attachLimits: map[string]map[string]int64{}, limitedNodeCounts: map[string]int{},
		installedNodeCounts: map[string]int{}, requiredDrivers: map[string]bool{},
	}
}

// A claimInfo is what scheduling needs of a PersistentVolumeClaim.
type claimInfo struct {
	volumeName string // empty unless the claim is bound
	deleting   bool
	singlePod  bool // ReadWriteOncePod
	singleNode bool // ReadWriteOncePod or ReadWriteOnce
}

// A volumeInfo is what scheduling needs of a PersistentVolume.
type volumeInfo struct {
	constraints []fit.Constraint
	attachment  attachment
	multiNode   bool // several nodes can attach it at once, whatever the claim's access modes
	hostPath    bool // it is a directory on whichever node runs the pod
}

// volumeOf returns the volume that a claim is bound to, or the zero value.
func (s *Store) volumeOf(claim object.Ref) volumeInfo { return s.volumes[s.claims[claim].volumeName] }

// ApplyClaim stores or deletes a PersistentVolumeClaim, and reports whether anything
// that scheduling reads has changed.
func (s *Store) ApplyClaim(ref object.Ref, claim *v1.PersistentVolumeClaim, event object.EventType) (changed bool) {
	var info claimInfo
	if event == object.Upsert {
		modes := claim.Spec.AccessModes
		info.deleting, info.singlePod = claim.DeletionTimestamp != nil, slices.Contains(modes, v1.ReadWriteOncePod)
		info.singleNode = info.singlePod || slices.Contains(modes, v1.ReadWriteOnce) && !slices.Contains(modes, v1.ReadWriteMany)
		if phase := claim.Status.Phase; phase == v1.ClaimBound || phase == "" {
			info.volumeName = claim.Spec.VolumeName
		}
	}
	previous := s.claims[ref]
	object.Store(s.claims, ref, info, event)
	if previous == info {
		return false
	}
	collections.RemoveValue(s.claimsByVolume, previous.volumeName, ref)
	if info.volumeName != "" {
		s.claimsByVolume[info.volumeName] = append(s.claimsByVolume[info.volumeName], ref)
	}
	return true
}

// ApplyVolume stores or deletes a PersistentVolume, and returns the claims that are
// bound to it. The caller must not modify the slice.
func (s *Store) ApplyVolume(ref object.Ref, volume *v1.PersistentVolume, event object.EventType) (claims []object.Ref) {
	modes := volume.Spec.AccessModes
	object.Store(s.volumes, ref.Name, volumeInfo{
		constraints: append(convertNodeAffinity(volume), convertZoneLabels(volume)...),
		attachment:  attachmentOf(volume),
		multiNode:   slices.Contains(modes, v1.ReadWriteMany) || slices.Contains(modes, v1.ReadOnlyMany),
		hostPath:    volume.Spec.HostPath != nil && volume.Spec.NodeAffinity == nil,
	}, event)
	return s.claimsByVolume[ref.Name]
}

// NodeTerms returns the terms of the node constraints of every stored volume, in no fixed order.
func (s *Store) NodeTerms() (terms []fit.NodeTerm) {
	for _, volume := range s.volumes {
		for _, constraint := range volume.constraints {
			terms = append(terms, constraint.Terms...)
		}
	}
	return terms
}

// RequiresOneNode reports whether all pods that use claim must run on the same node.
func (s *Store) RequiresOneNode(claim object.Ref) bool {
	info := s.claims[claim]
	return info.singlePod || info.singleNode && !s.volumes[info.volumeName].multiNode
}

// HasSingleNodeClaim reports whether pod has a ReadWriteOnce or ReadWriteOncePod claim.
func (s *Store) HasSingleNodeClaim(pod Attributes) bool {
	return slices.ContainsFunc(pod.AllClaims(), func(claim object.Ref) bool { return s.claims[claim].singleNode })
}

// HasHostPathClaim reports whether a claim of pod is bound to a hostPath volume without node affinity.
func (s *Store) HasHostPathClaim(pod Attributes) bool {
	return slices.ContainsFunc(pod.Claims(), func(claim object.Ref) bool { return s.volumeOf(claim).hostPath })
}

// HasKnownVolume reports whether pod has a claim that is bound to a stored volume and
// is not being deleted.
func (s *Store) HasKnownVolume(pod Attributes) bool {
	return slices.ContainsFunc(pod.AllClaims(), func(claim object.Ref) bool {
		info := s.claims[claim]
		_, known := s.volumes[info.volumeName]
		return known && !info.deleting
	})
}

// AppendUnmodelled appends to dst an entry for each claim of pod whose node constraints are unknown.
func (s *Store) AppendUnmodelled(dst []object.Unmodelled, pod Attributes) []object.Unmodelled {
	appendEntry := func(missingKind, format string, args ...any) {
		dst = append(dst, object.Unmodelled{Description: fmt.Sprintf(format, args...), MissingKind: missingKind})
	}
	for _, claim := range pod.AllClaims() {
		info, claimKnown := s.claims[claim]
		_, volumeKnown := s.volumes[info.volumeName]
		switch {
		case !claimKnown:
			appendEntry(kinds.PersistentVolumeClaim, "volume claim %q, which is not in the input", claim.Name)
		case info.deleting:
			appendEntry("", "volume claim %q, which is being deleted", claim.Name)
		case info.volumeName == "":
			appendEntry("", "volume claim %q, which is not bound", claim.Name)
		case !volumeKnown:
			appendEntry(kinds.PersistentVolume, "volume %q of claim %q, which is not in the input", info.volumeName, claim.Name)
		}
	}
	return dst
}
