package kube

import (
	"io"

	"github.com/snug/snug/kube/internal/schedulerconfig"
	"github.com/snug/snug/score"
)

// A Config is a scheduler's profiles. Create one with [ReadConfig] or [NewConfig].
// It is immutable, and safe for concurrent use.
type Config schedulerconfig.Config

// A Strategy is the scoringStrategy of NodeResourcesFit. The zero value is Kubernetes' default.
type Strategy struct {
	// Type is "LeastAllocated", "MostAllocated" or "RequestedToCapacityRatio". Empty means
	// "LeastAllocated".
	Type string
	// Weights has the resources to score, each with a weight from 1 to 100; 0 means 1. Empty means
	// cpu and memory with equal weights.
	Weights score.Weights
	// Shape is required for RequestedToCapacityRatio, and is an error for the other types.
	Shape []score.Point
}

// NewConfig returns Kubernetes' default configuration with the scoring strategy s. Its only profile
// is named default-scheduler.
func NewConfig(s Strategy) (*Config, error) {
	config, err := schedulerconfig.New(schedulerconfig.Strategy(s))
	return (*Config)(config), err
}

// ReadConfig reads a KubeSchedulerConfiguration of version v1, as YAML or JSON in UTF-8 or UTF-16.
// It may be the only document, one of several, in a List, in a ConfigMap, or in the spec.rawConfig
// of an AKS SchedulerConfiguration.
//
// r must hold exactly one, and at most 1 MiB. As in kube-scheduler, an unknown field is an error.
func ReadConfig(r io.Reader) (*Config, error) {
	config, err := schedulerconfig.Read(r)
	return (*Config)(config), err
}

// Profiles returns the profiles in the order of the configuration file.
func (c *Config) Profiles() (profiles []*Profile) {
	for _, profile := range (*schedulerconfig.Config)(c).Profiles() {
		profiles = append(profiles, (*Profile)(profile))
	}
	return profiles
}

// Profile returns the profile for pods with the given spec.schedulerName.
func (c *Config) Profile(schedulerName string) (*Profile, bool) {
	profile, found := (*schedulerconfig.Config)(c).Profile(schedulerName)
	return (*Profile)(profile), found
}

// A Profile is the filters and score plugins of one schedulerName. Its filters take
// effect through the shapes of its pods. It is immutable.
type Profile schedulerconfig.Profile

// Name returns the profile's schedulerName.
func (p *Profile) Name() string { return (*schedulerconfig.Profile)(p).Name() }

// Scorer returns the weighted sum of the profile's score plugins, for
// [score.NewPlacer]. It leaves out ImageLocality.
func (p *Profile) Scorer() score.Scorer { return (*schedulerconfig.Profile)(p).Scorer() }

// Weights returns the weight of each score plugin that is enabled and modelled.
func (p *Profile) Weights() map[string]int { return (*schedulerconfig.Profile)(p).Weights() }

// Strategy returns NodeResourcesFit's strategy, with its defaults filled in.
func (p *Profile) Strategy() Strategy { return Strategy((*schedulerconfig.Profile)(p).Strategy()) }
