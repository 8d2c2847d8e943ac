package expr

import (
	"slices"
	"strings"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/symbols/source"
	"github.com/reprise-dev/reprise/internal/x86/bytecode"
)

// threadBlock is the address of the running thread's copy of a module's thread-local variables.
func (s *Scope) threadBlock(m *source.Module) *term {
	self := &term{op: bytecode.ThreadPointer}
	pointer := choose(self, self, failing("the thread has no thread-local storage yet"))
	slot := func(addr uint64) *term { return load(constant(addr+m.Bias), 8) }
	switch tls := s.Catalog.Of(m.File).TLS(); {
	case m.File == s.Modules[0].File:
		return pointer.plus(-tls.Size)
	case tls.OffsetSlot != 0:
		return sum(pointer, slot(tls.OffsetSlot)).plus(-tls.OffsetOf)
	case tls.ModuleSlot != 0:
		return s.moduleBlock(pointer, slot(tls.ModuleSlot))
	case tls.Descriptor != 0:
		// Its second word is a negative distance from the thread pointer, or else points to a module's index and an offset.
		argument := slot(tls.Descriptor + 8)
		resolved := both(argument, load(argument.plus(8), 8).equals(signed(tls.DescriptorOf)))
		return choose(apply(bytecode.LessSigned, argument, constant(0)), sum(pointer, argument).plus(-tls.DescriptorOf),
			choose(resolved, s.moduleBlock(pointer, load(argument, 8)), failing("not yet used by any thread")))
	}
	return failing("its thread-local storage cannot be found")
}

// moduleBlock looks in the thread's vector of blocks. musl's has a word for each module, and starts with their
// number. glibc's has two, has that number before its start, and gets a block only when the thread uses it.
func (s *Scope) moduleBlock(pointer, module *term) *term {
	vector, stride, length := load(pointer.plus(8), 8), int64(16), int64(-16)
	if slices.ContainsFunc(s.Modules, func(m *source.Module) bool {
		return strings.Contains(m.Name, "musl/libc.so") || strings.Contains(m.Name, "/ld-musl-")
	}) {
		stride, length = 8, 0
	}
	block := load(sum(vector, module.times(stride)), 8)
	inVector := not(apply(bytecode.LessUnsigned, load(vector.plus(length), 8), module))
	return choose(both(inVector, apply(bytecode.LessSigned, constant(0), block)), block, failing("not yet used by this thread"))
}

// threadOffset corrects the constant of a split unit, which compilers use only for the offsets of thread-local variables. GCC gives an address there.
func (l *locator) threadOffset(n uint64) *term {
	if image := l.Catalog.Of(l.module.File).TLS().Image; image.Contains(linux.Addr(n)) && n >= image.Len() {
		n -= uint64(image.Start)
	} else if image.Contains(linux.Addr(n)) {
		return failing("its thread-local storage cannot be found")
	}
	return constant(n)
}
