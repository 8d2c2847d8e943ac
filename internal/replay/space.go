package replay

import (
	"bytes"
	"maps"
	"slices"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/probe"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
	"github.com/reprise-dev/reprise/internal/x86/patch"
)

// Thread is a recorded thread.
type Thread struct {
	Tid, Pid trace.Tid
	Name     string // if it has been given one
	Regs     linux.Regs
	// Call is the system call that the thread is in, if it is in one.
	Call     *trace.Syscall
	xstate   []byte              // the vector registers; see vectors.go
	area     linux.Addr          // where the agent saves them, or 0
	segments *tracee.ThreadAreas // if it has any; never changed in place
}

// Space is a recorded address space.
type Space struct {
	*trace.Space
	*process
	Threads map[trace.Tid]*Thread
	// Auxv is the auxiliary vector that exec gave it.
	Auxv []byte

	loaded   trace.Tid // whose vector registers the real thread has
	areas    saveAreas
	hasCalls bool // the agent's buffer is not empty
	lastTime int64
	patches  []trace.Op // shared with forks, so never changed in place
	counters []trace.Op // the patches that plant them; shared likewise
	counted  bool       // it has had a counter
	labels   []trace.Op // the mappings of files' code, the vDSO, the stack and our stubs; shared likewise
}

func (s *Space) fork(h *Host) (*Space, error) {
	p, err := s.process.fork(h.tracer)
	if err != nil {
		return nil, err
	}
	child := *s
	child.process, child.Threads = p, maps.Clone(s.Threads)
	for tid, t := range child.Threads {
		clone := *t
		child.Threads[tid] = &clone
	}
	child.patches, child.labels = slices.Clip(s.patches), slices.Clip(s.labels)
	child.areas.free = slices.Clone(s.areas.free)
	return &child, nil
}

// remove drops a thread that has ended.
func (s *Space) remove(t *Thread) {
	delete(s.Threads, t.Tid)
	if s.loaded == t.Tid {
		s.loaded = 0
	}
	if t.area != 0 {
		s.areas.free = append(s.areas.free, t.area)
	}
}

// forget drops what is known of memory that has been unmapped or replaced.
func (s *Space) forget(r linux.Range) {
	s.patches, s.labels = without(s.patches, r), without(s.labels, r)
}

// finishAgent lets the agent finish its call, and stop.
func (s *Space) finishAgent(regs *linux.Regs, watches []tracee.DebugReg) (probe.Outcome, error) {
	agent.Retest(regs)
	if err := s.agent.SetStop(true); err != nil {
		return probe.Outcome{}, err
	}
	return s.engine.Run(regs, nil, watches, tracee.Never)
}

// enterAgent hands the agent a call or an instruction that has stopped for want of a detour, and reports whether it was one.
func (s *Space) enterAgent(regs *linux.Regs, out probe.Outcome) (bool, error) {
	switch out.Reason {
	case probe.Called:
		if regs.CallArch() == linux.I386 { // the agent records none
			break
		}
		regs.Rip, regs.Rax = regs.Rip-syscallLen, regs.OrigRax
		return true, s.agent.Enter(regs, patch.Syscall)
	case probe.Faulted:
		if inst, ok := agent.Trapping(s.mem.Peek(regs.PC(), patch.MaxLen)); ok && agent.Handles(inst.Kind) {
			return true, s.agent.Enter(regs, inst.Kind)
		}
	}
	return false, nil
}

// Architecture lets linux.ArchOf tell that of the program.
func (s *Space) Architecture() linux.Arch { return s.Arch }

// Raw is the real process's memory, patches and all.
func (s *Space) Raw() *tracee.Memory { return s.mem }

// Peek returns the readable prefix of n bytes at a, as the program wrote them.
func (s *Space) Peek(a linux.Addr, n int) []byte {
	if agent.Region.Contains(a) {
		return nil
	}
	data := s.mem.Peek(a, n)
	want := linux.Span(a, uint64(len(data)))
	for _, list := range [...][]trace.Op{s.patches, s.counters} {
		for _, p := range list {
			if at := linux.Span(p.Addr, uint64(min(len(p.Data), len(p.Old)))); at.Overlaps(want) {
				from := max(at.Start, a)
				copy(data[from-a:], p.Old[from-at.Start:at.Len()])
			}
		}
	}
	return data
}

// without returns ops less those that start in r, copying the list if it must.
func without(ops []trace.Op, r linux.Range) []trace.Op {
	inside := func(op trace.Op) bool { return r.Contains(op.Addr) }
	if !slices.ContainsFunc(ops, inside) {
		return ops
	}
	return slices.DeleteFunc(slices.Clone(ops), inside)
}

// removeDetours removes the detours and counters that bypass or overwrite any of r. Their calls then
// stop for us, and we hand them to the agent, so only speed changes.
func (s *Space) removeDetours(r linux.Range) error {
	for _, p := range s.patches {
		if p.To == 0 || !linux.Span(p.Addr, uint64(len(p.Old))+1).Overlaps(r) && !patch.Springboard(p.Addr, p.Data).Overlaps(r) {
			continue
		}
		s.patches = without(s.patches, linux.Span(p.Addr, 1))
		if err := s.unpatch(&p); err != nil {
			return err
		}
	}
	return s.removeCounters(r)
}

// unpatch puts back the code that p replaced, unless the program has replaced that in turn.
func (s *Space) unpatch(p *trace.Op) error {
	if n := min(len(p.Data), len(p.Old)); bytes.Equal(s.mem.Peek(p.Addr, n), p.Data[:n]) {
		return s.mem.Write(p.Addr, p.Old[:n])
	}
	return nil
}

// leaveStub moves a thread within a stub to the same point in the program's
// code. It reports false if the thread is between two such points.
func (s *Space) leaveStub(regs *linux.Regs) (bool, error) {
	pc := regs.PC()
	if op := s.counterAround(pc); op != nil {
		return s.leaveCounter(op, regs)
	}
	for _, p := range s.patches {
		if p.To != 0 && patch.Springboard(p.Addr, p.Data).Contains(pc) {
			regs.Rip = uint64(p.Addr)
			return true, s.removeDetours(linux.Span(p.Addr, 1))
		}
		if p.To == 0 || !linux.Span(p.To, p.Len).Contains(pc) {
			continue
		}
		moved, err := patch.Move(p.Old, p.Addr, p.To)
		if err != nil {
			return false, err
		}
		for i, place := range moved.Map {
			if place.New == pc || i == len(moved.Map)-1 && place.New < pc {
				regs.Rip = uint64(place.Old)
				return true, s.removeDetours(linux.Span(p.Addr, 1))
			}
		}
		return false, nil
	}
	return true, nil
}
