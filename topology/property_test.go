package topology_test

import (
	"errors"
	"fmt"
	"math/rand"
	"slices"
	"testing"

	"github.com/leanovate/gopter"
	"github.com/leanovate/gopter/gen"
	"github.com/leanovate/gopter/prop"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/internal/testkit/proptest"
	"github.com/snug/snug/topology"
)

// A testCase is a small random cluster and gang.
type testCase struct {
	*fixture
	gang     topology.Gang
	nodes    []fit.NodeID
	excluded map[fit.NodeID]bool // by the caller's filter
	scores   []int64
	plain    bool // one part, with no inter-pod rules and no lazy filter
	drawing  string
}

func oneOf[T any](r *rand.Rand, choices ...T) T { return choices[r.Intn(len(choices))] }

func newTestCase(t *testing.T, r *rand.Rand) *testCase {
	p := &testCase{excluded: map[fit.NodeID]bool{}, plain: true}
	for range 2 + r.Intn(5) {
		p.drawing += fmt.Sprint(r.Intn(6), oneOf(r, " ", " ", "|", "|", "||"))
	}
	p.fixture = newFixture(t, p.drawing)
	p.nodes = slices.Collect(p.Nodes())
	p.gang.Required = oneOf(r, "", "", "", "block", "block", "rack", "node")
	parts := oneOf(r, 1, 1, 2, 2, 3)
	for range parts {
		part := topology.Part{Shape: p.randomShape(r), Count: 1 + r.Intn(5/parts+parts/3)}
		if r.Intn(3) == 0 {
			part.Within, part.Segment = oneOf(r, "block", "rack", "node"), r.Intn(4)
		}
		if r.Intn(5) == 0 {
			for range r.Intn(part.Count + 1) {
				p.startMembers(&part, oneOf(r, "-", p.NodeName(oneOf(r, p.nodes...))))
			}
		}
		p.gang.Parts = append(p.gang.Parts, part)
	}
	p.plain = p.plain && parts == 1
	if r.Intn(3) == 0 {
		_, err := p.Record("", p.randomShape(r), fit.Pick{Node: oneOf(r, p.nodes...)})
		require.NoError(t, err)
	}
	if r.Intn(3) == 0 {
		p.excluded[oneOf(r, p.nodes...)] = true
		filter := fit.Filter{Nodes: new(fit.NodeSet)}
		for _, node := range p.nodes {
			if !p.excluded[node] {
				filter.Nodes.Add(node)
			}
		}
		if r.Intn(2) == 0 {
			filter, p.plain = fit.Filter{Allow: func(_ fit.Shape, n fit.NodeID) bool { return !p.excluded[n] }}, false
		}
		p.placer.SetFilter(filter)
	}
	p.scores = make([]int64, len(p.nodes))
	if r.Intn(2) == 0 {
		for i := range p.scores {
			p.scores[i] = r.Int63n(5) - 2
		}
		p.placer.SetScores(&p.scores)
	}
	return p
}

func (p *testCase) randomShape(r *rand.Rand) fit.Shape {
	request := fit.Request{Resources: fit.Resources{"cpu": oneOf[int64](r, 1, 1, 2)}, Labels: map[string]string{"app": oneOf(r, "a", "b")}}
	for r.Intn(5) < 2 {
		p.plain = false
		term := fit.Term{Selector: appSelector(oneOf(r, "a", "b")), TopologyKey: oneOf(r, "block", "rack", "host")}
		switch r.Intn(10) {
		case 0:
			request.Ports = []fit.Port{{Number: 80}}
		case 1, 2:
			request.Affinity = append(request.Affinity, term)
		case 3, 4:
			request.AntiAffinity = append(request.AntiAffinity, term)
		case 5:
			request.Unchecked = []string{"cpu"}
		default:
			if len(request.Spread) == 0 || len(request.Spread) == 1 && request.Spread[0].TopologyKey != term.TopologyKey {
				request.Spread = append(request.Spread, fit.Spread{Selector: term.Selector, TopologyKey: term.TopologyKey, MaxSkew: 1 + r.Intn(2)})
			}
		}
	}
	return p.compileShape(request)
}

// An assignment gives the node of each member, by part and rank.
type assignment [3][5]fit.NodeID

func (p *testCase) runningMembers() (s assignment) {
	for i, part := range p.gang.Parts {
		copy(s[i][:], part.Survivors)
	}
	return s
}

func (p *testCase) domainOf(node fit.NodeID, level string) string {
	if level == topology.NodeLevel {
		return p.NodeName(node)
	}
	value, _ := p.Label(node, level)
	return value
}

// satisfiesLevels reports whether the members assigned so far satisfy the required levels.
func (p *testCase) satisfiesLevels(s *assignment) bool {
	domainByGroup := map[[2]int]string{}
	allocation := func(group [2]int, domain string) bool {
		firstDomain, ok := domainByGroup[group]
		domainByGroup[group] = domain
		return !ok || firstDomain == domain
	}
	for i, part := range p.gang.Parts {
		for rank, node := range s[i] {
			segment := 0
			if part.Segment > 0 {
				segment = rank / part.Segment
			}
			if node != (fit.NodeID{}) && (!allocation([2]int{-1}, p.domainOf(node, p.gang.Required)) || !allocation([2]int{i, segment}, p.domainOf(node, part.Within))) {
				return false
			}
		}
	}
	return true
}

