package controller

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/conversion"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/snug/snug/kube/internal/lease"
)

// A configMapStub stores the text of one ConfigMap's state.
type configMapStub struct {
	typedcorev1.ConfigMapInterface
	text       string
	writeCount int
}

func (s *configMapStub) Get(context.Context, string, metav1.GetOptions) (*v1.ConfigMap, error) {
	return &v1.ConfigMap{Data: map[string]string{stateKey: s.text}}, nil
}

func (s *configMapStub) Update(_ context.Context, configMap *v1.ConfigMap, _ metav1.UpdateOptions) (*v1.ConfigMap, error) {
	s.text = configMap.Data[stateKey]
	s.writeCount++
	return configMap, nil
}

// A state that loads can be saved, loads again as the same state, and is not written a second time.
func FuzzStoredState(f *testing.F) {
	for _, seed := range []string{
		"", "null", emptyState, `{"version":2}`, `{"workloads":{"a":{"failure_count":-1,"evicted_at":"2026-03-02T09:00:00Z"}}}`,
		`{"workloads":{"a":null,"b":{}},"unknown":[1]}`,
		`{"version":1,"rebalanced_at":"2026-03-02T10:00:00.5+05:30","workloads":null}`,
		`{"version":1,"workloads":{"Deployment shop/api":{"failure_count":3,"backoff_until":"2026-03-02T10:00:00Z"}}}`,
		`{"version":1,"workloads":{"Deployment shop/api":{"failure_count":1,"backoff_until":"1999-03-02T10:00:00-00:00"}}}`,
		`{"workloads":{"Job a/\u00e9":{"evicted_at":"2026-03-02T09:00:00Z","expected_ready":2,"pod":"a/b","replacement":"a/c","failed":true,"cause":"\"x\"\n","failure_count":1}}}`,
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		synctest.Test(t, func(t *testing.T) { // no record expires between the two saves
			client := &configMapStub{text: text}
			first, err := loadState(t.Context(), client)
			if err != nil {
				require.ErrorContains(t, err, "ConfigMap snug-controller, entry state.json")
				return
			}
			backoffs, outstandingCount := first.listBackoffWorkloads(time.Now()), countOutstanding(first)
			require.NoError(t, first.saveState(t.Context()))
			second, err := loadState(t.Context(), client)
			require.NoError(t, err)
			require.Equal(t, backoffs, second.listBackoffWorkloads(time.Now()))
			require.Equal(t, outstandingCount, countOutstanding(second))
			require.True(t, conversion.EqualitiesOrDie(time.Time.Equal).DeepEqual(first.storedState, second.storedState), client.text)

			client.writeCount = 0
			require.NoError(t, second.saveState(t.Context()))
			require.Zero(t, client.writeCount)
			for _, w := range second.Workloads {
				w.startBackoff(time.Now(), time.Hour)
				require.WithinRange(t, w.BackoffUntil, time.Now().Add(time.Hour), time.Now().Add(16*time.Hour))
			}
		})
	})
}

func countOutstanding(s *stateStore) (count int) {
	for _, w := range s.Workloads {
		if w.isOutstanding() {
			count++
		}
	}
	return count
}

func TestStateIsSavedAfterSIGTERMButNotAfterLostLeadership(t *testing.T) {
	for cause, expectedWriteCount := range map[error]int{context.Canceled: 1, fmt.Errorf("%w kube-system/snug-controller", lease.ErrLost): 0} {
		client := &configMapStub{}
		store, err := loadState(t.Context(), client)
		require.NoError(t, err)
		store.ensureRecord("Deployment shop/web").EvictedAt = time.Now()
		ctx, cancel := context.WithCancelCause(t.Context())
		cancel(cause)
		require.NoError(t, store.saveState(ctx))
		require.Equal(t, expectedWriteCount, client.writeCount, cause)
	}
}
