package proc

import (
	"maps"
	"math/bits"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/tracee"
)

// StopSignals are those whose default action is to stop a process.
var StopSignals = tracee.Signals(unix.SIGSTOP, unix.SIGTSTP, unix.SIGTTIN, unix.SIGTTOU)

// IgnoredByDefault follows signal(7).
var IgnoredByDefault = tracee.Signals(unix.SIGCHLD, unix.SIGCONT, unix.SIGURG, unix.SIGWINCH)

// pendingSignals holds the signals that we took from the kernel because their thread was not at a point.
type pendingSignals struct {
	list []tracee.Siginfo
	// A signal that has been given back carries a ticket for its siginfo.
	tickets map[uint64]tracee.Siginfo
	ticket  uint64

	// A timer may fire faster than we can deliver its signal, which would keep a thread in its handler for ever.
	stormSignal unix.Signal
	stormLength int           // deliveries with nothing run between them
	blocked     tracee.Sigset // by the program, if its process watches its mask
	masked      tracee.Sigset // blocked by us, until the thread's next point
}

const longestStorm = 3

// AddPendingSignal keeps a signal until ReleaseSignals.
func (t *Task) AddPendingSignal(info tracee.Siginfo) {
	t.signals.list = append(t.signals.list, info)
	t.NoteSignal(&tracee.Siginfo{})
}

// HasPendingSignal reports whether a signal waits for t to reach a point.
func (t *Task) HasPendingSignal() bool { return len(t.signals.list) > 0 }

// HeldSignal is one that we have taken from the kernel. A stand-in with its ticket has been given back if Sent is set, and otherwise will be.
type HeldSignal struct {
	Ticket uint64
	Info   tracee.Siginfo
	Sent   bool
}

// AppendHeldSignals adds t's to a list.
func (t *Task) AppendHeldSignals(list []HeldSignal) []HeldSignal {
	for ticket, info := range t.signals.tickets {
		list = append(list, HeldSignal{ticket, info, true})
	}
	for i, info := range t.signals.list {
		list = append(list, HeldSignal{t.signals.ticket + 1 + uint64(i), info, false})
	}
	return list
}

// CancelPendingStops does to the pending signals what SIGCONT does.
func (t *Task) CancelPendingStops() {
	t.signals.list = slices.DeleteFunc(t.signals.list, func(info tracee.Siginfo) bool { return StopSignals.Has(info.Signal()) })
}

// ReleaseSignals gives the pending signals back to the kernel, which delivers them before t runs another instruction.
func (t *Task) ReleaseSignals() error {
	s := &t.signals
	for _, info := range s.list {
		s.ticket++
		if StopSignals.Has(info.Signal()) && t.ContinuePending() {
			continue
		}
		if s.tickets == nil {
			s.tickets = map[uint64]tracee.Siginfo{}
		}
		s.tickets[s.ticket] = info
		if err := t.Send(t.Process.Tgid, info.Signal(), s.ticket); err != nil {
			return err
		}
	}
	s.list = nil
	return t.UnmaskTimers()
}

// PassOnSignals is for a task that another thread's exec is ending. A signal that nobody catches would have acted on
// the whole process at once, but a traced thread has to take it first. So the thread that survives gets it.
func (t *Task) PassOnSignals(survivor *Task) error {
	s, status := &t.signals, t.Status()
	due := tracee.StatusSet(status, "SigPnd") &^ tracee.StatusSet(status, "SigBlk")
	if t.PendingStop.Kind == tracee.Signalled {
		due |= tracee.Signals(t.PendingStop.Signal)
	}
	for _, info := range s.list {
		due |= tracee.Signals(info.Signal())
	}
	due &^= tracee.StatusSet(status, "SigCgt") | tracee.StatusSet(status, "SigIgn") | IgnoredByDefault | tracee.Faults | tracee.Signals(unix.SIGKILL)
	known := slices.AppendSeq(s.list, maps.Values(s.tickets))
	for ; due != 0; due &= due - 1 {
		info := tracee.Siginfo{byte(bits.TrailingZeros64(uint64(due)) + 1)}
		if i := slices.IndexFunc(known, func(k tracee.Siginfo) bool { return k.Signal() == info.Signal() }); i >= 0 {
			info = known[i]
		}
		survivor.AddPendingSignal(info)
	}
	return survivor.ReleaseSignals()
}

