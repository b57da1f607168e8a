package options

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/snug/snug/kube/internal/cli/printer"
)

// NamedValues is the parsed value of a flag such as --headroom 15,cpu=20, in which an
// entry without a name is the default for a set of names.
type NamedValues struct {
	flag    string
	entries []namedValue
}

type namedValue struct {
	name  string
	value int
}

// parseNamedValues parses list, the value of flag, with parseValue for each number.
func parseNamedValues(flag, list string, parseValue func(string) (int, error)) (NamedValues, error) {
	values := NamedValues{flag: flag}
	for _, pair := range splitPairs(list, "=") {
		if pair[1] == "" {
			pair = [2]string{"", pair[0]}
		}
		value, err := parseValue(pair[1])
		if err != nil {
			return values, fmt.Errorf("--%s %q: %w", flag, list, err)
		}
		values.entries = append(values.entries, namedValue{pair[0], value})
	}
	return values, nil
}

// Resolve returns the value of each name. An entry without a name applies to those of
// defaultNames that have no entry of their own. A name outside validNames is an error.
func (v NamedValues) Resolve(defaultNames, validNames []string) (map[string]int, error) {
	values := map[string]int{}
	for _, entry := range v.entries {
		switch {
		case entry.name == "":
			for _, name := range defaultNames {
				if _, isSet := values[name]; !isSet {
					values[name] = entry.value
				}
			}
		case slices.Contains(validNames, entry.name):
			values[entry.name] = entry.value
		default:
			return nil, fmt.Errorf("--%s: got %q, expected one of %s", v.flag, entry.name, printer.JoinTruncated(validNames, 8))
		}
	}
	return values, nil
}

// splitPairs splits a list such as "a=1, b=2" at commas, and each entry at separator.
// The second element of an entry without the separator is empty.
func splitPairs(list, separator string) (pairs [][2]string) {
	for entry := range strings.SplitSeq(list, ",") {
		if left, right, _ := strings.Cut(entry, separator); strings.TrimSpace(entry) != "" {
			pairs = append(pairs, [2]string{strings.TrimSpace(left), strings.TrimSpace(right)})
		}
	}
	return pairs
}

func parseCount(text string) (int, error) {
	n, err := strconv.ParseUint(text, 10, 31)
	if err != nil {
		return 0, fmt.Errorf("got %q, expected an integer >= 0", text)
	}
	return int(n), nil
}

// newPercentParser returns a parser of integer percentages from 0 to maxPercent. The parser
// also accepts a fraction up to 1.0, which is how Cluster Autoscaler's threshold is written.
func newPercentParser(maxPercent float64) func(string) (int, error) {
	return func(text string) (int, error) {
		digits, hasPercentSign := strings.CutSuffix(text, "%")
		x, err := strconv.ParseFloat(digits, 64)
		if !hasPercentSign && (x < 1 || x == 1 && strings.Contains(text, ".")) {
			x *= 100
		}
		if err != nil || !(x >= 0 && x <= maxPercent) || math.Abs(x-math.Round(x)) > 1e-9 {
			return 0, fmt.Errorf("got %q, expected an integer percentage from 0 to %v, or a fraction such as 0.5", text, maxPercent)
		}
		return int(math.Round(x)), nil
	}
}
