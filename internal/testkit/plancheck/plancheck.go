// Package plancheck replays a repack plan on the reference model. It shares no code with the
// planner or its verifier, and favors simplicity over speed.
package plancheck

import (
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/testkit/model"
	"github.com/snug/snug/repack"
	"github.com/snug/snug/score"
)

// Check returns the cluster that a plan leaves, or an error for the first rule that the plan
// violates. It checks neither SurviveFailure nor optimality.
func Check(c *fit.Cluster, o repack.PlanOptions, plan *repack.Plan) (*model.Cluster, error) {
	return checkPlan(c, o, plan, true)
}

func checkPlan(c *fit.Cluster, o repack.PlanOptions, plan *repack.Plan, withTotals bool) (*model.Cluster, error) {
	r := &replay{source: c, opts: o, plan: plan, now: model.FromCluster(c), daemons: map[*model.Placement]bool{}, types: map[string]int{}}
	r.initial = r.now.Clone()
	stages := []func() error{r.addNodes, r.checkLimits, r.checkAvailability, r.checkColocation, r.checkGroups, r.checkDraining, r.applyWaves, r.checkAffinityDependents, r.freeNodes, r.placeMembers, r.checkEvictions}
	if withTotals {
		stages = append(stages, r.checkTotals)
	}
	for _, stage := range stages {
		if err := stage(); err != nil {
			return nil, err
		}
	}
	return r.now, nil
}

type replay struct {
	source       *fit.Cluster
	opts         repack.PlanOptions
	plan         *repack.Plan
	initial, now *model.Cluster
	daemons      map[*model.Placement]bool
	types        map[string]int // by added node

	replicas map[string][]fit.Placement // by workload; see listReplicas
}

func (r *replay) describeItem(p fit.Placement) repack.Item {
	if r.opts.Item == nil {
		return repack.Item{}
	}
	return r.opts.Item(p)
}

func (r *replay) describeHost(name string) repack.Host {
	if t, added := r.types[name]; added {
		return repack.Host{Price: r.opts.Types[t].Price, Pool: r.opts.Types[t].Pool}
	}
	if id, ok := r.source.LookupNode(name); ok && r.opts.Host != nil {
		return r.opts.Host(id)
	}
	return repack.Host{}
}

func (r *replay) addNodes() error {
	for _, n := range r.now.Nodes {
		for _, p := range n.Placements {
			r.daemons[p] = r.describeItem(p.Handle).Daemon
		}
	}
	addedCounts := map[int]int{}
	var added []repack.NodeType
	for _, a := range r.plan.Added {
		t := slices.IndexFunc(r.opts.Types, func(t repack.NodeType) bool { return t.Name == a.Type })
		if t < 0 || r.now.Node(a.Name) != nil {
			return fmt.Errorf("cannot add %v", a)
		}
		typ := r.opts.Types[t]
		if addedCounts[t]++; typ.Max > 0 && addedCounts[t] > typ.Max {
			return fmt.Errorf("too many of type %s", a.Type)
		}
		added = append(added, typ)
		if err := CheckQuotas(added); err != nil {
			return err
		}
		spec := typ.Node
		spec.Name, spec.Labels = a.Name, map[string]string{}
		maps.Copy(spec.Labels, typ.Node.Labels)
		spec.Labels["kubernetes.io/hostname"] = a.Name
		n := r.now.Add(spec)
		for _, d := range typ.Daemons {
			request, _ := r.source.Request(d)
			r.daemons[n.Record("", &request, gpu.Grant{})] = true
		}
		r.types[a.Name] = t
	}
	return nil
}

