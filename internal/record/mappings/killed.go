package mappings

import (
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
	"github.com/reprise-dev/reprise/internal/x86/cpu"
)

// captureShared is CaptureShared for a space that has shared memory.
func captureShared(ops []trace.Op, s *proc.Space, tid tracee.Tid, killed bool) []trace.Op {
	const piece = 256 << 20
	live, _ := tid.Mappings()
	pagemap, err := tracee.OpenPagemap(tid)
	if err != nil { // what cannot be read is lost with the process
		return ops
	}
	defer pagemap.Close()
	for _, m := range live {
		if !m.Shared || m.Prot&unix.PROT_WRITE == 0 || slices.ContainsFunc(s.Mem.Ours, m.Overlaps) {
			continue
		}
		for at := m.Start; at < m.End; at += piece {
			r := linux.Range{Start: at, End: min(at+piece, m.End)}
			pages := pagemap.Resident(nil, r)
			if !killed || mayBeEvicted(&m) {
				pages = pages[:0]
				for page := r.Start; page < r.End; page += linux.PageSize {
					pages = append(pages, page)
				}
			}
			s.Mem.Pages(pages, func(i int, data []byte) { ops = addPage(ops, pages[i], data) })
		}
	}
	return ops
}

// mayBeEvicted reports whether a written page of a shared mapping can have left the page tables, for a disk or for swap.
func mayBeEvicted(m *tracee.Mapping) bool {
	var info unix.Sysinfo_t
	inMemory := slices.ContainsFunc([]string{"/dev/zero", "/dev/shm/", "/memfd:", "/SYSV", "[anon_shmem:"},
		func(prefix string) bool { return strings.HasPrefix(m.Name, prefix) })
	if !inMemory || unix.Sysinfo(&info) != nil {
		return true
	}
	return info.Freeswap != info.Totalswap
}

// addPage adds the effect that gives a page of shared memory its contents. A page of zeros becomes a hole, and takes no room.
func addPage(ops []trace.Op, at linux.Addr, data []byte) []trace.Op {
	if !cpu.Blank(data) {
		return append(ops, trace.Op{Kind: trace.OpWrite, Addr: at, Data: slices.Clone(data)})
	}
	if last := len(ops) - 1; last >= 0 && ops[last].Kind == trace.OpAdvise && linux.Span(ops[last].Addr, ops[last].Len).End == at {
		ops[last].Len += linux.PageSize
		return ops
	}
	return append(ops, proc.RangeOp(trace.OpAdvise, linux.Span(at, linux.PageSize), unix.MADV_REMOVE))
}
