package dra

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"strconv"
	"strings"

	resourcev1 "k8s.io/api/resource/v1"
	draapi "k8s.io/dynamic-resource-allocation/api"
	"k8s.io/dynamic-resource-allocation/cel"

	"github.com/snug/snug/kube/internal/collections"
)

// A selector is a compiled CEL expression, with its cached result for each deviceKind. Two devices
// have the same kind if they are equal in every field that the expression can read.
type selector struct {
	compiled cel.CompilationResult
	results  collections.Memo[deviceKind, selectorResult]

	attributes    []string // the attribute names that it reads, without their domains
	readsAll      bool     // the attributes that it reads cannot be determined from its text
	readsCapacity bool     // it may read a capacity
}

type deviceKind struct {
	driver     string
	attributes string
	capacities *capacities
}

type selectorResult struct {
	matches bool
	err     error
}

// fieldAccessPattern matches the common ways to read one field of the device, such as
// device.attributes["gpu.nvidia.com"].type. The last group is not empty if the name may be a
// method.
var fieldAccessPattern = regexp.MustCompile(`\bdevice\.(?:driver|allowMultipleAllocations|capacity|` +
	`attributes\[(?:"[\w.-]+"|'[\w.-]+')\](?:\.(\w+)|\["(\w+)"\]|\['(\w+)'\]))(\s*[(/])?`)

var deviceVariablePattern = regexp.MustCompile(`\bdevice\b`)

func newSelector(expression string) *selector {
	compiler := cel.GetCompiler(cel.Features{EnableConsumableCapacity: true})
	s := &selector{compiled: compiler.CompileCELExpression(expression, cel.Options{DisableCostEstimation: true})}
	for _, m := range fieldAccessPattern.FindAllStringSubmatch(expression, -1) {
		s.attributes = append(s.attributes, m[1]+m[2]+m[3])
		s.readsAll = s.readsAll || m[4] != ""
	}
	s.readsAll = s.readsAll || deviceVariablePattern.MatchString(fieldAccessPattern.ReplaceAllString(expression, " "))
	s.readsCapacity = s.readsAll || strings.Contains(expression, "capacity") || strings.Contains(expression, "allowMultipleAllocations")
	return s
}

func (s *selector) deviceKindOf(d *device) deviceKind {
	kind := deviceKind{driver: d.id.Driver}
	if s.readsCapacity {
		kind.capacities = d.capacities
	}
	var buf [128]byte
	text := buf[:0]
	for _, handle := range d.attributes {
		a := handle.Value()
		if s.readsAll || slices.Contains(s.attributes, trimDomain(a.name)) {
			text = append(append(text, a.name...), 0, byte(a.kind))
			text = append(append(strconv.AppendInt(text, int64(len(a.value)), 10), ':'), a.value...)
		}
	}
	kind.attributes = string(text)
	return kind
}

func (s *selector) evaluateDevice(d *device) selectorResult {
	if s.compiled.Error != nil {
		return selectorResult{err: s.compiled.Error}
	}
	attributes := make(map[resourcev1.QualifiedName]resourcev1.DeviceAttribute, len(d.attributes))
	for _, handle := range d.attributes {
		a := handle.Value()
		attributes[resourcev1.QualifiedName(a.name)] = a.toAPI()
	}
	// The evaluator takes the allocator's internal types, which can only be converted
	// as part of a slice.
	var slice draapi.ResourceSlice
	err := draapi.Convert_v1_ResourceSlice_To_api_ResourceSlice(&resourcev1.ResourceSlice{Spec: resourcev1.ResourceSliceSpec{
		Driver: d.id.Driver, Devices: []resourcev1.Device{{Attributes: attributes, Capacity: d.capacities.byName}},
	}}, &slice, nil)
	if err != nil {
		return selectorResult{err: err}
	}
	input := cel.Device{
		Driver: d.id.Driver, AllowMultipleAllocations: &d.capacities.shareable, LookupUniqueString: slice.LookupUniqueString,
		Attributes: slice.Spec.Devices[0].Attributes, Capacity: slice.Spec.Devices[0].Capacity,
	}
	// The compiler has limited the cost of an evaluation, so no deadline is needed.
	matches, _, err := s.compiled.DeviceMatches(context.Background(), input)
	return selectorResult{matches, err}
}

// matchesSelectors evaluates selectors in order, and stops at the first that rejects d.
func (r *Reader) matchesSelectors(d *device, selectors []resourcev1.DeviceSelector) (bool, error) {
	for _, in := range selectors {
		if in.CEL == nil {
			return false, errors.New("it is not a CEL expression")
		}
		s := r.selectors.GetOrCompute(in.CEL.Expression, func() *selector { return newSelector(in.CEL.Expression) })
		result := s.results.GetOrCompute(s.deviceKindOf(d), func() selectorResult { return s.evaluateDevice(d) })
		if !result.matches {
			return false, result.err
		}
	}
	return true, nil
}
