package replay

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/diag"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/moment"
	"github.com/reprise-dev/reprise/internal/probe"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
	"github.com/reprise-dev/reprise/internal/x86/patch"
)

const (
	syscallLen = 2
	// A thread has diverged if it runs for minTimeout more than timeoutFactor times its recorded time.
	timeoutFactor = 50
	minTimeout    = 30 * time.Second
	nearTimeout   = time.Second // in place of minTimeout, once a visit has nearly matched
	// maxRewinds is how often seeks in one page of code start over before they prefer a debug register to a patch.
	maxRewinds = 3
)

// Control says what, short of the next event, ends a run.
type Control struct {
	Probes  []*probe.Probe
	Watches []tracee.DebugReg
	// LargeWatches says which of Watches stand for whole ranges.
	LargeWatches probe.LargeWatches
	Step         bool
	// UntilCall, if not 0, ends the run when this many bytes of the event's calls are consumed.
	UntilCall uint32
	// Deadline is on tracee.Now's clock; 0 means none.
	Deadline time.Duration
	// Through lets the run go through events that need no stop, as far as the point of this one.
	// It does so only with no Step and no large watch, and among the threads of one process.
	Through trace.Seq
	// Planted, if set, reports whether the caller has put an int3 at an address. One that is run ends the run with a Hit, before it.
	Planted func(linux.Addr) bool
}

// ErrRewind means that the search for a moment went wrong, as when the program read code that
// a probe had patched. The machine is now unusable, but an earlier one will avoid the mistake.
var ErrRewind = errors.New("the replay must resume from an earlier state")

// hint is what earlier attempts have learned about seeking one moment.
type hint struct {
	accesses int             // how often the program touches the moment's code before the moment
	ranking  *moment.Ranking // set once it has been missed
	accepted bool
}

// run is one call of Machine.Run.
type run struct {
	*Machine
	*Control
	space  *Space
	thread *Thread
	// due is the outcome to report once the thread is out of the agent and its stubs.
	due probe.Outcome
}

// AtPoint reports whether the next event's thread needs to run no further.
func (m *Machine) AtPoint() (bool, error) {
	e := m.Next
	if m.Arrived || e.Point == trace.Here {
		m.Arrived = true
		return true, nil
	}
	s, t := m.Current()
	if t == nil || e.Point != trace.AfterCalls && e.Regs == nil || e.Point == trace.AtMoment && e.Moment == nil {
		return false, m.damaged("it is incomplete")
	}
	if err := s.load(t); err != nil {
		return false, err
	}
	if !m.started {
		m.start()
		if s.hasCalls || len(e.Calls) > 0 {
			s.hasCalls = len(e.Calls) > 0
			if err := s.agent.Load(e.Calls); err != nil {
				return false, err
			}
		}
	}
	err := m.consumeVisits(s, t)
	switch {
	case err != nil, int(m.Consumed) < len(e.Calls):
	case e.Point == trace.AfterCalls:
		m.Arrived, err = true, m.checkRegs(t)
	case e.Point == trace.AtMoment:
		m.seeker.Ranking = m.hints[e.Seq].ranking
		m.Arrived, err = m.seeker.Arrived(s.live, s.mem, &t.Regs)
	}
	return m.Arrived, err
}

func (m *Machine) start() {
	m.started, m.seeker = true, moment.Seeker{Moment: m.Next.Moment, Regs: m.Next.Regs, Ignored: m.ignored, Foreign: m.foreign}
}

// Run takes the next event's thread to the event's point, where it sets
// Arrived, unless c ends the run sooner. The zero Outcome means that nothing else happened.
// With c.Through, another event may be the next by then, and its thread need not have arrived.
func (m *Machine) Run(c *Control) (probe.Outcome, error) {
	r := run{Machine: m, Control: c}
	r.space, r.thread = m.Current()
	for before := m.Consumed; ; {
		if at, err := m.AtPoint(); at || err != nil {
			return r.due, err
		}
		if before < c.UntilCall && c.UntilCall <= m.Consumed && r.due.Reason == 0 {
			r.due.Reason = probe.Stepped
		}
		if r.due.Reason != 0 && !r.inAgent() {
			return r.due, nil
		}
		if r.planStretch() {
			if between, err := r.runStretch(); between || err != nil {
				return r.due, err
			}
		} else if err := r.runOnce(); err != nil {
			return probe.Outcome{}, err
		}
	}
}

