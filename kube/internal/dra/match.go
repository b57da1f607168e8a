package dra

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/dynamic-resource-allocation/resourceclaim"

	"github.com/snug/snug/gpu"
)

// A MatchResult describes how one node can allocate a claim. The zero value means that it cannot.
type MatchResult struct {
	// Served is true if the claim fits the node only if Demand does. If UnmodelledReason
	// is empty, the converse holds too.
	Served bool
	Demand Demand
	// Cards holds the cards that the claim may use, and ExcludedCards the other cards that
	// a request for Demand could get.
	Cards, ExcludedCards gpu.Set
	// Selections has an element for each request for counted devices.
	Selections []Selection
	// Pairing, if not nil, restricts Cards further, depending on current allocations.
	Pairing *Pairing
	// RemoteRequests, in the inventory of the node "", holds the requests that it may serve.
	RemoteRequests RequestSet
	// UnmodelledReason, if not empty, is why the result is not exact. It follows the word "as".
	UnmodelledReason string
}

// IsZero reports whether the node cannot allocate the claim.
func (m *MatchResult) IsZero() bool { return !m.Served && m.UnmodelledReason == "" }

// noteUnmodelled records err as the UnmodelledReason, unless err is nil or there is one.
func (m *MatchResult) noteUnmodelled(err error) {
	if err != nil {
		m.UnmodelledReason = cmp.Or(m.UnmodelledReason, err.Error())
	}
}

// A requestMatch holds the devices that one request may get, and how many it needs.
type requestMatch struct {
	request   *resourcev1.DeviceRequest
	devices   []*device
	count     int
	selection string // the Selection.Name of a request for counted devices
}

// maxMIGCardsPerRequest is the maximum number of cards that [gpu.Request.Profiles] can span.
const maxMIGCardsPerRequest = 8

// MatchClaim returns what c would take of the node, ignoring the requests in skipped. Those
// must include the ones that [Claim.Check] returns. Any other request or constraint that is
// not modelled is left out of the demand, so that the rest of the claim still filters nodes.
func (inv *Inventory) MatchClaim(c *Claim, classes Classes, skipped RequestSet) (result MatchResult) {
	var matches []requestMatch
	deviceCount := 0
	for i := range c.requests {
		if skipped.has(i) {
			continue
		}
		m, err := inv.matchRequest(&c.requests[i], c.constraints, classes)
		if err != nil {
			return MatchResult{UnmodelledReason: err.Error(), RemoteRequests: c.AllRequests()}
		}
		if inv.isRemote && len(m.devices) > 0 {
			result.RemoteRequests |= 1 << i
			result.UnmodelledReason = "it may get devices that are not local to one node"
		}
		matches, deviceCount = append(matches, m), deviceCount+m.count
	}
	switch {
	case inv.isRemote || matches == nil:
		return result
	case deviceCount > resourcev1.AllocationResultsMaxSize:
		return MatchResult{UnmodelledReason: fmt.Sprintf("it requests more than %d devices", resourcev1.AllocationResultsMaxSize)}
	case slices.ContainsFunc(matches, func(m requestMatch) bool { return len(m.devices) < max(m.count, 1) }):
		return result
	}
	for i := range matches {
		result.noteUnmodelled(inv.addRequest(&result, &matches[i], c.constraints))
	}
	if result.UnmodelledReason == "" {
		result.noteUnmodelled(inv.applyConstraints(&result, c.constraints, matches))
	}
	if len(result.Demand.profiles.Items()) > maxMIGCardsPerRequest && result.Cards.Len() > maxMIGCardsPerRequest {
		return MatchResult{UnmodelledReason: fmt.Sprintf("its MIG instances may be on more than %d cards", maxMIGCardsPerRequest)}
	}
	result.Served = true
	return result
}

// matchRequest finds the devices that request could get if the node were idle.
func (inv *Inventory) matchRequest(request *resourcev1.DeviceRequest, constraints []resourcev1.DeviceConstraint, classes Classes) (requestMatch, error) {
	r := request.Exactly
	m, requestsAll := requestMatch{request: request, count: int(r.Count)}, r.AllocationMode == resourcev1.DeviceAllocationModeAll
	if requestsAll {
		if m.count = 0; inv.hasIncompletePool {
			return m, errors.New("it requests all devices while a pool is incomplete or invalid")
		}
	}
	selectors := slices.Concat(classes[r.DeviceClassName], r.Selectors)
	for _, d := range inv.devices {
		selected, err := inv.reader.matchesSelectors(d, selectors)
		if err != nil {
			return m, fmt.Errorf("a selector fails: %w", err)
		}
		if !selected {
			continue
		}
		if d.usesOtherCapacityName(r.Capacity) {
			return m, errors.New("it qualifies a capacity name differently from the device, which only Kubernetes 1.38 accepts")
		}
		_, fits, exact := d.capacities.resolveRequest(r.Capacity)
		if !exact {
			return m, errors.New("a capacity is not a whole number")
		}
		// Since 1.38, admin access ignores a shared device's request policy. Keeping the
		// device makes computeRequestDemand report the claim as not modelled, on every version.
		fits = fits || isAdmin(r) && d.capacities.shareable
		if requestsAll && fits {
			m.count++
		}
		hasAttributes, err := d.hasConstrainedAttributes(request.Name, constraints)
		if err != nil {
			return m, err
		}
		if fits && toleratesAll(r.Tolerations, d.taints) && hasAttributes {
			m.devices = append(m.devices, d)
		}
	}
	return m, nil
}

