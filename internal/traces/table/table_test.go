package table

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestParseNumber(t *testing.T) {
	for _, text := range []string{"12000", "12000.0", "12000,00", "12000.0000", "1.2000E+04", "12e3"} {
		n, ok := ParseNumber(text)
		assert.True(t, ok, text)
		assert.EqualValues(t, 12000, n, text)
	}
	for _, text := range []string{"", "12.000", "12,000", "1.5", "1.25e1", "1e99", "1e-1", "0x10", "1/1", "NaN"} {
		_, ok := ParseNumber(text)
		assert.False(t, ok, text)
	}
}
