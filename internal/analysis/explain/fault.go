package explain

import (
	"fmt"

	"golang.org/x/arch/x86/x86asm"
	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/timeline"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
	"github.com/reprise-dev/reprise/internal/x86/patch"
)

// explainFault goes to the instruction that raised e's signal, and says what was wrong with it.
func (s *explainer) explainFault(e *trace.Event, stop timeline.Stop) (err error) {
	r, info := s.report, siginfo(e)
	if stop.Reason != timeline.AtSignal || s.Event()+1 < e.Seq || s.Event() >= e.Seq {
		if _, err := s.SeekPosition(timeline.Position{Event: e.Seq - 1, End: true, Tid: e.Tid}); err != nil {
			return err
		}
		if r.Site, err = s.site(); err != nil {
			return err
		}
	}
	st, at := s.state(), r.Site.Backtrace.Own().Place()
	r.Fault = &Fault{Signal: linux.SignalName(int(info.Signal())), Instruction: st.String()}
	switch sig := info.Signal(); {
	case sig == unix.SIGFPE && (st.Op == x86asm.DIV || st.Op == x86asm.IDIV):
		if divisor, _ := st.read(st.operand(0)); divisor != 0 {
			s.conclude(Arithmetic, "A quotient did not fit, as for the least integer over -1, in %s.", at)
			return nil
		}
		s.conclude(Arithmetic, "It divided by zero in %s.", at)
		if ok, err := s.undoAttempt(); !ok || err != nil {
			return err
		}
		return s.follow(st.operand(0))
	case sig == unix.SIGFPE:
		s.conclude(Arithmetic, "A floating-point operation trapped in %s.", at)
	case sig == unix.SIGSYS:
		s.conclude(Signal, "Its seccomp filter forbade a system call in %s.", at)
	case sig == unix.SIGTRAP, sig == unix.SIGILL && st.shape.Kind == patch.Trap:
		s.conclude(IllegalInstruction, "It reached a trap instruction in %s.", at)
	case sig == unix.SIGILL:
		s.conclude(IllegalInstruction, "It ran an instruction that this processor lacks, in %s.", at)
	case !s.Program().Executable(st.cpu.PC()):
		return s.explainArrival(st.cpu.PC())
	default:
		return s.explainAccess(st, &info, e.Seq)
	}
	return nil
}

// undoAttempt goes back from a fault to just before its instruction began.
func (s *explainer) undoAttempt() (bool, error) {
	pc := s.Regs().PC()
	_, ok, err := s.back(timeline.Stops{Breakpoints: []timeline.Breakpoint{{Addr: pc}}})
	return ok, err
}

// target is where a return, or an indirect call or jump, takes its destination from.
func (st *state) target() cell {
	switch st.shape.Kind {
	case patch.Return:
		return cell{memory, st.cpu.Rsp, 8}
	case patch.CallIndirect, patch.JumpIndirect:
		return st.operand(0)
	}
	return cell{}
}

// explainArrival explains a thread that stands where no code is.
func (s *explainer) explainArrival(pc linux.Addr) (err error) {
	s.report.Fault.Address = hex(pc)
	s.conclude(BadJump, "It arrived at %s, where there is no code.", hex(pc))
	for s.Regs().PC() == pc { // the first step undoes only the attempt
		if ok, err := s.stepBack(); !ok || err != nil {
			return err
		}
	}
	st := s.state()
	if to, ok := st.read(st.target()); !ok || to != uint64(pc) {
		s.note("No jump led there, so reprise cannot tell where the address came from.")
		return nil
	}
	if s.report.Site, err = s.site(); err != nil {
		return err
	}
	return s.explainJump(st)
}

func (s *explainer) explainJump(st *state) error {
	r := s.report
	to, _ := st.read(st.target())
	r.Fault.Address, r.Fault.Instruction = hex(to), st.String()
	switch at := r.Site.Backtrace.Own().Place(); {
	case st.shape.Kind == patch.Return:
		s.conclude(BadJump, "It returned to %s, where there is no code, from %s.", hex(to), at)
	case to == 0:
		s.conclude(BadJump, "It called a null function pointer in %s.", at)
	default:
		s.conclude(BadJump, "It called %s, where there is no code, in %s.", hex(to), at)
	}
	return s.follow(st.target())
}

// access is an instruction's use of memory.
type access struct {
	cell
	x86asm.Mem
	writes bool
}

func (st *state) accesses() (list []access) {
	for i, arg := range st.Args {
		if mem, ok := arg.(x86asm.Mem); ok {
			list = append(list, access{st.operand(i), mem, i == 0 && st.writesFirst()})
		}
	}
	switch st.Op {
	case x86asm.PUSH, x86asm.CALL:
		list = append(list, access{cell{memory, st.cpu.Rsp - 8, 8}, x86asm.Mem{Base: x86asm.RSP}, true})
	case x86asm.POP, x86asm.RET:
		list = append(list, access{cell{memory, st.cpu.Rsp, 8}, x86asm.Mem{Base: x86asm.RSP}, false})
	case x86asm.LEAVE:
		list = append(list, access{cell{memory, st.cpu.Rbp, 8}, x86asm.Mem{Base: x86asm.RBP}, false})
	}
	return list
}

