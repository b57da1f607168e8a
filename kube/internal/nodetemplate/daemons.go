package nodetemplate

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/kube/internal/cache"
	"github.com/snug/snug/kube/internal/kinds"
	"github.com/snug/snug/kube/internal/object"
	"github.com/snug/snug/kube/internal/selectors"
)

// ApplyDaemonSet stores or deletes a DaemonSet. One that is terminating counts as deleted.
func (b *Builder) ApplyDaemonSet(r object.Ref, obj *appsv1.DaemonSet, event object.EventType) error {
	var shape fit.Shape
	if obj.DeletionTimestamp != nil {
		event = object.Delete
	}
	if event == object.Upsert {
		template := &obj.Spec.Template
		pod := &v1.Pod{Namespace: r.Namespace, Labels: template.Labels, Annotations: template.Annotations, Spec: template.Spec}
		request, err := b.cache.ConvertPod(pod)
		if err != nil {
			return fmt.Errorf("spec.template: %w", err)
		}
		request.NodeName = template.Spec.NodeName
		if shape, err = b.cache.Cluster.Compile(request); err != nil {
			return fmt.Errorf("spec.template: %w", err)
		}
	}
	if old, ok := b.daemonSets[r]; ok {
		_ = b.cache.Cluster.Forget(old) // it fails only if the caller has released the shape
	}
	object.Store(b.daemonSets, r, shape, event)
	return nil
}

// A daemon is one variant of a DaemonSet's pod or of a static pod.
type daemon struct {
	id      string // the same for all variants of one DaemonSet or static pod
	podKey  string // the pod's key, which breaks ties
	shape   fit.Shape
	request *fit.Request // of shape
}

// listDaemonsWithRules returns the daemons whose node selection rules are known: from a DaemonSet
// or, if that is missing, from a pod whose affinity names no node. The DaemonSet controller
// replaces a pod's node affinity with its node's name, so its pods do not show the rules.
func (b *Builder) listDaemonsWithRules() (withRules []daemon) {
	for ref, shape := range b.daemonSets {
		request, _ := b.cache.Cluster.Request(shape)
		withRules = append(withRules, daemon{ref.String(), "", shape, &request})
	}
	for _, g := range b.cache.Groups {
		owner := g.Attributes().Eviction.Owner
		if _, known := b.daemonSets[owner]; known || owner.Kind != kinds.DaemonSet || g.IsTerminating() {
			continue
		}
		if request, _ := b.cache.Cluster.Request(g.Shape); selectors.NamedNodes(request.NodeAffinity) == nil {
			withRules = append(withRules, daemon{owner.String(), cache.SortPods(slices.Values(g.Pods))[0].Key, g.Shape, &request})
		}
	}
	slices.SortFunc(withRules, func(d, e daemon) int {
		return cmp.Or(strings.Compare(d.id, e.id), strings.Compare(d.podKey, e.podKey))
	})
	return withRules
}

// groupDaemonsByNode returns, by node name, the daemon pods that run on the node or are pending for
// it.
func (b *Builder) groupDaemonsByNode() map[string][]daemon {
	byNode := map[string][]daemon{}
	for _, g := range b.cache.Groups {
		e := g.Attributes().Eviction
		if !e.Daemon || g.IsTerminating() {
			continue
		}
		request, _ := b.cache.Cluster.Request(g.Shape)
		namedNodes := selectors.NamedNodes(request.NodeAffinity)
		for _, p := range g.Pods {
			node, id := p.NodeName, e.Owner.String()
			if node == "" && len(namedNodes) == 1 {
				node = namedNodes[0]
			}
			if e.Owner.IsZero() {
				id = strings.TrimSuffix(p.Key, "-"+node) // the kubelet appends the node's name to that of a static pod
			}
			byNode[node] = append(byNode[node], daemon{id, p.Key, g.Shape, &request})
		}
	}
	return byNode
}

// assignDaemons sets the daemons of each template: those of withRules that select its node, and
// those observed on its existing nodes.
func assignDaemons(templates []Template, withRules []daemon) {
	var scratch fit.Cluster
	matched, index := make([][]daemon, len(templates)), map[fit.NodeID]int{}
	for i, t := range templates {
		name := fmt.Sprintf("new node %d", i) // no real node's name has a space
		labels := maps.Clone(t.Type.Node.Labels)
		labels[v1.LabelHostname] = name
		// This cannot fail: a cluster has accepted these labels, taints and rules before.
		id, _ := scratch.AddNode(fit.Node{Name: name, Labels: labels, Taints: t.Type.Node.Taints})
		index[id] = i
	}
	var feasible fit.NodeSet
	for _, d := range withRules {
		r := d.request
		shape, _ := scratch.Compile(fit.Request{NodeName: r.NodeName, NodeSelector: r.NodeSelector, NodeAffinity: r.NodeAffinity, Tolerations: r.Tolerations})
		scratch.Feasible(&feasible, shape)
		for id := range feasible.All() {
			matched[index[id]] = append(matched[index[id]], d)
		}
	}
	for i := range templates {
		t := &templates[i]
		t.Type.Daemons = nil
		for _, d := range selectLargestVariants(append(matched[i], t.Origin.observedDaemons...)) {
			t.Type.Daemons = append(t.Type.Daemons, d.shape)
		}
	}
}

// selectLargestVariants returns the largest variant of each daemon, in order of id. Variants differ
// during a rollout, and where admission adds a sidecar that the template lacks.
func selectLargestVariants(all []daemon) []daemon {
	slices.SortFunc(all, func(d, e daemon) int {
		a, b := d.request.Resources, e.request.Resources
		return cmp.Or(strings.Compare(d.id, e.id), cmp.Compare(b["cpu"], a["cpu"]), cmp.Compare(b["memory"], a["memory"]), strings.Compare(d.podKey, e.podKey))
	})
	return slices.Clone(slices.CompactFunc(all, func(d, e daemon) bool { return d.id == e.id }))
}
