package gpu

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/snug/snug/internal/textio"
)

const (
	maxSlices   = 8  // memory slices on a card
	maxProfiles = 64 // profiles of a card
)

// A Profile is one kind of MIG instance.
type Profile struct {
	Name   string // such as "3g.40gb"
	Slices int    // how many consecutive memory slices it takes
	Starts []int  // the slices at which it may start

	// Exclusive marks a profile that takes something of which a card has one,
	// as "+me" takes the media engines. A card holds one such instance at most.
	Exclusive bool
}

// An Instance is a MIG partition that exists on a card.
type Instance struct {
	Profile string
	Start   int // its first memory slice
}

// MIGOptions says how a node's cards are partitioned, and whether that may change. With the zero
// value, no card is partitioned and none may be.
type MIGOptions struct {
	// Layouts lists the instances on each card, in use or not, by device id.
	// Unless Repartition is set, a card listed here serves these instances and
	// nothing else, and the other cards serve only whole devices and shares.
	Layouts map[int][]Instance

	// Repartition lets a request have any slices that are not in use, on any
	// card, and lets an idle card be given whole or in shares. An instance in
	// Layouts is still preferred, since it need not be created.
	Repartition bool
}

// MIG (Multi-Instance GPU) partitions a card into isolated instances. A MIG value is a table of
// their profiles together with the layout of a node's cards. It is immutable, so nodes and
// goroutines can share one. Create one with [NewMIG].
type MIG struct {
	profiles    []profile
	slices      int // on each card
	laidOut     Set // the cards in MIGOptions.Layouts
	repartition bool

	// freeValue gives, for each set of free slices, the total value of the placements that lie
	// within it. A placement's value exceeds that of all smaller placements together.
	freeValue [1 << maxSlices]int64
}

type profile struct {
	name       string
	slices     int
	exclusive  bool
	placements []placement

	// best gives, for each set of used slices, the slices of the free placement with the lowest
	// valueLost, or 0.
	best [1 << maxSlices]uint8
}

// A placement is one position of a profile on a card.
type placement struct {
	slices Set
	cards  Set // where the layout has this instance
}

// NewMIG checks and copies up to 64 profiles, from [Profiles] or the caller's
// own. A card has as many memory slices as they reach, and at most 8.
func NewMIG(profiles []Profile, opts MIGOptions) (*MIG, error) {
	if len(profiles) < 1 || len(profiles) > maxProfiles {
		return nil, fmt.Errorf("gpu: %d MIG profiles; expected 1 to %d", len(profiles), maxProfiles)
	}
	m := &MIG{repartition: opts.Repartition}
	for _, p := range profiles {
		if err := m.addProfile(p); err != nil {
			return nil, fmt.Errorf("gpu: MIG profile %s: %w", textio.Quote(p.Name), err)
		}
	}
	m.computeFreeValues()
	m.rankPlacements()
	for _, card := range slices.Sorted(maps.Keys(opts.Layouts)) {
		if err := m.addLayout(card, opts.Layouts[card]); err != nil {
			return nil, fmt.Errorf("gpu: MIG layout of device %d: %w", card, err)
		}
	}
	return m, nil
}

func (m *MIG) addProfile(p Profile) error {
	switch {
	case p.Name == "":
		return errors.New("field Name is empty")
	case m.findProfile(p.Name) != nil:
		return errors.New("duplicate Name")
	case p.Slices < 1 || p.Slices > maxSlices:
		return fmt.Errorf("invalid Slices: got %d, expected 1 to %d", p.Slices, maxSlices)
	case len(p.Starts) == 0:
		return errors.New("field Starts is empty")
	}
	added := profile{name: p.Name, slices: p.Slices, exclusive: p.Exclusive}
	for _, start := range slices.Compact(slices.Sorted(slices.Values(p.Starts))) {
		if start < 0 || start > maxSlices-p.Slices {
			return fmt.Errorf("invalid Starts: an instance at slice %d would end beyond the %d slices of a card", start, maxSlices)
		}
		added.placements = append(added.placements, placement{slices: firstN(p.Slices) << start})
		m.slices = max(m.slices, start+p.Slices)
	}
	m.profiles = append(m.profiles, added)
	return nil
}

func (m *MIG) computeFreeValues() {
	var smaller int64 // the total value of the placements so far
	for size := 1; size <= m.slices; size++ {
		value := smaller + 1
		for i := range m.profiles {
			p := &m.profiles[i]
			if p.slices != size {
				continue
			}
			for _, at := range p.placements {
				smaller += value
				for free := at.slices; free <= firstN(m.slices); free = (free + 1) | at.slices {
					m.freeValue[free] += value
				}
			}
		}
	}
}

func (m *MIG) rankPlacements() {
	for i := range m.profiles {
		p := &m.profiles[i]
		for used := range firstN(m.slices) {
			l := partitionLoad(m.slices, used, false)
			for _, at := range p.placements {
				if at.slices&used == 0 && (p.best[used] == 0 || m.valueLost(l, at.slices) < m.valueLost(l, Set(p.best[used]))) {
					p.best[used] = uint8(at.slices)
				}
			}
		}
	}
}

