package explain

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/analysis/scene"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/replay"
	"github.com/reprise-dev/reprise/internal/symbols/source"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/x86/insn"
)

// Futex operations, from <linux/futex.h>.
const (
	futexCommand = 0x7f
	futexWait    = 0
	futexLockPI  = 6
	futexWaitSet = 9
	futexLockPI2 = 13
	futexOwner   = 1<<30 - 1
)

// muslContended is the second word of a plain mutex of musl that has waiters.
const muslContended = 1<<31 | uint32(unix.EBUSY)

// Offsets in glibc's <bits/struct_mutex.h> and <bits/struct_rwlock.h>.
const (
	mutexOwner     = 8
	rwlockFutex    = 8
	rwlockWriter   = 24
	rwlockWriter32 = 28
)

// explainWaits says what each thread and goroutine is doing at the present, and finds cycles.
func (s *explainer) explainWaits() error {
	r := s.report
	here, err := s.Position()
	if err != nil {
		return err
	}
	var waits []*wait
	backtraces, firsts := map[string]scene.Backtrace{}, map[string]trace.Tid{}
	for _, t := range s.Threads() {
		here.Pid, here.Tid = s.Process().Pid, t.Tid
		stack := s.StackOf(source.RegistersOf(&t.Regs))
		key := stack.Key()
		if backtraces[key] == nil {
			backtraces[key] = s.Backtrace(stack)
		}
		thread := Thread{Site: scene.Site{Tid: t.Tid, Position: here, Backtrace: backtraces[key]}}
		if w := s.describeThread(&thread, t); w != nil {
			waits = append(waits, w)
		}
		if key += thread.State; thread.Lock != nil {
			key += thread.Lock.Address
		}
		if firsts[key] == 0 {
			firsts[key] = t.Tid
		} else if thread.Ahead == nil && (thread.Lock == nil || thread.Lock.Holder != uint64(t.Tid)) {
			thread.SameAs = firsts[key]
		}
		r.Threads = append(r.Threads, thread)
	}
	waits = append(waits, s.listGoroutines()...)
	if len(r.Goroutines) > 0 { // The Go runtime's own threads are of no interest.
		r.Threads = slices.DeleteFunc(r.Threads, func(t Thread) bool { return t.Backtrace.Own().Library && t.Ahead.Own().Function == "" })
	}
	if err := s.findHolders(waits); err != nil {
		return err
	}
	for i := range r.Threads {
		if t := &r.Threads[i]; t.Lock != nil {
			t.State += " " + t.Lock.label() + s.heldBy(t)
		}
	}
	for i := range r.Goroutines {
		if g := &r.Goroutines[i]; g.Lock != nil {
			g.State += " " + g.Lock.label()
			if g.Lock.Holder != 0 {
				g.State += fmt.Sprintf(", which goroutine %d locked", g.Lock.Holder)
			}
		}
	}
	for _, t := range r.Threads {
		if t.Lock != nil && t.Lock.Holder != 0 && s.Thread(trace.Tid(t.Lock.Holder)) == nil {
			r.Summary += fmt.Sprintf(" Thread %d %s.", t.Tid, t.State)
			break
		}
	}
	r.Cycles = cycles(waits)
	if len(r.Cycles) > 0 {
		s.conclude(Deadlock, "It was deadlocked: %s.", describeCycle(r.Cycles[0]))
	}
	return nil
}

func (s *explainer) heldBy(t *Thread) string {
	switch holder := trace.Tid(t.Lock.Holder); {
	case holder == 0:
		return ", and reprise cannot tell who holds it"
	case holder == t.Tid:
		return ", which it holds itself"
	case s.Thread(holder) == nil:
		return fmt.Sprintf(", which thread %d held when it ended", holder)
	default:
		return fmt.Sprintf(", which thread %d holds", holder)
	}
}

// describeThread fills in what t is doing, and returns its wait if that is for another thread.
func (s *explainer) describeThread(thread *Thread, t *replay.Thread) *wait {
	call := cmp.Or(t.Call, s.history.interrupted[t.Tid])
	if call == nil {
		thread.State, thread.Ahead = "is running", s.runAhead(t.Tid)
		return nil
	}
	thread.Call = linux.FormatCall(uint64(call.Nr), call.Args, call.Strings)
	switch fd := int32(call.Args[0]); call.Nr {
	case unix.SYS_FUTEX:
		return s.describeFutex(thread, call)
	case unix.SYS_READ, unix.SYS_READV, unix.SYS_RECVFROM, unix.SYS_RECVMSG:
		thread.State = fmt.Sprintf("waits to read from descriptor %d", fd)
	case unix.SYS_WRITE, unix.SYS_WRITEV, unix.SYS_SENDTO, unix.SYS_SENDMSG:
		thread.State = fmt.Sprintf("waits to write to descriptor %d", fd)
	case unix.SYS_ACCEPT, unix.SYS_ACCEPT4:
		thread.State = fmt.Sprintf("waits for a connection on descriptor %d", fd)
	case unix.SYS_POLL, unix.SYS_PPOLL, unix.SYS_SELECT, unix.SYS_PSELECT6, unix.SYS_EPOLL_WAIT, unix.SYS_EPOLL_PWAIT, unix.SYS_EPOLL_PWAIT2:
		thread.State = "waits for a descriptor to be ready"
	case unix.SYS_WAIT4, unix.SYS_WAITID:
		thread.State = "waits for a child process"
	case unix.SYS_NANOSLEEP, unix.SYS_CLOCK_NANOSLEEP:
		thread.State = "sleeps"
	case unix.SYS_PAUSE, unix.SYS_RT_SIGSUSPEND, unix.SYS_RT_SIGTIMEDWAIT:
		thread.State = "waits for a signal"
	default:
		thread.State = "is in a system call"
	}
	return nil
}

