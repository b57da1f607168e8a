package gpu

import (
	"fmt"
	"slices"
	"strings"

	"github.com/snug/snug/internal/textio"
)

// Profiles returns the MIG profiles of a card, by a name in either case: A30,
// A100-40GB, A100-80GB, H100-80GB, H100-NVL, H20, H200, GH200, GH200-144GB, B200,
// GB200, B300, GB300 or RTX-PRO-6000. A space may stand for a hyphen.
//
// The starts for the last ten are inferred from those of the H100 or, for the
// RTX PRO 6000, the A30. Drivers differ in how they name profiles, so the result
// is the caller's to edit.
func Profiles(card string) ([]Profile, error) {
	switch strings.ToUpper(strings.ReplaceAll(card, " ", "-")) {
	case "A30":
		return []Profile{
			{Name: "1g.6gb", Slices: 1, Starts: []int{0, 1, 2, 3}},
			{Name: "1g.6gb+me", Slices: 1, Starts: []int{0, 1, 2, 3}, Exclusive: true},
			{Name: "2g.12gb", Slices: 2, Starts: []int{0, 2}},
			{Name: "2g.12gb+me", Slices: 2, Starts: []int{0, 2}, Exclusive: true},
			{Name: "4g.24gb", Slices: 4, Starts: []int{0}},
		}, nil
	case "A100-40GB":
		return eightSlices(5, 10, 20, 40), nil
	case "A100-80GB", "H100-80GB":
		return eightSlices(10, 20, 40, 80), nil
	case "H100-NVL":
		return eightSlices(12, 24, 47, 94), nil
	case "GH200":
		return eightSlices(12, 24, 48, 96), nil
	case "H20":
		// NVIDIA's GPU Operator names only these for it.
		return slices.DeleteFunc(eightSlices(12, 24, 48, 96), func(p Profile) bool {
			return p.Name != "1g.12gb" && p.Name != "2g.24gb" && p.Name != "3g.48gb"
		}), nil
	case "H200":
		return eightSlices(18, 35, 71, 141), nil
	case "GH200-144GB":
		return eightSlices(18, 36, 72, 144), nil
	case "B200":
		return eightSlices(23, 45, 90, 180), nil
	case "GB200":
		return eightSlices(23, 47, 93, 186), nil
	case "B300":
		return eightSlices(34, 67, 135, 269), nil
	case "GB300":
		return eightSlices(35, 70, 139, 278), nil
	case "RTX-PRO-6000":
		return rtxPro6000(), nil
	}
	return nil, fmt.Errorf("gpu: no built-in MIG profiles for %s; there are A30, A100-40GB, A100-80GB, H100-80GB, H100-NVL, "+
		"H20, H200, GH200, GH200-144GB, B200, GB200, B300, GB300 and RTX-PRO-6000", textio.Quote(card))
}

// rtxPro6000 leaves out the "+me.all" profiles. They take every media engine, and so
// share a card with "-me" instances only, which a Profile cannot say.
func rtxPro6000() []Profile {
	return []Profile{
		{Name: "1g.24gb", Slices: 1, Starts: []int{0, 1, 2, 3}},
		{Name: "1g.24gb+me", Slices: 1, Starts: []int{0, 1, 2, 3}, Exclusive: true},
		{Name: "1g.24gb+gfx", Slices: 1, Starts: []int{0, 1, 2, 3}},
		{Name: "1g.24gb-me", Slices: 1, Starts: []int{0, 1, 2, 3}},
		{Name: "2g.48gb", Slices: 2, Starts: []int{0, 2}},
		{Name: "2g.48gb+gfx", Slices: 2, Starts: []int{0, 2}},
		{Name: "2g.48gb-me", Slices: 2, Starts: []int{0, 2}},
		{Name: "4g.96gb", Slices: 4, Starts: []int{0}},
		{Name: "4g.96gb+gfx", Slices: 4, Starts: []int{0}},
	}
}

// eightSlices returns the profiles of a card with seven compute slices and
// eight of memory, given the gigabytes in one, two, four and eight of those.
// No instances that lie side by side need more than seven compute slices, so
// memory alone decides what fits.
func eightSlices(one, two, four, eight int) []Profile {
	return []Profile{
		{Name: fmt.Sprintf("1g.%dgb", one), Slices: 1, Starts: []int{0, 1, 2, 3, 4, 5, 6}},
		{Name: fmt.Sprintf("1g.%dgb+me", one), Slices: 1, Starts: []int{0, 1, 2, 3, 4, 5, 6}, Exclusive: true},
		{Name: fmt.Sprintf("1g.%dgb", two), Slices: 2, Starts: []int{0, 2, 4, 6}},
		{Name: fmt.Sprintf("2g.%dgb", two), Slices: 2, Starts: []int{0, 2, 4}},
		{Name: fmt.Sprintf("3g.%dgb", four), Slices: 4, Starts: []int{0, 4}},
		{Name: fmt.Sprintf("4g.%dgb", four), Slices: 4, Starts: []int{0}},
		{Name: fmt.Sprintf("7g.%dgb", eight), Slices: 8, Starts: []int{0}},
	}
}
