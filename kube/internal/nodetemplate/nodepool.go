package nodetemplate

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/kube/internal/object"
	"github.com/snug/snug/kube/internal/resources"
	"github.com/snug/snug/repack"
)

// nodeCountLimit is the key in a NodePool's limits that counts nodes.
const nodeCountLimit = "nodes"

// A nodePool holds what a Karpenter NodePool says about the nodes that may be launched.
type nodePool struct {
	requirements  []requirement
	startupTaints []v1.Taint
	limits        fit.Resources // in the units of repack.Quota.Resources
	isClosed      bool          // it has a fixed number of replicas, or is being deleted
}

// A requirement restricts a label of a NodePool's nodes.
type requirement struct {
	v1.NodeSelectorRequirement `json:",inline"`
	MinValues                  int `json:"minValues"` // see minvalues.go
}

// ApplyNodePool stores or deletes what a NodePool says about new nodes.
func (b *Builder) ApplyNodePool(r object.Ref, obj *unstructured.Unstructured, event object.EventType) error {
	if event == object.Delete {
		delete(b.nodePools, r.Name)
		return nil
	}
	spec, err := object.DecodeSpec[struct {
		Replicas *int64          `json:"replicas"`
		Limits   v1.ResourceList `json:"limits"`
		Template struct {
			Spec struct {
				Requirements  []requirement `json:"requirements"`
				StartupTaints []v1.Taint    `json:"startupTaints"`
			} `json:"spec"`
		} `json:"template"`
	}](obj)
	if err != nil {
		return err
	}
	if err := resources.ValidateList(spec.Limits); err != nil {
		return fmt.Errorf("spec.limits: %w", err)
	}
	pool := nodePool{
		requirements: spec.Template.Spec.Requirements, startupTaints: spec.Template.Spec.StartupTaints,
		limits: fit.Resources{}, isClosed: spec.Replicas != nil || obj.GetDeletionTimestamp() != nil,
	}
	for name, quantity := range spec.Limits {
		amount := quantity.Value()
		if name == v1.ResourceCPU {
			amount = quantity.MilliValue()
		} else if _, count, _ := b.cache.Converter.ExtractDevices(fit.Resources{string(name): 1}); count > 0 {
			amount = min(amount, 1<<40) * gpu.Whole
		}
		pool.limits[string(name)] = amount
	}
	b.nodePools[r.Name] = pool
	return nil
}

// buildQuotas returns, by name, what is left of each NodePool's limits after its nodes in nodes. As
// in Karpenter, a node counts with its capacity, not its allocatable amounts.
func (b *Builder) buildQuotas(nodes []sampleNode) map[string]*repack.Quota {
	quotas := map[string]*repack.Quota{}
	for name, pool := range b.nodePools {
		if len(pool.limits) > 0 {
			quotas[name] = &repack.Quota{Name: "the NodePool " + name + " would exceed its limits", Resources: maps.Clone(pool.limits)}
		}
	}
	for _, node := range nodes {
		quota := quotas[node.NodePool]
		if quota == nil {
			continue
		}
		extra := fit.Resources{nodeCountLimit: 1, string(v1.ResourceCPU): node.ReservedCPU, string(v1.ResourceMemory): node.ReservedMemory}
		if node.GPUs.Count > 0 {
			extra[node.GPUResource] = int64(node.GPUs.Count) * gpu.Whole
		}
		for name, left := range quota.Resources {
			quota.Resources[name] = max(0, max(0, left-node.Capacity[name])-extra[name])
		}
	}
	for name, quota := range quotas {
		if left, ok := quota.Resources[nodeCountLimit]; ok && left == 0 {
			quotas[name] = newZeroQuota("the NodePool " + name + " has reached its limit of nodes")
		} else {
			quota.Nodes = int(min(left, 1<<30))
			delete(quota.Resources, nodeCountLimit)
		}
	}
	return quotas
}

// newZeroQuota returns a quota, named reason, that allows no node.
func newZeroQuota(reason string) *repack.Quota {
	return &repack.Quota{Name: reason, Resources: fit.Resources{string(v1.ResourceCPU): 0}}
}

// A labelLookup returns the value of a label on a new node, and whether that value is known.
type labelLookup func(key string) (value string, state labelState)

// applyLaunchLimits sets t.Type.Quotas, and hides the labels that minValues keeps pods from
// selecting. The daemons of t must have been assigned.
func (b *Builder) applyLaunchLimits(t *Template, lookup labelLookup) {
	t.Type.Quotas = nil
	if t.Origin.quota != nil {
		t.Type.Quotas = append(t.Type.Quotas, t.Origin.quota)
	}
	pool := b.nodePools[t.Origin.nodePool]
	if t.Class.CapacityType == "reserved" {
		t.Type.Quotas = append(t.Type.Quotas, newZeroQuota("the size of its capacity reservation is unknown"))
	} else if reason := cmp.Or(pool.findLaunchError(lookup), t.hideOverselectedLabels(pool.requirements)); reason != "" {
		t.Type.Quotas = append(t.Type.Quotas, newZeroQuota("the NodePool "+t.Origin.nodePool+" "+reason))
	}
}

// findLaunchError returns why p cannot launch a node, as a phrase that follows p's name, or "".
func (p nodePool) findLaunchError(lookup labelLookup) string {
	if p.isClosed {
		return "is static or being deleted"
	}
	for _, r := range p.requirements {
		switch value, state := lookup(r.Key); {
		case !r.allowsLabel(value, state):
			return "requires another " + r.Key
		case state == labelKnown && !r.hasEnoughLargerValues(value):
			return fmt.Sprintf("requires %d values of %s (minValues), and allows fewer that are as large", r.MinValues, r.Key)
		}
	}
	return ""
}

// A labelState says what is known about a label of a new node.
type labelState uint8

const (
	labelFree    labelState = iota // Karpenter sets whatever value the NodePool requires
	labelKnown                     // it has the accompanying value
	labelAbsent                    // the node does not have it
	labelUnknown                   // it depends on the instance type in a way that the input does not show
)

// allowsLabel reports whether a label is certain to meet r. Karpenter adds Gte and Lte to the
// operators of Kubernetes.
func (r requirement) allowsLabel(value string, state labelState) bool {
	if state == labelFree || state == labelUnknown {
		return state == labelFree
	}
	exists := state == labelKnown
	switch r.Operator {
	case v1.NodeSelectorOpIn, v1.NodeSelectorOpNotIn:
		return (exists && slices.Contains(r.Values, value)) == (r.Operator == v1.NodeSelectorOpIn)
	case v1.NodeSelectorOpExists, v1.NodeSelectorOpDoesNotExist:
		return exists == (r.Operator == v1.NodeSelectorOpExists)
	}
	actual, actualErr := strconv.ParseInt(value, 10, 64)
	limit, limitErr := strconv.ParseInt(strings.Join(r.Values, ","), 10, 64) // there must be one value
	return actualErr == nil && limitErr == nil &&
		map[v1.NodeSelectorOperator]bool{"Gt": actual > limit, "Gte": actual >= limit, "Lt": actual < limit, "Lte": actual <= limit}[r.Operator]
}
