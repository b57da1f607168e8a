package convert

import (
	"crypto/sha256"
	"encoding/binary"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/nodedeclaredfeatures/features"
	featuretypes "k8s.io/component-helpers/nodedeclaredfeatures/types"

	"github.com/snug/snug/kube/internal/devices"
	"github.com/snug/snug/kube/internal/object"
)

// A Fingerprint is a hash of every field that conversion reads of a pod or a node, so objects with
// equal fingerprints convert to equal results. It omits what differs between replicas: names,
// times, addresses and the node that a pod is on.
//
// When conversion reads another field, add that field here. TestFingerprintCoversConversion changes
// each field in turn to check this.
type Fingerprint [sha256.Size]byte

// A Fingerprinter computes fingerprints in reusable buffers, without allocating. Between calls the
// buffers refer to no object.
type Fingerprinter struct {
	buffer  []byte
	entries []mapEntry
	info    featuretypes.PodInfo
	inexact bool // another object could have the same encoding
}

// A mapEntry is an element of a map of strings or of quantities.
type mapEntry struct {
	key, value string
	milli      int64
}

// HashPod returns pod's fingerprint, or false if it cannot be encoded exactly.
func (f *Fingerprinter) HashPod(pod *v1.Pod) (Fingerprint, bool) {
	f.writeStrings(pod.Namespace)
	f.writeFlags(object.IsPersisted(pod), pod.DeletionTimestamp != nil)
	f.writeStringMap(pod.Labels, nil)
	f.writeStringMap(pod.Annotations, isPerPodAnnotation)
	f.writeInt(int64(len(pod.OwnerReferences)))
	for i := range pod.OwnerReferences {
		owner := &pod.OwnerReferences[i]
		f.writeStrings(owner.APIVersion, owner.Kind, owner.Name)
		f.writeFlags(owner.Controller != nil && *owner.Controller)
	}
	f.writePodSpec(&pod.Spec)
	f.writeVolumes(pod)
	f.writePodStatus(&pod.Status)
	return f.finishHash()
}

// HashNode returns node's fingerprint, or false if it cannot be encoded exactly.
func (f *Fingerprinter) HashNode(node *v1.Node) (Fingerprint, bool) {
	f.writeStringMap(node.Labels, nil)
	f.writeStringMap(node.Annotations, nil)
	f.writeFlags(node.Spec.Unschedulable)
	f.writeInt(int64(len(node.Spec.Taints)))
	for _, t := range node.Spec.Taints {
		f.writeStrings(t.Key, t.Value, string(t.Effect))
	}
	f.writeQuantities(node.Status.Allocatable)
	if node.Status.Allocatable == nil {
		f.writeQuantities(node.Status.Capacity)
	}
	return f.finishHash()
}

func (f *Fingerprinter) finishHash() (Fingerprint, bool) {
	sum, exact := sha256.Sum256(f.buffer), !f.inexact
	f.buffer, f.inexact = f.buffer[:0], false
	return sum, exact
}

// perPodAnnotations are the prefixes of annotations that conversion ignores and that differ between
// replicas. A prefix that is missing here only causes cache misses.
var perPodAnnotations = []string{
	v1.LastAppliedConfigAnnotation, v1.PodDeletionCost,
	"cni.projectcalico.org/", "k8s.v1.cni.cncf.io/", "k8s.ovn.org/", "ovn.kubernetes.io/", "vpc.amazonaws.com/",
	"hami.io/",
}

func isPerPodAnnotation(key string) bool {
	return key != devices.HAMiPolicyAnnotation && slices.ContainsFunc(perPodAnnotations, func(prefix string) bool { return strings.HasPrefix(key, prefix) })
}

func (f *Fingerprinter) writePodSpec(spec *v1.PodSpec) {
	f.writeStrings(spec.SchedulerName, spec.PriorityClassName, string(spec.RestartPolicy))
	f.writeFlags(spec.NodeName != "", spec.HostNetwork, spec.Priority != nil, spec.Resources != nil, spec.SchedulingGroup != nil)
	writeOptionalString(f, spec.RuntimeClassName)
	writeOptionalString(f, spec.PreemptionPolicy)
	f.writeContainers(spec.InitContainers)
	f.writeContainers(spec.Containers)
	f.writeQuantities(spec.Overhead)
	if spec.Resources != nil {
		f.writeRequirements(spec.Resources)
	}
	if spec.SchedulingGroup != nil {
		writeOptionalString(f, spec.SchedulingGroup.PodGroupName)
	}
	f.writeStringMap(spec.NodeSelector, nil)
	f.writeAffinity(spec.Affinity)
	writeEach(f, spec.Tolerations, func(t *v1.Toleration) { f.writeStrings(t.Key, string(t.Operator), t.Value, string(t.Effect)) })
	writeEach(f, spec.SchedulingGates, func(g *v1.PodSchedulingGate) { f.writeStrings(g.Name) })
	writeEach(f, spec.ResourceClaims, func(c *v1.PodResourceClaim) { f.writeMessage(c) })
	writeEach(f, spec.TopologySpreadConstraints, f.writeSpread)

	// Kubernetes decides which fields these features read, so their results are hashed instead of
	// the fields.
	f.info.Spec = spec
	for _, feature := range features.AllFeatures {
		f.writeFlags(feature.InferForScheduling(&f.info))
	}
	f.info.Spec = nil
}