func (r *run) inAgent() bool { return inAgent(&r.thread.Regs) }

// runOnce resumes the thread until it next stops.
func (r *run) runOnce() (err error) {
	e, s, regs := r.Next, r.space, &r.thread.Regs
	r.ran, s.engine.LargeWatches = true, r.LargeWatches
	if left := uint32(len(e.Calls)); r.Consumed < left && !r.inAgent() {
		until := uint32(0)
		if r.UntilCall > r.Consumed {
			until = r.UntilCall
		} else if e.Point == trace.AfterCalls || e.Point == trace.AtMoment {
			until = left
		}
		if next, ok := s.uncounted(e, r.Consumed+callSize(e, r.Consumed), r.Probes); ok && (until == 0 || next < until) {
			until = next
		}
		if err := s.agent.StopAt(until); err != nil {
			return err
		}
	}
	var out probe.Outcome
	switch visit, counts := r.nextVisit(); {
	case r.inAgent():
		out, err = s.finishAgent(regs, r.Watches)
	case r.Step || diag.Steps(uint64(e.Seq)):
		if diag.Steps(uint64(e.Seq)) {
			diag.Printf("event %d, thread %d: %s", e.Seq, e.Tid, diag.Regs(regs))
		}
		if err = errors.Join(s.removeDetours(linux.Span(regs.PC(), 1)), r.countStep()); err == nil {
			out, err = s.engine.Step(regs, r.Watches)
		}
	case counts && !s.hasCounter(visit.At, r.Probes):
		out, err = r.runCounting(visit)
	default:
		out, err = r.runProbed()
	}
	if err != nil {
		return err
	}
	return r.interpret(out)
}

// runProbed runs the thread with the caller's probes, after any of our own.
func (r *run) runProbed(own ...*probe.Probe) (out probe.Outcome, err error) {
	e, s := r.Next, r.space
	probes, watches, deadline := append(own, r.Probes...), r.Watches, r.deadline()
	goal := r.cpuidAhead(s)
	if goal != nil {
		probes = append([]*probe.Probe{goal}, probes...)
	}
	if e.Point == trace.AtMoment && int(r.Consumed) == len(e.Calls) {
		goal = r.seeker.Probe(s.live, s.mem)
		h := r.hints[e.Seq]
		goal.PreferHardware = r.accesses > 0 || r.rewinds[goal.At.PageDown()] >= maxRewinds
		guards, free := tracee.Cover(linux.Span(goal.At, patch.JmpLen), tracee.ReadOrWrite), tracee.NumDebugRegs-len(watches)
		if s.Generated(goal.At) || h.accesses > 0 || goal.PreferHardware { // The guards matter here, so watches of writes make way.
			free = max(tracee.NumDebugRegs-1-len(slices.DeleteFunc(slices.Clone(watches), isWriteWatch)), 0)
		}
		watches = append(slices.Clip(watches), guards[:min(len(guards), max(free, 0))]...)
		if r.accesses >= h.accesses {
			probes = append([]*probe.Probe{goal}, probes...)
		}
	}
	if err := r.clearWayForProbes(); err != nil {
		return out, err
	}
	if out, err = s.engine.Run(&r.thread.Regs, probes, watches, deadline); err != nil {
		return out, err
	}
	if out.Fired>>len(r.Watches) != 0 {
		r.accesses++
		if s.engine.Touched(goal.At); goal.Patched {
			h := r.hints[e.Seq]
			h.accesses = r.accesses
			r.hints[e.Seq] = h
			r.rewinds[goal.At.PageDown()]++
			return out, ErrRewind
		}
		out.Fired &= 1<<len(r.Watches) - 1
		if out.Fired == 0 && out.Reason == probe.Watched {
			out.Reason = probe.Stepped
		}
	}
	if out.Reason == probe.Hit && out.Probe == goal {
		r.Arrived, out.Reason, out.Probe = true, probe.Stepped, nil
		if out.Fired != 0 {
			out.Reason = probe.Watched
		}
	}
	if out.Reason == probe.Paused && tracee.Now() >= deadline {
		if r.overran() {
			return out, r.diverged("kept running")
		}
		if deadline != r.Deadline {
			out.Reason = probe.Stepped // only the periodic check above
		}
	}
	return out, nil
}

func isWriteWatch(w tracee.DebugReg) bool { return w.Access == tracee.Write }

