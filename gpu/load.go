package gpu

// A load is what one device holds, in 16 bits so that a State stays small.
// Without the isPartitioned bit it counts thousandths of compute. With it, it holds the
// slices in use, the card's slices less one, and whether an exclusive instance is
// there. Zero is unused in both forms.
type load uint16

const (
	sliceMask      load = 1<<maxSlices - 1
	cardShift           = maxSlices
	cardMask       load = (maxSlices - 1) << cardShift
	holdsExclusive load = 1 << 14
	isPartitioned  load = 1 << 15

	maxLoad = int(isPartitioned - 1)
)

// partitionLoad returns the load of a card with instances on some of its slices.
func partitionLoad(cardSlices int, slices Set, exclusive bool) load {
	l := isPartitioned | load(cardSlices-1)<<cardShift | load(slices)
	if exclusive {
		l |= holdsExclusive
	}
	return l
}

func (l load) usedSlices() Set {
	if l&isPartitioned == 0 {
		return 0
	}
	return Set(l & sliceMask)
}

func (l load) thousandths() int {
	if l&isPartitioned == 0 {
		return int(l)
	}
	return l.usedSlices().Len() * (Whole / (int(l&cardMask>>cardShift) + 1))
}

// canAdd reports whether l.plus(in) can be represented. Shares may overcommit a
// device, but instances cannot overlap, nor share a card with anything else.
func (l load) canAdd(in load) bool {
	if in&isPartitioned == 0 {
		return int(l)+int(in) <= maxLoad
	}
	return l == 0 || (l^in)&(isPartitioned|cardMask) == 0 && l&in&(sliceMask|holdsExclusive) == 0
}

func (l load) plus(in load) load {
	if in&isPartitioned == 0 {
		return l + in
	}
	return l | in
}

// minus undoes plus. If l cannot be holding in, it returns l.
func (l load) minus(in load) load {
	switch {
	case in&isPartitioned == 0:
		if l&isPartitioned != 0 || l < in {
			return l
		}
		return l - in
	case l&in != in:
		return l
	case l.usedSlices() == in.usedSlices():
		return 0
	}
	return l &^ (in & (sliceMask | holdsExclusive))
}

// deviceLoads holds the load of each device.
//
// A node that tracks memory and tenants has at most maxTrackedCards devices, and stores those
// counts in the entries of the unused device ids, three entries per card. The tracking therefore
// adds no memory to a State.
type deviceLoads [MaxDevices]load

// A tenantUsage is what whole grants and shares hold of a card, beside its compute.
type tenantUsage struct {
	memory  int64 // in the units of the card's cardLimits
	tenants int
}

// memoryBits is how many of a tenantUsage's 48 bits count memory. The rest count tenants.
const memoryBits = 40

func (l *deviceLoads) tenantUsage(device int) tenantUsage {
	cells := l[maxTrackedCards+3*device:][:3]
	packed := int64(cells[0]) | int64(cells[1])<<16 | int64(cells[2])<<32
	return tenantUsage{memory: packed & maxMemory, tenants: int(packed >> memoryBits)}
}

func (l *deviceLoads) setTenantUsage(device int, t tenantUsage) {
	cells, packed := l[maxTrackedCards+3*device:][:3], int64(t.tenants)<<memoryBits|t.memory
	cells[0], cells[1], cells[2] = load(packed), load(packed>>16), load(packed>>32)
}
