package fragment

import (
	"fmt"
	"iter"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/internal/mix"
	"github.com/snug/snug/internal/state"
)

// A Mix is the distribution of requests that a cluster expects: a set of shapes, each with a
// weight. Build one from a list with [MixOf], or create one with [NewMix] and fill it with
// [Mix.Add] or from live traffic with [Mix.Observe]. The zero value is empty and cannot be added
// to.
//
// A mix holds a reference to each shape, as [fit.Cluster.Compile] does, so changing the mix is a
// write to its cluster. Between changes any number of goroutines may use it, with that cluster or a
// copy; shapes that the copy lacks are ignored.
type Mix mix.Mix

// MixOptions limits what [Mix.Observe] retains. The zero value is the default.
type MixOptions struct {
	// Window is the approximate number of recent requests that count: a request that is Window
	// requests old has 40% of the weight of a new one. Zero or less means 8,192.
	Window int

	// MaxShapes is the number of shapes kept, by descending weight. Up to Window/4 new shapes are
	// also held until their batch ends. Zero or less means 512.
	MaxShapes int
}

// maxWeight keeps the total of any number of weights finite.
const maxWeight = 1e18

// NewMix returns an empty mix for the shapes of a cluster.
func NewMix(c *fit.Cluster, o MixOptions) *Mix {
	if o.Window <= 0 {
		o.Window = 8192
	}
	if o.MaxShapes <= 0 {
		o.MaxShapes = 512
	}
	m := new(mix.Mix)
	m.Init((*state.Cluster)(c), o.MaxShapes, min(o.Window, 1<<28))
	return (*Mix)(m)
}

// MixOf compiles requests into a mix in which each request has weight 1, so that a shape's weight
// is its frequency. After an error the cluster is unchanged.
func MixOf(c *fit.Cluster, requests []fit.Request) (*Mix, error) {
	if c == nil {
		return nil, fmt.Errorf("fragment: %w cluster: got nil, expected a cluster from fit.NewCluster", fit.ErrInvalid)
	}
	m := NewMix(c, MixOptions{})
	for i, r := range requests {
		s, err := c.Compile(r)
		if err != nil {
			m.Reset()
			return nil, fmt.Errorf("fragment: request %d: %w", i, err)
		}
		// Neither can fail on a shape that was just compiled.
		_, _ = m.Add(s, 1), c.Forget(s)
	}
	return m, nil
}

func (m *Mix) resolveShape(s fit.Shape) (*state.Shape, error) {
	if c := (*mix.Mix)(m).Cluster(); c != nil {
		if shape := c.Shape(state.Handle(s)); shape != nil {
			return shape, nil
		}
	}
	return nil, errStaleShape
}

// Add adds weight to the weight of shape s, with immediate effect. The weight is from 0 to 1e18,
// where 1 equals one observed request. A stale shape gives an error that wraps [fit.ErrStale].
func (m *Mix) Add(s fit.Shape, weight float64) error {
	shape, err := m.resolveShape(s)
	switch {
	case err != nil:
		return err
	case !(weight >= 0 && weight <= maxWeight):
		return fmt.Errorf("fragment: %w weight: got %v, expected 0 to %v", fit.ErrInvalid, weight, maxWeight)
	case weight > 0:
		(*mix.Mix)(m).Add(shape, weight)
	}
	return nil
}

// Observe counts one request, whether placed or not, and decays all earlier weights, including
// those from [Mix.Add]. Requests take effect in batches of a quarter of those seen so far, at most
// a quarter of the window, because each change of weights makes scorers rebuild their models. It
// does not allocate once warm.
func (m *Mix) Observe(s fit.Shape) error {
	shape, err := m.resolveShape(s)
	if err == nil {
		(*mix.Mix)(m).Observe(shape)
	}
	return err
}

// All yields each shape with its fraction of the whole weight, in an order that
// depends only on the calls that built the mix.
func (m *Mix) All() iter.Seq2[fit.Shape, float64] {
	return func(yield func(fit.Shape, float64) bool) {
		if m == nil {
			return
		}
		inner := (*mix.Mix)(m)
		for s, p := range inner.ShapesIn(inner.Cluster()) {
			if !yield(fit.Shape(s.Handle), p) {
				return
			}
		}
	}
}

// Reset empties the mix and releases its shapes. Call it before discarding a mix whose cluster
// remains in use.
func (m *Mix) Reset() { (*mix.Mix)(m).Reset() }
