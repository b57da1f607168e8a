package manifest

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// BenchmarkRead reads a list of 2,000 pods as kubectl prints it.
func BenchmarkRead(b *testing.B) {
	const pod = `{"apiVersion":"v1","kind":"Pod","metadata":{"creationTimestamp":"2026-01-01T00:00:00Z","labels":{"app":"web","pod-template-hash":"5d9c7b"},` +
		`"name":"web-%d","namespace":"shop","ownerReferences":[{"apiVersion":"apps/v1","controller":true,"kind":"ReplicaSet","name":"web-5d9c7b","uid":"1"}],"uid":"2"},` +
		`"spec":{"containers":[{"env":[{"name":"MODE","value":"production"}],"image":"example.com/web:1.2","name":"main","ports":[{"containerPort":80,"protocol":"TCP"}],` +
		`"resources":{"limits":{"memory":"1Gi"},"requests":{"cpu":"500m","memory":"1Gi"}},"volumeMounts":[{"mountPath":"/etc/web","name":"config"}]}],"nodeName":"a",` +
		`"tolerations":[{"effect":"NoExecute","key":"node.kubernetes.io/not-ready","operator":"Exists","tolerationSeconds":300}],"volumes":[{"configMap":{"name":"web"},"name":"config"}]},` +
		`"status":{"conditions":[{"lastTransitionTime":"2026-01-01T00:00:00Z","status":"True","type":"Ready"}],"containerStatuses":[{"name":"main","ready":true}],"phase":"Running"}}`
	items := make([]string, 2000)
	for i := range items {
		items[i] = fmt.Sprintf(pod, i)
	}
	list := `{"apiVersion":"v1","items":[` + strings.Join(items, ",") + `],"kind":"List"}`
	for _, input := range []struct{ format, text string }{{"json", indentJSON(list)}, {"yaml", convertToYAML(list)}} {
		b.Run("format="+input.format, func(b *testing.B) {
			b.SetBytes(int64(len(input.text)))
			for b.Loop() {
				require.NoError(b, new(Dump).Read("f", strings.NewReader(input.text)))
			}
		})
	}
}
