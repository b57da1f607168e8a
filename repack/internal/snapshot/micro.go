package snapshot

import (
	"fmt"
	"math"
)

// Prices and costs are float64 in the API and integer millionths internally, so that totals do not
// depend on the order of addition.
const (
	Micro    = 1_000_000
	maxPrice = 1e9     // the largest single price or cost
	MaxTotal = 1 << 61 // the largest sum of them, in millionths
)

// ToMicro converts a price or cost to millionths.
func ToMicro(amount float64) (int64, error) {
	if !(amount >= 0 && amount <= maxPrice) { // written so that NaN fails
		return 0, fmt.Errorf("got %v, expected a value from 0 to %g", amount, float64(maxPrice))
	}
	return int64(math.Round(amount * Micro)), nil
}

// FromMicro is the inverse of ToMicro.
func FromMicro(millionths int64) float64 { return float64(millionths) / Micro }
