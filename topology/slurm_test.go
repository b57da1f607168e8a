package topology

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/internal/textio"
)

func mustParse(t testing.TB, text string) *Fabric {
	t.Helper()
	f, err := ParseSlurm(strings.NewReader(text))
	require.NoError(t, err)
	return f
}

// pathOf spells the domains of a node, widest first.
func pathOf(f *Fabric, node string) string {
	var names []string
	for _, s := range f.locations[node].path {
		names = append(names, s.name)
	}
	return strings.Join(names, "/")
}

func TestExpandHostlist(t *testing.T) {
	for list, expected := range map[string]string{
		"":                    "",
		"login":               "login",
		"n[1-3],m7":           "n1 n2 n3 m7",
		"n[08-11,003]":        "n08 n09 n10 n11 n003",
		"n[9-10]-ib":          "n9-ib n10-ib",
		"r[1-2]n[1,4]":        "r1n1 r1n4 r2n1 r2n4",
		" a, b\nc[1, 3 - 4],": "a b c1 c3 c4",
		"10.0.0.[1-2],a,a":    "10.0.0.1 10.0.0.2 a a",
	} {
		names, err := ExpandHostlist(list)
		require.NoError(t, err, list)
		assert.Equal(t, expected, strings.Join(names, " "))
	}
	for list, expected := range map[string]string{
		"n[0-999999999]":            "more than 1048576 names",
		"n[1-2000]m[1-2000]":        "more than 1048576 names",
		"a[1-600000],b[1-600000]":   "more than 1048576 names",
		"n[1-99999999999999999999]": "not a number or a range",
		"n[3-1]":                    "runs backwards",
		"n[1-2":                     "not closed",
		"n1]":                       "unexpected ']'",
		"n[]":                       "not a number or a range",
		"n[1-[2]]":                  "not a number or a range",
		"a;b":                       "unexpected ';'",
		"n\x1b[2J":                  `unexpected '\x1b'`,
		strings.Repeat("[1]", 300):  "longer than 255 bytes",
	} {
		_, err := ExpandHostlist(list)
		assert.ErrorContains(t, err, expected, list)
	}
}

const cleanConf = `SwitchName=top Switches=s[1-2]
SwitchName=s1 Nodes=n[1-2,5],m1
SwitchName=s2 Nodes=n[3-4]
`

func TestParseSlurmReadsFilesAsPeopleSaveThem(t *testing.T) {
	wide := []byte{0xff, 0xfe}
	for _, unit := range utf16.Encode([]rune(cleanConf)) {
		wide = append(wide, byte(unit), byte(unit>>8))
	}
	replace := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(cleanConf) }
	expected := mustParse(t, cleanConf)
	for name, text := range map[string]string{
		"windows":      "\ufeff" + replace("\n", "\r\n"),
		"utf-16":       string(wide),
		"case":         replace("SwitchName", "switchname", "Nodes", "NODES"),
		"spaces":       replace("=", " = ", ",", ", ", " ", "\t\u00a0", "\n", "  \n\n  "),
		"comments":     replace("\n", " LinkSpeed=100 # Nodes=x\n"),
		"continuation": replace(",m1", ",\\\n   m1", " Nodes", " \\\n Nodes"),
		"quotes":       replace("n[3-4]", `"n3 n4"`),
		"pasted":       "Hall B\n$ cat topology.conf\n```\n" + cleanConf + "```\nme@head:~$ ",
		"root prompt":  "[root@head ~]# cat topology.conf\n" + cleanConf + "[root@head ~]# ",
		"scontrol":     replace("top ", "top Level=1 LinkSpeed=1 Nodes=m1,n[1-5] "),
		"unterminated": strings.TrimSpace(cleanConf),
	} {
		t.Run(name, func(t *testing.T) {
			got := mustParse(t, text)
			assert.Equal(t, expected.Levels(), got.Levels())
			assert.Equal(t, expected.Nodes(), got.Nodes())
			assert.Equal(t, expected.locations, got.locations)
		})
	}
}

