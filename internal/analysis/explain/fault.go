package explain

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/analysis/scene"
	"github.com/reprise-dev/reprise/internal/analysis/trail"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/symbols/source"
	"github.com/reprise-dev/reprise/internal/timeline"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
	"github.com/reprise-dev/reprise/internal/x86/insn"
	"github.com/reprise-dev/reprise/internal/x86/patch"
)

// listRecovered lists the faults that did not kill, by the code that is loaded now.
func (s *explainer) listRecovered() {
	const most = 5
	events := slices.SortedFunc(maps.Values(s.history.lastSurvived), func(a, b *trace.Event) int { return cmp.Compare(a.Seq, b.Seq) })
	if len(events) > most {
		s.Note(`Of the %d instructions whose faults it recovered from, the last %d are listed; "reprise dump --kind signal" has all.`, len(events), most)
	}
	for _, e := range last(events, most) {
		info, call := siginfo(e), source.Activation{Regs: source.RegistersOf(e.Regs), At: e.Regs.PC()}
		at := s.After(e.Seq-1, e.Tid)
		at.End = true
		s.report.Recovered = append(s.report.Recovered, Recovered{linux.SignalName(int(info.Signal())), scene.Hex(info.Addr()), e.Seq,
			s.history.survived[e.Regs.PC()], e.Tid, at, s.Backtrace(scene.Stack{Calls: []source.Activation{call}}).Own()})
	}
}

// explainChosenFault explains the fault at the end of the range, whatever came of it.
func (s *explainer) explainChosenFault() error {
	for _, e := range slices.Concat(slices.Collect(maps.Values(s.history.lastSurvived)), slices.Collect(maps.Values(s.history.faults))) {
		if e.Seq == s.To {
			s.report.Outcome = fmt.Sprintf("had a fault at event %d", e.Seq)
			return s.explainFault(e, timeline.Stop{})
		}
	}
	return fmt.Errorf(`event %d is not a fault of process %d; "reprise explain" lists those that it recovered from`, s.To, s.Process().Pid)
}

// explainFault goes to the instruction that raised e's signal, and says what was wrong with it.
func (s *explainer) explainFault(e *trace.Event, stop timeline.Stop) (err error) {
	r, info := s.report, siginfo(e)
	r.Recovered = slices.DeleteFunc(r.Recovered, func(f Recovered) bool { return f.Event == e.Seq })
	if stop.Reason != timeline.AtSignal || s.Event()+1 < e.Seq || s.Event() >= e.Seq {
		if _, err := s.SeekPosition(timeline.Position{Event: e.Seq - 1, End: true, Tid: e.Tid}); err != nil {
			return err
		}
		r.Site, err = s.Site()
		if err != nil {
			return err
		}
	}
	st, at := s.Inst(), r.Site.Backtrace.Own().Place()
	r.Fault = &Fault{Signal: linux.SignalName(int(info.Signal())), Instruction: st.String()}
	switch sig := info.Signal(); {
	case sig == unix.SIGFPE && st.IsDivision():
		if divisor, _ := st.Read(st.Operand(0)); divisor != 0 {
			s.conclude(Arithmetic, "A quotient did not fit, as for the least integer over -1, in %s.", at)
			return nil
		}
		s.conclude(Arithmetic, "It divided by zero in %s.", at)
		if ok, err := s.reverseToFaultingInstruction(); !ok || err != nil {
			return err
		}
		return s.follow(st.Operand(0), trail.Options{})
	case sig == unix.SIGFPE:
		s.conclude(Arithmetic, "A floating-point operation trapped in %s.", at)
	case sig == unix.SIGSYS:
		s.conclude(Signal, "Its seccomp filter forbade a system call in %s.", at)
	case sig == unix.SIGTRAP, sig == unix.SIGILL && st.Shape.Kind == patch.Trap:
		s.conclude(IllegalInstruction, "It reached a trap instruction in %s.", at)
	case sig == unix.SIGILL:
		s.conclude(IllegalInstruction, "It ran an instruction that this processor lacks, in %s.", at)
	case !s.Program().Executable(st.Regs.PC()):
		return s.explainBadPC(st.Regs.PC())
	default:
		return s.explainAccess(st, &info, e.Seq)
	}
	return nil
}

