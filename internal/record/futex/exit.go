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

func (w *Words) prepareRobustList(t *proc.Task, c *proc.Call) error {
	c.OnSuccess(func(*trace.Event) error {
		w.lists386[t] = c.Args[0]
		return nil
	})
	return nil
}

// SetClearTid notes the word that the kernel zeroes when t exits.
func (w *Words) SetClearTid(t *proc.Task, at linux.Addr) { w.clearTid[t] = at }

// Leave drops a task that is leaving its space, and wakes those that may be waiting for its locks.
func (w *Words) Leave(t *proc.Task) {
	delete(w.clearTid, t)
	delete(w.heirs, t)
	delete(w.lists386, t)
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
	for _, a := range append(robustLocks(t, linux.AMD64, robustList(t)), robustLocks(t, linux.I386, w.lists386[t])...) {
		if b := s.Mem.Peek(a, 4); len(b) == 4 && le.Uint32(b)&lockOwner == uint32(t.Identity().Tid) {
			store(a, le.Uint32(b)&lockWaiters|lockOwnerDied)
		}
	}
	if othersRemain && w.clearTid[t] != 0 && len(s.Mem.Peek(w.clearTid[t], 4)) == 4 {
		store(w.clearTid[t], 0)
	}
	return ops
}

// robustList returns the head of t's robust list of x86-64, or 0.
func robustList(t *proc.Task) (head uint64) {
	var size uint64
	_, _, _ = unix.RawSyscall(unix.SYS_GET_ROBUST_LIST, uintptr(t.Tid), uintptr(unsafe.Pointer(&head)), uintptr(unsafe.Pointer(&size)))
	return head
}

// robustLocks lists the futex words of one list, which the kernel marks when t dies.
func robustLocks(t *proc.Task, arch linux.Arch, head uint64) (words []linux.Addr) {
	const mostEntries = 2048 // ROBUST_LIST_LIMIT
	if head == 0 {
		return nil
	}
	word := func(a uint64) uint64 {
		v, _ := arch.Load(t.Space.Mem, linux.Addr(a))
		return v
	}
	offset := word(head + arch.Word())
	if pending := word(head+2*arch.Word()) &^ 1; pending != 0 {
		words = append(words, linux.Addr(arch.Cut(pending+offset)))
	}
	for entry := word(head) &^ 1; entry != head && entry != 0 && len(words) < mostEntries; entry = word(entry) &^ 1 {
		words = append(words, linux.Addr(arch.Cut(entry+offset)))
	}
	return words
}
