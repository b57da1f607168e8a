package dra

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	resourcev1 "k8s.io/api/resource/v1"

	"github.com/snug/snug/gpu"
)

// A DeviceID names a device.
type DeviceID struct {
	PoolID
	Name string
}

// A deviceModel is the way in which a device is modelled.
type deviceModel uint8

const (
	modelNone        deviceModel = iota
	modelWholeCard               // a GPU that one claim holds at a time
	modelSharedCard              // a GPU with consumable capacity
	modelMIGInstance             // a MIG instance
	modelCounted                 // any other device that is allocated exclusively
)

type device struct {
	*sliceDevice
	id     DeviceID
	taints []resourcev1.DeviceTaint // including those of DeviceTaintRules
	model  deviceModel

	card    int // -1 if the device is not part of a GPU
	profile string
	slices  uint8
}

// lookupAttribute returns an attribute by its full name, as constraints give it.
func (d *device) lookupAttribute(name string) (attribute, bool) {
	short, ownDomain := strings.CutPrefix(name, d.id.Driver+"/")
	var found attribute
	for _, handle := range d.attributes {
		if a := handle.Value(); a.name == name || ownDomain && a.name == short && found.name == "" {
			found = a
		}
	}
	return attribute{kind: found.kind, value: found.value}, found.kind > listAttribute
}

// driverAttribute returns the value of one of the driver's own attributes, or "".
func (d *device) driverAttribute(name string) string {
	a, _ := d.lookupAttribute(d.id.Driver + "/" + name)
	return a.value
}

// A Card is one GPU of an inventory.
type Card struct {
	Name   string
	Memory int64 // in bytes; 0 if it is not known

	devices  []*device
	counters *counters // if it is partitionable
}

// An Inventory is the immutable set of devices that one node can allocate.
type Inventory struct {
	// Cards lists the GPUs by id.
	Cards []Card
	// GPUs describes the cards, except their memory, classes and health.
	GPUs gpu.Devices
	// Tainted holds the cards all of whose devices are tainted.
	Tainted gpu.Set
	// Counted has the number of other devices that are not tainted, by driver.
	Counted map[string]int64

	reader            *Reader
	devices           []*device
	byID              map[DeviceID]*device
	isRemote          bool    // its devices are reachable from several nodes
	hasIncompletePool bool    // a pool is incomplete or invalid
	staticMIGCards    gpu.Set // the cards whose MIG instances are fixed
	canRepartition    bool
}

// Inventory collects the devices of node. pools has all slices of each pool that has a slice on the
// node. For the node "", it collects the devices that several nodes can reach.
func (r *Reader) Inventory(node string, pools [][]*Slice, rules []TaintRule) *Inventory {
	inv := &Inventory{Counted: map[string]int64{}, reader: r, byID: map[DeviceID]*device{}, isRemote: node == ""}
	sets := map[DeviceID]*counters{}
	for _, pool := range pools {
		kept, usable := selectCurrentSlices(pool, node)
		if inv.isRemote {
			kept = pool // the current slices differ from node to node
		} else if !usable {
			kept = nil
		}
		inv.hasIncompletePool = inv.hasIncompletePool || !usable
		for _, s := range kept {
			if s.Node == node {
				inv.addSlice(s, rules)
			}
			// Counter sets are modelled only if no other node's devices can consume them.
			if !slices.ContainsFunc(kept, func(s *Slice) bool { return s.Node != node }) {
				for _, set := range s.counterSets {
					sets[DeviceID{s.Pool, set.name}] = set.counters
				}
			}
		}
	}
	slices.SortStableFunc(inv.devices, func(a, b *device) int { return compareIDs(a.id, b.id) })
	if inv.isRemote {
		return inv
	}
	inv.findCards(sets)
	for _, d := range inv.devices {
		if !r.isGPU(d.id.Driver) && !d.capacities.shareable && len(d.consumes) == 0 {
			d.model = modelCounted
			if len(d.taints) == 0 {
				inv.Counted[d.id.Driver]++
			}
		}
	}
	return inv
}

func (inv *Inventory) addSlice(s *Slice, rules []TaintRule) {
	for i := range s.devices {
		d := &device{sliceDevice: &s.devices[i], id: DeviceID{s.Pool, s.devices[i].name}, taints: s.devices[i].taints, card: -1}
		for _, rule := range rules {
			if rule.selectsDevice(d.id) {
				d.taints = appendTaint(d.taints, rule.spec.Taint)
			}
		}
		inv.devices, inv.byID[d.id] = append(inv.devices, d), d
	}
}

// compareIDs orders IDs naturally, with gpu-2 before gpu-10.
func compareIDs(a, b DeviceID) int {
	return cmp.Or(strings.Compare(a.Driver, b.Driver), strings.Compare(a.Pool, b.Pool), cmp.Compare(len(a.Name), len(b.Name)), strings.Compare(a.Name, b.Name))
}

