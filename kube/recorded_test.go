package kube_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/snug/snug/kube"
	"github.com/snug/snug/score"
)

func readJSON[T any](t *testing.T, path string) (v T) {
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(data, &v))
	return v
}

func TestRecordedAnswersOfKubeScheduler(t *testing.T) {
	if os.Getenv("SNUG_DATA") == "" {
		t.Skip("set SNUG_DATA to a directory that holds kube/*/cluster.json and expected.json")
	}
	dumps, err := filepath.Glob(filepath.Join(os.Getenv("SNUG_DATA"), "kube", "*", "cluster.json"))
	require.NoError(t, err)
	require.NotEmpty(t, dumps)
	for _, dump := range dumps {
		var objects []runtime.Object
		for _, item := range readJSON[struct{ Items []json.RawMessage }](t, dump).Items {
			var meta metav1.TypeMeta
			require.NoError(t, json.Unmarshal(item, &meta))
			obj := map[string]runtime.Object{"Node": &v1.Node{}, "Pod": &v1.Pod{}}[meta.Kind]
			require.NoError(t, json.Unmarshal(item, obj), meta.Kind)
			objects = append(objects, obj)
		}
		expected := readJSON[map[string]struct {
			Feasible []string
			Scores   map[string]map[string]int64
		}](t, filepath.Join(filepath.Dir(dump), "expected.json"))

		for _, strategy := range []kube.Strategy{
			{Type: "LeastAllocated"},
			{Type: "MostAllocated"},
			{Type: "RequestedToCapacityRatio", Shape: []score.Point{
				{}, {Utilization: 50, Score: 10}, {Utilization: 85, Score: 10}, {Utilization: 90, Score: 5}, {Utilization: 100},
			}},
		} {
			config, err := kube.NewConfig(strategy)
			require.NoError(t, err)
			a := newConfiguredAdapter(t, config, objects...)
			require.Len(t, a.Pending(), len(expected), dump)
			for key, expected := range expected {
				e, err := a.Explain(key)
				require.NoError(t, err)
				var feasible []string
				scores := map[string]int64{}
				for _, r := range e.Ranking {
					feasible, scores[r.Node] = append(feasible, r.Node), r.Strategy
				}
				require.ElementsMatch(t, expected.Feasible, feasible, "%s: %s", dump, key)
				require.Equal(t, expected.Scores[strategy.Type], scores, "%s: %s by %s", dump, key, strategy.Type)
			}
		}
		t.Logf("%s: %d pods agree", dump, len(expected))
	}
}
