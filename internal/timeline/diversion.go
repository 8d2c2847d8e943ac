package timeline

import (
	"fmt"
	"time"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/probe"
	"github.com/reprise-dev/reprise/internal/replay"
	"github.com/reprise-dev/reprise/internal/trace"
)

// Diversion is a throwaway copy of the present, which runs whatever it is
// told to. It can print and allocate memory, and can change nothing else.
type Diversion struct {
	tl *Timeline
	m  *replay.Machine
}

// Divert copies the present.
func (tl *Timeline) Divert() (*Diversion, error) {
	m, err := tl.now.Fork()
	if err != nil {
		return nil, err
	}
	return &Diversion{tl, m}, nil
}

// Close ends the diversion.
func (d *Diversion) Close() { d.m.Close() }

// Space is the copy's address space, which may be written.
func (d *Diversion) Space() *replay.Space { return d.tl.spaceIn(d.m) }

// Threads lists the copy's threads, whose registers may be changed.
func (d *Diversion) Threads() []*replay.Thread { return d.tl.threadsIn(d.m) }

// Allocate maps new memory at r, which must be free.
func (d *Diversion) Allocate(r linux.Range, prot uint32) error { return d.Space().Allocate(r, prot) }

// Run runs one thread until a breakpoint or a fault, or for one instruction.
func (d *Diversion) Run(tid trace.Tid, step bool, stops *Stops) (Stop, error) {
	defer d.tl.interrupted.Store(false)
	s := d.Space()
	t := s.Threads[tid]
	if t == nil {
		return Stop{}, fmt.Errorf("there is no thread %d", tid)
	}
	c := &replay.Control{Step: step}
	if stops != nil {
		c.Probes = probesFor(s, stops.Breakpoints...)
	}
	print := func(fd int, data []byte) {
		if d.tl.Output != nil {
			_ = d.tl.Output(d.tl.Event(), t.Pid, fd, data) // a closed terminal must not end the session
		}
	}
	for {
		out, err := d.m.RunDiverted(s, t, c, print)
		stop := Stop{Reason: Stepped, Tid: tid}
		switch out.Reason {
		case probe.Hit:
			stop.Reason, stop.Breakpoint = AtBreakpoint, out.Probe.At
		case probe.Faulted:
			stop.Reason = AtSignal
			stop.Siginfo, err = s.Fault()
		case probe.Called:
			stop.Reason = Exited
		case probe.Paused:
			if !d.tl.interrupted.Load() && err == nil {
				continue
			}
			stop.Reason = Interrupted
		}
		return stop, err
	}
}

// Spin runs a thread of the copy for a while, and returns where that leaves it.
// It reports false if the thread needs anything from outside, such as a system call.
func (d *Diversion) Spin(tid trace.Tid, limit time.Duration) (*linux.Regs, bool) {
	s := d.Space()
	t := s.Threads[tid]
	return &t.Regs, s.Spin(t, limit)
}
