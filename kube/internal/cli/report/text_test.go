package report

import (
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"

	"github.com/snug/snug/kube/internal/cli/capacity"
	"github.com/snug/snug/kube/internal/terminal"
)

func TestRenderBarHasConstantWidth(t *testing.T) {
	for _, r := range []capacity.Resource{{Capacity: 40, Allocated: 90, Stranded: 19, Usable: 21}, {Capacity: 100, Allocated: 98, Stranded: 1, Usable: 1}} {
		var page terminal.Page
		page.Line(renderBar(r))
		assert.Regexp(t, `^█+▒+·+\n$`, page.String())
		assert.Equal(t, barWidth+1, utf8.RuneCountInString(page.String()))
	}
}