func TestParseSlurmPadsUnevenTreesAndForests(t *testing.T) {
	f := mustParse(t, `
		SwitchName=root Switches=mid,short1,short2
		SwitchName=mid Switches=deep
		SwitchName=deep Nodes=a
		SwitchName=short1 Nodes=b
		SwitchName=short2 Nodes=c
		SwitchName=apart Nodes=d`)
	assert.Equal(t, []string{"core", "spine", "leaf", "node"}, f.Levels())
	for node, expected := range map[string]string{"a": "root/mid/deep", "b": "root/short1/short1", "c": "root/short2/short2", "d": "apart/apart/apart"} {
		assert.Equal(t, expected, pathOf(f, node))
	}
}

func TestParseSlurmGivesWhatIsSharedToTheFirstParent(t *testing.T) {
	f := mustParse(t, `SwitchName=z Nodes=n[1-2]
		SwitchName=a Nodes=n[2-3]
		SwitchName=up2 Switches=z,a
		SwitchName=up1 Switches=z,a`)
	assert.Equal(t, "up2/z", pathOf(f, "n2"))
	assert.Equal(t, "up2/a", pathOf(f, "n3"))
	assert.Equal(t, []string{"line 2: node n2 stays in switch z, which lists it first"}, f.Warnings())
}

func TestParseSlurmJoinsBlocksInFileOrder(t *testing.T) {
	blocks := "BlockName=e Nodes=e[1-2]\nBlockName=spare\nBlockName=c Nodes=c[1-3]\nBlockName=b Nodes=b[1-2]\nBlockName=a Nodes=a[1-2]\n"
	f := mustParse(t, blocks+"BlockSizes=2,8")
	assert.Equal(t, []string{"block8", "block", "node"}, f.Levels())
	assert.Equal(t, "e..b/c", pathOf(f, "c1"))
	assert.Equal(t, "a/a", pathOf(f, "a1"))

	f = mustParse(t, blocks)
	assert.Equal(t, []string{"block16", "block8", "block4", "block", "node"}, f.Levels())
	assert.Equal(t, "e..a/e..b/c..b/b", pathOf(f, "b2"))
}

func TestDefaultSizesFollowSlurm(t *testing.T) {
	blocks := []Block{{Name: "first", Nodes: []string{"a", "b", "c"}}}
	for i := range 40 {
		blocks = append(blocks, Block{Name: fmt.Sprint("b", i), Nodes: []string{fmt.Sprint("n", i)}})
	}
	f, err := FromBlocks(blocks, nil)
	require.NoError(t, err)
	assert.Equal(t, []string{"block48", "block24", "block12", "block6", "block", "node"}, f.Levels())
}

const scontrolBlocks = `$ scontrol show topology
BlockName=b0 BlockIndex=0 Nodes=n[1-3] BlockSize=2
BlockName=b1 BlockIndex=1 Nodes=n[4-5] BlockSize=2
BlockName=b2 BlockIndex=2 BlockSize=2
AggregatedBlock=b[0-1] BlockIndex=3 Nodes=n[1-5] BlockSize=4
AggregatedBlock=b[0-2] BlockIndex=4 Nodes=n[1-5] BlockSize=16
`

func TestScontrolAndDataGiveWhatTheFileDoes(t *testing.T) {
	expected := mustParse(t, "BlockName=b0 Nodes=n[1-3]\nBlockName=b1 Nodes=n[4-5]\nBlockName=b2\nBlockSizes=2,4,16")
	got, err := FromBlocks([]Block{{"b0", []string{"n1", "n2", "n3"}}, {"b1", []string{"n4", "n5"}}, {Name: "b2"}}, []int{2, 4, 16})
	require.NoError(t, err)
	assert.Equal(t, expected, got)
	got = mustParse(t, scontrolBlocks)
	assert.Equal(t, expected.levels, got.levels)
	assert.Equal(t, expected.locations, got.locations)

	got, err = FromSwitches([]Switch{{Name: "top", Switches: []string{"a"}}, {Name: "a", Nodes: []string{"n1", "n2"}}})
	require.NoError(t, err)
	assert.Equal(t, mustParse(t, "SwitchName=top Switches=a\nSwitchName=a Nodes=n[1-2]"), got)
}

