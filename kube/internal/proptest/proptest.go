// Package proptest configures the seeds of property tests.
package proptest

import (
	"fmt"
	"os"
	"strconv"

	"github.com/leanovate/gopter"
)

// NewParameters returns gopter's default parameters with the given seed. If the
// environment variable SNUG_SEED is set, its value is added to seed, so that one run
// draws other cases for every property. NewParameters panics if it is not an integer.
func NewParameters(seed int64) *gopter.TestParameters {
	if text := os.Getenv("SNUG_SEED"); text != "" {
		offset, err := strconv.ParseInt(text, 10, 64)
		if err != nil {
			panic(fmt.Sprintf("SNUG_SEED: got %q, expected an integer", text))
		}
		seed += offset
	}
	return gopter.DefaultTestParametersWithSeed(seed)
}