// checkLimits checks each move against what the options say of its item.
func (r *replay) checkLimits() error {
	if maximum := r.opts.MaxMoves; maximum > 0 && len(r.plan.Moves) > maximum {
		return fmt.Errorf("%d moves exceed MaxMoves (%d)", len(r.plan.Moves), maximum)
	}
	moved, wave := map[fit.Placement]bool{}, 0
	for k, m := range r.plan.Moves {
		p, sourceNode := r.now.Find(m.Placement)
		switch it := r.describeItem(m.Placement); {
		case m.Wave != wave+1 && (m.Wave != wave || wave == 0):
			return fmt.Errorf("%v: wave %d follows %d", m, m.Wave, wave)
		case p == nil || sourceNode.Name != m.From || p.ID != m.ID:
			return fmt.Errorf("%v: no such item there", m)
		case moved[m.Placement]:
			return fmt.Errorf("%v: it moves twice", m)
		case it.Daemon || it.Pinned && (m.To != "" || !it.Preemptible):
			return fmt.Errorf("%v: it may not move", m)
		case m.To == m.From || m.To != "" && (r.now.Node(m.To) == nil || slices.Contains(r.plan.Freed, m.To)):
			return fmt.Errorf("%v: not a destination", m)
		case m.To != "" && m.StopFirst != it.StopFirst:
			return fmt.Errorf("%v: StopFirst differs from the item's", m)
		case m.To == "" && (len(r.plan.Members) == 0 || it.Priority >= r.plan.Members[0].Priority):
			return fmt.Errorf("%v: no work of a higher priority is pending", m)
		}
		moved[m.Placement], wave = true, m.Wave
		for _, b := range slices.Compact(slices.Sorted(slices.Values(r.describeItem(m.Placement).Budgets))) {
			used := 0
			for _, earlier := range r.plan.Moves[:k+1] {
				it := r.describeItem(earlier.Placement)
				if slices.Contains(it.Budgets, b) && (earlier.Wave == wave || earlier.To == "" || it.NoReturn) {
					used++
				}
			}
			if used > r.opts.Budgets[b] {
				return fmt.Errorf("%v: it exceeds the budget %s", m, b)
			}
		}
	}
	return nil
}

func (r *replay) checkDraining() error {
	for wave := 1; wave <= r.plan.Waves() && r.opts.MaxDraining > 0; wave++ {
		draining := 0
		for _, name := range r.plan.Freed {
			begun := slices.ContainsFunc(r.plan.Moves, func(m repack.Move) bool { return m.From == name && m.Wave <= wave })
			if begun && slices.ContainsFunc(r.plan.Moves, func(m repack.Move) bool { return m.From == name && m.Wave >= wave }) {
				draining++
			}
		}
		if draining > r.opts.MaxDraining {
			return fmt.Errorf("%d nodes drain in wave %d", draining, wave)
		}
	}
	return nil
}

func (r *replay) applyWaves() error {
	before := map[*model.Node]fit.Node{}
	for wave := 1; wave <= r.plan.Waves()+1; wave++ {
		for _, c := range r.plan.Cordons {
			if n := r.now.Node(c.Node); n == nil {
				return fmt.Errorf("cannot cordon %s", c.Node)
			} else if c.Wave == wave {
				before[n] = n.Node
				n.Node = withCordon(n.Node)
			}
		}
		moves := slices.DeleteFunc(slices.Clone(r.plan.Moves), func(m repack.Move) bool { return m.Wave != wave })
		// First as if every source item stopped at once, which is how the wave ends.
		if err := r.applyWave(r.now.Clone(), moves, true); err != nil {
			return fmt.Errorf("without the old copies: %w", err)
		}
		if err := r.applyWave(r.now, moves, false); err != nil {
			return err
		}
	}
	for _, name := range r.plan.Freed {
		if !slices.Contains(r.plan.Cordons, repack.Cordon{Node: name, Wave: 1}) {
			return fmt.Errorf("%s is freed, but not cordoned", name)
		}
	}
	for n, spec := range before {
		n.Node = spec
	}
	return nil
}

// withCordon returns a node as Kubernetes has it once it is cordoned.
func withCordon(n fit.Node) fit.Node {
	taint := fit.Taint{Key: "node.kubernetes.io/unschedulable", Effect: fit.NoSchedule}
	n.Cordoned = true
	if !slices.Contains(n.Taints, taint) {
		n.Taints = append(slices.Clone(n.Taints), taint)
	}
	return n
}

