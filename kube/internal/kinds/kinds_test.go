package kinds

import (
	"testing"

	"github.com/stretchr/testify/require"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

func TestOfFindsEveryRow(t *testing.T) {
	for _, kind := range All {
		obj := kind.New()
		obj.GetObjectKind().SetGroupVersionKind(kind.GroupKind().WithVersion("v1"))
		require.Equal(t, kind.Name, Of(obj).Name)
	}
	require.Equal(t, HorizontalPodAutoscaler, Of(&autoscalingv2.HorizontalPodAutoscaler{}).Name)
}

func TestOfIgnoresOtherObjects(t *testing.T) {
	otherNodePool := &unstructured.Unstructured{Object: map[string]any{"apiVersion": "hypershift.openshift.io/v1", "kind": NodePool}}
	for _, obj := range []any{nil, &v1.Secret{}, otherNodePool, (*unstructured.Unstructured)(nil)} {
		require.Nil(t, Of(obj))
	}
}
