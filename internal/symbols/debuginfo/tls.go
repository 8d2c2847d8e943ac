package debuginfo

import (
	"debug/elf"
	"slices"

	"github.com/reprise-dev/reprise/internal/linux"
)

// TLS says how to find a thread's block of the file's thread-local variables.
type TLS struct {
	// Size is how far below the thread pointer an executable's block is.
	Size int64
	// Image is where the block's first contents are in the file.
	Image linux.Range
	// OffsetSlot, if not 0, is where the loader puts the distance from the thread pointer to byte OffsetOf of the block.
	OffsetSlot uint64
	OffsetOf   int64
	// ModuleSlot, if not 0, is where the loader puts the file's index in each thread's vector of blocks.
	ModuleSlot uint64
	// Descriptor, if not 0, is where the loader puts a TLS descriptor for byte DescriptorOf of the block.
	Descriptor   uint64
	DescriptorOf int64
}

// TLS reads the file's segments and relocations.
func (x *Index) TLS() (tls TLS) {
	for _, p := range x.ELF.Progs {
		if p.Type == elf.PT_TLS {
			tls.Image = linux.Span(linux.Addr(p.Vaddr), p.Memsz)
			tls.Size = int64(p.Memsz + -(p.Vaddr+p.Memsz)&(max(p.Align, 1)-1))
		}
	}
	var relocations []byte
	for _, name := range []string{".rela.dyn", ".rela.plt"} {
		if section := x.ELF.Section(name); section != nil {
			relocations = append(relocations, check(section.Data())...)
		}
	}
	const entrySize = 24
	symbols, _ := x.ELF.DynamicSymbols() // a static executable has none
	for entry := range slices.Chunk(relocations, entrySize) {
		slot, kind, n, offset := le.Uint64(entry), elf.R_X86_64(le.Uint32(entry[8:])), le.Uint32(entry[12:]), le.Uint64(entry[16:])
		if n > 0 && symbols[n-1].Section == elf.SHN_UNDEF {
			continue
		} else if n > 0 {
			offset += symbols[n-1].Value
		}
		switch kind {
		case elf.R_X86_64_TPOFF64:
			tls.OffsetSlot, tls.OffsetOf = slot, int64(offset)
		case elf.R_X86_64_DTPMOD64:
			tls.ModuleSlot = slot
		case elf.R_X86_64_TLSDESC:
			tls.Descriptor, tls.DescriptorOf = slot, int64(offset)
		}
	}
	return tls
}

// ThreadLocal finds a thread-local variable, such as errno, in the symbol tables.
func (x *Index) ThreadLocal(name string) (elf.Symbol, bool) {
	if x.HasTLS() {
		own, _ := x.ELF.Symbols() // either may be absent
		exported, _ := x.ELF.DynamicSymbols()
		for _, s := range append(own, exported...) {
			if s.Name == name && elf.ST_TYPE(s.Info) == elf.STT_TLS && s.Section != elf.SHN_UNDEF {
				return s, true
			}
		}
	}
	return elf.Symbol{}, false
}
