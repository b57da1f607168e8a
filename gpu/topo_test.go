package gpu_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/gpu"
)

const topo = "\t\x1b[4mGPU0\tGPU1\tGPU2\tNIC0\tCPU Affinity\tNUMA Affinity\tGPU NUMA ID\x1b[0m\n" +
	"GPU0\t X \tNV4\tSYS\tPIX\t0-7,16-23\t0\t\tN/A\n" +
	"GPU1\tNV4\t X \tSYS\tNODE\t0-7,16-23\t0\t\tN/A\n" +
	"GPU2\tSYS\tSYS\t X \tSYS\t8-15,24-31\t1\t\tN/A\n" +
	"NIC0\tPIX\tNODE\tSYS\t X \t\t\t\n" +
	"\nLegend:\n\n  X    = Self\n  SYS  = Across sockets\n  NV#  = That many lanes\n" +
	"\nNIC Legend:\n\n  NIC0: mlx5_0\n"

var topoWiring = gpu.Wiring{
	Links: [][]gpu.Link{{gpu.Self, 400, gpu.SYS}, {400, gpu.Self, gpu.SYS}, {gpu.SYS, gpu.SYS, gpu.Self}},
	NUMA:  []int{0, 0, 1},
	NICs:  []gpu.NIC{{Name: "mlx5_0", Links: []gpu.Link{gpu.PIX, gpu.NODE, gpu.SYS}}},
}

func editTopo(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(topo) }

func eachLine(pattern, replacement string) string {
	return regexp.MustCompile("(?m)"+pattern).ReplaceAllString(topo, replacement)
}

var pastes = map[string]string{
	"raw":                 topo,
	"spaces":              editTopo("\t", "   "),
	"no-break spaces":     editTopo("\t", "\u00a0 "),
	"crlf and mark":       "\uFEFF" + editTopo("\n", "\r\n"),
	"blank lines":         editTopo("\n", "\n\n"),
	"lower case":          strings.ToLower(topo),
	"prompt":              "root@gpu0:~# nvidia-smi topo -m\n" + topo + "root@gpu0:~# ",
	"prose":               "Why are GPU0 GPU1 slow?\nGPU0: NVIDIA A40\n" + topo + "Is GPU2 SYS to all?\nGPU1 is busy\n",
	"remarks":             editTopo("[0m\n", "[0m (node 7)\n", "N/A\nGPU2", "N/A <- 2 errors\nGPU2", "X \t\t\t", "X # réseau"),
	"mail quoting":        eachLine("^", "> >"),
	"comment":             eachLine("^", "// "),
	"log prefix":          eachLine("^", "[rank0] 12:00:01 INFO "),
	"code fence":          "```text\n" + topo + "```\n",
	"markdown table":      editTopo("\t", " | ", "[0m\n", "[0m\n|---|:-:|---|\n"),
	"semicolons":          editTopo("\t", ";"),
	"csv":                 editTopo("\t", ",", "0-7,16-23", `"0-7,16-23"`, "8-15,24-31", `"8-15,24-31"`),
	"escape dropped":      editTopo("\x1b", ""),
	"escape replaced":     editTopo("\x1b", "\uFFFD"),
	"escape spelled out":  editTopo("\x1b", "^["),
	"glued header":        editTopo("GPU0\tGPU1\tGPU2\tNIC0\t", "GPU0GPU1GPU2NIC0"),
	"glued cells":         editTopo("SYS\tNODE\t0", "SYSNODE0", "NV4\tSYS", "NV4SYS"),
	"old labels":          strings.Split(editTopo("SYS", "SOC", "NIC0", "mlx5_0"), "Legend")[0],
	"no rows for NICs":    eachLine("^NIC0.*\n", ""),
	"printed twice":       topo + topo,
	"beside a p2p table":  peerAccess + topo + peerAccess,
	"any p2p status":      topo + strings.NewReplacer("OK", "DR", "NS", "N/A").Replace(peerAccess) + strings.ReplaceAll(peerAccess, "OK", "N/A"),
	"glued to N/A":        editTopo("\t\tN/A", "N/A"),
	"glued affinity":      editTopo("23\t0\t\tN/A", "23 0N/A", "31\t1", "311"),
	"all affinity glued":  editTopo("\t0\t\tN/A", "0N/A", "\t1\t\tN/A", "1-2N/A", "SYS\t8", "SYS8"),
	"glued to own node":   editTopo("\t0\t\tN/A", "02", "\t1\t\tN/A", "13"),
	"list of NUMA nodes":  editTopo("\t0\t", "\t0,2-9\t", "\t1\t", "\t1-2\t"),
	"no NUMA node":        editTopo("\t0\t", "\tN/A\t", "\t1\t", "\t\t"),
	"no NUMA columns":     editTopo("\tNUMA Affinity\tGPU NUMA ID", "", "\t0\t\tN/A", "", "\t1\t\tN/A", ""),
	"no CPUs":             editTopo("8-15,24-31", ""),
	"memory has own node": editTopo("8-15,24-31\t1\t\tN/A", "\t1\t\t4", "N/A", "2"),
	"one CPU list for all": editTopo("\tNUMA Affinity\tGPU NUMA ID", "", "0-7,16-23\t0\t\tN/A", "3-3",
		"8-15,24-31\t1\t\tN/A", "3-3"),
}

