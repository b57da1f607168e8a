package state

import (
	"cmp"
	"maps"
	"slices"

	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/interpod"
	"github.com/snug/snug/internal/match"
	"github.com/snug/snug/internal/rule"
)

// A ShapeSpec is a fit.Request that has been validated and normalized.
type ShapeSpec struct {
	Resources, ScoreAs map[string]int64
	Unchecked          []string
	GPU                *gpu.Request     // nil if the request has no devices
	GPUResource        string           // empty if GPU is nil
	NUMA               *NUMARequestSpec // nil if the request aligns nothing
	*RuleSpec

	// Request holds a *fit.Request, whose type this package cannot import. It may lack Resources and
	// ScoreAs.
	Request any
}

// A RuleSpec is the part of a ShapeSpec that shapes share if they differ only in amounts. Replicas
// that are sized individually then take little more memory than one.
type RuleSpec struct {
	NodeName    string
	Nodes       match.SelectorSpec
	Preferred   []Preference
	Constraints []Constraint
	Tolerations match.Tolerations
	Relations   interpod.Spec
	SkipRules   rule.Set
}

// A Preference is a weight for the nodes that match a selector.
type Preference struct {
	Nodes  match.SelectorSpec
	Weight int
}

// A Constraint is an additional node selector, with the message that explains a mismatch.
type Constraint struct {
	Nodes  match.SelectorSpec
	Reason string
}

// A Shape is a compiled request. It is immutable, and shared between copies.
type Shape struct {
	Handle Handle
	ID     int

	// Amounts is what a placement adds to the columns: Pods first, then the other resources by name.
	// CheckedAmounts is the part that the filter checks, which omits zero and unchecked amounts.
	// Neither includes the devices if HasVariableAmount is true.
	Amounts        []Amount
	CheckedAmounts []Amount

	GPUResource          int  // None if the shape asks for no device
	HasVariableAmount    bool // the amount depends on the grant: MIG instances, memory shares or Parts
	HasDeviceConstraints bool // the request specifies more than an amount and a model
	HasNUMA              bool // the shape aligns resources or devices to NUMA nodes
	NeedsGrant           bool // the shape has HasNUMA or requests devices

	SkipRules       rule.Set // including the implied rules
	HasStaticRules  bool     // the shape has a node name, a selector or a constraint
	toleratesCordon bool

	deviceAmount int64 // its entry in Amounts for GPUResource, or zero

	// Placing a shape without devices reads only the fields above, which fill two cache lines.

	grant           gpu.Grant    // unless HasVariableAmount: every grant of the shape, apart from its device set
	maxDeviceAmount int64        // if HasVariableAmount: an upper bound on Grant.Amount
	numa            *numaRequest // if HasNUMA

	GPU         gpu.Request
	Selector    match.Selector
	SelectorKey string // equal for shapes with equal node names, selectors and tolerations
	AmountsKey  string // equal for shapes with equal amounts, alignment and device requests
	DevicesKey  string // equal for shapes with equal device requests

	// Compiled forms of Spec's lists of the same names.
	Constraints, Preferred []match.Selector

	Spec ShapeSpec

	rulesKey string // equal for shapes that differ only in amounts
}

// An Amount is what a shape takes of one resource.
type Amount struct {
	Resource      int
	Value, Scored int64
}

// Amount returns the shape's entry for a resource, or zeros.
func (s *Shape) Amount(resource int) Amount {
	for _, a := range s.Amounts {
		if a.Resource == resource {
			return a
		}
	}
	return Amount{Resource: resource}
}

// HasHardSpread reports whether s has a spread constraint that filters nodes.
func (s *Shape) HasHardSpread() bool {
	return slices.ContainsFunc(s.Spec.Relations.Spread, func(c interpod.Spread) bool { return !c.Soft })
}

// HasRequiredAffinity reports whether the shape has required affinity to other placements.
func (s *Shape) HasRequiredAffinity() bool { return len(s.Spec.Relations.Affinity) > 0 }

// IsOrderDependent reports whether placing another shape first can make an infeasible node feasible
// for s. For all other shapes, adding a placement never adds a feasible node.
func (s *Shape) IsOrderDependent() bool { return s.HasRequiredAffinity() || s.HasHardSpread() }

// Shape returns the shape that h names, or nil.
func (c *Cluster) Shape(h Handle) *Shape {
	if i := int(h.index); i < len(c.shapes) && c.shapes[i] != nil && c.shapes[i].Handle == h {
		return c.shapes[i]
	}
	return nil
}

// Shapes returns every shape by index, with nil for unused indexes.
func (c *Cluster) Shapes() []*Shape { return c.shapes }

