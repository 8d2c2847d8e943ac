package futex

import (
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/trace"
)

func (w *Words) prepareTidAddress(t *proc.Task, c *proc.Call) error {
	w.SetClearTid(t, linux.Addr(c.Args[0]))
	return nil
}

// SetClearTid notes the word that the kernel zeroes when t exits.
func (w *Words) SetClearTid(t *proc.Task, at linux.Addr) { w.clearTid[t] = at }

// Leave drops a task that is leaving its space, and wakes those that may be waiting for its locks.
func (w *Words) Leave(t *proc.Task) {
	delete(w.clearTid, t)
	delete(w.heirs, t)
	w.wakeWaiters(t)
}

// ExitWrites predicts what the kernel writes, for the tasks that remain, when t
// leaves its space. By then the memory may be out of our reach.
func (w *Words) ExitWrites(t *proc.Task) (ops []trace.Op) {
	s := t.Space
	store := func(a linux.Addr, value uint32) {
		ops = append(ops, trace.Op{Kind: trace.OpWrite, Addr: a, Data: le.AppendUint32(nil, value)})
	}
	othersRemain := t.SharesSpace() || t.Call != nil && t.Call.Nr == unix.SYS_EXIT && len(s.Tasks) > 1
	if !othersRemain && len(s.Domain.Spaces) == 1 {
		return nil
	}
	for _, a := range robustLocks(t) {
		if b := s.Mem.Peek(a, 4); len(b) == 4 && le.Uint32(b)&lockOwner == uint32(t.Identity().Tid) {
			store(a, le.Uint32(b)&lockWaiters|lockOwnerDied)
		}
	}
	if othersRemain && w.clearTid[t] != 0 && len(s.Mem.Peek(w.clearTid[t], 4)) == 4 {
		store(w.clearTid[t], 0)
	}
	return ops
}

// robustLocks lists the futex words that the kernel marks when t dies.
func robustLocks(t *proc.Task) (words []linux.Addr) {
	const mostEntries = 2048 // ROBUST_LIST_LIMIT
	var head, size uint64
	_, _, e := unix.RawSyscall(unix.SYS_GET_ROBUST_LIST, uintptr(t.Tid), uintptr(unsafe.Pointer(&head)), uintptr(unsafe.Pointer(&size)))
	if e != 0 || head == 0 {
		return nil
	}
	word := func(a uint64) uint64 {
		v, _ := t.Space.Mem.Word(linux.Addr(a))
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
