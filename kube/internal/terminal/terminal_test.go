package terminal

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestControlCharactersAreEscaped(t *testing.T) {
	assert.Equal(t, `a\x1b[2J\nb\u202e\xff "é" 名`, Escape("a\x1b[2J\nb\u202e\xff \"é\" 名"))
	p := &Page{HasColor: true}
	p.Line(Red.Textf("%s", "\x1b[0m\r"))
	assert.Equal(t, "\x1b[31m"+`\x1b[0m\r`+"\x1b[0m\n", p.String())
}

func TestOnlyATerminalGetsColorOrProgress(t *testing.T) {
	var out strings.Builder
	p := NewPage(&out)
	p.Line(Red.Text("x"))
	assert.Equal(t, "x\n", p.String())
	assert.Nil(t, NewProgress(&out).w)
}

func TestTablesAlignWithAndWithoutColor(t *testing.T) {
	table := NewTable("name", ">n", "")
	table.Row(Red.Text("é"), Plain.Text("100"), Plain.Text("x"))
	table.Row(Plain.Text("a long last cell runs on"))
	const expected = " name    n\n é     100  x\n a long last cell runs on\n"
	for _, colour := range []bool{false, true} {
		p := &Page{HasColor: colour}
		p.Table(1, table)
		assert.Equal(t, expected, strings.NewReplacer("\x1b[31m", "", "\x1b[2m", "", "\x1b[0m", "").Replace(p.String()))
	}
}

func TestParagraphsWrapWithHangingIndent(t *testing.T) {
	p := &Page{Width: 10}
	p.Paragraph(Plain.Text("> "), Plain, "one four five unbreakable")
	assert.Equal(t, "> one four\n  five\n  unbreakable\n", p.String())
}

func TestProgressIsDrawnAtIntervalsAndErased(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		p := &Progress{w: &out}
		p.Set("too brief to show")
		p.Set("reading %s", "a\nb")
		time.Sleep(3500 * time.Millisecond)
		p.Stop()
		p.Set("too late")
		time.Sleep(2 * time.Second)
		p.Stop()
		assert.Equal(t, "\r\x1b[Kreading a\\nb\r\x1b[K", out.String())
	})
}
