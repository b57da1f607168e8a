//go:build !purego

package aggregate

import "golang.org/x/sys/cpu"

// useAVX512 is constant after initialization. VBMI2 is not used, but requiring it excludes the
// early CPUs that lower their clock for 512-bit arithmetic.
var useAVX512 = cpu.X86.HasAVX512F && cpu.X86.HasAVX512DQ && cpu.X86.HasAVX512BW && cpu.X86.HasAVX512VL && cpu.X86.HasAVX512VBMI2

var useAVX2 = cpu.X86.HasAVX2

//go:noescape
func sumLanesAVX512(v *Lanes, mask uint64) (hi, lo int64)

//go:noescape
func maxLaneAVX512(v *Lanes, mask uint64) int64

//go:noescape
func positiveDifferenceAVX512(dst, a, b *Lanes)

//go:noescape
func lanesAtLeastAVX512(v *Lanes, threshold int64) uint64

//go:noescape
func limitCountsAVX512(counts, available *Lanes, amount int64, inverse float64)

//go:noescape
func minLanesAVX512(counts, available *Lanes)

//go:noescape
func subtractCopiesAVX512(dst, available, counts *Lanes, amount int64)

//go:noescape
func fillAVX512(dst *Lanes, mask uint64, value int64)

//go:noescape
func observeAVX512(m *Moments, used, capacity *Lanes)

//go:noescape
func deviationsAVX512(dst *Lanes, m *Moments)

//go:noescape
func sumLanesAVX2(v *Lanes, mask uint64) (hi, lo int64)

//go:noescape
func maxLaneAVX2(v *Lanes, mask uint64) int64

//go:noescape
func positiveDifferenceAVX2(dst, a, b *Lanes)

//go:noescape
func lanesAtLeastAVX2(v *Lanes, threshold int64) uint64

//go:noescape
func limitCountsAVX2(counts, available *Lanes, amount int64, inverse float64)

//go:noescape
func minLanesAVX2(counts, available *Lanes)

//go:noescape
func subtractCopiesAVX2(dst, available, counts *Lanes, amount int64)

//go:noescape
func fillAVX2(dst *Lanes, mask uint64, value int64)

//go:noescape
func observeAVX2(m *Moments, used, capacity *Lanes)

//go:noescape
func deviationsAVX2(dst *Lanes, m *Moments)
