// Package rescue lets recorded processes run on alone, as the ledger says. It does that in the
// same way whether the recorder has let them go or has been killed, and so trusts nothing else of the recorder's.
//
// It stops all threads, takes each from wherever it is back to the program's own code, removes what the recorder has added, and detaches.
package rescue

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/record/ledger"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

type rescue struct {
	ledger   *ledger.Ledger
	recorder ledger.Recorder
	tracer   *tracee.Tracer

	processes map[tracee.Tid]*process
	spaces    map[trace.SpaceID]*space
	threads   map[tracee.Tid]*thread
	unborn    trace.SpaceID // counts down, for the forks that the recorder never saw
	transfers []*thread
}

type process struct {
	ledger.Process
	pid      tracee.Tid
	space    *space
	creator  tracee.Tid // if the recorder never saw it
	restored bool
}

// Release lets go every process in the ledger, whose tracer must have ended or be ending. It then calls done with their
// ids, and returns once no thread is traced any more. That is later only if one is in the middle of a transfer.
func Release(l *ledger.Ledger, done func(released []tracee.Tid, err error)) {
	recorder, _ := ledger.Recorders.Get(l, 0)
	if len(ledger.Processes.IDs(l)) == 0 {
		done(nil, nil)
		return
	}
	tracee.OnOwnThread(func() {
		tracer, err := tracee.NewTracer()
		if err := cmp.Or(err, agent.Place(recorder.AgentBase)); err != nil {
			done(nil, err)
			return
		}
		defer tracer.Abandon()
		r := &rescue{ledger: l, recorder: recorder, tracer: tracer,
			processes: map[tracee.Tid]*process{}, spaces: map[trace.SpaceID]*space{}, threads: map[tracee.Tid]*thread{}}
		done(r.run())
		r.finishTransfers()
	})
}

func (r *rescue) run() (released []tracee.Tid, err error) {
	for _, pid := range ledger.Processes.IDs(r.ledger) {
		noted, _ := ledger.Processes.Get(r.ledger, pid)
		if noted.Doomed {
			err = errors.Join(err, fmt.Errorf("process %d cannot run without its recorder, and has ended", pid))
		}
		if s := r.space(noted.Space, noted.Space); s != nil && !noted.Doomed { // or else it was in an exec, and the kernel has killed it
			r.processes[pid] = &process{Process: noted, pid: pid, space: s}
		}
	}
	err = errors.Join(err, r.stopAll())
	// A vfork may be waiting for any of the others, so its space comes last.
	spaces := slices.SortedFunc(maps.Keys(r.spaces), func(a, b trace.SpaceID) int {
		return cmp.Or(r.spaces[a].vforks()-r.spaces[b].vforks(), cmp.Compare(a, b))
	})
	// None runs on before all are restored, or it could find another in between.
	for _, step := range []func(*space) error{r.restoreSpace, r.detachSpace} {
		for _, id := range spaces {
			if s := r.spaces[id]; len(s.threads) > 0 {
				err = errors.Join(err, r.endIfFailed(s, proc.IgnoreDeath(step(s))))
			}
		}
	}
	for _, p := range r.processes {
		if p.restored && !p.space.failed {
			released = append(released, p.pid)
		}
	}
	slices.Sort(released)
	return released, err
}

// endIfFailed kills the processes of a space that is half restored, since they could do harm.
func (r *rescue) endIfFailed(s *space, failure error) (err error) {
	for _, p := range r.processes {
		if p.space == s && failure != nil {
			_ = p.pid.Signal(unix.SIGKILL) // it may have ended
			s.threads, s.failed = nil, true
			err = errors.Join(err, fmt.Errorf("process %d could not be restored, and was ended: %w", p.pid, failure))
		}
	}
	return err
}

// each takes a step for each thread that has stopped. Any of them may die at any time.
func (s *space) each(step func(*thread) error) (err error) {
	s.threads = slices.DeleteFunc(s.threads, func(t *thread) bool {
		if t.inVfork || err != nil {
			return false
		}
		failure := step(t)
		err = proc.IgnoreDeath(failure)
		return failure != nil
	})
	return err
}

func (s *space) stopped() []*thread {
	return slices.DeleteFunc(slices.Clone(s.threads), func(t *thread) bool { return t.inVfork })
}

func (s *space) vforks() int { return len(s.threads) - len(s.stopped()) }

func (r *rescue) restoreSpace(s *space) error {
	for _, step := range []func() error{
		func() error { return s.open(s.threads[0].Tid) },
		func() error { return s.each((*thread).unpark) },
		s.closeEntrances,
		func() error { return s.each((*thread).leaveOurCode) },
		func() error { return s.restoreCode(s.stopped()) },
		func() error { return s.each(r.restore) },
	} {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

func (r *rescue) detachSpace(s *space) error {
	// The parent of a vfork stops only when its child has run on.
	for s.vforks() > 0 {
		if err := s.each(r.detach); err != nil {
			return err
		}
		s.threads = slices.DeleteFunc(s.threads, func(t *thread) bool { return !t.inVfork })
		s.threads[0].inVfork = false
		if err := cmp.Or(s.each((*thread).await), s.each((*thread).unpark), s.each(r.restore)); err != nil {
			return err
		}
	}
	return cmp.Or(s.unmap(s.threads), s.each(r.detach))
}
