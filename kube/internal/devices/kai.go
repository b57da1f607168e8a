package devices

import (
	"cmp"
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/kube/internal/collections"
)

// A KAI pod requests a share in its annotations. The pods on one card have the same GPU group, and
// a reservation pod of that group allocates the card from the device plugin.
const (
	kaiFraction       = "gpu-fraction"
	kaiMemory         = "gpu-memory" // in MiB
	kaiCardCount      = "gpu-fraction-num-devices"
	kaiGroupLabel     = "runai-gpu-group" // with the group as its value, or after a slash
	kaiCardAnnotation = "run.ai/reserve_for_gpu_index"
	kaiNamespace      = "kai-resource-reservation"

	// These annotations have the form kaiContainerPrefix + container name + suffix.
	kaiContainerPrefix = "nvidia.com/container."
	kaiRequestSuffix   = ".gpu-memory.request" // a quantity
	kaiLimitSuffix     = ".gpu-memory.limit"   // the default of the request
	kaiModeSuffix      = ".gpu-compute.mode"

	cardMemoryLabel = "nvidia.com/gpu.memory" // in MiB
	kaiMemoryStep   = 100                     // KAI rounds that down to a multiple of this
)

// AddCardMemory sets the memory of a device plugin's GPUs from the node's label, as KAI does.
func (t *Tracker) AddCardMemory(spec *fit.Node) {
	mib, err := strconv.ParseInt(spec.Labels[cardMemoryLabel], 10, 64)
	if mib > maxCardMiB {
		mib /= mebibyte // some releases of GPU feature discovery wrote bytes
	}
	if err != nil || mib < kaiMemoryStep || spec.GPUResource != fit.GPU || spec.GPUs.Cards != nil || spec.GPUs.Count > gpu.MaxDevices {
		return
	}
	spec.GPUs.Cards = t.internCards(slices.Repeat([]gpu.Card{{Memory: (mib - mib%kaiMemoryStep) * mebibyte}}, max(spec.GPUs.Count, 0)))
}

// addKAIShare turns a defaulted pod's KAI annotations into its request for GPUs.
func (a *Attributes) addKAIShare(pod *v1.Pod, r *fit.Request, unmodelled *collections.StringList) {
	fraction, memory := pod.Annotations[kaiFraction], pod.Annotations[kaiMemory]
	containerMemory, isSMSharing := readKAIContainerAnnotations(pod)
	if memory == "" && fraction == "" && len(containerMemory) > 0 {
		memory = containerMemory[0]
	}
	if fraction == "" && memory == "" {
		_, named := pod.Annotations[kaiCardAnnotation]
		if pod.Labels[kaiGroupLabel] != "" && r.GPU.Count == 1 && (named || pod.Namespace == kaiNamespace) {
			// The pods that share the card hold it, and the reservation pod exists only as long as
			// they do.
			r.GPU, r.GPUResource = gpu.Request{}, ""
			a.manager, a.reservation = managerKAI, true
		}
		return
	}
	if pod.Spec.SchedulerName == v1.DefaultSchedulerName && readKAIGroups(pod) == "" {
		return // the default scheduler ignores the annotations
	}
	share, ok := parseKAIRequest(fraction, memory, cmp.Or(pod.Annotations[kaiCardCount], "1"))
	if !ok || requestsGPUs(&r.GPU) || len(containerMemory) > 1 {
		unmodelled.Appendf("its KAI share: expected only a %s between 0 and 1, a %s in MiB, or one container's gpu-memory.request", kaiFraction, kaiMemory)
		return
	}
	r.GPU, r.GPUResource, a.manager = share, fit.GPU, managerKAI
	if isSMSharing {
		unmodelled.Append("its KAI compute mode sm-sharing")
		// Such a card accepts no time-sliced pod, so a placeholder holds all of it.
		if a.excludesTenants = readKAIGroups(pod) != ""; a.excludesTenants {
			r.GPU, r.GPUResource = gpu.Request{}, ""
		}
	}
}

// readKAIContainerAnnotations returns the GPU memory that each container of pod requests, in
// the format of the annotation gpu-memory, and whether any uses the compute mode sm-sharing.
func readKAIContainerAnnotations(pod *v1.Pod) (mebibytes []string, isSMSharing bool) {
	for key, value := range pod.Annotations {
		if !strings.HasPrefix(key, kaiContainerPrefix) {
			continue
		}
		container, isLimit := strings.CutSuffix(key, kaiLimitSuffix)
		if strings.HasSuffix(key, kaiRequestSuffix) || isLimit && pod.Annotations[container+kaiRequestSuffix] == "" {
			mebibytes = append(mebibytes, convertToMebibytes(value))
		}
		isSMSharing = isSMSharing || strings.HasSuffix(key, kaiModeSuffix) && value == "sm-sharing"
	}
	return mebibytes, isSMSharing
}

