package options

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/snug/snug/kube"
	"github.com/snug/snug/kube/internal/policy"
	"github.com/snug/snug/kube/internal/prices"
	"github.com/snug/snug/repack"
)

// PlanFlags holds the unparsed flags that limit a plan.
type PlanFlags struct {
	// CombinesGoals allows --rebalance together with the flags for freeing nodes.
	CombinesGoals bool

	priceFile, catalogFile, region      string
	excludeWorkloads, excludeNamespaces string
	allow                               []string
	work                                uint32
	timeout, minAge                     time.Duration
	maxMoves, maxDraining               int

	objective, target, rebalance, headroom, threshold, selector, minNodes, now string
	preempt, evictOnly, replace, surviveFailure                                bool
}

// Plan holds the parsed planning flags.
type Plan struct {
	// Policy lacks the fields that depend on names in the cluster: Headroom, Threshold,
	// MinNodes, Rebalance and Target. They are resolved from the next fields.
	Policy policy.Policy

	Headroom, Threshold, MinNodes, Rebalance NamedValues
	For                                      string
	Preempt                                  bool

	Replace   bool
	PriceFile string // the value of --prices or --catalog
	IsCatalog bool   // whether PriceFile also has the sizes of instance types
	Timeout   time.Duration
}

// AddSearchFlags adds to cmd the flags that report shares with the planning subcommands.
func (p *PlanFlags) AddSearchFlags(cmd *cobra.Command) {
	var allowances []string
	for _, a := range kube.Allowances() {
		allowances = append(allowances, string(a))
	}
	f := cmd.Flags()
	f.StringVar(&p.priceFile, "prices", "", "read the price of each instance type from `FILE`: YAML, JSON or a table")
	f.StringVar(&p.catalogFile, "catalog", "", "like --prices, but `FILE` has sizes too, so that types which the cluster lacks may be added")
	cmd.MarkFlagsMutuallyExclusive("prices", "catalog")
	f.StringVar(&p.region, "region", "", "use the prices of this `REGION`, if the price file has several")
	f.StringSliceVar(&p.allow, "allow", nil, "lift these `RESTRICTIONS` on moving pods: "+strings.Join(allowances, ", "))
	f.StringVar(&p.excludeWorkloads, "exclude-workloads", "", "move no pod whose labels, or those of its Deployment or other controller, match this `SELECTOR`")
	f.StringVar(&p.excludeNamespaces, "exclude-namespaces", "", "move no pod of the namespaces that match this label `SELECTOR`, such as kubernetes.io/metadata.name=shop")
	f.Uint32Var(&p.work, "work", 0, "search for `N` million steps of 1 to 2 ns each (default depends on the cluster's size)")
	f.DurationVar(&p.timeout, "timeout", time.Minute, "stop the search after this long, with the best plan so far")
}

// AddGoalFlags adds to cmd the flags that set the goal of a plan and its limits.
func (p *PlanFlags) AddGoalFlags(cmd *cobra.Command) {
	f := cmd.Flags()
	f.StringVar(&p.objective, "objective", "cost", "what to minimize: `cost|nodes`; without prices, cost is capacity")
	f.StringVar(&p.target, "for", "", "make room for the pending pod or gang `NAMESPACE/NAME` instead of freeing nodes")
	f.StringVar(&p.rebalance, "rebalance", "", "relieve the nodes whose usage is above this `PERCENT` instead of freeing nodes: 80, or cpu=80,memory=85")
	f.BoolVar(&p.preempt, "preempt", false, "with --for, evict pods of lower priority if moves are not enough")
	f.BoolVar(&p.evictOnly, "evict-only", false, "move pods only to where the scheduler, as --config describes it, would put them")
	f.StringVar(&p.headroom, "headroom", "", "keep this `PERCENT` of cpu and memory free on nodes that take pods: 15, or cpu=20,memory=10")
	f.StringVar(&p.threshold, "threshold", "", "free only nodes that are at most this `PERCENT` allocated: 50, 0.5, or cpu=60,memory=60")
	f.StringVarP(&p.selector, "selector", "l", "", "free only nodes that match this label `SELECTOR`")
	f.IntVar(&p.maxMoves, "max-moves", 0, "move at most `N` pods (default no limit)")
	f.IntVar(&p.maxDraining, "max-draining", 0, "drain at most `N` nodes at once (default no limit)")
	f.StringVar(&p.minNodes, "min-nodes", "", "leave at least `N` nodes in each pool, or by pool: gpu=2,general=3")
	f.DurationVar(&p.minAge, "min-age", 0, "move only pods that have run this long, such as 8h")
	f.StringVar(&p.now, "now", "", "measure ages from this `TIME`, such as 2026-03-02T09:00:00Z, for a saved dump")
	f.BoolVar(&p.replace, "replace", false, "allow adding nodes, like those in the input or from --catalog, to replace more expensive ones")
	f.BoolVar(&p.surviveFailure, "survive-failure", false, "keep room for the pods of any one node that fails")
}

