// Package plugin scores nodes inside a stock kube-scheduler, with [score.LeastStranded]
// and optionally [score.FillDomains], and filters out those whose kubelet could not align a pod
// to NUMA nodes. The scheduler's own plugins still decide the rest of feasibility, and
// queueing, preemption and binding. Register the plugin in a scheduler's main function:
//
//	app.NewSchedulerCommand(app.WithPlugin(plugin.Name, plugin.New))
//
// Then enable [Name] in a profile, and disable the scorers that spread pods, which would
// outweigh it. The module in kube/cmd/snug-scheduler has such a program and such a profile.
//
// Where it can prove which nodes may win, the plugin passes only those to the framework,
// which then does not filter and score the whole cluster for the pod.
//
// The plugin learns the expected workload from the pods that it sees. It reads the cluster
// from the scheduler's own snapshot, so a pod counts from the moment that it is assumed,
// and stops counting if its binding fails. If the cluster has NodeResourceTopologies, the
// scheduler needs the permission to list and watch them.
package plugin

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"sigs.k8s.io/yaml"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/kube"
	"github.com/snug/snug/score"
	"github.com/snug/snug/topology"
)

// Name is the plugin's name in a profile.
const Name = "Snug"

// args are the plugin's entry in a profile's pluginConfig.
type args struct {
	Devices     []string `json:"devices"`     // as in kube.Options
	FillDomains []string `json:"fillDomains"` // node labels, widest first; the last is the level to fill
	Shortlist   bool     `json:"shortlist"`
}

type plugin struct {
	handle     fwk.Handle
	shortlist  bool
	topologies *topologyWatcher

	mu            sync.RWMutex // the framework calls PreFilter and PreScore serially, but does not guarantee it
	mirror        *mirror
	placer        *score.Placer
	feasibleNodes fit.NodeSet
	ranked        []score.Ranked
	alignedShape  fit.Shape // that of the last alignmentState
}

var (
	_ fwk.PreFilterPlugin = (*plugin)(nil)
	_ fwk.FilterPlugin    = (*plugin)(nil)
	_ fwk.PreScorePlugin  = (*plugin)(nil)
	_ fwk.ScorePlugin     = (*plugin)(nil)
)

// New returns the plugin for one profile. Its arguments, all optional, are:
//
//	devices: [nvidia.com/gpu]       # the extended resources that are whole devices
//	fillDomains: [example.com/rack] # node labels, widest first; small pods fill the last
//	shortlist: false                # always filter and score every node
func New(ctx context.Context, configuration runtime.Object, handle fwk.Handle) (fwk.Plugin, error) {
	p, err := newPlugin(configuration, handle)
	if err != nil {
		return nil, fmt.Errorf("arguments of %s: %w", Name, err)
	}
	if p.topologies, err = startTopologyWatcher(ctx, handle); err != nil {
		return nil, fmt.Errorf("client of %s: %w", Name, err)
	}
	return p, nil
}

func newPlugin(configuration runtime.Object, handle fwk.Handle) (*plugin, error) {
	a := args{Shortlist: true}
	if raw, ok := configuration.(*runtime.Unknown); ok {
		if err := yaml.UnmarshalStrict(raw.Raw, &a); err != nil {
			return nil, err
		}
	} else if configuration != nil {
		return nil, fmt.Errorf("got a %T, expected JSON or YAML", configuration)
	}
	converter, err := kube.NewAdapter(kube.Options{Devices: a.Devices})
	if err != nil {
		return nil, err
	}
	p := &plugin{handle: handle, shortlist: a.Shortlist, mirror: newMirror(converter)}
	scorer := score.LeastStranded(p.mirror.mix)
	if levels := a.FillDomains; len(levels) > 0 {
		fabric, err := topology.FromLabels(levels...)
		if err != nil {
			return nil, err
		}
		scorer = score.Sum(scorer, score.FillDomains(fabric, levels[len(levels)-1]))
	}
	if p.placer, err = score.NewPlacer(p.mirror.cluster, scorer, score.Options{}); err != nil {
		return nil, err
	}
	return p, nil
}

func (*plugin) Name() string { return Name }

