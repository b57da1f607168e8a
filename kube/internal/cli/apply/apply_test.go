package apply

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestReadConfirmationAcceptsOnlyYes(t *testing.T) {
	for input, expected := range map[string]bool{"y\n": true, " YES\r\n": true, "yes": true, "": false, "\n": false, "n\ny\n": false, "yep\n": false} {
		assert.Equal(t, expected, readConfirmation(strings.NewReader(input)), "%q", input)
	}
}
