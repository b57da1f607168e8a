package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const threeTopologies = `---
- topology: wired
  tree:
    switches:
      - {switch: top, children: "s[1-2]"}
      - {switch: s1, nodes: "gpu[1-3]"}
      - {switch: s2, nodes: "gpu[4-6]"}
- topology: racks
  cluster_default: true
  block:
    block_sizes: [2]
    blocks:
      - block: r1
        nodes: gpu[1-2]
      - block: r2
        nodes: gpu[3-4]
- topology: plain
  flat: true
`

func TestYAML(t *testing.T) {
	edit := func(old, with string) string { return strings.Replace(threeTopologies, old, with, 1) }
	for _, c := range []struct{ text, args, expected string }{
		{threeTopologies, "", `["gpu3","gpu4"]`},
		{"\uFEFF" + strings.ReplaceAll(threeTopologies, "\n", "\r\n"), "", `["gpu3","gpu4"]`},
		{threeTopologies, "-name wired", `["gpu2","gpu3"]`},
		{threeTopologies, "-name plain", "flat, ring and torus3d are not supported"},
		{threeTopologies, "-name other", `the file has "wired, racks, plain"`},
		{edit("true", "false"), "", "choose a topology with -name"},
		{edit("nodes: gpu[1-2]", "node: gpu[1-2]"), "", "line 14: field node not found"},
		{edit("gpu[3-4]", "gpu[4-3]"), "", "runs backwards"},
		{edit("[2]", "[2, 6]"), "", `in "racks": topology: block sizes: 6 is not 2 times`},
		{"", "", "lists no topology"},
	} {
		path := filepath.Join(t.TempDir(), "topology.yaml")
		require.NoError(t, os.WriteFile(path, []byte(c.text), 0o600))
		var out strings.Builder
		run(append([]string{"-topology", path}, strings.Fields("-json -n 2 -busy gpu1 "+c.args)...), nil, &out, &out)
		assert.Contains(t, out.String(), c.expected)
	}
}

func FuzzParseYAML(f *testing.F) {
	f.Add(threeTopologies, "")
	f.Add(threeTopologies, "wired")
	f.Fuzz(func(t *testing.T, text, name string) {
		if fabric, err := parseYAML(strings.NewReader(text), name); err == nil {
			_, err = newGangCluster(fabric, nil)
			require.NoError(t, err)
			require.NotEmpty(t, fabric.Nodes())
		}
	})
}
