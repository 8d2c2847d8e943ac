package scene

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/reprise-dev/reprise/internal/timeline"
)

// Command gives the command that opens a debugger at a position.
type Command = func(timeline.Position) string

// Writer lays an answer out as lines, which may still hold the program's control characters.
type Writer struct {
	Command Command
	lines   []string
}

// End adds the notes, and returns all the lines.
func (w *Writer) End(notes []string) []string {
	if len(notes) > 0 {
		w.Line("")
	}
	return append(w.lines, notes...)
}

// Line adds one.
func (w *Writer) Line(format string, args ...any) {
	w.lines = append(w.lines, fmt.Sprintf(format, args...))
}

// Heading begins a paragraph.
func (w *Writer) Heading(format string, args ...any) {
	if len(w.lines) > 0 {
		w.Line("")
	}
	w.Line(format+":", args...)
}

// Site adds a backtrace, and the command that goes there.
func (w *Writer) Site(site *Site, indent string) {
	w.Backtrace(site.Backtrace, indent)
	w.Line("%s$ %s", indent, w.Command(site.Position))
}

// Backtrace leaves out what only starts threads, and folds repeats and long runs of library frames.
func (w *Writer) Backtrace(b Backtrace, indent string) {
	own, lost := b.Own(), b[len(b)-1].Lost
	for !own.Library && own.Module != "" && b[len(b)-1].Library {
		b, lost = b[:len(b)-1], ""
	}
	next := 0
	for i, f := range b {
		same := func(j int) bool { return j >= 0 && j < len(b) && b[j].PC == f.PC && b[j].Function == f.Function }
		inner := func(j int) bool { return j >= 0 && j < len(b) && b[j].Library }
		if same(i-1) && (same(i+1) || same(i-2)) || !own.Library && f.Library && inner(i-1) && inner(i+1) && (inner(i-2) || inner(i+2)) {
			continue
		}
		if f.Depth > next {
			w.Line("%s    ... %d more", indent, f.Depth-next)
		}
		next = f.Depth + 1
		place := f.Place()
		if f.Line != 0 && !f.Library {
			place = fmt.Sprintf("%s at %s:%d", cmp.Or(Brief(f.Function), f.PC), f.File, f.Line)
		}
		w.Line("%s%-3s %s", indent, fmt.Sprint("#", f.Depth), place)
		if f.Text != "" {
			w.Line("%s        %s", indent, strings.ReplaceAll(f.Text, "\t", " "))
		}
	}
	if lost != "" {
		w.Line("%s    The backtrace ends here: %s.", indent, lost)
	}
}

// Count gives a number with its noun, whose plural has an s.
func Count[N int | uint64](n N, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// List joins words as a sentence does.
func List(words []string) string {
	if len(words) < 2 {
		return strings.Join(words, "")
	}
	return strings.Join(words[:len(words)-1], ", ") + " and " + words[len(words)-1]
}
