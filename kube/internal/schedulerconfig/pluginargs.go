package schedulerconfig

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	configv1 "k8s.io/kube-scheduler/config/v1"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/kube/internal/selectors"
	"github.com/snug/snug/score"
)

// pluginArgs are the arguments of a profile's plugins.
type pluginArgs struct {
	minorVersion int // of the Kubernetes release whose scores are modelled

	strategy                                Strategy
	ignoredResources, ignoredResourceGroups []string
	balancedResources                       []string
	defaultSpread                           []fit.Spread // without selectors

	hardAffinityWeight      int
	ignoreExistingPreferred bool

	addedAffinity         *v1.NodeAffinity
	addedRequiredSelector *nodeaffinity.NodeSelector
}

func newDefaultPluginArgs() pluginArgs {
	cpu, memory := string(v1.ResourceCPU), string(v1.ResourceMemory)
	return pluginArgs{
		minorVersion:       newestRelease.Minor,
		strategy:           Strategy{Type: string(configv1.LeastAllocated), Weights: score.Weights{cpu: 1, memory: 1}},
		balancedResources:  []string{cpu, memory},
		hardAffinityWeight: 1,
		defaultSpread: []fit.Spread{
			{TopologyKey: v1.LabelHostname, MaxSkew: 3, Soft: true, KeyOptional: true},
			{TopologyKey: v1.LabelTopologyZone, MaxSkew: 5, Soft: true, KeyOptional: true},
		},
	}
}

// applyPluginConfig applies one entry of pluginConfig. It ignores the plugins whose arguments do
// not affect what is modelled.
func (a *pluginArgs) applyPluginConfig(plugin string, args []byte) error {
	switch plugin {
	case NodeResourcesFit:
		return decodeAndApply(args, a.configureFit)
	case BalancedAllocation:
		return decodeAndApply(args, a.configureBalanced)
	case PodTopologySpread:
		return decodeAndApply(args, a.configureSpread)
	case InterPodAffinity:
		return decodeAndApply(args, a.configurePodAffinity)
	case NodeAffinity:
		return decodeAndApply(args, a.configureNodeAffinity)
	}
	return nil
}

func decodeAndApply[T any](data []byte, apply func(*T) error) error {
	var args T
	if err := decodeStrict(data, &args); err != nil {
		return err
	}
	return apply(&args)
}

func (a *pluginArgs) configureFit(args *configv1.NodeResourcesFitArgs) error {
	for _, name := range slices.Concat(args.IgnoredResources, args.IgnoredResourceGroups) {
		if problems := content.IsLabelKey(name); problems != nil {
			return fmt.Errorf("cannot ignore %q: %s", name, problems[0])
		}
	}
	for _, group := range args.IgnoredResourceGroups {
		if strings.Contains(group, "/") {
			return fmt.Errorf("ignoredResourceGroups: %q contains a slash", group)
		}
	}
	a.ignoredResources, a.ignoredResourceGroups = args.IgnoredResources, args.IgnoredResourceGroups
	s := args.ScoringStrategy
	if s == nil {
		return nil
	}
	var shape []score.Point
	if ratio := s.RequestedToCapacityRatio; ratio != nil {
		for _, p := range ratio.Shape {
			shape = append(shape, score.Point{Utilization: int(p.Utilization), Score: int(p.Score)})
		}
	}
	if err := a.setStrategy(s.Type, s.Resources, shape); err != nil {
		return fmt.Errorf("scoringStrategy: %w", err)
	}
	return nil
}

