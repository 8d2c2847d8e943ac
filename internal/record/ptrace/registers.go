package ptrace

import (
	"bytes"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// Kinds of register set, from <elf.h>.
const generalRegs, floatingRegs, fxsaveSize = 1, 2, 512

// From <asm/prctl.h>.
const setGS, setFS, getFS, getGS = 0x1001, 0x1002, 0x1003, 0x1004

// baseOffsets locates, among the general registers, the one that each code of PTRACE_ARCH_PRCTL means.
var baseOffsets = map[uint64]int{setFS: 21 * 8, getFS: 21 * 8, setGS: 22 * 8, getGS: 22 * 8}

// alter answers the requests by which a tracer changes a stopped task.
func (em *Emulator) alter(t *proc.Task, c *proc.Call, l *link) error {
	request, addr, data, target := c.Args[0], c.Args[2], c.Args[3], l.target
	if err := t.Exclude(target.Space); err != nil {
		return err
	}
	e := &trace.Event{Kind: trace.KindMemory}
	if request == unix.PTRACE_POKETEXT || request == unix.PTRACE_POKEDATA {
		e.Ops = []trace.Op{{Kind: trace.OpWrite, Addr: linux.Addr(addr), Data: c.Row.Arch.Append(nil, data)}}
		// LLDB borrows the first code that it finds, which is the agent.
		if agent.Region.Overlaps(linux.Span(linux.Addr(addr), 8)) || target.Space.Mem.Write(e.Ops[0].Addr, e.Ops[0].Data) != nil {
			return proc.Refuse(unix.EIO)
		}
	} else if err := em.alterRegs(t, c, l, e); err != nil {
		return err
	}
	if err := em.journal.Arrive(t); err != nil {
		return err
	}
	em.journal.Append(target.Space, target, e)
	return proc.Answer(0)
}

// newRegs returns the kind of registers that a request sets, and their first bytes.
func newRegs(t *proc.Task, c *proc.Call, layout linux.Arch, general []byte) (kind uint64, value []byte, err error) {
	var size uint64
	arch, kind, at := c.Row.Arch, c.Args[2], c.Args[3]
	switch c.Args[0] {
	case unix.PTRACE_POKEUSR:
		if offset := c.Args[2]; offset%arch.Word() == 0 && offset < uint64(len(general)) {
			return generalRegs, arch.Append(general[:offset:offset], c.Args[3]), nil
		}
		return 0, nil, proc.Refuse(unix.EIO)
	case unix.PTRACE_ARCH_PRCTL:
		if c.Args[2] >= linux.UserEnd || arch == linux.I386 {
			return 0, nil, proc.Refuse(unix.EPERM)
		}
		offset := baseOffsets[c.Args[3]]
		return generalRegs, le.AppendUint64(general[:offset:offset], c.Args[2]), nil
	case unix.PTRACE_SETREGS:
		kind, size = generalRegs, uint64(len(general))
	case unix.PTRACE_SETFPREGS:
		kind, size = floatingRegs, fxsaveSize
	case setFPXRegs:
		kind, size = floatingRegs386, fxsaveSize
	default:
		at, _ = arch.Load(t.Space.Mem, linux.Addr(c.Args[3]))
		size, _ = arch.Load(t.Space.Mem, linux.Addr(c.Args[3]+arch.Word()))
	}
	if layout == linux.I386 && (kind == floatingRegs || kind == floatingRegs386) { // only the latter is an image of fxsave
		kind ^= floatingRegs ^ floatingRegs386
	}
	most, ok := map[uint64]int{generalRegs: len(general), floatingRegs: fxsaveSize, unix.NT_X86_XSTATE: 64 << 10}[kind]
	if !ok {
		return 0, nil, proc.Refuse(unix.EINVAL)
	}
	if value = t.Space.Mem.Peek(linux.Addr(at), int(min(size, uint64(most)))); len(value) == 0 {
		return 0, nil, proc.Refuse(unix.EFAULT)
	}
	return kind, value, nil
}

// alterRegs changes the target's registers, and says so in e.
func (em *Emulator) alterRegs(t *proc.Task, c *proc.Call, l *link, e *trace.Event) error {
	target := l.target
	layout := c.Row.Arch
	if c.Args[0] == unix.PTRACE_SETREGSET {
		layout = l.current.regs.Arch()
	}
	general := l.current.general(layout)
	kind, value, err := newRegs(t, c, layout, general)
	entering := target.Call != nil && target.PendingStop.Kind == tracee.CallEntered
	switch {
	case err != nil:
		return err
	case kind == generalRegs && bytes.HasPrefix(general, value):
		return proc.Answer(0)
	case !entering && (target.Call != nil || target.PendingStop.Kind != 0) || l.leaving:
		em.warn("a tracer tried to change the registers of a thread that is in the midst of a system call; it got EIO")
		return proc.Refuse(unix.EIO)
	case kind == generalRegs:
		copy(general, value)
		l.current.setGeneral(layout, general)
		target.Regs = l.current.regs
		if entering {
			err = replaceCall(target, l.skips)
		} else {
			e.After, err = &target.Regs, l.takeRegs()
		}
	default:
		e.Xstate, err = target.Xstate()
		if err == nil {
			copy(e.Xstate, value)
			if kind == floatingRegs {
				e.Xstate[fxsaveSize] |= 3 // the x87 and SSE state is in use
			}
			err = target.SetXstate(e.Xstate)
		}
	}
	e.Kind = trace.KindPause
	if err != nil {
		return proc.Refuse(unix.EIO)
	}
	return nil
}

// takeRegs gives its Regs to a target that is in no call.
func (l *link) takeRegs() error {
	t := l.target
	if int64(t.Regs.OrigRax) >= 0 {
		// We may have forgotten its outputs since, so such a call starts afresh, or else fails.
		if failed := -int64(unix.EINTR); int64(t.Regs.Rax) == linux.RestartBlock {
			t.Regs.Rax = uint64(failed)
			if l.restarts != 0 {
				t.Regs.Rip, t.Regs.Rax = t.Regs.Rip-proc.SyscallLen, uint64(l.restarts)
			}
		}
		t.Regs = *proc.ResumeRegs(t.Regs)
	}
	if err := t.Park(&t.Regs); err != nil {
		return err
	}
	return t.LoadRegs()
}

var cancelledCall = &linux.Call{Role: linux.RoleCancelled}

// replaceCall has a task at the entry to a call make the one in t.Regs. The call's end records the change.
func replaceCall(t *proc.Task, skipped bool) error {
	regs := t.Regs
	cancelled := skipped || int32(regs.OrigRax) < 0
	if cancelled {
		t.Regs.OrigRax = t.Call.Entry.OrigRax
	}
	c := t.BeginCall()
	t.Regs, c.Arrived = regs, true
	if cancelled {
		c.Row = cancelledCall
	}
	return t.StoreRegs()
}
