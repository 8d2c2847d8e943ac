package view

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/reprise-dev/reprise/internal/analysis/explain"
	"github.com/reprise-dev/reprise/internal/analysis/lanes"
	"github.com/reprise-dev/reprise/internal/analysis/scene"
	"github.com/reprise-dev/reprise/internal/analysis/trail"
	"github.com/reprise-dev/reprise/internal/safetext"
	"github.com/reprise-dev/reprise/internal/timeline"
	"github.com/reprise-dev/reprise/internal/trace"
)

// Explanation is a report as the page lays it out.
type Explanation struct {
	Pid     trace.Tid `json:"pid"`
	Args    []string  `json:"args"`
	Outcome text      `json:"outcome"`
	Verdict text      `json:"verdict"`
	Failed  bool      `json:"failed"`
	Parts   []part    `json:"parts"`
}

// A part with a place gets a number, which is also drawn in the lanes.
type part struct {
	Title text   `json:"title"`
	Text  text   `json:"text"`
	Place *place `json:"place"`
	Bad   bool   `json:"bad"`
	// Leads says that it led to the numbered part before it.
	Leads  bool    `json:"leads"`
	Frames []frame `json:"frames"`
	Items  []item  `json:"items"`
}

type frame struct {
	Function text `json:"function"`
	File     text `json:"file"`
	Path     text `json:"path"`
	Source   text `json:"source"`
	Foreign  bool `json:"foreign"`
}

type item struct {
	Text  text   `json:"text"`
	Place *place `json:"place"`
}

type place struct {
	Position timeline.Position `json:"position"`
	Lane     int               `json:"lane"`
	Time     int64             `json:"time"`
	tid      trace.Tid         // 0 for the thread of the position's event
}

// locate finds the lane and the time of a place, unless that is nil.
func (p *place) locate(chart *lanes.Chart, threads []*lanes.Thread) {
	if p == nil {
		return
	}
	for i := 0; p.tid == 0 && i < len(threads); i++ {
		if _, has := slices.BinarySearchFunc(threads[i].Marks, p.Position.Event, func(m lanes.Mark, seq trace.Seq) int { return cmp.Compare(m.Seq, seq) }); has {
			p.tid = threads[i].Tid
		}
	}
	var thread *lanes.Thread
	thread, p.Time = chart.Locate(p.Position, p.tid)
	p.Lane = slices.Index(threads, thread)
}

// text is a string from the program, which reaches the page with its control characters spelled out.
type text string

func (t text) MarshalText() ([]byte, error) { return []byte(safetext.Line(string(t))), nil }

func (e *Explanation) placed(chart *lanes.Chart, threads []*lanes.Thread) *Explanation {
	if e == nil {
		return nil
	}
	for _, part := range e.Parts {
		part.Place.locate(chart, threads)
		for _, item := range part.Items {
			item.Place.locate(chart, threads)
		}
	}
	return e
}

// Explain lays out a report.
func Explain(r *explain.Report) *Explanation {
	e := &Explanation{Failed: r.Cause != explain.Success && r.Cause != explain.Unfinished, Verdict: text(r.Summary),
		Pid: r.Pid, Args: plainTexts(r.Argv), Outcome: text(r.Outcome)}
	if r.Cause == explain.ExitStatus { // A program that gives up has usually said why.
		e.addOutput(r.Output)
	}
	if r.Site != nil && r.Threads == nil {
		end := sitePart(textf("Thread %d at the end", r.Site.Tid), r.Site)
		end.Bad = e.Failed
		if r.Fault != nil {
			end.Title = textf("Thread %d raised %s", r.Site.Tid, r.Fault.Signal)
		} else if r.Cause == explain.Panic { // That may be long before the end.
			end.Title = textf("Thread %d panicked", r.Site.Tid)
		}
		e.Parts = append(e.Parts, end)
	}
	for step := range trail.All(slices.Concat(r.Trail, r.Earlier)) {
		e.addStep(*step)
	}
	e.addWaiters(r)
	var calls []item
	for _, call := range r.FailedCalls {
		calls = append(calls, item{text(call.Text), &place{Position: call.Position, tid: call.Tid}})
	}
	if len(calls) > 0 {
		e.Parts = append(e.Parts, part{Title: "Last failed system calls", Items: calls})
	}
	e.addNotes(r.Notes)
	return e
}

