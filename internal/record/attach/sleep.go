package attach

import (
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/tracee"
)

// Stopping a thread ends a wait such as epoll_wait, and the kernel does not say what was left of its timeout.
// But the scheduler shows when each thread last ran, on a clock that falls behind by what interrupts take from each core.

// sleep describes a thread that was asleep just before we stopped it.
type sleep struct {
	since    time.Duration // at the latest, on the tracer's clock; or tracee.Never
	switches string
	channel  string // the kernel's function in which it slept
}

// schedule reads when a thread last ran, and how often it has left a core.
func schedule(tid tracee.Tid) (ran time.Duration, switches string) {
	text, _ := tid.Read("sched") // some kernels lack it
	for line := range strings.Lines(string(text)) {
		switch name, value, _ := strings.Cut(line, ":"); strings.TrimSpace(name) {
		case "se.exec_start":
			millis, _ := strconv.ParseFloat(strings.TrimSpace(value), 64)
			ran = time.Duration(millis * float64(time.Millisecond))
		case "nr_voluntary_switches":
			switches = strings.TrimSpace(value)
		}
	}
	return ran, switches
}

// clockOffset returns the tracer's clock less the scheduler's, for the core on which that is furthest behind.
// A thread can be moved to another core in its sleep, so no other offset is safe. It reports false if we cannot run on them all.
func clockOffset(cores *unix.CPUSet) (offset time.Duration, known bool) {
	offset, known = -tracee.Never, true
	tracee.OnOwnThread(func() {
		for core, left := 0, cores.Count(); left > 0 && known; core++ {
			if !cores.IsSet(core) {
				continue
			}
			var only unix.CPUSet
			only.Set(core)
			err := unix.SchedSetaffinity(0, &only)
			_, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0) // this brings our own entry up to date
			ran, _ := schedule(tracee.Tid(unix.Gettid()))
			offset, known, left = max(offset, tracee.Now()-ran), err == nil && ran > 0, left-1
		}
	})
	return offset, known
}

func findSleepers(members []tracee.Tid) map[tracee.Tid]sleep {
	var threads []tracee.Tid
	var cores unix.CPUSet
	for _, pid := range members {
		tids, _ := pid.List("task") // it may have ended
		for _, tid := range tids {
			var allowed unix.CPUSet
			_ = unix.SchedGetaffinity(tid, &allowed) // likewise
			for i := range cores {
				cores[i] |= allowed[i]
			}
			threads = append(threads, tracee.Tid(tid))
		}
	}
	sleepers := map[tracee.Tid]sleep{}
	offset, known := clockOffset(&cores)
	for _, tid := range threads {
		ran, switches := schedule(tid)
		channel, _ := tid.Read("wchan")
		status, _ := tid.Read("status")
		sleepers[tid] = sleep{tracee.Never, switches, string(channel)}
		if known && ran > 0 && strings.HasPrefix(tracee.Field(status, "State"), "S") {
			sleepers[tid] = sleep{ran + offset, switches, string(channel)}
		}
	}
	return sleepers
}

// lasted is how long the thread had been asleep when we stopped it, or 0 if it has run since we looked.
func (s sleep) lasted(tid tracee.Tid) time.Duration {
	before, err := strconv.Atoi(s.switches)
	if _, now := schedule(tid); err != nil || now != strconv.Itoa(before+1) {
		return 0
	}
	return max(tracee.Now()-s.since, 0)
}
