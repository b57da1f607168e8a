package convert

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"sync"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	resourcehelper "k8s.io/component-helpers/resource"

	"github.com/snug/snug/kube/internal/object"
	"github.com/snug/snug/kube/internal/resources"
	"github.com/snug/snug/kube/internal/selectors"
)

// podPool holds the pods that applyDefaults overwrites. A v1.Pod takes more than a kilobyte.
var podPool = sync.Pool{New: func() any { return new(v1.Pod) }}

// applyDefaults overwrites pod with a copy of original that has the API server's defaults for the
// fields that scheduling reads. The copy shares the fields that it does not change.
func applyDefaults(pod, original *v1.Pod) error {
	if err := validateQuantities(original); err != nil {
		return err
	}
	*pod = *original
	pod.Namespace = object.NamespaceOf(original)
	spec := &pod.Spec
	spec.SchedulerName = cmp.Or(spec.SchedulerName, v1.DefaultSchedulerName)
	spec.InitContainers = defaultContainers(spec.InitContainers, spec.HostNetwork)
	spec.Containers = defaultContainers(spec.Containers, spec.HostNetwork)
	spec.Overhead = resources.RoundToMilli(spec.Overhead)
	if r := spec.Resources; r != nil {
		spec.Resources = &v1.ResourceRequirements{Requests: resources.RoundToMilli(r.Requests), Limits: resources.RoundToMilli(r.Limits)}
		defaultPodLevelResources(pod)
	}
	if spec.Affinity != nil && !object.IsPersisted(original) {
		spec.Affinity = spec.Affinity.DeepCopy()
		for _, term := range listPodAffinityTerms(spec.Affinity) {
			term.LabelSelector = selectors.WithLabelKeys(term.LabelSelector, term.MatchLabelKeys, metav1.LabelSelectorOpIn, pod.Labels)
			term.LabelSelector = selectors.WithLabelKeys(term.LabelSelector, term.MismatchLabelKeys, metav1.LabelSelectorOpNotIn, pod.Labels)
		}
	}
	return nil
}

// validateQuantities validates every quantity that may enter the sum of pod's requests.
func validateQuantities(pod *v1.Pod) (err error) {
	validateLists := func(field, name string, lists ...v1.ResourceList) {
		for _, list := range lists {
			if listErr := resources.ValidateList(list); listErr != nil && err == nil {
				if name != "" {
					field = fmt.Sprintf("%s %q", field, name)
				}
				err = fmt.Errorf("%s: %w", field, listErr)
			}
		}
	}
	for _, containers := range [][]v1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i := range containers {
			c := &containers[i]
			validateLists("container", c.Name, c.Resources.Requests, c.Resources.Limits)
		}
	}
	validateLists("spec.overhead", "", pod.Spec.Overhead)
	if r := pod.Spec.Resources; r != nil {
		validateLists("spec.resources", "", r.Requests, r.Limits)
	}
	for _, statuses := range [][]v1.ContainerStatus{pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses} {
		for i := range statuses {
			s := &statuses[i]
			validateLists("status of container", s.Name, s.AllocatedResources)
			if s.Resources != nil {
				validateLists("status of container", s.Name, s.Resources.Requests)
			}
		}
	}
	for _, extra := range pod.Status.ExtraNodeAllocatableResources {
		validateLists("status.extraNodeAllocatableResources", "", extra.Requests)
	}
	validateLists("status.allocatedResources", "", pod.Status.AllocatedResources)
	if r := pod.Status.Resources; r != nil {
		validateLists("status.resources", "", r.Requests)
	}
	return err
}

func defaultContainers(original []v1.Container, hostNetwork bool) []v1.Container {
	defaulted := slices.Clone(original)
	for i := range defaulted {
		c := &defaulted[i]
		c.Resources.Limits = resources.RoundToMilli(c.Resources.Limits)
		c.Resources.Requests = withMissing(resources.RoundToMilli(c.Resources.Requests), c.Resources.Limits, nil)
		if hostNetwork {
			c.Ports = slices.Clone(c.Ports)
			for j := range c.Ports {
				c.Ports[j].HostPort = cmp.Or(c.Ports[j].HostPort, c.Ports[j].ContainerPort)
			}
		}
	}
	return defaulted
}

// withMissing returns list plus the entries of defaults that it lacks and that filter, if not nil,
// accepts. It modifies neither list.
func withMissing(list, defaults v1.ResourceList, filter func(v1.ResourceName) bool) v1.ResourceList {
	var merged v1.ResourceList
	for name, q := range defaults {
		if _, ok := list[name]; !ok && (filter == nil || filter(name)) {
			if merged == nil {
				merged = v1.ResourceList{}
			}
			merged[name] = q
		}
	}
	if merged == nil {
		return list
	}
	maps.Copy(merged, list)
	return merged
}

// defaultPodLevelResources completes spec.resources from the containers, as the API server does.
func defaultPodLevelResources(pod *v1.Pod) {
	r := pod.Spec.Resources
	complete := object.IsPersisted(pod)
	for name := range r.Limits {
		_, requested := r.Requests[name]
		complete = complete && requested
	}
	if complete || len(r.Requests)+len(r.Limits) == 0 {
		return
	}
	var none resourcehelper.PodResourcesOptions
	requests := resourcehelper.AggregateContainerRequests(pod, none)
	limits := resourcehelper.AggregateContainerLimits(pod, none)
	r.Limits = withMissing(r.Limits, limits, func(name v1.ResourceName) bool {
		_, requested := r.Requests[name]
		return resources.IsHugePages(name) && !requested
	})
	r.Requests = withMissing(r.Requests, requests, func(name v1.ResourceName) bool {
		return name == v1.ResourceCPU || name == v1.ResourceMemory
	})
	r.Requests = withMissing(r.Requests, r.Limits, resourcehelper.IsSupportedPodLevelResource)

	// A resource that every container limits is limited for the pod too.
	for name, limit := range limits {
		if request := r.Requests[name]; request.Cmp(limit) > 0 {
			limits[name] = request
		}
	}
	containers := slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers)
	r.Limits = withMissing(r.Limits, limits, func(name v1.ResourceName) bool {
		_, requested := r.Requests[name]
		return requested && !slices.ContainsFunc(containers, func(c v1.Container) bool {
			_, limited := c.Resources.Limits[name]
			return !limited
		})
	})
}

// listPodAffinityTerms lists every inter-pod term, required or preferred.
func listPodAffinityTerms(a *v1.Affinity) []*v1.PodAffinityTerm {
	var terms []*v1.PodAffinityTerm
	appendTerms := func(required []v1.PodAffinityTerm, preferred []v1.WeightedPodAffinityTerm) {
		for i := range required {
			terms = append(terms, &required[i])
		}
		for i := range preferred {
			terms = append(terms, &preferred[i].PodAffinityTerm)
		}
	}
	if a != nil && a.PodAffinity != nil {
		appendTerms(a.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution, a.PodAffinity.PreferredDuringSchedulingIgnoredDuringExecution)
	}
	if a != nil && a.PodAntiAffinity != nil {
		appendTerms(a.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution, a.PodAntiAffinity.PreferredDuringSchedulingIgnoredDuringExecution)
	}
	return terms
}
