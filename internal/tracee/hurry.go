package tracee

import "golang.org/x/sys/unix"

// Hurry asks the kernel to run the tracer's thread as soon as it wakes, even on
// a core that a tracee is using. Since Linux 6.12 a short slice does that, with no privilege.
func (tr *Tracer) Hurry() {
	const shortestSlice = 100_000 // ns
	if attr, err := unix.SchedGetAttr(0, 0); err == nil && attr.Policy == unix.SCHED_NORMAL {
		attr.Runtime = shortestSlice
		_ = unix.SchedSetAttr(0, attr, 0) // only speed depends on it
	}
}