// computeCost returns the domain counts by level and then, for a simple case, the free slots in the
// newly used domains by level, and the negated score.
func (p *testCase) computeCost(s assignment) []int64 {
	cost, old := make([]int64, 7), p.runningMembers()
	for l, level := range p.fabric.Levels() {
		uses := func(s assignment, domain string) bool {
			return slices.ContainsFunc(slices.Concat(s[0][:], s[1][:], s[2][:]), func(n fit.NodeID) bool {
				return n != fit.NodeID{} && p.domainOf(n, level) == domain
			})
		}
		last := ""
		for _, node := range p.nodes {
			domain := p.domainOf(node, level)
			if !uses(s, domain) {
				continue
			}
			if domain != last {
				cost[l], last = cost[l]+1, domain
			}
			if p.plain && !uses(old, domain) && !p.excluded[node] {
				cost[3+l] += int64(p.Copies(p.gang.Parts[0].Shape, node))
				if level == topology.NodeLevel {
					cost[6] -= p.scores[node.Index()]
				}
			}
		}
	}
	return cost
}

// bruteForce places the missing members on every node in every order, and
// returns the least cost, or nil.
func (p *testCase) bruteForce() (best []int64) {
	seen, complete := map[assignment]bool{}, []assignment{}
	var extend func(s assignment)
	extend = func(s assignment) {
		if seen[s] {
			return
		}
		seen[s] = true
		if !p.satisfiesLevels(&s) {
			return
		}
		done := true
		for i, part := range p.gang.Parts {
			for rank := range part.Count {
				if s[i][rank] != (fit.NodeID{}) {
					continue
				}
				done = false
				// Ranks of one segment are interchangeable.
				if rank > 0 && s[i][rank-1] == (fit.NodeID{}) && (part.Segment == 0 || rank%part.Segment != 0) {
					continue
				}
				for _, node := range p.nodes {
					if p.excluded[node] {
						continue
					}
					if placement, err := p.Place("", part.Shape, fit.Pick{Node: node}); err == nil {
						next := s
						next[i][rank] = node
						extend(next)
						_ = p.Release(placement)
					}
				}
			}
		}
		if done {
			complete = append(complete, s)
		}
	}
	extend(p.runningMembers())
	for _, s := range complete {
		if cost := p.computeCost(s); best == nil || slices.Compare(cost, best) < 0 {
			best = cost
		}
	}
	return best
}

// checkResult validates one result, and describes the first violation.
func (p *testCase) checkResult(result *topology.Result, err error, best []int64) string {
	if r := result.Refusal; err != nil {
		switch {
		case !errors.Is(err, fit.ErrNoFit) || r.Cause == 0 || r.Holds >= r.Needs && r.Cause != topology.CauseSurvivorsApart:
			return fmt.Sprintf("bad refusal: %v, %+v", err, r)
		case best != nil && result.Proven:
			return "refused, but it fits"
		}
		return ""
	}
	s := p.runningMembers()
	for _, m := range result.Members {
		if s[m.Part][m.Rank] != (fit.NodeID{}) || p.excluded[m.Pick.Node] {
			return "a rank is placed twice, or against the filter"
		}
		s[m.Part][m.Rank] = m.Pick.Node
	}
	for i, part := range p.gang.Parts {
		if slices.Contains(s[i][:part.Count], fit.NodeID{}) {
			return "a rank is missing"
		}
	}
	cost := p.computeCost(s)
	switch {
	case !p.satisfiesLevels(&s) || !p.acceptsMembers(p.gang, result.Members):
		return "invalid"
	case fmt.Sprint(result.Spans) != fmt.Sprint(cost[:3]):
		return fmt.Sprint("wrong spans for ", cost)
	case result.Proven && !slices.Equal(cost, best):
		return fmt.Sprint("costs ", cost, ", best ", best)
	}
	return ""
}

func TestBestEqualsBruteForce(t *testing.T) {
	parameters := proptest.NewParameters(1)
	parameters.MinSuccessfulTests = 1500
	properties := gopter.NewProperties(parameters)
	reasons, unproven := map[topology.Cause]int{}, 0
	properties.Property("optimal with work to spare, honest without", prop.ForAllNoShrink(func(seed int64) string {
		p := newTestCase(t, rand.New(rand.NewSource(seed)))
		best := p.bruteForce()
		var result topology.Result
		for _, work := range []int64{1, 40, 1e7} {
			p.placer.SetWork(work)
			err := p.placer.Best(&result, p.gang)
			mismatch := p.checkResult(&result, err, best)
			if !result.Proven {
				unproven++
				if p.plain || work == 1e7 {
					mismatch += " unproven"
				}
			}
			if mismatch != "" {
				return fmt.Sprintf("%s: work %d on %q: %+v gave %+v", mismatch, work, p.drawing, p.gang, result)
			}
		}
		reasons[result.Refusal.Cause]++
		return ""
	}, gen.Int64()))
	properties.TestingRun(t)
	assert.Len(t, reasons, 6, "placements, and every reason for refusal")
	assert.Greater(t, unproven, 50)
}
