package record

import (
	"bytes"
	"encoding/binary"
	"errors"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/probe"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
	"github.com/reprise-dev/reprise/internal/x86/patch"
)

// Kinds of register set, from <elf.h>.
const generalRegs, floatingRegs, fxsaveSize = 1, 2, 512

// alter answers the requests by which a tracer changes a stopped task.
func (r *recorder) alter(t *task, c *call, w *watch) error {
	request, addr, data, target := c.Args[0], c.Args[2], c.Args[3], w.target
	if err := r.exclude(t, []view{{space: target.space}}); err != nil {
		return err
	}
	e := &trace.Event{Kind: trace.KindMemory}
	if request == unix.PTRACE_POKETEXT || request == unix.PTRACE_POKEDATA {
		e.Ops = []trace.Op{{Kind: trace.OpWrite, Addr: linux.Addr(addr), Data: le.AppendUint64(nil, data)}}
		// LLDB borrows the first code that it finds, which is the agent.
		if agent.Region.Overlaps(linux.Span(linux.Addr(addr), 8)) || target.space.mem.Write(e.Ops[0].Addr, e.Ops[0].Data) != nil {
			return refusal(unix.EIO)
		}
	} else if err := r.alterRegs(t, c, w, e); err != nil {
		return err
	}
	if err := r.arrive(t); err != nil {
		return err
	}
	r.append(target.space, target, e)
	return answer(0)
}

// newRegs returns the kind of registers that a request sets, and their first bytes.
func (t *task) newRegs(c *call, general []byte) (kind uint64, value []byte, err error) {
	var size uint64
	kind, at := c.Args[2], c.Args[3]
	switch c.Args[0] {
	case unix.PTRACE_POKEUSR:
		if offset := c.Args[2]; offset%8 == 0 && offset < uint64(len(general)) {
			return generalRegs, le.AppendUint64(general[:offset:offset], c.Args[3]), nil
		}
		return 0, nil, refusal(unix.EIO)
	case unix.PTRACE_SETREGS:
		kind, size = generalRegs, uint64(len(general))
	case unix.PTRACE_SETFPREGS:
		kind, size = floatingRegs, fxsaveSize
	default:
		at, _ = t.space.mem.Word(linux.Addr(c.Args[3]))
		size, _ = t.space.mem.Word(linux.Addr(c.Args[3] + 8))
	}
	most, ok := map[uint64]int{generalRegs: len(general), floatingRegs: fxsaveSize, unix.NT_X86_XSTATE: 64 << 10}[kind]
	if !ok {
		return 0, nil, refusal(unix.EINVAL)
	}
	if value = t.space.mem.Peek(linux.Addr(at), int(min(size, uint64(most)))); len(value) == 0 {
		return 0, nil, refusal(unix.EFAULT)
	}
	return kind, value, nil
}

// alterRegs changes the target's registers, and says so in e.
func (r *recorder) alterRegs(t *task, c *call, w *watch, e *trace.Event) error {
	target := w.target
	general, _ := binary.Append(nil, le, &w.current.regs)
	kind, value, err := t.newRegs(c, general)
	entering := target.call != nil && target.parked.Kind == tracee.CallEntered
	switch {
	case err != nil:
		return err
	case kind == generalRegs && bytes.HasPrefix(general, value):
		return answer(0)
	case !entering && (target.call != nil || target.parked.Kind != 0) || w.leaving:
		r.warnOnce("a tracer tried to change the registers of a thread that is in the midst of a system call; it got EIO")
		return refusal(unix.EIO)
	case kind == generalRegs:
		copy(general, value)
		_, _ = binary.Decode(general, le, &w.current.regs) // the sizes are equal
		if target.regs = w.current.regs; entering {
			err = r.replaceCall(target)
		} else {
			e.After, err = &target.regs, target.takeRegs()
		}
	default:
		if e.Xstate, err = target.Xstate(); err == nil {
			if copy(e.Xstate, value); kind == floatingRegs {
				e.Xstate[fxsaveSize] |= 3 // the x87 and SSE state is in use
			}
			err = target.SetXstate(e.Xstate)
		}
	}
	if e.Kind = trace.KindPause; err != nil {
		return refusal(unix.EIO)
	}
	return nil
}

