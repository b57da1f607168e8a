// Package schedulerconfig reads a KubeSchedulerConfiguration into profiles. A [Profile]
// knows which of kube-scheduler's filters apply to a pod, and builds its scorer. A
// [VersionTracker] selects the Kubernetes release whose scores those are.
package schedulerconfig

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	configv1 "k8s.io/kube-scheduler/config/v1"
	"k8s.io/utils/ptr"

	"github.com/snug/snug/kube/internal/resources"
	"github.com/snug/snug/score"
)

// A Config is a scheduler's profiles. Create one with [Read] or [New]. It is immutable, and safe
// for concurrent use.
type Config struct {
	profiles []*Profile
	fallback *Profile // for a pod whose schedulerName has no profile
}

// A Strategy is the scoringStrategy of NodeResourcesFit. kube.Strategy documents its fields.
type Strategy struct {
	Type    string
	Weights score.Weights
	Shape   []score.Point
}

// New returns Kubernetes' default configuration with the scoring strategy s. Its only profile is
// named default-scheduler.
func New(s Strategy) (*Config, error) {
	var weights []configv1.ResourceSpec
	for _, name := range slices.Sorted(maps.Keys(s.Weights)) {
		weights = append(weights, configv1.ResourceSpec{Name: name, Weight: int64(s.Weights[name])})
	}
	a := newDefaultPluginArgs()
	if err := a.setStrategy(cmp.Or(configv1.ScoringStrategyType(s.Type), configv1.LeastAllocated), weights, slices.Clone(s.Shape)); err != nil {
		return nil, fmt.Errorf("scoring strategy: %w", err)
	}
	p, err := a.buildProfile(v1.DefaultSchedulerName, &configv1.Plugins{})
	if err != nil {
		return nil, err
	}
	return &Config{profiles: []*Profile{p}, fallback: p}, nil
}

func convertConfig(file *configv1.KubeSchedulerConfiguration) (*Config, error) {
	// v1beta3 has the same fields and defaults.
	if version := configv1.SchemeGroupVersion.String(); file.APIVersion != version && file.APIVersion != version+"beta3" {
		return nil, fmt.Errorf("apiVersion is %q, expected %s", file.APIVersion, version)
	}
	if len(file.Profiles) == 0 {
		file.Profiles = make([]configv1.KubeSchedulerProfile, 1)
	}
	defaults, _ := New(Strategy{}) // the zero Strategy is valid
	c := &Config{fallback: defaults.fallback}
	for i, profile := range file.Profiles {
		name := ptr.Deref(profile.SchedulerName, "")
		if len(file.Profiles) == 1 {
			name = cmp.Or(name, v1.DefaultSchedulerName)
		}
		if _, duplicate := c.Profile(name); duplicate || name == "" {
			return nil, fmt.Errorf("profiles[%d].schedulerName: %q is empty or not unique", i, name)
		}
		p, err := convertProfile(name, profile, file.Extenders)
		if err != nil {
			return nil, fmt.Errorf("profiles[%d].%w", i, err)
		}
		c.profiles = append(c.profiles, p)
	}
	c.fallback = c.ProfileFor(v1.DefaultSchedulerName)
	return c, nil
}

// Profiles returns the profiles in the order of the configuration file.
func (c *Config) Profiles() []*Profile { return slices.Clone(c.profiles) }

// Profile returns the profile for pods with the given spec.schedulerName.
func (c *Config) Profile(schedulerName string) (*Profile, bool) {
	for _, p := range c.profiles {
		if p.name == schedulerName {
			return p, true
		}
	}
	return nil, false
}

// IsZero reports whether c is nil or was not made by [New] or [Read].
func (c *Config) IsZero() bool { return c == nil || c.fallback == nil }

// ProfileFor returns the profile named schedulerName, or else the default scheduler's.
func (c *Config) ProfileFor(schedulerName string) *Profile {
	p, _ := c.Profile(schedulerName)
	return cmp.Or(p, c.fallback)
}

// IgnoresResource reports whether any profile leaves a resource unchecked.
func (c *Config) IgnoresResource(name string) bool {
	return slices.ContainsFunc(c.profiles, func(p *Profile) bool { return p.IgnoresResource(name) })
}

// Warnings names each enabled plugin that is not modelled.
func (c *Config) Warnings() (warnings []string) {
	for _, profile := range c.profiles {
		for _, name := range profile.unknownPlugins {
			warnings = append(warnings, fmt.Sprintf("profile %q enables the plugin %q, which is not modelled", profile.name, name))
		}
	}
	return warnings
}

// newScorer returns the scorer of s, which must be valid.
func (s Strategy) newScorer() score.Scorer {
	weights := maps.Clone(s.Weights)
	maps.DeleteFunc(weights, func(name string, _ int) bool { return !resources.IsScheduled(v1.ResourceName(name)) })
	switch {
	case len(weights) == 0:
		return score.Scorer{}
	case s.Type == string(configv1.MostAllocated):
		return score.MostAllocated(weights)
	case s.Type == string(configv1.RequestedToCapacityRatio):
		return score.RequestedToCapacityRatio(score.Ratio{Weights: weights, Shape: s.Shape})
	}
	return score.LeastAllocated(weights)
}
