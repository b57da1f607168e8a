package repack

import (
	"encoding/json/v2"
	"fmt"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/repack/internal/snapshot"
	"github.com/snug/snug/topology"
)

// planFields is Plan without its methods.
type planFields Plan

type planJSON struct {
	planFields
	InitialConcentrations map[string]snapshot.Concentration `json:",omitempty"`
	ReservedNodes         []string                          `json:",omitempty"`
}

// MarshalJSON encodes all of p except its handles. Nodes are identified by name, items by ID, and
// members by their requests, so the decoded plan can be verified against a cluster that was built
// anew. A plan with members reads the planner's cluster, which must still have their shapes.
func (p Plan) MarshalJSON() ([]byte, error) {
	return json.Marshal(planJSON{planFields(p), p.initialConcentrations, p.reservedNodes}, json.Deterministic(true))
}

// UnmarshalJSON overwrites p with a plan that MarshalJSON encoded. After an error, p is unchanged.
// It validates grants, requests and causes; [Planner.Verify] checks the steps.
func (p *Plan) UnmarshalJSON(data []byte) error {
	var decoded *planJSON
	if err := json.Unmarshal(data, &decoded, json.MatchCaseInsensitiveNames(true), json.RejectUnknownMembers(true)); err != nil {
		return fmt.Errorf("repack: %w Plan: %w", fit.ErrInvalid, err)
	}
	if decoded != nil {
		*p = Plan(decoded.planFields)
		p.initialConcentrations, p.reservedNodes = decoded.InitialConcentrations, decoded.ReservedNodes
	}
	return nil
}

type memberJSON struct {
	Part, Rank int
	Pick       struct{ GPUs gpu.Grant }
	Request    *fit.Request `json:",omitzero"`
	Priority   int
	Node       string
}

// MarshalJSON encodes m with its request in place of Shape.
func (m Member) MarshalJSON() ([]byte, error) {
	encoded := memberJSON{Part: m.Part, Rank: m.Rank, Request: m.request, Priority: m.Priority, Node: m.Node}
	encoded.Pick.GPUs = m.Pick.GPUs
	if m.cluster != nil {
		request, ok := m.cluster.Request(m.Shape)
		if !ok {
			return nil, fmt.Errorf("repack: Member.Shape of rank %d of part %d: %w", m.Rank, m.Part, fit.ErrStale)
		}
		encoded.Request = &request
	}
	return json.Marshal(encoded, json.Deterministic(true), json.OmitZeroStructFields(true))
}

// UnmarshalJSON overwrites m. Shape and Pick.Node are zero afterwards: [Planner.Verify] uses the
// encoded request and Node instead.
func (m *Member) UnmarshalJSON(data []byte) error {
	var decoded memberJSON
	if err := json.Unmarshal(data, &decoded, json.MatchCaseInsensitiveNames(true)); err != nil {
		return err
	}
	if decoded.Request != nil {
		if _, err := fit.NewCluster().Compile(*decoded.Request); err != nil {
			return fmt.Errorf("repack: Member.Request: %w", err)
		}
	}
	*m = Member{Member: topology.Member{Part: decoded.Part, Rank: decoded.Rank, Pick: fit.Pick{GPUs: decoded.Pick.GPUs}},
		Priority: decoded.Priority, Node: decoded.Node, request: decoded.Request}
	return nil
}

// resolveHandles returns m with the handles that its request and node have in c, which must be a
// private copy. It changes only a decoded member, and leaves a handle zero if it cannot be resolved.
func (m Member) resolveHandles(c *fit.Cluster) Member {
	if m.request != nil {
		m.Shape, _ = c.Compile(*m.request)
		m.Pick.Node, _ = c.LookupNode(m.Node)
	}
	return m
}

// listMemberShapes returns the shapes of the members of plan, as the planner's cluster has them.
func (p *Planner) listMemberShapes(dst []fit.Shape, plan *Plan) []fit.Shape {
	var copied *fit.Cluster
	for _, m := range plan.Members {
		if m.request != nil && copied == nil {
			copied = new(fit.Cluster)
			p.cluster.CopyTo(copied)
		}
		dst = append(dst, m.resolveHandles(copied).Shape)
	}
	return dst
}
