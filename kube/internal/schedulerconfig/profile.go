package schedulerconfig

import (
	"cmp"
	"fmt"
	"iter"
	"maps"
	"reflect"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	configv1 "k8s.io/kube-scheduler/config/v1"
	"k8s.io/utils/ptr"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/kube/internal/collections"
	"github.com/snug/snug/kube/internal/resources"
	"github.com/snug/snug/kube/internal/selectors"
	"github.com/snug/snug/score"
)

// The names of the modelled kube-scheduler plugins.
const (
	NodeUnschedulable  = "NodeUnschedulable"
	TaintToleration    = "TaintToleration"
	NodeAffinity       = "NodeAffinity"
	NodePorts          = "NodePorts"
	NodeResourcesFit   = "NodeResourcesFit"
	VolumeRestrictions = "VolumeRestrictions"
	NodeVolumeLimits   = "NodeVolumeLimits"
	VolumeBinding      = "VolumeBinding"
	VolumeZone         = "VolumeZone"
	PodTopologySpread  = "PodTopologySpread"
	InterPodAffinity   = "InterPodAffinity"
	BalancedAllocation = "NodeResourcesBalancedAllocation"
	ImageLocality      = "ImageLocality"
)

// A plugin is a modelled kube-scheduler plugin. All are enabled by default.
type plugin struct {
	name   string
	rules  fit.Rule // the rules to skip if its Filter is disabled
	weight int      // its default weight; 0 if it has no Score
	scorer func(*pluginArgs) score.Scorer
}

var plugins = []plugin{
	{name: NodeUnschedulable, rules: fit.RuleCordon},
	{TaintToleration, fit.RuleTaints, 3, func(*pluginArgs) score.Scorer { return score.TaintToleration() }},
	{NodeAffinity, fit.RuleNodeAffinity, 2, func(*pluginArgs) score.Scorer { return score.NodeAffinity() }},
	{name: NodePorts, rules: fit.RulePorts},
	{NodeResourcesFit, fit.RuleResources, 1, func(s *pluginArgs) score.Scorer { return s.strategy.newScorer() }},
	{name: VolumeRestrictions},
	{name: NodeVolumeLimits},
	{name: VolumeBinding},
	{name: VolumeZone},
	{PodTopologySpread, fit.RuleSpread, 2, func(*pluginArgs) score.Scorer { return score.TopologySpread() }},
	{InterPodAffinity, fit.RuleAffinity | fit.RuleAntiAffinity | fit.RuleExistingAntiAffinity, 2, (*pluginArgs).newPodAffinityScorer},
	{name: BalancedAllocation, weight: 1, scorer: (*pluginArgs).newBalancedScorer},
	{name: ImageLocality, weight: 1}, // a shape has no images, so package explain computes this score
}

// otherStockPlugins are the other plugins that ship with kube-scheduler. Each either selects no
// node, or acts only on constraints that are reported as unmodelled or in notes.
var otherStockPlugins = []string{
	"DefaultBinder", "DefaultPreemption", "DeferredPodScheduling", "DynamicResources", "NodeDeclaredFeatures",
	"NodeName", "PrioritySort", "SchedulingGates",
}

func (a *pluginArgs) newPodAffinityScorer() score.Scorer {
	// In package score, a RequiredWeight of 0 means the default and a negative one means none.
	return score.InterPodAffinity(score.InterPodOptions{RequiredWeight: cmp.Or(a.hardAffinityWeight, -1), OnlyIfPreferring: a.ignoreExistingPreferred})
}

func (a *pluginArgs) newBalancedScorer() score.Scorer {
	counted := slices.DeleteFunc(slices.Clone(a.balancedResources), func(name string) bool { return !resources.IsScheduled(v1.ResourceName(name)) })
	if len(counted) == 0 {
		return score.Scorer{}
	}
	return score.BalancedAllocationAt(a.minorVersion, counted...)
}

// A Profile is the filters and score plugins of one schedulerName. Its filters take effect through
// the shapes of its pods. It is immutable.
type Profile struct {
	name string
	pluginArgs
	filters                  map[string]bool
	hasNodeAffinityPreFilter bool // NodeAffinity's PreFilter is enabled
	weights                  map[string]int
	scorer                   score.Scorer
	unknownPlugins           []string // enabled plugins that are not modelled
	unknownFilters           []string // those of them that are enabled at the filter extension point
	extenders                []configv1.Extender
}

// Name returns the profile's schedulerName.
func (p *Profile) Name() string { return p.name }

// Scorer returns the weighted sum of the profile's score plugins, for
// [score.NewPlacer]. It leaves out ImageLocality.
func (p *Profile) Scorer() score.Scorer { return p.scorer }

// Weights returns the weight of each score plugin that is enabled and modelled.
func (p *Profile) Weights() map[string]int { return maps.Clone(p.weights) }

