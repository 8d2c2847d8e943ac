// Package search is the part of chaos that looks at the program's instructions. It holds threads at the
// instructions that a plan names, and watches the memory that a stopped thread is about to touch. If another thread
// touches it meanwhile, the two accesses have met, and the trace says so.
//
// It uses debug registers alone, so the program's memory is as in any other recording.
package search

import (
	"cmp"
	"slices"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/moment"
	"github.com/reprise-dev/reprise/internal/record/journal"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/record/sched"
	"github.com/reprise-dev/reprise/internal/record/sites"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
	"github.com/reprise-dev/reprise/internal/x86/insn"
	"github.com/reprise-dev/reprise/internal/x86/patch"
)

// mostWatches leaves some debug registers for the aims.
const mostWatches = 2

// Search follows the plan of one run.
type Search struct {
	table   *proc.Table
	journal *journal.Journal
	sites   *sites.Patcher

	aims   []*aim
	serial bool
	groups int // of held threads, so far
	// stopped lists the threads that stand at moments, latest last.
	stopped []*stopped
	runs    map[*proc.Task]*run
	woken   map[*proc.Task]bool // since they last ran
}

// aim is an Aim in progress. Its Rounds count down.
type aim struct {
	Aim
	passed int // arrivals in this round
	group  int // of this round
}

// stopped is a thread that stands at a moment.
type stopped struct {
	task   *proc.Task
	forced bool
	aim    *aim // that holds it, or nil
	// The rest is set if its next instruction touches memory.
	use     insn.Use
	meeting trace.Meeting
	old     []byte // what the memory held when it stopped
	met     bool
	// untilSwap counts down the accesses of others, if the last is to change places with it.
	untilSwap int
	// replaces is the held thread that this one is to change places with, once it has had its lead.
	replaces *stopped
}

// run is the way of a thread from one point to the next.
type run struct {
	// slots says what each debug register is for. None is added before the next point.
	slots []slot
	// arrivals holds the registers at the start, and at each arrival at an aim.
	arrivals map[[17]uint64]bool
	// due is what the moment that is being named is for.
	due      slot
	split    bool
	replaces *stopped
}

// slot is a debug register, with the aim or the stopped thread that it serves.
type slot struct {
	reg     tracee.DebugReg
	aim     *aim
	stopped *stopped
}

// New starts to follow a plan.
func New(plan Plan, table *proc.Table, j *journal.Journal, p *sites.Patcher) *Search {
	s := &Search{table: table, journal: j, sites: p, serial: plan.Serial, runs: map[*proc.Task]*run{}, woken: map[*proc.Task]bool{}}
	for _, a := range plan.Aims {
		s.aims = append(s.aims, &aim{Aim: a})
	}
	return s
}

// Leave forgets a task that leaves its space.
func (s *Search) Leave(t *proc.Task) {
	delete(s.runs, t)
	delete(s.woken, t)
	s.take(t)
}

// take removes t from the stopped threads, and returns it if it was one.
func (s *Search) take(t *proc.Task) *stopped {
	i := slices.IndexFunc(s.stopped, func(st *stopped) bool { return st.task == t })
	if i < 0 {
		return nil
	}
	st := s.stopped[i]
	s.stopped = slices.Delete(s.stopped, i, i+1)
	return st
}

// Note records that chaos has taken the turn from t at a point that the trace has already.
func (s *Search) Note(t *proc.Task, verdict sched.Verdict) {
	force := trace.Yielded
	if verdict == sched.Stall {
		force = trace.Stalled
	}
	s.note(t, force)
}

// HoldWoken holds t if it has just been started or woken, and an aim with no site wants that. It reports whether it has.
func (s *Search) HoldWoken(t *proc.Task) bool {
	woken := s.woken[t]
	delete(s.woken, t)
	for _, a := range s.aims {
		if woken && a.Site == (trace.Site{}) && s.wants(a) && s.admit(a) {
			s.take(t)
			s.stopped = append(s.stopped, &stopped{task: t, aim: a})
			t.Space.Domain.Hold(t, a.group, a.Hold)
			s.note(t, trace.Held)
			return true
		}
	}
	return false
}

func (s *Search) note(t *proc.Task, force trace.Force) {
	s.journal.Append(t.Space, t, &trace.Event{Kind: trace.KindPause, Chaos: &trace.Chaos{Force: force}})
}

// Start is told that t is about to run on from a point. It chooses what the debug registers are to look for,
// unless they belong to a tracer within the recording. The error may be a moment.Diverted.
func (s *Search) Start(t *proc.Task, traced bool) error {
	delete(s.runs, t)
	st := s.take(t)
	if traced {
		return nil
	}
	if st != nil && st.forced && st.met && st.use.Divisible() {
		if err := s.tear(t, st); err != nil {
			return err
		}
	}
	if len(s.table.Tasks) == 1 {
		return nil
	}
	r := &run{slots: s.appendAims(s.watches(t), t), arrivals: map[[17]uint64]bool{state(&t.Regs): true}}
	if st != nil {
		r.replaces = st.replaces
	}
	s.runs[t] = r
	if len(r.slots) == 0 {
		return nil
	}
	return t.ExpectTraps()
}

