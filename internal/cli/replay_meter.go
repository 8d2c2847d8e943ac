package cli

import (
	"fmt"
	"io"
	"os"
	"time"

	"golang.org/x/term"

	"github.com/reprise-dev/reprise/internal/trace"
)

// meter shows a long move's progress on one line of a terminal.
type meter struct {
	out   io.Writer // nil if there is no terminal
	due   time.Time // zero between moves
	shown bool
}

func newMeter(stderr io.Writer) *meter {
	if f, ok := stderr.(*os.File); ok && term.IsTerminal(int(f.Fd())) {
		return &meter{out: f}
	}
	return &meter{}
}

func (m *meter) show(at, of trace.Seq) {
	const patience, period = 500 * time.Millisecond, 100 * time.Millisecond
	switch now := time.Now(); {
	case m.out == nil:
	case m.due.IsZero():
		m.due = now.Add(patience)
	case now.After(m.due):
		fmt.Fprintf(m.out, "\rreprise: replaying event %d of %d\x1b[K", at, of)
		m.due, m.shown = now.Add(period), true
	}
}

func (m *meter) clear() {
	if m.shown {
		fmt.Fprint(m.out, "\r\x1b[K")
	}
	m.due, m.shown = time.Time{}, false
}
