package cli

import (
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/term"

	"github.com/reprise-dev/reprise/internal/analysis/output"
	"github.com/reprise-dev/reprise/internal/session"
	"github.com/reprise-dev/reprise/internal/timeline"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/trace/culprit"
)

// choose finds the process to replay, and says which it is if the user may have meant another.
func choose(stderr io.Writer, t *trace.Trace, target session.Target) (session.Choice, error) {
	const maxOthers = 5
	c, err := session.Choose(t, target)
	if err != nil || !c.Guessed {
		return c, err
	}
	describe := func(p *trace.Process) string {
		command := "forked without exec"
		if p.Execed {
			command = fmt.Sprintf("%.80s", commandLine(p.Argv))
		}
		return fmt.Sprintf("%d (%s), which %s", p.Pid, command, culprit.Outcome(p))
	}
	notify(stderr, "replaying process %s", describe(c.Process))
	for _, p := range c.Others[:min(len(c.Others), maxOthers)] {
		notify(stderr, "  or try -p %s", describe(p))
	}
	if len(c.Others) > maxOthers {
		notify(stderr, `  or one of %d more; "reprise ps" lists them`, len(c.Others)-maxOthers)
	}
	return c, nil
}

// meter shows a long move's progress on one line of a terminal.
type meter struct {
	stderr   io.Writer
	terminal bool
	mu       sync.Mutex // Several replays may run at once.
	due      time.Time  // zero between moves
	shown    bool
}

func newMeter(stderr io.Writer) *meter {
	f, ok := stderr.(*os.File)
	return &meter{stderr: stderr, terminal: ok && term.IsTerminal(int(f.Fd()))}
}

func (m *meter) show(at, of trace.Seq) {
	const patience, period = 500 * time.Millisecond, 100 * time.Millisecond
	if !m.terminal {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	switch now := time.Now(); {
	case m.due.IsZero():
		m.due = now.Add(patience)
	case now.After(m.due):
		fmt.Fprintf(m.stderr, "\rreprise: replaying event %d of %d\x1b[K", at, of)
		m.due, m.shown = now.Add(period), true
	}
}

func (m *meter) clear() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.shown {
		fmt.Fprint(m.stderr, "\r\x1b[K")
	}
	m.due, m.shown = time.Time{}, false
}

// notify prints a remark in place of the progress line.
func (m *meter) notify(message string) {
	m.clear()
	notify(m.stderr, "%s", message)
}

// observer has the meter show a replay of the output.
func (m *meter) observer() output.Observer { return output.Observer{Warn: m.notify, Progress: m.show} }

// open starts a session whose progress the meter shows.
func (m *meter) open(t *trace.Trace, c session.Choice, o timeline.Options) (*session.Session, error) {
	defer m.clear()
	o.Progress = m.show
	return session.Open(t, c, o)
}
