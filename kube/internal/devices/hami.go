package devices

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/kube/internal/collections"
)

// HAMi advertises each card several times as nvidia.com/gpu, ten by default. It records the
// physical cards, and each pod's share of them, in annotations.
const (
	hamiNodeAnnotation   = "hami.io/node-nvidia-register"
	hamiPodAnnotation    = "hami.io/vgpu-devices-allocated"
	hamiCordonAnnotation = "hami.io/device-cordon" // of a node: the IDs of cards that accept no new pod
	hamiSchedulerName    = "hami-scheduler"

	// HAMiPolicyAnnotation lists a pod's card selection policies, of which only "mutex" affects feasibility.
	HAMiPolicyAnnotation = "hami.io/gpu-scheduler-policy"

	// A container asks for these on each of its cards.
	hamiMemory  v1.ResourceName = "nvidia.com/gpumem" // in MiB
	hamiPercent v1.ResourceName = "nvidia.com/gpumem-percentage"
	hamiCores   v1.ResourceName = "nvidia.com/gpucores" // in percent

	// hamiPriority is read by HAMi's runtime library, and ignored by its scheduler.
	hamiPriority = "nvidia.com/priority"

	hamiAllCores = 100
)

// hamiSelectors are the annotations by which a pod narrows HAMi's choice of cards.
var hamiSelectors = []string{
	"nvidia.com/use-gputype", "nvidia.com/nouse-gputype", "nvidia.com/use-gpuuuid", "nvidia.com/nouse-gpuuuid",
	"nvidia.com/numa-bind", "nvidia.com/vgpu-mode",
}

type hamiCard struct {
	ID      string `json:"id"`
	Index   int64  `json:"index"`
	Tenants int64  `json:"count"`
	MiB     int64  `json:"devmem"`
	Cores   int64  `json:"devcore"`
	Model   string `json:"type"`
	Mode    string `json:"mode"`
	Healthy bool   `json:"health"`

	cordoned bool
}

// hasUnmodelledMode reports whether c is partitioned by MIG, lent to other nodes, or limited by cgroups.
func (c hamiCard) hasUnmodelledMode() bool {
	return c.Mode != "" && c.Mode != "hami-core" && c.Mode != "mps"
}

// containsItem reports whether the comma-separated list contains item.
func containsItem(list, item string) bool {
	return slices.ContainsFunc(strings.Split(list, ","), func(s string) bool { return strings.TrimSpace(s) == item })
}

// A hamiNode is the parsed HAMi annotation of a node. It is zero if there is none.
type hamiNode struct {
	cards  []hamiCard // by device id
	scaled bool       // some do not have hamiAllCores
	err    error      // why the annotation cannot be used
}

// maxHAMiCards is the maximum number of cards for which package gpu tracks memory.
const maxHAMiCards = 16

// readHAMiNode reads the annotations of node, which was converted to spec.
func readHAMiNode(node *v1.Node, spec *fit.Node) hamiNode {
	if spec.GPUResource != fit.GPU {
		return hamiNode{}
	}
	cards, err := parseHAMiCards(node.Annotations[hamiNodeAnnotation])
	if err != nil {
		return hamiNode{err: err}
	}
	for i := range cards {
		cards[i].cordoned = containsItem(node.Annotations[hamiCordonAnnotation], cards[i].ID)
	}
	return hamiNode{cards: cards, scaled: slices.ContainsFunc(cards, func(c hamiCard) bool { return c.Cores != hamiAllCores })}
}

