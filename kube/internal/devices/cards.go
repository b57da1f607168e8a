package devices

import (
	"fmt"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
)

// mebibyte is the unit of HAMi and KAI. The cluster counts GPU memory in bytes.
const mebibyte = 1 << 20

// maxCardMiB is the maximum memory of a card in package gpu.
const maxCardMiB = 1<<20 - 1

// internCards returns the table of cards, which is shared by all nodes with equal cards. It returns
// nil if package gpu cannot represent them.
func (t *Tracker) internCards(cards []gpu.Card) *gpu.Cards {
	return t.cardTables.GetOrCompute(fmt.Sprint(cards), func() *gpu.Cards {
		table, _ := gpu.NewCards(cards...)
		return table
	})
}

// HasPluginGPUs reports whether the GPUs of a converted node come from a device plugin, whose
// device IDs are arbitrary, and not from DRA or HAMi.
func HasPluginGPUs(node *fit.Node) bool { return node.Labels[ManagerLabel] == "" }

// CardNames returns the names of a node's GPUs by device id, as DRA, HAMi or KAI
// know them, such as "gpu-0" or a UUID. A card that none of them names has "", and
// a node without any such card nil.
func (t *Tracker) CardNames(nodeName string) []string {
	node := t.nodes[nodeName]
	if node == nil {
		return nil
	}
	var names []string
	switch {
	case node.hasDRAGPUs():
		for _, card := range node.inventory.Cards {
			names = append(names, card.Name)
		}
	case len(node.hami.cards) > 0:
		for _, card := range node.hami.cards {
			names = append(names, card.ID)
		}
	case len(node.kaiCards) > 0:
		names = make([]string, node.pluginGPUs.Count)
		for _, card := range node.kaiCards {
			names[card.id] = card.name
		}
	}
	return names
}

func (n *nodeState) hasNamedCards() bool {
	return n.inventory != nil || len(n.hami.cards) > 0 || len(n.kaiCards) > 0 || n.sharing.mode != sharingNone
}

// HasNamedCards reports whether DRA, HAMi or KAI identifies the cards of a known node.
func (t *Tracker) HasNamedCards(nodeName string) bool { return t.nodes[nodeName].hasNamedCards() }
