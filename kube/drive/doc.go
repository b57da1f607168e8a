// Package drive executes a [repack.Plan] on a live Kubernetes cluster. It is the only
// part of snug that changes one.
//
// A [Driver] watches the cluster, asks a [repack.Stepper] for the next steps, and performs
// them: it cordons the nodes that are being drained, checks each workload's replacement
// pod with a server-side dry run, evicts pods through the Eviction API or surges their
// Deployment, and waits for each replacement to be Ready. It never deletes a node. Freed
// nodes are left empty with a PreferNoSchedule taint, so that they still take pods that
// fit nowhere else. Every other change is reverted.
//
// A Lease excludes concurrent runs. Each change is recorded in a [Mark] on the object
// itself, so that the next run, or [Driver.Undo], can revert it after a kill.
package drive
