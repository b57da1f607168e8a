package dra

import (
	"crypto/sha256"
	"fmt"

	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/snug/snug/gpu"
)

// A Selection is the set of counted devices of one node that a request may get.
type Selection struct {
	// Name is "driver/class-hash". It is the same on every node, and for all requests
	// that differ only in name and count.
	Name    string
	Devices sets.Set[DeviceID]
	// IsPartial is true if the node has other untainted devices of the driver.
	IsPartial bool
}

func (inv *Inventory) newSelection(m *requestMatch, constraints []resourcev1.DeviceConstraint) Selection {
	r, driver := m.request.Exactly, m.devices[0].id.Driver
	// Encoding a quantity modifies it, so a copy is encoded.
	criteria := (&resourcev1.ExactDeviceRequest{Selectors: r.Selectors, Tolerations: r.Tolerations, Capacity: r.Capacity}).DeepCopy()
	encoded, _ := criteria.Marshal() // fails only for a buffer that is too short
	for _, constraint := range constraints {
		if coversRequest(constraint, m.request.Name) {
			encoded = append(append(encoded, 0), constraintAttribute(constraint)...)
		}
	}
	hash := sha256.Sum256(encoded)
	s := Selection{
		Name:    fmt.Sprintf("%s/%s-%x", driver, r.DeviceClassName, hash[:4]),
		Devices: sets.New[DeviceID](), IsPartial: int64(len(m.devices)) < inv.Counted[driver],
	}
	for _, d := range m.devices {
		s.Devices.Insert(d.id)
	}
	return s
}

// A Pairing models a matchAttribute constraint between whole GPUs and counted devices, such as
// a GPU and a NIC under one PCIe root. Devices with the same value of the attribute form a group.
type Pairing struct {
	// Selection is the name of the selection of counted devices.
	Selection string

	cardCount, deviceCount int // that must be in one group
	cards, devices         []groupedDevice
}

type groupedDevice struct {
	*device
	group attribute
}

// EligibleCards returns the cards that the claim may get, given the results of each claim
// that is allocated on the node. A group has only as many eligible free cards as its free
// devices can serve, so the set is also right for several new claims. An allocated card is
// eligible too if its claim would release enough devices with it.
func (p *Pairing) EligibleCards(allocations [][]Result) (eligible gpu.Set) {
	const free = -1
	owners := map[DeviceID]int{} // index in allocations
	for i, results := range allocations {
		for _, r := range results {
			owners[r.ID] = i
		}
	}
	type ownedGroup struct {
		owner int
		group attribute
	}
	keyOf := func(d groupedDevice) ownedGroup {
		if owner, allocated := owners[d.id]; allocated {
			return ownedGroup{owner, d.group}
		}
		return ownedGroup{free, d.group}
	}
	deviceCounts, eligibleCounts := map[ownedGroup]int{}, map[ownedGroup]int{}
	for _, d := range p.devices {
		deviceCounts[keyOf(d)]++
	}
	tryAdd := func(card groupedDevice, key ownedGroup) bool {
		if eligibleCounts[key] >= deviceCounts[key]/p.deviceCount*p.cardCount {
			return false
		}
		eligibleCounts[key]++
		eligible |= gpu.SetOf(card.card)
		return true
	}
	var remaining []groupedDevice
	for _, card := range p.cards {
		if !tryAdd(card, keyOf(card)) {
			remaining = append(remaining, card)
		}
	}
	// Free devices that no free card needs can serve an allocated card once that is released.
	for _, card := range remaining {
		tryAdd(card, ownedGroup{free, card.group})
	}
	return eligible
}
