package tracee

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// alarmSignal breaks the tracer's wait. Go has a handler for it that does nothing.
const alarmSignal = unix.Signal(62)

// Never is a deadline that does not come.
const Never = time.Duration(1<<63 - 1)

var (
	epoch           = time.Now()
	spareProcessors sync.Once
)

// Now reads the monotonic clock that deadlines are set on.
func Now() time.Duration { return time.Since(epoch) }

// ErrTimeout means that the deadline came, or Wake was called, before a stop.
var ErrTimeout = errors.New("no stop before the deadline")

// Tracer waits for the threads that it traces.
type Tracer struct {
	threads      map[Tid]*Thread
	early        []Stop // collected while waiting for another thread
	recent       recentThreads
	timer        int32
	armed        time.Duration
	woken        atomic.Bool
	xstateSize   int
	rightsOffset int
	gates        Gates
	keep         func(*Thread) // nil unless UseDispatch has been called
	// Stops counts the stops so far.
	Stops uint64
}

// NewTracer makes the calling goroutine a tracer, and locks it to its thread
// for good: when the goroutine ends, the kernel kills every tracee left.
func NewTracer() (*Tracer, error) {
	runtime.LockOSThread()
	editAction(alarmSignal, 0, SaRestart)
	// We wait without telling Go's scheduler, whose monitor would otherwise poll
	// every 20 µs. So it needs spare processors, and its signal must end a wait.
	editAction(unix.SIGURG, 0, SaRestart)
	spareProcessors.Do(func() { runtime.GOMAXPROCS(2*runtime.NumCPU() + 1) })
	editAction(unix.SIGCHLD, saNoStop, 0)
	tr := &Tracer{threads: map[Tid]*Thread{}, armed: Never}
	alarm := Signals(alarmSignal)
	_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGPROCMASK, unix.SIG_UNBLOCK,
		uintptr(unsafe.Pointer(&alarm)), 0, 8, 0, 0)
	const toThread = 4 // SIGEV_THREAD_ID
	event := [16]int32{2: int32(alarmSignal), 3: toThread, 4: int32(unix.Gettid())}
	if _, _, e := unix.RawSyscall(unix.SYS_TIMER_CREATE, unix.CLOCK_MONOTONIC,
		uintptr(unsafe.Pointer(&event)), uintptr(unsafe.Pointer(&tr.timer))); e != 0 {
		return nil, fmt.Errorf("cannot create a timer: %w", e)
	}
	return tr, nil
}

// Close kills and reaps every thread that is left.
func (tr *Tracer) Close() {
	tr.keep = nil
	for tid, t := range tr.threads {
		t.dispatch = nil
		_ = tid.Signal(unix.SIGKILL)
		_ = t.Continue(0) // a second SIGKILL does not end an Exiting stop
	}
	for {
		stop, err := tr.Wait(Never)
		if err != nil && !errors.Is(err, ErrTimeout) {
			break
		}
		if err == nil && stop.Kind != Exited {
			_ = stop.Tid.Signal(unix.SIGKILL)
			_ = tr.Thread(stop.Tid).Continue(0)
		}
	}
	_, _, _ = unix.RawSyscall(unix.SYS_TIMER_DELETE, uintptr(tr.timer), 0, 0)
}

// Thread returns the traced thread tid.
func (tr *Tracer) Thread(tid Tid) *Thread {
	t := tr.threads[tid]
	if t == nil {
		t = &Thread{Tid: tid, tracer: tr}
		tr.threads[tid] = t
	}
	return t
}

// Forget drops a thread id that exec retired without an Exited stop.
func (tr *Tracer) Forget(tid Tid) { delete(tr.threads, tid) }

// setAlarm starts the timer that ends a wait. It repeats, in case it goes off just before a wait begins.
func (tr *Tracer) setAlarm(after time.Duration) {
	spec := [2]unix.Timespec{unix.NsecToTimespec(int64(500 * time.Microsecond)), unix.NsecToTimespec(int64(after))}
	_, _, _ = unix.RawSyscall6(unix.SYS_TIMER_SETTIME, uintptr(tr.timer), 0, uintptr(unsafe.Pointer(&spec)), 0, 0, 0)
}

// Wake makes the current or next wait with a deadline return ErrTimeout. Any goroutine may call it.
func (tr *Tracer) Wake() {
	tr.woken.Store(true)
	tr.setAlarm(1)
}

const anyThread Tid = -1

func wait4(tid Tid, options int) (_ Tid, status unix.WaitStatus, _ unix.Errno) {
	got, _, e := unix.RawSyscall6(unix.SYS_WAIT4, uintptr(tid), uintptr(unsafe.Pointer(&status)),
		uintptr(options|unix.WALL|unix.WNOTHREAD), 0, 0, 0)
	return Tid(got), status, e
}

// next is wait4, by way of intercept under dispatch.
func (tr *Tracer) next(tid Tid, options int) (Tid, unix.WaitStatus, unix.Errno) {
	if tr.keep != nil {
		return tr.intercept(tid, options)
	}
	return wait4(tid, options)
}