func TestScontrolWithSizesOnlyOnAggregates(t *testing.T) {
	var blocks string
	for i := range 6 {
		blocks += fmt.Sprintf("BlockName=b%d Nodes=n[%d-%d]\n", i, 3*i, 3*i+2)
	}
	for sizes, aggregates := range map[string]string{
		"3,6":    "AggregatedBlock=b[0-1] BlockSize=6\n",
		"3,12":   "AggregatedBlock=b[0-3] BlockSize=12\nAggregatedBlock=b[4-5] BlockSize=12\n",
		"3,6,24": "AggregatedBlock=b[0-5] BlockSize=24\nAggregatedBlock=b[0-1] BlockSize=6\n",
	} {
		expected, got := mustParse(t, blocks+"BlockSizes="+sizes), mustParse(t, blocks+aggregates)
		assert.Equal(t, expected.levels, got.levels, sizes)
		assert.Equal(t, expected.locations, got.locations, sizes)
	}
}

func TestInvalidDescriptionsReturnErrors(t *testing.T) {
	problem := func(_ *Fabric, err error) error { return err }
	one := []Block{{"b", []string{"n"}}}
	for expected, err := range map[string]error{
		"no switch has any nodes":                 problem(FromSwitches(nil)),
		"no block has any nodes":                  problem(FromBlocks([]Block{{Name: "b"}}, nil)),
		`switches[0]: "n[1-2]" is not the name`:   problem(FromSwitches([]Switch{{Name: "a", Nodes: []string{"n[1-2]"}}})),
		"switches[0]: switch b is not defined":    problem(FromSwitches([]Switch{{Name: "a", Switches: []string{"b"}}})),
		"blocks[1]: block b was already defined":  problem(FromBlocks(append(one, one...), nil)),
		"block sizes: 0 is not a number of nodes": problem(FromBlocks(one, []int{0})),
		"block sizes: 6 is not 2 times":           problem(FromBlocks(one, []int{2, 6})),
	} {
		assert.ErrorContains(t, err, expected)
	}
}

func TestParseSlurmNamesTheBadLine(t *testing.T) {
	chain := func(n int) string {
		text := "SwitchName=s1 Nodes=n\n"
		for i := 2; i <= n; i++ {
			text += fmt.Sprintf("SwitchName=s%d Switches=s%d\n", i, i-1)
		}
		return text
	}
	assert.Len(t, mustParse(t, chain(MaxLevels)).Levels(), MaxLevels+1)
	const leaf = "SwitchName=a Nodes=n1\n"
	for text, expected := range map[string]string{
		"":                                    "is this a topology.conf?",
		"- topology: x\n  tree:\n":            "is this a topology.conf?",
		"\nSwitchName=a Nodes=n[0-999999999]": "line 2: host list \"n[0-999999999]\": more than",
		"SwitchName=a Switches=b\nSwitchName=b Switches=a": "line 2: switches form a cycle: a > b > a",
		"SwitchName=a Switches=a":                          "line 1: switches form a cycle: a > a",
		leaf + "SwitchName=b Switches=a,c":                 "line 2: switch c is not defined",
		leaf + leaf:                                        "line 2: switch a was already defined on line 1",
		leaf + "BlockName=b Nodes=n2":                      "line 2: the file mixes",
		leaf + "n2,n3":                                     "line 2: expected Key=value",
		leaf + "SwitchName=b Nodes=n2 n3":                  "line 2: expected Key=value",
		leaf + "SwitchName=b Node=n2":                      `line 2: unknown key "Node"`,
		leaf + "SwitchName=b Nodes=n2 Nodes=n3":            "line 2: Nodes is given twice",
		leaf + "SwitchName=b":                              "line 2: switch b has neither",
		leaf + "SwitchName=b[1-2] Nodes=n2":                "line 2: \"b[1-2]\" is not the name of one switch",
		leaf + "Nodes=n2":                                  "line 2: expected either",
		"SwichName=b Nodes = n2\n" + leaf:                  "line 1: unknown key",
		"Include more.conf\n" + leaf:                       "line 1: an Include",
		"BlockName=b Nodes=n\nBlockSizes=4,12":             "line 2: BlockSizes: 12 is not 4 times",
		"BlockName=b Nodes=n\nBlockSizes=0":                "line 2: BlockSizes: \"0\"",
		chain(MaxLevels + 1):                               "line 17: switch s17 is more than 16 levels high",
	} {
		_, err := ParseSlurm(strings.NewReader(text))
		assert.ErrorContains(t, err, expected)
	}
	_, err := ParseSlurm(strings.NewReader(strings.Repeat("\n", maxFileBytes+1)))
	assert.ErrorIs(t, err, textio.ErrTooLarge)
}

