package explain

import (
	"bytes"
	"slices"
	"time"

	"github.com/reprise-dev/reprise/internal/analysis/scene"
	"github.com/reprise-dev/reprise/internal/timeline"
	"github.com/reprise-dev/reprise/internal/trace"
)

const (
	lastLines   = 20
	longestLine = scene.LongestLine
	// lastWrites are always read, since an unbuffered line takes several writes. Up to maxWrites
	// are read from the final burst, since a long traceback may follow the line that matters.
	lastWrites = 200
	maxWrites  = 20000
	burst      = time.Second
)

// write is an event that printed.
type write struct {
	seq  trace.Seq
	time time.Duration
}

// readOutput replays the last writes, since the trace has only their hashes.
func (s *explainer) readOutput() error {
	if s.Event() > s.First { // An earlier question has moved the session.
		if _, err := s.Restart(); err != nil {
			return err
		}
	}
	echo := s.Output
	defer func() { s.Output = echo }()
	writes := s.history.writes
	for i, w := range writes {
		if i < len(writes)-lastWrites && w.time+burst < writes[len(writes)-1].time {
			continue
		}
		s.Output = func(at trace.Seq, _ trace.Tid, fd int, data []byte) error {
			if at == w.seq {
				s.output.add(s.After(at, 0), fd, data)
			}
			return nil
		}
		// A long seek may jump to a snapshot and skip the write, so it stops one event short.
		for _, to := range []trace.Seq{w.seq - 1, w.seq} {
			if s.Event() >= to {
				continue
			}
			if _, err := s.Seek(to); err != nil {
				return err
			}
		}
	}
	return nil
}

// tail keeps the end of the output, as lines.
type tail struct {
	lines []Line
	open  bool // the last line has no newline yet
}

func (t *tail) add(at timeline.Position, fd int, data []byte) {
	for line := range bytes.Lines(data) {
		if !t.open || t.lines[len(t.lines)-1].FD != fd {
			t.lines = append(last(t.lines, maxWrites), Line{FD: fd, Position: at})
		}
		text, complete := bytes.CutSuffix(line, []byte("\n"))
		latest := &t.lines[len(t.lines)-1]
		latest.Text += string(text[:min(len(text), longestLine-len(latest.Text))])
		t.open = !complete
	}
}

func last[T any](list []T, n int) []T { return list[max(0, len(list)-n):] }

// dropGoTraceback cuts what the Go runtime prints after its message, which the report has in its own form.
func (t *tail) dropGoTraceback() {
	for i, line := range slices.Backward(t.lines) {
		if line.FD != 2 || !scene.HasPrefix(line.Text, "panic: ", "fatal error: ", "SIGQUIT: ", "SIGABRT: ", "SIGSEGV: ") {
			continue
		}
		if n := slices.IndexFunc(t.lines[i:], func(l Line) bool { return l.Text == "" }); n > 0 {
			t.lines = t.lines[:i+n]
		}
		return
	}
}
