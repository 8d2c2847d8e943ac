package probe

import (
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// LargeWatches holds the watched ranges that debug registers cannot cover, each under a
// debug register on its first byte. The range's pages are write-protected
// while the thread runs, so any write to them costs some stops.
type LargeWatches map[tracee.DebugReg]linux.Range

// runProtected is Run with large watches.
func (e *Engine) runProtected(regs *linux.Regs, probes []*Probe, watches []tracee.DebugReg, deadline time.Duration) (Outcome, error) {
	pieces, err := e.writablePages()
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
		fault, err := e.runProbes(regs, probes, watches, deadline)
		if err == nil {
			err = protect(0)
		}
		if err != nil || fault.Signal != unix.SIGSEGV || !slices.ContainsFunc(pieces, func(p tracee.Mapping) bool { return p.Contains(fault.addr) }) {
			return fault, err
		}
		// A write that starts below a range and reaches into it sets off the watch itself.
		out, err := e.Step(regs, watches)
		if err != nil || out.Reason == Faulted {
			return out, err
		}
		for i, w := range watches {
			if e.LargeWatches[w].Contains(fault.addr) {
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

// writablePages lists the parts of writable mappings that hold the large watches.
func (e *Engine) writablePages() (pieces []tracee.Mapping, err error) {
	mappings, err := e.Thread.Tid.Mappings()
	for _, m := range mappings {
		for _, r := range e.LargeWatches {
			if piece := m; m.Prot&unix.PROT_WRITE != 0 && m.Overlaps(r) {
				piece.Start, piece.End = max(m.Start, r.Start.PageDown()), min(m.End, r.End.PageUp())
				pieces = append(pieces, piece)
			}
		}
	}
	return pieces, err
}