func (tr *Tracer) collect(deadline time.Duration, wakeable bool) (Stop, error) {
	for {
		now := Now()
		if tr.armed <= now || deadline < tr.armed {
			tr.armed = min(max(deadline, now+1), now+time.Second)
			tr.setAlarm(tr.armed - now)
		}
		if wakeable && tr.woken.Swap(false) {
			tr.armed = 0
			return Stop{}, ErrTimeout
		}
		var e unix.Errno
		tid, status := tr.recent.poll(tr, now, deadline)
		if tid == 0 {
			options := 0
			if deadline <= now {
				options = unix.WNOHANG
			}
			tid, status, e = tr.next(anyThread, options)
			tr.recent.found(tid)
		}
		switch {
		case e == unix.EINTR: // the alarm, or Go's runtime
		case e != 0:
			return Stop{}, fmt.Errorf("waiting for traced threads: %w", e)
		case tid == 0:
			return Stop{}, ErrTimeout
		default:
			return tr.note(tid, status), nil
		}
	}
}

// note decodes what wait4 has returned, and keeps track of the thread.
func (tr *Tracer) note(tid Tid, status unix.WaitStatus) Stop {
	stop := decode(tid, status)
	tr.Stops++
	t := tr.Thread(stop.Tid)
	if stop.Kind == GroupStopped && t.RunsStopped {
		stop.Kind, stop.Signal = Interrupted, unix.SIGTRAP
	}
	t.last, t.entrance.unseen = stop.Kind, stop.Kind == CallEntered && !t.Dispatches()
	if stop.Kind == Exited {
		delete(tr.threads, stop.Tid)
	}
	return stop
}

// Wait returns the next stop of any thread.
func (tr *Tracer) Wait(deadline time.Duration) (Stop, error) {
	tr.rollCall()
	if len(tr.early) > 0 {
		stop := tr.early[0]
		tr.early = slices.Delete(tr.early, 0, 1)
		return stop, nil
	}
	return tr.collect(deadline, true)
}

// Unwait puts a stop back, to be returned again.
func (tr *Tracer) Unwait(stop Stop) { tr.early = slices.Insert(tr.early, 0, stop) }

// queued returns the index in early of the thread's next stop, or -1.
func (tr *Tracer) queued(tid Tid) int {
	return slices.IndexFunc(tr.early, func(s Stop) bool { return s.Tid == tid })
}

// wait returns the thread's next stop, or ErrTimeout. Other threads' stops are queued.
func (t *Thread) wait(deadline time.Duration, wakeable bool) (Stop, error) {
	tr := t.tracer
	if i := tr.queued(t.Tid); i >= 0 {
		stop := tr.early[i]
		tr.early = slices.Delete(tr.early, i, i+1)
		return stop, nil
	}
	tr.recent.add(t.Tid)
	for {
		stop, err := tr.collect(deadline, wakeable)
		if err != nil || stop.Tid == t.Tid {
			return stop, err
		}
		tr.early = append(tr.early, stop)
	}
}

// Wait returns the next stop of a thread that is sure to stop or die soon.
func (t *Thread) Wait() (Stop, error) {
	for {
		stop, err := t.wait(Now()+time.Second, false)
		if !errors.Is(err, ErrTimeout) {
			return stop, t.Tid.Check(err)
		}
		// A killed leader reports nothing until its other threads are reaped.
		if t.dead() {
			return Stop{}, ErrGone
		}
	}
}

// WaitOrInterrupt returns the next stop of a running thread, which it interrupts if the deadline comes first.
func (t *Thread) WaitOrInterrupt(deadline time.Duration) (stop Stop, interrupted bool, err error) {
	if stop, err = t.wait(deadline, false); !errors.Is(err, ErrTimeout) {
		return stop, false, t.Tid.Check(err)
	}
	if err := t.Interrupt(); err != nil {
		return stop, false, err
	}
	stop, err = t.Wait()
	return stop, true, err
}

// RunUntil resumes the thread and returns its next stop. If the deadline comes
// first, or Wake is called, that is an Interrupted stop.
func (t *Thread) RunUntil(deadline time.Duration) (Stop, error) {
	for {
		if err := t.Continue(0); err != nil {
			return Stop{}, err
		}
		stop, err := t.wait(deadline, true)
		if !errors.Is(err, ErrTimeout) {
			if stop.Kind == Interrupted {
				continue // left over from an earlier request
			}
			return stop, err
		}
		if err := t.Interrupt(); err != nil {
			return Stop{}, err
		}
		if stop, err = t.Wait(); stop.Kind != Interrupted {
			return stop, err
		}
		// The interrupt can overtake a signal that an instruction has just raised.
		if raised, err := t.FaultPending(); err != nil || !raised {
			return stop, err
		}
	}
}

// Expect waits for a stop of the given kind. A death is put back, and returned as an error.
func (t *Thread) Expect(kind StopKind) error {
	stop, err := t.Wait()
	if err != nil || stop.Kind == kind {
		return err
	}
	return t.Unexpected(stop)
}

// Unexpected turns a stop into an error. A death is put back for the main loop to see.
func (t *Thread) Unexpected(stop Stop) error {
	if stop.Dying() {
		t.tracer.Unwait(stop)
		return ErrGone
	}
	return fmt.Errorf("thread %d stopped unexpectedly for %v", t.Tid, stop)
}

// Kill ends the thread's process, which must have no other thread, and reaps it.
func (t *Thread) Kill() {
	if t.tracer.threads[t.Tid] != t {
		return
	}
	_ = t.Tid.Signal(unix.SIGKILL)
	for {
		_ = t.Continue(0)
		if stop, err := t.Wait(); err != nil || stop.Kind == Exited {
			return
		}
	}
}
