package gdb

import (
	"fmt"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/timeline"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/trace/culprit"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// stopReply makes tid the current thread and returns a T packet for it.
func (c *connection) stopReply(tid trace.Tid, sig unix.Signal, detail string) string {
	t := c.threadOr(tid)
	reply := fmt.Sprintf("T%02xthread:%s;%s", c.client.wireSignal(sig), c.threadID(t.Tid), detail)
	for n, r := range c.registers() {
		if r.is("rbp", "rsp", "rip") {
			reply += fmt.Sprintf("%02x:%x;", n, r.get(&t.Regs, nil))
		}
	}
	if c.listThreads {
		var pcs []string
		for _, t := range c.view().Threads() {
			pcs = append(pcs, fmt.Sprintf("%x", t.Regs.Rip))
		}
		reply += c.lldbName(t) + "threads:" + c.threadIDs() + ";thread-pcs:" + strings.Join(pcs, ",") + ";"
	}
	c.exited, c.focus, c.general = false, t.Tid, c.inferior
	c.current, c.stoppedThread, c.lastReply, c.siginfo = t.Tid, t.Tid, reply, tracee.Siginfo{}
	return reply
}

func (c *connection) whyStopped(*fields) string {
	switch {
	case c.lastReply != "":
		return c.lastReply
	case c.Stop.Reason == timeline.AtSignal:
		return c.report(c.Stop)
	case c.client == clientLLDB:
		return c.stopReply(c.Stop.Tid, unix.SIGSTOP, "")
	}
	return c.stopReply(c.Stop.Tid, sigTrap, "")
}

// reason returns LLDB's field for the cause of a stop, or else the one that GDB and Delve read.
func (c *connection) reason(lldb, others string) string {
	if c.client == clientLLDB {
		return "reason:" + lldb + ";"
	}
	return others
}

func (c *connection) report(stop timeline.Stop) string {
	switch stop.Reason {
	case timeline.AtBreakpoint:
		return c.stopReply(stop.Tid, sigTrap, c.reason("breakpoint", c.breakDetail(stop.Breakpoint)))
	case timeline.AtWatchpoint:
		return c.stopReply(stop.Tid, sigTrap, c.watchDetail(stop.Watchpoint))
	case timeline.AtSignal:
		reply := c.stopReply(stop.Tid, stop.Siginfo.Signal(), c.reason("signal", ""))
		c.siginfo = stop.Siginfo
		return reply
	case timeline.Interrupted:
		return c.stopReply(stop.Tid, unix.SIGINT, "")
	case timeline.Execed:
		return c.reportExec(stop.Tid)
	case timeline.Forked:
		return c.reportFork(stop)
	case timeline.AtCall:
		return c.stopReply(stop.Tid, sigTrap, fmt.Sprintf("syscall_entry:%x;", stop.Call))
	case timeline.AtReturn:
		return c.stopReply(stop.Tid, sigTrap, fmt.Sprintf("syscall_return:%x;", stop.Call))
	case timeline.AtBegin:
		return c.stopReply(stop.Tid, 0, "replaylog:begin;")
	case timeline.Diverged:
		return c.reportEnd(stop.Tid, fmt.Sprintf("%v; earlier history can still be debugged", stop.Err))
	case timeline.AtEnd, timeline.Exited:
		return c.reportExit(stop)
	}
	return c.stopReply(stop.Tid, sigTrap, c.reason("trace", ""))
}

func (c *connection) breakDetail(at linux.Addr) string {
	name := "hwbreak"
	if c.hasPoint(softwareBreak, linux.Span(at, 1)) {
		name = "swbreak"
	}
	if !c.offered[name+"+"] {
		return ""
	}
	return name + ":;"
}

func (c *connection) watchDetail(w timeline.Watchpoint) string {
	name := "watch"
	if w.OnlyReads {
		name = "rwatch"
	} else if w.Reads {
		name = "awatch"
	}
	return c.reason("watchpoint;description:"+toHex(fmt.Sprint(uint64(w.Start))), fmt.Sprintf("%s:%x;", name, uint64(w.Start)))
}

func (c *connection) reportExec(tid trace.Tid) string {
	space := c.Space()
	// LLDB would look for the new program among this machine's live processes.
	if c.client != clientGDB || !c.offered["exec-events+"] {
		return c.reportEnd(tid, fmt.Sprintf("the process goes on to run %q, where this debugger cannot follow; open that with -p", space.Exe))
	}
	// After an exec the debugger drops its breakpoints without sending z packets.
	c.symbolsFor = imageOf(c.Trace, space.ID)
	c.points = map[breakpointKey][]byte{}
	return c.stopReply(tid, sigTrap, "exec:"+toHex(c.Files.Executable(space.Space))+";")
}

// reportExit first stops short of the end, so that the debugger can still go back.
func (c *connection) reportExit(stop timeline.Stop) string {
	p, status := c.Process(), unix.WaitStatus(stop.Status)
	switch {
	case c.client == clientDelve:
		return c.stopReply(stop.Tid, unix.SIGKILL, "")
	case stop.Reason == timeline.AtEnd || p.Last == 0:
		return c.reportEnd(stop.Tid, fmt.Sprintf("the recording of process %d ends here; it %s", p.Pid, culprit.Outcome(p)))
	}
	c.exited = true
	reply := fmt.Sprintf("W%02x", status.ExitStatus())
	if status.Signaled() {
		reply = fmt.Sprintf("X%02x", c.client.wireSignal(status.Signal()))
	}
	if c.namesProcesses() {
		reply += fmt.Sprintf(";process:%x", p.Pid)
	}
	return reply
}

// reportEnd says that history goes no further, and why.
func (c *connection) reportEnd(tid trace.Tid, why string) string {
	if c.client == clientLLDB {
		return c.stopReply(tid, sigTrap, c.reason("exception;description:"+toHex(why), ""))
	}
	c.printRemark(why)
	if c.client == clientDelve {
		return c.stopReply(tid, unix.SIGKILL, "")
	}
	return c.stopReply(tid, sigTrap, "replaylog:end;")
}

// failure reports a move that could not be made. After an error reply, debuggers lose track of the thread.
func (c *connection) failure(tid trace.Tid, err error) string {
	if c.client != clientGDB {
		return c.reportEnd(tid, err.Error())
	}
	c.printRemark(err.Error())
	return c.stopReply(tid, 0, "")
}

// printRemark shows a line of our own, which may quote the trace.
func (c *connection) printRemark(text string) {
	c.print("reprise: " + strings.Map(func(r rune) rune {
		if r < ' ' || 0x7f <= r && r < 0xa0 {
			return '?'
		}
		return r
	}, text) + "\n")
}

const (
	lastSignal  = 64
	sigTrap     = unix.SIGTRAP
	everySignal = ^tracee.Sigset(0)
)

// gdbSignals holds GDB's numbers where they differ from Linux's; see its include/gdb/signals.def.
var gdbSignals = map[unix.Signal]int{
	unix.SIGBUS: 10, unix.SIGSYS: 12, unix.SIGURG: 16, unix.SIGSTOP: 17, unix.SIGTSTP: 18, unix.SIGCONT: 19,
	unix.SIGCHLD: 20, unix.SIGIO: 23, unix.SIGUSR1: 30, unix.SIGUSR2: 31, unix.SIGPWR: 32,
	unix.SIGSTKFLT: 143, 32: 77, 64: 78,
}

func (k client) wireSignal(sig unix.Signal) int {
	n, differs := gdbSignals[sig]
	switch {
	case k == clientLLDB:
	case differs:
		return n
	case sig > 32:
		return int(sig) + 12
	}
	return int(sig)
}

func (c *connection) passSignals(f *fields) string {
	var pass tracee.Sigset
	for f.rest != "" {
		n := f.number(";")
		for sig := unix.Signal(1); sig <= lastSignal; sig++ {
			if uint64(c.client.wireSignal(sig)) == n {
				pass |= tracee.Signals(sig)
			}
		}
	}
	if f.bad {
		return replyMalformed
	}
	c.pass = pass
	return replyOK
}
