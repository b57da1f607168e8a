package plugin

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/score"
)

// The tests inside a real scheduler are in kube/cmd/snug-scheduler, which may import it.

// computeScores gives node "i" points[i], and returns the framework's scores.
func computeScores(t *testing.T, points ...float64) nodeScores {
	cluster := fit.NewCluster()
	var ranked []score.Ranked
	for i, p := range points {
		id, err := cluster.AddNode(fit.Node{Name: strconv.Itoa(i)})
		require.NoError(t, err)
		ranked = append(ranked, score.Ranked{Node: id, Points: p})
	}
	return scoreByRank(cluster, ranked)
}

func TestScoresFollowRankAndKeepTies(t *testing.T) {
	assert.Equal(t, nodeScores{"0": 0, "1": 100, "2": 50, "3": 100}, computeScores(t, -4000, 7.01, 7, 7.01))
	assert.Equal(t, nodeScores{"0": 100, "1": 100}, computeScores(t, -3, -3))
	assert.Empty(t, computeScores(t))
}

func TestTopHundredNodesGetDistinctScores(t *testing.T) {
	points := make([]float64, 500)
	for i := range points {
		points[i] = -float64(i)
	}
	s := computeScores(t, points...)
	for i := range points {
		assert.Equal(t, int64(max(100-i, 0)), s[strconv.Itoa(i)], "node %d", i)
	}
}
