// Package prices reads price lists, which give the cost of each instance type, and
// catalogs, which also give its size.
package prices

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const maxPrice = 1e6

// OnDemand is the capacity type of a node that has no capacity type label.
const OnDemand = "on-demand"

const spot = "spot"

// An Offer is the price of one node of an instance type and capacity type.
type Offer struct {
	InstanceType string
	CapacityType string // such as "spot"; empty if the price applies to every capacity type
	Price        float64
	Size         Size     // zero unless read from a catalog
	Zones        []string // the zones that list it; nil if the file names none
}

// A List holds offers, by instance type in lower case. All prices have the same, arbitrary unit.
type List map[string][]Offer

// Of returns the price of a node. It ignores case, in which Azure's price lists and node
// labels differ. If a type has only an on-demand price, that applies to every capacity type.
func (p List) Of(instanceType, capacityType string) (price float64, ok bool) {
	offers := p[strings.ToLower(instanceType)]
	for _, candidate := range []string{cmp.Or(normalizeCapacityType(capacityType), OnDemand), ""} {
		if i := slices.IndexFunc(offers, func(o Offer) bool { return o.CapacityType == candidate }); i >= 0 {
			return offers[i].Price, true
		}
	}
	if len(offers) == 1 && offers[0].CapacityType == OnDemand {
		return offers[0].Price, true
	}
	return 0, false
}

// Offers returns all offers, sorted by instance type and then capacity type.
func (p List) Offers() []Offer {
	all := slices.Concat(slices.Collect(maps.Values(p))...)
	slices.SortFunc(all, func(a, b Offer) int {
		return cmp.Or(strings.Compare(a.InstanceType, b.InstanceType), strings.Compare(a.CapacityType, b.CapacityType))
	})
	return all
}

var hyphenReplacer = strings.NewReplacer("_", "-", " ", "-")

// normalizeCapacityType converts a cloud provider's name for a capacity type to Karpenter's.
func normalizeCapacityType(name string) string {
	switch name = hyphenReplacer.Replace(strings.ToLower(strings.TrimSpace(name))); name {
	case "ondemand", "regular", "standard":
		return OnDemand
	case "preemptible":
		return spot
	}
	return name
}

// An entry holds the unparsed fields of one table row or map entry.
type entry [fieldCount]string

// A listBuilder accumulates the offers of one file.
type listBuilder struct {
	Options
	list      List
	isCatalog bool
}

// addEntry adds an offer for each price in e. An empty price, "unavailable", or a spot
// price of zero means that the type is not sold with that capacity type.
func (b *listBuilder) addEntry(e entry) (err error) {
	instanceType := strings.TrimSpace(e[fieldType])
	if instanceType == "" {
		return errors.New("the instance type is empty")
	}
	if strings.EqualFold(instanceType, "total") {
		return nil // the summary row of a spreadsheet
	}
	for _, p := range priceFields {
		if e[p.field] == "" || strings.EqualFold(e[p.field], "unavailable") {
			continue
		}
		o := Offer{InstanceType: instanceType, CapacityType: cmp.Or(p.capacityType, normalizeCapacityType(e[fieldCapacityType]))}
		if o.Price, err = parsePrice(instanceType, e[p.field]); err != nil {
			return err
		}
		if o.Price == 0 && p.field == fieldSpotPrice {
			continue
		}
		if b.isCatalog {
			if o.Size, err = parseSize(e); err != nil {
				return fmt.Errorf("%.40q: %w", instanceType, err)
			}
		}
		if e[fieldZone] != "" {
			o.Zones = []string{e[fieldZone]}
		}
		if err := b.addOffer(o); err != nil {
			return err
		}
	}
	return nil
}

// addOffer adds o, or merges it into the offer of the same type and capacity type.
func (b *listBuilder) addOffer(o Offer) error {
	key := strings.ToLower(o.InstanceType)
	for i, existing := range b.list[key] {
		switch {
		case existing.Size != o.Size:
			return fmt.Errorf("%.40q has two different sizes", o.InstanceType)
		case existing.CapacityType != o.CapacityType:
		case existing.Price != o.Price && existing.Zones == nil && o.Zones == nil:
			return fmt.Errorf("%.40q costs both %v and %v", o.InstanceType, existing.Price, o.Price)
		default:
			b.list[key][i].Price = max(existing.Price, o.Price)
			b.list[key][i].Zones = append(existing.Zones, o.Zones...)
			return nil
		}
	}
	b.list[key] = append(b.list[key], o)
	return nil
}

var (
	ambiguousCommaPattern = regexp.MustCompile(`^[1-9]\d{0,2},\d{3}$`)
	thousandsPattern      = regexp.MustCompile(`^\d{1,3}(,\d{3})+\.\d+$`)
)

// parsePrice parses a number with an optional currency sign, as in "0,192 €" and "$0.192 hourly".
func parsePrice(instanceType, text string) (float64, error) {
	number := strings.Trim(strings.TrimSuffix(strings.TrimSuffix(text, " hourly"), " monthly"), "$€£ \u00a0")
	if ambiguousCommaPattern.MatchString(number) {
		return 0, fmt.Errorf("the price %q is ambiguous: write %s or %s", text,
			strings.Replace(number, ",", ".", 1), strings.Replace(number, ",", "", 1))
	}
	if thousandsPattern.MatchString(number) {
		number = strings.ReplaceAll(number, ",", "")
	}
	price, err := strconv.ParseFloat(strings.Replace(number, ",", ".", 1), 64)
	if err != nil || strings.ContainsAny(number, "xX") || !(price >= 0 && price <= maxPrice) {
		return 0, fmt.Errorf("the price of %.40q is %.40q, expected a number from 0 to %d", instanceType, text, int(maxPrice))
	}
	return price, nil
}
