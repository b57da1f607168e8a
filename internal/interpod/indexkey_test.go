package interpod

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/match"
)

// Each pair of a shape and a term that share a hook is compared once, so their number
// is the work of loading.
func TestOneChartInManyNamespacesLoadsInLinearTime(t *testing.T) {
	const namespaces = 500
	in := func(key, value string) match.Requirements {
		return match.Requirements{{Key: key, Op: match.In, Values: []string{value}}}
	}
	for name, target := range map[string]func(namespace string) Target{
		"by name":     func(ns string) Target { return Target{Selector: in("app", "web"), Namespaces: []string{ns, ns}} },
		"by label":    func(ns string) Target { return Target{Selector: in("app", "web"), NamespaceSelector: in("tenant", ns)} },
		"no selector": func(ns string) Target { return Target{Namespaces: []string{ns}} },
	} {
		var r Index
		view := ClusterView{MatchIndex: new(match.Index)}
		for shape := range namespaces {
			ns := fmt.Sprint("tenant-", shape)
			r.AddShape(view, shape, &Spec{
				Namespace: ns, Labels: map[string]string{"app": "web"}, NamespaceLabels: map[string]string{"tenant": ns},
				AntiAffinity: []Term{{Target: target(ns), Key: hostnameLabel}},
			}, match.SelectorSpec{}, nil)
		}
		pairs := 0
		for shape := range namespaces {
			assert.Len(t, r.AppendTermsWritten(nil, shape), 1, name)
			for h := range r.shapeIndex.Neighbors(containers.Left, shape) {
				for range r.termIndex.Neighbors(containers.Right, h) {
					pairs++
				}
			}
		}
		assert.LessOrEqual(t, pairs, 2*namespaces, name)
	}
}
