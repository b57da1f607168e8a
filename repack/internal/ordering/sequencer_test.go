package ordering

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/repack/internal/snapshot"
)

// Each assignment can be ordered, but not by starting whatever fits first.
func TestWavesReserveCapacityForEnablingMoves(t *testing.T) {
	type item struct{ size, from, to int }
	for name, c := range map[string]struct {
		capacities []int64
		items      []item
		waves      []int32
	}{
		// The first item must not take the capacity that the second is waiting for.
		"a reservation": {[]int64{2, 3, 5, 1}, []item{{2, 0, 2}, {3, 1, 2}, {2, 2, 1}, {1, 2, 3}}, []int32{4, 2, 3, 1}},
		// The first two items both free capacity for another move, but only the second for a move
		// that they depend on.
		"a second try": {[]int64{2, 2, 4, 2}, []item{{2, 0, 2}, {2, 1, 2}, {2, 2, 1}, {2, 3, 0}}, []int32{3, 1, 2, 4}},
	} {
		t.Run(name, func(t *testing.T) {
			cluster := fit.NewCluster()
			var nodes []fit.NodeID
			for n, capacity := range c.capacities {
				id, err := cluster.AddNode(fit.Node{Name: fmt.Sprint(n), Capacity: fit.Resources{"cpu": capacity}})
				require.NoError(t, err)
				nodes = append(nodes, id)
			}
			var assignment snapshot.Assignment
			for _, it := range c.items {
				shape, err := cluster.Compile(fit.Request{Resources: fit.Resources{"cpu": int64(it.size)}})
				require.NoError(t, err)
				p, err := cluster.Place("", shape, fit.Pick{Node: nodes[it.from]})
				require.NoError(t, err)
				assignment.Moves = append(assignment.Moves, snapshot.Relocation{Item: int32(p.Index()), To: int32(it.to)})
			}
			q := Sequencer{Snapshot: new(snapshot.Snapshot)}
			require.NoError(t, q.Snapshot.Capture(cluster, snapshot.Options{}))
			require.Empty(t, q.FindBlocked(&assignment))
			waves := make([]int32, len(c.items))
			for _, s := range q.Done {
				waves[s.Item] = s.Wave
			}
			require.Equal(t, c.waves, waves)
		})
	}
}