// Strategy returns NodeResourcesFit's strategy, with its defaults filled in.
func (p *Profile) Strategy() Strategy {
	s := p.strategy
	s.Weights, s.Shape = maps.Clone(s.Weights), slices.Clone(s.Shape)
	return s
}

func convertProfile(name string, profile configv1.KubeSchedulerProfile, extenders []configv1.Extender) (*Profile, error) {
	a, configured := newDefaultPluginArgs(), map[string]bool{}
	for i, c := range profile.PluginConfig {
		if configured[c.Name] {
			return nil, fmt.Errorf("pluginConfig[%d]: %q is configured twice", i, c.Name)
		}
		configured[c.Name] = true
		if err := a.applyPluginConfig(c.Name, c.Args.Raw); err != nil {
			return nil, fmt.Errorf("pluginConfig[%d] (%s): %w", i, c.Name, err)
		}
	}
	// As in kube-scheduler, the resources that extenders mark as ignoredByScheduler replace
	// ignoredResources.
	var managed []string
	for _, e := range extenders {
		for _, r := range e.ManagedResources {
			if r.IgnoredByScheduler {
				managed = append(managed, r.Name)
				a.ignoredResources = managed
			}
		}
	}
	p, err := a.buildProfile(name, cmp.Or(profile.Plugins, &configv1.Plugins{}))
	if err != nil {
		return nil, err
	}
	p.extenders = extenders
	return p, nil
}

// maxPluginWeight keeps a weighted sum of scores within 32 bits.
const maxPluginWeight = 1_000_000

// numaPlugin is the filter that predicts the kubelet's NUMA alignment, as the adapter does by itself.
const numaPlugin = "NodeResourceTopologyMatch"

// buildProfile returns the profile that has the default plugins, changed by the plugin set of each
// extension point in points.
func (a *pluginArgs) buildProfile(name string, points *configv1.Plugins) (*Profile, error) {
	p := &Profile{name: name, pluginArgs: *a, filters: map[string]bool{}, weights: map[string]int{}}
	unknown := sets.New[string]()
	for field, value := range reflect.ValueOf(*points).Fields() { // every field is an extension point
		point, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		for i, e := range value.Interface().(configv1.PluginSet).Enabled {
			if weight := ptr.Deref(e.Weight, 0); weight < 0 || weight > maxPluginWeight {
				return nil, fmt.Errorf("plugins.%s.enabled[%d]: weight %d of %q is not from 1 to %d", point, i, weight, e.Name, maxPluginWeight)
			}
			if slices.Contains(otherStockPlugins, e.Name) || slices.ContainsFunc(plugins, func(pl plugin) bool { return pl.name == e.Name }) {
				continue
			}
			unknown.Insert(e.Name)
			if point == "filter" && e.Name != numaPlugin {
				p.unknownFilters = append(p.unknownFilters, e.Name)
			}
		}
	}
	p.unknownPlugins = sets.List(unknown)

	for _, pl := range plugins {
		multiPointWeight := resolveWeight(points.MultiPoint, pl.name, max(pl.weight, 1))
		p.filters[pl.name] = resolveWeight(points.Filter, pl.name, multiPointWeight) > 0
		if pl.name == NodeAffinity {
			p.hasNodeAffinityPreFilter = resolveWeight(points.PreFilter, pl.name, multiPointWeight) > 0
		}
		if w := resolveWeight(points.Score, pl.name, multiPointWeight); w > 0 && pl.weight > 0 {
			p.weights[pl.name] = w
		}
	}
	p.setScorer()
	if !p.filters[PodTopologySpread] && p.weights[PodTopologySpread] == 0 {
		p.defaultSpread = nil
	}
	return p, nil
}

// setScorer sets p.scorer to the weighted sum of the enabled score plugins.
func (p *Profile) setScorer() {
	var terms []score.Scorer
	for _, pl := range plugins {
		if w := p.weights[pl.name]; w > 0 && pl.scorer != nil {
			terms = append(terms, pl.scorer(&p.pluginArgs).Times(w))
		}
	}
	p.scorer = score.Sum(terms...)
}

// resolveWeight returns the weight of plugin after s is applied, given its weight before. Zero
// means disabled. Enabling takes precedence over disabling, and resets the weight.
func resolveWeight(s configv1.PluginSet, plugin string, before int) int {
	for _, e := range s.Enabled {
		if e.Name == plugin {
			return max(int(ptr.Deref(e.Weight, 0)), 1)
		}
	}
	for _, d := range s.Disabled {
		if d.Name == plugin || d.Name == "*" {
			return 0
		}
	}
	return before
}

// IgnoresResource reports whether NodeResourcesFit's filter skips resource.
func (p *Profile) IgnoresResource(resource string) bool {
	group, _, _ := strings.Cut(resource, "/")
	return resources.IsExtended(v1.ResourceName(resource)) && (slices.Contains(p.ignoredResources, resource) || slices.Contains(p.ignoredResourceGroups, group))
}

