package record

import (
	"math/rand/v2"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
	"github.com/reprise-dev/reprise/internal/x86/cpu"
	"github.com/reprise-dev/reprise/internal/x86/patch"
)

// onFault handles a signal that an instruction raised, which it will raise again in replay.
func (r *recorder) onFault(t *task, info *tracee.Siginfo) error {
	if info.Signal() == unix.SIGTRAP && info.Code() == tracee.CodeHardware {
		return r.onTrigger(t)
	}
	if t.inAgent() { // a bad pointer: let the kernel refuse it
		if _, err := t.space.agent.Leave(&t.regs); err != nil {
			return err
		}
		if err := t.repairAction(info.Signal()); err != nil {
			return err
		}
		t.regs.OrigRax = tracee.Ran
		if err := t.SetRegs(&t.regs); err != nil {
			return err
		}
		return r.resume(t)
	}
	before := t.regs
	if info.Signal() == unix.SIGSEGV && info.Code() == tracee.CodeKernel {
		e := r.begin(trace.KindInstruction, trace.AtFault)
		emulated, err := r.emulateNarrowed(t, e)
		if err != nil {
			return err
		}
		if inst, ok := agent.Trapping(t.space.mem.Peek(before.PC(), patch.MaxLen)); ok {
			e.Syscall, emulated = r.emulate(inst, &t.regs), true
		}
		if emulated {
			e.Regs, e.After = &before, &t.regs
			if err := t.repairAction(unix.SIGSEGV); err != nil {
				return err
			}
			return r.pause(t, e)
		}
	}
	if t.intercepts(info.Signal()) {
		t.reportSignal(info)
		e := r.begin(trace.KindPause, trace.AtFault)
		e.Regs = &before
		return r.pause(t, e)
	}
	caught, _, err := t.Handlers()
	if err != nil {
		return err
	}
	e := r.begin(trace.KindSignal, trace.AtFault)
	e.Regs = &before
	return r.deliver(t, info, e, caught.Has(info.Signal()))
}

// emulate runs an instruction that reads a hidden input, and describes it if it has a name in dump.
func (r *recorder) emulate(inst patch.Inst, regs *linux.Regs) *trace.Syscall {
	regs.Rip += uint64(inst.Len)
	switch inst.Kind {
	case patch.Cpuid:
		call := &trace.Syscall{Nr: trace.NrCPUID, Args: linux.Args{uint64(uint32(regs.Rax)), uint64(uint32(regs.Rcx))}}
		l := cpu.Answer(&r.CPU, uint32(regs.Rax), uint32(regs.Rcx))
		regs.Rax, regs.Rbx, regs.Rcx, regs.Rdx = uint64(l.Eax), uint64(l.Ebx), uint64(l.Ecx), uint64(l.Edx)
		call.Result = int64(regs.Rbx<<32 | regs.Rax)
		return call
	case patch.Rdtsc, patch.Rdtscp:
		// The agent cannot read the real counter, so both of us count nanoseconds.
		var now unix.Timespec
		_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now)
		call := &trace.Syscall{Nr: trace.NrRDTSC, Result: now.Nano()}
		regs.Rax, regs.Rdx = uint64(uint32(call.Result)), uint64(call.Result>>32)
		if inst.Kind == patch.Rdtscp {
			call.Nr, regs.Rcx = trace.NrRDTSCP, 0
		}
		return call
	case patch.Rdpid:
		*regs.GPR(inst.Reg) = 0
		return nil
	}
	value := rand.Uint64() >> (64 - 8*inst.Width) // ChaCha8, seeded by the kernel
	if inst.Width == 2 {
		value |= *regs.GPR(inst.Reg) &^ 0xffff
	}
	const carry, direction = 1, 1 << 10
	*regs.GPR(inst.Reg), regs.Eflags = value, regs.Eflags&^(linux.ProgramFlags&^direction)|carry
	return nil
}