const peerAccess = "\tGPU0\tGPU1\tGPU2\nGPU0\tX\tOK\tNS\nGPU1\tOK\tX\tNS\nGPU2\tNS\tNS\tX\n"

func TestPastesReadLikeTheRawOutput(t *testing.T) {
	for name, text := range pastes {
		links, err := gpu.ParseTopo(strings.NewReader(text))
		if assert.NoError(t, err, name) {
			assert.Equal(t, topoWiring, links.Wiring(), name)
		}
	}
}

func TestLoneGPUBesideItsPeerTable(t *testing.T) {
	links := must(gpu.ParseTopo(strings.NewReader("GPU0 CPU Affinity NUMA Affinity\nGPU0 X 0-9 1\n\n GPU0\nGPU0 X\n")))
	assert.Equal(t, []int{1}, links.Wiring().NUMA)
}

func TestBlankAffinityIsUnknown(t *testing.T) {
	links := must(gpu.ParseTopo(strings.NewReader(editTopo("8-15,24-31\t1", "\t"))))
	assert.Equal(t, []int{0, 0, -1}, links.Wiring().NUMA)
}

func TestNVLinkAloneSaysNothingOfSockets(t *testing.T) {
	links := must(gpu.ParseTopo(strings.NewReader("GPU0 GPU1 CPU Affinity\nGPU0 X NV2 0-9\nGPU1 NV2 X 0-9")))
	assert.Equal(t, []int{0, 0}, links.Wiring().NUMA)
}

func headerOf(gpus int) string {
	var b strings.Builder
	for i := range gpus {
		fmt.Fprintf(&b, "\tGPU%d", i)
	}
	return b.String() + "\n"
}

