package docs

import (
	"go/build"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const module = "github.com/snug/snug/"

// layers lists the public packages. Each may import only those before it.
var layers = []string{"gpu", "fit", "topology", "fragment", "score", "repack"}

// listImports returns the imports of each package in or below directory, without those of
// tests. Keys are paths relative to the module's root.
func listImports(t *testing.T, directory string) map[string][]string {
	imports := map[string][]string{}
	require.NoError(t, filepath.WalkDir(filepath.Join("..", directory), func(path string, d fs.DirEntry, err error) error {
		if err != nil || !d.IsDir() {
			return err
		}
		if p, err := build.ImportDir(path, 0); err == nil {
			imports[strings.TrimPrefix(filepath.ToSlash(path), "../")] = p.Imports
		}
		return nil
	}))
	require.NotEmpty(t, imports, directory)
	return imports
}

func isTestSupport(pkg string) bool {
	return strings.HasPrefix(pkg, "internal/testkit/") || strings.HasPrefix(pkg, "internal/traces/")
}

// checkLayer asserts that the packages in directory are pure, and that they import no
// layer above maxLayer and no test support.
func checkLayer(t *testing.T, directory string, maxLayer int) {
	impure := []string{"os", "os/exec", "net", "net/http", "log", "log/slog", "sync", "math/rand", "crypto/rand", "testing"}
	for pkg, imports := range listImports(t, directory) {
		if isTestSupport(pkg) {
			continue
		}
		for _, path := range imports {
			assert.NotContains(t, impure, path, "imported by %s", pkg)
			if imported, ok := strings.CutPrefix(path, module); ok {
				top, _, _ := strings.Cut(imported, "/")
				assert.LessOrEqual(t, slices.Index(layers, top), maxLayer, "%s imports %s", pkg, imported)
				assert.False(t, isTestSupport(imported), "%s imports %s", pkg, imported)
			}
		}
	}
}

func TestPublicPackagesImportOnlyLowerLayers(t *testing.T) {
	for layer, pkg := range layers {
		checkLayer(t, pkg, layer)
	}
}

func TestSharedInternalPackagesImportNoLayerAboveGPU(t *testing.T) {
	checkLayer(t, "internal", slices.Index(layers, "gpu"))
}

func TestKubeUsesOnlyThePublicAPI(t *testing.T) {
	for pkg, imports := range listImports(t, "kube") {
		for _, path := range imports {
			assert.False(t, strings.HasPrefix(path, module+"internal/"), "%s imports %s", pkg, path)
		}
	}
}
