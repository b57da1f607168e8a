package manifest

import (
	"bytes"
	"cmp"
	"encoding/json"
	"encoding/json/jsontext"
	jsonv2 "encoding/json/v2"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/snug/snug/kube/internal/kinds"
)

// maxListDepth is the maximum nesting depth of lists inside lists.
const maxListDepth = 8

// A record is one object, encoded for the spool.
type record struct {
	kind      int
	key       string
	data      []byte
	labelRefs labelRefs
}

// A decodeResult holds the records, warnings and error of one chunk.
type decodeResult struct {
	records  []record
	custom   []*CustomWorkload
	warnings []string
	err      error
	line     int
}

var yamlErrorPattern = regexp.MustCompile(`^yaml: line (\d+): `)

// decodeChunk parses c. An object that has metadata but no kind gets defaultType.
func decodeChunk(c chunk, defaultType metav1.TypeMeta) decodeResult {
	d := decodeResult{line: c.line}
	text := c.text
	if c.format != jsonObject {
		var err error
		if text, err = yaml.YAMLToJSON(text); err != nil {
			message := strings.TrimPrefix(err.Error(), "yaml: ")
			if m := yamlErrorPattern.FindStringSubmatch(err.Error()); m != nil {
				n, _ := strconv.Atoi(m[1])
				c.line, message = c.line+n-1, err.Error()[len(m[0]):]
			}
			return decodeResult{err: errorAtLine(c.line, fmt.Errorf("invalid YAML: %s", message))}
		}
	}
	var err error
	if c.ownType.Kind != "" && !strings.HasSuffix(c.ownType.Kind, "List") {
		err = d.decodeObject(text, c.ownType)
	} else {
		err = d.decodeValue(text, cmp.Or(c.itemType, defaultType), 0)
	}
	if err != nil {
		d.err = errorAtLine(c.line, err)
	}
	return d
}

// decodeValue decodes text, which is the JSON of an object, a list or an array. An object without a
// kind gets defaultType.
func (d *decodeResult) decodeValue(text []byte, defaultType metav1.TypeMeta, depth int) error {
	if depth > maxListDepth {
		return fmt.Errorf("lists are nested more than %d deep", maxListDepth)
	}
	var list struct{ Items []json.RawMessage }
	t, err := readTypeMeta(text)
	if t.Kind == "" && (depth > 0 || bytes.Contains(text, []byte(`"metadata"`))) {
		t = defaultType
	}
	switch {
	case text[0] == '[':
		err = json.Unmarshal(text, &list.Items)
	case err != nil:
	case t.Kind == "":
		err = notObjectsError(`not a Kubernetes object: it has no "kind"`)
	case strings.HasSuffix(t.Kind, "List"):
		err = json.Unmarshal(text, &list)
		defaultType = cmp.Or(itemTypeOf(t), defaultType)
	default:
		err = d.decodeObject(text, t)
	}
	for i := 0; err == nil && i < len(list.Items); i++ {
		err = d.decodeValue(list.Items[i], defaultType, depth+1)
	}
	return err
}

func (d *decodeResult) decodeObject(text []byte, t metav1.TypeMeta) error {
	if t.Kind == "Status" && t.APIVersion == "v1" {
		var status metav1.Status
		_ = json.Unmarshal(text, &status) // a Status is an error even if it is malformed
		return fmt.Errorf("%w: the API server returned the error %.200q", errKubectlFailed, status.Message)
	}
	index := findKindIndex(t)
	if index < 0 {
		if isMisspelledKind(t) {
			d.warnings = append(d.warnings, fmt.Sprintf("skipped the kind %.40q, which apiVersion %.40q does not have", t.Kind, t.APIVersion))
		}
		workload, err := decodeCustomWorkload(text, t)
		if workload != nil {
			d.custom = append(d.custom, workload)
		}
		return err
	}
	if versions := kinds.All[index].Versions; versions != nil && t.APIVersion != "" && !slices.Contains(versions, t.GroupVersionKind().Version) {
		d.warnings = append(d.warnings, fmt.Sprintf("skipped a %s of apiVersion %.40q: only %s is read", t.Kind, t.APIVersion, versions[0]))
		return nil
	}
	r, unknown, err := encodeRecord(&kinds.All[index], text, t, d.line)
	if err != nil {
		var named struct {
			Metadata struct{ Namespace, Name string }
		}
		_ = json.Unmarshal(text, &named) // a partial name is still useful in the error
		name := strings.Trim(named.Metadata.Namespace+"/"+named.Metadata.Name, "/")
		return fmt.Errorf("%s: %w", strings.TrimSpace(t.Kind+" "+name), err)
	}
	for _, field := range unknown {
		d.warnings = append(d.warnings, fmt.Sprintf("ignored the unknown field %s of a %s", field, t.Kind))
	}
	r.kind = index
	d.records = append(d.records, r)
	return nil
}

// decoderPool holds the decoders of readTypeMeta. Creating one costs more than reading two fields.
var decoderPool = sync.Pool{New: func() any { return new(jsontext.Decoder) }}

// readTypeMeta returns the apiVersion and kind of a JSON object. It stops reading once it has both.
func readTypeMeta(text []byte) (t metav1.TypeMeta, err error) {
	decoder := decoderPool.Get().(*jsontext.Decoder)
	defer decoderPool.Put(decoder)
	decoder.Reset(bytes.NewBuffer(text), jsonOptions...)
	if token, _ := decoder.ReadToken(); token.Kind() != '{' {
		return t, notObjectsError(fmt.Sprintf("not a Kubernetes object: %.40s", text))
	}
	for err == nil && (t.Kind == "" || t.APIVersion == "") && decoder.PeekKind() != '}' {
		var name jsontext.Token
		switch name, err = decoder.ReadToken(); {
		case err != nil:
		case name.String() == "kind":
			err = jsonv2.UnmarshalDecode(decoder, &t.Kind)
		case name.String() == "apiVersion":
			err = jsonv2.UnmarshalDecode(decoder, &t.APIVersion)
		default:
			err = decoder.SkipValue()
		}
	}
	return t, err
}
