// Package loader reads a cluster, files or the demo into a [snapshot.Snapshot], and
// warns about input that looks incomplete.
package loader

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/snug/snug/kube"
	"github.com/snug/snug/kube/internal/cli/options"
	"github.com/snug/snug/kube/internal/cli/printer"
	"github.com/snug/snug/kube/internal/cli/snapshot"
	"github.com/snug/snug/kube/internal/demo"
	"github.com/snug/snug/kube/internal/kinds"
	"github.com/snug/snug/kube/internal/live"
	"github.com/snug/snug/kube/internal/manifest"
	"github.com/snug/snug/kube/internal/replicas"
	"github.com/snug/snug/kube/internal/terminal"
)

// A loader holds the state of one call to [Load].
type loader struct {
	flags       *options.Common
	stdin       io.Reader
	diagnostics *printer.Diagnostics

	adapterOptions kube.Options
	adapter        *kube.Adapter
	isLive         bool // whether objects were listed from an API server

	dump       *manifest.Dump
	workloads  *replicas.Set
	statistics inputStatistics
	podDetails map[string]snapshot.PodDetails
}

// Load reads the input that flags select. Progress and warnings go to diagnostics.
func Load(ctx context.Context, flags *options.Common, stdin io.Reader, diagnostics *printer.Diagnostics) (*snapshot.Snapshot, error) {
	levels, err := flags.Model.FabricLevels()
	if err != nil {
		return nil, err
	}
	l := &loader{flags: flags, stdin: stdin, diagnostics: diagnostics, dump: new(manifest.Dump), workloads: replicas.NewSet(), podDetails: map[string]snapshot.PodDetails{}}
	if l.adapterOptions, err = flags.AdapterOptions(); err != nil {
		return nil, err
	}
	if err := l.resetAdapter(); err != nil { // reports invalid flags before a long input is read
		return nil, err
	}
	now := time.Now()
	if err := l.readSources(ctx); err != nil {
		return nil, err
	}
	if flags.Source.Demo {
		for _, obj := range demo.Cluster() {
			if err := l.addInputObject(obj); err != nil {
				return nil, err
			}
		}
		now = demo.Now()
		if len(levels) == 0 {
			levels = []string{demo.RackLabel}
		}
	}
	if err := l.addDumpObjects(); err != nil {
		return nil, err
	}
	return l.buildSnapshot(levels, now)
}

// buildSnapshot indexes the adapter once all input is in it, and checks the node labels that flags name.
func (l *loader) buildSnapshot(levels []string, now time.Time) (*snapshot.Snapshot, error) {
	if l.adapter.Cluster().NumNodes() == 0 {
		return nil, fmt.Errorf("the input has no nodes: add --live, or include them, as %q does", options.DumpCommand)
	}
	whatIf, err := l.addWhatIfWorkloads()
	if err != nil {
		return nil, err
	}
	s, err := snapshot.New(l.adapter, levels, now)
	if err != nil {
		return nil, err
	}
	s.AdapterOptions, s.DefaultNamespace = l.adapterOptions, l.flags.Connection.Namespace()
	s.PodCount, s.PodDetails, s.WhatIf = l.statistics.podCount, l.podDetails, whatIf
	s.MayLackBudgets = !l.isLive && !l.statistics.hasBudgets
	for _, key := range levels {
		if !snapshot.HasNodeLabel(s.Cluster, key) {
			return nil, fmt.Errorf("no node has the label %q that was given for the fabric", key)
		}
	}
	l.diagnostics.Warnings = slices.Concat(l.dump.Warnings, l.diagnostics.Warnings, l.adapter.Warnings())
	l.warnIfIncomplete()
	l.warnAboutScoringFlags()
	return s, nil
}

// resetAdapter replaces l.adapter with an empty one, unless l.adapterOptions are invalid.
// The adapter drops the pod labels that no selector in the dump reads, so that many more
// pods share a shape.
func (l *loader) resetAdapter() error {
	adapterOptions := l.adapterOptions
	if dump, flags := l.dump, l.flags; !flags.Source.Demo { // the hook must not retain l, whose workloads are large
		adapterOptions.KeepPodLabel = func(key, value string) bool {
			return dump.Selects(key, value) || slices.Contains(flags.PodLabelKeys, key)
		}
	}
	adapter, err := kube.NewAdapter(adapterOptions)
	if err == nil {
		l.adapter = adapter
	}
	return err
}

