package capacity

import (
	"slices"
	"strings"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/kube/internal/cli/snapshot"
)

// GPUs describes the cards of a pool, if the cluster names them as DRA, HAMi and KAI do.
type GPUs struct {
	States map[string]int `json:"states"` // the number of cards in each state
	Cards  []Card         `json:"cards"`
}

// A Card is one GPU and its users.
type Card struct {
	Node       string   `json:"node"`
	Name       string   `json:"name"`
	Model      string   `json:"model,omitempty"`
	State      string   `json:"state"`
	Free       float64  `json:"free"` // the free fraction of its compute
	Memory     int64    `json:"memory,omitempty"`
	FreeMemory int64    `json:"free_memory,omitempty"`
	Instances  []string `json:"instances,omitempty"` // of MIG, in use
	Users      []string `json:"holders"`             // pods, and claims that belong to no one pod
}

// describeGPUs returns nil if the cards of pool have no names, because their indexes are then
// only guesses.
func (m *meter) describeGPUs(pool *snapshot.Pool) *GPUs {
	r := &GPUs{States: map[string]int{}}
	for id := range pool.Nodes.All() {
		if names := m.snapshot.Adapter.CardNames(id); len(names) > 0 {
			r.Cards = append(r.Cards, m.listCards(id, names)...)
		}
	}
	if len(r.Cards) == 0 {
		return nil
	}
	slices.SortStableFunc(r.Cards, func(a, b Card) int { return strings.Compare(a.Node, b.Node) })
	for _, c := range r.Cards {
		r.States[c.State]++
	}
	return r
}

func (m *meter) listCards(id fit.NodeID, names []string) []Card {
	state := m.snapshot.Cluster.GPUs(id)
	devices, cards := state.Devices(), make([]Card, state.Len())
	for d := range cards {
		cards[d] = Card{Node: m.snapshot.Cluster.NodeName(id), Model: devices.Model, State: "idle", Free: float64(state.Free(d)) / gpu.Whole}
		if d < len(names) {
			cards[d].Name = names[d]
		}
		if devices.Cards != nil {
			cards[d].Memory, cards[d].FreeMemory = devices.Cards.All()[d].Memory, state.FreeMemory(d)
		}
	}
	for placement := range m.snapshot.Cluster.Placements(id) {
		info, _ := m.snapshot.Cluster.Placement(placement)
		r, _ := m.snapshot.Cluster.Request(info.Shape)
		for d := range info.GPUs.Devices.All() {
			if d < len(cards) {
				cards[d].Users, cards[d].State = append(cards[d].Users, info.ID), "shared"
			}
			if d < len(cards) && r.GPU.Count > 0 {
				cards[d].State = "whole"
			}
		}
		for d, instance := range state.Instances(&r.GPU, info.GPUs) {
			if d < len(cards) {
				cards[d].Instances, cards[d].State = append(cards[d].Instances, instance.Profile), "mig"
			}
		}
	}
	for d := range cards {
		slices.Sort(cards[d].Users)
		slices.Sort(cards[d].Instances)
		if devices.Unhealthy.Has(d) {
			cards[d].State = "unhealthy"
		}
	}
	return cards
}
