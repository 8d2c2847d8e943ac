package timeline

import (
	"bytes"
	"slices"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/probe"
	"github.com/reprise-dev/reprise/internal/replay"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// MaxStores is how many ranges a sweep can watch at once.
const MaxStores = tracee.NumDebugRegs

// Store is memory whose every write a sweep reports, even one that changes nothing.
type Store struct {
	linux.Range
	Written func(Write) error

	value []byte
	from  Position // where count was 0
	count uint64
}

// Write is one write to a Store. The timeline stands just after it.
type Write struct {
	Position Position
	Tid      trace.Tid
	Old, New []byte // Old is short if the memory was not mapped
	// Event is the event that wrote, or 0 for an instruction.
	Event trace.Seq
	Kind  trace.Kind
	Call  *trace.Syscall
}

// storeWatch is how some ranges share the debug registers.
type storeWatch struct {
	debugRegs []tracee.DebugReg
	masks     []uint8 // of each range's debug registers
	large     probe.LargeWatches
}

// watchStores shares the debug registers out. A range that they cannot cover takes one, and is a large watch.
func watchStores(ranges ...linux.Range) (w storeWatch) {
	w.large = probe.LargeWatches{}
	for i, r := range ranges {
		debugRegs := tracee.Cover(r, tracee.Write)
		if r.End > linux.UserEnd || r.End < r.Start || r.Overlaps(agent.Region) {
			debugRegs = nil // none of the program's memory is there
		}
		if len(w.debugRegs)+len(debugRegs)+len(ranges[i+1:]) > tracee.NumDebugRegs {
			debugRegs = tracee.Cover(linux.Span(r.Start, 1), tracee.Write)
			w.large[debugRegs[0]] = append(w.large[debugRegs[0]], r)
		}
		w.masks = append(w.masks, (1<<len(debugRegs)-1)<<len(w.debugRegs))
		w.debugRegs = append(w.debugRegs, debugRegs...)
	}
	return w
}

// afterRun reports the writes that ended a run. A write by the agent belongs to the call that it was replaying.
func (s *sweep) afterRun(e *trace.Event, fired uint8) error {
	var call *trace.Call
	for len(s.Stores) > 0 && s.calls < s.m.Consumed {
		c, err := trace.ParseCall(e.Calls[s.calls:])
		if err != nil {
			return s.host.Trace.Damaged(e.Seq, err.Error())
		}
		call, s.calls = &c, s.calls+uint32(c.Size)
	}
	s.calls = s.m.Consumed
	for i, st := range s.watched {
		if fired&s.stores.masks[i] == 0 {
			continue
		}
		st.count++
		write := Write{Position: st.from.then(Leg{Write: st.Range, Count: st.count}), Tid: e.Tid}
		if call != nil && overwrites(call.Writes, st.Range) {
			write.Event, write.Kind, write.Call = s.m.Completed(), trace.KindSyscall, &call.Syscall
			write.Position = s.after(s.m, write.Event, 0)
			write.noteCompletion(call.Writes, st.Range)
		}
		if err := s.report(st, write, true); err != nil {
			return err
		}
	}
	return nil
}

// afterEvent reports what an event wrote. For another process's event, that includes what its thread wrote to shared memory.
func (s *sweep) afterEvent(e *trace.Event) error {
	ours := e.Space == s.process.Spaces[s.program]
	for _, st := range s.watched {
		write := Write{Position: s.latest, Tid: e.Tid, Event: e.Seq, Kind: e.Kind, Call: e.Syscall}
		write.noteCompletion(e.Ops, st.Range)
		if !ours {
			write.Kind, write.Call = trace.KindMemory, nil
		} else if slices.ContainsFunc(s.Threads(), func(t *replay.Thread) bool { return t.Tid == e.Tid }) {
			write.Position = s.after(s.m, e.Seq, e.Tid)
		}
		// New memory is not the old variable, with a new value.
		if ours && slices.ContainsFunc(e.Ops, func(op trace.Op) bool {
			return op.Kind == trace.OpMap && linux.Span(op.Addr, op.Len).Overlaps(st.Range)
		}) {
			st.value = s.Space().Peek(st.Start, int(st.Len()))
		} else if err := s.report(st, write, ours && overwrites(e.Ops, st.Range)); err != nil {
			return err
		}
	}
	return nil
}

// noteCompletion keeps a call from being blamed for what an asynchronous request has written.
func (w *Write) noteCompletion(ops []trace.Op, r linux.Range) {
	if slices.ContainsFunc(ops, func(op trace.Op) bool { return op.CompletesIn(r) }) {
		w.Kind, w.Call = trace.KindPause, nil
	}
}

func overwrites(ops []trace.Op, r linux.Range) bool {
	return slices.ContainsFunc(ops, func(op trace.Op) bool {
		return op.Kind == trace.OpWrite && linux.Span(op.Addr, uint64(len(op.Data))).Overlaps(r) ||
			op.Kind == trace.OpCloned && linux.Span(op.Addr, op.Len).Overlaps(r)
	})
}

// report passes on a write that is certain, or else one that shows as a change.
func (s *sweep) report(st *Store, write Write, certain bool) error {
	write.Old, write.New = st.value, s.Space().Peek(st.Start, int(st.Len()))
	st.value = write.New
	changed := len(write.Old) == len(write.New) && !bytes.Equal(write.Old, write.New)
	if !certain && !changed || !slices.Contains(s.Stores, st) {
		return nil
	}
	if write.Position.Tid == 0 { // otherwise it differs from s.latest only by naming a thread
		s.latest = write.Position
	}
	return st.Written(write)
}