// kube-scheduler's messages for the constraints that a profile adds.
const (
	ReasonAddedAffinity = "node(s) didn't match scheduler-enforced node affinity"
	ReasonNotNamed      = "node(s) didn't satisfy plugin(s) [NodeAffinity]"
	ReasonNamesConflict = "pod affinity terms conflict"
)

// ApplyFilters makes the request r subject to p's filters and no others. namesConflict says that
// each of its node affinity terms requires two different node names.
func (p *Profile) ApplyFilters(r *fit.Request, namesConflict bool) {
	for _, pl := range plugins {
		if !p.filters[pl.name] {
			r.Waive |= pl.rules
		}
	}
	for _, name := range slices.Sorted(maps.Keys(r.Resources)) {
		if p.IgnoresResource(name) {
			r.Unchecked = append(r.Unchecked, name)
		}
	}
	switch {
	case !p.hasNodeAffinityPreFilter:
		r.Waive |= fit.RuleNamedNodes
	case namesConflict:
		r.Constraints = append(r.Constraints, fit.Constraint{Reason: ReasonNamesConflict})
	case !p.filters[NodeAffinity]:
		// Without the Filter, the PreFilter still restricts a pod to the nodes that it names.
		if names := selectors.NamedNodes(r.NodeAffinity); names != nil {
			r.Constraints = append(r.Constraints, fit.Constraint{Terms: []fit.NodeTerm{{Names: names}}, Reason: ReasonNotNamed})
		}
	}
	if p.addedAffinity != nil {
		r.PreferredNodes = append(r.PreferredNodes, selectors.ConvertNodePreferences(p.addedAffinity)...)
	}
	if p.HasAddedAffinity() {
		terms, _ := selectors.ConvertNodeSelector(p.addedAffinity.RequiredDuringSchedulingIgnoredDuringExecution)
		r.Constraints = append(r.Constraints, fit.Constraint{Terms: terms, Reason: ReasonAddedAffinity})
	}
}

// HasAddedAffinity reports whether p enforces a required addedAffinity on all its pods.
func (p *Profile) HasAddedAffinity() bool {
	return p.addedRequiredSelector != nil && p.filters[NodeAffinity]
}

// HasFilter reports whether the Filter of a modelled plugin is enabled.
func (p *Profile) HasFilter(plugin string) bool { return p.filters[plugin] }

// ScoreWeight returns the weight of a modelled plugin's Score, or 0 if that is disabled.
func (p *Profile) ScoreWeight(plugin string) int { return p.weights[plugin] }

// PluginScorers yields the name and unweighted scorer of every plugin that package
// score implements, enabled or not.
func (p *Profile) PluginScorers() iter.Seq2[string, score.Scorer] {
	return func(yield func(string, score.Scorer) bool) {
		for _, plugin := range plugins {
			if plugin.scorer != nil && !yield(plugin.name, plugin.scorer(&p.pluginArgs)) {
				return
			}
		}
	}
}

// DefaultSpread returns the default topology spread constraints, without selectors. The
// caller must not modify them.
func (p *Profile) DefaultSpread() []fit.Spread { return p.defaultSpread }

// HasNodeAffinityPreFilter reports whether NodeAffinity's PreFilter is enabled. It
// restricts a pod to the nodes that its affinity names, before any filter runs.
func (p *Profile) HasNodeAffinityPreFilter() bool { return p.hasNodeAffinityPreFilter }

// MatchesAddedAffinity reports whether node meets the required addedAffinity, which p must have.
func (p *Profile) MatchesAddedAffinity(node fit.Node) bool {
	return p.addedRequiredSelector.Match(&v1.Node{Name: node.Name, Labels: node.Labels})
}

// AppendCaveats describes what p does to a pod that is not modelled: filters in
// unmodelled, and the rest in notes. The pod has the given schedulerName and requests.
func (p *Profile) AppendCaveats(schedulerName string, requests fit.Resources, unmodelled, notes *collections.StringList) {
	if schedulerName != p.name {
		notes.Appendf("names the scheduler %q, which has no profile here: it is judged as by %s", schedulerName, p.name)
	}
	for _, name := range p.unknownPlugins {
		notes.Appendf("its profile enables the plugin %q, which is not modelled", name)
	}
	for _, name := range p.unknownFilters {
		unmodelled.Appendf("the filter of the scheduler plugin %q", name)
	}
	for i, extender := range p.extenders {
		applies := len(extender.ManagedResources) == 0
		for _, managed := range extender.ManagedResources {
			applies = applies || requests[managed.Name] != 0 && resources.IsExtended(v1.ResourceName(managed.Name))
		}
		switch {
		case applies && extender.FilterVerb != "":
			unmodelled.Appendf("the filter of scheduler extender %d", i)
		case applies && extender.PrioritizeVerb != "":
			notes.Appendf("scheduler extender %d adds scores that are not modelled", i)
		}
	}
}
