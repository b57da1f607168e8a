package options

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/snug/snug/kube"
	"github.com/snug/snug/score"
)

const ratioStrategy = "RequestedToCapacityRatio"

// Scoring holds the flags that describe how the scheduler scores nodes.
type Scoring struct {
	ConfigFile string

	strategy, shape, weights string
}

// AddFlags adds --strategy, --shape and --weights to cmd.
func (s *Scoring) AddFlags(cmd *cobra.Command) {
	f := cmd.Flags()
	f.StringVar(&s.strategy, "strategy", "", "score by `NAME`: LeastAllocated (the default), MostAllocated or RequestedToCapacityRatio")
	f.StringVar(&s.shape, "shape", "", "RequestedToCapacityRatio's `POINTS` of utilization:score, such as 0:0,50:10,100:0")
	f.StringVar(&s.weights, "weights", "", "`WEIGHTS` of the resources to score (default cpu=1,memory=1)")
}

// IsDefault reports whether no scoring flag is set.
func (s *Scoring) IsDefault() bool { return *s == Scoring{} }

// IgnoresShape reports whether --shape is set for a strategy that has no curve.
func (s *Scoring) IgnoresShape() bool {
	return len(splitPairs(s.shape, ":")) > 0 && s.resolveStrategy() != ratioStrategy
}

// WeightedResources returns the resources that --weights names.
func (s *Scoring) WeightedResources() (names []string) {
	for _, pair := range splitPairs(s.weights, "=") {
		names = append(names, pair[0])
	}
	return names
}

// resolveStrategy returns Kubernetes' spelling of --strategy, ignoring case and hyphens.
// --shape alone implies RequestedToCapacityRatio.
func (s *Scoring) resolveStrategy() string {
	for _, name := range []string{"LeastAllocated", "MostAllocated", ratioStrategy} {
		if strings.EqualFold(name, strings.ReplaceAll(s.strategy, "-", "")) {
			return name
		}
	}
	if s.strategy == "" && s.shape != "" {
		return ratioStrategy
	}
	return s.strategy
}

func (s *Scoring) buildSchedulerConfig() (_ *kube.Config, err error) {
	if s.ConfigFile != "" {
		if s.strategy+s.shape+s.weights != "" {
			return nil, errors.New("--config sets the strategy, so it excludes --strategy, --shape and --weights")
		}
		return parseFile(s.ConfigFile, kube.ReadConfig)
	}
	strategy := kube.Strategy{Type: s.resolveStrategy()}
	if strategy.Type == ratioStrategy && s.shape == "" {
		return nil, errors.New("--strategy " + ratioStrategy + " needs a --shape, such as 0:0,100:10")
	}
	if strategy.Shape, err = parseShape(s.shape); err != nil {
		return nil, err
	}
	if s.IgnoresShape() {
		strategy.Shape = nil
	}
	if strategy.Weights, err = parseWeights(s.weights); err != nil {
		return nil, err
	}
	return kube.NewConfig(strategy)
}

func parseShape(list string) (shape []score.Point, err error) {
	for i, pair := range splitPairs(list, ":") {
		utilization, errLeft := strconv.Atoi(pair[0])
		points, errRight := strconv.Atoi(pair[1])
		if errLeft != nil || errRight != nil {
			return nil, fmt.Errorf("--shape %q: point %d is not two integers, such as 50:10", list, i+1)
		}
		shape = append(shape, score.Point{Utilization: utilization, Score: points})
	}
	return shape, nil
}

func parseWeights(list string) (score.Weights, error) {
	weights := score.Weights{}
	for i, pair := range splitPairs(list, "=") {
		weight, err := strconv.Atoi(pair[1])
		if _, isDuplicate := weights[pair[0]]; isDuplicate {
			return nil, fmt.Errorf("--weights %q: %q is given twice", list, pair[0])
		} else if err != nil || pair[0] == "" {
			return nil, fmt.Errorf("--weights %q: entry %d is not a resource and an integer, such as cpu=1", list, i+1)
		}
		weights[pair[0]] = weight
	}
	return weights, nil
}
