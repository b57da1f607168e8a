package kube_test

import (
	"fmt"
	"testing"

	v1 "k8s.io/api/core/v1"
)

// BenchmarkEvent applies informer events to a cluster with 30 pods on each node.
// With labels=unique every pod has a label of its own, as in a StatefulSet.
func BenchmarkEvent(b *testing.B) {
	sizes := []int{100, 5000}
	if testing.Short() {
		sizes = sizes[:1]
	}
	for _, size := range sizes {
		for _, labels := range []string{"shared", "unique"} {
			b.Run(fmt.Sprintf("nodes=%d/labels=%s", size, labels), func(b *testing.B) { benchmarkEvents(b, size, labels == "unique") })
		}
	}
}

func benchmarkEvents(b *testing.B, size int, unique bool) {
	a := newAdapter(b)
	nodes, pods := make([]*v1.Node, size), make([]*v1.Pod, 30*size)
	for i := range nodes {
		nodes[i] = newNode(fmt.Sprint("n", i), fmt.Sprintf("kubernetes.io/hostname: n%d, topology.kubernetes.io/zone: z%d", i, i%3))
		setObjects(b, a, nodes[i])
	}
	template := newPod("p", "", "cpu: 100m, memory: 128Mi")
	for i := range pods {
		pod := *template
		pod.Name, pod.Spec.NodeName, pod.Labels = fmt.Sprint("p", i), nodes[i%size].Name, map[string]string{"app": fmt.Sprint("app", i/30)}
		if unique {
			pod.Labels["name"] = pod.Name
		}
		pods[i] = &pod
		setObjects(b, a, &pod)
	}
	setObjects(b, a, decodeObject[v1.Service](`metadata: {name: db}, spec: {selector: {app: app0}}`))
	service := decodeObject[v1.Service](`metadata: {name: web}, spec: {selector: {app: app1}}`)
	for _, event := range []struct {
		name  string
		apply func(i int) error
	}{
		{"node-update", func(i int) error { return a.Set(nodes[i%size]) }},
		{"pod-update", func(i int) error { return a.Set(pods[i%len(pods)]) }},
		{"pod-delete-add", func(i int) error {
			if err := a.Delete(pods[i%len(pods)]); err != nil {
				return err
			}
			return a.Set(pods[i%len(pods)])
		}},
		{"service-add-delete", func(int) error {
			if err := a.Set(service); err != nil {
				return err
			}
			return a.Delete(service)
		}},
	} {
		b.Run("event="+event.name, func(b *testing.B) {
			for i := 0; b.Loop(); i++ {
				if err := event.apply(i * 7919 % len(pods)); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