// maxMemory and maxCardsWithMemory are the limits of [gpu.NewCards].
const (
	maxMemory          = 1<<40 - 1
	maxCardsWithMemory = 16
)

// findCards groups the devices of the first GPU driver by card. The devices of any other GPU driver
// are not modelled, because a node has one kind of GPU.
func (inv *Inventory) findCards(sets map[DeviceID]*counters) {
	byCard, driver := map[DeviceID]*Card{}, ""
	for _, d := range inv.devices {
		// A vfio device is an alias of a card that is already listed.
		if !inv.reader.isGPU(d.id.Driver) || d.id.Driver != cmp.Or(driver, d.id.Driver) || d.driverAttribute("type") == "vfio" {
			continue
		}
		driver = d.id.Driver
		key, name := d.id, d.id.Name
		if before, _, isMIG := strings.Cut(name, "-mig-"); isMIG {
			name = before
		}
		var set *counters
		if len(d.consumes) > 0 {
			key.Name = d.consumes[0].name
			set = sets[key]
			key.Name = "counters " + key.Name
		} else if parent := d.driverAttribute("parentUUID"); parent != "" {
			key.Name = "parent " + parent
		}
		if byCard[key] == nil {
			byCard[key] = &Card{Name: name, counters: set}
		}
		byCard[key].devices = append(byCard[key].devices, d)
	}
	if len(byCard) > gpu.MaxDevices {
		return
	}
	for _, c := range slices.SortedFunc(maps.Values(byCard), func(a, b *Card) int {
		first, second := a.devices[0].id, b.devices[0].id
		return cmp.Or(compareIDs(DeviceID{first.PoolID, a.Name}, DeviceID{second.PoolID, b.Name}), compareIDs(first, second))
	}) {
		id := len(inv.Cards)
		for _, d := range c.devices {
			d.card = id
		}
		if !slices.ContainsFunc(c.devices, func(d *device) bool { return len(d.taints) == 0 }) {
			inv.Tainted |= gpu.SetOf(id)
		}
		inv.Cards = append(inv.Cards, *c)
	}
	if len(inv.Cards) > 0 {
		inv.describeCards()
	}
}

func (inv *Inventory) describeCards() {
	inv.GPUs = gpu.Devices{Count: len(inv.Cards), Model: inv.Cards[0].devices[0].driverAttribute("productName"), Links: inv.buildRootLinks()}
	for i := range inv.Cards {
		c := &inv.Cards[i]
		d := c.devices[0]
		if d.driverAttribute("productName") != inv.GPUs.Model {
			inv.GPUs.Model = ""
		}
		if len(inv.Cards) <= maxCardsWithMemory {
			c.Memory = c.totalMemory()
		}
		switch {
		case len(c.devices) > 1 || len(d.consumes) > 0 || d.driverAttribute("parentUUID") != "":
			// See partition.go.
		case !d.capacities.shareable:
			d.model = modelWholeCard
		case d.capacities.isModelledAsShares(c.Memory):
			d.model = modelSharedCard
		}
	}
	inv.modelPartitions()
}

// totalMemory returns the card's memory if one device represents the whole card, or else 0.
func (c *Card) totalMemory() int64 {
	for _, d := range c.devices {
		if name := d.capacities.memoryName(); name != "" && d.driverAttribute("parentUUID") == "" && d.driverAttribute("profile") == "" {
			if n, exact := toWholeNumber(d.capacities.byName[name].Value); exact && n <= maxMemory {
				return n
			}
		}
	}
	return 0
}

// pcieRoot is the standard attribute that names a device's PCIe root complex.
const pcieRoot = "resource.kubernetes.io/pcieRoot"

// RootLink is the link between cards under one PCIe root. The link between other cards is unknown.
const RootLink = gpu.PHB

// buildRootLinks returns the links that PCIe roots imply, or nil unless each card has one.
func (inv *Inventory) buildRootLinks() *gpu.Links {
	var roots []attribute
	var groups []int // for each card, the first with the same root
	for _, c := range inv.Cards {
		root, ok := c.devices[0].lookupAttribute(pcieRoot)
		if !ok || len(inv.Cards) > maxCardsWithMemory { // beyond that, choosing by links is not exact
			return nil
		}
		roots = append(roots, root)
		groups = append(groups, slices.Index(roots, root))
	}
	return inv.reader.links.GetOrCompute(fmt.Sprint(groups), func() *gpu.Links {
		w := gpu.Wiring{Links: make([][]gpu.Link, len(groups))}
		for a := range groups {
			w.Links[a] = make([]gpu.Link, len(groups))
			for b := range groups {
				if groups[a] == groups[b] {
					w.Links[a][b] = RootLink
				}
			}
		}
		links, _ := gpu.NewLinks(w) // w is square and symmetric
		return links
	})
}
