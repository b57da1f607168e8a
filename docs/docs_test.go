package docs

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const readme = "../README.md"

var (
	goBlock = regexp.MustCompile("(?ms)^ *```go\n(.*?)^ *```")
	fenced  = regexp.MustCompile("(?ms)^ *```.*?^ *```")
	link    = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	heading = regexp.MustCompile(`(?m)^#+ (.*)$`)
	dropped = regexp.MustCompile(`[^\pL\d_ -]`)
)

func readFile(t *testing.T, path string) string {
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return strings.ReplaceAll(string(data), "\r\n", "\n")
}

func listPages(t *testing.T) []string {
	paths, err := filepath.Glob("*.md")
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	return paths
}

// normalizeSpace removes differences in white space from code.
func normalizeSpace(code string) string { return " " + strings.Join(strings.Fields(code), " ") + " " }

// Each block is a quotation from a program, example or test, so the compiler checks it.
func TestGoBlocksQuoteCompiledCode(t *testing.T) {
	var sources strings.Builder
	require.NoError(t, filepath.WalkDir("..", func(path string, d fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case d.IsDir() && path != ".." && (d.Name() == "testdata" || d.Name()[0] == '.'):
			return filepath.SkipDir
		case filepath.Ext(path) == ".go":
			sources.WriteString(normalizeSpace(readFile(t, path)))
		}
		return nil
	}))
	blocks := 0
	for _, page := range append(listPages(t), readme) {
		for _, block := range goBlock.FindAllStringSubmatch(readFile(t, page), -1) {
			blocks++
			if !strings.Contains(sources.String(), normalizeSpace(block[1])) {
				t.Errorf("%s: no Go file has this code:\n%s", page, block[1])
			}
		}
	}
	require.Positive(t, blocks)
}

func TestLinkTargetsExist(t *testing.T) {
	for _, page := range append(listPages(t), readme, "../CHANGELOG.md", "../CONTRIBUTING.md") {
		for _, m := range link.FindAllStringSubmatch(fenced.ReplaceAllString(readFile(t, page), ""), -1) {
			if strings.Contains(m[1], "://") {
				continue
			}
			file, anchor, _ := strings.Cut(m[1], "#")
			target := page
			if file != "" {
				target = filepath.Join(filepath.Dir(page), file)
			}
			if _, err := os.Stat(target); assert.NoError(t, err, "in %s", page) && anchor != "" {
				assert.Contains(t, listAnchors(readFile(t, target)), anchor, "%s links to %s", page, m[1])
			}
		}
	}
}

func listAnchors(page string) []string {
	var all []string
	for _, m := range heading.FindAllStringSubmatch(fenced.ReplaceAllString(page, ""), -1) {
		all = append(all, strings.ReplaceAll(dropped.ReplaceAllString(strings.ToLower(m[1]), ""), " ", "-"))
	}
	return all
}

var (
	benchmarkRow = regexp.MustCompile(`(?m)^\| \[.*\]\(docs/benchmarks\.md#([^)]+)\)[^|]*(\|.*)$`)
	figure       = regexp.MustCompile(`\$?\d([\d,.]*\d)?(%| [nµm]?s\b)?`)
)

func TestReadmeFiguresAreInTheLinkedBenchmarkSection(t *testing.T) {
	page := readFile(t, "benchmarks.md")
	anchors, sections := listAnchors(page), heading.Split(page, -1)[1:]
	rows := benchmarkRow.FindAllStringSubmatch(readFile(t, readme), -1)
	require.NotEmpty(t, rows)
	for _, row := range rows {
		index := slices.Index(anchors, row[1])
		require.GreaterOrEqual(t, index, 0, row[1])
		assert.Subset(t, figure.FindAllString(sections[index], -1), figure.FindAllString(row[2], -1), row[1])
	}
}

func TestReadmeListsEveryPage(t *testing.T) {
	text := readFile(t, readme)
	for _, page := range listPages(t) {
		assert.True(t, strings.Contains(text, "(docs/"+page+")"), "the README does not link to %s", page)
	}
}
