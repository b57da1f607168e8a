package dra

import (
	"cmp"
	"fmt"
	"maps"
	"math/bits"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/snug/snug/gpu"
)

// NVIDIA's driver publishes MIG in two ways. With static MIG, each existing instance is a device.
// With dynamic MIG, each possible placement of an instance is a device, which consumes counters of
// its card, among them one for each memory slice.

// maxMemorySlices is the maximum number of memory slices of a card.
const maxMemorySlices = 8

// modelPartitions sets the model of the devices on partitioned or partitionable cards, and builds
// the node's MIG table. A node has one table, so instances that conflict with it are not modelled.
func (inv *Inventory) modelPartitions() {
	var table []gpu.Profile
	for i := range inv.Cards {
		card := &inv.Cards[i]
		if card.counters == nil {
			continue
		}
		if profiles := inv.reader.modelDynamicMIG(card); table == nil {
			table = profiles
		} else if !reflect.DeepEqual(profiles, table) {
			dropInstances(card.devices)
		}
	}
	opts := gpu.MIGOptions{Repartition: table != nil}
	if !opts.Repartition {
		table, opts.Layouts = inv.modelStaticMIG()
	}
	if len(table) == 0 {
		return
	}
	inv.GPUs.MIG = inv.reader.migs.GetOrCompute(fmt.Sprintf("%#v %#v", table, opts), func() *gpu.MIG {
		mig, _ := gpu.NewMIG(table, opts) // nil if there are too many profiles
		return mig
	})
	if inv.GPUs.MIG == nil {
		inv.staticMIGCards = 0
		dropInstances(inv.devices)
	}
	inv.canRepartition = opts.Repartition
}

// dropInstances marks the MIG instances among devices as not modelled.
func dropInstances(devices []*device) {
	for _, d := range devices {
		if d.model == modelMIGInstance {
			d.model = modelNone
		}
	}
}

// modelDynamicMIG sets the model of the devices of the partitionable card c, and returns its
// profiles. It returns nil if no profile table is equivalent to the counters.
func (r *Reader) modelDynamicMIG(c *Card) []gpu.Profile {
	var instances, wholes []*device
	key := []byte(c.counters.key)
	for _, d := range c.devices {
		if len(d.consumes) != 1 || d.capacities.shareable || !d.consumes[0].exact || !c.counters.exact || !isWithinLimits(d.consumes[0].amounts, c.counters.amounts) {
			return nil
		}
		d.profile, d.slices = d.driverAttribute("profile"), memorySliceMask(d.consumes[0].counters, c.counters)
		if d.profile == "" {
			wholes = append(wholes, d)
			continue
		}
		instances = append(instances, d)
		key = append(strconv.AppendQuote(key, d.profile), d.consumes[0].key...)
	}
	// At most one device may represent the whole card, and it must exclude every instance.
	if len(wholes) > 1 || len(wholes) == 1 && slices.ContainsFunc(instances, func(d *device) bool { return d.slices&wholes[0].slices == 0 }) {
		return nil
	}
	for _, d := range wholes {
		d.model = modelWholeCard
	}
	profiles := r.tables.GetOrCompute(string(key), func() []gpu.Profile { return buildProfileTable(instances, c.counters) })
	if profiles != nil {
		for _, d := range instances {
			d.model = modelMIGInstance
		}
	}
	return profiles
}

// memorySliceMask returns the memory slices of card that the counters in taken consume entirely.
func memorySliceMask(taken, card *counters) (mask uint8) {
	for i := range maxMemorySlices {
		name := "memory-slice-" + strconv.Itoa(i)
		if n := taken.amounts[name]; n > 0 && n == card.amounts[name] {
			mask |= 1 << i
		}
	}
	return mask
}

func isWithinLimits(taken, limit map[string]int64) bool {
	for name, n := range taken {
		if n > limit[name] {
			return false
		}
	}
	return true
}

func addAmounts(a, b map[string]int64) map[string]int64 {
	sum := make(map[string]int64, len(a)+len(b))
	maps.Copy(sum, a)
	for name, n := range b {
		sum[name] += n
	}
	return sum
}

