package devices_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/kube"
)

func newAdapter(t testing.TB, opts kube.Options) *kube.Adapter {
	t.Helper()
	a, err := kube.NewAdapter(opts)
	require.NoError(t, err)
	return a
}

func nodeID(a *kube.Adapter, name string) fit.NodeID {
	id, _ := a.Cluster().LookupNode(name)
	return id
}

func listNodeNames(a *kube.Adapter) (names []string) {
	for id := range a.Cluster().Nodes() {
		names = append(names, a.Cluster().NodeName(id))
	}
	slices.Sort(names)
	return names
}

// lookupPlacement describes the placement with an ID. It is zero if there is none.
func placementOf(a *kube.Adapter, id string) fit.PlacementInfo {
	placement, _ := a.Cluster().LookupPlacement(id)
	info, _ := a.Cluster().Placement(placement)
	return info
}

// listPlacementIDs returns the sorted IDs of a node's placements, placeholders included.
func listPlacementIDs(a *kube.Adapter, node fit.NodeID) (ids []string) {
	for placement := range a.Cluster().Placements(node) {
		info, _ := a.Cluster().Placement(placement)
		ids = append(ids, info.ID)
	}
	slices.Sort(ids)
	return ids
}
