package processor

import (
	"golang.org/x/arch/x86/x86asm"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/x86/cpu"
	"github.com/reprise-dev/reprise/internal/x86/patch"
)

// A portable recording shows the program an x86-64-v3 processor. The table of leaves answers
// cpuid; this file covers the other ways in which the real processor would show through.

func (m *Model) portable() bool { return cpu.IsPortable(&m.cpu) }

// Unportable begins each warning that a trace recorded as portable may not replay elsewhere.
const Unportable = "the trace may replay only on this kind of processor: "

// warnUnportable says, once for each reason, why the trace may need this kind of processor after all.
func (m *Model) warnUnportable(t *proc.Task, reason string) {
	if m.portable() && !m.unportable[reason] {
		m.unportable[reason] = true
		m.warn("%sprocess %d, %s, %s", Unportable, t.Process.Tgid, t.Space.Exe, reason)
	}
}

// NarrowState returns the vector registers as an event should hold them.
func (m *Model) NarrowState(t *proc.Task, xstate []byte) []byte {
	if xstate == nil || !m.portable() {
		return xstate
	}
	narrow, fits := cpu.NarrowState(xstate)
	if !fits {
		m.warnUnportable(t, "uses registers beyond x86-64-v3, as code built with -march=native can")
	}
	return narrow
}

// NarrowFrame rewrites the vector registers in the frame of a handler that has just been entered.
// The frame keeps its place, and the kernel resets the registers that it no longer lists.
// In a 32-bit frame, they follow a header of so many bytes.
func (m *Model) NarrowFrame(t *proc.Task, at linux.Addr, size uint64, header uint32) error {
	const magic1, magic2 = 0x46505853, 0x46505845 // struct _fpx_sw_bytes, from <asm/sigcontext.h>
	if !m.portable() {
		return nil
	}
	saved := t.Space.Mem.Peek(at, int(size))
	narrow := m.NarrowState(t, saved)
	if len(saved) < cpu.PortableSize+4 || len(narrow) != cpu.PortableSize {
		return nil
	}
	software := narrow[cpu.SoftwareAt:]
	le.PutUint32(software, magic1)
	le.PutUint32(software[4:], header+cpu.PortableSize+4)
	le.PutUint64(software[8:], cpu.PortableXCR0)
	le.PutUint32(software[16:], cpu.PortableSize)
	clear(saved)
	copy(saved, le.AppendUint32(narrow, magic2))
	return t.Space.Mem.Write(at, saved)
}

// NarrowAuxv clears AT_HWCAP2 on a new program's stack. AT_MINSIGSTKSZ
// stays, since the kernel does need that much room for a frame.
func (m *Model) NarrowAuxv(t *proc.Task) error {
	const atHwcap2 = 26
	if !m.portable() {
		return nil
	}
	size := linux.Addr(t.Space.Arch.Word())
	word := func(a linux.Addr) uint64 {
		v, _ := t.Space.Arch.Load(t.Space.Mem, a)
		return v
	}
	at := linux.Addr(t.Regs.Rsp)
	for at += size * linux.Addr(word(at)+2); word(at) != 0; { // the environment follows argv
		at += size
	}
	for at += size; word(at) != 0; at += 2 * size {
		if word(at) == atHwcap2 {
			return t.Space.Mem.Write(at+size, make([]byte, size))
		}
	}
	return nil
}

// emulateNarrowed completes e if t stands at an instruction that Replacement disarmed, and that would not fault of itself.
func (m *Model) emulateNarrowed(t *proc.Task, e *trace.Event) (done bool, err error) {
	code, inst, ok := patch.Rearm(t.Space.Mem.Peek(t.Regs.PC(), patch.MaxLen))
	switch {
	case !ok || !m.portable():
		return false, nil
	case inst.Kind == patch.Xgetbv:
		t.Regs.Rax, t.Regs.Rdx, done = m.cpu.XCR0, 0, true
	case inst.SavesState():
		done, err = emulateSave(t, code, e)
	}
	if done {
		t.Regs.Rip += uint64(inst.Len)
	}
	return done, err
}

func emulateSave(t *proc.Task, code []byte, e *trace.Event) (done bool, err error) {
	inst, undecoded := x86asm.Decode(code, t.Regs.Arch().Bits())
	operand, inMemory := inst.Args[0].(x86asm.Mem)
	save := cpu.Save{Legacy: inst.Op == x86asm.FXSAVE || inst.Op == x86asm.FXSAVE64,
		Compact: inst.Op == x86asm.XSAVEC || inst.Op == x86asm.XSAVEC64, Wanted: t.Regs.Rax}
	at := addressOf(operand, &inst, &t.Regs)
	area := t.Space.Mem.Peek(at, save.Size())
	if undecoded != nil || !inMemory || uint64(at)%save.Alignment() != 0 || len(area) < save.Size() {
		return false, nil //nolint:nilerr // the program gets its SIGSEGV
	}
	xstate, err := t.Xstate()
	if err != nil {
		return false, err
	}
	save.Store(area, xstate)
	return store(t, at, area, e), nil
}

// store writes data as an instruction would, or else none of it, and reports which.
func store(t *proc.Task, at linux.Addr, data []byte, e *trace.Event) bool {
	old := t.Space.Mem.Peek(at, len(data))
	if stored := t.Space.Mem.Store(at, data); stored < len(data) {
		t.Space.Mem.Store(at, old[:min(stored, len(old))])
		return false
	}
	e.Ops = append(e.Ops, trace.Op{Kind: trace.OpWrite, Addr: at, Data: data})
	return true
}

// addressOf evaluates the memory operand of the instruction at regs' pc.
func addressOf(m x86asm.Mem, inst *x86asm.Inst, regs *linux.Regs) linux.Addr {
	value := func(r x86asm.Reg) uint64 {
		switch {
		case r == x86asm.RIP || r == x86asm.EIP:
			return regs.Rip + uint64(inst.Len)
		case x86asm.RAX <= r && r <= x86asm.R15:
			return *regs.GPR(int(r - x86asm.RAX))
		case x86asm.EAX <= r && r <= x86asm.R15L:
			return *regs.GPR(int(r - x86asm.EAX))
		}
		return 0
	}
	at := value(m.Base) + value(m.Index)*uint64(m.Scale) + uint64(int32(m.Disp))
	if inst.AddrSize == 32 {
		at = uint64(uint32(at))
	}
	return linux.Addr(at + map[x86asm.Reg]uint64{x86asm.FS: regs.FsBase, x86asm.GS: regs.GsBase}[m.Segment])
}
