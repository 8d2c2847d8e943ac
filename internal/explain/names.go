package explain

import (
	"debug/dwarf"
	"fmt"
	"regexp"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/source"
)

// opaque matches the types whose insides mean nothing to their users.
var opaque = regexp.MustCompile(`^(pthread_\w+_t|sem_t|mtx_t|cnd_t|((recursive|timed|shared)_)*mutex|condition_variable|sync\.\w+|(Mutex|RwLock|Condvar|unique_ptr|shared_ptr|atomic)(<.*)?)$`)

// label shows memory by its name, if it has one, and its address.
func label(c cell, name string) string {
	if name == "" {
		return hex(c.start)
	}
	return fmt.Sprintf("%s (%s)", name, hex(c.start))
}

func (s *session) describe(c cell) string {
	return label(c, s.variable(c, source.RegistersOf(s.regs())))
}

// variable names memory as a thread with the given registers would, or returns "".
func (s *session) variable(c cell, regs source.Registers) string {
	at := linux.Addr(c.start)
	if symbol, ok := s.program().SymbolAt(at); ok {
		m, offset := s.program().ModuleAt(at), c.start-symbol.Addr
		full := source.Demangle(symbol.Name)
		name, t := m.VariableAt(symbol.Addr - m.Bias)
		if name == "" || full != symbol.Name { // C's statics have suffixes such as .0
			name = full
		}
		return member(name, t, offset, c.size)
	}
	for _, call := range s.stackOf(regs).calls {
		if at == call.CFA-8 && !call.Signal {
			frames := s.program().Frames(call)
			return "the return address of " + s.frame(frames[len(frames)-1], 0).Name()
		}
	}
	return ""
}

// underlying looks through typedefs and qualifiers, which damage could make into a loop.
func underlying(t dwarf.Type) dwarf.Type {
	for range 32 {
		switch named := t.(type) {
		case *dwarf.TypedefType:
			t = named.Type
		case *dwarf.QualType:
			t = named.Type
		default:
			return t
		}
	}
	return &dwarf.VoidType{}
}

// member extends the name of a value to that of its field or element at an offset.
func member(name string, t dwarf.Type, offset, size uint64) string {
	for depth := 0; t != nil && depth < 32; depth++ {
		if opaque.MatchString(t.Common().Name) {
			return name
		}
		switch outer := t.(type) {
		case *dwarf.TypedefType:
			t = outer.Type
		case *dwarf.QualType:
			t = outer.Type
		case *dwarf.ArrayType:
			stride := uint64(max(outer.Type.Size(), 1))
			if t = nil; stride >= size {
				name, t, offset = fmt.Sprintf("%s[%d]", name, offset/stride), outer.Type, offset%stride
			}
		case *dwarf.StructType:
			if t = nil; opaque.MatchString(outer.StructName) {
				return name
			}
			for _, f := range outer.Field {
				if within := offset - uint64(f.ByteOffset); outer.Kind != "union" && within < uint64(max(f.Type.Size(), 0)) {
					if t, offset = f.Type, within; f.Name != "" {
						name += "." + f.Name
					}
					break
				}
			}
		default:
			t = nil
		}
	}
	if offset != 0 {
		return fmt.Sprintf("%s+%d", name, offset)
	}
	return name
}
