// Package probe runs a replayed thread with tests and counters on any of its
// instructions. They run inside the process, at nanoseconds a visit, from
// copies of the code. Whenever a run ends, the thread stands at an instruction
// of the original code, which it has not yet visited, and no patch remains.
package probe

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/tracee"
	"github.com/reprise-dev/reprise/internal/x86/patch"
)

// Probe is a breakpoint with a condition and an ignore count. A visit is the thread being about
// to run the instruction at At, and it passes if Test allows. Probes on one instruction run in order.
type Probe struct {
	At linux.Addr
	// Code, if set, must stand at At for a visit to matter.
	Code []byte
	// Test, if set, is code that leaves 0 in rcx if a visit passes. It may change rax and rcx only.
	Test []byte
	// Skip is the number of passes still to be let through without a stop.
	Skip uint64
	// Confirm, if set, decides in the tracer whether a visit that passed Test ends the run.
	// It sees the program's memory unpatched. Skip and Passes do not apply to such a probe.
	Confirm func(*linux.Regs) (bool, error)
	// Seen, if set, is told of each pass, which costs far less than ending the run, and says whether
	// to end it. The program's code is patched meanwhile. Passes then counts visits that fail Test too.
	Seen func() (stop bool, err error)
	// PreferHardware chooses a debug register over a patch, for code that may be read or rewritten.
	PreferHardware bool
	// Patched says whether the program's code held a patch for it when the last run ended.
	Patched bool
	// Passes counts its passes.
	Passes uint64
	// Latest orders probes by their last pass: the highest passed last.
	Latest uint64
	// Unranked leaves it out of that order.
	Unranked bool

	mayFault bool
}

// Forever is a Skip that never runs out.
const Forever = 1 << 62

// Reason says why a run ended.
type Reason uint8

// The reasons.
const (
	Hit     Reason = iota + 1 // Probe passed
	Stepped                   // one instruction ran
	Watched                   // the last instruction set off Fired
	Called                    // the thread entered a system call
	Faulted                   // an instruction raised Signal
	Paused                    // the deadline came, or the tracer was woken
)

// Outcome is how a run ended.
type Outcome struct {
	Reason Reason
	Probe  *Probe
	Fired  uint8 // a bit for each watch
	Signal unix.Signal

	addr linux.Addr // of a fault
}

// reinstall tells Run to put the probes in place anew, after one unpatched step if step is set.
type reinstall struct{ step bool }

func (reinstall) Error() string { return "the probes must be put in place again" }

// Run resumes the thread from regs, which it keeps current. There may be up to eight
// watches, if those beyond the debug registers can be made up for by watches of writes.
func (e *Engine) Run(regs *linux.Regs, probes []*Probe, watches []tracee.DebugReg, deadline time.Duration) (out Outcome, err error) {
	defer func() { err = cmp.Or(err, e.giveBack(regs)) }()
	if len(probes) > MaxProbes {
		return Outcome{}, fmt.Errorf("more than %d breakpoints", MaxProbes)
	}
	for room := tracee.NumDebugRegs; ; room-- {
		switch s, ok := e.share(watches, room); {
		case !ok:
			return Outcome{}, errNoDebugReg
		case len(s.protected) > 0:
			out, err = e.runProtected(regs, probes, watches, s, deadline)
		default:
			out, err = e.runProbes(regs, probes, watches, deadline)
		}
		if !errors.Is(err, errNoDebugReg) {
			return out, err
		}
	}
}

func (e *Engine) runProbes(regs *linux.Regs, probes []*Probe, watches []tracee.DebugReg, deadline time.Duration) (Outcome, error) {
	for {
		s := &probeSet{Engine: e, probes: probes, debugRegs: slices.Clip(watches), watches: len(watches)}
		if err := s.plan(); err != nil {
			return Outcome{}, err
		}
		if len(s.regions) > 0 {
			if err := s.prepare(regs); err != nil {
				return Outcome{}, err
			}
		}
		out, err := s.run(regs, deadline)
		for i, p := range probes {
			p.Patched = slices.ContainsFunc(s.regions, func(r *region) bool { return r.entry != byDebugReg && slices.Contains(r.probes, i) })
		}
		last, collectErr := s.collect()
		if last != nil {
			for _, p := range probes {
				last.Latest = max(last.Latest, p.Latest+1)
			}
		}
		if err := errors.Join(s.disarm(), collectErr); err != nil {
			return Outcome{}, err
		}
		var redo reinstall
		if !errors.As(err, &redo) {
			if err == nil && (out.Reason == Paused || out.Reason == Watched) {
				return s.finishRep(regs, watches, out)
			}
			return out, err
		}
		if redo.step {
			if out, err := e.Step(regs, watches); err != nil || out.Reason != Stepped {
				return out, err
			}
		}
	}
}

