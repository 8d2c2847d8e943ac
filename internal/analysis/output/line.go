package output

import (
	"bytes"
	"regexp"
	"slices"

	"github.com/reprise-dev/reprise/internal/pattern"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/trace/steps"
)

// maxLine is where a line that never ends is cut.
const maxLine = 1 << 20

// A Line is what one process wrote to one stream between two newlines. Threads are not kept
// apart, since they share their library's buffer and goroutines move between them.
type Line struct {
	Fd      int
	Process *trace.Process
	// Text lacks the line's ending and its colours. It may be any bytes.
	Text   []byte
	pieces []piece
}

type piece struct {
	Write
	end int // in Text
}

// First is the write that began the line.
func (l *Line) First() Write { return l.pieces[0].Write }

// Last is the write that ended it.
func (l *Line) Last() Write { return l.pieces[len(l.pieces)-1].Write }

// Through is the write by which the first n bytes of Text had been written.
func (l *Line) Through(n int) Write {
	i, _ := slices.BinarySearchFunc(l.pieces, n, func(p piece, n int) int { return p.end - n })
	return l.pieces[min(i, len(l.pieces)-1)].Write
}

// LastBy is its last write at or before an event, or else its first.
func (l *Line) LastBy(seq trace.Seq) Write {
	i := len(l.pieces) - 1
	for i > 0 && l.pieces[i].Seq > seq {
		i--
	}
	return l.pieces[i].Write
}

// Match finds the first write in the range that completes a match.
func (l *Line) Match(re *regexp.Regexp, sel steps.Selection) (Write, bool) {
	wanted := 1
	if l.First().Seq < sel.From {
		wanted = -1
	}
	for _, at := range re.FindAllIndex(l.Text, wanted) {
		if w := l.Through(at[1]); sel.Covers(w.Seq) {
			return w, true
		}
	}
	return Write{}, false
}

// Stream names Fd.
func (l *Line) Stream() string {
	if l.Fd == 2 {
		return "stderr"
	}
	return "stdout"
}

// colours matches the sequences that set a colour, and the erasure that GCC and grep send with them.
var colours = pattern.Lazy(`\x1b\[([0-9;:]*m|K)`)

// clean leaves the text that a terminal showed, so that a pattern need not know of its colours.
func (l *Line) clean() {
	if bytes.IndexByte(l.Text, 0x1b) >= 0 {
		cuts, removed := colours().FindAllIndex(l.Text, -1), 0
		for i := range l.pieces {
			p := &l.pieces[i]
			for ; len(cuts) > 0 && cuts[0][1] <= p.end; cuts = cuts[1:] {
				removed += cuts[0][1] - cuts[0][0]
			}
			if len(cuts) > 0 {
				p.end = min(p.end, cuts[0][0])
			}
			p.end -= removed
		}
		l.Text = colours().ReplaceAll(l.Text, nil)
	}
	l.Text = bytes.TrimSuffix(l.Text, []byte("\r"))
}

// A joiner puts writes together into lines. After an error it visits no more.
type joiner struct {
	visit func(*Line) error
	open  []*Line // in the order of their first writes
	err   error
}

func (j *joiner) add(w plannedWrite, fd int, data []byte) {
	j.flush(func(l *Line) bool { return l.Process.Last != 0 && l.Process.Last < w.Seq })
	for len(data) > 0 {
		i := slices.IndexFunc(j.open, func(l *Line) bool { return l.Process == w.process && l.Fd == fd })
		if i < 0 {
			i, j.open = len(j.open), append(j.open, &Line{Fd: fd, Process: w.process})
		}
		l := j.open[i]
		text, _, ended := bytes.Cut(data[:min(len(data), maxLine-len(l.Text))], []byte("\n"))
		l.Text, data = append(l.Text, text...), data[len(text):]
		l.pieces = append(l.pieces, piece{w.Write, len(l.Text)})
		if ended {
			data = data[1:]
		}
		if ended || len(l.Text) == maxLine {
			j.flush(func(other *Line) bool { return other == l })
		}
	}
}

// flush visits the open lines that are done.
func (j *joiner) flush(done func(*Line) bool) {
	j.open = slices.DeleteFunc(j.open, func(l *Line) bool {
		if !done(l) {
			return false
		}
		l.clean()
		if j.err == nil {
			j.err = j.visit(l)
		}
		return true
	})
}

// beganBy reports whether an open line began at or before an event.
func (j *joiner) beganBy(seq trace.Seq) bool { return len(j.open) > 0 && j.open[0].First().Seq <= seq }
