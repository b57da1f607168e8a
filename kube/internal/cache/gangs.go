package cache

import (
	"iter"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/kube/internal/gang"
)

// ListGangs returns the gangs that have members, in order of key.
func (c *Cache) ListGangs() []gang.Gang {
	var members []*gang.Member
	for _, group := range c.Groups {
		if group.Attributes().Gang.IsZero() {
			continue
		}
		membership, sharedClaims := new(group.Attributes().Gang), c.SharedSingleNodeClaims(group)
		for _, pod := range group.Pods {
			members = append(members, &gang.Member{Key: pod.Key, NodeName: pod.NodeName, Shape: group.Shape, Membership: membership, SharedClaims: sharedClaims})
		}
	}
	return c.Gangs.BuildGangs(c.Cluster, members)
}

// AntiAffinityShapes yields the shape of each group that has required pod anti-affinity.
func (c *Cache) AntiAffinityShapes() iter.Seq[fit.Shape] {
	return func(yield func(fit.Shape) bool) {
		for _, group := range c.Groups {
			if group.Attributes().HasRequiredAntiAffinity && !yield(group.Shape) {
				return
			}
		}
	}
}
