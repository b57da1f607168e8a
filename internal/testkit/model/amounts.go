package model

import (
	"cmp"
	"maps"
	"math"
	"math/big"
	"slices"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
)

func add(a, b *big.Int) *big.Int { return new(big.Int).Add(a, b) }
func sub(a, b *big.Int) *big.Int { return new(big.Int).Sub(a, b) }

// mulDiv returns a*times/over, rounded toward zero.
func mulDiv(a *big.Int, times int64, over *big.Int) *big.Int {
	product := new(big.Int).Mul(a, big.NewInt(times))
	return product.Quo(product, over)
}

func percentOf(a *big.Int, p int) *big.Int { return mulDiv(a, int64(p), big.NewInt(100)) }

// DeviceResource returns the resource that counts the node's devices, or "".
func (n *Node) DeviceResource() string {
	if n.GPUs.Count == 0 {
		return ""
	}
	return cmp.Or(n.GPUResource, fit.GPU)
}

// DeviceResource returns the resource that counts the devices asked for, or "".
func DeviceResource(r *fit.Request) string {
	if r.GPU.Count == 0 && r.GPU.Share == 0 && !IsSizedByGrant(r) {
		return ""
	}
	return cmp.Or(r.GPUResource, fit.GPU)
}

// IsSizedByGrant reports whether a request's amount of devices is known only from its grant.
func IsSizedByGrant(r *fit.Request) bool {
	g := &r.GPU
	return g.Count == 0 && (g.Profile != "" || len(g.Profiles) > 0 || g.Memory != 0 || g.MemoryShare != 0 || g.Parts > 1)
}

// HasResource reports whether the node's spec names a resource.
func (n *Node) HasResource(resource string) bool {
	_, listed := n.Capacity[resource]
	return listed || n.Limits[resource] != (fit.Limit{}) || resource == n.DeviceResource()
}

// RequestedAmounts returns all that a request takes, its pod slot and its devices included.
// An amount that depends on the grant is zero.
func RequestedAmounts(r *fit.Request) fit.Resources {
	requested := fit.Resources{fit.Pods: 1}
	maps.Copy(requested, r.Resources)
	if resource := DeviceResource(r); resource != "" {
		requested[resource] = amountTaken(r, gpu.Grant{}, resource)
	}
	return requested
}

// amountTaken returns what a request takes of one resource, given its devices.
func amountTaken(r *fit.Request, g gpu.Grant, resource string) int64 {
	amount, listed := r.Resources[resource]
	switch {
	case resource == fit.Pods && !listed:
		return 1
	case resource != DeviceResource(r):
		return amount
	case IsSizedByGrant(r):
		return g.Amount()
	}
	return max(int64(r.GPU.Count)*gpu.Whole+int64(r.GPU.Share), g.Amount())
}

func scoredAs(r *fit.Request, g gpu.Grant, resource string) int64 {
	if amount, ok := r.ScoreAs[resource]; ok && resource != fit.Pods {
		return amount
	}
	return amountTaken(r, g, resource)
}

// AmountHeld returns how much of a resource the placement holds.
func (p *Placement) AmountHeld(resource string) int64 {
	return amountTaken(p.Request, p.GPUs, resource)
}

// Requested returns what the node's placements hold of a resource.
func (n *Node) Requested(resource string) *big.Int {
	sum := new(big.Int)
	for _, p := range n.Placements {
		sum.Add(sum, big.NewInt(p.AmountHeld(resource)))
	}
	return sum
}

// Scored is Requested with the amounts that placements are scored as.
func (n *Node) Scored(resource string) *big.Int {
	sum := new(big.Int)
	for _, p := range n.Placements {
		sum.Add(sum, big.NewInt(scoredAs(p.Request, p.GPUs, resource)))
	}
	return sum
}

func (n *Node) isUnlimited(resource string) bool {
	_, listed := n.Capacity[resource]
	return resource == fit.Pods && !listed
}

// Capacity returns a node's capacity after overcommit.
func (c *Cluster) Capacity(n *Node, resource string) *big.Int {
	switch {
	case n.isUnlimited(resource):
		return big.NewInt(math.MaxInt32)
	case resource == n.DeviceResource():
		return big.NewInt(n.deviceCapacity())
	}
	overcommit := cmp.Or(n.Limits[resource].Overcommit, c.Limits[resource].Overcommit, 100)
	return percentOf(big.NewInt(n.Capacity[resource]), overcommit)
}

// Free returns the capacity less what is requested, which may be negative.
func (c *Cluster) Free(n *Node, resource string) *big.Int {
	return sub(c.Capacity(n, resource), n.Requested(resource))
}

// Balance returns what [fit.Cluster.Balance] should.
func (c *Cluster) Balance(n *Node, resource string) fit.Balance {
	return fit.Balance{Capacity: c.Capacity(n, resource).Int64(), Requested: n.Requested(resource).Int64(),
		Measured: n.Measured(resource), Room: c.Available(n, resource).Int64()}
}

// Resources returns, sorted, Pods and every resource that the node or one of
// its placements names.
func (n *Node) Resources() []string {
	names := slices.AppendSeq([]string{fit.Pods, n.DeviceResource()}, maps.Keys(n.Capacity))
	for _, p := range n.Placements {
		names = slices.AppendSeq(names, maps.Keys(RequestedAmounts(p.Request)))
	}
	slices.Sort(names)
	return slices.DeleteFunc(slices.Compact(names), func(name string) bool { return name == "" })
}
