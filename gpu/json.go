package gpu

import (
	"encoding/json/v2"
	"fmt"
	"math/bits"
	"reflect"
	"slices"
)

// The tables encode as the arguments of their constructors, and decode by calling them. A table
// without content encodes as {}. That decodes to the zero value, which Configure rejects.

func marshalJSON[T any](value T) ([]byte, error) {
	return json.Marshal(value, json.Deterministic(true), json.OmitZeroStructFields(true))
}

func unmarshalJSON[T any](typeName string, data []byte) (value T, err error) {
	if err := json.Unmarshal(data, &value, json.MatchCaseInsensitiveNames(true)); err != nil {
		return value, fmt.Errorf("gpu: %s: %w", typeName, err)
	}
	return value, nil
}

// unmarshalTable decodes the arguments of a table's constructor, and sets *dst to its result.
func unmarshalTable[T, Arguments any](dst *T, data []byte, construct func(Arguments) (*T, error)) error {
	arguments, err := unmarshalJSON[Arguments](reflect.TypeFor[T]().Name(), data)
	if err != nil || reflect.ValueOf(arguments).IsZero() {
		return err
	}
	table, err := construct(arguments)
	if err == nil {
		*dst = *table
	}
	return err
}

// MarshalJSON encodes the [Wiring] of l.
func (l *Links) MarshalJSON() ([]byte, error) { return marshalJSON(l.Wiring()) }

// UnmarshalJSON decodes a [Wiring], and validates it as [NewLinks] does.
func (l *Links) UnmarshalJSON(data []byte) error {
	return unmarshalTable(l, data, NewLinks)
}

type allowedJSON struct{ Sets []Set }

// MarshalJSON encodes the sets of a.
func (a *Allowed) MarshalJSON() ([]byte, error) {
	if a == nil {
		return []byte("null"), nil
	}
	return marshalJSON(allowedJSON{slices.Concat(a.bySize...)})
}

// UnmarshalJSON decodes what MarshalJSON encodes, and validates it as [NewAllowed] does.
func (a *Allowed) UnmarshalJSON(data []byte) error {
	return unmarshalTable(a, data, func(v allowedJSON) (*Allowed, error) { return NewAllowed(v.Sets...) })
}

type cardsJSON struct{ Cards []Card }

// MarshalJSON encodes the cards of c.
func (c *Cards) MarshalJSON() ([]byte, error) { return marshalJSON(cardsJSON{c.All()}) }

// UnmarshalJSON decodes what MarshalJSON encodes, and validates it as [NewCards] does.
func (c *Cards) UnmarshalJSON(data []byte) error {
	return unmarshalTable(c, data, func(v cardsJSON) (*Cards, error) { return NewCards(v.Cards...) })
}

type migJSON struct {
	Profiles    []Profile
	Layouts     map[int][]Instance
	Repartition bool
}

// MarshalJSON encodes the profiles and options of m.
func (m *MIG) MarshalJSON() ([]byte, error) {
	if m == nil {
		return []byte("null"), nil
	}
	v := migJSON{Repartition: m.repartition}
	if m.laidOut != 0 {
		v.Layouts = map[int][]Instance{}
	}
	for card := range m.laidOut.All() {
		v.Layouts[card] = nil // a card may be listed with no instances
	}
	for i := range m.profiles {
		p := &m.profiles[i]
		profile := Profile{Name: p.name, Slices: p.slices, Exclusive: p.exclusive}
		for _, at := range p.placements {
			profile.Starts = append(profile.Starts, at.slices.first())
			for card := range at.cards.All() {
				v.Layouts[card] = append(v.Layouts[card], Instance{p.name, at.slices.first()})
			}
		}
		v.Profiles = append(v.Profiles, profile)
	}
	return marshalJSON(v)
}

// UnmarshalJSON decodes what MarshalJSON encodes, and validates it as [NewMIG] does.
func (m *MIG) UnmarshalJSON(data []byte) error {
	return unmarshalTable(m, data, func(v migJSON) (*MIG, error) { return NewMIG(v.Profiles, MIGOptions{v.Layouts, v.Repartition}) })
}

type grantJSON struct {
	Devices Set
	Slices  uint8

	// Of MIG instances.
	OtherSlices []uint16 `json:",omitzero"` // on the second and later devices
	CardSlices  uint8    `json:",omitzero"` // set if the grant is completed
	Exclusive   uint8    `json:",omitzero"`

	// Of shares.
	Share       uint16 `json:",omitzero"`
	Memory      uint64 `json:",omitzero"`
	MemoryShare uint64 `json:",omitzero"`
	Amount      uint64 `json:",omitzero"` // if Memory or MemoryShare is set

	NUMANodes        uint8 `json:",omitzero"`
	UnknownNUMANodes bool  `json:",omitzero"`
}

