package volumes

import (
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/kube/internal/object"
	"github.com/snug/snug/kube/internal/schedulerconfig"
	"github.com/snug/snug/kube/internal/selectors"
)

// The reasons for which a volume rules out a node. They are kube-scheduler's messages.
const (
	ReasonClaimInUse   = "node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode already in-use by another pod"
	ReasonNodeAffinity = "node(s) didn't match PersistentVolume's node affinity"
	reasonZone         = "node(s) had no available volume zone"
	reasonAttachLimit  = "node(s) exceed max volume count"
)

// reasonClaimOnOtherNode is not a rule of kube-scheduler, which would bind the pod to
// a node that then fails to attach the volume.
const reasonClaimOnOtherNode = "node(s) didn't have the ReadWriteOnce volume that another pod is using"

// constraintReasons are the reasons of the constraints that [Store.UpdateRequest] adds,
// in the order of evaluation. Required drivers and then attach limits come after the first.
var constraintReasons = []string{ReasonClaimInUse, ReasonNodeAffinity, reasonZone, reasonClaimOnOtherNode}

// convertNodeAffinity returns the constraint of a volume's required node affinity, if any.
func convertNodeAffinity(volume *v1.PersistentVolume) []fit.Constraint {
	if volume.Spec.NodeAffinity == nil || volume.Spec.NodeAffinity.Required == nil {
		return nil
	}
	constraint := fit.Constraint{Reason: ReasonNodeAffinity}
	for _, term := range volume.Spec.NodeAffinity.Required.NodeSelectorTerms {
		// kube-scheduler matches these terms against node labels only, so a term that
		// has only matchFields matches every node.
		if len(term.MatchExpressions) == 0 && len(term.MatchFields) > 0 {
			return nil
		}
		converted, _ := selectors.ConvertNodeTerm(v1.NodeSelectorTerm{MatchExpressions: term.MatchExpressions})
		constraint.Terms = append(constraint.Terms, converted)
	}
	return []fit.Constraint{constraint}
}

// zoneLabels lists the labels that restrict a volume to zones or regions, each with its GA key.
var zoneLabels = []struct{ key, gaKey string }{
	{v1.LabelFailureDomainBetaZone, v1.LabelTopologyZone},
	{v1.LabelFailureDomainBetaRegion, v1.LabelTopologyRegion},
	{v1.LabelTopologyZone, v1.LabelTopologyZone},
	{v1.LabelTopologyRegion, v1.LabelTopologyRegion},
}

// convertZoneLabels returns a constraint for each zone or region label of a volume,
// whose value is a list joined by "__". A node that has none of zoneLabels passes.
func convertZoneLabels(volume *v1.PersistentVolume) (constraints []fit.Constraint) {
	var unlabelled fit.NodeTerm
	for _, label := range zoneLabels {
		unlabelled.Labels = append(unlabelled.Labels, fit.Requirement{Key: label.key, Operator: fit.DoesNotExist})
	}
	for _, label := range zoneLabels {
		zones := strings.Split(volume.Labels[label.key], "__")
		if slices.Contains(zones, "") {
			continue
		}
		constraints = append(constraints, fit.Constraint{Reason: reasonZone, Terms: []fit.NodeTerm{
			unlabelled,
			{Labels: []fit.Requirement{{Key: label.key, Operator: fit.In, Values: zones}}},
			{Labels: []fit.Requirement{{Key: label.key, Operator: fit.DoesNotExist}, {Key: label.gaKey, Operator: fit.In, Values: zones}}},
		}})
	}
	return constraints
}

// A ClaimUser is a pod that uses a claim and has a node.
type ClaimUser struct {
	NodeName    string
	Terminating bool
}

// UpdateRequest replaces the constraints and attach-limit resources that request has
// from pod's volumes. For a pending pod, usersOf returns the other users of a claim.
// For a bound pod it is nil.
func (s *Store) UpdateRequest(request *fit.Request, pod Attributes, profile *schedulerconfig.Profile, usersOf func(claim object.Ref) []ClaimUser) {
	if pod == (Attributes{}) {
		return
	}
	request.Constraints = slices.DeleteFunc(request.Constraints, func(c fit.Constraint) bool {
		return slices.Contains(constraintReasons, c.Reason) || strings.HasSuffix(c.Reason, reasonMissingDriver)
	})
	addConstraints := func(plugin, reason string, claims []object.Ref) {
		for _, claim := range claims {
			for _, constraint := range s.volumeOf(claim).constraints {
				if constraint.Reason == reason && profile.HasFilter(plugin) {
					request.Constraints = append(request.Constraints, constraint)
				}
			}
		}
	}
	inUse, sameNode := s.findSharedClaimConstraints(pod, usersOf)
	if inUse && profile.HasFilter(schedulerconfig.VolumeRestrictions) {
		request.Constraints = append(request.Constraints, fit.Constraint{Reason: ReasonClaimInUse})
	}
	if profile.HasFilter(schedulerconfig.NodeVolumeLimits) {
		request.Constraints = s.appendRequiredDrivers(request.Constraints, pod)
	}
	addConstraints(schedulerconfig.VolumeBinding, ReasonNodeAffinity, pod.AllClaims())
	addConstraints(schedulerconfig.VolumeZone, reasonZone, pod.Claims())
	request.Constraints = append(request.Constraints, sameNode...)
	s.setAttachmentRequests(request, pod, profile)
}

// findSharedClaimConstraints reports whether another pod uses a ReadWriteOncePod claim
// of pod, and returns constraints to the nodes where other pods use its ReadWriteOnce
// claims. A terminating pod does not count for the latter, since it is about to detach.
func (s *Store) findSharedClaimConstraints(pod Attributes, usersOf func(object.Ref) []ClaimUser) (inUse bool, sameNode []fit.Constraint) {
	if usersOf == nil {
		return false, nil
	}
	for _, claim := range pod.Claims() {
		if !s.RequiresOneNode(claim) {
			continue
		}
		var nodeNames []string
		for _, user := range usersOf(claim) {
			if s.claims[claim].singlePod {
				inUse = true
			} else if !user.Terminating {
				nodeNames = append(nodeNames, user.NodeName)
			}
		}
		if len(nodeNames) > 0 {
			slices.Sort(nodeNames)
			sameNode = append(sameNode, fit.Constraint{Terms: []fit.NodeTerm{{Names: slices.Compact(nodeNames)}}, Reason: reasonClaimOnOtherNode})
		}
	}
	return inUse, sameNode
}
