package async

import (
	"cmp"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/proc"
)

// trim frees the pages of a mirror that no request needs, or else it would grow as large as all that the program
// has ever read into. t is at the entry to a call.
func (state *space) trim(t *proc.Task) error {
	// The kernel may have yet to read the structures that such a call has put in the mirror.
	if slices.ContainsFunc(t.Space.Tasks, func(other *proc.Task) bool {
		return other != t && other.Call != nil && (other.Call.Row.Role == linux.RoleAIOSubmit || other.Call.Row.Role == linux.RoleRingRegister)
	}) {
		return nil
	}
	var (
		busy  []linux.Range
		known bool
	)
	for _, q := range state.queues {
		if busy, known = q.AppendBusy(busy); !known {
			return nil
		}
	}
	slices.SortFunc(busy, func(a, b linux.Range) int { return cmp.Compare(a.Start, b.Start) })
	var calls []agent.Call
	free := func(from, to linux.Addr) {
		if from < to {
			calls = append(calls, agent.Call{Nr: unix.SYS_MADVISE, Args: linux.Args{uint64(from), uint64(to - from), unix.MADV_DONTNEED}})
		}
	}
	for _, w := range state.mirror.Windows {
		at, end := w.Start+w.Shift, w.End+w.Shift
		if !t.Space.Scratch.Holds(linux.Range{Start: at, End: end}) {
			continue
		}
		for _, r := range busy {
			free(at, min(r.Start.PageDown(), end))
			if at = max(at, r.End.PageUp()); at >= end {
				break
			}
		}
		free(at, end)
	}
	state.mirror.Filled = 0
	if len(calls) == 0 {
		return nil
	}
	if _, err := t.InjectAtEntry(calls...); !agent.Refused(err) { // the program may have locked its memory
		return err
	}
	return nil
}

// AppendLive adds the places of o in the mirror to a list.
func (o Outputs) AppendLive(list []linux.Range) []linux.Range {
	for _, p := range o.Pieces() {
		list = append(list, linux.Span(p.Live, p.Len()))
	}
	return list
}