// reverseToFaultingInstruction goes back from a fault to just before its instruction began.
func (s *explainer) reverseToFaultingInstruction() (bool, error) {
	pc := s.Regs().PC()
	_, ok, err := s.ReverseContinue(timeline.Stops{Breakpoints: []timeline.Breakpoint{{Addr: pc}}})
	return ok, err
}

// explainBadPC explains a thread that stands where no code is.
func (s *explainer) explainBadPC(pc linux.Addr) (err error) {
	s.report.Fault.Address = scene.Hex(pc)
	s.conclude(BadJump, "It arrived at %s, where there is no code.", scene.Hex(pc))
	for s.Regs().PC() == pc { // The first step back undoes only the faulting fetch.
		if ok, err := s.ReverseStep(); !ok || err != nil {
			return err
		}
	}
	st := s.Inst()
	if to, ok := st.Read(st.Target()); !ok || to != uint64(pc) {
		s.Note("No jump led there, so reprise cannot tell where the address came from.")
		return nil
	}
	s.report.Site, err = s.Site()
	if err != nil {
		return err
	}
	return s.explainJump(st)
}

func (s *explainer) explainJump(st *insn.State) error {
	r := s.report
	to, _ := st.Read(st.Target())
	r.Fault.Address, r.Fault.Instruction = scene.Hex(to), st.String()
	switch at := r.Site.Backtrace.Own().Place(); {
	case st.Shape.Kind == patch.Return:
		s.conclude(BadJump, "It returned to %s, where there is no code, from %s.", scene.Hex(to), at)
	case to == 0:
		s.conclude(BadJump, "It called a null function pointer in %s.", at)
	default:
		s.conclude(BadJump, "It called %s, where there is no code, in %s.", scene.Hex(to), at)
	}
	return s.follow(st.Target(), trail.Options{})
}

// faulting picks the access that raised the signal. The kernel gives no address
// for one that is misaligned or beyond the address space.
func (s *explainer) faulting(st *insn.State, info *tracee.Siginfo) (found insn.Access, ok bool) {
	for _, a := range st.Accesses() {
		if info.Code() == tracee.CodeKernel && !s.Program().Accessible(a.Start) || info.Code() != tracee.CodeKernel && a.Span().Contains(info.Addr()) {
			return a, true
		}
		if info.Code() == tracee.CodeKernel && a.Size >= 16 && a.Start%a.Size != 0 {
			found, ok = a, true
		}
	}
	return found, ok
}

func (s *explainer) explainAccess(st *insn.State, info *tracee.Siginfo, seq trace.Seq) error {
	r := s.report
	at, addr := r.Site.Backtrace.Own().Place(), info.Addr()
	a, ok := s.faulting(st, info)
	if to, jumps := st.Read(st.Target()); !ok && jumps && !s.Program().Executable(linux.Addr(to)) {
		return s.explainJump(st)
	}
	if !ok {
		s.conclude(BadAccess, "An instruction faulted in %s, and reprise cannot tell which value was to blame.", at)
		if st.Shape.Kind == patch.Trap { // musl ends a program with hlt when it finds its heap corrupt.
			s.conclude(BadAccess, "It reached a trap instruction in %s.", at)
		}
		_, err := s.explainRefusal()
		return err
	}
	if info.Code() == tracee.CodeKernel {
		addr = linux.Addr(a.Start)
	}
	r.Fault.Address = scene.Hex(addr)
	if s.overflows(addr) {
		s.conclude(StackOverflow, "The stack overflowed in %s, at a depth of %d frames.", at, r.Site.Backtrace[len(r.Site.Backtrace)-1].Depth+1)
		return nil
	}
	verb := map[bool]string{false: "read from", true: "wrote to"}[a.Writes]
	s.conclude(BadAccess, "It %s %s, %s, in %s.", verb, scene.Hex(addr), s.whatIsAt(st, addr, a, info), at)
	if ok, err := s.reverseToFaultingInstruction(); !ok || err != nil {
		return err
	}
	if found, err := s.explainRefusal(); found || err != nil {
		return err
	}
	st = s.Inst()
	c, err := trail.Suspect(s.Scene, a)
	if st.Shape.Kind == patch.Rep && s.Program().Accessible(st.Value(a.Base)) { // The pointer is valid, so the count was too large.
		c = st.Reg(insn.RCX)
	}
	switch {
	case err != nil:
		return err
	case a.Fixed():
		s.Note("The address is part of the instruction. Compilers make such code for a pointer that they know to be null.")
		return nil
	case c.Bank == insn.Nowhere:
		s.Note("The address is a sum, and reprise cannot tell which of %v and %v was wrong.", a.Base, a.Index)
		return nil
	}
	unmappedAt, err := s.findUnmap(addr, seq)
	if err != nil {
		return err
	}
	return s.follow(c, trail.Options{UnmappedAt: unmappedAt})
}

