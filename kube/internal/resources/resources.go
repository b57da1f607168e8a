// Package resources validates and converts Kubernetes resource names and quantities,
// and sums a pod's requests as kube-scheduler does.
package resources

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"sync"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	resourcehelper "k8s.io/component-helpers/resource"

	"github.com/snug/snug/fit"
)

// IsExtended reports whether name is an extended resource: one in a domain other than
// kubernetes.io.
func IsExtended(name v1.ResourceName) bool {
	return strings.Contains(string(name), "/") &&
		!strings.Contains(string(name), v1.ResourceDefaultNamespacePrefix) &&
		!strings.HasPrefix(string(name), v1.DefaultResourceRequestsPrefix)
}

// IsHugePages reports whether name is a size of huge pages.
func IsHugePages(name v1.ResourceName) bool {
	return strings.HasPrefix(string(name), v1.ResourceHugePagesPrefix)
}

// IsScheduled reports whether kube-scheduler accounts for requests of the resource name.
func IsScheduled(name v1.ResourceName) bool {
	switch name {
	case v1.ResourceCPU, v1.ResourceMemory, v1.ResourceEphemeralStorage:
		return true
	}
	return IsExtended(name) || IsHugePages(name) ||
		strings.Contains(string(name), v1.ResourceDefaultNamespacePrefix) ||
		strings.HasPrefix(string(name), v1.ResourceAttachableVolumesPrefix)
}

// validateQuantity rejects a quantity that is negative or does not fit in an int64. It also rejects
// MaxInt64, because the parser clamps larger binary quantities to that value.
func validateQuantity(name v1.ResourceName, q resource.Quantity) error {
	limit := resource.NewQuantity(math.MaxInt64, resource.DecimalSI)
	if name == v1.ResourceCPU {
		limit.SetMilli(math.MaxInt64)
	}
	// The float estimate is checked first, because exact arithmetic on 1e999999999 takes minutes.
	switch estimate := q.AsApproximateFloat64(); {
	case !(math.Abs(estimate) < 1e30):
		return fmt.Errorf("quantity of %q is out of range", name)
	case q.Sign() < 0:
		return fmt.Errorf("quantity %s of %q is negative", q.String(), name)
	case estimate > 1e15 && q.Cmp(*limit) >= 0:
		return fmt.Errorf("quantity %s of %q overflows 64 bits", q.String(), name)
	}
	return nil
}

// ValidateList returns the error of the invalid quantity in list that has the smallest name, if
// any.
func ValidateList(list v1.ResourceList) error {
	var firstName v1.ResourceName
	var firstErr error
	for name, q := range list {
		if err := validateQuantity(name, q); err != nil && (firstErr == nil || name < firstName) {
			firstName, firstErr = name, err
		}
	}
	return firstErr
}

// RoundToMilli returns a validated list rounded up to the API server's precision. The result is
// list itself if no quantity changes.
func RoundToMilli(list v1.ResourceList) v1.ResourceList {
	rounded := list
	for name, q := range list {
		if isExact := q.RoundUp(resource.Milli); !isExact {
			rounded = maps.Clone(rounded)
			rounded[name] = q
		}
	}
	return rounded
}

// ConvertList converts the resources of list that kube-scheduler accounts for: cpu to millicores
// and the others to whole units, rounding up.
func ConvertList(list v1.ResourceList) (fit.Resources, error) {
	if err := ValidateList(list); err != nil {
		return nil, err
	}
	amounts := make(fit.Resources, len(list))
	for name, q := range list {
		switch {
		case name == v1.ResourceCPU:
			amounts[string(name)] = q.MilliValue()
		case IsScheduled(name):
			amounts[string(name)] = q.Value()
		}
	}
	return amounts, nil
}

// PodTotals are the sums of a pod's requests. Equal sums may share one map.
type PodTotals struct {
	Requested fit.Resources
	// Scored is what the pod counts as in NodeResourcesFit's scores.
	Scored fit.Resources
	// Before Kubernetes 1.38, a pod with pod-level requests was scored as LegacyPending, and
	// counted as LegacyBound in other pods' scores. Both are nil for any other pod.
	LegacyPending, LegacyBound fit.Resources
}

// scoringDefaults replace a container's missing requests in scores.
var scoringDefaults = v1.ResourceList{
	v1.ResourceCPU:    resource.MustParse("100m"),
	v1.ResourceMemory: resource.MustParse("200Mi"),
}

var listPool = sync.Pool{New: func() any { return v1.ResourceList{} }}

