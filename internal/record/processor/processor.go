// Package processor decides what the program sees of the processor: the results of
// instructions that read hidden inputs, its cores, and in a portable recording its features.
package processor

import (
	"encoding/binary"
	"math/rand/v2"
	"os"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/x86/cpu"
	"github.com/reprise-dev/reprise/internal/x86/patch"
)

var le = binary.LittleEndian

// Model is the processor as the program sees it.
type Model struct {
	cpu   trace.CPU
	table *proc.Table
	out   *trace.Writer
	warn  func(format string, args ...any)

	told       coreCount
	affinities map[*proc.Task]affinity
	nextCore   int
	gathering  gathering
	unportable map[string]bool // the reasons that the user has been told
}

// New returns a model that has the given number of cores, or the machine's if that is 0.
func New(described trace.CPU, cores int, table *proc.Table, out *trace.Writer, warn func(string, ...any)) (*Model, error) {
	told, err := newCoreCount(cores)
	return &Model{cpu: described, table: table, out: out, warn: warn, told: told, nextCore: os.Getpid(),
		affinities: map[*proc.Task]affinity{}, unportable: map[string]bool{}}, err
}

// Emulate completes e, and moves t on, if t has faulted at an instruction that we made trap.
func (m *Model) Emulate(t *proc.Task, e *trace.Event) (done bool, err error) {
	if inst, ok := agent.Trapping(t.Space.Mem.Peek(t.Regs.PC(), patch.MaxLen)); ok {
		e.Syscall = m.emulate(inst, &t.Regs)
		return true, nil
	}
	return m.emulateNarrowed(t, e)
}

// emulate runs an instruction that reads a hidden input, and describes it if it has a name in dump.
func (m *Model) emulate(inst patch.Inst, regs *linux.Regs) *trace.Syscall {
	regs.Rip += uint64(inst.Len)
	switch inst.Kind {
	case patch.Cpuid:
		call := &trace.Syscall{Nr: trace.NrCPUID, Args: linux.Args{uint64(uint32(regs.Rax)), uint64(uint32(regs.Rcx))}}
		l := cpu.Answer(&m.cpu, uint32(regs.Rax), uint32(regs.Rcx))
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
