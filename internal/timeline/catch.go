package timeline

import (
	"encoding/binary"
	"iter"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/probe"
	"github.com/reprise-dev/reprise/internal/replay"
	"github.com/reprise-dev/reprise/internal/trace"
)

// A traced call is entered at its event's point. One that the agent recorded has
// no such state, so there the thread stops just before its syscall instruction.

const syscallCode = "\x0f\x05"

// record is one of the agent's, within an event's calls.
type record struct{ start, size, nr uint32 }

func (r record) end() uint32 { return r.start + r.size }

// caughtRecords yields the records of the calls that stop the walk and are still to come in its event.
func (w *walk) caughtRecords() iter.Seq[record] {
	return func(yield func(record) bool) {
		if w.stops.Calls == nil || w.m.Arrived || w.runner(w.m) == nil {
			return
		}
		for calls, at := w.m.Next.Calls, w.m.Consumed; int(at)+trace.CallHeaderSize <= len(calls); {
			r := record{at, max(binary.LittleEndian.Uint32(calls[at:]), trace.CallHeaderSize), uint32(binary.LittleEndian.Uint16(calls[at+4:]))}
			if int(r.size) > len(calls) || r.nr < linux.NumCalls && w.stops.Calls(r.nr) && !yield(r) {
				return
			}
			at = r.end()
		}
	}
}

func (w *walk) atSyscallInstruction() bool {
	s, t := w.m.Current()
	return string(s.Peek(t.Regs.PC(), len(syscallCode))) == syscallCode
}

// entering returns the stop for a caught call that the thread is about to make.
func (w *walk) entering() (Stop, bool) {
	e := w.m.Next
	if w.stops.Calls == nil || w.runner(w.m) == nil {
		return Stop{}, false
	}
	for r := range w.caughtRecords() {
		return Stop{Reason: AtCall, Tid: e.Tid, Call: r.nr}, r.start == w.m.Consumed && w.atSyscallInstruction()
	}
	if !w.m.Arrived || e.Point != trace.AtSyscall || e.Syscall == nil && e.Kind != trace.KindExit {
		return Stop{}, false
	}
	nr := uint32(e.Regs.OrigRax)
	return Stop{Reason: AtCall, Tid: e.Tid, Call: nr}, w.stops.Calls(nr)
}

// catchNext keeps the next move from passing a caught call. It returns the stop to report if the move completes a call or an event.
func (w *walk) catchNext(stepper trace.Tid) (Stop, error) {
	e := w.m.Next
	if w.runner(w.m) == nil {
		return Stop{}, nil
	}
	if w.m.Arrived && w.stops.Forks && (stepper == 0 || stepper == e.Tid) {
		for i := range e.Ops {
			if op := &e.Ops[i]; op.Kind == trace.OpSpawn && op.Pid != w.process.Pid {
				if child := (Position{Event: e.Seq, Pid: op.Pid}).Process(w.host.Trace); child != nil {
					return Stop{Reason: Forked, Tid: e.Tid, Child: child}, nil
				}
			}
		}
	}
	if w.stops.Calls == nil || stepper != 0 {
		return Stop{}, nil
	}
	if w.m.Arrived && e.Kind == trace.KindSyscall && e.Syscall != nil {
		nr := e.Syscall.Nr
		if entry := &w.runner(w.m).Regs; entry.CallArch() == linux.I386 { // A debugger knows it by its own number.
			nr = uint32(entry.Number())
		}
		if w.stops.Calls(nr) {
			return Stop{Reason: AtReturn, Tid: e.Tid, Call: nr}, nil
		}
	}
	for r := range w.caughtRecords() {
		if r.start == w.m.Consumed && w.atSyscallInstruction() {
			w.untilCall = r.end()
			return Stop{Reason: AtReturn, Tid: e.Tid, Call: r.nr}, nil
		}
		return Stop{}, w.aimAt(r)
	}
	return Stop{}, nil
}

// aimAt has the next move end no later than a record's instruction. The record does not say where that is, so a copy runs ahead.
func (w *walk) aimAt(r record) error {
	if r.start > w.m.Consumed {
		w.untilCall = r.start
		return nil
	}
	scout, err := w.m.Fork()
	if err != nil {
		return err
	}
	defer scout.Close()
	for scout.Consumed < r.end() {
		if w.interrupted.Load() {
			return errInterrupted
		}
		if _, err := scout.Run(&replay.Control{UntilCall: r.end()}); err != nil {
			return err
		}
	}
	s, t := scout.Current()
	at := t.Regs.PC() - linux.Addr(len(syscallCode))
	w.untilCall, w.site = r.end(), &probe.Probe{At: at, PreferHardware: s.Generated(at)}
	return nil
}

// catchLast has the next move end no later than the event's last caught record before the goal, and returns that record.
func (w *walk) catchLast(stepper trace.Tid) (last record) {
	for r := range w.caughtRecords() {
		if stepper != 0 || w.goal.before(place{w.m.Next.Seq, r.end()}) {
			break
		}
		last = r
	}
	w.untilCall = last.end()
	return last
}

// toCall walks, within an event, to the instruction that makes a record's call.
func (w *walk) toCall(seq trace.Seq, r record) error {
	for {
		switch at := placeOf(w.m); {
		case (place{seq, r.start}).before(at):
			return errMissed
		case at.consumed == r.start && w.atSyscallInstruction():
			return nil
		}
		if err := w.aimAt(r); err != nil {
			return err
		}
		if _, err := w.next(false); err != nil {
			return err
		}
	}
}
