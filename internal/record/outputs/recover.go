package outputs

import (
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// This file lets another process finish a redirected call, when the recorder has gone.

// Move is a buffer that has been redirected. Kept says that what it held at first is known.
type Move struct {
	User, Live linux.Addr
	Size       uint64
	Kept       bool
}

// Redirected reports whether the kernel has been given scratch memory to write to.
func (o *Set) Redirected() bool { return len(o.moved) > 0 }

// Moves returns what Recover needs. A large buffer that the kernel also reads is copied back whole.
func (o *Set) Moves() (moves []Move, originals []byte) {
	const mostKept = 64 << 10
	for _, b := range o.moved {
		kept := b.old != nil && len(b.old) <= mostKept
		if moves = append(moves, Move{b.user, b.live, b.size, kept}); kept {
			originals = append(originals, b.old...)
		}
	}
	return moves, originals
}

// Recover is Redirect for a call that has been made already, with these moves.
func (o *Set) Recover(t *tracee.Thread, mem *tracee.Memory, row *linux.Call, args linux.Args, moves []Move, originals []byte) {
	*o = Set{thread: looker{Thread: t}, mem: mem, redirect: true, discards: row.Discards, arch: row.Arch, recovered: map[linux.Addr][]buffer{}}
	for _, m := range moves {
		b := buffer{user: m.User, live: m.Live, size: m.Size}
		if m.Kept {
			b.old, originals = originals[:m.Size], originals[m.Size:]
		}
		o.recovered[m.User] = append(o.recovered[m.User], b)
	}
	live := args
	for _, out := range row.Out {
		o.add(row, out, args, &live)
	}
}

// recover is place for such a call. The size is the one that it had, since the recorder may have copied a length back already.
func (o *Set) recover(b buffer) buffer {
	if list := o.recovered[b.user]; len(list) > 0 {
		o.recovered[b.user] = list[1:]
		return list[0]
	}
	return b
}

// looker is the Caller of a recovered call, which needs no scratch and so injects nothing.
type looker struct {
	Injector
	*tracee.Thread
}
