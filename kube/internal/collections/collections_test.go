package collections

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"k8s.io/apimachinery/pkg/labels"
)

func TestStringListKeepsEmptyItemsAndReplacesSeparators(t *testing.T) {
	var list StringList
	assert.Nil(t, list.Items())
	list.Append("key", "", "a\x00b")
	list.Appendf("%d", 1)
	assert.Equal(t, []string{"key", "", "a\ufffdb", "1"}, list.Items())
	assert.Equal(t, labels.Set{"key": "", "a\ufffdb": "1"}, list.ToMap())
	assert.Len(t, (list + list).Items(), 8)
}

func TestEmptyEntriesAreDeleted(t *testing.T) {
	counts := map[string]int{}
	assert.Equal(t, []bool{true, false, true}, []bool{AddCount(counts, "a", 1), AddCount(counts, "a", 1), AddCount(counts, "a", -2)})
	assert.Empty(t, counts)

	lists := map[string][]int{"a": {1, 2, 1}}
	RemoveValue(lists, "a", 1)
	assert.Equal(t, []int{2, 1}, lists["a"])
	RemoveValue(lists, "a", 1)
	RemoveValue(lists, "a", 2)
	assert.Empty(t, lists)
}
