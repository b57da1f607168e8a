package nodetemplate

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/kube/internal/object"
)

// Under its default policy, Karpenter launches a node only if the instance types that could hold
// the node's pods have at least minValues values of the requirement's label. Pods can fail that by
// being too large for the other types, or by selecting too few values.

// The relative sizes of AWS instance types: CPUs by size, up to xlarge, and GiB per CPU by category.
var (
	awsSmallSizeCPUs = map[string]float64{"nano": 0.125, "micro": 0.25, "small": 0.5, "medium": 1, "large": 2, "xlarge": 4}
	awsGiBPerCPU     = map[string]float64{"c": 2, "m": 4, "t": 4, "r": 8}
)

// estimateSize returns the CPUs and the memory that a value of the label key implies, in units that
// are comparable between values. An amount that it does not imply is NaN.
func estimateSize(key, value string) (cpus, memory float64) {
	switch nan := math.NaN(); object.ShortName(key) {
	case "instance-cpu", "sku-cpu":
		return parseOrNaN(value), nan
	case "instance-memory", "sku-memory":
		return nan, parseOrNaN(value)
	case "instance-size":
		return cmp.Or(awsSmallSizeCPUs[value], 4*parseOrNaN(strings.TrimSuffix(value, "xlarge"))), nan
	case "instance-type":
		parts := parseInstanceName(value)
		cpus, _ = estimateSize("instance-size", parts["instance-size"])
		return cpus, cpus * cmp.Or(awsGiBPerCPU[parts["instance-category"]], nan)
	default:
		return nan, nan
	}
}

func parseOrNaN(text string) float64 {
	if n, ok := object.ParseCount(text); ok {
		return float64(n)
	}
	return math.NaN()
}

// hasEnoughLargerValues reports whether r allows minValues values that may hold a full node whose
// label has value. Only In limits the number of values.
func (r requirement) hasEnoughLargerValues(value string) bool {
	if r.MinValues < 2 || r.Operator != v1.NodeSelectorOpIn {
		return true
	}
	cpus, memory := estimateSize(r.Key, value)
	larger := slices.DeleteFunc(slices.Clone(r.Values), func(other string) bool {
		otherCPUs, otherMemory := estimateSize(r.Key, other)
		return otherCPUs < cpus || otherMemory < memory // false for NaN
	})
	return len(larger) >= r.MinValues
}

// hideOverselectedLabels moves to t.Origin each label of which some pod accepts fewer values than
// requirements need, so that such a pod does not fit t. If the absence of the label would admit
// another pod, it returns that as a phrase that follows the NodePool's name.
func (t *Template) hideOverselectedLabels(requirements []requirement) string {
	t.Origin.hiddenLabels = map[string]string{}
	for _, r := range requirements {
		keys := []string{r.Key}
		if isInstanceLabel(r.Key) {
			keys = append(keys, v1.LabelInstanceTypeStable) // a type has one value of r.Key
		}
		for _, key := range keys {
			value, exists := t.Type.Node.Labels[key]
			acceptsTooFew := func(rule fit.Requirement) bool {
				return rule.Operator == fit.In && max(len(rule.Values), 1) < r.MinValues && (rule.Values == nil || slices.Contains(rule.Values, value))
			}
			rejectsValue := func(rule fit.Requirement) bool {
				return rule.Operator == fit.DoesNotExist || rule.Operator == fit.NotIn && (rule.Values == nil || slices.Contains(rule.Values, value))
			}
			switch rules := t.Origin.labelRules[key]; {
			case !exists || !slices.ContainsFunc(rules, acceptsTooFew):
			case slices.ContainsFunc(rules, rejectsValue):
				return fmt.Sprintf("requires %d values of %s (minValues), and some pods accept fewer", r.MinValues, r.Key)
			default:
				t.Origin.hiddenLabels[key] = value
				delete(t.Type.Node.Labels, key)
			}
		}
	}
	return ""
}
