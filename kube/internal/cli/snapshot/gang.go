package snapshot

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/kube"
	"github.com/snug/snug/kube/internal/cli/printer"
	"github.com/snug/snug/kube/internal/policy"
	"github.com/snug/snug/topology"
)

// A GangIndex holds the gangs of a cluster, and checks whether they fit.
type GangIndex struct {
	Levels   []string // the node labels of the fabric, widest first
	Fabric   *topology.Fabric
	All      []*kube.Gang
	ByMember map[string]*kube.Gang // by pod key

	adapter     *kube.Adapter
	nominations Nominations
	fits        map[*kube.Gang]*GangFit // the results of CheckFit
	requests    []*kube.GangRequest     // the results of NewRequest
}

func newGangIndex(a *kube.Adapter, levels []string, nominations Nominations) (*GangIndex, error) {
	fabric, err := topology.FromLabels(levels...)
	if err != nil {
		return nil, fmt.Errorf("--fabric: %w", err)
	}
	index := &GangIndex{Levels: levels, Fabric: fabric, ByMember: map[string]*kube.Gang{}, adapter: a, nominations: nominations, fits: map[*kube.Gang]*GangFit{}}
	for _, gang := range a.Gangs() {
		index.All = append(index.All, &gang)
		for _, pod := range slices.Concat(gang.Bound, gang.Pending) {
			index.ByMember[pod.Key] = &gang
		}
	}
	return index, nil
}

// NewRequest returns the request for memberCount more members of gang. It is valid until Release.
func (x *GangIndex) NewRequest(gang kube.Gang, memberCount int) (*kube.GangRequest, error) {
	request, err := policy.ConvertGang(x.adapter, gang, x.Levels, memberCount)
	if err == nil {
		x.requests = append(x.requests, request)
	}
	return request, err
}

// Release frees the shapes of all requests. Call it if the adapter outlives the snapshot.
func (x *GangIndex) Release() {
	for _, request := range x.requests {
		request.Release()
	}
	x.requests = nil
	clear(x.fits)
}

// A GangFit says whether the pending members of a gang fit together.
type GangFit struct {
	Fits       bool              `json:"fits"`
	Message    string            `json:"message"`
	Pending    []string          `json:"pending"`
	Bound      int               `json:"bound"`
	Needs      int               `json:"needs"`
	Holds      int               `json:"holds"`
	Required   string            `json:"required,omitempty"`
	Nodes      map[string]string `json:"nodes,omitempty"` // by pod
	Unmodelled []string          `json:"unmodelled,omitempty"`
	Notes      []string          `json:"notes,omitempty"`

	Request *kube.GangRequest `json:"-"` // nil if the gang could not be checked
	Refusal topology.Refusal  `json:"-"`
}

// CheckFit tries to place gang, which has pending members, as if only nominated
// pods were ahead of it. The result is cached.
func (x *GangIndex) CheckFit(gang *kube.Gang) *GangFit {
	if result := x.fits[gang]; result != nil {
		return result
	}
	result := &GangFit{Bound: len(gang.Bound), Needs: policy.CountNeededMembers(*gang), Required: gang.Required, Unmodelled: slices.Clone(gang.Unmodelled)}
	x.fits[gang] = result
	for _, pod := range gang.Pending {
		result.Pending = append(result.Pending, pod.Key)
		if len(pod.Unmodelled) > 0 && len(result.Unmodelled) == len(gang.Unmodelled) {
			result.Unmodelled = append(result.Unmodelled, "of "+pod.Key+": "+strings.Join(pod.Unmodelled, "; "))
		}
	}
	if missing := result.Needs - len(gang.Pending); missing > 0 {
		result.Notes = append(result.Notes, fmt.Sprintf("it cannot start until %s %s created; such pods are assumed to be like the others",
			printer.FormatCount(missing, "more pod"), printer.Pluralize(missing, "is", "are")))
	}
	if gang.Required != "" && !HasNodeLabel(x.adapter.Cluster(), gang.Required) {
		result.Notes = append(result.Notes, fmt.Sprintf("no node has its required label %q", gang.Required))
	}
	// An elastic gang is tried with all its members first, and then with its minimum.
	for _, memberCount := range slices.Compact([]int{max(result.Needs, len(gang.Pending)), result.Needs}) {
		if err := x.placeMembers(result, gang, memberCount); err != nil {
			result.Request, result.Message = nil, "cannot be evaluated: "+err.Error()
		}
		if result.Fits {
			break
		}
	}
	return result
}

