package explain

import (
	"maps"
	"slices"
	"strings"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/kube/internal/convert"
	"github.com/snug/snug/kube/internal/schedulerconfig"
	"github.com/snug/snug/score"
)

// NodeScores has the fields of kube.Ranked.
type NodeScores struct {
	Node     string
	Total    int64
	Plugins  map[string]int64
	Strategy int64
}

// A pluginPlacer scores nodes by one plugin.
type pluginPlacer struct {
	plugin string
	placer *score.Placer
}

// placersFor returns a placer for each enabled score plugin of profile, and one for
// NodeResourcesFit even if that is disabled.
func (e *Explainer) placersFor(profile *schedulerconfig.Profile) ([]pluginPlacer, error) {
	placers, cached := e.placers[profile]
	if cached {
		return placers, nil
	}
	for plugin, scorer := range profile.PluginScorers() {
		if profile.ScoreWeight(plugin) == 0 && plugin != schedulerconfig.NodeResourcesFit {
			continue
		}
		placer, err := score.NewPlacer(e.cache.Cluster, scorer, score.Options{CacheBytes: -1})
		if err != nil {
			return nil, err
		}
		placers = append(placers, pluginPlacer{plugin, placer})
	}
	e.placers[profile] = placers
	return placers, nil
}

// maxScorePlugins is the number of modelled score plugins.
const maxScorePlugins = 7

// A scoreVector holds a node's scores, in the order of its profile's placers, and then
// that of ImageLocality.
type scoreVector [maxScorePlugins]int32

// scoreNodes returns the scores of the nodes that shape fits, by descending total and then by name.
func (e *Explainer) scoreNodes(shape fit.Shape, profile *schedulerconfig.Profile, pod *convert.PodAttributes) ([]NodeScores, error) {
	placers, err := e.placersFor(profile)
	if err != nil {
		return nil, err
	}
	var plugins []string
	for index, p := range placers {
		// Every placer lists the same nodes in the same order.
		e.scores = p.placer.AppendScores(e.scores[:0], shape)
		if index == 0 {
			e.vectors = slices.Grow(e.vectors[:0], len(e.scores))[:len(e.scores)]
			clear(e.vectors)
		}
		for i, scored := range e.scores {
			e.vectors[i][index] = int32(scored.Points)
		}
		plugins = append(plugins, p.plugin)
	}
	plugins = append(plugins, schedulerconfig.ImageLocality)
	images := pod.Images.Items()
	if e.cache.Versions.Release().Before(firstWithImageVolumes) {
		images = images[:pod.ContainerCount]
	}

	// Few vectors are distinct, and a map for each node would take most of the time.
	scoresByVector := map[scoreVector]NodeScores{}
	e.nodes = e.nodes[:0]
	for i, vector := range e.vectors {
		id := e.scores[i].Node
		vector[len(placers)] = int32(e.scoreImageLocality(id, images))
		scores, cached := scoresByVector[vector]
		if !cached {
			scores = sumScores(profile, plugins, vector)
			scoresByVector[vector] = scores
		}
		scores.Node = e.cache.Cluster.NodeName(id)
		e.nodes = append(e.nodes, scores)
	}
	e.ranking = appendRanking(e.ranking[:0], e.nodes)
	return e.ranking, nil
}

// appendRanking appends nodes by descending total and then by name, and reorders nodes.
// Nodes usually arrive in order of name, and share few totals, so grouping them by total is
// several times faster than sorting by both keys.
func appendRanking(ranking, nodes []NodeScores) []NodeScores {
	slices.SortFunc(nodes, func(a, b NodeScores) int { return strings.Compare(a.Node, b.Node) })
	indexesByTotal := map[int64][]int{}
	for i := range nodes {
		indexesByTotal[nodes[i].Total] = append(indexesByTotal[nodes[i].Total], i)
	}
	for _, total := range slices.Backward(slices.Sorted(maps.Keys(indexesByTotal))) {
		for _, i := range indexesByTotal[total] {
			ranking = append(ranking, nodes[i])
		}
	}
	return ranking
}

// sumScores returns the scores, without Node, of a vector that has one entry for each of plugins.
func sumScores(profile *schedulerconfig.Profile, plugins []string, vector scoreVector) NodeScores {
	scores := NodeScores{Plugins: map[string]int64{}}
	for i, plugin := range plugins {
		points := int64(vector[i])
		if weight := profile.ScoreWeight(plugin); weight > 0 {
			scores.Plugins[plugin] = points
			scores.Total += points * int64(weight)
		}
		if plugin == schedulerconfig.NodeResourcesFit {
			scores.Strategy = points
		}
	}
	return scores
}

// firstWithImageVolumes is the first release whose ImageLocality counts image volumes.
var firstWithImageVolumes = schedulerconfig.Release{Minor: 36}

// ImageLocality's score rises from 0 at minImageBytes to 100 at maxImageBytes for each image.
const (
	minImageBytes = 23 << 20
	maxImageBytes = 1000 << 20
)

// scoreImageLocality returns ImageLocality's score: the bytes of images that node need not
// pull, each scaled by the fraction of nodes that have the image.
func (e *Explainer) scoreImageLocality(node fit.NodeID, images []string) int64 {
	var savedBytes int64
	for _, name := range images {
		sizeBytes, nodeCount := e.cache.LookupImage(node, name)
		savedBytes += int64(float64(sizeBytes) * (float64(nodeCount) / float64(len(e.cache.Nodes))))
	}
	if savedBytes <= minImageBytes {
		return 0
	}
	maxBytes := maxImageBytes * int64(len(images))
	return 100 * (min(savedBytes, maxBytes) - minImageBytes) / (maxBytes - minImageBytes)
}
