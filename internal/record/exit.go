package record

import (
	"fmt"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

func (r *recorder) onExiting(t *task) error {
	status, err := t.Message()
	if err != nil {
		return err
	}
	s := t.space
	if s == nil {
		return t.Continue(0)
	}
	if t.call == nil || t.call.Nr != unix.SYS_EXIT || len(s.tasks) == 1 {
		if err := r.depart(t, int32(status), nil); !tolerable(err) {
			return err
		}
		return t.Continue(0)
	}
	// The kernel writes to the memory of a thread that ends, for those that remain.
	// The turn stays here until it has.
	words := t.robustLocks()
	if t.clearTid != 0 {
		words = append(words, t.clearTid)
	}
	if err := t.Continue(0); err != nil {
		return err
	}
	if t.Tid != t.process.pid {
		if stop, err := t.Wait(); err == nil {
			r.tracer.Unwait(stop)
		}
	} else {
		for !t.Dead() { // a leader's end is not reported before the others'
			_, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0)
		}
	}
	var ops []trace.Op
	for _, word := range words {
		ops = s.capture(ops, word, 4)
	}
	return r.depart(t, int32(status), ops)
}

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

// depart records the end of t in its space. Its memory may be gone already.
func (r *recorder) depart(t *task, status int32, ops []trace.Op) error {
	s := t.space
	if s == nil {
		return nil
	}
	e := &trace.Event{Kind: trace.KindExit, Status: status, Ops: ops}
	if t.hasTurn() && (t.call == nil || !t.call.arrived) {
		if t.call != nil && r.arrive(t) == nil {
			e.Point = trace.Here
		} else if r.collectCalls(s, e); e.NumCalls > 0 { //nolint:errcheck // what cannot be read is lost with the process
			e.Point = trace.AfterCalls
		}
		if t.call == nil && s.sharing && len(s.domain.spaces) > 1 {
			e.Ops = s.captureShared(e.Ops, t.Tid)
		}
		if len(s.tasks) > 1 {
			s.flushed = 0
			_ = s.agent.Reset()
		}
	}
	r.append(s, t, e)
	return r.leave(t)
}

func (r *recorder) onExited(t *task, status unix.WaitStatus) error {
	err := r.depart(t, int32(status), nil)
	delete(r.tasks, t.Tid)
	p := t.process
	if t.Tid != p.pid {
		return err
	}
	p.Status, p.Last = int32(status), max(r.seq, p.First)
	if len(p.Spaces) > 0 {
		r.out.PutProcess(p.Process)
	}
	delete(r.processes, p.pid)
	if p == r.root {
		r.Status = status
		if r.ending = !r.Wait; r.ending {
			r.endSurvivors()
		}
	}
	return err
}

func (r *recorder) endSurvivors() {
	alive := map[*process]bool{}
	for _, t := range r.tasks {
		if t.space != nil && (t.call == nil || t.call.Nr != unix.SYS_EXIT_GROUP) {
			alive[t.process] = true
		}
	}
	for _, p := range r.processes {
		if alive[p] {
			r.kill(p)
		}
	}
}

func (r *recorder) kill(p *process) {
	if !p.Survivor {
		p.Survivor = true
		r.Warn(fmt.Sprintf("ended process %d (%s), which outlived the program; record --wait waits for such processes",
			p.pid, strings.Join(p.Argv, " ")))
	}
	_ = unix.Kill(int(p.pid), unix.SIGKILL) // it is our tracee, so the id is still its own
}

// known reports whether tid names a task of this recording, and returns it; 0 names t.
func (r *recorder) known(t *task, tid uint64) (*task, bool) {
	if int32(tid) != 0 {
		t = r.tasks[tracee.Tid(tid)]
	}
	return t, t != nil
}
