// Package moment names a point in a thread's run by the machine's state there,
// and recognises that point again. Two points with equal registers and memory
// have equal futures, so no hardware counter is needed.
package moment

import (
	"cmp"
	"errors"
	"math"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/diag"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
	"github.com/reprise-dev/reprise/internal/x86/patch"
)

const (
	// maxCompared bounds the untracked pages that are hashed twice more, only to learn which are busy.
	maxCompared = 8192
	// faultCost is that of the first write to a page that a scan has protected.
	faultCost = time.Microsecond
	// maxCopied bounds the pages that are searched for words that change.
	maxCopied = 192
	// fewPages is the size up to which copying everything beats tracking writes.
	fewPages = 128
	// stretch is how long the thread runs freely: long enough for an outer loop's counter to move.
	stretch = 100 * time.Microsecond
	// maxLoopTime is how long to wait for an instruction to come round again.
	maxLoopTime = 400 * time.Microsecond
)

// Namer names moments in one address space.
type Namer struct {
	Mem *tracee.Memory
	// Arch is that of the program's code.
	Arch linux.Arch
	// Ours reports whether r touches a stub or a detour, where no moment may lie.
	Ours func(r linux.Range) bool
	// Within, if set, cuts writable memory down to what no other running thread can change.
	Within func([]linux.Range) []linux.Range
	// Untracked turns off userfaultfd.
	Untracked bool
	// Spinning says that the last thread to be named seemed to be in a spin-wait.
	Spinning bool
	// Pause is the pause instruction that it was seen to run, or 0.
	Pause linux.Addr
	// Incomplete is set once a mapping has been too large to list, so that a moment may lack some of its pages.
	Incomplete bool
	// Faults estimates the time that the program will lose to the write protection that naming has left.
	Faults  time.Duration
	tracker int // a userfaultfd, or 0 if there is none yet
	// The huge mappings that the last survey searched, and the chunks in which any survey has found pages.
	surveyed, occupied []linux.Range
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

// Begin is for a process that has run before the recording. It spares the first moment the pages that were written then.
// That walks the page tables, so another walk can be made meanwhile, on another thread.
func (n *Namer) Begin(t *tracee.Thread, pid tracee.Tid, regs *linux.Regs, meanwhile func() error) error {
	return t.WithSignalsBlocked(func() error {
		s, err := (&naming{n, t, pid, regs}).startScan()
		if err != nil {
			return err
		}
		defer s.pagemap.Close()
		done := make(chan error)
		go func() { done <- meanwhile() }()
		s.written()
		return <-done
	})
}

// undisturbed calls name with asynchronous signals blocked, and clears the debug registers afterwards.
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
	n.Spinning, n.Pause, n.Faults = false, 0, 0
	m, err = name()
	if undo := errors.Join(t.SetDebugRegs(), t.Block(mask)); undo != nil && !errors.As(err, &Diverted{}) {
		return nil, undo
	}
	return m, err
}

func (n *Namer) within(ranges ...linux.Range) []linux.Range {
	if n.Within == nil {
		return ranges
	}
	return n.Within(ranges)
}

func (n *naming) startScan() (*pageScan, error) {
	ranges, err := writable(n.t.Tid, n.Mem.Ours)
	if err != nil {
		return nil, err
	}
	pagemap, err := tracee.OpenPagemap(n.t.Tid)
	if err != nil {
		return nil, err
	}
	s := &pageScan{mem: n.Mem, pagemap: pagemap, untracked: n.within(ranges...), hashes: map[linux.Addr]uint64{}}
	s.pagemap.NoScan = n.Untracked
	if n.tracker == 0 && !n.Untracked && tracee.CanScanPages() && len(s.resident(fewPages+1)) > fewPages {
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
				s.tracked = append(s.tracked, n.within(r)...)
			} else {
				s.untracked = append(s.untracked, n.within(r)...)
			}
		}
	}
	// Small mappings (data segments, TLS) are likelier than a heap to tell two visits apart, so they come first.
	slices.SortStableFunc(s.untracked, func(a, b linux.Range) int { return cmp.Compare(a.Len(), b.Len()) })
	return s, nil
}