// Redeem restores the siginfo of a signal that ReleaseSignals sent.
func (t *Task) Redeem(info *tracee.Siginfo, ticket uint64) {
	if original, ours := t.signals.tickets[ticket]; ours {
		*info = original
		delete(t.signals.tickets, ticket)
		t.NoteSignal(info)
	}
}

// KeepOrder is for a signal that is not one of those. Real-time signals must arrive in order, but the ones that we gave back
// have joined the end of the kernel's queue. So each moves up by one place, and the first takes that of info.
func (t *Task) KeepOrder(info *tracee.Siginfo) {
	const firstRealTime = 32
	sig, tickets := info.Signal(), t.signals.tickets
	if sig < firstRealTime || len(tickets) == 0 {
		return
	}
	status, _ := t.Tid.Read("status")
	queued := tracee.StatusSet(status, "SigPnd").Has(sig)
	for _, ticket := range slices.Backward(slices.Sorted(maps.Keys(tickets))) {
		switch earlier := tickets[ticket]; {
		case earlier.Signal() != sig:
		case queued:
			tickets[ticket], *info = *info, earlier
			t.NoteSignal(info)
		default: // the program has discarded it
			delete(tickets, ticket)
		}
	}
}

// PrepareContinue keeps a SIGCONT from coming just before ReleaseSignals sends a stop signal, which would discard it.
func PrepareContinue(_ *Task, c *Call) error {
	c.Atomic = true
	return nil
}

// SignalDue reports whether the kernel will deliver a signal before t's next instruction, as after raise.
func (t *Task) SignalDue() bool {
	due, _ := t.DueSignals()
	return due != 0
}

// DueSignals returns those signals, and the ones that t would drop. A fault is never among the latter.
func (t *Task) DueSignals() (due, dropped tracee.Sigset) {
	status := t.Status()
	due = (tracee.StatusSet(status, "SigPnd") | tracee.StatusSet(status, "ShdPnd")) &^ tracee.StatusSet(status, "SigBlk")
	return due, (tracee.StatusSet(status, "SigIgn") | IgnoredByDefault&^tracee.StatusSet(status, "SigCgt")) &^ tracee.Faults
}

func fromTimer(info *tracee.Siginfo) bool {
	const timer = -2 // SI_TIMER
	return (info.Code() == timer || info.Code() == tracee.CodeKernel) && !tracee.Faults.Has(info.Signal())
}

// CountStorm counts a signal for t, which is at a point, and reports whether t had better run before it takes it.
func (t *Task) CountStorm(info *tracee.Siginfo) bool {
	s := &t.signals
	if info.Signal() != s.stormSignal || s.stormLength > longestStorm || !fromTimer(info) ||
		t.Previous == nil || t.Previous.Nr != unix.SYS_RT_SIGRETURN {
		s.stormSignal, s.stormLength = info.Signal(), 0
	}
	s.stormLength++
	return s.stormLength > longestStorm
}

// InStorm reports whether a timer's signal is being kept from t so that it can make progress.
func (t *Task) InStorm() bool { return t.signals.masked != 0 && t.signals.stormLength > longestStorm }

// MaskTimer blocks a timer's signal while one is pending. The program cannot tell, since its next call stops first.
func (t *Task) MaskTimer(info *tracee.Siginfo) error {
	if !fromTimer(info) {
		return nil
	}
	mask, err := t.Blocked()
	if err != nil {
		return err
	}
	t.signals.masked |= tracee.Signals(info.Signal())
	return t.Block(mask | t.signals.masked)
}

// UnmaskTimers undoes MaskTimer.
func (t *Task) UnmaskTimers() error {
	masked := t.signals.masked
	if masked == 0 {
		return nil
	}
	t.signals.masked = 0
	mask, err := t.Blocked()
	if err != nil {
		return err
	}
	return t.Block(mask &^ masked)
}
