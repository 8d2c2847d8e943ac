package tracee

import (
	"encoding/binary"
	"slices"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
)

var le = binary.LittleEndian

// Sigset is a set of signals.
type Sigset uint64

// Signals returns the set of the given signals.
func Signals(sigs ...unix.Signal) (set Sigset) {
	for _, sig := range sigs {
		set |= 1 << (sig - 1)
	}
	return set
}

// Has reports whether sig is in the set.
func (s Sigset) Has(sig unix.Signal) bool { return s&Signals(sig) != 0 }

// Faults are the signals that an instruction can raise.
var Faults = Signals(unix.SIGSEGV, unix.SIGBUS, unix.SIGFPE, unix.SIGILL, unix.SIGTRAP, unix.SIGSYS)

// Siginfo is a siginfo_t.
type Siginfo [128]byte

// Values of si_code, from <asm-generic/siginfo.h>.
const (
	CodeKernel   = 0x80 // also int3, and a privileged instruction
	CodeHardware = 4    // TRAP_HWBKPT
	codeQueue    = -1
	codeSeccomp  = 1
)

// Signal is si_signo.
func (s *Siginfo) Signal() unix.Signal { return unix.Signal(le.Uint32(s[0:])) }

// Code is si_code.
func (s *Siginfo) Code() int32 { return int32(le.Uint32(s[8:])) }

// Addr is si_addr, for a fault.
func (s *Siginfo) Addr() linux.Addr { return linux.Addr(le.Uint64(s[16:])) }

// SetAddr changes what Addr returns.
func (s *Siginfo) SetAddr(a linux.Addr) { le.PutUint64(s[16:], uint64(a)) }

// Sender is si_pid, for a signal that a process sent.
func (s *Siginfo) Sender() Tid { return Tid(le.Uint32(s[16:])) }

// IsFault reports whether an instruction raised the signal, rather than kill.
func (s *Siginfo) IsFault() bool { return s.Code() > 0 && Faults.Has(s.Signal()) }

// IsUnmapped reports whether the signal is for an access to an address at which nothing was mapped.
func (s *Siginfo) IsUnmapped() bool {
	const mapError = 1 // SEGV_MAPERR
	return s.Signal() == unix.SIGSEGV && s.Code() == mapError
}

// vsyscallMark is the data of our filter's verdict on a call to the vsyscall page.
const vsyscallMark = 0x7276

// IsVsyscall reports whether the signal stands for such a call. The thread has returned from it, with its number in rax.
func (s *Siginfo) IsVsyscall() bool {
	return s.Signal() == unix.SIGSYS && s.Code() == codeSeccomp && le.Uint32(s[4:]) == vsyscallMark
}

// SeccompSignal is the SIGSYS by which a filter traps a call, given the registers at its entry.
func SeccompSignal(entry *linux.Regs, data uint32) (s Siginfo) {
	pc := entry.PC()
	for i, word := range []uint32{uint32(unix.SIGSYS), data, codeSeccomp, 0, uint32(pc), uint32(pc >> 32), uint32(entry.OrigRax), entry.CallArch().Audit()} {
		le.PutUint32(s[4*i:], word)
	}
	return s
}

// StepSignal is the SIGTRAP that ends a single step at pc.
func StepSignal(pc linux.Addr) (s Siginfo) {
	const codeStep = 2 // TRAP_TRACE
	s[0], s[8] = byte(unix.SIGTRAP), codeStep
	le.PutUint64(s[16:], uint64(pc))
	return s
}

// ticketMark, in si_errno, tells our signals from the program's.
const ticketMark = 0x72707273

// Ticket returns the number that Send put in the signal, if it came from Send.
func (s *Siginfo) Ticket() (uint64, bool) {
	return le.Uint64(s[24:]), s.Code() == codeQueue && le.Uint32(s[4:]) == ticketMark
}

// Send queues sig for the thread, which belongs to process pid. Only the kernel
// may send most kinds of siginfo, so the signal carries a ticket for one.
func (t *Thread) Send(pid Tid, sig unix.Signal, ticket uint64) error {
	var s Siginfo
	code := int32(codeQueue)
	le.PutUint32(s[0:], uint32(sig))
	le.PutUint32(s[4:], ticketMark)
	le.PutUint32(s[8:], uint32(code))
	le.PutUint64(s[24:], ticket)
	return t.Tid.Check(t.Tid.AsOwner(func() error {
		_, _, e := unix.RawSyscall6(unix.SYS_RT_TGSIGQUEUEINFO, uintptr(pid), uintptr(t.Tid), uintptr(sig),
			uintptr(unsafe.Pointer(&s)), 0, 0)
		if e != 0 {
			return e
		}
		return nil
	}))
}

// FaultPending reports whether the thread has raised a signal that it has not yet stopped for.
func (t *Thread) FaultPending() (bool, error) {
	queue, err := t.peekSignals(0)
	return slices.ContainsFunc(queue, func(s Siginfo) bool { return s.IsFault() }), err
}

// Queued lists the signals that are pending for this thread alone.
func (t *Thread) Queued() (all []Siginfo, err error) {
	for {
		more, err := t.peekSignals(len(all))
		if len(more) == 0 {
			return all, err
		}
		all = append(all, more...)
	}
}

func (t *Thread) peekSignals(first int) ([]Siginfo, error) {
	var queue [8]Siginfo
	args := [4]int32{0: int32(first), 3: int32(len(queue))} // struct ptrace_peeksiginfo_args
	n, _, e := unix.RawSyscall6(unix.SYS_PTRACE, unix.PTRACE_PEEKSIGINFO, uintptr(t.Tid),
		uintptr(unsafe.Pointer(&args)), uintptr(unsafe.Pointer(&queue)), 0, 0)
	if e != 0 {
		return nil, t.ptraceError(unix.PTRACE_PEEKSIGINFO, e)
	}
	return queue[:n], nil
}

// StatusSet returns a set of signals from the text of /proc/tid/status.
func StatusSet(status []byte, name string) Sigset {
	bits, _ := strconv.ParseUint(Field(status, name), 16, 64)
	return Sigset(bits)
}

// ContinuePending reports whether a SIGCONT has come, which cancels a stop signal that we have yet to deliver.
func (t *Thread) ContinuePending() bool {
	status, _ := t.Tid.Read("status")
	return (StatusSet(status, "SigPnd") | StatusSet(status, "ShdPnd")).Has(unix.SIGCONT)
}
