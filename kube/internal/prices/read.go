package prices

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"regexp"

	"go.yaml.in/yaml/v3"

	"github.com/snug/snug/kube/internal/text"
)

// maxFileSize admits a list of every instance type of a cloud in every zone.
const maxFileSize = 32 << 20

// mappingPattern matches a line of YAML or JSON, but no row or title of a table.
var mappingPattern = regexp.MustCompile(`(?m)^\s*(([\w.-]+:\s+)?\{|["']?[\w.-]+["']?\s*:\s+["'$€£]*-?[\d.,]+(e[-+]?\d+)?["' $€£]*\s*(#.*)?$)`)

// mappingSearchSize is the number of leading bytes in which mappingPattern is searched.
const mappingSearchSize = 64 << 10

// Options select what is read from a file. The zero value reads a file with at most one region.
type Options struct {
	// Region selects the rows of a table that has a region column, ignoring case. It is
	// required if that column has several values. Rows with an empty region always apply.
	Region string
}

// Read reads a price list of at most 32 MiB. It is a YAML or JSON map from instance type
// to price, a table of those two columns, or a table whose header uses the names in
// fieldNames. Other columns are ignored. Of the prices in several zones, the highest applies.
func (o Options) Read(r io.Reader) (List, error) { return o.readList(r, false) }

// ReadCatalog is like Read, but also reads the size of each type: cpu, memory, and
// optionally gpus, pods and arch.
func (o Options) ReadCatalog(r io.Reader) (List, error) { return o.readList(r, true) }

func (o Options) readList(r io.Reader, isCatalog bool) (List, error) {
	data, err := io.ReadAll(io.LimitReader(text.NewReader(r), maxFileSize+1))
	if err != nil {
		return nil, err
	}
	if len(data) > maxFileSize {
		return nil, fmt.Errorf("the file is larger than the limit of %d MiB", maxFileSize>>20)
	}
	data = removeCodeFences(data)
	b := listBuilder{Options: o, list: List{}, isCatalog: isCatalog}
	if mappingPattern.Match(data[:min(len(data), mappingSearchSize)]) {
		err = b.readMap(data)
	} else {
		err = b.readTable(string(data))
	}
	if err != nil {
		return nil, err
	}
	if len(b.list) == 0 {
		return nil, errors.New(`no prices: expected lines such as "m5.xlarge: 0.192" or "m5.xlarge,0.192"`)
	}
	return b.list, nil
}

// removeCodeFences blanks the lines that surround a pasted Markdown block, in place.
func removeCodeFences(data []byte) []byte {
	result := data[:0]
	for line := range bytes.Lines(data) {
		if bytes.HasPrefix(line, []byte("```")) {
			line = []byte("\n")
		}
		result = append(result, line...)
	}
	return result
}

func (b *listBuilder) readMap(data []byte) error {
	var root yaml.Node
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	if err := decoder.Decode(&root); err != nil || len(root.Content) == 0 {
		return err
	}
	var next yaml.Node
	if err := decoder.Decode(&next); err == nil && next.Content[0].Tag != "!!null" {
		return fmt.Errorf("line %d: more than one YAML document", next.Line)
	} else if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	m := root.Content[0]
	if len(m.Content) == 2 && m.Content[1].Kind == yaml.MappingNode && !hasPriceKey(m.Content[1]) { // nested under one key, such as "prices"
		m = m.Content[1]
	}
	for i := 0; m.Kind == yaml.MappingNode && i < len(m.Content); i += 2 {
		if err := b.addMapEntry(m.Content[i], cmp.Or(m.Content[i+1].Alias, m.Content[i+1])); err != nil {
			return err
		}
	}
	return nil
}

// hasPriceKey reports whether the map m gives the prices of one type, as opposed to listing types.
func hasPriceKey(m *yaml.Node) bool {
	for i := 0; i < len(m.Content); i += 2 {
		if f, ok := findField(m.Content[i].Value); ok && f >= fieldPrice && f <= fieldReservedPrice {
			return true
		}
	}
	return false
}

// addMapEntry reads the value of one instance type: a price, or a map such as
// {on-demand: 0.34, spot: 0.12, cpu: 8, memory: 16Gi}.
func (b *listBuilder) addMapEntry(name, value *yaml.Node) error {
	e := entry{fieldType: name.Value, fieldPrice: value.Value}
	for i := 0; value.Kind == yaml.MappingNode && i < len(value.Content); i += 2 {
		key := value.Content[i]
		f, ok := findField(key.Value)
		if !ok || f == fieldRegion || f == fieldZone || e[f] != "" {
			return fmt.Errorf("line %d: the key %.40q is repeated or unknown: expected price, on-demand, spot, reserved, cpu, memory, allocatable_memory, gpus, pods or arch", key.Line, key.Value)
		}
		e[f] = cmp.Or(value.Content[i+1].Alias, value.Content[i+1]).Value
	}
	if cmp.Or(e[fieldPrice:fieldReservedPrice+1]...) == "" {
		return fmt.Errorf("line %d: %.40q has no price", name.Line, name.Value)
	}
	return withLine(name.Line, b.addEntry(e))
}

// withLine prefixes err, which may be nil, with a line number.
func withLine(line int, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("line %d: %w", line, err)
}
