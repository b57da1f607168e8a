package marks

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestParse(t *testing.T) {
	for _, c := range []struct {
		key, text string
		expected  error
	}{
		{CordonKey, "v1.a", nil},
		{CordonKey, "v2.a", nil},
		{CordonKey, "v3.a", ErrUnknownVersion},
		{CordonKey, "v2.a.freed", ErrMalformed},
		{FreeKey, "v2.a.freed", nil},
		{FreeKey, "v1.a.freed", ErrMalformed},
		{HandoverKey, "v2.a.-1", ErrMalformed},
		{DeletionCostKey, "v1.a.-5", nil},
		{Prefix + "other", "v2.a", ErrMalformed},
	} {
		_, err := Parse(c.key, c.text)
		assert.ErrorIs(t, err, c.expected, "%s=%s", c.key, c.text)
	}
}

func FuzzParse(f *testing.F) {
	for _, text := range []string{"v1.a", "v1.a.2", "v1.a.-5", "v2.a.freed", "v3.a", "", "v1..", "v1.a."} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		for _, key := range []string{CordonKey, AvoidKey, FreeKey, HandoverKey, DeletionCostKey} {
			if value, err := Parse(key, text); err == nil {
				assert.Equal(t, text, value.String())
			}
		}
	})
}
