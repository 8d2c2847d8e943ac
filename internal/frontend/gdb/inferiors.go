package gdb

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/reprise-dev/reprise/internal/session"
	"github.com/reprise-dev/reprise/internal/timeline"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/trace/culprit"
)

// inferior is a process that the debugger has been told of. Each has a replay of its own.
type inferior struct {
	// Session is nil until the debugger needs more of a child than its id. Most children are detached at once.
	*session.Session
	process *trace.Process

	points  map[breakpointKey][]byte // with each breakpoint's condition
	catches func(nr uint32) bool     // chooses the system calls to stop at, or is nil
	// symbolsFor is the address space whose exec loaded the program that the debugger has symbols for.
	symbolsFor trace.SpaceID
	exited     bool // The debugger has been told of an exit, and has not restarted the process.
	inVfork    bool // The debugger waits to hear that the child has left.
	calls
}

func newInferior(p *trace.Process, s *session.Session, symbolsFor trace.SpaceID) *inferior {
	return &inferior{Session: s, process: p, symbolsFor: symbolsFor, points: map[breakpointKey][]byte{}, calls: calls{saved: map[string][]byte{}}}
}

// imageOf returns the address space that exec made, of which a given one is a fork or a fork's fork.
func imageOf(t *trace.Trace, id trace.SpaceID) trace.SpaceID {
	for range t.Spaces {
		s := t.Space(id)
		if s == nil || !s.Forked {
			break
		}
		id = s.Parent
	}
	return id
}

// inferiors holds the processes of one connection.
type inferiors struct {
	known []*inferior // to the debugger
	all   []*inferior // with those that it has let go of, whose sessions are still open
	// general is the one that queries are about, and toResume the one that Hc named, or nil.
	general, toResume *inferior
}

func (is *inferiors) find(pid trace.Tid) *inferior {
	if i := slices.IndexFunc(is.known, func(in *inferior) bool { return in.process.Pid == pid && !in.exited }); i >= 0 {
		return is.known[i]
	}
	return nil
}

func (is *inferiors) add(in *inferior) {
	is.known = append(is.known, in)
	if !slices.Contains(is.all, in) {
		is.all = append(is.all, in)
	}
}

// drop forgets one, which is not the last.
func (is *inferiors) drop(in *inferior) {
	is.known = slices.DeleteFunc(is.known, func(other *inferior) bool { return other == in })
	if is.general == in {
		is.general = is.known[len(is.known)-1]
	}
	is.toResume = nil
}

// route returns the inferior whose replay a packet needs, or nil if any will do.
func (c *connection) route(packet string) *inferior {
	name, rest := splitPacket(packet)
	switch name {
	case "H", "T", "D", "Z", "z", "vKill", "qfThreadInfo", "qsThreadInfo", "qThreadExtraInfo", "qAttached", "QPassSignals", "QCatchSyscalls":
		return nil
	case "qXfer":
		if strings.HasPrefix(rest, "threads:") {
			return nil
		}
	case "vCont":
		_, thread, _ := strings.Cut(rest, ":")
		return cmp.Or(c.find(processIn(thread)), c.general)
	case "b", "c", "C", "s", "S":
		return cmp.Or(c.toResume, c.general)
	case "vRun":
		// Like a live run, one with no checkpoint or event starts with the first process, unless another inferior has that.
		to := c.first
		if c.jump != nil {
			to = c.jump.inferior
		}
		if !slices.Contains(c.known, to) {
			return to
		}
	}
	return c.general
}

// enter makes an inferior the one in hand. It runs on no session's thread.
func (c *connection) enter(in *inferior) (err error) {
	if in.Session == nil {
		child := session.Choice{Match: culprit.Match{Process: in.process}, FromFork: true}
		in.Session, err = session.Open(c.Root.Trace, child, c.Root.Options)
		if err != nil {
			return fmt.Errorf("cannot follow process %d: %w", in.process.Pid, err)
		}
		if c.Settled != nil {
			c.Settled()
		}
	}
	c.inferior = in
	c.closeInferiors(func(other *inferior) bool {
		return other == in || slices.Contains(c.known, other) || slices.ContainsFunc(c.checkpoints, func(cp checkpoint) bool { return cp.session == other.Session })
	})
	return nil
}

// closeInferiors ends the replays of children that are not to be kept.
func (c *connection) closeInferiors(keep func(*inferior) bool) {
	c.all = slices.DeleteFunc(c.all, func(in *inferior) bool {
		if in == c.first || keep(in) {
			return false
		}
		if in.Session != nil {
			c.checkpoints = slices.DeleteFunc(c.checkpoints, func(cp checkpoint) bool { return cp.session == in.Session })
			in.Close()
		}
		return true
	})
}

// hangUp leaves only the first process's replay, for the next debugger.
func (c *connection) hangUp() {
	c.closeInferiors(func(*inferior) bool { return false })
	_ = c.first.Do(context.Background(), func() error { c.first.endDiversion(); return nil }) // The work cannot fail.
	c.closeFiles()
	close(c.done)
}

// reportFork announces a child.
func (c *connection) reportFork(stop timeline.Stop) string {
	child, kind := newInferior(stop.Child, nil, c.symbolsFor), "fork"
	child.catches = c.catches
	if slices.Contains(stop.Child.Spaces, c.Space().ID) { // GDB sets breakpoints for both through either.
		child.points, kind, c.inVfork = c.points, "vfork", true
	}
	c.add(child)
	return c.stopReply(stop.Tid, sigTrap, kind+":"+c.threadIn(stop.Child.Pid, stop.Child.Pid)+";")
}

// detach ends the conversation, unless the debugger has another process.
func (c *connection) detach(f *fields) string {
	f.text(";")
	if in := c.find(trace.Tid(f.number(""))); in != nil && len(c.known) > 1 {
		c.drop(in)
	} else {
		c.ended = true
	}
	return replyOK
}

// killProcess leaves the replay as it is, since a restart may follow.
func (c *connection) killProcess(f *fields) string {
	cmp.Or(c.find(trace.Tid(f.number(""))), c.general).exited = true
	return replyOK
}
