package main

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/textio"
)

// drawSelection returns the link matrix followed by the result. Links between chosen GPUs are in
// brackets, and links of busy GPUs are omitted.
func drawSelection(opts options, result selection) string {
	wiring, chosen := opts.links.Wiring(), gpu.SetOf(result.GPUs...)
	var out strings.Builder
	table := tabwriter.NewWriter(&out, 0, 0, 1, ' ', 0)
	fmt.Fprint(table, "\t\t")
	for id := range wiring.Links {
		fmt.Fprint(table, bracketIf(fmt.Sprint("GPU", id), chosen.Has(id)), "\t")
	}
	fmt.Fprintln(table, " NUMA\t nearest NIC")
	for id, row := range wiring.Links {
		status := "busy"
		if chosen.Has(id) {
			status = "CHOSEN"
		} else if opts.free.Has(id) {
			status = "free"
		}
		fmt.Fprint(table, bracketIf(fmt.Sprint("GPU", id), chosen.Has(id)), "\t", status, "\t")
		for other, link := range row {
			cell := link.String()
			if !opts.free.Has(id) || !opts.free.Has(other) {
				cell = "."
			}
			fmt.Fprint(table, bracketIf(cell, id != other && chosen.Has(id) && chosen.Has(other)), "\t")
		}
		numa := "-"
		if wiring.NUMA[id] >= 0 {
			numa = strconv.Itoa(wiring.NUMA[id])
		}
		fmt.Fprintf(table, " %s\t %s\n", numa, nearestNIC(wiring.NICs, id))
	}
	_ = table.Flush() // a strings.Builder cannot fail

	if result.Reason != "" {
		fmt.Fprintf(&out, "\nDoes not fit: %s.\n", result.Reason)
		return out.String()
	}
	fmt.Fprintf(&out, "\nChose %v: %s.\n", chosen, describeQuality(opts.links.Quality(chosen)))
	if left := opts.free &^ chosen; left != 0 {
		fmt.Fprintf(&out, "Left  %v: %s.\n", left, describeQuality(opts.links.Quality(left)))
	}
	return out.String()
}

func bracketIf(cell string, chosen bool) string {
	if chosen {
		return "[" + cell + "]"
	}
	return " " + cell + " "
}

func nearestNIC(nics []gpu.NIC, id int) string {
	if len(nics) == 0 {
		return "-"
	}
	nic := slices.MaxFunc(nics, func(a, b gpu.NIC) int { return int(a.Links[id]) - int(b.Links[id]) })
	return fmt.Sprintf("%s (%v)", textio.Terminal(nic.Name), nic.Links[id])
}

func describeQuality(q gpu.Quality) string {
	var parts []string
	if q.Worst != gpu.Self {
		parts = append(parts, fmt.Sprintf("worst link %v, total %d", q.Worst, q.Total))
	}
	if q.NUMANodes == 1 {
		parts = append(parts, "one NUMA node")
	} else {
		parts = append(parts, fmt.Sprintf("%d NUMA nodes", q.NUMANodes))
	}
	if q.NIC != gpu.Unknown {
		parts = append(parts, fmt.Sprintf("a NIC within %v", q.NIC))
	}
	return strings.Join(parts, ", ")
}
