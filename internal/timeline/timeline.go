// Package timeline moves one process of a recording forwards and backwards.
//
// It keeps a chain of checkpoints, none later than the present. Going backwards
// is going forwards again from one of them, up to a state that is recognised by
// its registers and memory. Everything runs on the goroutine that called Open.
package timeline

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/reprise-dev/reprise/internal/replay"
	"github.com/reprise-dev/reprise/internal/trace"
)

// defaultMemoryCap bounds what checkpoints hold, unless Options says otherwise.
const defaultMemoryCap = 2 << 30

// Options configures a timeline. The zero value will do.
type Options struct {
	// Output receives what the program writes while it is moved forwards.
	Output replay.Echo
	// Progress is called now and then during a long move.
	Progress  func(at, of trace.Seq)
	Warn      func(message string)
	MemoryCap uint64
	// FromFork starts history at the process's fork, not at its first exec.
	FromFork bool
}

// Timeline is a replay of one process, with whatever it depends on.
type Timeline struct {
	Options
	host    *replay.Host
	process *trace.Process
	first   int // the index among the process's spaces at which history starts
	program int // the index of the present one

	now   *replay.Machine
	clock time.Duration // roughly how long it takes to replay up to now
	chain chain
	base  trace.Seq // the end of the snapshot that the chain starts from, or 0
	// stepsPast is how many single steps now lies after the last checkpoint, or -1 if that is not known.
	stepsPast int
	// skipped is a checkpoint from which skipping ahead of a hot watchpoint gained nothing.
	skipped *checkpoint
	last    Stop

	interrupted  atomic.Bool
	lastProgress time.Duration
}

// Open starts a timeline for p, and locks the calling goroutine to its thread for good.
func Open(t *trace.Trace, p *trace.Process, o Options) (*Timeline, error) {
	if len(p.Spaces) == 0 {
		return nil, fmt.Errorf("process %d never ran", p.Pid)
	}
	host, err := replay.NewHost(t)
	if err != nil {
		return nil, err
	}
	host.Warn = o.Warn
	tl := &Timeline{Options: o, host: host, process: p, stepsPast: -1, chain: chain{memoryCap: cmp.Or(o.MemoryCap, defaultMemoryCap)}}
	if s := t.Space(p.Spaces[0]); !o.FromFork && len(p.Spaces) > 1 && s != nil && (s.Forked || s.Pid != p.Pid) {
		tl.first = 1
	}
	if err := tl.enter(tl.first, 0); err != nil {
		host.Close()
		return nil, err
	}
	return tl, nil
}

// Close ends every replayed process.
func (tl *Timeline) Close() {
	tl.chain.truncate(0)
	tl.now.Close()
	tl.host.Close()
}

// Interrupt ends the move in progress. Any goroutine may call it.
func (tl *Timeline) Interrupt() {
	tl.interrupted.Store(true)
	tl.host.Interrupt()
}

// ForgetInterrupt undoes an Interrupt that came after its move had ended.
func (tl *Timeline) ForgetInterrupt() { tl.interrupted.Store(false) }

// Running returns the thread that is about to run an instruction, or 0 if something else comes first.
func (tl *Timeline) Running() trace.Tid {
	if t := tl.runner(tl.now); t != nil && !tl.now.Arrived {
		return t.Tid
	}
	return 0
}

// Memory is what the present and the checkpoints hold. It is slow to measure.
func (tl *Timeline) Memory() uint64 { return tl.now.Share() + tl.chain.memory() }

// Process is the process being debugged.
func (tl *Timeline) Process() *trace.Process { return tl.process }

// Space is the process's address space, until the next move.
func (tl *Timeline) Space() *replay.Space { return tl.spaceIn(tl.now) }

func (tl *Timeline) spaceIn(m *replay.Machine) *replay.Space {
	return m.Spaces[tl.process.Spaces[tl.program]]
}

// Threads lists the process's threads by id, until the next move.
func (tl *Timeline) Threads() []*replay.Thread { return tl.threadsIn(tl.now) }

func (tl *Timeline) threadsIn(m *replay.Machine) (threads []*replay.Thread) {
	if s := tl.spaceIn(m); s != nil {
		for _, t := range s.Threads {
			if t.Pid == tl.process.Pid {
				threads = append(threads, t)
			}
		}
	}
	slices.SortFunc(threads, func(a, b *replay.Thread) int { return cmp.Compare(a.Tid, b.Tid) })
	return threads
}

