package record

import (
	"bytes"
	"fmt"

	"golang.org/x/arch/x86/x86asm"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/x86/cpu"
	"github.com/reprise-dev/reprise/internal/x86/patch"
)

// A portable recording shows the program an x86-64-v3 processor. The table of leaves answers
// cpuid; this file covers the other ways in which the real processor would show through.

func (r *recorder) portable() bool { return cpu.IsPortable(&r.CPU) }

// warnUnportable says, once for each reason, why the trace may need this kind of processor after all.
func (r *recorder) warnUnportable(t *task, reason string) {
	if r.portable() && !r.unportable[reason] {
		if r.unportable == nil {
			r.unportable = map[string]bool{}
		}
		r.unportable[reason] = true
		r.Warn(fmt.Sprintf("%sprocess %d, %s, %s", Unportable, t.process.pid, t.space.Exe, reason))
	}
}

// Unportable begins each warning that a portable trace may not be.
const Unportable = "the trace may replay only on this kind of processor: "

func (r *recorder) warnOfGeneratedCode(t *task) {
	r.warnUnportable(t, "generates code, in which this machine cannot trap cpuid")
}

// narrowState returns the vector registers as an event should hold them.
func (r *recorder) narrowState(t *task, xstate []byte) []byte {
	if xstate == nil || !r.portable() {
		return xstate
	}
	narrow, fits := cpu.NarrowState(xstate)
	if !fits {
		r.warnUnportable(t, "uses registers beyond x86-64-v3, as code built with -march=native can")
	}
	return narrow
}

// narrowFrame rewrites the vector registers in the frame of a handler that has just been entered.
// The frame keeps its place, and the kernel resets the registers that it no longer lists.
func (r *recorder) narrowFrame(t *task, at linux.Addr, size uint64) error {
	const magic1, magic2 = 0x46505853, 0x46505845 // struct _fpx_sw_bytes, from <asm/sigcontext.h>
	if !r.portable() {
		return nil
	}
	saved := t.space.mem.Peek(at, int(size))
	narrow := r.narrowState(t, saved)
	if len(saved) < cpu.PortableSize+4 || len(narrow) != cpu.PortableSize {
		return nil
	}
	software := narrow[cpu.SoftwareAt:]
	le.PutUint32(software, magic1)
	le.PutUint32(software[4:], cpu.PortableSize+4)
	le.PutUint64(software[8:], cpu.PortableXCR0)
	le.PutUint32(software[16:], cpu.PortableSize)
	clear(saved)
	copy(saved, le.AppendUint32(narrow, magic2))
	return t.space.mem.Write(at, saved)
}

// narrowAuxv clears AT_HWCAP2 on a new program's stack. AT_MINSIGSTKSZ
// stays, since the kernel does need that much room for a frame.
func (r *recorder) narrowAuxv(t *task) error {
	const atHwcap2 = 26
	if !r.portable() {
		return nil
	}
	word := func(a linux.Addr) uint64 {
		v, _ := t.space.mem.Word(a)
		return v
	}
	at := linux.Addr(t.regs.Rsp)
	for at += linux.Addr(8 * (word(at) + 2)); word(at) != 0; { // the environment follows argv
		at += 8
	}
	for at += 8; word(at) != 0; at += 16 {
		if word(at) == atHwcap2 {
			return t.space.mem.Write(at+8, make([]byte, 8))
		}
	}
	return nil
}

// narrowSite returns what to write over a site, if anything, so that one which could reveal the processor traps.
func narrowSite(s *patch.Site) []byte {
	code := s.Replace
	if code == nil {
		code = s.Code[s.At:]
	}
	if inst, _ := patch.Decode(code); inst.Kind == patch.Xgetbv || inst.SavesState() {
		return agent.Disarm(code)
	}
	return s.Replace
}

// emulateNarrowed completes e if t stands at an instruction that narrowSite disarmed, and that would not fault of itself.
func (r *recorder) emulateNarrowed(t *task, e *trace.Event) (done bool, err error) {
	code, inst, ok := patch.Rearm(t.space.mem.Peek(t.regs.PC(), patch.MaxLen))
	switch {
	case !ok || !r.portable():
		return false, nil
	case inst.Kind == patch.Xgetbv:
		t.regs.Rax, t.regs.Rdx, done = r.CPU.XCR0, 0, true
	case inst.SavesState():
		done, err = t.emulateSave(code, e)
	}
	if done {
		t.regs.Rip += uint64(inst.Len)
	}
	return done, err
}

func (t *task) emulateSave(code []byte, e *trace.Event) (done bool, err error) {
	inst, undecoded := x86asm.Decode(code, 64)
	operand, inMemory := inst.Args[0].(x86asm.Mem)
	save := cpu.Save{Legacy: inst.Op == x86asm.FXSAVE || inst.Op == x86asm.FXSAVE64,
		Compact: inst.Op == x86asm.XSAVEC || inst.Op == x86asm.XSAVEC64, Wanted: t.regs.Rax}
	at := addressOf(operand, &inst, &t.regs)
	old := t.space.mem.Peek(at, save.Size())
	if undecoded != nil || !inMemory || uint64(at)%save.Alignment() != 0 || len(old) < save.Size() {
		return false, nil //nolint:nilerr // the program gets its SIGSEGV
	}
	xstate, err := t.Xstate()
	if err != nil {
		return false, err
	}
	area := bytes.Clone(old)
	save.Store(area, xstate)
	stored := t.space.mem.Store(at, area)
	if stored < len(area) {
		t.space.mem.Store(at, old[:stored])
		return false, nil
	}
	e.Ops = append(e.Ops, trace.Op{Kind: trace.OpWrite, Addr: at, Data: area})
	return true, nil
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