func toleratesAll(tolerations []resourcev1.DeviceToleration, taints []resourcev1.DeviceTaint) bool {
	for _, taint := range taints {
		if !slices.ContainsFunc(tolerations, func(t resourcev1.DeviceToleration) bool { return resourceclaim.ToleratesTaint(t, taint) }) {
			return false
		}
	}
	return true
}

// addRequest adds what m takes to result, or returns why that is not modelled.
func (inv *Inventory) addRequest(result *MatchResult, m *requestMatch, constraints []resourcev1.DeviceConstraint) error {
	demand, cards, err := computeRequestDemand(m)
	if err != nil {
		return err
	}
	var excluded gpu.Set
	var selections []Selection
	switch {
	case demand.admin:
	case m.devices[0].model == modelCounted:
		if slices.ContainsFunc(m.devices, func(d *device) bool { return len(d.taints) > 0 }) {
			return fmt.Errorf("it tolerates tainted devices of %s", m.devices[0].id.Driver)
		}
		selections = []Selection{inv.newSelection(m, constraints)}
		m.selection = selections[0].Name
		demand.counted = newNameList(m.devices[0].id.Driver, m.selection)
	default:
		if excluded, err = inv.findExcludedCards(m, cards); err != nil {
			return err
		}
	}
	sum, ok := result.Demand.Add(demand.multiplyBy(m.count))
	if !ok || (result.Cards|cards)&(result.ExcludedCards|excluded) != 0 {
		return errors.New("its requests are for different kinds of GPU")
	}
	result.Demand, result.Cards, result.ExcludedCards = sum, result.Cards|cards, result.ExcludedCards|excluded
	result.Selections = append(result.Selections, selections...)
	if !demand.admin && slices.ContainsFunc(m.devices, func(d *device) bool { return d.takesNodeResources }) {
		return errors.New("its devices also take cpu or memory of the node")
	}
	return nil
}

// computeRequestDemand returns the demand for one device of m, and the cards that its devices are on.
func computeRequestDemand(m *requestMatch) (demand Demand, cards gpu.Set, err error) {
	r := m.request.Exactly
	for i, d := range m.devices {
		deviceDemand, exact := d.computeDemand(r.Capacity)
		switch {
		case isAdmin(r) && (len(d.consumes) > 0 || d.capacities.shareable):
			return demand, 0, errors.New("it requests admin access to a device that is partitioned or shared")
		case isAdmin(r):
			demand = Demand{admin: true}
			continue
		case d.model == modelNone:
			return demand, 0, fmt.Errorf("it may get a device of %s that is shared or partitioned in an unknown way", d.id.Driver)
		case !exact:
			return demand, 0, errors.New("its share of a device is zero, or not in whole thousandths")
		case i > 0 && deviceDemand != demand:
			return demand, 0, errors.New("it may get devices of different kinds or sizes")
		}
		if demand = deviceDemand; d.card >= 0 {
			cards |= gpu.SetOf(d.card)
		}
	}
	return demand, cards, nil
}

// findExcludedCards returns the cards other than those of m that a request for its demand
// could get. Package gpu distinguishes cards but not the instances on one, so m must select
// all instances of its profile on each of its cards.
func (inv *Inventory) findExcludedCards(m *requestMatch, cards gpu.Set) (gpu.Set, error) {
	first := m.devices[0]
	var equivalentCards gpu.Set
	for _, d := range inv.devices {
		if d.model != first.model || d.id.Driver != first.id.Driver || d.profile != first.profile {
			continue
		}
		if cards.Has(d.card) != slices.Contains(m.devices, d) {
			return 0, fmt.Errorf("it selects or tolerates only some of a card's equivalent devices of %s", d.id.Driver)
		}
		equivalentCards |= gpu.SetOf(d.card)
	}
	if first.model == modelMIGInstance && !inv.canRepartition {
		return equivalentCards &^ cards, nil
	}
	return (gpu.Set(1)<<len(inv.Cards) - 1) &^ inv.staticMIGCards &^ cards, nil
}

// computeDemand returns what a request with the given capacity requirements takes if it gets d.
func (d *device) computeDemand(requested *resourcev1.CapacityRequirements) (demand Demand, exact bool) {
	switch d.model {
	case modelWholeCard:
		return Demand{Count: 1}, true
	case modelSharedCard:
		uses, _, _ := d.capacities.resolveRequest(requested)
		return d.capacities.computeShare(uses)
	case modelMIGInstance:
		return Demand{profiles: newNameList(d.profile)}, true
	case modelCounted:
		return Demand{counted: newNameList(d.id.Driver)}, true
	}
	return Demand{}, false
}