func (s *explainer) describeFutex(thread *Thread, call *trace.Syscall) *wait {
	word, command, expected := insn.Mem(call.Args[0], 4), call.Args[1]&futexCommand, trace.Tid(call.Args[2])
	inherits := command == futexLockPI || command == futexLockPI2
	thread.State = "is in a system call"
	if !inherits && command != futexWait && command != futexWaitSet {
		return nil
	}
	in := func(parts ...string) bool {
		return slices.ContainsFunc(thread.Backtrace[:min(len(thread.Backtrace), 8)], func(f scene.Frame) bool {
			return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(f.Function, part) })
		})
	}
	w := &wait{waiter: uint64(thread.Tid), forever: call.Args[3] == 0, word: word, mask: futexOwner}
	value, _ := word.Load(s.Space())
	owner, _ := word.Part(mutexOwner, 4).Load(s.Space())
	kind, start := "the futex", word.Start
	switch joined := s.Thread(expected); {
	case !inherits && joined != nil && word.Start-joined.Regs.ThreadPointer() < linux.PageSize: // pthread_join waits on the tid in the thread's control block.
		thread.State, thread.Joins, w.joins = fmt.Sprintf("waits for thread %d to end", expected), expected, uint64(expected)
		return w
	case (inherits || value == 2 || value&futexOwner == owner) && s.history.threads[trace.Tid(owner)] && !in("pthread_cond_", "sem_wait"),
		in("pthread_mutex_cond_lock") && owner != 0:
		kind, w.word, w.lock = "the mutex", word.Part(mutexOwner, 4), &Lock{Holder: owner}
	case uint32(expected) == muslContended:
		kind, start, w.lock = "the mutex", start-4, &Lock{}
	case inherits, in("pthread_mutex_", "lll_lock_wait", "lock_contended"):
		kind, w.lock = "the mutex", &Lock{}
	case in("pthread_rwlock_") && s.Arch() == linux.I386: // Its alignment does not tell which of two futexes this is, but a writer's id does.
		kind = "the read-write lock"
		for _, at := range []uint64{word.Start - rwlockFutex, word.Start - rwlockFutex - 4} {
			writer := insn.Mem(at+rwlockWriter32, 4)
			if id, _ := writer.Load(s.Space()); s.history.threads[trace.Tid(id)] {
				start, w.word, w.lock = at, writer, &Lock{}
			}
		}
	case in("pthread_rwlock_"):
		start = word.Start&^7 - rwlockFutex
		kind, w.word, w.lock = "the read-write lock", insn.Mem(start+rwlockWriter, 4), &Lock{}
	case in("pthread_cond_", "Condvar"):
		kind = "the condition variable"
	case in("sem_wait", "sem_timedwait", "sem_clockwait"):
		kind = "the semaphore"
	case in("pthread_barrier_"):
		kind = "the barrier"
	}
	name, named := s.lockNames[start]
	if !named {
		name = s.Variable(insn.Mem(start, 4), source.RegistersOf(&s.Thread(thread.Tid).Regs))
		s.lockNames[start] = name
	}
	thread.State, thread.Lock = "waits for "+kind, w.lock
	if w.lock == nil {
		thread.State += " " + scene.Label(scene.Hex(start), name)
		return nil
	}
	w.lockAddr, w.lock.Address, w.lock.Variable = start, scene.Hex(start), name
	return w
}

// runAhead runs a copy of a thread for a moment. A thread that is killed has no last
// point in the trace, but what it did up to its next system call is determined.
func (s *explainer) runAhead(tid trace.Tid) scene.Backtrace {
	const moment = 100 * time.Millisecond
	if tid != s.history.lastRunner {
		return nil
	}
	d, err := s.Divert()
	if err != nil {
		return nil
	}
	defer d.Close()
	regs, ok := d.Spin(tid, moment)
	if !ok {
		return nil
	}
	return s.Backtrace(s.StackIn(d.Space(), source.RegistersOf(regs)))
}
