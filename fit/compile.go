package fit

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"

	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/interpod"
	"github.com/snug/snug/internal/match"
	"github.com/snug/snug/internal/rule"
	"github.com/snug/snug/internal/state"
)

// A compiler validates a request while it converts it, and keeps the first error.
type compiler struct {
	Request
	err error
}

// A fieldPath identifies an element of one of a request's lists, for error messages.
type fieldPath struct {
	field string
	index int
}

func (k *compiler) failf(at fieldPath, format string, args ...any) {
	if k.err == nil {
		k.err = fmt.Errorf("%w %s[%d]: %s", ErrInvalid, at.field, at.index, fmt.Sprintf(format, args...))
	}
}

// toSpec validates r and overwrites spec with its normalized form, which may share maps with r. It
// also removes from r the amounts that have no effect, without modifying the caller's maps.
func (r *Request) toSpec(spec *state.ShapeSpec) error {
	err := cmp.Or(r.Resources.validate("Resources"), r.ScoreAs.validate("ScoreAs"), validateLabels("Labels", r.Labels),
		validateLabels("NodeSelector", r.NodeSelector), validateLabels("NamespaceLabels", r.NamespaceLabels))
	if r.Waive&^Rule(rule.All) != 0 {
		err = fmt.Errorf("%w Waive: %#x is not a set of rules", ErrInvalid, uint32(r.Waive))
	}
	r.ScoreAs = omitAmounts(r.ScoreAs, func(name string, v int64) bool { return name == Pods || v == r.Resources[name] })
	amounts := omitAmounts(r.Resources, func(name string, v int64) bool { return name != Pods && v == 0 || name == Pods && v == 1 })
	if len(r.NUMA.Resources) == 0 { // otherwise r keeps its zeros, which NUMA.Resources may name
		r.Resources = amounts
	}
	*spec = state.ShapeSpec{Resources: amounts, ScoreAs: r.ScoreAs, Unchecked: sortedUnique(r.Unchecked),
		RuleSpec: &state.RuleSpec{NodeName: r.NodeName, SkipRules: rule.Set(r.Waive)}}
	k := compiler{*r, err}
	k.compileDevices(spec)
	k.compileNodeRules(spec)
	k.compileInterPodRules(&spec.Relations)
	if k.err == nil {
		k.err = r.compileNUMA(spec)
	}
	if k.err != nil {
		return fmt.Errorf("request: %w", k.err)
	}
	return nil
}

// omitAmounts returns amounts without the entries that match, which is amounts itself if none does.
func omitAmounts(amounts Resources, matches func(name string, amount int64) bool) Resources {
	for name, amount := range amounts {
		if matches(name, amount) {
			amounts = maps.Clone(amounts)
			maps.DeleteFunc(amounts, matches)
			break
		}
	}
	return amounts
}

// sortedUnique returns the distinct elements of list in order, or nil if it has none.
func sortedUnique(list []string) []string {
	sorted := append([]string(nil), list...) // slices.Sorted would allocate for an empty list too
	slices.Sort(sorted)
	return slices.Compact(sorted)
}

func (k *compiler) compileDevices(spec *state.ShapeSpec) {
	g := k.GPU
	g.Models = sortedUnique(g.Models)
	trial := g
	if g.Count > gpu.MaxDevices && int64(g.Count) <= math.MaxInt32 {
		trial.Count = gpu.MaxDevices // a node may have more devices, without ids
	}
	if err := trial.Validate(); err != nil {
		k.err = fmt.Errorf("%w GPU: %w", ErrInvalid, err)
	}
	if slices.Contains(g.Models, "") {
		k.err = fmt.Errorf("%w GPU: a model has no name", ErrInvalid)
	}
	if g.Count == 0 && g.Share == 0 && g.Memory == 0 && g.MemoryShare == 0 && g.Profile == "" && len(g.Profiles) == 0 {
		return
	}
	g.Profiles = slices.Sorted(slices.Values(g.Profiles))
	if g.Parts == 1 {
		g.Parts = 0
	}
	spec.GPU, spec.GPUResource = new(g), cmp.Or(k.GPUResource, GPU)
	_, scored := k.ScoreAs[spec.GPUResource]
	if _, isScalar := spec.Resources[spec.GPUResource]; isScalar || scored {
		k.err = fmt.Errorf("%w resource %q: the request's GPUResource cannot appear in Resources or ScoreAs", ErrInvalid, spec.GPUResource)
	}
}

func (k *compiler) compileNodeRules(spec *state.ShapeSpec) {
	for _, key := range containers.SortedKeys(k.NodeSelector) {
		spec.Nodes.All = append(spec.Nodes.All, match.Requirement{Key: key, Op: match.In, Values: []string{k.NodeSelector[key]}})
	}
	for i, t := range k.NodeAffinity {
		spec.Nodes.Any = append(spec.Nodes.Any, k.compileNodeTerm(fieldPath{"NodeAffinity", i}, t))
	}
	for i, c := range k.Constraints {
		var terms []match.NodeTerm
		for _, t := range c.Terms {
			terms = append(terms, k.compileNodeTerm(fieldPath{"Constraints", i}, t))
		}
		if len(terms) == 0 {
			terms = []match.NodeTerm{{}}
		}
		spec.Constraints = append(spec.Constraints, state.Constraint{Nodes: match.SelectorSpec{Any: terms}, Reason: c.Reason})
	}
	for i, p := range k.PreferredNodes {
		at := fieldPath{"PreferredNodes", i}
		if p.Weight < 1 || p.Weight > 100 {
			k.failf(at, "got Weight %d, expected 1 to 100", p.Weight)
		}
		nodes := match.SelectorSpec{Any: []match.NodeTerm{k.compileNodeTerm(at, p.Term)}}
		spec.Preferred = append(spec.Preferred, state.Preference{Nodes: nodes, Weight: p.Weight})
	}
	for i, t := range k.Tolerations {
		if !t.Effect.isValid() {
			k.failf(fieldPath{"Tolerations", i}, "unknown effect %q", t.Effect)
		}
		taint := match.Taint{Key: t.Key, Value: t.Value, Effect: string(t.Effect)}
		spec.Tolerations = append(spec.Tolerations, match.Toleration{Taint: taint, AnyValue: t.AnyValue})
	}
}