// buildProfileTable returns the table of a card's possible instances, or nil if no table
// allows exactly the combinations that the counters do.
func buildProfileTable(instances []*device, card *counters) []gpu.Profile {
	// A profile is exclusive if two of its instances exceed a counter although their slices are
	// disjoint.
	exclusive := map[string]bool{}
	for _, a := range instances {
		for _, b := range instances {
			if a.profile == b.profile && a.slices&b.slices == 0 && !isWithinLimits(addAmounts(a.consumes[0].amounts, b.consumes[0].amounts), card.amounts) {
				exclusive[a.profile] = true
			}
		}
	}
	var table []gpu.Profile
	for _, d := range instances {
		start, size := bits.TrailingZeros8(d.slices), bits.OnesCount8(d.slices)
		if size == 0 || bits.Len8(d.slices) != start+size {
			return nil
		}
		var ok bool
		if table, ok = addStart(table, d.profile, size, start); !ok {
			return nil
		}
	}
	placementCount := 0 // less than len(instances) if two have the same placement
	for i, p := range table {
		table[i].Exclusive = exclusive[p.Name]
		placementCount += len(p.Starts)
	}
	checker := tableChecker{card, exclusive, maxCombinations}
	if placementCount < len(instances) || !checker.matchesCounters(instances, nil, 0, false) {
		return nil
	}
	return table
}

// maxCombinations bounds the work of checking one table. Real cards, with 8 slices and a few dozen
// placements, need far fewer.
const maxCombinations = 100_000

// A tableChecker checks a table against a card's counters.
type tableChecker struct {
	card      *counters
	exclusive map[string]bool // by profile
	budget    int             // remaining combinations; at 0 the check fails
}

// matchesCounters reports whether the table and the counters allow the same additional instances,
// on a card where the counters in taken and the slices in used are allocated.
func (c *tableChecker) matchesCounters(instances []*device, taken map[string]int64, used uint8, hasExclusive bool) bool {
	for i, d := range instances {
		if d.slices&used != 0 {
			continue
		}
		sum := addAmounts(taken, d.consumes[0].amounts)
		allowed := !hasExclusive || !c.exclusive[d.profile]
		c.budget--
		if c.budget < 0 || allowed != isWithinLimits(sum, c.card.amounts) {
			return false
		}
		if allowed && !c.matchesCounters(instances[i+1:], sum, used|d.slices, hasExclusive || c.exclusive[d.profile]) {
			return false
		}
	}
	return true
}

// addStart adds a placement of the named profile to table, which stays sorted. It returns false if
// table has that profile with another size.
func addStart(table []gpu.Profile, name string, size, start int) ([]gpu.Profile, bool) {
	i, found := slices.BinarySearchFunc(table, name, func(p gpu.Profile, name string) int { return strings.Compare(p.Name, name) })
	if !found {
		table = slices.Insert(table, i, gpu.Profile{Name: name, Slices: size})
	}
	p := &table[i]
	if p.Slices != size {
		return table, false
	}
	if j, found := slices.BinarySearch(p.Starts, start); !found {
		p.Starts = slices.Insert(p.Starts, j, start)
	}
	return table, true
}

// modelStaticMIG assigns slices to the existing instances of static MIG. They are independent
// devices, so their actual positions do not matter.
func (inv *Inventory) modelStaticMIG() (table []gpu.Profile, layouts map[int][]gpu.Instance) {
	layouts = map[int][]gpu.Instance{}
	for id, c := range inv.Cards {
		next := 0
		for _, d := range c.devices {
			profile, size := d.driverAttribute("profile"), countStaticSlices(d)
			if len(d.consumes) > 0 || d.capacities.shareable || d.driverAttribute("parentUUID") == "" || profile == "" || next+size > maxMemorySlices {
				continue
			}
			var ok bool
			if table, ok = addStart(table, profile, size, next); !ok {
				continue
			}
			d.model, d.profile, d.slices = modelMIGInstance, profile, uint8((1<<size-1)<<next)
			layouts[id] = append(layouts[id], gpu.Instance{Profile: profile, Start: next})
			inv.staticMIGCards |= gpu.SetOf(id)
			next += size
		}
	}
	return table, layouts
}

// slicesByCompute holds the usual memory slices of the profiles with several compute slices.
var slicesByCompute = map[string]int{"2": 2, "3": 4, "4": 4, "7": maxMemorySlices}

// countStaticSlices returns how many memory slices an instance takes: those that it lists,
// or else the usual number for a profile such as "3g.40gb".
func countStaticSlices(d *device) int {
	listed := 0
	for name := range d.capacities.byName {
		if strings.HasPrefix(trimDomain(name), "memorySlice") {
			listed++
		}
	}
	compute, _, _ := strings.Cut(d.driverAttribute("profile"), "g.")
	return cmp.Or(listed, slicesByCompute[compute], 1)
}
