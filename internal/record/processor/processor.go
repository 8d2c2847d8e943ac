// Package processor decides what the program sees of the processor: the results of
// instructions that read hidden inputs, its cores, and in a portable recording its features.
package processor

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"os"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
	"github.com/reprise-dev/reprise/internal/x86/cpu"
	"github.com/reprise-dev/reprise/internal/x86/patch"
)

var le = binary.LittleEndian

// Model is the processor as the program sees it.
type Model struct {
	// RealTSC has rdtsc give the processor's own count, as the agent then does.
	RealTSC bool
	// NotePin is told before a task is kept on one core, and with nil masks when that has ended.
	NotePin func(t *proc.Task, own, pinned *unix.CPUSet)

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
func (m *Model) Emulate(t *proc.Task, info *tracee.Siginfo, e *trace.Event) (done bool, err error) {
	if info.IsVsyscall() {
		return true, emulateVsyscall(t, e)
	}
	code := t.Space.Mem.Peek(t.Regs.PC(), patch.MaxLen)
	if inst, ok := agent.Trapping(code); ok {
		if original, _, _ := patch.Rearm(code); inst.Kind == patch.Lsl {
			if done, err := emulateLimit(t, inst, original); !done || err != nil {
				return false, err
			}
		}
		e.Syscall = m.emulate(t, inst)
		return true, nil
	}
	if done, err := emulateEnvironment(t, code, e); done || err != nil {
		return done, err
	}
	return m.emulateNarrowed(t, e)
}

// Replacement returns what to write over the end of a site, if anything. Mostly that makes an instruction trap.
func (m *Model) Replacement(s *patch.Site) []byte {
	code := s.Code[s.At:]
	switch s.Kind {
	case patch.Syscall:
		return nil
	case patch.Cpuid, patch.Rdrand, patch.Rdseed, patch.Rdpid, patch.Lsl:
		return agent.Disarm(code)
	}
	switch inst, _ := patch.Decode(code); {
	case s.Trampoline != 0:
		mask, size := cpu.ArgumentState(m.cpu.XCR0)
		return patch.VectorSave{Mask: mask, Size: size, Via: agent.VectorImage}.Rewrite(s)
	case inst.StoresEnvironment() && m.storesSelectors():
		return bytes.Replace(code, []byte{x87Escape}, []byte{cli}, 1)
	case (inst.Kind == patch.Xgetbv || inst.SavesState()) && m.portable():
		return agent.Disarm(code)
	}
	return nil
}

// emulate runs an instruction that reads a hidden input, and describes it if it has a name in dump.
func (m *Model) emulate(t *proc.Task, inst patch.Inst) *trace.Syscall {
	regs := &t.Regs
	regs.Rip += uint64(inst.Len)
	switch inst.Kind {
	case patch.Cpuid:
		call := &trace.Syscall{Nr: trace.NrCPUID, Args: linux.Args{uint64(uint32(regs.Rax)), uint64(uint32(regs.Rcx))}}
		l := cpu.Answer(&m.cpu, uint32(regs.Rax), uint32(regs.Rcx))
		regs.Rax, regs.Rbx, regs.Rcx, regs.Rdx = uint64(l.Eax), uint64(l.Ebx), uint64(l.Ecx), uint64(l.Edx)
		call.Result = int64(regs.Rbx<<32 | regs.Rax)
		return call
	case patch.Rdtsc, patch.Rdtscp:
		// Reading the real counter is slow for the agent, so both of us usually count nanoseconds.
		var now unix.Timespec
		_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now)
		call := &trace.Syscall{Nr: trace.NrRDTSC, Result: now.Nano()}
		if m.RealTSC {
			call.Result = int64(cpu.TimeStamp())
		}
		regs.Rax, regs.Rdx = uint64(uint32(call.Result)), uint64(call.Result>>32)
		if inst.Kind == patch.Rdtscp {
			call.Nr, regs.Rcx = trace.NrRDTSCP, 0
		}
		return call
	case patch.Rdpid:
		*regs.GPR(inst.Reg) = coreOf(t)
		return nil
	case patch.Lsl: // emulateLimit has done the rest
		return nil
	}
	setResult(regs, inst, rand.Uint64()) // ChaCha8, seeded by the kernel
	const carry, direction = 1, 1 << 10
	regs.Eflags = regs.Eflags&^(linux.ProgramFlags&^direction) | carry
	return nil
}

// setResult writes an instruction's destination. Only a 16-bit one keeps the rest of its register.
func setResult(regs *linux.Regs, inst patch.Inst, value uint64) {
	value &= ^uint64(0) >> (64 - 8*inst.Width)
	if inst.Width == 2 {
		value |= *regs.GPR(inst.Reg) &^ 0xffff
	}
	*regs.GPR(inst.Reg) = value
}
