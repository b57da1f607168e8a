package fragment

import (
	"fmt"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/topology"
)

// A GangLevel describes the capacity for gangs that must stay inside one domain of a level. Amounts
// are slots: a slot is capacity for one member of the shape. Full and overcommitted nodes have no
// slots, and an empty cluster gives all zeros.
type GangLevel struct {
	// Level is a name from [topology.Fabric.Levels], or empty for the whole cluster.
	Level   string
	Domains int

	// Largest is the size of the largest gang that fits, and Domain is the first domain that fits
	// it.
	Largest int
	Domain  string

	// Gangs is the number of gangs of the measured size that fit at the same time.
	Gangs int

	// Stranded is the number of slots that would form further gangs of that size if there were no
	// domain boundaries. It is a multiple of the size, from 0 to all the slots in the cluster, and
	// never decreases from a wider level to a narrower one.
	Stranded int

	// UpperBound is set if members limit each other across nodes, as spread does.
	// Largest and Gangs are then upper bounds, and Stranded is an estimate.
	UpperBound bool
}

// A GangMeter measures how the domain boundaries of a fabric limit gangs. It only reads its
// cluster, and detects changes between calls. Each goroutine needs its own. Create one with
// [NewGangMeter].
type GangMeter struct {
	placer  *topology.Placer
	levels  []string
	domains []topology.Domain
}

// NewGangMeter returns a meter for a fabric in a cluster. A nil cluster is an
// empty one, and a nil fabric has only [topology.NodeLevel].
func NewGangMeter(c *fit.Cluster, f *topology.Fabric) *GangMeter {
	if f == nil {
		f = new(topology.Fabric)
	}
	return &GangMeter{placer: topology.NewPlacer(c, f), levels: append([]string{""}, f.Levels()...)}
}

// SetFilter restricts the meter to the nodes that f allows, such as those of one pool.
func (m *GangMeter) SetFilter(f fit.Filter) {
	if m.placer == nil {
		panic(errZeroGangMeter)
	}
	m.placer.SetFilter(f)
}

// AppendLevels appends to dst the capacity for gangs of size members of shape s: first for the
// whole cluster, then for each level from the widest. It makes one pass over the nodes per level,
// and does not allocate once warm.
func (m *GangMeter) AppendLevels(dst []GangLevel, s fit.Shape, size int) ([]GangLevel, error) {
	if m.placer == nil {
		return dst, errZeroGangMeter
	}
	if size < 1 {
		return dst, fmt.Errorf("fragment: %w gang size: got %d, expected at least 1", fit.ErrInvalid, size)
	}
	if s == (fit.Shape{}) {
		return dst, errStaleShape
	}
	var unbounded int // the number of gangs without domain boundaries
	for _, name := range m.levels {
		var err error
		if m.domains, err = m.placer.AppendDomains(m.domains[:0], name, s); err != nil {
			return dst, err
		}
		level := GangLevel{Level: name, Domains: len(m.domains)}
		var gangs int64
		for _, d := range m.domains {
			if d.Holds > level.Largest {
				level.Largest, level.Domain = d.Holds, d.Name
			}
			gangs += int64(d.Holds / size)
			level.UpperBound = d.UpperBound
		}
		if name == "" {
			unbounded = int(gangs)
		}
		// Holds saturates, so for a shape that requests nothing the sum over domains can exceed the
		// cluster's.
		level.Gangs = int(min(gangs, int64(unbounded)))
		level.Stranded = (unbounded - level.Gangs) * size
		dst = append(dst, level)
	}
	return dst, nil
}
