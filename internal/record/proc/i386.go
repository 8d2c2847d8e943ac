package proc

import (
	"cmp"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// VDSOReturn386 follows each call that stands in for a function of the 32-bit vDSO: mov %edx, %ebx; ret.
// That vDSO is also the way into the kernel for the program's own calls.
const VDSOReturn386 = "\x89\xd3\xc3"

// Syscall user dispatch lets the two calls of sigreturn in the 32-bit vDSO pass unseen, so that vDSO ends with a copy of each.
// Unwinders know them by these exact bytes.
const (
	sigreturn386   = "\x58\xb8\x77\x00\x00\x00\xcd\x80" // pop %eax; mov $119, %eax; int $0x80
	rtSigreturn386 = "\xb8\xad\x00\x00\x00\xcd\x80"     // mov $173, %eax; int $0x80
	VDSOEnd386     = sigreturn386 + rtSigreturn386 + "\x90"
)

// DivertSigreturn has a handler that t has just entered return to one of those copies, if dispatch would miss its return.
func (t *Task) DivertSigreturn() error {
	s, top := t.Space, linux.Addr(t.Regs.Rsp)
	if !t.Dispatches() || s.Arch != linux.I386 {
		return nil
	}
	if restorer, _ := linux.I386.Load(s.Mem, top); !s.VDSO.Contains(linux.Addr(restorer)) {
		return nil
	}
	own := uint64(s.VDSO.End) - uint64(len(VDSOEnd386))
	if t.Regs.Rdx != 0 { // the handler is given a siginfo
		own += uint64(len(sigreturn386))
	}
	return s.Mem.Write(top, linux.I386.Append(nil, own))
}

// NoteArch is told that t begins a program in a new space.
func (t *Task) NoteArch() {
	s := t.Space
	s.Arch, s.Namer.Arch = t.Regs.Arch(), t.Regs.Arch()
	if s.Arch == linux.I386 { // exec sets this for one that does not ask for a stack without code
		const readImpliesExec = 0x400000     // from <linux/personality.h>
		text, _ := t.Tid.Read("personality") // a death shows up as a stop
		bits, _ := strconv.ParseUint(strings.TrimSpace(string(text)), 16, 64)
		s.ReadImpliesExec = bits&readImpliesExec != 0
	}
}

// ImplyExec gives effects the protection that the kernel has given the mappings, where that is more than the program asked for.
func (s *Space) ImplyExec(ops []trace.Op) {
	for i := 0; s.ReadImpliesExec && i < len(ops); i++ {
		if op := &ops[i]; (op.Kind == trace.OpMap || op.Kind == trace.OpProtect) && op.Prot&unix.PROT_READ != 0 {
			op.Prot |= unix.PROT_EXEC
		}
	}
}

// CaptureThreadAreas adds to ops the effect that gives a stopped thread of s the descriptors that it has now.
func (s *Space) CaptureThreadAreas(ops []trace.Op, t *tracee.Thread) []trace.Op {
	if !s.HasThreadAreas {
		return ops
	}
	areas, _ := t.ThreadAreas() // a death shows up as a stop
	return append(ops, trace.Op{Kind: trace.OpThreadAreas, Data: areas[:]})
}

// directCall returns the registers that linux.Regs.Unpack makes of t's, or nil if it leaves them alone.
func (t *Task) directCall() *linux.Regs {
	if t.Regs.CallArch() == linux.I386 {
		if direct := t.Regs; direct.Unpack(t.Space.Mem) {
			return &direct
		}
	}
	return nil
}

// Unpack has t make c with its arguments in registers, where they can be redirected, if the program has them in memory.
func (t *Task) Unpack(c *Call) {
	if c.direct != nil && t.Regs.OrigRax == c.Entry.OrigRax {
		t.Regs = *c.direct
	}
}

// Made is the orig_rax with which the kernel has been given the call.
func (c *Call) Made() uint64 { return cmp.Or(c.direct, &c.Entry).OrigRax }

// saIA32 is the flag by which the kernel marks an action whose handler is 32-bit code.
const saIA32 = 0x02000000

// newAction returns the struct sigaction of x86-64 for the action that c sets. It is cut short if there is none.
func (t *Task) newAction(c *Call) []byte {
	read := func(n int) []byte { return t.Space.Mem.Peek(linux.Addr(c.Args[1]), n) }
	if c.Row.Arch == linux.AMD64 {
		return read(sigactionSize)
	}
	var handler, flags, restorer, mask uint64
	switch b, word := read(20), linux.I386.Get; {
	case c.Row.Name == "signal":
		handler, flags = c.Args[1], saResetHand
	case c.Row.Name == "sigaction" && len(b) >= 16:
		handler, mask, flags, restorer = word(b, 0), word(b, 1), word(b, 2), word(b, 3)
	case len(b) == 20:
		handler, flags, restorer, mask = word(b, 0), word(b, 1), word(b, 2), le.Uint64(b[12:])
	default:
		return nil
	}
	if handler == 1 { // an ignored signal is never reset
		flags &^= saResetHand
	}
	return linux.AMD64.Append(nil, handler, flags|saIA32, restorer, mask)
}

// setAction386 is setAction for a handler of 32-bit code, which only a call of i386 can install.
func (t *Task) setAction386(sig unix.Signal, action []byte) error {
	word := linux.AMD64.Get
	narrow := append(linux.I386.Append(nil, word(action, 0), word(action, 1)&^saIA32, word(action, 2)), action[24:]...)
	if err := t.Space.Mem.Write(agent.Strings, narrow); err != nil {
		return err
	}
	call := t.Regs
	call.OrigRax = linux.I386.Number(unix.SYS_RT_SIGACTION)
	call.SetArgs(linux.Args{uint64(sig), uint64(agent.Strings), 0, 8})
	return t.WithSignalsBlocked(func() error {
		if err := agent.EnterInt80(t.Thread, call); err != nil {
			return err
		}
		if err := cmp.Or(t.SetRegs(&call), t.FinishCall()); err != nil {
			return err
		}
		if err := t.Expect(tracee.CallReturned); err != nil {
			return err
		}
		// This leaves the thread as any other injection does.
		_, err := t.Space.Agent.Inject(t.Thread, &t.Regs, agent.Call{Nr: unix.SYS_GETPID})
		return err
	})
}