func (r *replay) applyWave(c *model.Cluster, moves []repack.Move, allStop bool) error {
	stop := func(c *model.Cluster, m repack.Move) {
		if p, sourceNode := c.Find(m.Placement); p != nil {
			sourceNode.Release(p)
		}
	}
	for _, m := range moves {
		if m.StopFirst || m.To == "" || allStop {
			stop(c, m)
		}
	}
	for _, m := range moves {
		if m.To == "" {
			continue
		}
		info, _ := r.source.Placement(m.Placement)
		request, _ := r.source.Request(info.Shape)
		lenient := request
		if r.plan.SpendsHeadroom {
			lenient.Waive |= fit.RuleHeadroom
		}
		if err := r.checkPlacement(c, info.Shape, &lenient, m.To, m.GPUs); err != nil {
			return fmt.Errorf("wave %d: %v: %w", m.Wave, m, err)
		}
		alone := c.Clone()
		stop(alone, m)
		if err := r.checkPlacement(alone, info.Shape, &lenient, m.To, m.GPUs); err != nil {
			return fmt.Errorf("wave %d: %v, without its old copy: %w", m.Wave, m, err)
		}
		source, _ := r.initial.Find(m.Placement)
		to := c.Node(m.To)
		to.CopyUsage(to.Record(m.ID, &request, m.GPUs), source)
		if destination := (model.Cluster{Nodes: []*model.Node{to}, Limits: c.Limits}); destination.Overflows() {
			return fmt.Errorf("wave %d: %v: a sum on the destination overflows", m.Wave, m)
		}
		for resource, usage := range source.Usage {
			headroom := c.UsageHeadroom(to, resource)
			isChecked := lenient.Waive&(fit.RuleHeadroom|fit.RuleResources) == 0 && !slices.Contains(request.Unchecked, resource) && to.HasResource(resource)
			if isChecked && usage.Amount > 0 && headroom != nil && headroom.Sign() < 0 {
				return fmt.Errorf("wave %d: %v: the usage of %s exceeds its ceiling", m.Wave, m, resource)
			}
		}
	}
	for _, m := range moves {
		stop(c, m)
	}
	return nil
}

func (r *replay) checkPlacement(c *model.Cluster, s fit.Shape, request *fit.Request, node string, g gpu.Grant) error {
	if n := c.Node(node); n == nil {
		return fmt.Errorf("no node %q", node)
	} else if !c.Allows(request, n, g) {
		return fmt.Errorf("does not fit, on devices %v: %v", g, c.ListRejections(request, n))
	}
	if id, _ := r.source.LookupNode(node); !r.passesFilter(s, node) || r.opts.Unwanted != nil && r.opts.Unwanted.Has(id) {
		return fmt.Errorf("the filter rejects %s", node)
	}
	return nil
}

func (r *replay) passesFilter(s fit.Shape, node string) bool {
	if t, added := r.types[node]; added {
		return r.opts.AllowType == nil || r.opts.AllowType(s, t)
	}
	id, _ := r.source.LookupNode(node)
	f := r.opts.Filter
	return (f.Nodes == nil || f.Nodes.Has(id)) && (f.Allow == nil || f.Allow(s, id))
}

func (r *replay) freeNodes() error {
	for _, name := range r.plan.Freed {
		n := r.now.Node(name)
		if n == nil || slices.ContainsFunc(n.Placements, func(p *model.Placement) bool { return !r.daemons[p] }) {
			return fmt.Errorf("%s is not there to free, or not empty", name)
		}
		r.now.Remove(n)
	}
	freed := map[string]int{}
	for _, name := range r.plan.Freed {
		pool := r.describeHost(name).Pool
		freed[pool]++
		if maximum, capped := r.opts.MaxFreed[pool]; capped && freed[pool] > maximum {
			return fmt.Errorf("pool %q loses more than %d nodes", pool, maximum)
		}
	}
	for pool, minimum := range r.opts.MinNodes {
		before, after := 0, 0
		for id := range r.source.Nodes() {
			if r.describeHost(r.source.NodeName(id)).Pool == pool {
				before++
			}
		}
		for _, n := range r.now.Nodes {
			if r.describeHost(n.Name).Pool == pool {
				after++
			}
		}
		if after < min(before, minimum) {
			return fmt.Errorf("pool %q falls to %d, below %d", pool, after, minimum)
		}
	}
	return nil
}

