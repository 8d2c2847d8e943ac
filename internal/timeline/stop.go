package timeline

import (
	"github.com/reprise-dev/reprise/internal/linux"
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
)

// Stop is where and why a move ended.
type Stop struct {
	Reason     Reason
	Tid        trace.Tid // always a thread that exists
	Breakpoint linux.Addr
	Watchpoint Watchpoint
	Siginfo    tracee.Siginfo
	Status     int32 // the process's wait status, for AtEnd and Exited
	Err        error // for Diverged
}

// Breakpoint stops the debugged process's threads at an instruction.
type Breakpoint struct {
	Addr linux.Addr
	// Condition, if set, is machine code as probe.Condition describes. The
	// breakpoint stops only where it holds, or faults.
	Condition []byte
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
}

// Fits reports whether the debug registers can hold the watchpoints.
func (s *Stops) Fits() bool { return len(s.debugRegs()) <= tracee.NumDebugRegs }

func (s *Stops) debugRegs() (all []tracee.DebugReg) {
	for _, w := range s.Watchpoints {
		all = append(all, w.debugRegs()...)
	}
	return all
}

func (w Watchpoint) debugRegs() []tracee.DebugReg {
	if w.Reads {
		return tracee.Cover(w.Range, tracee.ReadOrWrite)
	}
	return tracee.Cover(w.Range, tracee.Write)
}
