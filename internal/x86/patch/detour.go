package patch

import (
	"slices"

	"github.com/reprise-dev/reprise/internal/linux"
)

const (
	longestDetour = 48 // bytes before the site
	endbr64       = "\xf3\x0f\x1e\xfa"
)

// detour returns where the detour of the site at step n starts, and how many
// bytes its jump may overwrite. The cover is 0 if there is no safe place.
func (s *scanner) detour(n int) (start, cover int) {
	f := &s.current
	first := f.runStart(n)
	// A branch to an instruction after the jump passes it by. The loader has loops that would do so at each cpuid.
	for k := n - 1; k > first && f.steps[n].Kind != Syscall; k-- {
		if f.entered(f.steps[k].at, f.steps[k].at+1) {
			if start, cover = s.detourFrom(k, n); cover != 0 {
				return start, cover
			}
		}
	}
	return s.detourFrom(first, n)
}

// detourFrom is detour for a jump that lies no earlier than step first.
func (s *scanner) detourFrom(first, n int) (start, cover int) {
	f := &s.current
	for k := n - 1; k >= first; k-- {
		if i := &f.steps[k]; i.Len >= JmpLen && !f.entered(i.at+1, i.end()) {
			return i.at, i.Len
		}
	}
	if f.steps[n].at-f.steps[first].at < JmpLen || f.jumpsIndirectly(n) {
		return f.steps[n].at, 0
	}
	s.markReentries()
	for k := n - 2; k >= first; k-- {
		start = f.steps[k].at
		end := k
		for end < n && f.steps[end].at-start < JmpLen && (f.known || !f.steps[end].isNop()) {
			end++ // in a gap, what follows a nop may be a function that only a pointer names
		}
		cover = f.steps[end].at - start
		if cover >= JmpLen && !f.entered(start+1, start+cover) {
			return start, cover
		}
	}
	return f.steps[n].at, 0
}

// runStart returns the earliest step from which a stub could carry on to step n.
func (f *function) runStart(n int) int {
	first := n
	for first > 0 && f.steps[n].at-f.steps[first-1].at <= longestDetour && f.movable(&f.steps[first-1]) {
		first--
	}
	// Padding after a jump or return never runs.
	if first == 0 && !f.known || first > 0 && !f.steps[first-1].Kind.FallsThrough() {
		for first < n && f.steps[first].isNop() && f.marks[f.steps[first].at]&markTarget == 0 {
			first++
		}
	}
	return first
}

func (f *function) movable(s *step) bool {
	switch s.Kind {
	case Plain:
		code := string(f.bytes(s))
		return code != endbr64 && code != xrstor && !s.showsProcessor()
	case Branch, Pushf, Rep:
		return true
	}
	return false
}

// jumpsIndirectly reports whether the function around step n has an indirect jump,
// which could land anywhere in it. In a gap, call targets delimit the functions.
func (f *function) jumpsIndirectly(n int) bool {
	boundary := func(k int) bool { return !f.known && f.marks[f.steps[k].at]&markCalled != 0 }
	first, end := n, n+1
	for first > 0 && !boundary(first) {
		first--
	}
	for end < len(f.steps) && !boundary(end) {
		end++
	}
	return slices.ContainsFunc(f.steps[first:end], func(s step) bool { return s.Kind == JumpIndirect })
}

// markReentries marks the branches into the current function from the code that it
// jumps to. Compilers move unlikely paths to a separate ".cold" part, which jumps back.
func (s *scanner) markReentries() {
	f := &s.current
	if s.reentriesMarked {
		return
	}
	s.reentriesMarked = true
	var visited []linux.Range
	for n := range f.steps {
		jump := &f.steps[n]
		target := f.target(jump)
		if jump.Kind != Jump && jump.Kind != Branch || f.span().Contains(target) ||
			slices.ContainsFunc(visited, func(r linux.Range) bool { return r.Contains(target) }) {
			continue
		}
		extent, known := locate(s.tables, target, linux.Range{})
		if !known {
			continue
		}
		visited = append(visited, extent)
		code := s.image.at(extent.Start).data
		var i Inst
		for pc := extent.Start; pc < extent.End && i.decode(long, code); pc += linux.Addr(i.Len) {
			if i.Kind.isDirect() && f.span().Contains(i.Target(pc)) {
				f.marks[i.Target(pc)-f.addr] |= markTarget
			}
			code = code[i.Len:]
		}
	}
}