func (k *compiler) compileNodeTerm(at fieldPath, t NodeTerm) match.NodeTerm {
	return match.NodeTerm{Labels: k.compileRequirements(at, t.Labels), Names: sortedUnique(t.Names), NotNames: sortedUnique(t.NotNames)}
}

func (k *compiler) compileRequirements(at fieldPath, list []Requirement) match.Requirements {
	var out match.Requirements
	for _, r := range list {
		op := slices.Index([]Operator{match.In: In, match.NotIn: NotIn, match.Exists: Exists,
			match.DoesNotExist: DoesNotExist, match.Gt: Gt, match.Lt: Lt}, r.Operator)
		m, expected := match.Requirement{Key: r.Key, Op: match.Op(op)}, ""
		switch r.Operator {
		case In, NotIn:
			m.Values = sortedUnique(r.Values)
			if len(r.Values) == 0 {
				expected = "at least one value"
			}
		case Exists, DoesNotExist:
			if len(r.Values) > 0 {
				expected = "no values"
			}
		case Gt, Lt:
			var err error
			if len(r.Values) == 1 {
				m.Number, err = strconv.ParseInt(r.Values[0], 10, 64)
			}
			if len(r.Values) != 1 || err != nil {
				expected = "one integer"
			}
		default:
			k.failf(at, "unknown operator %q for key %q", r.Operator, r.Key)
		}
		if r.Key == "" {
			k.failf(at, "a requirement has no key")
		}
		if expected != "" {
			k.failf(at, "%q %s takes %s, not %q", r.Key, r.Operator, expected, r.Values)
		}
		out = append(out, m)
	}
	return out
}

func (k *compiler) compileInterPodRules(spec *interpod.Spec) {
	spec.Subject = interpod.Subject{Namespace: k.Namespace, Labels: k.Labels, NamespaceLabels: k.NamespaceLabels, Terminating: k.Terminating}
	for i, p := range k.Ports {
		if p.Number < 1 || p.Number > math.MaxUint16 {
			k.failf(fieldPath{"Ports", i}, "got Number %d, expected 1 to 65535", p.Number)
		}
		if p.IP == "0.0.0.0" {
			p.IP = ""
		}
		spec.Ports = append(spec.Ports, interpod.Port{Number: p.Number, Protocol: cmp.Or(p.Protocol, "TCP"), IP: p.IP})
	}
	for i, t := range k.Affinity {
		spec.Affinity = append(spec.Affinity, k.compileTerm(fieldPath{"Affinity", i}, t, 0))
	}
	for i, t := range k.AntiAffinity {
		spec.AntiAffinity = append(spec.AntiAffinity, k.compileTerm(fieldPath{"AntiAffinity", i}, t, 0))
	}
	for i, p := range k.Preferred {
		at := fieldPath{"Preferred", i}
		if p.Weight < -100 || p.Weight > 100 || p.Weight == 0 {
			k.failf(at, "got Weight %d, expected -100 to -1 or 1 to 100", p.Weight)
		}
		spec.Preferred = append(spec.Preferred, k.compileTerm(at, p.Term, p.Weight))
	}
	for i, s := range k.Spread {
		spec.Spread = append(spec.Spread, k.compileSpread(fieldPath{"Spread", i}, s))
	}
}

func (k *compiler) compileTerm(at fieldPath, t Term, weight int) interpod.Term {
	if t.TopologyKey == "" {
		k.failf(at, "TopologyKey is empty")
	}
	target := interpod.Target{Selector: k.compileRequirements(at, t.Selector), Namespaces: sortedUnique(t.Namespaces),
		NamespaceSelector: k.compileRequirements(at, t.NamespaceSelector), AllNamespaces: t.AllNamespaces}
	if len(t.Namespaces)+len(t.NamespaceSelector) == 0 && !t.AllNamespaces {
		target.Namespaces = []string{k.Namespace}
	}
	return interpod.Term{Target: target, Key: t.TopologyKey, Weight: weight}
}

// maxSkew exceeds any placement count, and keeps sums within an int32.
const maxSkew = 1 << 30

func (k *compiler) compileSpread(at fieldPath, s Spread) interpod.Spread {
	switch {
	case s.TopologyKey == "":
		k.failf(at, "TopologyKey is empty")
	case s.MaxSkew < 1 || int64(s.MaxSkew) > math.MaxInt32:
		k.failf(at, "got MaxSkew %d, expected 1 to %d", s.MaxSkew, math.MaxInt32)
	case s.MinDomains < 0:
		k.failf(at, "got MinDomains %d, expected a value >= 0", s.MinDomains)
	case s.KeyOptional && !s.Soft:
		k.failf(at, "KeyOptional is only for a soft constraint")
	case !s.Soft:
		s.MaxSkew = min(s.MaxSkew, maxSkew)
	}
	return interpod.Spread{Selector: k.compileRequirements(at, s.Selector), Key: s.TopologyKey, MaxSkew: s.MaxSkew, MinDomains: s.MinDomains,
		Soft: s.Soft, KeyOptional: s.KeyOptional, IgnoreAffinity: s.IgnoreNodeAffinity, UseTaints: s.HonorTaints}
}
