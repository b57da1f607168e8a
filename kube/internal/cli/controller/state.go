package controller

import (
	"cmp"
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"maps"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/snug/snug/kube/internal/lease"
)

const (
	// stateKey is the entry of the ConfigMap that holds a [storedState] as JSON.
	stateKey = "state.json"

	// stateVersion is the version of that format. Later releases must keep reading it.
	stateVersion = 1

	// maxBackoffDoublings limits a backoff to 16 times --backoff.
	maxBackoffDoublings = 4

	// failureRetention is how long after its backoff a workload's failures are remembered.
	failureRetention = 24 * time.Hour
)

// storedState is what the controller must remember across restarts.
type storedState struct {
	Version   int                        `json:"version"`
	Workloads map[string]*workloadRecord `json:"workloads"` // by repack.Item.Workload

	// RebalancedAt is when the latest rebalancing run ended or, until then, started.
	RebalancedAt time.Time `json:"rebalanced_at,omitzero"`
}

// A workloadRecord describes a workload that is being moved, or whose move has failed.
type workloadRecord struct {
	// EvictedAt is not zero from just before the workload's pods may be evicted, until
	// ExpectedReady of its replicas are known to be Ready again. Pod is the key of an
	// evicted pod, and Replacement that of its replacement, if known.
	EvictedAt     time.Time `json:"evicted_at,omitzero"`
	ExpectedReady int       `json:"expected_ready,omitzero"`
	Pod           string    `json:"pod,omitzero"`
	Replacement   string    `json:"replacement,omitzero"`

	// Failed reports that the replacement has failed, rather than being still on its way.
	Failed bool   `json:"failed,omitzero"`
	Cause  string `json:"cause,omitzero"`

	FailureCount int       `json:"failure_count,omitzero"`
	BackoffUntil time.Time `json:"backoff_until,omitzero"`
}

// isOutstanding reports whether the workload may still lack a replica that was evicted.
func (w *workloadRecord) isOutstanding() bool { return !w.EvictedAt.IsZero() }

// clearEviction records that the workload is as available as before.
func (w *workloadRecord) clearEviction() {
	*w = workloadRecord{FailureCount: w.FailureCount, BackoffUntil: w.BackoffUntil}
}

// startBackoff counts a failure at time now. The backoff is base, doubled for each earlier failure.
func (w *workloadRecord) startBackoff(now time.Time, base time.Duration) {
	w.BackoffUntil = now.Add(base << min(max(w.FailureCount, 0), maxBackoffDoublings)) // an edited ConfigMap may hold any count
	w.FailureCount++
}

// A stateStore keeps a [storedState] in a ConfigMap.
type stateStore struct {
	storedState

	client    typedcorev1.ConfigMapInterface // nil in a dry run, which stores nothing
	savedText string                         // the entry as last read or written
}

// emptyState is the text of a state with nothing to remember, for which no ConfigMap is created.
const emptyState = `{"version":1,"workloads":{}}`

// loadState reads the state through client, which may be nil.
func loadState(ctx context.Context, client typedcorev1.ConfigMapInterface) (*stateStore, error) {
	s := &stateStore{client: client, savedText: emptyState}
	if client != nil {
		configMap, err := client.Get(ctx, componentName, metav1.GetOptions{})
		if err == nil {
			s.savedText = cmp.Or(configMap.Data[stateKey], emptyState)
		} else if !apierrors.IsNotFound(err) {
			return nil, fmt.Errorf("reading the ConfigMap %s: %w", componentName, err)
		}
	}
	s.Version = stateVersion
	if err := json.Unmarshal([]byte(s.savedText), &s.storedState); err != nil {
		return nil, fmt.Errorf("ConfigMap %s, entry %s: %w", componentName, stateKey, err)
	}
	if s.Version != stateVersion {
		return nil, fmt.Errorf("ConfigMap %s, entry %s: got version %d, expected %d", componentName, stateKey, s.Version, stateVersion)
	}
	if s.Workloads == nil {
		s.Workloads = map[string]*workloadRecord{}
	}
	maps.DeleteFunc(s.Workloads, func(_ string, w *workloadRecord) bool { return w == nil })
	return s, nil
}

// ensureRecord returns the record of workload, which it creates if needed.
func (s *stateStore) ensureRecord(workload string) *workloadRecord {
	if s.Workloads[workload] == nil {
		s.Workloads[workload] = &workloadRecord{}
	}
	return s.Workloads[workload]
}

// listBackoffWorkloads returns the workloads that may not be moved at time now.
func (s *stateStore) listBackoffWorkloads(now time.Time) map[string]bool {
	workloads := map[string]bool{}
	for workload, w := range s.Workloads {
		if now.Before(w.BackoffUntil) {
			workloads[workload] = true
		}
	}
	return workloads
}

// saveState drops the expired records and writes the state if it has changed. The write is
// not cancelled with ctx, so that a run that SIGTERM ends is recorded too. After leadership
// is lost it writes nothing, because the next leader may have written since.
func (s *stateStore) saveState(ctx context.Context) error {
	maps.DeleteFunc(s.Workloads, func(_ string, w *workloadRecord) bool {
		return !w.isOutstanding() && time.Since(w.BackoffUntil) > failureRetention
	})
	text, err := json.Marshal(s.storedState, json.Deterministic(true))
	if err != nil || s.client == nil || string(text) == s.savedText || errors.Is(context.Cause(ctx), lease.ErrLost) {
		return err
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), renewDeadline)
	defer cancel()
	// Only the leader writes, so the update needs no resource version as a precondition.
	configMap := &v1.ConfigMap{Name: componentName, Data: map[string]string{stateKey: string(text)}}
	_, err = s.client.Update(ctx, configMap, metav1.UpdateOptions{})
	if apierrors.IsNotFound(err) {
		_, err = s.client.Create(ctx, configMap, metav1.CreateOptions{})
	}
	if err != nil {
		return fmt.Errorf("writing the ConfigMap %s: %w", componentName, err)
	}
	s.savedText = string(text)
	return nil
}
