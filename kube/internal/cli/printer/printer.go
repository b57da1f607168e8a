// Package printer writes the results and diagnostics of kubectl-snug's subcommands, and
// formats the numbers, lists and resource amounts in them.
package printer

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/snug/snug/kube/internal/terminal"
)

// A Format is the value of --output. It implements pflag.Value.
type Format string

// The output formats.
const (
	Text Format = "text"
	Wide Format = "wide" // text in which no list is truncated
	JSON Format = "json"
	HTML Format = "html" // for an [HTMLResult]
)

// String returns the name of the format.
func (f *Format) String() string { return string(*f) }

// Type returns the placeholder that --help shows.
func (f *Format) Type() string { return "FORMAT" }

// Set parses name, ignoring case.
func (f *Format) Set(name string) error {
	if *f = Format(strings.ToLower(name)); *f != Text && *f != Wide && *f != JSON {
		return errors.New("expected text, wide or json")
	}
	return nil
}

// A FormatWithHTML is a [Format] that also accepts [HTML].
type FormatWithHTML struct{ *Format }

// Set parses name, ignoring case.
func (f FormatWithHTML) Set(name string) error {
	if f.Format.Set(name) != nil && *f.Format != HTML {
		return errors.New("expected text, wide, json or html")
	}
	return nil
}

// A Result is the output of a subcommand.
type Result interface {
	WriteJSON(w io.Writer) error
	WriteText(page *terminal.Page, wide bool) error
}

// An HTMLResult is a [Result] that can also be a web page.
type HTMLResult interface {
	Result
	WriteHTML(w io.Writer) error
}

// Print writes the diagnostics and then result, in the given format, to stdout. If the
// text cannot be rendered, it writes nothing.
func Print(stdout io.Writer, format Format, result Result, diagnostics *Diagnostics) error {
	if format == JSON {
		diagnostics.Flush()
		return result.WriteJSON(stdout)
	}
	if page, ok := result.(HTMLResult); ok && format == HTML {
		diagnostics.Flush()
		return page.WriteHTML(stdout)
	}
	page := terminal.NewPage(stdout)
	if err := result.WriteText(page, format == Wide); err != nil {
		return err
	}
	diagnostics.Flush()
	_, err := io.WriteString(stdout, page.String())
	return err
}

// Diagnostics collects what a subcommand prints on standard error.
type Diagnostics struct {
	Progress *terminal.Progress
	Notice   string // printed before the warnings, if not empty
	Warnings []string

	stderr io.Writer
}

// NewDiagnostics starts a progress line on stderr. The caller must call Progress.Stop.
func NewDiagnostics(stderr io.Writer) *Diagnostics {
	return &Diagnostics{Progress: terminal.NewProgress(stderr), stderr: stderr}
}

// Warnf records a warning.
func (d *Diagnostics) Warnf(format string, args ...any) {
	d.Warnings = append(d.Warnings, fmt.Sprintf(format, args...))
}

// Flush erases the progress line, and prints the notice and the warnings.
func (d *Diagnostics) Flush() {
	d.Progress.Stop()
	page := terminal.NewPage(d.stderr)
	if d.Notice != "" {
		page.Line(terminal.Faint.Text(d.Notice))
	}
	for _, warning := range d.Warnings {
		page.Line(terminal.Yellow.Text("warning: "), terminal.Plain.Text(warning))
	}
	fmt.Fprint(d.stderr, page)
}

// WriteField adds an indented paragraph with a short label to page.
func WriteField(page *terminal.Page, label string, style terminal.Style, text string) {
	page.Paragraph(terminal.Faint.Textf("  %-9s ", label), style, text)
}

// WriteOmitted adds a line such as "and 3 more moves" to page, if count is positive.
func WriteOmitted(page *terminal.Page, count int, noun string) {
	if count > 0 {
		page.Line(terminal.Faint.Textf("  and %s: -o wide lists them all", FormatCount(count, noun)))
	}
}

// WriteNotes adds a field to page for each unmodelled constraint and each note of a pod or gang.
func WriteNotes(page *terminal.Page, unmodelled, notes []string) {
	for _, constraint := range unmodelled {
		WriteField(page, "warning", terminal.Yellow, "not modelled: "+constraint)
	}
	for _, note := range notes {
		WriteField(page, "note", terminal.Plain, note)
	}
}

// DescribeFit returns the style and the verb for a pod that passes all modelled
// constraints: "fits", or "may fit" if it also has unmodelled ones.
func DescribeFit(unmodelled []string) (terminal.Style, string) {
	if len(unmodelled) > 0 {
		return terminal.Yellow, "may fit"
	}
	return terminal.Green, "fits"
}
