package record

import (
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/trace"
)

// farewell predicts what the kernel writes, for the tasks that remain, when t
// leaves its space. By then the memory may be out of our reach.
func (t *task) farewell() (ops []trace.Op) {
	s := t.space
	store := func(a linux.Addr, value uint32) {
		ops = append(ops, trace.Op{Kind: trace.OpWrite, Addr: a, Data: le.AppendUint32(nil, value)})
	}
	inhabited := t.hasLodgers() || t.call != nil && t.call.Nr == unix.SYS_EXIT && len(s.tasks) > 1
	if !inhabited && len(s.domain.spaces) == 1 {
		return nil
	}
	for _, a := range t.robustLocks() {
		if b := s.mem.Peek(a, 4); len(b) == 4 && le.Uint32(b)&lockOwner == uint32(t.identity().tid) {
			store(a, le.Uint32(b)&lockWaiters|lockOwnerDied)
		}
	}
	if inhabited && t.clearTid != 0 && len(s.mem.Peek(t.clearTid, 4)) == 4 {
		store(t.clearTid, 0)
	}
	return ops
}

// recoverFarewell records the memory that t shared, after a death with no stop.
// That happens when we resume a task that has been killed meanwhile, and so in its turn.
func (r *recorder) recoverFarewell(t *task) {
	if !t.hasTurn() || len(t.space.domain.runners) > 1 {
		return
	}
	for _, s := range t.space.domain.spaces {
		switch i := slices.IndexFunc(s.tasks, t.isForeign); {
		case i < 0:
		case s == t.space:
			pages, _ := s.changedPages(s.tasks[i], map[linux.Addr]uint64{})
			r.append(s, s.tasks[i], &trace.Event{Kind: trace.KindMemory, Ops: pageWrites(nil, pages)})
		default:
			r.change(s, s.captureShared(nil, s.tasks[i].Tid)...)
		}
	}
}

// hasLodgers reports whether another process lives in t's space, as after vfork.
func (t *task) hasLodgers() bool { return slices.ContainsFunc(t.space.tasks, t.isForeign) }

func (t *task) isForeign(other *task) bool { return other.process != t.process }

// robustLocks lists the futex words that the kernel marks when t dies.
func (t *task) robustLocks() (words []linux.Addr) {
	const mostEntries = 2048 // ROBUST_LIST_LIMIT
	var head, size uint64
	_, _, e := unix.RawSyscall(unix.SYS_GET_ROBUST_LIST, uintptr(t.Tid), uintptr(unsafe.Pointer(&head)), uintptr(unsafe.Pointer(&size)))
	if e != 0 || head == 0 {
		return nil
	}
	word := func(a uint64) uint64 {
		v, _ := t.space.mem.Word(linux.Addr(a))
		return v
	}
	offset := word(head + 8)
	if pending := word(head+16) &^ 1; pending != 0 {
		words = append(words, linux.Addr(pending+offset))
	}
	for entry := word(head) &^ 1; entry != head && entry != 0 && len(words) < mostEntries; entry = word(entry) &^ 1 {
		words = append(words, linux.Addr(entry+offset))
	}
	return words
}
