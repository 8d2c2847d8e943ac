package probe

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// LargeWatches holds the watched ranges that debug registers cannot cover, under a
// debug register on the first byte. The ranges' pages are write-protected
// while the thread runs, so any write to them costs some stops.
type LargeWatches map[tracee.DebugReg][]linux.Range

var errNoDebugReg = errors.New("no debug register is free to wait for generated code; delete a read or access watchpoint")

// sharing says which watches are in debug registers, and which pages are write-protected for the others.
type sharing struct {
	kept      []tracee.DebugReg
	indexes   []int // of each of those among all the watches
	protected []linux.Range
}

// share gives at most room watches a debug register. Only watches of writes can do without.
func (e *Engine) share(watches []tracee.DebugReg, room int) (s sharing, ok bool) {
	excess := len(watches) - room
	for i, w := range watches {
		s.protected = append(s.protected, e.LargeWatches[w]...)
		if excess > 0 && w.Access == tracee.Write {
			s.protected = append(s.protected, linux.Span(w.Addr, uint64(w.Len)))
			excess--
		} else {
			s.kept, s.indexes = append(s.kept, w), append(s.indexes, i)
		}
	}
	return s, excess <= 0
}

// renumber turns a bit for each debug register into a bit for each watch.
func (s *sharing) renumber(fired uint8) (all uint8) {
	for bit, i := range s.indexes {
		all |= fired >> bit & 1 << i
	}
	return all
}

// runProtected is Run when page protection stands in for some debug registers.
func (e *Engine) runProtected(regs *linux.Regs, probes []*Probe, watches []tracee.DebugReg, s sharing, deadline time.Duration) (Outcome, error) {
	pieces, err := e.writablePages(s.protected)
	if err != nil {
		return Outcome{}, err
	}
	protect := func(mask uint32) error {
		var calls []agent.Call
		for _, p := range pieces {
			calls = append(calls, agent.Call{Nr: unix.SYS_MPROTECT, Args: linux.Args{uint64(p.Start), p.Len(), uint64(p.Prot &^ mask)}})
		}
		_, err := agent.Control{Mem: e.Mem}.Inject(e.Thread, regs, calls...)
		return err
	}
	for {
		if err := protect(unix.PROT_WRITE); err != nil {
			return Outcome{}, err
		}
		fault, err := e.runProbes(regs, probes, s.kept, deadline)
		fault.Fired = s.renumber(fault.Fired)
		if err == nil || errors.Is(err, errNoDebugReg) {
			err = cmp.Or(protect(0), err)
		}
		if err != nil || fault.Signal != unix.SIGSEGV || !slices.ContainsFunc(pieces, func(p tracee.Mapping) bool { return p.Contains(fault.addr) }) {
			return fault, err
		}
		// A write that starts below a range and reaches into it sets off the watch itself.
		out, err := e.Step(regs, watches[:min(len(watches), tracee.NumDebugRegs)])
		if err != nil || out.Reason == Faulted {
			return out, err
		}
		for i, w := range watches {
			if slices.ContainsFunc(e.LargeWatches[w], func(r linux.Range) bool { return r.Contains(fault.addr) }) {
				out.Fired |= 1 << i
			}
		}
		out.Fired |= fault.Fired
		if out.Fired != 0 {
			return Outcome{Reason: Watched, Fired: out.Fired}, nil
		}
		if tracee.Now() >= deadline {
			return Outcome{Reason: Paused}, nil
		}
	}
}

// writablePages lists the parts of writable mappings that hold some ranges.
func (e *Engine) writablePages(ranges []linux.Range) (pieces []tracee.Mapping, err error) {
	mappings, err := e.Thread.Tid.Mappings()
	for _, m := range mappings {
		for _, r := range ranges {
			if piece := m; m.Prot&unix.PROT_WRITE != 0 && m.Overlaps(r) {
				piece.Start, piece.End = max(m.Start, r.Start.PageDown()), min(m.End, r.End.PageUp())
				pieces = append(pieces, piece)
			}
		}
	}
	return pieces, err
}
