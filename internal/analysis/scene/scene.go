// Package scene is what the questions that look backwards have in common: a thread's
// place and backtrace, names for memory, moves into the past, and how those are printed.
package scene

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/go-delve/delve/pkg/dwarf/frame"
	"github.com/go-delve/delve/pkg/dwarf/leb128"
	"github.com/go-delve/delve/pkg/dwarf/op"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/probe"
	"github.com/reprise-dev/reprise/internal/replay"
	"github.com/reprise-dev/reprise/internal/session"
	"github.com/reprise-dev/reprise/internal/symbols/source"
	"github.com/reprise-dev/reprise/internal/timeline"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/x86/bytecode"
	"github.com/reprise-dev/reprise/internal/x86/insn"
)

// Scene is a session, with what one question has learned about it. All of its methods run inside Do.
type Scene struct {
	*session.Session
	// Range bounds the searches.
	session.Range

	notes   []string
	texts   map[string][]string // holds the lines of the source files that have been read
	modules []*source.File      // lists the files that backtraces have shown
}

// Everything is the range of a question about a whole trace.
var Everything = session.Range{To: math.MaxUint64}

// New starts a question about a range of events.
func New(s *session.Session, r session.Range) *Scene {
	return &Scene{Session: s, Range: r, texts: map[string][]string{}}
}

// ReverseContinue runs backwards to one of the stops. It reports false if history, or the range, begins first.
func (s *Scene) ReverseContinue(stops timeline.Stops) (timeline.Stop, bool, error) {
	if len(stops.Breakpoints)+len(stops.Watchpoints) == 0 {
		return timeline.Stop{}, false, nil
	}
	stops.Pass = math.MaxUint64
	stop, err := s.Continue(timeline.Backward, &stops)
	return stop, s.within(stop), err
}

// ReverseStep undoes one instruction of the current thread.
func (s *Scene) ReverseStep() (bool, error) {
	stop, err := s.Step(timeline.Backward, s.Stop.Tid, nil)
	return s.within(stop), err
}

func (s *Scene) within(stop timeline.Stop) bool {
	return stop.Reason != timeline.AtBegin && s.Event()+1 >= s.From
}

// NoteWindow is called when a search has found nothing. If a flight recorder dropped
// the program's start, it adds a note and reports true.
func (s *Scene) NoteWindow() bool {
	origin := s.Trace.Origin
	if origin == nil || origin.Image(s.Space().ID) == nil || s.From > s.Trace.First {
		return false
	}
	s.Note("The search reached event %d, where this window begins. To see further back, record with a larger --last or --max-size.", s.Trace.First)
	return true
}

// LookAround runs look, which may move, and then returns to the present.
func (s *Scene) LookAround(look func() error) error {
	tid := s.Stop.Tid
	mark, err := s.Mark()
	if err != nil {
		return err
	}
	defer mark.Release()
	err = look()
	_, returnErr := s.Goto(mark)
	s.Stop.Tid = tid
	return errors.Join(err, returnErr)
}

// Inst is the current thread, with the instruction that it is about to run.
func (s *Scene) Inst() *insn.State { return InstOf(s.Space(), s.Stop.Tid) }

// InstOf is Inst for any thread of any copy.
func InstOf(space *replay.Space, tid trace.Tid) *insn.State {
	t := space.Threads[tid]
	return insn.StateOf(space, &t.Regs, func() ([]byte, error) { return space.Xstate(t) })
}

// Arch is the architecture of the present program.
func (s *Scene) Arch() linux.Arch { return s.Space().Arch }

// Word is the size of its pointers.
func (s *Scene) Word() uint64 { return s.Arch().Word() }

// ReturnSlot is where a call has its return address, which is the stack pointer at its entry.
func (s *Scene) ReturnSlot(call source.Activation) linux.Addr { return call.CFA - linux.Addr(s.Word()) }

// Argument reads an argument of the C function at whose entry the current thread stands.
func (s *Scene) Argument(i int) linux.Addr {
	st := s.Inst()
	value, _ := st.Read(st.Argument(i))
	return linux.Addr(value)
}

// Code is the machine code that is loaded.
func (s *Scene) Code() insn.Code { return insn.Code{Memory: s.Space(), Functions: s.Program()} }

// After is the position just after an event, in one of the process's threads.
func (s *Scene) After(seq trace.Seq, tid trace.Tid) timeline.Position {
	return timeline.After(s.Trace, seq, s.Process().Pid, tid)
}

