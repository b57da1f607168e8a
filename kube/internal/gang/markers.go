package gang

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"

	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/snug/snug/kube/internal/collections"
	"github.com/snug/snug/kube/internal/object"
)

const (
	kueue    = "kueue.x-k8s.io/"
	lws      = "leaderworkerset.sigs.k8s.io/"
	jobSet   = "jobset.sigs.k8s.io/"
	yuniKorn = "yunikorn.apache.org/"
)

// A marker is the labels or annotations by which one scheduler or controller assigns a pod to a
// gang.
type marker struct {
	// name returns the name of the pod's group in its namespace, or "".
	name func(*v1.Pod) string
	// namesPodGroup is true if the name is that of a PodGroup object, which holds the constraints.
	namesPodGroup bool
	// restartsGroup is true if a controller restarts the whole group when one pod is lost.
	restartsGroup bool
	// size, if not nil, returns the unparsed minimum number of members that the pod declares.
	size func(*v1.Pod) string
	// addConstraints, if not nil, adds the pod's topology constraints.
	addConstraints func(*Membership, *v1.Pod)
}

// markers are in order of precedence. To add a scheduler, add a row here, to the
// comment on kube.Adapter.Gangs and to docs/kubernetes.md.
var markers = []marker{
	{name: nativeGroup, namesPodGroup: true},
	{name: fromAnnotations("scheduling.k8s.io/group-name", "scheduling.volcano.sh/group-name"), namesPodGroup: true}, // Volcano
	{name: kueueGroup, size: fromAnnotations(kueue + "pod-group-total-count"), addConstraints: (*Membership).addKueue},
	{name: fromLabels("scheduling.x-k8s.io/pod-group", "pod-group.scheduling.sigs.k8s.io"), namesPodGroup: true}, // coscheduling
	{name: fromLabels("pod-group.scheduling.sigs.k8s.io/name"), size: fromLabels("pod-group.scheduling.sigs.k8s.io/min-available")},
	{name: fromAnnotations(kaiPodGroupAnnotation), namesPodGroup: true}, // KAI
	{name: yuniKornApplication, size: yuniKornSize, addConstraints: (*Membership).addYuniKorn},
	{name: leaderWorkerGroup, restartsGroup: true, size: fromAnnotations(lws + "size"), addConstraints: (*Membership).addLeaderWorkerSet},
	{name: fromLabels(jobSet + "jobset-name"), restartsGroup: true, addConstraints: (*Membership).addJobSet},
}

// rankLabels hold a pod's index in its job, in order of precedence.
var rankLabels = []string{
	kueue + "pod-group-pod-index", "batch.kubernetes.io/job-completion-index", "training.kubeflow.org/replica-index",
	lws + "worker-index", "apps.kubernetes.io/pod-index",
}

func fromLabels(keys ...string) func(*v1.Pod) string {
	return func(pod *v1.Pod) string { return object.FirstValue(pod.Labels, keys...) }
}

func fromAnnotations(keys ...string) func(*v1.Pod) string {
	return func(pod *v1.Pod) string { return object.FirstValue(pod.Annotations, keys...) }
}

// A Membership holds the gang metadata of one pod.
type Membership struct {
	// group comes from the pod's first marker, and controller from its first marker with
	// restartsGroup. controller applies if group is not a gang.
	group, controller namedGroup
	podGroup          string // the key of the PodGroup that it names

	kai kaiPolicy // set even if the pod is in no gang

	whole       bool // every member is required
	preferred   string
	constraints collections.StringList // the name, level and size of each topology constraint

	labels     collections.StringList // alternating keys and values; set only if ranks or a PodGroup's selectors may read them
	rankLabel  string                 // the label with the pod's rank, if an annotation names one
	rankOffset int
	unmodelled collections.StringList
}

type namedGroup struct {
	key  string
	size int // 0 if not stated
}

// addConstraint requires the pod to share a domain of level with the other pods that give the same
// name. The empty name means the whole gang. If size is not 0, the constraint applies to each run
// of that many consecutive ranks.
func (m *Membership) addConstraint(name, level string, size int) {
	if level != "" {
		m.constraints.Append(name, level, strconv.Itoa(size))
	}
}

