package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/snug/snug/examples/internal/command"
)

const twoLeaves = "SwitchName=a Nodes=n[1-4]\nSwitchName=b Nodes=n[5-7]\n"

func runGang(stdin, args string) (code int, stdout, stderr string) {
	var out, errs strings.Builder
	code = run(strings.Fields(args), strings.NewReader(stdin), &out, &errs)
	return code, out.String(), errs.String()
}

func TestNoArgumentsDrawsTheBuiltInFabric(t *testing.T) {
	code, stdout, stderr := runGang("", "")
	assert.Equal(t, command.ExitSuccess, code)
	assert.Contains(t, stderr, "built-in")
	assert.Contains(t, stdout, "    leaf5  6 free   xx######\n    leaf6  3 free   xxxxx###\n")
	assert.Contains(t, stdout, "Domains used: core 1, spine 1, leaf 2, node 9")
}

func TestJSONAloneUsesTheBuiltInJob(t *testing.T) {
	code, stdout, stderr := runGang("", "-json")
	assert.Equal(t, command.ExitSuccess, code)
	assert.Contains(t, stderr, "built-in")
	assert.Regexp(t, `^\{"nodes":\[("gpu\d\d",?){9}\]`, stdout)
}

func TestOutputAndExitCodes(t *testing.T) {
	for args, expected := range map[string]struct {
		code           int
		stdout, stderr string
	}{
		"-n 2 -json":                    {command.ExitSuccess, `{"nodes":["n5","n6"],`, ""},
		"-n 2 -json -busy n[1,3],n1":    {command.ExitSuccess, `{"nodes":["n2","n4"],`, ""},
		"-n 7 -segment 4":               {command.ExitSuccess, "n1 n2 n3 n4 n5 n6 n7", "-require leaf forbids"},
		"-n 6 -segment 4 -busy n1":      {command.ExitNoFit, "in whole segments", ""},
		"-n 5 -require leaf -json":      {command.ExitNoFit, `{"nodes":[],"reason":"the best leaf (a) holds 4 of 5"}`, ""},
		"-n 999999":                     {command.ExitNoFit, "only 7 nodes", ""},
		"-n 0":                          {command.ExitBadInput, "", "-n must"},
		"-n two":                        {command.ExitBadInput, "", "invalid value"},
		"-n 1 extra":                    {command.ExitBadInput, "", "unexpected argument"},
		"-n 1 -busy n01":                {command.ExitBadInput, "", `no node "n01"`},
		"-n 1 -busy n[0-999999999]":     {command.ExitBadInput, "", "more than 1048576 names"},
		"-n 1 -require rack":            {command.ExitBadInput, "", `expected one of ["leaf" "node"]`},
		"-n 1 -topology no/such/f.conf": {command.ExitBadInput, "", "no/such/f.conf"},
		"-help":                         {command.ExitSuccess, "", "-segment"},
	} {
		code, stdout, stderr := runGang(twoLeaves, "-topology - "+args)
		assert.Equal(t, expected.code, code, args)
		assert.Contains(t, stdout, expected.stdout, args)
		assert.Contains(t, stderr, expected.stderr, args)
	}
}

func TestALargeFabricIsDrawnBriefly(t *testing.T) {
	conf := "SwitchName=s1 Switches=l[0-19]\nSwitchName=s2 Switches=l[20-29]\n"
	for i := range 30 {
		conf += fmt.Sprintf("SwitchName=l%d Nodes=r%dn[1-4]\n", i, i)
	}
	_, stdout, _ := runGang(conf, "-topology - -n 3 -busy r25n1")
	assert.Contains(t, stdout, "x###")
	assert.Contains(t, stdout, "l25")
	assert.Regexp(t, `\(9 unused\) +36 free`, stdout)
	assert.Less(t, strings.Count(stdout, "\n"), 10)
}
