package devices_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/kube"
)

func TestEditsSurviveLaterEvents(t *testing.T) {
	links, err := gpu.Box("bridged-8")
	require.NoError(t, err)
	rack := fit.Spread{TopologyKey: "rack", MaxSkew: 1, Soft: true}
	a := newAdapter(t, kube.Options{
		EditNode: func(_ *v1.Node, spec *fit.Node) error {
			spec.GPUs.Model, spec.GPUs.Links, spec.Capacity["licences"] = "mine", links, 4
			return nil
		},
		EditPod: func(pod *v1.Pod, r *fit.Request) error {
			r.Resources["licences"], r.Spread = int64(len(pod.Name)), []fit.Spread{rack}
			r.GPU.MinLink, r.GPU.Models = gpu.NVLink, []string{"mine"}
			return nil
		},
	})
	claim := newResourceClaim("c", exactRequest("gpu", 2))
	setAll[runtime.Object](t, a, largeNode("plugin", 8), largeNode("dra", 0), claim,
		replicaPod("p", "plugin", fit.GPU, "2"), replicaPod("pp", "plugin", fit.GPU, "2"), withClaim(replicaPod("ppp", ""), "", "c"))
	setAll(t, a, slicesOf("dra", gpuDriver, wholeGPUs("dra", 8), nil)...)
	setAll(t, a, deviceClasses()...)
	setAll[runtime.Object](t, a, largeNode("plugin", 8), largeNode("dra", 0),
		&v1.Namespace{Name: "default", Labels: map[string]string{"team": "a"}})

	for id := range a.Cluster().Nodes() {
		name := a.Cluster().NodeName(id)
		spec, _ := a.Cluster().Node(id)
		require.Equal(t, "mine", spec.GPUs.Model, name)
		require.Same(t, links, spec.GPUs.Links, name)
		require.EqualValues(t, 4, spec.Capacity["licences"], name)
	}
	for p := range a.Pods() {
		r, _ := a.Cluster().Request(p.Shape)
		require.Equal(t, gpu.Request{Count: 2, MinLink: gpu.NVLink, Models: []string{"mine"}}, r.GPU, p.Key)
		require.EqualValues(t, len(p.Name), r.Resources["licences"], p.Key)
		require.Len(t, r.Spread, 1, p.Key)
		require.Equal(t, "a", r.NamespaceLabels["team"], p.Key)
	}
}

func TestEditThatFailsRefusesTheObject(t *testing.T) {
	refusal := errors.New("no")
	a := newAdapter(t, kube.Options{
		EditNode: func(_ *v1.Node, spec *fit.Node) error { spec.Name = "other"; return nil },
		EditPod:  func(*v1.Pod, *fit.Request) error { return refusal },
	})
	require.EqualError(t, a.Set(largeNode("a", 0)), `Node "a": EditNode changed Node.Name: got "other", expected "a"`)
	require.ErrorIs(t, a.Set(replicaPod("p", "")), refusal)
	require.Zero(t, a.Cluster().NumNodes())
	require.Empty(t, a.Pending())
}
