package gpu

import (
	"fmt"
	"iter"
	"math/bits"
	"strconv"
	"strings"
	"unicode"

	"github.com/snug/snug/gpu/internal/smiparser"
	"github.com/snug/snug/internal/textio"
)

const (
	// MaxDevices is the most devices that one node can number. Ids run from 0
	// to MaxDevices-1.
	MaxDevices = 64

	// Whole is one entire device, in the thousandths that shares are counted in.
	Whole = 1000
)

// A Set holds device ids: bit i stands for device i. The zero value is empty,
// and the operators |, & and &^ give union, intersection and difference.
type Set uint64

// SetOf returns the set of the given ids. Like a slice index, an id outside
// [0, MaxDevices) panics; [ParseSet] checks ids that come from outside.
func SetOf(ids ...int) Set {
	var s Set
	for _, id := range ids {
		if id < 0 || id >= MaxDevices {
			panic(fmt.Sprintf("gpu: device id %d is not between 0 and %d", id, MaxDevices-1))
		}
		s |= 1 << id
	}
	return s
}

// ParseSet reads ids and ranges separated by commas or spaces, as in "0,2,4-7",
// with or without the braces that [Set.String] writes.
func ParseSet(text string) (Set, error) {
	list := strings.TrimSpace(text)
	if strings.HasPrefix(list, "{") && strings.HasSuffix(list, "}") {
		list = list[1 : len(list)-1]
	}
	var s Set
	for item := range strings.FieldsFuncSeq(list, func(r rune) bool { return r == ',' || unicode.IsSpace(r) }) {
		lo, hi, ok := smiparser.ParseRange(item)
		if !ok || hi >= MaxDevices {
			return 0, fmt.Errorf("gpu: %s is not a device id or an ascending range of ids from 0 to %d", textio.Quote(item), MaxDevices-1)
		}
		s |= firstN(hi+1) &^ firstN(lo)
	}
	return s, nil
}

// Len returns the number of devices in s.
func (s Set) Len() int { return bits.OnesCount64(uint64(s)) }

// Has reports whether s holds the device.
func (s Set) Has(device int) bool { return s>>uint(device)&1 != 0 }

// All yields the ids in s in increasing order.
func (s Set) All() iter.Seq[int] {
	return func(yield func(int) bool) {
		for rest := s; rest != 0 && yield(rest.first()); rest &= rest - 1 {
		}
	}
}

// String lists the ids in braces, as in "{0,1,3}".
func (s Set) String() string {
	text := []byte{'{'}
	for id := range s.All() {
		if len(text) > 1 {
			text = append(text, ',')
		}
		text = strconv.AppendInt(text, int64(id), 10)
	}
	return string(append(text, '}'))
}

// firstN returns the ids below n.
func firstN(n int) Set { return 1<<uint(n) - 1 }

// first returns the lowest id in s, which must not be empty.
func (s Set) first() int { return bits.TrailingZeros64(uint64(s)) % MaxDevices }

// lowest returns the n lowest ids in s, or all of s if it has fewer.
func (s Set) lowest(n int) Set {
	rest := s
	for ; n > 0 && rest != 0; n-- {
		rest &= rest - 1
	}
	return s &^ rest
}

func (s Set) contains(t Set) bool { return t&^s == 0 }
