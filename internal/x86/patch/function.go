package patch

import (
	"slices"
	"sort"

	"github.com/reprise-dev/reprise/internal/linux"
)

// A function is a run of decoded code: a real function, or a gap between known ones.
type function struct {
	region
	mode  Mode
	known bool // a table gave the extent
	steps []step
	marks []mark       // one for each byte
	exits []linux.Addr // the targets of direct branches and calls that lead outside
	odd   bool         // some instruction is more likely data
}

// A step is an instruction and its index in the function's bytes.
type step struct {
	Inst
	at int
}

func (s *step) end() int { return s.at + s.Len }

type mark uint8

const (
	markStart  mark = 1 << iota // of an instruction
	markTarget                  // of a direct branch or call
	markCalled
)

func (f *function) bytes(s *step) []byte { return f.data[s.at:s.end()] }

func (f *function) target(s *step) linux.Addr { return s.Target(f.addr + linux.Addr(s.at)) }

// index returns the number of the step that holds addr.
func (f *function) index(addr linux.Addr) int {
	return sort.Search(len(f.steps), func(n int) bool { return f.steps[n].end() > int(addr-f.addr) })
}

// load decodes r, reusing f's memory. It reports false unless the instructions
// fill r exactly and every branch within r lands on one of them.
func (f *function) load(r region, known bool) bool {
	*f = function{region: r, mode: f.mode, known: known, steps: f.steps[:0], marks: f.marks[:0], exits: f.exits[:0]}
	for at := 0; at < len(r.data); {
		f.steps = append(f.steps, step{at: at})
		s := &f.steps[len(f.steps)-1]
		if !s.decode(f.mode, r.data[at:]) {
			return false
		}
		f.odd = f.odd || s.looksLikeData()
		if f.odd && !known {
			return false
		}
		at += s.Len
	}
	f.marks = append(f.marks, make([]mark, len(r.data))...)
	for n := range f.steps {
		f.marks[f.steps[n].at] = markStart
	}
	for n := range f.steps {
		if s := &f.steps[n]; s.Kind.isDirect() && !f.markTarget(s) {
			return false
		}
	}
	return true
}

func (f *function) markTarget(s *step) bool {
	target := f.target(s)
	if !f.span().Contains(target) {
		f.exits = append(f.exits, target)
		return true
	}
	at := target - f.addr
	f.marks[at] |= markTarget
	if s.Kind == Call {
		f.marks[at] |= markCalled
	}
	// glibc jumps over a lock prefix when there is only one thread.
	return f.marks[at]&markStart != 0 || f.marks[at-1]&markStart != 0 && f.data[at-1] == 0xf0
}

// entered reports whether a branch leads to any byte from start up to end.
func (f *function) entered(start, end int) bool {
	return slices.ContainsFunc(f.marks[start:end], func(m mark) bool { return m&markTarget != 0 })
}

// reachable reports for each step whether direct control flow leads there from the entry.
func (f *function) reachable() []bool {
	seen := make([]bool, len(f.steps))
	for work := []int{0}; len(work) > 0; work = work[1:] {
		for n := work[0]; n < len(f.steps) && !seen[n]; n++ {
			seen[n] = true
			s := &f.steps[n]
			if s.Kind.isDirect() && f.span().Contains(f.target(s)) {
				work = append(work, f.index(f.target(s)))
			}
			if !s.Kind.FallsThrough() {
				break
			}
		}
	}
	return seen
}

// closed reports whether the code ends, padding aside, as a function does.
func (f *function) closed() bool {
	for n := len(f.steps) - 1; n >= 0; n-- {
		if s := &f.steps[n]; !s.isNop() && s.opcode != 0xcc {
			// A call or an exit system call may never return.
			return !s.Kind.FallsThrough() || s.Kind == Call || s.Kind == CallIndirect ||
				s.Kind == Syscall && f.syscallNumber(n) >= 0
		}
	}
	return false
}

func (i *Inst) isNop() bool {
	return i.opcode == 0x0f1f || i.opcode == 0x90 && i.rex&rexB == 0 && i.prefixes&prefixRep == 0 || i.mode.narrow() && i.isNop32()
}

// looksLikeData reports whether this is an instruction that programs hardly ever
// contain, but that tables and strings often decode to.
func (i *Inst) looksLikeData() bool {
	if i.mode.narrow() {
		if looks, decided := i.looksLikeData32(); decided {
			return looks
		}
	}
	switch i.opcode {
	case 0x00:
		return i.modrm == 0 // zeros
	case 0x6c, 0x6d, 0x6e, 0x6f, 0xe4, 0xe5, 0xe6, 0xe7, 0xec, 0xed, 0xee, 0xef, // port I/O
		0xca, 0xcb, 0xcf, 0xf1, 0xfa, 0xfb, 0x8e, // far returns, interrupts, segments
		0xa0, 0xa1, 0xa2, 0xa3, 0xc8, 0xd7, 0xe0, 0xe1, // absolute moves, enter, xlat, loopcc
		0x0f00, 0x0f02, 0x0f03, 0x0f06, 0x0f07, 0x0f08, 0x0f09, 0x0f0e, 0x0f0f, // system, 3DNow!
		0x0f20, 0x0f21, 0x0f22, 0x0f23, 0x0f30, 0x0f32, 0x0f35, 0x0f37:
		return true
	}
	return i.prefixes&prefixUseless != 0
}
