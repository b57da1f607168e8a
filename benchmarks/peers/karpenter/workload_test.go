package karpenter

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

var zones = []string{"us-west-2a", "us-west-2b", "us-west-2c"}

// An instanceType is offered on demand in every zone. Its amounts are what pods may use.
type instanceType struct {
	name                   string
	price                  float64
	milliCPU, memory, pods int64
}

// A deployment is a set of equal pods. Its name is the value of their "app" label.
type deployment struct {
	name             string
	replicas         int
	milliCPU, memory int64
	spreadsOverZones bool
	isOnePerNode     bool
}

// A node is an instance and its pods, which map from pod name to their deployment.
type node struct {
	typ  *instanceType
	zone string
	pods map[string]*deployment
}

func requireNoError(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func buildResourceList(milliCPU, memory int64) v1.ResourceList {
	return v1.ResourceList{v1.ResourceCPU: *resource.NewMilliQuantity(milliCPU, resource.DecimalSI), v1.ResourceMemory: *resource.NewQuantity(memory, resource.BinarySI)}
}

// readCatalog returns the x86 types of the categories c, m and r after generation 2, as in the
// NodePool of Karpenter's getting-started guide. Each loses 0.4 CPUs, and 7.5% plus 1 GiB of its
// memory, to the system and to DaemonSets.
func readCatalog(tb testing.TB) (catalog []*instanceType) {
	directory, err := exec.CommandContext(tb.Context(), "go", "list", "-m", "-f", "{{.Dir}}", "sigs.k8s.io/karpenter").Output()
	requireNoError(tb, err)
	data, err := os.ReadFile(filepath.Join(strings.TrimSpace(string(directory)), "kwok", "examples", "aws_instance_types.json"))
	requireNoError(tb, err)
	var rows []struct {
		Name, Architecture string
		Resources          v1.ResourceList
		Offerings          []struct{ Price float64 }
	}
	requireNoError(tb, json.Unmarshal(data, &rows))
	isAllowed := regexp.MustCompile(`^[cmr][3-9]`).MatchString
	for _, row := range rows {
		typ := &instanceType{name: row.Name, milliCPU: row.Resources.Cpu().MilliValue() - 400,
			memory: row.Resources.Memory().Value()/1000*925 - 1<<30, pods: min(250, 15*row.Resources.Cpu().Value())}
		for _, offering := range row.Offerings {
			typ.price = max(typ.price, offering.Price) // the lower prices are for spot capacity
		}
		if row.Architecture == "x86_64" && isAllowed(row.Name) && typ.price > 0 && typ.memory > 0 &&
			!slices.ContainsFunc(catalog, func(other *instanceType) bool { return other.name == row.Name }) {
			catalog = append(catalog, typ)
		}
	}
	return catalog
}

// generateDeployments returns deployments of podCount pods in total. rules is "none", "spread",
// "anti-affinity" or "mixed", in which each rule applies to a quarter of the deployments.
func generateDeployments(random *rand.Rand, rules string, podCount int) (deployments []*deployment) {
	for podCount > 0 {
		milliCPU := int64(125) << random.IntN(5)
		d := &deployment{name: fmt.Sprint("app-", len(deployments)), replicas: min(podCount, 1+random.IntN(2<<random.IntN(5))),
			milliCPU: milliCPU, memory: milliCPU << (20 + random.IntN(4))}
		d.spreadsOverZones = rules == "spread" || rules == "mixed" && random.IntN(4) == 0
		d.isOnePerNode = rules == "anti-affinity" || rules == "mixed" && random.IntN(4) == 0
		deployments, podCount = append(deployments, d), podCount-d.replicas
	}
	return deployments
}

// checkNodes fails unless nodes hold podCount pods within their capacities and anti-affinity. It
// returns their hourly price.
func checkNodes(tb testing.TB, nodes map[string]*node, podCount int) (price float64) {
	for name, n := range nodes {
		free, isPresent := *n.typ, map[*deployment]bool{}
		for _, d := range n.pods {
			free.milliCPU, free.memory, free.pods = free.milliCPU-d.milliCPU, free.memory-d.memory, free.pods-1
			if min(free.milliCPU, free.memory, free.pods) < 0 || d.isOnePerNode && isPresent[d] {
				tb.Fatalf("node %s of type %s cannot hold its pod of %s", name, n.typ.name, d.name)
			}
			isPresent[d] = true
		}
		price, podCount = price+n.typ.price, podCount-len(n.pods)
	}
	if podCount != 0 {
		tb.Fatalf("got %d pending pods, expected none", podCount)
	}
	return price
}
