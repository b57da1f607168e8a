package loader

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/snug/snug/kube/internal/cli/printer"
	"github.com/snug/snug/kube/internal/manifest"
	"github.com/snug/snug/kube/internal/terminal"
)

// readPath reads a file, the manifests in a directory, or standard input if name is "-".
func (l *loader) readPath(name string) error {
	if name == "-" {
		return l.dump.Read("stdin", &progressReader{r: l.stdin, progress: l.diagnostics.Progress, name: "stdin"})
	}
	if info, err := os.Stat(name); err == nil && info.IsDir() {
		return l.readDirectory(name)
	}
	return l.readFile(name)
}

func (l *loader) readFile(name string) error {
	f, err := os.Open(name)
	if err != nil {
		return err
	}
	defer f.Close() //nolint:errcheck // the file is read-only
	info, err := f.Stat()
	if err != nil {
		return err
	}
	return l.dump.Read(name, &progressReader{r: f, progress: l.diagnostics.Progress, name: filepath.Base(name), size: info.Size()})
}

// readDirectory reads the manifests in dir and, with -R, in its subdirectories. JSON and
// YAML files without Kubernetes objects, which support bundles contain, are skipped. A
// malformed object is still an error.
func (l *loader) readDirectory(dir string) error {
	var skippedDirectories, skippedFiles []string
	manifestCount := 0
	err := fs.WalkDir(os.DirFS(dir), ".", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return fmt.Errorf("%s: %w", dir, err)
		case path == ".":
			return nil
		case entry.IsDir() && strings.HasPrefix(entry.Name(), "."):
			return fs.SkipDir
		case entry.IsDir() && !l.flags.Source.Recursive:
			skippedDirectories = append(skippedDirectories, path)
			return fs.SkipDir
		case entry.IsDir() || !slices.Contains([]string{".json", ".yaml", ".yml"}, strings.ToLower(filepath.Ext(path))):
			return nil
		}
		err = l.readFile(filepath.Join(dir, path))
		if errors.Is(err, manifest.ErrNotObjects) {
			skippedFiles = append(skippedFiles, path)
			return nil
		}
		manifestCount++
		return err
	})
	switch {
	case err != nil:
		return err
	case manifestCount == 0 && len(skippedDirectories) > 0:
		return fmt.Errorf("%s: the directory has no manifest of its own: add -R to read its subdirectories", dir)
	case manifestCount == 0:
		return fmt.Errorf("%s: the directory has no .json, .yaml or .yml file of Kubernetes objects", dir)
	}
	if n := len(skippedDirectories); n > 0 {
		l.diagnostics.Warnf("%s: skipped %d %s (%s): add -R to read %s", dir, n, printer.Pluralize(n, "subdirectory", "subdirectories"),
			printer.JoinTruncated(skippedDirectories, 3), printer.Pluralize(n, "it", "them"))
	}
	if n := len(skippedFiles); n > 0 {
		l.diagnostics.Warnf("%s: skipped %s with no readable Kubernetes objects (%s)", dir, printer.FormatCount(n, "file"), printer.JoinTruncated(skippedFiles, 3))
	}
	return nil
}

// A progressReader reports on a progress line how much of a file has been read.
type progressReader struct {
	r            io.Reader
	progress     *terminal.Progress
	name         string
	offset, size int64 // size is 0 for a pipe
}

func (p *progressReader) Read(buffer []byte) (int, error) {
	n, err := p.r.Read(buffer)
	bytesRead.Add(int64(n))
	if p.offset += int64(n); p.size > 0 {
		p.progress.Set("reading %s: %d%%", p.name, 100*p.offset/p.size)
	} else {
		p.progress.Set("reading %s: %d MiB", p.name, p.offset>>20)
	}
	return n, err
}
