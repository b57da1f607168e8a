// Package live lists and watches a cluster's objects through its API server. It changes nothing.
package live

import (
	"context"
	"encoding/json/v2"
	"fmt"
	"path"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/restmapper"

	"github.com/snug/snug/kube/internal/kinds"
)

// pageSize is the number of objects in one response, as for kubectl get.
const pageSize = "500"

// A Server is an API server and the resources that it serves.
type Server struct {
	client rest.Interface

	// Version is that of Kubernetes, such as "v1.34.3".
	Version string

	// Resources is what [DiscoverResources] returns.
	Resources []Resource
}

// A Resource is an API resource that a server has for one of [kinds.All].
type Resource struct {
	schema.GroupVersionResource
	Requirement kinds.Requirement
	ListOnly    bool // as in [kinds.Kind]
}

// Connect asks a server which of the kinds that the adapter reads it has.
func Connect(config *rest.Config) (*Server, error) {
	config = rest.CopyConfig(config)
	config.QPS = -1 // requests are made one at a time
	client, err := discovery.NewDiscoveryClientForConfig(config)
	if err != nil {
		return nil, err
	}
	version, err := client.ServerVersion()
	if err != nil {
		return nil, err
	}
	resources, err := DiscoverResources(client)
	return &Server{client.RESTClient(), version.GitVersion, resources}, err
}

// DiscoverResources returns the resources of the kinds that the adapter reads, each in the server's
// preferred version. It leaves out those that the server lacks, or has only in a version
// with another schema.
func DiscoverResources(client discovery.DiscoveryInterface) ([]Resource, error) {
	groups, err := restmapper.GetAPIGroupResources(client)
	if err != nil {
		return nil, err
	}
	mapper := restmapper.NewDiscoveryRESTMapper(groups)
	var resources []Resource
	for _, kind := range kinds.All {
		mapping, err := mapper.RESTMapping(kind.GroupKind(), kind.Versions...)
		if err == nil {
			resources = append(resources, Resource{mapping.Resource, kind.Requirement, kind.ListOnly})
		} else if !meta.IsNoMatchError(err) {
			return nil, err
		}
	}
	return resources, nil
}

// List calls visit with each page of the objects of r in all namespaces, as a JSON list.
func (s *Server) List(ctx context.Context, r Resource, visit func(page []byte) error) error {
	url := path.Join("/apis", r.Group, r.Version, r.Resource)
	if r.Group == "" {
		url = path.Join("/api", r.Version, r.Resource)
	}
	for token := ""; ; {
		request := s.client.Get().AbsPath(url).SetHeader("Accept", "application/json").Param("limit", pageSize)
		if token != "" {
			request = request.Param("continue", token)
		}
		result := request.Do(ctx)
		page, _ := result.Raw() // result.Error returns the same error with the server's message
		if err := result.Error(); err != nil {
			return fmt.Errorf("listing %s: %w", r.GroupResource(), err)
		}
		var list struct {
			Metadata metav1.ListMeta `json:"metadata"`
		}
		if err := json.Unmarshal(page, &list); err != nil {
			return fmt.Errorf("listing %s: %w", r.GroupResource(), err)
		}
		if err := visit(page); err != nil || list.Metadata.Continue == "" {
			return err
		}
		token = list.Metadata.Continue
	}
}
