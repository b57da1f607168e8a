package fit_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"testing"

	"github.com/leanovate/gopter"
	"github.com/leanovate/gopter/commands"
	gens "github.com/leanovate/gopter/gen"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/testkit/gen"
	"github.com/snug/snug/internal/testkit/proptest"
)

// drawOperation turns a number into an operation, each as often as its weight says.
func drawOperation(n uint64) operation {
	total := 0
	for _, op := range operations {
		total += op.weight
	}
	for left, i := int(n%uint64(total)), 0; ; i++ {
		left -= operations[i].weight
		if left < 0 {
			return operations[i]
		}
	}
}

// newCommand returns a step whose arguments follow from its own seed, so that it
// stays much the same while gopter shrinks the steps around it.
func newCommand(seed uint64) commands.Command {
	op := drawOperation(seed)
	return &commands.ProtoCommand{
		Name: fmt.Sprintf("%s(%d)", op.name, seed),
		RunFunc: func(sut commands.SystemUnderTest) commands.Result {
			w := sut.(*harness)
			w.g.Rand = rand.New(rand.NewPCG(seed, 1))
			if len(w.nodes) == 1 {
				if err := w.runOperation(populate); err != nil {
					return err
				}
			}
			return w.runOperation(op)
		},
		PostConditionFunc: func(_ commands.State, result commands.Result) *gopter.PropResult {
			return gopter.NewPropResult(result == nil, fmt.Sprint(result))
		},
	}
}

func TestOperationsEqualModel(t *testing.T) {
	seen := newOutcomeCounts()
	for i, features := range []gen.Features{
		gen.Scalars | gen.Limits | gen.PlacementUsage,
		gen.Scalars | gen.Limits | gen.Waivers | gen.Extremes,
		gen.GPUs | gen.OddGPUs | gen.Limits,
		gen.Relations,
		gen.Relations | gen.Selectors | gen.Taints | gen.Waivers,
		gen.Ordinary,
		gen.GPUs | gen.Cards,
		gen.OddGPUs | gen.Cards | gen.Limits | gen.Waivers,
		gen.NUMA | gen.Scalars | gen.Limits,
		gen.NUMA | gen.OddGPUs | gen.Waivers,
	} {
		parameters := proptest.NewParameters(int64(i))
		parameters.MinSuccessfulTests, parameters.MinSize, parameters.MaxSize, parameters.MaxShrinkCount = 9, 100, 250, 100
		properties := gopter.NewProperties(parameters)
		properties.Property(fmt.Sprintf("features %#b", features), commands.Prop(&commands.ProtoCommands{
			NewSystemUnderTestFunc: func(commands.State) commands.SystemUnderTest { return newHarness(gen.New(0, features), seen) },
			InitialStateGen:        gens.Const(0),
			GenCommandFunc:         func(commands.State) gopter.Gen { return gens.UInt64().Map(newCommand) },
		}))
		properties.TestingRun(t, gopter.NewFormatedReporter(false, 200, os.Stdout))
	}

	assert.Equal(t, fit.RuleNUMA<<1-1, seen.refused, "rules that refused something")
	for op, outcomes := range map[string][]error{
		"Place":      {nil, fit.ErrNoFit, fit.ErrExists, fit.ErrStale},
		"Record":     {nil, fit.ErrOverflow, fit.ErrStale},
		"Resize":     {nil, fit.ErrNoFit, fit.ErrStale},
		"AddNodes":   {nil, fit.ErrExists, fit.ErrInvalid},
		"UpdateNode": {nil, fit.ErrInvalid, fit.ErrStale},
		"SetLimit":   {nil, fit.ErrInvalid, fit.ErrOverflow},
		"Rollback":   {nil, fit.ErrStale},
	} {
		for _, err := range outcomes {
			assert.Positive(t, seen.outcomes[fmt.Sprint(op, ": ", err)], "times that %s returned %v", op, err)
		}
	}
}

// A fuzzSource is a source of randomness that a fuzzer writes, a byte for each draw.
type fuzzSource []byte

func (s *fuzzSource) Uint64() uint64 {
	if len(*s) == 0 {
		return math.MaxUint64 // zeros would keep rand.IntN drawing for ever
	}
	b := (*s)[0]
	*s = (*s)[1:]
	return containers.MixHash(uint64(b), 1)
}

func FuzzOperations(f *testing.F) {
	for seed, features := range []gen.Features{gen.Relations, gen.OddGPUs | gen.Limits, gen.Ordinary, gen.Ordinary | gen.Extremes, gen.Ordinary | gen.NUMA | gen.PlacementUsage} {
		input := make([]byte, 1000)
		_, _ = rand.NewChaCha8([32]byte{byte(seed)}).Read(input)
		f.Add(uint(features), input)
	}
	f.Fuzz(func(t *testing.T, features uint, input []byte) {
		source := fuzzSource(input[:min(len(input), 4000)])
		w := newHarness(gen.From(&source, featureSet(features)), newOutcomeCounts())
		require.NoError(t, w.runOperation(populate))
		for len(source) > 0 {
			require.NoError(t, w.runOperation(drawOperation(source.Uint64())))
		}
	})
}

// featureSet converts a fuzzer's number to features that the model supports together.
func featureSet(bits uint) gen.Features {
	if features := gen.Features(bits); features&gen.Extremes == 0 {
		return features
	}
	return gen.Features(bits) &^ gen.NUMA
}
