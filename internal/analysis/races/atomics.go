package races

import (
	"bytes"
	"debug/dwarf"
	"path"
	"slices"
	"strings"

	"github.com/reprise-dev/reprise/internal/analysis/scene"
	"github.com/reprise-dev/reprise/internal/analysis/sharing"
	"github.com/reprise-dev/reprise/internal/pattern"
	"github.com/reprise-dev/reprise/internal/symbols/source"
	"github.com/reprise-dev/reprise/internal/x86/insn"
)

// On x86 an atomic load, and an atomic store that is not sequentially consistent, are plain moves. Only the source tells
// them from the accesses that make a data race. Where it does not tell, the meeting is not called one.

var (
	atomicWords = pattern.Lazy(`(?i:atomic|memory_order|_once\b|load_acquire|store_release|\brcu_|__sync_|\basm\b|__asm)|\.(load|store|Load\w*)\(`)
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
	case m.IsGo() && st.ChecksNil(), st.MayDiscard(s.Space()), s.isGuard(memory):
		a.internal = true
	case inRuntime && m.IsGo():
		a.plain = goCopies().MatchString(inner.Function)
		a.internal = !a.plain
	case inRuntime:
		// String functions read past their ends. It takes the program's own access, on the other side, to make a race.
		a.internal = use.Locked || use.Vector && !use.Writes || strings.HasPrefix(path.Base(m.Name), "ld-")
	case use.Vector && !use.Writes && (inner.Line == 0 || strings.EqualFold(path.Ext(inner.File), ".s")):
		a.internal = true // it may be a string function that was linked statically
	case use.Locked, st.IsFenced(s.Space()), slices.ContainsFunc(places, isAtomicFunction):
	default:
		s.judgeBySource(a, inner)
	}
	return a
}

func isAtomicFunction(p source.Place) bool {
	return atomicWords().MatchString(p.Function) && sharing.OwnerOf(p.Module, p.Function) != sharing.Program || strings.Contains(path.Base(p.File), "atomic") &&
		scene.HasPrefix(p.File, "/usr/", "/rustc/")
}

// isGuard reports whether the memory says if a static variable of C++ has been initialised. The compiler reads that atomically.
func (s *examiner) isGuard(memory insn.Loc) bool {
	symbol, _ := s.Program().SymbolAt(memory.Span().Start)
	return strings.HasPrefix(symbol.Name, "_ZGV")
}

func (s *examiner) judgeBySource(a *side, p source.Place) {
	const nearby = 3 // an optimiser may give a load the line of its use
	if s.texts[p.File] == nil {
		text, _ := s.Library.Source(p.File) // without it, less is known
		s.texts[p.File] = strings.Split(string(text), "\n")
	}
	lines := s.texts[p.File]
	known := 0 < p.Line && p.Line <= len(lines) && len(lines) > 1
	isGo, isRust := p.Module.IsGo(), strings.HasSuffix(p.File, ".rs") && p.Line != 0
	mayBeMacro := func(name string) bool {
		switch {
		case isGo || isRust:
			return false
		case len(name) > 1 && name == strings.ToUpper(name):
			return true
		}
		// The system's headers call each other's macros all the time, and name their atomics plainly.
		return !strings.HasPrefix(p.File, "/usr/include/") && !s.unitOf(p).names[name]
	}
	switch {
	case isGo && a.Writes: // all its atomic writes are locked
		a.plain, a.surelyPlain = true, true
	case known && hidesAtomic(lines, p.Line-1, mayBeMacro):
	case a.Divisible(), a.Vector:
		a.plain = known || isGo || isRust || isAllFromGCC(p.Module)
		a.surelyPlain = a.plain
	case isRust: // its atomics are all in functions of their own
		a.plain = true
	case known:
		a.plain = true
		a.surelyPlain = a.Writes ||
			!slices.ContainsFunc(lines[max(p.Line-1-nearby, 0):min(p.Line+nearby, len(lines))], atomicWords().MatchString) && (isGo || !s.unitOf(p).atomicTypes)
	}
}

// isAllFromGCC reports whether an unlocked update in a file is sure to be the program's own, and not atomic.
// LLVM folds an atomic load and an atomic store into one, and a static file has the C library's among its own.
func isAllFromGCC(m *source.Module) (sure bool) {
	if !m.HasSection(".comment") {
		return false
	}
	m.Try(func() {
		comment, _ := m.ELF.Section(".comment").Data() // without it, the answer is no
		needed, _ := m.ELF.ImportedLibraries()
		sure = len(needed) > 0 && bytes.Contains(comment, []byte("GCC:")) && !bytes.Contains(comment, []byte("clang")) && !bytes.Contains(comment, []byte("rustc"))
	})
	return sure
}

// unit is what the debug information of a C or C++ unit tells about its source.
type unit struct {
	// atomicTypes is set if it may have C's _Atomic, whose loads look like any other in the source too.
	atomicTypes bool
	// names has those of its functions, types and variables, which are therefore no macros.
	names map[string]bool
}

func (s *examiner) unitOf(p source.Place) *unit {
	if s.units[p.Unit] != nil {
		return s.units[p.Unit]
	}
	u := &unit{atomicTypes: true, names: map[string]bool{}} // unless the whole unit can be read
	s.units[p.Unit] = u
	data, err := p.Module.DWARF()
	if err != nil || p.Unit == nil {
		return u
	}
	p.Module.Try(func() {
		r, found := data.Reader(p.Unit.Entry.Offset), false
		for depth := 0; ; {
			e := r.Next()
			if e == nil {
				return
			}
			found = found || e.Tag == dwarf.TagAtomicType || e.Tag == dwarf.TagImportedUnit || e.Tag == dwarf.TagSkeletonUnit
			if name, ok := e.Val(dwarf.AttrName).(string); ok && e.Tag != dwarf.TagMember {
				name, _, _ = strings.Cut(name, "<")
				u.names[name] = true
			}
			if e.Children {
				depth++
			} else if e.Tag == 0 {
				depth--
			}
			if depth == 0 {
				u.atomicTypes = found
				return
			}
		}
	})
	return u
}
