// Package kubetest has fixtures and checks for the tests of the adapter's packages.
package kubetest

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"
)

// Decode decodes a YAML manifest strictly.
func Decode[T any](t testing.TB, text string) *T {
	t.Helper()
	var obj T
	require.NoError(t, yaml.UnmarshalStrict([]byte(text), &obj))
	return &obj
}

// NodeManifest is a large node, as its kubelet reports it.
const NodeManifest = `
metadata: {name: n0, uid: n0, labels: {kubernetes.io/hostname: n0, topology.kubernetes.io/zone: east}}
spec: {taints: [{key: pool, value: web, effect: PreferNoSchedule}]}
status:
  allocatable: {cpu: 1000, memory: 10Ti, pods: 100000, nvidia.com/gpu: 8}
  conditions: [{type: Ready, status: "True"}]
  images: [{names: ["web@sha256:1", "web:1"], sizeBytes: 100000000}]`

// PodManifest is a pending pod of a Deployment, as an API server stores it.
const PodManifest = `
metadata:
  namespace: shop
  name: web
  uid: web
  labels: {app: web, pod-template-hash: 5d8f}
  annotations: {prometheus.io/scrape: "true"}
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: web-5d8f, uid: rs, controller: true}]
spec:
  schedulerName: default-scheduler
  priority: 0
  affinity:
    podAntiAffinity:
      preferredDuringSchedulingIgnoredDuringExecution:
      - {weight: 100, podAffinityTerm: {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: web}}}}
  containers:
  - name: web
    image: web:1
    ports: [{containerPort: 80, protocol: TCP}]
    resources: {requests: {cpu: 250m, memory: 1536Mi}, limits: {memory: 2Gi}}
  tolerations: [{key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 300}]
  volumes: [{name: tmp, emptyDir: {sizeLimit: 1Gi}}, {name: config, configMap: {name: web}}]
status: {phase: Pending, qosClass: Burstable}`

// ReplicaStates returns the states in which an API server sends replica i of a
// template: pending, bound and running. They share no memory.
func ReplicaStates(template *v1.Pod, i int, node string) [3]*v1.Pod {
	pending := template.DeepCopy()
	pending.Name = fmt.Sprintf("%s-with-a-name-as-long-as-real-ones-%05d", template.Name, i)
	pending.UID, pending.ResourceVersion, pending.CreationTimestamp = types.UID(pending.Name), "1", metav1.Unix(int64(i), 0)
	token := fmt.Sprintf("kube-api-access-%05d", i)
	pending.Spec.Volumes = append(pending.Spec.Volumes, v1.Volume{Name: token, Projected: &v1.ProjectedVolumeSource{}})
	pending.Spec.Containers[0].VolumeMounts = []v1.VolumeMount{{Name: token, MountPath: "/token"}}

	bound := pending.DeepCopy()
	bound.ResourceVersion, bound.Spec.NodeName = "2", node
	bound.Status.Conditions = []v1.PodCondition{{Type: v1.PodScheduled, Status: v1.ConditionTrue, LastTransitionTime: pending.CreationTimestamp}}

	running := bound.DeepCopy()
	running.ResourceVersion, running.Status.Phase, running.Status.PodIP = "3", v1.PodRunning, fmt.Sprint("10.0.", i/256, ".", i%256)
	running.Annotations["cni.projectcalico.org/podIP"] = running.Status.PodIP
	running.Status.Conditions = append(running.Status.Conditions, v1.PodCondition{Type: v1.PodReady, Status: v1.ConditionTrue})
	c := running.Spec.Containers[0].DeepCopy()
	running.Status.ContainerStatuses = []v1.ContainerStatus{{Name: c.Name, ContainerID: token, Resources: &c.Resources, AllocatedResources: c.Resources.Requests}}
	return [3]*v1.Pod{pending, bound, running}
}
