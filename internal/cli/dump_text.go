package cli

import (
	"bufio"
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/trace"
)

const (
	dumpIndent   = "                 " // past the event and thread columns
	dumpedBytes  = 32                  // of each effect's data, as in strace
	dumpedPerRow = 6                   // registers
)

func writeStepText(out *bufio.Writer, s *dumpStep, verbose bool) error {
	_, err := fmt.Fprintf(out, "%-8d %-7d %s\n", s.event.Seq, s.event.Tid, s.summary())
	if verbose {
		for _, line := range s.details() {
			_, err = fmt.Fprintf(out, "%s  %s\n", dumpIndent, printable(line))
		}
	}
	return err
}

func (s *dumpStep) summary() string { return printable(s.describe()) }

func (s *dumpStep) describe() string {
	e := s.event
	switch e.Kind {
	case trace.KindExec:
		return fmt.Sprintf("+++ exec %s %q +++", s.space.Exe, s.space.Argv)
	case trace.KindStart:
		if e.Tid == s.pid {
			return "+++ process started +++"
		}
		return fmt.Sprintf("+++ thread started in process %d +++", s.pid)
	case trace.KindEnter, trace.KindSyscall:
		return s.describeCall()
	case trace.KindInstruction:
		return s.describeInstruction()
	case trace.KindSignal:
		return s.describeSignal()
	case trace.KindPause:
		return "--- paused" + s.where() + " ---"
	case trace.KindMemory:
		return "--- memory changed by another process ---"
	case trace.KindExit:
		if e.Status == trace.StatusExec {
			return "+++ left its address space by exec +++"
		}
		return "+++ " + endingOf(e.Status).outcome() + " +++"
	}
	return s.kind()
}

func (s *dumpStep) where() string {
	if s.event.Regs == nil {
		return ""
	}
	return " at " + s.event.Regs.PC().String()
}

func (s *dumpStep) describeCall() string {
	c := s.event.Syscall
	if c == nil {
		return s.kind() + s.where()
	}
	text := linux.FormatCall(uint64(c.Nr), c.Args, c.Strings)
	if !s.returned() {
		return text + " <unfinished ...>"
	}
	if s.resumed() {
		text = "<... resumed> " + text
	}
	return text + " = " + linux.FormatResult(uint64(c.Nr), c.Result)
}

func (s *dumpStep) describeInstruction() string {
	c := s.event.Syscall
	switch {
	case c == nil:
		return "--- instruction emulated" + s.where() + " ---"
	case c.Nr == trace.NrCPUID:
		return fmt.Sprintf("--- cpuid leaf %#x, subleaf %#x ---", uint32(c.Args[0]), uint32(c.Args[1]))
	}
	return fmt.Sprintf("--- %s = %d ---", s.callName(), uint64(c.Result))
}

func (s *dumpStep) describeSignal() string {
	name, info := s.signal()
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

func (s *dumpStep) details() []string {
	e := s.event
	lines := []string{"recorded by the agent"}
	if !s.byAgent {
		lines[0] = fmt.Sprintf("time %.6fs, process %d, space %d, point %s",
			float64(e.Time)/1e9, s.pid, e.Space, enumName(pointNames, e.Point))
	}
	lines = append(lines, registerRows("regs ", e.Regs, nil)...)
	if m := e.Moment; m != nil {
		lines = append(lines, fmt.Sprintf("moment: code %x, %d words, %d lanes, %d pages, after running %d ns",
			m.Code, len(m.Words), len(m.Lanes), len(m.Pages), m.Nanos))
	}
	for i := range e.Ops {
		lines = append(lines, describeOp(&e.Ops[i]))
	}
	lines = append(lines, registerRows("after", e.After, e.Regs)...)
	if len(e.Xstate) > 0 {
		lines = append(lines, fmt.Sprintf("xstate: %d bytes", len(e.Xstate)))
	}
	if len(e.Check) > 0 {
		lines = append(lines, fmt.Sprintf("checksums: %d pages", len(e.Check)))
	}
	return lines
}

// registerRows lists regs, less those that equal base's.
func registerRows(label string, regs, base *linux.Regs) (rows []string) {
	if regs == nil {
		return nil
	}
	var cells []string
	for i, v := range regs.Words() {
		if base == nil || base.Words()[i] != v {
			cells = append(cells, fmt.Sprintf("%s=%#x", linux.RegNames[i], v))
		}
	}
	for ; len(cells) > 0; cells = cells[min(dumpedPerRow, len(cells)):] {
		rows = append(rows, label+" "+strings.Join(cells[:min(dumpedPerRow, len(cells))], " "))
	}
	return rows
}

func describeOp(op *trace.Op) string {
	text := enumName(opNames, op.Kind)
	add := func(present bool, format string, v any) {
		if present {
			text += " " + fmt.Sprintf(format, v)
		}
	}
	add(op.Addr != 0, "%v", op.Addr)
	add(op.Len != 0 || len(op.Data) > 0, "len=%d", cmp.Or(op.Len, uint64(len(op.Data))))
	switch op.Kind {
	case trace.OpMap, trace.OpProtect:
		add(true, "prot=%#x", op.Prot)
	case trace.OpRemap:
		add(true, "flags=%#x", op.Prot)
	case trace.OpAdvise:
		add(true, "advice=%d", op.Prot)
	case trace.OpOutput:
		add(true, "fd=%d", op.Prot)
	}
	add(op.To != 0, "to=%v", op.To)
	add(op.Offset != 0 && op.Kind == trace.OpRemap, "new_len=%d", op.Offset)
	add(op.Offset != 0 && op.Kind != trace.OpRemap, "offset=%#x", op.Offset)
	add(op.File != "", "file=%s", op.File)
	add(op.Object != 0, "object=%d", op.Object)
	add(op.Name != "", "name=%q", op.Name)
	add(op.Tid != 0, "tid=%d", op.Tid)
	add(op.Pid != 0, "pid=%d", op.Pid)
	add(op.Space != 0, "space=%d", op.Space)
	add(len(op.Data) > 0, "%s", quoteStart(op.Data))
	add(len(op.Old) > 0, "old=%s", quoteStart(op.Old))
	return text
}

func quoteStart(b []byte) string {
	if len(b) > dumpedBytes {
		return strconv.QuoteToASCII(string(b[:dumpedBytes])) + "..."
	}
	return strconv.QuoteToASCII(string(b))
}
