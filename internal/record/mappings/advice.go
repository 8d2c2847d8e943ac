package mappings

import (
	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// advisedUpTo finds how far a madvise came before a mapping refused it, as a locked one does. Dropping
// pages twice does no harm, so it asks the kernel again about each mapping in turn.
func advisedUpTo(t *proc.Task, r linux.Range, advice uint32) (linux.Addr, error) {
	live, err := t.Tid.MappingsOver(r)
	if len(live) < 2 {
		return r.Start, err
	}
	for _, m := range within(live, r) {
		_, err := t.Inject(agent.Call{Nr: unix.SYS_MADVISE, Args: linux.Args{uint64(m.Start), m.Len(), uint64(advice)}})
		if agent.Refused(err) {
			return m.Start, nil
		} else if err != nil {
			return r.Start, err
		}
	}
	return r.End, nil
}

// wiped returns the effects that zero the mappings of tid that have MADV_WIPEONFORK.
func wiped(tid tracee.Tid) (ops []trace.Op) {
	maps, _ := tid.Smaps() // a death shows up as a stop
	for _, m := range maps {
		if m.Has("wf") {
			ops = append(ops, proc.RangeOp(trace.OpMap, m.Range, m.Prot))
		}
	}
	return ops
}
