package volumes

import (
	"maps"
	"slices"
	"strings"

	storagev1 "k8s.io/api/storage/v1"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/kube/internal/collections"
	"github.com/snug/snug/kube/internal/object"
)

// A pod cannot start on a node that lacks the CSI driver of one of its volumes. The
// drivers that a CSINode lists become labels of its node, so that requests can select them.
const (
	driverLabelPrefix = "snug/csi-driver-" // followed by the driver's name
	csiNodeLabel      = "snug/csi-node"    // the node's CSINode is in the input

	// reasonMissingDriver follows the driver's name in kube-scheduler's message.
	reasonMissingDriver = " CSI driver is not installed on the node"
)

// IsDriverLabel reports whether key is a node label that [Store.UpdateNode] sets.
func IsDriverLabel(key string) bool {
	return key == csiNodeLabel || strings.HasPrefix(key, driverLabelPrefix)
}

// ApplyCSIDriver stores or deletes a CSIDriver. If it reports a change, the caller must
// update the requests of all pods with claims.
func (s *Store) ApplyCSIDriver(ref object.Ref, driver *storagev1.CSIDriver, event object.EventType) (changed bool) {
	// The API server drops this field unless the VolumeLimitScaling feature gate is on.
	optIn := driver.Spec.PreventPodSchedulingIfMissing
	required := event == object.Upsert && optIn != nil && *optIn
	changed = required != s.requiredDrivers[ref.Name]
	collections.SetOrDelete(s.requiredDrivers, ref.Name, true, required)
	return changed
}

// setDriverLabels replaces the labels of node that describe its CSINode.
func (s *Store) setDriverLabels(node *fit.Node) {
	maps.DeleteFunc(node.Labels, func(key, _ string) bool { return IsDriverLabel(key) })
	drivers, known := s.attachLimits[node.Name]
	if !known {
		return
	}
	if node.Labels == nil {
		node.Labels = map[string]string{}
	}
	node.Labels[csiNodeLabel] = ""
	for driver := range drivers {
		node.Labels[driverLabelPrefix+driver] = ""
	}
}

// listClaimDrivers returns the distinct CSI drivers of the volumes of pod's claims.
func (s *Store) listClaimDrivers(pod Attributes) (drivers []string) {
	for _, claim := range pod.AllClaims() {
		if driver := s.volumeOf(claim).attachment.driver; driver != "" && !slices.Contains(drivers, driver) {
			drivers = append(drivers, driver)
		}
	}
	return drivers
}

// newDriverConstraint returns a constraint to the nodes whose CSINode lists driver.
func newDriverConstraint(driver string) fit.Constraint {
	installed := fit.NodeTerm{Labels: []fit.Requirement{{Key: driverLabelPrefix + driver, Operator: fit.Exists}}}
	return fit.Constraint{Terms: []fit.NodeTerm{installed}, Reason: driver + reasonMissingDriver}
}

// appendRequiredDrivers appends the constraints of NodeVolumeLimits for the drivers that set
// preventPodSchedulingIfMissing. Like that plugin, it ignores inline volumes and rejects a
// node without a CSINode. It appends nothing if the input has no CSINodes at all.
func (s *Store) appendRequiredDrivers(constraints []fit.Constraint, pod Attributes) []fit.Constraint {
	if len(s.requiredDrivers) == 0 || len(s.attachLimits) == 0 {
		return constraints
	}
	for _, driver := range s.listClaimDrivers(pod) {
		if s.requiredDrivers[driver] {
			constraints = append(constraints, newDriverConstraint(driver))
		}
	}
	return constraints
}

// ListMoveConstraints returns constraints that keep a plan from moving pod to a node whose
// CSINode lacks the driver of one of its volumes, inline ones included. kube-scheduler would
// bind the pod there, and it would fail to start. A node without a CSINode passes.
func (s *Store) ListMoveConstraints(pod Attributes) (constraints []fit.Constraint) {
	if len(s.attachLimits) == 0 {
		return nil
	}
	unknown := fit.NodeTerm{Labels: []fit.Requirement{{Key: csiNodeLabel, Operator: fit.DoesNotExist}}}
	drivers := append(s.listClaimDrivers(pod), pod.inlineDrivers.Items()...)
	slices.Sort(drivers)
	for _, driver := range slices.Compact(drivers) {
		// Most clusters run each driver on every node, and need no constraint.
		if s.installedNodeCounts[driver] < len(s.attachLimits) {
			constraint := newDriverConstraint(driver)
			constraint.Terms = append(constraint.Terms, unknown)
			constraints = append(constraints, constraint)
		}
	}
	return constraints
}
