// Package journal numbers events and writes them to the trace, each with the calls that the agent recorded on the way to it.
package journal

import (
	"time"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/diag"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/record/sched"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// Journal writes the events of one recording.
type Journal struct {
	// Checksum adds the hashes of all writable memory to each event.
	Checksum bool
	// Deferred adds to e the effects of a call that the agent made with no stop.
	Deferred func(t *proc.Task, c *proc.Call, file agent.Stamp, e *trace.Event) error
	// Observe sees each event just before it is written, and may change it.
	Observe func(t *proc.Task, s *proc.Space, e *trace.Event)
	// Emitted is told of each event that Emit has written.
	Emitted func(t *proc.Task, e *trace.Event)
	// RestartCounts is called at each point of a space that has counters.
	RestartCounts func(s *proc.Space) error
	// AgentCalls counts the calls that needed no stop.
	AgentCalls uint64

	out   *trace.Writer
	began time.Duration
	seq   trace.Seq
	event trace.Event // reused
	calls []byte      // reused
	// flushed says how many bytes of each agent's buffer are in the trace.
	flushed   map[*proc.Space]uint32
	checksums map[*proc.Space]map[linux.Addr]uint64
	draining  map[*proc.Task]time.Duration // when each is next drained
}

// New returns a journal whose clock starts now.
func New(out *trace.Writer) *Journal {
	return &Journal{out: out, began: tracee.Now(), flushed: map[*proc.Space]uint32{}, checksums: map[*proc.Space]map[linux.Addr]uint64{},
		draining: map[*proc.Task]time.Duration{}}
}

// Seq is the number of the last event.
func (j *Journal) Seq() trace.Seq { return j.seq }

// Elapsed is the time since the recording began.
func (j *Journal) Elapsed() time.Duration { return tracee.Now() - j.began }

// Forget drops a space that has ended.
func (j *Journal) Forget(s *proc.Space) {
	delete(j.flushed, s)
	delete(j.checksums, s)
}

// Begin starts the next event, for the caller to fill in and emit.
func (j *Journal) Begin(kind trace.Kind, point trace.Point) *trace.Event {
	j.event = trace.Event{Kind: kind, Point: point, Ops: j.event.Ops[:0]}
	return &j.event
}

// Emit writes an event of a stopped task, with the calls that the agent recorded on the way to it.
func (j *Journal) Emit(t *proc.Task, e *trace.Event) (err error) {
	s := t.Space
	if e.Point != trace.Here && t.State() != sched.Ahead { // the agent serves only the task that has the turn
		if err := j.CollectCalls(t, e); err != nil {
			return err
		}
		j.noteBuffer(t, j.flushed[s])
		if j.flushed[s] > 0 || t.StopRequested || s.Counting {
			if err := j.ResetAgent(s); err != nil {
				return err
			}
		}
	}
	if j.Checksum && t.HasTurn() && e.After != nil && !s.Stale {
		if j.checksums[s] == nil {
			j.checksums[s] = map[linux.Addr]uint64{}
		}
		e.Check, err = t.ChangedPages(j.checksums[s])
		if err != nil {
			return err
		}
	}
	j.Append(s, t, e)
	j.Emitted(t, e)
	return nil
}

// ResetAgent empties the agent's buffer, and withdraws any request to stop.
func (j *Journal) ResetAgent(s *proc.Space) error {
	j.flushed[s] = 0
	if s.Counting {
		if err := j.RestartCounts(s); err != nil {
			return err
		}
	}
	return s.Agent.Reset()
}

// Arrive records that t has reached its call, before other events or the call's own effects can hide that.
// A task that is in no call must be at a point.
func (j *Journal) Arrive(t *proc.Task) error {
	c := t.Call
	if c == nil || c.Arrived {
		return nil
	}
	e := j.Begin(trace.KindEnter, trace.AtSyscall)
	e.Regs, e.Syscall = &c.Entry, &c.Syscall
	err := j.Emit(t, e)
	c.Arrived = err == nil
	return err
}

// Change records effects on a space that is standing still, while another task has the turn.
func (j *Journal) Change(s *proc.Space, ops ...trace.Op) {
	if len(ops) > 0 && len(s.Tasks) > 0 {
		j.Append(s, s.Tasks[0], &trace.Event{Kind: trace.KindMemory, Ops: ops})
	}
}

// CollectCalls gives e the agent's new records, unless it has them.
func (j *Journal) CollectCalls(t *proc.Task, e *trace.Event) (err error) {
	if e.Calls == nil {
		e.Calls, e.NumCalls, err = j.CatchUp(t)
	}
	j.flushed[t.Space] += uint32(len(e.Calls))
	return err
}

// CatchUp makes events of the agent's deferred calls, and returns the records that follow the last.
func (j *Journal) CatchUp(t *proc.Task) (calls []byte, count uint32, err error) {
	records, err := j.Unflushed(t.Space)
	if err != nil {
		return nil, 0, err
	}
	if t.Space.AgentMultithreaded { // a running task may have passed the turn on
		records, _, _ = agent.CutSwitch(records)
	}
	return j.TakeDeferred(t, records)
}

// Flushed says how many bytes of an agent's buffer are in the trace.
func (j *Journal) Flushed(s *proc.Space) uint32 { return j.flushed[s] }

// Unflushed reads the rest. The memory is reused by the next call.
func (j *Journal) Unflushed(s *proc.Space) (_ []byte, err error) {
	j.calls, err = s.Agent.Records(j.flushed[s], j.calls)
	return j.calls, err
}

// Skip notes that the caller has put the next n bytes in the trace.
func (j *Journal) Skip(s *proc.Space, n int) { j.flushed[s] += uint32(n) }

// TakeDeferred is CatchUp for records that the caller has read. They must be t's, and the next that are unflushed.
func (j *Journal) TakeDeferred(t *proc.Task, records []byte) (calls []byte, count uint32, err error) {
	s := t.Space
	for rest := records; err == nil; {
		calls, count, deferred, after := agent.CutDeferred(rest)
		if deferred == nil {
			return calls, count, nil
		}
		j.flushed[s] += uint32(len(rest) - len(after))
		rest, err = after, j.appendDeferred(t, deferred, calls, count)
	}
	return nil, 0, err
}

// appendDeferred records a call that the agent made some time ago, after the calls that came before it.
func (j *Journal) appendDeferred(t *proc.Task, d *agent.Deferred, calls []byte, count uint32) error {
	entry := &d.Entry
	entry.Cs, entry.Ss = t.Regs.Cs, t.Regs.Ss
	c := &proc.Call{Row: linux.Lookup(entry.OrigRax, entry.Args())}
	c.Nr, c.Args, c.Result = uint32(entry.OrigRax), entry.Args(), int64(d.Result)
	c.After = *entry
	c.After.Rax = d.Result
	e := &trace.Event{Kind: trace.KindSyscall, Point: trace.AtSyscall, Calls: calls, NumCalls: count,
		Regs: entry, After: &c.After, Syscall: &c.Syscall}
	if err := j.Deferred(t, c, d.File, e); err != nil {
		return err
	}
	j.AgentCalls++
	j.Append(t.Space, t, e)
	return nil
}

// Append numbers an event of t, and adds it to the stream of s as it is.
func (j *Journal) Append(s *proc.Space, t *proc.Task, e *trace.Event) {
	now := tracee.Now()
	if e.Point != trace.Here || e.After != nil {
		t.Resumed = now
	}
	j.seq += trace.Seq(e.NumCalls) + 1
	j.AgentCalls += uint64(e.NumCalls)
	e.Seq, e.Space, e.Tid, e.Time = j.seq, s.ID, t.ID(), int64(now-j.began)
	j.Observe(t, s, e)
	if diag.Events {
		diag.Printf("recorded %v", e)
	}
	j.out.Append(e)
}

// FlushRunning writes the calls that a running task has completed, without stopping it.
func (j *Journal) FlushRunning(t *proc.Task) error {
	e := j.Begin(trace.KindPause, trace.AfterCalls)
	err := j.CollectCalls(t, e)
	if e.NumCalls > 0 {
		resumed := t.Resumed // its last call may be long past
		j.Append(t.Space, t, e)
		t.Resumed = resumed
	}
	return err
}
