package vbp

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const clean = "2\n10 20\n2\n4 5 2\n0 20 1\n"

func TestFilesAsPeopleSaveThem(t *testing.T) {
	expected := &Instance{Capacity: []int64{10, 20}, Rows: []Row{{[]int64{4, 5}, 2}, {[]int64{0, 20}, 1}}}
	utf16 := "\xff\xfe"
	for _, b := range []byte(clean) {
		utf16 += string([]byte{b, 0})
	}
	for name, text := range map[string]string{
		"clean":         clean,
		"windows":       "\uFEFF" + strings.ReplaceAll(clean, "\n", "\r\n"),
		"UTF-16":        utf16,
		"one line":      strings.ReplaceAll(clean, "\n", " "),
		"blank lines":   strings.ReplaceAll(clean, "\n", "\n\n"),
		"title":         "$ cat a.vbp\n2 dimensions, 3 items\n" + clean,
		"comments":      "2 # dimensions\n10 20\n# rows\n2\n4 5 2\n0 20 1",
		"spreadsheet":   "2,,\n10,20,\n2,,\n\"4\",5.0,2\n0;20;1\n",
		"tabs and NBSP": "2\n10\t20\n2\n4\u00a05 2\n0 20 1\n",
	} {
		got, err := Read(strings.NewReader(text))
		require.NoError(t, err, name)
		assert.Equal(t, expected, got, name)
	}
}

func TestErrorsNameTheCause(t *testing.T) {
	for text, expected := range map[string]string{
		"":                                "not a .vbp file",
		`{"bins": 2}`:                     "not a .vbp file",
		"0\n":                             `line 1: the number of dimensions is "0"`,
		"2\n10":                           "ends where a capacity should be",
		"1\n10\n2\n4 1\n":                 "ends after 1 of its 2 rows",
		"1\n10\n1\n-4 1\n":                `line 4: a size is "-4", but must be a whole number from 0 to 10`,
		"1\n10\n1\n11 1\n":                `line 4: a size is "11"`,
		"1\n10\n1\n4.5 1\n":               `line 4: a size is "4.5"`,
		"1\n10.000\n1\n4 1\n":             `line 2: a capacity is "10.000"`,
		"1\n10\n1\n4 1\n5 1\n":            `line 5: "5" follows the last of the 1 rows`,
		"2\n9 9\n2\n4 4\n5 5\n":           "line 4 has 2 numbers, but a row has 3",
		"1\n9\n2\n1 900000\n1 900000\n":   "line 5: more than the limit of 1000000 items",
		"1\n99999999999999999999\n1\n1 1": "line 2: a capacity",
	} {
		_, err := Read(strings.NewReader(text))
		assert.ErrorContains(t, err, expected, "%q", text)
	}
}

func FuzzRead(f *testing.F) {
	f.Add(clean)
	f.Add("title\n1,,\n5\n1\n3.0 2 # note\n")
	f.Fuzz(func(t *testing.T, text string) {
		in, err := Read(strings.NewReader(text))
		if err != nil {
			require.NotContains(t, err.Error(), "\x1b")
			return
		}
		require.NotEmpty(t, in.Capacity)
		items := 0
		for _, row := range in.Rows {
			require.Len(t, row.Size, len(in.Capacity))
			for d, size := range row.Size {
				require.True(t, 0 <= size && size <= in.Capacity[d])
			}
			require.GreaterOrEqual(t, row.Count, 0)
			items += row.Count
		}
		require.LessOrEqual(t, items, MaxItems)
	})
}