// runner returns the thread of m's next event, if that is one of the process's.
func (tl *Timeline) runner(m *replay.Machine) *replay.Thread {
	if s, t := m.Current(); t != nil && t.Pid == tl.process.Pid && s == tl.spaceIn(m) {
		return t
	}
	return nil
}

// Mappings lists the program's memory.
func (tl *Timeline) Mappings() []replay.Mapping { return tl.now.Mappings(tl.Space()) }

// Event is the last event that is complete.
func (tl *Timeline) Event() trace.Seq { return tl.now.Completed() }

// startFor returns the latest start, no later than just after seq, for the present program.
func (tl *Timeline) startFor(seq trace.Seq) (replay.Start, error) {
	id := tl.process.Spaces[tl.program]
	if s := tl.host.Trace.Space(id); s != nil {
		seq = max(seq, s.First, tl.process.First)
	}
	return replay.StartFor(tl.host.Trace, id, seq)
}

// begin returns a machine at a start, or at the present program's first state if that is later.
func (tl *Timeline) begin(start replay.Start) (*replay.Machine, error) {
	for {
		m, err := tl.host.Begin(start, true)
		if err != nil {
			return nil, err
		}
		for err == nil && !tl.hasBegun(m) {
			if m.Next == nil {
				err = fmt.Errorf("the trace ends before process %d starts", tl.process.Pid)
			} else if _, err = m.Run(&replay.Control{}); err == nil && m.Arrived {
				tl.showProgress(m)
				err = m.Apply()
			}
		}
		if err == nil {
			err = updateArrived(m)
		}
		if err == nil {
			return m, nil
		}
		m.Close()
		if !errors.Is(err, replay.ErrRewind) {
			return nil, err
		}
	}
}

func (tl *Timeline) hasBegun(m *replay.Machine) bool {
	return m.Completed() >= tl.process.First && len(tl.threadsIn(m)) > 0 && (m.Next == nil || m.Next.Kind != trace.KindStart)
}

// enter goes to the start of one of the process's programs, or to its
// latest snapshot that is no later than just after seq. It drops all other history.
func (tl *Timeline) enter(program int, seq trace.Seq) error {
	previous := tl.program
	tl.program = program
	m, err := tl.rebase(seq)
	if err != nil {
		tl.program = previous
		return err
	}
	tl.setPresent(m, 0)
	return nil
}

// rebase starts the chain again from the latest start that is no later than just after seq, and returns a machine there.
func (tl *Timeline) rebase(seq trace.Seq) (*replay.Machine, error) {
	start, err := tl.startFor(seq)
	if err != nil {
		return nil, err
	}
	m, err := tl.begin(start)
	if err != nil {
		return nil, err
	}
	tl.chain.truncate(0)
	tl.base = start.After()
	return m, tl.chain.push(m, 0)
}

// hasEarlier reports whether the present program has history before the first checkpoint.
func (tl *Timeline) hasEarlier() (bool, error) {
	earliest, err := tl.startFor(0)
	return earliest.After() < tl.base, err
}

// setPresent makes m the present.
func (tl *Timeline) setPresent(m *replay.Machine, clock time.Duration) {
	if tl.now != nil && tl.now != m {
		tl.now.Close()
	}
	tl.now, tl.clock, tl.stepsPast = m, clock, -1
}

// restoreCheckpoint makes the last checkpoint the present.
func (tl *Timeline) restoreCheckpoint() error {
	top := tl.chain.top()
	m, err := top.machine.Fork()
	if err == nil {
		tl.setPresent(m, top.clock)
	}
	return err
}

// finishMove ends a move: it picks a living thread for the stop, and remembers the stop.
func (tl *Timeline) finishMove(stop Stop, err error) (Stop, error) {
	tl.interrupted.Store(false)
	if err != nil {
		return Stop{}, err
	}
	threads := tl.Threads()
	if len(threads) == 0 {
		return Stop{}, fmt.Errorf("process %d has no threads at event %d", tl.process.Pid, tl.Event())
	}
	exists := func(tid trace.Tid) bool {
		return slices.ContainsFunc(threads, func(t *replay.Thread) bool { return t.Tid == tid })
	}
	switch runner := tl.runner(tl.now); {
	case exists(stop.Tid):
	case runner != nil:
		stop.Tid = runner.Tid
	case exists(tl.last.Tid):
		stop.Tid = tl.last.Tid
	default:
		stop.Tid = threads[0].Tid
	}
	tl.last = stop
	return stop, nil
}
