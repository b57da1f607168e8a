package bound

import "github.com/snug/snug/repack/internal/binpack/vec"

// boundByMoves charges each closed bin one move for each of its items. Maximizing the saving within
// MaxMoves is then a knapsack problem, whose fractional optimum gives the bound.
func (f *Finder) boundByMoves() (bound float64) {
	p := f.p
	if p.MaxMoves == 0 {
		return 0
	}
	f.order = f.order[:0]
	for b, site := range p.Sites[:p.Existing] {
		if !site.Kept && site.Residents > 0 {
			f.order = append(f.order, vec.Ranked{Key: -float64(site.Cost) / float64(site.Residents), ID: int32(b)})
		}
	}
	vec.Sort(f.order)
	moves := p.MaxMoves
	for _, r := range f.order {
		site := &p.Sites[r.ID]
		moved := 0
		if int(site.Residents) <= p.MaxMoves {
			moved = min(moves, int(site.Residents))
		}
		moves -= moved
		bound += float64(-r.Key * float64(int(site.Residents)-moved))
	}
	return bound
}