// overran reports whether the thread has run far longer than when it was recorded. It goes
// by processor time, which a busy machine does not stretch, and leaves out a debugger's probes.
func (r *run) overran() bool {
	live := r.space.live
	now := live.Tid.CPUTime()
	if r.timed == live && len(r.Probes) == 0 && len(r.Watches) == 0 {
		r.spent += now - r.timedAt
	}
	r.timed, r.timedAt = live, now
	timeout := minTimeout
	// After a near match the thread is probably past the moment, so give up sooner if a retry could help.
	if h := r.hints[r.Next.Seq]; r.seeker.Near > 0 && !h.accepted && (h.ranking == nil || h.ranking.Decided()) {
		timeout = nearTimeout
	}
	return r.spent > timeout+timeoutFactor*time.Duration(max(r.Next.Time-r.space.lastTime, r.Next.Ahead))
}

// interpret acts on why the thread stopped.
func (r *run) interpret(out probe.Outcome) (err error) {
	e, s, regs := r.Next, r.space, &r.thread.Regs
	if len(e.Calls) > 0 {
		r.Consumed, err = s.agent.Used()
		if err != nil {
			return err
		}
	}
	if out.Reason == probe.Faulted && out.Signal == unix.SIGTRAP && r.Planted != nil && r.Planted(regs.PC()-1) {
		regs.Rip--
		out = probe.Outcome{Reason: probe.Hit}
	}
	if out.Fired != 0 {
		r.due = probe.Outcome{Reason: probe.Watched, Fired: r.due.Fired | out.Fired}
	}
	if r.Step && r.due.Reason == 0 {
		r.due.Reason = probe.Stepped
	}
	if int(r.Consumed) < len(e.Calls) && regs.PC() != agent.Trapped {
		if entered, err := s.enterAgent(regs, out); entered || err != nil {
			return err
		}
	}
	switch out.Reason {
	case probe.Called:
		return r.onCall()
	case probe.Faulted:
		s.hideCounterFault(regs)
		return r.onFault(out)
	case probe.Hit:
		r.due = out
	case probe.Paused:
		if r.due.Reason == 0 {
			r.due = out
		}
	}
	for r.due.Reason != 0 && !r.inAgent() {
		if left, err := s.leaveStub(regs); left || err != nil {
			return err
		}
		if _, err := s.engine.Step(regs, nil); err != nil {
			return err
		}
	}
	return nil
}

func (r *run) onCall() error {
	e, s, regs := r.Next, r.space, &r.thread.Regs
	switch {
	case regs.PC() == agent.Trapped:
		frame, err := s.agent.Leave(regs)
		if err != nil {
			return err
		}
		if frame.Mismatch {
			return r.diverged(fmt.Sprintf("made %s at %v", linux.FormatCall(regs.Rax, regs.Args(), nil), frame.Site))
		}
		return nil
	case regs.CallArch() == linux.I386 && r.Trace.Format == 1: // that release gave this with no event
		noCall := -int64(unix.ENOSYS)
		regs.Rax = uint64(noCall)
		return nil
	case e.Point != trace.AtSyscall || regs.OrigRax != e.Regs.OrigRax:
		return r.diverged(fmt.Sprintf("made %s at %v", regs.FormatCall(), regs.PC()-syscallLen))
	}
	r.Arrived = true
	return r.checkRegs(r.thread)
}

func (r *run) onFault(out probe.Outcome) error {
	e, regs := r.Next, &r.thread.Regs
	if out.Signal == unix.SIGSYS && (e.Kind != trace.KindInstruction || e.Regs == nil || e.Regs.Rip != regs.Rip) {
		noCall := -int64(unix.ENOSYS) // in a trace of format 1, the vsyscall page gave that with no event
		regs.Rax = uint64(noCall)
		return nil
	}
	if int(r.Consumed) >= len(e.Calls) && e.Point == trace.AtAccess && out.Signal == unix.SIGSEGV && regs.Rsp == e.Regs.Rsp { // the event replaces the registers
		r.Arrived = true
		return nil
	}
	if int(r.Consumed) >= len(e.Calls) && e.Point == trace.AtFault {
		r.Arrived = true
		return r.checkRegs(r.thread)
	}
	return r.diverged(fmt.Sprintf("raised %s at %v", linux.SignalName(int(out.Signal)), regs.PC()))
}
