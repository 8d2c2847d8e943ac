package tracee

import (
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// wait4(-1) looks at every traced thread, before it sleeps and after. With
// thousands of threads, it is cheaper to poll the few that ran last for a while.
const (
	manyThreads = 256
	// The other threads go unseen for at most sweepPause times the cost of one wait4(-1).
	sweepPause = 20
	// Each wait4(-1) finds one stop, and asking every thread by its id costs about as much as sweepsPerRollCall of them.
	sweepsPerRollCall = 16
)

// recentThreads are the threads most likely to stop next.
type recentThreads struct {
	tids    [4]Tid // the latest first; 0 is none
	sweepAt time.Duration
	// cost is what the last wait4(-1) took that found nothing. It varies tenfold, with the caches.
	cost time.Duration
	// backlog counts the sweeps that have found some other thread, since one last found nothing.
	backlog int
}

func (r *recentThreads) add(tid Tid) {
	i := slices.Index(r.tids[:len(r.tids)-1], tid)
	if i < 0 {
		i = len(r.tids) - 1
	}
	copy(r.tids[1:], r.tids[:i])
	r.tids[0] = tid
}

// poll returns a thread that has stopped, or 0 if it finds none soon.
func (r *recentThreads) poll(tr *Tracer, now, deadline time.Duration) (Tid, unix.WaitStatus) {
	threads := len(tr.threads)
	if threads < manyThreads {
		return 0, 0
	}
	if now >= r.sweepAt {
		tid, status, _ := tr.next(anyThread, unix.WNOHANG)
		if tid > 0 && !slices.Contains(r.tids[:], tid) {
			r.backlog++
			return tid, status
		}
		if tid <= 0 { // the bound is for a sweep that was preempted
			r.backlog, r.cost = 0, min(Now()-now, time.Duration(threads)*200*time.Nanosecond)
		}
		r.sweepAt = now + sweepPause*r.cost
		if tid > 0 {
			return tid, status
		}
	}
	for end := min(Now()+r.cost, deadline); Now() < end; {
		for _, recent := range r.tids {
			if recent == 0 {
				break
			}
			if tid, status, _ := tr.next(recent, unix.WNOHANG); tid > 0 {
				return tid, status
			}
		}
		_, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0) // the thread may be waiting for our core
	}
	return 0, 0
}

// found is told of a stop that poll missed. Unless its thread ran lately, it may be the first of many.
func (r *recentThreads) found(tid Tid) {
	if tid > 0 && !slices.Contains(r.tids[:], tid) {
		r.sweepAt = 0
	}
}

// rollCall queues the stops of all threads, when so many have stopped that a sweep for each would cost more.
func (tr *Tracer) rollCall() {
	if tr.recent.backlog < sweepsPerRollCall {
		return
	}
	tr.recent.backlog = 0
	for tid := range tr.threads {
		if got, status, _ := tr.next(tid, unix.WNOHANG); got > 0 {
			tr.early = append(tr.early, tr.note(got, status))
		}
	}
}