func (r *replay) placeMembers() error {
	for _, m := range r.plan.Members {
		request, _ := r.source.Request(m.Shape)
		node := r.source.NodeName(m.Pick.Node)
		if err := r.checkPlacement(r.now, m.Shape, &request, node, m.Pick.GPUs); err != nil {
			return fmt.Errorf("rank %d of part %d: %w", m.Rank, m.Part, err)
		}
		if len(r.plan.Moves) > 0 && !slices.ContainsFunc(r.plan.Cordons, func(c repack.Cordon) bool { return c.Node == node }) {
			return fmt.Errorf("node %s, which takes a member, is not cordoned", node)
		}
		r.now.Node(node).Record("", &request, m.Pick.GPUs)
	}
	return nil
}

func (r *replay) checkTotals() error {
	disruption, savings, priced := 0.0, 0.0, false
	for _, m := range r.plan.Moves {
		disruption += r.describeItem(m.Placement).Cost
	}
	for id := range r.source.Nodes() {
		priced = priced || r.describeHost(r.source.NodeName(id)).Price > 0
	}
	for _, name := range r.plan.Freed {
		savings += r.describeHost(name).Price
	}
	for _, a := range r.plan.Added {
		savings -= r.describeHost(a.Name).Price
	}
	if r.opts.Objective == repack.FewestNodes {
		savings, priced = float64(len(r.plan.Freed)-len(r.plan.Added)), true
	}
	switch {
	case math.Abs(disruption-r.plan.Disruption) > 1e-3:
		return fmt.Errorf("the disruption is %v, not %v", disruption, r.plan.Disruption)
	case priced && math.Abs(savings-r.plan.Savings) > 1e-3:
		return fmt.Errorf("the savings are %v, not %v", savings, r.plan.Savings)
	}
	return nil
}

// checkEvictions replays an evict-only plan against a real placer.
func (r *replay) checkEvictions() error {
	if !r.opts.EvictOnly {
		return nil
	}
	var c fit.Cluster
	r.source.CopyTo(&c)
	for _, a := range r.plan.Added {
		if _, err := r.opts.Types[r.types[a.Name]].AddTo(&c, a.Name); err != nil {
			return err
		}
	}
	for _, cordon := range r.plan.Cordons {
		id, _ := c.LookupNode(cordon.Node)
		spec, _ := c.Node(id)
		if err := c.UpdateNode(id, withCordon(spec)); err != nil || cordon.Wave != 1 {
			return fmt.Errorf("cannot set %v from the start", cordon)
		}
	}
	placer, err := score.NewPlacer(&c, r.opts.Scorer, score.Options{CacheBytes: -1})
	if err != nil {
		return err
	}
	var open fit.NodeSet
	for id := range c.Nodes() {
		if _, added := r.types[c.NodeName(id)]; added || r.opts.Filter.Nodes == nil || r.opts.Filter.Nodes.Has(id) {
			open.Add(id)
		}
	}
	placer.SetFilter(fit.Filter{Nodes: &open, Allow: func(s fit.Shape, n fit.NodeID) bool { return r.passesFilter(s, c.NodeName(n)) }})
	for _, m := range r.plan.Moves {
		info, _ := c.Placement(m.Placement)
		request, _ := c.Request(info.Shape)
		if _, err := c.Compile(request); err != nil { // keeps the shape alive
			return err
		}
		if err := c.Release(m.Placement); err != nil {
			return err
		}
		if m.To == "" {
			continue
		}
		pick, _ := placer.Best(info.Shape)
		if chosen := c.NodeName(pick.Node); chosen != m.To {
			return fmt.Errorf("%v: the scheduler chooses %q", m, chosen)
		}
		if _, err := c.Place("", info.Shape, pick); err != nil {
			return err
		}
	}
	return nil
}
