package kube

import (
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/kube/internal/cache"
	"github.com/snug/snug/kube/internal/convert"
	"github.com/snug/snug/kube/internal/devices"
	"github.com/snug/snug/kube/internal/disruption"
	"github.com/snug/snug/kube/internal/explain"
	"github.com/snug/snug/kube/internal/gang"
	"github.com/snug/snug/kube/internal/nodetemplate"
	"github.com/snug/snug/kube/internal/object"
	"github.com/snug/snug/kube/internal/resources"
	"github.com/snug/snug/kube/internal/schedulerconfig"
	"github.com/snug/snug/kube/internal/volumes"
)

// Options configure an [Adapter]. The zero value models a kube-scheduler with the default
// configuration.
type Options struct {
	// Config holds the scheduler's profiles. Nil means Kubernetes' defaults.
	Config *Config
	// Devices names the extended resources that count as whole devices. Nil means nvidia.com/gpu,
	// and an empty list means none. A node may have, and a pod may request, only one of them. A
	// resource that a profile ignores is not treated as a device.
	Devices []string
	// GPUDrivers names the DRA drivers whose devices are GPUs. Nil means the drivers whose names
	// begin with "gpu.". Their devices count as nvidia.com/gpu or, if Devices omits that, as the
	// first of Devices. Other drivers' devices are counted as the resource "dra/DRIVER", and a
	// subset that a claim selects as "dra/DRIVER/CLASS-HASH".
	GPUDrivers []string
	// GangLabel, if not empty, is a pod label whose value names the pod's gang within its namespace.
	// [Adapter.Gangs] lists the labels and annotations that are always read.
	GangLabel string
	// GangLevel, if not empty, is the [Gang.Required] of gangs that specify no topology level.
	GangLevel string
	// Version is the Kubernetes version to model, from 1.30 to 1.38, such as "1.34" or
	// "v1.34.3". Empty means [VersionOfNodes].
	Version string
	// PoolLabel, if not empty, is the node label that names a node's pool. It replaces the labels of
	// the common cloud providers.
	PoolLabel string

	// KeepPodLabel, if not nil, selects the labels that a pod's request has. Pods that
	// differ only in other labels then share a shape, which saves time and memory. It
	// must keep every label that a selector reads, and always give the same result.
	KeepPodLabel func(key, value string) bool

	// EditNode and EditPod, if not nil, are hooks that may change the result of converting an
	// object: for example, to set the model or links of a node's GPUs, or to add custom resources.
	// They are called for every state of every object, so their changes persist across updates. They
	// must not modify the object or call the adapter. If one returns an error, the event is
	// rejected.
	//
	// EditNode runs before the devices of ResourceSlices are added. Those keep the Model that it
	// sets, and the Links if their device count matches. EditPod runs before anything is added from
	// other objects: namespace labels, default spread, volumes and claims. Because it may read any
	// field, setting it disables the cache that converts replicas once.
	EditNode func(*v1.Node, *fit.Node) error
	EditPod  func(*v1.Pod, *fit.Request) error
}

// An Adapter keeps a [fit.Cluster] in sync with Kubernetes objects. It stores what
// scheduling needs of each object, and retains no reference to the object.
//
// Use [NewAdapter] to create one. An Adapter is not safe for concurrent use.
type Adapter struct {
	history    *object.History
	cache      *cache.Cache
	disruption *disruption.Store
	templates  *nodetemplate.Builder
	explainer  *explain.Explainer
}

// NewAdapter returns an adapter with an empty cluster.
func NewAdapter(opts Options) (_ *Adapter, err error) {
	config := (*schedulerconfig.Config)(opts.Config)
	if config.IsZero() {
		if config, err = schedulerconfig.New(schedulerconfig.Strategy{}); err != nil {
			return nil, err
		}
	}
	if opts.Version == VersionOfNodes {
		opts.Version = ""
	}
	versions, err := schedulerconfig.NewVersionTracker(config, opts.Version)
	if err != nil {
		return nil, err
	}
	deviceResources, err := selectDeviceResources(opts.Devices, config)
	if err != nil {
		return nil, err
	}
	cluster := fit.NewCluster()
	c := cache.New(cluster, &convert.Converter{
		Config: config, DeviceResources: deviceResources, PoolLabel: opts.PoolLabel, EditNode: opts.EditNode, EditPod: opts.EditPod, KeepPodLabel: opts.KeepPodLabel,
		Volumes: volumes.NewStore(),
		Devices: devices.NewTracker(cluster, deviceResources, opts.GPUDrivers),
		Gangs:   gang.NewStore(opts.GangLabel, opts.GangLevel),
	}, versions)
	return &Adapter{history: object.NewHistory(), cache: c, disruption: disruption.NewStore(), templates: nodetemplate.NewBuilder(c), explainer: explain.New(c)}, nil
}

// selectDeviceResources validates [Options.Devices], and returns the distinct names that
// no profile of config ignores.
func selectDeviceResources(names []string, config *schedulerconfig.Config) (selected []string, err error) {
	if names == nil {
		names = []string{fit.GPU}
	}
	for _, name := range names {
		if !resources.IsExtended(v1.ResourceName(name)) {
			return nil, fmt.Errorf("device resource %q is not an extended resource, such as %s", name, fit.GPU)
		}
		if !config.IgnoresResource(name) && !slices.Contains(selected, name) {
			selected = append(selected, name)
		}
	}
	return selected, nil
}

// Cluster returns the cluster that a maintains. Its placements have the IDs "namespace/name". You
// may query it, plan on it and set limits on it. Change its nodes or placements only under a
// checkpoint that you roll back before you use a again.
//
// GPU memory is in bytes. Device IDs are exact for the pods that have [Pod.Devices], and are
// guesses for the others, because Kubernetes does not record a device plugin's choice. Devices that
// belong to no single pod, such as those of a shared claim, are held by placeholder placements,
// which take no pod slot and whose IDs are not pod keys. Nodes with DRA, HAMi or a CSINode have
// extra labels that begin with "snug/".
func (a *Adapter) Cluster() *fit.Cluster { return a.cache.Cluster }

// VersionOfNodes is the default [Options.Version]. It follows the newest kubelet among the nodes,
// since no kubelet is newer than the control plane. An unsupported version counts as the nearest
// supported one. While no node reports a version, it is 1.38.
const VersionOfNodes = "nodes"

// Version returns the version of Kubernetes that a models now, such as "1.34".
func (a *Adapter) Version() string { return a.cache.Versions.Release().String() }

// Config returns [Options.Config], or the default, with the scorers of [Adapter.Version].
func (a *Adapter) Config() *Config { return (*Config)(a.cache.Versions.Config()) }

// Warnings describes the missing objects and unmodelled configuration that may make results differ
// from those of the real scheduler. It takes time in proportion to the number of nodes and distinct
// pod specs. [Pod.Unmodelled] and [Pod.Notes] have the warnings about one pod.
func (a *Adapter) Warnings() []string {
	return slices.Concat(a.cache.Versions.Config().Warnings(), a.cache.Warnings(), a.disruption.Warnings(a.cache.Nodes),
		a.cache.Versions.Warnings(), a.cache.Devices.Warnings())
}
