package nodetemplate

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/snug/snug/kube/internal/convert"
	"github.com/snug/snug/kube/internal/devices"
	"github.com/snug/snug/kube/internal/object"
)

var (
	// instanceLabelParts are substrings of the keys of labels that describe one instance type.
	instanceLabelParts = []string{"/instance-", "/sku-", "machine-family", "accelerator", "nvidia.com/", "amd.com/", "feature.node.kubernetes.io/", devices.ManagerLabel, devices.ClaimLabelPrefix}

	// familyLabelNames name the labels whose value is the same for all sizes of an instance family.
	familyLabelNames = []string{"instance-hypervisor", "instance-cpu-manufacturer", "instance-gpu-name", "instance-gpu-manufacturer", "instance-encryption-in-transit-supported"}

	// instanceNamePatterns split the names of AWS, Google Cloud and Azure instance types. A group's
	// name is that of a label, without its prefix and with "_" for "-".
	instanceNamePatterns = []*regexp.Regexp{
		regexp.MustCompile(`^(?P<instance_family>(?P<instance_category>[a-z]+)(?P<instance_generation>\d+)[a-z0-9-]*)\.(?P<instance_size>.+)$`),
		regexp.MustCompile(`^(?P<instance_family>(?P<machine_family>[a-z]+(?P<instance_generation>\d+)[a-z]*))-`),
		regexp.MustCompile(`^(?P<sku_name>Standard_(?P<sku_family>[A-Z])[^_]*(?:_.*?)??(?:_v(?P<sku_version>\d+))?)$`),
	}
)

// isInstanceLabel reports whether the value of the label key depends on the instance type.
func isInstanceLabel(key string) bool {
	return slices.ContainsFunc(instanceLabelParts, func(part string) bool { return strings.Contains(key, part) })
}

// parseInstanceName returns, by label name without prefix, the values that follow from instanceType.
func parseInstanceName(instanceType string) map[string]string {
	values := map[string]string{}
	for _, pattern := range instanceNamePatterns {
		for i, value := range pattern.FindStringSubmatch(instanceType) {
			if i > 0 && value != "" {
				values[strings.ReplaceAll(pattern.SubexpNames()[i], "_", "-")] = value
			}
		}
	}
	return values
}

// newResizedLabelLookup returns a function that looks up a label of a node like base, but of
// instanceType, with the given nominal capacity and number of GPUs.
func newResizedLabelLookup(base *Template, instanceType string, capacity v1.ResourceList, gpuCount int) func(key string) (string, labelState) {
	values := parseInstanceName(instanceType)
	cpus, memory := strconv.FormatInt(capacity.Cpu().Value(), 10), strconv.FormatInt(capacity.Memory().Value()>>20, 10)
	values["instance-cpu"], values["sku-cpu"], values["instance-memory"], values["sku-memory"] = cpus, cpus, memory, memory
	if gpuCount > 0 {
		values["instance-gpu-count"], values["sku-gpu-count"] = strconv.Itoa(gpuCount), strconv.Itoa(gpuCount)
	}
	family := values["instance-family"]
	isSameFamily := family != "" && family == parseInstanceName(base.Class.InstanceType)["instance-family"]
	return func(key string) (string, labelState) {
		name := object.ShortName(key)
		switch {
		case convert.IsInstanceTypeLabel(key):
			return instanceType, labelKnown
		case !isInstanceLabel(key), isSameFamily && slices.Contains(familyLabelNames, name):
			return base.lookupLabel(key)
		case values[name] != "":
			return values[name], labelKnown
		case gpuCount == 0 && strings.Contains(name, "-gpu-"):
			return "", labelAbsent
		}
		return "", labelUnknown
	}
}

// lookupLabel returns the label key that all existing nodes of t share.
func (t *Template) lookupLabel(key string) (string, labelState) {
	if value, ok := t.Type.Node.Labels[key]; ok {
		return value, labelKnown
	}
	return "", labelFree
}
