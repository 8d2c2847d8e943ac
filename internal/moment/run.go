package moment

import (
	"bytes"
	"slices"
	"time"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/probe"
	"github.com/reprise-dev/reprise/internal/tracee"
	"github.com/reprise-dev/reprise/internal/x86/patch"
)

// ownTrap reads the registers after a stop that we caused, and makes any other stop an error.
func (n *naming) ownTrap(stop tracee.Stop) error {
	var info tracee.Siginfo
	if stop.IsTrap() {
		if err := n.t.Siginfo(&info); err != nil {
			return err
		}
	}
	if byUs := info.IsFault() && info.Code() != tracee.CodeKernel; !byUs {
		return Diverted{stop}
	}
	return n.t.Regs(n.regs)
}

// run resumes the thread for a time, and reports whether a debug register stopped it sooner.
func (n *naming) run(limit time.Duration) (hit bool, err error) {
	stop, err := n.t.RunUntil(tracee.Now() + limit)
	switch {
	case err != nil:
		return false, err
	case stop.Kind == tracee.Interrupted:
		return false, n.t.Regs(n.regs)
	}
	return true, n.ownTrap(stop)
}

// runStretch lets the thread have about a stretch of processor time, however busy the machine is.
// It reports whether a debug register stopped it sooner.
func (n *naming) runStretch() (hit bool, err error) {
	for limit := stretch; ; limit *= 2 {
		before := n.pid.CPUTime()
		if hit, err := n.run(limit); hit || err != nil || n.pid.CPUTime()-before > stretch*2/3 || limit > time.Second {
			return hit, err
		}
	}
}

// setRegs stands in for Park, which would make a stop before the next instruction look like a point in the trace.
func (n *naming) setRegs() error {
	n.regs.OrigRax = tracee.Ran
	return n.t.SetRegs(n.regs)
}

// runTo runs the thread to its next arrival at pc, and reports whether that came in time.
func (n *naming) runTo(pc linux.Addr, limit time.Duration) (bool, error) {
	if n.regs.PC() == pc {
		n.regs.Eflags |= linux.FlagResume // or the breakpoint fires at once
		if err := n.setRegs(); err != nil {
			return false, err
		}
	}
	if err := n.t.SetDebugRegs(tracee.DebugReg{Access: tracee.Execute, Addr: pc, Len: 1}); err != nil {
		return false, err
	}
	for ; ; limit *= 2 {
		before := n.pid.CPUTime()
		arrived, err := n.run(limit)
		if err != nil {
			return false, err
		}
		if arrived || n.pid.CPUTime()-before > min(limit, maxLoopTime)/2 || limit > time.Second {
			return arrived, n.t.SetDebugRegs()
		}
	}
}

// step runs one instruction, by other means where a single step would leave a mark or take too long.
func (n *naming) step(inst patch.Inst, decoded bool) error {
	switch {
	case !decoded || n.inAgent() || inst.Kind == patch.Syscall || inst.Kind == patch.Trap:
		_, err := n.run(stretch)
		return err
	case probe.RunsWhole(inst):
		_, err := n.runTo(n.regs.PC()+linux.Addr(inst.Len), 10*time.Millisecond)
		return err
	}
	stop, err := n.t.Step(0)
	if err != nil {
		return err
	}
	return n.ownTrap(stop)
}

// findPause notes whether the thread is in a spin-wait. An interrupt nearly always lands just after
// a pause, which is slow. Only running it shows that those bytes are not the end of another instruction.
func (n *naming) findPause() error {
	at := n.regs.PC() - linux.Addr(len(patch.PauseCode))
	if string(n.Mem.Peek(at, len(patch.PauseCode))) != patch.PauseCode || n.Ours(linux.Span(at, 1)) {
		return nil
	}
	again, err := n.runTo(at, maxLoopTime)
	if again {
		n.Spinning, n.Pause = true, at
	}
	return err
}

