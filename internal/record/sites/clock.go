package sites

import (
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
	"github.com/reprise-dev/reprise/internal/x86/patch"
)

// The real vDSO needs rdtsc, which is trapped, so a clock read is a system call.
// A thread that makes many has the trap lifted, so that its agent can use a copy of the vDSO,
// if it is alone and every rdtsc that it could reach has been patched to fault.
// The trap returns before any call that could give it new code, or another thread.

const (
	// manyClockReads, in one buffer, outweigh the stops that lift and restore the trap.
	manyClockReads = 500
	// mostSearched bounds the code of a process for which the trap is lifted.
	mostSearched = 16 << 20
	// searchPause, times the length of a search, passes before the next.
	searchPause = 30
)

// AllowTSC considers lifting the trap for a task that stands at a point, with these calls just behind it.
// They are the last of a buffer that held used bytes, and stand for the rest.
func (p *Patcher) AllowTSC(t *proc.Task, calls []byte, used uint32) error {
	many := 1 + manyClockReads*len(calls)/int(used+1)
	v, s, began := p.vdso, t.Space, tracee.Now()
	if t.HasCounter || v == nil || v.working == nil || began < v.nextSearch || !agent.ReadsClock(calls, many) {
		return nil
	}
	defer func(spent time.Duration) { v.nextSearch = tracee.Now() + searchPause*(proc.OwnCPUTime()-spent) }(proc.OwnCPUTime())
	maps, err := t.Tid.Mappings()
	if err != nil {
		return err
	}
	patches, sure := p.tscReads(s, maps)
	moves, movable := moveClockData(maps, s.VDSO.Start)
	if !sure || !movable {
		return nil
	}
	for _, op := range patches {
		if err := s.Mem.Write(op.Addr, op.Data); err != nil {
			return err
		}
	}
	p.journal.Change(s, patches...)
	if _, err := t.Inject(append(moves, setTSC(unix.PR_TSC_ENABLE))...); err != nil {
		if agent.Refused(err) { // as for sealed pages
			v.working, err = nil, nil
		}
		return err
	}
	t.HasCounter = true
	if err := s.Mem.Write(agent.ClockCode, v.working); err != nil {
		return err
	}
	return s.Agent.SetClock(v.clock)
}

func setTSC(mode uint64) agent.Call {
	return agent.Call{Nr: unix.SYS_PRCTL, Args: linux.Args{unix.PR_SET_TSC, mode}}
}

// TrapTSC traps rdtsc again, in a task that stands at a point.
func TrapTSC(t *proc.Task) error {
	if !t.HasCounter {
		return nil
	}
	t.HasCounter = false
	if err := t.Space.Agent.SetClock(agent.Clock{}); err != nil {
		return err
	}
	_, err := t.Inject(setTSC(unix.PR_TSC_SIGSEGV))
	return err
}

// NeedsTSCTrap reports whether the trap is lifted for t, and must return before the call that t is at.
func NeedsTSCTrap(t *proc.Task) bool {
	if !t.HasCounter {
		return false
	}
	row := t.RowAtEntry()
	return row == nil || row.Role != linux.RoleNone || row.Sink != nil || row.Opaque || t.Space.Domain.Multithreaded()
}

// tscReads returns the patches that disarm every rdtsc in s, if it can be sure of them all.
func (p *Patcher) tscReads(s *proc.Space, maps []tracee.Mapping) (patches []trace.Op, sure bool) {
	var searched uint64
	for _, m := range maps {
		if m.Prot&unix.PROT_EXEC == 0 || agent.Region.Contains(m.Start) || m.Name == "[vsyscall]" {
			continue
		}
		if searched += m.Len(); m.Shared || m.Prot&unix.PROT_WRITE != 0 || searched > mostSearched {
			return nil, false
		}
		if m.Name == "[vdso]" || slices.ContainsFunc(p.spaces[s].stubs, func(a stubArea) bool { return a.Range == m.Range }) {
			continue
		}
		i := slices.IndexFunc(p.spaces[s].code, func(c code) bool { return c.span().Contains(m.Start) })
		text := s.Mem.Peek(m.Start, int(m.Len()))
		if i < 0 || uint64(len(text)) < m.Len() {
			return nil, false
		}
		var found []int
		sure = false
		withContents(p.out.Path(p.spaces[s].code[i].mapping.File), func(file []byte) {
			found, sure = patch.Opcodes(text, file, m.Offset, patch.RdtscCode, patch.RdtscpCode)
		})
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
