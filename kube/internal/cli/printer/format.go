package printer

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
)

// FormatCount returns n followed by noun, in the plural unless n is 1: "2 nodes".
func FormatCount(n int, noun string) string {
	return strconv.Itoa(n) + " " + Pluralize(n, noun, noun+"s")
}

// Pluralize returns singular if n is 1, and plural otherwise.
func Pluralize(n int, singular, plural string) string {
	if n == 1 {
		return singular
	}
	return plural
}

// JoinTruncated joins the first limit names and counts the rest: "a, b and 3 more".
// It never omits exactly one name.
func JoinTruncated(names []string, limit int) string {
	if len(names)-1 <= limit {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:limit], ", "), len(names)-limit)
}

// ListLimit returns the number of list entries to print: limit, or all of them if wide is set.
func ListLimit(limit int, wide bool) int {
	if wide {
		return math.MaxInt
	}
	return limit
}

// Truncate returns the entries to print under [ListLimit], and the number of the others.
func Truncate[T any](entries []T, limit int, wide bool) (shown []T, omittedCount int) {
	shown = entries[:min(len(entries), ListLimit(limit, wide))]
	return shown, len(entries) - len(shown)
}

// ShortName removes the prefix of a label or resource name: "rack" for "example.com/rack".
func ShortName(key string) string { return key[strings.LastIndexByte(key, '/')+1:] }

// FormatNumber formats x with three significant digits, or more if its integer part has more.
func FormatNumber(x float64) string {
	decimals := 0
	if x != 0 {
		decimals = min(6, max(0, 2-int(math.Floor(math.Log10(math.Abs(x))))))
	}
	text := strconv.FormatFloat(x, 'f', decimals, 64)
	if decimals > 0 {
		text = strings.TrimSuffix(strings.TrimRight(text, "0"), ".")
	}
	return text
}

// FormatPrice formats price with two decimals, or three significant digits if it is below 0.1.
func FormatPrice(price float64) string {
	if price > 0 && price < 0.1 {
		return FormatNumber(price)
	}
	return fmt.Sprintf("%.2f", price)
}

// FormatPercent formats part as a percentage of total, or as "-" if total is 0.
func FormatPercent(part, total float64) string {
	switch percent := 100 * part / total; {
	case total == 0:
		return "-"
	case percent > 0 && percent < 0.5:
		return "<1%"
	default:
		return fmt.Sprintf("%.0f%%", percent)
	}
}

// FormatPlacements lists the node of each pod in nodeByPod, without the pods' namespace.
func FormatPlacements(nodeByPod map[string]string, wide bool) string {
	var entries []string
	for _, pod := range slices.Sorted(maps.Keys(nodeByPod)) {
		entries = append(entries, ShortName(pod)+" on "+nodeByPod[pod])
	}
	return JoinTruncated(entries, ListLimit(4, wide))
}

// IsByteResource reports whether resource is measured in bytes.
func IsByteResource(resource string) bool {
	return resource == "memory" || resource == "ephemeral-storage" || strings.HasPrefix(resource, "hugepages-")
}

// FormatQuantity formats an amount of resource, which is in cores, bytes or devices.
func FormatQuantity(resource string, amount float64) string {
	suffix := ""
	for _, larger := range []string{"Ki", "Mi", "Gi", "Ti", "Pi", "Ei"} {
		if IsByteResource(resource) && math.Abs(amount) >= 1024 {
			amount, suffix = amount/1024, larger
		}
	}
	return FormatNumber(amount) + suffix
}

// Amounts maps resource names to amounts in display units: cores, bytes and devices.
type Amounts map[string]float64

// String returns a list such as "8 gpu, 1.5 cpu, 4Gi memory".
func (a Amounts) String() string {
	var parts []string
	for _, name := range SortResources(slices.Collect(maps.Keys(a))) {
		if a[name] != 0 {
			parts = append(parts, FormatQuantity(name, a[name])+" "+ShortName(name))
		}
	}
	return cmp.Or(strings.Join(parts, ", "), "no requests")
}

// SortResources sorts names in place and returns them. Extended resources come first,
// because they are the most expensive; then come cpu, memory and the rest.
func SortResources(names []string) []string {
	rank := func(name string) int {
		if strings.Contains(name, "/") {
			return 0
		}
		return cmp.Or(slices.Index([]string{"cpu", "memory"}, name)+1, 3)
	}
	slices.SortFunc(names, func(a, b string) int { return cmp.Or(cmp.Compare(rank(a), rank(b)), strings.Compare(a, b)) })
	return names
}
