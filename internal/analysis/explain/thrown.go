package explain

import (
	"strings"
	"time"

	"github.com/reprise-dev/reprise/internal/analysis/scene"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/symbols/source"
)

// thrown is a C++ exception. Either field may be empty.
type thrown struct{ typ, what string }

// thrownAt reads the exception of a thread at the entry of __cxa_throw, as the Itanium C++ ABI lays it out.
func thrownAt(s *scene.Scene) (e thrown) {
	object, info := s.Argument(0), typeInfo{s.Space(), s.Argument(1)}
	if name, ok := strings.CutPrefix(source.Demangle("_ZTS"+info.name()), "typeinfo name for "); ok {
		e.typ = scene.Brief(name)
	}
	if offset, ok := info.offsetOf("St9exception", object, 0); ok {
		afterDestructors := 2 * info.size()
		if text, ok := callMethod(s, info.word(info.word(object+offset)+afterDestructors), object+offset); ok {
			e.what = text
		}
	} else if info.name() == "PKc" {
		e.what = scene.String(s.Space(), info.word(object), longestLine)
	}
	return e
}

// objectOf finds what was thrown from the unwinder's header, or gives 0 for another language's exception.
// std::rethrow_exception makes a header of its own, which points to the object.
func objectOf(mem linux.Memory, header linux.Addr) linux.Addr {
	const gnu, llvm, dependent, headerSize = 0x474e5543432b2b00, 0x434c4e47432b2b00, 1, 32 // "GNUCC++" and "CLNGC++"
	var object uint64
	narrow := linux.ArchOf(mem) == linux.I386
	switch class, _ := linux.AMD64.Load(mem, header); {
	case class == gnu, class == llvm:
		return header + headerSize
	case class == gnu|dependent && narrow:
		object, _ = source.Word(mem, header-48)
	case class == gnu|dependent:
		object, _ = source.Word(mem, header-80)
	case class == llvm|dependent && !narrow:
		object, _ = source.Word(mem, header-88)
	}
	return linux.Addr(object)
}

// typeInfo is a std::type_info.
type typeInfo struct {
	mem linux.Memory
	at  linux.Addr
}

func (t typeInfo) word(at linux.Addr) linux.Addr {
	word, _ := source.Word(t.mem, at)
	return linux.Addr(word)
}

// size is that of a word.
func (t typeInfo) size() linux.Addr { return linux.Addr(linux.ArchOf(t.mem).Word()) }

// name is mangled. GCC marks that of a local type with a star.
func (t typeInfo) name() string {
	return strings.TrimPrefix(scene.String(t.mem, t.word(t.at+t.size()), longestLine), "*")
}

// offsetOf finds a base class within an object of this type.
func (t typeInfo) offsetOf(base string, object linux.Addr, depth int) (linux.Addr, bool) {
	const deepest, mostBases, virtual = 16, 64, 1
	arch, size := linux.ArchOf(t.mem), t.size()
	switch kind := (typeInfo{t.mem, t.word(t.word(t.at) - size)}).name(); {
	case t.name() == base:
		return 0, true
	case depth == deepest:
	case strings.Contains(kind, "__si_class_type_info"):
		return typeInfo{t.mem, t.word(t.at + 2*size)}.offsetOf(base, object, depth+1)
	case strings.Contains(kind, "__vmi_class_type_info"):
		count, _ := linux.I386.Load(t.mem, t.at+2*size+4)
		for i := range linux.Addr(min(count, mostBases)) {
			entry := t.at + 2*size + 8 + 2*size*i
			flags := t.word(entry + size)
			offset := linux.Addr(arch.Signed(uint64(flags)) >> 8)
			if flags&virtual != 0 {
				offset = linux.Addr(arch.Signed(uint64(t.word(t.word(object) + offset))))
			}
			if inner, ok := (typeInfo{t.mem, t.word(entry)}).offsetOf(base, object+offset, depth+1); ok {
				return offset + inner, true
			}
		}
	}
	return 0, false
}

// callMethod runs a method that returns a C string, in a copy of a thread that is at a function's entry.
func callMethod(s *scene.Scene, method, object linux.Addr) (string, bool) {
	// Returning to this address faults, which ends the run.
	const nowhere, limit = 0x10, 5 * time.Second
	d, err := s.Divert()
	if err != nil {
		return "", false
	}
	defer d.Close()
	regs := &d.Space().Threads[s.Stop.Tid].Regs
	// The argument goes where either architecture has it.
	regs.Rip, regs.Rdi = uint64(method), uint64(object)
	if d.Space().Raw().Write(linux.Addr(regs.Rsp), s.Arch().Append(nil, nowhere, uint64(object))) != nil {
		return "", false
	}
	regs, _ = d.Spin(s.Stop.Tid, limit)
	return scene.String(d.Space(), linux.Addr(regs.Visible().Rax), longestLine), regs.Rip == nowhere
}
