package record

import (
	"bytes"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

const (
	syscallLen = 2
	maxString  = 512 // of a path, as kept for dump
)

// call is a traced system call in progress.
type call struct {
	trace.Syscall
	row     *linux.Call
	entry   linux.Regs
	arrived bool // its KindEnter is in the trace
	atomic  bool // no call in any domain begins until it has ended
	began   time.Duration
	outputs *outputs   // its takers point back at it
	parting []trace.Op // what a successful exec writes to the space that it leaves
	// effects adds to the call's event what its role, or its sink, has done.
	effects []func(e *trace.Event) error

	// What it writes to stdout or stderr, if stream is set.
	stream   *stream
	streamFd int32
	printed  []linux.Range

	// Effects can emit events of their own, so the call's cannot be the shared one.
	event trace.Event
	after linux.Regs
	// twin is the task's call before this one, whose memory serves for the next.
	twin *call
}

func (c *call) then(effect func(e *trace.Event) error) { c.effects = append(c.effects, effect) }

// onSuccess is then, for a call that does nothing when it fails.
func (c *call) onSuccess(effect func(e *trace.Event) error) {
	c.then(func(e *trace.Event) error {
		if linux.Failed(c.Result) {
			return nil
		}
		return effect(e)
	})
}

// answer is how the recorder completes a call without making it.
type answer int64

func (a answer) Error() string { return "answered by the recorder" }

func refusal(errno syscall.Errno) answer { return answer(-int64(errno)) }

// answerWith is the answer of a call that also stores data at an address.
func (t *task) answerWith(c *call, result int64, at uint64, data []byte) answer {
	if t.space.mem.Store(linux.Addr(at), data) < len(data) {
		result = -int64(unix.EFAULT)
	}
	c.then(func(e *trace.Event) error {
		e.Ops = t.space.capture(e.Ops, linux.Addr(at), uint64(len(data)))
		return nil
	})
	return answer(result)
}

// repeatCall has t make the call that is ending again.
func (t *task) repeatCall(c *call) { t.regs.Rip, t.regs.Rax = c.entry.Rip-syscallLen, c.entry.OrigRax }

// later is returned by a role that has put its call off.
type later struct{}

func (later) Error() string { return "put off" }

var unknownCall = &linux.Call{Refuse: unix.ENOSYS}

func (t *task) blankCall() *call {
	if t.previous == nil || t.previous.twin == nil {
		return &call{outputs: &outputs{}, twin: t.previous}
	}
	c := t.previous.twin
	c.outputs.reset()
	*c = call{outputs: c.outputs, effects: c.effects[:0], printed: c.printed, twin: t.previous}
	return c
}

func (r *recorder) newCall(t *task) *call {
	nr := uint64(uint32(t.regs.OrigRax))
	c := t.blankCall()
	c.entry, c.began, c.row = t.regs, tracee.Now(), linux.Lookup(nr, t.regs.Args())
	c.Nr, c.Args = uint32(nr), t.regs.Args()
	if c.row == nil {
		c.row = unknownCall
		r.warnOnce("the program made system call %d, which reprise does not know; it got ENOSYS", nr)
	} else {
		r.Stats.Traced[nr]++
	}
	for i, letter := range c.row.Args {
		if letter == 's' {
			var room [maxString]byte
			text, _, _ := bytes.Cut(t.space.mem.Append(room[:0], linux.Addr(c.Args[i]), maxString), []byte{0})
			c.Strings = append(c.Strings, string(text))
		}
	}
	t.call = c
	return c
}

func (r *recorder) onEntry(t *task) error {
	if t.call != nil { // it was put off
		return r.startCall(t)
	}
	if err := t.Regs(&t.regs); err != nil {
		return err
	}
	starved := t.storm.masked != 0 && t.storm.length > longestStorm && t.regs.OrigRax != unix.SYS_RT_SIGTIMEDWAIT
	if err := t.unshelter(); err != nil {
		return err
	}
	switch {
	case t.regs.PC() == agent.Trapped:
		return r.onAgentStop(t)
	case t.endsLoan(), len(t.held) > 0 && !starved && !t.entersWait(): // that, or the signal, comes first, and then the call again
		entry := t.regs
		t.regs.Rip, t.regs.Rax = t.regs.Rip-syscallLen, t.regs.OrigRax
		if err := t.reclaimCounter(); err != nil {
			return err
		}
		e := r.begin(trace.KindPause, trace.AtSyscall)
		e.Regs, e.After = &entry, &t.regs
		return r.pause(t, e)
	}
	r.newCall(t)
	if t.showsCalls() && !t.inVDSO() {
		t.watch.stopAtCall(true)
		if err := r.putOff(t); err != nil {
			return err
		}
		return r.enqueue(t)
	}
	return r.startCall(t)
}

// onAgentStop handles an agent that was asked to stop, or has filled its buffer.
func (r *recorder) onAgentStop(t *task) error {
	if _, err := t.space.agent.Leave(&t.regs); err != nil {
		return err
	}
	e := r.begin(trace.KindPause, trace.AfterCalls)
	e.Regs = &t.regs
	if err := r.emit(t, e); err != nil {
		return err
	}
	if err := r.lendCounter(t, e.Calls); err != nil {
		return err
	}
	if err := t.Park(&t.regs); err != nil {
		return err
	}
	return r.proceed(t)
}

// entersWait reports whether t is at a call that a held signal had better interrupt than
// precede: programs test their handler's flag and then wait, and would miss it in between.
func (t *task) entersWait() bool {
	nr := uint64(uint32(t.regs.OrigRax))
	row := linux.Lookup(nr, t.regs.Args())
	// sigtimedwait would hand our ticket to the program.
	return row != nil && row.Block != linux.BlockNever && !row.Opaque && nr != unix.SYS_RT_SIGTIMEDWAIT
}

func (r *recorder) startCall(t *task) error {
	c, d := t.call, t.space.domain
	c.effects, c.stream = c.effects[:0], nil
	switch err := r.prepare(t, c).(type) { //nolint:errorlint // roles return these bare
	case nil:
	case later:
		return nil
	case answer:
		t.regs.Rax = uint64(err)
		if err := t.Park(&t.regs); err != nil {
			return err
		}
		return r.completeCall(t)
	default:
		return err
	}

	blocks := c.row.Block != linux.BlockNever && !c.row.Opaque
	if previous := t.interrupted; previous != nil && c.Nr == unix.SYS_RESTART_SYSCALL {
		// The kernel still has the pointers that it was given at first.
		c.outputs, previous.outputs = previous.outputs, c.outputs
	} else if live, ok := c.outputs.plan(t.space, c.row, t.regs.Args(), blocks && d.crowded()); !ok {
		blocks = false
	} else {
		t.regs.SetArgs(live)
	}
	t.dropInterrupted()
	t.shortenRetry(c)
	if err := r.redirectCoreList(t, c); err != nil {
		return err
	}
	if tracee.Mark(&t.regs); t.regs != c.entry {
		if err := t.SetRegs(&t.regs); err != nil {
			return err
		}
	}
	if !blocks {
		t.mode = inKernel
		if err := t.FinishCall(); err != nil || !c.atomic {
			return err
		}
		stop, err := t.Wait()
		if err == nil {
			r.tracer.Unwait(stop)
		}
		return err
	}
	d.spinning = false
	if err := r.arrive(t); err != nil {
		return err
	}
	if err := r.settle(t); err != nil {
		return err
	}
	if err := t.FinishCall(); err != nil {
		return err
	}
	r.yield(t)
	return r.schedule(d)
}

// prepare does what a call needs before it is made. It may answer the call, or put it off.
func (r *recorder) prepare(t *task, c *call) error {
	if allowed, err := r.enforceSandbox(t, c); !allowed {
		return err
	}
	if c.Nr == unix.SYS_WAIT4 {
		return r.prepareWait(t, c)
	}
	if c.row.Refuse != 0 {
		return refusal(c.row.Refuse)
	}
	if c.row.Sink != nil {
		if err := r.prepareSink(t, c); err != nil {
			return err
		}
	}
	r.prepareClonedRead(t, c)
	if c.row.Opaque {
		return r.prepareOpaque(t, c)
	}
	if role := roles[c.row.Role]; role != nil {
		return role(r, t, c)
	}
	return nil
}

// arrive records that t has reached its call, before other events or the call's own effects can hide that.
func (r *recorder) arrive(t *task) error {
	c := t.call
	if c.arrived {
		return nil
	}
	e := r.begin(trace.KindEnter, trace.AtSyscall)
	e.Regs, e.Syscall = &c.entry, &c.Syscall
	err := r.emit(t, e)
	c.arrived = err == nil
	return err
}

func (r *recorder) onReturn(t *task) error {
	if err := t.Regs(&t.regs); err != nil {
		return err
	}
	return r.completeCall(t)
}

func (r *recorder) completeCall(t *task) error {
	c, live := t.call, t.regs
	if c.row.Role != linux.RoleSigreturn {
		t.regs.SetArgs(c.Args)
		if t.nudged {
			t.hideWakeUp()
		}
	}
	t.nudged = false
	if err := r.finishCall(t); err != nil {
		return err
	}
	var err error
	if t.regs.OrigRax == tracee.Ran {
		err = t.Park(&t.regs)
	} else if t.regs != live {
		err = t.SetRegs(&t.regs)
	}
	if err != nil {
		return err
	}
	if err := r.releaseStreams(t); !tolerable(err) {
		return err
	}
	if t.reportReturn(); c.row.Role == linux.RoleYield {
		t.space.domain.since = 0
	}
	return r.proceed(t)
}

// finishCall records the end of t's call, whose result is in t.regs.
func (r *recorder) finishCall(t *task) error {
	c := t.call
	c.Result = int64(t.regs.Rax)
	e := &c.event
	*e = trace.Event{Kind: trace.KindSyscall, Syscall: &c.Syscall}
	defer func() { // its data may be large
		clear(c.outputs.ops[:cap(c.outputs.ops)])
		*e = trace.Event{}
	}()
	e.Ops, c.Result = c.outputs.collect(c.Result)
	t.regs.Rax = uint64(c.Result)
	if len(c.effects) > 0 && !c.arrived { // they must follow those of earlier calls
		var err error
		if e.Calls, e.NumCalls, err = r.catchUp(t); err != nil {
			return err
		}
	}
	caughtUp := r.seq
	c.capturePrinted(t, e)
	for _, effect := range c.effects {
		if err := effect(e); err != nil {
			return err
		}
	}
	if err := r.learnSite(t, c, e); err != nil {
		return err
	}
	if r.seq != caughtUp { // an effect's event may have taken the calls, or their memory
		e.Calls, e.NumCalls = nil, 0
	}
	if !c.arrived {
		e.Point, e.Regs = trace.AtSyscall, &c.entry
	}
	if e.After = &t.regs; c.row.Role != linux.RoleSigreturn {
		c.after = *resumeRegs(t.regs)
		e.After = &c.after
	}
	if err := r.emit(t, e); err != nil {
		return err
	}
	t.dropInterrupted()
	if t.call, t.previous, t.interrupted = nil, c, c; c.Result != linux.RestartBlock {
		t.dropInterrupted()
	}
	return nil
}

// resumeRegs returns the registers with which a thread comes out of a call if no handler runs.
func resumeRegs(regs linux.Regs) *linux.Regs {
	if result := int64(regs.Rax); linux.IsRestart(result) {
		regs.Rip, regs.Rax = regs.Rip-syscallLen, regs.OrigRax
		if result == linux.RestartBlock {
			regs.Rax = unix.SYS_RESTART_SYSCALL
		}
	}
	return &regs
}

func (t *task) dropInterrupted() {
	if t.interrupted != nil {
		t.interrupted.outputs.free()
		t.interrupted = nil
	}
}

func (r *recorder) dropCalls(t *task) {
	t.dropInterrupted()
	t.interrupted, t.call = t.call, nil
	t.dropInterrupted()
}

// prepareOpaque finds a call's outputs by comparing all memory before and after.
func (r *recorder) prepareOpaque(t *task, c *call) error {
	if c.Nr == unix.SYS_IOCTL && isGPU(t.Tid.FdPath(int32(c.Args[0]))) {
		r.warnOnce("the program was kept from the GPU, whose writes to memory cannot be recorded")
		return refusal(unix.ENODEV)
	}
	name, _, _ := strings.Cut(linux.FormatCall(uint64(c.Nr), c.Args, nil), "(")
	r.warnOnce("%s request %#x is unknown to reprise, which records the memory that it changes; that is slow",
		name, uint32(c.Args[linux.Row(uint64(c.Nr)).Mux.Arg]))
	known := map[linux.Addr]uint64{}
	_, err := t.space.changedPages(t, known)
	c.then(func(e *trace.Event) error {
		pages, err := t.space.changedPages(t, known)
		e.Ops = pageWrites(e.Ops, pages)
		return err
	})
	return err
}