var damaged = map[string]string{
	"no matrix found":                                  "bash: nvidia-smi: command not found\n",
	"line 1: no row of links":                          peerAccess,
	"line 1: the row of GPU0 has no header":            topo[strings.Index(topo, "\n")+1:],
	`line 1: the header has GPU3 in column 3`:          editTopo("GPU2", "GPU3"),
	`line 1: the header has "GPU1" twice`:              editTopo("GPU2", "GPU1"),
	`line 1: the header ends in "CPU Aff NUMA`:         editTopo("CPU Affinity", "CPU Aff"),
	"line 1: the header has no column GPU0":            "GPU0A0GPU0A Affinity\nGPU0 00 NV1",
	"line 1: the header has more than 64":              headerOf(65) + "GPU0 X",
	`line 2: "Y" in the column of "GPU0" is not`:       editTopo("GPU0\t X", "GPU0\t Y"),
	`line 2: "NV9999" in the column of "GPU1"`:         editTopo("NV4", "NV9999"),
	`line 2: "GPU0": "-7,16-23" follows`:               editTopo("0-7", "-7"),
	`line 2: "GPU0": "PIX" follows its 3 links`:        editTopo("\tNIC0", ""),
	`line 2: "GPU0": 4 cells follow`:                   editTopo("\t0\t", "\t0\t0\t"),
	`line 3: "GPU1" has 3 links`:                       editTopo("\tNODE\t0", "\t0"),
	`line 3: "GPU1" has SYS to "GPU0", but line 2 has`: editTopo("GPU1\tNV4", "GPU1\tSYS"),
	`line 3: "GPU1" has PIX in the column of "GPU1"`:   editTopo("NV4\t X", "NV4\tPIX"),
	`line 3: "GPU0" already has a row, at line 2`:      editTopo("\nGPU1", "\nGPU0"),
	"line 3: the matrix ends here, with no row for GP": topo[:strings.Index(topo, "\nGPU2")+1],
	"line 4: the input ends in the middle":             topo[:strings.Index(topo, "15,24")+2],
	`line 5: "NIC0" has PHB to "GPU0"`:                 editTopo("NIC0\tPIX", "NIC0\tPHB"),
	`line 5: there is a row for "NIC1"`:                editTopo("\nNIC0", "\nNIC1"),
	"line 16: this matrix differs":                     topo + editTopo("NV4", "NV2"),
}

func TestMalformedMatrixErrorNamesLine(t *testing.T) {
	for expected, text := range damaged {
		_, err := gpu.ParseTopo(strings.NewReader(text))
		assert.ErrorContains(t, err, expected)
	}
	_, err := gpu.ParseTopo(bytes.NewReader(make([]byte, 1<<20+1)))
	assert.ErrorContains(t, err, "the limit is 1 MiB")
}

// renderMatrix prints w as nvidia-smi would, without NICs.
func renderMatrix(w gpu.Wiring) string {
	var b strings.Builder
	b.WriteString(strings.TrimSuffix(headerOf(len(w.Links)), "\n") + "\tCPU Affinity\tNUMA Affinity\n")
	for a, row := range w.Links {
		fmt.Fprintf(&b, "GPU%d", a)
		for _, link := range row {
			fmt.Fprintf(&b, "\t%v", link)
		}
		if w.NUMA[a] >= 0 {
			fmt.Fprintf(&b, "\tN/A\t%d", w.NUMA[a])
		}
		b.WriteString("\n")
	}
	return b.String()
}

func TestLargestMatrixIsRead(t *testing.T) {
	w := must(gpu.NewLinks(buildWiring(64, func(a, b int) gpu.Link { return gpu.Link(1+a^b) * gpu.NVLink }))).Wiring()
	assert.Equal(t, w, must(gpu.ParseTopo(strings.NewReader(renderMatrix(w)))).Wiring())
}

func FuzzParseTopo(f *testing.F) {
	for _, text := range pastes {
		f.Add(text)
	}
	for _, text := range damaged {
		f.Add(text)
	}
	f.Add(rocm)
	f.Fuzz(func(t *testing.T, text string) {
		links, err := gpu.ParseTopo(strings.NewReader(text))
		if err != nil {
			require.Regexp(t, `^gpu: topology: (line \d+|no matrix|input is too large)[^\x00-\x1f]*$`, err.Error())
			return
		}
		w := links.Wiring()
		w.NICs = nil
		if !strings.Contains(strings.ToLower(text), "between") { // nvidia-smi has no label for some of AMD's links
			require.Equal(t, w, must(gpu.ParseTopo(strings.NewReader(renderMatrix(w)))).Wiring())
		}
		count := (links.Len() + 1) / 2
		got, _ := links.Choose(allDevices(links.Len()), &gpu.Request{Count: count})
		require.Equal(t, count, got.Len())
	})
}

