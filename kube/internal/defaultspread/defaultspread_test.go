package defaultspread

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/snug/snug/kube/internal/kinds"
	"github.com/snug/snug/kube/internal/object"
	"github.com/snug/snug/kube/internal/selectors"
)

func TestServicesThatShareALabelAreIndexedByAnother(t *testing.T) {
	store := NewStore()
	for i := range 100 {
		name := strconv.Itoa(i)
		service := &v1.Service{Spec: v1.ServiceSpec{Selector: map[string]string{"component": "server", "instance": name}}}
		_, err := store.ApplyService(object.NewRef(kinds.Service, "shop", name), service, object.Upsert)
		require.NoError(t, err)
	}
	for label, services := range store.servicesByLabel {
		assert.Len(t, services, 1, "%v", label)
	}
	for _, name := range []string{"0", "99"} {
		podLabels := labels.Set{"component": "server", "instance": name, "unselected": "x"}
		expected := selectors.ConvertMatchLabels(map[string]string{"component": "server", "instance": name})
		assert.Equal(t, expected, store.SelectorFor("shop", podLabels, object.Ref{}))
		assert.Empty(t, store.SelectorFor("other", podLabels, object.Ref{}))
	}
}