func (f *Fingerprinter) writeContainers(containers []v1.Container) {
	writeEach(f, containers, func(c *v1.Container) {
		f.writeStrings(c.Name, c.Image)
		writeOptionalString(f, c.RestartPolicy)
		f.writeRequirements(&c.Resources)
		writeEach(f, c.Ports, func(p *v1.ContainerPort) { f.writeMessage(p) })
	})
}

func (f *Fingerprinter) writeRequirements(r *v1.ResourceRequirements) {
	f.writeQuantities(r.Requests)
	f.writeQuantities(r.Limits)
}

func (f *Fingerprinter) writeVolumes(pod *v1.Pod) {
	writeEach(f, pod.Spec.Volumes, func(v *v1.Volume) {
		// The volume with the service account's token has a random name.
		if v.VolumeSource == (v1.VolumeSource{Projected: v.Projected}) {
			f.writeFlags(false)
			return
		}
		// Marshalling these sources would allocate, or write to a quantity in the pod.
		otherSources := v.VolumeSource
		otherSources.Projected, otherSources.DownwardAPI, otherSources.EmptyDir, otherSources.Ephemeral, otherSources.CSI = nil, nil, nil, nil, nil
		f.writeFlags(true, v.EmptyDir != nil, v.Ephemeral != nil, v.CSI != nil)
		f.writeStrings(v.Name)
		if v.EmptyDir != nil {
			f.writeStrings(string(v.EmptyDir.Medium))
		}
		if v.Ephemeral != nil {
			f.writeStrings(pod.Name) // its claim is named after the pod
		}
		if v.CSI != nil {
			f.writeStrings(v.CSI.Driver)
		}
		_, err := otherSources.MarshalToSizedBuffer(f.extendBuffer(otherSources.Size()))
		f.inexact = f.inexact || err != nil
	})
}

func (f *Fingerprinter) writeAffinity(a *v1.Affinity) {
	f.writeFlags(a != nil)
	if a == nil {
		return
	}
	f.writeFlags(a.NodeAffinity != nil, a.PodAffinity != nil, a.PodAntiAffinity != nil)
	if a.NodeAffinity != nil {
		f.writeMessage(a.NodeAffinity)
	}
	if p := a.PodAffinity; p != nil {
		f.writePodTerms(p.RequiredDuringSchedulingIgnoredDuringExecution, p.PreferredDuringSchedulingIgnoredDuringExecution)
	}
	if p := a.PodAntiAffinity; p != nil {
		f.writePodTerms(p.RequiredDuringSchedulingIgnoredDuringExecution, p.PreferredDuringSchedulingIgnoredDuringExecution)
	}
}

func (f *Fingerprinter) writePodTerms(required []v1.PodAffinityTerm, preferred []v1.WeightedPodAffinityTerm) {
	writeEach(f, required, f.writePodTerm)
	writeEach(f, preferred, func(p *v1.WeightedPodAffinityTerm) {
		f.writeInt(int64(p.Weight))
		f.writePodTerm(&p.PodAffinityTerm)
	})
}

func (f *Fingerprinter) writePodTerm(t *v1.PodAffinityTerm) {
	f.writeSelector(t.LabelSelector)
	f.writeSelector(t.NamespaceSelector)
	f.writeStrings(t.TopologyKey)
	f.writeStrings(t.Namespaces...)
	f.writeStrings(t.MatchLabelKeys...)
	f.writeStrings(t.MismatchLabelKeys...)
}

func (f *Fingerprinter) writeSpread(c *v1.TopologySpreadConstraint) {
	f.writeSelector(c.LabelSelector)
	f.writeStrings(c.TopologyKey, string(c.WhenUnsatisfiable))
	f.writeStrings(c.MatchLabelKeys...)
	f.writeInt(int64(c.MaxSkew))
	writeOptionalString(f, c.NodeAffinityPolicy)
	writeOptionalString(f, c.NodeTaintsPolicy)
	f.writeFlags(c.MinDomains != nil)
	if c.MinDomains != nil {
		f.writeInt(int64(*c.MinDomains))
	}
}

func (f *Fingerprinter) writeSelector(s *metav1.LabelSelector) {
	f.writeFlags(s != nil)
	if s != nil {
		f.writeStringMap(s.MatchLabels, nil)
		writeEach(f, s.MatchExpressions, func(e *metav1.LabelSelectorRequirement) { f.writeMessage(e) })
	}
}