// parseHAMiCards reads a JSON array, or the older "id,count,devmem,devcore,type,numa,health:"
// for each card, in which an index and a mode may follow the health.
func parseHAMiCards(text string) (cards []hamiCard, err error) {
	if text = strings.TrimSpace(text); strings.HasPrefix(text, "[") {
		err = json.Unmarshal([]byte(text), &cards)
	} else {
		for _, fields := range splitHAMiRecords(text) {
			if len(fields) != 7 && len(fields) != 9 {
				return nil, fmt.Errorf("card %d has %d fields, expected 7 or 9", len(cards), len(fields))
			}
			c := hamiCard{ID: fields[0], Model: fields[4], Healthy: strings.EqualFold(fields[6], "true")}
			err = cmp.Or(err, parseCount(fields[1], &c.Tenants), parseCount(fields[2], &c.MiB), parseCount(fields[3], &c.Cores))
			if len(fields) == 9 {
				c.Mode, err = fields[8], cmp.Or(err, parseCount(fields[7], &c.Index))
			}
			cards = append(cards, c)
		}
	}
	if err != nil {
		return nil, err
	}
	if len(cards) > maxHAMiCards {
		return nil, fmt.Errorf("got %d cards, expected at most %d", len(cards), maxHAMiCards)
	}
	for i, c := range cards {
		switch {
		case c.ID == "" || slices.ContainsFunc(cards[:i], func(d hamiCard) bool { return d.ID == c.ID }):
			return nil, fmt.Errorf("card %d has an empty or duplicate id", i)
		case c.MiB < 1 || c.MiB > maxCardMiB || c.Tenants < 1:
			return nil, fmt.Errorf("card %q has devmem %d and count %d, expected 1 to %d MiB and at least 1", c.ID, c.MiB, c.Tenants, maxCardMiB)
		}
	}
	slices.SortStableFunc(cards, func(c, d hamiCard) int { return cmp.Compare(c.Index, d.Index) })
	return cards, nil
}

// splitHAMiRecords splits text into records at ":" and ";", and each record into fields at commas.
func splitHAMiRecords(text string) (records [][]string) {
	for record := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ':' || r == ';' }) {
		if strings.TrimSpace(record) == "" {
			continue
		}
		fields := strings.Split(record, ",")
		for i := range fields {
			fields[i] = strings.TrimSpace(fields[i])
		}
		records = append(records, fields)
	}
	return records
}

func parseCount(text string, dst *int64) error {
	n, err := strconv.ParseUint(text, 10, 31)
	if err != nil {
		return fmt.Errorf("%q is not a count", text)
	}
	*dst = int64(n)
	return nil
}

// maxTenants is the maximum number of pods on one card in package gpu.
const maxTenants = 255

// AddHAMiCards replaces the GPUs that a node lists by the cards of its annotation.
func (t *Tracker) AddHAMiCards(spec *fit.Node, node *v1.Node) {
	listed := readHAMiNode(node, spec).cards
	if len(listed) == 0 {
		return
	}
	spec.GPUs = gpu.Devices{Count: len(listed), Model: listed[0].Model}
	cards := make([]gpu.Card, len(listed))
	for id, c := range listed {
		cards[id] = gpu.Card{Memory: c.MiB * mebibyte, MaxTenants: int(min(c.Tenants, maxTenants))}
		if c.Model != spec.GPUs.Model {
			spec.GPUs.Model = ""
		}
		if !c.Healthy || c.cordoned || c.hasUnmodelledMode() {
			spec.GPUs.Unhealthy |= gpu.SetOf(id)
		}
	}
	spec.GPUs.Cards = t.internCards(cards)
	spec.Labels = labels.Merge(spec.Labels, labels.Set{ManagerLabel: string(managerHAMi)})
}

// addHAMiShare turns a defaulted pod's HAMi resources into its request for GPUs.
func (a *Attributes) addHAMiShare(pod *v1.Pod, r *fit.Request, unmodelled *collections.StringList) {
	var requests []gpu.Request
	shares := false
	for _, container := range slices.Concat(pod.Spec.Containers, pod.Spec.InitContainers) {
		if request, share := readHAMiRequest(container.Resources.Requests); requestsGPUs(&request) {
			requests, shares = append(requests, request), shares || share
		}
	}
	for _, key := range hamiSelectors {
		if _, ok := pod.Annotations[key]; ok && len(requests) > 0 {
			unmodelled.Appendf("its annotation %s", key)
		}
	}
	if len(requests) == 0 || r.GPUResource != "" && r.GPUResource != fit.GPU {
		return
	}
	if containsItem(pod.Annotations[HAMiPolicyAnnotation], "mutex") {
		unmodelled.Appendf("the policy mutex of its annotation %s", HAMiPolicyAnnotation)
	}
	delete(r.Resources, hamiPriority)
	if !shares {
		if pod.Spec.SchedulerName == hamiSchedulerName {
			a.manager = managerHAMi
		}
		return
	}
	for _, name := range []v1.ResourceName{hamiMemory, hamiPercent, hamiCores} {
		delete(r.Resources, string(name))
	}
	r.GPU, r.GPUResource, a.manager = requests[0], fit.GPU, managerHAMi
	if len(requests) > 1 {
		unmodelled.Appendf("the HAMi shares of %d more of its containers", len(requests)-1)
	}
}

