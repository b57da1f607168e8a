package prices

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// A field is one attribute of an offer: a column in a table, or a key in a map.
type field int

const (
	fieldType field = iota
	fieldPrice
	fieldOnDemandPrice
	fieldSpotPrice
	fieldReservedPrice
	fieldCapacityType
	fieldRegion
	fieldZone
	fieldCPU
	fieldMemory
	fieldAllocatable
	fieldGPUs
	fieldAccelerator
	fieldPods
	fieldArch
	fieldCount
)

// fieldNames is the table of column names, as normalizeName returns them. A column with
// a secondary name is used only if no column has one of the field's names: Vantage's
// export, for example, has both "API Name" and a descriptive "Name".
var fieldNames = [fieldCount]struct {
	description      string
	names, secondary []string
}{
	fieldType: {"the instance type", []string{
		"type", "instancetype", "machinetype", "nodetype", "vmtype", "instance", "machine", "apiname",
		"instancesize", "machinesize", "nodesize", "vmsize", "instancesku", "machinesku", "nodesku", "vmsku",
	}, []string{"name", "instancename", "machinename", "nodename", "vmname", "size", "sku"}},
	fieldPrice:         {"the price", []string{"price", "cost"}, nil},
	fieldOnDemandPrice: {"the on-demand price", []string{"ondemand", "ondemandprice", "ondemandcost", "linuxondemandcost", "regular", "standard"}, nil},
	fieldSpotPrice:     {"the spot price", []string{"spot", "spotprice", "spotcost", "linuxspotaveragecost", "preemptible"}, []string{"linuxspotminimumcost", "linuxspotcost"}},
	fieldReservedPrice: {"the reserved price", []string{"reserved", "reservedprice", "reservedcost"}, nil},
	fieldCapacityType:  {"the capacity type", []string{"capacitytype", "lifecycle"}, nil},
	fieldRegion:        {"the region", []string{"region"}, nil},
	fieldZone:          {"the zone", []string{"zone", "availabilityzone"}, nil},
	fieldCPU:           {"cpu", []string{"cpu", "cpus", "vcpu", "vcpus"}, []string{"cores"}},
	fieldMemory:        {"memory", []string{"memory", "mem", "ram", "instancememory"}, nil},
	fieldAllocatable:   {"allocatable memory", []string{"allocatablememory"}, nil},
	fieldGPUs:          {"gpus", []string{"gpu", "gpus", "nvidiacomgpu", "acceleratorcount"}, nil},
	fieldAccelerator:   {"the accelerator model", []string{"acceleratorname", "gpumodel"}, nil},
	fieldPods:          {"pods", []string{"pods", "maxpods"}, nil},
	fieldArch:          {"arch", []string{"arch", "architecture"}, nil},
}

// priceFields lists the fields that hold a price, with the capacity type that each implies.
var priceFields = []struct {
	field        field
	capacityType string
}{{fieldOnDemandPrice, OnDemand}, {fieldSpotPrice, spot}, {fieldReservedPrice, "reserved"}, {fieldPrice, ""}}

var (
	punctuationPattern = regexp.MustCompile(`[^a-z0-9]+`)
	// unitPattern matches a name with a unit, as in "Memory (GiB)" and "Hourly price, USD".
	unitPattern = regexp.MustCompile(`^(?:(memory|mem|ram|instancememory)gi?b?|` +
		`(?:hourly|monthly)?(.*(?:price|cost|ondemand|spot))(?:usd|eur|gbp|per|hourly|hour|hr|h|monthly|month|mo)*)$`)
)

// normalizeName returns a column name in lower case, without punctuation and units.
func normalizeName(name string) string {
	name = punctuationPattern.ReplaceAllString(strings.ToLower(name), "")
	if m := unitPattern.FindStringSubmatch(name); m != nil {
		return m[1] + m[2]
	}
	return name
}

// findField returns the field that a column or a key names.
func findField(name string) (field, bool) {
	name = normalizeName(name)
	for f, known := range fieldNames {
		if slices.Contains(known.names, name) || slices.Contains(known.secondary, name) {
			return field(f), true
		}
	}
	return 0, false
}

// A header holds the column index of each field, or -1.
type header [fieldCount]int

// parseHeader maps the column names in cells to fields. It returns an error if two columns
// could hold the same value.
func parseHeader(cells []string) (h header, err error) {
	for f, known := range fieldNames {
		h[f] = -1
		for _, names := range [][]string{known.names, known.secondary} {
			var matches []string
			for i, cell := range cells {
				if slices.Contains(names, normalizeName(cell)) {
					h[f], matches = i, append(matches, cell)
				}
			}
			if len(matches) > 1 {
				return h, newAmbiguityError(known.description, matches...)
			}
			if len(matches) == 1 {
				break
			}
		}
	}
	if h[fieldPrice] >= 0 && h[fieldOnDemandPrice] >= 0 {
		return h, newAmbiguityError("the on-demand price", cells[h[fieldPrice]], cells[h[fieldOnDemandPrice]])
	}
	for _, p := range priceFields {
		if p.field != fieldPrice && h[p.field] >= 0 && h[fieldCapacityType] >= 0 {
			return h, newAmbiguityError("the capacity type", cells[h[fieldCapacityType]], cells[h[p.field]])
		}
	}
	// Beside a column for another capacity type, a plain price is the on-demand price.
	if h[fieldPrice] >= 0 && (h[fieldSpotPrice] >= 0 || h[fieldReservedPrice] >= 0) {
		h[fieldOnDemandPrice], h[fieldPrice] = h[fieldPrice], -1
	}
	return h, nil
}

func newAmbiguityError(description string, columns ...string) error {
	return fmt.Errorf("ambiguous header: the columns %.40q each give %s; remove or rename all but one", columns, description)
}

func (h header) hasPrice() bool { return slices.Max(h[fieldPrice:fieldReservedPrice+1]) >= 0 }

// readEntry returns the fields of a row.
func (h header) readEntry(cells []string) (e entry) {
	for f, column := range h {
		if column >= 0 && column < len(cells) {
			e[f] = cells[column]
		}
	}
	return e
}