// readGangKey returns the key of the group that a pod names, or "".
func (s *Store) readGangKey(pod *v1.Pod) string {
	name := pod.Labels[s.gangLabel]
	for i := 0; name == "" && i < len(markers); i++ {
		name = markers[i].name(pod)
	}
	if name == "" {
		return ""
	}
	return object.NamespaceOf(pod) + "/" + name
}

// IsZero reports whether the pod names no gang.
func (m Membership) IsZero() bool { return m.group.key == "" }

// ReadMembership returns the membership of a defaulted pod, which is zero for a
// terminating one. It appends to notes the markers that it ignores.
func (s *Store) ReadMembership(pod *v1.Pod, notes *collections.StringList) (m Membership) {
	if pod.DeletionTimestamp != nil {
		return m
	}
	if key := s.readGangKey(pod); key != "" {
		m = readMarkers(pod, key, notes)
	}
	m.kai = readKAIPolicy(pod)
	return m
}

// readMarkers returns the membership of a pod in the gang with the given key.
func readMarkers(pod *v1.Pod, key string, notes *collections.StringList) (m Membership) {
	m.group.key = key
	for _, marker := range markers {
		name, size := marker.name(pod), readDeclaredSize(pod, marker, notes)
		switch {
		case marker.restartsGroup && name != "" && m.controller.key == "":
			m.controller, m.whole = namedGroup{pod.Namespace + "/" + name, size}, true
		case marker.namesPodGroup && name != "" && m.podGroup == "":
			m.podGroup = pod.Namespace + "/" + name
		case !marker.restartsGroup:
			m.group.size = cmp.Or(m.group.size, size)
		}
		if marker.addConstraints != nil {
			marker.addConstraints(&m, pod)
		}
	}
	if m.controller.key == key {
		m.group.size = cmp.Or(m.group.size, m.controller.size)
	}
	if m.podGroup != "" || m.constraints != "" {
		for _, key := range slices.Sorted(maps.Keys(pod.Labels)) {
			m.labels.Append(key, pod.Labels[key])
		}
	}
	return m
}

// readDeclaredSize returns the size that a pod gives its gang under a marker, or 0.
func readDeclaredSize(pod *v1.Pod, m marker, notes *collections.StringList) int {
	if m.size == nil {
		return 0
	}
	text := m.size(pod)
	n, ok := object.ParseCount(text)
	if !ok && text != "" { // not an error, because the pod must still be counted on its node
		notes.Appendf("gives the size of its gang as %.40q, which is not a count and is ignored", text)
	}
	return n
}

func nativeGroup(pod *v1.Pod) string {
	if group := pod.Spec.SchedulingGroup; group != nil {
		return ptr.Deref(group.PodGroupName, "")
	}
	return ""
}

func kueueGroup(pod *v1.Pod) string {
	return cmp.Or(pod.Labels[kueue+"pod-group-name"], object.FirstValue(pod.Annotations, kueue+"pod-group-name", kueue+"workload"))
}

// addKueue reads the constraints of Kueue's topology-aware scheduling. Each applies to one pod set,
// or to the pod sets of one group, and not to the whole workload.
func (m *Membership) addKueue(pod *v1.Pod) {
	set := cmp.Or(pod.Annotations[kueue+"podset-group-name"], pod.Labels[kueue+"podset"], pod.Annotations[kueue+"role-hash"])
	if set != "" {
		set = fmt.Sprintf("pod set %q", set)
	}
	m.addConstraint(set, pod.Annotations[kueue+"podset-required-topology"], 0)
	m.preferred = pod.Annotations[kueue+"podset-preferred-topology"]
	m.rankLabel = pod.Annotations[kueue+"pod-group-pod-index-label"]
	m.rankOffset, _ = object.ParseCount(pod.Annotations[kueue+"pod-index-offset"])

	if level := pod.Annotations[kueue+"podset-slice-required-topology"]; level != "" {
		m.addSlices(pod, set, level, pod.Annotations[kueue+"podset-slice-size"])
	}
	if text := pod.Annotations[kueue+"podset-slice-required-topology-constraints"]; text != "" {
		var layers []struct {
			Topology string      `json:"topology"`
			Size     json.Number `json:"size"`
		}
		if err := json.Unmarshal([]byte(text), &layers); err != nil {
			m.unmodelled.Append("Kueue's layers of slices, which cannot be read")
			return
		}
		for _, layer := range layers {
			m.addSlices(pod, set, layer.Topology, layer.Size.String())
		}
	}
}