// validate checks the ranges of numeric flags, and the combinations of flags on cmd.
func (p *PlanFlags) validate(cmd *cobra.Command) error {
	isSet := cmd.Flags().Changed
	switch {
	case p.maxMoves < 0:
		return fmt.Errorf("--max-moves: got %d, expected a value >= 0", p.maxMoves)
	case p.maxDraining < 0:
		return fmt.Errorf("--max-draining: got %d, expected a value >= 0", p.maxDraining)
	case p.minAge < 0:
		return fmt.Errorf("--min-age: got %v, expected a duration >= 0", p.minAge)
	case p.timeout <= 0:
		return fmt.Errorf("--timeout: got %v, expected a duration > 0", p.timeout)
	case p.region != "" && p.priceFile+p.catalogFile == "":
		return errors.New("--region needs --prices or --catalog")
	case isSet("for") && p.target == "":
		return errors.New("--for is empty: expected the name of a pending pod or gang")
	case isSet("rebalance") && p.rebalance == "":
		return errors.New("--rebalance is empty: expected a percentage such as 80")
	case p.rebalance != "" && p.target != "":
		return errors.New("--rebalance and --for are different goals: give only one")
	case p.preempt && p.target == "":
		return errors.New("--preempt needs --for: pods are preempted only to make room")
	}
	for _, name := range []string{"threshold", "selector", "min-nodes", "max-draining", "replace", "survive-failure"} {
		if isSet(name) && p.target != "" {
			return fmt.Errorf("--%s applies to freeing nodes, and cannot be combined with --for", name)
		}
		if isSet(name) && p.rebalance != "" && !p.CombinesGoals {
			return fmt.Errorf("--%s applies to freeing nodes, and cannot be combined with --rebalance", name)
		}
	}
	return nil
}

// Parse validates the flags of cmd and reads the price file. Call it before reading the
// cluster, which can be slow, so that errors in flags are reported at once.
func (p *PlanFlags) Parse(cmd *cobra.Command) (plan *Plan, err error) {
	if err := p.validate(cmd); err != nil {
		return nil, err
	}
	plan = &Plan{
		For: p.target, Preempt: p.preempt, Replace: p.replace, Timeout: p.timeout,
		PriceFile: cmp.Or(p.priceFile, p.catalogFile), IsCatalog: p.catalogFile != "",
		Policy: policy.Policy{
			MaxMoves: p.maxMoves, NoMoves: cmd.Flags().Changed("max-moves") && p.maxMoves == 0, MaxDraining: p.maxDraining,
			EvictOnly: p.evictOnly, SurviveFailure: p.surviveFailure, Work: int64(p.work) * 1e6,
		},
	}
	switch strings.ToLower(p.objective) {
	case "cost", "":
	case "nodes":
		plan.Policy.Objective = repack.FewestNodes
	default:
		return nil, fmt.Errorf("--objective: got %q, expected cost or nodes", p.objective)
	}
	if plan.Policy.Mobility, err = p.parseMobility(); err != nil {
		return nil, err
	}
	if plan.Policy.NodeSelector, err = labels.Parse(p.selector); err != nil {
		return nil, fmt.Errorf("--selector: %w", err)
	}
	if plan.Headroom, err = parseNamedValues("headroom", p.headroom, newPercentParser(99)); err != nil {
		return nil, err
	}
	if plan.Threshold, err = parseNamedValues("threshold", p.threshold, newPercentParser(100)); err != nil {
		return nil, err
	}
	if plan.Rebalance, err = parseNamedValues("rebalance", p.rebalance, newPercentParser(100)); err != nil {
		return nil, err
	}
	if plan.MinNodes, err = parseNamedValues("min-nodes", p.minNodes, parseCount); err != nil {
		return nil, err
	}
	priceOptions := prices.Options{Region: p.region}
	if plan.IsCatalog {
		plan.Policy.Prices, err = parseFile(plan.PriceFile, priceOptions.ReadCatalog)
	} else if plan.PriceFile != "" {
		plan.Policy.Prices, err = parseFile(plan.PriceFile, priceOptions.Read)
	}
	if errors.Is(err, prices.ErrRegionRequired) {
		err = fmt.Errorf("%w; pass --region", err)
	}
	return plan, err
}

// parseExclusion parses text, the value of flag. Empty text gives nil, which excludes
// nothing, whereas an empty selector would match everything.
func parseExclusion(flag, text string) (labels.Selector, error) {
	selector, err := labels.Parse(text)
	if err != nil {
		return nil, fmt.Errorf("--%s: %w", flag, err)
	}
	if selector.Empty() {
		return nil, nil
	}
	return selector, nil
}

// PodLabelKeys returns the keys of the pod labels that p reads.
func (p *Plan) PodLabelKeys() (keys []string) {
	if selector := p.Policy.Mobility.ExcludeWorkloads; selector != nil {
		requirements, _ := selector.Requirements()
		for _, requirement := range requirements {
			keys = append(keys, requirement.Key())
		}
	}
	return keys
}

func (p *PlanFlags) parseMobility() (mobility kube.MobilityOptions, err error) {
	mobility.MinAge = p.minAge
	for _, name := range p.allow {
		if err := mobility.Allow(kube.Allowance(strings.ToLower(strings.TrimSpace(name)))); err != nil {
			return mobility, fmt.Errorf("--allow: %w", err)
		}
	}
	if mobility.ExcludeWorkloads, err = parseExclusion("exclude-workloads", p.excludeWorkloads); err != nil {
		return mobility, err
	}
	if mobility.ExcludeNamespaces, err = parseExclusion("exclude-namespaces", p.excludeNamespaces); err != nil {
		return mobility, err
	}
	if p.now != "" {
		if mobility.Now, err = time.Parse(time.RFC3339, p.now); err != nil {
			return mobility, fmt.Errorf("--now: got %q, expected a time such as 2026-03-02T09:00:00Z", p.now)
		}
	}
	return mobility, nil
}
