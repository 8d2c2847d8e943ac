package races

import (
	"debug/dwarf"
	"path"
	"slices"
	"strings"

	"github.com/reprise-dev/reprise/internal/analysis/pattern"
	"github.com/reprise-dev/reprise/internal/analysis/scene"
	"github.com/reprise-dev/reprise/internal/analysis/sharing"
	"github.com/reprise-dev/reprise/internal/symbols/source"
	"github.com/reprise-dev/reprise/internal/x86/insn"
)

// On x86 an atomic load, and an atomic store that is not sequentially consistent, are plain moves. Only the source tells
// them from the accesses that make a data race. Where it does not tell, the meeting is not called one.

var (
	atomicWords = pattern.Lazy(`(?i:atomic|memory_order|_once\b|load_acquire|store_release|\brcu_|__sync_|\basm\b|__asm)|\.(load|store|Load\w*)\(`)
	callee      = pattern.Lazy(`\b([A-Za-z_]\w*)\s*\(`)
	goCopies    = pattern.Lazy(`^runtime\.(memmove|memclr|duff)`)
)

// side is one of the two accesses of a meeting.
type side struct {
	insn.Use
	// internal is set for an access that the language's runtime makes for its own ends, or that stands for none in the source.
	internal bool
	// plain is set if nothing says that it is atomic, and surelyPlain if that holds even when the other side is.
	plain, surelyPlain bool
}

func (a *side) kind() string {
	switch {
	case a.Reads && a.Writes:
		return "update"
	case a.Writes:
		return "write"
	}
	return "read"
}

func isDataRace(a, b *side) bool {
	return !a.internal && !b.internal && (a.plain && b.plain || a.surelyPlain || b.surelyPlain)
}

// sideOf judges a thread's next instruction. It returns nil unless that touches the memory.
func (s *examiner) sideOf(site *scene.Site, memory insn.Loc) *side {
	st := scene.InstOf(s.Space(), site.Tid)
	use, ok := st.Use()
	if !ok || !st.Operand(use.Index).Overlaps(memory) {
		return nil
	}
	a, places := &side{Use: use}, s.Program().Places(st.PC)
	m, inner := places[0].Module, places[0]
	if m == nil { // generated code has its own rules
		a.internal = true
		return a
	}
	inRuntime := sharing.OwnerOf(m, inner.Function) == sharing.Runtime
	switch {
	case m.IsGo() && st.ChecksNil():
		a.internal = true
	case inRuntime && m.IsGo():
		a.plain = goCopies().MatchString(inner.Function)
		a.internal = !a.plain
	case inRuntime:
		// String functions read past their ends. It takes the program's own access, on the other side, to make a race.
		a.internal = use.Locked || use.Vector && !use.Writes || strings.HasPrefix(path.Base(m.Name), "ld-")
	case use.Locked, slices.ContainsFunc(places, isAtomicFunction):
	default:
		s.judgeBySource(a, inner)
	}
	return a
}

func isAtomicFunction(p source.Place) bool {
	return atomicWords().MatchString(p.Function) && sharing.OwnerOf(p.Module, p.Function) != sharing.Program || strings.Contains(path.Base(p.File), "atomic") &&
		scene.HasPrefix(p.File, "/usr/", "/rustc/")
}

func (s *examiner) judgeBySource(a *side, p source.Place) {
	const nearby = 3 // an optimiser may give a load the line of its use
	if s.texts[p.File] == nil {
		text, _ := s.Library.Source(p.File) // without it, less is known
		s.texts[p.File] = strings.Split(string(text), "\n")
	}
	lines := s.texts[p.File]
	known := 0 < p.Line && p.Line <= len(lines) && len(lines) > 1
	switch {
	case p.Module.IsGo() && a.Writes: // all its atomic writes are locked
		a.plain, a.surelyPlain = true, true
	case known && hidesAtomic(lines[p.Line-1], lines, !p.Module.IsGo() && !strings.HasSuffix(p.File, ".rs")):
	case a.Divisible(), a.Vector:
		a.plain, a.surelyPlain = true, true
	case strings.HasSuffix(p.File, ".rs"): // its atomics are all in functions of their own
		a.plain = p.Line != 0
	case known:
		a.plain = true
		a.surelyPlain = a.Writes || !slices.ContainsFunc(lines[max(p.Line-1-nearby, 0):min(p.Line+nearby, len(lines))], atomicWords().MatchString) && !hasAtomicTypes(p)
	}
}

// hidesAtomic reports whether a line names an atomic operation, or uses a macro that may stand for one.
func hidesAtomic(line string, file []string, macros bool) bool {
	line, _, _ = strings.Cut(line, "//")
	if atomicWords().MatchString(line) {
		return true
	}
	for _, call := range callee().FindAllStringSubmatch(line, -1) {
		i := slices.IndexFunc(file, func(l string) bool { return strings.Contains(l, "define "+call[1]+"(") })
		if macros && i < 0 && len(call[1]) > 1 && call[1] == strings.ToUpper(call[1]) {
			return true
		}
		for ; 0 <= i && i < len(file); i++ {
			if atomicWords().MatchString(file[i]) {
				return true
			} else if !strings.HasSuffix(file[i], `\`) {
				break
			}
		}
	}
	return false
}

// hasAtomicTypes reports whether a unit has C's _Atomic, whose loads look like any other in the source too.
func hasAtomicTypes(p source.Place) (found bool) {
	data, err := p.Module.DWARF()
	if err != nil || p.Unit == nil || p.Module.IsGo() {
		return !p.Module.IsGo()
	}
	found = true // unless the whole unit can be read
	p.Module.Try(func() {
		r := data.Reader(p.Unit.Entry.Offset)
		for depth := 0; ; {
			switch e := r.Next(); {
			case e == nil || e.Tag == dwarf.TagAtomicType || e.Tag == dwarf.TagImportedUnit || e.Tag == dwarf.TagSkeletonUnit:
				return
			case e.Children:
				depth++
			case e.Tag == 0:
				depth--
			}
			if depth == 0 {
				found = false
				return
			}
		}
	})
	return found
}
