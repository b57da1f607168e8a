package workbudget

import "math/bits"

// Random is the SplitMix64 generator: its sequence is the same on every
// platform and in every version of Go.
type Random uint64

func (r *Random) next() uint64 {
	*r += 0x9e3779b97f4a7c15
	z := uint64(*r)
	z = (z ^ z>>30) * 0xbf58476d1ce4e5b9
	z = (z ^ z>>27) * 0x94d049bb133111eb
	return z ^ z>>31
}

// IntN returns a number in [0, n).
func (r *Random) IntN(n int) int {
	hi, _ := bits.Mul64(r.next(), uint64(n))
	return int(hi)
}

// Float64 returns a number in [0, 1).
func (r *Random) Float64() float64 { return float64(float64(r.next()>>40) / (1 << 24)) }

// SkewedIntN returns a number in [0, n). With probability 1/2 it is uniform; otherwise it is
// approximately log-uniform, so that the first elements of a long list are sampled often.
func (r *Random) SkewedIntN(n int) int {
	if r.next()&1 == 0 {
		n = min(n, 2<<r.IntN(bits.Len(uint(n))))
	}
	return r.IntN(n)
}

// Exponential returns an approximately exponentially distributed number with mean 1.
func (r *Random) Exponential() float64 {
	x := r.next()
	return float64(bits.LeadingZeros64(x)<<8+int(x&0xff)) * (1.0 / 384)
}

// Luby returns term i, counted from 1, of the sequence 1 1 2 1 1 2 4 1 1 2 1 1 2 4 8 ..., a restart
// schedule that is near-optimal for any run-time distribution.
func Luby(i uint) int64 {
	for {
		k := bits.Len(i)
		if i == 1<<k-1 {
			return 1 << (k - 1)
		}
		i -= 1<<(k-1) - 1
	}
}
