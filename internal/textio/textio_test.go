package textio

import (
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestReadGivesTheSameTextHoweverItWasSaved(t *testing.T) {
	for name, saved := range map[string]string{
		"plain":     "é\n😀\n",
		"mark":      "\uFEFFé\n😀\n",
		"crlf":      "é\r\n😀\r\n",
		"crlf crlf": "é\r\r\n😀\r\r\n",
		"cr":        "é\r😀\r",
		"utf-16le":  "\xff\xfe\xe9\x00\r\x00\n\x00\x3d\xd8\x00\xde\n\x00",
		"utf-16be":  "\xfe\xff\x00\xe9\x00\n\xd8\x3d\xde\x00\x00\n",
	} {
		text, err := Read(strings.NewReader(saved), 100)
		require.NoError(t, err, name)
		assert.Equal(t, "é\n😀\n", text, name)
	}
}

func TestReadReplacesInvalidBytes(t *testing.T) {
	for _, saved := range []string{"a\xe9", "\xff\xfea\x00b"} {
		text, err := Read(strings.NewReader(saved), 100)
		require.NoError(t, err)
		assert.Equal(t, "a\uFFFD", text)
	}
}

func TestReadRejectsInvalidInput(t *testing.T) {
	_, err := Read(strings.NewReader("abcd"), 4)
	require.NoError(t, err)

	long := strings.NewReader(strings.Repeat("a", 5000))
	_, err = Read(long, 1024)
	require.ErrorIs(t, err, ErrTooLarge)
	assert.ErrorContains(t, err, "1 KiB")
	assert.Equal(t, 5000-1025, long.Len(), "the rest stays unread")

	_, err = Read(strings.NewReader("a\nb\x00"), 100)
	assert.ErrorContains(t, err, "line 2")

	_, err = Read(iotest.ErrReader(io.ErrClosedPipe), 100)
	assert.ErrorIs(t, err, io.ErrClosedPipe)
}

func TestTerminalEscapesControlCharacters(t *testing.T) {
	assert.Equal(t, `nœud "a" 1`, Terminal(`nœud "a" 1`))
	assert.Equal(t, `\x1b[2J\n\u009b\u202e`+"\uFFFD", Terminal("\x1b[2J\n\u009b\u202e\x9b"))
}

func TestQuoteTruncatesLongText(t *testing.T) {
	assert.Equal(t, `"a\x1b"`, Quote("a\x1b"))
	assert.Equal(t, `"`+strings.Repeat("é", 60)+`"...`, Quote(strings.Repeat("é", 61)))
}

func TestCellStartsNoFormula(t *testing.T) {
	for _, s := range []string{"=1+1", "+1", "-1", "@a", "\t=1", " =1"} {
		assert.Equal(t, "'"+s, Cell(s))
	}
	for _, s := range []string{"", " ", "pod-1", "a=b"} {
		assert.Equal(t, s, Cell(s))
	}
}
