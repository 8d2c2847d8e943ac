package view

import (
	"github.com/reprise-dev/reprise/internal/analysis/output"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/trace/steps"
)

// A browser's tab holds only so much. Beyond these limits a page keeps the end, where the failure is.
const (
	MaxEvents = 4_000_000
	maxOutput = 64 << 20
	lineCost  = 32 // bytes that a line takes besides its text
)

// FirstThatFits returns the first event from which a selection has about most events or fewer.
func FirstThatFits(t *trace.Trace, sel steps.Selection, most uint64) trace.Seq {
	if uint64(min(sel.To, t.Last)-sel.From) < most {
		return sel.From
	}
	type batch struct{ first, last trace.Seq }
	var kept []batch
	var count uint64
	from := sel.From
	for s, err := range steps.Events(t, sel.From) {
		if err != nil { // the lanes report it
			break
		}
		b := batch{max(s.Event.CallSeq(0), sel.From), min(s.Event.Seq, sel.To)}
		if b.first > sel.To {
			break
		} else if b.first > b.last || !sel.Includes(s.Process) {
			continue
		}
		kept, count = append(kept, b), count+uint64(b.last-b.first)+1
		for count > most {
			oldest := &kept[0]
			drop := min(count-most, uint64(oldest.last-oldest.first)+1)
			oldest.first, count = oldest.first+trace.Seq(drop), count-drop
			from = oldest.first
			if oldest.first > oldest.last {
				kept = kept[1:]
			}
		}
	}
	return from
}

// Output holds the latest lines that fit.
type Output struct {
	lines []line
	size  int
	// Dropped counts the lines that did not fit.
	Dropped int
}

type line struct {
	output.Write
	fd   int
	text string
}

// Add keeps a line, and links it to one of its writes.
func (o *Output) Add(l *output.Line, at output.Write) {
	o.lines, o.size = append(o.lines, line{at, l.Fd, string(l.Text)}), o.size+len(l.Text)+lineCost
	for o.size > maxOutput {
		o.size -= len(o.lines[0].text) + lineCost
		o.lines[0], o.lines, o.Dropped = line{}, o.lines[1:], o.Dropped+1
	}
}
