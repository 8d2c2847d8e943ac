package gdb

import (
	"cmp"
	"fmt"
	"html"
	"strings"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/replay"
	"github.com/reprise-dev/reprise/internal/safetext"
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

func (c *connection) namesProcesses() bool {
	return c.offered["multiprocess+"] && c.client != clientLLDB
}

func (c *connection) threadID(tid trace.Tid) string { return c.threadIn(c.process.Pid, tid) }

func (c *connection) threadIn(pid, tid trace.Tid) string {
	if c.namesProcesses() {
		return fmt.Sprintf("p%x.%x", pid, tid)
	}
	return fmt.Sprintf("%x", tid)
}

// processIn returns the process of the thread id that text begins with, or 0.
func processIn(text string) trace.Tid {
	var pid trace.Tid
	_, _ = fmt.Sscanf(text, "p%x", &pid) // Most ids name none.
	return pid
}

// listed is a thread as the debugger lists it.
type listed struct {
	pid, tid    trace.Tid
	name, state string
}

// threads lists a process's threads. It may run on any thread of ours.
func (in *inferior) threads() (list []listed) {
	switch {
	case in.exited:
		return nil
	case in.Session == nil:
		return []listed{{pid: in.process.Pid, tid: in.process.Pid}}
	}
	for _, t := range in.Threads() {
		list = append(list, in.describe(t))
	}
	return list
}

func (in *inferior) describe(t *replay.Thread) listed {
	entry := listed{t.Pid, t.Tid, safetext.Text(nameOf(in.Space(), t)), ""}
	if t.Call != nil {
		entry.state = "in " + linux.CallName(uint64(t.Call.Nr))
	}
	return entry
}

// owner returns the inferior that has a thread, or nil.
func (is *inferiors) owner(tid trace.Tid) *inferior {
	for _, in := range is.known {
		if in.Session == nil && in.process.Pid == tid || in.Session != nil && in.Thread(tid) != nil && in.Thread(tid).Pid == in.process.Pid {
			return in
		}
	}
	return nil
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
	named, tid := c.find(processIn(f.rest)), f.thread("")
	named = cmp.Or(named, c.owner(tid))
	switch {
	case f.bad:
		return replyMalformed
	case tid != 0 && c.owner(tid) == nil:
		return replyRefused
	case purpose == 'c':
		c.resumed, c.toResume = tid, named
	case tid != 0:
		c.current, c.focus, c.general = tid, tid, named
	case named != nil:
		c.general = named
	}
	return replyOK
}

func (c *connection) threadAlive(f *fields) string {
	tid := f.thread("")
	if c.owner(tid) == nil {
		return replyRefused
	}
	c.focus = tid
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

// allThreads lists those of every inferior. GDB asks for them whenever a command has stopped.
func (c *connection) allThreads() (list []listed) {
	c.lines = lineSteps{}
	for _, in := range c.known {
		list = append(list, in.threads()...)
	}
	return list
}

func (c *connection) threadList(*fields) string {
	var ids []string
	for _, t := range c.allThreads() {
		ids = append(ids, c.threadIn(t.pid, t.tid))
	}
	if len(ids) == 0 {
		return "l"
	}
	return "m" + strings.Join(ids, ",")
}

func (c *connection) threadsDocument() []byte {
	text := []byte("<threads>")
	for _, t := range c.allThreads() {
		text = fmt.Appendf(text, `<thread id="%s" name="%s">%s</thread>`, c.threadIn(t.pid, t.tid), html.EscapeString(t.name), t.state)
	}
	return append(text, "</threads>"...)
}

// threadExtra gives the name too, for a GDB that cannot read threadsDocument.
func (c *connection) threadExtra(f *fields) string {
	tid := f.thread("")
	if in := c.owner(tid); in != nil && in.Session != nil {
		t := in.describe(in.Thread(tid))
		return toHex(strings.TrimSpace(`"` + t.name + `" ` + t.state))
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
		return "T00thread:" + c.threadID(t.Tid) + ";" + c.lldbName(t)
	}
}

// tlsAddress finds a thread-local variable, given its offset and its object's link_map.
func (c *connection) tlsAddress(f *fields) string {
	t, offset, linkMap := c.thread(f.thread(",")), linux.Addr(f.number(",")), linux.Addr(f.number(""))
	if f.bad {
		return replyMalformed
	}
	if t == nil || t.Regs.ThreadPointer() == 0 {
		return replyRefused
	}
	block := loader{c.view().Space(), c.Library}.tlsBlock(c.Mappings(), linux.Addr(t.Regs.ThreadPointer()), linkMap)
	if block == 0 {
		return replyRefused
	}
	return fmt.Sprintf("%x", uint64(block+offset))
}
