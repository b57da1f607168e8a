package object

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/snug/snug/kube/internal/kinds"
)

func TestIsStale(t *testing.T) {
	latest := Revision{"current", 5}
	for _, c := range []struct {
		revision Revision
		event    EventType
		stale    bool
	}{
		{Revision{"current", 4}, Upsert, true},
		{Revision{"current", 5}, Upsert, false},
		{Revision{}, Upsert, false},
		{Revision{"current", 1}, Delete, false},
		{Revision{"earlier", 4}, Delete, true},
		{Revision{"later", 6}, Delete, false},
	} {
		assert.Equal(t, c.stale, c.revision.IsStale(latest, c.event), "%+v", c)
	}
}

func TestHistoryForgetsOnlyOldDeletions(t *testing.T) {
	history := NewHistory()
	newRef := func(i int) Ref { return Ref{Kind: kinds.Node, Name: strconv.Itoa(i)} }
	history.RecordUpsert(newRef(0), Revision{"uid", 1})
	for i := range 2*deletionsPerGeneration + 1 {
		history.RecordDeletion(newRef(i), 2)
	}
	assert.Zero(t, history.Latest(newRef(0)))
	assert.Equal(t, Revision{Version: 2}, history.Latest(newRef(deletionsPerGeneration)))
}

func TestOwnerOf(t *testing.T) {
	for _, c := range []struct {
		reference metav1.OwnerReference
		expected  Ref
		custom    bool
	}{
		{metav1.OwnerReference{Kind: "ReplicaSet", Name: "web"}, Ref{"ReplicaSet", "default", "web"}, false},
		{metav1.OwnerReference{APIVersion: "batch.volcano.sh/v1alpha1", Kind: "Job", Name: "train", Controller: new(true)}, Ref{"Job", "default", "train"}, true},
		{metav1.OwnerReference{Kind: "ConfigMap", Name: "settings"}, Ref{}, false},
	} {
		owner, custom := OwnerOf(&metav1.ObjectMeta{OwnerReferences: []metav1.OwnerReference{c.reference}})
		assert.Equal(t, c.expected, owner)
		assert.Equal(t, c.custom, custom, "%v", owner)
	}
}
