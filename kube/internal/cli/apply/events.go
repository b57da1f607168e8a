package apply

import (
	"fmt"
	"io"
	"time"

	"github.com/snug/snug/kube/drive"
	"github.com/snug/snug/repack"
)

// An eventPrinter prints one line for each event of a run, except changes to taints.
type eventPrinter struct {
	w            io.Writer
	start        time.Time
	plannedMoves int

	printed      map[string]bool // the lines of printOnce
	setbackCount int             // the number already printed
}

func (p *eventPrinter) printEvent(e drive.Event) {
	for _, m := range e.Progress.Moves {
		if m.To != "" {
			p.printOnce("moved", fmt.Sprintf("%s: %s → %s", m.ID, m.From, m.To))
		}
	}
	for _, node := range e.Progress.Freed {
		p.printOnce("freed", node)
	}
	for _, s := range e.Progress.Setbacks[p.setbackCount:] {
		p.printLine("kept", s.String())
	}
	p.setbackCount = len(e.Progress.Setbacks)

	switch {
	case e.Refusal != nil:
		p.printLine("refused", fmt.Sprintf("%s: %v", e.ID, e.Refusal))
	case e.Action == repack.ActionCordon, e.Action == repack.ActionUncordon:
		p.printLine(e.Action.String(), e.Node)
	case e.ID != "":
		p.printLine(e.Action.String(), fmt.Sprintf("%s on %s (%d of about %d)", e.ID, e.Node, e.Progress.Started, p.plannedMoves))
	}
}

func (p *eventPrinter) printOnce(verb, detail string) {
	if !p.printed[verb+detail] {
		p.printed[verb+detail] = true
		p.printLine(verb, detail)
	}
}

func (p *eventPrinter) printLine(verb, detail string) {
	printStatus(p.w, "%7s  %-8s  %s", time.Since(p.start).Round(time.Second), verb, detail)
}
