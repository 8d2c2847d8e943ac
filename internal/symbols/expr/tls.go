package expr

import (
	"math"
	"slices"
	"strings"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/symbols/source"
	"github.com/reprise-dev/reprise/internal/x86/bytecode"
)

func (s *Scope) threadPointer() *term {
	if s.arch() == linux.I386 {
		return &term{op: bytecode.ThreadPointer32}
	}
	return &term{op: bytecode.ThreadPointer}
}

// threadBlock is the address of the running thread's copy of a module's thread-local variables.
func (s *Scope) threadBlock(m *source.Module) *term {
	self, word := s.threadPointer(), s.word()
	pointer := choose(self, self, failing("the thread has no thread-local storage yet"))
	slot := func(addr uint64) *term { return load(constant(addr+m.Bias), word) }
	switch tls := s.Catalog.Of(m.File).TLS(); {
	case m.File == s.Modules[0].File:
		return pointer.plus(-tls.Size)
	case tls.OffsetSlot != 0:
		return sum(pointer, slot(tls.OffsetSlot).extend(8*word, true)).plus(-tls.OffsetOf)
	case tls.ModuleSlot != 0:
		return s.moduleBlock(pointer, slot(tls.ModuleSlot))
	case tls.Descriptor != 0:
		// Its second word is a negative distance from the thread pointer, or else points to a module's index and an offset.
		// A 32-bit pointer may look negative too, but none is as near the top as that.
		const farthest = 1 << 24
		argument := slot(tls.Descriptor + uint64(word))
		distance := argument.extend(8*word, true)
		resolved := both(argument, load(argument.plus(word), word).equals(signed(tls.DescriptorOf)))
		isDistance := apply(bytecode.LessSigned, distance, constant(0))
		if s.arch() == linux.I386 {
			isDistance = apply(bytecode.LessUnsigned, signed(-farthest), distance)
		}
		return choose(isDistance, sum(pointer, distance).plus(-tls.DescriptorOf),
			choose(resolved, s.moduleBlock(pointer, load(argument, word)), failing("not yet used by any thread")))
	}
	return failing("its thread-local storage cannot be found")
}

// moduleBlock looks in the thread's vector of blocks. musl's has a word for each module, and starts with their
// number. glibc's has two, has that number before its start, and gets a block only when the thread uses it.
func (s *Scope) moduleBlock(pointer, module *term) *term {
	word := s.word()
	vector, stride, length := load(pointer.plus(word), word), 2*word, -2*word
	if slices.ContainsFunc(s.Modules, func(m *source.Module) bool {
		return strings.Contains(m.Name, "musl/libc.so") || strings.Contains(m.Name, "/ld-musl-")
	}) {
		stride, length = word, 0
	}
	block := load(sum(vector, module.times(stride)), word)
	inVector := not(apply(bytecode.LessUnsigned, load(vector.plus(length), word), module))
	unallocated := constant(s.arch().Cut(math.MaxUint64))
	return choose(both(inVector, both(block, not(block.equals(unallocated)))), block, failing("not yet used by this thread"))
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
