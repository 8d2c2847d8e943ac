package lanes

import (
	"cmp"
	"math"
	"path"
	"slices"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/trace/steps"
)

type builder struct {
	steps.Selection
	keep      func(*steps.Step) bool
	processes map[*trace.Process]*process
	order     []*process
	// lastRan is when a thread last ran in each address space.
	lastRan     map[trace.SpaceID]int64
	texts       []string
	textIDs     map[string]int32
	first, last trace.Seq // of the events read so far
	now         int64     // the time of the last one
	began       int64     // the time of the first one that is selected
}

type process struct {
	*Process
	live  map[trace.Tid]*thread
	all   []*thread
	files map[uint32]bool // descriptors that it opened by name, which seldom wait
	// sharesSpace says that a window begins with it in the same address space as another process,
	// as after vfork. An event's number is then not enough to say which is meant.
	sharesSpace bool
}

type thread struct {
	*Thread
	since   int64 // its last measured time
	untimed []untimed
	flushed int64       // when the tracer collected those without stopping the thread, or 0
	entered *steps.Step // the call that it is in
	last    trace.Seq   // 0 while it lives
}

// Build lays out the selected part of a trace. keep, if not nil, filters the marks further.
// With an error, it also returns the chart of what could be read.
func Build(t *trace.Trace, sel steps.Selection, keep func(*steps.Step) bool) (*Chart, error) {
	b := builder{Selection: sel, began: math.MaxInt64, keep: keep, processes: map[*trace.Process]*process{},
		lastRan: map[trace.SpaceID]int64{}, texts: []string{""}, textIDs: map[string]int32{}}
	b.addInitial(steps.Initial(t))
	for s, err := range steps.All(t, 0) {
		if err != nil {
			return b.finish(), err
		}
		if s.Event.Seq > sel.To {
			break
		}
		b.add(s)
	}
	return b.finish(), nil
}

// addInitial gives a lane to each thread that a window begins with, since it may sleep through all of it.
func (b *builder) addInitial(initial []*steps.Step) {
	shared := map[trace.SpaceID]bool{}
	for _, s := range initial {
		shared[s.Space.ID] = shared[s.Space.ID] || s.Pid != s.Space.Pid
	}
	for _, s := range initial {
		if !b.Includes(s.Process) || s.Event.Seq > b.To {
			continue
		}
		p := b.process(s)
		p.sharesSpace = shared[s.Space.ID]
		if t := p.thread(s); s.Event.Kind == trace.KindEnter {
			t.entered = s
		}
	}
}

func (b *builder) add(s *steps.Step) {
	e := s.Event
	b.first, b.last = cmp.Or(b.first, e.Seq), e.Seq
	b.now = max(b.now, e.Time)
	if !b.Includes(s.Process) {
		return
	}
	if b.Covers(e.Seq) {
		b.began = min(b.began, e.Time)
	}
	p := b.process(s)
	kind, shown := kindOf(s)
	if !shown && e.Kind != trace.KindPause {
		return
	}
	t := p.thread(s)
	p.noteFiles(s)
	isUntimed, waits := s.ByAgent || deferrable(s), never
	if isUntimed {
		waits = p.waits(s)
	}
	if t.flushed != 0 {
		b.lastRan[e.Space] = t.estimateTimes(max(t.since, b.lastRan[e.Space]), t.flushed, waits)
		t.since, t.flushed = b.lastRan[e.Space], 0
	}
	now := max(e.Time, t.since)
	switch {
	case isUntimed:
		t.untimed = append(t.untimed, untimed{b.mark(s, kind, Span{now, now}), waits})
		return
	case isFlush(e):
		t.flushed = now
		return
	case e.Ahead > 0: // others ran meanwhile
		t.estimateTimes(max(t.since, now-e.Ahead), now, never)
	case e.Point != trace.Here || len(t.untimed) > 0:
		b.lastRan[e.Space] = t.estimateTimes(max(t.since, b.lastRan[e.Space]), now, never)
	}
	b.addTimed(p, t, s, now)
}

func (b *builder) addTimed(p *process, t *thread, s *steps.Step, now int64) {
	e := s.Event
	kind, shown := kindOf(s)
	m := b.mark(s, kind, Span{now, now})
	switch {
	case s.Resumed():
		m.Start, t.entered = t.since, nil
		if other := b.lastRan[e.Space]; other > m.Start && now-other < maxSwitchTime {
			discountScheduling(&m, e.Syscall)
		}
	case e.Kind == trace.KindExit || e.Kind == trace.KindExec || e.Kind == trace.KindEnter:
		b.endCall(t, now, e.Status == trace.StatusExec)
	}
	t.since, t.End = now, now
	switch {
	case e.Kind == trace.KindEnter:
		t.entered = s
	case e.Kind == trace.KindExit && e.Status == trace.StatusExec:
		t.last = e.Seq // unless the new program goes on under its id
	case shown:
		t.add(m)
		t.last = 0
		if e.Kind == trace.KindExit {
			t.last = e.Seq
			delete(p.live, e.Tid)
		}
	}
}

