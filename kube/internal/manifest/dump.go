// Package manifest reads Kubernetes objects from kubectl output and hand-written manifests: JSON or
// YAML, in UTF-8 or UTF-16, as lists, single objects or multiple documents.
//
// Lists are streamed one item at a time. Objects are stored trimmed and compressed, at a small
// fraction of their size in the file. They are returned with pods last, so the order of the input
// does not matter.
package manifest

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"runtime"
	"sync"
	"sync/atomic"

	apiruntime "k8s.io/apimachinery/pkg/runtime"

	"github.com/snug/snug/kube/internal/kinds"
	"github.com/snug/snug/kube/internal/text"
)

// MaxObjectSize is the maximum size in bytes of one object's text. The length of a list is not
// limited. The API server itself rejects objects above 3 MiB.
const MaxObjectSize = 16 << 20

const (
	batchSize   = 256 << 10 // bytes of text per parallel decoding batch
	maxWarnings = 10
)

var errTooLarge = fmt.Errorf("an object is larger than the limit of %d MiB", MaxObjectSize>>20)

// ErrNotObjects matches the error for a file that is unrelated to snug: it holds data other than
// Kubernetes objects, or it cannot be parsed and mentions no kind that snug reads. The Dump has
// stored nothing from the file and remains valid.
var ErrNotObjects = errors.New("not Kubernetes objects")

// A notObjectsError reports well-formed text that is not a Kubernetes object, as opposed to a
// corrupt object.
type notObjectsError string

func (e notObjectsError) Error() string { return string(e) }

// An Error is an input error with its file and line.
type Error struct {
	File string
	Line int
	Err  error

	isUnrelatedFile bool // the error matches ErrNotObjects
}

func (e *Error) Error() string { return fmt.Sprintf("%s:%d: %v", e.File, e.Line, e.Err) }
func (e *Error) Unwrap() error { return e.Err }

// Is matches [ErrNotObjects].
func (e *Error) Is(target error) bool { return target == ErrNotObjects && e.isUnrelatedFile }

// A Dump holds the objects of one or more files. The zero value is empty.
type Dump struct {
	Nodes, Pods int      // numbers of distinct objects read
	Warnings    []string // ignored input, each with its file and line

	// CustomWorkloads holds the objects of other kinds that may create pods, by "Kind namespace/name".
	CustomWorkloads map[string]*CustomWorkload

	pods, others     spool
	recordIndexByKey map[string]int32 // index of each object's latest record in its spool
	seenWarnings     map[string]bool
	selectedLabels   map[labelRef]bool
}

// Read adds the objects in r. Errors and warnings refer to r as name. An object replaces an earlier
// one of the same kind, namespace and name. Kinds that snug does not read are skipped. After an
// error other than [ErrNotObjects], the Dump holds a partial cluster and must be discarded.
func (d *Dump) Read(name string, r io.Reader) error {
	if d.recordIndexByKey == nil {
		d.recordIndexByKey, d.seenWarnings, d.selectedLabels = map[string]int32{}, map[string]bool{}, map[labelRef]bool{}
	}
	var batch []chunk
	size, found, initialCount := 0, false, d.pods.len()+d.others.len()
	hasStoredObjects := func() bool { return d.pods.len()+d.others.len() > initialCount }
	recorder := &prefixRecorder{r: text.NewReader(r)}
	s := &splitter{
		in:   bufio.NewReaderSize(recorder, 64<<10),
		line: 1,
		warn: func(line int, text string) { d.addWarning(name, line, text) },
		emit: func(c chunk) error {
			found = true
			batch = append(batch, c)
			if size += len(c.text); size < batchSize {
				return nil
			}
			err := d.decodeBatch(name, batch)
			batch, size = batch[:0], 0
			if hasStoredObjects() {
				recorder.stop()
			}
			return err
		},
	}
	err := s.splitInput()
	// The pending batch precedes the point at which splitting stopped, so its error takes
	// precedence, unless the input is truncated and the batch ends in a fragment.
	if first := d.decodeBatch(name, batch); first != nil && !errors.Is(err, errTruncated) {
		err = first
	}
	if err == nil && !found {
		err = errorAtLine(1, notObjectsError("no Kubernetes objects: expected the output of kubectl get -o json or -o yaml"))
	}
	if err == nil {
		return nil
	}
	located, ok := errors.AsType[*Error](err)
	if !ok {
		located = &Error{Line: s.line, Err: err}
	}
	located.File = name
	if !hasStoredObjects() && !errors.Is(err, errKubectlFailed) {
		located.isUnrelatedFile = errors.As(err, new(notObjectsError)) || inferTypeFromPath(name).Kind == "" && !recorder.mayContainKnownKind()
	}
	return located
}

func errorAtLine(line int, err error) error { return &Error{Line: line, Err: err} }

// decodeBatch decodes a batch in parallel and stores its objects in order.
func (d *Dump) decodeBatch(file string, batch []chunk) error {
	results := make([]decodeResult, len(batch))
	defaultType := inferTypeFromPath(file)
	var next atomic.Int64
	var wg sync.WaitGroup
	for range min(runtime.GOMAXPROCS(0), len(batch)) {
		wg.Go(func() {
			for i := next.Add(1) - 1; i < int64(len(batch)); i = next.Add(1) - 1 {
				results[i] = decodeChunk(batch[i], defaultType)
			}
		})
	}
	wg.Wait()
	for i, result := range results {
		if result.err != nil {
			return result.err
		}
		for _, text := range result.warnings {
			d.addWarning(file, batch[i].line, text)
		}
		for _, r := range result.records {
			d.storeRecord(r)
		}
		for _, workload := range result.custom {
			d.storeCustomWorkload(workload)
		}
	}
	return nil
}

func (d *Dump) storeRecord(r record) {
	to := &d.others
	if r.kind == kinds.PodIndex {
		to = &d.pods
	}
	for _, m := range r.labelRefs {
		d.selectedLabels[m] = true
	}
	earlier, repeated := d.recordIndexByKey[r.key]
	switch {
	case repeated:
		to.markReplaced(earlier)
	case r.kind == kinds.PodIndex:
		d.Pods++
	case r.kind == kinds.NodeIndex:
		d.Nodes++
	}
	d.recordIndexByKey[r.key] = to.appendRecord(r.kind, r.data)
}

// addWarning records each distinct text once, with the location of its first occurrence.
func (d *Dump) addWarning(file string, line int, text string) {
	if len(d.Warnings) < maxWarnings && !d.seenWarnings[text] {
		d.seenWarnings[text] = true
		d.Warnings = append(d.Warnings, fmt.Sprintf("%s:%d: %s", file, line, text))
	}
}

// MarkFetched records that all objects read so far came from an API server, not from files.
func (d *Dump) MarkFetched() {
	d.pods.fetchedCount, d.others.fetchedCount = d.pods.len(), d.others.len()
}

// Drain calls visit for each object, pods last, and empties the Dump. It stops at the first error
// from visit, which must not retain a pod. Objects may lack fields that affect neither
// scheduling nor eviction.
func (d *Dump) Drain(visit func(obj apiruntime.Object, fetched bool) error) error {
	d.recordIndexByKey = nil
	if err := d.others.drainRecords(visit); err != nil {
		return err
	}
	return d.pods.drainRecords(visit)
}