func TestParseSlurmReadsPublishedFiles(t *testing.T) {
	root := os.Getenv("SNUG_DATA")
	if root == "" {
		t.Skip("set SNUG_DATA to the directory that holds slurm/")
	}
	for number, expected := range map[string]struct {
		domains    []int // by level
		node, path string
	}{
		"01": {[]int{5, 79}, "circe-n051", "s2"},
		"04": {[]int{3, 6, 12, 96}, "srv4108", "rack31..rack42/rack41..rack42/rack41"},
		"05": {[]int{1, 6, 12, 96}, "srv5201", "switch.3.1/switch.2.5/switch.1.10"},
		"06": {[]int{1, 1, 2, 4, 8, 32}, "node09", "b1..b8/b1..b8/b1..b4/b3..b4/b3"},
		"07": {[]int{1, 14, 26, 500, 10000}, "peta19999", "root/grp35/grp35/leaf599"},
		"08": {[]int{3, 5, 40}, "node33", "leafC/leafC"},
		"09": {[]int{2, 36}, "ultraserver2-0", "us2"},
	} {
		files, _ := filepath.Glob(filepath.Join(root, "slurm", number+"-*.conf"))
		require.Len(t, files, 1)
		text, err := os.ReadFile(files[0])
		require.NoError(t, err)
		f := mustParse(t, string(text))
		var domains []int
		for level := range f.levels {
			seen := map[pathElement]bool{}
			for _, loc := range f.locations {
				seen[loc.path[level]] = true
			}
			domains = append(domains, len(seen))
		}
		assert.Equal(t, expected.domains, append(domains, len(f.Nodes())), number)
		assert.Equal(t, expected.path, pathOf(f, expected.node))
	}
}

func FuzzParseSlurm(f *testing.F) {
	f.Add(cleanConf)
	f.Add(scontrolBlocks)
	f.Add("BlockName=a Nodes=r[1-2]n[01-04]\nBlockName=b\nBlockName=c Nodes='x y'\nBlockSizes=8,\\\n16 # runs")
	f.Add("SwitchName=a Switches=b,c Nodes=q\nSwitchName=b Switches=c\nSwitchName=c Nodes=n[1, 2]")
	f.Fuzz(func(t *testing.T, text string) {
		fabric, err := ParseSlurm(strings.NewReader(text))
		if err != nil {
			require.Equal(t, textio.Terminal(err.Error()), err.Error())
			return
		}
		require.LessOrEqual(t, len(fabric.levels), MaxLevels)
		require.Len(t, fabric.locations, len(fabric.nodes))
		// Domains nest: each has one parent.
		type domain struct {
			pathElement
			level int
		}
		parents := map[domain]pathElement{}
		for _, loc := range fabric.locations {
			if len(loc.path) != len(fabric.levels) {
				t.Fatalf("path %v on levels %v", loc.path, fabric.levels)
			}
			for level := 1; level < len(loc.path); level++ {
				d := domain{loc.path[level], level}
				if old, ok := parents[d]; ok && old != loc.path[level-1] {
					t.Fatalf("%v is in both %v and %v", d, old, loc.path[level-1])
				}
				parents[d] = loc.path[level-1]
			}
		}
	})
}

func FuzzExpandHostlist(f *testing.F) {
	f.Add("login,r[1-2]n[08-11,3]-ib x")
	f.Fuzz(func(t *testing.T, list string) {
		names, err := ExpandHostlist(list)
		if err != nil {
			require.Equal(t, textio.Terminal(err.Error()), err.Error())
			return
		}
		require.LessOrEqual(t, len(names), maxNames)
		names = names[:min(len(names), 100)]
		again, err := ExpandHostlist(strings.Join(names, ","))
		require.NoError(t, err)
		require.Equal(t, names, again)
	})
}
