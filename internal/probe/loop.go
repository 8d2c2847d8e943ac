package probe

import (
	"bytes"
	"cmp"
	"iter"
	"maps"
	"slices"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/x86/patch"
)

// longestLoop bounds the code on either side of a probe that is moved with it.
const longestLoop = 512

// loopAround finds the widest short loop that holds the instruction at pc and can run from a copy.
func (s *probeSet) loopAround(pc linux.Addr) (loop linux.Range, found bool) {
	for at, inst := range s.movableFrom(pc, pc+longestLoop) {
		if inst.Kind != patch.Jump && inst.Kind != patch.Branch {
			continue
		}
		head := inst.Target(at)
		if head > pc || pc-head > longestLoop {
			continue
		}
		for start := range s.movableFrom(head, pc+1) {
			if start == pc {
				if found {
					head = min(head, loop.Start)
				}
				loop, found = linux.Range{Start: head, End: at + linux.Addr(inst.Len)}, true
			}
		}
	}
	return loop, found
}

// movableFrom yields the instructions from start to end, up to the first that cannot be moved.
func (s *probeSet) movableFrom(start, end linux.Addr) iter.Seq2[linux.Addr, patch.Inst] {
	return func(yield func(linux.Addr, patch.Inst) bool) {
		code := s.Mem.Peek(start, int(end-start)+patch.MaxLen)
		for at := start; at < end; {
			inst, ok := s.mode().Decode(code[at-start:])
			if !ok || !patch.Movable(inst) || !yield(at, inst) {
				return
			}
			at += linux.Addr(inst.Len)
		}
	}
}

// includeLoop extends a region that is entered by a debug register to the whole loop around it.
// The loop then runs in the copy with no stop, although the program's code is not patched.
// The copy has the loop's other probes too. Their own regions serve them until the thread is in it.
func (s *probeSet) includeLoop(r *region) {
	loop, ok := s.loopAround(r.at)
	if !ok {
		return
	}
	starts, probes := maps.Collect(s.movableFrom(loop.Start, loop.End)), slices.Clone(r.probes)
	for i, p := range s.probes {
		if p.At == r.at || !loop.Contains(p.At) {
			continue
		}
		if _, aligned := starts[p.At]; !aligned || p.Code != nil && !bytes.Equal(s.Mem.Peek(p.At, len(p.Code)), p.Code) {
			return
		}
		probes = append(probes, i)
	}
	slices.SortStableFunc(probes, func(a, b int) int { return cmp.Compare(s.probes[a].At, s.probes[b].At) })
	r.probed, r.probes = r.at, probes
	r.at, r.code, r.span, r.looped = loop.Start, s.Mem.Peek(loop.Start, int(loop.Len())), patch.Span{Len: int(loop.Len())}, true
}

// bypassOtherCode spares a stop in each round of a loop that stands where a probe's code has yet to be written.
func (s *probeSet) bypassOtherCode() {
	for _, p := range s.probes {
		if p.Code == nil || s.visits[p.At] == 0 || bytes.Equal(s.Mem.Peek(p.At, len(p.Code)), p.Code) {
			continue
		}
		r := &region{arch: s.Arch, at: p.At, entry: byDebugReg}
		if s.includeLoop(r); r.looped && !slices.ContainsFunc(s.probes, func(o *Probe) bool { return o != p && o.At == p.At }) {
			s.regions = append(s.regions, r)
		}
	}
}

// closeLoop points the branches within a copied loop at the copy.
func (r *region) closeLoop() {
	for i, place := range r.places[:len(r.places)-1] {
		inst, _ := patch.In(r.arch).Decode(r.code[place.Old-r.at:])
		target := slices.IndexFunc(r.places, func(p patch.Place) bool { return p.Old == inst.Target(place.Old) })
		if (inst.Kind == patch.Jump || inst.Kind == patch.Branch) && target >= 0 {
			end := r.places[i+1].New // a moved branch ends in its 32-bit displacement
			le.PutUint32(r.copied[end-r.copyAt-4:], uint32(r.places[target].New-end))
		}
	}
}
