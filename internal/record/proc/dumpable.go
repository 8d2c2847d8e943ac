package proc

import (
	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/trace"
)

// PrepareDumpable keeps the program's dumpable flag. Clearing the kernel's would lock the recorder out.
func PrepareDumpable(t *Task, c *Call) error {
	switch s, sets := t.Space, int32(c.Args[0]) == unix.PR_SET_DUMPABLE; {
	case sets && c.Args[1] == 0:
		s.Undumpable = true
		return Answer(0)
	case sets:
		c.OnSuccess(func(*trace.Event) error {
			s.Undumpable = false
			return nil
		})
	case s.Undumpable:
		return Answer(0)
	}
	return nil
}

// BeforeFatalSignal keeps a process that is not dumpable from dumping core.
func (t *Task) BeforeFatalSignal() {
	var limit unix.Rlimit
	if t.Space.Undumpable && unix.Prlimit(int(t.Tid), unix.RLIMIT_CORE, nil, &limit) == nil {
		limit.Cur = min(limit.Max, 1)                               // unlike 0, this also stops a dump to a pipe
		_ = unix.Prlimit(int(t.Tid), unix.RLIMIT_CORE, &limit, nil) // a death shows up as a stop
	}
}