// buildKey overwrites key with the interning key of spec. It returns the offsets at which the
// inter-pod rules, the amounts and the device request start.
func (spec *ShapeSpec) buildKey(key *containers.KeyBuilder) (where, rules, devices int) {
	*key = (*key)[:0]
	key.String(spec.NodeName)
	spec.Nodes.AppendKey(key)
	key.Len(len(spec.Preferred))
	for _, p := range spec.Preferred {
		p.Nodes.AppendKey(key)
		key.Len(p.Weight)
	}
	key.Len(len(spec.Constraints))
	for _, k := range spec.Constraints {
		k.Nodes.AppendKey(key)
		key.String(k.Reason)
	}
	spec.Tolerations.AppendKey(key)
	where = len(*key)
	spec.Relations.AppendKey(key)
	key.Int(int64(spec.SkipRules))

	rules = len(*key)
	names := make([]string, 0, 8) // on the stack
	for _, amounts := range []map[string]int64{spec.Resources, spec.ScoreAs} {
		key.Len(len(amounts))
		for _, name := range containers.AppendSortedKeys(names, amounts) {
			key.String(name)
			key.Int(amounts[name])
		}
	}
	key.Strings(spec.Unchecked)
	spec.NUMA.appendKey(key)
	devices = len(*key)
	key.String(spec.GPUResource)
	g := cmp.Or(spec.GPU, new(gpu.Request))
	key.String(g.Profile)
	key.Strings(g.Profiles)
	key.Strings(g.Models)
	key.String(g.Class)
	key.Bool(g.OneDevice)
	for _, v := range []int64{int64(g.Count), int64(g.Share), g.Memory, int64(g.MemoryShare), int64(g.Parts),
		int64(g.Include), int64(g.MinLink), int64(g.MinNIC), int64(g.MaxNUMA)} {
		key.Int(v)
	}
	return where, rules, devices
}

// Compile returns the shape of a spec and takes a caller's reference to it. A new shape retains the
// lists of spec and copies of its maps. If another shape differs from the new one only in amounts,
// Compile may return it as sibling.
func (c *Cluster) Compile(spec *ShapeSpec) (s, sibling *Shape, err error) {
	c.resources.ensurePods()
	where, rules, devices := spec.buildKey(&c.shapeKey)
	key := containers.String(c.shapeKey)
	if id := c.shapeKeys.Find(key); id != None {
		c.AcquireShape(c.shapes[id])
		return c.shapes[id], nil, nil
	}
	names, newCount := containers.AppendSortedKeys(containers.AppendSortedKeys(c.sortedNames[:0], spec.Resources), spec.ScoreAs), 0
	slices.Sort(names)
	names = slices.DeleteFunc(slices.Compact(names), func(name string) bool { return name == PodsName })
	c.sortedNames = names
	for _, name := range names {
		if err := c.resources.validateUse(name, kindScalar, &newCount); err != nil {
			return nil, nil, err
		}
	}
	if spec.GPUResource != "" {
		if err := c.resources.validateUse(spec.GPUResource, kindDevice, &newCount); err != nil {
			return nil, nil, err
		}
	}

	id, _ := c.shapeKeys.Acquire(key)
	s = &Shape{Handle: c.issuer.newHandle(id), ID: id, Spec: *spec, SelectorKey: string(key[:where]), rulesKey: string(key[:rules]), SkipRules: spec.SkipRules.Implied()}
	s.AmountsKey, s.DevicesKey = string(key[rules:]), string(key[devices:])
	s.Spec.Resources, s.Spec.ScoreAs = maps.Clone(spec.Resources), maps.Clone(spec.ScoreAs)
	sibling = c.shareRules(s)
	s.compileAmounts(c, names)
	if len(s.CheckedAmounts) == len(s.Amounts) {
		s.CheckedAmounts = s.Amounts
	}
	s.compileNUMA(c)
	s.compileSelectors(c)
	containers.Extend(&c.shapes, id+1, nil)
	containers.Extend(&c.callerRefs, id+1, 0)
	containers.Extend(&c.placements.byShape.first, id+1, None)
	c.shapes[id], c.callerRefs[id] = s, 1
	if sibling != nil {
		c.interPod.AddSibling(id, sibling.ID)
	} else {
		view := interpod.ClusterView{MatchIndex: &c.matchIndex, Nodes: c.live, NodesOfShape: c.nodesOfShape}
		c.interPod.AddShape(view, id, &s.Spec.Relations, s.Spec.Nodes, s.Spec.Tolerations)
	}
	c.checkInvariants()
	return s, sibling, nil
}

// shareRules gives the new shape s the rules of a shape that differs only in amounts, and returns
// that shape. If there is none, it makes s independent of its caller's maps.
func (c *Cluster) shareRules(s *Shape) *Shape {
	sibling := c.shapeByRules[s.rulesKey]
	if sibling != nil {
		s.Spec.RuleSpec = sibling.Spec.RuleSpec
		return sibling
	}
	containers.SetEntry(&c.shapeByRules, s.rulesKey, s)
	subject := &s.Spec.Relations.Subject
	subject.Labels, subject.NamespaceLabels = maps.Clone(subject.Labels), maps.Clone(subject.NamespaceLabels)
	return nil
}

