package gen

import (
	"strconv"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
)

var (
	apps       = []string{"web", "db", "cache"}
	namespaces = []string{"", "", "", "prod"}
)

// Request draws a request.
func (g *Gen) Request() fit.Request {
	r := fit.Request{Resources: g.Amounts()}
	if g.drawFeature(Scalars, 4) {
		r.ScoreAs = fit.Resources{One(g, "cpu", "memory", scalars[1]): g.drawAmount(One[int64](g, 0, 1, 100, 200<<20))}
	}
	g.drawDeviceRequest(&r)
	g.drawNodeRules(&r)
	if g.Features&(Relations|Preferences) != 0 {
		g.drawInterPodRules(&r)
	}
	if g.drawFeature(Waivers, 4) {
		r.Waive = 1<<g.IntN(15) | One(g, 0, 0, fit.RuleHeadroom, fit.Rule(1)<<g.IntN(15))
	}
	if g.drawFeature(Waivers, 10) {
		r.Unchecked = []string{One(g, "cpu", fit.Pods, fit.GPU, scalars[1])}
	}
	g.drawAlignment(&r)
	return r
}

// Amounts draws a request's resources.
func (g *Gen) Amounts() fit.Resources {
	amounts := fit.Resources{
		"cpu":    g.drawAmount(One[int64](g, 0, 100, 500, 1000, 1000, 2000, 3300)),
		"memory": g.drawAmount(One[int64](g, 0, 256<<20, 1<<30, 2<<30, 5<<30+1)),
	}
	if g.drawFeature(Scalars, 4) {
		amounts[One(g, scalars...)] = g.drawAmount(One[int64](g, 1, 2, 5))
	}
	if g.drawFeature(Scalars, 12) {
		amounts[fit.Pods] = One[int64](g, 0, 2)
	}
	return amounts
}

func (g *Gen) drawDeviceRequest(r *fit.Request) {
	if !g.drawFeature(GPUs|OddGPUs, 3) {
		return
	}
	r.GPU = (gpu.Request{Count: One(g, 1, 1, 2, 4)})
	if g.OneIn(2) {
		r.GPU = gpu.Request{Share: One(g, 250, 400, 500, 600, 999)}
	}
	if g.drawFeature(OddGPUs, 2) {
		switch g.IntN(5) {
		case 0:
			r.GPU = gpu.Request{Count: 2, MinLink: gpu.NVLink}
		case 1:
			r.GPU.Include = gpu.SetOf(g.IntN(3))
		case 2:
			r.GPU = gpu.Request{Profile: One(g, "1g.6gb", "2g.12gb", "1g.6gb+me")}
		case 3:
			r.GPU = gpu.Request{Count: gpu.MaxDevices + 1}
		default:
			r.GPUResource = OtherGPU
		}
	}
	g.drawCardRequest(&r.GPU)
	if g.OneIn(4) {
		r.GPU.Models = drawList(g, 2, func() string { return One(g, models...) })
	}
}

func (g *Gen) drawNodeRules(r *fit.Request) {
	if g.drawFeature(Selectors, 20) {
		r.NodeName = g.drawNodeName()
	}
	if g.drawFeature(Selectors, 6) {
		key := One(g, keys...)
		r.NodeSelector = map[string]string{key: One(g, values[key]...)}
	}
	if g.drawFeature(Selectors, 4) {
		r.NodeAffinity = drawList(g, 3, g.drawNodeTerm)
	}
	if g.drawFeature(Selectors, 10) {
		r.Constraints = drawList(g, 2, func() fit.Constraint {
			return fit.Constraint{Terms: drawList(g, 3, g.drawNodeTerm), Reason: One(g, "", "node(s) were far from the volume")}
		})
	}
	if g.drawFeature(Preferences, 3) {
		r.PreferredNodes = drawList(g, 3, func() fit.NodePreference { return fit.NodePreference{Weight: 1 + g.IntN(100), Term: g.drawNodeTerm()} })
	}
	if g.drawFeature(Taints, 2) {
		r.Tolerations = drawList(g, 3, func() fit.Toleration {
			return fit.Toleration{Key: One(g, "", "spot", "team", "node.kubernetes.io/unschedulable"), Value: One(g, "", "x"),
				Effect: One(g, "", "", One(g, effects...)), AnyValue: g.OneIn(2)}
		})
	}
}

// drawNodeName returns the name of a node drawn so far, or of the next one.
func (g *Gen) drawNodeName() string { return "n" + strconv.Itoa(g.IntN(g.nodeCount+1)) }

