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
func (s *session) stopReply(tid trace.Tid, sig unix.Signal, detail string) string {
	t := s.threadOr(tid)
	reply := fmt.Sprintf("T%02xthread:%s;%s", s.wireSignal(sig), s.threadID(t.Tid), detail)
	for _, n := range []int{regRbp, regRsp, regRip} {
		reply += fmt.Sprintf("%02x:%x;", n, s.registers[n].get(&t.Regs, nil))
	}
	if s.listThreads {
		var pcs []string
		for _, t := range s.view().Threads() {
			pcs = append(pcs, fmt.Sprintf("%x", t.Regs.Rip))
		}
		reply += "threads:" + s.threadIDs() + ";thread-pcs:" + strings.Join(pcs, ",") + ";"
	}
	s.exited, s.focus = false, t.Tid
	s.current, s.stoppedThread, s.lastReply, s.siginfo = t.Tid, t.Tid, reply, tracee.Siginfo{}
	return reply
}

func (s *session) whyStopped(*fields) string {
	switch {
	case s.lastReply != "":
		return s.lastReply
	case s.Stop.Reason == timeline.AtSignal:
		return s.report(s.Stop)
	case s.client == clientLLDB:
		return s.stopReply(s.Stop.Tid, unix.SIGSTOP, "")
	}
	return s.stopReply(s.Stop.Tid, sigTrap, "")
}

// reason returns LLDB's field for the cause of a stop, or else the one that GDB and Delve read.
func (s *session) reason(lldb, others string) string {
	if s.client == clientLLDB {
		return "reason:" + lldb + ";"
	}
	return others
}

func described(text string) string { return "exception;description:" + toHex(text) }

func (s *session) report(stop timeline.Stop) string {
	switch stop.Reason {
	case timeline.AtBreakpoint:
		return s.stopReply(stop.Tid, sigTrap, s.reason("breakpoint", s.breakDetail(stop.Breakpoint)))
	case timeline.AtWatchpoint:
		return s.stopReply(stop.Tid, sigTrap, s.watchDetail(stop.Watchpoint))
	case timeline.AtSignal:
		reply := s.stopReply(stop.Tid, stop.Siginfo.Signal(), s.reason("signal", ""))
		s.siginfo = stop.Siginfo
		return reply
	case timeline.Interrupted:
		return s.stopReply(stop.Tid, unix.SIGINT, "")
	case timeline.Execed:
		return s.reportExec(stop.Tid)
	case timeline.AtBegin:
		return s.stopReply(stop.Tid, 0, "replaylog:begin;")
	case timeline.Diverged:
		return s.reportEnd(stop.Tid, fmt.Sprintf("%v; earlier history can still be debugged", stop.Err))
	case timeline.AtEnd, timeline.Exited:
		return s.reportExit(stop)
	}
	return s.stopReply(stop.Tid, sigTrap, s.reason("trace", ""))
}

func (s *session) breakDetail(at linux.Addr) string {
	name := "hwbreak"
	if s.hasPoint(softwareBreak, linux.Span(at, 1)) {
		name = "swbreak"
	}
	if !s.offered[name+"+"] {
		return ""
	}
	return name + ":;"
}

func (s *session) watchDetail(w timeline.Watchpoint) string {
	name := "watch"
	if w.OnlyReads {
		name = "rwatch"
	} else if w.Reads {
		name = "awatch"
	}
	return s.reason("watchpoint;description:"+toHex(fmt.Sprint(uint64(w.Start))), fmt.Sprintf("%s:%x;", name, uint64(w.Start)))
}

func (s *session) reportExec(tid trace.Tid) string {
	space := s.Timeline.Space()
	// LLDB would look for the new program among this machine's live processes.
	if s.client != clientGDB || !s.offered["exec-events+"] {
		return s.reportEnd(tid, fmt.Sprintf("the process goes on to run %q, where this debugger cannot follow; open that with -p", space.Exe))
	}
	// The debugger forgets these without removing them.
	s.program = space.ID
	clear(s.points)
	return s.stopReply(tid, sigTrap, "exec:"+toHex(s.Files.Executable(space.Space))+";")
}

// reportExit first stops short of the end, so that the debugger can still go back.
func (s *session) reportExit(stop timeline.Stop) string {
	p, status := s.Timeline.Process(), unix.WaitStatus(stop.Status)
	switch {
	case s.client == clientDelve:
		return s.stopReply(stop.Tid, unix.SIGKILL, "")
	case stop.Reason == timeline.AtEnd || p.Last == 0:
		return s.reportEnd(stop.Tid, fmt.Sprintf("the recording of process %d ends here; it %s", p.Pid, culprit.Outcome(p)))
	}
	if s.exited = true; status.Signaled() {
		return fmt.Sprintf("X%02x", s.wireSignal(status.Signal()))
	}
	return fmt.Sprintf("W%02x", status.ExitStatus())
}

// reportEnd says that history goes no further, and why.
func (s *session) reportEnd(tid trace.Tid, why string) string {
	if s.client == clientLLDB {
		return s.stopReply(tid, sigTrap, s.reason(described(why), ""))
	}
	if s.say(why); s.client == clientDelve {
		return s.stopReply(tid, unix.SIGKILL, "")
	}
	return s.stopReply(tid, sigTrap, "replaylog:end;")
}

// failure reports a move that could not be made. After an error reply, debuggers lose track of the thread.
func (s *session) failure(tid trace.Tid, err error) string {
	if s.client != clientGDB {
		return s.reportEnd(tid, err.Error())
	}
	s.say(err.Error())
	return s.stopReply(tid, 0, "")
}

// say shows a line of our own, which may quote the trace.
func (s *session) say(text string) {
	s.print("reprise: " + strings.Map(func(r rune) rune {
		if r < ' ' || 0x7f <= r && r < 0xa0 {
			return '?'
		}
		return r
	}, text) + "\n")
}
