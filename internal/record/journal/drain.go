package journal

import (
	"time"

	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// A task waits while its full buffer is collected, for up to a fifth of the time that it took to fill.
// So a buffer that fills fast is drained as the task runs, and little is left for the stop.
const (
	drainInterval = time.Millisecond
	// Draining starts with a buffer of startDraining bytes, and goes on while each time finds keepDraining.
	startDraining, keepDraining = 512 << 10, 48 << 10
)

// Deadline is when Drain must next be called.
func (j *Journal) Deadline() time.Duration {
	earliest := tracee.Never
	for _, due := range j.draining {
		earliest = min(earliest, due)
	}
	return earliest
}

// noteBuffer is told how full a task's buffer was when it stopped.
func (j *Journal) noteBuffer(t *proc.Task, used uint32) {
	if used >= startDraining {
		j.draining[t] = tracee.Now() + drainInterval
	}
}

// Drain writes the calls of the tasks that make the most, without stopping them.
func (j *Journal) Drain(now time.Duration) error {
	for t, due := range j.draining {
		if due > now {
			continue
		}
		delete(j.draining, t)
		if !t.InProgram() {
			continue
		}
		before := j.flushed[t.Space]
		if err := j.FlushRunning(t); !proc.Tolerable(err) {
			return err
		}
		if j.flushed[t.Space]-before >= keepDraining {
			j.draining[t] = now + drainInterval
		}
	}
	return nil
}
