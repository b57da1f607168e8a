package loader

import (
	"maps"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/kube/internal/cli/printer"
)

const partialInput = "the input looks partial, so nodes may look emptier than they are: "

// inputStatistics holds the counts that show whether an input lacks some of its cluster's pods.
type inputStatistics struct {
	hasKubelets        bool            // whether any node reports a kubelet, as hand-written nodes do not
	podNamespaces      map[string]bool // the namespaces that have pods
	hasBudgets         bool
	podCount           int
	daemonPods         int
	expectedDaemonPods int // according to the status of the DaemonSets
}

func (s *inputStatistics) countObject(obj runtime.Object) {
	switch obj := obj.(type) {
	case *v1.Node:
		if info := obj.Status.NodeInfo; info.BootID+info.ContainerRuntimeVersion+info.KernelVersion != "" {
			s.hasKubelets = true
		}
	case *policyv1.PodDisruptionBudget:
		s.hasBudgets = true
	case *appsv1.DaemonSet:
		s.expectedDaemonPods += int(obj.Status.CurrentNumberScheduled)
	case *v1.Pod:
		if s.podNamespaces == nil {
			s.podNamespaces = map[string]bool{}
		}
		s.podNamespaces[obj.Namespace] = true
		s.podCount++
		if owner := metav1.GetControllerOfNoCopy(obj); owner != nil && owner.Kind == "DaemonSet" {
			s.daemonPods++
		}
	}
}

// warnIfIncomplete warns about nodes without pod capacity, and about signs that a dump lacks pods.
func (l *loader) warnIfIncomplete() {
	cluster, stats, warnf := l.adapter.Cluster(), &l.statistics, l.diagnostics.Warnf
	var withoutPodCapacity []string
	emptyNodeCount := 0
	for id := range cluster.Nodes() {
		pods := cluster.Balance(id, fit.Pods)
		if pods.Capacity == 0 {
			withoutPodCapacity = append(withoutPodCapacity, cluster.NodeName(id))
		}
		if pods.Requested == 0 {
			emptyNodeCount++
		}
	}
	if len(withoutPodCapacity) > 0 {
		warnf("no pod fits a node whose status.allocatable has no \"pods\": %s", printer.JoinTruncated(withoutPodCapacity, 3))
	}
	if l.isLive || stats.podCount == 0 {
		return
	}
	namespaces, nodeCount := slices.Sorted(maps.Keys(stats.podNamespaces)), cluster.NumNodes()
	switch {
	case stats.hasKubelets && !stats.podNamespaces[metav1.NamespaceSystem] && !stats.podNamespaces["openshift-dns"]:
		warnf(partialInput+"it has pods of %s and none of kube-system; without -A, kubectl lists one namespace", printer.JoinTruncated(namespaces, 3))
	case stats.daemonPods < stats.expectedDaemonPods*9/10: // a few pods may be replaced while kubectl lists them
		warnf(partialInput+"its DaemonSets run %s, and it has %d", printer.FormatCount(stats.expectedDaemonPods, "pod"), stats.daemonPods)
	case emptyNodeCount > nodeCount/2 && (stats.hasKubelets || nodeCount >= 10):
		warnf(partialInput+"%d of its %s have no pod at all, not even a daemon", emptyNodeCount, printer.FormatCount(nodeCount, "node"))
	case stats.hasKubelets && slices.Equal(namespaces, []string{metav1.NamespaceSystem}):
		warnf(partialInput + "it has only pods of kube-system; cluster-info dump needs -A to list the others")
	}
}

// warnAboutScoringFlags warns about scoring flags that are valid but have no effect.
func (l *loader) warnAboutScoringFlags() {
	scoring, warnf := &l.flags.Scoring, l.diagnostics.Warnf
	if scoring.IgnoresShape() {
		warnf("--shape is ignored, because only RequestedToCapacityRatio has one")
	}
	known := l.adapter.Cluster().ResourceNames()
	for _, resource := range scoring.WeightedResources() {
		if !slices.Contains(known, resource) {
			warnf("--weights: %q adds to no score, because the input's resources are %s", resource, printer.JoinTruncated(known, 8))
		}
	}
	if _, found := l.adapterOptions.Config.Profile(v1.DefaultSchedulerName); found {
		return
	}
	for pod := range l.adapter.Pods() {
		if pod.SchedulerName == v1.DefaultSchedulerName {
			warnf("%s has no profile named %s, so the pods that use it are evaluated with kube-scheduler's defaults", scoring.ConfigFile, pod.SchedulerName)
			return
		}
	}
}
