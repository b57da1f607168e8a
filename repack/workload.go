package repack

// DefaultZoneLabel is the node label that names a zone if [PlanOptions.ZoneLabel] is empty.
const DefaultZoneLabel = "topology.kubernetes.io/zone"

// A Workload holds the availability rules of the replicas that share an
// [Item.Workload]. Every plan, [Planner.Verify] and a [Stepper] enforce them:
//
//   - At most MaxUnavailable replicas are unavailable at once, including those that
//     are unready or missing already. An unready replica moves only while the
//     workload is within that limit.
//   - The last ready replica is never stopped before its replacement is ready.
//   - A workload that runs on several nodes does not end on one node.
//
// A replica that the first two rules forbid to evict is moved by handover if it has
// [Item.Handover], and otherwise stays. Preemption is bound by none of these rules,
// only by [Item.Budgets].
//
// The zero value describes a workload that has all its replicas and can spare one.
type Workload struct {
	// Replicas is the desired replica count. 0 means the number of its items in the cluster.
	Replicas int

	// MaxUnavailable is the implicit disruption budget, in replicas. 0 means 1.
	MaxUnavailable int

	// HasBudget says that an entry of [PlanOptions.Budgets], such as a
	// PodDisruptionBudget, covers the replicas and replaces MaxUnavailable.
	HasBudget bool

	// RequireHandover forbids evicting any ready replica before its replacement is
	// ready, like a Deployment's explicit maxUnavailable of 0.
	RequireHandover bool

	// Quorum says that the workload needs a majority of its replicas, as a StatefulSet
	// may. The highest replica count on one node, or in one zone, then never rises to a
	// majority, and does not rise further if it is one already.
	Quorum bool

	// PrefersZones keeps a workload that runs in several zones from ending in one zone.
	PrefersZones bool
}
