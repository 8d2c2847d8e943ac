package view

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/reprise-dev/reprise/internal/analysis/lanes"
	"github.com/reprise-dev/reprise/internal/safetext"
	"github.com/reprise-dev/reprise/internal/timeline"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/trace/culprit"
)

// The types and the order of the columns here must match page/data.js.

type summary struct {
	Trace       string       `json:"trace"`
	Title       string       `json:"title"`
	Outcome     string       `json:"outcome"`
	Failed      bool         `json:"failed"`
	Start       int64        `json:"start"`
	End         int64        `json:"end"`
	Command     [2]string    `json:"command"`
	Notes       []string     `json:"notes"`
	Processes   []process    `json:"processes"`
	Threads     []thread     `json:"threads"`
	Explanation *Explanation `json:"explanation"`
	// Positions has those marks whose position is not their event and their thread's suffix.
	Positions map[trace.Seq]timeline.Position `json:"positions"`
}

type process struct {
	Pid     trace.Tid `json:"pid"`
	Parent  int       `json:"parent"`
	Name    string    `json:"name"`
	Args    []string  `json:"args"`
	Outcome string    `json:"outcome"`
	Failed  bool      `json:"failed"`
}

type thread struct {
	Tid     trace.Tid `json:"tid"`
	Process int       `json:"process"`
	Start   int64     `json:"start"`
	End     int64     `json:"end"`
	Marks   int       `json:"marks"`
	Runs    int       `json:"runs"`
	Suffix  string    `json:"suffix"`
}

func plainTexts(texts []string) []string {
	safe := make([]string, len(texts))
	for i, text := range texts {
		safe[i] = safetext.Text(text)
	}
	return safe
}

// threads lists the lanes in their order.
func (p *Page) threads() (threads []*lanes.Thread) {
	for _, q := range p.Chart.Processes {
		threads = append(threads, q.Threads...)
	}
	return threads
}

func (p *Page) summarize() (s summary, threads []*lanes.Thread) {
	threads = p.threads()
	s = summary{
		Trace: safetext.Text(filepath.Base(p.Trace.Dir)), Title: safetext.Text(strings.Join(p.Trace.Header.Argv, " ")),
		Start: p.Chart.Start, End: p.Chart.End, Command: p.Command, Notes: plainTexts(p.Notes),
		Processes: []process{}, Threads: []thread{}, Positions: map[trace.Seq]timeline.Position{},
	}
	if all := p.Trace.Processes; len(all) > 0 {
		s.Outcome, s.Failed = culprit.Outcome(&all[0]), all[0].Status != 0 || all[0].Last == 0
	}
	index := map[*lanes.Process]int{nil: -1}
	for i, q := range p.Chart.Processes {
		index[q] = i
		s.Processes = append(s.Processes, process{q.Pid, index[q.Up], safetext.Text(q.Name), plainTexts(q.Command), culprit.Outcome(q.Process), q.Status != 0})
		for _, t := range q.Threads {
			s.Threads = append(s.Threads, thread{t.Tid, i, t.Start, t.End, len(t.Marks), len(t.Runs), t.After(0).String()[1:]})
			for _, m := range t.Marks {
				if at := t.Position(m); at != t.After(m.Seq) {
					s.Positions[m.Seq] = at
				}
			}
		}
	}
	s.Explanation = p.Explanation.placed(p.Chart, threads)
	return s, threads
}

// columns holds varints, and strings that follow their lengths.
type columns []byte

func (c *columns) number(n int64) { *c = binary.AppendUvarint(*c, uint64(max(n, 0))) }

func (c *columns) text(s string) {
	c.number(int64(len(s)))
	*c = append(*c, s...)
}

// spans writes each span's distance from the one before, and then each one's length.
func (c *columns) spans(n int, at func(int) lanes.Span) {
	var end int64
	for i := range n {
		c.number(at(i).Start - end)
		end = at(i).End
	}
	for i := range n {
		c.number(at(i).End - at(i).Start)
	}
}

func (p *Page) encode(w io.Writer) error {
	s, threads := p.summarize()
	head, err := json.Marshal(s)
	if err != nil {
		return err
	}
	var c columns
	c.text(string(head))
	c.threads(threads, p.Chart.Texts)
	c.lines(p.Output.lines, threads)
	_, err = w.Write(c)
	return err
}

func (c *columns) threads(threads []*lanes.Thread, texts []string) {
	const estimated = 0x10
	for _, t := range threads {
		c.spans(len(t.Runs), func(i int) lanes.Span { return t.Runs[i] })
		c.spans(len(t.Marks), func(i int) lanes.Span { return t.Marks[i].Span })
		var seq trace.Seq
		for _, m := range t.Marks {
			c.number(int64(m.Seq - seq))
			seq = m.Seq
		}
		for _, m := range t.Marks {
			if m.Estimated {
				m.Kind |= estimated
			}
			c.number(int64(m.Kind))
		}
		var text int32
		for _, m := range t.Marks {
			*c, text = binary.AppendVarint(*c, int64(m.Text-text)), m.Text
		}
	}
	c.number(int64(len(texts)))
	for _, text := range texts {
		c.text(safetext.Text(text))
	}
}

func (c *columns) lines(lines []line, threads []*lanes.Thread) {
	byTid := map[trace.Tid][]int{}
	for i, t := range threads {
		byTid[t.Tid] = append(byTid[t.Tid], i)
	}
	laneOf := func(l line) int {
		for _, i := range byTid[l.Tid] {
			if t := threads[i]; t.Start <= l.Time && l.Time <= t.End {
				return i
			}
		}
		return -1
	}
	lines = slices.DeleteFunc(slices.Clone(lines), func(l line) bool { return laneOf(l) < 0 }) // the lanes end at damage in the trace
	slices.SortStableFunc(lines, func(a, b line) int { return cmp.Compare(a.Seq, b.Seq) })
	c.number(int64(len(lines)))
	var seq trace.Seq
	for _, l := range lines {
		c.number(int64(l.Seq - seq))
		c.number(int64(laneOf(l)))
		c.number(int64(l.fd))
		seq = l.Seq
	}
	for _, l := range lines {
		c.text(safetext.Line(l.text))
	}
}