// valueLost returns the total value of the placements that become unavailable when the slices take
// are allocated on a card with load l.
func (m *MIG) valueLost(l load, take Set) int64 {
	free := firstN(m.slices) &^ l.usedSlices()
	return m.freeValue[uint8(free)] - m.freeValue[uint8(free&^take)]
}

func (m *MIG) addLayout(card int, layout []Instance) error {
	if card < 0 || card >= MaxDevices {
		return fmt.Errorf("the id is not between 0 and %d", MaxDevices-1)
	}
	m.laidOut |= 1 << card
	var held load
	for _, in := range layout {
		p := m.findProfile(in.Profile)
		if p == nil {
			return fmt.Errorf("there is no profile %s", textio.Quote(in.Profile))
		}
		i := slices.IndexFunc(p.placements, func(at placement) bool { return at.slices.first() == in.Start })
		if i < 0 {
			return fmt.Errorf("%s cannot start at slice %d", textio.Quote(in.Profile), in.Start)
		}
		added := partitionLoad(m.slices, p.placements[i].slices, p.exclusive)
		if !held.canAdd(added) {
			return fmt.Errorf("%s at slice %d overlaps another instance, or is a second exclusive one", textio.Quote(in.Profile), in.Start)
		}
		held = held.plus(added)
		p.placements[i].cards |= 1 << card
	}
	return nil
}

func (m *MIG) validate(count int) error {
	switch {
	case len(m.profiles) == 0:
		return errors.New("gpu: MIG is empty; make it with NewMIG")
	case !firstN(count).contains(m.laidOut):
		return fmt.Errorf("gpu: MIG lays out devices %v, but the node has %d", m.laidOut&^firstN(count), count)
	}
	return nil
}

// findProfile returns the named profile, or nil.
func (m *MIG) findProfile(name string) *profile {
	if m == nil {
		return nil
	}
	for i := range m.profiles {
		if m.profiles[i].name == name {
			return &m.profiles[i]
		}
	}
	return nil
}

// reservedDevices returns the cards that serve only MIG instances.
func (m *MIG) reservedDevices() Set {
	if m == nil || m.repartition {
		return 0
	}
	return m.laidOut
}

// An instanceQuery says where instances may go.
type instanceQuery struct {
	cards        Set
	within       Grant // on a card for which this grant has slices, only those slices are allowed
	ignoreLayout bool  // allow placements outside a fixed layout
	first        bool  // return the first free placement, not the best

	notExclusive Set // the cards that may get no exclusive instance
}

// allowsPlacement reports whether q lets an instance have a placement on a card, if it is free.
func (m *MIG) allowsPlacement(q *instanceQuery, card int, at placement) bool {
	if !m.repartition && !q.ignoreLayout && !at.cards.Has(card) {
		return false
	}
	if q.within.Devices == 0 {
		return true
	}
	only := Set(q.within.SlicesOf(card))
	return only == 0 || only.contains(at.slices)
}

// A cardPlacement is a placement on one card.
type cardPlacement struct {
	card   int
	slices Set
}

// choosePlacement returns a free placement for one instance of p: one that exists in the layout, or
// else the one with the lowest valueLost. Ties go to the lowest card and slices.
func (m *MIG) choosePlacement(loads *deviceLoads, p *profile, q *instanceQuery) (best cardPlacement, ok bool) {
	var bestLoss int64
	var bestExists bool
	cards, kind := q.cards, partitionLoad(m.slices, 0, p.exclusive)
	if !m.repartition && !q.ignoreLayout {
		cards &= m.laidOut
	}
	if p.exclusive {
		cards &^= q.notExclusive
	}
	for ; cards != 0; cards &= cards - 1 {
		card := cards.first()
		l := loads[card]
		free := Set(p.best[uint8(l)])
		if free == 0 || !l.canAdd(kind) {
			continue
		}
		if !(m.laidOut | q.within.Devices).Has(card) {
			// Every placement is allowed and none exists yet, so p.best has the result.
			if q.first {
				return cardPlacement{card, free}, true
			}
			if loss := m.valueLost(l, free); !ok || !bestExists && loss < bestLoss {
				best, bestLoss, ok = cardPlacement{card, free}, loss, true
			}
			continue
		}
		for _, at := range p.placements {
			exists := at.cards.Has(card)
			if at.slices&l.usedSlices() != 0 || bestExists && !exists || !m.allowsPlacement(q, card, at) {
				continue
			}
			if q.first {
				return cardPlacement{card, at.slices}, true
			}
			if loss := m.valueLost(l, at.slices); !ok || exists && !bestExists || loss < bestLoss {
				best, bestLoss, bestExists, ok = cardPlacement{card, at.slices}, loss, exists, true
			}
		}
	}
	return best, ok
}

// grantOne returns the grant of the best placement for one instance of the named profile.
func (m *MIG) grantOne(loads *deviceLoads, name string, q *instanceQuery) (Grant, bool) {
	p := m.findProfile(name)
	if p == nil {
		return Grant{}, false
	}
	at, ok := m.choosePlacement(loads, p, q)
	if !ok {
		return Grant{}, false
	}
	g := Grant{
		Devices: 1 << at.card, Slices: uint8(at.slices),
		grantDetails: instanceDetails(m.slices, p.slices*(Whole/m.slices)),
	}
	if p.exclusive {
		g.exclusive = 1
	}
	return g, true
}
