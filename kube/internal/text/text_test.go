package text

import (
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/require"
)

func TestAllEncodingsDecodeEqually(t *testing.T) {
	for name, input := range map[string]string{
		"UTF-8":           "aé",
		"UTF-8 marked":    "\ufeffaé",
		"UTF-16LE":        "a\x00\xe9\x00",
		"UTF-16LE marked": "\xff\xfea\x00\xe9\x00",
		"UTF-16BE":        "\x00a\x00\xe9",
		"UTF-16BE marked": "\xfe\xff\x00a\x00\xe9",
	} {
		got, err := io.ReadAll(NewReader(iotest.OneByteReader(strings.NewReader(input))))
		require.NoError(t, err, name)
		require.Equal(t, "aé", string(got), name)
	}
}

func TestShortInputPassesThrough(t *testing.T) {
	for _, input := range []string{"", "a", "ab"} {
		got, err := io.ReadAll(NewReader(strings.NewReader(input)))
		require.NoError(t, err)
		require.Equal(t, input, string(got))
	}
}

func TestEarlyReadErrorIsReturned(t *testing.T) {
	_, err := io.ReadAll(NewReader(iotest.TimeoutReader(iotest.OneByteReader(strings.NewReader("abc")))))
	require.ErrorIs(t, err, iotest.ErrTimeout)
}

func TestLoneCarriageReturnBecomesLineFeed(t *testing.T) {
	const input = "a\rb\r\nc\r\r\nd\r"
	for _, r := range []io.Reader{NewReader(strings.NewReader(input)), iotest.OneByteReader(NewReader(strings.NewReader(input)))} {
		got, err := io.ReadAll(r)
		require.NoError(t, err)
		require.Equal(t, "a\nb\r\nc\n\r\nd\n", string(got))
	}
}
