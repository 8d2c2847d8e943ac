package attach

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/tracee"
)

const (
	// patience is how long a thread may take to stop where a recording can begin. The others wait meanwhile.
	patience = 2 * time.Second
	// moment is how long one that has stopped elsewhere runs on.
	moment = 50 * time.Microsecond
)

// Process is a member of the target, all of whose threads have stopped.
type Process struct {
	Pid, Parent tracee.Tid
	Maps        []tracee.Mapping // with no flags until ReadFlags
	Threads     []*Thread        // the first has the process's id
	// Busy lists the addresses at which its threads, and their signal handlers, will go on.
	Busy []linux.Addr
}

// Thread is one of those.
type Thread struct {
	*tracee.Thread
	// Found is where it stands. A call that stopping has woken has a result that restarts it.
	Found linux.Regs
	// Call is set if it waits in one.
	Call *Call
	// Sandbox lists its seccomp filters, unless reprise has the same.
	Sandbox []linux.Filter
}

type stopper struct {
	tracer   *tracee.Tracer
	sleepers map[tracee.Tid]sleep
	deadline time.Duration
}

// Stop stops the members, parents first. After an error they run on when the tracer's thread ends.
func (target *Target) Stop(tracer *tracee.Tracer) (found []*Process, err error) {
	s := stopper{tracer: tracer, sleepers: findSleepers(target.Members), deadline: tracee.Now() + patience}
	for level := []tracee.Tid{target.Pid}; len(level) > 0; level = target.below(level) {
		for _, pid := range level {
			p, err := s.stopProcess(pid)
			if err == nil {
				found = append(found, p)
			} else if err = target.about(pid, err); err != nil {
				return nil, err
			}
		}
	}
	return found, nil
}

func (s *stopper) stopProcess(pid tracee.Tid) (*Process, error) {
	p := &Process{Pid: pid}
	mem, err := tracee.OpenMemory(pid)
	if err != nil {
		return nil, err
	}
	defer mem.Close()
	maps, err := pid.Mappings()
	if err != nil {
		return nil, err
	}
	// A thread that has yet to stop may start another.
	for seen, more := map[int]bool{}, true; more; {
		tids, err := pid.List("task")
		if err != nil {
			return nil, err
		}
		tids = slices.DeleteFunc(tids, func(tid int) bool { return seen[tid] })
		var seized []*Thread
		for _, tid := range tids {
			thread, failure := s.tracer.Seize(tracee.Tid(tid))
			seen[tid] = true
			if failure == nil {
				seized = append(seized, &Thread{Thread: thread})
			} else if !tracee.Gone(failure) {
				err = cmp.Or(err, fmt.Errorf("its thread %d cannot be traced: %w; detach any other tracer", tid, failure))
			}
		}
		for _, t := range seized { // even after a failure, or its call would fail with EINTR
			if failure := s.await(t); failure == nil {
				p.Threads = append(p.Threads, t)
			} else if !tracee.Gone(failure) {
				err = cmp.Or(err, failure)
			}
		}
		for _, t := range seized {
			if err == nil && slices.Contains(p.Threads, t) {
				err = s.settle(p, t, mem, tracee.VDSO(maps))
			}
		}
		if err != nil {
			return nil, err
		}
		more = len(tids) > 0
	}
	return p, p.describe(tracee.VDSO(maps))
}

// describe checks the process again, now that it stands still.
func (p *Process) describe(vdso linux.Range) error {
	i := slices.IndexFunc(p.Threads, func(t *Thread) bool { return t.Tid == p.Pid })
	if i < 0 {
		return tracee.ErrGone
	}
	p.Parent, p.Threads[0], p.Threads[i] = p.Pid.Parent(), p.Threads[i], p.Threads[0]
	var err error
	p.Maps, err = p.Pid.Mappings()
	if err == nil && tracee.VDSO(p.Maps) != vdso {
		return errors.New("it has just begun another program; try again")
	}
	for _, t := range p.Threads {
		if own, _ := t.HasDispatch(); own {
			err = cmp.Or(err, errors.New("it intercepts its own system calls, as Wine does"+restart))
		}
	}
	return cmp.Or(err, checkMappings(p.Maps), checkFilters(p.Threads))
}

// ReadFlags completes Maps, which is slow in a large process. It leaves out what has been mapped since the stop.
func (p *Process) ReadFlags() error {
	now, err := p.Pid.Smaps()
	for i := range p.Maps {
		for len(now) > 0 && now[0].End <= p.Maps[i].Start {
			now = now[1:]
		}
		if len(now) > 0 {
			p.Maps[i].CopyFlags(&now[0])
		}
	}
	return cmp.Or(err, checkMappings(p.Maps))
}

// await waits for a thread that has been asked to stop. A signal that comes first is delivered.
func (s *stopper) await(t *Thread) error {
	t.PassesSignals = true
	defer func() { t.PassesSignals = false }()
	for {
		stop, err := t.WaitUntil(s.deadline)
		switch {
		case errors.Is(err, tracee.ErrTimeout):
			return t.Tid.Check(fmt.Errorf("its thread %d has been busy in the kernel for %v; try again", t.Tid, patience))
		case err != nil:
			return err
		case stop.Dying():
			return tracee.ErrGone
		case stop.Kind == tracee.GroupStopped:
			return errors.New("it has just been stopped; continue it first")
		case stop.Kind == tracee.Signalled: // it came while another thread was awaited
			err = cmp.Or(t.Interrupt(), t.Continue(stop.Signal))
		default:
			raised, _ := t.FaultPending()
			if !raised {
				return t.hideWakeUp()
			}
			err = t.Continue(0)
		}
		if err != nil {
			return err
		}
	}
}

// hideWakeUp has the kernel restart a call that it would fail because the thread has stopped.
func (t *Thread) hideWakeUp() error {
	regs, restart := &t.Found, int64(linux.RestartNoHand)
	if err := t.Regs(regs); err != nil || int64(regs.OrigRax) < 0 || int64(regs.Rax) != -int64(unix.EINTR) || regs.OrigRax == unix.SYS_CLOSE {
		return err
	}
	regs.Rax = uint64(restart)
	return t.SetRegs(regs)
}

// settle lets a thread run on until it stands where a recording can begin. That rules out the vDSO, whose code is about to change.
func (s *stopper) settle(p *Process, t *Thread, mem *tracee.Memory, vdso linux.Range) error {
	for {
		mask, _ := t.Blocked() // a death shows below
		busy := []linux.Addr{t.Found.PC()}
		for _, frame := range mem.Frames(linux.Addr(t.Found.Rsp), mask) {
			busy = append(busy, frame.PC)
		}
		var err error
		t.Call, err = s.callOf(t, mem)
		if err == nil && !slices.ContainsFunc(busy, vdso.Contains) && t.Found.Arch() == linux.AMD64 {
			p.Busy = append(p.Busy, busy...)
			return nil
		}
		if err != nil && !errors.Is(err, errUnclear) {
			return err
		}
		if tracee.Now() > s.deadline {
			return fmt.Errorf("its thread %d has not come to a place where a recording can begin; try again", t.Tid)
		}
		if err = t.Continue(0); err == nil {
			time.Sleep(moment)
			err = cmp.Or(t.Interrupt(), s.await(t))
		}
		if tracee.Gone(err) {
			p.Threads = slices.DeleteFunc(p.Threads, func(other *Thread) bool { return other == t })
			return nil
		} else if err != nil {
			return err
		}
	}
}
