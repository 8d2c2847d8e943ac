package gdb

import (
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/replay"
	"github.com/reprise-dev/reprise/internal/timeline"
	"github.com/reprise-dev/reprise/internal/trace"
)

// calls is the state of the debugger's function calls, which no packet announces.
// The first write starts a diversion. Before a call, a debugger saves the thread's
// state, which permits it to write rip and rsp too. A resume runs in the diversion while some thread's rip or rsp
// differs from the replay's. Once the debugger has restored them, a resume ends it.
type calls struct {
	begun     int  // counts the calls that may be in preparation or in progress
	edited    bool // The user has written to the diversion, and not by a call.
	diversion *timeline.Diversion
	// steppedRegs is where a thread that is in no call has been stepped to, in the diversion.
	steppedRegs linux.Regs

	// These serve LLDB.
	blocks    []*block
	saved     map[string][]byte
	lastSaved uint64
}

const readWriteExec = unix.PROT_READ | unix.PROT_WRITE | unix.PROT_EXEC

// block is memory that LLDB has allocated. It uses a block before, between and
// after calls, so the contents live here and are lent to each run.
type block struct {
	linux.Range
	data   []byte
	mapped bool // in the present diversion
}

func (c *calls) blockAt(a linux.Addr) *block {
	if i := slices.IndexFunc(c.blocks, func(b *block) bool { return b.Contains(a) }); i >= 0 {
		return c.blocks[i]
	}
	return nil
}

// divert reports whether there is a diversion to write to, starting one if it may.
func (c *connection) divert() bool {
	if c.diversion == nil && (c.begun > 0 || c.client != clientDelve) {
		c.edited = c.begun == 0
		c.diversion, _ = c.Divert() // On failure the write is refused.
	}
	return c.diversion != nil
}

func (c *calls) endDiversion() {
	if c.diversion != nil {
		c.diversion.Close()
	}
	c.diversion, c.begun, c.edited = nil, 0, false
	for _, b := range c.blocks {
		b.mapped = false
	}
}

// threadInCall returns a thread that is within a call, tid for preference, or else nil.
func (c *connection) threadInCall(tid trace.Tid) (found *replay.Thread) {
	if c.diversion == nil {
		return nil
	}
	for _, t := range c.diversion.Threads() {
		recorded := &c.Space().Threads[t.Tid].Regs
		if (t.Regs.Rip != recorded.Rip || t.Regs.Rsp != recorded.Rsp) && t.Regs != c.steppedRegs && (found == nil || t.Tid == tid) {
			found = t
		}
	}
	return found
}

func (c *connection) runCall(t *replay.Thread, step bool) (timeline.Stop, error) {
	memory := c.diversion.Space().Raw()
	for _, b := range c.blocks {
		if !b.mapped {
			if err := c.diversion.Allocate(b.Range, readWriteExec); err != nil {
				return timeline.Stop{}, err
			}
			b.mapped = true
		}
		if err := memory.Write(b.Start, b.data); err != nil {
			return timeline.Stop{}, err
		}
	}
	stop, err := c.diversion.Run(t.Tid, step, c.stops())
	for _, b := range c.blocks {
		err = errors.Join(err, memory.Read(b.Start, b.data))
	}
	if err == nil && stop.Reason == timeline.Exited {
		err = errors.New("the called function tried to exit")
	}
	return stop, err
}
