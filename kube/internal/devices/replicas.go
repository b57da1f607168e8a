package devices

import (
	"strconv"

	"github.com/snug/snug/fit"
)

// physicalCountLabel is the number of GPUs that NVIDIA's GPU feature discovery has found.
const physicalCountLabel = "nvidia.com/gpu.count"

// CountReplicasPerGPU returns how many times a node of the cluster advertises each of its GPUs
// under MPS or time-slicing. It returns 1 for any other node, and if the labels do not say.
func CountReplicasPerGPU(node *fit.Node) int {
	if mode := sharingMode(node.Labels[sharingLabel]); mode != sharingMPS && mode != sharingTimeSlicing {
		return 1
	}
	if replicaCount, _ := strconv.Atoi(node.Labels[replicasLabel]); replicaCount > 1 {
		return replicaCount
	}
	if physicalCount, _ := strconv.Atoi(node.Labels[physicalCountLabel]); physicalCount > 0 {
		return max(1, node.GPUs.Count/physicalCount)
	}
	return 1
}
