// Package transfer finishes the transfers that only tracing has cut short. Natively, neither an ignored signal nor
// an interrupt wakes a call. Here both do, and a call that has moved some data then returns that count.
// Its thread goes on to move the rest, by calls that the trace does not show, and the program gets the sum.
//
// A socket's timeout cannot be shortened for a second attempt, so the recorder ends such an attempt itself.
package transfer

import (
	"encoding/binary"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/outputs"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/record/sched"
	"github.com/reprise-dev/reprise/internal/tracee"
)

var le = binary.LittleEndian

// Parts is what a Keeper needs of the rest of the recorder.
type Parts struct {
	Table *proc.Table
	// Tables are those that each new program's agent gets.
	Tables agent.Tables
	// Traced reports whether a task has a tracer within the recording, and Halting whether that waits for it to stop.
	Traced, Halting func(*proc.Task) bool
	Warn            func(format string, args ...any)
}

// Keeper follows the calls that may need another attempt.
type Keeper struct {
	Parts
	calls map[*proc.Task]*progress
	timed bool // the agents time their calls on sockets
}

// progress is how far a call has come.
type progress struct {
	remainder
	file
	resumed bool          // an attempt of ours is being made
	polling bool          // it only waits for the socket to be ready
	since   time.Duration // the socket's timeout counts from here
	alarm   time.Duration // when to end the attempt; 0 means never
	expired bool
	pollAt  linux.Addr
}

// New returns a keeper that follows no call yet.
func New(parts Parts) *Keeper { return &Keeper{Parts: parts, calls: map[*proc.Task]*progress{}} }

// Roles notices that the program gives a socket a timeout, or has reads wait for several bytes.
func (k *Keeper) Roles() proc.Roles {
	return proc.Roles{
		linux.RoleSocketTimeout: func(t *proc.Task, _ *proc.Call) error { return k.timeSockets(t) },
		linux.RoleLowWater:      k.prepareLowWater,
		linux.RoleTerminalMode:  k.prepareTerminalMode,
	}
}

func (k *Keeper) timeSockets(t *proc.Task) error {
	if !k.timed {
		k.timed = true
		k.Tables.TimeSockets()
		for s := range k.Table.Spaces { // the socket may be passed to any
			_ = s.Agent.TimeSockets() // a death shows up as a stop
		}
	}
	return t.Space.Agent.TimeSockets()
}

// Moved says what the attempts at t's call have transferred so far, and whether the present one only waits.
func (k *Keeper) Moved(t *proc.Task) (n uint64, polling bool) {
	if p := k.calls[t]; p != nil && p.resumed && !p.peeks() {
		return p.done, p.polling
	} else if p != nil && p.resumed {
		return p.done, true
	}
	return 0, false
}

// Forget drops the call of a task that is leaving its space.
func (k *Keeper) Forget(t *proc.Task) { delete(k.calls, t) }

// Start is told of a call that is about to be made, with the arguments in t.Regs.
func (k *Keeper) Start(t *proc.Task, c *proc.Call) error {
	flow := c.Row.Flow
	if flow == nil {
		return nil
	}
	if flow.Kind == linux.FlowMsghdr && !flow.Sends && c.Args[flow.Flags]&unix.MSG_WAITALL != 0 {
		k.follow(t).controlRoom, _ = c.Row.Arch.Load(t.Space.Mem, linux.Addr(c.Args[1]+outputs.MsgControlLen*c.Row.Arch.Word()))
	}
	if !c.Woken {
		return nil
	}
	f := describe(t, flow, c.Args)
	if f.kind != socket && flow.Kind == linux.FlowKernel { // the other descriptor is the first or the second argument
		f = describe(t, &linux.Flow{Fd: 1 - min(flow.Fd, 1)}, c.Args)
	}
	if f.kind != socket {
		return nil
	}
	p := k.follow(t)
	p.file = f
	if err := k.inspect(t, p, 0); err != nil {
		return err
	}
	if p.timeout > 0 {
		p.alarm = p.since + p.timeout
	}
	return t.StoreRegs()
}

func (k *Keeper) follow(t *proc.Task) *progress {
	if k.calls[t] == nil {
		k.calls[t] = &progress{since: t.Call.Began}
	}
	return k.calls[t]
}

func (k *Keeper) inspect(t *proc.Task, p *progress, dropped tracee.Sigset) error {
	if err := p.inspect(t, dropped); err != nil || p.timeout == 0 || k.timed {
		return err
	}
	k.Warn("a socket's timeout was set outside the recording, so one wait on it may have lasted up to twice as long")
	return k.timeSockets(t)
}

// Deadline is when Expire must next be called.
func (k *Keeper) Deadline() time.Duration {
	earliest := tracee.Never
	for _, p := range k.calls {
		if p.alarm != 0 {
			earliest = min(earliest, p.alarm)
		}
	}
	return earliest
}

// Expire ends the attempts whose sockets' timeouts have run out.
func (k *Keeper) Expire(now time.Duration) {
	for t, p := range k.calls {
		if p.alarm != 0 && p.alarm <= now {
			p.alarm, p.expired = 0, true
			if t.State() == sched.Blocked {
				t.Nudge()
			}
		}
	}
}

// Next says what becomes of a call that has returned.
type Next uint8

