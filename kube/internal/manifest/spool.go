package manifest

import (
	"bufio"
	"bytes"
	"compress/flate"
	"encoding/binary"
	"io"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/snug/snug/kube/internal/kinds"
)

// A spool is a compressed sequence of encoded objects. A decoded pod takes several times the size
// of its JSON, but only a few dozen bytes in a spool.
type spool struct {
	buf          bytes.Buffer
	w            *flate.Writer
	replaced     []bool // by record index
	fetchedCount int    // number of leading records that came from an API server
}

// appendRecord appends a record and returns its index.
func (s *spool) appendRecord(kind int, data []byte) int32 {
	// The compression level is valid and writes to a bytes.Buffer cannot fail.
	if s.w == nil {
		s.w, _ = flate.NewWriter(&s.buf, flate.BestSpeed)
	}
	_, _ = s.w.Write(binary.LittleEndian.AppendUint32([]byte{byte(kind)}, uint32(len(data))))
	_, _ = s.w.Write(data)
	s.replaced = append(s.replaced, false)
	return int32(len(s.replaced) - 1)
}

func (s *spool) len() int { return len(s.replaced) }

func (s *spool) markReplaced(record int32) { s.replaced[record] = true }

func (s *spool) drainRecords(visit func(obj runtime.Object, fetched bool) error) error {
	if s.w == nil {
		return nil
	}
	defer func() { *s = spool{} }()
	if err := s.w.Close(); err != nil {
		return err
	}
	r := bufio.NewReader(flate.NewReader(&s.buf))
	var head [5]byte
	var data []byte
	pod := new(v1.Pod) // reused, because the struct is larger than all that most pods refer to
	for i, isReplaced := range s.replaced {
		if _, err := io.ReadFull(r, head[:]); err != nil {
			return err
		}
		n := int(binary.LittleEndian.Uint32(head[1:]))
		data = slices.Grow(data[:0], n)[:n]
		if _, err := io.ReadFull(r, data); err != nil {
			return err
		}
		if isReplaced {
			continue
		}
		var obj kinds.Object = pod
		if *pod = (v1.Pod{}); head[0] != kinds.PodIndex {
			obj = kinds.All[head[0]].New()
		}
		if err := decodeRecord(obj, data); err != nil {
			return err
		}
		if err := visit(obj, i < s.fetchedCount); err != nil {
			return err
		}
	}
	return nil
}
