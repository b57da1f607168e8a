// Package input opens the files that traces and the example programs are read from.
package input

import (
	"compress/gzip"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
)

// ReadFile returns what parse reads from a file, which is compressed if its name ends in .gz. The
// path "-" means stdin, unless that is nil. An error names the file.
func ReadFile[T any](path string, stdin io.Reader, parse func(io.Reader) (T, error)) (content T, err error) {
	r := stdin
	if path != "-" || stdin == nil {
		file, err := os.Open(path)
		if err != nil {
			return content, err
		}
		defer func() { _ = file.Close() }()
		r = file
	}
	if strings.EqualFold(filepath.Ext(path), ".gz") {
		r, err = gzip.NewReader(r)
	}
	if err == nil {
		content, err = parse(r)
	}
	if err != nil {
		return content, fmt.Errorf("%s: %w", path, err)
	}
	return content, nil
}