// memoryQuantityPattern excludes exponents, for which resource.ParseQuantity can take minutes.
var memoryQuantityPattern = regexp.MustCompile(`^\d{1,13}(\.\d{1,9})?([kMGT]|[KMGT]i)?$`)

// convertToMebibytes returns quantity in MiB, rounded up. An invalid quantity gives "0", which is no valid share.
func convertToMebibytes(quantity string) string {
	if !memoryQuantityPattern.MatchString(quantity) {
		return "0"
	}
	parsed, _ := resource.ParseQuantity(quantity) // the pattern has validated it
	return strconv.FormatFloat(math.Ceil(parsed.AsApproximateFloat64()/mebibyte), 'f', 0, 64)
}

func parseKAIRequest(fraction, memory, cards string) (r gpu.Request, ok bool) {
	var parts, mib int64
	if parseCount(cards, &parts) != nil || parts < 1 || parts > gpu.MaxDevices {
		return r, false
	}
	if parts > 1 {
		r.Parts = int(parts)
	}
	if fraction == "" {
		err := parseCount(memory, &mib)
		r.Memory = mib * mebibyte
		return r, err == nil && mib >= 1 && mib <= maxCardMiB
	}
	f, err := strconv.ParseFloat(fraction, 64)
	if err != nil || !(f > 0 && f < 1) || memory != "" {
		return r, false
	}
	r.Share = min(max(int(math.Round(f*gpu.Whole)), 1), gpu.Whole-1)
	return r, true
}

// readKAIGroups lists a pod's GPU groups, in order.
func readKAIGroups(pod *v1.Pod) (groups collections.StringList) {
	var names []string
	for key, value := range pod.Labels {
		if name, ok := strings.CutPrefix(key, kaiGroupLabel+"/"); ok {
			names = append(names, name)
		} else if key == kaiGroupLabel && value != "" {
			names = append(names, value)
		}
	}
	slices.Sort(names)
	groups.Append(slices.Compact(names)...)
	return groups
}

// A kaiCard is the card of one GPU group. KAI does not record its index, so the group keeps any
// index that no other group has.
type kaiCard struct {
	id   int
	name string // its UUID, or else the group
}

// assignKAICards gives each GPU group of a node's pods a card, if there are enough.
func (a *NodeAssignment) assignKAICards(pods []Pod) {
	names, hasTenants := map[string]string{}, map[string]bool{}
	for _, p := range pods {
		if attributes := &p.Attributes; attributes.manager == managerKAI {
			for _, group := range p.Reported.kaiGroups.Items() {
				names[group], hasTenants[group] = cmp.Or(p.Reported.kaiCard, names[group]), hasTenants[group] || !attributes.reservation && !attributes.excludesTenants
			}
		}
	}
	free, cards := gpu.Set(1)<<a.state.Len()-1, map[string]kaiCard{}
	for group, card := range a.node.kaiCards {
		if _, exists := names[group]; exists && free.Has(card.id) {
			cards[group], free = card, free&^gpu.SetOf(card.id)
		}
	}
	for _, group := range slices.Sorted(maps.Keys(names)) {
		card, assigned := cards[group]
		if !assigned {
			if free == 0 {
				continue
			}
			card.id = slices.Collect(cmp.Or(free&a.state.Idle(), free).All())[0]
			free &^= gpu.SetOf(card.id)
		}
		card.name = cmp.Or(names[group], group)
		cards[group] = card
		if !hasTenants[group] {
			a.addPlaceholder("KAI reservation "+group, allocation{name: a.node.name, card: card.id, request: gpu.Request{Count: 1}}, fit.GPU)
		}
	}
	a.node.kaiCards = cards
}

func (a *NodeAssignment) assignKAIPod(p Pod, request *Request) (assignment Assignment) {
	groups := p.Reported.kaiGroups.Items()
	if !requestsGPUs(&request.gpu) || p.Reserved && groups == nil {
		return assignment
	}
	for _, group := range groups {
		if card, ok := a.node.kaiCards[group]; ok {
			assignment.grant.Devices, assignment.DeviceNames = assignment.grant.Devices|gpu.SetOf(card.id), append(assignment.DeviceNames, card.name)
		}
	}
	switch {
	case len(groups) != max(request.gpu.Parts, 1):
		return Assignment{unmodelledReason: "its KAI share, as it lacks a label " + kaiGroupLabel + " for each card"}
	case len(assignment.DeviceNames) != len(groups):
		return Assignment{unmodelledReason: "its KAI share, as its node has fewer GPUs than GPU groups"}
	case request.gpu.Memory > 0 && a.cards == nil:
		assignment.unmodelledReason = "its KAI share, as its node lacks the label " + cardMemoryLabel
	}
	return assignment
}
