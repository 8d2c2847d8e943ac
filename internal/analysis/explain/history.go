package explain

import (
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/analysis/scene"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/moment"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/trace/steps"
	"github.com/reprise-dev/reprise/internal/tracee"
)

const lastCalls = 5

// history is what the events say about the process since its last exec. Reading it needs no replay.
type history struct {
	space trace.SpaceID
	// faults holds the last signal that each instruction raised.
	faults map[linux.Addr]*trace.Event
	// survived counts those that did not kill, and lastSurvived holds the last of them.
	survived     map[linux.Addr]int
	lastSurvived map[linux.Addr]*trace.Event
	// interrupted holds the call that each thread was last in, if a signal cut it short.
	interrupted map[trace.Tid]*trace.Syscall
	threads     map[trace.Tid]bool        // includes those that have exited
	signals     map[trace.Tid]unix.Signal // holds each thread's last signal
	writes      []write                   // holds the last writes to stdout and stderr
	// caught holds the last delivery of each signal that came from elsewhere, and did not kill.
	caught map[unix.Signal]*trace.Event
	// lastRunner is the last thread to have been given the processor.
	lastRunner trace.Tid
}

func (s *explainer) readHistory() error {
	h := &history{faults: map[linux.Addr]*trace.Event{}, interrupted: map[trace.Tid]*trace.Syscall{},
		threads: map[trace.Tid]bool{s.Process().Pid: true}, signals: map[trace.Tid]unix.Signal{}, caught: map[unix.Signal]*trace.Event{}}
	h.survived, h.lastSurvived = map[linux.Addr]int{}, map[linux.Addr]*trace.Event{}
	s.history = h
	for _, id := range s.Process().Spaces {
		if space := s.Trace.Space(id); space != nil && space.First <= s.To {
			h.space = id
		}
	}
	if h.space == 0 {
		return nil // The process has no address space in the range.
	}
	type failure struct {
		trace.Syscall
		seq trace.Seq
		tid trace.Tid
	}
	var failures []failure
	foreign := map[trace.Tid]bool{}
	for _, initial := range steps.Initial(s.Trace) {
		if tid := initial.Event.Tid; initial.Space.ID == h.space {
			h.threads[tid], foreign[tid] = initial.Pid == s.Process().Pid, initial.Pid != s.Process().Pid
		}
	}
	returned := func(c *trace.Syscall, seq trace.Seq, tid trace.Tid) {
		if s.From <= seq && seq <= s.To && noteworthy(c) {
			failures = append(last(failures, lastCalls-1), failure{*c, seq, tid})
		}
	}
	err := s.Events(h.space, s.To, func(e *trace.Event) error {
		for i := range e.Ops {
			if op := &e.Ops[i]; op.Kind == trace.OpSpawn {
				h.threads[op.Tid], foreign[op.Tid] = op.Pid == s.Process().Pid, op.Pid != s.Process().Pid
			}
		}
		// The process that made a space may share it with a vfork child.
		if own := s.Trace.Space(h.space).Pid == s.Process().Pid; foreign[e.Tid] || !own && !h.threads[e.Tid] {
			return nil
		}
		h.threads[e.Tid] = true
		for i, records := 0, e.Calls; i < int(e.NumCalls); i++ {
			call, err := trace.ParseCall(records)
			if err != nil {
				return s.Trace.Damaged(e.Seq, err.Error())
			}
			records = records[call.Size:]
			returned(&call.Syscall, e.CallSeq(i), e.Tid)
		}
		if e.Seq <= s.To {
			h.add(e, s.From)
			if e.Kind == trace.KindSyscall && e.Syscall != nil {
				returned(e.Syscall, e.Seq, e.Tid)
			}
		}
		return nil
	})
	for _, f := range failures {
		text := linux.FormatCall(uint64(f.Nr), f.Args, f.Strings) + " = " + linux.FormatResult(uint64(f.Nr), f.Result)
		s.report.FailedCalls = append(s.report.FailedCalls, Call{f.tid, text, s.After(f.seq, f.tid)})
	}
	return err
}

func (h *history) add(e *trace.Event, from trace.Seq) {
	if e.Point != trace.Here {
		delete(h.interrupted, e.Tid)
	}
	if e.Kind != trace.KindExit && (e.Kind != trace.KindSnapshot || e.Point != trace.Here) {
		h.lastRunner = e.Tid
	}
	if c := e.Syscall; e.Kind == trace.KindSyscall && c != nil && (linux.IsRestart(c.Result) || c.Result == -int64(unix.EINTR)) {
		h.interrupted[e.Tid] = c
	}
	if e.Seq >= from && slices.ContainsFunc(e.Ops, func(op trace.Op) bool { return op.Kind == trace.OpOutput }) {
		h.writes = append(last(h.writes, maxWrites), write{e.Seq, time.Duration(e.Time)})
	}
	if e.Kind != trace.KindSignal {
		return
	}
	info := siginfo(e)
	h.signals[e.Tid] = info.Signal()
	if !e.Fatal && !info.IsFault() && !h.sentItself(&info) {
		h.caught[info.Signal()] = e
	}
	if !info.IsFault() || e.Regs == nil {
		return
	}
	if pc := e.Regs.PC(); !e.Fatal && e.Seq >= from {
		h.survived[pc], h.lastSurvived[pc] = h.survived[pc]+1, e
	}
	// A handler may return, so that the same fault recurs and kills. The first of the two is kept.
	const maxGap = 1000
	if first := h.faults[e.Regs.PC()]; first == nil || !e.Fatal || !moment.SameRegs(first.Regs, e.Regs) || e.Seq-first.Seq > maxGap {
		h.faults[e.Regs.PC()] = e
	}
}

func (h *history) sentItself(info *tracee.Siginfo) bool {
	return info.Code() <= 0 && h.threads[trace.Tid(info.Sender())]
}

func siginfo(e *trace.Event) (info tracee.Siginfo) {
	copy(info[:], e.Siginfo)
	return info
}

// noteworthy reports whether a call failed, other than in ways that every sound program sees.
func noteworthy(c *trace.Syscall) bool {
	errno := unix.Errno(-c.Result)
	switch {
	case !linux.Failed(c.Result) || linux.IsRestart(c.Result) || c.Nr >= trace.NrCPUID:
	case errno == unix.EAGAIN && c.Nr != unix.SYS_CLONE && c.Nr != unix.SYS_CLONE3, errno == unix.EINTR, errno == unix.ENOTTY:
	case c.Nr == unix.SYS_FUTEX, c.Nr == unix.SYS_RSEQ, c.Nr == unix.SYS_CLONE3 && errno == unix.ENOSYS:
	case len(c.Strings) > 0 && scene.HasPrefix(c.Strings[0], "/etc/ld.so.preload", "/usr/lib/locale/", "/usr/share/locale/"):
	case c.Nr == unix.SYS_PRCTL && c.Args[0] == unix.PR_SET_VMA:
	default:
		return true
	}
	return false
}
