// Package kubelet compares the adapter's NUMA alignment with the kubelet's own Topology, CPU,
// Memory and Device Managers, which run in the test's process.
package kubelet
