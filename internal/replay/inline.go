package replay

import (
	"bytes"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/diag"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/trace"
)

// An event that only changes anonymous mappings costs two stops, and a program
// may have one for each malloc. When no debugger needs to stop there, the agent can
// make the change itself, on the way to the event that follows.

// canInline reports whether the trace's agent is our own, which can do that.
func canInline(t *trace.Trace) bool { return bytes.Equal(t.Header.Agent, agent.Code) && !diag.Events }

// inlineMappings folds such events, from the next one on, into the calls of the first
// that is not. It reports whether there were any. The thread must not have run yet.
func (m *Machine) inlineMappings() bool {
	s, _ := m.Current()
	if s == nil || !onlyChangesMappings(m.Next) {
		return false
	}
	st := &m.streams[slices.IndexFunc(m.streams, func(st stream) bool { return st.head == m.Next })]
	var calls []byte
	var count uint32
	for e := m.Next; onlyChangesMappings(e); e = st.head {
		cursor := st.cursor
		next, err := cursor.Next()
		// No event of another stream may come between the two.
		if err != nil || next.CallSeq(0) != e.Seq+1 || next.Seq > m.plan[e.Space] || next.Tid != e.Tid || next.Point == trace.Here ||
			diag.Steps(uint64(next.Seq)) || len(calls)+len(e.Calls)+len(next.Calls) > agent.MaxInlined {
			break
		}
		changes := m.mappingCalls(s, &e.Ops[0])
		calls, count = agent.AppendProxy(append(calls, e.Calls...), e.Regs, e.After.Rax, changes), count+e.NumCalls+1
		st.head, st.cursor = next, cursor
	}
	if count == 0 {
		return false
	}
	m.Next = st.head
	m.Next.Calls, m.Next.NumCalls = append(calls, m.Next.Calls...), count+m.Next.NumCalls
	return true
}

func onlyChangesMappings(e *trace.Event) bool {
	if e.Kind != trace.KindSyscall || e.Point != trace.AtSyscall || e.Regs == nil || e.After == nil ||
		e.Xstate != nil || e.Check != nil || len(e.Ops) != 1 || diag.Steps(uint64(e.Seq)) {
		return false
	}
	after := *e.Regs
	after.Rax = e.After.Rax
	if after != *e.After || e.Regs.OrigRax >= linux.NumCalls {
		return false
	}
	switch op := &e.Ops[0]; op.Kind {
	case trace.OpMap:
		return op.File == "" && op.Object == 0
	case trace.OpAdvise:
		return op.Prot == unix.MADV_DONTNEED && after.Rax == 0
	default:
		return op.Kind == trace.OpUnmap || op.Kind == trace.OpProtect
	}
}

// mappingCalls returns the calls that have the effect of op, and updates s as if they had been made.
func (m *Machine) mappingCalls(s *Space, op *trace.Op) []agent.Call {
	if op.Kind == trace.OpAdvise {
		return append(s.engine.Evict(linux.Span(op.Addr, op.Len)),
			agent.Call{Nr: unix.SYS_MADVISE, Args: linux.Args{uint64(op.Addr), op.Len, unix.MADV_DONTNEED}})
	}
	change := layoutChange{process: s.process}
	_ = m.changeLayout(s, &change, op) // only files and objects can fail
	return change.calls
}
