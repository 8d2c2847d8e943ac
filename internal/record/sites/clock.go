package sites

import (
	"cmp"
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
// A process that makes many gets a working copy of the vDSO for its agent, if every rdtsc of its own can be
// patched to fault. Each thread has the trap lifted when it first faults in that copy. After any
// effect that could give the process new code, each has it back before it runs that process's code again.

// clockState says whether the threads of a space may run rdtsc.
type clockState struct {
	lent     bool          // the agent has the working copy
	disarmed []linux.Range // the code that holds no rdtsc, which is all the code; or nil
}

const (
	// manyClockReads, in one buffer, outweigh the stops that lift and restore the trap.
	manyClockReads = 500
	// mostSearched bounds the code of a process for which the trap is lifted.
	mostSearched = 16 << 20
	// searchPause, times the length of a search, passes before the next.
	searchPause = 30
)

// AllowTSC gives the working copy to the space of t, which stands at a point, if it reads the clock often.
// It judges that by calls, the last records of a buffer whose length was used.
func (p *Patcher) AllowTSC(t *proc.Task, calls []byte, used uint32) error {
	many := 1 + manyClockReads*len(calls)/int(used+1)
	v, s, began := p.vdso, t.Space, tracee.Now()
	ours := p.spaces[s]
	if ours.lent || len(s.Domain.Spaces) > 1 || v == nil || v.working == nil || began < v.nextSearch || !agent.ReadsClock(calls, many) {
		return nil
	}
	defer func(spent time.Duration) { v.nextSearch = tracee.Now() + searchPause*(proc.OwnCPUTime()-spent) }(proc.OwnCPUTime())
	maps, err := t.Tid.Mappings()
	if err != nil {
		return err
	}
	var code []linux.Range
	for _, m := range maps {
		if m.Prot&unix.PROT_EXEC != 0 && m.Name != "" {
			code = append(code, m.Range)
		}
	}
	patches, sure := p.tscReads(s, maps)
	moves, movable := moveClockData(maps, s.VDSO.Start, t.Dispatches())
	if !sure || !movable || len(code) > agent.MostCodeRanges {
		return nil
	}
	s.BeforePatch(patches...)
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
	t.ReadsTSC, ours.clockState = true, clockState{true, code}
	if err := s.Mem.Write(agent.ClockCode, v.working); err != nil {
		return err
	}
	return s.Agent.SetClock(v.clock, code)
}

func setTSC(mode uint64) agent.Call {
	return agent.Call{Nr: unix.SYS_PRCTL, Args: linux.Args{unix.PR_SET_TSC, mode}}
}

// LiftTSCTrap lifts the trap for t, if the agent's fault at pc was for that.
func (p *Patcher) LiftTSCTrap(t *proc.Task, pc linux.Addr) error {
	if t.ReadsTSC || p.spaces[t.Space].disarmed == nil || pc < agent.ClockCode || pc >= agent.ClockEnd {
		return nil
	}
	t.ReadsTSC = true
	_, err := t.Inject(setTSC(unix.PR_TSC_ENABLE))
	return err
}

// Observe notes whether an event may have brought an rdtsc into s.
func (p *Patcher) Observe(s *proc.Space, e *trace.Event) {
	for i := range e.Ops {
		ours := p.spaces[s]
		if ours == nil || ours.disarmed == nil {
			return
		}
		if changesCode(&e.Ops[i], ours.disarmed) {
			ours.disarmed = nil
		}
	}
}

func changesCode(op *trace.Op, code []linux.Range) bool {
	switch op.Kind {
	case trace.OpUnmap, trace.OpSpawn, trace.OpOutput, trace.OpStubs, trace.OpPatch:
		return false
	case trace.OpMap, trace.OpProtect:
		return op.Prot&unix.PROT_EXEC != 0
	case trace.OpWrite, trace.OpCloned, trace.OpAdvise, trace.OpRemap:
		return slices.ContainsFunc(code, linux.Span(op.Addr, max(op.Len, uint64(len(op.Data)))).Overlaps)
	}
	return true
}

// GuardTSC is called before t runs, and traps rdtsc again if it has to be. A thread with a tracer within the recording must not
// meet the vDSO's copy. recall has another thread stop before it runs on, if it could do so with no stop.
func (p *Patcher) GuardTSC(t *proc.Task, traced bool, recall func(*proc.Task) error) error {
	s := t.Space
	ours := p.spaces[s]
	if traced || len(s.Domain.Spaces) > 1 {
		ours.disarmed = nil
	}
	if ours.disarmed != nil || !t.AtPoint() {
		return nil
	}
	if ours.lent {
		ours.lent = false
		err := s.Agent.SetClock(agent.Clock{}, nil)
		for _, other := range s.Tasks {
			if other.ReadsTSC {
				err = cmp.Or(err, recall(other))
			}
		}
		if err != nil {
			return err
		}
	}
	if result := int64(t.Regs.Rax); !t.ReadsTSC || t.Regs.OrigRax != tracee.NoCall && (linux.IsRestart(result) || proc.WasInterrupted(result) && t.SignalDue()) {
		return nil // it stops again before it runs any of the program's code
	}
	t.ReadsTSC = false
	_, err := t.Inject(setTSC(unix.PR_TSC_SIGSEGV))
	return err
}

// tscReads returns the patches that disarm every rdtsc in s, if it can be sure of them all.
func (p *Patcher) tscReads(s *proc.Space, maps []tracee.Mapping) (patches []trace.Op, sure bool) {
	var size uint64
	for _, m := range maps {
		if !isProgramCode(m) {
			continue
		}
		if size += m.Len(); m.Shared || m.Prot&unix.PROT_WRITE != 0 || size > mostSearched {
			return nil, false
		}
	}
	for _, m := range maps {
		if !isProgramCode(m) {
			continue
		}
		if m.Name == "[vdso]" || m.Name == "" && isOurs(s, m.Range) {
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

func isProgramCode(m tracee.Mapping) bool {
	return m.Prot&unix.PROT_EXEC != 0 && !agent.Region.Contains(m.Start) && m.Name != "[vsyscall]"
}

func isOurs(s *proc.Space, r linux.Range) bool {
	for r.Start < r.End && s.Namer.Ours(linux.Span(r.Start, 1)) {
		r.Start += linux.PageSize
	}
	return r.Start >= r.End
}

// moveClockData returns the calls that put the vDSO's data below the agent's copy of its code, unless it is there.
// If it may have to go back, they also keep its place free.
func moveClockData(maps []tracee.Mapping, vdso linux.Addr, keepPlace bool) (moves []agent.Call, ok bool) {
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
		moves = append(moves, move(m.Range, agent.ClockCode-(vdso-m.Start)))
		if keepPlace {
			moves = append(moves, agent.Call{Nr: unix.SYS_MMAP, Args: linux.Args{uint64(m.Start), m.Len(), unix.PROT_NONE,
				unix.MAP_PRIVATE | unix.MAP_ANONYMOUS | unix.MAP_FIXED, ^uint64(0)}})
		}
	}
	return moves, ok
}

// ReturnClockData returns the calls that undo moveClockData.
func ReturnClockData(maps []tracee.Mapping, vdso linux.Addr) (moves []agent.Call) {
	for _, m := range maps {
		if strings.HasPrefix(m.Name, "[vvar") && agent.Region.Contains(m.Start) {
			moves = append(moves, move(m.Range, vdso-(agent.ClockCode-m.Start)))
		}
	}
	return moves
}

func move(r linux.Range, to linux.Addr) agent.Call {
	return agent.Call{Nr: unix.SYS_MREMAP, Args: linux.Args{uint64(r.Start), r.Len(), r.Len(), unix.MREMAP_MAYMOVE | unix.MREMAP_FIXED, uint64(to)}}
}
