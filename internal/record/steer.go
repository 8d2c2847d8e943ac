package record

import (
	"encoding/binary"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/patch"
	"github.com/reprise-dev/reprise/internal/probe"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// alter answers the requests by which a tracer changes a stopped task.
func (r *recorder) alter(t *task, c *call, w *watch) error {
	request, addr, data, target := c.Args[0], c.Args[2], c.Args[3], w.target
	if err := r.exclude(t, []view{{space: target.space}}); err != nil {
		return err
	}
	e := &trace.Event{Kind: trace.KindMemory}
	var err error
	switch {
	case request == unix.PTRACE_POKETEXT || request == unix.PTRACE_POKEDATA:
		e.Ops = []trace.Op{{Kind: trace.OpWrite, Addr: linux.Addr(addr), Data: le.AppendUint64(nil, data)}}
		err = target.space.mem.Write(e.Ops[0].Addr, e.Ops[0].Data)
	case target.call != nil || target.parked.Kind != 0:
		r.warnOnce("a tracer tried to change the registers of a thread that is in a system call; it got EIO")
		return refusal(unix.EIO)
	case request == unix.PTRACE_SETREGS:
		if _, err := binary.Decode(t.space.mem.Peek(linux.Addr(data), binary.Size(target.regs)), le, &w.current.regs); err != nil {
			return refusal(unix.EFAULT)
		}
		if target.regs = w.current.regs; int64(target.regs.OrigRax) >= 0 {
			target.regs = *resumeRegs(target.regs)
		}
		if err = target.Park(&target.regs); err == nil {
			e.Kind, e.After, err = trace.KindPause, &target.regs, target.Regs(&target.regs)
		}
	case addr == unix.NT_X86_XSTATE:
		at, _ := t.space.mem.Word(linux.Addr(data))
		size, _ := t.space.mem.Word(linux.Addr(data + 8))
		if e.Xstate, err = target.Xstate(); err == nil {
			copy(e.Xstate, t.space.mem.Peek(linux.Addr(at), int(min(size, uint64(len(e.Xstate))))))
			e.Kind, err = trace.KindPause, target.SetXstate(e.Xstate)
		}
	default:
		return refusal(unix.EINVAL)
	}
	if err != nil {
		return refusal(unix.EIO)
	}
	if err := r.arrive(t); err != nil {
		return err
	}
	r.append(target.space, target, e)
	return answer(0)
}

// step runs one instruction for t's tracer. Where that involves a call, or our code, the step lasts until t's next point.
func (r *recorder) step(t *task) error {
	w, s := t.watch, t.space
	if w.stepped {
		w.step, w.stepped = false, false
		w.add(report{status: uint32(unix.SIGTRAP)<<8 | 0x7f, regs: t.regs, info: tracee.StepSignal(t.regs.PC())})
		return r.proceed(t)
	}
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
	if err := t.Regs(&t.regs); err != nil {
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
	if err := t.SetTriggers(tracee.Trigger{Access: tracee.Execute, Addr: pc + linux.Addr(inst.Len), Len: 1}); err != nil {
		return tracee.Stop{}, err
	}
	defer t.SetTriggers() //nolint:errcheck // a death shows up as a stop
	return t.RunUntil(tracee.Never)
}
