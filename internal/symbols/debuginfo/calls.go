package debuginfo

import (
	"debug/dwarf"
	"slices"
	"strings"

	"github.com/go-delve/delve/pkg/dwarf/godwarf"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/x86/patch"
)

// Jump is an instruction that leads back to a site.
type Jump struct {
	Addr uint64
	Code []byte
}

// continues recognises the symbols of code that a call enters only after another piece of the same function: what
// GCC has moved out of it, and the destructor that frees an object, which calls the real one.
func continues(symbol string) bool {
	return strings.Contains(symbol, ".cold") || strings.Contains(symbol, ".part.") || strings.HasPrefix(symbol, "_ZN") && strings.HasSuffix(symbol, "D0Ev")
}

// isPiece reports whether a copy of a function is only the rest of it. GCC splits a function so as
// to inline its first tests, and may then inline the rest too, as if called from the declaration.
func (s *Site) isPiece(function *godwarf.Tree) bool {
	if function == s.Frame {
		symbol, _ := s.SymbolAt(s.Addr)
		return continues(symbol.Name)
	}
	same := func(call, declared dwarf.Attr) bool { return function.Val(call) == function.Val(declared) }
	if !same(dwarf.AttrCallLine, dwarf.AttrDeclLine) || !same(dwarf.AttrCallColumn, dwarf.AttrDeclColumn) {
		return false
	}
	caller := s.Frame
	for t := s.Frame; t != nil && t != function; t = childTowards(t, function.Offset) {
		if t.Tag == dwarf.TagInlinedSubroutine {
			caller = t
		}
	}
	return caller.Val(dwarf.AttrName) == function.Val(dwarf.AttrName) && caller.Val(dwarf.AttrDeclLine) == function.Val(dwarf.AttrDeclLine)
}

// findLoops notes the jumps back to a function's site, as when its body is a loop. If one leads to before the site, the site moves there.
func (s *Site) findLoops(entry uint64, ranges [][2]uint64) {
	jumps, first := map[uint64][]Jump{}, s.Addr
	for _, r := range ranges {
		for addr, code := range s.Instructions(r[0], r[1]) {
			inst, _ := patch.In(s.Arch()).Decode(code) // Instructions has decoded it.
			if inst.Kind != patch.Jump && inst.Kind != patch.Branch || entry <= addr && addr < s.Addr {
				continue
			}
			// A Go function starts again once its stack has grown, which is before it reaches the site.
			if to := uint64(inst.Target(linux.Addr(addr))); entry <= to && to <= s.Addr && (to != entry || to == s.Addr || !s.IsGo()) {
				jumps[to], first = append(jumps[to], Jump{addr, slices.Clone(code)}), min(first, to)
			}
		}
	}
	s.Addr, s.Loops = first, jumps[first]
}

// Inlined reports whether the site is in an inlined copy of a function, which has no frame and no return.
func (s *Site) Inlined() bool { return len(s.Scopes) > 0 && s.Scopes[0] != s.Frame }

// Language is the DW_LANG_ number of the site's unit, or 0.
func (s *Site) Language() int64 {
	if s.Unit == nil {
		return 0
	}
	language, _ := number(s.Unit.Root(), dwarf.AttrLanguage)
	return language
}

// The languages that have calling conventions of their own.
const (
	LanguageGo   = 0x16
	LanguageRust = 0x1c
)

// Signature returns the types of the arguments and results of the function that has the site's frame. Only Go has several results.
func (s *Site) Signature() (arguments, results []*Type) {
	if offset := reference(s.Frame, dwarf.AttrType); offset != 0 {
		results = append(results, s.typeAt(offset))
	}
	seen := map[string]bool{}
	for _, t := range s.Frame.Children {
		name := text(t, dwarf.AttrName)
		if t.Tag != dwarf.TagFormalParameter || seen[name] && name != "" && name != "_" {
			continue
		}
		seen[name] = true
		typ := s.typeAt(reference(t, dwarf.AttrType))
		if strings.HasPrefix(name, "&") { // It has moved to the heap.
			typ = typ.Elem()
		}
		if t.Val(dwarf.AttrVarParam) == true {
			results = append(results, typ)
		} else {
			arguments = append(arguments, typ)
		}
	}
	return arguments, results
}

// MayDropResult reports whether the optimiser has changed how the site's function is called.
func (s *Site) MayDropResult() bool {
	const noCall = 3 // DW_CC_nocall
	symbol, _ := s.SymbolAt(s.Addr)
	convention, _ := number(s.Frame, dwarf.AttrCalling)
	return convention == noCall || strings.Contains(symbol.Name, ".isra.")
}

// InMemory reports whether C++ passes the type by its address, since copying or destroying it runs code.
func (t *Type) InMemory() (found bool) {
	const byReference, byValue, inClass = 4, 5, 1 // DW_CC_pass_ and DW_DEFAULTED_
	if t.Kind == Array {
		return t.Elem().InMemory()
	} else if t.Kind != Struct || t.index == nil {
		return false
	}
	x := t.index
	if convention, _ := number(x.data().Entry(t.offset), dwarf.AttrCalling); convention == byReference || convention == byValue {
		return convention == byReference
	}
	class, _, _ := strings.Cut(t.Name, "<")
	copiers, deleted := 0, 0
	x.children(t.offset, func(e *dwarf.Entry) {
		virtuality, _ := number(e, dwarf.AttrVirtuality)
		defaulted, _ := number(e, dwarf.AttrDefaulted)
		name := text(e, dwarf.AttrName)
		copies := e.Tag == dwarf.TagSubprogram && name == class && x.takesOnly(e, t)
		if copies {
			copiers++
		}
		if copies && e.Val(dwarf.AttrDeleted) != nil {
			deleted++
		} else if virtuality != 0 || (copies || name == "~"+class) && defaulted != inClass && e.Val(dwarf.AttrArtificial) == nil {
			found = true
		}
	})
	return found || copiers > 0 && copiers == deleted || slices.ContainsFunc(t.Fields, func(f Field) bool { return f.Type.InMemory() })
}

// takesOnly reports whether a method's one argument is a reference to a type.
func (x *Index) takesOnly(method *dwarf.Entry, t *Type) bool {
	var arguments []*Type
	x.children(method.Offset, func(e *dwarf.Entry) {
		if e.Tag == dwarf.TagFormalParameter && e.Val(dwarf.AttrArtificial) == nil {
			arguments = append(arguments, x.typeAt(reference(e, dwarf.AttrType)))
		}
	})
	return len(arguments) == 1 && arguments[0].Kind == Reference && arguments[0].Elem().Name == t.Name
}