// After the last two, its thread stands at the entry to another attempt.
const (
	Ends  Next = iota // with the result in the task's Regs, which the thread has too
	Waits             // for another thread or process, perhaps
	Runs              // without waiting, and must keep the turn
)

// Returned is told that an attempt has ended, with the arguments and the result in t.Regs. With
// unwatched set, nothing shows whether it was woken, and a short count is taken to mean that it was.
func (k *Keeper) Returned(t *proc.Task, unwatched bool) (Next, error) {
	c, p, result := t.Call, k.calls[t], int64(t.Regs.Rax)
	if p != nil && p.resumed {
		return k.afterResuming(t, p, result)
	}
	if p != nil && p.expired && result == -int64(unix.EINTR) {
		delete(k.calls, t)
		t.Regs.Rax = uint64(p.timeoutError(c))
		return Ends, t.StoreRegs()
	}
	if rest, short := measure(t, c.Row.Flow, c.Made()); short {
		if f := describe(t, c.Row.Flow, c.Args); f.canBeCut(&rest) {
			p = k.follow(t)
			rest.controlRoom, f.timeout = p.controlRoom, p.timeout
			p.remainder, p.file = rest, f
			return k.decide(t, p, true, unwatched)
		}
	}
	delete(k.calls, t)
	return Ends, nil
}

func (k *Keeper) afterResuming(t *proc.Task, p *progress, result int64) (Next, error) {
	if p.polling {
		return k.decide(t, p, false, result > 0)
	}
	if result > 0 {
		if err := p.advance(t.Space.Mem, uint64(result)); err != nil {
			return Ends, err
		}
	}
	if p.done < p.size && (result > 0 || proc.WasInterrupted(result)) {
		return k.decide(t, p, result > 0, false)
	}
	if p.kind == socket && p.domain != unix.AF_UNIX && (result == -int64(unix.ECONNRESET) || result == -int64(unix.ETIMEDOUT)) {
		k.Warn("a connection failed while reprise was finishing a transfer on it; the program got a short count, and will not get the error")
	}
	return k.end(t, p)
}

// decide has t move the rest, unless its call would have ended here natively too.
func (k *Keeper) decide(t *proc.Task, p *progress, moved, unwatched bool) (Next, error) {
	c, now := t.Call, tracee.Now()
	due, dropped := t.DueSignals()
	if k.Traced(t) { // natively too, these wake its calls
		dropped = 0
	}
	woken := t.WokenByUs(c) || due&dropped != 0
	if !woken && !unwatched || due&^dropped != 0 || t.HasPendingSignal() || k.Halting(t) || p.isPrompt(t) || p.endsInRights(t.Space.Mem) {
		return k.end(t, p)
	}
	p.touched = true
	if err := k.inspect(t, p, dropped); err != nil {
		return Ends, err
	}
	if p.flow.Sends && p.domain == unix.AF_UNIX && moved && woken { // such a socket's timeout starts again as the reader makes room
		p.since, p.expired = now, false
	}
	if p.kind == socket && p.stream == (p.flow.Kind == linux.FlowMmsghdr) {
		if p.stream && woken {
			k.Warn("%s on a stream socket may have been cut short by a signal that the program ignores, or by a switch of threads", c.Row.Name)
		}
		return k.end(t, p)
	}
	if p.failed || p.expired || p.timeout > 0 && now >= p.since+p.timeout {
		return k.end(t, p)
	}
	if p.timeout > 0 {
		p.alarm = p.since + p.timeout
	}
	if err := p.prepareAttempt(t); agent.Refused(err) {
		k.Warn("the program's limits leave no memory to finish a %s, which returned a short count; raise ulimit -v", c.Row.Name)
		return k.end(t, p)
	} else if err != nil {
		return Ends, err
	}
	p.resumed, t.Nudged, c.Attempted = true, false, tracee.Now()
	if p.kind == regular || p.kind == generator {
		return Runs, t.StoreRegs()
	}
	return Waits, t.StoreRegs()
}

// prepareAttempt puts the next call in t.Regs. A network socket gives its error only to a call that has
// moved nothing. That must be the program's next, so ours is not made until it can move something.
func (p *progress) prepareAttempt(t *proc.Task) (err error) {
	p.polling = p.kind == socket && p.domain != unix.AF_UNIX && !p.ready
	if !p.polling {
		return p.prepare(t, p.kind == socket)
	}
	if p.pollAt == 0 {
		p.pollAt, err = t.Call.Outputs.Lend(p.pollFd())
	}
	t.Regs.OrigRax = p.arch.Number(unix.SYS_POLL)
	t.Regs.SetArgs(linux.Args{uint64(p.pollAt), 1, ^uint64(0)})
	return err
}

// end gives the program the sum of the attempts.
func (k *Keeper) end(t *proc.Task, p *progress) (Next, error) {
	delete(k.calls, t)
	if !p.touched {
		return Ends, nil
	}
	t.Regs.Rax, t.Regs.OrigRax = p.done, t.Call.Made()
	parked := t.Regs
	return Ends, t.Park(&parked)
}

// IsShort reports whether t's registers are those after a call that has moved only some of its data.
func IsShort(t *proc.Task) bool {
	row := t.RowAtEntry()
	if int64(t.Regs.OrigRax) < 0 || row == nil {
		return false
	}
	_, short := measure(t, row.Flow, t.Regs.OrigRax)
	return short
}
