package differential

import (
	"encoding/json"
	"slices"

	v1 "k8s.io/api/core/v1"
)

type object = map[string]any

var (
	filterPlugins = []string{"NodeUnschedulable", "TaintToleration", "NodeAffinity", "NodePorts", "NodeResourcesFit", "VolumeRestrictions", "NodeVolumeLimits", "VolumeBinding", "VolumeZone", "PodTopologySpread", "InterPodAffinity"}
	scorePlugins  = []string{"TaintToleration", "NodeAffinity", "NodeResourcesFit", "PodTopologySpread", "InterPodAffinity", "NodeResourcesBalancedAllocation", "ImageLocality"}
)

// generateConfig returns a KubeSchedulerConfiguration with the default profile
// and two random ones.
func (g *generator) generateConfig() ([]byte, error) {
	g.profiles, g.enforces = []string{"", "first", "second"}, map[string]bool{}
	return json.Marshal(object{
		"apiVersion": "kubescheduler.config.k8s.io/v1",
		"kind":       "KubeSchedulerConfiguration",
		"profiles":   []object{{"schedulerName": v1.DefaultSchedulerName}, g.generateProfile("first"), g.generateProfile("second")},
	})
}

// generateWeights gives each name, with the given chance, one of the weights.
func (g *generator) generateWeights(percent int, names []string, weights ...int) (out []object) {
	for _, name := range names {
		if g.withProbability(percent) {
			out = append(out, object{"name": name, "weight": pickOne(g, weights...)})
		}
	}
	return out
}

func (g *generator) generateProfile(name string) object {
	resources := []string{"cpu", "memory", "ephemeral-storage", gpu, nic, "hugepages-2Mi", "pods"}
	strategy := object{"type": pickOne(g, "LeastAllocated", "MostAllocated", "RequestedToCapacityRatio")}
	if g.withProbability(70) {
		strategy["resources"] = g.generateWeights(50, append(resources, "cpu", "unknown"), 0, 1, 3, 50)
	}
	if strategy["type"] == "RequestedToCapacityRatio" {
		var shape []object
		for _, x := range slices.Sorted(slices.Values(g.Perm(101)[:1+g.IntN(5)])) {
			shape = append(shape, object{"utilization": x, "score": g.IntN(11)})
		}
		strategy["requestedToCapacityRatio"] = object{"shape": shape}
	}
	fit := object{"scoringStrategy": strategy}
	if g.withProbability(10) {
		fit["ignoredResources"] = []string{pickOne(g, gpu, nic, "cpu", "hugepages-2Mi")}
	}
	if g.withProbability(8) {
		fit["ignoredResourceGroups"] = []string{"example.com"}
	}
	args := []object{{"name": "NodeResourcesFit", "args": fit}}
	configure := func(percent int, plugin string, a object) {
		if g.withProbability(percent) {
			args = append(args, object{"name": plugin, "args": a})
		}
	}
	configure(50, "NodeResourcesBalancedAllocation", object{"resources": g.generateWeights(60, resources, 0, 1)})
	configure(40, "InterPodAffinity", object{"hardPodAffinityWeight": pickOne(g, 0, 1, 40), "ignorePreferredTermsOfExistingPods": g.withProbability(40)})
	if added := g.nodeAffinity(60); g.withProbability(20) {
		configure(100, "NodeAffinity", object{"addedAffinity": added})
		g.enforces[name] = added.RequiredDuringSchedulingIgnoredDuringExecution != nil
	}
	configure(40, "PodTopologySpread", pickOne(g, object{"defaultingType": "List"}, object{"defaultingType": "System"},
		object{"defaultingType": "List", "defaultConstraints": g.generateSpread()}, object{"defaultingType": "List", "defaultConstraints": g.generateSpread()}))

	enabled := g.generateWeights(20, scorePlugins, 0, 1, 7)
	scoreSet := object{"enabled": enabled, "disabled": g.generateWeights(10, scorePlugins, 0)}
	if g.withProbability(10) {
		scoreSet["disabled"] = []object{{"name": "*"}}
	}
	// A score plugin fails without its PreScore, which multiPoint may have disabled.
	preScore := slices.DeleteFunc(slices.Clone(enabled), func(o object) bool { return o["name"] == "ImageLocality" })
	// A plugin that is both disabled and enabled moves to the end of the order.
	split := g.IntN(len(scorePlugins))
	return object{"schedulerName": name, "pluginConfig": args, "plugins": object{
		"multiPoint": object{"enabled": g.generateWeights(15, scorePlugins[:split], 0, 4), "disabled": g.generateWeights(5, scorePlugins[split:], 0)},
		"filter":     object{"disabled": g.generateWeights(5, filterPlugins, 0)},
		"preScore":   object{"enabled": preScore},
		"score":      scoreSet,
	}}
}
