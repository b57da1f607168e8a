package object

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/snug/snug/kube/internal/kinds"
)

// NamespaceOf returns obj's namespace, or "default" if the manifest omits it.
func NamespaceOf(obj metav1.Object) string {
	return cmp.Or(obj.GetNamespace(), metav1.NamespaceDefault)
}

// IsPersisted reports whether obj has been stored by an API server. Defaulting that
// the server performs only on creation must not be repeated for such an object.
func IsPersisted(obj metav1.Object) bool { return obj.GetUID() != "" }

// FirstValue returns the first non-empty value that m has for one of keys.
func FirstValue(m map[string]string, keys ...string) string {
	for _, key := range keys {
		if value := m[key]; value != "" {
			return value
		}
	}
	return ""
}

// ShortName returns the part of name after its last slash.
func ShortName(name string) string { return name[strings.LastIndex(name, "/")+1:] }

// ParseCount parses a decimal integer from 0 to 2^31-1, as labels and annotations hold them.
func ParseCount(text string) (int, bool) {
	if text == "" {
		return 0, false // the most common case, for which strconv would allocate an error
	}
	count, err := strconv.ParseUint(text, 10, 31)
	if err != nil {
		return 0, false
	}
	return int(count), true
}

// ValidateLabelKeys returns an error that names field if set has an empty key.
func ValidateLabelKeys(field string, set map[string]string) error {
	if _, ok := set[""]; ok {
		return errors.New(field + " has an empty key")
	}
	return nil
}

// DecodeSpec decodes the spec field of a custom resource.
func DecodeSpec[T any](obj *unstructured.Unstructured) (T, error) {
	var decoded struct {
		Spec T `json:"spec"`
	}
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(obj.Object, &decoded); err != nil {
		return decoded.Spec, fmt.Errorf("spec: %w", err)
	}
	return decoded.Spec, nil
}

// builtInOwnerGroups maps each kind that is known to re-create a pod to its API group.
var builtInOwnerGroups = map[string]string{
	kinds.ReplicaSet: "apps", kinds.Deployment: "apps", kinds.StatefulSet: "apps", kinds.DaemonSet: "apps",
	kinds.Job: "batch", kinds.ReplicationController: "",
}

// OwnerOf returns obj's controller, and whether that is a custom kind, which is not
// known to re-create pods. It also accepts a built-in owner that lacks controller: true
// or an apiVersion, as in hand-written manifests.
func OwnerOf(obj metav1.Object) (owner Ref, custom bool) {
	if controller := metav1.GetControllerOfNoCopy(obj); controller != nil {
		return Ref{controller.Kind, NamespaceOf(obj), controller.Name}, !isBuiltInOwner(*controller)
	}
	for _, reference := range obj.GetOwnerReferences() {
		if isBuiltInOwner(reference) {
			return Ref{reference.Kind, NamespaceOf(obj), reference.Name}, false
		}
	}
	return Ref{}, false
}

func isBuiltInOwner(owner metav1.OwnerReference) bool {
	expectedGroup, known := builtInOwnerGroups[owner.Kind]
	group, _, hasGroup := strings.Cut(owner.APIVersion, "/")
	return known && (!hasGroup || group == expectedGroup || group == "extensions")
}