// enter moves a thread that stands within a region to the same place in its copy.
func (s *probeSet) enter(regs *linux.Regs) error {
	pc := regs.PC()
	for _, r := range s.regions {
		for _, place := range r.places {
			if place.Old == pc && pc < r.at+linux.Addr(r.span.Len) {
				regs.Rip = uint64(place.New)
				return nil
			}
		}
		if r.entry == byJump && pc > r.at && pc < r.at+patch.JmpLen {
			return reinstall{step: true}
		}
	}
	return nil
}

// leave moves a thread out of a copy if it can, and reports whether it is then outside all of them.
// After a fault, or at a rep, the thread is within the instruction that follows a place.
func (s *probeSet) leave(regs *linux.Regs, faulted bool) bool {
	for _, r := range s.regions {
		if !r.holds(regs.PC()) {
			continue
		}
		within := faulted || s.atRep(regs)
		for _, place := range slices.Backward(r.places) {
			if place.New == regs.PC() || within && place.New < regs.PC() {
				s.leftRep = !faulted && place.New < regs.PC()
				regs.Rip = uint64(place.Old)
				return true
			}
		}
		return false
	}
	return true
}

// resume runs or single-steps the thread to its next stop, and keeps regs current.
func (s *probeSet) resume(regs *linux.Regs, stepping bool, deadline time.Duration) (stop tracee.Stop, err error) {
	t := s.Thread
	if err := t.Park(regs); err != nil {
		return stop, err
	}
	if stepping {
		stop, err = t.Step(0)
	} else {
		stop, err = t.RunUntil(deadline)
	}
	if err == nil && stop.Dying() {
		err = errors.New("a replayed process was killed from outside, perhaps for lack of memory")
	}
	if err != nil {
		return stop, err
	}
	err = t.Regs(regs)
	var info tracee.Siginfo
	if stop.Signal == unix.SIGSYS && t.Siginfo(&info) == nil && info.IsTrappedCall() {
		stop.Kind = tracee.CallEntered
		info.TrappedEntry(regs)
	}
	return stop, err
}

func (s *probeSet) run(regs *linux.Regs, deadline time.Duration) (Outcome, error) {
	if err := s.enter(regs); err != nil {
		return Outcome{}, err
	}
	if err := s.arm(); err != nil {
		return Outcome{}, err
	}
	regs.Eflags |= linux.FlagResume // a hardware breakpoint at this address must not fire again
	var due Outcome                 // to report once the thread is out of a copy
	for {
		stop, err := s.resume(regs, due.Reason != 0, deadline)
		switch {
		case err != nil:
			return due, err
		case stop.Kind == tracee.CallEntered:
			return Outcome{Reason: Called}, nil
		case stop.Kind == tracee.Interrupted:
			due.Reason = Paused
		case stop.Kind == tracee.Signalled:
			out, err := s.onSignal(regs, &due, due.Reason != 0)
			out.Fired |= due.Fired
			if err != nil || out.Reason != 0 {
				return out, err
			}
		}
		if due.Reason != 0 && s.leave(regs, false) {
			return due, nil
		}
	}
}

