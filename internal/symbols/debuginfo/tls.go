package debuginfo

import (
	"debug/elf"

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
	narrow := x.Arch() == linux.I386
	for _, r := range x.Relocations() {
		offset := r.Addend
		if r.Symbol != nil && r.Symbol.Section == elf.SHN_UNDEF {
			continue
		} else if r.Symbol != nil {
			offset += r.Symbol.Value
		}
		switch wide, kind := elf.R_X86_64(r.Kind), elf.R_386(r.Kind); {
		case !narrow && wide == elf.R_X86_64_TPOFF64:
			tls.OffsetSlot, tls.OffsetOf = r.Slot, int64(offset)
		case narrow && kind == elf.R_386_TLS_TPOFF:
			tls.OffsetSlot, tls.OffsetOf = r.Slot, int64(offset+x.WordAt(r.Slot))
		case !narrow && wide == elf.R_X86_64_DTPMOD64, narrow && kind == elf.R_386_TLS_DTPMOD32:
			tls.ModuleSlot = r.Slot
		case !narrow && wide == elf.R_X86_64_TLSDESC:
			tls.Descriptor, tls.DescriptorOf = r.Slot, int64(offset)
		case narrow && kind == elf.R_386_TLS_DESC:
			tls.Descriptor, tls.DescriptorOf = r.Slot, int64(offset+x.WordAt(r.Slot+4))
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
