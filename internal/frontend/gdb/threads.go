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

func (s *session) view() view {
	if s.diversion != nil {
		return s.diversion
	}
	return s.Timeline
}

// thread returns nil unless tid is a thread of the debugged process.
func (s *session) thread(tid trace.Tid) *replay.Thread {
	if t := s.view().Space().Threads[tid]; t != nil && t.Pid == s.Timeline.Process().Pid {
		return t
	}
	return nil
}

// threadOr returns the thread tid, or else the first.
func (s *session) threadOr(tid trace.Tid) *replay.Thread {
	if t := s.thread(tid); t != nil {
		return t
	}
	return s.view().Threads()[0]
}

func (s *session) threadID(tid trace.Tid) string {
	if s.offered["multiprocess+"] && s.client != clientLLDB {
		return fmt.Sprintf("p%x.%x", s.Timeline.Process().Pid, tid)
	}
	return fmt.Sprintf("%x", tid)
}

// thread returns 0 for "any" and "all".
func (f *fields) thread(sep string) trace.Tid {
	id := fields{rest: f.text(sep)}
	if strings.HasPrefix(id.rest, "p") {
		if id.text("."); id.rest == "" {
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

func (s *session) selectThread(f *fields) string {
	if f.rest == "" {
		return replyMalformed
	}
	purpose := f.rest[0]
	f.rest = f.rest[1:]
	switch tid := f.thread(""); {
	case f.bad:
		return replyMalformed
	case tid != 0 && s.thread(tid) == nil:
		return replyRefused
	case purpose == 'c':
		s.resumed = tid
	case tid != 0:
		s.current, s.focus = tid, tid
	}
	return replyOK
}

func (s *session) threadAlive(f *fields) string {
	t := s.thread(f.thread(""))
	if t == nil {
		return replyRefused
	}
	s.focus = t.Tid
	return replyOK
}

func (s *session) currentThread(*fields) string { return "QC" + s.threadID(s.current) }

func (s *session) threadIDs() string {
	var ids []string
	for _, t := range s.view().Threads() {
		ids = append(ids, s.threadID(t.Tid))
	}
	return strings.Join(ids, ",")
}

func (s *session) threadList(*fields) string {
	if s.exited {
		return "l"
	}
	return "m" + s.threadIDs()
}

func (s *session) threadExtra(f *fields) string {
	if t := s.thread(f.thread("")); t != nil && t.Call != nil {
		name, _, _ := strings.Cut(linux.FormatCall(uint64(t.Call.Nr), t.Call.Args, nil), "(")
		return toHex("in " + name)
	}
	return replyUnknown
}

func (s *session) threadStop(f *fields) string {
	switch t := s.thread(f.thread("")); {
	case s.client != clientLLDB:
		return replyUnknown
	case t == nil:
		return replyRefused
	case t.Tid == s.stoppedThread:
		return s.lastReply
	default:
		return "T00thread:" + s.threadID(t.Tid) + ";"
	}
}