func parseData(t *testing.T, prefix string) (*gpu.Links, error) {
	t.Helper()
	dir := os.Getenv("SNUG_DATA")
	if dir == "" {
		t.Skip("set SNUG_DATA to a directory with gpu-topo/ to read real nvidia-smi output")
	}
	names := must(filepath.Glob(filepath.Join(dir, "gpu-topo", prefix+"-*")))
	require.Len(t, names, 1)
	return gpu.ParseTopo(bytes.NewReader(must(os.ReadFile(names[0]))))
}

func TestRealOutput(t *testing.T) {
	halves := []int{0, 0, 0, 0, 1, 1, 1, 1}
	for file, expected := range map[string]struct {
		numa        []int
		total, nics int
		nic         gpu.Link
	}{
		"01": {halves, 24*100 + 12*10, 4, gpu.PIX},
		"02": {halves, 24*100 + 12*10, 2, gpu.NODE},
		"03": {halves, 24*100 + 12*10, 1, gpu.SYS},
		"05": {halves, 28 * 1800, 10, gpu.PIX},
		"06": {halves, 28 * 800, 4, gpu.NODE},
		"07": {halves, 28 * 1800, 0, gpu.Unknown},
		"09": {halves, 4*1200 + 24*10, 0, gpu.Unknown},
		"11": {halves, 28 * 10, 2, gpu.SYS},
		"12": {[]int{0, 0, 1, 1}, 2*20 + 4*10, 4, gpu.NODE},
		"13": {halves[:7], 9*30 + 12*10, 0, gpu.Unknown},
		"14": {make([]int, 7), 9*50 + 12*30, 0, gpu.Unknown},
		"17": {halves, 16*100 + 12*10, 4, gpu.PIX},
		"18": {[]int{0, 0}, 200, 0, gpu.Unknown},
		"20": {[]int{-1}, 0, 0, gpu.Unknown},
	} {
		links, err := parseData(t, file)
		require.NoError(t, err, file)
		w, q := links.Wiring(), links.Quality(allDevices(links.Len()))
		assert.Equal(t, expected.numa, w.NUMA, file)
		assert.Equal(t, expected.total, q.Total, file)
		assert.Equal(t, expected.nic, q.NIC, file)
		assert.Len(t, w.NICs, expected.nics, file)

		for free := range allDevices(links.Len()) + 1 {
			for count := 1; count <= free.Len(); count++ {
				r := gpu.Request{Count: count}
				got, _ := links.Choose(free, &r)
				require.Equal(t, bruteForce(w, subsetsOfSize(free, count), free, r, bestSetsIn(w)), got, file)
			}
		}
	}
	_, err := parseData(t, "damaged")
	assert.ErrorContains(t, err, "line 2")
}

func TestChoicesOnRealOutput(t *testing.T) {
	allSYS, bridged := must(parseData(t, "11")).Wiring(), must(parseData(t, "09")).Wiring()
	assert.Equal(t, gpu.SetOf(4, 5), chooseWithLinks(allSYS, gpu.SetOf(3, 4, 5), gpu.Request{Count: 2}))
	assert.Equal(t, gpu.SetOf(0, 2), chooseWithLinks(bridged, gpu.SetOf(0, 1, 2), gpu.Request{Count: 2}))
}

func TestBuiltInBoxesMatchRealOutput(t *testing.T) {
	for file, box := range map[string]string{"01": "dgx-1v", "17": "dgx-1p", "07": "dgx-h100"} {
		expected, got := must(parseData(t, file)).Wiring(), must(gpu.Box(box)).Wiring()
		assert.Equal(t, expected.Links, got.Links, box)
		assert.Equal(t, expected.NUMA, got.NUMA, box)
	}
}
