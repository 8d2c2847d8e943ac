package replay

import (
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/diag"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/moment"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
	"github.com/reprise-dev/reprise/internal/x86/cpu"
	"github.com/reprise-dev/reprise/internal/x86/patch"
)

// Divergence is the first difference between a replay and its recording.
type Divergence struct {
	Event  trace.Seq
	Thread trace.Tid
	What   string
}

func (d *Divergence) Error() string {
	return fmt.Sprintf("replay diverged at event %d, in thread %d: %s", d.Event, d.Thread, d.What)
}

func (m *Machine) divergence(seq trace.Seq, format string, args ...any) error {
	what := fmt.Sprintf(format, args...)
	if _, t := m.Current(); t != nil && diag.Events {
		diag.Printf("diverged with %s", diag.Regs(&t.Regs))
	}
	if m.Trace.Header.Confined || tracee.Confined() {
		what += "; if a seccomp filter, such as a container's, denied a call in only one of the two runs, replay where it was recorded"
	}
	switch recorded := &m.Trace.Header.CPU; {
	case recorded.Model != cpu.Model():
		what += fmt.Sprintf("; it was recorded on another processor, %s", recorded.Model)
	case m.mayUseRdrand():
		what += "; its generated code seems to hold rdrand or rdseed, which cannot be recorded"
	case !m.Trace.Header.Checksum:
		what += "; record with --checksum to find the first wrong byte"
	}
	return &Divergence{seq, m.Next.Tid, what}
}

// mayUseRdrand looks for the bytes of those instructions in anonymous executable memory.
func (m *Machine) mayUseRdrand() bool {
	const maxSearched = 256 << 20
	s, t := m.Current()
	if t == nil {
		return false
	}
	mappings, _ := s.live.Tid.Mappings()
	return slices.ContainsFunc(mappings, func(at tracee.Mapping) bool {
		return at.Prot&unix.PROT_EXEC != 0 && at.Name == "" && patch.MayHoldRdrand(s.Peek(at.Start, int(min(at.Len(), maxSearched))))
	})
}

// diverged reports that the thread did something other than what the trace has next.
func (m *Machine) diverged(did string) error {
	e := m.Next
	if m.seeker.Near > 0 && m.tryNearMatch() {
		return ErrRewind
	}
	for index, offset := 0, 0; offset <= int(m.Consumed) && offset < len(e.Calls); index++ {
		call, err := trace.ParseCall(e.Calls[offset:])
		if err != nil {
			return m.damaged("it holds a malformed call")
		}
		if offset == int(m.Consumed) {
			return m.divergence(e.CallSeq(index), "it %s, where the recording has %s",
				did, linux.FormatCall(uint64(call.Nr), call.Args, call.Strings))
		}
		offset += call.Size
	}
	var recorded string
	switch e.Point {
	case trace.AtSyscall:
		recorded = fmt.Sprintf("%s at %v", e.Regs.FormatCall(), e.Regs.PC()-syscallLen)
	case trace.AtFault, trace.AtAccess:
		recorded = fmt.Sprintf("a fault at %v", e.Regs.PC())
	case trace.AtMoment:
		recorded = fmt.Sprintf("an interruption at %v", e.Regs.PC())
		if m.seeker.Near > 0 {
			recorded += fmt.Sprintf(" (the registers matched there %d times, but not the page at %v or the vector registers)",
				m.seeker.Near, m.seeker.Differs)
		}
	}
	return m.divergence(e.Seq, "it %s, where the recording has %s", did, recorded)
}

// tryNearMatch reports whether a seek that failed should be made again: first to rank
// the visits that nearly matched, and then to settle for the nearest, if there is one.
// Every later check of registers, memory and output still has to confirm that choice.
func (m *Machine) tryNearMatch() bool {
	h := m.hints[m.Next.Seq]
	switch {
	case h.ranking == nil:
		h.ranking = &moment.Ranking{}
	case !h.accepted && h.ranking.Accept(m.ignored):
		h.accepted = true
		if m.Warn != nil {
			m.Warn(fmt.Sprintf("at event %d, memory matches the recording except within the pages at %v, as stray x87 state can cause",
				m.Next.Seq, m.ignored.Pages()))
		}
	default:
		return false
	}
	m.hints[m.Next.Seq] = h
	return true
}

// checkRegs compares a thread that has arrived with the recording.
func (m *Machine) checkRegs(t *Thread) error {
	if m.Next.Regs == nil || moment.Matches(&t.Regs, m.Next.Regs, m.foreign) {
		return nil
	}
	now, then := t.Regs, *m.Next.Regs
	now.OrigRax, now.Eflags, then.Eflags = then.OrigRax, now.Eflags&linux.ProgramFlags, then.Eflags&linux.ProgramFlags
	if now.Rip != then.Rip {
		return m.divergence(m.Next.Seq, "rip is %#x, and was %#x when recorded", now.Rip, then.Rip)
	}
	i := 0
	for now.Words()[i] == then.Words()[i] {
		i++
	}
	return m.divergence(m.Next.Seq, "at %v, %s is %#x, and was %#x when recorded", now.PC(), linux.RegNames[i], now.Words()[i], then.Words()[i])
}

// checkMemory compares memory with the event's checksums, if it has any.
func (m *Machine) checkMemory(s *Space) error {
	i := moment.FirstDifferent(s.mem, m.Next.Check)
	if i < 0 {
		return nil
	}
	page := m.Next.Check[i]
	now := s.mem.Peek(page.Addr, linux.PageSize)
	for k := range min(len(now), len(page.Data)) {
		if now[k] != page.Data[k] {
			return m.divergence(m.Next.Seq, "the byte at %v is %#02x, and was %#02x when recorded", page.Addr+linux.Addr(k), now[k], page.Data[k])
		}
	}
	return m.divergence(m.Next.Seq, "the page at %v has changed, and did not when recorded", page.Addr)
}