// readHAMiRequest returns a container's request, and whether it uses any of HAMi's own resources. A
// request without memory takes all the memory of each card.
func readHAMiRequest(requests v1.ResourceList) (r gpu.Request, share bool) {
	amount := func(name v1.ResourceName, limit int64) int64 {
		q := requests[name]
		return min(q.Value(), limit)
	}
	// Excessive amounts are clamped to values that still fit no node.
	cards, memory := int(amount(fit.GPU, gpu.MaxDevices)), min(amount(hamiMemory, maxCardMiB+1)*mebibyte, (maxCardMiB+1)*mebibyte-1)
	percent, cores := amount(hamiPercent, 100), amount(hamiCores, hamiAllCores)
	if memory+percent+cores == 0 {
		return gpu.Request{Count: cards}, false
	}
	if cores == hamiAllCores {
		return gpu.Request{Count: max(cards, 1), Memory: memory}, true
	}
	r = gpu.Request{Share: int(cores) * gpu.Whole / hamiAllCores, Memory: memory}
	if memory == 0 {
		r.MemoryShare = int(cmp.Or(percent, 100)) * gpu.Whole / 100
	}
	if cards > 1 {
		r.Parts = cards
	}
	return r, true
}

// parseAllocations reads a pod's annotation: "id,type,MiB,cores:" for each card, and ";"
// after each container.
func (n hamiNode) parseAllocations(text string) (allocations []allocation, err error) {
	for _, fields := range splitHAMiRecords(text) {
		if len(fields) < 4 {
			return nil, fmt.Errorf("a card has %d fields, expected 4", len(fields))
		}
		if fields[0] == "" {
			continue // a container without cards
		}
		var mib, cores int64
		if err := cmp.Or(parseCount(fields[2], &mib), parseCount(fields[3], &cores)); err != nil {
			return nil, err
		}
		held := allocation{name: fields[0], card: slices.IndexFunc(n.cards, func(c hamiCard) bool { return c.ID == fields[0] })}
		if held.card < 0 {
			return nil, fmt.Errorf("its node has no card %q", fields[0])
		}
		if c := n.cards[held.card]; c.hasUnmodelledMode() {
			return nil, fmt.Errorf("the card %q has the mode %q", c.ID, c.Mode)
		}
		held.request = gpu.Request{Count: 1}
		if cores < hamiAllCores {
			held.request = gpu.Request{Share: int(cores) * gpu.Whole / hamiAllCores, Memory: max(min(mib, maxCardMiB)*mebibyte, 1)}
		}
		allocations = append(allocations, held)
	}
	if allocations == nil {
		return nil, errors.New("it lists no card")
	}
	return allocations, nil
}

func (a *NodeAssignment) assignHAMiPod(p Pod, request *Request) (assignment Assignment) {
	allocations, err := a.node.hami.parseAllocations(p.Reported.hami)
	switch {
	case p.Reserved && err != nil:
		return assignment
	case len(a.node.hami.cards) == 0:
		return Assignment{unmodelledReason: "its HAMi share, as its node lacks the annotation " + hamiNodeAnnotation}
	case p.Reported.hami == "":
		return Assignment{unmodelledReason: "its HAMi share, as it lacks the annotation " + hamiPodAnnotation}
	case err != nil:
		return Assignment{unmodelledReason: fmt.Sprintf("its annotation %s, as %v", hamiPodAnnotation, err)}
	}
	for _, held := range allocations {
		assignment.DeviceNames = append(assignment.DeviceNames, held.name)
	}
	var matches bool
	if assignment.grant, matches = a.buildGrant(&request.gpu, allocations); matches {
		return assignment
	}
	for i, held := range allocations {
		a.addPlaceholder(fmt.Sprintf("HAMi share %s[%d]", p.Key, i), held, fit.GPU)
	}
	return Assignment{detached: true, unmodelledReason: "its HAMi shares, which are not those of one request", DeviceNames: assignment.DeviceNames}
}
