package policy

import (
	"cmp"

	v1 "k8s.io/api/core/v1"

	"github.com/snug/snug/fit"
)

// usageCeiling is the percentage of a node's cpu and memory above which no move takes its
// measured usage.
const usageCeiling = 90

// HasUsage reports whether the usage of resource is measured on any node of cluster.
func HasUsage(cluster *fit.Cluster, resource string) bool {
	for id := range cluster.Nodes() {
		if cluster.Balance(id, resource).Measured > 0 {
			return true
		}
	}
	return false
}

// SetLimits sets the limits of the cluster: the policy's headroom and, if limitUsage is
// true, a ceiling on each resource that has metrics or is in Policy.UsageCeilings.
func (r *Rules) SetLimits(limitUsage bool) error {
	limits := map[string]fit.Limit{}
	for resource, percent := range r.policy.Headroom {
		if percent > 0 {
			limits[resource] = fit.Limit{Ceiling: 100 - percent}
		}
	}
	for _, resource := range []string{string(v1.ResourceCPU), string(v1.ResourceMemory)} {
		if HasUsage(r.cluster, resource) {
			limit := limits[resource]
			if limitUsage && r.policy.Rebalance[resource] == 0 {
				limit.UsageCeiling = min(usageCeiling, cmp.Or(limit.Ceiling, 100))
			}
			limits[resource] = limit
		}
	}
	for resource, percent := range r.policy.UsageCeilings {
		limit := limits[resource]
		if limitUsage {
			limit.UsageCeiling = min(percent, cmp.Or(limit.UsageCeiling, limit.Ceiling, 100))
		}
		limits[resource] = limit
	}
	for resource, limit := range limits {
		if err := r.cluster.SetLimit(resource, limit); err != nil {
			return err
		}
	}
	return nil
}