// overflows reports whether a faulting address is in the innermost frame, just beyond the mapped stack.
func (s *explainer) overflows(addr linux.Addr) bool {
	call := s.Innermost()
	top := max(call.CFA, call.Regs.SP()+8)
	// The whole frame may lie beyond the stack's limit, but then the caller's frame is mapped.
	return !s.Program().Accessible(uint64(addr)) && call.Regs.SP() <= addr+linux.PageSize && addr < top && top-call.Regs.SP() < 1<<40 &&
		(s.Program().Accessible(uint64(top)) || s.Program().Accessible(uint64(top+linux.PageSize)))
}

func (s *explainer) whatIsAt(st *insn.State, addr linux.Addr, a insn.Access, info *tracee.Siginfo) string {
	switch m := s.Program().MappingAt(addr); {
	case addr == 0, m == nil && a.Base != 0 && st.Value(a.Base) == 0 && (a.Index == 0 || a.Scale > 1):
		return "through a null pointer"
	case addr < linux.PageSize:
		return "just above null"
	case m == nil:
		return "where nothing is mapped"
	case info.Code() == tracee.CodeKernel:
		return "which is misaligned"
	case info.Signal() == unix.SIGBUS:
		return "which is beyond the end of a mapped file"
	case m.Prot&unix.PROT_READ != 0:
		return "which is read-only"
	}
	return "which is protected"
}

// findUnmap adds the call that took away the use of an address, if one did, and returns its event.
func (s *explainer) findUnmap(addr linux.Addr, before trace.Seq) (trace.Seq, error) {
	var last *trace.Event
	err := s.Events(s.history.space, s.To, func(e *trace.Event) error {
		for i := range e.Ops {
			switch op := &e.Ops[i]; {
			case e.Seq >= before:
			case op.Kind == trace.OpMap && linux.Span(op.Addr, op.Len).Contains(addr),
				op.Kind == trace.OpRemap && linux.Span(op.To, op.Offset).Contains(addr):
				last = nil
			case op.Kind != trace.OpUnmap && op.Kind != trace.OpRemap && op.Kind != trace.OpProtect:
			case linux.Span(op.Addr, op.Len).Contains(addr):
				last = e
				if op.Kind == trace.OpProtect && op.Prot&unix.PROT_WRITE != 0 {
					last = nil
				}
			}
		}
		return nil
	})
	if err != nil || last == nil || last.Syscall == nil || last.Seq < s.From {
		return 0, err
	}
	return last.Seq, s.LookAround(func() error {
		if _, err := s.SeekPosition(timeline.Position{Event: last.Seq, Tid: last.Tid}); err != nil {
			return err
		}
		site, err := s.Site()
		call := linux.FormatCall(uint64(last.Syscall.Nr), last.Syscall.Args, nil)
		s.report.Earlier = append(s.report.Earlier, trail.Step{Kind: trail.ByCall, Site: site, Address: scene.Hex(addr),
			Summary: fmt.Sprintf("Thread %d took that memory away, by %s.", last.Tid, call)})
		return err
	})
}
