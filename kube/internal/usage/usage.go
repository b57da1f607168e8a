// Package usage holds the measured cpu and memory of pods and nodes, from the PodMetrics
// and NodeMetrics of the metrics.k8s.io API.
package usage

import (
	"fmt"
	"math"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/kube/internal/collections"
	"github.com/snug/snug/kube/internal/kinds"
	"github.com/snug/snug/kube/internal/object"
	"github.com/snug/snug/kube/internal/resources"
)

// A Sample is one measurement: cpu in millicores and memory in bytes.
type Sample struct {
	Amounts fit.Resources
	// Time is when it was taken, in Unix seconds, or math.MaxInt64 if the object does not say.
	Time int64
}

// A Store holds the latest sample of each pod and node. Callers may read its fields.
type Store struct {
	Pods  map[string]Sample // by key
	Nodes map[string]Sample // by name
}

// NewStore returns an empty store.
func NewStore() *Store { return &Store{map[string]Sample{}, map[string]Sample{}} }

// IsEmpty reports whether s has no sample.
func (s *Store) IsEmpty() bool { return len(s.Pods)+len(s.Nodes) == 0 }

// metricsObject has the fields of both kinds.
type metricsObject struct {
	Timestamp  metav1.Time     `json:"timestamp"`
	Usage      v1.ResourceList `json:"usage"`
	Containers []struct {
		Usage v1.ResourceList `json:"usage"`
	} `json:"containers"`
}

// ApplyMetrics stores or deletes a PodMetrics or NodeMetrics, which has the name of its pod or node.
func (s *Store) ApplyMetrics(ref object.Ref, obj *unstructured.Unstructured, event object.EventType) (err error) {
	var sample Sample
	if event == object.Upsert {
		if sample, err = parseSample(obj); err != nil {
			return err
		}
	}
	samples := s.Pods
	if ref.Kind == kinds.NodeMetrics {
		samples = s.Nodes
	}
	collections.SetOrDelete(samples, ref.Key(), sample, len(sample.Amounts) > 0)
	return nil
}

func parseSample(obj *unstructured.Unstructured) (Sample, error) {
	var decoded metricsObject
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(obj.Object, &decoded); err != nil {
		return Sample{}, err
	}
	lists, total := []v1.ResourceList{decoded.Usage}, v1.ResourceList{}
	for _, container := range decoded.Containers {
		lists = append(lists, container.Usage)
	}
	for _, list := range lists {
		if err := resources.ValidateList(list); err != nil {
			return Sample{}, fmt.Errorf("usage: %w", err)
		}
		for _, name := range []v1.ResourceName{v1.ResourceCPU, v1.ResourceMemory} {
			if quantity, ok := list[name]; ok {
				sum := total[name]
				sum.Add(quantity)
				total[name] = sum
			}
		}
	}
	amounts, err := resources.ConvertList(total)
	if err != nil {
		return Sample{}, fmt.Errorf("total usage: %w", err)
	}
	if decoded.Timestamp.IsZero() {
		return Sample{amounts, math.MaxInt64}, nil
	}
	return Sample{amounts, decoded.Timestamp.Unix()}, nil
}
