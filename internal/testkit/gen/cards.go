package gen

import "github.com/snug/snug/gpu"

// drawCards may give numbered devices memory, caps and classes, and make one unhealthy.
func (g *Gen) drawCards(d *gpu.Devices) {
	if g.Features&Cards == 0 || d.Count == 0 || d.Count > gpu.MaxDevices {
		return
	}
	if g.OneIn(3) {
		d.Unhealthy = gpu.SetOf(g.IntN(d.Count), g.IntN(d.Count))
	}
	if g.OneIn(4) {
		return
	}
	draw := func() gpu.Card {
		return gpu.Card{Memory: One[int64](g, 0, 24, 24, 80, 81), MaxTenants: One(g, 0, 0, 2, 3), Classes: One(g, nil, []string{"fast"})}
	}
	cards, usual := make([]gpu.Card, d.Count), draw()
	for i := range cards {
		cards[i] = usual
		if g.OneIn(4) {
			cards[i] = draw()
		}
	}
	var err error
	d.Cards, err = gpu.NewCards(cards...)
	must(err)
}

// drawCardRequest may make a request one that depends on what drawCards draws.
func (g *Gen) drawCardRequest(r *gpu.Request) {
	if !g.drawFeature(Cards, 2) {
		return
	}
	switch g.IntN(6) {
	case 0, 1:
		*r = gpu.Request{Memory: One[int64](g, 1, 8, 8, 20, 60), Share: One(g, 0, 0, 100, 600), Parts: One(g, 0, 0, 1, 2)}
	case 2:
		*r = gpu.Request{MemoryShare: One(g, 100, 500, gpu.Whole), Share: One(g, 0, 300), Parts: One(g, 0, 0, 2)}
	case 3:
		*r = One(g, gpu.Request{Share: 500, Parts: 2}, gpu.Request{Share: 250, Parts: 3}, gpu.Request{Count: 1, Memory: 40})
	case 4:
		r.Class = "fast"
	default:
		profiles := drawList(g, 3, func() string { return One(g, "1g.6gb", "1g.6gb", "2g.12gb", "1g.6gb+me") })
		*r = gpu.Request{Profiles: profiles, OneDevice: g.OneIn(3)}
	}
}