// PreFilter adds the pod to the mix, and returns its shortlist if it has one. The mix is
// updated here because a pod that fits nowhere is never scored, and capacity should be
// kept for exactly such pods.
func (p *plugin) PreFilter(ctx context.Context, cycle fwk.CycleState, pod *v1.Pod, nodes []fwk.NodeInfo) (*fwk.PreFilterResult, *fwk.Status) {
	if isProbe(ctx) {
		return nil, skipUnlessAligned(cycle)
	}
	if err := p.topologies.waitUntilSynced(); err != nil {
		return nil, fwk.AsStatus(err)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	logger := klog.FromContext(ctx)
	p.mirror.applyTopologies(logger, p.topologies.takeChanges())
	request, shape, err := p.mirror.compileShape(pod)
	if err != nil {
		return nil, fwk.NewStatus(fwk.Skip) // PreScore logs the error
	}
	defer p.mirror.releaseShape(shape)
	p.mirror.observePod(logger, pod, shape)
	isAligned := len(request.NUMA.Resources) > 0
	if isAligned {
		if err := p.writeAlignment(cycle, request); err != nil {
			return nil, fwk.AsStatus(err)
		}
	}
	if isAligned || p.shortlist {
		p.mirror.syncSnapshot(logger, nodes, cycle.IsPodGroupSchedulingCycle())
	}
	if p.shortlist {
		if names := p.buildShortlist(ctx, cycle, pod, shape); names != nil {
			return &fwk.PreFilterResult{NodeNames: names}, nil
		}
	}
	return nil, skipUnlessAligned(cycle)
}

// skipUnlessAligned returns the status of PreFilter that has the framework call Filter only for an aligned pod.
func skipUnlessAligned(cycle fwk.CycleState) *fwk.Status {
	if _, err := cycle.Read(alignmentKey); err != nil {
		return fwk.NewStatus(fwk.Skip)
	}
	return nil
}

func (*plugin) PreFilterExtensions() fwk.PreFilterExtensions { return nil }

// PreScore ranks all feasible nodes at once, because the framework calls Score from many
// goroutines and a placer is not safe for concurrent use.
func (p *plugin) PreScore(ctx context.Context, cycle fwk.CycleState, pod *v1.Pod, feasible []fwk.NodeInfo) *fwk.Status {
	if isProbe(ctx) {
		cycle.Write(Name, nodeScores{})
		return nil
	}
	if _, err := cycle.Read(Name); err == nil && !cycle.IsPodGroupSchedulingCycle() {
		return nil // buildShortlist has written the scores
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	logger, cluster := klog.FromContext(ctx), p.mirror.cluster
	nodes, err := p.handle.SnapshotSharedLister().NodeInfos().List()
	if err != nil {
		return fwk.AsStatus(err)
	}
	p.mirror.syncSnapshot(logger, nodes, cycle.IsPodGroupSchedulingCycle())
	_, shape, err := p.mirror.compileShape(pod)
	if err != nil {
		// The other scorers can still schedule the pod.
		logger.Error(err, "Cannot score the pod", "plugin", Name, "pod", klog.KObj(pod))
		return fwk.NewStatus(fwk.Skip)
	}
	defer p.mirror.releaseShape(shape)

	p.feasibleNodes.Clear()
	for _, info := range feasible {
		if id, ok := cluster.LookupNode(info.Node().Name); ok {
			p.feasibleNodes.Add(id)
		}
	}
	p.placer.SetFilter(fit.Filter{Nodes: &p.feasibleNodes})
	p.ranked = p.placer.AppendScores(p.ranked[:0], shape)
	cycle.Write(Name, scoreByRank(cluster, p.ranked))
	return nil
}

// nodeScores holds a pod's score for each node, by name. It is immutable.
type nodeScores map[string]int64

func (s nodeScores) Clone() fwk.StateData { return s }

// scoreByRank sorts ranked, best first, and converts its points to the framework's integers
// from 0 to 100. Linear scaling would round the best nodes to a tie, which the framework
// breaks at random. Instead, the best nodes get 100, and each lower number of points
// subtracts an equal step of at least 1.
func scoreByRank(cluster *fit.Cluster, ranked []score.Ranked) nodeScores {
	slices.SortFunc(ranked, func(a, b score.Ranked) int { return cmp.Compare(b.Points, a.Points) })
	stepCount := int64(0)
	for i := 1; i < len(ranked); i++ {
		if ranked[i].Points != ranked[i-1].Points {
			stepCount++
		}
	}
	scores, rank := nodeScores{}, int64(0)
	for i, r := range ranked {
		if i > 0 && r.Points != ranked[i-1].Points {
			rank++
		}
		if rank == fwk.MaxScore {
			break
		}
		scores[cluster.NodeName(r.Node)] = fwk.MaxScore - rank*fwk.MaxScore/min(max(stepCount, 1), fwk.MaxScore)
	}
	return scores
}

// Score returns the score that PreScore computed.
func (*plugin) Score(_ context.Context, cycle fwk.CycleState, _ *v1.Pod, node fwk.NodeInfo) (int64, *fwk.Status) {
	data, _ := cycle.Read(Name)
	scores, ok := data.(nodeScores)
	if !ok {
		return 0, fwk.AsStatus(fmt.Errorf("%s is enabled for score but not for preScore: enable it under multiPoint", Name))
	}
	return scores[node.Node().Name], nil
}

func (*plugin) ScoreExtensions() fwk.ScoreExtensions { return nil }