// faulting picks the access that raised the signal. The kernel gives no address
// for one that is misaligned or beyond the address space.
func (st *state) faulting(info *tracee.Siginfo) (found access, ok bool) {
	for _, a := range st.accesses() {
		if info.Code() == tracee.CodeKernel && !st.Program().Accessible(a.start) || info.Code() != tracee.CodeKernel && a.span().Contains(info.Addr()) {
			return a, true
		}
		if info.Code() == tracee.CodeKernel && a.size >= 16 && a.start%a.size != 0 {
			found, ok = a, true
		}
	}
	return found, ok
}

func (s *explainer) explainAccess(st *state, info *tracee.Siginfo, seq trace.Seq) error {
	r := s.report
	at, addr := r.Site.Backtrace.Own().Place(), info.Addr()
	a, ok := st.faulting(info)
	if to, jumps := st.read(st.target()); !ok && jumps && !s.Program().Executable(linux.Addr(to)) {
		return s.explainJump(st)
	}
	if !ok {
		s.conclude(BadAccess, "An instruction faulted in %s, and reprise cannot tell which value was to blame.", at)
		return nil
	}
	if info.Code() == tracee.CodeKernel {
		addr = linux.Addr(a.start)
	}
	r.Fault.Address = hex(addr)
	if s.overflows(addr) {
		s.conclude(StackOverflow, "The stack overflowed in %s, at a depth of %d frames.", at, r.Site.Backtrace[len(r.Site.Backtrace)-1].Depth+1)
		return nil
	}
	verb := map[bool]string{false: "read from", true: "wrote to"}[a.writes]
	s.conclude(BadAccess, "It %s %s, %s, in %s.", verb, hex(addr), st.whatIsAt(addr, a, info), at)
	if ok, err := s.undoAttempt(); !ok || err != nil {
		return err
	}
	f, st := s.newFollower(), s.state()
	c, err := f.suspect(st, registerCell(a.Base), registerCell(a.Index), a.Scale > 1)
	if st.shape.Kind == patch.Rep && st.Program().Accessible(st.value(a.Base)) { // it began well, and went too far
		c = whole(rcx)
	}
	switch {
	case err != nil:
		return err
	case a.Index == 0 && (a.Base == 0 || a.Base == x86asm.RIP):
		s.note("The address is part of the instruction. Compilers make such code for a pointer that they know to be null.")
		return nil
	case c.bank == nowhere:
		s.note("The address is a sum, and reprise cannot tell which of %v and %v was wrong.", a.Base, a.Index)
		return nil
	}
	if f.revoked, err = s.findRevocation(addr, seq); err != nil {
		return err
	}
	return f.follow(c)
}

// overflows reports whether an address that cannot be used is in the innermost frame of a stack that can.
func (s *explainer) overflows(addr linux.Addr) bool {
	call := s.innermost()
	top := max(call.CFA, call.Regs.SP()+8)
	// A call's own frame may lie wholly beyond the limit, but then its caller's has been used.
	return !s.Program().Accessible(uint64(addr)) && call.Regs.SP() <= addr+linux.PageSize && addr < top && top-call.Regs.SP() < 1<<40 &&
		(s.Program().Accessible(uint64(top)) || s.Program().Accessible(uint64(top+linux.PageSize)))
}

func (st *state) whatIsAt(addr linux.Addr, a access, info *tracee.Siginfo) string {
	switch m := st.Program().MappingAt(addr); {
	case addr == 0, m == nil && a.Base != 0 && st.value(a.Base) == 0 && (a.Index == 0 || a.Scale > 1):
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

// findRevocation adds the call that took away the use of an address, if one did, and returns its event.
func (s *explainer) findRevocation(addr linux.Addr, before trace.Seq) (trace.Seq, error) {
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
				if last = e; op.Kind == trace.OpProtect && op.Prot&unix.PROT_WRITE != 0 {
					last = nil
				}
			}
		}
		return nil
	})
	if err != nil || last == nil || last.Syscall == nil || last.Seq < s.From {
		return 0, err
	}
	return last.Seq, s.aside(func() error {
		if _, err := s.SeekPosition(timeline.Position{Event: last.Seq, Tid: last.Tid}); err != nil {
			return err
		}
		site, err := s.site()
		call := linux.FormatCall(uint64(last.Syscall.Nr), last.Syscall.Args, nil)
		s.report.Earlier = append(s.report.Earlier, Step{Kind: ByCall, Site: site, Address: hex(addr),
			Summary: fmt.Sprintf("Thread %d took that memory away, by %s.", last.Tid, call)})
		return err
	})
}