func (e *Explanation) addNotes(notes []string) {
	for _, note := range notes {
		e.Parts = append(e.Parts, part{Text: text(note)})
	}
}

func textf(format string, args ...any) text { return text(fmt.Sprintf(format, args...)) }

func sitePart(title text, site *scene.Site) part {
	return part{Title: title, Place: &place{Position: site.Position, tid: site.Tid}, Frames: frames(site.Backtrace)}
}

func (e *Explanation) addStep(step trail.Step) {
	if step.Site == nil {
		e.Parts = append(e.Parts, part{Text: text(step.Summary)})
		return
	}
	p := sitePart(textf("Earlier, in %s", step.Site.Backtrace.Own().Place()), step.Site)
	p.Text, p.Bad, p.Leads = text(step.Summary), step.Blamed, true
	if step.Blamed {
		p.Title = textf("That goes back to %s", step.Site.Backtrace.Own().Place())
	}
	e.Parts = append(e.Parts, p)
}

func (e *Explanation) addOutput(lines []explain.Line) {
	var items []item
	for _, line := range lines {
		items = append(items, item{text(line.Text), &place{Position: line.Position}})
	}
	if len(items) > 0 {
		e.Parts = append(e.Parts, part{Title: "Last output", Items: items})
	}
}

func (e *Explanation) addWaiters(r *explain.Report) {
	inCycle := func(id uint64, goroutine bool) bool {
		return slices.ContainsFunc(slices.Concat(r.Cycles...), func(l explain.Link) bool { return l.Waiter == id && l.Goroutine == goroutine })
	}
	shown := map[string]bool{}
	taken := func(lock *explain.Lock, leads bool) {
		if lock != nil && lock.Taken != nil && !shown[lock.Address] {
			p := sitePart(textf("%s was locked here", cmp.Or(lock.Variable, lock.Address)), lock.Taken)
			shown[lock.Address], p.Leads = true, leads
			e.Parts = append(e.Parts, p)
		}
	}
	for _, group := range r.ThreadGroups() {
		t := group.First
		p := sitePart(text(group.Heading), &t.Site)
		p.Bad = inCycle(uint64(t.Tid), false)
		e.Parts = append(e.Parts, p)
		taken(t.Lock, true)
		if t.Ahead != nil {
			e.Parts = append(e.Parts, part{Text: "That is its last point in the trace. Run on from there, it gets to:", Frames: frames(t.Ahead)})
		}
	}
	for _, group := range r.GoroutineGroups() {
		g := group.First
		e.Parts = append(e.Parts, part{Title: text(group.Heading), Bad: inCycle(g.ID, true), Frames: frames(g.Backtrace)})
		taken(g.Lock, false)
	}
}

// frames keeps the innermost frames of the program's own code, and the library function that each calls.
func frames(b scene.Backtrace) (shown []frame) {
	const most = 10
	own, next := b.Own(), 0
	for i, f := range b {
		if f.Library && !own.Library && (i+1 == len(b) || b[i+1].Library) {
			continue
		}
		if len(shown) >= most {
			return append(shown, frame{Function: textf("… %d more", b[len(b)-1].Depth+1-next), Foreign: true})
		} else if f.Depth > next {
			shown = append(shown, frame{Function: textf("… %d more", f.Depth-next), Foreign: true})
		}
		row := frame{Function: text(cmp.Or(f.Function, f.PC)), Path: text(cmp.Or(f.File, f.Module)), Foreign: f.Library}
		if f.Line != 0 && (!f.Library || own.Library) {
			row.File = textf("%s:%d", path.Base(f.File), f.Line)
		} else if f.Module != "" {
			row.File = text(path.Base(f.Module))
		}
		if f.Depth == own.Depth {
			row.Source = text(strings.TrimSpace(f.Text))
		}
		shown, next = append(shown, row), f.Depth+1
		if f.Lost != "" {
			shown = append(shown, frame{Function: textf("The backtrace ends here: %s.", f.Lost), Foreign: true})
		}
	}
	return shown
}
