package record

import (
	"bytes"
	"errors"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/probe"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/record/sched"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
	"github.com/reprise-dev/reprise/internal/x86/patch"
)

// onFault handles a signal that an instruction raised, which it will raise again in replay.
func (r *recorder) onFault(t *proc.Task, info *tracee.Siginfo) error {
	if info.Signal() == unix.SIGTRAP && info.Code() == tracee.CodeHardware {
		return r.onDebugReg(t)
	}
	switch e, ours, err := r.parallel.OnFault(t, info); {
	case err != nil:
		return err
	case e != nil:
		return r.recordPoint(t, e)
	case ours:
		return r.resume(t)
	}
	if t.InAgent() { // a bad pointer: let the kernel refuse it
		pc := t.Regs.PC()
		if _, err := t.Space.Agent.Leave(&t.Regs); err != nil {
			return err
		}
		if err := t.RepairAction(info.Signal()); err != nil {
			return err
		}
		if err := r.sites.LiftTSCTrap(t, pc); err != nil {
			return err
		}
		t.Regs.OrigRax = tracee.Ran
		if err := t.StoreRegs(); err != nil {
			return err
		}
		return r.resume(t)
	}
	switch e, err := r.counters.OnFault(t, info); {
	case err != nil:
		return err
	case e != nil:
		return r.recordPoint(t, e)
	}
	before := t.Regs
	if info.Signal() == unix.SIGSEGV && info.Code() == tracee.CodeKernel || info.IsVsyscall() {
		e := r.journal.Begin(trace.KindInstruction, trace.AtFault)
		emulated, err := r.processor.Emulate(t, info, e)
		if err != nil {
			return err
		}
		if emulated {
			e.Regs, e.After = &before, &t.Regs
			if err := t.RepairAction(info.Signal()); err != nil {
				return err
			}
			return r.recordPoint(t, e)
		}
	}
	undo, err := r.mappings.NoteFault(t, info)
	if err != nil {
		return err
	}
	if r.ptrace.Intercepts(t, info.Signal()) {
		r.ptrace.ReportSignal(t, info)
		e := r.journal.Begin(trace.KindPause, trace.AtFault)
		e.Regs, e.Ops = &before, undo
		return r.recordPoint(t, e)
	}
	caught, _, err := t.Handlers()
	if err != nil {
		return err
	}
	e := r.journal.Begin(trace.KindSignal, trace.AtFault)
	e.Regs, e.Ops = &before, undo
	return r.deliver(t, info, e, caught.Has(info.Signal()))
}

// onTrappedCall turns a call that our filter trapped, lest a container's fail it unseen, into a traced one.
func (r *recorder) onTrappedCall(t *proc.Task, info *tracee.Siginfo) error {
	entry := t.Regs
	info.TrappedEntry(&entry)
	if err := t.RepairAction(unix.SIGSYS); err != nil {
		return err
	}
	// An injection ends at the entry to a call, which can become any other.
	if _, err := t.Inject(agent.Call{Nr: unix.SYS_GETPID}); err != nil {
		return err
	}
	t.Regs = entry
	if err := t.StoreRegs(); err != nil {
		return err
	}
	return r.onEntry(t)
}

// callTrapped reports whether a stop has overtaken such a trap.
func callTrapped(t *proc.Task) bool {
	// In 64-bit code, nothing says yet which ABI the call is of.
	if !tracee.Trapped(t.Regs.OrigRax, t.Regs.Rdi) && !tracee.Trapped(linux.I386.Mark(t.Regs.OrigRax), t.Regs.Rbx) {
		return false
	}
	raised, _ := t.FaultPending() // a death shows up as a stop
	return raised
}

// onDebugReg records where a debug register of its tracer's has stopped t. The tracer is told when t is next resumed.
func (r *recorder) onDebugReg(t *proc.Task) error {
	const int3 = 0xcc
	if r.searches(t) {
		name, err := r.search.OnTrap(t)
		if err != nil {
			return err
		} else if name == nil {
			return r.resume(t)
		}
		return r.stopAtMoment(t, name)
	}
	if err := r.ptrace.NoteHits(t); err != nil {
		return err
	}
	enabled, _ := r.ptrace.DebugRegs(t)
	if enabled == nil {
		return r.resume(t)
	}
	if bytes.Equal(t.Space.Mem.Peek(t.Regs.PC(), 1), []byte{int3}) { // replay stops just after it anyway
		trapped, e := t.Regs, r.journal.Begin(trace.KindPause, trace.AtFault)
		trapped.Rip++
		e.Regs, e.After = &trapped, &t.Regs
		return r.recordPoint(t, e)
	}
	var watched []linux.Addr
	for _, reg := range enabled {
		if reg.Access != tracee.Execute {
			watched = append(watched, reg.Addr&^7)
		}
	}
	if err := r.requestStop(t); err != nil {
		return err
	}
	return r.stopAtMoment(t, func() (*trace.Moment, error) { return t.Space.Namer.Here(t.Thread, t.Process.Tgid, &t.Regs, watched) })
}

// step runs one instruction for t's tracer. Where that involves a call, or our code, the step lasts until t's next point.
func (r *recorder) step(t *proc.Task) error {
	s := t.Space
	t.StopRequested = true
	t.Move(sched.Running)
	if err := s.Agent.SetStop(true); err != nil {
		return err
	}
	pc := proc.ResumeRegs(t.Regs).PC()
	inst, ok := patch.In(t.Regs.Arch()).Decode(s.Mem.Peek(pc, patch.MaxLen))
	if n := agent.SavesVectors(s.Mem.Peek(pc, patch.MaxLen)); n > 0 {
		inst = patch.Inst{Kind: patch.Rep, Len: n} // which is run whole
	} else if !ok || inst.Kind == patch.Syscall || s.Namer.Ours(linux.Span(pc, 1)) {
		return t.Continue(0)
	}
	stop, err := r.runOne(t, inst, pc)
	if err != nil {
		return err
	}
	var info tracee.Siginfo
	if !stop.IsTrap() || t.Siginfo(&info) != nil || !info.IsFault() || info.Code() == tracee.CodeKernel {
		return r.dispatch(stop)
	}
	if err := errors.Join(t.LoadRegs(), r.ptrace.NoteHits(t)); err != nil {
		return err
	}
	// Replay is stopped at the same place by an instruction that faults.
	const hlt = 0xf4
	e := r.journal.Begin(trace.KindPause, trace.AtFault)
	e.Regs, e.Ops = &t.Regs, s.Capture(e.Ops, t.Regs.PC(), 1)
	if len(e.Ops) > 0 {
		r.journal.Change(s, trace.Op{Kind: trace.OpWrite, Addr: t.Regs.PC(), Data: []byte{hlt}})
	}
	e.After = &t.Regs
	t.Move(sched.Stopped)
	return r.recordPoint(t, e)
}

func (r *recorder) runOne(t *proc.Task, inst patch.Inst, pc linux.Addr) (stop tracee.Stop, err error) {
	if !probe.RunsWhole(inst) {
		return t.Step(0)
	}
	err = r.ptrace.WithoutDebugRegs(t, func() (err error) {
		if err := t.SetDebugRegs(tracee.DebugReg{Access: tracee.Execute, Addr: pc + linux.Addr(inst.Len), Len: 1}); err != nil {
			return err
		}
		defer t.SetDebugRegs() //nolint:errcheck // a death shows up as a stop
		stop, err = t.RunUntil(tracee.Never)
		return err
	})
	return stop, err
}
