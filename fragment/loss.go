package fragment

import (
	"math/bits"
	"slices"

	"github.com/snug/snug/internal/aggregate"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/state"
)

// A Loss is the work that would be lost if the most loaded node, or the most loaded domain such as
// a zone, failed. If nothing is requested it is the zero value.
type Loss struct {
	// Domain is the label's value, or the name of a node that has no such label. Ties go to the
	// domain of the node with the lowest [fit.NodeID.Index].
	Domain string

	// Amount is the requested amount in that domain.
	Amount float64

	// Share is Amount divided by the requested amount on all measured nodes, including overcommitted
	// ones. It ranges from 1/n, for an even spread over n domains, to 1.
	Share float64
}

// maxLossQueries is the number of (resource, label) pairs for which running totals are kept.
const maxLossQueries = 16

type lossTotals struct {
	logCursor
	resource, label string

	// Without a label: each block's total and maximum.
	aggregate.BlockSums
	maxima aggregate.BlockMax

	// With a label: each domain's total. Domain indexes are valid for one node generation.
	nodeGeneration state.Handle
	domains        []domain
	indexByName    map[string]int32
	domainIndex    []int32 // by node
	counted        []int64 // by node: the amount included in its domain's total
	worst          int     // the domain with the largest total, or None after that total decreased
}

type domain struct {
	name      string
	requested aggregate.Sum
}

// WorstLoss returns the most work that one failure could destroy. Work is the requested amount of
// resource; [fit.Pods] counts placements. Nodes with the same value of label fail together. A node
// without the label fails alone, as all nodes do if label is empty.
//
// Running totals are kept for the last 16 pairs of arguments. When the worst domain's total
// decreases, all domains are compared again.
func (m *Meter) WorstLoss(resource, label string) Loss {
	m.refreshLayout()
	id := m.cluster.ResourceIndex(resource)
	lt := m.findLossTotals(resource, label)
	if id == state.None {
		lt.epoch = 0
		return Loss{}
	}
	used := m.cluster.Column(id).Used
	if label != "" && (lt.nodeGeneration != m.cluster.NodeGeneration() || len(lt.domainIndex) != len(used)) {
		lt.indexDomains(m.cluster)
	}
	words, rebuild := m.findDirtyWords(&lt.logCursor)
	if rebuild {
		lt.reset(m.endWord - m.firstWord)
	}
	for _, word := range words {
		if word >= len(m.cluster.LiveNodes()) {
			continue
		}
		nodes, amounts := m.nodeMask(word), aggregate.Block(used, word)
		lt.Put(0, word-m.firstWord, aggregate.SumLanes(amounts, nodes))
		if label == "" {
			lt.maxima.Put(word-m.firstWord, aggregate.MaxLane(amounts, nodes))
			continue
		}
		if rebuild {
			lt.addBlock(word, nodes, amounts)
			continue
		}
		for i := range aggregate.EachLane(nodes) {
			if amounts[i] != lt.counted[word*64+i] {
				lt.setAmount(word*64+i, amounts[i])
			}
		}
	}

	total := lt.Total(0)
	if total == 0 {
		return Loss{}
	}
	var worst domain
	if label == "" {
		worst = m.worstNode(lt, used)
	} else {
		worst = lt.worstDomain()
	}
	return Loss{worst.name, worst.requested.Float(), worst.requested.Float() / total}
}

// findLossTotals returns the totals for resource and label, and marks them most recently used. It
// evicts the least recently used totals if necessary.
func (m *Meter) findLossTotals(resource, label string) *lossTotals {
	i := slices.IndexFunc(m.losses, func(lt *lossTotals) bool { return lt.resource == resource && lt.label == label })
	if i < 0 {
		if len(m.losses) < maxLossQueries {
			m.losses = append(m.losses, new(lossTotals))
		}
		i = len(m.losses) - 1
		lt := m.losses[i]
		lt.resource, lt.label, lt.epoch, lt.domainIndex = resource, label, 0, lt.domainIndex[:0]
	}
	lt := m.losses[i]
	copy(m.losses[1:], m.losses[:i])
	m.losses[0] = lt
	return lt
}

// indexDomains assigns each node to its domain, and invalidates the totals.
func (lt *lossTotals) indexDomains(c *state.Cluster) {
	if lt.indexByName == nil {
		lt.indexByName = map[string]int32{}
	}
	clear(lt.indexByName)
	lt.nodeGeneration, lt.epoch, lt.domains = c.NodeGeneration(), 0, lt.domains[:0]
	containers.Resize(&lt.domainIndex, c.NodeSpan())
	containers.Resize(&lt.counted, c.NodeSpan())
	for node := range c.LiveNodes().All() {
		name, labelled := c.MatchIndex().Label(node, lt.label)
		index, seen := lt.indexByName[name]
		if !labelled || !seen {
			index = int32(len(lt.domains))
			if labelled {
				lt.indexByName[name] = index
			} else {
				name = c.NodeName(node)
			}
			lt.domains = append(lt.domains, domain{name: name})
		}
		lt.domainIndex[node] = index
	}
}

func (lt *lossTotals) reset(blocks int) {
	lt.Reset(blocks)
	lt.AddEntries(1)
	lt.maxima.Reset(blocks)
	for i := range lt.domains {
		lt.domains[i].requested = aggregate.Sum{}
	}
	lt.worst = state.None
}

// addBlock adds a block that has not been counted since the last reset.
func (lt *lossTotals) addBlock(word int, nodes uint64, amounts *aggregate.Lanes) {
	*aggregate.Block(lt.counted, word) = *amounts
	domainIndexes, domains := (*[64]int32)(lt.domainIndex[word*64:]), lt.domains
	for ; nodes != 0; nodes &= nodes - 1 {
		i := bits.TrailingZeros64(nodes) & 63
		d := &domains[domainIndexes[i]]
		d.requested = d.requested.Plus(aggregate.SumOf(amounts[i]))
	}
}

func (lt *lossTotals) setAmount(node int, amount int64) {
	previous, index := lt.counted[node], int(lt.domainIndex[node])
	d := &lt.domains[index]
	lt.counted[node], d.requested = amount, d.requested.Plus(aggregate.SumOf(amount)).Minus(aggregate.SumOf(previous))
	switch {
	case lt.worst == state.None:
	case index == lt.worst && amount < previous:
		lt.worst = state.None
	case amount > previous && lt.isWorse(index, lt.worst):
		lt.worst = index
	}
}

func (lt *lossTotals) isWorse(index, than int) bool {
	difference := lt.domains[index].requested.Minus(lt.domains[than].requested).Float()
	return difference > 0 || difference == 0 && index < than
}

func (lt *lossTotals) worstDomain() domain {
	if lt.worst == state.None {
		lt.worst = 0
		for i := range lt.domains {
			if lt.isWorse(i, lt.worst) {
				lt.worst = i
			}
		}
	}
	return lt.domains[lt.worst]
}

func (m *Meter) worstNode(lt *lossTotals, used []int64) domain {
	maxAmount, block := lt.maxima.Max()
	word := m.firstWord + block
	node := word*64 + bits.TrailingZeros64(m.nodeMask(word)&aggregate.LanesAtLeast(aggregate.Block(used, word), maxAmount))
	return domain{m.cluster.NodeName(node), aggregate.SumOf(maxAmount)}
}
