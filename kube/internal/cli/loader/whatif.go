package loader

import (
	"fmt"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/kube/internal/cli/printer"
	"github.com/snug/snug/kube/internal/cli/snapshot"
	"github.com/snug/snug/kube/internal/kinds"
	"github.com/snug/snug/kube/internal/replicas"
)

// maxListedUncounted limits the warning about objects whose pods are unknown.
const maxListedUncounted = 50

// addCustomWorkloads adds the workloads of custom kinds whose pods can be generated, and warns about the others.
func (l *loader) addCustomWorkloads() {
	var uncounted []string
	for _, name := range slices.Sorted(maps.Keys(l.dump.CustomWorkloads)) {
		if w := l.dump.CustomWorkloads[name]; !l.workloads.AddCustom(w) && w.UID == "" {
			uncounted = append(uncounted, name)
		}
	}
	l.dump.CustomWorkloads = nil
	if len(uncounted) > 0 {
		l.diagnostics.Warnf("these objects may create pods, which are not counted: %s", printer.JoinTruncated(uncounted, maxListedUncounted))
	}
}

// addWhatIfWorkloads adds the pods that controllers would create if the files were applied.
func (l *loader) addWhatIfWorkloads() (whatIf []*snapshot.WhatIfWorkload, err error) {
	l.addCustomWorkloads() // if the input has no pods, nothing has called it yet
	workloads, err := l.workloads.ListIncomplete()
	if err != nil {
		return nil, err
	}
	var running []string
	podKeys, total := make([][]string, len(workloads)), 0
	for i, w := range workloads {
		isPartial := w.Existing == 0 && w.ReportedPods > 0 && !l.isLive
		if w.Kind != kinds.DaemonSet {
			if podKeys[i], err = l.addReplicas(w); isPartial {
				running = append(running, w.Key())
			}
		} else if !isPartial { // warnIfIncomplete reports daemon pods that a dump lacks
			podKeys[i], err = l.addDaemonPods(w)
		}
		if total += len(podKeys[i]); err == nil && total > replicas.Max {
			err = fmt.Errorf("its %d pods exceed the limit of %d generated pods", len(podKeys[i]), replicas.Max)
		}
		if err != nil {
			return nil, fmt.Errorf("%s %q: %w", w.Kind, w.Key(), err)
		}
	}
	// Adding an object can change the shapes of earlier pods, so they are read afterwards.
	for i, w := range workloads {
		if len(podKeys[i]) > 0 || !w.IsCreated() && w.Existing+w.ReportedPods == 0 {
			whatIf = append(whatIf, l.describeWhatIfWorkload(w, podKeys[i]))
		}
	}
	if len(running) > 0 {
		l.diagnostics.Warnf(partialInput+"it has none of the running pods of %s, which count as pending", printer.JoinTruncated(running, 3))
	}
	return whatIf, nil
}

func (l *loader) describeWhatIfWorkload(w *replicas.Workload, podKeys []string) *snapshot.WhatIfWorkload {
	described := &snapshot.WhatIfWorkload{Kind: w.Kind, Key: w.Key(), Existing: w.Existing}
	for _, key := range podKeys {
		pod, _ := l.adapter.Pod(key)
		if pod.Node != "" {
			described.BoundPods = append(described.BoundPods, pod)
			continue
		}
		details := l.podDetails[key]
		details.ReplicaOf = described
		l.podDetails[key] = details
		described.Pods = append(described.Pods, pod)
	}
	return described
}

func (l *loader) hasPod(key string) bool {
	_, exists := l.adapter.Pod(key)
	return exists
}

// addReplicas adds a pending pod for each missing replica of w, and returns the pods' keys.
func (l *loader) addReplicas(w *replicas.Workload) (keys []string, err error) {
	for obj := range w.Objects(l.hasPod) {
		if err := l.addObject(obj); err != nil {
			return nil, err
		}
		if pod, ok := obj.(*v1.Pod); ok {
			keys = append(keys, pod.Namespace+"/"+pod.Name)
		}
	}
	return keys, nil
}

// addDaemonPods adds a pod of the DaemonSet w for each node that it selects and does not run on, and
// returns the pods' keys. A pod that fits is bound, so that it takes its share of the node from
// every other workload. The others stay pending for their node.
func (l *loader) addDaemonPods(w *replicas.Workload) (keys []string, err error) {
	probe := w.NewDaemonPod("what if") // no real pod's name has a space
	if err := l.adapter.Set(probe); err != nil {
		return nil, err
	}
	cluster := l.adapter.Cluster()
	compiled, _ := l.adapter.Pod(probe.Namespace + "/" + probe.Name)
	var feasible fit.NodeSet
	cluster.Feasible(&feasible, compiled.Shape)
	nodes := slices.DeleteFunc(slices.Collect(cluster.Nodes()), func(id fit.NodeID) bool {
		return w.RunsOn(cluster.NodeName(id)) || !feasible.Has(id) && !snapshot.IsNodeEligible(cluster, compiled.Shape, id)
	})
	if err := l.adapter.Delete(probe); err != nil {
		return nil, err
	}
	for _, id := range nodes {
		node := cluster.NodeName(id)
		pod := w.NewDaemonPod(node)
		for l.hasPod(pod.Namespace + "/" + pod.Name) {
			pod.Name += "-new"
		}
		if pod.Spec.NodeName = node; !feasible.Has(id) {
			replicas.RequireNode(pod, node)
		}
		if err := l.addObject(pod); err != nil {
			return nil, err
		}
		keys = append(keys, pod.Namespace+"/"+pod.Name)
	}
	return keys, nil
}
