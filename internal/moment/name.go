// Package moment names a point in a thread's run by the machine's state there,
// and recognises that point again. Two points with equal registers and memory
// have equal futures, so no counter is needed.
package moment

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/diag"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

const (
	// maxHashed bounds the pause: 32 MB take about 10 ms to read and hash.
	maxHashed = 8192
	// maxCopied bounds the pages that are searched for telling words.
	maxCopied = 192
	// fewPages is the size up to which copying everything beats tracking writes.
	fewPages = 128
	// stretch is long enough for an outer loop's counter to move.
	stretch = 100 * time.Microsecond
	// longestLap is how long to wait for an instruction to come round again.
	longestLap = 400 * time.Microsecond
)

// Namer names moments in one address space.
type Namer struct {
	Mem *tracee.Memory
	// Ours reports whether r touches a stub or a detour, where no moment may lie.
	Ours func(r linux.Range) bool
	// Untracked turns off userfaultfd.
	Untracked bool
	// Spinning says that the thread of the last moment seemed to be waiting for another.
	Spinning bool
	tracker  int // a userfaultfd, or 0 if there is none yet
}

// Close releases the write tracker.
func (n *Namer) Close() {
	if n.tracker > 0 {
		_ = unix.Close(n.tracker)
	}
}

// Diverted is the error by which Name says that the thread stopped for
// something else first, which is a point that needs no name.
type Diverted struct{ Stop tracee.Stop }

func (d Diverted) Error() string { return "stopped for " + d.Stop.String() }

// naming is one attempt.
type naming struct {
	*Namer
	t    *tracee.Thread
	pid  tracee.Tid
	regs *linux.Regs
}

// Name lets an interrupted thread of process pid run on a little, to a point
// that it names. regs holds the thread's registers, before and after. The agent
// must have been asked to stop, so that no call goes unseen.
func (n *Namer) Name(t *tracee.Thread, pid tracee.Tid, regs *linux.Regs) (*trace.Moment, error) {
	return n.undisturbed(t, (&naming{n, t, pid, regs}).name)
}

func (n *Namer) undisturbed(t *tracee.Thread, name func() (*trace.Moment, error)) (m *trace.Moment, err error) {
	mask, err := t.Blocked()
	if err != nil {
		return nil, err
	}
	// Other signals must wait. A blocked SIGTRAP would lose its handler at our first step.
	trap := tracee.Signals(unix.SIGTRAP)
	if err := t.Block((mask | ^tracee.Faults) &^ trap); err != nil {
		return nil, err
	}
	n.Spinning = false
	m, err = name()
	if undo := errors.Join(t.SetDebugRegs(), t.Block(mask)); undo != nil && !errors.As(err, &Diverted{}) {
		return nil, undo
	}
	return m, err
}

func (n *naming) startSurvey() (*survey, error) {
	ranges, err := writable(n.t.Tid)
	if err != nil {
		return nil, err
	}
	s := &survey{mem: n.Mem, untracked: ranges, hashes: map[linux.Addr]uint64{}}
	if s.pagemap, err = tracee.OpenPagemap(n.t.Tid); err != nil {
		return nil, err
	}
	s.pagemap.NoScan = n.Untracked
	if n.tracker == 0 && !n.Untracked && len(s.resident()) > fewPages {
		n.tracker = openTracker(n.t, n.pid, n.Mem, n.regs)
		if err := n.setRegs(); err != nil {
			s.pagemap.Close()
			return nil, err
		}
	}
	if n.tracker > 0 {
		s.untracked = nil
		for _, r := range ranges {
			if uffdControl(n.tracker, uffdRegister, [4]uint64{uint64(r.Start), r.Len(), uffdModeProtect}) {
				s.tracked = append(s.tracked, r)
			} else {
				s.untracked = append(s.untracked, r)
			}
		}
	}
	// Past the cap, small mappings (data segments, TLS) say more than a heap does.
	slices.SortStableFunc(s.untracked, func(a, b linux.Range) int { return cmp.Compare(a.Len(), b.Len()) })
	return s, nil
}

