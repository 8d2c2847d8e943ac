package tracee

import (
	"cmp"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
)

// int80Mark is the data of our filter's verdict on a call of i386.
const int80Mark = 0x3332

// entrance is what is known of how a thread entered its last traced call. The registers do not say which table a number belongs to.
type entrance struct {
	unseen    bool // the thread has stopped at an entry, and its registers have not been read since
	int80     bool
	returnsTo uint64
}

// markCall adds linux.Arch.Mark to the call in registers that have just been read, if that is one of i386.
func (t *Thread) markCall(r *linux.Regs) {
	e := &t.entrance
	if e.unseen {
		*e = entrance{int80: r.Arch() == linux.I386, returnsTo: r.Rip}
		// The syscall instruction leaves these copies, so asking about it would only slow every call down.
		if !e.int80 && (r.Rcx != r.Rip || r.R11 != r.Eflags) {
			verdict, _ := t.Message() // a death shows up as a stop
			e.int80 = verdict == int80Mark
		}
	}
	if r.Arch() == linux.I386 || e.int80 && r.Rip == e.returnsTo {
		r.OrigRax = linux.I386.Mark(r.OrigRax)
	}
}

// setMarkedRegs is SetRegs for registers that hold a call of i386.
func (t *Thread) setMarkedRegs(r linux.Regs) error {
	t.entrance.returnsTo, r.OrigRax = r.Rip, r.Number()
	return t.request(unix.PTRACE_SETREGS, 0, unsafe.Pointer(&r))
}

// Entering64 reports whether the thread stands at an entry from which the kernel can make only a call of x86-64.
func (t *Thread) Entering64() bool { return t.Entering() && !t.entrance.int80 && !t.Dispatches() }

// ThreadAreas holds a thread's three entries of the global descriptor table, each as a struct user_desc.
type ThreadAreas [3 * threadAreaSize]byte

// From the kernel's <asm/segment.h> and <asm/ldt.h>.
const firstThreadArea, threadAreaSize = 12, 16

// ThreadAreas reads what set_thread_area has set.
func (t *Thread) ThreadAreas() (areas ThreadAreas, err error) {
	err = t.eachThreadArea(unix.PTRACE_GET_THREAD_AREA, &areas)
	return areas, err
}

// SetThreadAreas writes what ThreadAreas read. The zero value clears them.
func (t *Thread) SetThreadAreas(areas ThreadAreas) error {
	return t.eachThreadArea(unix.PTRACE_SET_THREAD_AREA, &areas)
}

func (t *Thread) eachThreadArea(req int, areas *ThreadAreas) error {
	for i := range len(areas) / threadAreaSize {
		if err := t.request(req, uintptr(firstThreadArea+i), unsafe.Pointer(&areas[i*threadAreaSize])); err != nil {
			return err
		}
	}
	return nil
}

// fields gives the size of each field after si_code, with 0 for a long or a pointer.
func (s *Siginfo) fields() []uint64 {
	switch sig, code := s.Signal(), s.Code(); {
	case code <= 0 || code == CodeKernel:
		return []uint64{4, 4, 0} // a sender or a timer, and a value
	case sig == unix.SIGCHLD:
		return []uint64{4, 4, 4, 0, 0}
	case sig == unix.SIGSYS:
		return []uint64{0, 4, 4}
	}
	return []uint64{0, 4} // an address, or a band and a descriptor
}

// Convert returns a siginfo_t of one architecture as the other has it.
func (s *Siginfo) Convert(from, to linux.Arch) (out Siginfo) {
	if from == to {
		return *s
	}
	const common = 12
	copy(out[:common], s[:])
	align := func(offset, size uint64) uint64 { return (offset + size - 1) &^ (size - 1) }
	read, write := align(common, from.Word()), align(common, to.Word())
	for _, size := range s.fields() {
		had, has := cmp.Or(size, from.Word()), cmp.Or(size, to.Word())
		read, write = align(read, had), align(write, has)
		copy(out[write:][:has], s[read:][:had])
		read, write = read+had, write+has
	}
	return out
}
