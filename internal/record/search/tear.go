package search

import (
	"bytes"
	"cmp"
	"errors"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/moment"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
	"github.com/reprise-dev/reprise/internal/x86/insn"
)

// An instruction such as "add %eax, (%rdi)" reads and then writes, and with no lock prefix another core's write can fall in
// between and be lost. No switch of threads can fall there. So if others have changed the memory while t stood before such an
// instruction, tear has it work on the value that was there when it stopped. Replay takes the result from the trace.
func (s *Search) tear(t *proc.Task, st *stopped) error {
	mem, at := t.Space.Mem, st.meeting.Addr
	latest := mem.Peek(at, len(st.old))
	next := insn.StateOf(mem, &t.Regs, t.Xstate)
	if use, ok := next.Use(); !ok || use != st.use || next.Operand(use.Index).Span().Start != at ||
		len(latest) != len(st.old) || bytes.Equal(latest, st.old) {
		return nil
	}
	mask, err := t.Blocked()
	if err != nil {
		return err
	}
	if mem.Store(at, st.old) < len(st.old) { // the instruction is going to fault
		mem.Store(at, latest)
		return nil
	}
	if err := errors.Join(t.SetDebugRegs(), t.Block(^tracee.Signals(unix.SIGTRAP))); err != nil {
		return err
	}
	err = step(t)
	if err != nil {
		mem.Store(at, latest)
	}
	if err := cmp.Or(err, t.Block(mask)); err != nil {
		return err
	}
	e := s.journal.Begin(trace.KindInstruction, trace.Here)
	e.Ops, e.After, e.Chaos = t.Space.Capture(e.Ops, at, uint64(len(st.old))), &t.Regs, &trace.Chaos{Force: trace.Torn, Site: st.meeting.Site}
	if err := errors.Join(t.RepairIgnoredTrap(), t.Park(&t.Regs)); err != nil {
		return err
	}
	return s.journal.Emit(t, e)
}

// step runs t's next instruction. If another stop comes first, the error is a moment.Diverted.
func step(t *proc.Task) error {
	start := t.Regs.Rip
	stop, err := t.Step(0)
	if err != nil {
		return err
	}
	if !stop.IsTrap() || t.LoadRegs() != nil || t.Regs.Rip == start {
		return moment.Diverted{Stop: stop}
	}
	return nil
}
