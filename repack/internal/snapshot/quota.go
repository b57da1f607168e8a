package snapshot

import (
	"math"

	"github.com/snug/snug/internal/containers"
)

// A QuotaUse is what one node of a type consumes of a limit that several types share. Row
// identifies the limit among all types, and Amount is positive.
type QuotaUse struct {
	Row           int
	Amount, Limit int64
}

// QuotaAmount returns what one node of the type consumes of the limit with index row.
func (t *NodeType) QuotaAmount(row int) int64 {
	for _, use := range t.Quotas {
		if use.Row == row {
			return use.Amount
		}
	}
	return 0
}

// MaxCount returns the number of nodes that Max and the quotas allow if no other type is added.
func (t *NodeType) MaxCount() int64 {
	count := int64(math.MaxInt64)
	if t.Max > 0 {
		count = int64(t.Max)
	}
	for _, use := range t.Quotas {
		count = min(count, use.Limit/use.Amount)
	}
	return count
}

// AllowsAnother reports whether Max and the quotas allow one more node, after count nodes of the
// type and a total consumption of used, which is indexed by row.
func (t *NodeType) AllowsAnother(count int, used []int64) bool {
	for _, use := range t.Quotas {
		if use.Amount > use.Limit || use.Row < len(used) && used[use.Row] > use.Limit-use.Amount {
			return false
		}
	}
	return t.Max == 0 || count < t.Max
}

// ConsumeQuotas adds one node of the type to *used, which is indexed by row and grows as needed.
func (t *NodeType) ConsumeQuotas(used *[]int64) {
	for _, use := range t.Quotas {
		containers.Extend(used, use.Row+1, 0)
		(*used)[use.Row] += use.Amount
	}
}