func (g *Gen) drawNodeTerm() (t fit.NodeTerm) {
	if !g.OneIn(4) {
		t.Labels = drawList(g, 2, func() fit.Requirement {
			switch key := One(g, keys...); g.IntN(6) {
			case 0:
				return fit.Requirement{Key: One(g, "rank", "rank", Zone), Operator: One(g, fit.Gt, fit.Lt), Values: []string{One(g, "-4", "1", "2", "30")}}
			case 1:
				return g.drawRequirement(Host, g.drawNodeName(), g.drawNodeName())
			default:
				return g.drawRequirement(key, values[key]...)
			}
		})
	}
	if g.OneIn(4) {
		t.Names = drawList(g, 4, g.drawNodeName)
	}
	if g.OneIn(6) {
		t.NotNames = drawList(g, 2, g.drawNodeName)
	}
	return t
}

func (g *Gen) drawRequirement(key string, values ...string) fit.Requirement {
	r := fit.Requirement{Key: key, Operator: One(g, fit.In, fit.In, fit.In, fit.In, fit.NotIn, fit.NotIn, fit.Exists, fit.DoesNotExist)}
	if r.Operator == fit.In || r.Operator == fit.NotIn {
		r.Values = drawList(g, 2, func() string { return One(g, values...) })
	}
	return r
}

func (g *Gen) drawInterPodRules(r *fit.Request) {
	r.Namespace, r.Terminating = One(g, namespaces...), g.OneIn(12)
	r.NamespaceLabels = map[string]string{"name": r.Namespace}
	r.Labels = map[string]string{}
	if !g.OneIn(8) {
		r.Labels["app"] = One(g, apps...)
	}
	if g.OneIn(3) {
		r.Labels["version"] = One(g, "1", "2")
	}
	term := func() fit.Term { return g.drawTerm(r) }
	if g.drawFeature(Relations, 6) {
		r.Ports = drawList(g, 2, func() fit.Port {
			return fit.Port{Number: One(g, 80, 443), Protocol: One(g, "", "TCP", "UDP"), IP: One(g, "", "0.0.0.0", "192.0.2.1", "192.0.2.2", "::")}
		})
	}
	if g.drawFeature(Relations, 6) {
		r.Affinity = drawList(g, 2, term)
	}
	if g.drawFeature(Relations, 6) {
		r.AntiAffinity = drawList(g, 2, term)
	}
	if g.drawFeature(Relations, 3) {
		r.Spread = drawList(g, 2, func() fit.Spread { return g.drawSpread(r, false, false) })
	}
	if g.drawFeature(Preferences, 3) {
		r.Preferred = drawList(g, 2, func() fit.Preference { return fit.Preference{Weight: One(g, -100, -7, 1, 30, 100), Term: term()} })
	}
	if g.drawFeature(Preferences, 2) {
		optional := g.OneIn(3)
		r.Spread = append(r.Spread, drawList(g, 2, func() fit.Spread { return g.drawSpread(r, true, optional) })...)
	}
}

// drawSelector most often picks the request's own app.
func (g *Gen) drawSelector(r *fit.Request) []fit.Requirement {
	switch app, ok := r.Labels["app"]; {
	case ok && g.OneIn(2):
		return []fit.Requirement{{Key: "app", Operator: fit.In, Values: []string{app}}}
	case g.OneIn(8):
		return nil
	case g.OneIn(10):
		return []fit.Requirement{{Key: "version", Operator: One(g, fit.Gt, fit.Lt), Values: []string{One(g, "1", "2")}}}
	case g.OneIn(4):
		return []fit.Requirement{g.drawRequirement("version", "1", "2"), g.drawRequirement("app", apps...)}
	}
	return []fit.Requirement{g.drawRequirement("app", apps...)}
}

func (g *Gen) drawTerm(r *fit.Request) fit.Term {
	t := fit.Term{Selector: g.drawSelector(r), TopologyKey: One(g, Host, Host, Zone, Rack), AllNamespaces: g.OneIn(8)}
	if g.OneIn(6) {
		t.Namespaces = drawList(g, 2, func() string { return One(g, namespaces...) })
	}
	if g.OneIn(6) {
		t.NamespaceSelector = []fit.Requirement{g.drawRequirement("name", namespaces...)}
	}
	return t
}

func (g *Gen) drawSpread(r *fit.Request, soft, keyOptional bool) fit.Spread {
	s := fit.Spread{Selector: g.drawSelector(r), TopologyKey: One(g, Host, Zone, Zone, Rack), MaxSkew: One(g, 1, 1, 2, 5),
		Soft: soft, KeyOptional: keyOptional, IgnoreNodeAffinity: g.OneIn(3), HonorTaints: g.OneIn(3)}
	if !soft && g.OneIn(4) {
		s.MinDomains = 1 + g.IntN(4)
	}
	return s
}
