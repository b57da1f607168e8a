package dra

import (
	"strings"

	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/snug/snug/gpu"
)

// A shared card is modelled if its capacities are "memory", one other capacity, or both. The other
// capacity is treated as compute, in thousandths.

func (c *capacities) memoryName() (found resourcev1.QualifiedName) {
	for name := range c.byName {
		if trimDomain(name) == "memory" && name > found {
			found = name
		}
	}
	return found
}

// isModelledAsShares reports whether shares of a card with the given memory can represent c.
func (c *capacities) isModelledAsShares(memory int64) bool {
	others := len(c.byName)
	if c.memoryName() != "" {
		if others--; memory == 0 {
			return false
		}
	}
	for _, capacity := range c.byName {
		if n, exact := toWholeNumber(capacity.Value); n == 0 || !exact {
			return false
		}
	}
	return len(c.byName) > 0 && others <= 1
}

// usesOtherCapacityName reports whether requested names a capacity of d with the driver's
// domain where d omits that, or the reverse.
func (d *device) usesOtherCapacityName(requested *resourcev1.CapacityRequirements) bool {
	if requested == nil {
		return false
	}
	prefix := d.id.Driver + "/"
	for name := range requested.Requests {
		other, isQualified := strings.CutPrefix(string(name), prefix)
		if !isQualified {
			other = prefix + other
		}
		if _, ok := d.capacities.byName[resourcev1.QualifiedName(other)]; ok {
			return true
		}
	}
	return false
}

// A capacityUse is how much of one capacity a request consumes.
type capacityUse struct {
	amount int64
	all    bool // the request gives no amount and the policy no default, so it takes the whole capacity
}

// resolveRequest returns what a request consumes of each capacity after rounding by the device's
// policies, and whether that fits the idle device. If an amount is not a whole number, exact is
// false and the other results are undefined.
func (c *capacities) resolveRequest(requested *resourcev1.CapacityRequirements) (uses map[resourcev1.QualifiedName]capacityUse, fits, exact bool) {
	var requests map[resourcev1.QualifiedName]resource.Quantity
	if requested != nil {
		requests = requested.Requests
	}
	if len(requests) == 0 && !c.shareable {
		return nil, true, true
	}
	for name := range requests {
		if _, ok := c.byName[name]; !ok {
			return nil, false, true
		}
	}
	uses, fits, exact = map[resourcev1.QualifiedName]capacityUse{}, true, true
	number := func(q resource.Quantity) int64 {
		n, ok := toWholeNumber(q)
		exact = exact && ok
		return n
	}
	for name, capacity := range c.byName {
		request, requested := requests[name]
		policy, total := capacity.RequestPolicy, number(capacity.Value)
		var u capacityUse
		switch {
		case requested:
			var valid bool
			u.amount, valid = roundUpToPolicy(number(request), policy, number)
			fits = fits && valid
		case policy != nil && policy.Default != nil:
			u.amount = number(*policy.Default)
		default:
			u = capacityUse{total, true}
		}
		uses[name], fits = u, fits && u.amount <= total
	}
	return uses, fits, exact
}

// roundUpToPolicy returns the smallest amount of at least n that policy allows, or false if there
// is none.
func roundUpToPolicy(n int64, policy *resourcev1.CapacityRequestPolicy, number func(resource.Quantity) int64) (int64, bool) {
	switch {
	case policy == nil:
	case policy.ValidRange != nil && policy.ValidRange.Min != nil:
		r := policy.ValidRange
		minimum := number(*r.Min)
		n = max(n, minimum)
		if r.Step != nil {
			step := max(number(*r.Step), 1)
			n = minimum + (n-minimum+step-1)/step*step
		}
		return n, r.Max == nil || n <= number(*r.Max)
	case len(policy.ValidValues) > 0:
		for _, valid := range policy.ValidValues {
			if number(valid) >= n {
				return number(valid), true
			}
		}
		return n, false
	}
	return n, true
}

// computeShare returns the demand for one card that corresponds to uses. If exact is false, the
// demand is rounded up.
func (c *capacities) computeShare(uses map[resourcev1.QualifiedName]capacityUse) (d Demand, exact bool) {
	exact = true
	memory := c.memoryName()
	for name, capacity := range c.byName {
		u := uses[name]
		total, _ := toWholeNumber(capacity.Value)
		// In package gpu, a share of zero still requires free capacity.
		exact = exact && u.amount > 0
		switch amount := min(max(u.amount, 1), total); {
		case name != memory:
			d.Share = int((amount*gpu.Whole + total - 1) / total)
			exact = exact && amount*gpu.Whole%total == 0
		case u.all:
			d.MemoryShare = gpu.Whole
		default:
			d.Memory = amount
		}
	}
	// A share that exhausts one capacity excludes all other claims from the card.
	if d.Share == gpu.Whole || d.MemoryShare == gpu.Whole {
		return Demand{Count: 1, Memory: d.Memory}, exact
	}
	return d, exact
}
