package steps

import (
	"fmt"
	"strings"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/trace"
)

// Describe puts the step as strace would. The text may hold control characters.
func (s *Step) Describe() string {
	e := s.Event
	if e.Chaos != nil {
		return "--- " + s.describeChaos() + " ---"
	}
	switch e.Kind {
	case trace.KindExec:
		return fmt.Sprintf("+++ exec %s %q +++", s.Space.Exe, s.Space.Argv)
	case trace.KindStart:
		if e.Tid == s.Pid {
			return "+++ process started +++"
		}
		return fmt.Sprintf("+++ thread started in process %d +++", s.Pid)
	case trace.KindEnter, trace.KindSyscall:
		return s.describeCall()
	case trace.KindInstruction:
		return s.describeInstruction()
	case trace.KindSignal:
		return s.describeSignal()
	case trace.KindPause:
		if e.Point == trace.Here && len(e.Ops) > 0 {
			return "--- asynchronous requests completed ---"
		}
		return "--- paused" + s.where() + " ---"
	case trace.KindMemory:
		return "--- memory changed by another process ---"
	case trace.KindExit:
		if e.Status == trace.StatusExec {
			return "+++ left its address space by exec +++"
		}
		return "+++ " + linux.FormatStatus(e.Status, linux.KilledBy) + " +++"
	}
	return s.Kind()
}

func (s *Step) where() string {
	if s.Event.Regs == nil {
		return ""
	}
	return " at " + s.Event.Regs.PC().String()
}

// ForceNames are part of the --json output, so they must not change.
var ForceNames = []string{trace.Unforced: "paused", trace.Held: "held", trace.Split: "split", trace.Stalled: "stalled",
	trace.Yielded: "yielded", trace.Torn: "torn"}

func (s *Step) describeChaos() string {
	c := s.Event.Chaos
	text := Name(ForceNames, c.Force) + " under chaos" + s.where()
	if c.Met != nil {
		text += fmt.Sprintf(", having touched %v, as thread %d has been about to since event %d", c.Met.Addr, c.Met.Tid, c.Met.Event)
	}
	return text
}

func (s *Step) describeCall() string {
	c := s.Event.Syscall
	if c == nil {
		return s.Kind() + s.where()
	}
	text := linux.FormatCall(uint64(c.Nr), c.Args, c.Strings)
	if !s.Returned() {
		return text + " <unfinished ...>"
	}
	if s.Resumed() {
		text = "<... resumed> " + text
	}
	return text + " = " + linux.FormatResult(uint64(c.Nr), c.Result)
}

func (s *Step) describeInstruction() string {
	c := s.Event.Syscall
	switch {
	case c == nil:
		return "--- instruction emulated" + s.where() + " ---"
	case c.Nr == trace.NrVisit:
		return fmt.Sprintf("--- visit %d of %v ---", uint64(c.Result), linux.Addr(c.Args[0]))
	case c.Nr == trace.NrCPUID:
		return fmt.Sprintf("--- cpuid leaf %#x, subleaf %#x ---", uint32(c.Args[0]), uint32(c.Args[1]))
	}
	return fmt.Sprintf("--- %s = %d ---", s.CallName(), uint64(c.Result))
}

func (s *Step) describeSignal() string {
	name, info := s.Signal()
	text := fmt.Sprintf("--- %s {si_code=%d", name, info.Code)
	if info.Pid != 0 {
		text += fmt.Sprintf(", si_pid=%d", info.Pid)
	}
	if info.Addr != "" {
		text += ", si_addr=" + info.Addr
	}
	text += "}" + s.where()
	if info.Fatal {
		text += ", fatal"
	}
	return text + " ---"
}

// Label is Describe without the signs that set lines apart, for where a call's two ends are one thing.
func (s *Step) Label() string {
	text := strings.TrimPrefix(s.Describe(), "<... resumed> ")
	for _, sign := range []string{"+++", "---"} {
		if inner, ok := strings.CutPrefix(text, sign+" "); ok {
			return strings.TrimSuffix(inner, " "+sign)
		}
	}
	return strings.TrimSuffix(text, " <unfinished ...>")
}
