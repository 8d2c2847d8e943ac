package trail

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/reprise-dev/reprise/internal/analysis/scene"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/timeline"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/trace/steps"
	"github.com/reprise-dev/reprise/internal/x86/insn"
)

// atFork reports whether the search has reached the fork that made the process.
func (f *follower) atFork() bool {
	space := f.Space()
	return space.Forked && f.Stop.Reason == timeline.AtBegin && max(f.From, f.Trace.First) < space.First && f.Event() <= space.First
}

// beforeFork goes on in the parent, whose memory and registers the process began with.
func (f *follower) beforeFork(c insn.Loc, value uint64) error {
	child := f.Space().Space
	if c.Bank == insn.RAX {
		return f.origin(ByCall, "The value is the result of fork, in the new process.")
	}
	for step, err := range steps.Events(f.Trace, f.Trace.Space(child.Parent).First) {
		if err != nil {
			return err
		}
		if e := step.Event; slices.ContainsFunc(e.Ops, func(op trace.Op) bool { return op.Kind == trace.OpSpawn && op.Space == child.ID }) {
			summary := fmt.Sprintf("Process %d got it from process %d, which forked it here.", child.Pid, step.Pid)
			return f.followIn(step, value, Step{Kind: Forked, Summary: summary}, func() (insn.Loc, error) { return c, nil })
		}
	}
	return lostError("it was there when the process was forked")
}

// followIn goes on just after a call, which may be another process's. There it adds a step, and follows what locate gives.
func (f *follower) followIn(call *steps.Step, value uint64, step Step, locate func() (insn.Loc, error)) error {
	home, accessed := f.Scene, f.Accessed
	defer func() { f.Scene, f.Accessed = home, accessed }()
	return home.Elsewhere(timeline.Position{Event: call.Event.Seq, Pid: call.Pid, Tid: call.Event.Tid}, func(other *scene.Scene) error {
		f.Scene, f.Accessed = other, nil
		c, err := locate()
		if err != nil {
			return err
		}
		if had, ok := f.Inst().Read(c); !ok || had != value {
			return lostError(fmt.Sprintf("it came from process %d, and reprise cannot tell from where in it", call.Pid))
		}
		if err := f.add(step); err != nil {
			return err
		}
		clear(f.changedBy)
		return f.follow(c)
	})
}

// beforeReceipt goes on in the sender, if the system call that is about to write c reads from a pipe or a socket pair.
func (f *follower) beforeReceipt(c insn.Loc, value uint64) error {
	st := f.Inst()
	entry := st.Syscall()
	flow := flowOf(uint64(entry.Call()), entry.Args())
	if !st.IsSyscall() || flow == nil || flow.Sends {
		return nil
	}
	into := buffersOf(f.Space(), flow, entry.Args())
	offset, ok := into.offsetOf(c.Span())
	if !ok {
		return nil
	}
	d, err := findDelivery(f.Trace, f.Stop.Tid, f.Event(), offset, c.Size)
	if d == nil || err != nil {
		return err
	}
	received, sent := into.written(d.read.Event.Ops), d.write.Event.Syscall
	summary := fmt.Sprintf("Process %d sent it, by %s.", d.write.Pid, linux.FormatCall(uint64(sent.Nr), sent.Args, nil))
	return f.followIn(d.write, value, Step{Kind: Sent, Summary: summary}, func() (insn.Loc, error) {
		// The order of several writers is not exact, so all that the two calls have in common must agree.
		from := buffersOf(f.Space(), flowOf(uint64(sent.Nr), sent.Args), sent.Args)
		before := min(offset, d.offset)
		n := before + min(uint64(d.read.Event.Syscall.Result)-offset, uint64(sent.Result)-d.offset)
		start := offset - before
		if start+n > uint64(len(received)) || !bytes.Equal(from.peek(f.Space(), d.offset-before, n), received[start:start+n]) {
			return insn.Loc{}, lostError("it came through a pipe, and reprise cannot tell which call wrote it")
		}
		return insn.Mem(uint64(from.addressOf(d.offset)), c.Size), nil
	})
}