// placeMembers searches for a placement of memberCount members of gang, and records the outcome in out.
func (x *GangIndex) placeMembers(out *GangFit, gang *kube.Gang, memberCount int) (err error) {
	if out.Request, err = x.NewRequest(*gang, memberCount); err != nil {
		return err
	}
	for _, constraint := range out.Request.Unmodelled {
		if !slices.Contains(out.Unmodelled, constraint) {
			out.Unmodelled = append(out.Unmodelled, constraint)
		}
	}
	cluster := x.adapter.Cluster()
	var result topology.Result
	err = x.nominations.WithReservations(gang.Pending, func() error {
		return topology.NewPlacer(cluster, out.Request.Fabric).Best(&result, out.Request.Gang)
	})
	switch {
	case errors.Is(err, fit.ErrNoFit):
		out.Refusal, out.Holds = result.Refusal, result.Refusal.Holds
		displayed := out.Refusal
		if displayed.Level = printer.ShortName(displayed.Level); out.Holds == 0 && len(gang.Bound) == 0 {
			// All domains hold zero members, so none is named.
			out.Refusal.Domain, displayed.Level, displayed.Domain = "", "", ""
		}
		if out.Message = displayed.String(); !result.Proven {
			out.Notes = append(out.Notes, "the search found no placement, but has not proved that there is none")
		}
		return nil
	case err != nil:
		return err
	}
	out.Fits, out.Holds, out.Nodes = true, memberCount, MapMembersToNodes(cluster, out.Request, result.Members)
	out.Message = "fits on " + printer.FormatCount(result.Spans[len(result.Spans)-1], "node")
	if result.Level != "" && result.Level != topology.NodeLevel {
		out.Message += fmt.Sprintf(" in one %s (%s)", printer.ShortName(result.Level), result.Domain)
	}
	if memberCount < len(gang.Pending) {
		out.Message += fmt.Sprintf(", with only the %d of %d pods that it needs", memberCount, len(gang.Pending))
	}
	if !result.MetPreferred {
		out.Notes = append(out.Notes, fmt.Sprintf("it prefers a single %s, but none holds it", printer.ShortName(gang.Preferred)))
	}
	return nil
}

// MapMembersToNodes returns, by pod key, the node name of each of members that is an existing pod of request.
func MapMembersToNodes(cluster *fit.Cluster, request *kube.GangRequest, members []topology.Member) map[string]string {
	nodes := map[string]string{}
	for _, m := range members {
		if pod := request.Pods[m.Part][m.Rank]; pod.Key != "" {
			nodes[pod.Key] = cluster.NodeName(m.Pick.Node)
		}
	}
	return nodes
}

// DescribeGang returns the requests of gang's unplaced members, such as "4 × (8 gpu, 64 cpu)".
func (s *Snapshot) DescribeGang(gang topology.Gang) string {
	var parts []string
	for _, part := range gang.Parts {
		if n := part.Count - len(part.Survivors); n > 0 {
			parts = append(parts, fmt.Sprintf("%d × (%v)", n, s.DescribeShape(part.Shape)))
		}
	}
	return printer.JoinTruncated(parts, 2)
}

// DescribeTopology returns gang's topology constraints as a suffix for
// [Snapshot.DescribeGang], such as ", within one rack".
func DescribeTopology(gang topology.Gang) string {
	var constraints []string
	if gang.Required != "" {
		constraints = append(constraints, ", within one "+printer.ShortName(gang.Required))
	}
	for _, part := range gang.Parts {
		switch {
		case part.Within != "" && part.Segment > 0:
			constraints = append(constraints, fmt.Sprintf(", each %d within one %s", part.Segment, printer.ShortName(part.Within)))
		case part.Within != "":
			constraints = append(constraints, ", each set within one "+printer.ShortName(part.Within))
		}
	}
	return strings.Join(slices.Compact(constraints), "")
}
