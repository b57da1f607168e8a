package gpu

import (
	"errors"
	"fmt"
	"slices"
)

const (
	// maxTrackedCards is the most devices whose memory and tenants a State can count.
	maxTrackedCards = 16

	maxMemory  = 1<<memoryBits - 1
	maxTenants = 1<<8 - 1

	// A card with up to coarseMemory units is counted in thousandths of a unit, so
	// that a Share of it is a whole number. On a larger one, rounding a Share down
	// to a unit loses too little to matter.
	coarseMemory = 1 << 28
)

// A Card describes one device. The zero value leaves every attribute unknown.
type Card struct {
	// Memory is in the unit of [Request.Memory], such as bytes or MiB, and below
	// 1<<40. Zero means that it is not known, so no request for Memory fits.
	Memory int64

	// MaxTenants is the most shares that the device holds at once, up to 255.
	// Zero means 255.
	MaxTenants int

	// Classes are the names by which [Request.Class] can select the device.
	Classes []string
}

// Cards describes each device of a node. It is immutable, so nodes and goroutines can share one.
// Create one with [NewCards].
type Cards struct {
	list         []Card
	classes      []class
	tracksMemory bool // some card states its memory or caps its tenants
	isUniform    bool // all cards have the same Memory and MaxTenants
	limits       [maxTrackedCards]cardLimits
}

type class struct {
	name    string
	members Set
}

// cardLimits holds a card's limits in the units that a State counts in.
type cardLimits struct {
	size    int64 // the card's memory; Whole if that is not known
	scale   int64 // how many of these units make one of the caller's; 0 if not known
	tenants int
}

// NewCards checks and copies a description of each device, in order of id. There
// may be up to 16 if any has Memory or MaxTenants, and otherwise MaxDevices.
func NewCards(cards ...Card) (*Cards, error) {
	if len(cards) < 1 || len(cards) > MaxDevices {
		return nil, fmt.Errorf("gpu: %d cards; expected 1 to %d", len(cards), MaxDevices)
	}
	c := &Cards{list: cloneCards(cards), isUniform: true}
	for device, card := range cards {
		if err := card.validate(); err != nil {
			return nil, fmt.Errorf("gpu: card %d: %w", device, err)
		}
		c.tracksMemory = c.tracksMemory || card.Memory != 0 || card.MaxTenants != 0
		c.isUniform = c.isUniform && card.limits() == cards[0].limits()
		for _, name := range card.Classes {
			c.addToClass(device, name)
		}
	}
	if c.tracksMemory && len(cards) > maxTrackedCards {
		return nil, fmt.Errorf("gpu: memory and tenants are counted for up to %d cards, not %d", maxTrackedCards, len(cards))
	}
	for device := range c.limits {
		var card Card // a device that the node lacks can still be recorded as in use
		if device < len(cards) {
			card = cards[device]
		}
		c.limits[device] = card.limits()
	}
	return c, nil
}

func (card Card) validate() error {
	switch {
	case card.Memory < 0 || card.Memory > maxMemory:
		return fmt.Errorf("invalid Memory: got %d, expected 0 to %d; use a larger unit, such as MiB", card.Memory, int64(maxMemory))
	case card.MaxTenants < 0 || card.MaxTenants > maxTenants:
		return fmt.Errorf("invalid MaxTenants: got %d, expected 0 to %d", card.MaxTenants, maxTenants)
	case slices.Contains(card.Classes, ""):
		return errors.New("invalid Classes: got an empty name")
	}
	return nil
}

func (card Card) limits() cardLimits {
	m := cardLimits{size: card.Memory, scale: 1, tenants: card.MaxTenants}
	switch {
	case card.Memory == 0:
		m.size, m.scale = Whole, 0
	case card.Memory <= coarseMemory:
		m.size, m.scale = card.Memory*Whole, Whole
	}
	if m.tenants == 0 {
		m.tenants = maxTenants
	}
	return m
}

func (c *Cards) addToClass(device int, name string) {
	i := slices.IndexFunc(c.classes, func(k class) bool { return k.name == name })
	if i < 0 {
		i, c.classes = len(c.classes), append(c.classes, class{name: name})
	}
	c.classes[i].members |= 1 << device
}

func cloneCards(cards []Card) []Card {
	cards = slices.Clone(cards)
	for i := range cards {
		cards[i].Classes = slices.Clone(cards[i].Classes)
	}
	return cards
}

// All returns a copy of what [NewCards] was given, or nil if c is nil.
func (c *Cards) All() []Card {
	if c == nil {
		return nil
	}
	return cloneCards(c.list)
}

func (c *Cards) validate(count int) error {
	switch {
	case len(c.list) == 0:
		return errors.New("gpu: Cards is empty; make it with NewCards")
	case len(c.list) != count:
		return fmt.Errorf("gpu: Cards describes %d devices, but the node has %d", len(c.list), count)
	}
	return nil
}

// inClass returns the devices of the named class.
func (c *Cards) inClass(name string) Set {
	if c != nil {
		for i := range c.classes {
			if c.classes[i].name == name {
				return c.classes[i].members
			}
		}
	}
	return 0
}

// withMemory returns the devices whose memory is known and is at least minimum.
func (c *Cards) withMemory(minimum int64) Set {
	if c != nil && c.isUniform && c.list[0].Memory >= minimum {
		return firstN(len(c.list))
	}
	var large Set
	if c != nil {
		for device := range c.list {
			if c.list[device].Memory >= minimum {
				large |= 1 << device
			}
		}
	}
	return large
}

// memoryOf returns how much of the card's memory a share or a whole device takes.
// An exact amount takes all of a card whose size is not known.
func (m *cardLimits) memoryOf(g Grant) int64 {
	exact, thousandths := g.memoryShare()
	switch {
	case exact == 0:
		return m.size * int64(thousandths) / Whole
	case m.scale == 0:
		return m.size
	}
	return exact * m.scale
}

// amountOf returns the thousandths of the card that g counts for: its fraction of the memory,
// rounded down. The amounts of the shares that fit a card never sum to more than Whole.
func (m *cardLimits) amountOf(g Grant) int {
	if exact, thousandths := g.memoryShare(); exact == 0 {
		return thousandths
	}
	return int(min(m.memoryOf(g)*Whole/m.size, Whole))
}

// freeShare returns the largest Share whose memory fits beside what is in use. It is
// negative if the memory is overcommitted.
func (m *cardLimits) freeShare(used int64) int {
	free := m.size - used
	if free < 0 {
		return int((free*Whole - m.size + 1) / m.size)
	}
	return divideAmounts((free+1)*Whole-1, m.size)
}

// divideAmounts returns a/b, rounded down, for 0 <= a < 2^53 and 0 < b < 2^53. In that range a
// float64 division is exact enough, and on many CPUs several times faster than an int64 division.
func divideAmounts(a, b int64) int { return int(float64(a) / float64(b)) }
