// Package vec provides the vector arithmetic that the packages of the packing solver share.
package vec

// Holds reports whether size is at most capacity in every dimension.
func Holds(capacity, size []int64) bool {
	capacity = capacity[:len(size)]
	for d, x := range size {
		if x > capacity[d] {
			return false
		}
	}
	return true
}

// Copies returns how many times size fits in capacity, up to limit.
func Copies(capacity, size []int64, limit int64) int64 {
	for d, x := range size {
		if x > 0 {
			limit = min(limit, capacity[d]/x)
		}
	}
	return limit
}

// Add adds n times size to v.
func Add(v []int64, n int64, size []int64) {
	v = v[:len(size)]
	for d, x := range size {
		v[d] += n * x
	}
}

// Dot returns the dot product of weights and v. Here and throughout the solver, a product is
// converted to float64 before it is added. That prevents fused multiply-add, which would round
// differently on some processors.
func Dot(weights []float64, v []int64) (sum float64) {
	for d, x := range v {
		sum += float64(weights[d] * float64(x))
	}
	return sum
}

// GCD returns the greatest common divisor of the non-negative a and b.
func GCD(a, b int64) int64 {
	for b > 0 {
		a, b = b, a%b
	}
	return a
}
