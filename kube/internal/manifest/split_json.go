package manifest

import (
	"bytes"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"io"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// jsonOptions accept what the API server accepts.
var jsonOptions = []jsontext.Options{jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)}

var newline = []byte("\n")

// A jsonSplitter splits one JSON document of a splitter's input. The decoder reads ahead,
// and the text after the document need not be JSON, so the decoder only gets to peek at
// the input, which is consumed afterwards.
type jsonSplitter struct {
	*splitter
	decoder *jsontext.Decoder

	peekedSize int   // bytes that the decoder has seen, but that the input still holds
	readSize   int64 // bytes that the decoder has seen in total
	valueLine  int   // line number before the value that the decoder is reading
}

// splitJSONDocument splits an array of objects, a list, or one object.
func (s *splitter) splitJSONDocument() error {
	j := &jsonSplitter{splitter: s, decoder: &s.jsonDecoder, valueLine: s.line}
	j.decoder.Reset(j, jsonOptions...)
	var err error
	if j.decoder.PeekKind() == '[' {
		err = j.splitArray(s.emit)
	} else {
		err = j.splitObject()
	}
	if err != nil {
		return j.locateError(err)
	}
	s.line = j.currentLine()
	_, err = s.in.Discard(j.peekedSize - len(j.decoder.UnreadBuffer()))
	return err
}

// Read gives the decoder more input. The decoder calls it only when it needs bytes beyond
// those that it has, so those are part of the document and can be consumed.
func (j *jsonSplitter) Read(p []byte) (int, error) {
	_, _ = j.in.Discard(j.peekedSize) // cannot fail: the bytes are buffered
	j.peekedSize = 0
	if j.readSize-j.decoder.InputOffset() > MaxObjectSize {
		return 0, errorAtLine(j.valueLine, errTooLarge)
	}
	if _, err := j.in.Peek(1); err != nil {
		return 0, err
	}
	buffered, _ := j.in.Peek(j.in.Buffered())
	j.peekedSize = copy(p, buffered)
	j.readSize += int64(j.peekedSize)
	j.line += bytes.Count(p[:j.peekedSize], newline)
	return j.peekedSize, nil
}

// currentLine returns the line number at the end of the last token or value.
func (j *jsonSplitter) currentLine() int {
	return j.line - bytes.Count(j.decoder.UnreadBuffer(), newline)
}

// locateError converts a syntax error of the decoder to an [Error] with a line number.
func (j *jsonSplitter) locateError(err error) error {
	syntaxErr, ok := errors.AsType[*jsontext.SyntacticError](err)
	switch {
	case !ok:
		return err
	case errors.Is(err, io.ErrUnexpectedEOF):
		return fmt.Errorf("%w: it ends inside a JSON value that starts on or after line %d", errTruncated, j.valueLine)
	}
	unread := j.decoder.UnreadBuffer()
	offset := min(max(syntaxErr.ByteOffset-j.decoder.InputOffset(), 0), int64(len(unread)))
	return errorAtLine(j.currentLine()+bytes.Count(unread[:offset], newline), fmt.Errorf("invalid JSON: %w", syntaxErr.Err))
}

// readValue returns a copy of the next value without its indentation, which is half of
// what kubectl prints.
func (j *jsonSplitter) readValue() (chunk, error) {
	value, err := j.decoder.ReadValue()
	if err != nil {
		return chunk{}, err
	}
	j.valueLine = j.currentLine()
	lineBreaks := bytes.Count(value, newline)
	if lineBreaks == 0 {
		return chunk{text: bytes.Clone(value), line: j.valueLine}, nil
	}
	text, err := jsontext.AppendFormat(make([]byte, 0, len(value)/2), value, jsonOptions...)
	return chunk{text: text, line: j.valueLine - lineBreaks}, err
}

// readElements reads an array or an object, and calls readElement for each element.
func (j *jsonSplitter) readElements(closing jsontext.Kind, readElement func() error) error {
	_, err := j.decoder.ReadToken()
	for err == nil && j.decoder.PeekKind() != closing {
		err = readElement()
	}
	if err == nil {
		_, err = j.decoder.ReadToken()
	}
	return err
}

func (j *jsonSplitter) splitArray(emit func(chunk) error) error {
	return j.readElements(']', func() error {
		item, err := j.readValue()
		if err != nil {
			return err
		}
		return emit(item)
	})
}

// splitObject emits each element of the member "items", and then the other members as one chunk.
func (j *jsonSplitter) splitObject() error {
	object := chunk{text: []byte("{"), line: j.valueLine}
	var list typedList
	err := j.readElements('}', func() error {
		name, err := j.readValue()
		if err != nil {
			return err
		}
		if len(object.text) > 1 {
			object.text = append(object.text, ',')
		}
		object.text = append(append(object.text, name.text...), ':')
		if string(name.text) == `"items"` && j.decoder.PeekKind() == '[' {
			object.text = append(object.text, "[]"...)
			list.setItemType(append(bytes.Clone(object.text), '}'))
			return j.splitArray(func(item chunk) error { return list.addItem(item, j.emit) })
		}
		value, err := j.readValue()
		if object.text = append(object.text, value.text...); len(object.text) > MaxObjectSize {
			return errorAtLine(object.line, errTooLarge)
		}
		return err
	})
	if err != nil {
		return err
	}
	object.text = append(object.text, '}')
	if err := list.flush(object.text, j.emit); err != nil {
		return err
	}
	return j.emit(object)
}

// A typedList gives a type to the items of a NodeList or PodList, which the API server
// sends without one.
type typedList struct {
	itemType    metav1.TypeMeta // zero until it is known
	pending     []chunk         // items without a kind that precede the list's kind
	pendingSize int
}

// setItemType sets itemType from header, which is the list without its items.
func (l *typedList) setItemType(header []byte) {
	listType, _ := readTypeMeta(header)
	l.itemType = itemTypeOf(listType)
}

func (l *typedList) addItem(c chunk, emit func(chunk) error) error {
	if c.itemType = l.itemType; c.itemType.Kind != "" || l.pendingSize >= MaxObjectSize {
		return emit(c)
	}
	if t, err := readTypeMeta(c.text); err != nil {
		return emit(c)
	} else if c.ownType = t; t.Kind != "" {
		return emit(c)
	}
	l.pending, l.pendingSize = append(l.pending, c), l.pendingSize+len(c.text)
	return nil
}

// flush emits the pending items, with the type that the complete header gives.
func (l *typedList) flush(header []byte, emit func(chunk) error) error {
	l.setItemType(header)
	for _, c := range l.pending {
		c.itemType = l.itemType
		if err := emit(c); err != nil {
			return err
		}
	}
	return nil
}
