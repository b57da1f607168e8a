package binpack

import "github.com/snug/snug/gpu"

// Nowhere is the bin index of an unplaced item.
const Nowhere = -1

// A Problem is the input of a run. The solver does not modify it.
type Problem struct {
	Dims int

	Classes []Class
	Sizes   []int64 // Dims non-negative amounts for each class
	Items   []Item  // either all items have a source bin, or none has

	// Bins exist and are open. Types are the kinds of bin that can be added. Sites are indexed over
	// Bins first, then Types.
	Bins       []Bin
	Types      []Type
	Capacities []int64 // Dims amounts for each site: its free capacity with every Item removed

	// Quotas are limits that several types share. Each open bin of type t consumes
	// QuotaUsage[t*len(Quotas):][:len(Quotas)] of them.
	Quotas, QuotaUsage []int64

	ClosableByPool     []int32 // for each pool, the maximum of bins closed minus bins opened; nil for no limits
	MaxMoves           int     // 0 for no limit
	AllowIndirectMoves bool    // allows indirect moves: items may leave bins that stay open

	Rules     Rules     // may be nil if no class is Checked or Tracked
	Validator Validator // validates solutions; nil accepts all

	Work int64 // the work budget, in units of about a nanosecond; 0 derives one from the problem size
	Seed uint64
}

// A Class is a set of interchangeable items.
type Class struct {
	Sites          []uint64 // bit i is set if site i admits the class; nil if all sites do
	PerBin         int32    // the maximum number of its items in any bin; 0 if unknown
	ExclusiveGroup int32    // if positive, a bin holds at most one item of this group
	Checked        bool     // Rules.Allows is called before each placement
	Tracked        bool     // each placement and removal is reported to Rules

	// ReassignsDevices means that Rules may reassign the devices of a bin's items so that an item of this
	// class fits. It applies only to items without a source bin.
	ReassignsDevices bool

	// OrderDependent means that placing other items may make Rules allow a placement that it rejects
	// now, as with topology spread. HasAffinity means that Rules may admit the class only next to a
	// Tracked class, as with pod affinity.
	OrderDependent, HasAffinity bool
}

// An Item is one object to assign to a bin.
type Item struct {
	Class     int32
	Source    int32 // the source bin, or Nowhere
	Group     int32 // items with the same positive group move together or not at all
	StopFirst bool  // the item stops before it restarts, so two such items can swap bins
	Cost      int64 // the cost of moving the item
}

// A Bin is an existing bin.
type Bin struct {
	Cost   int64 // the saving from closing the bin; 0 if it must stay open
	Pool   int32
	Sealed bool // the bin accepts only the items that start in it
	Rigid  bool // the bin's items may leave only if it closes
}

// A Type is a kind of bin of which copies can be opened.
type Type struct {
	Cost int64 // the cost of one bin
	Max  int32 // the maximum number of open bins
	Pool int32
}

// Rules checks the constraints that vectors cannot express. Added bins are indexed from
// len(Problem.Bins), and an index keeps its type for the whole run.
type Rules interface {
	// Allows reports whether item, which is in no bin, may enter bin, which has enough free capacity
	// for its vector. work is the cost of the check beyond the usual.
	Allows(item, bin int32) (ok bool, work int)

	// ReassignDevices returns new devices for items in bin and, as the last element, for item, which Allows
	// has accepted. It returns nil if item fits without reassignment.
	ReassignDevices(item, bin int32) []DeviceAssignment

	// Put records item in bin on devices, or on devices that it selects if devices is zero. It
	// returns the devices used.
	Put(item, bin int32, devices gpu.Grant) gpu.Grant

	// Drop undoes Put, or removes item from its source bin.
	Drop(item int32)

	// Open reports that bin, of type typ, is now in use. Close reports that bin is empty and no
	// longer in use.
	Open(bin, typ int32)
	Close(bin int32)
}

// A DeviceAssignment is an item and the devices that it gets.
type DeviceAssignment struct {
	Item    int32
	Devices gpu.Grant
}

// A Validator validates complete solutions against rules that depend on the order of placement.
type Validator interface {
	// Accept returns the rejected items, which are none for a valid solution, and the number of
	// placements that it attempted. It must not retain the solution.
	Accept(*Solution) (rejected []int32, tries int64)
}

// A Solution assigns each item to a bin.
type Solution struct {
	BinOf    []int32     // for each item, its bin or Nowhere
	Devices  []gpu.Grant // for each item; empty if no class is Tracked
	Sequence []int64     // for each item, a counter value that orders the placements; empty if no class is Tracked
	Open     []bool      // for each bin, including added bins
	Type     []int32     // for each added bin, its type
	Cost     int64       // the total cost of the open bins
}

func (s *Solution) copyFrom(o *Solution) {
	s.BinOf = append(s.BinOf[:0], o.BinOf...)
	s.Devices = append(s.Devices[:0], o.Devices...)
	s.Sequence = append(s.Sequence[:0], o.Sequence...)
	s.Open = append(s.Open[:0], o.Open...)
	s.Type = append(s.Type[:0], o.Type...)
	s.Cost = o.Cost
}

// A Result is the best solution of a run. It is valid until the solver's next run.
type Result struct {
	*Solution

	// Bound is a lower bound on the cost of placing all items except the Unplaceable ones, which no
	// site can hold.
	Bound       int64
	Unplaceable int

	// Truncated means that the work budget or the context ended the run before it proved that no
	// solution places more items or costs less in bins and moves.
	Truncated bool
}