// takeRegs gives t.regs to a task that is in no call.
func (t *task) takeRegs() error {
	if int64(t.regs.OrigRax) >= 0 {
		// We may have forgotten its outputs since, so such a call starts afresh, or else fails.
		if failed := -int64(unix.EINTR); int64(t.regs.Rax) == linux.RestartBlock {
			if t.regs.Rax = uint64(failed); t.watch.restarts != 0 {
				t.regs.Rip, t.regs.Rax = t.regs.Rip-syscallLen, uint64(t.watch.restarts)
			}
		}
		t.regs = *resumeRegs(t.regs)
	}
	if err := t.Park(&t.regs); err != nil {
		return err
	}
	return t.Regs(&t.regs)
}

var cancelledCall = &linux.Call{Role: linux.RoleCancelled}

// replaceCall has a task at the entry to a call make the one in t.regs. The call's end records the change.
func (r *recorder) replaceCall(t *task) error {
	regs := t.regs
	cancelled := int32(regs.OrigRax) < 0
	if cancelled {
		t.regs.OrigRax = uint64(t.call.Nr)
	}
	c := r.newCall(t)
	if t.regs, c.arrived = regs, true; cancelled {
		c.row = cancelledCall
	}
	return t.SetRegs(&t.regs)
}

// steer does what t's tracer has asked, or is owed, in place of letting t run. It reports whether there was anything.
func (r *recorder) steer(t *task) (bool, error) {
	w := t.watch
	switch err := t.arm(); {
	case err != nil || w == nil || !t.atPoint():
		return err != nil, err
	case w.listening && w.passed == 0:
		w.listening = false
		w.halt()
	case w.stepped || w.hits != 0:
		w.reportTrap()
	case w.step:
		return true, r.step(t)
	default:
		return false, nil
	}
	return true, r.proceed(t)
}

// step runs one instruction for t's tracer. Where that involves a call, or our code, the step lasts until t's next point.
func (r *recorder) step(t *task) error {
	w, s := t.watch, t.space
	w.stepped, t.mode, t.asked = true, inProgram, true
	if err := s.agent.SetStop(true); err != nil {
		return err
	}
	pc := resumeRegs(t.regs).PC()
	inst, ok := patch.Decode(s.mem.Peek(pc, patch.MaxLen))
	if !ok || inst.Kind == patch.Syscall || s.ours(linux.Span(pc, 1)) {
		return t.Continue(0)
	}
	stop, err := t.runOne(inst, pc)
	if err != nil {
		return err
	}
	var info tracee.Siginfo
	if !stop.IsTrap() || t.Siginfo(&info) != nil || !info.IsFault() || info.Code() == tracee.CodeKernel {
		return r.dispatch(stop)
	}
	if err := errors.Join(t.Regs(&t.regs), t.noteHits()); err != nil {
		return err
	}
	// Replay is stopped at the same place by an instruction that faults.
	const hlt = 0xf4
	e := r.begin(trace.KindPause, trace.AtFault)
	if e.Regs, e.Ops = &t.regs, s.capture(e.Ops, t.regs.PC(), 1); len(e.Ops) > 0 {
		r.change(s, trace.Op{Kind: trace.OpWrite, Addr: t.regs.PC(), Data: []byte{hlt}})
	}
	t.mode, e.After = stopped, &t.regs
	return r.pause(t, e)
}

func (t *task) runOne(inst patch.Inst, pc linux.Addr) (tracee.Stop, error) {
	if !probe.RunsWhole(inst) {
		return t.Step(0)
	}
	return withoutTriggers(t, func() (tracee.Stop, error) {
		if err := t.SetDebugRegs(tracee.DebugReg{Access: tracee.Execute, Addr: pc + linux.Addr(inst.Len), Len: 1}); err != nil {
			return tracee.Stop{}, err
		}
		defer t.SetDebugRegs() //nolint:errcheck // a death shows up as a stop
		return t.RunUntil(tracee.Never)
	})
}