// Lead reports whether t, which has been started, is to be split so that it can change places with a held thread, and where.
func (s *Search) Lead(t *proc.Task) (past moment.Accesses, ok bool) {
	r := s.runs[t]
	if r == nil || r.replaces == nil || !r.replaces.task.Held() {
		return past, false
	}
	return Accesses(t, sched.Split{Accesses: r.replaces.aim.Lead - 1, Libraries: !t.Space.Text.Contains(t.Regs.PC())}), true
}

// Accesses says how far a split lets t go.
func Accesses(t *proc.Task, split sched.Split) moment.Accesses {
	past := moment.Accesses{Count: split.Accesses, Within: t.Space.Text, WritesOnly: split.WritesOnly}
	if split.Libraries {
		past.Within = linux.Range{End: ^linux.Addr(0)}
	}
	return past
}

// watches chooses among the threads that are about to touch memory: those that chaos has stopped, and then the latest.
func (s *Search) watches(t *proc.Task) (slots []slot) {
	for _, forced := range []bool{true, false} {
		for _, st := range slices.Backward(s.stopped) {
			if st.forced != forced || st.old == nil || st.met && st.untilSwap == 0 || st.task.Space != t.Space || len(slots) == mostWatches {
				continue
			}
			reg := tracee.DebugReg{Access: tracee.Write, Addr: st.meeting.Addr, Len: st.meeting.Len}
			if st.use.Writes {
				reg.Access = tracee.ReadOrWrite
			}
			if !slices.ContainsFunc(slots, func(other slot) bool { return other.reg == reg }) {
				slots = append(slots, slot{reg: reg, stopped: st})
			}
		}
	}
	return slots
}

func (s *Search) holds(a *aim) bool {
	return slices.ContainsFunc(s.stopped, func(st *stopped) bool { return st.aim == a && st.task.Held() })
}

// wants reports whether arrivals at an aim count now.
func (s *Search) wants(a *aim) bool {
	if s.holds(a) {
		return a.Crowd
	}
	waiting := s.serial && slices.ContainsFunc(s.stopped, func(st *stopped) bool { return st.task.Held() })
	return a.Rounds > 0 && !waiting && s.journal.Elapsed() >= a.After
}

func (s *Search) appendAims(slots []slot, t *proc.Task) []slot {
	for _, a := range s.aims {
		if a.Site.File == "" || len(slots) == tracee.NumDebugRegs || !s.wants(a) {
			continue
		}
		if at, ok := s.sites.Address(t.Space, a.Site); ok {
			slots = append(slots, slot{reg: tracee.DebugReg{Access: tracee.Execute, Addr: at, Len: 1}, aim: a})
		}
	}
	return slots
}

// Arm loads the debug registers of t, which is about to be resumed.
func (s *Search) Arm(t *proc.Task) error {
	var regs []tracee.DebugReg
	if r := s.runs[t]; r != nil {
		for _, sl := range r.slots {
			regs = append(regs, sl.reg)
		}
	}
	return t.SetDebugRegs(regs...)
}

// Disarm frees the debug registers of t until its next point.
func (s *Search) Disarm(t *proc.Task) error {
	if r := s.runs[t]; r != nil {
		r.slots = nil
	}
	return t.SetDebugRegs()
}

// state is what replay compares at an instruction, on any processor. r11 may hold a copy of the flags.
func state(regs *linux.Regs) (words [17]uint64) {
	const r11 = 11
	visible := regs.Visible()
	for n := range 16 {
		words[n] = *visible.GPR(n)
	}
	words[r11], words[16] = 0, regs.Rip
	return words
}

// OnTrap handles the trap of a debug register. If t is to stop where it is, OnTrap returns a function that names that moment.
func (s *Search) OnTrap(t *proc.Task) (name func() (*trace.Moment, error), err error) {
	fired, err := t.FiredDebugRegs()
	if err == nil {
		err = t.RepairTrap()
	}
	r, namer := s.runs[t], &t.Space.Namer
	if err != nil || r == nil {
		return nil, err
	}
	for i, sl := range r.slots {
		switch {
		case fired>>i&1 == 0:
		case !namer.CanStayAt(t.Regs.PC()) || mayBeMidway(t):
			r.slots = slices.Delete(r.slots, i, i+1)
			return nil, nil
		case sl.stopped != nil && sl.stopped.met && sl.stopped.untilSwap > 1:
			sl.stopped.untilSwap--
		case sl.stopped != nil && sl.stopped.task.Space == t.Space:
			r.due = sl
			return func() (*trace.Moment, error) {
				return namer.Here(t.Thread, t.Process.Tgid, &t.Regs, telltales(t, sl.reg.Addr))
			}, nil
		case sl.aim != nil:
			again := r.arrivals[state(&t.Regs)]
			r.arrivals[state(&t.Regs)] = true
			if !s.admit(sl.aim) {
				continue
			}
			r.due = sl
			if again {
				return func() (*trace.Moment, error) { return namer.Here(t.Thread, t.Process.Tgid, &t.Regs, nil) }, nil
			}
			return func() (*trace.Moment, error) { return namer.ByRegisters(t.Thread, &t.Regs) }, nil
		}
	}
	return nil, nil
}

