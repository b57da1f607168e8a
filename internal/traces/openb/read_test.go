package openb

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	podHeader = "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,qos\n"
	podRows   = "web,500,256,0,0,,LS\nnotebook,4000,8192,1,250,T4|A10|T4,BE\ntrain,32000,65536,4,1000,,LS\n"
	nodeList  = "sn,cpu_milli,memory_mib,gpu,model\na,64000,262144,8,T4\nb,32000,131072,0,\n"
)

func TestPodsReadAlikeHoweverSaved(t *testing.T) {
	expected := []Pod{
		{"web", Demand{CPU: 500, Memory: 256}},
		{"notebook", Demand{CPU: 4000, Memory: 8192, GPUs: 1, Share: 250, Models: "A10|T4"}},
		{"train", Demand{CPU: 32000, Memory: 65536, GPUs: 4, Share: 1000}},
	}
	clean := podHeader + podRows
	for name, text := range map[string]string{
		"clean":           clean,
		"windows":         "\uFEFF" + strings.ReplaceAll(clean, "\n", "\r\n"),
		"semicolons":      "sep=;\n" + strings.ReplaceAll(clean, ",", ";"),
		"tabs":            strings.ReplaceAll(clean, ",", "\t"),
		"padded":          strings.ReplaceAll(clean, ",", " , "),
		"title":           "Pods, \"March\n\n" + clean,
		"empty rows":      podHeader + "\n,,,,,,\n" + podRows + ",,\n",
		"repeated header": podHeader + clean,
		"header case":     "Name,CPU Milli,memory-MiB,NUM_GPU,gpu_milli,GPU spec,qos\n" + podRows,
		"fenced":          "```csv\n" + clean + "```\n",
		"total":           clean + "Total,36500,73984,5,1250\n",
		"decimals":        strings.ReplaceAll(clean, "00,", "00.0,"),
	} {
		got, err := ReadPods(strings.NewReader(text))
		require.NoError(t, err, name)
		assert.Equal(t, expected, got, name)
	}
}

func TestColumnsAreFoundByName(t *testing.T) {
	nodes, err := ReadNodes(strings.NewReader("rack,gpu,memory_mib,cpu_milli,sn\nr1,2,1024,8000,a\n"))
	require.NoError(t, err)
	assert.Equal(t, []Node{{Name: "a", CPU: 8000, Memory: 1024, GPUs: 2}}, nodes)
}

func TestOnlyATotalRowIsSkipped(t *testing.T) {
	for row, expected := range map[string]int{"TOTAL:,96000,393216,8": 2, "total,8000,1024,0": 3, "c,96000,393216,8": 3} {
		nodes, err := ReadNodes(strings.NewReader(nodeList + row))
		require.NoError(t, err)
		assert.Len(t, nodes, expected, row)
	}
}

func TestErrorsNameTheLocation(t *testing.T) {
	for text, expected := range map[string]string{
		"":                                    "no header",
		nodeList:                              "missing name,num_gpu,gpu_milli",
		podHeader:                             "no rows",
		"title\n" + podHeader + "\na,x,1,0,0": `line 4: cpu_milli is "x"`,
		podHeader + "a,-1,1,0,0":              `line 2: cpu_milli is "-1"`,
		podHeader + "a,12.000,1,0,0":          `cpu_milli is "12.000"`,
		podHeader + "a,1,1":                   `num_gpu is ""`,
		podHeader + ",1,1,0,0":                "name is empty",
		podHeader + "a,1,1,1,1001":            "from 0 to 1000",
		podHeader + "a,1,1,1,0":               "gpu_milli is 0",
		podHeader + "a,1,1,2,500":             "only a single GPU",
		podHeader + "a,1,000,1,0,0,,LS":       "8 cells under a header of 7",
		podHeader + "a,1,1,0,0\n\"b,1":        "line 3: ",
		"name," + podHeader + "a,b,1,1,0,0":   "two columns named name",
	} {
		_, err := ReadPods(strings.NewReader(text))
		assert.ErrorContains(t, err, expected, text)
	}
	_, err := ReadNodes(strings.NewReader(nodeList + "a,1,1,0,\n"))
	assert.EqualError(t, err, `line 4: node "a" is listed twice`)
}

func FuzzRead(f *testing.F) {
	f.Add(podHeader + podRows)
	f.Add(nodeList)
	f.Fuzz(func(t *testing.T, text string) {
		pods, err := ReadPods(strings.NewReader(text))
		require.Equal(t, err == nil, len(pods) > 0)
		for _, p := range pods {
			require.True(t, p.Name != "" && p.CPU >= 0 && p.Memory >= 0, p)
			require.True(t, (p.GPUs == 0) == (p.Share == 0) && (p.GPUs < 2 || p.Share == 1000), p)
		}
		nodes, err := ReadNodes(strings.NewReader(text))
		require.Equal(t, err == nil, len(nodes) > 0)
		for _, n := range nodes {
			require.True(t, n.Name != "" && n.CPU >= 0 && n.Memory >= 0 && n.GPUs >= 0, n)
		}
	})
}
