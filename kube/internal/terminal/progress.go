package terminal

import (
	"fmt"
	"io"
	"os"
	"sync"
	"time"
)

// Progress keeps one line of status on a terminal. It shows nothing elsewhere,
// nor for work that ends within drawInterval. It is safe for concurrent use.
type Progress struct {
	mu            sync.Mutex
	w             io.Writer // nil if there is no terminal, and after Stop
	status, shown string
	isDrawPending bool
}

// drawInterval is the time from a change of the status until it is drawn.
const drawInterval = 200 * time.Millisecond

// NewProgress returns a line of progress on w. Call Stop when the work is done.
func NewProgress(w io.Writer) *Progress {
	if f, _ := w.(*os.File); !IsTerminal(f) {
		return &Progress{}
	}
	return &Progress{w: w}
}

// Set changes the status, which is drawn within drawInterval.
func (p *Progress) Set(format string, args ...any) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.w == nil {
		return
	}
	p.status = fmt.Sprintf(format, args...)
	if !p.isDrawPending {
		p.isDrawPending = true
		time.AfterFunc(drawInterval, p.drawStatus)
	}
}

func (p *Progress) drawStatus() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.w != nil && p.status != p.shown {
		fmt.Fprintf(p.w, "\r\x1b[K%.79s", Escape(p.status))
	}
	p.shown, p.isDrawPending = p.status, false
}

// Stop erases the line, and makes later calls of Set do nothing. It may be called more than once.
func (p *Progress) Stop() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.w != nil && p.shown != "" {
		fmt.Fprint(p.w, "\r\x1b[K")
	}
	p.w = nil
}
