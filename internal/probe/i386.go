package probe

import (
	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
)

// A probe in 32-bit code is a 64-bit one between two far jumps, so conditions are compiled in one way only.
// Those jumps are slow. So a Test is 32-bit code that runs before them, and so is most counting.

// narrowRoom bounds the bytes that this adds to each probe.
const narrowRoom = 192

// absolute32 is absolute for the low half of a register, in either mode.
func absolute32(code []byte, opcode byte, reg int, at Datum) []byte {
	return le.AppendUint32(append(code, opcode, byte(reg)<<3|4, 0x25), uint32(at.Addr()))
}

func store32(code []byte, reg int, at Datum) []byte { return absolute32(code, 0x89, reg, at) }
func load32(code []byte, reg int, at Datum) []byte  { return absolute32(code, 0x8b, reg, at) }

// appendProbe32 is appendProbe in 32-bit code.
func (r *region) appendProbe32(index int, p *Probe) {
	var exits []int
	// Unless ecx is 0, this runs some code and goes past the probe, with the program's registers.
	leaveUnlessZero := func(first []byte) {
		code := append(load32(load32(first, rax, SavedRax), rcx, SavedRcx), 0xe9, 0, 0, 0, 0)
		r.copied = append(append(r.copied, 0xe3, byte(len(code))), code...) // jecxz
		exits = append(exits, len(r.copied))
	}
	wide := *p
	r.copied = store32(store32(r.copied, rax, SavedRax), rcx, SavedRcx)
	if p.Test != nil && !p.mayFault {
		r.copied, wide.Test = append(r.copied, p.Test...), nil
		leaveUnlessZero(nil)
	}
	if wide.Test == nil && p.Confirm == nil && p.Seen == nil { // while the low half of the counter is above 1
		counter := counters + Datum(8*index)
		count := store32(nil, rcx, counter)
		if !p.Unranked {
			count = notePass(count, index)
		}
		r.copied = append(load32(r.copied, rcx, counter), 0xe3, 0x03, 0x8d, 0x49, 0xff) // jecxz on; lea -1(%ecx), %ecx
		leaveUnlessZero(count)
	}
	r.copied = load32(load32(r.copied, rax, SavedRax), rcx, SavedRcx)

	const jumpLen, pointerLen = 7, 6
	r.copied = le.AppendUint16(le.AppendUint32(append(r.copied, 0xea), uint32(r.here()+jumpLen)), linux.Code64) // ljmp
	for reg := range byte(8) {                                                                                  // their upper halves are undefined
		r.copied = append(r.copied, 0x89, 0xc0|reg<<3|reg) // mov %reg32, %reg32
	}
	r.appendProbe(index, &wide)
	r.copied = append(r.copied, 0xff, 0x2d, 0, 0, 0, 0) // ljmp *0(%rip)
	r.copied = le.AppendUint16(le.AppendUint32(r.copied, uint32(r.here()+pointerLen)), linux.Code32)
	for _, end := range exits {
		le.PutUint32(r.copied[end-4:], uint32(len(r.copied)-end))
	}
}

// leaveTrap moves a thread that has stopped at a trap to the program's code, and returns the way back.
func (s *probeSet) leaveTrap(regs *linux.Regs, trap trap) (resume func()) {
	segment := regs.Cs
	regs.Rip = uint64(trap.pc)
	if s.Arch == linux.I386 {
		regs.Cs = linux.Code32
	}
	return func() { regs.Rip, regs.Cs = uint64(trap.after), segment }
}

// sideEntrySignal is what a branch into the middle of a jump raises; see patch.Mode.Pun.
func (e *Engine) sideEntrySignal() unix.Signal {
	if e.Arch == linux.I386 {
		return unix.SIGSEGV
	}
	return unix.SIGILL
}

// expect32 is expect in 32-bit code.
func (t *Test) expect32(reg int, value uint32) {
	t.code = le.AppendUint32(append(t.code, 0x8d, 0x8c, 4<<3|byte(reg)), -value) // lea -value(%reg), %ecx
	t.exitUnlessZero()
}

func (t *Test) reg32(n int, value uint64) {
	if n == rax || n == rcx {
		t.code = load32(t.code, rax, SavedRax+Datum(8*n))
		n = rax
	}
	t.expect32(n, uint32(value))
}

func (t *Test) word32(addr linux.Addr, value uint64) {
	for half := range uint32(2) {
		t.code = le.AppendUint32(append(t.code, 0xa1), uint32(addr)+4*half) // mov addr, %eax
		t.expect32(rax, uint32(value>>(32*half)))
	}
}
