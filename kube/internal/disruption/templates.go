package disruption

import (
	"bytes"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/kube/internal/collections"
	"github.com/snug/snug/kube/internal/convert"
	"github.com/snug/snug/kube/internal/kinds"
	"github.com/snug/snug/kube/internal/volumes"
)

// A podTemplate is the template of a controller. It is stored encoded and converted on
// first use, so that an adapter which never plans does not pay for the conversion.
type podTemplate struct {
	encoded   []byte
	converted *templatePod
	err       error
}

// A templatePod is what plans read of a converted pod of a template.
type templatePod struct {
	request    fit.Request // without labels
	volumes    volumes.Attributes
	unmodelled collections.StringList
}

// newPodTemplate returns the stored form of template. That is previous, which may be nil,
// if the template has not changed.
func newPodTemplate(template *v1.PodTemplateSpec, previous *podTemplate) *podTemplate {
	encoded, err := template.Marshal()
	if previous != nil && bytes.Equal(previous.encoded, encoded) {
		return previous
	}
	return &podTemplate{encoded: encoded, err: err}
}

// convertPod returns a bound pod of the template, converted. It returns nil if t is nil,
// has no containers or is invalid, since no pod can come from such a template.
func (t *podTemplate) convertPod(converter *convert.Converter, namespace string) *templatePod {
	if t == nil || t.err != nil {
		return nil
	}
	if t.converted != nil {
		return t.converted
	}
	var template v1.PodTemplateSpec
	if t.err = template.Unmarshal(t.encoded); t.err != nil || len(template.Spec.Containers) == 0 {
		return nil
	}
	pod := v1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
	pod.Namespace, pod.Name, pod.Spec.NodeName = namespace, "replacement", "destination"
	var converted convert.Pod
	if converted, t.err = converter.ConvertPod(&pod); t.err == nil {
		converted.Request.Labels = nil
		t.converted = &templatePod{converted.Request, converted.Attributes.Volumes, converted.Attributes.Unmodelled}
	}
	return t.converted
}

// applyTemplates changes request, that of g's running pods, to that of their replacements.
//
// A template lacks what admission adds, such as sidecars, default requests and
// tolerations. So the template is merged into the running request, and does not replace it.
func (p *Policy) applyTemplates(g *groupPolicy, request *fit.Request) {
	template, outdated := g.controller.template, false
	revisionKnown := !g.deploymentRef.IsZero() // a Deployment never edits the template of a ReplicaSet
	if set := g.controller.statefulSet; g.eviction.Owner.Kind == kinds.StatefulSet {
		if set.partition > 0 && !slices.ContainsFunc(g.Pods, set.updatesPod) {
			return
		}
		revision := g.eviction.Revision
		revisionKnown = revision != "" && set.updateRevision != ""
		outdated = revisionKnown && revision != set.updateRevision
	}
	namespace := g.eviction.Owner.Namespace
	if pod := template.convertPod(p.cache.Converter, namespace); pod != nil {
		g.mergeAmounts(request, &pod.request)
		if outdated || !revisionKnown {
			g.mergeConstraints(request, pod, outdated)
		}
	}
	// During a rollout the replacement may come from either ReplicaSet.
	if g.deployment.rollout.inProgress {
		if pod := g.deployment.template.convertPod(p.cache.Converter, namespace); pod != nil {
			g.mergeAmounts(request, &pod.request)
			g.mergeConstraints(request, pod, false)
		}
	}
}

// mergeAmounts raises each amount of request to that of template. It leaves the cpu and
// memory of a pod that a VerticalPodAutoscaler sizes, since that sizes the replacement too.
func (g *groupPolicy) mergeAmounts(request, template *fit.Request) {
	for name, amount := range template.Resources {
		autoscaled := g.eviction.VerticallyScaled && (name == string(v1.ResourceCPU) || name == string(v1.ResourceMemory))
		if !autoscaled && amount > request.Resources[name] {
			request.Resources[name], g.shapeDiffers = amount, true
			request.NUMA.Containers = nil // so that the whole, larger amount is aligned
		}
	}
	if template.GPU.Count > request.GPU.Count && request.GPU.Share == 0 {
		request.GPU.Count, request.GPUResource, g.shapeDiffers = template.GPU.Count, template.GPUResource, true
		request.NUMA.Containers = nil
	}
}

// mergeConstraints gives request each kind of hard constraint that template has. If the
// running pods are known to be outdated, they also lose the tolerations that template
// lacks, and are pinned if template needs something that is not modelled.
func (g *groupPolicy) mergeConstraints(request *fit.Request, template *templatePod, outdated bool) {
	next := &template.request
	if len(next.NodeSelector) > 0 {
		request.NodeSelector, g.shapeDiffers = labels.Merge(request.NodeSelector, next.NodeSelector), true
	}
	replaceIfSet(g, &request.NodeAffinity, next.NodeAffinity)
	replaceIfSet(g, &request.Affinity, next.Affinity)
	replaceIfSet(g, &request.AntiAffinity, next.AntiAffinity)
	replaceIfSet(g, &request.Spread, next.Spread)
	replaceIfSet(g, &request.Ports, next.Ports)
	if !outdated {
		return
	}
	// The ExtendedResourceToleration admission plugin adds one for each extended resource.
	request.Tolerations = slices.DeleteFunc(request.Tolerations, func(t fit.Toleration) bool {
		return request.Resources[t.Key] == 0 && (request.GPU.Count == 0 || t.Key != request.GPUResource && t.Key != fit.GPU)
	})
	request.Tolerations, g.shapeDiffers = append(request.Tolerations, next.Tolerations...), true

	running := g.Attributes()
	for _, claim := range template.volumes.Claims() {
		if !slices.Contains(running.Volumes.Claims(), claim) {
			g.addPin("would be re-created from a newer template that mounts the volume claim %q", claim.Name)
		}
	}
	for _, description := range template.unmodelled.Items() {
		g.addPin("would be re-created from a newer template with a constraint that is not modelled: %s", description)
	}
}

func replaceIfSet[T any](g *groupPolicy, dst *[]T, values []T) {
	if len(values) > 0 {
		*dst, g.shapeDiffers = values, true
	}
}
