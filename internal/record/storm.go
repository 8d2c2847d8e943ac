package record

import (
	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/tracee"
)

// storm follows a timer that fires faster than we can deliver its signal,
// which would keep a thread in its handler for ever.
type storm struct {
	signal unix.Signal
	length int           // deliveries with nothing run between them
	masked tracee.Sigset // blocked by us, until the thread's next point
}

const longestStorm = 3

func fromTimer(info *tracee.Siginfo) bool {
	const timer = -2 // SI_TIMER
	return (info.Code() == timer || info.Code() == tracee.CodeKernel) && !tracee.Faults.Has(info.Signal())
}

// starving reports whether t, which is at a point, had better run before it takes this signal.
func (t *task) starving(info *tracee.Siginfo) bool {
	s := &t.storm
	if info.Signal() != s.signal || s.length > longestStorm || !fromTimer(info) ||
		t.previous == nil || t.previous.Nr != unix.SYS_RT_SIGRETURN {
		s.signal, s.length = info.Signal(), 0
	}
	s.length++
	return s.length > longestStorm
}

// shelter blocks a timer's signal while one is held. The program cannot tell, since its next call stops first.
func (t *task) shelter(info *tracee.Siginfo) error {
	if !fromTimer(info) {
		return nil
	}
	mask, err := t.Blocked()
	if err != nil {
		return err
	}
	t.storm.masked |= tracee.Signals(info.Signal())
	return t.Block(mask | t.storm.masked)
}

func (t *task) unshelter() error {
	if t.storm.masked == 0 {
		return nil
	}
	mask, err := t.Blocked()
	if mask, t.storm.masked = mask&^t.storm.masked, 0; err != nil {
		return err
	}
	return t.Block(mask)
}