// nearRegisters lists the writable pages that the registers point into, the stack first.
func (n *naming) nearRegisters(s *survey) (pages []linux.Addr) {
	sp := linux.Addr(n.regs.Rsp)
	candidates := []linux.Addr{sp, sp - 128, sp + linux.PageSize}
	for i := range 16 {
		candidates = append(candidates, linux.Addr(*n.regs.GPR(i)))
	}
	for _, a := range candidates {
		holds := func(r linux.Range) bool { return r.Contains(a) }
		if slices.ContainsFunc(s.tracked, holds) || slices.ContainsFunc(s.untracked, holds) {
			pages = append(pages, a.PageDown())
		}
	}
	return pages
}

// union joins lists of pages, keeping the first limit that differ.
func union(limit int, lists ...[]linux.Addr) (pages []linux.Addr) {
	seen := map[linux.Addr]bool{}
	for _, list := range lists {
		for _, p := range list {
			if len(pages) == limit {
				return pages
			}
			if !seen[p] {
				seen[p] = true
				pages = append(pages, p)
			}
		}
	}
	return pages
}

func (n *naming) name() (*trace.Moment, error) {
	s, err := n.startSurvey()
	if err != nil {
		return nil, err
	}
	defer s.pagemap.Close()
	earlier, busy := s.written(), s.resident()
	everywhere := s.narrow(earlier)
	if len(everywhere) > 0 || len(busy) > fewPages {
		s.changed()
		if err := n.runStretch(); err != nil {
			return nil, err
		}
		busy = append(s.written(), s.changed()...)
	}
	s.tracked = everywhere
	m := &trace.Moment{}
	for attempt := 0; ; attempt++ {
		copied := union(maxCopied, n.nearRegisters(s), busy)
		told, err := n.learn(m, copied)
		if err != nil {
			return nil, err
		}
		latest := s.written()
		busy = append(latest, busy...)
		// With nothing to tell two laps apart, either the thread spins in one
		// state, or we copied the wrong pages.
		if told || attempt == 2 || len(union(maxCopied, copied, latest)) == len(copied) {
			n.Spinning = n.Spinning || !told
			break
		}
	}
	m.Pages = HashPages(n.Mem, union(maxHashed, n.nearRegisters(s), busy, earlier, s.resident()))
	if diag.Moments {
		diag.Printf("thread %d: moment with code %x, %d words, %d lanes, %d pages: %s",
			n.t.Tid, m.Code, len(m.Words), len(m.Lanes), len(m.Pages), diag.Regs(n.regs))
	}
	return m, nil
}

// learn runs a stretch and then a lap, and fills in all of m but its pages.
// It reports whether anything told the last visit from the one before.
func (n *naming) learn(m *trace.Moment, pages []linux.Addr) (told bool, err error) {
	var views [3]*view
	if views[0], err = n.look(pages); err != nil {
		return false, err
	}
	if err := n.runStretch(); err != nil {
		return false, err
	}
	for attempt := 0; views[2] == nil; attempt++ {
		if m.Code, err = n.reachAnchor(); err != nil {
			return false, err
		}
		if views[1], err = n.look(pages); err != nil {
			return false, err
		}
		if attempt == 3 { // nothing here comes round soon, so visits are few
			views[2] = views[1]
			break
		}
		again, err := n.runTo(n.regs.PC(), longestLap)
		if err != nil {
			return false, err
		}
		if again && slices.Equal(n.Mem.Peek(n.regs.PC(), len(m.Code)), m.Code) {
			if views[2], err = n.look(pages); err != nil {
				return false, err
			}
		}
	}
	m.Vector = HashVector(views[2].xstate)
	return compare(m, pages, views) || views[1] == views[2], nil
}

// inAgent reports whether the thread is on its way to a stop that we asked for.
func (n *naming) inAgent() bool { return agent.Region.Contains(n.regs.PC()) }
