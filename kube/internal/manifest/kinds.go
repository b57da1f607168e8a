package manifest

import (
	"io"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/snug/snug/kube/internal/kinds"
)

var pathAbbreviations = strings.NewReplacer("pvcs", "persistentvolumeclaims", "pvs", "persistentvolumes")

// inferTypeFromPath returns the type that a path in a support bundle implies, as in
// nodes.json and pods/default.json. Older bundles omit the type from the objects.
// Custom resources are not inferred, because their names do not identify an API group.
func inferTypeFromPath(file string) metav1.TypeMeta {
	for _, name := range []string{strings.TrimSuffix(filepath.Base(file), filepath.Ext(file)), filepath.Base(filepath.Dir(file))} {
		name = pathAbbreviations.Replace(strings.ReplaceAll(name, "-", ""))
		for _, k := range kinds.All {
			if strings.EqualFold(name, k.Name+"s") && k.Name != kinds.PodGroup {
				return metav1.TypeMeta{Kind: k.Name}
			}
		}
	}
	return metav1.TypeMeta{}
}

// itemTypeOf returns the type of the items of a typed list, such as a PodList, or else the zero value.
func itemTypeOf(listType metav1.TypeMeta) metav1.TypeMeta {
	if kind, isList := strings.CutSuffix(listType.Kind, "List"); isList && kind != "" {
		return metav1.TypeMeta{APIVersion: listType.APIVersion, Kind: kind}
	}
	return metav1.TypeMeta{}
}

// findKindIndex returns the index of t in kinds.All, or -1. Custom resources reuse names
// such as Node and Service, so the API group must match unless t has no apiVersion.
func findKindIndex(t metav1.TypeMeta) int {
	group := t.GroupVersionKind().Group
	return slices.IndexFunc(kinds.All, func(k kinds.Kind) bool {
		return strings.EqualFold(k.Name, t.Kind) && (k.Group == group || t.APIVersion == "")
	})
}

// otherCoreKinds are the kinds of apiVersion v1 that do not affect scheduling.
var otherCoreKinds = []string{
	"Binding", "ComponentStatus", "ConfigMap", "Endpoints", "Event", "LimitRange",
	"PodTemplate", "ResourceQuota", "Secret", "ServiceAccount",
}

// isMisspelledKind reports whether t, which is not in kinds.All, is probably a typo.
func isMisspelledKind(t metav1.TypeMeta) bool {
	return t.Kind == kinds.Pod || t.APIVersion == "v1" && !slices.Contains(otherCoreKinds, t.Kind)
}

// knownKindPattern matches a kind of kinds.All or its list, and the fields that identify a
// node or a pod without a kind.
var knownKindPattern = sync.OnceValue(func() *regexp.Regexp {
	var names []string
	for _, k := range kinds.All {
		names = append(names, k.Name)
	}
	return regexp.MustCompile(`kind["']?\s*:\s*["']?(?i:` + strings.Join(names, "|") + `)(List)?\b|(allocatable|containers)["']?\s*:`)
})

// A prefixRecorder keeps a copy of what it reads from r, so that a file which turns out to
// be malformed can be searched for known kinds.
type prefixRecorder struct {
	r         io.Reader
	prefix    []byte
	isStopped bool // prefix is incomplete
}

func (p *prefixRecorder) Read(buffer []byte) (int, error) {
	n, err := p.r.Read(buffer)
	if !p.isStopped {
		p.prefix = append(p.prefix, buffer[:n]...)
	}
	if len(p.prefix) > MaxObjectSize || err != nil && err != io.EOF {
		p.stop()
	}
	return n, err
}

func (p *prefixRecorder) stop() { p.prefix, p.isStopped = nil, true }

// mayContainKnownKind reads the rest of the input. It returns true if the input matches
// knownKindPattern, is larger than MaxObjectSize, or cannot be read.
func (p *prefixRecorder) mayContainKnownKind() bool {
	_, _ = io.CopyN(io.Discard, p, MaxObjectSize+1) // an error stops p
	return p.isStopped || knownKindPattern().Match(p.prefix)
}
