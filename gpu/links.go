package gpu

import (
	"cmp"
	"fmt"
	"math/bits"
	"slices"

	"github.com/snug/snug/internal/textio"
)

// Wiring is the link matrix of a node: it describes how the devices are connected.
type Wiring struct {
	// Links[a][b] joins devices a and b. It is square and symmetric; the
	// diagonal is ignored.
	Links [][]Link

	// NUMA gives each device's NUMA node, or -1 where it is not known. Such
	// devices count as sharing one more node, except that two which are joined by
	// SYS never do. Nil means -1 throughout.
	NUMA []int

	NICs []NIC
}

// A NIC is a network adapter.
type NIC struct {
	Name  string
	Links []Link // to each device
}

func (w Wiring) validate() error {
	n := len(w.Links)
	if n < 1 || n > MaxDevices {
		return fmt.Errorf("gpu: links for %d devices; expected 1 to %d", n, MaxDevices)
	}
	for a, row := range w.Links {
		if len(row) != n {
			return fmt.Errorf("gpu: device %d has %d links; expected one for each of the %d devices", a, len(row), n)
		}
		for b, link := range row[:a] {
			if back := w.Links[b][a]; back != link {
				return fmt.Errorf("gpu: the link from device %d to %d is %v, but from %d to %d it is %v", b, a, back, a, b, link)
			}
			if link == Self {
				return fmt.Errorf("gpu: the link between devices %d and %d must weigh less than %d", b, a, Self)
			}
		}
	}
	if len(w.NUMA) != 0 && len(w.NUMA) != n {
		return fmt.Errorf("gpu: NUMA has %d entries for %d devices", len(w.NUMA), n)
	}
	for device, node := range w.NUMA {
		if node < -1 {
			return fmt.Errorf("gpu: device %d is on NUMA node %d; use -1 if it is not known", device, node)
		}
	}
	for _, nic := range w.NICs {
		if len(nic.Links) != n {
			return fmt.Errorf("gpu: NIC %s has %d links for %d devices", textio.Quote(nic.Name), len(nic.Links), n)
		}
	}
	return nil
}

// clone returns a deep copy with the diagonal and NUMA filled in.
func (w Wiring) clone() Wiring {
	c := Wiring{Links: slices.Clone(w.Links), NUMA: slices.Clone(w.NUMA), NICs: slices.Clone(w.NICs)}
	for a := range c.Links {
		c.Links[a] = slices.Clone(c.Links[a])
		c.Links[a][a] = Self
	}
	if len(c.NUMA) == 0 {
		c.NUMA = slices.Repeat([]int{-1}, len(c.Links))
	}
	for i := range c.NICs {
		c.NICs[i].Links = slices.Clone(c.NICs[i].Links)
	}
	return c
}

// numaBits assigns each device one bit, which the devices of a NUMA node share. SYS links cross
// NUMA nodes, so they separate devices whose NUMA node is unknown. A known NUMA node takes
// precedence, because some drivers print SYS for every path through the CPU.
func (w Wiring) numaBits() []uint64 {
	n := len(w.Links)
	group, remote := make([]Set, n), make([]Set, n) // by device: the devices on its NUMA node, and those linked to them by SYS
	for a, row := range w.Links {
		group[a] = 1 << a
		for b, link := range row {
			if link == SYS && w.NUMA[a] < 0 {
				remote[a] |= 1 << b
			}
		}
	}
	// A nearer PCIe link proves that two devices share a node, and so counts before an
	// NVLink, which only hides the PCIe path.
	for _, proven := range [...]bool{true, false} {
		for a, row := range w.Links {
			for b, link := range row[:a] {
				if w.NUMA[a] != w.NUMA[b] || remote[a]&group[b] != 0 || proven && (link <= SYS || link >= NVLink) {
					continue
				}
				merged, far := group[a]|group[b], remote[a]|remote[b]
				for device := range merged.All() {
					group[device], remote[device] = merged, far
				}
			}
		}
	}
	nodes := make([]uint64, n)
	for device := range nodes {
		nodes[device] = 1 << group[device].first()
	}
	return nodes
}

// Links is a [Wiring] indexed for device selection, by [NewLinks], [ParseTopo] or [Box]. It is
// immutable, so any number of nodes and goroutines can share one. A nil *Links has no devices.
type Links struct {
	wiring            Wiring
	numa              []uint64 // by device: one bit, which the devices of a NUMA node share
	nic               []Link   // by device: the link to its nearest NIC
	ranking           *ranking // nil above maxRanked devices
	equivalentDevices []Set    // by device, if ranking is nil: the devices with identical links
}

// NewLinks checks and copies w. With up to 16 devices it also ranks every set
// of them, which takes four bytes a set and more if few are equally good: a
// kilobyte or two for 8 devices, 256 KiB and up for 16. Share the result
// between nodes that are wired alike.
func NewLinks(w Wiring) (*Links, error) {
	if err := w.validate(); err != nil {
		return nil, err
	}
	n := len(w.Links)
	l := &Links{wiring: w.clone(), nic: make([]Link, n)}
	l.numa = l.wiring.numaBits()
	for device := range n {
		for _, nic := range w.NICs {
			l.nic[device] = max(l.nic[device], nic.Links[device])
		}
	}
	if n <= maxRanked {
		l.ranking = newRanking(l)
	} else {
		l.findEquivalentDevices()
	}
	return l, nil
}