func (s *probeSet) onSignal(regs *linux.Regs, due *Outcome, stepping bool) (Outcome, error) {
	var info tracee.Siginfo
	if err := s.Thread.Siginfo(&info); err != nil || !info.IsFault() {
		return Outcome{}, err // a signal from outside is no part of the replay
	}
	pc, sig := regs.PC(), info.Signal()
	if sig == unix.SIGTRAP && info.Code() != tracee.CodeKernel {
		fired, err := s.Thread.FiredDebugRegs()
		if err == nil && fired == 0 && !stepping { // the program's own trap flag, or icebp
			return Outcome{Reason: Faulted, Signal: sig}, nil
		}
		if watched := fired & (1<<s.watches - 1); watched != 0 {
			due.Reason, due.Fired = Watched, due.Fired|watched
		}
		if err == nil && fired>>s.watches != 0 && due.Reason == 0 {
			s.visits[pc]++
			err = reinstall{}
		}
		return Outcome{}, err
	}
	for _, r := range s.regions {
		switch {
		case sig == s.sideEntrySignal() && r.entry == byJump && pc > r.at && pc < r.at+patch.JmpLen:
			s.sideEntries[r.at]++
			return Outcome{}, reinstall{}
		case sig == unix.SIGTRAP && r.entry == byBreakpoint && pc == r.at+1:
			s.visits[r.at]++
			if s.visits[r.at] == hot {
				regs.Rip = uint64(r.at)
				return Outcome{}, reinstall{}
			}
			regs.Rip = uint64(r.copyAt)
			return Outcome{}, nil
		}
		for _, condition := range r.conditions {
			if condition.Contains(pc) {
				regs.Rip, regs.Rcx = uint64(condition.End), 0
				return Outcome{}, nil
			}
		}
		for _, trap := range r.traps {
			if sig == unix.SIGTRAP && trap.after == pc {
				return s.onTrap(regs, trap)
			}
		}
	}
	s.leave(regs, true)
	return Outcome{Reason: Faulted, Signal: sig, addr: info.Addr()}, nil
}

func (s *probeSet) onTrap(regs *linux.Regs, trap trap) (Outcome, error) {
	resume := s.leaveTrap(regs, trap)
	if trap.probe < 0 {
		return Outcome{}, reinstall{step: true}
	}
	p := s.probes[trap.probe]
	if p.Seen != nil {
		if _, err := s.collect(); err != nil {
			return Outcome{}, err
		}
		if stop, err := p.Seen(); !stop || err != nil {
			resume()
			return Outcome{}, err
		}
	}
	if p.Confirm != nil {
		if err := s.disarm(); err != nil {
			return Outcome{}, err
		}
		sure, err := p.Confirm(regs)
		if err != nil {
			return Outcome{}, err
		}
		if !sure {
			resume()
			return Outcome{}, s.arm()
		}
	}
	return Outcome{Reason: Hit, Probe: p}, nil
}

// Step runs one instruction with no probe in place. A rep instruction counts as one.
func (e *Engine) Step(regs *linux.Regs, watches []tracee.DebugReg) (out Outcome, err error) {
	s := &probeSet{Engine: e, debugRegs: slices.Clip(watches), watches: len(watches)}
	inst, ok := e.mode().Decode(e.Mem.Peek(regs.PC(), 16))
	stepping := !ok || !RunsWhole(inst) && inst.Kind != patch.Syscall
	var trapAt linux.Addr
	if next := regs.PC() + linux.Addr(inst.Len); ok && RunsWhole(inst) && !s.addDebugReg(next) {
		trapAt = next
		code := e.Mem.Peek(next, 1)
		if err := e.Mem.Write(next, []byte{int3}); err != nil {
			return out, fmt.Errorf("cannot patch the code at %v, and no debug register is free: %w", next, err)
		}
		defer func() { err = errors.Join(err, e.Mem.Write(next, code)) }()
	}
	if err := e.Thread.SetDebugRegs(s.debugRegs...); err != nil {
		return out, err
	}
	for start := regs.PC(); ; {
		stop, err := s.resume(regs, stepping, tracee.Never)
		if err != nil || stop.Kind == tracee.CallEntered {
			return Outcome{Reason: Called}, err
		}
		if stop.Kind != tracee.Signalled || !tracee.Faults.Has(stop.Signal) {
			continue
		}
		if trapAt != 0 && regs.PC() == trapAt+1 {
			regs.Rip--
		} else if fault, err := s.onSignal(regs, &out, true); fault.Reason != 0 || err != nil && !errors.As(err, &reinstall{}) {
			return fault, err
		}
		if stepping || regs.PC() != start {
			if out.Reason == 0 {
				out.Reason = Stepped
			}
			return out, nil
		}
	}
}
