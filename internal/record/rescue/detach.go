package rescue

import (
	"cmp"
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/ledger"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/record/transfer"
	"github.com/reprise-dev/reprise/internal/tracee"
	"github.com/reprise-dev/reprise/internal/x86/insn"
)

// This file lets a thread go so that its call does not notice.

func (r *rescue) detach(t *thread) error {
	t.restartCall()
	t.regs.Eflags &^= linux.FlagTrap
	if !t.failed && t.nextPiece() {
		r.transfers = append(r.transfers, t)
		return nil
	}
	return t.letGo(0)
}

// letGo detaches the thread at regs, in the kernel's code for signals. That restarts a call, or fails it if a handler runs first.
func (t *thread) letGo(sig unix.Signal) error {
	if sig == 0 {
		parked := t.regs
		if err := cmp.Or(t.Block(allSignals), t.Park(&parked), t.Interrupt(), t.Continue(0)); err != nil {
			return err
		}
		stop, err := t.Wait()
		if err != nil || stop.Dying() {
			return cmp.Or(err, tracee.ErrGone)
		}
		if stop.Kind == tracee.Signalled { // SIGSTOP
			sig = stop.Signal
		}
	}
	return cmp.Or(t.SetRegs(&t.regs), t.Block(t.mask), t.Detach(sig))
}

// restartCall readies a call that has been woken to start again, with what is left of its timeout.
func (t *thread) restartCall() {
	regs, mem := &t.regs, t.space.mem
	restart := regs.CallArch().Number(unix.SYS_RESTART_SYSCALL)
	if t.noted.Unfinished != 0 && !t.inCall() && regs.Rax == restart && string(mem.Peek(regs.PC(), proc.SyscallLen)) == "\x0f\x05" {
		*regs = proc.EntryRegs(*regs)
		t.setResult(linux.RestartBlock)
	}
	if int64(regs.OrigRax) >= 0 && t.result() == -int64(unix.EINTR) && regs.Call() != unix.SYS_CLOSE {
		t.setResult(linux.RestartNoHand)
	}
	if !t.inCall() {
		return
	}
	if regs.OrigRax == restart || t.result() == linux.RestartBlock {
		if !t.noted.Redirected || t.noted.Unfinished == 0 { // the kernel goes on with the program's own buffers
			return
		}
		regs.OrigRax = regs.CallArch().Number(uint64(t.noted.Unfinished - 1))
		t.setResult(linux.RestartNoHand)
	}
	if t.deadline != 0 && regs.CallArch() == linux.AMD64 && (t.noted.Unfinished == 0 || t.noted.Unfinished-1 == regs.Call()) {
		t.shorten()
	}
}

// shorten changes the timeout's register, unless the program might read that after the call.
func (t *thread) shorten() {
	const belowRedZone = 128 + 16
	banks := [...]insn.Bank{insn.RDI, insn.RSI, insn.RDX, insn.RAX + 10, insn.RAX + 8, insn.RAX + 9}
	row := t.regs.Row()
	if row == nil || !row.HasTimeout() || !insn.IsDead(t.space.mem, t.regs.PC(), banks[row.Timeout]) {
		return
	}
	timespec, value := row.TimeoutOf(t.deadline - ledger.Now())
	if timespec != nil {
		value = t.regs.Rsp - belowRedZone
		if t.space.mem.Store(linux.Addr(value), timespec) < len(timespec) {
			return
		}
		t.setResult(linux.RestartNoHand) // it must not start again after a handler, whose frame overwrites that
	}
	t.regs.SetArg(row.Timeout, value)
}

func (t *thread) task() *proc.Task {
	return &proc.Task{Thread: t.Thread, Regs: t.regs, Space: &proc.Space{Mem: t.space.mem}}
}

func (t *thread) isShort() bool { return transfer.IsShort(t.task()) }