// runToWriter lets a thread in writable code run on a little, and reports whether it has stopped because it rewrote
// that code. Replay would have to stop at each such write to a moment's code, so the writer is a better place for one.
func (n *naming) runToWriter(s *pageScan) (bool, error) {
	const word = 8
	if !s.holds(n.regs.PC()) || n.inAgent() {
		return false, nil
	}
	around := linux.Span(n.regs.PC()&^(word-1)-word, word*tracee.NumDebugRegs)
	if err := n.t.SetDebugRegs(tracee.Cover(around, tracee.Write)...); err != nil {
		return false, err
	}
	wrote, err := n.runStretch()
	if err != nil {
		return false, err
	}
	return wrote, n.t.SetDebugRegs()
}

// reachSteadyAnchor is reachAnchor, but avoids code that it sees being rewritten.
func (n *naming) reachSteadyAnchor(s *pageScan) ([]byte, error) {
	const mostTries = 4
	for tries := 1; ; tries++ {
		watched := s.holds(n.regs.PC())
		wrote, err := n.runToWriter(s)
		if err != nil {
			return nil, err
		}
		code, err := n.reachAnchor(wrote)
		if err != nil || !s.holds(n.regs.PC()) || watched && !wrote || tries == mostTries {
			return code, err
		}
	}
}

// reachAnchor steps to an instruction that replay can put a jump on, and
// returns the bytes that the jump would displace. In a hurry, it takes the first that will do.
func (n *naming) reachAnchor(hurry bool) ([]byte, error) {
	// After this many steps, settle for short instructions; after four times as many, for anything.
	const enoughSteps = 12
	entered := map[linux.Addr]bool{} // by a branch
	for steps := 0; ; steps++ {
		pc := n.regs.PC()
		code := n.Mem.Peek(pc, 32)
		inst, decoded := n.mode().Decode(code)
		span, fits := n.mode().Displaced(code)
		if bytes.HasPrefix(code, []byte(patch.PauseCode)) && !n.Ours(linux.Span(pc, 1)) {
			n.Spinning, n.Pause = true, pc
		}
		// A counter on the pause would cover the thread's next instruction.
		covered := n.Pause < pc && pc < n.Pause+patch.JmpLen && steps < 4*enoughSteps
		size := max(span.Len, patch.JmpLen)
		if decoded && len(code) >= size && !covered && !n.inAgent() && !n.Ours(linux.Span(pc, uint64(size))) {
			// Garbage collectors read and rewrite the addresses within compiled code.
			stable := inst.Kind == patch.Plain && !inst.WideImmediate
			notEntered := fits
			for _, offset := range span.Interior {
				notEntered = notEntered && !entered[pc+linux.Addr(offset)]
			}
			short := notEntered && (hurry || steps >= enoughSteps) && (stable || entered[pc]) &&
				(steps >= 3*enoughSteps || !n.branchesInto(pc, span))
			if fits && stable && inst.Len >= patch.JmpLen || short || patch.Movable(inst) && steps >= 4*enoughSteps {
				return code[:size], nil
			}
		}
		if err := n.step(inst, decoded); err != nil {
			return nil, err
		}
		if n.regs.PC() != pc+linux.Addr(inst.Len) {
			entered[n.regs.PC()] = true
		}
	}
}

// branchesInto reports whether a branch nearby, which these few steps may not have taken, seems to lead into the span at pc.
// Replay would have to stop at every visit to such a place.
func (n *naming) branchesInto(pc linux.Addr, span patch.Span) bool {
	const reach = 512
	for _, start := range []linux.Addr{pc - reach, pc.PageDown()} { // the page before may be missing
		if code := n.Mem.Peek(start, int(pc-start)+reach); len(code) > 0 {
			return slices.ContainsFunc(span.Interior, func(offset int) bool { return patch.MayBranchTo(code, int(pc-start)+offset) })
		}
	}
	return false
}