func (m *Membership) addSlices(pod *v1.Pod, set, level, size string) {
	switch n, _ := object.ParseCount(size); {
	case n > 0:
		m.addConstraint(set, level, n)
	case size == "" && jobSetJobName(pod) != "": // a JobSet's slices are its Jobs by default
		m.addConstraint(jobSetJobName(pod), level, 0)
	default:
		m.unmodelled.Appendf("Kueue's slices of unknown size, each within one %q", level)
	}
}

// yuniKornApplication returns the application ID of a pod that is in a task group. A YuniKorn
// placeholder pod is not a member.
func yuniKornApplication(pod *v1.Pod) string {
	group := object.FirstValue(pod.Annotations, yuniKorn+"task-group-name", yuniKorn+"task-groups")
	if group == "" || cmp.Or(pod.Annotations[yuniKorn+"placeholder"], pod.Labels["placeholder"]) == "true" {
		return ""
	}
	return cmp.Or(pod.Labels[yuniKorn+"app-id"], pod.Annotations[yuniKorn+"app-id"],
		object.FirstValue(pod.Labels, "applicationId", "spark-app-selector"), pod.Annotations[yuniKorn+"task-group-name"])
}

// parseTaskGroups returns how many task groups a pod declares and the sum of their
// minimums, or false if they cannot be read.
func parseTaskGroups(pod *v1.Pod) (groups int, members int64, ok bool) {
	text := pod.Annotations[yuniKorn+"task-groups"]
	if text == "" {
		return 0, 0, false
	}
	var declared []struct {
		MinMember uint32 `json:"minMember"`
	}
	err := json.Unmarshal([]byte(text), &declared)
	for _, group := range declared {
		members += int64(group.MinMember)
	}
	return len(declared), members, err == nil
}

func yuniKornSize(pod *v1.Pod) string {
	if _, members, ok := parseTaskGroups(pod); ok {
		return strconv.FormatInt(members, 10)
	}
	return pod.Annotations[yuniKorn+"task-groups"]
}

// addYuniKorn requires every member of a gang with several task groups, because each group has its
// own minimum.
func (m *Membership) addYuniKorn(pod *v1.Pod) {
	if groups, _, _ := parseTaskGroups(pod); groups > 1 {
		m.whole = true
	}
}

// leaderWorkerGroup names one replica of a LeaderWorkerSet, as its leader is named.
func leaderWorkerGroup(pod *v1.Pod) string {
	name, index := pod.Labels[lws+"name"], object.FirstValue(pod.Labels, lws+"group-index", lws+"group-key")
	if name == "" || index == "" {
		return cmp.Or(name, index)
	}
	return name + "-" + index
}

func (m *Membership) addLeaderWorkerSet(pod *v1.Pod) {
	if name := leaderWorkerGroup(pod); name != "" {
		m.addConstraint(fmt.Sprintf("group %q", name), pod.Annotations[lws+"exclusive-topology"], 0)
		if index := pod.Labels[lws+"subgroup-index"]; index != "" {
			m.addConstraint(fmt.Sprintf("subgroup %q", name+"/"+index), pod.Annotations[lws+"subgroup-exclusive-topology"], 0)
		}
	}
}

func (m *Membership) addJobSet(pod *v1.Pod) {
	m.addConstraint(jobSetJobName(pod), pod.Annotations["alpha."+jobSet+"exclusive-topology"], 0)
}

// jobSetJobName names a pod's Job within its JobSet, or returns "".
func jobSetJobName(pod *v1.Pod) string {
	index := pod.Labels[jobSet+"job-index"]
	if index == "" {
		return ""
	}
	return fmt.Sprintf("job %q", pod.Labels[jobSet+"replicatedjob-name"]+"-"+index)
}
