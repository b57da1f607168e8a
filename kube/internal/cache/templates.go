package cache

import (
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/snug/snug/kube/internal/convert"
)

// A templateCache maps a pod's fingerprint to its group, so that each distinct pod spec
// is converted and compiled once. Its entries never go stale, because a group is
// recompiled whenever one of its dependencies changes.
//
// It also retains idle groups, which have no pods, in LRU order. A Deployment rarely has
// a pending pod, so without them every new replica would be converted again.
type templateCache struct {
	fingerprinter       convert.Fingerprinter
	groupsByFingerprint map[convert.Fingerprint]*Group

	idle           map[GroupKey]*Group
	oldest, newest *Group // the ends of the LRU list
}

func newTemplateCache() templateCache {
	return templateCache{groupsByFingerprint: map[convert.Fingerprint]*Group{}, idle: map[GroupKey]*Group{}}
}

const (
	// A workload has two specs to retain, pending and bound, and a cluster rarely runs
	// more workloads than nodes. The base is for small clusters, which do.
	idleGroupsPerNode = 2
	idleGroupsBase    = 512

	// maxFingerprintsPerGroup bounds the fingerprints that map to one group. A starting
	// pod passes through about four states that convert to the same group.
	maxFingerprintsPerGroup = 8
)

// findGroupOfPod returns the group that obj belongs in, which may be idle.
func (c *Cache) findGroupOfPod(obj *v1.Pod) (*Group, error) {
	var fingerprint convert.Fingerprint
	exact := false
	if c.Converter.EditPod == nil { // the hook may read any field
		fingerprint, exact = c.templates.fingerprinter.HashPod(obj)
	}
	if group := c.templates.groupsByFingerprint[fingerprint]; group != nil && exact {
		return group, nil
	}
	converted, err := c.Converter.ConvertPod(obj)
	if err != nil {
		return nil, err
	}
	group, err := c.findOrCreateGroup(&converted, c.deriveRequest(&converted))
	if err == nil && exact {
		c.templates.addFingerprint(fingerprint, group)
	}
	return group, err
}

func (t *templateCache) addFingerprint(fingerprint convert.Fingerprint, group *Group) {
	if len(group.fingerprints) == maxFingerprintsPerGroup {
		delete(t.groupsByFingerprint, group.fingerprints[0])
		group.fingerprints = slices.Delete(group.fingerprints, 0, 1)
	}
	group.fingerprints = append(group.fingerprints, fingerprint)
	t.groupsByFingerprint[fingerprint] = group
}

// pushIdle makes group the newest idle group.
func (t *templateCache) pushIdle(group *Group) {
	t.idle[group.GroupKey] = group
	group.older = t.newest
	if group.older != nil {
		group.older.newer = group
	} else {
		t.oldest = group
	}
	t.newest = group
}

func (t *templateCache) removeIdle(group *Group) {
	delete(t.idle, group.GroupKey)
	if group.older != nil {
		group.older.newer = group.newer
	} else {
		t.oldest = group.newer
	}
	if group.newer != nil {
		group.newer.older = group.older
	} else {
		t.newest = group.older
	}
	group.older, group.newer = nil, nil
}

// maxIdleGroups returns how many idle groups to retain, which grows with the node count.
func (c *Cache) maxIdleGroups() int {
	if len(c.Nodes) == 0 {
		return 0
	}
	return idleGroupsBase + idleGroupsPerNode*len(c.Nodes)
}

// EvictAllIdleGroups deletes every idle group, which frees the resource names that only
// their shapes use. It reports whether there were any.
func (c *Cache) EvictAllIdleGroups() bool {
	hadIdleGroups := len(c.templates.idle) > 0
	c.evictIdleGroups(0)
	return hadIdleGroups
}

// evictIdleGroups deletes the groups that have been idle longest, until at most limit remain.
func (c *Cache) evictIdleGroups(limit int) {
	for len(c.templates.idle) > limit {
		group := c.templates.oldest
		c.templates.removeIdle(group)
		for _, fingerprint := range group.fingerprints {
			delete(c.templates.groupsByFingerprint, fingerprint)
		}
		c.deleteGroup(group)
	}
}