func (s *Shape) compileAmounts(c *Cluster, names []string) {
	spec := &s.Spec
	add := func(name string, k resourceKind, value int64) {
		a := Amount{c.resources.acquire(name, k, c.NodeSpan()), value, value}
		if scored, ok := spec.ScoreAs[name]; ok {
			a.Scored = scored
			c.resources.columns[a.Resource].enableScoredAmounts()
		}
		s.Amounts = append(s.Amounts, a)
		if value > 0 && s.SkipRules&rule.Resources == 0 && !slices.Contains(spec.Unchecked, name) {
			s.CheckedAmounts = append(s.CheckedAmounts, a)
		}
	}
	slots, ok := spec.Resources[PodsName]
	if !ok {
		slots = 1
	}
	s.Amounts, s.CheckedAmounts = make([]Amount, 0, 1+len(names)), make([]Amount, 0, 1+len(names))
	add(PodsName, kindScalar, slots)
	for _, name := range names {
		add(name, kindScalar, spec.Resources[name])
	}

	if s.GPUResource = None; spec.GPU == nil {
		return
	}
	g := *spec.GPU
	s.GPU = g
	s.GPUResource = c.resources.acquire(spec.GPUResource, kindDevice, c.NodeSpan())
	s.HasVariableAmount = g.Count == 0 && (g.Share == 0 || g.Memory != 0 || g.MemoryShare != 0 || g.Parts > 1)
	s.HasDeviceConstraints = s.HasVariableAmount || g.Include != 0 || g.MinLink != 0 || g.MinNIC != 0 || g.MaxNUMA != 0 || g.Memory != 0 || g.Class != ""
	if s.HasVariableAmount {
		s.maxDeviceAmount = int64(max(1, g.Parts, len(g.Profiles))) * gpu.Whole
	} else {
		s.deviceAmount = int64(g.Count)*gpu.Whole + int64(g.Share)
		s.grant, _ = new(gpu.State).Take(&g, gpu.Grant{Devices: 1})
		add(spec.GPUResource, kindDevice, s.deviceAmount)
	}
	if s.SkipRules&rule.Resources != 0 || slices.Contains(spec.Unchecked, spec.GPUResource) {
		s.SkipRules |= rule.GPUs
	}
}

func (s *Shape) compileSelectors(c *Cluster) {
	spec := &s.Spec
	s.Selector = c.matchIndex.Compile(spec.Nodes)
	for _, k := range spec.Constraints {
		s.Constraints = append(s.Constraints, c.matchIndex.Compile(k.Nodes))
	}
	for _, p := range spec.Preferred {
		s.Preferred = append(s.Preferred, c.matchIndex.Compile(p.Nodes))
	}
	s.HasStaticRules = spec.NodeName != "" || !s.Selector.Empty() || len(s.Constraints) > 0
	s.toleratesCordon = spec.Tolerations.Tolerate(match.CordonTaint())
}

// ReleaseShape drops a caller's reference to a shape, and reports whether there was one.
func (c *Cluster) ReleaseShape(s *Shape) bool {
	if c.callerRefs[s.ID] == 0 {
		return false
	}
	c.callerRefs[s.ID]--
	dropShapeReference(c, s.ID)
	c.checkInvariants()
	return true
}

func dropShapeReference(c *Cluster, id int) {
	if !c.shapeKeys.Release(id) {
		return
	}
	s := c.shapes[id]
	c.shapes[id] = nil
	if c.shapeByRules[s.rulesKey] == s {
		delete(c.shapeByRules, s.rulesKey)
	}
	c.interPod.RemoveShape(&c.matchIndex, id)
	c.matchIndex.ReleaseSelector(&s.Selector)
	for _, selectors := range [...][]match.Selector{s.Constraints, s.Preferred} {
		for i := range selectors {
			c.matchIndex.ReleaseSelector(&selectors[i])
		}
	}
	for _, a := range s.Amounts {
		c.resources.release(a.Resource)
	}
	if s.GPUResource != None {
		c.resources.release(s.GPUResource)
	}
}

// AcquireShape takes a caller's reference to a shape, as compiling it again would.
func (c *Cluster) AcquireShape(s *Shape) {
	c.shapeKeys.Retain(s.ID)
	c.callerRefs[s.ID]++
}

// RetainAllShapes calls RetainShape for every shape.
func (c *Cluster) RetainAllShapes() {
	for id, s := range c.shapes {
		if s != nil {
			c.shapeKeys.Retain(id)
		}
	}
}

// RetainShape keeps s alive in a private copy until the next CopyFrom, even while s has no
// placement.
func (c *Cluster) RetainShape(s *Shape) { c.shapeKeys.Retain(s.ID) }