// SumPodRequests returns the totals of a pod that has the API server's defaults.
func SumPodRequests(pod *v1.Pod) (totals PodTotals, err error) {
	sum := listPool.Get().(v1.ResourceList)
	defer listPool.Put(sum)
	opts := resourcehelper.PodResourcesOptions{
		UseStatusResources:                             pod.Spec.NodeName != "" && !statusMatchesSpec(pod), // it triples the cost
		UseExtraNodeAllocatableResources:               pod.Spec.NodeName != "",                            // the cpu and memory that DRA has allocated
		InPlacePodLevelResourcesVerticalScalingEnabled: true,
		Reuse: sum,
	}
	sumRequests := func(opts resourcehelper.PodResourcesOptions) fit.Resources {
		r, convertErr := ConvertList(resourcehelper.PodRequests(pod, opts))
		if err == nil && convertErr != nil {
			err = fmt.Errorf("total requests: %w", convertErr)
		}
		return r
	}
	totals.Requested = sumRequests(opts)

	opts.NonMissingContainerRequests = scoringDefaults
	totals.Scored = totals.Requested
	if opts.UseStatusResources || lacksScoredRequest(pod) {
		totals.Scored = sumRequests(opts)
	}
	if !resourcehelper.IsPodLevelRequestsSet(pod) {
		return totals, err
	}
	unrequested := maps.Clone(scoringDefaults)
	for name := range totals.Requested {
		delete(unrequested, v1.ResourceName(name))
	}
	asBound := opts
	asBound.NonMissingContainerRequests = unrequested
	totals.LegacyBound = sumRequests(asBound)
	opts.SkipPodLevelResources = true
	totals.LegacyPending = sumRequests(opts)
	return totals, err
}

// statusMatchesSpec reports whether pod's status reports no requests other than those of
// its spec, as is the case unless the pod is being resized.
func statusMatchesSpec(pod *v1.Pod) bool {
	isUnsetOrEqual := func(reported, requests v1.ResourceList) bool {
		return reported == nil || maps.EqualFunc(reported, requests, resource.Quantity.Equal)
	}
	containersMatch := func(containers []v1.Container, statuses []v1.ContainerStatus) bool {
		for i := range statuses {
			status := &statuses[i]
			index := slices.IndexFunc(containers, func(c v1.Container) bool { return c.Name == status.Name })
			if index < 0 {
				return false
			}
			requests := containers[index].Resources.Requests
			if !isUnsetOrEqual(status.AllocatedResources, requests) || status.Resources != nil && !isUnsetOrEqual(status.Resources.Requests, requests) {
				return false
			}
		}
		return true
	}
	return pod.Status.Resources == nil && pod.Status.AllocatedResources == nil && !resourcehelper.IsPodResizeInfeasible(pod) &&
		containersMatch(pod.Spec.Containers, pod.Status.ContainerStatuses) && containersMatch(pod.Spec.InitContainers, pod.Status.InitContainerStatuses)
}

// lacksScoredRequest reports whether a container of pod omits a resource of scoringDefaults.
func lacksScoredRequest(pod *v1.Pod) bool {
	lacksRequest := func(c v1.Container) bool {
		_, hasCPU := c.Resources.Requests[v1.ResourceCPU]
		_, hasMemory := c.Resources.Requests[v1.ResourceMemory]
		return !hasCPU || !hasMemory
	}
	return slices.ContainsFunc(pod.Spec.Containers, lacksRequest) || slices.ContainsFunc(pod.Spec.InitContainers, lacksRequest)
}

// ScoreAs returns the amounts of scored that differ from the requested ones.
func (totals PodTotals) ScoreAs(scored fit.Resources) fit.Resources {
	var amounts fit.Resources
	for _, names := range []fit.Resources{totals.Requested, scored} {
		for name := range names {
			if scored[name] != totals.Requested[name] {
				if amounts == nil {
					amounts = fit.Resources{}
				}
				amounts[name] = scored[name]
			}
		}
	}
	return amounts
}

// QoSClassOf returns status.qosClass of a defaulted pod, or computes it if that is empty.
func QoSClassOf(pod *v1.Pod) v1.PodQOSClass {
	if pod.Status.QOSClass != "" {
		return pod.Status.QOSClass
	}
	hasResources, guaranteed := false, true
	addRequirements := func(r *v1.ResourceRequirements) {
		for _, name := range []v1.ResourceName{v1.ResourceCPU, v1.ResourceMemory} {
			request, limit := r.Requests[name], r.Limits[name]
			hasResources = hasResources || !request.IsZero() || !limit.IsZero()
			guaranteed = guaranteed && !limit.IsZero() && request.Equal(limit)
		}
	}
	if resourcehelper.IsPodLevelResourcesSet(pod) {
		addRequirements(pod.Spec.Resources)
	} else {
		for _, containers := range [][]v1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
			for i := range containers {
				addRequirements(&containers[i].Resources)
			}
		}
	}
	switch {
	case !hasResources:
		return v1.PodQOSBestEffort
	case guaranteed:
		return v1.PodQOSGuaranteed
	}
	return v1.PodQOSBurstable
}