// setStrategy validates and sets the scoring strategy of NodeResourcesFit.
func (a *pluginArgs) setStrategy(strategyType configv1.ScoringStrategyType, weights []configv1.ResourceSpec, shape []score.Point) error {
	if len(weights) == 0 {
		weights = []configv1.ResourceSpec{{Name: string(v1.ResourceCPU)}, {Name: string(v1.ResourceMemory)}}
	}
	s := Strategy{Type: string(strategyType), Weights: score.Weights{}, Shape: shape}
	for _, r := range weights {
		if r.Weight < 0 || r.Weight > 100 {
			return fmt.Errorf("weight %d of %q is not from 1 to 100", r.Weight, r.Name)
		}
		// The weights of a resource that is listed twice are added.
		if s.Weights[r.Name] += max(int(r.Weight), 1); s.Weights[r.Name] > 100 {
			return fmt.Errorf("the weights of %q add up to more than 100", r.Name)
		}
	}
	switch isRatio := strategyType == configv1.RequestedToCapacityRatio; {
	case !isRatio && strategyType != configv1.LeastAllocated && strategyType != configv1.MostAllocated:
		return fmt.Errorf("type is %q, expected LeastAllocated, MostAllocated or RequestedToCapacityRatio", strategyType)
	case isRatio && len(shape) == 0:
		return errors.New("RequestedToCapacityRatio needs a shape")
	case !isRatio && len(shape) > 0:
		return fmt.Errorf("%s takes no shape: only RequestedToCapacityRatio does", strategyType)
	}
	for i, p := range shape {
		switch {
		case p.Utilization < 0 || p.Utilization > 100:
			return fmt.Errorf("shape[%d]: utilization %d is not from 0 to 100", i, p.Utilization)
		case p.Score < 0 || p.Score > 10:
			return fmt.Errorf("shape[%d]: score %d is not from 0 to 10", i, p.Score)
		case i > 0 && p.Utilization <= shape[i-1].Utilization:
			return fmt.Errorf("shape[%d]: utilization %d does not rise from %d", i, p.Utilization, shape[i-1].Utilization)
		}
	}
	a.strategy = s
	return nil
}

func (a *pluginArgs) configureBalanced(args *configv1.NodeResourcesBalancedAllocationArgs) error {
	if len(args.Resources) > 0 {
		a.balancedResources = nil
	}
	for i, r := range args.Resources {
		if r.Weight != 0 && r.Weight != 1 {
			return fmt.Errorf("resources[%d]: weight %d of %q is not 1", i, r.Weight, r.Name)
		}
		if slices.Contains(a.balancedResources, r.Name) {
			return fmt.Errorf("resources[%d]: %q is listed twice", i, r.Name)
		}
		a.balancedResources = append(a.balancedResources, r.Name)
	}
	return nil
}

func (a *pluginArgs) configureSpread(args *configv1.PodTopologySpreadArgs) error {
	switch args.DefaultingType {
	case "", configv1.SystemDefaulting:
		if len(args.DefaultConstraints) > 0 {
			return errors.New("defaultConstraints needs defaultingType: List")
		}
		return nil
	case configv1.ListDefaulting:
	default:
		return fmt.Errorf("defaultingType is %q, expected System or List", args.DefaultingType)
	}
	a.defaultSpread = nil
	for i, c := range args.DefaultConstraints {
		s, err := selectors.ConvertSpread(c, nil)
		switch {
		case err != nil:
		case c.LabelSelector != nil:
			err = errors.New("labelSelector is not allowed: it is deduced for each pod")
		case slices.ContainsFunc(a.defaultSpread, func(o fit.Spread) bool { return o.TopologyKey == s.TopologyKey && o.Soft == s.Soft }):
			err = fmt.Errorf("%q is listed twice with %s", c.TopologyKey, c.WhenUnsatisfiable)
		}
		if err != nil {
			return fmt.Errorf("defaultConstraints[%d]: %w", i, err)
		}
		s.Selector = nil
		a.defaultSpread = append(a.defaultSpread, s)
	}
	return nil
}

func (a *pluginArgs) configurePodAffinity(args *configv1.InterPodAffinityArgs) error {
	if w := args.HardPodAffinityWeight; w != nil {
		if *w < 0 || *w > 100 {
			return fmt.Errorf("hardPodAffinityWeight %d is not from 0 to 100", *w)
		}
		a.hardAffinityWeight = int(*w)
	}
	a.ignoreExistingPreferred = args.IgnorePreferredTermsOfExistingPods
	return nil
}

func (a *pluginArgs) configureNodeAffinity(args *configv1.NodeAffinityArgs) (err error) {
	if a.addedAffinity = args.AddedAffinity; a.addedAffinity == nil {
		return nil
	}
	preferred := a.addedAffinity.PreferredDuringSchedulingIgnoredDuringExecution
	for _, p := range preferred {
		if p.Weight < 0 || p.Weight > 100 {
			return fmt.Errorf("addedAffinity: weight %d is not from 1 to 100", p.Weight)
		}
	}
	_, err = nodeaffinity.NewPreferredSchedulingTerms(preferred)
	if required := a.addedAffinity.RequiredDuringSchedulingIgnoredDuringExecution; required != nil && err == nil {
		a.addedRequiredSelector, err = nodeaffinity.NewNodeSelector(required)
	}
	if err != nil {
		return fmt.Errorf("addedAffinity: %w", err)
	}
	return nil
}
