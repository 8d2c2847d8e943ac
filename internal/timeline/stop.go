package timeline

import (
	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/probe"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// Direction is the way that time runs.
type Direction bool

// The directions.
const (
	Forward  Direction = false
	Backward Direction = true
)

// Reason says why a move ended.
type Reason uint8

// The reasons.
const (
	Stepped      Reason = iota + 1 // the step or the seek is done
	AtBreakpoint                   // the thread is about to run the instruction
	AtWatchpoint                   // just after the access; going backwards, just before it
	AtSignal                       // the signal is about to be delivered
	Execed                         // the process has begun a new program, whose history starts here
	AtBegin                        // history goes no further back
	AtEnd                          // the process is about to end, or the trace does; it can still be inspected
	Exited                         // a move forwards from AtEnd, which goes nowhere
	Interrupted                    // by Interrupt
	Diverged                       // replay can go no further; earlier history is still there
	AtCall                         // the thread is entering a system call
	AtReturn                       // a system call has just returned; only going forwards
	Forked                         // the thread, still in its call, has made a process; only going forwards
)

// Stop is where and why a move ended.
type Stop struct {
	Reason     Reason
	Tid        trace.Tid // always a thread that exists
	Breakpoint linux.Addr
	Watchpoint Watchpoint
	Siginfo    tracee.Siginfo
	Status     int32          // the process's wait status, for AtEnd and Exited
	Err        error          // for Diverged
	Call       uint32         // its number, for AtCall and AtReturn
	Child      *trace.Process // for Forked
}

// Breakpoint stops the debugged process's threads at an instruction.
type Breakpoint struct {
	Addr linux.Addr
	// Condition, if set, is machine code as probe.Condition describes. The
	// breakpoint stops only where it holds, or faults.
	Condition []byte
	// After and Until are the events that map and unmap the code, or 0. Outside them, other memory may be there.
	After, Until trace.Seq
}

// InForce reports whether the breakpoint's code is mapped on the way to an event.
func (b *Breakpoint) InForce(next trace.Seq) bool {
	return b.After < next && (b.Until == 0 || next <= b.Until)
}

// Watchpoint stops when memory changes, by an instruction or a system call.
type Watchpoint struct {
	linux.Range
	// Reads also stops at every instruction that reads or writes it.
	Reads bool
	// Writes also stops at every instruction that writes it, changed or not.
	Writes bool
	// OnlyReads, with Reads, lets changes go by.
	OnlyReads bool
}

// Stops is all that ends a Continue, and cuts a Step short.
type Stops struct {
	Breakpoints []Breakpoint
	Watchpoints []Watchpoint
	// Pass holds the signals that do not stop.
	Pass tracee.Sigset
	// Calls, if set, chooses the system calls that stop a Continue.
	Calls func(nr uint32) bool
	// Forks stops at the birth of each child process.
	Forks bool
}

// Fits reports whether the debug registers can hold the watchpoints.
func (s *Stops) Fits() bool {
	n := 0
	for _, w := range s.Watchpoints {
		n += len(w.debugRegs())
	}
	return n <= tracee.NumDebugRegs
}

// CanWatch reports whether the watchpoints can be had at all, if slowly.
func (s *Stops) CanWatch() bool { return len(s.watches().debugRegs) <= tracee.NumDebugRegs }

// watches shares the debug registers out. A watchpoint that stops only for a change can do without
// them. All those are one large watch on whole pages, and their values are compared after each write.
func (s *Stops) watches() (all storeWatch) {
	room := tracee.NumDebugRegs
	if !s.Fits() {
		room--
	}
	var pages []linux.Range
	all.masks = make([]uint8, len(s.Watchpoints))
	for _, needsRegs := range []bool{true, false} {
		for i, w := range s.Watchpoints {
			switch regs := w.debugRegs(); {
			case needsRegs != (w.Reads || w.Writes):
			case needsRegs || len(all.debugRegs)+len(regs) <= room:
				all.masks[i] = (1<<len(regs) - 1) << len(all.debugRegs)
				all.debugRegs = append(all.debugRegs, regs...)
			case !w.Overlaps(agent.Region):
				pages = append(pages, linux.Range{Start: w.Start.PageDown(), End: w.End.PageUp()})
			}
		}
	}
	if len(pages) > 0 {
		first := tracee.DebugReg{Access: tracee.Write, Addr: pages[0].Start, Len: 1}
		all.debugRegs, all.large = append(all.debugRegs, first), probe.LargeWatches{first: pages}
	}
	return all
}

func (w Watchpoint) debugRegs() []tracee.DebugReg {
	if w.Reads {
		return tracee.Cover(w.Range, tracee.ReadOrWrite)
	}
	return tracee.Cover(w.Range, tracee.Write)
}