// MarshalJSON encodes all of g, including what its methods report. Sets are bit masks.
func (g Grant) MarshalJSON() ([]byte, error) {
	v := grantJSON{Devices: g.Devices, Slices: g.Slices, NUMANodes: g.numaNodes, UnknownNUMANodes: g.HasUnknownNUMANodes()}
	for rest := g.allSlices() >> 8; rest != 0; rest >>= 8 {
		v.OtherSlices = append(v.OtherSlices, uint16(rest&0xff))
	}
	switch g.kind {
	case instances:
		v.CardSlices, v.Exclusive = uint8(g.cardSlices()), g.exclusive
	case proportional:
		v.Share = g.share
	case exactMemory:
		v.Share, v.Memory, v.Amount = g.share, g.extra&maxMemory, g.extra>>memoryBits
	case partOfMemory:
		v.Share, v.MemoryShare, v.Amount = g.share, g.extra&maxMemory, g.extra>>memoryBits
	}
	return json.Marshal(v)
}

// UnmarshalJSON decodes what MarshalJSON encodes. It returns an error for a value that is out of
// range or contradicts another.
func (g *Grant) UnmarshalJSON(data []byte) error {
	v, err := unmarshalJSON[*grantJSON]("Grant", data)
	if err != nil || v == nil {
		return err
	}
	decoded, err := v.toGrant()
	if err != nil {
		return fmt.Errorf("gpu: Grant: %w", err)
	}
	*g = decoded
	return nil
}

func (v *grantJSON) toGrant() (Grant, error) {
	hasMemory := v.Memory != 0 || v.MemoryShare != 0
	maxAmount := uint64(0)
	if hasMemory {
		maxAmount = uint64(v.Devices.Len()) * Whole
	}
	for _, field := range [...]struct {
		name         string
		value, limit uint64
	}{
		{"Share", uint64(v.Share), Whole - 1}, {"Memory", v.Memory, maxMemory}, {"MemoryShare", v.MemoryShare, Whole},
		{"Amount", v.Amount, maxAmount}, {"CardSlices", uint64(v.CardSlices), maxSlices},
		{"length of OtherSlices", uint64(len(v.OtherSlices)), uint64(min(max(v.Devices.Len(), 1), maxInstanceDevices) - 1)},
	} {
		if field.value > field.limit {
			return Grant{}, fmt.Errorf("invalid %s: got %d, expected at most %d", field.name, field.value, field.limit)
		}
	}
	g := Grant{Devices: v.Devices, Slices: v.Slices, share: v.Share, numaNodes: v.NUMANodes}
	for i, mask := range v.OtherSlices {
		if mask > 0xff {
			return Grant{}, fmt.Errorf("invalid OtherSlices[%d]: got %d, expected at most 255", i, mask)
		}
		g.extra |= uint64(mask) << (8 * (i + 1))
	}
	switch hasSlices := g.allSlices() != 0 || v.CardSlices != 0; {
	case hasSlices && (hasMemory || v.Share != 0), v.Memory != 0 && v.MemoryShare != 0:
		return Grant{}, fmt.Errorf("got slices %#x, Share %d, Memory %d and MemoryShare %d, expected either MIG instances or one kind of share",
			g.allSlices(), v.Share, v.Memory, v.MemoryShare)
	case v.UnknownNUMANodes && v.NUMANodes != 0:
		return Grant{}, fmt.Errorf("got NUMANodes %v with UnknownNUMANodes", Set(v.NUMANodes))
	case v.Exclusive>>min(v.Devices.Len(), maxInstanceDevices) != 0, v.Exclusive != 0 && v.CardSlices == 0:
		return Grant{}, fmt.Errorf("invalid Exclusive: got %#b, expected at most one bit for each device of completed instances", v.Exclusive)
	case v.Memory != 0:
		g.kind, g.extra = exactMemory, v.Memory|v.Amount<<memoryBits
	case v.MemoryShare != 0:
		g.kind, g.extra = partOfMemory, v.MemoryShare|v.Amount<<memoryBits
	case v.CardSlices != 0:
		g.kind, g.flags, g.exclusive = instances, v.CardSlices, v.Exclusive
		g.share = uint16(bits.OnesCount64(g.allSlices()) * (Whole / g.cardSlices()))
		for device := range g.Devices.All() {
			if mask := g.SlicesOf(device); mask == 0 || mask>>v.CardSlices != 0 {
				return Grant{}, fmt.Errorf("invalid slices of device %d: got %v, expected some of %d", device, Set(mask), v.CardSlices)
			}
		}
		if !g.hasCompleteInstances() {
			return Grant{}, fmt.Errorf("invalid Devices: got %v, expected 1 to %d for MIG instances", g.Devices, maxInstanceDevices)
		}
	}
	if v.UnknownNUMANodes {
		return g.WithUnknownNUMANodes(), nil
	}
	return g, nil
}