func (f *Fingerprinter) writePodStatus(status *v1.PodStatus) {
	f.writeStrings(string(status.Phase), string(status.QOSClass), status.NominatedNodeName)
	f.writeFlags(status.Resources != nil)
	f.writeQuantities(status.AllocatedResources)
	if status.Resources != nil {
		f.writeRequirements(status.Resources)
	}
	writeEach(f, status.ExtraNodeAllocatableResources, func(extra *v1.ExtraNodeAllocatableResource) {
		f.writeStrings(extra.ContainerName)
		f.writeQuantities(extra.Requests)
	})
	writeEach(f, status.InitContainerStatuses, f.writeContainerStatus)
	writeEach(f, status.ContainerStatuses, f.writeContainerStatus)
	for i := range status.Conditions {
		switch c := &status.Conditions[i]; c.Type {
		case v1.PodScheduled, v1.PodInitialized, v1.PodReadyToStartContainers, v1.ContainersReady:
			// Every pod passes through these, and conversion ignores them.
		default:
			f.writeStrings(string(c.Type), string(c.Status), c.Reason)
		}
	}
}

func (f *Fingerprinter) writeContainerStatus(s *v1.ContainerStatus) {
	f.writeStrings(s.Name)
	f.writeQuantities(s.AllocatedResources)
	f.writeFlags(s.Resources != nil, s.State.Running != nil)
	if s.Resources != nil {
		f.writeRequirements(s.Resources)
	}
}

// The functions below encode values unambiguously: each value of variable length is prefixed with
// its length.

func (f *Fingerprinter) writeInt(n int64) { f.buffer = binary.AppendVarint(f.buffer, n) }

func (f *Fingerprinter) writeFlags(flags ...bool) {
	var bits int64
	for i, set := range flags {
		if set {
			bits |= 1 << i
		}
	}
	f.writeInt(bits)
}

func (f *Fingerprinter) writeStrings(list ...string) {
	f.writeInt(int64(len(list)))
	for _, s := range list {
		f.writeInt(int64(len(s)))
		f.buffer = append(f.buffer, s...)
	}
}

func writeOptionalString[S ~string](f *Fingerprinter, s *S) {
	if s == nil {
		f.writeStrings()
	} else {
		f.writeStrings(string(*s))
	}
}

func writeEach[T any](f *Fingerprinter, list []T, write func(*T)) {
	f.writeInt(int64(len(list)))
	for i := range list {
		write(&list[i])
	}
}

// A protoMessage is a part of an API object.
type protoMessage interface {
	Size() int
	MarshalToSizedBuffer([]byte) (int, error)
}

// writeMessage writes all of m. It must hold no map, because marshalling one allocates, and no
// quantity, because marshalling one writes to it.
func (f *Fingerprinter) writeMessage(m protoMessage) {
	_, err := m.MarshalToSizedBuffer(f.extendBuffer(m.Size()))
	f.inexact = f.inexact || err != nil
}

// extendBuffer writes the length n, and returns the next n bytes of the buffer for the caller to
// fill.
func (f *Fingerprinter) extendBuffer(n int) []byte {
	f.writeInt(int64(n))
	start := len(f.buffer)
	f.buffer = slices.Grow(f.buffer, n)[:start+n]
	return f.buffer[start:]
}

// writeStringMap writes the entries of m in order of key, except those for which skip, if not nil,
// returns true.
func (f *Fingerprinter) writeStringMap(m map[string]string, skip func(key string) bool) {
	for key, value := range m {
		if skip == nil || !skip(key) {
			f.entries = append(f.entries, mapEntry{key: key, value: value})
		}
	}
	f.flushEntries()
}

// maxExactQuantity is the largest quantity whose thousandths fit in an int64, rounded down.
const maxExactQuantity = 9e15

func (f *Fingerprinter) writeQuantities(list v1.ResourceList) {
	f.writeFlags(list != nil) // in a status, nil means "not reported"
	for name, q := range list {
		if estimate := q.AsApproximateFloat64(); !(estimate >= 0 && estimate < maxExactQuantity) {
			f.inexact = true
			continue
		}
		var milli resource.Quantity
		milli.SetMilli(q.MilliValue())
		f.inexact = f.inexact || q.Cmp(milli) != 0
		f.entries = append(f.entries, mapEntry{key: string(name), milli: milli.MilliValue()})
	}
	f.flushEntries()
}

func (f *Fingerprinter) flushEntries() {
	slices.SortFunc(f.entries, func(a, b mapEntry) int { return strings.Compare(a.key, b.key) })
	f.writeInt(int64(len(f.entries)))
	for _, e := range f.entries {
		f.writeStrings(e.key, e.value)
		f.writeInt(e.milli)
	}
	clear(f.entries)
	f.entries = f.entries[:0]
}
