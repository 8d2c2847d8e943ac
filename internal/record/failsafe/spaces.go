package failsafe

import (
	"slices"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/ledger"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
	"github.com/reprise-dev/reprise/internal/x86/cpu"
)

// space is what we have put in an address space, as the ledger has it.
type space struct {
	ledger.Space
	patches        []ledger.Patch
	stubs, scratch []linux.Range
	adopted        bool // its program ran before the recording did
}

func (k *Keeper) addSpace(s *proc.Space, maps []tracee.Mapping) *space {
	k.spaces[s] = &space{Space: ledger.Space{Arch: s.Arch, VDSO: tracee.VDSO(maps)}}
	k.putSpace(s)
	return k.spaces[s]
}

func (k *Keeper) forkSpace(s, parent *proc.Space) {
	from := k.spaces[parent]
	k.spaces[s] = &space{Space: from.Space, patches: slices.Clone(from.patches), stubs: slices.Clone(from.stubs), adopted: from.adopted}
	k.putSpace(s)
}

func (k *Keeper) putSpace(s *proc.Space) {
	ours := k.spaces[s]
	s.BeforePatch = func(ops ...trace.Op) { k.notePatches(s, ops) }
	ledger.Patches.Put(k.Ledger, s.ID, ours.patches)
	ledger.Stubs.Put(k.Ledger, s.ID, ours.stubs)
	ledger.Spaces.Set(k.Ledger, s.ID, &ours.Space)
}

// ForgetSpace drops a space that the recorder has done with. The ledger keeps it, since its last thread may have yet to make its exit.
func (k *Keeper) ForgetSpace(s *proc.Space) {
	if k != nil {
		delete(k.spaces, s)
	}
}

// move notes that a process lives in another space, or with 0 in none.
func (k *Keeper) move(p *ledger.Process, to trace.SpaceID) {
	from := p.Space
	if to != 0 {
		k.residents[to]++
	}
	p.Space = to
	if k.residents[from] > 1 {
		k.residents[from]--
		return
	}
	delete(k.residents, from)
	ledger.Spaces.Put(k.Ledger, from, nil)
	ledger.Patches.Put(k.Ledger, from, nil)
	ledger.Stubs.Put(k.Ledger, from, nil)
	ledger.Scratch.Put(k.Ledger, from, nil)
}

func (k *Keeper) notePatches(s *proc.Space, ops []trace.Op) {
	ours := k.spaces[s]
	for i := range ops {
		op := &ops[i]
		for done := 0; op.Kind == trace.OpPatch && done < len(op.Data); done += ledger.PatchPiece {
			p := ledger.Patch{Addr: op.Addr + linux.Addr(done), Stub: op.To, Offset: op.Offset, Springboard: cpu.Blank(op.Old), Continues: done > 0}
			p.Len = copy(p.Data[:], op.Data[done:])
			copy(p.Old[:], op.Old[done:])
			ours.patches = append(ours.patches, p)
		}
	}
	ledger.Patches.Put(k.Ledger, s.ID, ours.patches)
}

func (k *Keeper) noteStubs(s *proc.Space, r linux.Range) {
	if ours := k.spaces[s]; !slices.Contains(ours.stubs, r) {
		ours.stubs = append(ours.stubs, r)
		ledger.Stubs.Put(k.Ledger, s.ID, ours.stubs)
	}
}

// Observe notes the stubs that an event has mapped, and forgets what it has taken away.
func (k *Keeper) Observe(s *proc.Space, e *trace.Event) {
	if k == nil || k.spaces[s] == nil {
		return
	}
	ours := k.spaces[s]
	for i := range e.Ops {
		op := &e.Ops[i]
		switch r := linux.Span(op.Addr, op.Len); {
		case op.Kind == trace.OpStubs:
			k.noteStubs(s, r)
		case op.Kind == trace.OpUnmap || op.Kind == trace.OpMap:
			if slices.ContainsFunc(ours.stubs, r.Overlaps) {
				ours.stubs = linux.Without(ours.stubs, r)
				ledger.Stubs.Put(k.Ledger, s.ID, ours.stubs)
			}
			if op.Kind == trace.OpUnmap { // a new mapping has its patches already
				k.dropPatches(s, func(p *ledger.Patch) bool { return r.Contains(p.Addr) })
			}
		case op.Kind == trace.OpPatch && op.Restores():
			k.dropPatches(s, func(p *ledger.Patch) bool { return p.Addr == op.Addr && !p.IsIn(s.Mem) })
		}
	}
}

func (k *Keeper) dropPatches(s *proc.Space, gone func(*ledger.Patch) bool) {
	ours, kept := k.spaces[s], 0
	for i := range ours.patches {
		if gone(&ours.patches[i]) {
			continue
		}
		if kept < i {
			ours.patches[kept] = ours.patches[i]
		}
		kept++
	}
	if kept < len(ours.patches) {
		ours.patches = ours.patches[:kept]
		ledger.Patches.Put(k.Ledger, s.ID, ours.patches)
	}
}

// noteMemory catches up with the changes that no event shows.
func (k *Keeper) noteMemory(t *proc.Task) {
	s := t.Space
	if ours := k.spaces[s]; !slices.Equal(ours.scratch, s.Mem.Ours) {
		ours.scratch = append(ours.scratch[:0], s.Mem.Ours...)
		ledger.Scratch.Put(k.Ledger, s.ID, ours.scratch)
	}
	if p := k.processes[t.Process]; p != nil && p.Undumpable != s.Undumpable {
		p.Undumpable = s.Undumpable
		k.putProcess(t.Process)
	}
}
