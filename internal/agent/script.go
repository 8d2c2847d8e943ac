package agent

import (
	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
)

// The steps of a script, as in c/replay.c. No trace holds these records.
const (
	stepCheck = 0xfa00 + iota
	stepEffect
	stepResume

	headerSize    = 16
	registerWords = 17 + 3
)

// Script is a load of a replaying agent's buffer that spans events. Between the records of calls
// it has steps, which the agent takes as soon as the call before them has returned. If
// one fails, the agent stops at Trapped, and Used is the offset of that step.
type Script struct {
	// Bases says that the agent can read and write fs_base and gs_base with no system call.
	Bases   bool
	records []byte
}

// MaxScript bounds the length of a script.
const MaxScript = bufferSize

// HasBases reports whether Script.Bases may be set on this machine.
func HasBases() bool { return canDefer() }

// Reset empties the script.
func (s *Script) Reset() { s.records = s.records[:0] }

// Len is the offset of the next record.
func (s *Script) Len() uint32 { return uint32(len(s.records)) }

// Records returns what is to be loaded.
func (s *Script) Records() []byte { return s.records }

// Calls adds records from a trace.
func (s *Script) Calls(records []byte) { s.records = append(s.records, records...) }

// add starts a record, and returns the room for the size bytes that follow its header.
func (s *Script) add(nr uint16, nargs, nparts uint8, result int64, size int) []byte {
	s.records = append(s.records, make([]byte, headerSize+size)...)
	r := s.records[len(s.records)-headerSize-size:]
	le.PutUint32(r, uint32(len(r)))
	le.PutUint16(r[4:], nr)
	r[6], r[7] = nargs, nparts
	le.PutUint64(r[8:], uint64(result))
	return r[headerSize:]
}

// Entry adds a call that leaves the registers as a tracer sees them on the way into the kernel.
func (s *Script) Entry(nr uint16) { s.add(nr, 0, 0, -int64(unix.ENOSYS), 0) }

// addRegisters adds a step that begins with a struct registers, and returns the room for the words after that.
func (s *Script) addRegisters(step uint16, r *linux.Regs, words int) []byte {
	var bases int64
	if s.Bases {
		bases = 1
	}
	b := s.add(step, 0, 0, bases, 8*(registerWords+words))
	for i, v := range [registerWords]uint64{r.Rax, r.Rcx, r.Rdx, r.Rbx, r.Rbp, r.Rsi, r.Rdi, r.R8, r.R9, r.R10, r.R11,
		r.R12, r.R13, r.R14, r.R15, r.Eflags, r.Rsp, r.Rip, r.FsBase, r.GsBase} {
		le.PutUint64(b[8*i:], v)
	}
	return b[8*registerWords:]
}

// Check adds a step that fails unless the thread has these registers.
func (s *Script) Check(regs *linux.Regs) { s.addRegisters(stepCheck, regs, 0) }

// Write adds a step that stores data. Unlike a tracer, it obeys page protections.
func (s *Script) Write(at linux.Addr, data []byte) {
	part := s.add(stepEffect, 0, 1, 0, headerSize+(len(data)+7)&^7)
	le.PutUint64(part, uint64(at))
	le.PutUint32(part[8:], uint32(len(data)))
	copy(part[headerSize:], data)
}

// Inject adds a step that makes a system call, and fails if that does.
func (s *Script) Inject(call Call) {
	appendCalls(s.add(stepEffect, 0, 0, 0, callSize)[:0], []Call{call})
}

// Resume adds the steps that replace the registers from by those in to. If load is not 0, they also
// save the vector registers at save and take new ones from load, in the standard XSAVE layout.
func (s *Script) Resume(from, to *linux.Regs, save, load linux.Addr) {
	const setGS, setFS = 0x1001, 0x1002 // from <asm/prctl.h>
	if !s.Bases && to.FsBase != from.FsBase {
		s.Inject(Call{Nr: unix.SYS_ARCH_PRCTL, Args: linux.Args{setFS, to.FsBase}})
	}
	if !s.Bases && to.GsBase != from.GsBase {
		s.Inject(Call{Nr: unix.SYS_ARCH_PRCTL, Args: linux.Args{setGS, to.GsBase}})
	}
	areas := s.addRegisters(stepResume, to, 2)
	le.PutUint64(areas, uint64(save))
	le.PutUint64(areas[8:], uint64(load))
}

// CanResume reports whether Resume can give a thread all of these registers.
func CanResume(r *linux.Regs) bool {
	return r.Cs == linux.Code64 && r.Ds|r.Es|r.Fs|r.Gs == 0 && r.Eflags&linux.FlagTrap == 0 &&
		max(r.Rip, r.FsBase, r.GsBase) < linux.UserEnd
}