// readSources reads the cluster and then the files into l.dump. A later object replaces
// an earlier one of the same name.
func (l *loader) readSources(ctx context.Context) error {
	source := l.flags.Source
	files := source.Files
	l.isLive = source.Live || l.flags.Connection.SpecifiesCluster() && !source.Demo
	if len(files) == 0 && !source.Demo && !l.isLive {
		stdin, _ := l.stdin.(*os.File)
		if l.isLive = terminal.IsTerminal(stdin); !l.isLive {
			files = []string{"-"}
		}
	}
	if l.isLive {
		if err := l.readCluster(ctx); err != nil {
			return err
		}
	}
	for _, name := range files {
		if err := l.readPath(name); err != nil {
			return err
		}
	}
	return nil
}

// readCluster lists every kind that the cluster serves and the adapter reads.
func (l *loader) readCluster(ctx context.Context) error {
	config, err := l.flags.Connection.RESTConfig()
	if err != nil {
		return err
	}
	progress := l.diagnostics.Progress
	progress.Set("connecting to %s", config.Host)
	server, err := live.Connect(config)
	if err != nil {
		return fmt.Errorf("reading the cluster at %s: %w", config.Host, err)
	}
	if l.flags.Model.KubeVersion == "" {
		// The server's version is preferred to the kubelets', if the adapter supports it.
		l.adapterOptions.Version = server.Version
		if l.resetAdapter() != nil {
			l.adapterOptions.Version = kube.VersionOfNodes
		}
	}
	var forbidden []string
	for _, resource := range server.Resources {
		name := resource.GroupResource().String()
		err := server.List(ctx, resource, func(page []byte) error {
			progress.Set("listing %s (%d nodes and %d pods so far)", name, l.dump.Nodes, l.dump.Pods)
			bytesRead.Add(int64(len(page)))
			return l.dump.Read(name, bytes.NewReader(page))
		})
		if apierrors.IsForbidden(err) && resource.Requirement != kinds.RequiredToEvict {
			forbidden = append(forbidden, name)
		} else if resource.ListOnly && live.IsServerError(err) {
			l.diagnostics.Warnf("%v; the results use requests in place of measured usage", err)
		} else if err != nil {
			return fmt.Errorf("reading the cluster at %s: %w", config.Host, err)
		}
	}
	if len(forbidden) > 0 {
		l.diagnostics.Warnf("you may not list %s, so the results do not take them into account", printer.JoinTruncated(forbidden, 8))
	}
	l.dump.MarkFetched()
	return nil
}

// addDumpObjects moves the objects of l.dump into the adapter.
func (l *loader) addDumpObjects() error {
	total := l.statistics.podCount + l.dump.Pods
	return l.dump.Drain(func(obj runtime.Object, isFromCluster bool) error {
		if loaded := l.statistics.podCount; loaded%1024 == 1023 {
			l.diagnostics.Progress.Set("loading pods: %d%%", 100*loaded/max(1, total))
		}
		if _, isPod := obj.(*v1.Pod); isPod && l.dump.CustomWorkloads != nil {
			l.addCustomWorkloads()
		}
		l.workloads.Add(obj, !isFromCluster)
		return l.addInputObject(obj)
	})
}

// addInputObject counts obj as part of the input, and adds it to the adapter.
func (l *loader) addInputObject(obj runtime.Object) error {
	l.statistics.countObject(obj)
	return l.addObject(obj)
}

func (l *loader) addObject(obj runtime.Object) error {
	if pod, ok := obj.(*v1.Pod); ok && pod.Spec.NodeName == "" {
		l.podDetails[pod.Namespace+"/"+pod.Name] = extractPodDetails(&pod.Spec)
	}
	return l.adapter.Set(obj)
}

func extractPodDetails(spec *v1.PodSpec) snapshot.PodDetails {
	details := snapshot.PodDetails{NeverPreempts: spec.PreemptionPolicy != nil && *spec.PreemptionPolicy == v1.PreemptNever}
	for _, container := range slices.Concat(spec.InitContainers, spec.Containers) {
		details.Images += container.Image + " "
	}
	for _, volume := range spec.Volumes {
		if volume.Image != nil {
			details.Images += volume.Image.Reference + " "
		}
	}
	return details
}
