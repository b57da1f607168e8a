package manifest

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
)

var (
	itemsKeyPattern = regexp.MustCompile(`^items:\s*(#.*)?\s*$`)
	listKindPattern = regexp.MustCompile(`(?m)^["']?kind["']?:\s*["']?(\w*)List\b`)
	anchorPattern   = regexp.MustCompile(`^\s*(- +)*([^\s:]+: +)?&[\w-]+(\s|$)`)
)

// splitYAMLDocument splits one YAML document. The entries of a top-level "items" key are separated
// by their indentation. Splitting stops at the first anchor, which later items may refer to, and at
// an item that inherits its kind from the list. The rest of the document is then one chunk.
func (s *splitter) splitYAMLDocument() error {
	d := yamlSplitter{document: chunk{line: s.line, format: yamlObject}, emit: s.emit, itemIndent: -1}
	var firstKey []byte
	for {
		// Concatenated kubectl outputs have no separator, so a repeated first key starts a new
		// document.
		lookahead, err := s.in.Peek(max(len(dumpTrailer), len(firstKey)))
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		if len(d.document.text) > 0 && isSeparator(lookahead) || len(firstKey) > 0 && bytes.HasPrefix(lookahead, firstKey) {
			break
		}
		lineNumber := s.line
		line, err := s.readLine()
		if err != nil {
			return err
		}
		if len(line) == 0 {
			break
		}
		if line[0] > '-' && kubectlErrorPattern.Match(line) {
			return errorAtLine(lineNumber, newKubectlError(line))
		}
		if len(d.document.text) == 0 && (bytes.HasPrefix(line, []byte("apiVersion:")) || bytes.HasPrefix(line, []byte("kind:"))) {
			firstKey = bytes.Clone(line[:bytes.IndexByte(line, ':')+1])
		}
		if err := d.addLine(line, lineNumber); err != nil {
			return err
		}
	}
	// kubectl prints a list's kind after its items, so a missing kind indicates truncation.
	if d.sawItems && !bytes.Contains(d.document.text, []byte("kind")) || d.emittedItem && !listKindPattern.Match(d.document.text) {
		return fmt.Errorf(`%w: the list that starts on line %d ends without "kind: List"`, errTruncated, d.document.line)
	}
	if err := d.finishItem(); err != nil {
		return err
	}
	return s.emit(d.document)
}

type yamlSplitter struct {
	emit        func(chunk) error
	document    chunk // all lines except those of emitted items
	item        chunk
	itemIndent  int  // column of the items' dashes; -1 before the first item
	hasKind     bool // the current item has a "kind"
	sawItems    bool
	inItems     bool
	emittedItem bool // at least one item was emitted
	stopped     bool // stopSplitting was called
}

func (d *yamlSplitter) addLine(line []byte, lineNumber int) error {
	if len(d.document.text) > MaxObjectSize {
		return errorAtLine(d.document.line, errTooLarge)
	}
	if len(d.item.text) > MaxObjectSize {
		return errorAtLine(d.item.line, errTooLarge)
	}
	if !d.stopped && bytes.IndexByte(line, '&') >= 0 && anchorPattern.Match(line) {
		d.stopSplitting()
	}
	rest := bytes.TrimLeft(line, " ")
	indent := len(line) - len(rest)
	if d.inItems && !isBlank(line) && (d.itemIndent < 0 || indent <= d.itemIndent) {
		if err := d.finishItem(); err != nil {
			return err
		}
		dash := rest[0] == '-' && (len(rest) == 1 || rest[1] <= ' ')
		if d.inItems = !d.stopped && dash && (d.itemIndent < 0 || indent == d.itemIndent); d.inItems {
			d.itemIndent, d.item, d.hasKind = indent, chunk{line: lineNumber, format: yamlItem}, false
		}
	}
	if d.item.line == 0 {
		d.document.text = append(d.document.text, line...)
		if !d.stopped && line[0] == 'i' && itemsKeyPattern.Match(line) {
			d.sawItems, d.inItems, d.itemIndent = true, true, -1
		}
		return nil
	}
	d.item.text = append(d.item.text, line...)
	if indent <= d.itemIndent+2 && bytes.Contains(line, []byte("kind")) {
		d.hasKind = true
	}
	return nil
}

// stopSplitting appends the current item to the document, as it will all later items.
func (d *yamlSplitter) stopSplitting() {
	if d.item.line > 0 { // preserve the line numbers of the remaining text
		d.document.line = d.item.line - bytes.Count(d.document.text, []byte("\n"))
	}
	d.document.text = append(d.document.text, d.item.text...)
	d.item, d.inItems, d.stopped = chunk{}, false, true
}

func (d *yamlSplitter) finishItem() error {
	item := d.item
	if item.line == 0 {
		return nil
	}
	if !d.hasKind && !d.emittedItem {
		d.stopSplitting()
		return nil
	}
	d.item, d.emittedItem = chunk{}, true
	return d.emit(item)
}
