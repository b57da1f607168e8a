package schedulerconfig

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	yamlv3 "go.yaml.in/yaml/v3"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	configv1 "k8s.io/kube-scheduler/config/v1"
	strictjson "sigs.k8s.io/json"
	"sigs.k8s.io/yaml"

	"github.com/snug/snug/kube/internal/text"
)

const (
	configKind = "KubeSchedulerConfiguration"
	// maxConfigBytes is also the size limit of a ConfigMap.
	maxConfigBytes = 1 << 20
)

// promptOrFence matches the lines that a copy from a terminal or a web page adds to a file: a shell
// prompt or a Markdown fence.
var promptOrFence = regexp.MustCompile("(?m)^(```|(PS .*|\\S*)[$>] ).*")

// Read reads one KubeSchedulerConfiguration from r. kube.ReadConfig documents the accepted formats.
func Read(r io.Reader) (*Config, error) {
	c, err := readConfig(r)
	if err != nil {
		return nil, fmt.Errorf("scheduler configuration: %w", err)
	}
	return c, nil
}

func readConfig(r io.Reader) (*Config, error) {
	data, err := io.ReadAll(io.LimitReader(text.NewReader(r), maxConfigBytes+1))
	if err != nil {
		return nil, err
	}
	if len(data) > maxConfigBytes {
		return nil, fmt.Errorf("larger than the limit of %d bytes", maxConfigBytes)
	}
	found, err := findInDocuments(promptOrFence.ReplaceAll(data, nil), false)
	switch {
	case err != nil:
		return nil, err
	case len(found) != 1:
		return nil, fmt.Errorf("found %d objects of kind %s, expected 1", len(found), configKind)
	}
	var file configv1.KubeSchedulerConfiguration
	if err := decodeStrict(found[0], &file); err != nil {
		return nil, err
	}
	return convertConfig(&file)
}

// findInDocuments returns, as JSON, the configurations in the YAML stream data. If embedded is
// true, data is a string field of another object, and Lists and ConfigMaps inside it are not
// searched.
func findInDocuments(data []byte, embedded bool) (found [][]byte, err error) {
	documents := utilyaml.NewYAMLReader(bufio.NewReader(bytes.NewReader(data)))
	for n := 1; ; n++ {
		document, err := documents.Read()
		if errors.Is(err, io.EOF) {
			return found, nil
		}
		if err == nil {
			document, err = convertToJSON(document)
		}
		if err == nil {
			found, err = findInObject(found, document, !embedded, !embedded)
		}
		if err != nil {
			return nil, fmt.Errorf("document %d: %w", n, err)
		}
	}
}

// convertToJSON converts one YAML or JSON document. An error quotes the offending line, because
// tabs and no-break spaces are hard to see.
func convertToJSON(document []byte) ([]byte, error) {
	if json.Valid(document) {
		return document, nil // YAML lacks some of JSON's escapes
	}
	err := validateAliasExpansion(document)
	var converted []byte
	if err == nil {
		converted, err = yaml.YAMLToJSONStrict(document)
	}
	if err == nil {
		return converted, nil
	}
	if m := yamlErrorLine.FindStringSubmatch(err.Error()); m != nil {
		lines := bytes.Split(document, []byte("\n"))
		if n, _ := strconv.Atoi(m[1]); n >= 1 && n <= len(lines) {
			err = fmt.Errorf("%w, near %.80q", err, lines[n-1])
		}
	}
	return nil, err
}

var yamlErrorLine = regexp.MustCompile(`^yaml: line (\d+):`)

// validateAliasExpansion rejects a document that would exceed maxConfigBytes once its aliases were
// expanded. The YAML decoder limits the number of aliases, but not the size of their targets.
func validateAliasExpansion(document []byte) error {
	if !bytes.Contains(document, []byte("&")) {
		return nil
	}
	var root yamlv3.Node
	if err := yamlv3.Unmarshal(document, &root); err != nil {
		return err
	}
	remainingBytes := maxConfigBytes
	// This is a loop and not recursion, because an alias may refer to its own ancestor.
	for stack := []*yamlv3.Node{&root}; len(stack) > 0; {
		n := stack[len(stack)-1]
		if stack = append(stack[:len(stack)-1], n.Content...); n.Alias != nil {
			stack = append(stack, n.Alias)
		}
		if remainingBytes -= len(n.Value) + len(n.Content); remainingBytes < 0 {
			return fmt.Errorf("YAML aliases expand past the limit of %d bytes", maxConfigBytes)
		}
	}
	return nil
}

func findInObject(found [][]byte, object []byte, searchItems, searchStrings bool) ([][]byte, error) {
	var wrapper struct {
		Kind  string
		Items []json.RawMessage
		Data  map[string]string
		Spec  struct{ RawConfig string }
	}
	// Other kinds may give these fields other types, so the error is ignored and the fields that
	// decode are used.
	_ = json.Unmarshal(object, &wrapper)
	if wrapper.Kind == configKind {
		return append(found, object), nil
	}
	if searchItems {
		for i, item := range wrapper.Items {
			var err error
			if found, err = findInObject(found, item, false, true); err != nil {
				return nil, fmt.Errorf("items[%d]: %w", i, err)
			}
		}
	}
	embedded := map[string]string{"spec.rawConfig": wrapper.Spec.RawConfig}
	for key, value := range wrapper.Data {
		embedded[fmt.Sprintf("data[%q]", key)] = value
	}
	for _, path := range slices.Sorted(maps.Keys(embedded)) {
		if searchStrings && strings.Contains(embedded[path], configKind) {
			inner, err := findInDocuments([]byte(embedded[path]), true)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", path, err)
			}
			found = append(found, inner...)
		}
	}
	return found, nil
}

func decodeStrict[T any](data []byte, into *T) error {
	if len(data) == 0 {
		return nil
	}
	unknown, err := strictjson.UnmarshalStrict(data, into)
	if err == nil && len(unknown) > 0 {
		err = unknown[0]
	}
	if typeError, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return fmt.Errorf("%s: got %s, expected %s", cmp.Or(typeError.Field, "value"), describeValue(typeError.Value), describeType(typeError.Type))
	}
	return err
}

// describeValue converts the JSON decoder's description of a value to YAML's terms.
func describeValue(value string) string {
	if number, ok := strings.CutPrefix(value, "number "); ok {
		return number
	}
	return "a " + cmp.Or(map[string]string{"array": "list", "object": "mapping", "bool": "boolean"}[value], value)
}

func describeType(t reflect.Type) string {
	switch t.Kind() {
	case reflect.Slice:
		return "a list"
	case reflect.Struct, reflect.Map:
		return "a mapping"
	case reflect.Bool:
		return "true or false"
	case reflect.String:
		return "a string"
	default:
		return "a whole number"
	}
}