// mayBeMidway reports whether t is at a rep instruction. A trap can come between two of its rounds, where replay cannot stop.
func mayBeMidway(t *proc.Task) bool {
	inst, _ := patch.In(t.Space.Arch).Decode(t.Space.Mem.Peek(t.Regs.PC(), patch.MaxLen))
	return inst.Kind == patch.Rep
}

// telltales lists the words that are likely to tell this visit of an instruction from earlier ones: the one touched, and the frame's.
func telltales(t *proc.Task, touched linux.Addr) []linux.Addr {
	const below, above = 48, 80
	words := []linux.Addr{touched &^ 7}
	for a := linux.Addr(t.Regs.Rsp&^7 - below); a < linux.Addr(t.Regs.Rsp+above); a += 8 {
		words = append(words, a)
	}
	return words
}

// admit counts an arrival, and reports whether that thread is to be held.
func (s *Search) admit(a *aim) bool {
	if s.holds(a) {
		return a.Crowd
	}
	a.passed++
	if a.Rounds == 0 || a.passed <= a.Skip {
		return false
	}
	s.groups++
	a.Rounds, a.passed, a.group = a.Rounds-1, 0, s.groups
	return true
}

// Split names the moment past some accesses of t.
func (s *Search) Split(t *proc.Task, past moment.Accesses) (*trace.Moment, error) {
	m, err := t.Space.Namer.Split(t.Thread, t.Process.Tgid, &t.Regs, past)
	if r := s.runs[t]; r != nil {
		r.split = err == nil
	}
	return m, err
}

// AtMoment is told of each moment, whose event is about to be written.
func (s *Search) AtMoment(t *proc.Task, e *trace.Event) {
	r := cmp.Or(s.runs[t], &run{})
	due := r.due
	s.Leave(t)
	d, st := t.Space.Domain, &stopped{task: t, aim: due.aim}
	note := trace.Chaos{Site: s.sites.SiteAt(t.Space, t.Regs.PC())}
	switch other := due.stopped; {
	case r.split && r.replaces != nil && r.replaces.task.Held():
		note.Force = trace.Held
		s.swap(t, r.replaces)
	case r.split:
		note.Force = trace.Split
	case due.aim != nil:
		note.Force, st.untilSwap = trace.Held, due.aim.SwapAfter
		d.Hold(t, due.aim.group, due.aim.Hold)
	case other != nil:
		swaps := other.untilSwap == 1 && other.task.Held()
		other.met, other.untilSwap, note.Met = true, max(other.untilSwap-1, 0), new(other.meeting)
		if swaps && other.aim.Lead > 0 {
			st.replaces = other
		} else if swaps {
			note.Force = trace.Held
			s.swap(t, other)
		}
	}
	st.forced, st.meeting = note.Force != trace.Unforced, trace.Meeting{Tid: t.ID(), Site: note.Site}
	if st.forced || note.Met != nil {
		e.Chaos = &note
	}
	st.findAccess()
	s.stopped = append(s.stopped, st)
}

// swap holds t in the place of a held thread.
func (s *Search) swap(t *proc.Task, held *stopped) {
	s.groups++
	t.Space.Domain.Release(held.task)
	t.Space.Domain.Hold(t, s.groups, held.aim.Hold)
}

// Observe sees each event once it has its number.
func (s *Search) Observe(t *proc.Task, e *trace.Event) {
	if e.Wakes() && len(s.aims) > 0 {
		s.woken[t] = true
	}
	if last := len(s.stopped) - 1; e.Point == trace.AtMoment && last >= 0 && s.stopped[last].task == t {
		s.stopped[last].meeting.Event = e.Seq
	}
}

// findAccess notes the memory that the thread's next instruction touches, or as much as one debug register covers.
func (st *stopped) findAccess() {
	t := st.task
	next := insn.StateOf(t.Space.Mem, &t.Regs, t.Xstate)
	use, ok := next.Use()
	if !ok {
		return
	}
	span := next.Operand(use.Index).Span()
	if old := t.Space.Mem.Peek(span.Start, int(span.Len())); span.End <= linux.UserEnd && len(old) == int(span.Len()) {
		reg := tracee.Cover(span, tracee.Write)[0]
		st.use, st.old, st.meeting.Addr, st.meeting.Len = use, old, reg.Addr, reg.Len
	}
}
