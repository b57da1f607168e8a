// Package cuttingstock computes the cost of each remainder on a device that is allocated in shares.
//
// Whether a remainder of 300 thousandths is useful depends on more than whether some request is
// that small: the requests for 300 may be too few for all the devices with that remainder. The
// cutting-stock linear program answers this with a dual price for each size. The value of a
// remainder is the highest total price of sizes that fit in it.
//
// This package solves an entropy-regularized form of that program, which needs no simplex solver
// and does not depend on rare exact fits. Each sequence of shares on a device has a likelihood: a
// factor for each share, times a penalty for the unused amount. The factors are scaled until the
// sequences use the sizes in the proportions of the demand. The value of an amount is the logarithm
// of the total likelihood of filling it.
//
// Only operations that IEEE 754 defines exactly are used, and products are converted before they
// are added, so the result is the same on every platform.
package cuttingstock

import "math"

// DeviceSize is the size of a device.
const DeviceSize = 1000

const (
	// Leaving this much more unused makes a sequence e times less likely.
	temperature  = 10
	decayPerUnit = 0.9048374180359595 // e^(-1/temperature)

	rounds      = 200
	maxMomentum = 3.0

	// A size that is a smaller fraction of the demand is left out, to keep factors in range.
	minDemandFraction = 1e-9
)

// A Table holds a number for each amount from 0 to a whole device.
type Table [DeviceSize + 1]float64

// A Solver holds the scratch space for ComputeCosts. The zero value is ready to use.
type Solver struct {
	sizes            []size
	likelihood, flow Table
}

type size struct {
	amount               int
	demand, factor, used float64
	momentum             float64
}

// ComputeCosts sets costs to the cost of leaving each amount free on a device, in thousandths,
// given the demand for each share below a whole device. A full device and an idle one cost 0. Only
// differences between placements of one share are meaningful: the placement that adds least to the
// cost is best.
//
// It takes about 400,000 steps for each size in demand, divided by the sizes' greatest common
// divisor.
func (s *Solver) ComputeCosts(costs, demand *Table) {
	var all, volume float64
	for _, d := range demand[1:DeviceSize] {
		all += d
	}
	s.sizes = s.sizes[:0]
	step := 0
	for amount := 1; amount < DeviceSize; amount++ {
		if p := demand[amount] / all; p > minDemandFraction {
			s.sizes = append(s.sizes, size{amount: amount, demand: p, factor: p, momentum: 1})
			volume += float64(p * float64(amount))
			step = gcd(step, amount)
		}
	}
	for round := range rounds * min(len(s.sizes), 1) {
		s.computeLikelihoods(step)
		// Normalize so that a device's total likelihood is 1, as for a device that is allocated
		// whole.
		scale := s.computeExpectedUses(step) / volume / s.likelihood[DeviceSize]
		for i := range s.sizes {
			// Generalized iterative scaling: a size's step is the fraction of a device that it takes.
			z := &s.sizes[i]
			update := z.demand * scale / z.used
			// Momentum speeds up a factor that keeps moving in one direction. The last quarter of the
			// rounds omits it, so that the factors converge.
			if (update > 1) == (z.momentum > 1) && round < rounds*3/4 {
				update *= z.momentum
			}
			z.momentum = min(max(update, 1/maxMomentum), maxMomentum)
			z.factor *= integerPower(repeatedSqrt(update, 10), z.amount)
		}
	}
	s.computeLikelihoods(1)
	for free, likelihood := range &s.likelihood {
		costs[free] = -temperature * approximateLog(likelihood)
	}
	costs[DeviceSize] = 0
}

// computeLikelihoods sets the total likelihood of filling each reachable free amount.
func (s *Solver) computeLikelihoods(step int) {
	unused, further := integerPower(decayPerUnit, DeviceSize%step), integerPower(decayPerUnit, step)
	for free := DeviceSize % step; free <= DeviceSize; free += step {
		likelihood := unused
		for _, z := range s.sizes {
			if z.amount > free {
				break
			}
			likelihood += float64(z.factor * s.likelihood[free-z.amount])
		}
		s.likelihood[free], unused = likelihood, float64(unused*further)
	}
}

// computeExpectedUses sets the expected number of shares of each size on a device, and returns
// their total amount.
func (s *Solver) computeExpectedUses(step int) (volume float64) {
	for i := range s.sizes {
		s.sizes[i].used = 0
	}
	s.flow = Table{DeviceSize: 1 / s.likelihood[DeviceSize]}
	for free := DeviceSize; free > 0; free -= step {
		for i := range s.sizes {
			z := &s.sizes[i]
			if z.amount > free {
				break
			}
			onward := float64(s.flow[free] * z.factor)
			s.flow[free-z.amount] += onward
			z.used += float64(onward * s.likelihood[free-z.amount])
		}
	}
	for _, z := range s.sizes {
		volume += float64(z.used * float64(z.amount))
	}
	return volume
}

// repeatedSqrt returns x to the power of 1/2^halvings.
func repeatedSqrt(x float64, halvings int) float64 {
	for range halvings {
		x = math.Sqrt(x)
	}
	return x
}

// approximateLog returns ln x to three decimal places, for x from e^-100 to e^100.
func approximateLog(x float64) float64 { return (repeatedSqrt(x, 24) - 1) * (1 << 24) }

func integerPower(x float64, n int) float64 {
	product := 1.0
	for ; n > 0; n, x = n/2, x*x {
		if n%2 == 1 {
			product *= x
		}
	}
	return product
}

func gcd(a, b int) int {
	for b != 0 {
		a, b = b, a%b
	}
	return a
}
