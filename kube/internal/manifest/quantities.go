package manifest

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
)

// quantityFields are the JSON keys whose value is a quantity or a map of quantities.
var quantityFields = []string{"requests", "limits", "overhead", "capacity", "allocatable", "allocatedResources", "sizeLimit", "divisor", "available", "usage"}

// findQuantity returns the path and value of the first quantity in the JSON object text for which
// isInvalid returns true, or "" if there is none.
func findQuantity(text []byte, isInvalid func(string) bool) string {
	var walk func(value any, path string, quantity bool) string
	walk = func(value any, path string, quantity bool) (found string) {
		switch value := value.(type) {
		case map[string]any:
			for key, v := range value {
				f := walk(v, path+"."+key, quantity || slices.Contains(quantityFields, key))
				if f != "" && (found == "" || f < found) {
					found = f
				}
			}
		case []any:
			for i := 0; i < len(value) && found == ""; i++ {
				found = walk(value[i], fmt.Sprintf("%s[%d]", path, i), quantity)
			}
		case nil:
		default:
			if s := strings.TrimSpace(fmt.Sprint(value)); quantity && isInvalid(s) {
				return fmt.Sprintf("%s: %.40q", path[1:], s)
			}
		}
		return found
	}
	var object any
	dec := json.NewDecoder(bytes.NewReader(text))
	dec.UseNumber()
	_ = dec.Decode(&object) // invalid JSON has no quantities
	return walk(object, "", false)
}

// checkExponents fails if the JSON object text has a quantity for which hasLongExponent returns true.
func checkExponents(text []byte) error {
	if hasLongExponent(text) {
		if found := findQuantity(text, func(s string) bool { return hasLongExponent([]byte(s)) }); found != "" {
			return fmt.Errorf("%s is out of range", found)
		}
	}
	return nil
}

// longExponentDigits is the number of digits from which an exponent is rejected.
const longExponentDigits = 4

// hasLongExponent reports whether text has a value with a long exponent, such as 1e-999999999,
// which resource.ParseQuantity takes minutes to parse.
func hasLongExponent(text []byte) bool {
	const digits = "0123456789"
	// A long run of digits includes one of the bytes that this stride visits.
	for i := 0; i < len(text); i += longExponentDigits {
		if text[i]-'0' > 9 {
			continue
		}
		start := i
		for start > 0 && text[start-1]-'0' <= 9 {
			start--
		}
		for i < len(text) && text[i]-'0' <= 9 {
			i++
		}
		before, after := text[:start], text[i:]
		if i-len(before) < longExponentDigits || len(after) > 0 && after[0] > ' ' && !strings.ContainsRune(`",}`, rune(after[0])) {
			continue
		}
		before = bytes.TrimRight(before, "+-")
		if n := len(before); n > 0 && before[n-1]|0x20 == 'e' {
			before = bytes.TrimRight(before[:n-1], digits+".+- ")
			if m := len(before); m == 0 || before[m-1] == '"' || before[m-1] == ':' || before[m-1] == '\n' {
				return true
			}
		}
	}
	return false
}
