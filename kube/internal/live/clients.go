package live

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"sync"

	appsv1 "k8s.io/api/apps/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/snug/snug/kube/internal/kinds"
)

// A run may taint several hundred nodes at once, which would take minutes at client-go's
// default of 5 requests per second. These are kube-scheduler's limits.
const (
	defaultQPS   = 50
	defaultBurst = 100
)

// Clients are the typed and the dynamic client of one cluster.
type Clients struct {
	Typed   kubernetes.Interface
	Dynamic dynamic.Interface
}

// NewClients returns the clients for config, without contacting the cluster.
func NewClients(config *rest.Config) (clients Clients, err error) {
	config = rest.CopyConfig(config)
	config.QPS, config.Burst = cmp.Or(config.QPS, defaultQPS), cmp.Or(config.Burst, defaultBurst)
	if clients.Typed, err = kubernetes.NewForConfig(config); err != nil {
		return Clients{}, err
	}
	clients.Dynamic, err = dynamic.NewForConfig(config)
	return clients, err
}

// FindMissingHandoverPermission returns the first permission, such as "patch deployments",
// that a handover needs in all namespaces and the client lacks. It returns "" if there is none.
func (c Clients) FindMissingHandoverPermission(ctx context.Context) (string, error) {
	permissions := []authorizationv1.ResourceAttributes{
		{Verb: "patch", Group: appsv1.GroupName, Resource: "deployments"},
		{Verb: "get", Group: appsv1.GroupName, Resource: "deployments"},
		{Verb: "patch", Resource: "pods"},
		{Verb: "get", Resource: "pods"},
	}
	for _, kind := range kinds.All {
		if kind.Requirement == kinds.RequiredToSurge {
			permissions = append(permissions, authorizationv1.ResourceAttributes{Verb: "list", Group: kind.Group, Resource: strings.ToLower(kind.Name) + "s"})
		}
	}
	missing, errs := make([]string, len(permissions)), make([]error, len(permissions))
	var reviews sync.WaitGroup
	for i, permission := range permissions {
		reviews.Go(func() {
			review := &authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &permission}}
			review, err := c.Typed.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx, review, metav1.CreateOptions{})
			if err != nil {
				errs[i] = fmt.Errorf("checking the permission to %s %s: %w", permission.Verb, permission.Resource, err)
			} else if !review.Status.Allowed {
				missing[i] = permission.Verb + " " + permission.Resource
			}
		})
	}
	reviews.Wait()
	return cmp.Or(missing...), cmp.Or(errs...)
}
