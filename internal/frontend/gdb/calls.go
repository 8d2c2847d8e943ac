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
// A debugger first saves the thread's state, which permits writes. The first write
// starts a diversion. A resume runs in it only while a thread is away from its
// place in the replay; once the debugger has put that back, a resume ends it.
type calls struct {
	mayWrite  bool
	diversion *timeline.Diversion
	// bystander is where a thread that is in no call has been stepped to, in the diversion.
	bystander linux.Regs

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

// divert reports whether there is a diversion to write to, starting one if a call is being prepared.
func (s *session) divert() bool {
	if s.diversion == nil && s.mayWrite {
		s.diversion, _ = s.Timeline.Divert() // the write is then refused
	}
	return s.diversion != nil
}

func (s *session) endDiversion() {
	if s.diversion != nil {
		s.diversion.Close()
	}
	s.diversion, s.mayWrite = nil, false
	for _, b := range s.blocks {
		b.mapped = false
	}
}

// caller returns a thread that is within a call, tid for preference, or else nil.
func (s *session) caller(tid trace.Tid) (found *replay.Thread) {
	if s.diversion == nil {
		return nil
	}
	for _, t := range s.diversion.Threads() {
		home := &s.Timeline.Space().Threads[t.Tid].Regs
		if (t.Regs.Rip != home.Rip || t.Regs.Rsp != home.Rsp) && t.Regs != s.bystander && (found == nil || t.Tid == tid) {
			found = t
		}
	}
	return found
}

func (s *session) runCall(t *replay.Thread, step bool) (timeline.Stop, error) {
	memory := s.diversion.Space().Raw()
	for _, b := range s.blocks {
		if !b.mapped {
			if err := s.diversion.Allocate(b.Range, readWriteExec); err != nil {
				return timeline.Stop{}, err
			}
			b.mapped = true
		}
		if err := memory.Write(b.Start, b.data); err != nil {
			return timeline.Stop{}, err
		}
	}
	stop, err := s.diversion.Run(t.Tid, step, s.stops())
	for _, b := range s.blocks {
		err = errors.Join(err, memory.Read(b.Start, b.data))
	}
	if err == nil && stop.Reason == timeline.Exited {
		err = errors.New("the called function tried to exit")
	}
	return stop, err
}