// nearRegisters lists the writable pages that the registers point into, the stack first.
func (n *naming) nearRegisters(s *pageScan) (pages []linux.Addr) {
	sp := linux.Addr(n.regs.Rsp)
	candidates := []linux.Addr{sp, sp - 128, sp + linux.PageSize}
	for i := range 16 {
		candidates = append(candidates, linux.Addr(*n.regs.GPR(i)))
	}
	for _, a := range candidates {
		if s.holds(a) {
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

// hashWritten hashes every page that may have been written since the last moment, given those that scans have found.
// Two visits may differ in any one of them, so none is left out. Replay compares them in order.
func (n *naming) hashWritten(s *pageScan, found ...[]linux.Addr) []trace.Page {
	tracked := union(math.MaxInt, slices.Concat([][]linux.Addr{n.nearRegisters(s)}, found)...)
	if len(s.tracked) > 0 {
		n.Faults = time.Duration(len(tracked)) * faultCost
	}
	return HashPages(n.Mem, union(math.MaxInt, tracked, s.resident(math.MaxInt)))
}

func (n *naming) name() (*trace.Moment, error) {
	if err := n.findPause(); err != nil {
		return nil, err
	}
	s, err := n.startScan()
	if err != nil {
		return nil, err
	}
	defer s.pagemap.Close()
	if err := n.skipHoles(s, false); err != nil {
		return nil, err
	}
	earlier, busy := s.written(), s.resident(maxCompared)
	everywhere := s.narrow(earlier)
	if len(everywhere) > 0 || len(busy) > fewPages {
		s.changed()
		if _, err := n.runStretch(); err != nil {
			return nil, err
		}
		busy = append(s.written(), s.changed()...)
	}
	s.tracked = everywhere
	m := &trace.Moment{}
	for attempt := 0; ; attempt++ {
		copied := union(maxCopied, n.nearRegisters(s), busy)
		distinct, err := n.learn(m, s, copied)
		if err != nil {
			return nil, err
		}
		latest := s.written()
		busy = append(latest, busy...)
		// With nothing to tell two visits apart, either the thread spins in one
		// state, or we copied the wrong pages.
		if distinct || attempt == 2 || len(union(maxCopied, copied, latest)) == len(copied) {
			n.Spinning = n.Spinning || !distinct
			break
		}
	}
	if err := n.skipHoles(s, true); err != nil {
		return nil, err
	}
	m.Pages = n.hashWritten(s, busy, earlier)
	if diag.Moments {
		diag.Printf("thread %d: moment with code %x, %d words, %d lanes, %d pages: %s",
			n.t.Tid, m.Code, len(m.Words), len(m.Lanes), len(m.Pages), diag.Regs(n.regs))
	}
	return m, nil
}

// learn runs the thread for a stretch, then once round its loop, and fills in all of m but its pages.
// It reports whether anything told the last visit from the one before.
func (n *naming) learn(m *trace.Moment, s *pageScan, pages []linux.Addr) (distinct bool, err error) {
	var samples [3]*sample
	samples[0], err = n.takeSample(pages)
	if err != nil {
		return false, err
	}
	if _, err := n.runStretch(); err != nil {
		return false, err
	}
	for attempt := 0; samples[2] == nil; attempt++ {
		m.Code, err = n.reachSteadyAnchor(s)
		if err != nil {
			return false, err
		}
		samples[1], err = n.takeSample(pages)
		if err != nil {
			return false, err
		}
		if attempt == 3 { // no instruction here is run again soon, so visits are few
			samples[2] = samples[1]
			break
		}
		again, err := n.runTo(n.regs.PC(), maxLoopTime)
		if err != nil {
			return false, err
		}
		if again && slices.Equal(n.Mem.Peek(n.regs.PC(), len(m.Code)), m.Code) {
			samples[2], err = n.takeSample(pages)
			if err != nil {
				return false, err
			}
		}
	}
	m.Vector = HashVector(samples[2].xstate)
	return compare(m, pages, samples) || samples[1] == samples[2], nil
}

// inAgent reports whether the thread is on its way to a stop that we asked for.
func (n *naming) inAgent() bool { return agent.Region.Contains(n.regs.PC()) }

func (n *Namer) mode() patch.Mode { return patch.In(n.Arch) }
