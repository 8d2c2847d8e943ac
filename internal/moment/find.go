package moment

import (
	"slices"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/probe"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
	"github.com/reprise-dev/reprise/internal/x86/patch"
)

// SameRegs reports whether a and b agree in all that a program computes with.
func SameRegs(a, b *linux.Regs) bool {
	arch := a.Arch()
	for n := range arch.Registers() {
		if arch.Cut(*a.GPR(n)^*b.GPR(n)) != 0 {
			return false
		}
	}
	return a.Rip == b.Rip && (a.Eflags^b.Eflags)&linux.ProgramFlags == 0 && a.FsBase == b.FsBase
}

// arithmetic has the flags that many instructions leave undefined, and processors set as they like.
const arithmetic = 0x8d5

// holdsFlags reports whether r11 looks like the copy of the flags that a system call leaves there.
func holdsFlags(regs *linux.Regs) bool { return regs.R11&^arithmetic == 0x202 }

// Matches is SameRegs for a replay and its recording. On a foreign processor, the arithmetic flags may differ.
func Matches(now, then *linux.Regs, foreign bool) bool {
	regs := *now
	if foreign {
		regs.Eflags = regs.Eflags&^arithmetic | then.Eflags&arithmetic
		if holdsFlags(now) && holdsFlags(then) {
			regs.R11 = then.R11
		}
	}
	return SameRegs(&regs, then)
}

// Filter returns a probe's test for the given state, to run inside the process. See Matches for foreign.
func Filter(regs *linux.Regs, words, lanes []trace.Word, foreign bool) []byte {
	const r11 = 11
	// In writable code, the test would see the probe's own patch.
	patched := linux.Span(regs.PC(), patch.JmpLen)
	words = slices.DeleteFunc(slices.Clone(words), func(w trace.Word) bool { return patched.Overlaps(linux.Span(w.Addr, 8)) })
	test := probe.Test{Arch: regs.Arch()}
	first := min(len(words), 1)
	for _, w := range words[:first] {
		test.Word(w.Addr, w.Value)
	}
	for n := range test.Arch.Registers() {
		if n != r11 || !foreign || !holdsFlags(regs) {
			test.Reg(n, *regs.GPR(n))
		}
	}
	for _, w := range words[first:] {
		test.Word(w.Addr, w.Value)
	}
	for _, l := range lanes {
		test.Lane(int(l.Addr), l.Value)
	}
	return test.Code()
}

// Seeker recognises one moment.
type Seeker struct {
	Moment  *trace.Moment
	Regs    *linux.Regs
	Ignored IgnoredPages
	// Foreign is set on another model of processor than the one that recorded.
	Foreign bool
	// Ranking, if set, is told of every near match.
	Ranking *Ranking
	// Near counts the visits at which the general registers matched. Differs is the last page whose hash did not.
	Near    int
	Differs linux.Addr
	suspect int
}

// Probe returns a probe that stops t at the moment.
func (s *Seeker) Probe(t *tracee.Thread, mem *tracee.Memory) *probe.Probe {
	return &probe.Probe{
		At: s.Regs.PC(), Code: s.Moment.Code, Test: Filter(s.Regs, s.Moment.Words, s.Moment.Lanes, s.Foreign),
		Confirm: func(regs *linux.Regs) (bool, error) { return s.Arrived(t, mem, regs) },
	}
}

// Arrived reports whether the stopped thread is at the moment. No patch may be in place.
func (s *Seeker) Arrived(t *tracee.Thread, mem *tracee.Memory, regs *linux.Regs) (bool, error) {
	if !Matches(regs, s.Regs, s.Foreign) {
		return false, nil
	}
	xstate, err := t.Xstate()
	if err != nil {
		return false, err
	}
	s.Near++
	if HashVector(xstate) != s.Moment.Vector {
		return false, nil
	}
	pages := s.Ignored.without(s.Moment.Pages)
	if s.Ranking != nil {
		s.Ranking.add(mem, pages)
	}
	// The page that differed last time is the likeliest to differ again.
	if s.suspect < len(pages) && FirstDifferent(mem, pages[s.suspect:][:1]) == 0 {
		s.Differs = pages[s.suspect].Addr
		return false, nil
	}
	if i := FirstDifferent(mem, pages); i >= 0 {
		s.suspect, s.Differs = i, pages[i].Addr
		return false, nil
	}
	return true, nil
}

// FirstDifferent returns the index of the first page whose hash is not the one given, or -1.
func FirstDifferent(mem *tracee.Memory, pages []trace.Page) int {
	const batch = 256
	for done := 0; done < len(pages); done += batch {
		list := make([]linux.Addr, 0, batch)
		for _, p := range pages[done:min(done+batch, len(pages))] {
			list = append(list, p.Addr)
		}
		same := 0
		mem.Pages(list, func(i int, data []byte) {
			if i == same && Hash(data) == pages[done+i].Hash {
				same++
			}
		})
		if same < len(list) {
			return done + same
		}
	}
	return -1
}
