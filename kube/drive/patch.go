package drive

import (
	"cmp"
	"context"
	"encoding/json"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"

	"github.com/snug/snug/kube/internal/kinds"
)

// requestTimeout bounds one write, including its retries.
const requestTimeout = 30 * time.Second

// A patchClient is the part of a typed client that [patchObject] uses.
type patchClient[T kinds.Object] interface {
	Get(context.Context, string, metav1.GetOptions) (T, error)
	Patch(context.Context, string, types.PatchType, []byte, metav1.PatchOptions, ...string) (T, error)
}

// patchObject applies mutate to the latest state of the named object, in one request with
// the resource version as a precondition, and retries on a conflict. It returns the new
// resource version, or "" if the object does not exist.
//
// The request is not cancelled with ctx, because it could still take effect after the
// cleanup had listed the marks.
func patchObject[T kinds.Object](ctx context.Context, client patchClient[T], name string, mutate func(T)) (version string, err error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), requestTimeout)
	defer cancel()
	err = retry.RetryOnConflict(wait.Backoff{Steps: 10, Duration: 10 * time.Millisecond, Factor: 1.5, Jitter: 0.5}, func() error {
		before, err := client.Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		after := before.DeepCopyObject().(T)
		mutate(after)
		version = before.GetResourceVersion()
		if equality.Semantic.DeepEqual(before, after) {
			return nil
		}
		before.SetResourceVersion("") // puts the version into the patch, as a precondition
		// Kubernetes' types rely on the omitempty semantics of encoding/json v1.
		from, errFrom := json.Marshal(before)
		to, errTo := json.Marshal(after)
		patch, err := strategicpatch.CreateTwoWayMergePatch(from, to, before)
		if err := cmp.Or(errFrom, errTo, err); err != nil {
			return err
		}
		if after, err = client.Patch(ctx, name, types.StrategicMergePatchType, patch, metav1.PatchOptions{}); err == nil {
			version = after.GetResourceVersion()
		}
		return err
	})
	if apierrors.IsNotFound(err) {
		return "", nil
	}
	return version, err
}
