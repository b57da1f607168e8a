package prices

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
)

// A Size is the capacity of a machine, before Kubernetes reserves any of it.
type Size struct {
	MilliCPU, Memory  int64
	AllocatableMemory int64 // 0 if not given
	GPUs              int
	GPUResource       string // the extended resource of the GPUs; empty if the file gives no model
	Pods              int    // 0 if not given
	Arch              string // as in the label kubernetes.io/arch; empty if not given
}

var (
	// amountPattern matches "4", "3,75", "500m" and "16 GiB". It has too few digits to overflow.
	amountPattern = regexp.MustCompile(`^(\d{1,7}(?:\.\d{1,18}|,\d{1,2})?)\s*(m|[MGT]i?)?B?$`)
	// countPattern matches a count that a spreadsheet may have written as a fraction.
	countPattern = regexp.MustCompile(`^(\d{1,4})(\.\d+)?$`)
)

// An accelerator maps models to their extended resource.
type accelerator struct {
	model    *regexp.Regexp
	resource string
}

var accelerators = []accelerator{
	{regexp.MustCompile(`(?i)inferentia|trainium`), "aws.amazon.com/neuron"},
	{regexp.MustCompile(`(?i)^amd|radeon|^mi\d|^v620|^v710`), "amd.com/gpu"},
	{regexp.MustCompile(`(?i)gaudi`), "habana.ai/gaudi"},
	{regexp.MustCompile(`(?i)^tpu`), "google.com/tpu"},
	{regexp.MustCompile(`(?i)virtex|fpga`), "xilinx.com/fpga"},
	{regexp.MustCompile(``), "nvidia.com/gpu"}, // any other model
}

func parseSize(e entry) (s Size, err error) {
	if e[fieldCPU] == "" || e[fieldMemory] == "" {
		return s, errors.New("cpu or memory is missing: a catalog must give both for each type")
	}
	cpuText, _, _ := strings.Cut(e[fieldCPU], " vCPU") // as in "2 vCPUs for a 4h 48m burst"
	cpu, ok := parseAmount(cpuText, "")
	if s.MilliCPU = cpu.MilliValue(); !ok || cpu.CmpInt64(1<<20) > 0 {
		return s, fmt.Errorf("cpu is %.40q, expected a number of cores", e[fieldCPU])
	}
	memory, ok := parseAmount(e[fieldMemory], "Gi")
	if s.Memory = memory.Value(); !ok || memory.CmpInt64(1<<20) < 0 || memory.CmpInt64(1<<47) > 0 {
		return s, fmt.Errorf("memory is %.40q, expected a number of GiB or a quantity such as 512Mi", e[fieldMemory])
	}
	if text := e[fieldAllocatable]; text != "" {
		allocatable, ok := parseAmount(text, "Gi")
		if s.AllocatableMemory = allocatable.Value(); !ok || allocatable.Sign() <= 0 || allocatable.Cmp(memory) > 0 {
			return s, fmt.Errorf("allocatable_memory is %.40q, expected a positive amount that is at most the memory", text)
		}
	}
	if s.GPUs, err = parseCount("gpus", e[fieldGPUs]); err != nil {
		return s, err
	}
	if s.Pods, err = parseCount("pods", e[fieldPods]); err != nil {
		return s, err
	}
	if s.GPUs > 0 && e[fieldAccelerator] != "" {
		i := slices.IndexFunc(accelerators, func(a accelerator) bool { return a.model.MatchString(e[fieldAccelerator]) })
		s.GPUResource = accelerators[i].resource
	}
	s.Arch = archReplacer.Replace(strings.ToLower(e[fieldArch]))
	return s, nil
}

var archReplacer = strings.NewReplacer("i386, x86_64", "amd64", "x86_64", "amd64", "aarch64", "arm64")

// parseCount parses the field name, which may be empty. It rounds down, so that a fraction
// of a GPU does not count as a GPU.
func parseCount(name, text string) (int, error) {
	m := countPattern.FindStringSubmatch(cmp.Or(text, "0"))
	if m == nil {
		return 0, fmt.Errorf("%s is %.40q, expected a count from 0 to 9999", name, text)
	}
	return strconv.Atoi(m[1])
}

// parseAmount parses a positive amount. An amount without a unit has defaultUnit.
func parseAmount(text, defaultUnit string) (resource.Quantity, bool) {
	m := amountPattern.FindStringSubmatch(text)
	if m == nil {
		return resource.Quantity{}, false
	}
	q, err := resource.ParseQuantity(strings.Replace(m[1], ",", ".", 1) + cmp.Or(m[2], defaultUnit))
	return q, err == nil && q.Sign() > 0
}