func kindOf(s *steps.Step) (kind Kind, shown bool) {
	switch e := s.Event; e.Kind {
	case trace.KindEnter, trace.KindSyscall, trace.KindInstruction:
		if s.Failed() && !linux.IsRestart(e.Syscall.Result) {
			return Failure, true
		} else if slices.ContainsFunc(e.Ops, func(op trace.Op) bool { return op.Kind == trace.OpOutput }) {
			return Output, true
		}
		return Call, true
	case trace.KindPause:
		return Pause, e.Point == trace.AtMoment
	case trace.KindStart:
		return Start, true
	case trace.KindExec:
		return Exec, true
	case trace.KindExit:
		return Exit, true
	case trace.KindSignal:
		if e.Fatal {
			return Fatal, true
		}
		return Signal, true
	}
	return 0, false
}

// mark describes a step. It has no text if it is not wanted.
func (b *builder) mark(s *steps.Step, kind Kind, at Span) Mark {
	m := Mark{Span: at, Seq: s.Event.Seq, Kind: kind}
	if b.Covers(m.Seq) && (b.keep == nil || b.keep(s)) {
		m.Text = b.intern(s.Label())
	}
	return m
}

func (t *thread) add(m Mark) {
	if m.Text != 0 {
		t.Marks = append(t.Marks, m)
	}
}

func (b *builder) intern(text string) int32 {
	id := b.textIDs[text]
	if id == 0 {
		id = int32(len(b.texts))
		b.texts, b.textIDs[text] = append(b.texts, text), id
	}
	return id
}

// endCall shows a call that does not return, even if it began before the range.
func (b *builder) endCall(t *thread, now int64, byExec bool) {
	if s := t.entered; s != nil && (b.keep == nil || b.keep(s)) && (!byExec || b.Covers(s.Event.Seq)) {
		t.add(Mark{Span: Span{t.since, now}, Seq: s.Event.Seq, Text: b.intern(s.Label())})
	}
	t.entered = nil
}

func (b *builder) process(s *steps.Step) *process {
	p := b.processes[s.Process]
	if p == nil {
		p = &process{Process: &Process{Process: s.Process, Span: Span{Start: s.Event.Time}},
			live: map[trace.Tid]*thread{}, files: map[uint32]bool{}}
		b.processes[s.Process], b.order = p, append(b.order, p)
	}
	if p.Name == "" || s.Event.Kind == trace.KindExec {
		p.Name, p.Command = path.Base(s.Space.Exe), s.Space.Argv
		if len(p.Command) > 0 && p.Command[0] != "" {
			p.Name = path.Base(p.Command[0])
		}
	}
	return p
}

func (p *process) thread(s *steps.Step) *thread {
	e := s.Event
	t := p.live[e.Tid]
	if t == nil {
		start := p.Start // it was there when the trace began
		if e.Kind == trace.KindStart || e.Kind == trace.KindExec {
			start = e.Time
		}
		t = &thread{Thread: &Thread{Pid: s.Pid, Tid: e.Tid, Span: Span{start, start}}, since: start}
		p.live[e.Tid], p.all = t, append(p.all, t)
	}
	return t
}

// finish ends the threads that still live, and drops those that ended before the range.
func (b *builder) finish() *Chart {
	c := &Chart{Span: Span{b.began, b.now}, From: max(b.From, b.first), To: b.last}
	for _, p := range b.order {
		for _, t := range p.all {
			t.Alone = len(p.all) == 1 && !p.sharesSpace
			if t.last == 0 {
				t.End = b.now
				if len(t.untimed) > 0 {
					t.estimateTimes(t.since, t.untimed[len(t.untimed)-1].End, never)
				}
				b.endCall(t, b.now, false)
			} else if t.last < b.From {
				continue
			}
			if i := slices.IndexFunc(t.Marks, func(m Mark) bool { return m.Seq >= b.From }); i >= 0 {
				c.Start = min(c.Start, t.Marks[i].End)
			}
			if b.keep == nil || len(t.Marks) > 0 {
				p.Threads = append(p.Threads, t.Thread)
			}
		}
	}
	c.Start = min(c.Start, c.End)
	var shown []*Process
	for _, p := range b.order {
		if len(p.Threads) > 0 {
			p.clip(c.Start)
			shown = append(shown, p.Process)
		}
	}
	c.Processes, c.Texts = inTreeOrder(shown), b.texts
	return c
}

// clip drops what came before a time, and gives the process the span of its threads.
func (p *Process) clip(start int64) {
	clip := func(s *Span) { s.Start, s.End = max(s.Start, start), max(s.End, start) }
	p.Span = Span{Start: math.MaxInt64}
	for _, t := range p.Threads {
		t.Runs = slices.DeleteFunc(t.Runs, func(r Span) bool { return r.End <= start })
		clip(&t.Span)
		if len(t.Runs) > 0 {
			clip(&t.Runs[0])
		}
		for i := 0; i < len(t.Marks) && t.Marks[i].Start < start; i++ {
			clip(&t.Marks[i].Span)
		}
		p.Span = Span{min(p.Start, t.Start), max(p.End, t.End)}
	}
}

// inTreeOrder links processes, which are in order of birth, to their parents.
func inTreeOrder(born []*Process) (tree []*Process) {
	latest, children := map[trace.Tid]*Process{}, map[*Process][]*Process{}
	for _, p := range born {
		p.Up = latest[p.Parent]
		latest[p.Pid], children[p.Up] = p, append(children[p.Up], p)
	}
	var descend func(*Process)
	descend = func(parent *Process) {
		for _, p := range children[parent] {
			tree = append(tree, p)
			descend(p)
		}
	}
	descend(nil)
	return tree
}
