package plancheck

import (
	"fmt"

	"github.com/snug/snug/repack"
)

// CheckQuotas returns an error if one node of each element of added exceeds a quota. It does not
// count GPUs.
func CheckQuotas(added []repack.NodeType) error {
	nodeCounts, totals := map[*repack.Quota]int{}, map[*repack.Quota]map[string]int64{}
	for _, typ := range added {
		for _, quota := range typ.Quotas {
			if nodeCounts[quota]++; nodeCounts[quota] == 1 {
				totals[quota] = map[string]int64{}
			}
			if quota.Nodes > 0 && nodeCounts[quota] > quota.Nodes {
				return fmt.Errorf("quota %q: got %d nodes, expected at most %d", quota.Name, nodeCounts[quota], quota.Nodes)
			}
			for resource, limit := range quota.Resources {
				amount := typ.Node.Capacity[resource] + typ.Reserved[resource]
				if amount > limit-totals[quota][resource] {
					return fmt.Errorf("quota %q: the total of %s exceeds %d", quota.Name, resource, limit)
				}
				totals[quota][resource] += amount
			}
		}
	}
	return nil
}
