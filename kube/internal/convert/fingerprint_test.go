package convert

import (
	"fmt"
	"reflect"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/kube/internal/devices"
	"github.com/snug/snug/kube/internal/gang"
	"github.com/snug/snug/kube/internal/kubetest"
	"github.com/snug/snug/kube/internal/schedulerconfig"
	"github.com/snug/snug/kube/internal/volumes"
)

// changeEachField makes each small change to v in turn, at any depth, calls check,
// and undoes it. Empty pointers, slices and maps are filled on the way down.
func changeEachField(v reflect.Value, path string, check func(path string)) {
	old := reflect.New(v.Type()).Elem()
	old.Set(v)
	defer v.Set(old)
	try := func(values ...any) {
		for _, value := range values {
			v.Set(reflect.ValueOf(value).Convert(v.Type()))
			check(path)
		}
	}
	switch v.Interface().(type) {
	case resource.Quantity:
		try(resource.MustParse("7"), resource.MustParse("7001m"), resource.MustParse("7000500u"), resource.MustParse("-1"), resource.MustParse("1e18"))
		return
	case metav1.Time:
		try(metav1.NewTime(time.Unix(7, 0)))
		return
	case metav1.FieldsV1:
		return
	}
	switch v.Kind() {
	case reflect.Bool:
		try(!v.Bool())
	case reflect.Int32, reflect.Int64:
		try(0, 7)
	case reflect.String:
		try("", "other")
		try(significantValues[v.Type()]...)
	case reflect.Struct:
		for field, value := range v.Fields() {
			if field.IsExported() {
				changeEachField(value, path+"."+field.Name, check)
			}
		}
	case reflect.Pointer:
		v.SetZero()
		check(path)
		v.Set(old)
		if v.IsNil() {
			v.Set(reflect.New(v.Type().Elem()))
		}
		check(path)
		changeEachField(v.Elem(), path, check)
	case reflect.Slice:
		v.SetZero()
		check(path)
		v.Set(old)
		if v.Len() == 0 {
			v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		}
		check(path)
		for i := range v.Len() {
			changeEachField(v.Index(i), fmt.Sprintf("%s[%d]", path, i), check)
		}
	case reflect.Map:
		v.SetZero()
		check(path)
		v.Set(reflect.MakeMap(v.Type()))
		check(path)
		for _, key := range append(old.MapKeys(), reflect.ValueOf("cpu").Convert(v.Type().Key())) {
			value := reflect.New(v.Type().Elem()).Elem()
			changeEachField(value, fmt.Sprintf("%s[%s]", path, key), func(path string) {
				v.Set(reflect.MakeMap(v.Type()))
				for k, e := range old.Seq2() {
					v.SetMapIndex(k, e)
				}
				v.SetMapIndex(key, value)
				check(path)
			})
		}
	}
}

// meaningful has values that conversion tells apart from any other, by type.
var significantValues = map[reflect.Type][]any{
	reflect.TypeFor[v1.PodConditionType]():           {v1.PodReady, v1.PodResizePending, v1.DisruptionTarget, v1.PodScheduled, v1.ContainersReady},
	reflect.TypeFor[v1.ConditionStatus]():            {v1.ConditionTrue, v1.ConditionFalse},
	reflect.TypeFor[v1.ContainerRestartPolicy]():     {v1.ContainerRestartPolicyAlways},
	reflect.TypeFor[v1.ContainerRestartRuleAction](): {v1.ContainerRestartRuleActionRestartAllContainers},
	reflect.TypeFor[v1.NodeInclusionPolicy]():        {v1.NodeInclusionPolicyHonor, v1.NodeInclusionPolicyIgnore},
	reflect.TypeFor[v1.PodPhase]():                   {v1.PodPending, v1.PodRunning},
}