// Elsewhere runs work in a scene at a position of another process, and keeps its notes.
func (s *Scene) Elsewhere(at timeline.Position, work func(*Scene) error) error {
	return s.Visit(at, func(opened *session.Session) error {
		other := New(opened, s.Range)
		other.texts = s.texts
		err := work(other)
		for _, text := range other.AllNotes() {
			s.Note("%s", text)
		}
		return err
	})
}

// AllNotes says what could not be told, and how to get more. It comes last in a question.
func (s *Scene) AllNotes() []string {
	s.noteModules()
	return slices.Concat(s.Warnings, s.notes)
}

// EndedEarly notes an error that came after some of the answer, which is still true.
func (s *Scene) EndedEarly(err error) {
	s.Note("The search ended early: %v.", err)
	s.Unsure()
}

// Note adds a sentence to the notes, once.
func (s *Scene) Note(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !slices.Contains(s.notes, text) {
		s.notes = append(s.notes, text)
	}
}

// BreakAt has a breakpoint on each function whose symbol matches.
func (s *Scene) BreakAt(match func(symbol string) bool) (stops timeline.Stops) {
	for _, m := range s.Program().Modules {
		for _, symbol := range m.Symbols() {
			if symbol.Func && match(symbol.Name) {
				stops.Breakpoints = append(stops.Breakpoints, timeline.Breakpoint{Addr: linux.Addr(symbol.Addr + m.Bias)})
			}
		}
	}
	return stops
}

// ReverseToSite goes to the last of some breakpoints, and returns nil if there is none.
func (s *Scene) ReverseToSite(stops timeline.Stops) (*Site, error) {
	if stop, ok, err := s.ReverseContinue(stops); !ok || err != nil {
		if stop.Reason == timeline.AtBegin {
			s.NoteWindow()
		}
		return nil, err
	}
	return s.Site()
}

// BreakAll is BreakIn for several instructions. It returns nil unless it can break on them all.
func (s *Scene) BreakAll(pcs []linux.Addr, cfa linux.Addr) (all []timeline.Breakpoint) {
	for _, pc := range pcs {
		b, ok := s.BreakIn(pc, cfa)
		if !ok {
			return nil
		}
		all = append(all, b)
	}
	return all
}

// BreakIn makes a breakpoint for one call of a function: no other thread or recursion has its CFA.
func (s *Scene) BreakIn(pc, cfa linux.Addr) (timeline.Breakpoint, bool) {
	m := s.Program().ModuleAt(pc)
	if m == nil {
		return timeline.Breakpoint{}, false
	}
	switch rules := m.Rules(uint64(pc) - m.Bias); {
	case rules == nil:
	case rules.CFA.Rule == frame.RuleCFA:
		if n := slices.Index(source.DWARFNumbers[:], rules.CFA.Reg); n >= 0 {
			return BreakIf(pc, insn.RAX+insn.Bank(n), uint64(cfa)-uint64(rules.CFA.Offset)), true
		}
	case rules.CFA.Rule == frame.RuleExpression: // A function that aligns its stack, as a 32-bit main does, keeps the CFA in its frame.
		code := bytes.NewBuffer(rules.CFA.Expression)
		first, _ := code.ReadByte()
		n := slices.Index(source.DWARFNumbers[:], source.Renumber(m.Arch(), uint64(first)-uint64(op.DW_OP_breg0)))
		if n < 0 || code.Len() < 2 || !bytes.HasSuffix(code.Bytes(), []byte{byte(op.DW_OP_deref)}) {
			break
		}
		if offset, _ := leb128.DecodeSigned(code); code.Len() == 1 {
			return BreakWhen(pc, bytecode.Register(n).Plus(offset).Word(m.Arch()).Is(uint64(cfa))), true
		}
	}
	return timeline.Breakpoint{}, false
}

// BreakWhen makes a breakpoint that stops only if all of some tests hold, or if one faults.
func BreakWhen(pc linux.Addr, tests ...bytecode.Term) timeline.Breakpoint {
	return timeline.Breakpoint{Addr: pc, Condition: bytecode.All(pc, tests...)}
}

// BreakIf makes a breakpoint that stops only while a register holds a value.
func BreakIf(pc linux.Addr, register insn.Bank, value uint64) timeline.Breakpoint {
	var test probe.Test
	test.Reg(register.Number(), value)
	return timeline.Breakpoint{Addr: pc, Condition: test.Code()}
}

// InGo reports whether the code at pc is Go's.
func (s *Scene) InGo(pc linux.Addr) bool {
	m := s.Program().ModuleAt(pc)
	return m != nil && m.GoFunction(uint64(pc)-m.Bias) != ""
}

// Hex shows an address or a value.
func Hex[T ~uint64](v T) string { return fmt.Sprintf("%#x", uint64(v)) }
