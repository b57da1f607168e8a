package dra

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/utils/ptr"
)

// constraintAttribute returns the attribute that constraint compares, or "" for an unknown kind of constraint.
func constraintAttribute(constraint resourcev1.DeviceConstraint) string {
	return string(ptr.Deref(cmp.Or(constraint.MatchAttribute, constraint.DistinctAttribute), ""))
}

func coversRequest(constraint resourcev1.DeviceConstraint, request string) bool {
	return len(constraint.Requests) == 0 || slices.Contains(constraint.Requests, request)
}

// hasConstrainedAttributes reports whether d has every attribute that a constraint on the
// named request compares. It returns an error if one is a list, which is not modelled.
func (d *device) hasConstrainedAttributes(request string, constraints []resourcev1.DeviceConstraint) (bool, error) {
	for _, constraint := range constraints {
		if !coversRequest(constraint, request) {
			continue
		}
		switch a, ok := d.lookupAttribute(constraintAttribute(constraint)); {
		case a.kind == listAttribute:
			return false, fmt.Errorf("it compares the list attribute %q", constraintAttribute(constraint))
		case !ok:
			return false, nil
		}
	}
	return true, nil
}

// applyConstraints adds constraints to result, or returns why one is not modelled. Those
// that pair GPUs with counted devices must cover each GPU request once, and be equivalent.
func (inv *Inventory) applyConstraints(result *MatchResult, constraints []resourcev1.DeviceConstraint, matches []requestMatch) error {
	var pairing *Pairing
	var pairedRequests []*resourcev1.DeviceRequest
	pairedCardCount := 0
	for _, constraint := range constraints {
		p, requests := inv.findPairing(constraint, matches)
		if p == nil {
			if err := inv.applyConstraint(&result.Demand, constraint, matches); err != nil {
				return err
			}
			continue
		}
		if pairing != nil && (!pairing.canRepeatAs(p) || slices.Contains(pairedRequests, requests[0]) || slices.Contains(pairedRequests, requests[1])) {
			return errors.New("it pairs GPUs with other devices in several ways")
		}
		pairing, pairedRequests, pairedCardCount = p, append(pairedRequests, requests[:]...), pairedCardCount+p.cardCount
	}
	if pairing == nil {
		return nil
	}
	if pairedCardCount != result.Demand.Count || result.Demand.oneRoot && pairing.cardCount < pairedCardCount {
		return errors.New("it pairs only some of its GPUs with other devices")
	}
	result.Pairing, result.Demand.oneRoot = pairing, pairing.cardCount > 1
	return nil
}

// findPairing returns constraint as a Pairing, with its GPU request and its other request, or nil.
// Several GPUs can be paired only by PCIe root, because only that is known to package gpu.
func (inv *Inventory) findPairing(constraint resourcev1.DeviceConstraint, matches []requestMatch) (*Pairing, [2]*resourcev1.DeviceRequest) {
	covered := slices.DeleteFunc(slices.Clone(matches), func(m requestMatch) bool { return !coversRequest(constraint, m.request.Name) })
	if constraint.MatchAttribute == nil || len(covered) != 2 {
		return nil, [2]*resourcev1.DeviceRequest{}
	}
	cards, others, name := covered[0], covered[1], constraintAttribute(constraint)
	if cards.selection != "" {
		cards, others = others, cards
	}
	if others.selection == "" || slices.ContainsFunc(cards.devices, func(d *device) bool { return d.model != modelWholeCard }) ||
		cards.count > 1 && (name != pcieRoot || inv.GPUs.Links == nil) {
		return nil, [2]*resourcev1.DeviceRequest{}
	}
	groupDevices := func(devices []*device) (grouped []groupedDevice) {
		for _, d := range devices {
			value, _ := d.lookupAttribute(name)
			grouped = append(grouped, groupedDevice{d, value})
		}
		return grouped
	}
	return &Pairing{others.selection, cards.count, others.count, groupDevices(cards.devices), groupDevices(others.devices)},
		[2]*resourcev1.DeviceRequest{cards.request, others.request}
}

// canRepeatAs reports whether other is one more pair of the same kind as p, each with one GPU.
func (p *Pairing) canRepeatAs(other *Pairing) bool {
	return p.cardCount == 1 && other.cardCount == 1 && p.deviceCount == other.deviceCount && p.Selection == other.Selection &&
		slices.Equal(p.cards, other.cards) && slices.Equal(p.devices, other.devices)
}

// applyConstraint adds constraint to demand. It models a constraint that every choice of devices
// meets, and those that mean "on one card" or "under one PCIe root".
func (inv *Inventory) applyConstraint(demand *Demand, constraint resourcev1.DeviceConstraint, matches []requestMatch) error {
	type cardValue struct {
		card  int
		value attribute
	}
	name, count := constraintAttribute(constraint), 0
	coversOnlyGPUs := true // constraint covers all the requests for GPUs, and no others
	devices, values := map[*device]bool{}, map[attribute]bool{}
	cards, pairs := map[int]bool{}, map[cardValue]bool{}
	for _, m := range matches {
		covered := coversRequest(constraint, m.request.Name)
		coversOnlyGPUs = coversOnlyGPUs && covered == (m.devices[0].card >= 0)
		if !covered {
			continue
		}
		count += m.count
		for _, d := range m.devices {
			value, _ := d.lookupAttribute(name)
			devices[d], values[value], cards[d.card], pairs[cardValue{d.card, value}] = true, true, true, true
		}
	}
	switch {
	case count <= 1:
	case constraint.MatchAttribute == nil:
		if len(values) < len(devices) {
			return fmt.Errorf("it requires devices that differ in %q", name)
		}
	case coversOnlyGPUs && demand.profiles != "" && len(pairs) == len(cards) && len(values) == len(cards): // the value identifies the card
		demand.oneCard = true
	case coversOnlyGPUs && demand.Count > 0 && name == pcieRoot && inv.GPUs.Links != nil:
		demand.oneRoot = true
	case len(values) > 1:
		return fmt.Errorf("it requires devices that agree in %q", name)
	}
	return nil
}