// elaborate adds to kubetest.PodManifest what makes conversion read further fields.
const extendedManifest = `
metadata: {annotations: {cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes: tmp, scheduling.k8s.io/group-name: g}}
spec:
  hostNetwork: true
  priority: null
  affinity:
    podAffinity:
      requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: rack, matchLabelKeys: [app], mismatchLabelKeys: [app], labelSelector: {}}]
  topologySpreadConstraints: [{maxSkew: 1, topologyKey: rack, whenUnsatisfiable: DoNotSchedule, matchLabelKeys: [app], labelSelector: {}}]
  initContainers: [{name: init, ports: [{containerPort: 81}]}]
  resources: {requests: {cpu: 1}}
  resourceClaims: [{name: gpu, resourceClaimTemplateName: one}]
status:
  conditions: [{type: PodResizePending, reason: Infeasible}, {type: Ready, status: "True"}]
  containerStatuses: [{name: web, allocatedResources: {memory: 1Gi}}]
  initContainerStatuses: [{name: init}]`

// If this fails, conversion reads a field that the fingerprint leaves out. Add it
// there or, if it differs between replicas, keep it in the pod and not its traits.
func TestFingerprintCoversConversion(t *testing.T) {
	config, err := schedulerconfig.New(schedulerconfig.Strategy{})
	require.NoError(t, err)
	converter := &Converter{
		Config: config, DeviceResources: []string{fit.GPU},
		Volumes: volumes.NewStore(), Devices: devices.NewTracker(fit.NewCluster(), []string{fit.GPU}, nil), Gangs: gang.NewStore("", ""),
	}
	var fingerprinter Fingerprinter
	for _, variant := range []string{"", extendedManifest} {
		for _, node := range []string{"", "n0"} {
			pod := kubetest.ReplicaStates(kubetest.Decode[v1.Pod](t, kubetest.PodManifest), 0, node)[1]
			require.NoError(t, yaml.Unmarshal([]byte(variant), pod))
			if variant != "" && node == "" {
				pod.UID = ""
			}
			for _, prefix := range perPodAnnotations {
				pod.Annotations[prefix] = "x"
			}
			if variant != "" {
				pod.Spec.Volumes = []v1.Volume{{Name: "tmp", Ephemeral: &v1.EphemeralVolumeSource{}}}
			} else if node == "" {
				pod.Spec.Volumes = nil // they have hundreds of fields, and the bound pod has changed them
			}
			checkFingerprint(t, pod, fingerprinter.HashPod, converter.ConvertPod)
		}
	}
	for _, allocatable := range []bool{true, false} {
		node := kubetest.Decode[v1.Node](t, kubetest.NodeManifest)
		if !allocatable {
			node.Status.Capacity, node.Status.Allocatable = node.Status.Allocatable, nil
		}
		checkFingerprint(t, node, fingerprinter.HashNode, func(n *v1.Node) (fit.Node, error) {
			spec, err := converter.ConvertNode(n)
			spec.Name = ""
			return spec, err
		})
	}
}

// checkFingerprint requires that the changes to obj that give one fingerprint also
// give one result.
func checkFingerprint[T, R any](t *testing.T, obj *T, sum func(*T) (Fingerprint, bool), convert func(*T) (R, error)) {
	type outcome struct {
		path, text string
	}
	_, err := convert(obj)
	require.NoError(t, err)
	outcomes := map[Fingerprint]outcome{}
	check := func(path string) {
		key, exact := sum(obj)
		if !exact {
			return
		}
		// Printing treats empty and nil maps alike, as compiling does.
		result, err := convert(obj)
		now := outcome{path, fmt.Sprintf("%+v", result)}
		if err != nil {
			now.text = "an error"
		}
		if before, ok := outcomes[key]; ok && before.text != now.text {
			require.Equal(t, before.text, now.text, "changing %s and changing %s give one fingerprint", before.path, path)
		}
		outcomes[key] = now
	}
	check("nothing")
	changeEachField(reflect.ValueOf(obj).Elem(), "", check)
	require.Greater(t, len(outcomes), 20)
}
