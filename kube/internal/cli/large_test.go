package cli

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"

	"sigs.k8s.io/yaml"
)

// A dumpStyle is a way to write a large cluster down.
type dumpStyle struct {
	name     string
	indented bool // as kubectl prints JSON
	yaml     bool
	full     bool // with the fields that a live pod has, and not only those that matter
}

var dumpStyles = []dumpStyle{
	{name: "kubectl", indented: true, full: true},
	{name: "yaml", yaml: true, full: true},
	{name: "bare", indented: true},
	{name: "compact"},
}

// writeDump writes a cluster with 30 pods a node, about 60% full: one daemon,
// and replicas of apps with 1 to 60 each. One app in ten is a StatefulSet, whose
// pods all have different labels. Twenty pods are pending.
func writeDump(out io.Writer, nodes int, style dumpStyle) error {
	w, random, written := bufio.NewWriter(out), rand.New(rand.NewPCG(1, 2)), 0
	var failure error
	item := func(format string, args ...any) {
		text := fmt.Appendf(nil, format, args...)
		var b bytes.Buffer
		var err error
		switch written++; {
		case style.yaml:
			text, err = yaml.JSONToYAML(append(append([]byte("["), text...), ']'))
			b.Write(text)
		case style.indented:
			err = json.Indent(&b, text, "        ", "    ")
		default:
			err = json.Compact(&b, text)
		}
		if written > 1 && !style.yaml {
			fmt.Fprint(w, ",\n")
		}
		if fmt.Fprint(w, &b); err != nil {
			failure = err
		}
	}
	head, tail := `{"apiVersion":"v1","items":[`, `],"kind":"List"}`
	if style.yaml {
		head, tail = "apiVersion: v1\nitems:\n", "kind: List\n"
	}
	fmt.Fprint(w, head)
	for i := range nodes {
		item(`{"apiVersion":"v1","kind":"Node","metadata":{"name":"node-%d","labels":{"kubernetes.io/hostname":"node-%[1]d",
			"topology.kubernetes.io/zone":"z%d","pool":"p%d"}},"status":{"allocatable":{"cpu":"32","memory":"128Gi","pods":"110"}}}`, i, i%3, i%4)
	}
	pod := func(app, kind string, replica int, node string, cpu, memory int) {
		name, labels := fmt.Sprint(app, "-", replica), ""
		if kind == "StatefulSet" {
			labels = `,"statefulset.kubernetes.io/pod-name":"` + name + `"`
		}
		var live [4]string
		if style.full {
			live = generateServerFields(written)
		}
		item(`{"apiVersion":"v1","kind":"Pod","metadata":{"name":%q,"namespace":"prod","labels":{"app":%q%s},
			"ownerReferences":[{"apiVersion":"apps/v1","kind":%q,"name":%[2]q,"controller":true}]%[5]s},
			"spec":{"nodeName":%q,"containers":[{"name":"c","resources":{"requests":{"cpu":"%dm","memory":"%dMi"}}%s}]%s}%s}`,
			name, app, labels, kind, live[0], node, cpu, memory, live[1], live[2], live[3])
	}
	for i := range nodes {
		pod("agent", "DaemonSet", i, fmt.Sprint("node-", i), 100, 128)
	}
	order := random.Perm(29 * nodes)
	for app := 0; len(order) > 0; app++ {
		kind, cpu, memory := "ReplicaSet", 100*(1+random.IntN(12)), 256*(1+random.IntN(16))
		if app%10 == 0 {
			kind = "StatefulSet"
		}
		for replica := range min(len(order), 1+random.IntN(60)) {
			pod(fmt.Sprint("app", app), kind, replica, fmt.Sprint("node-", order[0]%nodes), cpu, memory)
			order = order[1:]
		}
	}
	for i := range 20 {
		pod(fmt.Sprint("new", i), "ReplicaSet", 0, "", 1500*(i+1), 4096)
	}
	if fmt.Fprint(w, tail); failure != nil {
		return failure
	}
	return w.Flush()
}

// generateServerFields returns what a server adds to a pod's metadata, container, spec and top level.
func generateServerFields(serial int) [4]string {
	const time = `"2026-03-02T09:00:00Z"`
	var conditions []string
	for _, name := range []string{"Initialized", "Ready", "ContainersReady", "PodScheduled"} {
		conditions = append(conditions, `{"lastProbeTime":null,"lastTransitionTime":`+time+`,"status":"True","type":"`+name+`"}`)
	}
	return [4]string{
		fmt.Sprintf(`,"creationTimestamp":%s,"resourceVersion":"%d","uid":"%08[2]x-0000-4000-8000-000000000000"`, time, serial),
		`,"image":"example.com/app:1","imagePullPolicy":"IfNotPresent","terminationMessagePath":"/dev/termination-log"`,
		`,"dnsPolicy":"ClusterFirst","priority":0,"restartPolicy":"Always","schedulerName":"default-scheduler","tolerations":[
			{"effect":"NoExecute","key":"node.kubernetes.io/not-ready","operator":"Exists","tolerationSeconds":300},
			{"effect":"NoExecute","key":"node.kubernetes.io/unreachable","operator":"Exists","tolerationSeconds":300}]`,
		`,"status":{"conditions":[` + strings.Join(conditions, ",") + `],"phase":"Running","qosClass":"Burstable","startTime":` + time + `}`,
	}
}
