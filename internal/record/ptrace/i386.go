package ptrace

import (
	"encoding/binary"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/x86/cpu"
)

// A tracer sees a thread in the layouts of its own ABI, except that PTRACE_GETREGSET goes by the code that the thread runs.

// From <asm/ptrace-abi.h> and <elf.h>.
const getFPXRegs, setFPXRegs, getThreadArea, floatingRegs386 = 18, 19, 25, 0x46e62b7f

// fields386 lists the registers as the struct user_regs_struct of i386 has them.
func fields386(r *linux.Regs) []*uint64 {
	return []*uint64{&r.Rbx, &r.Rcx, &r.Rdx, &r.Rsi, &r.Rdi, &r.Rbp, &r.Rax, &r.Ds, &r.Es, &r.Fs, &r.Gs, &r.OrigRax, &r.Rip, &r.Cs, &r.Eflags, &r.Rsp, &r.Ss}
}

// general returns the registers of a stop as a struct user_regs_struct.
func (r *report) general(arch linux.Arch) (b []byte) {
	regs := r.regs
	regs.OrigRax = regs.Number()
	if arch == linux.AMD64 {
		return arch.Append(nil, regs.Words()[:]...)
	}
	for _, field := range fields386(&regs) {
		b = arch.Append(b, *field)
	}
	return b
}

// setGeneral changes what general returns. A call stays in the ABI that the thread used.
func (r *report) setGeneral(arch linux.Arch, b []byte) {
	calls := r.arch()
	if arch == linux.AMD64 {
		_, _ = binary.Decode(b, le, &r.regs) // the sizes are equal
	} else {
		for i, field := range fields386(&r.regs) {
			*field = arch.Get(b, i)
		}
	}
	for _, field := range []*uint64{&r.regs.Rax, &r.regs.OrigRax} {
		if value := calls.Signed(*field); linux.Failed(value) {
			*field = uint64(value)
		}
	}
	r.regs.OrigRax = calls.Mark(r.regs.OrigRax)
}

// arch is the ABI of the call that the thread is in, or else of its code.
func (r *report) arch() linux.Arch { return max(r.regs.CallArch(), r.regs.Arch()) }

// registerSets returns what PTRACE_GETREGSET gives for each kind.
func (r *report) registerSets(arch linux.Arch, xstate []byte) map[uint64][]byte {
	sets := map[uint64][]byte{generalRegs: r.general(arch), floatingRegs: xstate[:fxsaveSize], unix.NT_X86_XSTATE: xstate}
	if arch == linux.I386 { // its floatingRegs are as fsave stores them
		sets[floatingRegs386], sets[floatingRegs] = sets[floatingRegs], cpu.StoreEnvironment(xstate)
		x87 := cpu.Parts()[cpu.X87]
		for number := range slices.Chunk(xstate[x87.Offset:][:x87.Size], 16) {
			sets[floatingRegs] = append(sets[floatingRegs], number[:10]...)
		}
	}
	return sets
}

// threadArea answers PTRACE_GET_THREAD_AREA.
func (l *link) threadArea(t *proc.Task, c *proc.Call) error {
	const size = 16 // struct user_desc, which begins with its index
	areas, err := l.target.ThreadAreas()
	if err != nil {
		return proc.Refuse(unix.ESRCH)
	}
	for area := range slices.Chunk(areas[:], size) {
		if le.Uint32(area) == uint32(c.Args[2]) {
			return t.AnswerWith(c, 0, c.Args[3], area)
		}
	}
	return proc.Refuse(unix.EINVAL)
}
