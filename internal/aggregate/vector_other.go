//go:build !amd64 || purego

package aggregate

const useAVX512, useAVX2 = false, false

// These stubs are never called, because useAVX512 and useAVX2 are false constants.

func sumLanesAVX512(*Lanes, uint64) (_, _ int64)        { return }
func maxLaneAVX512(*Lanes, uint64) (_ int64)            { return }
func positiveDifferenceAVX512(_, _, _ *Lanes)           {}
func lanesAtLeastAVX512(*Lanes, int64) (_ uint64)       { return }
func limitCountsAVX512(_, _ *Lanes, _ int64, _ float64) {}
func minLanesAVX512(_, _ *Lanes)                        {}
func subtractCopiesAVX512(_, _, _ *Lanes, _ int64)      {}
func fillAVX512(*Lanes, uint64, int64)                  {}
func observeAVX512(_ *Moments, _, _ *Lanes)             {}
func deviationsAVX512(*Lanes, *Moments)                 {}

func sumLanesAVX2(*Lanes, uint64) (_, _ int64)        { return }
func maxLaneAVX2(*Lanes, uint64) (_ int64)            { return }
func positiveDifferenceAVX2(_, _, _ *Lanes)           {}
func lanesAtLeastAVX2(*Lanes, int64) (_ uint64)       { return }
func limitCountsAVX2(_, _ *Lanes, _ int64, _ float64) {}
func minLanesAVX2(_, _ *Lanes)                        {}
func subtractCopiesAVX2(_, _, _ *Lanes, _ int64)      {}
func fillAVX2(*Lanes, uint64, int64)                  {}
func observeAVX2(_ *Moments, _, _ *Lanes)             {}
func deviationsAVX2(*Lanes, *Moments)                 {}
