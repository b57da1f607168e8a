package main

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/topology"
)

const (
	// With more lowest-level domains than this, the unused ones share one summary row.
	maxRows = 24
	// A row of nodes wraps at this width.
	rowNodes = 48
)

// A fabricPrinter draws the fabric as an outline, with a row of nodes for each lowest-level domain.
type fabricPrinter struct {
	*gangCluster
	out     io.Writer
	domains [][]topology.Domain // by level: the domains not yet printed, in order
	chosen  map[string]bool
	brief   bool
}

func (c *gangCluster) drawFabric(w io.Writer, chosen selection) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	p := fabricPrinter{gangCluster: c, out: table, chosen: map[string]bool{}}
	for _, level := range c.levels[:len(c.levels)-1] {
		domains, err := c.placer.AppendDomains(nil, level, c.member)
		if err != nil {
			return err
		}
		p.domains, p.brief = append(p.domains, domains), len(domains) > maxRows
	}
	for _, name := range chosen.Nodes {
		p.chosen[name] = true
	}
	p.printLevel(0, c.cluster.NumNodes())
	fmt.Fprint(table, "# chosen   . free   x busy\n\n")
	if chosen.Reason != "" {
		fmt.Fprintf(table, "Does not fit: %s.\n", chosen.Reason)
		return table.Flush()
	}
	var spans []string
	for _, level := range c.levels {
		spans = append(spans, fmt.Sprint(level, " ", chosen.Spans[level]))
	}
	fmt.Fprintf(table, "Domains used: %s\nIn rank order: %s\n", strings.Join(spans, ", "), strings.Join(chosen.Nodes, " "))
	return table.Flush()
}

// popDomains removes and returns the domains of level that cover its next n nodes.
func (p *fabricPrinter) popDomains(level, n int) []topology.Domain {
	all, end := p.domains[level], 0
	for ; n > 0; end++ {
		n -= len(all[end].Nodes)
	}
	p.domains[level] = all[end:]
	return all[:end]
}

func (p *fabricPrinter) printLevel(level, nodes int) {
	indent := strings.Repeat("  ", level)
	var others, free int
	for _, d := range p.popDomains(level, nodes) {
		switch used := slices.ContainsFunc(d.Nodes, p.isChosen); {
		case p.brief && !used:
			others, free = others+1, free+d.Holds
			for below := level + 1; below < len(p.domains); below++ {
				p.popDomains(below, len(d.Nodes))
			}
		case level+1 < len(p.domains):
			fmt.Fprintf(p.out, "%s%s\t%d free\t\n", indent, d.Name, d.Holds)
			p.printLevel(level+1, len(d.Nodes))
		default:
			label := fmt.Sprintf("%s%s\t%d free", indent, d.Name, d.Holds)
			for row := range slices.Chunk(d.Nodes, rowNodes) {
				fmt.Fprintf(p.out, "%s\t%s\n", label, p.nodeSymbols(row))
				label = "\t"
			}
		}
	}
	if others > 0 {
		fmt.Fprintf(p.out, "%s(%d unused)\t%d free\t\n", indent, others, free)
	}
}

func (p *fabricPrinter) isChosen(n fit.NodeID) bool { return p.chosen[p.cluster.NodeName(n)] }

func (p *fabricPrinter) nodeSymbols(nodes []fit.NodeID) []byte {
	symbols := make([]byte, len(nodes))
	for i, n := range nodes {
		switch {
		case p.isChosen(n):
			symbols[i] = '#'
		case p.cluster.Fits(p.member, n):
			symbols[i] = '.'
		default:
			symbols[i] = 'x'
		}
	}
	return symbols
}
