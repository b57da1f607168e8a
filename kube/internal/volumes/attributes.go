package volumes

import (
	v1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/storage/ephemeral"

	"github.com/snug/snug/kube/internal/collections"
	"github.com/snug/snug/kube/internal/kinds"
	"github.com/snug/snug/kube/internal/object"
)

// Attributes are the volumes of a pod's spec. They are comparable, and zero for a pod without claims
// and inline CSI volumes.
type Attributes struct {
	namespace               string
	claims, ephemeralClaims collections.StringList // names
	inlineDrivers           collections.StringList
}

// ReadAttributes returns the attributes of a defaulted pod. It appends to unmodelled
// each inline disk, whose attachment is not modelled.
//
//nolint:staticcheck // the in-tree sources are deprecated, but pods still have such volumes
func ReadAttributes(pod *v1.Pod, unmodelled *collections.StringList) (a Attributes) {
	for i := range pod.Spec.Volumes {
		switch volume := &pod.Spec.Volumes[i]; {
		case volume.PersistentVolumeClaim != nil:
			a.claims.Append(volume.PersistentVolumeClaim.ClaimName)
		case volume.Ephemeral != nil:
			a.ephemeralClaims.Append(ephemeral.VolumeClaimName(pod, volume))
		case volume.CSI != nil:
			a.inlineDrivers.Append(volume.CSI.Driver)
		case volume.AWSElasticBlockStore != nil, volume.AzureDisk != nil, volume.Cinder != nil, volume.GCEPersistentDisk != nil,
			volume.ISCSI != nil, volume.PortworxVolume != nil, volume.RBD != nil, volume.VsphereVolume != nil:
			unmodelled.Appendf("attachment of the disk in volume %q", volume.Name)
		}
	}
	if a != (Attributes{}) {
		a.namespace = pod.Namespace
	}
	return a
}

// Claims returns the PersistentVolumeClaims that the pod names.
func (a Attributes) Claims() []object.Ref { return a.claimRefs(a.claims) }

// AllClaims returns [Attributes.Claims], then the claims of generic ephemeral volumes.
func (a Attributes) AllClaims() []object.Ref { return a.claimRefs(a.claims + a.ephemeralClaims) }

func (a Attributes) claimRefs(names collections.StringList) (refs []object.Ref) {
	for _, name := range names.Items() {
		refs = append(refs, object.NewRef(kinds.PersistentVolumeClaim, a.namespace, name))
	}
	return refs
}
