package agent

import (
	"cmp"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// MapRegion is the call that makes room for the agent.
func MapRegion() Call {
	return Call{Nr: unix.SYS_MMAP, Args: linux.Args{uint64(Base), Region.Len(), Hidden | unix.PROT_EXEC,
		unix.MAP_PRIVATE | unix.MAP_ANONYMOUS | unix.MAP_NORESERVE | unix.MAP_FIXED_NOREPLACE, ^uint64(0)}}
}

// firstResult is the register, r12, for the result of Boot's first call. The other three follow it.
const firstResult = 12

// Boot has a new program, which has no agent yet, make up to four calls in one stop, and returns their results.
// Their sixth argument is the password. It borrows the page of the entry point, where start stands, and leaves the thread there.
func (c Control) Boot(t *tracee.Thread, start *linux.Regs, password tracee.Password, calls []Call) (results []uint64, err error) {
	code, regs := bootCode(calls), *start
	at := start.PC().PageDown()
	original := c.Mem.Peek(at, len(code))
	if err := c.Mem.Write(at, code); err != nil {
		return nil, err
	}
	regs.Rip, regs.R9 = uint64(at), uint64(password)
	if _, err := t.RunOurs(&regs); err != nil {
		return nil, err
	}
	for i := range calls {
		results = append(results, *regs.GPR(firstResult + i))
	}
	return results, cmp.Or(c.Mem.Write(at, original), t.Park(start))
}

func bootCode(calls []Call) (code []byte) {
	const syscall = "\x0f\x05"
	load := func(register int, value uint64) {
		code = le.AppendUint64(append(code, 0x48|byte(register>>3), 0xb8|byte(register&7)), value) // movabs
	}
	for i, call := range calls {
		load(0, call.Nr)
		for arg, register := range []int{7, 6, 2, 10, 8} { // rdi, rsi, rdx, r10, r8
			load(register, call.Args[arg])
		}
		code = append(append(code, syscall...), 0x49, 0x89, 0xc0|byte(firstResult+i)&7) // mov %rax, %rN
	}
	load(0, unix.SYS_GETPID)
	load(9, 0) // with no password, this call stops
	return append(code, syscall...)
}

// ProtectBuffer is the call that makes the buffer readable, or Hidden again.
func ProtectBuffer(readable bool) Call {
	prot := uint64(Hidden | unix.PROT_EXEC)
	if readable {
		prot |= unix.PROT_READ
	}
	return Call{Nr: unix.SYS_MPROTECT, Args: linux.Args{uint64(control), uint64(buffer-control) + bufferSize, prot}}
}

// SetExposed tells the agent whether its buffer is readable. It then declines each call whose path ends in "maps".
func (c Control) SetExposed(on bool) error { return c.setFlag(offExposed, on) }