// Len returns the number of devices.
func (l *Links) Len() int {
	if l == nil {
		return 0
	}
	return len(l.nic)
}

// Wiring returns a copy of the link matrix, which the caller may modify and pass to [NewLinks].
func (l *Links) Wiring() Wiring {
	if l == nil {
		return Wiring{}
	}
	return l.wiring.clone()
}

// Quality says how well a set of devices is connected.
type Quality struct {
	Worst     Link // the worst link between two of them; Self if there are not two
	Total     int  // the sum of the links of all pairs
	NUMANodes int  // how many NUMA nodes they span
	NIC       Link // the worst link from one of them to its nearest NIC
}

// Compare returns a positive number if q is better than p, a negative one if it
// is worse, and zero if they tie. The better set has the better worst link,
// then the higher total, then fewer NUMA nodes. NIC plays no part.
func (q Quality) Compare(p Quality) int {
	switch {
	case q.Worst != p.Worst:
		return cmp.Compare(q.Worst, p.Worst)
	case q.Total != p.Total:
		return cmp.Compare(q.Total, p.Total)
	}
	return cmp.Compare(p.NUMANodes, q.NUMANodes)
}

// Quality measures s, in time quadratic in its size. A device that l does not
// know has Unknown links and a NUMA node of its own.
func (l *Links) Quality(s Set) Quality {
	known := s & firstN(l.Len())
	m := l.scoreSet(known)
	if known != s {
		m.NUMANodes += (s &^ known).Len()
		m.NIC = Unknown
		if s.Len() > 1 {
			m.Worst = Unknown
		}
	}
	return m.Quality
}

// A scoredSet is a device set with its quality, in a form that addDevice can extend incrementally.
type scoredSet struct {
	Quality
	set  Set
	numa uint64
}

// scoreSet returns s, all of whose devices l knows, with its quality.
func (l *Links) scoreSet(s Set) scoredSet {
	m := scoredSet{Worst: Self, NIC: Self}
	for device := range s.All() {
		m = l.addDevice(m, device)
	}
	return m
}

// addDevice returns m with one more device.
func (l *Links) addDevice(m scoredSet, device int) scoredSet {
	worst, total := Self, 0
	row := l.wiring.Links[device]
	for rest := m.set; rest != 0; rest &= rest - 1 {
		link := row[rest.first()]
		worst, total = min(worst, link), total+int(link)
	}
	return l.extendSet(m, device, worst, total)
}

// extendSet is addDevice, given the worst and the total of the device's links into m.
func (l *Links) extendSet(m scoredSet, device int, worst Link, total int) scoredSet {
	m.set |= 1 << device
	m.numa |= l.numa[device]
	m.Worst = min(m.Worst, worst)
	m.Total += total
	m.NUMANodes = bits.OnesCount64(m.numa)
	m.NIC = min(m.NIC, l.nic[device])
	return m
}

// nearNIC returns the devices of s that reach a NIC over a link of at least minimum.
func (l *Links) nearNIC(s Set, minimum Link) Set {
	if minimum == Unknown {
		return s
	}
	var near Set
	for device := range (s & firstN(l.Len())).All() {
		if l.nic[device] >= minimum {
			near |= 1 << device
		}
	}
	return near
}

// Choose returns the best r.Count devices of free that hold r.Include and meet
// r's minimums, or false if it finds none. It is for callers that keep no
// [State], such as a device plugin, and reads no other field of r. The package
// comment gives the order of preference.
func (l *Links) Choose(free Set, r *Request) (Set, bool) {
	if r.Count == 0 {
		return 0, r.Include == 0
	}
	free &= firstN(l.Len())
	pool := l.nearNIC(free, r.MinNIC)
	if !hasEnoughDevices(pool, r) {
		return 0, false
	}
	s := l.chooseSet(free, pool, r)
	return s, s != 0
}

// hasEnoughDevices reports whether pool is large enough for r and has what r includes.
func hasEnoughDevices(pool Set, r *Request) bool {
	return r.Count <= pool.Len() && r.Include.Len() <= r.Count && pool.contains(r.Include)
}

// chooseSet returns the best set for r from pool, or 0. pool must satisfy hasEnoughDevices and be a
// subset of free. Ties are broken by the devices that remain in free.
func (l *Links) chooseSet(free, pool Set, r *Request) Set {
	if r.Include.Len() == r.Count {
		pool = r.Include
	}
	switch {
	case l == nil || pool.Len() == r.Count:
		// There is only one candidate set, or no links to rank the sets by.
		s := r.Include | (pool &^ r.Include).lowest(r.Count-r.Include.Len())
		if !r.acceptsAnySet() && !r.isSatisfiedBy(l.Quality(s)) {
			return 0
		}
		return s
	case l.ranking != nil:
		return l.ranking.chooseSet(free, pool, r)
	}
	return l.searchSet(free, pool, r, false)
}

// hasValidSet reports whether chooseSet would find a set, without looking for the best.
func (l *Links) hasValidSet(free, pool Set, r *Request) bool {
	if l.Len() > maxRanked && r.Include.Len() < r.Count {
		return l.searchSet(free, pool, r, true) != 0
	}
	return l.chooseSet(free, pool, r) != 0
}
