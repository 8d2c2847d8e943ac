package record

import (
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
	"github.com/reprise-dev/reprise/internal/x86/patch"
)

// The real vDSO needs rdtsc, which is trapped, so a clock read is a system call.
// A thread that makes many is lent the counter, for its agent to use the vDSO with,
// if it is alone and every rdtsc that it could reach has been made to fault.
// The loan ends before any call that could give it new code, or company.

const (
	// manyClockReads, in one buffer, outweigh the stops of a loan.
	manyClockReads = 500
	// mostSearched bounds the code of a process that is lent the counter.
	mostSearched = 16 << 20
	// searchPause, times the length of a search, passes before the next.
	searchPause = 30
)

// lendCounter considers a task that stands at a point, with these calls just behind it.
func (r *recorder) lendCounter(t *task, calls []byte) error {
	v, s, began := r.vdso, t.space, tracee.Now()
	if s.domain.crowded() || t.watch != nil {
		return t.reclaimCounter()
	}
	if t.HasCounter || v == nil || v.working == nil || began < v.nextSearch || !agent.ReadsClock(calls, manyClockReads) {
		return nil
	}
	defer func(spent time.Duration) { v.nextSearch = tracee.Now() + searchPause*(ownCPUTime()-spent) }(ownCPUTime())
	maps, err := t.Tid.Mappings()
	if err != nil {
		return err
	}
	patches, sure := r.counterReads(s, maps)
	moves, movable := moveClockData(maps, s.vdso.Start)
	if !sure || !movable {
		return nil
	}
	for _, op := range patches {
		if err := s.mem.Write(op.Addr, op.Data); err != nil {
			return err
		}
	}
	r.change(s, patches...)
	if _, err := t.inject(append(moves, setCounter(unix.PR_TSC_ENABLE))...); err != nil {
		if agent.Refused(err) { // as for sealed pages
			v.working, err = nil, nil
		}
		return err
	}
	t.HasCounter = true
	if err := s.mem.Write(agent.ClockCode, v.working); err != nil {
		return err
	}
	return s.agent.SetClock(v.clock)
}

func setCounter(mode uint64) agent.Call {
	return agent.Call{Nr: unix.SYS_PRCTL, Args: linux.Args{unix.PR_SET_TSC, mode}}
}

// reclaimCounter traps rdtsc again, in a task that stands at a point.
func (t *task) reclaimCounter() error {
	if !t.HasCounter {
		return nil
	}
	t.HasCounter = false
	if err := t.space.agent.SetClock(agent.Clock{}); err != nil {
		return err
	}
	_, err := t.inject(setCounter(unix.PR_TSC_SIGSEGV))
	return err
}

// endsLoan reports whether t has the counter, and must give it up before the call that it is at.
func (t *task) endsLoan() bool {
	if !t.HasCounter {
		return false
	}
	row := linux.Lookup(uint64(uint32(t.regs.OrigRax)), t.regs.Args())
	return row == nil || row.Role != linux.RoleNone || row.Sink != nil || row.Opaque || t.space.domain.crowded()
}

// counterReads returns the patches that disarm every rdtsc in s, if it can be sure of them all.
func (r *recorder) counterReads(s *space, maps []tracee.Mapping) (patches []trace.Op, sure bool) {
	var searched uint64
	for _, m := range maps {
		if m.Prot&unix.PROT_EXEC == 0 || agent.Region.Contains(m.Start) || m.Name == "[vsyscall]" {
			continue
		}
		if searched += m.Len(); m.Shared || m.Prot&unix.PROT_WRITE != 0 || searched > mostSearched {
			return nil, false
		}
		if m.Name == "[vdso]" || slices.ContainsFunc(s.stubs, func(a stubArea) bool { return a.Range == m.Range }) {
			continue
		}
		i := slices.IndexFunc(s.code, func(c code) bool { return c.span().Contains(m.Start) })
		text := s.mem.Peek(m.Start, int(m.Len()))
		if i < 0 || uint64(len(text)) < m.Len() {
			return nil, false
		}
		found, sure := counterReadsIn(text, r.out.Path(s.code[i].mapping.File), m.Offset)
		if !sure {
			return nil, false
		}
		for _, at := range found {
			escape := []byte{text[at]}
			patches = append(patches, trace.Op{Kind: trace.OpPatch, Addr: m.Start + linux.Addr(at), Data: agent.Disarm(escape), Old: escape})
		}
	}
	return patches, true
}

func counterReadsIn(text []byte, path string, offset uint64) (found []int, sure bool) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, false
	}
	defer unix.Close(fd) //nolint:errcheck // read-only
	size, _ := unix.Seek(fd, 0, unix.SEEK_END)
	file, err := unix.Mmap(fd, 0, int(size), unix.PROT_READ, unix.MAP_PRIVATE)
	if err != nil {
		return nil, false
	}
	defer unix.Munmap(file) //nolint:errcheck // cannot fail
	return patch.Opcodes(text, file, offset, patch.RdtscCode, patch.RdtscpCode)
}

// moveClockData returns the calls that put the vDSO's data below the agent's copy of its code, unless it is there.
func moveClockData(maps []tracee.Mapping, vdso linux.Addr) (moves []agent.Call, ok bool) {
	for _, m := range maps {
		if !strings.HasPrefix(m.Name, "[vvar") {
			continue
		}
		if ok = true; agent.Region.Contains(m.Start) {
			continue
		}
		if m.End > vdso || vdso-m.Start > agent.ClockCode-agent.ClockData {
			return nil, false
		}
		moves = append(moves, agent.Call{Nr: unix.SYS_MREMAP, Args: linux.Args{uint64(m.Start), m.Len(), m.Len(),
			unix.MREMAP_MAYMOVE | unix.MREMAP_FIXED, uint64(agent.ClockCode - (vdso - m.Start))}})
	}
	return moves, ok
}
