package gdb

import (
	"fmt"
	"strings"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/replay"
	"github.com/reprise-dev/reprise/internal/trace"
)

// view is what the debugger sees: the timeline, or a diversion from it.
type view interface {
	Space() *replay.Space
	Threads() []*replay.Thread
}

func (c *connection) view() view {
	if c.diversion != nil {
		return c.diversion
	}
	return c.Session
}

// thread returns nil unless tid is a thread of the debugged process.
func (c *connection) thread(tid trace.Tid) *replay.Thread {
	if t := c.view().Space().Threads[tid]; t != nil && t.Pid == c.Process().Pid {
		return t
	}
	return nil
}

// threadOr returns the thread tid, or else the first.
func (c *connection) threadOr(tid trace.Tid) *replay.Thread {
	if t := c.thread(tid); t != nil {
		return t
	}
	return c.view().Threads()[0]
}

func (c *connection) threadID(tid trace.Tid) string {
	if c.offered["multiprocess+"] && c.client != clientLLDB {
		return fmt.Sprintf("p%x.%x", c.Process().Pid, tid)
	}
	return fmt.Sprintf("%x", tid)
}

// thread returns 0 for "any" and "all".
func (f *fields) thread(sep string) trace.Tid {
	id := fields{rest: f.text(sep)}
	if strings.HasPrefix(id.rest, "p") {
		id.text(".")
		if id.rest == "" {
			return 0
		}
	}
	if id.rest == "-1" {
		return 0
	}
	n := id.number("")
	f.bad = f.bad || id.bad || n >= 1<<31
	return trace.Tid(n)
}

func (c *connection) selectThread(f *fields) string {
	if f.rest == "" {
		return replyMalformed
	}
	purpose := f.rest[0]
	f.rest = f.rest[1:]
	switch tid := f.thread(""); {
	case f.bad:
		return replyMalformed
	case tid != 0 && c.thread(tid) == nil:
		return replyRefused
	case purpose == 'c':
		c.resumed = tid
	case tid != 0:
		c.current, c.focus = tid, tid
	}
	return replyOK
}

func (c *connection) threadAlive(f *fields) string {
	t := c.thread(f.thread(""))
	if t == nil {
		return replyRefused
	}
	c.focus = t.Tid
	return replyOK
}

func (c *connection) currentThread(*fields) string { return "QC" + c.threadID(c.current) }

func (c *connection) threadIDs() string {
	var ids []string
	for _, t := range c.view().Threads() {
		ids = append(ids, c.threadID(t.Tid))
	}
	return strings.Join(ids, ",")
}

func (c *connection) threadList(*fields) string {
	if c.exited {
		return "l"
	}
	return "m" + c.threadIDs()
}

func (c *connection) threadExtra(f *fields) string {
	if t := c.thread(f.thread("")); t != nil && t.Call != nil {
		return toHex("in " + linux.CallName(uint64(t.Call.Nr)))
	}
	return replyUnknown
}

func (c *connection) threadStop(f *fields) string {
	switch t := c.thread(f.thread("")); {
	case c.client != clientLLDB:
		return replyUnknown
	case t == nil:
		return replyRefused
	case t.Tid == c.stoppedThread:
		return c.lastReply
	default:
		return "T00thread:" + c.threadID(t.Tid) + ";"
	}
}

// tlsAddress finds a thread-local variable, given its offset and its object's link_map.
func (c *connection) tlsAddress(f *fields) string {
	t, offset, linkMap := c.thread(f.thread(",")), linux.Addr(f.number(",")), linux.Addr(f.number(""))
	if f.bad {
		return replyMalformed
	}
	if t == nil || t.Regs.FsBase == 0 {
		return replyRefused
	}
	block := loader{c.view().Space()}.tlsBlock(c.Library, c.Mappings(), linux.Addr(t.Regs.FsBase), linkMap)
	if block == 0 {
		return replyRefused
	}
	return fmt.Sprintf("%x", uint64(block+offset))
}
