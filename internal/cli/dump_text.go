package cli

import (
	"bufio"
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/trace/steps"
)

const (
	dumpIndent   = "                 " // past the event and thread columns
	dumpedBytes  = 32                  // of each effect's data, as in strace
	dumpedPerRow = 6                   // registers
)

func writeStepText(out *bufio.Writer, s *steps.Step, verbose bool) error {
	_, err := fmt.Fprintf(out, "%-8d %-7d %s\n", s.Event.Seq, s.Event.Tid, printable(s.Describe()))
	if verbose {
		for _, line := range stepDetails(s) {
			_, err = fmt.Fprintf(out, "%s  %s\n", dumpIndent, printable(line))
		}
	}
	return err
}

func stepDetails(s *steps.Step) []string {
	e := s.Event
	lines := []string{"recorded by the agent"}
	if !s.ByAgent {
		lines[0] = fmt.Sprintf("time %.6fs, process %d, space %d, point %s",
			float64(e.Time)/1e9, s.Pid, e.Space, steps.Name(steps.PointNames, e.Point))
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
	for row := range slices.Chunk(cells, dumpedPerRow) {
		rows = append(rows, label+" "+strings.Join(row, " "))
	}
	return rows
}

func describeOp(op *trace.Op) string {
	text := steps.Name(steps.OpNames, op.Kind)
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
