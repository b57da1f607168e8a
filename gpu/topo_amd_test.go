package gpu_test

import (
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/gpu"
)

const rocm = `====== ROCm System Management Interface ======
====== Weight between two GPUs ======
       GPU0   GPU1   GPU2   GPU3
GPU0   0      15     30     72
GPU1   15     0      40     72
GPU2   30     40     0      72
GPU3   72     72     72     0

====== Hops between two GPUs ======
       GPU0   GPU1   GPU2   GPU3
GPU0   0      1      1      3
GPU1   1      0      2      3
GPU2   1      2      0      3
GPU3   3      3      3      0

====== Link Type between two GPUs ======
       GPU0   GPU1   GPU2   GPU3
GPU0   0      XGMI   XGMI   PCIE
GPU1   XGMI   0      PCIE   PCIE
GPU2   XGMI   PCIE   0      PCIE
GPU3   PCIE   PCIE   PCIE   0

====== Numa Nodes ======
GPU[0]		: (Topology) Numa Node: 1
GPU[0]		: (Topology) Numa Affinity: 1
GPU[1]		: (Topology) Numa Node: 1
GPU[2]		: (Topology) Numa Node: 1
GPU[3]		: (Topology) Numa Node: 0
====== End of ROCm SMI Log ======
`

func editROCm(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(rocm) }

func TestROCm(t *testing.T) {
	links := [][]gpu.Link{
		{gpu.Self, gpu.NVLink, 80, gpu.SYS}, {gpu.NVLink, gpu.Self, gpu.NODE, gpu.SYS},
		{80, gpu.NODE, gpu.Self, gpu.SYS}, {gpu.SYS, gpu.SYS, gpu.SYS, gpu.Self},
	}
	for name, text := range map[string]string{
		"raw":        rocm,
		"pasted":     "$ rocm-smi --showtopo\r\n" + editROCm("\n", "\r\n\r\n"),
		"lower case": strings.ToLower(rocm),
		"log prefix": regexp.MustCompile("(?m)^").ReplaceAllString(rocm, "12:00 INFO "),
		"comment":    editROCm("Type between two GPUs ======", "Type between two GPUs ====== (node 7)"),
		"twice":      rocm + rocm,
	} {
		got, err := gpu.ParseTopo(strings.NewReader(text))
		if assert.NoError(t, err, name) {
			assert.Equal(t, gpu.Wiring{Links: links, NUMA: []int{1, 1, 1, 0}}, got.Wiring(), name)
		}
	}
	tables, _, _ := strings.Cut(rocm, "====== Numa")
	byHops := must(gpu.ParseTopo(strings.NewReader(tables)))
	assert.Equal(t, links, byHops.Wiring().Links)
	assert.Equal(t, 2, byHops.Quality(allDevices(4)).NUMANodes)
}

func TestMalformedROCmErrorNamesLine(t *testing.T) {
	before := func(mark string) string { return rocm[:strings.Index(rocm, mark)] }
	for expected, text := range map[string]string{
		"no matrix of link types":               before("====== Link"),
		"line 2: no header of GPUs":             before("       GPU0"),
		`line 3: the header has "GPU4"`:         editROCm("GPU3\n", "GPU4\n"),
		`line 4: "x" in the column of GPU1`:     editROCm("15", "x"),
		"line 5: expected the row of GPU1":      editROCm("0      40     72", "0      40"),
		`line 18: "NV4" in the column of GPU1`:  editROCm("XGMI", "NV4"),
		"line 20: the table ends here":          before("GPU3   PCIE"),
		"line 26: the NUMA nodes end here":      before("GPU[2]"),
		`line 28: there is a NUMA node for GPU`: editROCm("GPU[3]", "GPU[4]"),
		"line 31: this table differs":           rocm + editROCm("15", "30"),
	} {
		_, err := gpu.ParseTopo(strings.NewReader(text))
		assert.ErrorContains(t, err, expected)
	}
}

const amdSMI = `$ amd-smi topology
ACCESS TABLE:
             0000:0c:00.0 0000:22:00.0 0000:9f:00.0
0000:0c:00.0 ENABLED      ENABLED      ENABLED
0000:22:00.0 ENABLED      ENABLED      ENABLED
0000:9f:00.0 ENABLED      ENABLED      ENABLED

WEIGHT TABLE:
             0000:0c:00.0 0000:22:00.0 0000:9f:00.0
0000:0c:00.0 0            15           40
0000:22:00.0 15           0            72
0000:9f:00.0 40           72           0

HOPS TABLE:
             0000:0c:00.0 0000:22:00.0 0000:9f:00.0
0000:0c:00.0 0            1            2
0000:22:00.0 1            0            3
0000:9f:00.0 2            3            0

LINK TYPE TABLE:
             0000:0c:00.0 0000:22:00.0 0000:9f:00.0
0000:0c:00.0 SELF         XGMI         PCIE
0000:22:00.0 XGMI         SELF         PCIE
0000:9f:00.0 PCIE         PCIE         SELF

Legend:
  SELF = Current GPU
`

func TestAMDSMI(t *testing.T) {
	expected := [][]gpu.Link{{gpu.Self, gpu.NVLink, gpu.NODE}, {gpu.NVLink, gpu.Self, gpu.SYS}, {gpu.NODE, gpu.SYS, gpu.Self}}
	for _, text := range []string{amdSMI, amdSMI + amdSMI, strings.ReplaceAll(amdSMI, "\n", "\n> "), strings.ReplaceAll(amdSMI, "\n", "\nnode-1: ")} {
		links, err := gpu.ParseTopo(strings.NewReader(text))
		require.NoError(t, err)
		assert.Equal(t, expected, links.Wiring().Links)
	}
	for message, text := range map[string]string{
		"line 23: the table ends here":              amdSMI[:strings.Index(amdSMI, "0000:9f:00.0 PCIE")],
		`line 23: expected the row of 0000:22:00.0`: strings.Replace(amdSMI, "0000:22:00.0 XGMI", "0000:23:00.0 XGMI", 1),
		"no matrix of link types":                   amdSMI[:strings.Index(amdSMI, "LINK TYPE")],
		"other devices than":                        strings.Replace(amdSMI, "9f:", "af:", 4),
	} {
		_, err := gpu.ParseTopo(strings.NewReader(text))
		assert.ErrorContains(t, err, message)
	}
}