// nextPiece has the thread move more of a transfer that has been cut short, from the program's own site. It reports whether there was any.
func (t *thread) nextPiece() bool {
	call, more := transfer.NextPiece(t.task())
	if !more || !t.mayCall(call.Nr, call.Args) {
		return false
	}
	regs := t.regs
	regs.Rip, regs.Rax, regs.OrigRax = regs.Rip-proc.SyscallLen, call.Nr, tracee.Ran
	regs.SetArgs(call.Args)
	// A signal that is ignored would wake a traced thread, and a socket's timeout would start again each time.
	caught, ignored, _ := t.Handlers()
	mask := t.mask | ignored | proc.IgnoredByDefault&^caught
	_ = errors.Join(t.SetRegs(&regs), t.Block(mask), t.FinishCall()) // a death shows up as a stop
	return true
}

// finishTransfers traces such threads until each has the sum of its pieces, or has been sent a signal that it would have noticed.
func (r *rescue) finishTransfers() {
	for len(r.transfers) > 0 {
		stop, err := r.tracer.Wait(tracee.Never)
		i := slices.IndexFunc(r.transfers, func(t *thread) bool { return t.Tid == stop.Tid })
		if err != nil && !errors.Is(err, tracee.ErrTimeout) {
			return
		}
		if i >= 0 && !r.transfers[i].goOn(stop) {
			r.transfers = slices.Delete(r.transfers, i, i+1)
		}
	}
}

// goOn handles a stop of such a thread, and reports whether it is still traced.
func (t *thread) goOn(stop tracee.Stop) bool {
	var regs linux.Regs
	if stop.Dying() || t.Regs(&regs) != nil {
		return !stop.Dying()
	}
	entering, _ := t.AtEntry()
	switch result := int64(regs.Rax); {
	case stop.Kind == tracee.Signalled:
		_ = t.letGo(stop.Signal) // fails only by a death
		return false
	case stop.Kind == tracee.Interrupted, stop.Kind == tracee.CallReturned && entering:
		_ = t.FinishCall() // a death shows up as a stop
		return true
	case stop.Kind == tracee.CallReturned && (result > 0 || proc.WasInterrupted(result)):
		t.setResult(t.result() + max(result, 0))
		if t.nextPiece() { // any signal stops it before that call
			return true
		}
	}
	_ = t.letGo(0) // fails only by a death
	return false
}

// checkTransfer lets a short count stand if its descriptor has failed. The error, or a SIGPIPE, is for the program's next call.
func (t *thread) checkTransfer() error {
	const eventsAt = 6 // in struct pollfd
	if !t.isShort() {
		return nil
	}
	flow := t.regs.Row().Flow
	if flow.Kind == linux.FlowMmsghdr {
		return t.checkBatch(flow)
	}
	if err := t.space.mem.Write(agent.Strings, linux.AMD64.Append(nil, uint64(uint32(t.regs.Args()[flow.Fd])))); err != nil {
		return err
	}
	_, err := t.call(unix.SYS_POLL, uint64(agent.Strings), 1)
	answer, _ := t.space.mem.Word(agent.Strings + eventsAt)
	t.failed = flow.Sends && answer&(unix.POLLERR|unix.POLLHUP) != 0
	return err
}

// checkBatch lets the count of a stream's messages stand, since the last may not be whole. It also
// takes from the socket the error that recvmmsg has left there for being woken, which the program would get next.
func (t *thread) checkBatch(flow *linux.Flow) error {
	option := func(name uint64) (value int32, err error) {
		const lengthAt = 4
		if err = t.space.mem.Write(agent.Strings, linux.AMD64.Append(nil, 4<<(8*lengthAt))); err == nil {
			_, err = t.call(unix.SYS_GETSOCKOPT, t.regs.Args()[flow.Fd], unix.SOL_SOCKET, name, uint64(agent.Strings), uint64(agent.Strings+lengthAt))
		}
		word, _ := t.space.mem.Word(agent.Strings)
		return int32(word), err
	}
	kind, err := option(unix.SO_TYPE)
	t.failed = kind == unix.SOCK_STREAM
	if err != nil || flow.Sends || !transfer.IsCut(t.task()) {
		return err
	}
	errno, err := option(unix.SO_ERROR)
	t.failed = t.failed || errno != 0 && !proc.WasInterrupted(-int64(errno))
	return err
}
