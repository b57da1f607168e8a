package fit

import (
	"math/bits"
	"strconv"
	"strings"

	"github.com/snug/snug/internal/rule"
)

// A Rule is one of the predicates that decide whether a request fits a node. Rules combine with |
// in [Request.Waive].
type Rule uint32

// The rules, in the order that they are applied. As in Kubernetes, RuleSpreadLabel
// and RuleSpread are both applied to one spread constraint before the next. More
// rules may be added.
//
// Waiving RuleNodeAffinity also waives RuleNamedNodes. Waiving RuleResources also
// waives RuleHeadroom, RuleGPUs and RuleNUMA. Waiving RuleSpread also waives
// RuleSpreadLabel.
const (
	RuleNamedNodes           = Rule(rule.NamedNodes)           // every NodeAffinity term lists names, and none lists this node
	RuleNodeName             = Rule(rule.NodeName)             // the request names another node
	RuleCordon               = Rule(rule.Cordon)               // the node is cordoned
	RuleTaints               = Rule(rule.Taints)               // a taint is not tolerated
	RuleNodeAffinity         = Rule(rule.NodeAffinity)         // NodeSelector or NodeAffinity does not match
	RulePorts                = Rule(rule.Ports)                // a port is taken
	RuleResources            = Rule(rule.Resources)            // too little of a resource is free
	RuleHeadroom             = Rule(rule.Headroom)             // enough is free, but not under the ceiling
	RuleGPUs                 = Rule(rule.GPUs)                 // the amounts suffice, but no choice of devices does
	RuleConstraint           = Rule(rule.Constraint)           // a Constraint is not met
	RuleSpreadLabel          = Rule(rule.SpreadLabel)          // the node lacks a spread constraint's key
	RuleSpread               = Rule(rule.Spread)               // the domain's skew would exceed MaxSkew
	RuleAffinity             = Rule(rule.Affinity)             // the domain has no placement that the request requires
	RuleAntiAffinity         = Rule(rule.AntiAffinity)         // the domain has a placement that the request's AntiAffinity matches
	RuleExistingAntiAffinity = Rule(rule.ExistingAntiAffinity) // a placement in the domain has AntiAffinity that matches the request
	RuleNUMA                 = Rule(rule.NUMA)                 // the totals suffice, but no choice of NUMA nodes does
)

// ruleTexts holds each rule's name and the message for the nodes that violate it. The message is
// Kubernetes' own where one exists.
var ruleTexts = [...]struct{ name, text string }{
	{"named nodes", "node(s) didn't satisfy plugin(s) [NodeAffinity]"},
	{"node name", "node(s) didn't match the requested node name"},
	{"cordon", "node(s) were unschedulable"},
	{"taints", "node(s) had untolerated taint(s)"},
	{"node affinity", "node(s) didn't match Pod's node affinity/selector"},
	{"ports", "node(s) didn't have free ports for the requested pod ports"},
	{"resources", "Insufficient "},
	{"headroom", "Insufficient headroom for "},
	{"GPUs", "node(s) had no suitable set of "},
	{"constraint", "node(s) didn't meet a constraint"},
	{"spread label", "node(s) didn't match pod topology spread constraints (missing required label)"},
	{"spread", "node(s) didn't match pod topology spread constraints"},
	{"affinity", "node(s) didn't match pod affinity rules"},
	{"anti-affinity", "node(s) didn't match pod anti-affinity rules"},
	{"existing anti-affinity", "node(s) didn't satisfy existing pods anti-affinity rules"},
	{"NUMA", "node(s) could not align the request to NUMA nodes"},
}

// String returns the names of the rules in r joined by "|", or "none".
func (r Rule) String() string {
	if r == 0 {
		return "none"
	}
	var names []string
	for ; r != 0; r &= r - 1 {
		if i := bits.TrailingZeros32(uint32(r)); i < len(ruleTexts) {
			names = append(names, ruleTexts[i].name)
		} else {
			names = append(names, "rule "+strconv.Itoa(i))
		}
	}
	return strings.Join(names, "|")
}
