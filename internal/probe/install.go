package probe

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/tracee"
	"github.com/reprise-dev/reprise/internal/x86/patch"
)

// hot is the number of stops at an address after which its region gets a faster kind of entry.
const hot = 32

// probeSet is a set of probes while it is in place.
type probeSet struct {
	*Engine
	probes    []*Probe
	regions   []*region
	debugRegs []tracee.DebugReg // the caller's watches, then ours
	watches   int
	leftRep   bool // the thread was taken out of a copy in the midst of a rep instruction
}

func (s *probeSet) addDebugReg(at linux.Addr) bool {
	if len(s.debugRegs) == tracee.NumDebugRegs {
		return false
	}
	s.debugRegs = append(s.debugRegs, tracee.DebugReg{Access: tracee.Execute, Addr: at, Len: 1})
	return true
}

// plan groups the probes into regions.
func (s *probeSet) plan() error {
	var order []int
	for i, p := range s.probes {
		if p.Code == nil || bytes.Equal(s.Mem.Peek(p.At, len(p.Code)), p.Code) {
			order = append(order, i)
		} else if !s.addDebugReg(p.At) { // a JIT has yet to write it
			return errNoDebugReg
		}
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(s.probes[a].At, s.probes[b].At) })
	for len(order) > 0 {
		r := &region{arch: s.Arch, at: s.probes[order[0]].At}
		r.code = s.Mem.Peek(r.at, 32)
		within := func(n int) (count int) {
			for count < len(order) && s.probes[order[count]].At < r.at+linux.Addr(n) {
				count++
			}
			return count
		}
		span, fits := s.mode().Displaced(r.code)
		r.probes = order[:within(patch.JmpLen)]
		hardware := true
		for _, i := range r.probes {
			offset := int(s.probes[i].At - r.at)
			fits = fits && (offset == 0 || offset < span.Len && slices.Contains(span.Interior, offset))
			hardware = hardware && s.probes[i].PreferHardware
		}
		// A patch in code that the program reads would spoil the replay, so patch only after very many stops.
		hardware = hardware && s.visits[r.at] < 256*hot || s.unwritable[r.at]
		r.span = span
		if !fits || hardware || s.sideEntries[r.at] >= hot {
			r.probes, r.span, r.entry = order[:within(1)], patch.Span{Len: 1}, byBreakpoint
			// Where no jump fits, a hot loop can still run from a copy.
			var looping bool
			if s.visits[r.at] >= hot {
				_, looping = s.loopAround(r.at)
			}
			if (hardware || looping) && s.addDebugReg(r.at) {
				r.entry = byDebugReg
			}
		}
		order = order[len(r.probes):]
		if r.entry == byDebugReg {
			s.includeLoop(r)
		}
		if len(r.code) > 0 { // unmapped code cannot run before the next system call
			s.regions = append(s.regions, r)
		}
	}
	s.bypassOtherCode()
	return nil
}

// prepare writes the copies and loads the counters.
func (s *probeSet) prepare(regs *linux.Regs) error {
	if len(s.slots) > maxSlots+len(s.probes) {
		if err := s.inject(regs, s.Evict(linux.Range{End: ^linux.Addr(0)})); err != nil {
			return err
		}
	}
	for _, r := range s.regions {
		size := uint64(256 + 16*r.span.Len) // a moved instruction can grow that much
		for _, i := range r.probes {
			size += uint64(len(s.probes[i].Test)) + 128
			if s.Arch == linux.I386 {
				size += narrowRoom
			}
		}
		at, err := s.allocate(r, size, regs)
		if err != nil && r.entry == byJump && !tracee.Gone(err) {
			s.sideEntries[r.at] = hot
			s.regions, s.debugRegs = nil, s.debugRegs[:s.watches]
			if err := s.plan(); err != nil {
				return err
			}
			return s.prepare(regs)
		}
		if err != nil {
			return err
		}
		r.build(at, s.probes)
		if err := s.Mem.Write(at, r.copied); err != nil {
			return err
		}
	}
	data := make([]byte, 8, 8+8*len(s.probes))
	for _, p := range s.probes {
		data = le.AppendUint64(data, p.Skip+1)
	}
	return s.Mem.Write(lastPassed.Addr(), data)
}

// arm patches the program's code.
func (s *probeSet) arm() error {
	for _, r := range s.regions {
		switch r.entry {
		case byJump:
			r.written, _ = patch.Jmp(r.at, r.copyAt)
		case byBreakpoint:
			r.written = []byte{int3}
		}
		if err := s.Mem.Write(r.at, r.written); err != nil {
			// Even a tracer cannot write to a shared mapping that is read-only.
			r.written = nil
			if s.unwritable[r.at] {
				return fmt.Errorf("cannot patch the code at %v, and no debug register is free: %w", r.at, err)
			}
			s.unwritable[r.at] = true
			return reinstall{}
		}
	}
	return s.Thread.SetDebugRegs(s.debugRegs...)
}

// disarm restores the program's code, unless the program has replaced it.
func (s *probeSet) disarm() error {
	for _, r := range s.regions {
		if n := len(r.written); n > 0 && bytes.Equal(s.Mem.Peek(r.at, n), r.written) {
			if err := s.Mem.Write(r.at, r.code[:n]); err != nil {
				return err
			}
		}
		r.written = nil
	}
	return nil
}

// collect reads the counters back, and returns the probe that passed last, if any did.
func (s *probeSet) collect() (last *Probe, err error) {
	if len(s.regions) == 0 {
		return nil, nil
	}
	data := make([]byte, 8+8*len(s.probes))
	if err := s.Mem.Read(lastPassed.Addr(), data); err != nil {
		return nil, err
	}
	for i, p := range s.probes {
		left := le.Uint64(data[8+8*i:])
		p.Passes += p.Skip + 1 - left
		p.Skip = max(left, 1) - 1
	}
	if i := int(le.Uint32(data)); i > 0 && i <= len(s.probes) {
		last = s.probes[i-1]
	}
	return last, nil
}
